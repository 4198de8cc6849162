//! What has stood under one table's name, with its whole history.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use plimsoll_engine::source::RowWriter;
use plimsoll_engine::{Row, Table, Value};

use super::cells::{self, Record};
use super::{links, secrets};
use crate::plan::{KEYS_MAX, Statement};

/// A seat that no row keeps.
const SPARE_SEAT: u8 = 2 * KEYS_MAX;

#[derive(Debug)]
pub(crate) struct Image {
    /// In a table with no key, its key is only a rank that no column shows.
    pub(crate) record: Record,
    pub(super) bytes: Arc<[u8]>,
    /// What a sink should get of those.
    pub(crate) shown: Arc<[u8]>,
    /// The cells of its key.
    pub(crate) identity: Vec<u8>,
}

/// A row's image before and after a change.
pub(crate) type Edit = (Option<Arc<Image>>, Option<Arc<Image>>);

/// A stretch of history with one schema, or with no table.
#[derive(Debug)]
pub(crate) struct SchemaVersion {
    pub(crate) entry: usize,
    pub(crate) schema: Option<Arc<Table>>,
    /// What a sink should get of it.
    pub(crate) shown: Option<Arc<Table>>,
    /// Whether it begins with a CREATE that the binlog does not show.
    pub(crate) is_unlogged: bool,
}

/// What a transaction locks in a table. Two that share a lock are in the same order on every server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lock {
    Key(u8),
    Seat(u8),
    /// A value that foreign keys compare, in any table.
    Value(u8),
    Table,
}

/// The rows before a statement, and how many versions each key had.
pub(super) struct Saved(Vec<Option<Arc<Image>>>, Vec<usize>);

#[derive(Debug)]
pub(crate) struct TableData {
    /// The schema with which it is created.
    pub(crate) base: Arc<Table>,
    pub(crate) shown_base: Arc<Table>,
    pub(crate) name: String,
    pub(crate) schema_versions: Vec<SchemaVersion>,
    /// For each key, the entries that changed it and what they left.
    pub(crate) versions: Vec<Vec<(usize, Option<Arc<Image>>)>>,
    ranks: BTreeMap<Vec<u8>, u8>,
    /// The schema and the rows after the last entry.
    pub(super) schema: Option<Arc<Table>>,
    pub(super) rows: Vec<Option<Arc<Image>>>,
    /// What the open transaction has locked.
    pub(super) locks: Vec<Lock>,
    /// Whether any run has read a last chunk of it.
    pub(crate) was_read_to_end: AtomicBool,
}

impl TableData {
    pub(super) fn new(base: Arc<Table>, keys: u8) -> Self {
        let name = base.name.to_string();
        let schema_versions = vec![SchemaVersion { entry: 0, schema: None, shown: None, is_unlogged: false }];
        let versions = vec![Vec::new(); keys.into()];
        let rows = vec![None; keys.into()];
        Self {
            shown_base: secrets::shown_schema(&base),
            base,
            name,
            schema_versions,
            versions,
            ranks: BTreeMap::new(),
            schema: None,
            rows,
            locks: Vec::new(),
            was_read_to_end: AtomicBool::new(false),
        }
    }

    /// The rank in the index of the key with these cells.
    pub(crate) fn rank(&self, identity: &[u8]) -> Option<usize> {
        self.ranks.get(identity).copied().map(usize::from)
    }

    /// The key's row by the last of the entries that `counts` accepts.
    pub(crate) fn row_by(&self, key: usize, counts: impl Fn(usize) -> bool) -> Option<&Arc<Image>> {
        self.versions[key].iter().rev().find(|(entry, _)| counts(*entry))?.1.as_ref()
    }

    pub(crate) fn schema_version_by(&self, counts: impl Fn(usize) -> bool) -> &SchemaVersion {
        self.schema_versions
            .iter()
            .rev()
            .find(|schema_version| counts(schema_version.entry))
            .expect("the first entry always counts")
    }

    /// Goes on from the entries that `counts` accepts alone.
    pub(super) fn rewind(&mut self, counts: impl Fn(usize) -> bool) {
        self.schema = self.schema_version_by(&counts).schema.clone();
        self.rows = (0..self.rows.len()).map(|key| self.row_by(key, &counts).cloned()).collect();
    }

    /// Puts another table in its place, with these rows, or none.
    pub(super) fn replace(&mut self, entry: usize, schema: Option<Arc<Table>>, records: &[Record]) {
        self.clear(entry);
        self.begin_era(entry, schema);
        let keys = self.rows.len();
        for &record in records.iter().filter(|record| usize::from(record.key) < keys) {
            self.change(entry, None, Some(record));
        }
    }

    pub(super) fn begin_era(&mut self, entry: usize, schema: Option<Arc<Table>>) {
        self.locks.push(Lock::Table);
        self.schema.clone_from(&schema);
        let shown = schema.as_ref().map(secrets::shown_schema);
        self.schema_versions.push(SchemaVersion { entry, schema, shown, is_unlogged: false });
    }

    pub(super) fn clear(&mut self, entry: usize) {
        self.locks.push(Lock::Table);
        self.records().into_iter().for_each(|record| self.set(entry, record.key, None));
    }

    pub(super) fn save(&self) -> Saved {
        Saved(self.rows.clone(), self.versions.iter().map(Vec::len).collect())
    }

    pub(super) fn roll_back(&mut self, Saved(rows, counts): Saved) {
        self.rows = rows;
        self.versions.iter_mut().zip(counts).for_each(|(versions, count)| versions.truncate(count));
    }

    /// Deletes the row at `rank`, or sets one of its columns, for a cascade. Returns `None` if that would break the key.
    pub(super) fn follow(
        &mut self,
        entry: usize,
        rank: usize,
        set: Option<(usize, Value<'_>)>,
    ) -> Option<Edit> {
        let before = self.rows[rank].clone()?;
        self.locks.extend([Lock::Key(before.record.key), Lock::Seat(before.record.seat)]);
        self.set(entry, before.record.key, None);
        let Some((column, value)) = set else { return Some((Some(before), None)) };
        let mut record = before.record;
        let mut bytes = Vec::new();
        if self.schema.as_ref()?.key.columns.contains(&column) {
            let (id, upper) = links::meaning(value)?;
            record.key = 2 * id + record.key % 2;
            record.upper = upper;
            self.rows.get(usize::from(record.key)).filter(|row| row.is_none())?;
            self.locks.push(Lock::Key(record.key));
        }
        for (own, old) in Row::from_bytes(&before.bytes)?.values().enumerate() {
            RowWriter::new(&mut bytes).push(if own == column { value } else { old });
        }
        Some((Some(before), Some(self.put(entry, record, bytes))))
    }

    pub(super) fn records(&self) -> Vec<Record> {
        self.rows.iter().flatten().map(|image| image.record).collect()
    }

    /// Stores a row that has these bytes under the current schema.
    pub(super) fn put(&mut self, entry: usize, record: Record, bytes: Vec<u8>) -> Arc<Image> {
        let schema = self.schema.as_ref().expect("a row has a table");
        let mut identity = Vec::new();
        Row::from_bytes(&bytes).expect("it was just written").project(&schema.key.columns, &mut identity);
        if !identity.is_empty() && !self.ranks.contains_key(&identity) {
            self.ranks.insert(identity.clone(), record.key);
        }
        let bytes = bytes.into();
        let image = Arc::new(Image { record, shown: secrets::shown_row(schema, &bytes), bytes, identity });
        self.set(entry, record.key, Some(Arc::clone(&image)));
        image
    }

    pub(super) fn set(&mut self, entry: usize, key: u8, image: Option<Arc<Image>>) {
        self.rows[usize::from(key)].clone_from(&image);
        self.versions[usize::from(key)].push((entry, image));
    }

    /// Replaces the row at `from`, if any, by `after`, if any, unless that breaks an index.
    fn change(&mut self, entry: usize, from: Option<u8>, after: Option<Record>) -> Option<Edit> {
        let schema = self.schema.clone()?;
        let has_seats = (0..schema.columns.len()).any(|column| cells::is_seat(&schema, column));
        let mut others =
            self.rows.iter().flatten().map(|image| image.record).filter(|row| Some(row.key) != from);
        if after.is_some_and(|new| others.any(|row| row.key == new.key || has_seats && row.seat == new.seat))
        {
            return None;
        }
        let before = from.and_then(|key| self.rows[usize::from(key)].clone());
        for record in before.iter().map(|image| image.record).chain(after) {
            self.locks.extend(
                [Lock::Key(record.key)].into_iter().chain(has_seats.then_some(Lock::Seat(record.seat))),
            );
        }
        from.into_iter().for_each(|key| self.set(entry, key, None));
        let after = after.map(|record| self.put(entry, record, cells::row(&schema, record)));
        // A statement that leaves a row as it was logs nothing.
        let is_same = before.as_ref().map(|image| &image.bytes) == after.as_ref().map(|image| &image.bytes);
        (!is_same).then_some((before, after))
    }

    pub(super) fn execute(&mut self, entry: usize, statement: Statement, version: u32) -> Vec<Edit> {
        let keys = self.rows.len() as u8;
        let mut edits = Vec::new();
        let record =
            |table: &Self, key: u8| table.rows[usize::from(key % keys)].as_ref().map(|image| image.record);
        let mut update = |table: &mut Self, key: u8, change: &dyn Fn(Record) -> Option<Record>| {
            if let Some(row) = record(table, key) {
                edits.extend(table.change(entry, Some(key), change(Record { version, ..row })));
            }
        };
        match statement {
            Statement::Insert(key, seat) => {
                // So a table with no key gets rows that equal others.
                let is_keyless = self.schema.as_ref().is_some_and(|schema| schema.is_keyless());
                let version = if is_keyless { u32::from(seat % 3) } else { version };
                let record = Record { key: key % keys, upper: false, seat: seat % SPARE_SEAT, version };
                return self.change(entry, None, Some(record)).into_iter().collect();
            }
            Statement::Update(key, more) => {
                (key % keys..keys).take(1 + usize::from(more)).for_each(|key| update(self, key, &Some))
            }
            Statement::Move(from, to) => {
                update(self, from % keys, &|row| Some(Record { key: to % keys, upper: false, ..row }))
            }
            Statement::ChangeKeyCase(key) => {
                update(self, key % keys, &|row| Some(Record { upper: !row.upper, ..row }))
            }
            Statement::Delete(key) => update(self, key % keys, &|_| None),
            Statement::Purge(..) | Statement::Orphan(_) | Statement::DeleteJoined(_) => {
                unreachable!("these are run as deletes")
            }
            Statement::Swap(a, b) => {
                if let Some((a, b)) = record(self, a).zip(record(self, b)).filter(|(a, b)| a.key != b.key) {
                    for (key, seat) in [(a.key, SPARE_SEAT), (b.key, a.seat), (a.key, b.seat)] {
                        update(self, key, &|row| Some(Record { seat, ..row }));
                    }
                }
            }
        }
        edits
    }
}
