//! The captured tables, and the schemas in force at the stream's position.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::mask::{self, Mask};
use super::{Entry, TableId, TableList, rewrite};
use crate::source::{Described, Target};
use crate::{Rewrite, Table, TableName};

/// The ids of [ancestors](super::Progress::ancestors) begin here.
pub(crate) const FIRST_ANCESTOR: TableId = 1 << 31;

pub(crate) fn is_ancestor(id: TableId) -> bool {
    id >= FIRST_ANCESTOR
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Tables {
    #[serde(rename = "roster")]
    captured: TableList,
    #[serde(default)]
    ancestors: TableList,
    /// A table at rest may be an ancestor too, and its name then stands for that.
    ids: BTreeMap<TableName, TableId>,
    unread: BTreeSet<TableName>,
    #[serde(rename = "doubted")]
    being_verified: BTreeSet<TableId>,
    rewrite: Rewrite,
    /// For each table whose schema is in force, the columns in which a change splits an update.
    watched: BTreeMap<TableId, Vec<usize>>,
}

impl Tables {
    pub(super) fn new(captured: TableList, rewrite: Rewrite) -> Self {
        let mut tables = Self {
            captured: Arc::clone(&captured),
            ancestors: TableList::default(),
            ids: BTreeMap::new(),
            unread: BTreeSet::new(),
            being_verified: BTreeSet::new(),
            rewrite,
            watched: BTreeMap::new(),
        };
        captured.iter().for_each(|(&id, entry)| tables.index(id, entry));
        tables
    }

    pub(super) fn captured(&self) -> &TableList {
        &self.captured
    }

    pub(super) fn ancestors(&self) -> &TableList {
        &self.ancestors
    }

    pub(super) fn set_ancestors(&mut self, ancestors: TableList) {
        ancestors.iter().for_each(|(&id, entry)| self.index(id, entry));
        self.ancestors = ancestors;
    }

    pub(super) fn entry(&self, id: TableId) -> &Entry {
        if is_ancestor(id) { &self.ancestors[&id] } else { &self.captured[&id] }
    }

    pub(super) fn described(&self, id: TableId) -> &Described {
        self.entry(id).described.as_ref().expect("the table's schema has been read")
    }

    pub(super) fn schema(&self, id: TableId) -> &Arc<Table> {
        &self.described(id).table
    }

    pub(super) fn watched(&self, id: TableId) -> &[usize] {
        &self.watched[&id]
    }

    pub(super) fn find(&self, name: &TableName) -> Option<TableId> {
        self.ids.get(name).copied()
    }

    /// The captured tables that `target` stands for.
    pub(super) fn covered(&self, target: &Target) -> Vec<TableId> {
        let mut ids: Vec<_> = match target {
            Target::Table(name) => self.find(name).into_iter().collect(),
            _ => self.ids.iter().filter(|(name, _)| target.covers(name)).map(|(_, &id)| id).collect(),
        };
        let own = |id: TableId| {
            let name = &self.entry(id).name;
            self.captured.iter().find(|(_, entry)| entry.name == *name).map(|(&id, _)| id)
        };
        ids = ids.into_iter().filter_map(|id| if is_ancestor(id) { own(id) } else { Some(id) }).collect();
        ids.retain(|&id| !self.entry(id).is_removed);
        ids
    }

    /// Has a table that is left out read again, and leaves it out until that is done.
    pub(super) fn retry(&mut self, id: TableId) {
        self.unread.insert(self.entry(id).name.clone());
    }

    /// The tables whose schemas must be read from the catalog.
    pub(super) fn unread(&self) -> &BTreeSet<TableName> {
        &self.unread
    }

    pub(super) fn being_verified(&self) -> &BTreeSet<TableId> {
        &self.being_verified
    }

    pub(super) fn rewrite(&self) -> &Rewrite {
        &self.rewrite
    }

    /// The tables whose schemas need not be read, in order.
    pub(super) fn known(&self) -> impl Iterator<Item = &TableName> {
        self.ids.keys().filter(|name| !self.unread.contains(name))
    }

    /// Finds the table, or adds it as unread.
    pub(super) fn list(&mut self, name: &TableName) -> TableId {
        self.find(name).unwrap_or_else(|| {
            let id = self.captured.last_key_value().map_or(0, |(last, _)| last + 1);
            self.put(id, Entry::new(name.clone()));
            id
        })
    }

    pub(super) fn change(&mut self, id: TableId, change: impl FnOnce(&mut Entry)) {
        let mut entry = self.entry(id).clone();
        change(&mut entry);
        self.put(id, entry);
    }

    pub(super) fn remove(&mut self, id: TableId) {
        let entry = Arc::make_mut(&mut self.captured).remove(&id).expect("the table is listed");
        self.ids.remove(&entry.name);
        self.unread.remove(&entry.name);
        self.being_verified.remove(&id);
        self.watched.remove(&id);
    }

    pub(super) fn mask(&mut self, mask: &mut impl Mask) {
        mask::table_list(&mut self.captured, mask);
        mask::table_list(&mut self.ancestors, mask);
    }

    fn put(&mut self, id: TableId, entry: Entry) {
        self.index(id, &entry);
        let list = if is_ancestor(id) { &mut self.ancestors } else { &mut self.captured };
        Arc::make_mut(list).insert(id, Arc::new(entry));
    }

    fn index(&mut self, id: TableId, entry: &Entry) {
        if !is_ancestor(id) && self.find(&entry.name).is_some_and(is_ancestor) {
            return;
        }
        self.ids.insert(entry.name.clone(), id);
        if entry.is_being_verified {
            self.being_verified.insert(id);
        } else {
            self.being_verified.remove(&id);
        }
        match entry.in_force() {
            Some(table) => {
                self.unread.remove(&entry.name);
                self.watched.insert(id, rewrite::watched_columns(table, &self.rewrite));
            }
            None if entry.is_at_rest() => drop(self.unread.remove(&entry.name)),
            None => drop(self.unread.insert(entry.name.clone())),
        }
    }
}
