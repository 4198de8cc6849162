//! What goes into the machine, and what comes out.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Checkpoint, Progress, Unconfirmed, named};
use crate::source::{Bound, Catalog, Changes, Chunk, Ddl, KeyRange, Packed, Proof, Scope, Window};
use crate::{BatchId, Error, Part, Position, ReadBack, Rewrite, Table, TableName, Transaction};

/// Names a table within its job. Tables are copied in this order.
pub type TableId = usize;

/// Names one turn at copying a table. DDL ends a turn, and the answers that belong to it are then dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CopyId {
    /// The table.
    pub table: TableId,
    /// Counts the turns of this run.
    pub turn: u64,
}

/// Names one read of one chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ChunkId {
    /// The chunk's copy.
    pub copy: CopyId,
    /// Counts that copy's reads.
    pub serial: u64,
}

/// What a job does about a statement whose effect on a table's rows it cannot work out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum OnSchemaChange {
    /// It copies that table again, while the others keep streaming.
    #[default]
    Recopy,
    /// It stops just before the statement, until that table is resynced.
    Stop,
}

/// The bounds on everything that the machine holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
    /// The size at which a batch is sealed, though the sink has yet to confirm those before it.
    pub batch_bytes: usize,
    /// No chunk is read while the stream has more binlog than this ahead of it.
    pub far_behind_bytes: u64,
}

impl Limits {
    /// The memory that a job takes by default, beside a few times its largest row.
    pub const MEMORY_BYTES: usize = 256 << 20;

    /// Whether a table with this many `chunks` under way must wait until one has shown how large its rows are.
    pub(crate) fn awaits_row_size(chunks: usize, is_measured: bool) -> bool {
        const FIRST_CHUNKS: usize = 4;
        !is_measured && chunks >= FIRST_CHUNKS
    }

    /// The same, with sizes that keep a job within `memory_bytes`. The chunks get an eighth of that, their overlays half at
    /// worst, and the output an eighth.
    #[must_use]
    pub fn within(self, memory_bytes: usize) -> Self {
        let default = Self::default();
        let readers = self.readers.max(default.readers);
        let chunk_bytes = default.chunk_bytes.min(memory_bytes / 16 / readers);
        Self { chunk_bytes, tail_bytes: memory_bytes / 4 / readers, batch_bytes: memory_bytes / 64, ..self }
    }

    /// How many rows of this size a chunk asks for. It aims below the byte limit, since the server sends rows past that only
    /// for them to be thrown away.
    pub(crate) fn rows_for(&self, row_bytes: usize) -> usize {
        (self.chunk_bytes / 4 * 3).checked_div(row_bytes).unwrap_or(usize::MAX).clamp(1, self.chunk_rows)
    }

    /// Whether another chunk may be read, while some are `reading` and others `waiting` for their merge. A chunk has at least one
    /// row, and reading a row takes four times its size. So there are fewer of them where rows are large.
    pub(crate) fn may_read(&self, reading: usize, waiting: usize, row_bytes: usize) -> bool {
        let most = 2 * self.readers;
        let fitting = (most.saturating_mul(self.chunk_bytes) / 4).checked_div(row_bytes).unwrap_or(most);
        reading < self.readers && reading + waiting < fitting.clamp(1, most)
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            chunk_rows: 8192,
            chunk_bytes: 4 << 20,
            readers: 4,
            tail_bytes: 16 << 20,
            part_bytes: 256 << 10,
            batch_bytes: 4 << 20,
            far_behind_bytes: 64 << 20,
        }
    }
}

/// Where a run begins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    /// The job.
    pub job: u64,
    /// The run's epoch.
    pub epoch: u64,
    /// The batch that the sink holds.
    pub held: Option<BatchId>,
    /// That batch's progress, or just a position in the binlog.
    pub progress: Progress,
    /// Tables that the job's patterns do not match, and that the sink is to drop.
    pub dropped: Vec<TableId>,
    /// All the others that they do not match, in order.
    #[serde(default)]
    pub removed: Vec<TableId>,
    /// Tables to copy again. With this, the run's first batch is made at once, even if it is empty.
    pub resynced: Option<Vec<TableId>>,
    /// Tables to suspend. With any, the same holds, unless the sink has no batch yet.
    pub parked: Vec<TableName>,
    /// Tables whose rows in the sink are to be compared with the source's.
    #[serde(rename = "doubted")]
    pub to_verify: Vec<TableId>,
    /// Tables to read again, since their rows in the sink may lack cascades.
    #[serde(default)]
    pub reread: Vec<TableId>,
    /// Whether the stream begins past the position that the sink has reached, so that no schema is in force.
    #[serde(rename = "has_leapt")]
    pub has_skipped_gap: bool,
    /// Whether the run copies nothing, and ends once no table is being verified.
    pub only_compares: bool,
    /// Whether the sink has every table already. The run then only finds their schemas, and makes one batch.
    pub takeover: bool,
    /// Which updates the sink wants rewritten.
    pub rewrite: Rewrite,
    /// What to do about DDL that is not understood.
    pub on_schema_change: OnSchemaChange,
    /// What the sink can read back.
    #[serde(default)]
    pub read_back: ReadBack,
    /// Whether the sink may be filled again with nobody asked.
    #[serde(default)]
    pub is_volatile: bool,
}

impl Start {
    /// A run that goes on from `progress`, with nothing else asked of it.
    pub fn new(job: u64, epoch: u64, held: Option<BatchId>, progress: Progress) -> Self {
        Self {
            job,
            epoch,
            held,
            progress,
            dropped: Vec::new(),
            removed: Vec::new(),
            resynced: None,
            parked: Vec::new(),
            to_verify: Vec::new(),
            reread: Vec::new(),
            has_skipped_gap: false,
            only_compares: false,
            takeover: false,
            rewrite: Rewrite::default(),
            on_schema_change: OnSchemaChange::default(),
            read_back: ReadBack::default(),
            is_volatile: false,
        }
    }
}

/// What the machine wants of a table's row changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Interest {
    /// [`Input::Ddl`] that creates the table if it is absent: the machine has not heard of it.
    Unlisted,
    /// Only [`Input::Skipped`]: no schema is in force yet, or it is an ancestor.
    None,
    /// Only [`Input::Mention`]: the sink gets none of them, and no chunk of it is under way.
    Mention(TableId),
    /// [`Input::Rows`] with sort keys: it is being copied or compared.
    RowsAndKeys(TableId, Arc<Table>),
    /// [`Input::Rows`]: it is live.
    Rows(TableId, Arc<Table>),
}

/// Something that happened.
// Traces hold it by position, for speed. Add variants only at the end, and fields only to what is `named`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Input {
    /// A transaction begins in the stream. One that corrects a skipped cascade ends where the last one did.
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
    /// The same, for a table that has no schema in force.
    Skipped(Arc<TableName>),
    /// It ran this statement.
    Ddl(#[serde(with = "named")] Ddl),
    /// The source sets or removes a note, as of the next boundary.
    Note(Arc<str>, Option<Arc<str>>),
    /// It ends.
    Commit,
    /// The stream moved on between transactions.
    Advance(Position),
    /// The answer to [`Request::Prove`].
    Proof(Proof),
    /// The answer to [`Request::Describe`].
    Catalog(#[serde(with = "named")] Catalog),
    /// The answer to [`Request::Cut`].
    Cuts {
        /// The copy.
        copy: CopyId,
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
    /// The answer to [`Request::OpenSnapshot`].
    Window(Window),
    /// The answer to [`Request::Page`]: `None` after the last.
    Page(Option<Changes>),
    /// The answer to a request about a table that the source refused, perhaps because DDL has changed it.
    Refused {
        /// The request.
        of: Refusable,
        /// What the source said.
        #[serde(with = "named")]
        error: Error,
        /// The end of the binlog after that.
        high: Position,
    },
    /// The sink has committed every batch up to this number.
    Confirmed(u64),
    /// It is time to record progress that made no output.
    Tick,
    /// The stream moved on between transactions, past changes that the log may lack.
    Gap {
        /// Where it goes on.
        to: Position,
        /// What stops the job, if the sink cannot be put right.
        #[serde(with = "named")]
        error: Error,
        /// The tables whose schemas are in force, as the catalog has them now.
        #[serde(with = "named")]
        catalog: Catalog,
    },
    /// Cascades that could not be worked out may have changed this table's rows, up to the end of the open transaction.
    Missed(TableId),
    /// From now on just these tables must not begin to be copied or compared, since their cascades cannot be worked out yet.
    Block(Vec<TableId>),
    /// The state of the kept rows has this name. It comes between transactions, or just before a `Commit`.
    Kept(Option<BatchId>),
    /// The sink cannot say what it holds of this table, which is being verified. It comes before any other input.
    Unreadable(TableId),
    /// A cut or a read has given up waiting for another session's lock on its table.
    Locked(Refusable),
    /// From now on each chunk of just this table waits for [`Taken`](Self::Taken), since it fills the kept rows too. The reads under
    /// way are dropped, for this table and for the last such one.
    Share(Option<TableId>),
    /// The kept rows have taken the oldest such chunk. It comes between transactions, once the stream has passed the high mark.
    Taken {
        /// The chunk's table.
        table: TableId,
        /// Whether they have all its rows. Otherwise a cascade may have changed some, and it is read again.
        is_whole: bool,
        /// The name of their state, if that has changed.
        kept: Option<BatchId>,
    },
    /// At least so much of this table is unconfirmed from now on. [`Unconfirmed::Nothing`] confirms its kept rows, and has it read
    /// again if that is not enough.
    Unconfirmed(TableId, Unconfirmed),
}

/// A request that reads a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Refusable {
    /// [`Request::Cut`].
    Cut(CopyId),
    /// [`Request::Read`].
    Read(ChunkId),
    /// [`Request::OpenSnapshot`].
    #[serde(rename = "Scan")]
    OpenSnapshot,
}

/// A call to make on the [`Source`](crate::source::Source). It must start after it was polled.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Request {
    /// Prove what is visible.
    Prove,
    /// Read the catalog.
    Describe(Scope),
    /// Find chunk boundaries.
    Cut {
        /// The copy.
        copy: CopyId,
        /// Its table.
        table: Arc<Table>,
        /// The range to cut.
        range: KeyRange,
        /// The rows that a chunk should have.
        rows: usize,
    },
    /// Read a chunk.
    Read {
        /// Names the read.
        id: ChunkId,
        /// Its table.
        table: Arc<Table>,
        /// The range to read.
        range: KeyRange,
        /// The most rows to return.
        rows: usize,
    },
    /// Open a snapshot of a table with no key. It is needed for as long as [`Machine::snapshot_table`] names the table.
    ///
    /// [`Machine::snapshot_table`]: super::Machine::snapshot_table
    OpenSnapshot {
        /// The table.
        table: Arc<Table>,
        /// How many earlier snapshots of it were of no use.
        missed: u32,
    },
    /// Read that snapshot's next page.
    Page,
}

/// Something to store and deliver, in order.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
