//! Interferes with one commit of a real sink, and then crashes the job.

use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use plimsoll_engine::{
    BatchId, Commit, Committing, Holdings, Part, Result, Run, Sink, SinkInfo, Table, TableName,
};
use tokio::sync::Notify;

use crate::Subject;
use crate::oracle::{Oracle, Watched};

/// What is done to one commit. Each ends in a crash.
#[derive(Clone, Copy, Debug)]
pub(super) enum Sabotage {
    BeforeCommit,
    /// The commit is dropped once it has waited so many times.
    DuringCommit(u64),
    AfterCommit,
    /// A newer run opens the sink first, so the commit must fail.
    Rival,
    /// The batch is made to follow one that the sink does not hold, so the commit must fail.
    Orphan,
}

pub(super) struct Saboteur<U: Subject> {
    pub(super) sink: Watched<U::Sink, U>,
    pub(super) subject: Arc<U>,
    pub(super) oracle: Arc<Oracle>,
    pub(super) sabotage: Option<Sabotage>,
    pub(super) commits_left: usize,
    pub(super) run: Option<Run>,
    pub(super) struck: Arc<Notify>,
}

impl<U: Subject> Saboteur<U> {
    async fn strike(&mut self, sabotage: Sabotage, commit: &Commit) -> Result<()> {
        let tell = |what: &str| {
            self.oracle.witness.tell(format!("{what} batch {}, and the process crashed", commit.id().number))
        };
        match sabotage {
            Sabotage::BeforeCommit => tell("the sink was written, but not told to commit"),
            Sabotage::DuringCommit(mut waits) => {
                tell("the sink had only begun to commit");
                let mut committing = pin!(self.sink.commit(commit));
                std::future::poll_fn(|context| match committing.as_mut().poll(context) {
                    Poll::Pending if waits == 0 => Poll::Ready(Ok(())),
                    polled => {
                        waits = waits.saturating_sub(1);
                        polled
                    }
                })
                .await?;
            }
            Sabotage::AfterCommit => {
                tell("the sink committed");
                self.sink.commit(commit).await?;
            }
            Sabotage::Rival => {
                tell("a newer run opened the sink just before the commit of");
                let run = self.run.as_ref().expect("a sink is opened first");
                let newer = Run::new(run.job(), run.epoch() + 1, plimsoll_engine::source::Origin::default());
                // A sink may as well fence by refusing to open while another process has it.
                if let Ok(mut rival) = self.subject.connect()
                    && rival.open(&newer).await.is_ok()
                {
                    self.oracle.rival_opened(newer.epoch());
                }
                drop(self.sink.commit(commit).await);
            }
            Sabotage::Orphan => {
                tell("the sink was told to commit, on top of a batch that it did not hold,");
                let mut forged = commit.checkpoint().clone();
                forged.previous = Some(BatchId::new(forged.batch.job, forged.batch.epoch, u64::MAX));
                if self.sink.unwatched().commit(&Arc::new(forged).into()).await.is_ok() {
                    let what = "the sink committed a batch on top of the wrong one: `commit` must call `check_follows`";
                    return Err(self.oracle.witness.breach(what));
                }
            }
        }
        Ok(())
    }
}

impl<U: Subject> Sink for Saboteur<U> {
    fn info(&self) -> SinkInfo {
        self.sink.info()
    }

    async fn open(&mut self, run: &Run) -> Result<Option<BatchId>> {
        self.run = Some(run.clone());
        self.sink.open(run).await
    }

    async fn resume(&mut self, tables: &[Arc<Table>]) -> Result<()> {
        self.sink.resume(tables).await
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
        self.sink.write(part).await
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        match self.begin_commit(commit).await? {
            Some(committing) => committing.await,
            None => Ok(()),
        }
    }

    async fn begin_commit(&mut self, commit: &Commit) -> Result<Option<Committing>> {
        let Some(sabotage) = self.sabotage.filter(|_| self.commits_left == 0) else {
            self.commits_left = self.commits_left.saturating_sub(1);
            return self.sink.begin_commit(commit).await;
        };
        self.strike(sabotage, commit).await?;
        self.struck.notify_one();
        std::future::pending().await
    }

    async fn close(&mut self) -> Result<()> {
        self.sink.close().await
    }
}
