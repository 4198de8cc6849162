//! What a job knows of its tables' past, and how that bears on each schema that the catalog or an ALTER gives.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use plimsoll_engine::source::{Cursor, Described, Effect};
use plimsoll_engine::{Error, Position, Reshape, Result, Table, TableName};

use crate::guards;
use crate::lineage::{Lineage, TableOperation};
use crate::marks::Subject;
use crate::rules::Rules;
use crate::screen::{Screen, needed, unpack};
use crate::tracker::{Note, Tracker, tables_of};

/// The last form of a table that the engine was given.
struct Given {
    shown: Arc<Table>,
    /// Whether the binlog has moved any of its columns since.
    is_outdated: bool,
}

pub(crate) struct History {
    rules: Arc<Rules>,
    tracker: Tracker,
    given: HashMap<TableName, Given>,
}

/// Whether the statement may have put other values under one of this table's column names.
pub(crate) fn outdates(lineage: &Lineage, name: &TableName) -> bool {
    lineage.steps.iter().any(|step| match step {
        TableOperation::Create { .. } => false,
        TableOperation::DropDatabase(database) => *database == name.database,
        _ => tables_of(step).contains(&name),
    })
}

impl History {
    pub(crate) fn new(rules: Arc<Rules>) -> Self {
        Self { tracker: Tracker::new(Arc::clone(&rules)), rules, given: HashMap::new() }
    }

    /// Takes up what a checkpoint holds.
    pub(crate) fn load(&mut self, cursor: &Cursor, schemas: &[Arc<Table>]) -> Result<()> {
        self.tracker.load(cursor)?;
        // A table whose record is damaged is refused when it is prepared, and a resync gets past that.
        for (shown, (whole, _)) in schemas.iter().filter_map(|shown| Some((shown, unpack(shown).ok()?))) {
            self.tracker.learn(&whole, Position::default());
            self.give(shown);
        }
        self.tracker.reach(Position::default());
        Ok(())
    }

    pub(crate) fn save(&self, cursor: &mut Cursor) {
        self.tracker.save(cursor);
    }

    pub(crate) fn give(&mut self, shown: &Arc<Table>) {
        self.given.insert(shown.name.clone(), Given { shown: Arc::clone(shown), is_outdated: false });
    }

    /// Whether the table has this form as far as the stream has got.
    pub(crate) fn is_current(&self, shown: &Table) -> bool {
        self.given.get(&shown.name).is_some_and(|given| !given.is_outdated && *given.shown == *shown)
    }

    /// Returns the changes to the cursor's notes.
    pub(crate) fn follow(&mut self, lineage: &Lineage, captures: impl Fn(&TableName) -> bool) -> Vec<Note> {
        let mut vacated = BTreeSet::new();
        for step in &lineage.steps {
            match step {
                TableOperation::Drop(name) => drop(vacated.insert(name)),
                TableOperation::Rename(from, to) => drop((vacated.insert(from), vacated.remove(to))),
                TableOperation::DropDatabase(database) => {
                    self.given.retain(|name, _| name.database != *database)
                }
                _ => {}
            }
            for name in tables_of(step).into_iter().filter(|name| outdates(lineage, name)) {
                self.given.entry(name.clone()).and_modify(|given| given.is_outdated = true);
            }
        }
        vacated.into_iter().filter(|_| lineage.is_certain).for_each(|name| drop(self.given.remove(name)));
        self.tracker.follow(lineage, captures)
    }

    /// The engine's form of a table that the catalog showed before `high`.
    ///
    /// The marks may be those of an earlier position. The engine reads the table again if any DDL on it lies between.
    pub(crate) fn show(&mut self, whole: &Arc<Table>, high: Position) -> Result<Arc<Table>> {
        self.tracker.learn(whole, high);
        let screen = self.screen(whole, false)?;
        self.announce(&screen, None);
        Ok(screen.shown)
    }

    /// What the engine is told of a change in place.
    pub(crate) fn reshape(&self, old: &Screen, reshape: &Reshape) -> Effect {
        let marks = self.tracker.marks(&old.whole.name);
        let Ok(new) = Screen::new(Arc::clone(reshape.after()), &marks, &self.rules) else {
            return Effect::Replace(format!(
                "ALTER TABLE changes which columns are hidden, in: {}",
                reshape.statement()
            ));
        };
        self.announce(&new, Some(old));
        old.reshape(reshape, &new, &self.rules)
    }

    /// Judges the tables as they are now, after a part of the binlog that cannot be read.
    pub(crate) fn bridge(&mut self, tables: &[Described]) -> Result<()> {
        let found = BTreeSet::from_iter(tables.iter().map(|found| &found.table.name));
        let hides_some = |name: &TableName| {
            unpack(&self.given[name].shown).is_ok_and(|(whole, _)| whole != self.given[name].shown)
        };
        let may_be_renamed = self.given.keys().filter(|name| !found.contains(name)).any(hides_some);
        self.tracker.forget_dropped(|name| found.contains(name));
        for Described { table, .. } in tables {
            let mut columns = self.rules.definitions(table);
            let given = self.given.get(&table.name);
            let old = given.and_then(|given| unpack(&given.shown).ok());
            let old = old.map(|(whole, _)| self.rules.definitions(&whole)).unwrap_or_default();
            columns.retain(|column| old.iter().all(|old| old.name != column.name));
            self.tracker.suspect_of_dropped(&table.name, &columns);
            columns.retain(|_| given.is_none() || may_be_renamed);
            self.tracker.suspect(&table.name, &columns, may_be_renamed);
        }
        tables.iter().try_for_each(|found| self.screen(&found.table, true).map(drop))
    }

    /// An error for a pattern that is most likely mistyped. The catalog's `tables` may be ahead of the stream.
    pub(crate) fn unmatched(&self, mut tables: Vec<Arc<Table>>, unread: &[TableName]) -> Option<Error> {
        tables.extend(self.given.values().filter_map(|given| Some(unpack(&given.shown).ok()?.0)));
        self.rules.unmatched_with(&tables, unread, self.tracker.marked()).into_iter().next()
    }

    fn screen(&self, whole: &Arc<Table>, unseen: bool) -> Result<Screen> {
        let rules = &*self.rules;
        let name = &whole.name;
        let marks = &self.tracker.marks(&whole.name);
        let table = Subject { rules, name, marks, columns: &self.rules.definitions(whole) };
        guards::check_named(table)?;
        guards::check_not_copy(table, self.tracker.marked())?;
        if let Some((old, marks)) = self.given.get(name).and_then(|given| unpack(&given.shown).ok()) {
            guards::check_successor(
                Subject { marks: &marks, columns: &self.rules.definitions(&old), ..table },
                table,
                unseen,
            )?;
        }
        Screen::new(Arc::clone(whole), marks, rules)
    }

    /// Tells of each column that is newly hidden though no pattern names it.
    fn announce(&self, new: &Screen, old: Option<&Screen>) {
        for (column, why) in new.followed(&self.rules) {
            if !old.is_some_and(|old| old.followed(&self.rules).any(|(known, _)| known.name == column.name)) {
                tracing::warn!(
                    "{}.{} is hidden, since it {why}: name it in [columns] too, in `allow` if the sink may have it",
                    new.whole.name,
                    column.name
                );
            }
        }
    }
}

impl Rules {
    /// The engine's form of a table that the catalog shows to a new job.
    pub fn show(self: &Arc<Self>, whole: &Arc<Table>) -> Result<Arc<Table>> {
        for key in &whole.foreign_keys {
            if let Some(column) =
                key.parent_columns.iter().find(|column| self.hides_by_name(&key.parent, column))
            {
                return Err(needed(&whole.name, key, format_args!("{}.{column}", key.parent)));
            }
        }
        History::new(Arc::clone(self)).screen(whole, false).map(|screen| screen.shown)
    }

    /// The indexes of the columns that it would leave out.
    pub fn excluded(self: &Arc<Self>, whole: &Arc<Table>) -> Vec<usize> {
        History::new(Arc::clone(self))
            .screen(whole, false)
            .map(|screen| screen.excluded())
            .unwrap_or_default()
    }
}
