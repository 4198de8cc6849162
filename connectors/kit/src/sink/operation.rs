//! What the planner asks of a backend.

use std::sync::Arc;

use plimsoll_engine::machine::Item;
use plimsoll_engine::{BatchId, Change, Position, Reshape, Table, TableName};
use serde::{Deserialize, Serialize};

use crate::Place;

/// How far a table has got in a sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CopyState {
    /// Its copy has begun. Readers may still have the rows of an earlier one.
    Copying,
    /// The sink has all of its rows.
    Live,
    /// It gets no changes, and readers keep the rows that they had.
    Stale,
}

/// One step for a [`Backend`](super::Backend). A backend that is not atomic is given an unfinished batch's operations again, in the
/// same order.
#[derive(Clone, Copy, Debug)]
pub enum Operation<'a> {
    /// Begins an empty copy of the table for this target, and abandons any unfinished copy. Readers should keep the rows of an
    /// earlier copy until `Publish`.
    Create(&'a Arc<Table>, &'a Place),
    /// Like `Create`, but keeps the rows that the target already has, and takes them as the copy. `Publish` follows at once.
    Adopt(&'a Arc<Table>, &'a Place),
    /// Changes rows of the table's newest copy.
    Write(Rows<'a>),
    /// Applies a schema change to the newest copy. Its batch holds no other change.
    Alter(&'a Reshape),
    /// Removes all rows of the newest copy, as for a TRUNCATE.
    Clear(&'a Arc<Table>),
    /// The copy is complete. Shows it to readers, and removes any earlier one.
    Publish(&'a Arc<Table>),
    /// Stops writing to the table, and keeps the rows that readers have. The backend may not know it, or may have retired it before.
    Retire(&'a TableName),
    /// Removes the table's rows and its record. The backend may not know it.
    Discard(&'a Arc<Table>),
    /// Like `Discard`, for a table that the source dropped in a batch which the sink has lost. Its record may be out of date, so
    /// anything in its target that the job did not write must stay.
    DiscardLeftover(&'a TableName),
}

impl<'a> Operation<'a> {
    /// The table that it is about.
    pub fn table_name(&self) -> &'a TableName {
        match *self {
            Self::Create(table, _)
            | Self::Adopt(table, _)
            | Self::Clear(table)
            | Self::Publish(table)
            | Self::Discard(table) => &table.name,
            Self::Write(rows) => &rows.table().name,
            Self::Alter(reshape) => &reshape.after().name,
            Self::Retire(name) | Self::DiscardLeftover(name) => name,
        }
    }
}

/// One or more changes to one table. They are all snapshot rows, or all from one transaction.
#[derive(Clone, Copy, Debug)]
pub struct Rows<'a> {
    pub(super) item: &'a Item,
    pub(super) is_repairing: bool,
}

impl<'a> Rows<'a> {
    /// Their table.
    pub fn table(self) -> &'a Arc<Table> {
        &self.item.table
    }

    /// The changes, in order.
    pub fn changes(self) -> impl Iterator<Item = Change<'a>> {
        self.item.changes()
    }

    /// Whether the table has been [read back](super::Backend::read_back) and its repair has not ended. The sink may then lack a row
    /// that a change updates or deletes, or already have one that it inserts.
    pub fn is_repairing(self) -> bool {
        self.is_repairing
    }
}

/// The end of a batch.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Batch<'a> {
    /// The batch's name, to store. `None` if the job starts over: all tables are retired, and the sink then holds no batch.
    pub id: Option<BatchId>,
    /// The last batch committed. The commit must fail if the sink holds another.
    pub previous: Option<BatchId>,
    /// The source's position, at which the sink is exact once this batch is applied.
    pub position: Position,
    /// The tables whose state may differ from that at the last batch. At a run's first batch, all of them.
    pub changed: Vec<TableState<'a>>,
}

/// A table's status at the end of a batch.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TableState<'a> {
    /// Its name in the source.
    pub name: &'a TableName,
    /// Its last known schema. That also shows changes which call for no `Alter`, such as a new secondary index.
    pub schema: Option<&'a Arc<Table>>,
    /// Whether its copy is complete.
    pub is_copied: bool,
    /// Whether its rows may be wrong, and are being compared with the source's. Until then a unique index may not hold.
    pub is_repairing: bool,
    /// Whether that is because the source changed it in a way that could not be followed, so that its schema is not final.
    pub is_reread: bool,
}
