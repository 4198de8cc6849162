//! What a run leaves behind: the hash of its inputs and outputs, the rare situations that it reached, its recent
//! story, and the first breach of the guarantee.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash};
use std::sync::Mutex;

use plimsoll_engine::{Error, ErrorKind};

use crate::lock;

const STORY_LINES: usize = 14;

macro_rules! situations {
    ($($name:ident: $text:literal,)*) => {
        /// A rare situation that a campaign must reach.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[cfg_attr(not(madsim), expect(dead_code, reason = "faults exist only in the simulation"))]
        pub(crate) enum Situation { $($name,)* }

        pub(crate) const SITUATIONS: &[&str] = &[$($text,)*];
    };
}

situations! {
    ChangeInWindow: "a change between a chunk's SELECT and its high mark",
    HiddenFromSelect: "a change that was logged, but hidden from a chunk's SELECT",
    HiddenAtStart: "a run that begins after a transaction that is not yet visible",
    ChunkEndedEarly: "a chunk that ends before its range does",
    ChunkReadAgain: "a chunk read again after its overlay overflowed",
    ChunksReordered: "chunk replies out of order",
    CatalogReadAgain: "the catalog read again after DDL in its window",
    EmptyTable: "an empty table copied",
    MoveIntoCopied: "a key that moves from an uncopied to a copied range",
    MoveOutOfCopied: "a key that moves from a copied to an uncopied range",
    Respelled: "a key that changes only in case",
    UniqueChangedMidCopy: "a unique value that changes in a table being copied",
    TransactionInParts: "a transaction that reaches the sink in several parts",
    StreamCutInTransaction: "a stream cut inside a transaction",
    SilenceNoticed: "a silent connection given up on",
    CrashInRecovery: "a crash during recovery",
    CheckpointAhead: "a crash between a checkpoint and its sink commit",
    CommitInDoubt: "a commit that landed without being acknowledged",
    WriteAfterRestart: "a write that arrives after its process was replaced",
    UnsyncedLost: "a write lost before it was synced",
    FencedByStore: "an older run fenced by the store",
    FencedBySink: "an older run fenced by the sink",
    BatchResent: "a batch sent again to a sink that is not atomic",
    Refilled: "a volatile sink filled again",
    DiskFull: "a job stopped by a full disk",
    StoppedAtDdl: "a job stopped before a schema change",
    StoppedAtPurge: "a job stopped by a purged binlog",
    OutlivedPurge: "a quiet job that outlives the purge of its last batch's file",
    ReadOwnWrites: "a catch-up served while writes go on",
}

#[derive(Debug, Default)]
pub(crate) struct Witness(Mutex<Notes>);

#[derive(Debug, Default)]
struct Notes {
    hasher: DefaultHasher,
    counts: [u64; SITUATIONS.len()],
    story: VecDeque<String>,
    breach: Option<String>,
}

impl Witness {
    /// Adds an input or an output to the run's hash.
    pub(crate) fn trace(&self, what: &impl Hash) {
        what.hash(&mut lock(&self.0).hasher);
    }

    pub(crate) fn count(&self, situation: Situation) {
        self.count_if(true, situation);
    }

    pub(crate) fn count_if(&self, reached: bool, situation: Situation) {
        lock(&self.0).counts[situation as usize] += u64::from(reached);
    }

    /// Adds a line to the story that explains a breach.
    pub(crate) fn tell(&self, line: String) {
        let mut notes = lock(&self.0);
        line.hash(&mut notes.hasher);
        if notes.story.len() == STORY_LINES {
            notes.story.pop_front();
        }
        notes.story.push_back(line);
    }

    /// Records a breach unless there is one already, and returns an error that ends the job.
    pub(crate) fn breach(&self, what: impl std::fmt::Display) -> Error {
        let mut notes = lock(&self.0);
        if notes.breach.is_none() {
            let story: Vec<_> = notes.story.iter().map(|line| format!("\n  {line}")).collect();
            notes.breach = Some(format!("{what}\n\nWhat led to it:{}", story.concat()));
        }
        Error::new(ErrorKind::Sink, what)
    }

    pub(crate) fn first_breach(&self) -> Option<String> {
        lock(&self.0).breach.clone()
    }

    #[cfg(madsim)]
    pub(crate) fn summary(&self) -> (u64, [u64; SITUATIONS.len()]) {
        let notes = lock(&self.0);
        (std::hash::Hasher::finish(&notes.hasher), notes.counts)
    }
}
