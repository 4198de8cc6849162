//! What a job must remember in order to resume. Its size does not grow with the number of tables.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Ranges, TableId};
use crate::BatchId;
use crate::source::Cursor;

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

/// A transaction boundary, and the key ranges that are exact there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Progress {
    /// The boundary.
    pub cursor: Cursor,
    /// When the last transaction before it was logged, or 0.
    pub unix_seconds: u64,
    /// How many tables the job has.
    pub tables: usize,
    /// The first table whose copy has not begun.
    pub next_table: TableId,
    /// The tables that are partly copied. The other tables before `next_table` are wholly copied.
    pub copying: BTreeMap<TableId, Copied>,
    /// How many rows have been copied, over all tables.
    pub copied_rows: u64,
}

impl Progress {
    /// Whether all of this table is copied.
    pub fn is_live(&self, table: TableId) -> bool {
        table < self.next_table && !self.copying.contains_key(&table)
    }
}

/// What has been copied of one table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Copied {
    /// The key ranges.
    pub ranges: Ranges,
    /// How many rows they held when they were copied.
    pub rows: u64,
}
