//! Checks that a run's batches end as far apart as the sink's `commit_interval` asks.
//!
//! A batch reaches the sink some time after it has ended, so two may arrive close together. But none ends before its last transaction
//! is logged, nor sooner than the interval after the earliest end of the one before it. It must not arrive before that.

use std::sync::Arc;
use std::time::{Duration, Instant};

use plimsoll_engine::machine::TableList;

use super::claim::Claim;
use crate::model::{Action, Database};
use crate::witness::{Situation, Witness};

pub(super) struct Spacing {
    interval: Duration,
    opened_at: Instant,
    /// The last batch. It is judged only once there is another, since a run's last may end early, and so may one before DDL.
    last: Option<Arrival>,
    /// The earliest end of the one before that.
    earlier_end: Option<Instant>,
}

struct Arrival {
    claim: Arc<Claim>,
    tables: TableList,
    arrived_at: Instant,
    /// When the last of its transactions was logged, or the run began.
    ready_at: Instant,
    /// Whether it has changed nothing but rows.
    is_plain: bool,
}

impl Spacing {
    /// For a run that opens the sink now.
    pub(super) fn new(interval: Duration) -> Self {
        Self { interval, opened_at: Instant::now(), last: None, earlier_end: None }
    }

    /// Takes the run's next batch.
    pub(super) fn check(
        &mut self,
        database: &Database,
        claim: Arc<Claim>,
        tables: &TableList,
        has_new_copy: bool,
        witness: &Witness,
    ) -> Result<(), String> {
        // Only under these limits can a batch be full, or a transaction so large that it ends the batch before it.
        let (has_small_batches, _, has_small_parts) = database.setup.tight;
        if self.interval.is_zero() || has_small_batches || has_small_parts {
            return Ok(());
        }
        let last = self.last.take();
        let is_new = |entry| {
            claim.executed.contains(entry)
                && last.as_ref().is_none_or(|last| !last.claim.executed.contains(entry))
        };
        let new = || database.entries.iter().enumerate().filter(|(number, _)| is_new(*number));
        let ready_at = new().map(|(_, entry)| entry.logged_at).fold(self.opened_at, Instant::max);
        let is_plain = !has_new_copy
            && last.as_ref().is_some_and(|last| last.tables == *tables)
            && new().flat_map(|(_, entry)| &entry.actions).all(|action| matches!(action, Action::Rows(..)));
        self.last = Some(Arrival {
            claim,
            tables: Arc::clone(tables),
            arrived_at: Instant::now(),
            ready_at,
            is_plain,
        });

        let Some(last) = last else { return Ok(()) };
        let wait = if last.is_plain && is_plain { self.interval } else { Duration::ZERO };
        let due_at = self.earlier_end.map_or(last.ready_at, |end| end + wait);
        self.earlier_end = Some(due_at.max(last.ready_at));
        witness.count_if(due_at > last.ready_at && !wait.is_zero(), Situation::BatchHeldBack);
        if last.arrived_at < due_at {
            let early = due_at - last.arrived_at;
            return Err(format!(
                "came at least {early:?} too soon for a commit interval of {:?}",
                self.interval
            ));
        }
        Ok(())
    }
}
