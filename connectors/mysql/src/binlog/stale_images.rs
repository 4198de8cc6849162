//! Corrects the stale row images that MySQL logs, from 9.6 on, for a row that a cascade of the same statement has reached first.
//!
//! The server logs such a row as the statement had read it: it is deleted a second time, or has the values from before
//! the cascade. It takes a row that refers to itself, a cycle, a DELETE of several tables, or a trigger that changes the parent.

use std::collections::HashMap;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use plimsoll_engine::source::{Changes, ChangesWriter, Record};
use plimsoll_engine::{Op, Row, Table, Value};
use sha2::{Digest, Sha256};
use tempfile::SpooledTempFile;

use super::kind;
use super::rows::flag;
use super::table_map::TableMap;

const MEMORY_MAX_BYTES: usize = super::limit(4 << 20, 1 << 8);
/// The index of this many takes 17 MiB at most.
const BUCKETS: u32 = super::limit(900_000, 4) as u32;
/// The flag of a table map whose statement uses a table that some foreign key refers to.
const HAS_PARENT: u8 = 2;

/// Marks a row event that may be a cascade, or may come after one in its statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct MaybeStale {
    pub(super) is_first: bool,
    /// Whether the statement has more than one way to the table.
    pub(super) is_mapped_twice: bool,
}

/// Follows the events of a transaction, and picks out those that may need correcting.
#[derive(Debug, Default)]
pub(super) struct StaleDetector {
    /// The statement's captured tables, if it can cascade.
    maps: Vec<Arc<TableMap>>,
    has_begun: bool,
}

impl StaleDetector {
    pub(super) fn take_map(&mut self, event: &[u8], map: Option<&Arc<TableMap>>) {
        if event.get(6).is_some_and(|flags| flags & HAS_PARENT != 0) {
            self.maps.extend(map.cloned());
        }
    }

    pub(super) fn take_rows(
        &mut self,
        kind: u8,
        event: &[u8],
        map: Option<&Arc<TableMap>>,
    ) -> Option<MaybeStale> {
        let ways = map.map_or(0, |map| self.maps.iter().filter(|other| other.name == map.name).count());
        let may_begin = kind == kind::DELETE_ROWS
            || kind != kind::WRITE_ROWS && (ways > 1 || flag::has(event, flag::NO_CHECKS));
        let may_be_stale = ways > 0 && flag::has(event, flag::LOGS_CASCADES) && (self.has_begun || may_begin);
        let maybe_stale =
            may_be_stale.then_some(MaybeStale { is_first: !self.has_begun, is_mapped_twice: ways > 1 });
        self.has_begun |= may_be_stale;
        if flag::has(event, flag::ENDS_STATEMENT) {
            self.maps.clear();
            self.has_begun = false;
        }
        maybe_stale
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Fate {
    /// A row has these values again.
    Present,
    Deleted,
    Became(Vec<u8>),
}

struct Last {
    image: Vec<u8>,
    is_deleted: bool,
}

/// What one statement has done to the rows that it has touched, by a digest of their table and values.
///
/// It is a hash table whose entries go to a file once they are many. Each has its digest, the offset of the one before it
/// in its bucket, its fate, and the length of the image that follows.
#[derive(Debug)]
pub(super) struct TouchedRows {
    entries: SpooledTempFile,
    size_bytes: u64,
    /// The offset of each bucket's newest entry.
    newest: HashMap<u32, u64>,
}

const NO_ENTRY: u64 = u64::MAX;

impl TouchedRows {
    pub(super) fn new(folder: &Path) -> Self {
        Self {
            entries: SpooledTempFile::new_in(MEMORY_MAX_BYTES, folder),
            size_bytes: 0,
            newest: HashMap::new(),
        }
    }

    /// Takes the changes of the statement's next event, and returns those that were really made.
    pub(super) fn correct(
        &mut self,
        table: &Table,
        changes: &Changes,
        maybe_stale: MaybeStale,
        is_cascade: bool,
    ) -> io::Result<Changes> {
        let mut out = ChangesWriter::with_capacity(changes.size_bytes());
        for mut record in changes.iter() {
            // A table with no key may hold equal rows. A cascade changes them all, and the statement may not.
            let is_only = record.before.is_some_and(|row| is_unique(table, row));
            let (actual, merged);
            if let Some(logged) =
                record.before.filter(|_| is_only || maybe_stale.is_mapped_twice && !is_cascade)
                && let Some(last) = self.follow(table, logged)?
            {
                actual = last.image;
                let now = Row::from_bytes(&actual).ok_or(io::ErrorKind::InvalidData)?;
                // InnoDB writes only the columns that differ from what the statement read, and so revives a deleted row.
                merged = record.after.map(|after| overlay(now, logged, after));
                let after = merged.as_deref().and_then(Row::from_bytes);
                record = match (last.is_deleted, after) {
                    (true, None) => continue,
                    (true, after) => Record { op: Op::Insert, before: None, after },
                    (false, after) => Record { op: record.op, before: Some(now), after },
                };
            }
            if let Some(before) =
                record.before.filter(|_| is_only || maybe_stale.is_mapped_twice && is_cascade)
            {
                // Under another key it is another record, which the statement has not read.
                let has_same_key =
                    |after: &Row<'_>| table.key.columns.iter().all(|&at| after.get(at) == before.get(at));
                let fate =
                    record.after.filter(has_same_key).map(|after| Fate::Became(after.as_bytes().to_vec()));
                self.put(digest(table, before.as_bytes()), &fate.unwrap_or(Fate::Deleted))?;
            }
            if let Some(after) = record.after.map(|after| digest(table, after.as_bytes()))
                && self.get(after)? != Fate::Present
            {
                self.put(after, &Fate::Present)?;
            }
            out.push(record);
        }
        Ok(out.finish())
    }

    /// What has become of the row that had these values, unless it has them still.
    fn follow(&mut self, table: &Table, logged: Row<'_>) -> io::Result<Option<Last>> {
        let mut last: Option<Vec<u8>> = None;
        loop {
            match self.get(digest(table, last.as_deref().unwrap_or(logged.as_bytes())))? {
                Fate::Present => return Ok(last.map(|image| Last { image, is_deleted: false })),
                Fate::Deleted => {
                    let image = last.unwrap_or_else(|| logged.as_bytes().to_vec());
                    return Ok(Some(Last { image, is_deleted: true }));
                }
                Fate::Became(next) => last = Some(next),
            }
        }
    }

    fn get(&mut self, digest: u128) -> io::Result<Fate> {
        let mut offset = self.newest.get(&bucket(digest)).copied().unwrap_or(NO_ENTRY);
        while offset != NO_ENTRY {
            let mut head = [0; 33];
            self.entries.seek(SeekFrom::Start(offset))?;
            self.entries.read_exact(&mut head)?;
            let number =
                |start: usize| u64::from_le_bytes(*head[start..].first_chunk().expect("it is in the head"));
            if head[..16] == digest.to_le_bytes() {
                let mut image = vec![0; number(25) as usize];
                self.entries.read_exact(&mut image)?;
                return Ok(match head[24] {
                    0 => Fate::Present,
                    1 => Fate::Deleted,
                    _ => Fate::Became(image),
                });
            }
            offset = number(16);
        }
        Ok(Fate::Present)
    }

    fn put(&mut self, digest: u128, fate: &Fate) -> io::Result<()> {
        let (tag, image) = match fate {
            Fate::Present => (0, &[][..]),
            Fate::Deleted => (1, &[][..]),
            Fate::Became(image) => (2, &image[..]),
        };
        let before = self.newest.insert(bucket(digest), self.size_bytes).unwrap_or(NO_ENTRY);
        let length = (image.len() as u64).to_le_bytes();
        let entry = [&digest.to_le_bytes()[..], &before.to_le_bytes(), &[tag], &length, image].concat();
        self.entries.seek(SeekFrom::Start(self.size_bytes))?;
        self.size_bytes += entry.len() as u64;
        self.entries.write_all(&entry)
    }
}

/// `row` with the cells in which `after` differs from `before`.
fn overlay(row: Row<'_>, before: Row<'_>, after: Row<'_>) -> Vec<u8> {
    let cells = row.cells().zip(before.cells().zip(after.cells()));
    cells.flat_map(|(cell, (before, after))| if before == after { cell } else { after }).copied().collect()
}

fn digest(table: &Table, image: &[u8]) -> u128 {
    let name = &table.name;
    let parts = [name.database.as_bytes(), b"\0", name.table.as_bytes(), b"\0", image];
    let sum = parts.iter().fold(Sha256::new(), Digest::chain_update).finalize();
    u128::from_le_bytes(*sum.first_chunk().expect("it has 32 bytes"))
}

fn bucket(digest: u128) -> u32 {
    digest as u32 % BUCKETS
}

/// Whether no other row can have these values.
fn is_unique(table: &Table, row: Row<'_>) -> bool {
    // An index on an expression lists every column, and its value may be NULL though none of them is.
    let mut indexes = table.unique.iter().filter(|index| index.columns.len() < table.columns.len());
    !table.is_keyless()
        || indexes.any(|index| index.columns.iter().all(|&column| row.get(column) != Some(Value::Null)))
}
