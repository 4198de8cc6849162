//! Where a job's rows go.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::store::check_epoch;
use crate::machine::Checkpoint;
use crate::run::TableFilter;
use crate::source::Origin;
use crate::{BatchId, Error, ErrorKind, Holdings, Part, Position, Result, Table, TableName};

/// Receives a job's batches.
///
/// The engine promises that **at every commit the sink holds exactly what the source held at one transaction
/// boundary, for every key range copied so far**. A sink keeps that true through crashes by doing three things:
///
/// 1. It stores a batch's [name](Commit::id) **in the same atomic step** as the batch's rows, and returns from
///    [`commit`](Sink::commit) only once both are durable.
/// 2. It answers [`open`](Sink::open) with the name of the last batch that it holds, and forgets rows written
///    since.
/// 3. If two processes can reach it, it **fences**: `open` durably records the run's epoch *before* reading that
///    name, and a commit goes through only if [`Run::check_epoch`] and [`Commit::check_follows`] pass inside the
///    atomic step. A [volatile](SinkInfo::volatile) sink that finds an *older* epoch there has been restored, and fails
///    with an outage even if it holds the right batch: its rows need not be those that a repair has read back.
///
/// A sink with no atomic step declares itself [`Guarantee::Convergent`], applies each part idempotently, and
/// stores the name last. After a crash it is sent the unfinished batch again, verbatim, so it must also be able to tell
/// whether a row has had an [`Event::Reshape`](crate::Event::Reshape) already.
///
/// The calls come in this order: `open`, `resume`, then any number of batches (`write` once or more, then
/// `commit`), then `close`. After an error of kind [`ErrorKind::Outage`] in any port, the call under way may be
/// dropped, and the sequence starts again from `open`. Any other error ends the job.
///
/// The calls run on the job's own task, so move blocking or heavy work to another thread.
pub trait Sink: Send + 'static {
    /// What kind of sink this is.
    fn info(&self) -> SinkInfo;

    /// Fences older runs, forgets uncommitted rows, and returns the last batch committed, if any.
    fn open(&mut self, run: &Run) -> impl Future<Output = Result<Option<BatchId>>> + Send;

    /// Says that the job accepts the batch that `open` returned, and gives the schemas as of that batch.
    fn resume(&mut self, tables: &[Arc<Table>]) -> impl Future<Output = Result<()>> + Send {
        let _ = tables;
        async { Ok(()) }
    }

    /// Adds the sink's rows to `holdings`, as of the batch that `open` returned, and gives it back. It is called
    /// between `resume` and the first `write`, for a [`Repair`](crate::Repair) of a sink that
    /// [says it can](SinkInfo::reads_back). Each value must be exactly the one that the sink was given.
    fn read_back(&mut self, holdings: Holdings) -> impl Future<Output = Result<Holdings>> + Send {
        drop(holdings);
        async { Err(Error::new(ErrorKind::Sink, "the sink cannot be read back")) }
    }

    /// Tells a [convergent](Guarantee::Convergent) sink to ignore its errors on these tables, until the next call.
    ///
    /// Such a sink is sent its unfinished batch again, with any row that it rejected. The operator's way past that row is to park or
    /// resync its table, which can begin only after that batch. So the sink may skip whatever it cannot apply to these tables. An
    /// [`Event::Recopy`](crate::Event::Recopy) for each follows.
    fn waive(&mut self, tables: &[TableName]) {
        let _ = tables;
    }

    /// Takes the next part of the batch. Readers should not see it before the commit.
    fn write(&mut self, part: &Part) -> impl Future<Output = Result<()>> + Send;

    /// Makes the parts written since the last commit durable and visible, together with the batch's name.
    fn commit(&mut self, commit: &Commit) -> impl Future<Output = Result<()>> + Send;

    /// For a sink that can take the next batch while this one becomes durable: begins the [`commit`](Sink::commit), and returns its
    /// end. Until then only `write` is called, and the sink must apply that after the commit, or not at all if the commit fails.
    /// By default it commits, and returns `None`.
    fn begin_commit(&mut self, commit: &Commit) -> impl Future<Output = Result<Option<Committing>>> + Send {
        async { self.commit(commit).await.map(|()| None) }
    }

    /// A health check: fails with an outage unless the sink still holds the last batch. It is called every few seconds while the job
    /// is idle, and never during a batch, so that an idle job notices a cache that was emptied.
    fn probe(&mut self) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Forgets uncommitted rows, as the job ends. A crash skips it, so nothing may depend on it.
    fn close(&mut self) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

/// The end of a commit that has [begun](Sink::begin_commit).
pub type Committing = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

/// What a sink's own readers get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Guarantee {
    /// They see each batch whole or not at all.
    Atomic,
    /// They see each change once, but may see part of a batch before the rest.
    ExactlyOnce,
    /// The sink cannot commit atomically, and is right once it has caught up.
    Convergent,
}

/// Which updates reach the sink as a delete and an insert. One that changes the table's key always does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Rewrite {
    /// No others.
    #[default]
    Key,
    /// Also those that change a unique index with one of these names: for a sink keyed on it.
    Indexes(Vec<String>),
    /// Also those that change any unique index: for a sink that applies rows out of order.
    AllUnique,
}

/// What [`Sink::read_back`] gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ReadBack {
    /// Nothing, so the sink cannot be verified or repaired.
    #[default]
    Nothing,
    /// Every row that its readers have.
    Rows,
    /// What this job has given it, which leaves out the rows of a table that was taken over with no copy.
    Log,
}

/// What a sink says about itself.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SinkInfo {
    /// The kind of sink, such as `jsonl`. State made for one kind is refused with another.
    pub kind: String,
    /// What its readers get.
    pub guarantee: Guarantee,
    /// Whether it is filled again when it comes back empty. Otherwise that stops the job.
    pub volatile: bool,
    /// Which updates it wants as a delete and an insert.
    pub rewrite: Rewrite,
    /// What it can read back.
    pub read_back: ReadBack,
    /// Whether its commits are slow, so that a backlog should come in fewer batches.
    pub large_batches: bool,
    /// The least time that it wants between two batches.
    pub commit_interval: Duration,
}

impl SinkInfo {
    /// A durable sink keyed on each table's key.
    pub fn new(kind: impl Into<String>, guarantee: Guarantee) -> Self {
        Self {
            kind: kind.into(),
            guarantee,
            volatile: false,
            rewrite: Rewrite::Key,
            read_back: ReadBack::Nothing,
            large_batches: false,
            commit_interval: Duration::ZERO,
        }
    }

    /// Declares that the sink may lose everything, as a cache in memory does.
    #[must_use]
    pub fn volatile(mut self) -> Self {
        self.volatile = true;
        self
    }

    /// Declares that the sink has a [`read_back`](Sink::read_back), and what that gives.
    #[must_use]
    pub fn reads_back(mut self, what: ReadBack) -> Self {
        self.read_back = what;
        self
    }

    /// Lets a batch grow to 16 times the usual size. That suits a sink that passes each part on at once, and keeps none.
    #[must_use]
    pub fn large_batches(mut self) -> Self {
        self.large_batches = true;
        self
    }

    /// Asks for batches to end at least this far apart, for a sink in which each commit leaves something behind, such as a file. One
    /// still ends early if it is full, before a large transaction, at a schema change or a re-read, or as the job stops.
    #[must_use]
    pub fn commit_interval(mut self, interval: Duration) -> Self {
        self.commit_interval = interval;
        self
    }

    /// Asks for more updates to be rewritten.
    #[must_use]
    pub fn rewrite(mut self, rewrite: Rewrite) -> Self {
        self.rewrite = rewrite;
        self
    }
}

/// One run of a job: from a start or a reconnect until the next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    job: u64,
    epoch: u64,
    origin: Arc<Origin>,
    start_over_below: u64,
    /// For a volatile sink, the only batches from which the job can go on.
    resumable: Option<Arc<[BatchId]>>,
    forgets_tables: bool,
    droppable: Option<TableFilter>,
    inherited: Arc<OnceLock<BTreeSet<TableName>>>,
}

impl Run {
    /// Only the driver and tests of sinks make runs.
    #[doc(hidden)]
    pub fn new(job: u64, epoch: u64, origin: Origin) -> Self {
        Self {
            job,
            epoch,
            origin: Arc::new(origin),
            start_over_below: 0,
            resumable: None,
            forgets_tables: false,
            droppable: None,
            inherited: Arc::default(),
        }
    }

    pub(crate) fn resuming_only(self, batches: Option<Vec<BatchId>>) -> Self {
        Self { resumable: batches.map(Into::into), ..self }
    }

    pub(crate) fn starting_over_below(self, number: u64) -> Self {
        Self { start_over_below: number, ..self }
    }

    pub(crate) fn forgetting_tables(self, forgets_tables: bool) -> Self {
        Self { forgets_tables, ..self }
    }

    pub(crate) fn dropping_only(self, tables: TableFilter) -> Self {
        Self { droppable: Some(tables), ..self }
    }

    pub(crate) fn set_inherited(&self, tables: BTreeSet<TableName>) {
        self.inherited.get_or_init(|| tables);
    }

    /// Whether the table was taken over with no copy, as of the batch that `open` returned. It is known from `resume` on.
    #[doc(hidden)]
    pub fn has_inherited(&self, name: &TableName) -> bool {
        self.inherited.get().is_some_and(|tables| tables.contains(name))
    }

    /// Whether the sink may drop this table if, after [starting over](Self::may_start_over), the job copies everything and
    /// does not bring it. One that the job has only ceased to capture must keep its rows.
    pub fn may_drop(&self, name: &TableName) -> bool {
        self.droppable.as_ref().is_none_or(|tables| tables.matches(name))
    }

    /// Whether this run begins by parking or resyncing some tables, in a batch that comes at once.
    ///
    /// The operator may be doing so to get past a table that the sink is stuck on. So if `open` fails to finish work on a table
    /// that the last batch left pending, such as DDL, it may put that work off until the end of the next commit.
    pub fn forgets_tables(&self) -> bool {
        self.forgets_tables
    }

    /// Whether a sink that holds `held` has lost later batches, as by a restore from a backup, and the job is ready to fill
    /// it again. `open` may then durably forget that batch, treat every table as after an [`Event::Recopy`](crate::Event::Recopy),
    /// and return `None`. If it returns the batch, the job stops.
    pub fn may_start_over(&self, held: BatchId) -> bool {
        let is_forgotten = self.resumable.as_ref().is_some_and(|batches| !batches.contains(&held));
        held.job == self.job && (held.number < self.start_over_below || is_forgotten)
    }

    /// The job. A sink that holds another job's batch should return that batch from `open`, and fence nothing.
    pub fn job(&self) -> u64 {
        self.job
    }

    /// Greater than that of every earlier run of the job.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Fails if `newest`, the greatest epoch that has opened the sink, is a later run's.
    pub fn check_epoch(&self, newest: u64) -> Result<()> {
        check_epoch(self.epoch, newest)
    }

    /// A position as the server writes it: `binlog.000002:911`.
    pub fn spell(&self, position: Position) -> String {
        self.origin.format_position(position)
    }

    /// The name of the log file that holds a position: `binlog.000002`. It is for a format that shows the file by itself.
    pub fn log_file(&self, position: Position) -> String {
        self.origin.file_name(position.file)
    }
}

/// The end of a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit(pub(crate) Arc<Checkpoint>);

impl Commit {
    /// The batch's name, to store with its rows.
    pub fn id(&self) -> BatchId {
        self.0.batch
    }

    /// The transaction boundary at which the sink equals the source once this batch is applied.
    pub fn position(&self) -> Position {
        self.0.progress.cursor.position
    }

    /// Fails unless `held`, the batch that the sink holds, is the one that this batch was made to follow.
    pub fn check_follows(&self, held: Option<BatchId>) -> Result<()> {
        if held == self.0.previous {
            return Ok(());
        }
        let name =
            |batch: Option<BatchId>| batch.map_or("nothing".to_owned(), |batch| format!("batch {batch}"));
        let (id, wanted, held) = (self.id(), name(self.0.previous), name(held));
        // Opening the sink again shows whether it lost a batch or took another run's.
        Err(Error::new(ErrorKind::Outage, format!("batch {id} follows {wanted}, but the sink holds {held}")))
    }

    /// Everything that the commit claims, for checkers.
    #[doc(hidden)]
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.0
    }
}

#[doc(hidden)]
impl From<Arc<Checkpoint>> for Commit {
    fn from(checkpoint: Arc<Checkpoint>) -> Self {
        Self(checkpoint)
    }
}
