//! A sink that shows the oracle every call on the sink inside it.

use std::sync::{Arc, OnceLock};

use plimsoll_engine::{
    BatchId, Commit, ErrorKind, Handle, Holdings, Part, Result, Run, Sink, SinkInfo, Table, TableName,
};

use super::{Intent, Oracle, name};
use crate::Subject;
use crate::witness::Situation;

/// Full batches are sealed with no wait for a confirmation, until the driver's queues are full.
const SEALED_AHEAD_MAX: usize = 20;

/// Is given the run's epoch, the batch that the sink holds and the tables wanted, just before the sink is read back.
type Inspector = Box<dyn Fn(u64, BatchId, &Holdings) -> Result<()> + Send>;

pub(crate) struct Watched<S, U> {
    sink: S,
    info: SinkInfo,
    subject: Arc<U>,
    oracle: Arc<Oracle>,
    intent: Intent,
    epoch: u64,
    /// The batch that the sink holds, and how many of its own the run has committed.
    held: Option<BatchId>,
    commits: usize,
    parts: Vec<Part>,
    waived: Vec<TableName>,
    pub(crate) inspector: Option<Inspector>,
    pub(crate) job: Arc<OnceLock<Handle>>,
}

impl<S: Sink, U: Subject> Watched<S, U> {
    pub(crate) fn new(sink: S, subject: Arc<U>, oracle: Arc<Oracle>, intent: Intent) -> Self {
        Self {
            info: sink.info(),
            sink,
            subject,
            oracle,
            intent,
            epoch: 0,
            held: None,
            commits: 0,
            parts: Vec::new(),
            waived: Vec::new(),
            inspector: None,
            job: Arc::default(),
        }
    }

    /// Readers must be exact, and must see `batch` or a later one.
    async fn check_holds(&mut self, batch: Option<BatchId>, when: &str) -> Result<()> {
        let seen = self.oracle.check_contents(&*self.subject, when).await?;
        if !self.info.volatile && seen.map(|seen| seen.number) < batch.map(|batch| batch.number) {
            let (batch, seen) = (name(batch), name(seen));
            return Err(self
                .oracle
                .witness
                .breach(format_args!("{when}, the sink vouches for {batch}, but its readers see {seen}")));
        }
        Ok(())
    }

    pub(crate) fn unwatched(&mut self) -> &mut S {
        &mut self.sink
    }
}

impl<S: Sink, U: Subject> Sink for Watched<S, U> {
    fn info(&self) -> SinkInfo {
        self.info.clone()
    }

    async fn open(&mut self, run: &Run) -> Result<Option<BatchId>> {
        self.epoch = run.epoch();
        self.parts.clear();
        if self.intent.is_resync_due && !run.forgets_tables() {
            return Err(self.oracle.witness.breach("a sink is not told that its run is to forget tables"));
        }
        if self.job.get().is_some_and(|job| !job.status().resync_pending) {
            self.intent.settle();
        }
        let before = self.oracle.opening(self.epoch, &self.intent);
        let held = self.sink.open(run).await?;
        (self.held, self.commits) = (held, 0);
        self.oracle.opened(before, self.epoch, held, &self.info)?;
        if self.oracle.is_checkable(&self.info, None) {
            self.check_holds(held, "after it was opened").await?;
        }
        Ok(held)
    }

    async fn resume(&mut self, tables: &[Arc<Table>]) -> Result<()> {
        self.oracle.check_schemas(self.held, tables)?;
        self.sink.resume(tables).await
    }

    async fn read_back(&mut self, holdings: Holdings) -> Result<Holdings> {
        if let Some((inspect, held)) = self.inspector.as_ref().zip(self.held) {
            inspect(self.epoch, held, &holdings)?;
        }
        self.sink.read_back(holdings).await
    }

    fn waive(&mut self, tables: &[TableName]) {
        self.waived = tables.to_vec();
        self.sink.waive(tables);
    }

    async fn probe(&mut self) -> Result<()> {
        self.sink.probe().await
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        self.parts.push(part.clone());
        self.sink.write(part).await
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        let (oracle, id) = (&self.oracle, commit.id());
        oracle.witness.trace(&commit.checkpoint());
        oracle.offer(commit, std::mem::take(&mut self.parts), &self.info)?;
        oracle.waived(self.epoch, id, &self.waived);
        let before = oracle.moment();
        if let Err(error) = self.sink.commit(commit).await {
            oracle.witness.count_if(error.kind() == ErrorKind::Stopped, Situation::FencedBySink);
            oracle.witness.tell(format!("the commit of {} failed: {error}", name(Some(id))));
            return Err(error);
        }
        self.held = Some(id);
        if id.epoch == self.epoch {
            self.commits += 1;
            self.intent.note_commit();
            if self.commits >= SEALED_AHEAD_MAX {
                self.intent.settle();
            }
        }
        oracle.acknowledged(before, self.epoch, id, self.subject.is_shared())?;
        if self.waived.is_empty() && oracle.is_checkable(&self.info, Some(self.epoch)) {
            self.check_holds(Some(id), "after a commit").await?;
        }
        Ok(())
    }

    async fn close(&mut self) -> Result<()> {
        self.sink.close().await
    }
}
