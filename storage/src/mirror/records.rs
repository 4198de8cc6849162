//! What the mirror records about itself, its tables and each row.

use std::sync::Arc;

use plimsoll_engine::{BatchId, Error, Reshape, Result, Row, Table};
use rocksdb::WriteBatch;
use serde::{Deserialize, Serialize};

use super::overlay;
use crate::db::Reader;
use crate::keys;

pub(crate) fn json(record: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(record).expect("a record is plain data")
}

/// Where the mirror stands.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Head {
    /// How many writes the mirror has had.
    step: u64,
    /// The last batch committed.
    pub(super) batch: Option<BatchId>,
    /// How many generations there have been. No number is used twice.
    pub(super) generations: u64,
    pub(super) overlay: Overlay,
}

/// What the entries in the overlay are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Overlay {
    #[default]
    Empty,
    /// Part of a batch that is not committed.
    Staged,
    /// The last batch, which may not all be in its place yet.
    Committed,
}

impl Head {
    /// RocksDB passes over a log that is removed while a reader opens the database. The writes in it are then
    /// missing, and with them the removal of an older head.
    pub(super) fn load(reader: &Reader) -> Result<Self> {
        match reader.records(keys::HEAD)?[..] {
            [head] => Ok(head),
            _ => Err(reader.damaged("the mirror lacks some of its batches")),
        }
    }

    /// Makes `write` the mirror's next step.
    pub(crate) fn advance(&mut self, reader: &Reader, write: &mut WriteBatch) {
        write.delete_cf(reader.state(), keys::head(self.step));
        self.step += 1;
        write.put_cf(reader.state(), keys::head(self.step), json(self));
    }
}

/// One table.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Mirrored {
    /// The rows that the job keeps in step with the source.
    pub(super) current: Generation,
    /// While the table is copied again, all of its rows as they were when that began.
    pub(super) outdated: Option<Generation>,
}

/// A table's rows from one copy or truncation until the next. They lie together, so one write can remove them all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Generation {
    pub(super) number: u64,
    pub(super) table: Arc<Table>,
    /// How many changes of shape it has had that its older rows must be taken through as they are read.
    pub(super) shape: u64,
    pub(super) is_complete: bool,
}

impl Generation {
    /// Visits each row in its newest shape, with how often it is held.
    pub(super) fn scan<E: From<Error>>(
        &self,
        reader: &Reader,
        is_overlaid: bool,
        mut visit: impl FnMut(Row<'_>, u64) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut reshapes: Vec<Reshape> = Vec::new();
        overlay::scan(reader, &keys::reshapes(self.number), is_overlaid, |value| {
            serde_json::from_slice(value)
                .map(|reshape| reshapes.push(reshape))
                .map_err(|why| reader.damaged(why))
        })?;
        let missing = || reader.damaged("a change of shape is missing");
        if reshapes.len() as u64 != self.shape {
            return Err(missing().into());
        }
        overlay::scan(reader, &keys::rows(self.number), is_overlaid, |value| {
            let (number, row) = unpack(reader, value)?;
            if self.table.is_keyless() {
                return visit(row, number);
            }
            let mut reshaped = None;
            let mut row = row;
            for reshape in reshapes.get(number as usize..).ok_or_else(missing)? {
                let mut next = Vec::new();
                reshape.apply(row, &mut next);
                row = Row::from_bytes(reshaped.insert(next).as_slice()).expect("a reshaped row is a row");
            }
            visit(row, 1)
        })
    }
}

/// Writes the value of a row's key into `out`. It is never empty.
pub(super) fn pack(number: u64, row: &[u8], out: &mut Vec<u8>) {
    out.clear();
    out.extend(number.to_le_bytes());
    out.extend_from_slice(row);
}

pub(super) fn unpack<'a>(reader: &Reader, value: &'a [u8]) -> Result<(u64, Row<'a>), Error> {
    let (number, row) = value.split_first_chunk().unzip();
    let unpacked = number.copied().map(u64::from_le_bytes).zip(row.and_then(Row::from_bytes));
    unpacked.ok_or_else(|| reader.damaged("a row is malformed"))
}
