//! What differs from one server to the next.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_engine::{BatchId, Error, Holdings, Result, Run, Table, TableName};

use super::{Batch, CopyState, Operation};
use crate::Place;

/// What a server holds of one job.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Contents {
    /// The last batch committed.
    pub batch: Option<BatchId>,
    /// The job's tables as of that batch.
    pub tables: Vec<StoredTable>,
}

impl Contents {
    /// That batch, with those tables.
    pub fn new(batch: Option<BatchId>, tables: impl IntoIterator<Item = StoredTable>) -> Self {
        Self { batch, tables: tables.into_iter().collect() }
    }
}

/// What a backend has recorded about one of the job's tables.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredTable {
    /// Its name in the source.
    pub name: TableName,
    /// How far it has got. A backend that does not record this gives [`CopyState::Live`].
    pub stage: CopyState,
    /// The target of its last [`Create`](Operation::Create) or [`Adopt`](Operation::Adopt).
    pub place: Place,
}

impl StoredTable {
    /// That table.
    pub fn new(name: TableName, stage: CopyState, place: Place) -> Self {
        Self { name, stage, place }
    }
}

/// One run's connection to a server.
///
/// The calls come in this order: `open`, `resume`, then any number of batches (`apply` for each operation, then `commit`), then
/// `close`. After an error only `fail` is called. A call may also be dropped, and then `close` or nothing follows.
///
/// The layer has checked that each batch follows the last, and that each operation fits its table's [`CopyState`] and route. The backend
/// keeps the three rules of [`Sink`](plimsoll_engine::Sink): it stores a batch's name with its rows, gives that name back, and fences.
pub trait Backend: Sized + Send + 'static {
    /// How to reach the server, and the sink's settings.
    type Config: Send + Sync + 'static;

    /// How often [`check_targets`](Self::check_targets) is called. A slow check is run less often.
    const CHECK_TARGETS_EVERY: Duration = Duration::from_secs(5);

    /// Connects, fails unless [`Run::check_epoch`] passes, durably records the run's epoch, and *then* reads what the server holds.
    /// It forgets what older runs did not commit.
    fn open(config: &Arc<Self::Config>, run: &Run) -> impl Future<Output = Result<(Self, Contents)>> + Send;

    /// Applies one operation. Readers should not see it before the commit.
    fn apply(&mut self, operation: Operation<'_>) -> impl Future<Output = Result<()>> + Send;

    /// Makes the operations since the last commit durable, together with the batch's name. In the same step it checks that the
    /// server still has this run's epoch and [`Batch::previous`], and fails with an outage if not.
    fn commit(&mut self, batch: &Batch<'_>) -> impl Future<Output = Result<()>> + Send;

    /// Checks the epoch and the last batch as `commit` does. It is called every few seconds while the job is idle.
    fn probe(&mut self) -> impl Future<Output = Result<()>> + Send;

    /// As [`Sink::read_back`](plimsoll_engine::Sink::read_back). Corrections to these tables follow.
    fn read_back(&mut self, holdings: Holdings) -> impl Future<Output = Result<Holdings>> + Send;

    /// As [`Sink::resume`](plimsoll_engine::Sink::resume).
    fn resume(&mut self, tables: &[Arc<Table>]) -> impl Future<Output = Result<()>> + Send {
        let _ = tables;
        async { Ok(()) }
    }

    /// Ignores errors on these tables, as in [`Sink::waive`](plimsoll_engine::Sink::waive). The layer does not check them either.
    fn waive(&mut self, tables: &[TableName]) {
        let _ = tables;
    }

    /// Announces that these tables are about to get `Create` or `Adopt`, so that a backend can set them all up in one request.
    fn prepare(&mut self, tables: &[&Arc<Table>]) -> impl Future<Output = Result<()>> + Send {
        let _ = tables;
        async { Ok(()) }
    }

    /// Fails if somebody else has removed a live table's target. It is called between batches, whether or not the job is idle.
    fn check_targets(&mut self) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Abandons the open batch after `error`. Returns the error to report: that one, or its real cause, such as a newer run.
    fn fail(self, error: Error) -> impl Future<Output = Error> + Send {
        async { error }
    }

    /// Gives up any open batch as the job ends. The job waits for it, so it must not take long.
    fn close(self) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Runs the backend's work, by default on a tokio task. One whose calls block gives it a thread.
    fn spawn(work: Pin<Box<dyn Future<Output = ()> + Send>>) -> Result<()> {
        tokio::spawn(work);
        Ok(())
    }
}
