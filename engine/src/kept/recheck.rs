//! A **recheck** compares one table's kept rows with the source, for a server that may skip a cascade and log nothing of that. It leaves
//! the stream and the sink alone.
//!
//! The source's rows are counted on the disk, and the kept rows are then counted off. A row that the stream changes meanwhile does not
//! count on either side. A logged change to a table with a key has been held against the kept row, and any other change calls for another recheck.

use std::sync::Arc;

use super::ledger::{self, Ledger, damaged};
use super::table::{KeptTable, PageSize, Search};
use crate::machine::{ChunkId, CopyId, Input, Limits, Request, TableId, Visibility};
use crate::source::{Changes, Described, KeyRange, Record};
use crate::{Error, Position, Result, Row, Table};

/// In place of the count of a row that the stream has changed.
const CHANGED: u64 = u64::MAX;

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
    /// Whether it may have passed over a wrong row, so that another is needed.
    pub(super) is_inconclusive: bool,
    /// The size of a row, by the last chunk or else the server's guess.
    row_bytes: usize,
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

impl Recheck {
    /// Begins one of the `kept` rows of a table, which the source has prepared as it is `described`.
    pub(super) fn new(
        id: TableId,
        described: &Described,
        kept: &KeptTable,
        ledger: &mut Ledger,
        floor: Position,
    ) -> Self {
        let schema = &described.table;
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
            is_inconclusive: false,
            row_bytes: described.estimated_row_bytes,
        }
    }

    /// Removes its counts.
    pub(super) fn end(self, ledger: &mut Ledger) -> Result<()> {
        ledger.retire(self.generation);
        ledger.set(&self.key(&[]), None, None)
    }

    fn key(&self, row: &[u8]) -> Vec<u8> {
        [&[ledger::INDEXES][..], &self.generation.to_be_bytes(), row].concat()
    }

    pub(super) fn needs_snapshot(&self) -> bool {
        matches!(self.phase, Phase::Pages)
    }

    pub(super) fn is_of(&self, kept: &KeptTable) -> bool {
        self.kept_generation == kept.generation
    }

    pub(super) fn poll_request(&mut self, position: Position, limits: &Limits) -> Option<Request> {
        if self.visibility.low_mark() < self.floor {
            return self.visibility.want_proof(position, self.floor).then_some(Request::Prove);
        }
        let rows = limits.rows_for(self.row_bytes);
        let table = || Arc::clone(&self.schema);
        let id = ChunkId { copy: CopyId { table: self.id, turn: 0 }, serial: 0 };
        match &self.phase {
            Phase::Chunks(range) => Some(Request::Read { id, table: table(), range: range.clone(), rows }),
            &Phase::Opening { missed } => Some(Request::OpenSnapshot { table: table(), missed }),
            Phase::Pages => Some(Request::Page),
            Phase::Refused(_) | Phase::CountingOff(_) => None,
        }
    }

    pub(super) fn take(&mut self, ledger: &mut Ledger, input: Input) -> Result<()> {
        let read = Phase::CountingOff(Search::default());
        let (phase, high) = match input {
            Input::Proof(proof) => {
                self.visibility.take_proof(proof);
                return Ok(());
            }
            Input::Chunk { chunk, .. } => {
                self.count(ledger, &chunk.rows)?;
                self.row_bytes =
                    chunk.rows.size_bytes().checked_div(chunk.rows.len()).unwrap_or(self.row_bytes);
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
        let key = self.key(row.as_bytes());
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
        // With no key, a change that fits says nothing of how many such rows there are.
        self.is_inconclusive |= self.schema.is_keyless();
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
