//! The sink, which hands each call to its session's task.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_engine::{
    BatchId, Commit, Error, ErrorKind, Guarantee, Holdings, Part, ReadBack, Result, Run, Sink, SinkInfo,
};
use plimsoll_kit::View;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinError, JoinSet};
use tokio::time::timeout;

use crate::MySqlView;
use crate::places::{Desk, Fence};
use crate::server::with_some_remedy;
use crate::session::{Order, Session};
use crate::settings::Settings;

const CLOSE_WITHIN: Duration = Duration::from_secs(10);

/// Writes one job's tables. An error in a `write` may come out of a later one, or out of the `commit`.
#[derive(Debug)]
pub struct MySqlSink {
    settings: Arc<Settings>,
    opened: Option<Opened>,
}

/// Dropping it ends the task.
#[derive(Debug)]
struct Opened {
    job: u64,
    orders: mpsc::Sender<Order>,
    task: JoinSet<Result<()>>,
}

impl MySqlSink {
    pub(crate) fn new(settings: Arc<Settings>) -> Self {
        Self { settings, opened: None }
    }

    fn opened(&self) -> Result<&Opened> {
        self.opened.as_ref().ok_or_else(|| Error::new(ErrorKind::Outage, "the MySQL sink is not open"))
    }

    async fn order(&mut self, order: Order, done: Option<oneshot::Receiver<()>>) -> Result<()> {
        let is_taken = self.opened()?.orders.send(order).await.is_ok();
        let is_done = match done {
            Some(done) => done.await.is_ok(),
            None => is_taken,
        };
        let Some(mut opened) = self.opened.take_if(|_| !is_done) else { return Ok(()) };
        let ended = opened.task.join_next().await.expect("the task is joined once").map_err(crashed)?;
        Err(with_some_remedy(ended.expect_err("a session that still has orders ends only by an error")))
    }
}

/// A panic goes on. Otherwise the runtime is shutting down.
pub(crate) fn crashed(error: JoinError) -> Error {
    match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => Error::new(ErrorKind::Stopped, "the sink's task was cancelled"),
    }
}

impl Sink for MySqlSink {
    fn info(&self) -> SinkInfo {
        SinkInfo::new("mysql", Guarantee::Atomic).reads_back(ReadBack::Rows)
    }

    async fn open(&mut self, run: &Run) -> Result<Option<BatchId>> {
        self.opened = None;
        let mut desk = Desk::connect(&self.settings, run.job()).await.map_err(with_some_remedy)?;
        let fence = Box::pin(Fence::raise(&mut desk, run.clone())).await.map_err(with_some_remedy)?;
        let (held, (orders, received), mut task) = (fence.held(), mpsc::channel(1), JoinSet::new());
        task.spawn(Session::new(desk, fence, run).run(received));
        self.opened = Some(Opened { job: run.job(), orders, task });
        Ok(held)
    }

    async fn read_back(&mut self, holdings: Holdings) -> Result<Holdings> {
        let job = self.opened()?.job;
        self.order(Order::Repair(holdings.tables().map(|table| table.name.clone()).collect()), None).await?;
        MySqlView::open(&self.settings, job).await?.read_back(holdings).await
    }

    async fn probe(&mut self) -> Result<()> {
        let (done, waiting) = oneshot::channel();
        self.order(Order::Probe(done), Some(waiting)).await
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        self.order(Order::Write(part.clone()), None).await
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        let (done, waiting) = oneshot::channel();
        self.order(Order::Commit(commit.clone(), done), Some(waiting)).await
    }

    /// A job that had nothing to write must not end as if all were well while a table is gone. An outage does not keep it
    /// from stopping, though.
    async fn close(&mut self) -> Result<()> {
        if self.opened.is_none() {
            return Ok(());
        }
        let (done, waiting) = oneshot::channel();
        let outcome = timeout(CLOSE_WITHIN, self.order(Order::Close(done), Some(waiting))).await;
        self.opened = None;
        match outcome {
            Ok(Ok(())) => {}
            Ok(Err(error)) if error.kind() == ErrorKind::Sink => return Err(error),
            _ => tracing::warn!("could not look whether the sink still has the job's tables"),
        }
        Ok(())
    }
}
