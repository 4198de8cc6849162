//! Compares kept rows with the source, for a server that may skip a cascade and log nothing of that.
//!
//! A table that a cascade may have reached **needs a recheck**, and its checkpoint says so. Its kept rows are what the sink has, so
//! a recheck leaves the stream and the sink alone. Only a table that differs is read again.
//!
//! The source's rows are counted on the disk, and the kept rows are then counted off. A row that the stream changes meanwhile does not
//! count on either side: a logged change has been held against the kept row, and a cascade calls for another recheck.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::graph::{LinkId, Write};
use super::ledger::{self, Ledger, damaged};
use super::table::{KeptTable, PageSize, Search};
use crate::machine::{ChunkId, CopyId, Input, Request, TableId, Visibility};
use crate::source::{Changes, KeyRange, Record};
use crate::{Error, Position, Result, Row, Table};

/// Unless a catch-up waits for it, a round begins so many ticks after the last,
const REST_TICKS_MIN: u32 = 60;
/// and no sooner than so many times as long as that took.
const REST_FACTOR: u32 = 20;
/// In place of the count of a row that the stream has changed.
const CHANGED: u64 = u64::MAX;

/// Decides when the tables are rechecked: one at a time, in rounds.
#[derive(Debug, Default)]
pub(super) struct Rechecks {
    /// Whether the server of this run may skip a cascade. If not, an earlier one has left tables to recheck.
    pub(super) may_skip: bool,
    /// The cascades that the open transaction has reported.
    pub(super) reported: BTreeSet<(LinkId, Write)>,
    round: Option<Round>,
    pub(super) current: Option<Recheck>,
    rest_ticks: u32,
    /// So many of the job's catch-ups have had their round.
    pub(super) catch_ups: u64,
    /// Whether a request is unanswered, even one of a recheck that has ended.
    is_asking: bool,
    /// Whether there may be a step to take that waits for nothing.
    pub(super) wants_turn: bool,
}

#[derive(Debug)]
struct Round {
    tables: BTreeSet<TableId>,
    catch_ups: u64,
    ticks: u32,
}

/// The recheck of one table.
#[derive(Debug)]
pub(super) struct Recheck {
    pub(super) id: TableId,
    pub(super) schema: Arc<Table>,
    /// Of the kept rows, and of the counts.
    kept_generation: u64,
    generation: u64,
    /// It knows of the stream's changes from here on.
    floor: Position,
    pub(super) visibility: Visibility,
    /// The latest high mark.
    high: Position,
    phase: Phase,
    /// The sum of the counts.
    unmatched: u64,
    /// Whether a cascade may have reached the table since it began.
    pub(super) has_cascaded: bool,
}

#[derive(Debug)]
enum Phase {
    Chunks(KeyRange),
    Opening {
        missed: u32,
    },
    Pages,
    /// DDL up to the high mark may explain it.
    Refused(Error),
    CountingOff(Search),
}

/// How far a step has got a recheck.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Waiting,
    Working,
    Same,
    Different,
}

impl Rechecks {
    pub(super) fn new(may_skip: bool, catch_ups: u64) -> Self {
        Self { may_skip, catch_ups, rest_ticks: REST_TICKS_MIN, ..Self::default() }
    }

    /// `due` are the tables that need a recheck.
    pub(super) fn tick(&mut self, due: impl FnOnce() -> BTreeSet<TableId>) {
        self.rest_ticks = self.rest_ticks.saturating_sub(1);
        match &mut self.round {
            Some(round) => round.ticks += 1,
            None if self.rest_ticks == 0 => self.begin_round(due(), self.catch_ups),
            None => {}
        }
    }

    /// Begins a round for so many `catch_ups`, unless one is under way.
    pub(super) fn begin_round(&mut self, tables: BTreeSet<TableId>, catch_ups: u64) {
        self.round.get_or_insert(Round { tables, catch_ups, ticks: 0 });
        self.wants_turn = true;
    }

    /// The tables that the round has yet to find right, of those that are `still_due`. It ends if there are none.
    pub(super) fn remaining(&mut self, still_due: impl Fn(TableId) -> bool) -> Vec<TableId> {
        let Some(round) = &mut self.round else { return Vec::new() };
        round.tables.retain(|&id| still_due(id));
        let remaining = Vec::from_iter(round.tables.iter().copied());
        if let Some(round) = self.round.take_if(|_| remaining.is_empty()) {
            self.catch_ups = self.catch_ups.max(round.catch_ups);
            self.rest_ticks = REST_TICKS_MIN.max(round.ticks.saturating_mul(REST_FACTOR));
        }
        remaining
    }

    pub(super) fn count_right(&mut self, id: TableId) {
        self.round.iter_mut().for_each(|round| round.tables.retain(|own| *own != id));
    }

    /// Whether another table's recheck may begin.
    pub(super) fn is_idle(&self) -> bool {
        self.current.is_none() && !self.is_asking
    }

    /// Ends the current recheck, and removes its counts.
    pub(super) fn end(&mut self, ledger: Option<&mut Ledger>) {
        if let Some((recheck, ledger)) = self.current.take().zip(ledger) {
            ledger.retire(recheck.generation);
        }
    }

    pub(super) fn poll_request(&mut self, position: Position, rows: usize) -> Option<Request> {
        let request = self.current.as_mut().filter(|_| !self.is_asking)?.poll_request(position, rows);
        self.is_asking = request.is_some();
        request
    }

    pub(super) fn take_answer(&mut self, ledger: Option<&mut Ledger>, input: Input) -> Result<()> {
        self.is_asking = false;
        self.current.as_mut().zip(ledger).map_or(Ok(()), |(recheck, ledger)| recheck.take(ledger, input))
    }

    pub(super) fn needs_snapshot(&self) -> bool {
        self.current.as_ref().is_some_and(|recheck| matches!(recheck.phase, Phase::Pages))
    }
}

impl Recheck {
    /// Begins one of the `kept` rows of a table, which the source has prepared as `schema`.
    pub(super) fn new(
        id: TableId,
        schema: &Arc<Table>,
        kept: &KeptTable,
        ledger: &mut Ledger,
        floor: Position,
    ) -> Self {
        Self {
            id,
            schema: Arc::clone(schema),
            kept_generation: kept.generation,
            generation: ledger.new_generation(),
            floor,
            visibility: Visibility::default(),
            high: floor,
            phase: match schema.is_keyless() {
                true => Phase::Opening { missed: 0 },
                false => Phase::Chunks(KeyRange::default()),
            },
            unmatched: 0,
            has_cascaded: false,
        }
    }

    pub(super) fn is_of(&self, kept: &KeptTable) -> bool {
        self.kept_generation == kept.generation
    }

    fn poll_request(&mut self, position: Position, rows: usize) -> Option<Request> {
        if self.visibility.low_mark() < self.floor {
            return self.visibility.want_proof(position, self.floor).then_some(Request::Prove);
        }
        let table = || Arc::clone(&self.schema);
        let id = ChunkId { copy: CopyId { table: self.id, turn: 0 }, serial: 0 };
        match &self.phase {
            Phase::Chunks(range) => Some(Request::Read { id, table: table(), range: range.clone(), rows }),
            &Phase::Opening { missed } => Some(Request::OpenSnapshot { table: table(), missed }),
            Phase::Pages => Some(Request::Page),
            Phase::Refused(_) | Phase::CountingOff(_) => None,
        }
    }

    fn take(&mut self, ledger: &mut Ledger, input: Input) -> Result<()> {
        let read = Phase::CountingOff(Search::default());
        let (phase, high) = match input {
            Input::Proof(proof) => {
                self.visibility.take_proof(proof);
                return Ok(());
            }
            Input::Chunk { chunk, .. } => {
                self.count(ledger, &chunk.rows)?;
                let rest = |from| Phase::Chunks(KeyRange { from: Some(from), to: None });
                (chunk.rest.map_or(read, rest), chunk.high)
            }
            Input::Window(window) if window.opened => (Phase::Pages, window.high),
            Input::Window(window) => (Phase::Opening { missed: 1 }, window.high),
            Input::Page(Some(page)) => return self.count(ledger, &page),
            Input::Page(None) => (read, self.high),
            Input::Refused { error, high, .. } => (Phase::Refused(error), high),
            _ => unreachable!("it is given only the answers to its requests"),
        };
        self.phase = phase;
        self.high = self.high.max(high);
        Ok(())
    }

    /// Gives the row the count that `change` makes of its own, unless the stream has changed it. Returns whether it could.
    fn recount(&mut self, ledger: &mut Ledger, row: Row<'_>, change: fn(u64) -> Option<u64>) -> Result<bool> {
        let key = [&[ledger::INDEXES][..], &self.generation.to_be_bytes(), row.as_bytes()].concat();
        let old = ledger.get(&key)?;
        let count = old.map_or(Ok(0), |old| old.try_into().map(u64::from_le_bytes)).map_err(|_| damaged())?;
        if count == CHANGED {
            return Ok(true);
        }
        let Some(new) = change(count) else { return Ok(false) };
        self.unmatched = self.unmatched - count + if new == CHANGED { 0 } else { new };
        // No run reads the counts of another, so they need no undoing.
        ledger.set(&key, None, Some(&new.to_le_bytes())).map(|()| true)
    }

    fn count(&mut self, ledger: &mut Ledger, rows: &Changes) -> Result<()> {
        let mut rows = rows.iter().filter_map(|record| record.after);
        rows.try_for_each(|row| self.recount(ledger, row, |count| Some(count + 1)).map(drop))
    }

    pub(super) fn take_change(&mut self, ledger: &mut Ledger, record: Record<'_>) -> Result<()> {
        record.images().try_for_each(|row| self.recount(ledger, row, |_| Some(CHANGED)).map(drop))
    }

    /// Counts a page of the kept rows off, once all is read and the stream has passed the high mark.
    pub(super) fn step(
        &mut self,
        kept: &KeptTable,
        ledger: &mut Ledger,
        size: PageSize,
        position: Position,
    ) -> Result<Outcome> {
        let search = match &mut self.phase {
            Phase::Refused(error) if self.high <= position => return Err(error.clone()),
            Phase::CountingOff(search) if self.high <= position => search,
            _ => return Ok(Outcome::Waiting),
        };
        let page = search.next(kept, ledger, size)?;
        let is_done = search.is_done();
        for row in page.iter().filter_map(|record| record.after) {
            if !self.recount(ledger, row, |count| count.checked_sub(1))? {
                return Ok(Outcome::Different);
            }
        }
        Ok(match (is_done, self.unmatched) {
            (false, _) => Outcome::Working,
            (true, 0) => Outcome::Same,
            (true, _) => Outcome::Different,
        })
    }
}
