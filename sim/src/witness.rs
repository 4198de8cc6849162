//! What a run leaves behind: the hash of its inputs and outputs, the rare situations that it reached, its recent
//! story, and the first breach of the guarantee.

use std::collections::{BTreeMap, VecDeque};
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

        #[cfg(madsim)]
        pub(crate) const SITUATIONS: &[&str] = &[$($text,)*];
    };
}

situations! {
    ChangeInWindow: "a change between a chunk's SELECT and its high mark",
    HiddenFromSelect: "a change that was logged, but hidden from a chunk's SELECT",
    HiddenAtStart: "a run that begins after a transaction that is not yet visible",
    ChunkEndedEarly: "a chunk that ends before its range does",
    ChunkReadAgain: "a chunk read again",
    ChunksReordered: "chunk replies out of order",
    CatalogReadAgain: "the catalog read again after DDL",
    CatalogDeferred: "a table that a read of the catalog leaves to the next",
    SelectLocked: "a SELECT that gives up on a locked table",
    CopiedUnderLoad: "a new copy that ends while a row keeps changing",
    EmptyTable: "an empty table copied",
    MoveIntoCopied: "a key that moves from an uncopied to a copied range",
    MoveOutOfCopied: "a key that moves from a copied to an uncopied range",
    KeyCaseChanged: "a key that changes only in case",
    UniqueChangedMidCopy: "a unique value that changes in a table being copied",
    TransactionInParts: "a transaction that reaches the sink in several parts",
    BatchHeldBack: "a batch that waits for the sink's commit interval",
    StreamCutInTransaction: "a stream cut inside a transaction",
    SilenceNoticed: "a silent connection given up on",
    LeftoverDiscarded: "a table that the sink layer discards with no event",
    CrashInRecovery: "a crash during recovery",
    CheckpointAhead: "a crash between a checkpoint and its sink commit",
    CommitUnacknowledged: "a commit that landed without being acknowledged",
    WriteAfterRestart: "a write that arrives after its process was replaced",
    UnsyncedLost: "a write lost before it was synced",
    FencedByStore: "an older run fenced by the store",
    FencedBySink: "an older run fenced by the sink",
    BatchResent: "a batch sent again to a sink that is not atomic",
    Refilled: "a volatile sink filled again",
    LossProbed: "a volatile sink whose loss an idle job notices",
    DiskFull: "a job stopped by a full disk",
    StoppedAtDdl: "a job stopped before a schema change",
    StoppedAtPurge: "a job stopped by a purged binlog",
    OutlivedPurge: "a quiet job that outlives the purge of its last batch's file",
    ResumedAtAcknowledged: "a run that streams from the very position that an earlier one has acknowledged",
    ReadOwnWrites: "a catch-up served while writes go on",
    HiddenFromCatalog: "DDL that was logged, but hidden from the catalog",
    StaleRefused: "a SELECT refused for a schema that the stream has yet to reach",
    StaleGarbage: "a SELECT that gives garbage for the same reason",
    ReshapedMidCopy: "a table reshaped in the middle of its copy",
    ReshapedLive: "a live table reshaped",
    TruncatedMidCopy: "a table truncated in the middle of its copy",
    RecopiedMidCopy: "a copy begun again for DDL",
    RecopiedLive: "a live table copied again for DDL",
    Dropped: "a table with rows dropped",
    DatabaseDropped: "a table with rows dropped with its database",
    RenamedAway: "a table with rows renamed, and none put in its place",
    Swapped: "a table with rows replaced by a rename",
    RecopiedForXa: "a table copied again for an XA COMMIT whose PREPARE is lost",
    Created: "a table picked up that was created while the job ran",
    UnloggedTableFound: "a table found whose CREATE was not logged",
    StoppedAtRefusal: "a job stopped by a table that it cannot follow",
    EqualRowsCopied: "equal rows copied from a table with no key",
    SnapshotRetried: "a table with no key tried again",
    SnapshotAtPosition: "a snapshot at a position that the server reports, behind the binlog's end",
    SnapshotNotOpened: "a snapshot that could not be opened",
    SnapshotCutShort: "a run that ends between a snapshot's pages",
    TableResynced: "one table resynced",
    AllResynced: "every table resynced",
    Parked: "a table with rows parked",
    ParkedUnasked: "a table parked for a waiver, by a process that was not asked to",
    ResyncedUnasked: "a table resynced for a waiver, by a process that was not asked to",
    Unparked: "a parked table resynced",
    Adopted: "a takeover that is repaired at once",
    StartedOver: "a volatile sink that came back with an old batch",
    BackupAhead: "a volatile sink that came back with a batch numbered above the job's",
    Selected: "a table added to the patterns beside one that keeps its rows",
    Deselected: "a table with rows kept that the patterns have ceased to match",
    DeselectedDropped: "such a table dropped on request",
    Reselected: "such a table copied again once they match it",
    TookOver: "a takeover with no copy",
    TakeoverRefused: "a takeover refused for DDL since its start",
    RateLimited: "a copy that runs at its rate limit",
    FailedOver: "a job that goes on exactly on another server",
    FailoverReordered: "a new server that has delivered transactions after others",
    StoppedAtStranger: "a job stopped by another server, with no GTIDs to go by",
    StoppedAtLackingServer: "a job stopped by a server that lacks delivered transactions",
    VerifiedExact: "a verification that finds a table with rows exact",
    VerifiedWrong: "a verification that finds a table's wrong rows",
    RepairedExact: "a repair that finds a table with rows exact",
    RepairedWrong: "a repair that finds a table's wrong rows",
    MissingFound: "a missing row found",
    StrayFound: "a stray row found",
    DifferentFound: "a different row found",
    KeylessDifference: "a difference found in a table with no key",
    ComparisonResumed: "a repair that a later run takes up",
    ComparisonCalledOff: "a comparison called off by DDL",
    ReshapedWrong: "a table with wrong rows reshaped before it is repaired",
    TruncatedWrong: "a table with wrong rows truncated before it is repaired",
    VerifiedAtGap: "a repair begun for a crash that has lost the binlog's tail",
    RecopiedAtGap: "a table copied again for such a crash, since it cannot be compared",
    StoppedAtGap: "a job stopped by such a crash, since its sink cannot be read back",
    RepairedAfterSkip: "a table repaired from the binlog's end, with no new copy",
    RecopiedAfterSkip: "a table copied again for DDL that a repair has skipped",
    Reread: "a table with rows read again, with no new copy",
    Bridged: "such a table brought into a new shape",
    RereadCorrected: "a difference delivered by a re-read",
    RereadRekeyed: "a re-read that finds another key, and copies again",
    VerifiedForWrite: "a repair begun for a write that was logged without its rows",
    LeftOut: "a new table left out while the job goes on",
    TakenUp: "such a table taken up",
    KeylessKept: "a table with no key copied from its kept rows",
    CascadeDeleted: "a row deleted by a cascade",
    CascadeUpdated: "a row updated by a cascade",
    CascadeMovedKey: "a row given another key by a cascade",
    CascadeDeep: "a cascade that runs three levels down",
    CascadeInOwnTable: "a cascade within one table",
    CascadeKeyless: "a cascade into a table with no key",
    CascadeMidCopy: "a cascade into a table that is being copied",
    CascadeInOnePass: "such a cascade delivered before the table has once been read to its end",
    DeleteRepeated: "a copied row whose delete is logged after a cascade has removed it",
    CascadeFromUncaptured: "a cascade from a table that is not captured",
    CascadeThroughUncaptured: "a cascade through such a table",
    CascadeMissed: "a table read again for a cascade that could not be worked out",
    RecheckedRight: "kept rows that a recheck finds right",
    SkipRepaired: "rows that a recheck corrects",
    RecheckedUnasked: "rechecks that end with no catch-up to ask for them",
    MatchedByServer: "texts that only the server can match",
    MaskFollowed: "a masked column followed to another name",
    LineageSearched: "DDL found in a part of the binlog that the stream has not shown",
    LineagePurged: "such a part purged, so that hidden columns are judged by the catalog",
    StoppedAtColumn: "a job stopped by a column that may be a hidden one",
    StoppedAtPattern: "a job stopped by a column pattern that matches nothing",
    RequestsMerged: "a process started with requests of several kinds",
    ParkWithdrawn: "a request to park that a later resync withdraws",
    RequestRepeated: "a request that a crash has begin twice",
    KeptRolledBack: "kept rows that a crash takes back to an earlier write",
    KeptElsewhere: "a job that moves away from its kept rows",
}

#[derive(Debug, Default)]
pub(crate) struct Witness(Mutex<Notes>);

#[derive(Debug, Default)]
struct Notes {
    hasher: DefaultHasher,
    counts: BTreeMap<usize, u64>,
    story: VecDeque<String>,
    breach: Option<String>,
}

pub(crate) struct Unfinished<'a>(&'a Witness, Option<Situation>);

impl Unfinished<'_> {
    pub(crate) fn cancel(mut self) {
        self.1 = None;
    }
}

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.1.into_iter().for_each(|situation| self.0.count(situation));
    }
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
        if reached {
            *lock(&self.0).counts.entry(situation as usize).or_default() += 1;
        }
    }

    /// Counts the situation, if it is `possible`, unless the result is cancelled before it is dropped.
    pub(crate) fn count_on_drop(&self, possible: bool, situation: Situation) -> Unfinished<'_> {
        Unfinished(self, possible.then_some(situation))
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
        (
            std::hash::Hasher::finish(&notes.hasher),
            std::array::from_fn(|index| notes.counts.get(&index).copied().unwrap_or(0)),
        )
    }
}
