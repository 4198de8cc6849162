//! What the tree holds, and where.
//!
//! | Path | Entry |
//! |---|---|
//! | `/board/job:NAME` | A [`Job`], sealed with the key in force. |
//! | `/board/key` | The name of that key. |
//! | `/board/node:ID` | A [`Member`], for as long as its session. |
//! | `/board/master` | The same, of the node that assigns jobs. |
//! | `/board/drain:ID` | Nothing. That node is drained. |
//! | `/board/rebalance` | Nothing. The master is asked to even the nodes out. |
//! | `/board/gone:ID` | What is left to remove of a deleted job. |
//! | `/board/logout:LOGIN` | Nothing. That login to the console has been ended. |
//! | `/state/ID/` | That job's store. |
//!
//! Records are JSON, each with its format's version.

pub use plimsoll_engine::run::RequestKind;
use plimsoll_engine::{Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The parent of the entries that every node watches.
pub const WATCHED: &str = "/board";
/// The parent of the jobs' stores.
pub const STATE: &str = "/state";

const FORMAT: u32 = 1;

pub(crate) const JOB: &str = "job:";
pub(crate) const NODE: &str = "node:";
pub(crate) const MASTER: &str = "master";
pub(crate) const DRAIN: &str = "drain:";
pub(crate) const REBALANCE: &str = "rebalance";
pub(crate) const DELETED: &str = "gone:";
pub(crate) const KEY: &str = "key";
pub(crate) const LOGOUT: &str = "logout:";

pub(crate) fn watched_path(kind: &str, name: &str) -> String {
    format!("{WATCHED}/{kind}{name}")
}

pub(crate) fn store_of(id: &str) -> String {
    format!("{STATE}/{id}")
}

/// It exists exactly as long as the job does. A name can be used again, and then its versions begin again.
pub(crate) fn epoch_of(id: &str) -> String {
    format!("{STATE}/{id}/epoch")
}

/// A job's definition, and what is wanted of it.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    /// No other job has it, not even a later one of the same name.
    pub id: String,
    /// Its TOML text, secrets included.
    pub config: String,
    /// Jobs with the same one are kept together.
    pub source: String,
    /// The kind of sink.
    pub sink: String,
    /// Whether it stays on the first node that it is given to, which then holds its store.
    pub pinned: bool,
    /// Whether it is asked not to run.
    pub paused: bool,
    /// Why it failed. It does not run while this is set.
    pub failure: Option<Error>,
    /// Each rise ends the run under way.
    pub revision: u64,
    /// Those whose start it has yet to commit, oldest first.
    pub requests: Vec<Request>,
    /// The id of its node.
    pub node: Option<String>,
}

impl Job {
    /// Makes its node start it again, even if it has failed.
    pub fn restart(&mut self) {
        self.revision += 1;
        self.failure = None;
    }
}

impl std::fmt::Debug for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Job").field("id", &self.id).field("node", &self.node).finish_non_exhaustive()
    }
}

/// Work that is asked of a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// No other request of the job has it.
    pub number: u64,
    /// What to do.
    pub kind: RequestKind,
    /// To which tables. With none, to all.
    pub tables: Vec<String>,
}

/// A live node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// It lasts as long as the node's folder.
    pub id: String,
    /// What people call it.
    pub name: String,
    /// Where other nodes reach it.
    pub address: String,
    /// Tells the node's own earlier session from another process's.
    pub process: u64,
    /// The name of its own key. A node of a release that had no keys leaves it out.
    #[serde(default)]
    pub key: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Key {
    pub(crate) name: String,
}

/// A deleted job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct DeletedJob {
    pub(crate) name: String,
    /// The node that has yet to erase it.
    pub(crate) node: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Epoch {
    pub(crate) epoch: u64,
}

pub(crate) fn encode(record: &impl Serialize) -> Vec<u8> {
    encode_as(FORMAT, record)
}

pub(crate) fn encode_as(format: u32, record: &impl Serialize) -> Vec<u8> {
    #[derive(Serialize)]
    struct Versioned<T> {
        format: u32,
        #[serde(flatten)]
        record: T,
    }
    serde_json::to_vec(&Versioned { format, record }).expect("a record is plain data")
}

pub(crate) fn decode<T: DeserializeOwned>(path: &str, data: &[u8]) -> Result<T> {
    format_of(path, data, FORMAT).and_then(|_| parse(path, data))
}

/// Reads the format's version by itself, since a record of one after the `latest` may have any shape.
pub(crate) fn format_of(path: &str, data: &[u8], latest: u32) -> Result<u32> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let Versioned { format } = parse(path, data)?;
    let what = format!("the service's record {path}");
    Error::check_format(what, format.into(), FORMAT.into()..=latest.into())?;
    Ok(format)
}

pub(crate) fn parse<T: DeserializeOwned>(path: &str, data: &[u8]) -> Result<T> {
    // The parser's own words may quote a password.
    serde_json::from_slice(data).map_err(|why| {
        Error::new(
            ErrorKind::State,
            format!("the service's record {path} is damaged at byte {}", why.column()),
        )
        .with_remedy("put it back from a backup, or remove it")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_format_is_refused_by_its_number() {
        let error = decode::<Member>("it", br#"{"format":2,"id":[]}"#).unwrap_err();
        assert!(error.cause().ends_with("has format 2, and this release reads format 1"), "{error}");
        assert!(
            !decode::<Job>("it", br#"{"format":1,"paused":"secret"}"#)
                .unwrap_err()
                .cause()
                .contains("secret")
        );
    }
}
