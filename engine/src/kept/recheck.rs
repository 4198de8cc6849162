//! A **recheck** compares one table's kept rows with the source, for a server that may skip a cascade and log nothing of that. The stream
//! goes on meanwhile, with its cascades.
//!
//! The source's rows are counted on the disk, and the kept rows are then counted off. What is left over gives the corrections. A row that
//! the stream changes meanwhile does not count on either side. A logged change to a table with a key has been held against the kept row,
//! and any other change calls for another recheck.

use std::sync::Arc;

use super::ledger::{self, Ledger};
use super::table::{KeptTable, PageSize, Search, count};
use crate::compare::correction;
use crate::machine::{ChunkId, CopyId, Input, Limits, Request, TableId, Visibility};
use crate::source::{Changes, ChangesWriter, Described, KeyRange, Record};
use crate::{Error, Op, Position, Result, Row, Table};

/// In place of the count of a row that the stream has changed.
const CHANGED: i64 = i64::MAX;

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
    /// The sum of the counts, without their signs.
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
    /// It looks for the rows that need this, from a key on. Updates and deletes come first, since they free unique values.
    Correcting(Op, Vec<u8>),
}

/// How far a step has got a recheck.
#[derive(Debug)]
pub(super) enum Outcome {
    Waiting,
    Working,
    /// These must be applied before the stream goes on. They are all of one kind.
    Corrections(Changes),
    Same,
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
            Phase::Refused(_) | Phase::CountingOff(_) | Phase::Correcting(..) => None,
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
                self.add_all(ledger, &chunk.rows, 1)?;
                self.row_bytes =
                    chunk.rows.size_bytes().checked_div(chunk.rows.len()).unwrap_or(self.row_bytes);
                let rest = |from| Phase::Chunks(KeyRange { from: Some(from), to: None });
                (chunk.rest.map_or(read, rest), chunk.high)
            }
            Input::Window(window) if window.opened => (Phase::Pages, window.high),
            Input::Window(window) => (Phase::Opening { missed: 1 }, window.high),
            Input::Page(Some(page)) => return self.add_all(ledger, &page, 1),
            Input::Page(None) => (read, self.high),
            Input::Refused { error, high, .. } => (Phase::Refused(error), high),
            _ => unreachable!("it is given only the answers to its requests"),
        };
        self.phase = phase;
        self.high = self.high.max(high);
        Ok(())
    }

    /// Adds to the row's count, or sets it to [`CHANGED`], unless it is that.
    fn add(&mut self, ledger: &mut Ledger, row: Row<'_>, by: i64) -> Result<()> {
        let key = self.key(row.as_bytes());
        let count = ledger.get(&key)?.map_or(Ok(0), |value| count(&value))?;
        if count == CHANGED {
            return Ok(());
        }
        let new = if by == CHANGED { CHANGED } else { count + by };
        self.unmatched -= count.unsigned_abs();
        self.unmatched += if new == CHANGED { 0 } else { new.unsigned_abs() };
        // No run reads the counts of another, so they need no undoing.
        ledger.set(&key, None, (new != 0).then_some(&new.to_le_bytes()))
    }

    fn add_all(&mut self, ledger: &mut Ledger, rows: &Changes, by: i64) -> Result<()> {
        rows.iter().filter_map(|record| record.after).try_for_each(|row| self.add(ledger, row, by))
    }

    /// Takes note of a change to the kept rows, which comes from the stream unless it `is_correction`.
    pub(super) fn take_change(
        &mut self,
        ledger: &mut Ledger,
        record: Record<'_>,
        is_correction: bool,
    ) -> Result<()> {
        // With no key, a change that fits says nothing of how many such rows there are.
        self.is_inconclusive |= self.schema.is_keyless() && !is_correction;
        let counted = |by| if is_correction { by } else { CHANGED };
        record.before.map_or(Ok(()), |row| self.add(ledger, row, counted(1)))?;
        record.after.map_or(Ok(()), |row| self.add(ledger, row, counted(-1)))
    }

    /// Does a page's work, once all is read and the stream has passed the high mark.
    pub(super) fn step(
        &mut self,
        kept: &KeptTable,
        ledger: &mut Ledger,
        size: PageSize,
        position: Position,
    ) -> Result<Outcome> {
        match &mut self.phase {
            _ if position < self.high => Ok(Outcome::Waiting),
            Phase::Refused(error) => Err(error.clone()),
            Phase::CountingOff(search) => {
                let page = search.next(kept, ledger, size)?;
                if search.is_done() {
                    self.phase = Phase::Correcting(Op::Update, Vec::new());
                }
                self.add_all(ledger, &page, -1).map(|()| Outcome::Working)
            }
            Phase::Correcting(..) if self.unmatched == 0 => Ok(Outcome::Same),
            Phase::Correcting(op, from) => {
                let (op, from) = (*op, std::mem::take(from));
                let corrections = self.correct(kept, ledger, size, op, &from)?;
                Ok(if corrections.is_empty() { Outcome::Working } else { Outcome::Corrections(corrections) })
            }
            _ => Ok(Outcome::Waiting),
        }
    }

    /// The corrections of one kind to a page of the counts.
    fn correct(
        &mut self,
        kept: &KeptTable,
        ledger: &mut Ledger,
        size: PageSize,
        op: Op,
        from: &[u8],
    ) -> Result<Changes> {
        let prefix = self.key(&[]);
        let mut page = Vec::new();
        let mut size_bytes = 0;
        ledger.scan(&prefix, from, |key, value| {
            page.push((key.to_vec(), count(value)));
            size_bytes += key.len();
            size.has_room(page.len(), size_bytes)
        })?;
        self.phase = match (page.last(), op) {
            (Some((last, _)), _) => Phase::Correcting(op, [last, &[0][..]].concat()),
            (None, Op::Update) => Phase::Correcting(Op::Delete, Vec::new()),
            (None, Op::Delete) => Phase::Correcting(Op::Insert, Vec::new()),
            (None, _) => Phase::Correcting(Op::Update, Vec::new()),
        };
        let mut corrections = ChangesWriter::default();
        for (key, count) in page {
            let (row, count) = (Row(&key[prefix.len()..]), count?);
            let held = if self.schema.is_keyless() { None } else { kept.get(ledger, row)? };
            let record = match count {
                CHANGED => continue,
                ..0 => correction(Some(row), None),
                _ => correction(held.as_deref().map(Row), Some(row)),
            };
            // Any that do not fit wait for the next pass.
            for _ in (0..count.abs()).take_while(|_| record.op == op) {
                if !size.has_room(corrections.count(), corrections.size_bytes()) {
                    break;
                }
                corrections.push(record);
            }
        }
        Ok(corrections.finish())
    }
}
