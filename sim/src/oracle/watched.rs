//! A sink that shows the oracle every call on the sink inside it.

use std::sync::{Arc, Mutex, OnceLock};

use plimsoll_engine::machine::Body;
use plimsoll_engine::{
    BatchId, Commit, Committing, ErrorKind, Guarantee, Handle, Holdings, Part, Result, Run, Sink, SinkInfo,
    Table, TableName,
};

use super::spacing::Spacing;
use super::{Intent, Moment, Oracle, name};
use crate::witness::Situation;
use crate::{Subject, lock};

/// Full batches are sealed with no wait for a confirmation, until the driver's queues are full.
const SEALED_AHEAD_MAX: usize = 20;

/// Is given the run's epoch, the batch that the sink holds and the tables wanted, just before the sink is read back.
type Inspector = Box<dyn Fn(u64, BatchId, &Holdings) -> Result<()> + Send>;

pub(crate) struct Watched<S, U> {
    sink: S,
    watch: Arc<Watch<U>>,
    epoch: u64,
    parts: Vec<Part>,
    waived: Vec<TableName>,
    /// There is none outside the simulation, where the job's clock may be another.
    spacing: Option<Spacing>,
    pub(crate) inspector: Option<Inspector>,
    pub(crate) job: Arc<OnceLock<Handle>>,
    /// Whether a reader may have to wait for an open batch, as for DDL in a real database.
    pub(crate) may_block_readers: bool,
}

/// What the end of a commit needs, while the sink takes the next batch.
struct Watch<U> {
    info: SinkInfo,
    subject: Arc<U>,
    oracle: Arc<Oracle>,
    run: Mutex<RunSoFar>,
}

struct RunSoFar {
    intent: Intent,
    /// The batch that the sink holds, and how many of its own the run has committed.
    held: Option<BatchId>,
    commits: usize,
}

/// A commit that has been asked for.
#[derive(Clone, Copy)]
struct Offer {
    id: BatchId,
    epoch: u64,
    before: Moment,
    /// Whether readers must then see just that batch.
    is_exact: bool,
}

impl<U: Subject> Watch<U> {
    /// Readers must be exact, and must see `batch` or a later one.
    async fn check_holds(&self, batch: Option<BatchId>, when: &str) -> Result<()> {
        let seen = self.oracle.check_contents(&*self.subject, when).await?;
        if !self.info.volatile && seen.map(|seen| seen.number) < batch.map(|batch| batch.number) {
            let batch = name(batch);
            let seen = name(seen);
            return Err(self
                .oracle
                .witness
                .breach(format_args!("{when}, the sink vouches for {batch}, but its readers see {seen}")));
        }
        Ok(())
    }

    async fn end_commit(
        &self,
        Offer { id, epoch, before, is_exact }: Offer,
        outcome: Result<()>,
    ) -> Result<()> {
        let oracle = &self.oracle;
        if let Err(error) = outcome {
            oracle.witness.count_if(error.kind() == ErrorKind::Stopped, Situation::FencedBySink);
            oracle.witness.tell(format!("the commit of {} failed: {error}", name(Some(id))));
            return Err(error);
        }
        lock(&self.run).note_commit(id, epoch);
        oracle.acknowledged(before, epoch, id, self.subject.is_shared())?;
        if is_exact && oracle.is_checkable(&self.info, Some(epoch)) {
            self.check_holds(Some(id), "after a commit").await?;
        }
        Ok(())
    }
}

impl RunSoFar {
    fn note_commit(&mut self, id: BatchId, epoch: u64) {
        self.held = Some(id);
        if id.epoch == epoch {
            self.commits += 1;
            self.intent.note_commit();
            if self.commits >= SEALED_AHEAD_MAX {
                self.intent.settle();
            }
        }
    }
}

impl<S: Sink, U: Subject> Watched<S, U> {
    pub(crate) fn new(sink: S, subject: Arc<U>, oracle: Arc<Oracle>, intent: Intent) -> Self {
        let run = Mutex::new(RunSoFar { intent, held: None, commits: 0 });
        Self {
            watch: Arc::new(Watch { info: sink.info(), subject, oracle, run }),
            sink,
            epoch: 0,
            parts: Vec::new(),
            waived: Vec::new(),
            spacing: None,
            inspector: None,
            job: Arc::default(),
            may_block_readers: false,
        }
    }

    fn held(&self) -> Option<BatchId> {
        lock(&self.watch.run).held
    }

    fn offer(&mut self, commit: &Commit) -> Result<Offer> {
        let oracle = &self.watch.oracle;
        let id = commit.id();
        oracle.witness.trace(&commit.checkpoint());
        // A table's whole new copy may lie within one batch, and leave its entry as it was.
        let has_new_copy = self.parts.iter().flat_map(Part::items).any(|item| item.body == Body::Recopy);
        oracle.offer(commit, std::mem::take(&mut self.parts), &self.watch.info)?;
        if let Some(spacing) = self.spacing.as_mut().filter(|_| id.epoch == self.epoch) {
            let claim = oracle.claim(id)?;
            let checkpoint = commit.checkpoint();
            let checked = spacing.check(
                &oracle.replica.database(),
                claim,
                &checkpoint.progress.tables,
                has_new_copy,
                &oracle.witness,
            );
            checked
                .map_err(|why| oracle.witness.breach(format_args!("{} {why}", name(checkpoint.previous))))?;
        }
        oracle.waived(self.epoch, id, &self.waived);
        Ok(Offer { id, epoch: self.epoch, before: oracle.moment(), is_exact: self.waived.is_empty() })
    }

    pub(crate) fn unwatched(&mut self) -> &mut S {
        &mut self.sink
    }
}

impl<S: Sink, U: Subject> Sink for Watched<S, U> {
    fn info(&self) -> SinkInfo {
        self.watch.info.clone()
    }

    async fn open(&mut self, run: &Run) -> Result<Option<BatchId>> {
        let Watch { info, oracle, .. } = &*self.watch;
        self.epoch = run.epoch();
        self.parts.clear();
        self.spacing = cfg!(madsim).then(|| Spacing::new(info.commit_interval));
        let before = {
            let intent = &mut lock(&self.watch.run).intent;
            if intent.is_resync_due && !run.forgets_tables() {
                return Err(oracle.witness.breach("a sink is not told that its run is to forget tables"));
            }
            if self.job.get().is_some_and(|job| !job.status().resync_pending) {
                intent.settle();
            }
            oracle.opening(self.epoch, intent)
        };
        let held = self.sink.open(run).await?;
        lock(&self.watch.run).held = held;
        lock(&self.watch.run).commits = 0;
        oracle.opened(before, self.epoch, held, info)?;
        if oracle.is_checkable(info, None) {
            self.watch.check_holds(held, "after it was opened").await?;
        }
        Ok(held)
    }

    async fn resume(&mut self, tables: &[Arc<Table>]) -> Result<()> {
        self.watch.oracle.check_schemas(self.held(), tables)?;
        self.sink.resume(tables).await
    }

    async fn read_back(&mut self, holdings: Holdings) -> Result<Holdings> {
        if let Some((inspect, held)) = self.inspector.as_ref().zip(self.held()) {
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
        let offer = self.offer(commit)?;
        let outcome = self.sink.commit(commit).await;
        self.watch.end_commit(offer, outcome).await
    }

    /// Readers of a sink that is not atomic may see some of the next batch, and those of a real one may wait for it. So every
    /// other commit of such a sink is waited for, and only those are read back.
    async fn begin_commit(&mut self, commit: &Commit) -> Result<Option<Committing>> {
        let mut offer = self.offer(commit)?;
        let watch = Arc::clone(&self.watch);
        let is_readable = watch.info.guarantee == Guarantee::Atomic && !self.may_block_readers;
        let outcome = match self.sink.begin_commit(commit).await {
            Ok(Some(committing)) if is_readable || offer.id.number % 2 == 0 => {
                offer.is_exact &= is_readable;
                return Ok(Some(Box::pin(async move { watch.end_commit(offer, committing.await).await })));
            }
            Ok(Some(committing)) => committing.await,
            ended => ended.map(drop),
        };
        watch.end_commit(offer, outcome).await.map(|()| None)
    }

    async fn close(&mut self) -> Result<()> {
        self.sink.close().await
    }
}
