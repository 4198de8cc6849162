//! What a sink holds of the tables being verified, kept in step with the stream while they are compared.
//!
//! | Table | Key, after the generation | Value |
//! |---|---|---|
//! | with a key | the key's values | the shape in which the row was written, whether it has been seen, and the row |
//! | with none | the row | how many of it are held and have not been seen |
//!
//! The rows that are owed to a table lie in the generation after its own.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use super::Scratch;
use crate::source::{Changes, ChangesWriter};
use crate::{Error, ErrorKind, Reshape, Result, Row, Table, TableName, Value};

const NUMBER_BYTES: usize = 8;
const PAGE_BYTES: usize = 1 << 20;

/// A temporary copy of the rows that a sink holds. [`Sink::read_back`](crate::Sink::read_back) fills it, and the job then compares
/// it with the source.
///
/// A sink that keeps rows calls [`add`](Self::add) for each. One that keeps a log plays it from its start. Tables that are
/// not [wanted](Self::wants) are ignored. The calls may block on a disk.
pub struct Holdings {
    scratch: Box<dyn Scratch>,
    tables: BTreeMap<TableName, Held>,
    generations: u64,
    given_up: BTreeMap<TableName, String>,
    distrusted: BTreeSet<TableName>,
    as_kept: Option<AsKept>,
}

type AsKept = fn(&Table, Row<'_>, &mut Vec<u8>);

struct Held {
    wanted: Arc<Table>,
    /// Emptying a table begins a new one, and leaves the old rows where they are.
    generation: u64,
    /// The changes of shape since then, through which a row is taken as it is read.
    reshapes: Vec<Reshape>,
    /// Where the search for strays, and then for rows that are owed, goes on.
    unseen_from: Option<Vec<u8>>,
    has_owed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Held = 0,
    Owed = 1,
}

struct Kept {
    row: Vec<u8>,
    is_seen: bool,
}

impl Holdings {
    pub(crate) fn new(scratch: Box<dyn Scratch>, tables: impl IntoIterator<Item = Arc<Table>>) -> Self {
        let held = |(wanted, generation): (Arc<Table>, u64)| {
            (
                wanted.name.clone(),
                Held { wanted, generation, reshapes: Vec::new(), unseen_from: None, has_owed: false },
            )
        };
        let tables: BTreeMap<_, _> = tables.into_iter().zip((0..).step_by(2)).map(held).collect();
        Self {
            scratch,
            generations: 2 * tables.len() as u64,
            tables,
            given_up: BTreeMap::new(),
            distrusted: BTreeSet::new(),
            as_kept: None,
        }
    }

    /// The tables that are wanted, in the shapes that they have at the sink's last batch.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.tables.values().map(|held| &held.wanted)
    }

    /// Whether the table with this name is one of those.
    pub fn wants(&self, name: &TableName) -> bool {
        self.tables.contains_key(name)
    }

    /// Says that the sink holds `row`, in place of any with the same key.
    pub fn add(&mut self, table: &Table, row: Row<'_>) -> Result<()> {
        match table.is_keyless() {
            _ if !self.wants(&table.name) => Ok(()),
            true => self.count(table, row, 1).map(drop),
            false => self.put(table, Side::Held, row, false),
        }
    }

    /// The row that was added with this one's key, if any, for a sink in which two rows could have the same.
    pub fn get(&mut self, table: &Table, row: Row<'_>) -> Result<Option<Vec<u8>>> {
        match table.is_keyless() || !self.wants(&table.name) {
            true => Ok(None),
            false => Ok(self.find(table, row)?.map(|held| held.row)),
        }
    }

    /// Says that the sink has ceased to hold the row with this one's key, or with no key one that equals it.
    pub fn remove(&mut self, table: &Table, row: Row<'_>) -> Result<()> {
        match table.is_keyless() {
            _ if !self.wants(&table.name) => Ok(()),
            true => self.count(table, row, -1).map(drop),
            false => self.scratch.set(&self.key(table, Side::Held, row), None),
        }
    }

    /// Says that the sink has forgotten the table's rows so far.
    pub fn empty(&mut self, name: &TableName) {
        if let Some(held) = self.tables.get_mut(name) {
            held.generation = self.generations;
            held.reshapes = Vec::new();
            self.generations += 2;
        }
    }

    /// Says why the sink cannot tell what it holds of this table. The job then copies the table again.
    pub fn give_up(&mut self, name: &TableName, why: &str) {
        self.given_up.extend(self.tables.remove(name).map(|_| (name.clone(), why.to_owned())));
    }

    /// Says that the table's rows may have missed a change of shape. They can be compared, but the job derives no changes from them.
    pub fn distrust(&mut self, name: &TableName) {
        self.distrusted.insert(name.clone());
    }

    pub(crate) fn is_trusted(&self, name: &TableName) -> bool {
        self.wants(name) && !self.distrusted.contains(name)
    }

    /// For a sink that cannot keep every value as it is. `as_kept` appends a row as the sink would read it back, with the same
    /// key. Rows are then compared, and corrected, in that form.
    pub fn keep_as(&mut self, as_kept: AsKept) {
        self.as_kept = Some(as_kept);
    }

    pub(crate) fn given_up(&self) -> &BTreeMap<TableName, String> {
        &self.given_up
    }

    pub(super) fn as_kept(&self, table: &Table, changes: &Changes) -> Changes {
        let Some(as_kept) = self.as_kept else { return changes.clone() };
        let mut kept = ChangesWriter::with_capacity(changes.size_bytes());
        for (record, other_half) in changes.with_other_halves() {
            kept.start_half(record.op, other_half.is_some());
            record.images().for_each(|row| kept.raw_image(|out| as_kept(table, row, out)));
        }
        kept.finish()
    }

    /// Says that the table's rows so far have changed shape.
    pub fn reshape(&mut self, reshape: &Reshape) -> Result<()> {
        let table = reshape.after();
        let Some(held) = self.tables.get_mut(&table.name).filter(|_| !reshape.keeps_rows()) else {
            return Ok(());
        };
        if !table.is_keyless() {
            held.reshapes.push(reshape.clone());
            return Ok(());
        }
        // Such rows are their own keys, so they must all move.
        let old = held.generation;
        let mut from = None;
        self.empty(&table.name);
        loop {
            let page = self.page(old, from.as_deref())?;
            for (key, count) in &page {
                let mut row = Vec::new();
                reshape.apply(Row(&key[NUMBER_BYTES..]), &mut row);
                self.count(table, Row(&row), number(count)? as i64)?;
            }
            let Some((last, _)) = page.into_iter().next_back() else { return Ok(()) };
            from = Some(after(last));
        }
    }

    /// Applies a streamed change, and returns what was held in place of `before`.
    pub(super) fn apply(
        &mut self,
        table: &Table,
        before: Option<Row<'_>>,
        after: Option<Row<'_>>,
    ) -> Result<Option<Vec<u8>>> {
        if table.is_keyless() {
            let held = before.map(|row| self.see(table, row)).transpose()?.flatten();
            return after.map_or(Ok(()), |row| self.add(table, row)).map(|()| held);
        }
        let image = before.or(after).expect("a change has an image");
        let held = self.find(table, image)?;
        match after {
            Some(row) => self.put(table, Side::Held, row, false)?,
            None => self.remove(table, image)?,
        }
        Ok(held.map(|held| held.row))
    }

    /// Says that the source has `row`, and returns what was held in its place.
    pub(super) fn see(&mut self, table: &Table, row: Row<'_>) -> Result<Option<Vec<u8>>> {
        if table.is_keyless() {
            return Ok(self.count(table, row, -1)?.then(|| row.as_bytes().to_vec()));
        }
        let held = self.find(table, row)?;
        self.put(table, Side::Held, row, true).map(|()| held.map(|held| held.row))
    }

    /// Says that the row now held under this one's key, if any, is no stray.
    pub(super) fn vouch_for(&mut self, table: &Table, row: Row<'_>) -> Result<()> {
        self.find(table, row)?.map_or(Ok(()), |held| self.put(table, Side::Held, Row(&held.row), true))
    }

    /// Takes back [`see`](Self::see): the sink keeps `held` for now, and is owed `row` in its place.
    pub(super) fn owe(&mut self, table: &Table, held: Option<Row<'_>>, row: Row<'_>) -> Result<()> {
        self.tables.get_mut(&table.name).expect("the table is held").has_owed = true;
        self.remove(table, row)?;
        held.map_or(Ok(()), |held| self.add(table, held))?;
        self.put(table, Side::Owed, row, false)
    }

    /// Ceases to owe the row with this one's key, and returns whether one was owed.
    pub(super) fn forget_owed(&mut self, table: &Table, row: Row<'_>) -> Result<bool> {
        let is_owed = self.is_owed(table, row)?;
        if is_owed {
            self.scratch.set(&self.key(table, Side::Owed, row), None)?;
        }
        Ok(is_owed)
    }

    /// Gives `take` each row of that side that has not been seen, once, and whether one with its key is owed, until it
    /// returns false. Returns whether none is left. The held side must come first.
    pub(super) fn take_unseen(
        &mut self,
        table: &Table,
        side: Side,
        mut take: impl FnMut(Row<'_>, bool) -> bool,
    ) -> Result<bool> {
        loop {
            let Held { generation, unseen_from, .. } = &self.tables[&table.name];
            let page = self.page(*generation + side as u64, unseen_from.clone().as_deref())?;
            if page.is_empty() {
                return Ok(true);
            }
            for (key, value) in page {
                let mut has_room = true;
                if table.is_keyless() {
                    let row = Row(&key[NUMBER_BYTES..]);
                    while has_room && self.count(table, row, -1)? {
                        has_room = take(row, false);
                    }
                    if !has_room {
                        return Ok(false);
                    }
                } else if let Kept { row, is_seen: false } = self.unpack(table, &value)? {
                    has_room = take(Row(&row), self.is_owed(table, Row(&row))?);
                }
                self.tables.get_mut(&table.name).expect("the table is held").unseen_from = Some(after(key));
                if !has_room {
                    return Ok(false);
                }
            }
        }
    }

    /// Some of the table's rows from `from` on, each with how many there are of it. `from` moves past them.
    pub(crate) fn list(&mut self, table: &Table, from: &mut Vec<u8>) -> Result<Vec<(Vec<u8>, u64)>> {
        let mut rows = Vec::new();
        for (key, value) in self.page(self.tables[&table.name].generation, Some(from))? {
            rows.push(match table.is_keyless() {
                true => (key[NUMBER_BYTES..].to_vec(), number(&value)?),
                false => (self.unpack(table, &value)?.row, 1),
            });
            *from = after(key);
        }
        Ok(rows)
    }

    /// Ceases to want the table.
    pub(crate) fn release(&mut self, name: &TableName) {
        self.tables.remove(name);
        self.given_up.remove(name);
    }

    /// Integers keep their order, so that a table is mostly visited in the scratch's. A number is one key with a sign or without.
    fn key(&self, table: &Table, side: Side, row: Row<'_>) -> Vec<u8> {
        let mut key = (self.tables[&table.name].generation + side as u64).to_be_bytes().to_vec();
        if table.is_keyless() {
            key.extend_from_slice(row.as_bytes());
        }
        for &column in &table.key.columns {
            match row.get(column) {
                Some(Value::Int(number)) => {
                    key.extend([u8::from(number >= 0)].iter().chain(&number.to_be_bytes()))
                }
                Some(Value::UInt(number)) => key.extend([1].iter().chain(&number.to_be_bytes())),
                _ => row.project(&[column], &mut key),
            }
        }
        key
    }

    fn is_owed(&mut self, table: &Table, row: Row<'_>) -> Result<bool> {
        Ok(self.tables[&table.name].has_owed
            && self.scratch.get(&self.key(table, Side::Owed, row))?.is_some())
    }

    fn put(&mut self, table: &Table, side: Side, row: Row<'_>, is_seen: bool) -> Result<()> {
        let head = (self.tables[&table.name].reshapes.len() as u64) << 1 | u64::from(is_seen);
        self.scratch.set(&self.key(table, side, row), Some(&[&head.to_le_bytes(), row.as_bytes()].concat()))
    }

    fn find(&mut self, table: &Table, row: Row<'_>) -> Result<Option<Kept>> {
        self.scratch
            .get(&self.key(table, Side::Held, row))?
            .map(|value| self.unpack(table, &value))
            .transpose()
    }

    fn unpack(&self, table: &Table, value: &[u8]) -> Result<Kept> {
        let head = number(value)?;
        let mut row = value[NUMBER_BYTES..].to_vec();
        for reshape in self.tables[&table.name].reshapes.iter().skip((head >> 1) as usize) {
            reshape.apply(Row(&std::mem::take(&mut row)), &mut row);
        }
        Ok(Kept { row, is_seen: head & 1 == 1 })
    }

    /// Changes how many of `row` a table with no key holds. Returns whether it held any.
    fn count(&mut self, table: &Table, row: Row<'_>, by: i64) -> Result<bool> {
        let key = self.key(table, Side::Held, row);
        let old = self.scratch.get(&key)?.map_or(Ok(0), |value| number(&value))?;
        let new = old.saturating_add_signed(by);
        self.scratch.set(&key, (new > 0).then_some(&new.to_le_bytes())).map(|()| old > 0)
    }

    /// Some entries of a generation, from its start or from a key on.
    fn page(&mut self, generation: u64, from: Option<&[u8]>) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let prefix = generation.to_be_bytes();
        let mut page = Vec::new();
        let mut size_bytes = 0;
        self.scratch.scan(from.unwrap_or_default().max(&prefix), &mut |key, value| {
            let is_own = key.starts_with(&prefix);
            page.extend(is_own.then(|| (key.to_vec(), value.to_vec())));
            size_bytes += key.len() + value.len();
            is_own && size_bytes < PAGE_BYTES
        })?;
        Ok(page)
    }
}

impl fmt::Debug for Holdings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.tables.keys()).finish()
    }
}

fn after(mut key: Vec<u8>) -> Vec<u8> {
    key.push(0);
    key
}

fn number(value: &[u8]) -> Result<u64> {
    let damaged = || Error::new(ErrorKind::State, "a comparison's scratch is damaged");
    value.first_chunk().copied().map(u64::from_le_bytes).ok_or_else(damaged)
}
