//! Applies a run's events to the mirror.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use plimsoll_engine::{
    BatchId, Change, Commit, Error, ErrorKind, Event, Part, Reshape, Result, Row, Table, TableName,
};

use super::overlay::Pending;
use super::records::{self, Generation, Head, Mirrored, Overlay};
use crate::db::Db;
use crate::keys;

pub(super) struct Writer {
    pending: Pending,
    /// The tables, as the batch under way leaves them. Their schemas stay on the disk, since the job has them all in memory.
    tables: HashMap<TableName, Generations>,
    /// The records that that batch changes or removes.
    changed: HashMap<TableName, Option<Mirrored>>,
    /// The generations that it removes.
    ended: Vec<u64>,
    key: Vec<u8>,
    value: Vec<u8>,
}

/// Where a table's rows are.
struct Generations {
    /// Its current generation, and that one's shape.
    current: (u64, u64),
    outdated: Option<u64>,
}

impl Generations {
    fn of(Mirrored { current, outdated }: &Mirrored) -> Self {
        Self { current: (current.number, current.shape), outdated: outdated.as_ref().map(|old| old.number) }
    }
}

impl Writer {
    /// Goes on from the last commit, and clears up after a batch that was cut short on either side of it.
    pub(super) fn open(db: &Db) -> Result<Self> {
        let mut tables = HashMap::new();
        db.reader.scan(keys::TABLES, |_, value| {
            let mirrored: Mirrored = db.reader.parse(value)?;
            tables.insert(mirrored.current.table.name.clone(), Generations::of(&mirrored));
            Ok::<_, Error>(())
        })?;
        let mut writer = Self {
            pending: Pending::new(Head::load(&db.reader)?),
            tables,
            changed: HashMap::new(),
            ended: Vec::new(),
            key: Vec::new(),
            value: Vec::new(),
        };
        writer.settle(db).map(|()| writer)
    }

    pub(super) fn held(&self) -> Option<BatchId> {
        self.pending.head.batch
    }

    pub(super) fn write(&mut self, db: &Db, part: &Part) -> Result<()> {
        let mut last = None;
        for event in part.events() {
            let Event::Change(change) = event else {
                last = None;
                self.alter(db, event)?;
                continue;
            };
            let generation = match last {
                Some((table, generation)) if Arc::ptr_eq(table, change.table) => generation,
                _ => self.tables.get(&change.table.name).ok_or_else(|| unknown(change.table))?.current,
            };
            last = Some((change.table, generation));
            self.change(db, generation, &change)?;
        }
        self.key = Vec::new();
        self.value = Vec::new();
        Ok(())
    }

    pub(super) fn commit(&mut self, db: &Db, commit: &Commit) -> Result<()> {
        commit.check_follows(self.held())?;
        let checkpoint = db.staged().and_then(|mut staged| staged.remove(&commit.id().number));
        let checkpoint = checkpoint.ok_or_else(|| {
            Error::new(ErrorKind::Config, "the mirror needs the store that it was opened with")
        })?;
        self.pending.commit(db, (commit.id(), &checkpoint), |write| {
            for (name, mirrored) in self.changed.drain() {
                match &mirrored {
                    Some(mirrored) => {
                        write.put_cf(db.reader.state(), keys::table(&name), records::json(mirrored))
                    }
                    None => write.delete_cf(db.reader.state(), keys::table(&name)),
                }
            }
            for number in self.ended.drain(..) {
                write.delete_range(keys::generation(number), keys::generation(number + 1));
            }
        })?;
        self.settle(db)
    }

    fn settle(&mut self, db: &Db) -> Result<()> {
        if self.pending.head.overlay == Overlay::Empty {
            return Ok(());
        }
        let generations =
            self.tables.values().flat_map(|table| table.outdated.into_iter().chain([table.current.0]));
        let kept = HashSet::<_>::from_iter(generations);
        self.pending.settle(db, |number| kept.contains(&number))
    }

    fn change(&mut self, db: &Db, (number, shape): (u64, u64), change: &Change<'_>) -> Result<()> {
        let Change { table, before, after, .. } = *change;
        if table.is_keyless() {
            before.map_or(Ok(()), |row| self.count(db, number, table, row, -1))?;
            return after.map_or(Ok(()), |row| self.count(db, number, table, row, 1));
        }
        keys::row(number, table, after.or(before).expect("a change has an image"), &mut self.key);
        let value = after.map(|row| {
            records::pack(shape, row.as_bytes(), &mut self.value);
            &self.value[..]
        });
        self.pending.set(db, &self.key, value)
    }

    fn count(&mut self, db: &Db, number: u64, table: &Table, row: Row<'_>, more: i64) -> Result<()> {
        keys::row(number, table, row, &mut self.key);
        self.pending.count(db, &self.key, row, more)
    }

    /// Applies an event about a whole table.
    fn alter(&mut self, db: &Db, event: Event<'_>) -> Result<()> {
        let table = match event {
            Event::Reshape(reshape) => reshape.after(),
            Event::Schema(table)
            | Event::Inherit(table)
            | Event::Copied(table)
            | Event::Truncate(table)
            | Event::Recopy(table)
            | Event::Drop(table) => table,
            other => return Err(Error::new(ErrorKind::Sink, format!("the mirror cannot apply {other:?}"))),
        };
        let stored = || db.reader.record(&keys::table(&table.name));
        let held = self.changed.remove(&table.name).map_or_else(stored, Ok)?;
        let Mirrored { mut current, mut outdated } = match (held, event) {
            (Some(mirrored), _) => mirrored,
            (None, Event::Schema(_) | Event::Inherit(_)) => {
                let mirrored = Mirrored { current: self.begin(table), outdated: None };
                self.set(&table.name, Some(mirrored));
                return Ok(());
            }
            (None, _) => return Err(unknown(table)),
        };
        match event {
            Event::Reshape(reshape) => self.reshape(db, &mut current, &reshape.converting())?,
            Event::Copied(_) => {
                current.is_complete = true;
                self.ended.extend(outdated.take().map(|outdated| outdated.number));
            }
            Event::Drop(_) => {
                self.ended.extend(outdated.iter().chain([&current]).map(|generation| generation.number));
                self.set(&table.name, None);
                return Ok(());
            }
            Event::Recopy(_) if current.is_complete => {
                outdated = Some(std::mem::replace(&mut current, self.begin(table)))
            }
            _ => {
                self.ended.push(current.number);
                let is_complete = current.is_complete && matches!(event, Event::Truncate(_));
                current = Generation { is_complete, ..self.begin(table) };
            }
        }
        self.set(&table.name, Some(Mirrored { current, outdated }));
        Ok(())
    }

    fn set(&mut self, name: &TableName, mirrored: Option<Mirrored>) {
        match &mirrored {
            Some(mirrored) => self.tables.insert(name.clone(), Generations::of(mirrored)),
            None => self.tables.remove(name),
        };
        self.changed.insert(name.clone(), mirrored);
    }

    fn begin(&mut self, table: &Arc<Table>) -> Generation {
        self.pending.head.generations += 1;
        Generation {
            number: self.pending.head.generations,
            table: Arc::clone(table),
            shape: 0,
            is_complete: false,
        }
    }

    fn reshape(&mut self, db: &Db, current: &mut Generation, reshape: &Reshape) -> Result<()> {
        current.table = Arc::clone(reshape.after());
        if reshape.keeps_rows() {
            return Ok(());
        }
        if reshape.keeps_keys() {
            current.shape += 1;
            let key = keys::reshape(current.number, current.shape - 1);
            return self.pending.set(db, &key, Some(&records::json(reshape)));
        }
        // Each row is to be found by other bytes, so it must be written again. With no key, two may become one.
        let new = Generation { is_complete: current.is_complete, ..self.begin(reshape.after()) };
        let old = std::mem::replace(current, new);
        self.ended.push(old.number);
        self.pending.stage(db)?;
        let table = &*current.table;
        let mut reshaped = Vec::new();
        old.scan(&db.reader, true, |row, count| {
            reshaped.clear();
            reshape.apply(row, &mut reshaped);
            let row = Row::from_bytes(&reshaped).expect("a reshaped row is a row");
            if table.is_keyless() {
                return self.count(db, current.number, table, row, count.cast_signed());
            }
            keys::row(current.number, table, row, &mut self.key);
            records::pack(0, row.as_bytes(), &mut self.value);
            self.pending.set(db, &self.key, Some(&self.value))
        })
    }
}

fn unknown(table: &Table) -> Error {
    Error::new(ErrorKind::Sink, format!("the mirror has no schema for {}", table.name)).needing_new_copy()
}
