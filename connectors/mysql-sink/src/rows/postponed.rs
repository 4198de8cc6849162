//! The new rows of a table with no key that must wait for the end of its repair, since a wrong row has their unique value.
//!
//! The wrong row cannot go first, as it does in a table with a key: the repair will delete it too, and would then take an
//! equal row that is right. After a crash the table is compared again, so these rows need not be stored.

use std::collections::HashSet;

use plimsoll_engine::{Reshape, Row};

const MAX_BYTES: usize = 64 << 20;

/// The source never has two equal rows that a unique index covers.
#[derive(Debug, Default)]
pub(crate) struct Postponed {
    rows: HashSet<Vec<u8>>,
    size_bytes: usize,
}

impl Postponed {
    /// Returns whether it could.
    pub(super) fn add(&mut self, row: Row<'_>) -> bool {
        self.size_bytes += row.as_bytes().len();
        self.size_bytes <= MAX_BYTES && self.rows.insert(row.as_bytes().to_vec())
    }

    /// Returns whether the row was here.
    pub(super) fn remove(&mut self, row: Row<'_>) -> bool {
        self.rows.take(row.as_bytes()).map(|row| self.size_bytes -= row.len()).is_some()
    }

    pub(crate) fn reshape(&mut self, reshape: &Reshape) {
        let rows = HashSet::from_iter(self.rows().map(|row| {
            let mut new = Vec::new();
            reshape.apply(row, &mut new);
            new
        }));
        *self = Self { size_bytes: rows.iter().map(Vec::len).sum(), rows };
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.rows.iter().map(|row| Row::from_bytes(row).expect("it was a row"))
    }
}
