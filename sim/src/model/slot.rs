//! Checks the promise that a replication slot rests on: no run streams from before a position that an earlier run has
//! acknowledged.
//!
//! Runs are ordered by their epochs, not by time, since a fenced run may acknowledge late. A verification claims no epoch
//! of the job's. It counts as epoch 0, so it may stream from anywhere, and any progress that it acknowledges is a breach.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use plimsoll_engine::Position;

use crate::lock;
use crate::witness::{Situation, Witness};

#[derive(Debug)]
pub(crate) struct Slot {
    /// By server, since positions on two servers cannot be compared.
    servers: Mutex<BTreeMap<usize, Runs>>,
    witness: Arc<Witness>,
}

/// By epoch, where each run's stream began, and the furthest that it has acknowledged.
#[derive(Debug, Default)]
struct Runs {
    streamed_from: BTreeMap<u64, Position>,
    acknowledged: BTreeMap<u64, Position>,
}

impl Slot {
    #[cfg(madsim)]
    pub(crate) fn new(witness: Arc<Witness>) -> Self {
        Self { servers: Mutex::default(), witness }
    }

    pub(super) fn note_stream(&self, server: usize, epoch: u64, from: Position) {
        let mut servers = lock(&self.servers);
        let runs = servers.entry(server).or_default();
        runs.streamed_from.insert(epoch, from);
        for (&earlier, &acknowledged) in runs.acknowledged.range(..epoch) {
            self.witness.count_if(from == acknowledged, Situation::ResumedAtAcknowledged);
            self.check(earlier, acknowledged, epoch, from);
        }
    }

    pub(super) fn acknowledge(&self, server: usize, epoch: u64, position: Position) {
        let mut servers = lock(&self.servers);
        let runs = servers.entry(server).or_default();
        let furthest = runs.acknowledged.entry(epoch).or_default();
        *furthest = position.max(*furthest);
        for (&later, &from) in runs.streamed_from.range(epoch + 1..) {
            self.check(epoch, position, later, from);
        }
    }

    /// The furthest position that any run has acknowledged on this server.
    #[cfg(madsim)]
    pub(crate) fn acknowledged(&self, server: usize) -> Option<Position> {
        lock(&self.servers).get(&server)?.acknowledged.values().max().copied()
    }

    fn check(&self, earlier: u64, acknowledged: Position, later: u64, from: Position) {
        if from < acknowledged {
            self.witness.breach(format_args!(
                "epoch {later} streams from {from:?}, but epoch {earlier} has acknowledged {acknowledged:?}"
            ));
        }
    }
}
