//! Follows each chunk from its request to its merge, by watching the machine's copies change.

use std::sync::Arc;

use plimsoll_engine::machine::{ChunkId, Input, Request};
use plimsoll_engine::source::KeyRange;
use plimsoll_engine::{Position, Table};

use super::{Replayed, Scene};

/// One read of one range.
#[derive(Clone, Debug)]
pub(crate) struct Chunk {
    /// Counts the trace's chunks, from 1.
    pub(crate) number: u64,
    pub(crate) id: ChunkId,
    pub(crate) table: Arc<Table>,
    /// It shrinks if the SELECT ends early.
    pub(crate) range: KeyRange,
    /// `None` if it was asked for before the trace begins.
    pub(crate) low: Option<Position>,
    /// How many rows its SELECT found, and its high mark.
    pub(crate) read: Option<(usize, Position)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    Asked,
    Read,
    Merged,
    /// With the reason.
    Discarded(&'static str),
}

#[derive(Debug, Default)]
pub(crate) struct Chunks {
    /// Each with whether its overlay has outgrown its limit.
    in_flight: Vec<(Chunk, bool)>,
    count: u64,
}

impl Chunks {
    pub(crate) fn in_flight(&self) -> impl Iterator<Item = &Chunk> {
        self.in_flight.iter().map(|(chunk, _)| chunk)
    }

    /// What has become of chunks in this step.
    pub(crate) fn follow(&mut self, scene: &Scene, step: &Replayed) -> Vec<(Turn, Chunk)> {
        let mut turns = Vec::new();
        let ended = match step {
            Replayed::Gap => Some("the recording has a gap"),
            Replayed::Begin(..) | Replayed::Crash | Replayed::Outage(_) | Replayed::End(_) => {
                Some("its run has ended")
            }
            _ => None,
        };
        let (Some(machine), None) = (&scene.machine, ended) else {
            let discarded = Turn::Discarded(ended.unwrap_or_default());
            return self.in_flight.drain(..).map(|(chunk, _)| (discarded, chunk)).collect();
        };
        match step {
            Replayed::Rejoin => {
                for view in machine.copy_views().flat_map(|copy| copy.chunks) {
                    let table =
                        machine.view().tables[&view.id.copy.table].schema().expect("it is being copied");
                    turns.push(self.add(view.id, table, view.range, None));
                }
            }
            Replayed::Requests(requests) => {
                for request in requests {
                    if let Request::Read { id, table, range, .. } = request {
                        turns.push(self.add(*id, table, range, Some(machine.view().low_mark)));
                    }
                }
            }
            Replayed::Input(Input::Chunk { id, chunk: reply }, _) => {
                if let Some(index) = self.in_flight.iter().position(|(chunk, _)| chunk.id == *id) {
                    let (chunk, _) = &mut self.in_flight[index];
                    chunk.read = Some((reply.rows.len(), reply.high));
                    if reply.rest.is_none() || chunk.range.is_cut_by(reply.rest.as_slice()) {
                        chunk.range.to = reply.rest.clone().or(chunk.range.to.take());
                        turns.push((Turn::Read, chunk.clone()));
                    } else {
                        let why = "its SELECT ended outside its range, as one may that runs into DDL";
                        turns.push((Turn::Discarded(why), self.in_flight.remove(index).0));
                    }
                }
            }
            _ => {}
        }
        if self.in_flight.is_empty() {
            return turns;
        }
        let views = Vec::from_iter(machine.copy_views().flat_map(|copy| copy.chunks));
        self.in_flight.retain_mut(|(chunk, is_outgrown)| {
            if let Some(view) = views.iter().find(|view| view.id == chunk.id) {
                chunk.read = view.read;
                *is_outgrown = view.overlaid.is_none();
                return true;
            }
            let turn = match step {
                Replayed::Input(Input::Ddl(_), _) => Turn::Discarded("DDL has changed its table"),
                Replayed::Input(Input::Locked(_), _) => {
                    Turn::Discarded("its table was locked, so it is read again")
                }
                Replayed::Input(Input::Missed(_) | Input::Gap { .. }, _) => {
                    Turn::Discarded("its table may have changed unlogged")
                }
                Replayed::Input(Input::Share(_) | Input::Taken { is_whole: false, .. }, _) => {
                    Turn::Discarded("it may lack a cascade, so it is read again")
                }
                _ if *is_outgrown => {
                    Turn::Discarded("too many of its rows changed meanwhile, so it is read again")
                }
                _ => Turn::Merged,
            };
            turns.push((turn, chunk.clone()));
            false
        });
        turns
    }

    fn add(
        &mut self,
        id: ChunkId,
        table: &Arc<Table>,
        range: &KeyRange,
        low: Option<Position>,
    ) -> (Turn, Chunk) {
        self.count += 1;
        let chunk =
            Chunk { number: self.count, id, table: Arc::clone(table), range: range.clone(), low, read: None };
        self.in_flight.push((chunk.clone(), false));
        (Turn::Asked, chunk)
    }
}
