//! Keeps a job's tables in its store, so that a batch writes only those that it changes.
//!
//! A table has a record for each batch that changed it. The one in force at a batch is the last one up to it. Older
//! ones are removed once a newer one's batch is confirmed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::journal::{self, Saved, TABLES};
use crate::machine::{Checkpoint, Entry, TableId, TableList};
use crate::{Result, Store};

fn key(id: TableId, number: u64) -> String {
    format!("{TABLES}{id}/{number}")
}

/// For each table, the numbers of the batches that have a record of it.
#[derive(Debug, Default)]
pub(super) struct Versions(BTreeMap<TableId, BTreeSet<u64>>);

impl Versions {
    pub(super) async fn list(store: &mut impl Store) -> Result<Self> {
        let mut versions = Self::default();
        for key in store.keys(TABLES).await? {
            let parse = || {
                let (id, number) = key.strip_prefix(TABLES)?.split_once('/')?;
                id.parse().ok().zip(number.parse().ok())
            };
            let (id, number) = parse().ok_or_else(|| journal::damaged(&key, "it names no table"))?;
            versions.0.entry(id).or_default().insert(number);
        }
        Ok(versions)
    }

    /// The saved checkpoint with its tables.
    pub(super) async fn complete(&self, store: &mut impl Store, saved: &Saved) -> Result<Arc<Checkpoint>> {
        let mut checkpoint = Checkpoint::clone(&saved.checkpoint);
        let mut tables = BTreeMap::new();
        for (&id, numbers) in &self.0 {
            if let Some(&number) = numbers.range(..=checkpoint.batch.number).next_back() {
                let entry = journal::load::<Option<Arc<Entry>>>(store, &key(id, number)).await?;
                tables.extend(entry.flatten().map(|entry| (id, entry)));
            }
        }
        checkpoint.progress.tables = Arc::new(tables);
        Ok(Arc::new(checkpoint))
    }

    /// Keeps the records of `tables`, which are those of batch `number`, and returns the keys of all others.
    pub(super) fn keep(self, number: u64, tables: TableList) -> (SavedTables, Vec<String>) {
        let mut newest = BTreeMap::new();
        let mut stale = Vec::new();
        for (id, mut numbers) in self.0 {
            let kept = numbers.range(..=number).next_back().copied().filter(|_| tables.contains_key(&id));
            newest.extend(kept.filter(|kept| numbers.remove(kept)).map(|kept| (id, kept)));
            stale.extend(numbers.into_iter().map(|number| key(id, number)));
        }
        (SavedTables { tables, newest, superseded: Vec::new() }, stale)
    }
}

/// The tables that the store holds.
#[derive(Debug)]
pub(super) struct SavedTables {
    tables: TableList,
    /// The batch of each one's newest record.
    newest: BTreeMap<TableId, u64>,
    /// Records, by table and batch, that are not needed once the batch with the first number is confirmed.
    superseded: Vec<(u64, TableId, u64)>,
}

impl SavedTables {
    /// Adds the entries that bring the store up to `checkpoint`.
    pub(super) fn save(
        &mut self,
        checkpoint: &Checkpoint,
        confirmed: u64,
        entries: &mut Vec<(String, Option<Vec<u8>>)>,
    ) {
        let number = checkpoint.batch.number;
        let new = &checkpoint.progress.tables;
        let old = std::mem::replace(&mut self.tables, Arc::clone(new));
        if !Arc::ptr_eq(&old, new) {
            let gone = old.keys().filter(|id| !new.contains_key(id));
            for &id in gone.chain(new.keys().filter(|id| old.get(id) != new.get(id))) {
                entries.push(journal::entry(key(id, number), &new.get(&id)));
                let older = self.newest.remove(&id).filter(|older| *older != number);
                self.superseded.extend(older.map(|older| (number, id, older)));
                if new.contains_key(&id) {
                    self.newest.insert(id, number);
                } else {
                    // The mark of its removal is needed only while an older record is there.
                    self.superseded.push((number, id, number));
                }
            }
        }
        let spent = self.superseded.extract_if(.., |(by, ..)| *by <= confirmed);
        let spent = spent.filter(|(_, id, number)| self.newest.get(id) != Some(number));
        entries.extend(spent.map(|(_, id, number)| (key(id, number), None)));
    }
}
