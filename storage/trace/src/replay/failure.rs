//! What a job failed with, and what it failed on.

use std::sync::Arc;

use plimsoll_engine::machine::{Checkpoint, Progress};
use plimsoll_engine::{Commit, Error, ErrorKind, Result, Run, Sink, Table};

use super::{Replayed, Scene};
use crate::format::{Rejected, Undecoded};

/// How a recorded job ended in an error.
#[derive(Clone, Debug)]
pub struct Failure {
    error: Error,
    undecoded: Option<Undecoded>,
    rejected: Option<Rejection>,
}

#[derive(Clone, Debug)]
struct Rejection {
    batch: Rejected,
    sink: String,
    /// The machine's batch and progress then.
    at: Checkpoint,
}

impl Failure {
    /// Gathers a failure from the steps of one start.
    pub(super) fn follow(failure: &mut Option<Self>, is_new_start: bool, scene: &Scene, step: &Replayed) {
        if is_new_start || matches!(step, Replayed::Begin(..) | Replayed::Crash | Replayed::End(None)) {
            *failure = None;
        }
        let mut with = |error: &Error| {
            let new = Self { error: error.clone(), undecoded: None, rejected: None };
            let failure = failure.get_or_insert(new);
            failure.error = error.clone();
            failure.clone()
        };
        *failure = Some(match step {
            Replayed::Undecoded(undecoded) => {
                Self { undecoded: Some(undecoded.clone()), ..with(&undecoded.error) }
            }
            Replayed::Rejected(batch) => {
                let at = scene.machine.as_ref().map(|machine| (machine.view().batch, machine.progress()));
                let (id, progress) =
                    at.unwrap_or((plimsoll_engine::BatchId::new(0, 1, 1), Progress::default()));
                let at = batch.commit.as_deref().cloned().unwrap_or(Checkpoint {
                    batch: id,
                    previous: None,
                    progress,
                });
                Self {
                    rejected: Some(Rejection { batch: batch.clone(), sink: scene.sink.clone(), at }),
                    ..with(&batch.error)
                }
            }
            Replayed::End(Some(error)) => with(error),
            _ => return,
        });
    }

    /// What the job said.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The schema and the source's reproduction of a row event that could not be decoded, with what the source said.
    #[doc(hidden)]
    pub fn undecoded(&self) -> Option<(&Arc<Table>, &[u8], &Error)> {
        let undecoded = self.undecoded.as_ref().filter(|undecoded| !undecoded.reproduction.is_empty())?;
        Some((&undecoded.table, &undecoded.reproduction, &undecoded.error))
    }

    /// The kind of sink that rejected a batch, if the trace holds that batch.
    #[doc(hidden)]
    pub fn rejecting_sink(&self) -> Option<&str> {
        let rejection = self.rejected.as_ref()?;
        (rejection.batch.is_whole || !rejection.batch.parts.is_empty()).then_some(&rejection.sink)
    }

    /// Gives `sink` the batch that was rejected, or its last 8 MiB, and returns what it says. The batch is made to follow
    /// whichever the sink holds. Any trace but a redacted one has its rows whole.
    pub async fn play_into(&self, sink: &mut impl Sink) -> Result<()> {
        let Some(Rejection { batch, at, .. }) =
            self.rejected.as_ref().filter(|_| self.rejecting_sink().is_some())
        else {
            return Err(Error::new(ErrorKind::Config, "the trace holds no rejected batch"));
        };
        let held = sink.open(&Run::new(at.batch.job, at.batch.epoch, (*at.progress.origin).clone())).await?;
        // The batch's first mention of a table shows the shape that the sink had.
        let mut tables = Vec::<Arc<Table>>::new();
        for item in batch.parts.iter().flat_map(|part| part.items()) {
            if !tables.iter().any(|table| table.name == item.table.name) {
                tables.push(super::sink::shape_before(item));
            }
        }
        super::sink::introduce(sink, &tables).await?;
        for part in &batch.parts {
            sink.write(part).await?;
        }
        sink.commit(&Commit::from(Arc::new(Checkpoint { previous: held, ..at.clone() }))).await
    }
}
