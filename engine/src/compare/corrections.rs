//! Works out the corrections to one table, in an order that its unique indexes allow.
//!
//! A row that the sink lacks may have the unique value of a stray, or of a row that is wrong too, and under a collation
//! its key may equal a stray's. So such a row is **owed**: it is inserted last, once all of those are deleted.

use std::sync::Arc;

use super::holdings::{Holdings, Side};
use super::{Difference, Finding, correction};
use crate::source::{Changes, ChangesWriter};
use crate::{Op, Position, Result, Row, Table};

/// Gathers the corrections to one table at one position.
pub(super) struct Corrections<'a> {
    pub(super) table: &'a Arc<Table>,
    pub(super) position: Position,
    pub(super) report: &'a (dyn Fn(Finding<'_>) + Send + Sync),
    pub(super) changes: ChangesWriter,
}

impl Corrections<'_> {
    /// Passes streamed changes on. Where the sink lacks one's before-image, it is first brought to that.
    pub(super) fn follow(&mut self, holdings: &mut Holdings, changes: &Changes) -> Result<()> {
        for (record, other_half) in changes.with_other_halves() {
            let image = record.images().next().expect("a change has an image");
            let was_owed = holdings.forget_owed(self.table, image)?;
            let held = holdings.apply(self.table, record.before, record.after)?;
            let held = held.as_deref().map(Row);
            if held != record.before {
                if !was_owed {
                    self.tell(held, record.before);
                }
                self.changes.push(correction(held, record.before));
            }
            // A correction between the halves of an update parts them.
            self.changes.push_half(record, other_half.is_some() && held == record.before);
        }
        Ok(())
    }

    /// Compares rows that the source has. Streamed changes among them have been passed on already, unless the table
    /// `is_withheld`.
    pub(super) fn check(&mut self, holdings: &mut Holdings, rows: &Changes, is_withheld: bool) -> Result<()> {
        for record in rows.iter() {
            let is_read = record.op == Op::Read;
            if !is_read && !is_withheld {
                record.after.map_or(Ok(()), |row| holdings.vouch_for(self.table, row))?;
                continue;
            }
            let image = record.images().next().expect("a change has an image");
            if !is_read {
                holdings.forget_owed(self.table, image)?;
            }
            let Some(row) = record.after else {
                if let Some(held) = holdings.apply(self.table, Some(image), None)? {
                    self.changes.push(correction(Some(Row(&held)), None));
                }
                continue;
            };
            let held = holdings.see(self.table, row)?;
            let held = held.as_deref().map(Row);
            if held == Some(row) {
                continue;
            }
            if is_read {
                self.tell(held, Some(row));
            }
            if may_clash(self.table, held, row) {
                holdings.owe(self.table, held, row)?;
            } else {
                self.changes.push(correction(held, Some(row)));
            }
        }
        Ok(())
    }

    /// Deletes the strays and then inserts the rows that are owed, up to about `limit_bytes`. Returns whether that was all.
    pub(super) fn finish(&mut self, holdings: &mut Holdings, limit_bytes: usize) -> Result<bool> {
        for side in [Side::Held, Side::Owed] {
            let is_done = holdings.take_unseen(self.table, side, |row, is_owed| {
                let (before, after) = if side == Side::Held { (Some(row), None) } else { (None, Some(row)) };
                if !is_owed {
                    self.tell(before, after);
                }
                self.changes.push(correction(before, after));
                self.changes.size_bytes() < limit_bytes
            })?;
            if !is_done {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn tell(&self, sink: Option<Row<'_>>, source: Option<Row<'_>>) {
        let Self { table, position, .. } = *self;
        (self.report)(Finding::Difference(Difference { table, source, sink, position }));
    }
}

/// Whether `row`, in place of `held`, could meet another of the sink's rows in some index.
fn may_clash(table: &Table, held: Option<Row<'_>>, row: Row<'_>) -> bool {
    let mut unique = table.unique.iter().flat_map(|index| &index.columns);
    let is_loose = |column: &usize| {
        table.columns[*column].collation.is_some() || table.key.prefixes.contains_key(column)
    };
    match held {
        // Its snapshot and its strays come in one batch, and its rows cannot be owed by key.
        _ if table.is_keyless() => false,
        Some(held) => unique.any(|&column| held.cells().nth(column) != row.cells().nth(column)),
        None => unique.next().is_some() || table.key.columns.iter().any(is_loose),
    }
}
