//! What a job must remember in order to resume. What is saved with each batch does not grow with the number
//! of tables.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Ranges, TableId};
use crate::compare::NOT_COPIED;
use crate::source::{Cursor, Described, Origin};
use crate::{BatchId, Error, ReadBack, Table, TableName};

/// The progress that a sink has made once it holds a certain batch.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The batch.
    pub batch: BatchId,
    /// The batch that it follows.
    pub previous: Option<BatchId>,
    /// The progress.
    pub progress: Progress,
}

impl Checkpoint {
    /// All of it whose size does not grow with the number of tables.
    #[must_use]
    pub fn without_tables(&self) -> Self {
        Self { progress: Progress { tables: TableList::default(), ..self.progress.clone() }, ..*self }
    }
}

/// A transaction boundary, and the key ranges that are exact there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Progress {
    /// Whose binlog the boundary is in, and by which patterns the tables were chosen.
    pub origin: Arc<Origin>,
    /// The boundary.
    pub cursor: Cursor,
    /// When the last transaction before it was logged, or 0.
    pub unix_seconds: u64,
    /// Whether the catalog has been searched for every table that the patterns match. The binlog shows later ones.
    pub surveyed: bool,
    /// The tables. The store keeps each apart, and writes it only when it changes.
    #[serde(default)]
    pub tables: TableList,
    /// The tables that are partly copied.
    pub copying: BTreeMap<TableId, Copied>,
    /// How many rows have been copied, over all tables.
    pub copied_rows: u64,
    /// The tables that are not delivered, and are followed only because their changes may cascade into ones that are.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub ancestors: TableList,
    /// Names the state of the job's [kept rows](crate::KeptStore) at the boundary, if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<BatchId>,
}

impl Progress {
    /// Whether every table is known, and is either at rest, or wholly copied and not being verified.
    pub fn is_live(&self) -> bool {
        let is_done =
            |entry: &Arc<Entry>| entry.is_at_rest() || entry.stage == Stage::Live && !entry.is_being_verified;
        self.surveyed && self.tables.values().all(is_done)
    }

    /// The schemas that the sink has been given, of the tables that it has not been told to drop.
    pub fn schemas(&self) -> Vec<Arc<Table>> {
        self.tables.values().filter_map(|entry| entry.sink_schema().cloned()).collect()
    }
}

/// The captured tables.
pub type TableList = Arc<BTreeMap<TableId, Arc<Entry>>>;

/// One captured table.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry {
    /// Its name.
    pub name: TableName,
    /// Its last known schema, which is in force unless the table is [`Stage::Unread`].
    pub described: Option<Described>,
    /// The schema that the sink still has, while the first rows of a new copy are awaited. A new schema ends the old
    /// rows for the readers of a log, so it is not sent until there is something to put in their place.
    #[serde(default)]
    pub previous: Option<Arc<Table>>,
    /// How far it has got.
    pub stage: Stage,
    /// Whether the sink holds rows of it that may be wrong, and have yet to be compared with the source's.
    #[serde(default, rename = "is_doubted")]
    pub is_being_verified: bool,
    /// Whether it is being verified, and the sink gets none of its changes to a range until that has been compared.
    #[serde(default)]
    pub is_withheld: bool,
    /// Whether it is being verified for a write that was logged without its rows. More may follow, so its comparison waits.
    #[serde(default)]
    pub is_unsettled: bool,
    /// What may be wrong for a cascade that the server may have skipped.
    #[serde(default, skip_serializing_if = "Unconfirmed::is_nothing")]
    pub unconfirmed: Unconfirmed,
    /// Whether it was taken over with no copy, so that the sink has not been given all of its rows.
    #[serde(default)]
    pub is_inherited: bool,
    /// Whether it has been parked, and so stays [`Stage::Unread`] until it is resynced, even through a DROP.
    #[serde(default)]
    pub is_suspended: bool,
    /// Whether the patterns have ceased to match it. It stays [`Stage::Unread`], and the sink keeps its rows. For an
    /// [ancestor](Progress::ancestors), whether it does not exist.
    #[serde(default)]
    pub is_removed: bool,
    /// Why it is left out, if it is: the source cannot follow it, and the sink has never had it.
    #[serde(default)]
    pub refusal: Option<Error>,
}

impl Entry {
    /// A table of which only the name is known.
    pub fn new(name: TableName) -> Self {
        Self {
            name,
            described: None,
            previous: None,
            stage: Stage::Unread,
            is_being_verified: false,
            is_withheld: false,
            is_unsettled: false,
            unconfirmed: Unconfirmed::Nothing,
            is_inherited: false,
            is_suspended: false,
            is_removed: false,
            refusal: None,
        }
    }

    /// Its last known schema.
    pub fn schema(&self) -> Option<&Arc<Table>> {
        self.described.as_ref().map(|described| &described.table)
    }

    /// Its schema, if that is in force.
    pub fn in_force(&self) -> Option<&Arc<Table>> {
        self.schema().filter(|_| self.stage != Stage::Unread)
    }

    pub(crate) fn end_verification(&mut self) {
        self.is_being_verified = false;
        self.is_withheld = false;
        self.is_unsettled = false;
    }

    /// The last schema that the sink was given.
    pub fn sink_schema(&self) -> Option<&Arc<Table>> {
        self.previous.as_ref().or(self.schema())
    }

    /// Whether it is not read until a person does something about it.
    pub fn is_at_rest(&self) -> bool {
        self.is_suspended || self.is_removed || self.refusal.is_some()
    }

    /// Why a sink that reads back so much cannot be compared with the source on this table, if it cannot.
    pub(crate) fn why_incomparable(&self, read_back: ReadBack) -> Option<&'static str> {
        match read_back {
            ReadBack::Nothing => Some("the sink cannot be read back"),
            _ if self.is_suspended => Some("it is parked"),
            _ if self.refusal.is_some() => Some("it is left out"),
            _ if self.stage != Stage::Live && !self.is_being_verified => Some(NOT_COPIED),
            ReadBack::Log if self.is_inherited => {
                Some("the sink lacks its rows from before the job's `start`")
            }
            _ => None,
        }
    }
}

/// What has yet to be confirmed of a table on a server that [may skip a cascade](Origin::may_skip_cascades).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Unconfirmed {
    /// No cascade has reached it since it was last found right.
    #[default]
    Nothing,
    /// One may have. The sink has what the kept rows have, so a recheck of those is enough.
    KeptRows,
    /// Since then the sink has also been given rows from the source, so it may differ from the kept rows.
    Sink,
}

impl Unconfirmed {
    /// Whether the table needs no recheck.
    pub fn is_nothing(&self) -> bool {
        *self == Self::Nothing
    }
}

/// How far a table has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Stage {
    /// Its schema must be read from the catalog. Its changes are skipped, and the sink holds none of its rows
    /// unless it is being verified.
    Unread,
    /// Its schema is known. The sink holds the ranges in [`Progress::copying`], if any.
    Uncopied,
    /// The sink holds all of it.
    Live,
}

/// What has been copied of one table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Copied {
    /// The key ranges.
    pub ranges: Ranges,
    /// How many rows they held when they were copied.
    pub rows: u64,
}
