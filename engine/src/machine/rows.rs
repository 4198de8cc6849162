//! The ways by which rows reach the outbox: from the stream, from chunks, and from a snapshot.

use std::sync::Arc;

use super::scan::Scan;
use super::{Interest, Machine, Stage, TableId, rewrite};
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
        match self.tables.entry(id).stage {
            Stage::Unread => Interest::None,
            Stage::Uncopied if self.copies.is_under_way(id) => Interest::RowsAndKeys(id, table()),
            Stage::Uncopied => Interest::Mention(id),
            Stage::Live => Interest::Rows(id, table()),
        }
    }

    pub(super) fn route(&mut self, id: TableId, changes: Changes, sort_keys: Option<&Packed>) {
        let (transaction, watched) = (self.transaction(), self.tables.watched(id));
        let emitted = match self.copies.get_mut(id) {
            None => {
                assert_eq!(self.tables.entry(id).stage, Stage::Live, "a table that waits is only mentioned");
                rewrite::all(changes, watched)
            }
            Some(copy) => {
                let sort_keys = sort_keys.expect("a table that is being copied needs sort keys");
                copy.route(rewrite::keyed(&changes, sort_keys, watched), transaction.end)
            }
        };
        if !emitted.is_empty() {
            self.emit(id, Body::Rows(Some(transaction), emitted));
        }
    }

    pub(super) fn merge_chunks(&mut self) {
        while let Some((id, rows, is_complete)) = self.copies.merge_one(self.cursor.position) {
            self.copied_rows += rows.len() as u64;
            self.outbox.touch();
            if !rows.is_empty() {
                self.emit(id, Body::Rows(None, rows));
            }
            if is_complete {
                self.go_live(id);
            }
        }
    }

    pub(super) fn take_page(&mut self, page: Option<Changes>) {
        let scan = self.copies.scan();
        scan.take_page(page.as_ref().map_or(0, Changes::len));
        let Scan { table, rows, .. } = *scan;
        match page {
            Some(page) => self.emit(table, Body::Rows(None, page)),
            None => {
                self.copies.cancel(table);
                self.copied_rows += rows;
                self.outbox.release();
                self.go_live(table);
            }
        }
    }

    pub(super) fn go_live(&mut self, id: TableId) {
        self.tables.change(id, |entry| entry.stage = Stage::Live);
        self.emit(id, Body::Copied);
    }

    /// Adds output. That of a transaction or a snapshot is not whole until its end.
    pub(super) fn emit(&mut self, id: TableId, body: Body) {
        let item = Item { table: Arc::clone(self.tables.schema(id)), body };
        if self.open.is_none() && !self.copies.scan.as_ref().is_some_and(Scan::is_draining) {
            self.outbox.push(item);
        } else if self.outbox.hold(item) {
            self.outbox.release_early(self.progress());
        }
    }
}
