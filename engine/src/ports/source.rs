//! Where a job's rows come from.

use std::sync::Arc;

use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

use crate::source::{Bound, Changes, Cursor, KeyRange, Origin, Packed};
use crate::{Position, Result, Table, TableName, Transaction};

/// A database with a binlog. Calls run side by side, and any of them may be dropped before it completes.
///
/// Every call must reach the server that [`connect`](Source::connect) named, or fail. Once a run has opened its
/// stream, no call may give a position until that stream has shown the binlog to be the one that the cursor came
/// from: after a reset, a position could pass for one that the job has reached.
pub trait Source: Send + Sync + 'static {
    /// Row changes as the binlog holds them, not yet decoded.
    type Rows: Send + 'static;

    /// Begins a run: checks that the server can be followed exactly, and says which server it is.
    fn connect(&self) -> impl Future<Output = Result<Origin>> + Send;

    /// Gets ready to read and decode these tables. It comes before any other call that names them.
    fn prepare(&self, tables: &[Arc<Table>]) -> impl Future<Output = Result<()>> + Send;

    /// The end of the binlog: a transaction boundary at or after everything that a SELECT has seen.
    fn end(&self) -> impl Future<Output = Result<Position>> + Send;

    /// Evidence of how much of the binlog a SELECT can see.
    fn prove(&self) -> impl Future<Output = Result<Proof>> + Send;

    /// The binlog from `from` on, in packets of bounded size. While the server is there, a packet comes every
    /// few seconds, if only an empty one.
    fn stream(&self, from: Cursor) -> BoxStream<'static, Result<Vec<LogEvent<Self::Rows>>>>;

    /// Decodes row changes that were logged under the schema `table`.
    fn decode(&self, table: &Table, rows: &Self::Rows) -> Result<Changes>;

    /// The sort key of each of `keys`, which are rows of the table's key columns.
    fn sort_keys(&self, table: &Table, keys: Packed) -> impl Future<Output = Result<Packed>> + Send;

    /// The captured tables as they are now.
    fn describe(&self) -> impl Future<Output = Result<Catalog>> + Send;

    /// Some rising keys strictly inside `range`, each about `rows` rows after the last. None if the range holds
    /// no more than that. The answer affects speed only.
    fn cut(
        &self,
        table: &Table,
        range: &KeyRange,
        rows: usize,
    ) -> impl Future<Output = Result<Vec<Bound>>> + Send;

    /// The first rows of `range` in key order, from one snapshot: at most `rows`, and no more once they take
    /// `size_bytes`, but at least one if there is any.
    fn read(
        &self,
        table: &Table,
        range: &KeyRange,
        rows: usize,
        size_bytes: usize,
    ) -> impl Future<Output = Result<Chunk>> + Send;
}

/// A step of the binlog. Only committed work appears, but the stream may fail between `Begin` and `Commit`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LogEvent<R> {
    /// A transaction begins. Every transaction is reported, also one that touches no captured table.
    Begin(Transaction),
    /// It changed rows of a table that the job's patterns match.
    Rows(Arc<TableName>, R),
    /// It changed a table other than row by row.
    Ddl(Ddl),
    /// It ends.
    Commit,
    /// The stream moved on between transactions, as into a new file.
    Advance(Cursor),
}

/// A statement that may change a captured table's rows or shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ddl {
    /// What kind of statement it is, such as `ALTER TABLE`.
    pub verb: String,
    /// What it touches.
    pub target: Target,
}

/// What a [`Ddl`] touches.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Target {
    /// A table that the job's patterns match.
    Table(TableName),
    /// Such a table, but only if it does not exist yet.
    TableIfAbsent(TableName),
    /// Every table of a database.
    Database(String),
}

/// Evidence that most of the binlog up to `end` is visible. The other fields are read *after* `end`.
///
/// A transaction is logged, and streamed, before a SELECT can see it. The server counts or names those that are
/// between the two steps.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Proof {
    /// A transaction boundary.
    pub end: Position,
    /// Of the transactions without a GTID, only this many at the very end may be invisible. A source that does
    /// not commit in binlog order gives `u64::MAX` for any count but 0.
    pub unnamed: u64,
    /// The GTIDs that are assigned but not yet executed. All other transactions with a GTID are visible.
    pub named: Vec<String>,
}

impl Proof {
    /// The proof from what a MySQL server reports after `end`: how many transactions without a GTID are unfinished,
    /// which with one are, and whether it commits in binlog order. If not, any of them may be the unfinished ones.
    pub fn from_unfinished(end: Position, anonymous: u64, named: Vec<String>, ordered: bool) -> Self {
        Self { end, unnamed: if ordered || anonymous == 0 { anonymous } else { u64::MAX }, named }
    }
}

/// The captured tables.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Catalog {
    /// The tables, in the order in which to copy them.
    pub tables: Vec<Described>,
    /// The high mark: the end of the binlog after they were read.
    pub high: Position,
}

/// A table, with the server's guess at its size.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Described {
    /// Its schema.
    pub table: Arc<Table>,
    /// About how many rows it has.
    pub estimated_rows: u64,
    /// About how large a row is, or 0.
    pub estimated_row_bytes: usize,
}

/// The rows of a key range, as one SELECT saw them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Chunk {
    /// The rows, as [`Op::Read`](crate::Op::Read) changes.
    pub rows: Changes,
    /// The key of the first row left out, if the range held more than a chunk may.
    pub rest: Option<Bound>,
    /// The high mark: the end of the binlog after the SELECT.
    pub high: Position,
}
