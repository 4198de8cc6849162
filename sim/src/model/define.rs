//! Runs DDL: what it does to the tables, and what the binlog shows of it.

use std::sync::Arc;
use std::time::SystemTime;

use plimsoll_engine::source::{Ddl, Effect, RowWriter, Target};
use plimsoll_engine::{Filling, Reshape, Row, Table, TableName};

use super::cells::Record;
use super::table::Lock;
use super::{Action, Alter, Database, shapes};
use crate::plan::{Birth, Definition, Refuser, Statement};

/// The reasons for a new copy that the oracle tells apart.
pub(crate) const RENAME: &str = "RENAME TABLE";
pub(crate) const LOST_XA: &str = "an XA COMMIT with no PREPARE";

fn replace() -> Effect {
    Effect::Replace("a simulated statement".to_owned())
}

impl Database {
    /// A statement that the server would refuse logs nothing.
    pub(super) fn define(&mut self, table: u8, change: Definition, visible_at: SystemTime) {
        self.statements += 1;
        let before = Vec::from_iter(self.tables.iter().map(|table| table.schema.clone()));
        if let Some(actions) = self.actions(self.nth(table), change) {
            // DDL locks the tables that foreign keys tie to its own.
            if self.is_linked() {
                self.lock_all();
            }
            let entry = self.entries.len();
            self.commit(actions, visible_at);
            self.entries[entry].lineage = self.lineage(self.nth(table), change, &before);
        }
    }

    pub(super) fn actions(&mut self, number: usize, change: Definition) -> Option<Vec<Action>> {
        let entry = self.entries.len();
        let name = self.tables[number].base.name.clone();
        let schema = self.tables[number].schema.clone();
        let own = |effect| Action::Ddl(Ddl { target: Target::Table(name.clone()), effect });
        let action = match change {
            Definition::Create(birth, rows) => return self.create(number, birth, rows),
            Definition::Swap(other) => return self.swap([number, self.nth(other)]),
            Definition::Truncate => {
                schema?;
                self.tables[number].clear(entry);
                own(Effect::Truncate)
            }
            Definition::Drop => {
                self.tables[number].replace(entry, None, &[]);
                own(Effect::Drop)
            }
            Definition::DropDatabase => {
                let tables = self.tables.iter_mut().filter(|table| table.base.name.database == name.database);
                tables.for_each(|table| table.replace(entry, None, &[]));
                Action::Ddl(Ddl { target: Target::Database(name.database), effect: Effect::Drop })
            }
            Definition::LostXa(statement) => {
                self.execute(number, statement);
                self.replace_all(Effect::Replace(LOST_XA.to_owned()))
            }
            Definition::Unlogged(statement) => {
                schema?;
                self.execute(number, statement);
                self.tables[number].locks.push(Lock::Table);
                own(Effect::UnloggedWrite("a simulated statement".to_owned()))
            }
            Definition::Prune(choice) => {
                let table = &mut self.tables[number];
                table.locks.push(Lock::Table);
                let pruned = table.records().into_iter().filter(|record| record.key % 3 == choice % 3);
                pruned.for_each(|record| table.set(entry, record.key, None));
                Action::Alter(Alter { before: schema?, effect: replace() })
            }
            Definition::Rebuild(choice) => {
                self.reshape(number, schema?, Definition::AddColumn(choice));
                own(replace())
            }
            Definition::Rewrite => self.rewrite(number, Arc::new(shapes::with_refuser(&*schema?, None)))?,
            Definition::Rekey { keyless } => {
                self.rewrite(number, shapes::rekeyed(&*schema.filter(|_| self.has_own_schemas)?, keyless))?
            }
            Definition::Spoil(Refuser::Catalog) => {
                self.rewrite(number, Arc::new(shapes::with_refuser(&*schema?, Some(Refuser::Catalog))))?
            }
            _ => self.reshape(number, schema?, change),
        };
        Some(vec![action])
    }

    /// Gives every row new values, with no row events.
    fn rewrite(&mut self, number: usize, after: Arc<Table>) -> Option<Action> {
        let table = &mut self.tables[number];
        let version = self.statements;
        let before = table.schema.clone()?;
        let records: Vec<_> =
            table.records().into_iter().map(|record| Record { version, ..record }).collect();
        table.replace(self.entries.len(), Some(after), &records);
        Some(Action::Alter(Alter { before, effect: replace() }))
    }

    fn reshape(&mut self, number: usize, before: Arc<Table>, change: Definition) -> Action {
        let table = &mut self.tables[number];
        let entry = self.entries.len();
        let (after, fillings) = shapes::reshaped(&before, &table.base, change, self.statements);
        table.begin_era(entry, Some(Arc::clone(&after)));
        for image in table.rows.clone().into_iter().flatten() {
            let old = Row::from_bytes(&image.bytes).expect("the model wrote it");
            let mut bytes = Vec::new();
            for filling in &fillings {
                RowWriter::new(&mut bytes).push(match *filling {
                    Filling::Was(column) => old.get(column).expect("the row has its columns"),
                    Filling::Fill(value) => value,
                    _ => unreachable!("the model makes no other filling"),
                });
            }
            table.put(entry, image.record, bytes);
        }
        // A source works out nothing about a table that it refuses.
        let effect = match shapes::is_refused(&before) {
            true => replace(),
            false => {
                let reshape = Reshape::new(Arc::clone(&before), after, fillings, Vec::new());
                Effect::Reshape(Arc::new(reshape.made_by(format!("ALTER TABLE {}", before.name))))
            }
        };
        Action::Alter(Alter { before, effect })
    }

    fn create(&mut self, number: usize, birth: Birth, rows: u8) -> Option<Vec<Action>> {
        let table = &mut self.tables[number];
        let entry = self.entries.len();
        let target = Target::Table(table.base.name.clone());
        let own = |effect| Action::Ddl(Ddl { target, effect });
        if table.schema.is_some() {
            table.locks.push(Lock::Table);
            return (birth == Birth::IfAbsent).then(|| vec![own(Effect::CreateIfAbsent)]);
        }
        table.begin_era(entry, Some(Arc::clone(&table.base)));
        table.schema_versions.last_mut()?.is_unlogged = birth == Birth::Unlogged;
        let inserts: Vec<_> =
            (0..rows).flat_map(|key| self.execute(number, Statement::Insert(key, key))).collect();
        Some(match birth {
            Birth::Plain => [own(replace())].into_iter().chain(inserts).collect(),
            Birth::IfAbsent => [own(Effect::CreateIfAbsent)].into_iter().chain(inserts).collect(),
            Birth::Unlogged => inserts,
            Birth::Unparsed => vec![self.replace_all(replace())],
        })
    }

    /// Each name gets the other's table. If only one exists, that is a plain rename.
    fn swap(&mut self, numbers: [usize; 2]) -> Option<Vec<Action>> {
        if numbers[0] == numbers[1] {
            return None;
        }
        // A foreign key follows its parent to the new name.
        let names = numbers.map(|number| self.tables[number].base.name.clone());
        let renamed = [0, 1].map(|side| {
            self.tables[numbers[side]].schema.is_some().then_some((&names[side], &names[1 - side]))
        });
        for table in &mut self.tables {
            let mut schema = table.schema.as_deref().cloned();
            for key in schema.iter_mut().flat_map(|schema| &mut schema.foreign_keys) {
                if let Some((_, to)) = renamed.iter().flatten().find(|(from, _)| **from == key.parent) {
                    key.parent = TableName::clone(to);
                }
            }
            if schema.as_ref() != table.schema.as_deref() {
                // The binlog says nothing of this table.
                let is_unlogged = table.schema_versions.last().is_some_and(|last| last.is_unlogged);
                table.begin_era(self.entries.len(), schema.map(Arc::new));
                table.schema_versions.last_mut()?.is_unlogged = is_unlogged;
            }
        }
        let [a, b] =
            numbers.map(|number| (self.tables[number].schema.clone(), self.tables[number].records()));
        let actions = numbers.into_iter().zip([b, a]).map(|(number, (mut schema, records))| {
            let table = &mut self.tables[number];
            schema.iter_mut().for_each(|schema| Arc::make_mut(schema).name = table.base.name.clone());
            table.replace(self.entries.len(), schema, &records);
            let effect = Effect::Replace(RENAME.to_owned());
            Action::Ddl(Ddl { target: Target::Table(table.base.name.clone()), effect })
        });
        Some(actions.collect())
    }

    pub(super) fn lock_all(&mut self) {
        self.tables.iter_mut().for_each(|table| table.locks.push(Lock::Table));
    }

    fn replace_all(&mut self, effect: Effect) -> Action {
        self.lock_all();
        Action::Ddl(Ddl { target: Target::All, effect })
    }
}
