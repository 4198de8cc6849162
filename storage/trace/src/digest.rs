//! The digests by which a replay knows that the machine does as it did.
//!
//! They are taken over what a mask leaves, so a row and its stand-in give the same one. A table counts by its name, except
//! where the output is about its schema. The fields of checkpoints and schemas are listed here, so that a new one leaves the
//! digests of old traces as they are.

use plimsoll_engine::machine::{Body, Checkpoint, Item, Mask, Output, Request, watched_columns};
use plimsoll_engine::source::RowWriter;
use plimsoll_engine::{Filling, Rewrite, Table};

use crate::format::append;
use crate::stand_in::hash;

pub(crate) fn of_requests(requests: &[Request], mask: &mut impl Mask) -> u64 {
    let mut bytes = Vec::new();
    for mut request in requests.iter().cloned() {
        request.mask(mask);
        match &request {
            Request::Prove => append(&0u8, &mut bytes),
            Request::Describe(scope) => append(&(1u8, scope), &mut bytes),
            Request::Cut { copy, table, range, rows } => {
                append(&(2u8, copy, &table.name, range, rows), &mut bytes)
            }
            Request::Read { id, table, range, rows } => {
                append(&(3u8, id, &table.name, range, rows), &mut bytes)
            }
            Request::OpenSnapshot { table, missed } => append(&(4u8, &table.name, missed), &mut bytes),
            Request::Page => append(&5u8, &mut bytes),
        }
    }
    hash([0; 4], &bytes)
}

/// `bytes` is only room to work in.
pub(crate) fn of_output(
    output: &Output,
    rewrite: &Rewrite,
    mask: &mut impl Mask,
    bytes: &mut Vec<u8>,
) -> u64 {
    bytes.clear();
    let mut lean = match output {
        Output::Seal { checkpoint, confirmed } => {
            Output::Seal { checkpoint: checkpoint.without_tables().into(), confirmed: *confirmed }
        }
        Output::Amend(checkpoint) => Output::Amend(checkpoint.without_tables().into()),
        Output::Part(part) => {
            let mut table = None;
            let mut watched = Vec::new();
            for item in part.items() {
                if table.replace(&raw const *item.table) != Some(&raw const *item.table) {
                    watched = watched_columns(&item.table, rewrite);
                }
                let mut rows = match &item.body {
                    Body::Rows(transaction, rows) => {
                        (append(&(0u8, &item.table.name, transaction), bytes), rows.clone()).1
                    }
                    Body::Checked(position, rows) => {
                        (append(&(1u8, &item.table.name, position), bytes), rows.clone()).1
                    }
                    _ => {
                        let mut item = item.clone();
                        item.mask(rewrite, mask);
                        append_item(&item, bytes);
                        continue;
                    }
                };
                mask.changes(&mut rows, &watched);
                append(&rows, bytes);
            }
            return hash([0; 4], bytes);
        }
    };
    lean.mask(rewrite, mask);
    match &lean {
        Output::Seal { checkpoint, confirmed } => append_checkpoint(checkpoint, Some(*confirmed), bytes),
        Output::Amend(checkpoint) => append_checkpoint(checkpoint, None, bytes),
        Output::Part(_) => unreachable!("a part's digest is taken above"),
    }
    hash([0; 4], bytes)
}

fn append_checkpoint(checkpoint: &Checkpoint, confirmed: Option<u64>, bytes: &mut Vec<u8>) {
    let Checkpoint { batch, previous, progress, .. } = checkpoint;
    let origin = &progress.origin;
    let cursor = &progress.cursor;
    let batches = [Some(*batch), *previous].map(|id| id.map(|id| (id.job, id.epoch, id.number)));
    append(&(3u8, confirmed, batches, &origin.server, &origin.log_name, &origin.selection), bytes);
    append(
        &(cursor.position, &cursor.notes, progress.unix_seconds, progress.surveyed, progress.copied_rows),
        bytes,
    );
    for (table, copied) in &progress.copying {
        append(&(table, &copied.ranges, copied.rows), bytes);
    }
}

fn append_item(item: &Item, bytes: &mut Vec<u8>) {
    append(&2u8, bytes);
    append_table(&item.table, bytes);
    let Body::Reshape(reshape) = &item.body else { return append(&(0u8, &item.body), bytes) };
    append(&(1u8, reshape.made_signed()), bytes);
    append_table(reshape.before(), bytes);
    append_table(reshape.after(), bytes);
    for column in reshape.columns() {
        append(&if let Filling::Was(ordinal) = column { Some(ordinal) } else { None }, bytes);
        if let Filling::Fill(value) = column {
            RowWriter::new(bytes).push(value);
        }
    }
}

fn append_table(table: &Table, bytes: &mut Vec<u8>) {
    append(
        &(&table.name, table.hidden_columns, &table.notes, table.columns.len(), table.unique.len()),
        bytes,
    );
    for column in &table.columns {
        append(&(&column.name, &column.sql_type, column.nullable, &column.collation), bytes);
    }
    for index in [&table.key].into_iter().chain(&table.unique) {
        append(&(&index.name, &index.columns, &index.descending, &index.prefixes), bytes);
    }
}
