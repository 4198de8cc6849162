//! Compares a table that the sink holds with the source, by the same chunks, marks and merge as a copy.
//!
//! A doubted table is live, so all its changes are emitted. They also go into the tail, and a merged chunk is exact at the
//! stream's position, where the sink should hold just those rows. The driver compares them, and emits the corrections.

use super::tables::Tables;
use super::{Machine, Stage, TableId};
use crate::source::Described;

/// Puts `ids` in doubt. After a leap, DDL may have been missed, so their schemas are read again first.
pub(super) fn begin(tables: &mut Tables, ids: &[TableId], has_leapt: bool) {
    for &id in ids {
        tables.change(id, |entry| {
            assert!(entry.stage == Stage::Live || entry.is_doubted, "the sink holds all of a doubted table");
            entry.is_doubted = true;
            if has_leapt {
                entry.stage = Stage::Unread;
            }
        });
    }
}

impl Machine {
    pub(super) fn is_doubted(&self, id: TableId) -> bool {
        self.tables.doubted().contains(&id)
    }

    pub(super) fn has_compared_all(&self) -> bool {
        self.only_compares && self.open.is_none() && self.tables.doubted().is_empty()
    }

    /// Takes a schema from the catalog, and returns whether the rows that the sink holds can be compared under it.
    pub(super) fn adopt_doubted(&mut self, id: TableId, described: &Described) -> bool {
        if !self.is_doubted(id) {
            return false;
        }
        if !self.tables.schema(id).looks_like(&described.table) {
            self.recopy(id);
            return false;
        }
        self.copies.enqueue(id, &described.table, self.cursor.position);
        self.tables
            .change(id, |entry| (entry.described, entry.stage) = (Some(described.clone()), Stage::Live));
        true
    }
}
