//! The ways by which rows reach the outbox: from the stream, from chunks, and from a snapshot.

use std::sync::Arc;

use super::keyless::KeylessCopy;
use super::{Entry, Interest, Machine, Stage, TableId, is_ancestor, rewrite};
use crate::TableName;
use crate::model::batch::{Body, Item};
use crate::source::{Changes, Packed};

impl Machine {
    /// What the machine wants of the row changes of this table, at this point of the stream.
    pub fn interest(&self, name: &TableName) -> Interest {
        let Some(id) = self.tables.find(name) else {
            return if self.catalog.is_surveyed() { Interest::Unlisted } else { Interest::None };
        };
        let table = || Arc::clone(self.tables.schema(id));
        let entry = self.tables.entry(id);
        match entry.stage {
            Stage::Unread => Interest::None,
            _ if is_ancestor(id) => Interest::None,
            _ if self.copies.is_under_way(id) => Interest::RowsAndKeys(id, table()),
            Stage::Uncopied => Interest::Mention(id),
            Stage::Live if entry.is_withheld || self.repairs.is_postponed(id) => Interest::Mention(id),
            Stage::Live => Interest::Rows(id, table()),
        }
    }

    pub(super) fn route(&mut self, id: TableId, changes: Changes, sort_keys: Option<&Packed>) {
        let transaction = self.transaction();
        let watched = self.tables.watched(id);
        let &Entry { stage, is_being_verified, is_withheld, .. } = self.tables.entry(id);
        let in_copied = self.copies.get_mut(id).map(|copy| {
            let sort_keys = sort_keys.expect("a table that is being copied needs sort keys");
            copy.route(rewrite::keyed(&changes, sort_keys, watched), transaction.end)
        });
        let (emitted, checked) = match stage {
            Stage::Live if is_withheld => (Changes::default(), in_copied),
            Stage::Live => (rewrite::all(changes, watched), in_copied),
            _ => (in_copied.expect("a table that waits is only mentioned"), None),
        };
        if !emitted.is_empty() {
            self.emit(id, Body::Rows(Some(transaction), emitted));
        }
        match checked {
            Some(checked) if !checked.is_empty() => self.emit(id, Body::Checked(transaction.end, checked)),
            None if is_being_verified => self.copies.raise_floor(id, transaction.end),
            _ => {}
        }
    }

    pub(super) fn merge_chunks(&mut self) {
        while let Some((id, rows, is_complete)) = self.copies.merge_one(self.cursor.position) {
            // A checkpoint that changes a table takes time for every table, so a batch waits for a byte of output for each.
            self.outbox.wait_for(if self.copies.is_empty() { 0 } else { self.tables.captured().len() });
            self.count_copied(id, rows.len() as u64);
            self.outbox.touch();
            self.begin_new_copy(id);
            if !rows.is_empty() {
                self.emit_read(id, rows);
            }
            if is_complete {
                self.go_live(id);
            }
            self.seal_if_full();
        }
    }

    /// Call between transactions.
    pub(super) fn seal_if_full(&mut self) {
        if self.outbox.is_full() {
            self.outbox.seal(self.progress());
        }
    }

    pub(super) fn take_page(&mut self, page: Option<Changes>) {
        let copy = self.copies.keyless_copy();
        copy.take_page(page.as_ref().map_or(0, Changes::len));
        let KeylessCopy { table, rows, .. } = *copy;
        if self.tables.entry(table).previous.is_some() {
            self.boundary = Some(Box::new(self.progress()));
            self.begin_new_copy(table);
        }
        match page {
            Some(page) => self.emit_read(table, page),
            None => {
                self.copies.cancel(table);
                self.count_copied(table, rows);
                self.boundary = None;
                self.outbox.release();
                self.go_live(table);
            }
        }
    }

    /// Gives the sink the schema of a new copy, if that has waited for the first rows.
    fn begin_new_copy(&mut self, id: TableId) {
        if self.tables.entry(id).previous.is_some() {
            self.tables.change(id, |entry| entry.previous = None);
            self.emit(id, Body::Schema);
        }
    }

    pub(super) fn go_live(&mut self, id: TableId) {
        self.begin_new_copy(id);
        let body = if self.is_being_verified(id) { Body::Verified(self.horizon()) } else { Body::Copied };
        self.tables.change(id, |entry| {
            entry.stage = Stage::Live;
            entry.end_verification();
        });
        if !self.repairs.is_postponed(id) {
            self.emit(id, body);
        }
        if self.repairs.end(id) {
            self.note_unlogged_write(id);
        }
    }

    fn count_copied(&mut self, id: TableId, rows: u64) {
        self.copied_rows += if self.is_being_verified(id) { 0 } else { rows };
    }

    fn emit_read(&mut self, id: TableId, rows: Changes) {
        let position = self.cursor.position;
        self.emit(
            id,
            if self.is_being_verified(id) { Body::Checked(position, rows) } else { Body::Rows(None, rows) },
        );
    }

    /// Adds output. That of a transaction or a snapshot is not whole until its end.
    pub(super) fn emit(&mut self, id: TableId, body: Body) {
        let item = Item { table: Arc::clone(self.tables.schema(id)), body };
        if self.is_output_whole() {
            self.outbox.push(item);
        } else if self.outbox.hold(item) {
            self.outbox.release_early(self.progress());
        }
    }

    /// Makes a batch due as output would, though there may be none.
    pub(super) fn force_batch(&mut self) {
        if self.is_output_whole() {
            self.outbox.fill();
        } else {
            self.outbox.release_early(self.progress());
        }
    }

    pub(super) fn is_output_whole(&self) -> bool {
        self.open.is_none() && !self.copies.keyless_copy.as_ref().is_some_and(KeylessCopy::is_draining)
    }
}
