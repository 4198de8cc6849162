//! Adds up the requests that wait for a job: to resync, to park and to repair.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Repair, Resync};

/// What can be asked of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RequestKind {
    /// To copy tables again. Of all tables, it also gives up the job's position in the binlog.
    Resync,
    /// To suspend them.
    Park,
    /// To correct the rows that differ. Of all tables, it gives up the job's position too.
    Repair,
}

/// Which tables a request is for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableSelection {
    /// Whether it is for every table.
    pub all: bool,
    /// If not, their names, each as `database.table`.
    pub tables: BTreeSet<String>,
}

impl TableSelection {
    fn names(&self) -> Option<Vec<String>> {
        (!self.all).then(|| self.tables.iter().cloned().collect())
    }
}

impl fmt::Display for TableSelection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.names().map_or_else(|| "every table".to_owned(), |names| names.join(", ")))
    }
}

/// Several requests, with all of each kind as one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Requested {
    /// The tables to copy again.
    pub resync: Option<TableSelection>,
    /// Those to suspend.
    pub park: Option<TableSelection>,
    /// Those to repair.
    pub repair: Option<TableSelection>,
}

impl Requested {
    /// Adds a request that is later than the others.
    pub fn add(&mut self, kind: RequestKind, TableSelection { all, tables }: TableSelection) {
        let wanted = match kind {
            RequestKind::Repair => self.repair.get_or_insert_default(),
            RequestKind::Park => self.park.get_or_insert_default(),
            RequestKind::Resync => {
                // The later request counts, and in the job parking wins.
                self.park
                    .iter_mut()
                    .for_each(|park| park.tables.retain(|name| !all && !tables.contains(name)));
                self.park.take_if(|park| park.tables.is_empty());
                self.resync.get_or_insert_default()
            }
        };
        wanted.all |= all;
        wanted.tables.extend(tables);
        wanted.tables.retain(|_| !wanted.all);
    }

    /// Whether nothing is asked for.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The job's [`resync`](super::Options::resync).
    pub fn to_resync(&self) -> Option<Resync> {
        Some(self.resync.as_ref()?.names().map_or(Resync::All, Resync::Tables))
    }

    /// Its [`park`](super::Options::park).
    pub fn to_park(&self) -> Vec<String> {
        self.park.as_ref().and_then(TableSelection::names).unwrap_or_default()
    }

    /// Its [`repair`](super::Options::repair).
    pub fn to_repair(&self) -> Option<Repair> {
        Some(self.repair.as_ref()?.names().map_or(Repair::AllFromEnd, Repair::Tables))
    }
}
