//! Plays a trace's batches into a sink.

use std::sync::Arc;

use plimsoll_engine::machine::{Body, Checkpoint, Item, Output};
use plimsoll_engine::{Commit, Error, ErrorKind, Part, Result, Run, Sink, Table};

use super::player::{Divergence, play};
use super::{Observer, Replayed, Scene, player};
use crate::Trace;
use crate::format::Form;

/// Finds out beforehand how far each run got, and whether the trace can be played.
#[derive(Default)]
struct Survey {
    /// The batch that each run found in the sink.
    held: Vec<u64>,
    obstacle: Option<&'static str>,
}

impl Observer for Survey {
    fn after(&mut self, scene: &Scene, step: &Replayed) {
        let is_being_verified = || {
            scene
                .machine
                .iter()
                .flat_map(|machine| machine.view().tables.values())
                .any(|entry| entry.is_being_verified)
        };
        let obstacle = match step {
            _ if scene.form() != Form::Whole => Some("it does not have whole rows"),
            Replayed::Gap => Some("it has a gap"),
            Replayed::Begin(..) | Replayed::Rejoin if is_being_verified() => {
                Some("it holds a repair, whose corrections depend on the sink")
            }
            Replayed::Begin(start) => {
                self.held.push(start.held.map_or(0, |held| held.number));
                None
            }
            _ => None,
        };
        self.obstacle = self.obstacle.or(obstacle);
    }
}

struct Nobody;

impl Observer for Nobody {
    fn after(&mut self, _: &Scene, _: &Replayed) {}
}

impl Trace {
    /// Gives `sink`, which should be empty, the calls that the recorded job made, and returns the first error. Each run
    /// opens it again, and a batch that a crash took back is written but not committed.
    ///
    /// The trace must have [whole rows](crate::Recording::whole_rows). If the ring has lost the job's start, the sink gets
    /// the schemas and then the batches that are left, so it also meets changes to rows that it does not hold.
    pub async fn play_into(&self, sink: &mut impl Sink) -> Result<()> {
        let mut survey = Survey::default();
        let obstacle = match play(self, &mut survey)?.1 {
            Some(Divergence { number, .. }) => Some(format!("its replay differs at step {number}")),
            None => survey.obstacle.map(String::from),
        };
        if let Some(obstacle) = obstacle {
            return Err(Error::new(
                ErrorKind::Config,
                format!("the trace cannot be played into a sink: {obstacle}"),
            )
            .with_remedy("record the job with whole rows, from before the fault"));
        }
        let mut player = player(self);
        let mut later = survey.held.into_iter().peekable();
        // The batch that the sink holds, and whether this run's output is given to it.
        let mut held = None;
        let mut is_open = false;
        let mut is_first = true;
        while let Some(step) = player.step(&mut Nobody)? {
            let opening = match step {
                Replayed::Begin(start) => {
                    later.next();
                    Some((start.job, start.epoch, start.progress))
                }
                // A snapshot may be in the middle of a batch, so the sink begins after that.
                Replayed::Output(Output::Seal { checkpoint, .. }) if is_first => {
                    Some((checkpoint.batch.job, checkpoint.batch.epoch, checkpoint.progress.clone()))
                }
                Replayed::Output(Output::Part(part)) if is_open => sink.write(&part).await.map(|()| None)?,
                Replayed::Output(Output::Seal { checkpoint, .. }) if is_open => {
                    // A sink that came back empty had committed what it lost.
                    is_open = later.peek().is_none_or(|&next| next == 0 || checkpoint.batch.number <= next);
                    if is_open {
                        let previous = held.replace(checkpoint.batch);
                        sink.commit(&Commit::from(Arc::new(Checkpoint {
                            previous,
                            ..(*checkpoint).clone()
                        })))
                        .await?;
                    }
                    None
                }
                Replayed::End(_) if !is_first => sink.close().await.map(|()| None)?,
                _ => None,
            };
            if let Some((job, epoch, progress)) = opening {
                held = sink.open(&Run::new(job, epoch, (*progress.origin).clone())).await?;
                match held {
                    Some(_) => sink.resume(&progress.schemas()).await?,
                    None => introduce(sink, &progress.schemas()).await?,
                }
                is_open = true;
                is_first = false;
            }
        }
        Ok(())
    }
}

/// Gives an empty sink the schemas that it would have had from earlier batches.
pub(super) async fn introduce(sink: &mut impl Sink, tables: &[Arc<Table>]) -> Result<()> {
    sink.resume(&[]).await?;
    let items =
        Vec::from_iter(tables.iter().map(|table| Item { table: Arc::clone(table), body: Body::Schema }));
    if items.is_empty() { Ok(()) } else { sink.write(&Part::from_items(items)).await }
}

pub(super) fn shape_before(item: &Item) -> Arc<Table> {
    Arc::clone(if let Body::Reshape(reshape) = &item.body { reshape.before() } else { &item.table })
}
