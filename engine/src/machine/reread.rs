//! Has a table that the sink holds read again, so that only what differs is delivered.
//!
//! If the stream may lack the table's changes from here on, the table is **withheld**: its changes to a range are not delivered
//! until that has been compared. If it has only lacked some, the stream goes on.
//!
//! A sink is read back only as a run starts. So a table that comes to need verifying is **postponed** to the next run, and
//! this one ends: at once if the table's stream is to go on, and otherwise when there is nothing else to wait for.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Body, Machine, Stage, TableId, Unconfirmed};
use crate::{ReadBack, Result};

/// Writes that are logged without their rows come in runs. A comparison waits until there has been none for so many ticks.
const QUIET_TICKS: u32 = 3;
/// It waits no longer than this.
const WAIT_TICKS_MAX: u32 = 1800;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Repairs {
    pub(super) read_back: ReadBack,
    pub(super) is_volatile: bool,
    pub(super) has_passed_gap: bool,
    /// Tables being verified whose rows in the sink this run does not have.
    postponed: BTreeSet<TableId>,
    /// Tables that came to need verifying again after some of their ranges had been compared.
    again: BTreeSet<TableId>,
    /// Tables that must not be read, since their cascades cannot be worked out yet.
    #[serde(rename = "barred")]
    pub(super) blocked: BTreeSet<TableId>,
    /// The ticks since the last unlogged write, and since the wait for their end began.
    quiet_ticks: u32,
    waited_ticks: u32,
}

impl Repairs {
    pub(super) fn new(read_back: ReadBack, is_volatile: bool) -> Self {
        Self { read_back, is_volatile, ..Self::default() }
    }

    pub(super) fn is_postponed(&self, id: TableId) -> bool {
        self.postponed.contains(&id)
    }

    pub(super) fn postpone(&mut self, id: TableId) {
        self.postponed.insert(id);
    }

    /// Forgets the table's comparison, and returns whether another is due.
    pub(super) fn end(&mut self, id: TableId) -> bool {
        self.postponed.remove(&id);
        self.again.remove(&id)
    }

    /// Says that the table's rows are known, whatever was written before.
    pub(super) fn settle(&mut self, id: TableId) {
        self.again.remove(&id);
    }
}

impl Machine {
    /// Whether the sink's rows of the table can be compared with the source's.
    pub fn is_comparable(&self, id: TableId) -> bool {
        self.tables.entry(id).why_incomparable(self.repairs.read_back).is_none()
    }

    /// The tables being verified whose rows this run compares.
    pub fn compared(&self) -> impl Iterator<Item = TableId> {
        self.tables.being_verified().iter().copied().filter(|&id| !self.repairs.is_postponed(id))
    }

    /// Has the table's schema and its rows read again.
    pub(super) fn reread(&mut self, id: TableId) {
        if self.only_compares || !self.is_comparable(id) {
            return self.recopy(id);
        }
        self.withhold(id);
        self.copies.cancel(id);
        self.catalog.unchecked.remove(&self.tables.entry(id).name);
        self.tables.change(id, |entry| {
            entry.stage = Stage::Unread;
            entry.unconfirmed = Unconfirmed::Nothing;
        });
    }

    pub(super) fn set_unconfirmed(&mut self, id: TableId, least: Unconfirmed) -> Result<()> {
        if least.is_nothing() && self.tables.entry(id).unconfirmed == Unconfirmed::Sink {
            self.miss(id)?;
        }
        let entry = self.tables.entry(id);
        let unconfirmed = if least.is_nothing() { least } else { least.max(entry.unconfirmed) };
        if entry.unconfirmed != unconfirmed && entry.stage != Stage::Unread {
            self.keep_boundary();
            self.tables.change(id, |entry| entry.unconfirmed = unconfirmed);
            self.force_batch();
        }
        Ok(())
    }

    /// Takes note that the table may have changed unlogged, and may do so again until it is not blocked.
    pub(super) fn miss(&mut self, id: TableId) -> Result<()> {
        let entry = self.tables.entry(id);
        if entry.stage == Stage::Unread {
            return Ok(());
        }
        if !self.is_begun(id) || entry.is_withheld && self.repairs.is_postponed(id) {
            self.begin_anew(id);
            return Ok(());
        }
        let is_comparable = self.is_comparable(id) && !self.only_compares;
        if !is_comparable {
            self.check_may_recopy([id].into_iter(), "a cascade into it could not be worked out")?;
        }
        self.keep_boundary();
        if is_comparable {
            self.withhold(id);
            self.begin_anew(id);
        } else {
            self.recopy(id);
        }
        Ok(())
    }

    /// A table may have changed unlogged for as long as it was blocked, so no read of it from before that ends counts.
    pub(super) fn block(&mut self, blocked: BTreeSet<TableId>) {
        let horizon = self.horizon();
        for &id in self.repairs.blocked.difference(&blocked) {
            if self.copies.has_floor(id) {
                self.copies.raise_floor(id, horizon);
            }
        }
        self.repairs.blocked = blocked;
    }

    /// Takes note of a write to the table that may have been logged without its rows.
    pub(super) fn note_unlogged_write(&mut self, id: TableId) {
        self.repairs.quiet_ticks = 0;
        let entry = self.tables.entry(id);
        let is_being_verified = entry.is_being_verified;
        let is_unsettled = entry.is_unsettled;
        if entry.stage == Stage::Unread {
            return;
        }
        if !self.is_begun(id) {
            return self.copies.restart(id, self.tables.described(id), self.horizon());
        }
        if !self.is_comparable(id) {
            return self.recopy(id);
        }
        if !is_unsettled {
            self.tables.change(id, |entry| {
                entry.is_being_verified = true;
                entry.is_unsettled = true;
            });
            self.force_batch();
        }
        if !is_being_verified {
            self.repairs.postponed.insert(id);
        }
        if self.copies.has_copied_some(id) {
            // Beginning anew each time, it might never get through the table.
            self.repairs.again.insert(id);
        } else {
            self.begin_anew(id);
        }
    }

    /// Stops delivering the table's changes, and calls off any comparison of it.
    pub(super) fn withhold(&mut self, id: TableId) {
        if self.is_being_verified(id) && !self.repairs.is_postponed(id) {
            self.emit(id, Body::Postponed);
        }
        self.repairs.settle(id);
        self.repairs.postponed.insert(id);
        if !self.tables.entry(id).is_withheld {
            self.tables.change(id, |entry| {
                entry.is_being_verified = true;
                entry.is_withheld = true;
            });
            self.force_batch();
        }
    }

    /// At a run's start, for the tables whose shapes in the sink may yet change.
    pub(super) fn postpone_unread(&mut self) {
        for id in self.tables.being_verified().clone() {
            let entry = self.tables.entry(id);
            if entry.is_withheld && self.only_compares {
                self.recopy(id);
            } else if entry.is_withheld && entry.stage == Stage::Unread {
                self.repairs.postponed.insert(id);
            }
        }
    }

    pub(super) fn count_quiet_tick(&mut self) {
        let is_waiting = self.tables.being_verified().iter().any(|&id| self.tables.entry(id).is_unsettled);
        let Repairs { quiet_ticks, waited_ticks, .. } = &mut self.repairs;
        (*quiet_ticks, *waited_ticks) = match is_waiting {
            true => (quiet_ticks.saturating_add(1), waited_ticks.saturating_add(1)),
            false => (0, 0),
        };
    }

    pub(super) fn needs_read_back(&self) -> bool {
        let Repairs { postponed, blocked, has_passed_gap, .. } = &self.repairs;
        if *has_passed_gap || postponed.is_empty() || !self.is_output_whole() {
            return *has_passed_gap;
        }
        let is_ready = |id: TableId| self.tables.entry(id).stage == Stage::Live && !blocked.contains(&id);
        postponed.iter().any(|&id| !self.tables.entry(id).is_withheld)
            || postponed.iter().any(|&id| is_ready(id))
                && self.compared().all(|id| !self.copies.has_copied_some(id))
                && self.catalog.is_done(&self.tables)
    }

    pub(super) fn begin_anew(&mut self, id: TableId) {
        self.copies.cancel(id);
        self.copies.enqueue(id, self.tables.schema(id), self.horizon());
    }
}

/// Whether a table's copy or comparison may begin.
pub(super) fn may_begin(repairs: &Repairs, id: TableId, is_unsettled: bool) -> bool {
    let is_calm = repairs.quiet_ticks >= QUIET_TICKS || repairs.waited_ticks >= WAIT_TICKS_MAX;
    !repairs.blocked.contains(&id) && !repairs.is_postponed(id) && (is_calm || !is_unsettled)
}
