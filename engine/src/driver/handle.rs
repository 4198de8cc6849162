//! The caller's side of a running job.

use std::fmt;
use std::sync::Arc;

use super::shared::{Shared, State};
use super::{Readiness, Status};
use crate::{Error, ErrorKind, Result};

/// Watches and stops a job. Clones refer to the same job, and dropping them does not stop it.
#[derive(Clone)]
pub struct Handle(pub(super) Arc<Shared>);

impl Handle {
    /// The job's state now.
    pub fn status(&self) -> Status {
        self.0.status()
    }

    /// How much of the table named `database.table` the sink holds. A table that the job does not know, or not
    /// yet, is [`Readiness::Waiting`]. Every table is [`Readiness::Stale`] once the job has ended, and during an outage.
    ///
    /// Ask *before* looking in the sink: if the answer is [`Readiness::Live`], a miss means that there is no
    /// such row. That holds across a recopy only for a sink that keeps serving its old rows.
    pub fn readiness(&self, table: &str) -> Readiness {
        self.0.state().readiness(table, self.0.now()).unwrap_or(Readiness::Waiting)
    }

    /// Waits until the table named `database.table` is [`Readiness::Live`].
    ///
    /// Fails if the job has ended or ends first, does not capture that table, has it parked, or has left it out.
    pub async fn live(&self, table: &str) -> Result<()> {
        self.wait_for(|state| match state.readiness(table, self.0.now()) {
            Some(Readiness::Suspended) if !state.is_resync_pending() => {
                Some(Err(Error::new(ErrorKind::Config, format!("{table} is parked until it is resynced"))))
            }
            Some(Readiness::Waiting) => {
                let entry = state.progress.tables.values().find(|entry| entry.name == table)?;
                entry.refusal.clone().map(Err)
            }
            Some(readiness) => (readiness == Readiness::Live).then_some(Ok(())),
            None if !state.progress.surveyed => None,
            None => {
                Some(Err(Error::new(ErrorKind::Config, format!("the job captures no table named {table}"))))
            }
        })
        .await
    }

    /// Waits until every table is copied, parked or left out, and the sink has committed all that the source logged before this
    /// call. So a caller that has just written to the source then reads its own write in the sink.
    ///
    /// Fails if the job ends first. It waits through outages, so put a timeout around it where that matters.
    pub async fn catch_up(&self) -> Result<()> {
        let ticket = self.0.ask(|state| {
            state.catch_ups_asked += 1;
            state.catch_ups_asked
        });
        self.wait_for(|state| (state.catch_ups_served >= ticket && state.is_live()).then_some(Ok(()))).await
    }

    /// Asks the job to commit the whole transactions that it has and end, and waits until it has.
    pub async fn stop(&self) -> Result<()> {
        self.0.ask(|state| state.stop_asked = true);
        self.wait().await
    }

    /// Waits until the job has ended and let go of its store and sink. Fails with what stopped it, unless that
    /// was [`stop`](Self::stop).
    pub async fn wait(&self) -> Result<()> {
        self.0.watch(|state| state.outcome.clone()).await
    }

    async fn wait_for(&self, check: impl Fn(&State) -> Option<Result<()>>) -> Result<()> {
        let stopped = || Err(Error::new(ErrorKind::Stopped, "the job was stopped"));
        self.0
            .watch(|state| check(state).or_else(|| Some(state.outcome.clone()?.and_then(|()| stopped()))))
            .await
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("phase", &self.status().phase).finish_non_exhaustive()
    }
}

/// Reports the job's end, also if its future panics or is dropped.
pub(super) struct Ending(pub(super) Arc<Shared>);

impl Ending {
    pub(super) fn finish(self, outcome: Result<()>) {
        self.0.end(outcome);
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.end(Err(Error::new(ErrorKind::Stopped, "the job's task panicked or was dropped")));
    }
}
