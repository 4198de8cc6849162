//! Folds a run of changes into the rows to delete and the rows to insert.

use std::collections::HashMap;
use std::sync::Arc;

use plimsoll_engine::{Change, OwnedRow, Row, Table, TableName};

const FULL_BYTES: usize = 4 << 20;
/// About what an entry takes beside its rows.
const ENTRY_BYTES: usize = 128;

/// The net effect of a run of changes, for a backend that writes many rows with one statement.
///
/// Apply the deletes of every table first, and then the inserts. From the last delete on, the sink has only rows that the source
/// had after these changes. So no insert breaks a unique index that the source has too.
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
    is_repairing: bool,
    /// In the order of their first changes, which for new rows is mostly that of the key.
    entries: Vec<Entry>,
    /// Each row's index in `entries`, by its key, or by the whole row if the table has no key.
    positions: HashMap<Vec<u8>, usize>,
}

#[derive(Debug)]
struct Entry {
    before: Option<OwnedRow>,
    after: Option<OwnedRow>,
    /// In a table with no key: how many rows equal to `after` were added, or removed if it is negative.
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

    /// Takes a change, and whether its table [is being repaired](super::Rows::is_repairing). That table must have the same shape
    /// as at its earlier changes.
    pub fn add(&mut self, Change { table, before, after, .. }: Change<'_>, is_repairing: bool) {
        let position = self.positions.get(&table.name).copied().unwrap_or_else(|| {
            self.positions.insert(table.name.clone(), self.tables.len());
            let table = Arc::clone(table);
            self.tables.push(NetTable {
                table,
                is_repairing,
                entries: Vec::new(),
                positions: HashMap::new(),
            });
            self.tables.len() - 1
        });
        let net = &mut self.tables[position];
        self.size_bytes +=
            before.iter().chain(&after).map(|row| ENTRY_BYTES + row.as_bytes().len()).sum::<usize>();
        if table.is_keyless() {
            for (row, gain) in before.map(|row| (row, -1)).into_iter().chain(after.map(|row| (row, 1))) {
                let first = || Entry { before: None, after: Some(row.into()), gain: 0 };
                net.entry(row.as_bytes().to_vec(), first).gain += gain;
            }
            return;
        }
        let mut key = Vec::new();
        before.or(after).expect("a change has an image").project(&table.key.columns, &mut key);
        let first = || Entry { before: before.map(OwnedRow::from), after: None, gain: 0 };
        net.entry(key, first).after = after.map(OwnedRow::from);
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

    /// Whether it is being repaired.
    pub fn is_repairing(&self) -> bool {
        self.is_repairing
    }

    /// The rows to delete, each with the number of equal rows to delete. That is 1 in a table with a key.
    pub fn deleted(&self) -> impl Iterator<Item = (Row<'_>, u64)> {
        self.written().filter_map(|entry| match entry.gain {
            ..0 => Some((entry.after.as_ref()?.as_row(), entry.gain.unsigned_abs())),
            _ => Some((entry.before.as_ref()?.as_row(), 1)),
        })
    }

    /// The rows to insert.
    pub fn inserted(&self) -> impl Iterator<Item = Row<'_>> {
        let count = |entry: &Entry| if self.table.is_keyless() { entry.gain.max(0) as usize } else { 1 };
        let rows = self.written().flat_map(move |entry| std::iter::repeat_n(&entry.after, count(entry)));
        rows.flatten().map(OwnedRow::as_row)
    }

    /// A row that ends as it began is left out, except during a repair, when the sink may lack it.
    fn written(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| self.is_repairing || entry.before != entry.after)
    }

    fn entry(&mut self, identity: Vec<u8>, first: impl FnOnce() -> Entry) -> &mut Entry {
        let position = *self.positions.entry(identity).or_insert_with(|| {
            self.entries.push(first());
            self.entries.len() - 1
        });
        &mut self.entries[position]
    }
}
