//! The new rows of a table with no key that must wait for the end of its repair, since a wrong row has their unique value.
//!
//! The wrong row cannot go first, as it does in a table with a key: the repair will delete it too, and would then take an
//! equal row that is right. After a crash the table is compared again, so these rows need not be stored.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use plimsoll_engine::{OwnedRow, Reshape, Row};

const MAX_BYTES: usize = 64 << 20;

/// Its clones share the rows.
#[derive(Clone, Debug, Default)]
pub(super) struct Postponed(Arc<Mutex<Waiting>>);

#[derive(Debug, Default)]
struct Waiting {
    /// The source never has two equal rows that a unique index covers.
    rows: HashSet<OwnedRow>,
    size_bytes: usize,
}

impl Postponed {
    /// Returns whether it could.
    pub(super) fn add(&self, row: Row<'_>) -> bool {
        let mut waiting = self.lock();
        waiting.size_bytes += row.as_bytes().len();
        waiting.size_bytes <= MAX_BYTES && waiting.rows.insert(row.into())
    }

    /// Returns whether the row was here.
    pub(super) fn remove(&self, row: Row<'_>) -> bool {
        let mut waiting = self.lock();
        waiting.rows.take(&row.into()).map(|_| waiting.size_bytes -= row.as_bytes().len()).is_some()
    }

    pub(super) fn reshape(&self, reshape: &Reshape) {
        let rows = HashSet::from_iter(self.take().iter().map(|old| reshape.applied(old.as_row())));
        let size_bytes = rows.iter().map(|row| row.as_row().as_bytes().len()).sum();
        *self.lock() = Waiting { rows, size_bytes };
    }

    pub(super) fn take(&self) -> HashSet<OwnedRow> {
        std::mem::take(&mut *self.lock()).rows
    }

    fn lock(&self) -> MutexGuard<'_, Waiting> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
