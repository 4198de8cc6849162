//! What goes into the machine, and what comes out.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Checkpoint, Progress};
use crate::source::{Bound, Catalog, Changes, Chunk, Cursor, Ddl, Described, KeyRange, Packed, Proof};
use crate::{BatchId, Part, Rewrite, Table, Transaction};

/// A table's place in the job's catalog.
pub type TableId = usize;

/// Names one read of one chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ChunkId {
    /// The chunk's table.
    pub table: TableId,
    /// Counts that table's reads in this run.
    pub serial: u64,
}

/// The bounds on everything that the machine holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Limits {
    /// The most rows that one SELECT reads.
    pub chunk_rows: usize,
    /// The size at which a chunk ends early.
    pub chunk_bytes: usize,
    /// The most chunks being read at once. As many again may wait for their high mark.
    pub readers: usize,
    /// The most that a table's tail, or one chunk's overlay, may hold.
    pub tail_bytes: usize,
    /// The size at which output is handed over as a part.
    pub part_bytes: usize,
    /// No chunk is read while the stream has more binlog than this ahead of it.
    pub far_behind_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            chunk_rows: 8192,
            chunk_bytes: 4 << 20,
            readers: 4,
            tail_bytes: 16 << 20,
            part_bytes: 256 << 10,
            far_behind_bytes: 64 << 20,
        }
    }
}

/// Where a run begins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Start {
    /// The job.
    pub job: u64,
    /// The run's epoch.
    pub epoch: u64,
    /// The batch that the sink holds. With none, the machine begins by reading the catalog.
    pub held: Option<BatchId>,
    /// That batch's progress, or just the end of the binlog.
    pub progress: Progress,
    /// The tables that `progress` counts.
    pub tables: Arc<[Described]>,
    /// Which updates the sink wants rewritten.
    pub rewrite: Rewrite,
}

/// What the machine wants of a table's row changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Interest {
    /// Nothing: no schema is in force yet.
    None,
    /// Only [`Input::Mention`]: its copy has not begun.
    Mention(TableId),
    /// [`Input::Rows`] with sort keys: it is being copied.
    RowsAndKeys(TableId, Arc<Table>),
    /// [`Input::Rows`]: it is live.
    Rows(TableId, Arc<Table>),
}

/// Something that happened.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Input {
    /// A transaction begins in the stream.
    Begin(Transaction),
    /// It changed these rows.
    Rows {
        /// Their table.
        table: TableId,
        /// The changes.
        changes: Changes,
        /// The sort key of each image in `changes`, in order, if the machine's interest asks for them.
        sort_keys: Option<Packed>,
    },
    /// It changed rows of this table, which were not decoded.
    Mention(TableId),
    /// It ran this statement.
    Ddl(Ddl),
    /// It ends.
    Commit,
    /// The stream moved on between transactions.
    Advance(Cursor),
    /// The answer to [`Request::Prove`].
    Proof(Proof),
    /// The answer to [`Request::Describe`].
    Catalog(Catalog),
    /// The answer to [`Request::Cut`].
    Cuts {
        /// The table.
        table: TableId,
        /// Where to cut.
        bounds: Vec<Bound>,
    },
    /// The answer to [`Request::Read`].
    Chunk {
        /// The read.
        id: ChunkId,
        /// What it found.
        chunk: Chunk,
    },
    /// The sink has committed every batch up to this number.
    Confirmed(u64),
    /// It is time to record progress that made no output.
    Tick,
}

/// A call to make on the [`Source`](crate::source::Source). It must start after it was polled.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Request {
    /// Prove what is visible.
    Prove,
    /// Read the catalog.
    Describe,
    /// Find chunk boundaries.
    Cut {
        /// The table.
        table: TableId,
        /// The range to cut.
        range: KeyRange,
        /// The rows that a chunk should have.
        rows: usize,
    },
    /// Read a chunk.
    Read {
        /// Names the read.
        id: ChunkId,
        /// The range to read.
        range: KeyRange,
        /// The most rows to return.
        rows: usize,
    },
}

/// Something to store and deliver, in order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Output {
    /// A part of the batch under way.
    Part(Part),
    /// The batch ends: save this checkpoint, then commit the sink, then answer with [`Input::Confirmed`].
    Seal {
        /// The batch's checkpoint.
        checkpoint: Arc<Checkpoint>,
        /// The number of the last batch that the sink is known to hold. Older checkpoints are not needed.
        confirmed: u64,
    },
    /// The sink holds this checkpoint's batch, and is exact at its progress: replace the checkpoint saved.
    Amend(Arc<Checkpoint>),
}
