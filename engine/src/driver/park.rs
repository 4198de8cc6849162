//! Decides which tables a run parks.
//!
//! To **park** a table is to stop delivering it. A sink that is not atomic is first sent its unfinished batches again, with the very
//! row that it rejected. So it is told to ignore errors on each table that is to be parked or resynced, which is a **waiver**. The
//! sink may then lack rows, so the waiver is saved first: the table is parked or resynced even if a crash loses the request.

use serde::{Deserialize, Serialize};

use super::journal::{self, WAIVED};
use crate::machine::Checkpoint;
use crate::{Result, Resync, Store, TableName};

/// A table whose errors the sink was told to ignore, by [`Sink::waive`](crate::Sink::waive), so that it may lack rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Waiver {
    pub(super) table: TableName,
    /// The last batch that may have left some out.
    last: u64,
    /// Whether it was to be parked, rather than resynced. Format 1 does not say, and has a list of the other two.
    #[serde(default = "yes")]
    pub(super) is_for_parking: bool,
}

fn yes() -> bool {
    true
}

#[derive(Debug)]
pub(super) struct Waivers(Vec<Waiver>);

impl Waivers {
    pub(super) async fn load(store: &mut impl Store) -> Result<Self> {
        Ok(Self(journal::load(store, WAIVED).await?.unwrap_or_default()))
    }

    /// Adds `tables`, for the batches up to `last`.
    pub(super) fn grant(&mut self, tables: &[TableName], last: u64, is_for_parking: bool) {
        self.0.retain(|waiver| !tables.contains(&waiver.table));
        self.0.extend(tables.iter().map(|table| Waiver { table: table.clone(), last, is_for_parking }));
    }

    pub(super) fn of_batch(&self, number: u64) -> impl Iterator<Item = Waiver> {
        self.0.iter().filter(move |waiver| number <= waiver.last).cloned()
    }

    /// Takes note that the sink holds batch `number`. A batch after a waiver's last has parked or resynced its table.
    pub(super) fn settle(&mut self, number: u64) {
        self.0 = self.of_batch(number).map(|waiver| Waiver { last: number, ..waiver }).collect();
    }

    pub(super) fn entry(&self) -> (String, Option<Vec<u8>>) {
        if self.0.is_empty() { (WAIVED.to_owned(), None) } else { journal::entry(WAIVED, &self.0) }
    }
}

/// The tables of `newest` that are to be copied again.
pub(super) fn resynced(resync: Option<&Resync>, newest: &Checkpoint) -> Vec<TableName> {
    let is_asked = |name: &&TableName| match resync {
        Some(Resync::All) => true,
        Some(Resync::Tables(names)) => names.iter().any(|asked| **name == **asked),
        None => false,
    };
    newest.progress.tables.values().map(|entry| &entry.name).filter(is_asked).cloned().collect()
}

/// The tables that go by these names. The job need not know one yet, since its very schema may have been rejected.
pub(super) fn resolve(names: &[String], newest: Option<&Checkpoint>) -> Vec<TableName> {
    let known = |name: &str| {
        let entry = newest?.progress.tables.values().find(|entry| entry.name == name);
        entry.map(|entry| entry.name.clone())
    };
    let split = |name: &str| name.split_once('.').map(|(database, table)| TableName::new(database, table));
    names.iter().filter_map(|name| known(name).or_else(|| split(name))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_waiver_of_format_1_parks_its_table() {
        let stored = r#"[[{"database":"shop","table":"t"},7]]"#;
        let waivers = Waivers(serde_json::from_str(stored).unwrap());
        let found = Vec::from_iter(waivers.of_batch(7).map(|waiver| (waiver.table, waiver.is_for_parking)));
        assert_eq!(found, [(TableName::new("shop", "t"), true)]);
        assert_eq!(waivers.of_batch(8).count(), 0);
    }
}
