//! Any such sink, which changes the server only while it holds the gate.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use plimsoll_embed::{
    BatchId, Commit, Committing, Holdings, Part, Result, Run, Sink, SinkInfo, Table, TableName,
};

use super::Gate;

pub(crate) trait AnySink: Send {
    fn info(&self) -> SinkInfo;
    fn open<'a>(&'a mut self, run: &'a Run) -> BoxFuture<'a, Result<Option<BatchId>>>;
    fn resume<'a>(&'a mut self, tables: &'a [Arc<Table>]) -> BoxFuture<'a, Result<()>>;
    fn read_back(&mut self, holdings: Holdings) -> BoxFuture<'_, Result<Holdings>>;
    fn waive(&mut self, tables: &[TableName]);
    fn write<'a>(&'a mut self, part: &'a Part) -> BoxFuture<'a, Result<()>>;
    fn begin_commit<'a>(&'a mut self, commit: &'a Commit) -> BoxFuture<'a, Result<Option<Committing>>>;
    fn probe(&mut self) -> BoxFuture<'_, Result<()>>;
    fn close(&mut self) -> BoxFuture<'_, Result<()>>;
}

impl<S: Sink> AnySink for S {
    fn info(&self) -> SinkInfo {
        Sink::info(self)
    }

    fn open<'a>(&'a mut self, run: &'a Run) -> BoxFuture<'a, Result<Option<BatchId>>> {
        Sink::open(self, run).boxed()
    }

    fn resume<'a>(&'a mut self, tables: &'a [Arc<Table>]) -> BoxFuture<'a, Result<()>> {
        Sink::resume(self, tables).boxed()
    }

    fn read_back(&mut self, holdings: Holdings) -> BoxFuture<'_, Result<Holdings>> {
        Sink::read_back(self, holdings).boxed()
    }

    fn waive(&mut self, tables: &[TableName]) {
        Sink::waive(self, tables);
    }

    fn write<'a>(&'a mut self, part: &'a Part) -> BoxFuture<'a, Result<()>> {
        Sink::write(self, part).boxed()
    }

    fn begin_commit<'a>(&'a mut self, commit: &'a Commit) -> BoxFuture<'a, Result<Option<Committing>>> {
        Sink::begin_commit(self, commit).boxed()
    }

    fn probe(&mut self) -> BoxFuture<'_, Result<()>> {
        Sink::probe(self).boxed()
    }

    fn close(&mut self) -> BoxFuture<'_, Result<()>> {
        Sink::close(self).boxed()
    }
}

/// Each batch is inside the gate from its first part to the end of its commit. After a call that was dropped, the sink may still
/// be at work, so the job stays inside until it has opened or closed the sink.
pub(crate) struct GatedSink {
    sink: Box<dyn AnySink>,
    gate: Arc<Gate>,
    has_batch_entered: bool,
}

impl GatedSink {
    pub(crate) fn new(sink: Box<dyn AnySink>, gate: Gate) -> Self {
        Self { sink, gate: Arc::new(gate), has_batch_entered: false }
    }

    async fn enter_with_batch(&mut self) -> Result<()> {
        if !self.has_batch_entered {
            self.gate.enter().await?;
            self.has_batch_entered = true;
        }
        Ok(())
    }

    fn leave_all<T>(&mut self, outcome: Result<T>) -> Result<T> {
        self.has_batch_entered = false;
        let left = self.gate.leave_all();
        outcome.and_then(|value| left.map(|()| value))
    }
}

/// A sink applies nothing after a commit that has failed, so then the next batch leaves too.
fn end_batch(gate: &Gate, committed: Result<()>) -> Result<()> {
    let left = if committed.is_ok() { gate.leave() } else { gate.leave_all() };
    committed.and(left)
}

impl Sink for GatedSink {
    fn info(&self) -> SinkInfo {
        self.sink.info()
    }

    async fn open(&mut self, run: &Run) -> Result<Option<BatchId>> {
        // A reader that holds the turnstile is waiting for what the last run has left inside.
        if !self.gate.is_entered() {
            self.gate.enter().await?;
        }
        let outcome = self.sink.open(run).await;
        self.leave_all(outcome)
    }

    async fn resume(&mut self, tables: &[Arc<Table>]) -> Result<()> {
        self.gate.enter().await?;
        let outcome = self.sink.resume(tables).await;
        self.leave_all(outcome)
    }

    async fn read_back(&mut self, holdings: Holdings) -> Result<Holdings> {
        self.sink.read_back(holdings).await
    }

    fn waive(&mut self, tables: &[TableName]) {
        self.sink.waive(tables);
    }

    async fn probe(&mut self) -> Result<()> {
        self.sink.probe().await
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        self.enter_with_batch().await?;
        let Err(error) = self.sink.write(part).await else { return Ok(()) };
        self.has_batch_entered = false;
        // The batch before it stays inside while its commit goes on.
        drop(self.gate.leave());
        Err(error)
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        match Sink::begin_commit(self, commit).await? {
            Some(committing) => committing.await,
            None => Ok(()),
        }
    }

    async fn begin_commit(&mut self, commit: &Commit) -> Result<Option<Committing>> {
        self.enter_with_batch().await?;
        let begun = self.sink.begin_commit(commit).await;
        self.has_batch_entered = false;
        let gate = Arc::clone(&self.gate);
        match begun {
            Ok(Some(committing)) => Ok(Some(committing.map(move |ended| end_batch(&gate, ended)).boxed())),
            ended => end_batch(&gate, ended.map(drop)).map(|()| None),
        }
    }

    async fn close(&mut self) -> Result<()> {
        let outcome = self.sink.close().await;
        self.leave_all(outcome)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::time::Duration;

    use plimsoll_embed::{Error, ErrorKind, Guarantee};
    use plimsoll_engine::machine::{Checkpoint, Progress};
    use plimsoll_engine::source::Origin;
    use tempfile::TempDir;
    use tokio::sync::{mpsc, oneshot};

    use super::*;

    type End = oneshot::Sender<Result<()>>;

    /// Sends the test the means to end each commit.
    struct Pipelined(mpsc::UnboundedSender<End>);

    impl Sink for Pipelined {
        fn info(&self) -> SinkInfo {
            SinkInfo::new("pipelined", Guarantee::Convergent).commit_interval(Duration::from_secs(7))
        }

        async fn open(&mut self, _: &Run) -> Result<Option<BatchId>> {
            Ok(None)
        }

        async fn write(&mut self, _: &Part) -> Result<()> {
            Ok(())
        }

        async fn commit(&mut self, _: &Commit) -> Result<()> {
            unreachable!("its commits are pipelined")
        }

        async fn begin_commit(&mut self, _: &Commit) -> Result<Option<Committing>> {
            let (end, ended) = oneshot::channel();
            self.0.send(end).unwrap();
            Ok(Some(Box::pin(async { ended.await.unwrap() })))
        }
    }

    struct Fixture {
        sink: GatedSink,
        ends: mpsc::UnboundedReceiver<End>,
        state_dir: TempDir,
    }

    impl Fixture {
        fn new() -> Self {
            let state_dir = TempDir::new().unwrap();
            let (sender, ends) = mpsc::unbounded_channel();
            let sink = GatedSink::new(Box::new(Pipelined(sender)), Gate::open(state_dir.path()).unwrap());
            Self { sink, ends, state_dir }
        }

        fn reader(&self) -> Gate {
            Gate::open(self.state_dir.path()).unwrap()
        }

        fn is_at_rest(&self) -> bool {
            self.reader().pause().now_or_never().is_some_and(|paused| paused.is_ok())
        }

        async fn write(&mut self) {
            Sink::write(&mut self.sink, &Part::from_items(Vec::new())).await.unwrap();
        }

        async fn begin_commit(&mut self) -> (Committing, End) {
            let progress = Progress::default();
            let checkpoint = Checkpoint { batch: BatchId::new(1, 1, 1), previous: None, progress };
            let begun = Sink::begin_commit(&mut self.sink, &Arc::new(checkpoint).into()).await;
            (begun.unwrap().expect("the commit is pipelined"), self.ends.recv().await.unwrap())
        }
    }

    async fn succeed((committing, end): (Committing, End)) {
        end.send(Ok(())).unwrap();
        committing.await.unwrap();
    }

    #[tokio::test]
    async fn batches_overlap_and_the_sink_is_at_rest_only_after_the_last() {
        let mut job = Fixture::new();
        assert_eq!(Sink::info(&job.sink).commit_interval, Duration::from_secs(7));
        job.write().await;
        let first = job.begin_commit().await;
        assert!(!job.is_at_rest());
        job.write().now_or_never().expect("the next batch does not wait for the commit");
        succeed(first).await;
        assert!(!job.is_at_rest());
        succeed(job.begin_commit().await).await;
        assert!(job.is_at_rest());
    }

    #[tokio::test]
    async fn a_waiting_reader_goes_before_the_next_batch() {
        let mut job = Fixture::new();
        job.write().await;
        let mut pausing = pin!(job.reader().pause());
        assert!(pausing.as_mut().now_or_never().is_none());
        job.write().now_or_never().expect("the batch under way goes on");
        let first = job.begin_commit().await;
        let mut next = pin!(job.write());
        assert!(next.as_mut().now_or_never().is_none());
        succeed(first).await;
        let paused = pausing.await.unwrap();
        tokio::time::timeout(Duration::from_millis(50), &mut next).await.unwrap_err();
        drop(paused);
        next.await;
    }

    #[tokio::test]
    async fn a_failed_commit_ends_the_next_batch_too() {
        let mut job = Fixture::new();
        let (committing, end) = job.begin_commit().await;
        job.write().await;
        end.send(Err(Error::new(ErrorKind::Outage, "down"))).unwrap();
        assert_eq!(committing.await.unwrap_err().cause(), "down");
        assert!(job.is_at_rest());
    }

    #[tokio::test]
    async fn a_dropped_commit_keeps_a_reader_waiting_until_the_sink_is_opened_again() {
        let mut job = Fixture::new();
        drop(job.begin_commit().await);
        let mut pausing = pin!(job.reader().pause());
        assert!(pausing.as_mut().now_or_never().is_none());
        let opened = Sink::open(&mut job.sink, &Run::new(1, 2, Origin::default())).now_or_never();
        opened.expect("it does not wait for the reader").unwrap();
        pausing.await.unwrap();
    }
}
