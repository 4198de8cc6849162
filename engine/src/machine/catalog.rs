//! Reads schemas from the server's catalog, which may be far ahead of the stream.
//!
//! The catalog has the same race as a chunk. It is read between a proved low mark and a high mark, and adopted at the
//! high mark. A table with DDL between the two is read again, and holds no other table up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::mask::{self, Mask};
use super::tables::Tables;
use super::{Machine, Stage, TableId, is_ancestor};
use crate::model::batch::Body;
use crate::source::{Catalog, Described, Scope, Target};
use crate::{Error, Position, Result, Table, TableName};

const RETRY_TICKS: u32 = 60;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct CatalogRead {
    /// The low mark must have reached this, since earlier DDL is not noted.
    floor: Position,
    surveyed: bool,
    /// DDL that a read may miss, with the end of its transaction.
    recent: Vec<(Target, Position)>,
    /// Tables with no schema in force whose rows a read may miss, with the end of the last such transaction.
    sighted: BTreeMap<Arc<TableName>, Position>,
    reading: Option<(Scope, Option<Catalog>)>,
    /// Tables being verified whose schemas are in force, but have yet to be compared with the catalog's.
    pub(super) unchecked: BTreeSet<TableName>,
    /// Those as of the read under way. The source is not prepared for the shapes that it finds for them.
    checking: BTreeSet<TableName>,
    /// Whether a table that the search finds, and that is not listed, can only have been made by a statement that was not logged.
    lists_all: bool,
    #[serde(default)]
    retry_ticks: u32,
    /// Whether the stream has shown rows of such a table.
    #[serde(default)]
    has_met_unlisted: bool,
    /// Such tables that the search has found, and left to a later read.
    #[serde(default)]
    pub(super) unlogged: BTreeSet<TableName>,
    /// The tables that are left out only because a parent is.
    #[serde(default)]
    orphans: BTreeSet<TableName>,
}

impl CatalogRead {
    pub(super) fn new(floor: Position, surveyed: bool) -> Self {
        Self {
            floor,
            surveyed,
            recent: Vec::new(),
            sighted: BTreeMap::new(),
            reading: None,
            unchecked: BTreeSet::new(),
            checking: BTreeSet::new(),
            lists_all: false,
            retry_ticks: 0,
            has_met_unlisted: false,
            unlogged: BTreeSet::new(),
            orphans: BTreeSet::new(),
        }
    }

    /// Has these tables' schemas checked, and the catalog searched for others.
    pub(super) fn check(&mut self, names: BTreeSet<TableName>) {
        if !names.is_empty() {
            self.unchecked = names;
            self.lists_all = self.surveyed;
            self.surveyed = false;
        }
    }

    pub(super) fn is_surveyed(&self) -> bool {
        self.surveyed
    }

    /// Whether a captured table that is not listed is known to have had no changes.
    pub(super) fn lists_all_changed(&self) -> bool {
        self.surveyed || self.lists_all && !self.has_met_unlisted
    }

    /// Whether every captured table's schema is in force.
    pub(super) fn is_done(&self, tables: &Tables) -> bool {
        self.surveyed && self.reading.is_none() && tables.unread().is_empty() && self.unchecked.is_empty()
    }

    /// Starts a read whose low mark is `low_mark`, if one would be of use.
    pub(super) fn poll(&mut self, low_mark: Position, tables: &Tables) -> Option<Scope> {
        if self.reading.is_some() || low_mark < self.floor {
            return None;
        }
        self.recent.retain(|(_, end)| *end > low_mark);
        let scope = if self.surveyed {
            let calm: Vec<_> =
                tables.unread().union(&self.unchecked).filter(|name| self.is_calm(name)).cloned().collect();
            (!calm.is_empty()).then(|| Scope::Only(calm.into()))?
        } else {
            let known = tables.known().filter(|name| !self.unchecked.contains(name));
            self.is_calm_overall().then(|| Scope::AllBut(known.cloned().collect()))?
        };
        self.floor = low_mark;
        self.checking = self.unchecked.clone();
        self.sighted.retain(|_, end| *end > low_mark);
        self.reading = Some((scope.clone(), None));
        Some(scope)
    }

    pub(super) fn take_reply(&mut self, catalog: Catalog) {
        self.reading.as_mut().expect("the catalog was asked for").1 = Some(catalog);
    }

    /// Takes note of DDL in the transaction that ends at `end`. It spoils a read under way even if the catalog has shown its
    /// effect, since the source describes a table by what its stream has shown too.
    pub(super) fn disturb(&mut self, target: Target, end: Position) {
        let is_read =
            |(scope, _): &(Scope, _)| !matches!(&target, Target::Table(name) if !scope.contains(name));
        if end > self.floor
            || self.reading.as_ref().is_some_and(is_read)
                && !self.recent.iter().any(|(other, _)| *other == target)
        {
            self.recent.push((target, end));
        }
    }

    /// Takes note of DDL while the catalog is not needed. Any later read must see it.
    pub(super) fn raise_floor(&mut self, end: Position) {
        self.floor = self.floor.max(end);
    }

    /// Spoils the read of a table if DDL on a parent may have changed its foreign keys.
    fn disturb_child(&mut self, table: &Table) {
        let is_on_parent = |target: &Target| table.foreign_keys.iter().any(|key| target.covers(&key.parent));
        let last = self.recent.iter().filter(|(target, _)| is_on_parent(target)).map(|(_, end)| *end).max();
        self.recent.extend(last.map(|end| (Target::Table(table.name.clone()), end)));
    }

    /// Whether it is time to try the tables again that are left out: a privilege or a setting changes with no DDL.
    fn is_retry_due(&mut self) -> bool {
        self.retry_ticks = (self.retry_ticks + 1) % RETRY_TICKS;
        self.retry_ticks == 0
    }

    /// Takes note that the table has rows in the transaction that ends at `end`.
    pub(super) fn sight(&mut self, name: Arc<TableName>, end: Position) {
        if end > self.floor {
            self.sighted.insert(name, end);
        }
    }

    /// Has the catalog searched for tables again.
    pub(super) fn survey_again(&mut self) {
        self.surveyed = false;
        self.lists_all = false;
    }

    pub(super) fn mask(&mut self, mask: &mut impl Mask) {
        self.reading
            .iter_mut()
            .flat_map(|(_, catalog)| catalog)
            .for_each(|catalog| mask::catalog(catalog, mask));
    }

    fn is_calm(&self, name: &TableName) -> bool {
        !self.recent.iter().any(|(target, _)| target.covers(name))
    }

    /// Whether no recent DDL has touched tables that it does not name.
    fn is_calm_overall(&self) -> bool {
        self.recent.iter().all(|(target, _)| matches!(target, Target::Table(_)))
    }

    fn take_settled(&mut self, position: Position) -> Option<(Scope, Catalog)> {
        let is_due = |catalog: &Catalog| catalog.high <= position;
        let (scope, catalog) = self.reading.take_if(|(_, catalog)| catalog.as_ref().is_some_and(is_due))?;
        Some((scope, catalog?))
    }
}

impl Machine {
    /// The tables that are left out.
    pub(super) fn left_out(&self) -> Vec<TableId> {
        let entries = self.tables.captured().iter().chain(self.tables.ancestors().iter());
        entries.filter(|(_, entry)| entry.refusal.is_some()).map(|(&id, _)| id).collect()
    }

    pub(super) fn retry_left_out(&mut self) {
        if !self.left_out().is_empty() && self.catalog.is_done(&self.tables) && self.catalog.is_retry_due() {
            self.left_out().into_iter().for_each(|id| self.tables.retry(id));
        }
    }

    /// Call when one of them may have been put right. The job is not live until it knows whether the children can be followed now.
    pub(super) fn retry_orphans(&mut self) {
        for name in std::mem::take(&mut self.catalog.orphans) {
            if let Some(id) = self.tables.find(&name) {
                self.tables.change(id, |entry| entry.refusal = None);
            }
        }
    }

    /// Takes note of rows that were not decoded.
    pub(super) fn skip(&mut self, name: Arc<TableName>) {
        let id = self.tables.find(&name);
        if let Some(id) = id.filter(|&id| is_ancestor(id) && self.tables.entry(id).is_removed) {
            self.keep_boundary();
            self.forget_ancestor(id, false);
        } else if id.is_some_and(|id| self.tables.entry(id).refusal.is_some()) {
            return;
        }
        self.catalog.has_met_unlisted |= id.is_none();
        self.catalog.sight(name, self.transaction().end);
    }

    /// The index among `tables` of a new one whose cascades come from a refused table, and why it is left out too.
    fn find_orphan(&self, tables: &[Described], refused: &[(TableName, Error)]) -> Option<(usize, Error)> {
        let entry = |name: &TableName| self.tables.find(name).map(|id| (id, self.tables.entry(id)));
        let refusal = |name: &TableName| match refused.iter().find(|(own, _)| own == name) {
            Some((_, error)) => self.catalog.is_calm(name).then_some(error),
            None => {
                entry(name)?.1.refusal.as_ref().filter(|_| tables.iter().all(|own| own.table.name != *name))
            }
        };
        let is_new = |table: &Table| {
            self.outbox.has_begun()
                && entry(&table.name).is_none_or(|(id, entry)| !is_ancestor(id) && entry.described.is_none())
        };
        let new =
            tables.iter().map(|described| &*described.table).enumerate().filter(|(_, table)| is_new(table));
        new.flat_map(|(index, table)| table.foreign_keys.iter().map(move |key| (index, table, key)))
            .find_map(|(index, table, key)| Some((index, key.unfollowed(&table.name, refusal(&key.parent)?))))
    }

    /// Adopts the catalog once the stream has passed its high mark.
    pub(super) fn adopt_catalog(&mut self) -> Result<()> {
        let position = self.cursor.position;
        let Some((scope, Catalog { mut tables, mut refused, deferred, bridges, .. })) =
            self.catalog.take_settled(position)
        else {
            return Ok(());
        };
        // A new job refuses a table. So does any job whose sink has it, since its readers would be left with stale rows.
        let is_had =
            |name| self.tables.find(name).is_some_and(|id| self.tables.entry(id).described.is_some());
        let is_fatal = |name| {
            !self.tables.find(name).is_some_and(is_ancestor) && (is_had(name) || !self.outbox.has_begun())
        };
        if let Some((_, error)) =
            refused.iter().find(|(name, _)| self.catalog.is_calm(name) && is_fatal(name))
        {
            return Err(error.clone());
        }
        tables.iter().for_each(|described| self.catalog.disturb_child(&described.table));
        while let Some((index, error)) = self.find_orphan(&tables, &refused) {
            let name = tables.remove(index).table.name.clone();
            self.catalog.orphans.insert(name.clone());
            refused.push((name, error));
        }
        let mut checked = BTreeSet::new();
        let mut has_taken_up = false;
        for described in tables {
            let name = &described.table.name;
            let is_unlogged = self.catalog.unlogged.remove(name)
                || self.catalog.lists_all && self.tables.find(name).is_none();
            let id = self.tables.list(name);
            let is_calm = self.catalog.is_calm(name);
            if self.catalog.checking.remove(name) {
                if is_calm && self.catalog.unchecked.contains(name) {
                    self.check_shape(id, &described.table);
                }
                checked.insert(id);
                continue;
            }
            assert_eq!(self.tables.entry(id).stage, Stage::Unread, "a schema in force is not read again");
            has_taken_up |= is_calm && self.tables.entry(id).refusal.is_some();
            if is_calm && is_ancestor(id) {
                self.adopt_ancestor(id, described);
            } else if is_calm && !self.adopt_to_verify(id, &described, &bridges) {
                // Its row changes up to here were skipped undecoded.
                self.copies.enqueue(id, &described.table, position);
                self.tables.change(id, |entry| {
                    entry.previous = entry.described.replace(described).map(|old| old.table);
                    entry.stage = Stage::Uncopied;
                    entry.refusal = None;
                });
                if is_unlogged {
                    self.emit(id, Body::Unlogged);
                }
                if self.takeover.is_none() && self.tables.entry(id).previous.is_none() {
                    self.emit(id, Body::Schema);
                }
            }
        }
        for (name, error) in refused {
            self.catalog.unlogged.remove(&name);
            if self.catalog.is_calm(&name) {
                let id = self.tables.list(&name);
                if self.tables.entry(id).refusal.is_none() && self.outbox.has_begun() {
                    self.outbox.fill();
                }
                self.tables.change(id, |entry| entry.refusal = Some(error));
            } else if matches!(scope, Scope::AllBut(_)) {
                // One that was asked for by name is listed already, unless it has been dropped since.
                self.tables.list(&name);
            }
        }
        if matches!(scope, Scope::AllBut(_)) {
            for name in &deferred {
                if self.catalog.lists_all && self.tables.find(name).is_none() {
                    self.catalog.unlogged.insert(name.clone());
                }
                self.tables.list(name);
            }
        }
        // A table whose CREATE was not logged may be newer than the read, and only its rows tell of it.
        let sighted;
        (sighted, self.catalog.sighted) =
            std::mem::take(&mut self.catalog.sighted).into_iter().partition(|(name, _)| scope.contains(name));
        for (name, end) in sighted {
            let id = self.tables.list(&name);
            if self.tables.entry(id).stage == Stage::Unread {
                self.catalog.disturb(Target::Table(TableName::clone(&name)), end);
            }
        }
        let wanted = self.tables.unread().union(&self.catalog.unchecked);
        let absent = wanted.filter(|name| {
            scope.contains(name) && self.catalog.is_calm(name) && deferred.binary_search(name).is_err()
        });
        // A search also misses a table that the account can no longer see. So one that the sink has is asked for by name.
        let is_gone = |id: &TableId| {
            let entry = self.tables.entry(*id);
            matches!(scope, Scope::Only(_)) || entry.described.is_none() && !is_ancestor(*id)
        };
        for id in absent
            .filter_map(|name| self.tables.find(name))
            .filter(|id| !checked.contains(id) && is_gone(id))
            .collect::<Vec<_>>()
        {
            if is_ancestor(id) {
                self.forget_ancestor(id, true);
                continue;
            }
            if self.tables.entry(id).stage == Stage::Live {
                self.emit(id, Body::Unlogged);
            }
            self.drop_table(id);
        }
        if let Scope::AllBut(known) = &scope {
            // A table that the read left out, and that has been dropped since, may have a successor.
            let all_remain = known.iter().all(|name| self.tables.find(name).is_some());
            self.catalog.surveyed |= all_remain && self.catalog.is_calm_overall();
            self.catalog.lists_all = false;
        }
        if has_taken_up {
            self.retry_orphans();
        }
        self.outbox.touch();
        // The first batch records where the job stands, also if there is no table yet.
        if !self.outbox.has_begun() && self.takeover.is_none() {
            self.outbox.fill();
        }
        Ok(())
    }
}
