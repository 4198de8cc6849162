//! A strict sink: what the events so far add up to, if each of them was allowed when it came.

use std::sync::Arc;

use plimsoll_engine::{Change, Event, Op, Reshape, Rewrite, Row, Table, Value};

use crate::model::Executed;

#[derive(Debug)]
pub(super) struct Kept {
    pub(super) bytes: Vec<u8>,
    /// Its cells in the key, if there is one, and in each other unique index.
    indexes: Vec<Vec<u8>>,
}

impl Kept {
    fn new(schema: &Table, row: Row<'_>) -> Result<Arc<Self>, &'static str> {
        if row.values().count() != schema.columns.len() {
            return Err("the row does not fit the schema");
        }
        let indexes =
            [&schema.key].into_iter().filter(|_| !schema.is_keyless()).chain(&schema.unique).map(|index| {
                let mut cells = Vec::new();
                row.project(&index.columns, &mut cells);
                cells
            });
        Ok(Arc::new(Self { bytes: row.as_bytes().to_vec(), indexes: indexes.collect() }))
    }
}

fn has_null(cells: &[u8]) -> bool {
    Row::from_bytes(cells).is_some_and(|cells| cells.values().any(|value| value == Value::Null))
}

/// What the sink has been told about a table's copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Told {
    Schema,
    Copied,
    Recopy,
}

#[derive(Clone, Debug)]
pub(super) struct Shadow {
    pub(super) schema: Arc<Table>,
    pub(super) told: Told,
    /// In the order of their bytes.
    pub(super) rows: Vec<Arc<Kept>>,
    /// The rows that a `Recopy` has ended, until a new schema comes.
    pub(super) outdated: Vec<Arc<Kept>>,
    /// Why its rows may not be the source's, until a repair has been through them.
    pub(super) flaw: Option<Flaw>,
    /// If it is being read again, the transactions after which it last got all its changes.
    pub(super) withheld: Option<Executed>,
}

/// The only ways in which a sink may come to be wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Flaw {
    /// The plan has changed its rows.
    #[cfg_attr(not(madsim), expect(dead_code, reason = "harms exist only in the simulation"))]
    Harmed,
    /// The job has skipped a gap from just after these transactions, and has yet to read the table's schema again.
    Adrift(Executed),
    /// It has done so since, or has passed a gap in the log, and follows the table's changes.
    Stale,
    /// It is being read again, and has had no other flaw.
    Outdated,
}

/// Whether a sink sees no difference between the two.
pub(super) fn look_alike(a: &Table, b: &Table) -> bool {
    std::ptr::eq(a, b) || (&a.name, &a.columns, &a.key, &a.unique) == (&b.name, &b.columns, &b.key, &b.unique)
}

/// The schema that the event takes the sink to hold, or for [`Event::Schema`] the new one.
pub(super) fn table_of<'a>(event: &Event<'a>) -> Option<&'a Arc<Table>> {
    match *event {
        Event::Change(Change { table, .. }) => Some(table),
        Event::Reshape(reshape) => Some(reshape.before()),
        Event::Schema(table) | Event::Inherit(table) | Event::Copied(table) => Some(table),
        Event::Truncate(table) | Event::Recopy(table) | Event::Drop(table) => Some(table),
        _ => None,
    }
}

pub(super) fn apply(
    slot: &mut Option<Arc<Shadow>>,
    event: &Event<'_>,
    rewrite: &Rewrite,
) -> Result<(), &'static str> {
    if let Event::Schema(schema) | Event::Inherit(schema) = event {
        let shadow = Shadow {
            schema: Arc::clone(schema),
            told: Told::Schema,
            rows: Vec::new(),
            outdated: Vec::new(),
            flaw: None,
            withheld: None,
        };
        let is_begun = slot
            .replace(Arc::new(shadow))
            .is_some_and(|old| old.told == Told::Copied || !old.rows.is_empty());
        return if is_begun { Err("the sink was not told to forget its rows first") } else { Ok(()) };
    }
    let shadow = Arc::make_mut(slot.as_mut().ok_or("the sink has no such table")?);
    if !table_of(event).is_some_and(|table| look_alike(table, &shadow.schema)) {
        return Err("its schema is not the one that the sink was given");
    }
    match (event, shadow.told) {
        (Event::Drop(_), _) => *slot = None,
        (_, Told::Recopy) => return Err("no new schema has followed the last Recopy"),
        (Event::Recopy(_), _) => {
            shadow.told = Told::Recopy;
            shadow.outdated = std::mem::take(&mut shadow.rows);
            shadow.flaw = None;
            shadow.withheld = None;
        }
        (Event::Copied(_), Told::Schema) => shadow.told = Told::Copied,
        (Event::Truncate(_), _) => shadow.rows.clear(),
        (Event::Reshape(reshape), _) => shadow.reshape(reshape)?,
        (Event::Change(change), _) => shadow.change(change, rewrite)?,
        _ => return Err("the table is copied already"),
    }
    Ok(())
}

impl Shadow {
    pub(super) fn is_adrift(&self) -> bool {
        matches!(self.flaw, Some(Flaw::Adrift(_)))
    }

    pub(super) fn insert(&mut self, row: Row<'_>) -> Result<Arc<Kept>, &'static str> {
        let new = Kept::new(&self.schema, row)?;
        // A row that a skipped gap has left behind may have a unique value that is another's by now.
        let indexes =
            if matches!(self.flaw, None | Some(Flaw::Harmed | Flaw::Outdated)) { usize::MAX } else { 1 };
        let clashes = |other: &Kept| {
            other.indexes.iter().zip(&new.indexes).take(indexes).any(|(a, b)| a == b && !has_null(a))
        };
        if self.rows.iter().any(|other| clashes(other)) {
            return Err("the row is delivered twice, or violates a unique index");
        }
        self.rows.insert(self.rows.partition_point(|other| other.bytes < new.bytes), Arc::clone(&new));
        Ok(new)
    }

    /// Puts a streamed change's before-image in place of whatever is held under its keys.
    pub(super) fn make_fit(&mut self, change: &Change<'_>) -> Result<(), &'static str> {
        if change.op == Op::Read || self.schema.is_keyless() {
            return Ok(());
        }
        for image in change.before.into_iter().chain(change.after) {
            let image = Kept::new(&self.schema, image)?;
            self.rows.retain(|row| row.indexes[0] != image.indexes[0]);
        }
        change.before.map_or(Ok(()), |row| self.insert(row).map(drop))
    }

    fn reshape(&mut self, reshape: &Reshape) -> Result<(), &'static str> {
        self.schema = Arc::clone(reshape.after());
        for row in std::mem::take(&mut self.rows) {
            let mut bytes = Vec::new();
            reshape.apply(Row::from_bytes(&row.bytes).ok_or("a row is malformed")?, &mut bytes);
            self.insert(Row::from_bytes(&bytes).ok_or("a row is malformed")?)?;
        }
        Ok(())
    }

    fn change(&mut self, change: &Change<'_>, rewrite: &Rewrite) -> Result<(), &'static str> {
        let is_read = change.op == Op::Read;
        let is_keyless = self.schema.is_keyless();
        if is_read != change.transaction.is_none() {
            return Err("only a copied row has no transaction");
        }
        if is_read && self.told == Told::Copied {
            return Err("a row is copied after the table was said to be");
        }
        if !is_read && is_keyless && self.told != Told::Copied {
            return Err("a table with no key changes before it is copied");
        }
        let remove = |row: Row<'_>| {
            let slot = self.rows.binary_search_by(|own| (*own.bytes).cmp(row.as_bytes()));
            slot.map(|slot| self.rows.remove(slot)).or(Err("the before-image is not a row held"))
        };
        let before = change.before.map(remove).transpose()?;
        let after = change.after.map(|row| self.insert(row)).transpose()?;
        let watched = if *rewrite == Rewrite::AllUnique { usize::MAX } else { usize::from(!is_keyless) };
        match before.zip(after) {
            Some((old, new)) if old.indexes.iter().zip(&new.indexes).take(watched).any(|(a, b)| a != b) => {
                Err("an update should have been rewritten")
            }
            _ => Ok(()),
        }
    }
}
