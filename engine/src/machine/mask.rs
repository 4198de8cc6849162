//! Replaces the users' data in the machine's state, inputs and outputs, so that a recording need not hold it.
//!
//! The machine reads no value. It compares the cells of watched columns, orders sort keys, and adds up lengths. It
//! behaves the same on any stand-ins that keep those three.

use std::sync::Arc;

use super::takeover::Takeover;
use super::{
    Body, Input, Item, Machine, Output, Progress, Request, Start, TableId, TableList, watched_columns,
};
use crate::source::{Bound, Catalog, Changes, ChangesWriter, Cursor, Ddl, Effect, KeyRange, Packed};
use crate::{Error, ErrorKind, Part, Rewrite, Row, Table};

/// A sort key counts as at least this long, so that a rank can stand in for a shorter one.
pub const SORT_MIN_BYTES: usize = 8;

/// Says what stands in for each piece of users' data. By default, all but rows stay as they are.
pub trait Mask {
    /// Appends the stand-in for `row`, whose `watched` columns the machine compares.
    fn row(&mut self, row: Row<'_>, watched: &[usize], out: &mut Vec<u8>);

    /// Replaces each image in `changes` by its stand-in. The halves of a split update become a plain delete and insert.
    fn changes(&mut self, changes: &mut Changes, watched: &[usize]) {
        let mut masked = ChangesWriter::with_capacity(changes.len().min(changes.size_bytes()) * 64);
        for record in changes.iter() {
            masked.start(record.op);
            record.images().for_each(|image| masked.raw_image(|out| self.row(image, watched, out)));
        }
        *changes = masked.finish();
    }

    /// Cells that are no whole row: a key, or what fills new columns.
    fn cells(&mut self, _cells: &mut Vec<u8>) {}

    /// A sort key.
    fn sort_key(&mut self, _sort: &mut Vec<u8>) {}

    /// A schema, which may hold labels and defaults.
    fn table(&mut self, _table: &mut Arc<Table>) {}

    /// A text that only the source reads, such as an XA transaction's id.
    fn text(&mut self, _text: &mut String) {}

    /// An error, which may quote the server.
    fn error(&mut self, _error: &mut Error) {}

    /// Whether it leaves all but rows as they are, so that the rest need not be copied for it.
    fn is_for_rows_only(&self) -> bool {
        true
    }
}

impl Machine {
    /// Masks all that it holds. The sizes that it has counted stay as they are.
    pub fn mask(&mut self, mask: &mut impl Mask) {
        self.copies.mask(&self.tables, mask);
        self.outbox.mask(self.tables.rewrite(), mask);
        self.tables.mask(mask);
        self.catalog.mask(mask);
        self.visibility.mask(mask);
        cursor(&mut self.cursor, mask);
        self.notes.iter_mut().for_each(|(key, value)| note(key, value, mask));
        self.boundary.iter_mut().for_each(|boundary| progress(boundary, mask));
        if let Some(Takeover::From(from)) = &mut self.takeover {
            cursor(from, mask);
        }
    }

    /// Masks the input that it is about to take.
    pub fn mask_input(&self, input: &mut Input, mask: &mut impl Mask) {
        let watched = |id: TableId| self.tables.watched(id);
        match input {
            Input::Rows { table, changes: rows, sort_keys } => {
                mask.changes(rows, watched(*table));
                sort_keys.iter_mut().for_each(|keys| packed(keys, mask));
            }
            Input::Chunk { id, chunk } => {
                // The rows of a turn that has ended are dropped unread, and may have another shape.
                let is_due =
                    self.copies.under_way().get(&id.copy.table).is_some_and(|copy| copy.id() == id.copy);
                mask.changes(&mut chunk.rows, if is_due { watched(id.copy.table) } else { &[] });
                chunk.rest.iter_mut().for_each(|rest| bound(rest, mask));
            }
            Input::Page(Some(rows)) => mask.changes(rows, self.snapshot_table().map_or(&[], watched)),
            Input::Cuts { bounds, .. } => bounds.iter_mut().for_each(|cut| bound(cut, mask)),
            Input::Catalog(found) => catalog(found, mask),
            Input::Ddl(Ddl { effect: Effect::Reshape(reshape), .. }) => Arc::make_mut(reshape).mask(mask),
            Input::Ddl(Ddl { effect: Effect::Replace(reason) | Effect::UnloggedWrite(reason), .. }) => {
                let mut error = Error::new(ErrorKind::Source, &reason);
                mask.error(&mut error);
                error.cause().clone_into(reason);
            }
            Input::Note(key, value) => note(key, value, mask),
            Input::Proof(proof) => proof.named.iter_mut().for_each(|name| mask.text(name)),
            Input::Refused { error, .. } => mask.error(error),
            Input::Gap { error, catalog: found, .. } => {
                mask.error(error);
                catalog(found, mask);
            }
            Input::Begin(_)
            | Input::Mention(_)
            | Input::Skipped(_)
            | Input::Ddl(_)
            | Input::Commit
            | Input::Advance(_)
            | Input::Window(_)
            | Input::Page(None)
            | Input::Confirmed(_)
            | Input::Missed(_)
            | Input::Block(_)
            | Input::Unreadable(_)
            | Input::Locked(_)
            | Input::Share(_)
            | Input::Taken { .. }
            | Input::Unconfirmed(..)
            | Input::Kept(_)
            | Input::Tick => {}
        }
    }
}

impl Start {
    /// Masks it.
    pub fn mask(&mut self, mask: &mut impl Mask) {
        progress(&mut self.progress, mask);
    }
}

impl Request {
    /// Masks it.
    pub fn mask(&mut self, mask: &mut impl Mask) {
        match self {
            Self::Cut { table, range: keys, .. } | Self::Read { table, range: keys, .. } => {
                mask.table(table);
                range(keys, mask);
            }
            Self::OpenSnapshot { table, .. } => mask.table(table),
            Self::Prove | Self::Describe(_) | Self::Page => {}
        }
    }
}

impl Output {
    /// Masks it. `rewrite` is that of its machine.
    pub fn mask(&mut self, rewrite: &Rewrite, mask: &mut impl Mask) {
        match self {
            Self::Part(Part(items)) => {
                Arc::make_mut(items).iter_mut().for_each(|item| item.mask(rewrite, mask))
            }
            Self::Seal { checkpoint, .. } | Self::Amend(checkpoint) => {
                progress(&mut Arc::make_mut(checkpoint).progress, mask);
            }
        }
    }
}

impl Item {
    /// Masks it. `rewrite` is that of its machine.
    pub fn mask(&mut self, rewrite: &Rewrite, mask: &mut impl Mask) {
        match &mut self.body {
            Body::Rows(_, rows) | Body::Checked(_, rows) => {
                mask.changes(rows, &watched_columns(&self.table, rewrite));
            }
            Body::Reshape(reshape) => Arc::make_mut(reshape).mask(mask),
            Body::Schema
            | Body::Inherit
            | Body::Copied
            | Body::Truncate
            | Body::Recopy
            | Body::Drop
            | Body::Verified(_)
            | Body::Unlogged
            | Body::Postponed => {}
        }
        mask.table(&mut self.table);
    }
}

pub(super) fn range(range: &mut KeyRange, mask: &mut impl Mask) {
    range.from.iter_mut().chain(&mut range.to).for_each(|end| bound(end, mask));
}

pub(super) fn catalog(catalog: &mut Catalog, mask: &mut impl Mask) {
    catalog.tables.iter_mut().for_each(|described| mask.table(&mut described.table));
    catalog.bridges.iter_mut().for_each(|bridge| Arc::make_mut(bridge).mask(mask));
    catalog.refused.iter_mut().for_each(|(_, error)| mask.error(error));
}

pub(super) fn table_list(list: &mut TableList, mask: &mut impl Mask) {
    if !mask.is_for_rows_only() {
        for entry in Arc::make_mut(list).values_mut().map(Arc::make_mut) {
            let described = entry.described.iter_mut().map(|described| &mut described.table);
            described.chain(&mut entry.previous).for_each(|table| mask.table(table));
            entry.refusal.iter_mut().for_each(|error| mask.error(error));
        }
    }
}

fn progress(progress: &mut Progress, mask: &mut impl Mask) {
    cursor(&mut progress.cursor, mask);
    table_list(&mut progress.tables, mask);
    table_list(&mut progress.ancestors, mask);
    progress
        .copying
        .values_mut()
        .flat_map(|copied| copied.ranges.iter_mut())
        .for_each(|keys| range(keys, mask));
}

fn cursor(cursor: &mut Cursor, mask: &mut impl Mask) {
    for (mut key, value) in Arc::unwrap_or_clone(std::mem::take(&mut cursor.notes)) {
        let mut value = Some(value);
        note(&mut key, &mut value, mask);
        cursor.note(key, value);
    }
}

fn note(key: &mut Arc<str>, value: &mut Option<Arc<str>>, mask: &mut impl Mask) {
    if mask.is_for_rows_only() {
        return;
    }
    for text in [key].into_iter().chain(value) {
        let mut masked = text.to_string();
        mask.text(&mut masked);
        *text = masked.into();
    }
}

fn bound(bound: &mut Bound, mask: &mut impl Mask) {
    mask.sort_key(&mut bound.sort);
    mask.cells(&mut bound.key);
}

fn packed(keys: &mut Packed, mask: &mut impl Mask) {
    if mask.is_for_rows_only() {
        return;
    }
    for key in std::mem::take(keys).iter() {
        let mut key = key.to_vec();
        mask.sort_key(&mut key);
        keys.push_with(|out| out.append(&mut key));
    }
}
