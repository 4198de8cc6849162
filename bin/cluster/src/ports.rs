//! What a node needs from outside.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use plimsoll_engine::Result;
use tokio::sync::oneshot;

use crate::Job;

/// What a [`Tree`] holds at one path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    /// Its bytes.
    pub data: Vec<u8>,
    /// How often they were set since it was created.
    pub version: i32,
    /// The session with which it ends, if any.
    pub session: Option<i64>,
}

/// How long an entry lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Persistence {
    /// Until it is deleted.
    Persistent,
    /// At most until its session ends.
    Ephemeral,
}

/// One operation of a commit, on one path. Where a version is given, the entry must have it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op {
    /// The entry must exist.
    Check(String, Option<i32>),
    /// Its parent must exist, and it must not.
    Create(String, Vec<u8>, Persistence),
    /// It must exist.
    Set(String, Vec<u8>, Option<i32>),
    /// It must exist, with no children.
    Delete(String, Option<i32>),
}

/// What a session is told about the entries that it watches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WatchEvent {
    /// The child of [`WATCHED`](crate::WATCHED) with this name has changed.
    Changed(String),
    /// Changes may have been missed.
    Interrupted,
    /// The session is over.
    Expired,
}

/// One session on a tree of small entries, which has [`WATCHED`](crate::WATCHED) and [`STATE`](crate::STATE).
///
/// Commits are atomic, durable and in one order for all. A read may be behind, but never behind what the session has
/// seen, nor behind what was committed before it began. No commit of a session lands after its end. A call that fails or
/// is dropped may still take effect. A commit holds at most 1 MB.
pub trait Tree: Send + Sync {
    /// No other session has this number.
    fn session(&self) -> i64;

    /// The entry at `path`.
    fn get<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<Option<Entry>>>;

    /// The names of its children, in any order. A missing entry has none.
    fn children<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<Vec<String>>>;

    /// Applies all of `ops`, or returns false if one's condition does not hold.
    fn commit(&self, ops: Vec<Op>) -> BoxFuture<'_, Result<bool>>;

    /// Waits for the next event. If the call is dropped, none is lost.
    fn next_event(&self) -> BoxFuture<'_, WatchEvent>;

    /// Lets only the holders of this node's own key reach any entry, or one that this session creates later. A tree that no
    /// other process can reach has nothing to do.
    fn restrict(&self) -> BoxFuture<'_, Result<()>> {
        ready(Ok(())).boxed()
    }
}

/// A node's keys. Each has a name that is the same on every node, and gives nothing away.
pub trait Keyring: Send + Sync {
    /// The one that the node was started with.
    fn own(&self) -> &str;

    /// Those that it had before, across restarts. A new node had [`NO_KEY`](crate::NO_KEY).
    fn earlier(&self) -> Vec<String>;

    /// Forgets those for good. They still seal and unseal until the process ends.
    fn forget_earlier(&self) -> Result<()>;

    /// Encrypts `text` with a key that the node has, for use in `context` alone.
    fn seal(&self, key: &str, context: &str, text: &[u8]) -> String;

    /// The text, unless the node lacks the key or anything was changed.
    fn unseal(&self, key: &str, context: &str, sealed: &str) -> Option<Vec<u8>>;
}

/// Begins sessions.
pub trait Coordinator: Send + Sync {
    /// Only an outage is tried again.
    fn connect(&self) -> BoxFuture<'_, Result<Arc<dyn Tree>>>;
}

/// Time and chance.
pub trait Clock: Send + Sync {
    /// Completes once `duration` has passed.
    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()>;

    /// A random number.
    fn random(&self) -> u64;
}

/// Runs the jobs that a node is given. Only `erase` overlaps another call for the same name, and then for another id.
pub trait Host: Send + Sync {
    /// Says that the job is this node's, before each run and whenever it is paused or has failed.
    fn hold<'a>(&'a self, name: &'a str, job: &'a Arc<Job>) -> BoxFuture<'a, ()>;

    /// Runs the job until it fails or `stop` completes.
    fn run<'a>(
        &'a self,
        name: &'a str,
        job: &'a Arc<Job>,
        stop: oneshot::Receiver<()>,
    ) -> BoxFuture<'a, Result<()>>;

    /// Says that the job has gone elsewhere, or that the node is stopping.
    fn release(&self, name: &str);

    /// Removes what the node keeps of the job with this id, if anything.
    fn erase<'a>(&'a self, name: &'a str, id: &'a str) -> BoxFuture<'a, Result<()>>;
}
