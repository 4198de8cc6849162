//! One table's kept rows, and its indexes by foreign key.
//!
//! | Key, after the generation | Value |
//! |---|---|
//! | 0 and a row's identity: its key, or the whole row if the table has none | The shape that the row has, and the row; or how many there are of it |
//! | An index's number, a match key and a row's identity | Nothing |
//! | A [`Note`], a foreign key's number and a match key | The pass of the fill that made it, or the end of the transaction |

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::graph::is_integer;
use super::ledger::{self, Ledger, damaged};
use super::matching::{Matcher, Unmatched, cell, push_cell};
use crate::source::{Changes, ChangesWriter, KeyRange, Record, RowWriter};
use crate::{Filling, Op, Reshape, Result, Row, Table, TableName, Value};

const RECORDS: &str = "table ";
const ROWS: u8 = 0;
/// What the keys of a generation begin with, and the number after that.
const HEAD_BYTES: usize = 10;
const SHAPE_BYTES: usize = 4;
/// What [`Changes`] take for a read row beside its bytes.
const CHANGE_BYTES: usize = 5;

/// What is noted about a value. The numbers are above those of any index.
#[derive(Clone, Copy, Debug)]
pub(super) enum Note {
    /// A cascade has reached the rows that refer to it, and may have [overtaken](super::overtaken) a change in its transaction.
    Cascaded = 252,
    /// The parent that has it was forgotten.
    ForgottenParent = 253,
    /// Rows that were never read may have moved to it.
    Moved = 254,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct KeptTable {
    pub(super) generation: u64,
    pub(super) schema: Arc<Table>,
    /// The changes of shape in this generation, through which a row is taken as it is read.
    reshapes: Vec<Reshape>,
    /// The columns of each index. One that has been given up has none.
    indexes: Vec<Vec<usize>>,
    /// For a table that is not delivered, the only columns that are kept. The others are NULL.
    only: Option<Vec<usize>>,
    /// Whether it has changed shape in this run.
    #[serde(skip)]
    is_reshaped: bool,
}

/// How much a page may hold.
#[derive(Clone, Copy, Debug)]
pub(super) struct PageSize {
    pub(super) rows: usize,
    pub(super) size_bytes: usize,
}

/// The rows that have a match key in some columns, or with no columns all rows, a page at a time.
#[derive(Clone, Debug, Default)]
pub(super) struct Search {
    columns: Vec<usize>,
    matched: Vec<u8>,
    /// The first key that is yet to be read.
    from: Vec<u8>,
    is_at_end: bool,
    /// Whether the index has named a row that is not there.
    is_dangling: bool,
    /// Rows that have been read, each with how many of it are yet to be given.
    found: VecDeque<(Vec<u8>, i64)>,
}

impl Search {
    pub(super) fn new(columns: &[usize], matched: Vec<u8>) -> Self {
        Self { columns: columns.to_vec(), matched, ..Self::default() }
    }

    pub(super) fn is_done(&self) -> bool {
        self.is_at_end && self.found.is_empty()
    }

    /// The next rows, as [`Op::Read`] changes. One whose count is below 0 comes once.
    pub(super) fn next(&mut self, table: &KeptTable, ledger: &mut Ledger, size: PageSize) -> Result<Changes> {
        if self.found.is_empty() && !self.is_at_end {
            self.read(table, ledger, size)?;
        }
        let mut page = ChangesWriter::default();
        while let Some((row, count)) =
            self.found.front_mut().filter(|_| size.has_room(page.count(), page.size_bytes()))
        {
            page.push(Record { op: Op::Read, before: None, after: Some(Row(row)) });
            *count -= 1;
            if *count <= 0 {
                self.found.pop_front();
            }
        }
        Ok(page.finish())
    }

    /// Whether the rows of the last page have its match key. A change that was not checked leaves the index wrong if the row
    /// before it was.
    pub(super) fn has_matched(
        &self,
        schema: &Table,
        matcher: &Matcher<'_>,
        page: &Changes,
    ) -> Result<bool, Unmatched> {
        let rows = || page.iter().filter_map(|record| record.after);
        let mut key = Vec::new();
        matcher.check(schema, self.columns.iter().copied(), rows).map_or(Ok(()), Err)?;
        let matches = |row| {
            key.clear();
            matcher.push(schema, &self.columns, row, &mut key) && key == self.matched
        };
        Ok(!self.is_dangling && rows().all(matches))
    }

    /// Reads no more than a page takes, so that no row of a table with a key is left over to go stale.
    fn read(&mut self, table: &KeptTable, ledger: &mut Ledger, size: PageSize) -> Result<()> {
        let prefix = table.search_prefix(&self.columns, &self.matched);
        let mut entries = Vec::new();
        let mut size_bytes = 0;
        self.is_at_end = true;
        ledger.scan(&prefix, &self.from, |key, value| {
            self.is_at_end = size.has_room(entries.len(), size_bytes);
            size_bytes += value.len();
            entries.extend(self.is_at_end.then(|| (key.to_vec(), value.to_vec())));
            self.is_at_end
        })?;
        size_bytes = 0;
        for (key, mut value) in entries {
            if !size.has_room(self.found.len(), size_bytes) {
                self.is_at_end = false;
                break;
            }
            let is_indexed = prefix[HEAD_BYTES - 1] != ROWS;
            let identity = &key[if is_indexed { prefix.len() } else { HEAD_BYTES }..];
            if is_indexed {
                let Some(row) = ledger.get(&[&table.head(ROWS), identity].concat())? else {
                    self.is_dangling = true;
                    self.is_at_end = true;
                    break;
                };
                value = row;
            }
            let (row, count) = match table.schema.is_keyless() {
                true => (identity.to_vec(), count(&value)?),
                false => (table.unpack(&value)?.into(), 1),
            };
            size_bytes += CHANGE_BYTES + row.len();
            self.found.push_back((row, count));
            self.from = key;
            self.from.push(0);
        }
        Ok(())
    }
}

impl PageSize {
    pub(super) fn has_room(self, rows: usize, size_bytes: usize) -> bool {
        rows < self.rows && size_bytes < self.size_bytes
    }
}

fn record_name(name: &TableName) -> String {
    format!("{RECORDS}{:?}", (&name.database, &name.table))
}

pub(super) fn count(value: &[u8]) -> Result<i64> {
    value.try_into().map(i64::from_le_bytes).map_err(|_| damaged())
}

/// What `push` makes of a row, if there is one and it makes anything.
fn encode<'a, 'r>(
    row: Option<Row<'r>>,
    room: &'a mut Vec<u8>,
    push: impl FnOnce(Row<'r>, &mut Vec<u8>),
) -> Option<&'a [u8]> {
    room.clear();
    push(row?, room);
    (!room.is_empty()).then_some(room)
}

impl KeptTable {
    pub(super) fn load_all(ledger: &mut Ledger) -> Result<Vec<Self>> {
        ledger.records(RECORDS)
    }

    /// An empty one that can be searched by each of `searched`.
    pub(super) fn create(
        ledger: &mut Ledger,
        schema: &Arc<Table>,
        searched: Vec<Vec<usize>>,
        only: Option<Vec<usize>>,
    ) -> Result<Self> {
        let generation = ledger.new_generation();
        let schema = Arc::clone(schema);
        let mut table =
            Self { generation, schema, reshapes: Vec::new(), indexes: Vec::new(), only, is_reshaped: false };
        for columns in searched {
            if table.index(&columns).is_none() {
                table.indexes.push(columns);
            }
        }
        table.save(ledger).map(|()| table)
    }

    fn save(&self, ledger: &mut Ledger) -> Result<()> {
        ledger.set_record(&record_name(&self.schema.name), Some(self))
    }

    pub(super) fn discard(self, ledger: &mut Ledger) -> Result<()> {
        ledger.retire(self.generation);
        ledger.set_record(&record_name(&self.schema.name), None::<&Self>)
    }

    /// Whether it has what [`create`](Self::create) would give it.
    pub(super) fn serves(&self, schema: &Table, searched: &[Vec<usize>], only: Option<&[usize]>) -> bool {
        let has_columns =
            |own: &Vec<usize>| only.is_some_and(|only| only.iter().all(|column| own.contains(column)));
        self.schema.looks_like(schema)
            && searched.iter().all(|columns| self.index(columns).is_some())
            && self.only.as_ref().is_none_or(has_columns)
    }

    /// Brings it into a new shape, and returns whether that could be done.
    pub(super) fn reshape(&mut self, ledger: &mut Ledger, reshape: &Reshape) -> Result<bool> {
        let (before, after) = (reshape.before(), reshape.after());
        // The rows of a table with no key are their own identities.
        if !reshape.keeps_rows() && after.is_keyless() {
            return Ok(false);
        }
        let moved = |old: &usize| reshape.columns().position(|column| column == Filling::Was(*old));
        let is_alike = |old: &usize| {
            moved(old).filter(|&new| before.columns[*old].collation == after.columns[new].collation)
        };
        for index in &mut self.indexes {
            *index = index.iter().map(is_alike).collect::<Option<_>>().unwrap_or_default();
        }
        self.only.iter_mut().for_each(|only| *only = only.iter().filter_map(moved).collect());
        self.reshapes.extend((!reshape.keeps_rows()).then(|| reshape.clone()));
        self.schema = Arc::clone(after);
        self.is_reshaped = true;
        self.save(ledger).map(|()| true)
    }

    /// The columns that must be [checked](Matcher::check) before its rows are changed.
    pub(super) fn indexed(&self) -> impl Iterator<Item = usize> {
        self.indexes.iter().flatten().copied()
    }

    /// The changes without the values that are not kept.
    pub(super) fn narrow(&self, changes: Changes) -> Changes {
        if self.only.is_none() {
            return changes;
        }
        let mut narrowed = ChangesWriter::default();
        for record in changes.iter() {
            narrowed.start(record.op);
            record.images().for_each(|row| narrowed.raw_image(|out| self.push_narrow(row, out)));
        }
        narrowed.finish()
    }

    fn push_narrow(&self, row: Row<'_>, out: &mut Vec<u8>) {
        for (column, cell) in row.cells().enumerate() {
            match self.only.as_ref().is_none_or(|only| only.contains(&column)) {
                true => out.extend_from_slice(cell),
                false => RowWriter::new(out).push(Value::Null),
            }
        }
    }

    /// The number of the index for these columns. The rows' own order serves for the start of the key, if that is exact.
    fn index(&self, columns: &[usize]) -> Option<u8> {
        let is_exact = columns.iter().all(|&column| self.schema.columns[column].collation.is_none());
        if is_exact && self.schema.key.columns.starts_with(columns) {
            return Some(ROWS);
        }
        self.indexes.iter().zip(1..).find(|(own, _)| *own == columns).map(|(_, number)| number)
    }

    fn push_head(&self, number: u8, out: &mut Vec<u8>) {
        out.push(if number == ROWS { ledger::ROWS } else { ledger::INDEXES });
        out.extend(self.generation.to_be_bytes());
        out.push(number);
    }

    fn head(&self, number: u8) -> Vec<u8> {
        let mut key = Vec::with_capacity(48);
        self.push_head(number, &mut key);
        key
    }

    fn push_identity(&self, row: Row<'_>, out: &mut Vec<u8>) {
        if self.schema.is_keyless() {
            out.extend_from_slice(row.as_bytes());
        }
        self.schema.key.columns.iter().for_each(|&column| push_cell(cell(row, column), out));
    }

    /// Names the row among those of all tables.
    pub(super) fn row_key(&self, row: Row<'_>) -> Vec<u8> {
        let mut key = Vec::with_capacity(48);
        self.push_row_key(row, &mut key);
        key
    }

    fn push_row_key(&self, row: Row<'_>, out: &mut Vec<u8>) {
        self.push_head(ROWS, out);
        self.push_identity(row, out);
    }

    /// Names the rows that have this match key in these columns. It differs from any row's name.
    pub(super) fn value_key(&self, columns: &[usize], matched: &[u8]) -> Vec<u8> {
        let mut key = self.head(u8::MAX);
        key.extend([self.index(columns).expect("it can be searched by them")].iter().chain(matched));
        key
    }

    /// The start of every [`row_key`](Self::row_key).
    pub(super) fn row_prefix(&self) -> Vec<u8> {
        self.head(ROWS)
    }

    fn push_value(&self, row: Row<'_>, out: &mut Vec<u8>) {
        out.extend((self.reshapes.len() as u32).to_le_bytes());
        out.extend_from_slice(row.as_bytes());
    }

    fn unpack<'a>(&self, value: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        let (shape, row) = value.split_first_chunk::<SHAPE_BYTES>().ok_or_else(damaged)?;
        let later = self.reshapes.get(u32::from_le_bytes(*shape) as usize..).ok_or_else(damaged)?;
        if later.is_empty() {
            return Ok(row.into());
        }
        let mut row = row.to_vec();
        for reshape in later {
            reshape.apply(Row(&std::mem::take(&mut row)), &mut row);
        }
        if self.only.is_some() {
            self.push_narrow(Row(&std::mem::take(&mut row)), &mut row);
        }
        Ok(row.into())
    }

    /// The rows of `range`, unless they do not fit a page, or are not kept in the index's order.
    pub(super) fn range(
        &self,
        ledger: &mut Ledger,
        range: &KeyRange,
        size: PageSize,
    ) -> Result<Option<Changes>> {
        let Table { key, columns, .. } = &*self.schema;
        if !key.descending.is_empty() || !key.columns.iter().all(|&column| is_integer(&columns[column])) {
            return Ok(None);
        }
        let [from, to] = [&range.from, &range.to].map(|end| {
            let mut key = self.head(ROWS);
            Row(&end.as_ref()?.key).cells().for_each(|cell| push_cell(cell, &mut key));
            Some(key)
        });
        let mut page = Ok(Some(ChangesWriter::default()));
        ledger.scan(&self.head(ROWS), &from.unwrap_or_default(), |key, value| {
            let Ok(Some(rows)) = &mut page else { return false };
            if to.as_deref().is_some_and(|to| key >= to) {
                return false;
            }
            match self.unpack(value) {
                _ if !size.has_room(rows.count(), rows.size_bytes()) => page = Ok(None),
                Ok(row) => rows.push(Record { op: Op::Read, before: None, after: Some(Row(&row)) }),
                Err(error) => page = Err(error),
            }
            true
        })?;
        Ok(page?.map(ChangesWriter::finish))
    }

    /// The row with this one's key.
    pub(super) fn get(&self, ledger: &mut Ledger, row: Row<'_>) -> Result<Option<Vec<u8>>> {
        ledger.get(&self.row_key(row))?.map(|value| self.unpack(&value).map(Vec::from)).transpose()
    }

    /// The same, or if the table has no key, this row if it has any such.
    pub(super) fn held(&self, ledger: &mut Ledger, row: Row<'_>) -> Result<Option<Vec<u8>>> {
        match self.schema.is_keyless() {
            true => Ok(ledger.get(&self.row_key(row))?.map(|_| row.as_bytes().to_vec())),
            false => self.get(ledger, row),
        }
    }

    /// Applies a change, and returns whether it fitted the rows held. In a table with a key, one that does not is not applied.
    pub(super) fn apply(
        &self,
        ledger: &mut Ledger,
        matcher: &Matcher<'_>,
        record: Record<'_>,
    ) -> Result<bool> {
        if self.schema.is_keyless() {
            let had = record.before.map_or(Ok(1), |row| self.add(ledger, matcher, row, -1))?;
            return record.after.map_or(Ok(0), |row| self.add(ledger, matcher, row, 1)).map(|_| had > 0);
        }
        let [old_key, new_key] = [record.before, record.after].map(|row| row.map(|row| self.row_key(row)));
        let old = old_key.as_ref().map_or(Ok(None), |key| ledger.get(key))?;
        let is_moved = new_key.is_some() && new_key != old_key;
        let is_taken =
            new_key.as_ref().filter(|_| is_moved).map_or(Ok(None), |key| ledger.get(key))?.is_some();
        if is_taken
            || old.as_ref().map(|value| self.unpack(value)).transpose()?.as_deref()
                != record.before.map(Row::as_bytes)
        {
            return Ok(false);
        }
        self.replace(ledger, matcher, record, old.as_deref()).map(|()| true)
    }

    /// Whether a before-image can stand for the row held. In the undo log it cannot, if that may go back past a change of shape.
    pub(super) fn can_trust(&self) -> bool {
        !self.schema.is_keyless() && !self.is_reshaped
    }

    /// Applies a change to the entry that is `held`, or else with no look at the rows.
    pub(super) fn replace(
        &self,
        ledger: &mut Ledger,
        matcher: &Matcher<'_>,
        record: Record<'_>,
        held: Option<&[u8]>,
    ) -> Result<()> {
        self.reindex(ledger, matcher, record.before, record.after)?;
        let mut scratch = std::mem::take(&mut ledger.scratch);
        let [old_key, new_key, old, new] = &mut scratch;
        let key = |row, out: &mut _| self.push_row_key(row, out);
        let value = |row, out: &mut _| self.push_value(row, out);
        let old_key = encode(record.before, old_key, key);
        let new_key = encode(record.after, new_key, key);
        let (old, new) =
            (held.or_else(|| encode(record.before, old, value)), encode(record.after, new, value));
        let is_moved = new_key != old_key;
        old_key.filter(|_| is_moved).map_or(Ok(()), |key| ledger.set(key, old, None))?;
        new_key.map_or(Ok(()), |key| ledger.set(key, old.filter(|_| !is_moved), new))?;
        ledger.scratch = scratch;
        Ok(())
    }

    /// Applies a change that has not fitted, in place of the rows with its keys. Returns false if they cannot be matched.
    pub(super) fn overwrite(
        &self,
        ledger: &mut Ledger,
        matcher: &Matcher<'_>,
        record: Record<'_>,
    ) -> Result<bool> {
        if self.schema.is_keyless() {
            return record.before.map_or(Ok(0), |row| self.add(ledger, matcher, row, 1)).map(|_| true);
        }
        for image in record.images() {
            let Some(held) = self.get(ledger, image)? else { continue };
            if matcher.check(&self.schema, self.indexed(), || [Row(&held)].into_iter()).is_some() {
                return Ok(false);
            }
            self.apply(ledger, matcher, Record { op: Op::Delete, before: Some(Row(&held)), after: None })?;
        }
        record.after.map_or(Ok(true), |_| {
            self.apply(ledger, matcher, Record { op: Op::Insert, before: None, ..record })
        })
    }

    /// Changes how many of `row` a table with no key has, and returns how many it had. During a fill that may be below 0.
    pub(super) fn add(
        &self,
        ledger: &mut Ledger,
        matcher: &Matcher<'_>,
        row: Row<'_>,
        by: i64,
    ) -> Result<i64> {
        let key = self.row_key(row);
        let old = ledger.get(&key)?;
        let had = old.as_deref().map_or(Ok(0), count)?;
        let has = had + by;
        self.reindex(ledger, matcher, (had != 0).then_some(row), (has != 0).then_some(row))?;
        ledger.set(&key, old.as_deref(), (has != 0).then_some(&has.to_le_bytes())).map(|()| had)
    }

    /// Adds rows to a table with a key that has none with their keys.
    pub(super) fn add_all<'a>(
        &self,
        ledger: &mut Ledger,
        matcher: &Matcher<'_>,
        rows: impl Iterator<Item = Row<'a>>,
    ) -> Result<()> {
        let mut inserts = rows.map(|row| Record { op: Op::Insert, before: None, after: Some(row) });
        inserts.try_for_each(|record| self.replace(ledger, matcher, record, None))
    }

    fn reindex(
        &self,
        ledger: &mut Ledger,
        matcher: &Matcher<'_>,
        before: Option<Row<'_>>,
        after: Option<Row<'_>>,
    ) -> Result<()> {
        let mut scratch = std::mem::take(&mut ledger.scratch);
        for (columns, number) in self.indexes.iter().zip(1..).filter(|(columns, _)| !columns.is_empty()) {
            let key = |row, out: &mut Vec<u8>| {
                self.push_head(number, out);
                match matcher.push(&self.schema, columns, row, out) {
                    true => self.push_identity(row, out),
                    false => out.clear(),
                }
            };
            let [old, new, ..] = &mut scratch;
            let (old, new) = (encode(before, old, key), encode(after, new, key));
            if old != new {
                old.map_or(Ok(()), |key| ledger.set(key, Some(&[]), None))?;
                new.map_or(Ok(()), |key| ledger.set(key, None, Some(&[])))?;
            }
        }
        ledger.scratch = scratch;
        Ok(())
    }

    /// Whether any row has this match key in these columns.
    pub(super) fn has(&self, ledger: &mut Ledger, columns: &[usize], matched: &[u8]) -> Result<bool> {
        let prefix = self.search_prefix(columns, matched);
        let mut is_found = false;
        ledger.scan(&prefix, &[], |_, _| std::mem::replace(&mut is_found, true)).map(|()| is_found)
    }

    fn search_prefix(&self, columns: &[usize], matched: &[u8]) -> Vec<u8> {
        let mut prefix = self.head(self.index(columns).expect("it can be searched by them"));
        prefix.extend_from_slice(matched);
        prefix
    }

    /// The key of a note about the rows that refer to this value by the table's foreign key with this number.
    pub(super) fn note_key(&self, kind: Note, key: usize, matched: &[u8]) -> Vec<u8> {
        [&self.head(kind as u8)[..], &(key as u32).to_be_bytes(), matched].concat()
    }
}
