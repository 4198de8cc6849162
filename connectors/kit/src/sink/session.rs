//! One run of a sink: carries out the planner's decisions on a backend.

use std::time::Instant;

use plimsoll_engine::machine::Body;
use plimsoll_engine::{BatchId, Commit, ErrorKind, Holdings, Part, Result, Run, TableName};

use super::planner::{Ending, Planner};
use super::{Backend, Contents, Operation};
use crate::Routes;

/// Checks of the targets are at least this many times as far apart as the last one took, since many tables make them slow.
const CHECK_REST_FACTOR: u32 = 50;

pub(super) struct Session<B> {
    pub(super) backend: B,
    planner: Planner,
    epoch: u64,
    /// `None` before the first new batch of a run that parks or resyncs tables, since their targets may be the missing ones.
    next_check: Option<Instant>,
}

impl<B: Backend> Session<B> {
    pub(super) fn new(backend: B, contents: Contents, run: Run, routes: Routes) -> Self {
        let next_check = (!run.forgets_tables()).then(Instant::now);
        Self { backend, epoch: run.epoch(), planner: Planner::new(run, routes, contents), next_check }
    }

    /// Starts over if that is due, and returns the batch that the sink then holds.
    pub(super) async fn open(&mut self) -> Result<Option<BatchId>> {
        let Some(ending) = self.planner.start_over() else { return Ok(self.planner.held()) };
        if ending.batch.previous.is_some() {
            tracing::warn!("the sink lacks the job's latest batches, so every table is copied again");
        }
        self.end(&ending).await.map(|()| None)
    }

    pub(super) async fn read_back(&mut self, holdings: Holdings) -> Result<Holdings> {
        self.planner.begin_repair(&holdings);
        self.backend.read_back(holdings).await
    }

    pub(super) fn waive(&mut self, tables: Vec<TableName>) {
        self.backend.waive(&tables);
        self.planner.waive(tables);
    }

    pub(super) async fn write(&mut self, part: Part) -> Result<()> {
        let new = part.items().iter().filter(|item| matches!(item.body, Body::Schema | Body::Inherit));
        let new = Vec::from_iter(new.map(|item| &item.table));
        if !new.is_empty() {
            self.backend.prepare(&new).await?;
        }
        for item in part.items() {
            if let Some(operation) = self.planner.plan(item)? {
                apply(&mut self.backend, operation).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn commit(&mut self, commit: Commit) -> Result<()> {
        let ending = self.planner.end(&commit)?;
        self.end(&ending).await?;
        // This is an older run's batch, sent again. A table whose target is gone can be parked or resynced only after it.
        if commit.id().epoch != self.epoch {
            return Ok(());
        }
        // A busy job is never probed, so check here too. After the commit, so that lost tables can be parked one at a time.
        self.next_check.get_or_insert_with(Instant::now);
        self.check_targets_if_due().await
    }

    async fn end(&mut self, ending: &Ending<'_>) -> Result<()> {
        for operation in Vec::from_iter(ending.operations()) {
            apply(&mut self.backend, operation).await?;
        }
        self.backend.commit(&ending.batch).await
    }

    pub(super) async fn probe(&mut self) -> Result<()> {
        self.backend.probe().await?;
        self.check_targets_if_due().await
    }

    async fn check_targets_if_due(&mut self) -> Result<()> {
        let start = Instant::now();
        if self.next_check.is_some_and(|next| next <= start) {
            self.backend.check_targets().await?;
            self.next_check = Some(start + B::CHECK_TARGETS_EVERY.max(start.elapsed() * CHECK_REST_FACTOR));
        }
        Ok(())
    }
}

/// If a refusal has no remedy, suggests parking the table. Not for a write, whose error may be about an earlier write's table.
async fn apply(backend: &mut impl Backend, operation: Operation<'_>) -> Result<()> {
    let is_write = matches!(operation, Operation::Write(_));
    backend.apply(operation).await.map_err(|error| match (error.kind(), error.remedy()) {
        (ErrorKind::Sink, None) if !is_write => {
            error.with_parking_of(operation.table_name(), "correct that in the source or the sink")
        }
        _ => error,
    })
}
