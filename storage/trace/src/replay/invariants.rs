//! Checks what the engine promises, from the outside of the machine.

use plimsoll_engine::machine::{Body, Input, Machine, Output, Start};
use plimsoll_engine::{BatchId, Position, Rewrite, TableName};

use super::chunks::{Chunk, Turn};
use super::shadow::Shadow;
use super::{Replayed, Scene};
use crate::format::Form;

/// What is the likely cause of a change that does not fit.
pub(crate) const UNLOGGED: &str = "Something changed the row in between without logging it, as a write under \
    sql_log_bin = 0 or a foreign key's cascade does.";

/// An invariant that does not hold.
#[derive(Clone, Debug)]
pub(crate) struct Breach {
    pub(crate) number: u64,
    /// The table and the key, if it is about one row.
    pub(crate) row: Option<(TableName, String)>,
    pub(crate) how: String,
}

#[derive(Debug, Default)]
pub(crate) struct Invariants {
    shadow: Shadow,
    /// What the shadow's digests depend on.
    basis: Option<(Form, u64, Rewrite)>,
    /// The batches that the sink may be at, oldest first, each with its position.
    batches: Vec<(BatchId, Position)>,
    /// The number of the batch whose parts come, once that is known, and the end of its last transaction.
    filling: Option<u64>,
    latest: Position,
}

impl Invariants {
    pub(crate) fn check(&mut self, scene: &Scene, step: &Replayed, turns: &[(Turn, Chunk)]) -> Vec<Breach> {
        let mut broken = Vec::new();
        let mut rows = Vec::new();
        let Some(machine) = &scene.machine else { return rows };
        match step {
            Replayed::Begin(start) => self.begin(scene, machine, start),
            Replayed::Gap => *self = Self::default(),
            Replayed::Rejoin => {
                *self = Self { basis: basis(scene, machine), ..Self::default() };
                self.shadow.begin(0, machine);
            }
            Replayed::Input(Input::Confirmed(number), _) => {
                self.shadow.confirm(*number);
                self.batches.retain(|(batch, _)| batch.number >= *number);
            }
            Replayed::Output(Output::Part(part)) => {
                let Some(batch) = self.filling else { return rows };
                for item in part.items() {
                    if let Body::Rows(Some(transaction), _) = item.body
                        && std::mem::replace(&mut self.latest, transaction.end) > transaction.end
                    {
                        broken.push("a transaction is delivered after a later one".to_owned());
                    }
                    let misfits = self.shadow.take(scene, machine, batch, item).into_iter();
                    rows.extend(misfits.map(|misfit| Breach {
                        number: scene.number,
                        row: Some((misfit.table, misfit.key)),
                        how: misfit.how,
                    }));
                }
            }
            Replayed::Output(Output::Seal { checkpoint, .. }) => {
                let batch = checkpoint.batch;
                let position = checkpoint.progress.cursor.position;
                if self.batches.last().is_some_and(|(last, _)| {
                    checkpoint.previous != Some(*last) || batch.number != last.number + 1
                }) {
                    broken.push(format!("batch {} does not follow the one before it", batch.number));
                }
                if self.filling.is_some() && std::mem::replace(&mut self.latest, position) > position {
                    broken.push(format!(
                        "batch {} is sealed at a position before what has been delivered",
                        batch.number
                    ));
                }
                self.filling = Some(batch.number + 1);
                self.batches.push((batch, position));
            }
            _ => {}
        }
        broken.extend(check_chunks(machine, turns));
        rows.extend(broken.into_iter().map(|how| Breach { number: scene.number, row: None, how }));
        rows
    }

    /// What the trace has shown still holds only if it has shown the batch that the sink is at.
    fn begin(&mut self, scene: &Scene, machine: &Machine, start: &Start) {
        let is_known = self.batches.iter().any(|(batch, _)| Some(*batch) == start.held);
        if !is_known || self.basis != basis(scene, machine) {
            self.shadow = Shadow::default();
        }
        let held = start.held.map_or(0, |held| held.number);
        let position = start.progress.cursor.position;
        self.shadow.begin(held, machine);
        self.batches = Vec::from_iter(start.held.map(|held| (held, position)));
        self.basis = basis(scene, machine);
        self.filling = Some(held + 1);
        self.latest = position;
    }
}

fn basis(scene: &Scene, machine: &Machine) -> Option<(Form, u64, Rewrite)> {
    scene.segment.as_ref().map(|segment| (segment.form, segment.secret_id, machine.view().rewrite.clone()))
}

fn check_chunks(machine: &Machine, turns: &[(Turn, Chunk)]) -> Vec<String> {
    let view = machine.view();
    let mut broken = Vec::new();
    for (turn, chunk) in turns {
        let copy = machine.copy_views().find(|copy| copy.table == chunk.id.copy.table);
        let how = match (turn, copy) {
            (Turn::Asked, Some(copy)) if chunk.low.is_some_and(|low| low < copy.floor) => {
                "is read before its low mark has reached the floor"
            }
            (Turn::Asked, Some(copy)) if copy.counted_tail_bytes() > view.limits.tail_bytes => {
                "is read with a tail past its limit"
            }
            (Turn::Asked, Some(copy)) if copy.chunks.len() > 2 * view.limits.readers => {
                "is one more than may be in flight"
            }
            (Turn::Merged, _) if view.open.is_some() => "is merged inside a transaction",
            (Turn::Merged, _) if chunk.read.is_some_and(|(_, high)| high > view.position) => {
                "is merged before the stream has passed its high mark"
            }
            _ => continue,
        };
        broken.push(format!("chunk {} of {} {how}", chunk.number, chunk.table.name));
    }
    broken
}
