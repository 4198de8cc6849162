//! Folds a run of changes into the rows to delete and the rows to insert.

use std::collections::HashMap;
use std::sync::Arc;

use plimsoll_engine::{Change, Row, Table, TableName};

const FULL_BYTES: usize = 4 << 20;
/// About what an entry takes beside its rows.
const ENTRY_BYTES: usize = 128;

/// The net effect of a run of changes, for a backend that writes many rows with one statement.
///
/// Delete first, in every table, and then insert. What is left after the deletes is a part of the state after the run, and so is each
/// step from there. The source's unique indexes held in that state, so the sink's hold throughout.
#[derive(Debug, Default)]
pub struct Net {
    tables: Vec<NetTable>,
    positions: HashMap<TableName, usize>,
    size_bytes: usize,
}

/// One table's part of a [`Net`].
#[derive(Debug)]
pub struct NetTable {
    table: Arc<Table>,
    /// In the order of their first changes, which for new rows is mostly that of the key.
    entries: Vec<Entry>,
    /// By key, or with none by the whole row.
    positions: HashMap<Vec<u8>, usize>,
}

#[derive(Debug)]
struct Entry {
    before: Option<Vec<u8>>,
    after: Option<Vec<u8>>,
    /// With no key: how many more rows equal `after` than did.
    gain: i64,
}

impl Net {
    /// Whether it has had no changes.
    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    /// Whether it should be written before it takes more.
    pub fn is_full(&self) -> bool {
        self.size_bytes >= FULL_BYTES
    }

    /// Takes a change. Its table must have the same shape as at its earlier ones.
    pub fn add(&mut self, Change { table, before, after, .. }: Change<'_>) {
        let position = self.positions.get(&table.name).copied().unwrap_or_else(|| {
            self.positions.insert(table.name.clone(), self.tables.len());
            self.tables.push(NetTable {
                table: Arc::clone(table),
                entries: Vec::new(),
                positions: HashMap::new(),
            });
            self.tables.len() - 1
        });
        let (net, own) = (&mut self.tables[position], |row: Row<'_>| row.as_bytes().to_vec());
        self.size_bytes +=
            before.iter().chain(&after).map(|row| ENTRY_BYTES + row.as_bytes().len()).sum::<usize>();
        if table.is_keyless() {
            for (row, gain) in before.map(|row| (row, -1)).into_iter().chain(after.map(|row| (row, 1))) {
                net.entry(own(row), || Entry { before: None, after: Some(own(row)), gain: 0 }).gain += gain;
            }
            return;
        }
        let mut key = Vec::new();
        before.or(after).expect("a change has an image").project(&table.key.columns, &mut key);
        net.entry(key, || Entry { before: before.map(own), after: None, gain: 0 }).after = after.map(own);
    }

    /// Its tables, in the order of their first changes.
    pub fn tables(&self) -> &[NetTable] {
        &self.tables
    }
}

impl NetTable {
    /// The table.
    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    /// The rows to delete, each with how many of it. That is 1 in a table with a key. A row that ends as it began is left out,
    /// unless it is to be `rewritten`, as in a repair.
    pub fn deleted(&self, rewritten: bool) -> impl Iterator<Item = (Row<'_>, u64)> {
        self.entries.iter().filter_map(move |entry| match entry.gain {
            ..0 => Some((row(entry.after.as_ref()?), entry.gain.unsigned_abs())),
            _ => Some((row(entry.before.as_ref().filter(|_| rewritten || entry.before != entry.after)?), 1)),
        })
    }

    /// The rows to insert, likewise.
    pub fn inserted(&self, rewritten: bool) -> impl Iterator<Item = Row<'_>> {
        let count = move |entry: &Entry| match self.table.is_keyless() {
            true => entry.gain.max(0) as usize,
            false => usize::from(rewritten || entry.before != entry.after),
        };
        let rows = self.entries.iter().flat_map(move |entry| std::iter::repeat_n(&entry.after, count(entry)));
        rows.flatten().map(|bytes| row(bytes))
    }

    fn entry(&mut self, identity: Vec<u8>, first: impl FnOnce() -> Entry) -> &mut Entry {
        let position = *self.positions.entry(identity).or_insert_with(|| {
            self.entries.push(first());
            self.entries.len() - 1
        });
        &mut self.entries[position]
    }
}

fn row(bytes: &[u8]) -> Row<'_> {
    Row::from_bytes(bytes).expect("it was a row")
}
