//! Tables with their whole history. A transaction is *logged* at one time and *visible* at a later one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use plimsoll_engine::{Position, Row, Table};

use super::cells::{self, Record};
use crate::plan::{KEYS_MAX, Setup, Statement};

/// A seat that no row keeps.
const SPARE_SEAT: u8 = 2 * KEYS_MAX;

/// Names an image within its table. Equal images have the same name.
pub(crate) type ImageId = usize;

#[derive(Debug)]
pub(crate) struct Image {
    pub(crate) record: Record,
    pub(crate) bytes: Arc<[u8]>,
    /// The cells of its key.
    pub(crate) identity: Vec<u8>,
}

/// A row's image before and after a change.
pub(crate) type Edit = (Option<ImageId>, Option<ImageId>);

#[derive(Debug)]
pub(crate) enum EntryKind {
    /// Each statement's table and changes.
    Transaction(Vec<(usize, Vec<Edit>)>),
    Alter(usize),
    /// The start of a file.
    Rotation,
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) kind: EntryKind,
    pub(crate) end: Position,
    pub(crate) visible_at: SystemTime,
}

#[derive(Debug)]
pub(crate) struct TableData {
    pub(crate) schema: Arc<Table>,
    pub(crate) name: String,
    pub(crate) has_seats: bool,
    pub(crate) images: Vec<Image>,
    ids: BTreeMap<Arc<[u8]>, ImageId>,
    /// For each key, the entries that changed it and what they left.
    pub(crate) versions: Vec<Vec<(usize, Option<ImageId>)>>,
    /// The entries that changed the schema.
    pub(crate) alters: Vec<usize>,
    /// The rows after the last entry.
    rows: Vec<Option<Record>>,
}

impl TableData {
    pub(crate) fn find(&self, row: &[u8]) -> Option<ImageId> {
        self.ids.get(row).copied()
    }

    /// The place in the index of the key with these cells.
    pub(crate) fn place(&self, identity: &[u8]) -> usize {
        let image = self.images.iter().find(|image| image.identity == identity);
        image.expect("the engine asks only about keys that it was given").record.key.into()
    }

    /// The key's row by the last of the entries that `counts` accepts.
    pub(crate) fn row_by(&self, key: usize, counts: impl Fn(usize) -> bool) -> Option<ImageId> {
        self.versions[key].iter().rev().find(|(entry, _)| counts(*entry))?.1
    }

    /// The schema by the entries that `counts` accepts. Each change adds a hidden column.
    pub(crate) fn schema_by(&self, counts: impl Fn(usize) -> bool) -> Arc<Table> {
        let mut schema = Arc::clone(&self.schema);
        self.alters
            .iter()
            .filter(|entry| counts(**entry))
            .for_each(|_| Arc::make_mut(&mut schema).hidden_columns += 1);
        schema
    }

    fn intern(&mut self, record: Record) -> ImageId {
        let bytes: Arc<[u8]> = cells::row(&self.schema, record).into();
        *self.ids.entry(Arc::clone(&bytes)).or_insert_with(|| {
            let mut identity = Vec::new();
            Row::from_bytes(&bytes)
                .expect("it was just written")
                .project(&self.schema.key.columns, &mut identity);
            self.images.push(Image { record, bytes, identity });
            self.images.len() - 1
        })
    }

    /// Replaces the row at `from`, if any, by `after`, if any, unless that breaks an index.
    fn change(&mut self, entry: usize, from: Option<u8>, after: Option<Record>) -> Option<Edit> {
        let mut others = self.rows.iter().flatten().filter(|row| Some(row.key) != from);
        if after
            .is_some_and(|new| others.any(|row| row.key == new.key || self.has_seats && row.seat == new.seat))
        {
            return None;
        }
        let edit =
            (from.and_then(|key| self.row_by(key.into(), |_| true)), after.map(|record| self.intern(record)));
        let writes =
            from.map(|key| (key, None, None)).into_iter().chain(after.map(|new| (new.key, after, edit.1)));
        for (key, record, image) in writes {
            self.rows[usize::from(key)] = record;
            self.versions[usize::from(key)].push((entry, image));
        }
        // A statement that leaves a row as it was logs nothing.
        Some(edit).filter(|(before, after)| before != after)
    }

    fn execute(&mut self, entry: usize, statement: Statement, version: u32) -> Vec<Edit> {
        let keys = self.rows.len() as u8;
        let mut edits = Vec::new();
        let mut update = |table: &mut Self, key: u8, change: &dyn Fn(Record) -> Option<Record>| {
            if let Some(row) = table.rows[usize::from(key)] {
                edits.extend(table.change(entry, Some(key), change(Record { version, ..row })));
            }
        };
        match statement {
            Statement::Insert(key, seat) => {
                let record = Record { key: key % keys, upper: false, seat: seat % SPARE_SEAT, version };
                return self.change(entry, None, Some(record)).into_iter().collect();
            }
            Statement::Update(key, more) => {
                (key % keys..keys).take(1 + usize::from(more)).for_each(|key| update(self, key, &Some))
            }
            Statement::Move(from, to) => {
                update(self, from % keys, &|row| Some(Record { key: to % keys, upper: false, ..row }))
            }
            Statement::Respell(key) => {
                update(self, key % keys, &|row| Some(Record { upper: !row.upper, ..row }))
            }
            Statement::Delete(key) => update(self, key % keys, &|_| None),
            Statement::Swap(a, b) => {
                let [a, b] = [a, b].map(|key| self.rows[usize::from(key % keys)]);
                if let Some((a, b)) = a.zip(b).filter(|(a, b)| a.key != b.key) {
                    for (key, seat) in [(a.key, SPARE_SEAT), (b.key, a.seat), (a.key, b.seat)] {
                        update(self, key, &|row| Some(Record { seat, ..row }));
                    }
                }
            }
        }
        edits
    }
}

#[derive(Debug)]
pub(crate) struct Database {
    pub(crate) tables: Vec<TableData>,
    /// The binlog. The first entry stands for the rows that were there before it.
    pub(crate) log: Vec<Entry>,
    /// Files before this one are purged.
    pub(crate) first_file: u32,
    pub(super) gtids: bool,
    pub(super) unordered: bool,
    statements: u32,
}

impl Database {
    /// With no `schemas`, the tables are the default ones.
    pub(super) fn new(setup: &Setup, schemas: &[Arc<Table>]) -> Self {
        let count = if schemas.is_empty() { setup.tables.len() } else { schemas.len() };
        let tables = setup.tables.iter().cycle().take(count).enumerate().map(|(number, own)| {
            let schema =
                schemas.get(number).cloned().unwrap_or_else(|| cells::default_table(number, own.text_key));
            let mut table = TableData {
                name: schema.name.to_string(),
                has_seats: (0..schema.columns.len()).any(|column| cells::is_seat(&schema, column)),
                images: Vec::new(),
                ids: BTreeMap::new(),
                versions: vec![Vec::new(); own.keys.into()],
                alters: Vec::new(),
                rows: vec![None; own.keys.into()],
                schema,
            };
            for key in (0..own.keys).filter(|key| key % 4 < own.filled) {
                table.change(0, None, Some(Record { key, upper: key % 2 == 1, seat: key, version: 0 }));
            }
            table
        });
        let start =
            Entry { kind: EntryKind::Rotation, end: Position::new(1, 4), visible_at: SystemTime::UNIX_EPOCH };
        Self {
            tables: tables.collect(),
            log: vec![start],
            first_file: 1,
            gtids: setup.gtids,
            unordered: setup.unordered,
            statements: 0,
        }
    }

    pub(crate) fn end(&self) -> Position {
        self.log[self.log.len() - 1].end
    }

    /// The entry that ends at `position`.
    pub(crate) fn entry_at(&self, position: Position) -> Option<usize> {
        self.log.binary_search_by_key(&position, |entry| entry.end).ok()
    }

    pub(super) fn write(&mut self, statements: &[(u8, Statement)], mut visible_at: SystemTime) {
        let (entry, mut changes) = (self.log.len(), Vec::new());
        for &(table, statement) in statements {
            let number = usize::from(table) % self.tables.len();
            self.statements += 1;
            let table = &mut self.tables[number];
            let edits = table.execute(entry, statement, self.statements);
            // Row locks make two writers of one key visible in the order in which they were logged.
            for image in edits.iter().flat_map(|&(before, after)| before.into_iter().chain(after)) {
                let earlier = table.versions[usize::from(table.images[image].record.key)]
                    .iter()
                    .rev()
                    .find(|(by, _)| *by < entry);
                visible_at = visible_at.max(earlier.map_or(visible_at, |(by, _)| self.log[*by].visible_at));
            }
            changes.extend((!edits.is_empty()).then_some((number, edits)));
        }
        self.append(EntryKind::Transaction(changes), visible_at);
    }

    pub(super) fn alter(&mut self, table: u8, now: SystemTime) {
        let table = usize::from(table) % self.tables.len();
        self.tables[table].alters.push(self.log.len());
        self.append(EntryKind::Alter(table), now + Duration::from_millis(8));
    }

    pub(super) fn rotate(&mut self) {
        let end = Position::new(self.end().file + 1, 4);
        self.log.push(Entry { kind: EntryKind::Rotation, end, visible_at: SystemTime::UNIX_EPOCH });
    }

    fn append(&mut self, kind: EntryKind, own: SystemTime) {
        let before = self.log.iter().rev().find(|entry| !matches!(entry.kind, EntryKind::Rotation));
        let visible_at = before.filter(|_| !self.unordered).map_or(own, |before| own.max(before.visible_at));
        let end = self.end();
        self.log.push(Entry { kind, end: Position::new(end.file, end.offset + 10), visible_at });
    }
}
