//! Compares a table that the sink holds with the source, by the same chunks, marks and merge as a copy.
//!
//! A table that is **being verified** is live, so all its changes are emitted, unless it is [withheld](super::reread). They
//! also go into the tail, and a merged chunk is exact at the stream's position, where the sink should hold just those rows.
//! The driver compares them, and emits the corrections.
//!
//! Whoever changed rows without logging it may have changed the table too, and its rows would then be misread.
//! So no chunk of a table is read until the catalog has been compared with its schema in force.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::tables::Tables;
use super::{Body, Machine, Stage, TableId, Unconfirmed};
use crate::source::Described;
use crate::{Reshape, Table, TableName};

/// Marks `ids` as being verified. After a skipped gap, DDL may have been missed, so their schemas are read again first.
pub(super) fn begin(tables: &mut Tables, ids: &[TableId], has_skipped_gap: bool) {
    for &id in ids {
        tables.change(id, |entry| {
            assert!(
                entry.stage == Stage::Live || entry.is_being_verified,
                "the sink holds all of a table that is verified"
            );
            entry.is_being_verified = true;
            // Its kept rows are filled again first.
            entry.unconfirmed = Unconfirmed::Nothing;
            if has_skipped_gap {
                entry.stage = Stage::Unread;
            }
        });
    }
}

impl Machine {
    pub(super) fn is_being_verified(&self, id: TableId) -> bool {
        self.tables.being_verified().contains(&id)
    }

    pub(super) fn has_compared_all(&self) -> bool {
        self.only_compares
            && self.open.is_none()
            && self.tables.being_verified().is_empty()
            && self.catalog.unchecked.is_empty()
            && self.catalog.unlogged.is_empty()
    }

    pub(super) fn begin_checking_shapes(&mut self) {
        let being_verified = self.tables.being_verified().iter().map(|&id| self.tables.entry(id));
        self.catalog.check(
            being_verified
                .filter(|entry| entry.stage == Stage::Live)
                .map(|entry| entry.name.clone())
                .collect(),
        );
    }

    /// The tables that the catalog is read for only to be compared with it. The source must stay prepared for the schemas
    /// in force, whatever it finds there.
    pub fn unchecked(&self) -> &BTreeSet<TableName> {
        &self.catalog.unchecked
    }

    /// Has the table read again unless the schema in force is the one `found` in the catalog.
    pub(super) fn check_shape(&mut self, id: TableId, found: &Table) {
        self.catalog.unchecked.remove(&found.name);
        if !self.tables.schema(id).acts_like(found) {
            self.emit(id, Body::Unlogged);
            self.reread(id);
        }
    }

    /// Takes a schema from the catalog, and returns whether the rows that the sink holds can be compared under it.
    pub(super) fn adopt_to_verify(
        &mut self,
        id: TableId,
        described: &Described,
        bridges: &[Arc<Reshape>],
    ) -> bool {
        if !self.is_being_verified(id) {
            return false;
        }
        let (old, new) = (self.tables.schema(id), &described.table);
        let bridge = bridges.iter().find(|bridge| bridge.before() == old && bridge.after() == new);
        let bridge = match bridge.filter(|_| !self.only_compares) {
            _ if old.looks_like(new) => None,
            Some(bridge) => Some(Arc::clone(bridge)),
            None => {
                self.recopy(id);
                return false;
            }
        };
        if bridge.is_some() {
            self.withhold(id);
            self.seal_if_filled();
        }
        self.copies.enqueue(id, &described.table, self.cursor.position);
        self.tables.change(id, |entry| {
            entry.described = Some(described.clone());
            entry.stage = Stage::Live;
        });
        if let Some(bridge) = bridge {
            self.emit(id, Body::Reshape(bridge));
            self.seal_if_filled();
        }
        true
    }

    fn seal_if_filled(&mut self) {
        if self.outbox.is_filled() {
            self.outbox.seal(self.progress());
        }
    }
}
