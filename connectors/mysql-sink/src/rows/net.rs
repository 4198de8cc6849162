//! Nets a run of changes into the rows that go and the rows that come.
//!
//! All that go are deleted first, in every table. What is left is a part of the state after the run, and so is each step
//! from there. The source's unique indexes held in that state, so the sink's hold throughout, under any collation or prefix.

use std::collections::HashMap;
use std::sync::Arc;

use plimsoll_engine::{Change, Result, Row, TableName};

use super::{Statement, Verb, Writer};

const FULL_BYTES: usize = 4 << 20;
/// About what an entry takes beside its rows.
const ENTRY_BYTES: usize = 128;

#[derive(Debug, Default)]
pub(crate) struct Net {
    tables: Vec<Changed>,
    places: HashMap<TableName, usize>,
    size_bytes: usize,
}

#[derive(Debug)]
struct Changed {
    writer: Arc<Writer>,
    /// In the order of their first changes, which for new rows is mostly that of the key.
    entries: Vec<Entry>,
    /// By key, or with none by the whole row.
    places: HashMap<Vec<u8>, usize>,
}

#[derive(Debug)]
struct Entry {
    before: Option<Vec<u8>>,
    after: Option<Vec<u8>>,
    /// With no key: how many more rows equal `after` than did.
    gain: i64,
}

impl Net {
    pub(crate) fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.size_bytes >= FULL_BYTES
    }

    pub(crate) fn add(&mut self, writer: &Arc<Writer>, Change { before, after, .. }: Change<'_>) {
        let table = &writer.table;
        let place = self.places.get(&table.name).copied().unwrap_or_else(|| {
            self.places.insert(table.name.clone(), self.tables.len());
            self.tables.push(Changed {
                writer: Arc::clone(writer),
                entries: Vec::new(),
                places: HashMap::new(),
            });
            self.tables.len() - 1
        });
        let (changed, own) = (&mut self.tables[place], |row: Row<'_>| row.as_bytes().to_vec());
        self.size_bytes +=
            before.iter().chain(&after).map(|row| ENTRY_BYTES + row.as_bytes().len()).sum::<usize>();
        if table.is_keyless() {
            for (row, gain) in before.map(|row| (row, -1)).into_iter().chain(after.map(|row| (row, 1))) {
                changed.entry(own(row), || Entry { before: None, after: Some(own(row)), gain: 0 }).gain +=
                    gain;
            }
            return;
        }
        let mut key = Vec::new();
        before.or(after).expect("a change has an image").project(&table.key.columns, &mut key);
        changed.entry(key, || Entry { before: before.map(own), after: None, gain: 0 }).after = after.map(own);
    }

    /// The statements, in the order in which they must run.
    pub(crate) fn into_statements(self) -> Result<Vec<Statement>> {
        let mut statements = Vec::new();
        for Changed { writer, entries, .. } in &self.tables {
            let gone =
                entries.iter().filter(|entry| entry.is_due(writer)).filter_map(|entry| entry.before.as_ref());
            gather(writer, Verb::Delete, gone, &mut statements)?;
            for entry in entries.iter().filter(|entry| entry.gain < 0) {
                gather(
                    writer,
                    Verb::DeleteEqual(entry.gain.unsigned_abs()),
                    entry.after.iter(),
                    &mut statements,
                )?;
            }
        }
        for Changed { writer, entries, .. } in &self.tables {
            let count = |entry: &Entry| match writer.table.is_keyless() {
                true => entry.gain.max(0) as usize,
                false => usize::from(entry.is_due(writer)),
            };
            let new =
                entries.iter().flat_map(|entry| std::iter::repeat_n(&entry.after, count(entry)).flatten());
            gather(writer, Verb::Insert, new, &mut statements)?;
        }
        Ok(statements)
    }
}

impl Entry {
    /// In a repair, the sink may have deleted the row that it is taken to hold.
    fn is_due(&self, writer: &Writer) -> bool {
        self.before != self.after || writer.is_repairing
    }
}

impl Changed {
    fn entry(&mut self, identity: Vec<u8>, first: impl FnOnce() -> Entry) -> &mut Entry {
        let place = *self.places.entry(identity).or_insert_with(|| {
            self.entries.push(first());
            self.entries.len() - 1
        });
        &mut self.entries[place]
    }
}

fn gather<'a>(
    writer: &Arc<Writer>,
    verb: Verb,
    rows: impl Iterator<Item = &'a Vec<u8>>,
    statements: &mut Vec<Statement>,
) -> Result<()> {
    let mut open = None;
    for row in rows {
        let statement = open.get_or_insert_with(|| Statement::new(writer, verb));
        statements.extend(statement.push(Row::from_bytes(row).expect("it was a row"))?);
    }
    statements.extend(open);
    Ok(())
}
