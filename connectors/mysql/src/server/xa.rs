//! What XA transactions mean for marks. An `XA COMMIT` takes its two steps outside the server's commit order.
//!
//! On MariaDB it can be covered by the snapshot position before it is visible. `XA RECOVER` then still lists it, but
//! also lists those that are merely prepared, and only the binlog tells the two apart. On older MySQL servers it can
//! be visible before it is logged.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::time::Duration;

use plimsoll_engine::source::Proof;
use plimsoll_engine::{Error, ErrorKind, Position, Result};
use tokio::time::Instant;

use super::connection::unexpected;
use super::{Link, Server};

const DOING: &str = "looking for XA transactions";
/// A transaction that is listed for this long is worth a search of the binlog.
const SEARCH_AFTER: Duration = Duration::from_secs(1);
const COMMIT_PAUSE: Duration = Duration::from_millis(2);
/// After this long a person is told what a chunk waits for.
const COMMIT_PATIENCE: Duration = Duration::from_secs(30);
/// The statements that may be an `XA COMMIT`, as may any that is shown cut short. Its own text does not match.
const COMMITTING: &str = "SELECT THREAD_ID, PROCESSLIST_INFO FROM performance_schema.threads \
    WHERE PROCESSLIST_INFO LIKE CONCAT('%x', 'a%commit%') \
    OR LENGTH(PROCESSLIST_INFO) > 1000 AND PROCESSLIST_INFO NOT REGEXP '^[[:space:]]*[a-w]'";

/// An XA transaction's id as the binlog writes it, in upper case: `X'61',X'',1`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Xid(Box<str>);

impl Xid {
    pub(crate) fn new(format: u64, global: &[u8], branch: &[u8]) -> Self {
        let [global, branch] = [global, branch].map(hex::encode_upper);
        // The event that prepares a transaction has only four bytes for the format.
        Self(format!("X'{global}',X'{branch}',{}", format as u32).into())
    }

    pub(crate) fn from_text(text: &[u8]) -> Self {
        let text = String::from_utf8_lossy(text).trim().to_ascii_uppercase();
        let parts =
            text.rsplit_once(',').and_then(|(names, format)| Some((names, format.parse::<i128>().ok()?)));
        Self(
            parts.map_or_else(|| text.clone(), |(names, format)| format!("{names},{}", format as u32)).into(),
        )
    }
}

impl fmt::Display for Xid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What the stream knows of XA transactions, for proofs.
#[derive(Debug, Default)]
pub(crate) struct XaState {
    /// A boundary that the stream has passed.
    position: Position,
    /// Those that are known to be only prepared: no unfinished commit of theirs is logged up to there.
    not_committing: HashSet<Xid>,
    /// The others that the last proof found listed, with the time and the binlog's end when one first did.
    unknown: HashMap<Xid, (Instant, Position)>,
}

impl XaState {
    /// Begins a stream, at whose start these are prepared.
    pub(crate) fn restart(&mut self, prepared: HashSet<Xid>) {
        *self = Self { not_committing: prepared, ..Self::default() };
    }

    pub(crate) fn reach(&mut self, position: Position) {
        self.position = position;
    }

    pub(crate) fn mark_not_committing(&mut self, xid: Xid) {
        self.unknown.remove(&xid);
        self.not_committing.insert(xid);
    }

    /// Call before the transaction's end is reached.
    pub(crate) fn mark_may_be_committing(&mut self, xid: &Xid) {
        self.unknown.remove(xid);
        self.not_committing.remove(xid);
    }

    /// Those that stay listed, and that a stream at `position` would have met if they were prepared after its start.
    pub(crate) fn take_unknown(&mut self, position: Position) -> HashSet<Xid> {
        let is_due = |(since, end): &(Instant, Position)| since.elapsed() > SEARCH_AFTER && *end <= position;
        self.unknown.extract_if(|_, first| is_due(first)).map(|(xid, _)| xid).collect()
    }

    /// The proof from a snapshot position and the transactions that were listed after it was read.
    pub(super) fn prove(&mut self, snapshot: Position, mut listed: HashSet<Xid>) -> Proof {
        let end = if listed.is_empty() { snapshot } else { snapshot.min(self.position) };
        listed.retain(|xid| !self.not_committing.contains(xid));
        self.unknown.retain(|xid, _| listed.contains(xid));
        let named = listed.iter().map(Xid::to_string).collect();
        for xid in listed {
            self.unknown.entry(xid).or_insert_with(|| (Instant::now(), snapshot));
        }
        Proof { end, unnamed: 0, named }
    }
}

/// The transactions that are prepared, or whose commit has not finished.
pub(super) async fn listed(link: &mut Link) -> Result<HashSet<Xid>> {
    let rows: Vec<(i64, usize, usize, Vec<u8>)> = link.rows(DOING, "XA RECOVER").await?;
    let xid = |(format, global_bytes, _, data): (i64, usize, usize, Vec<u8>)| {
        let (global, branch) = data.split_at_checked(global_bytes).ok_or_else(|| unexpected(DOING))?;
        Ok(Xid::new(format as u64, global, branch))
    };
    rows.into_iter().map(xid).collect()
}

/// The threads that may be in an `XA COMMIT`, with their statements. `None` if the server does not show them.
async fn committing(link: &mut Link) -> Result<Option<Vec<(u64, Vec<u8>)>>> {
    if !link.row::<bool>(DOING, "SELECT @@global.performance_schema").await? {
        return Ok(None);
    }
    match link.rows(DOING, COMMITTING).await {
        Err(error) if error.kind() == ErrorKind::Source => Ok(None),
        threads => threads.map(Some),
    }
}

/// How many `XA COMMIT` statements the server has begun.
pub(crate) async fn xa_commits(link: &mut Link) -> Result<u64> {
    Ok(link.row::<(String, u64)>(DOING, "SHOW GLOBAL STATUS LIKE 'Com\\_xa\\_commit'").await?.1)
}

fn unseen(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Source => error.context("this server may show an XA COMMIT before it logs it").with_remedy(
            "grant the account XA_RECOVER_ADMIN, or turn performance_schema on and let the account read it",
        ),
        _ => error,
    }
}

impl Server {
    /// Waits until every `XA COMMIT` that a SELECT has seen is logged. It is once its statement has ended, or its
    /// transaction is not listed.
    pub(super) async fn wait_for_xa_commits(&self, link: &mut Link) -> Result<()> {
        if !self.has_loose_xa {
            return Ok(());
        }
        // Listing takes a privilege from 8.0 on.
        let mut may_list = link.conn.server_version() < (8, 0, 0);
        let begun = Instant::now();
        let mut xids = None;
        let mut threads = None;
        loop {
            if may_list && narrow(&mut xids, listed(link).await.map_err(unseen)?) {
                return Ok(());
            }
            match committing(link).await? {
                Some(found) if narrow(&mut threads, found.iter().cloned().collect()) => return Ok(()),
                None if !may_list && xa_commits(link).await? == 0 => return Ok(()),
                None => may_list = true,
                _ => {}
            }
            if begun.elapsed() > COMMIT_PATIENCE {
                let cause = "the copy waits for an XA transaction, which this server may show before it logs it: end \
                    those that XA RECOVER lists, or turn performance_schema on and let the account read it";
                return Err(Error::new(ErrorKind::Outage, cause));
            }
            tokio::time::sleep(COMMIT_PAUSE.max(begun.elapsed() / 8)).await;
        }
    }
}

/// Keeps what has been found every time, and returns whether that is nothing.
fn narrow<T: Eq + std::hash::Hash>(always: &mut Option<HashSet<T>>, found: HashSet<T>) -> bool {
    match always {
        Some(always) => always.retain(|item| found.contains(item)),
        None => *always = Some(found),
    }
    always.as_ref().is_some_and(HashSet::is_empty)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_the_same_from_an_event_and_from_a_statement() {
        assert_eq!(Xid::new(1, b"\xabc", b""), Xid::from_text(b"X'ab63',X'',1"));
        assert_eq!(Xid::new(7, b"a", b"b"), Xid::from_text(b"X'61',X'62',4294967303"));
    }

    #[test]
    fn a_listed_transaction_holds_a_proof_back_unless_the_stream_shows_it_prepared() {
        let xid = Xid::new(1, b"a", b"");
        let at = |offset| Position::new(1, offset);
        let mut xa_state = XaState::default();
        let proof = |xa_state: &mut XaState, listed: &[&Xid]| {
            let proof = xa_state.prove(at(90), listed.iter().copied().cloned().collect());
            (proof.end.offset, proof.named.len())
        };
        xa_state.reach(at(50));
        assert_eq!((proof(&mut xa_state, &[]), proof(&mut xa_state, &[&xid])), ((90, 0), (50, 1)));
        xa_state.mark_not_committing(xid.clone());
        // Its commit may lie between the stream and the snapshot position.
        assert_eq!(proof(&mut xa_state, &[&xid]), (50, 0));
        xa_state.mark_may_be_committing(&xid);
        xa_state.reach(at(95));
        assert_eq!((proof(&mut xa_state, &[&xid]), proof(&mut xa_state, &[])), ((90, 1), (90, 0)));
    }
}
