//! Follows each batch from its seal to the step that shows whether the sink has it.

use plimsoll_engine::machine::{Input, Output};
use plimsoll_engine::source::Changes;
use serde::Serialize;

use super::axis::{Axis, X};
use crate::replay::{Replayed, Scene};

#[derive(Debug, Serialize)]
pub(super) struct Batch {
    x: X,
    epoch: u64,
    number: u64,
    rows: usize,
    /// The step that shows whether the sink has committed it, and whether it has.
    outcome: Option<(u64, bool)>,
}

#[derive(Debug, Default)]
pub(super) struct Batches {
    sealed: Vec<Batch>,
    /// The batch under way has this many rows so far.
    rows: usize,
    /// The batches from this one on have no outcome yet.
    unsettled: usize,
}

impl Batches {
    pub(super) fn follow(&mut self, scene: &Scene, step: &Replayed, axis: &mut Axis) {
        let unsettled = &mut self.sealed[self.unsettled..];
        match step {
            Replayed::Output(Output::Part(part)) => {
                self.rows += part
                    .items()
                    .iter()
                    .filter_map(|item| item.body.changes())
                    .map(Changes::len)
                    .sum::<usize>();
            }
            Replayed::Output(Output::Seal { checkpoint, .. }) => {
                let x = axis.at(scene, checkpoint.progress.cursor.position);
                let batch = checkpoint.batch;
                let rows = std::mem::take(&mut self.rows);
                self.sealed.push(Batch { x, epoch: batch.epoch, number: batch.number, rows, outcome: None });
            }
            Replayed::Input(Input::Confirmed(number), _) => {
                for batch in unsettled.iter_mut().take_while(|batch| batch.number <= *number) {
                    batch.outcome = Some((scene.number, true));
                    self.unsettled += 1;
                }
            }
            Replayed::Begin(start) => {
                for batch in unsettled {
                    let is_held = start.held.is_some_and(|held| batch.number <= held.number);
                    batch.outcome = Some((scene.number, is_held));
                }
                self.rows = 0;
                self.unsettled = self.sealed.len();
            }
            Replayed::Gap => {
                self.rows = 0;
                self.unsettled = self.sealed.len();
            }
            _ => {}
        }
    }

    pub(super) fn finish(mut self, xs: &[X]) -> Vec<Batch> {
        self.sealed.iter_mut().for_each(|batch| batch.x = xs[batch.x]);
        self.sealed
    }
}
