//! Where a job's rows come from.

use std::sync::Arc;

use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

use crate::machine::Progress;
use crate::source::{Bound, Changes, Cursor, Ddl, Effect, KeyRange, Origin, Packed};
use crate::{Error, Position, Reshape, Result, Table, TableName, Transaction};

/// Some events of the log, of bounded size.
pub type Packet<S> = Vec<LogEvent<<S as ReadLog>::Rows, <S as ReadLog>::Alter>>;

/// A database with a log of its changes, such as MySQL's binlog. Any type that has the five traits below is one.
///
/// Calls run side by side, and any of them may be dropped before it completes.
///
/// Every call must reach the server that [`connect`](Connect::connect) named, or fail. Once a run has opened its
/// stream, no call may give a position until that stream has shown the log to be the one that the cursor came
/// from: after a reset, a position could pass for one that the job has reached.
///
/// The server's tables may be ahead of the stream. So where a call that reads one fails with anything but an outage,
/// the job stops only if the log then shows no DDL that explains it.
pub trait Source: Connect + ReadLog + ReadSchemas + ReadTables + FollowCascades + 'static {}

impl<S: Connect + ReadLog + ReadSchemas + ReadTables + FollowCascades + 'static> Source for S {}

/// Begins a run, and finds the position in the log at which it starts.
pub trait Connect: Send + Sync {
    /// Begins a run: checks that the server can be followed exactly, and says which server it is.
    fn connect(&self) -> impl Future<Output = Result<Origin>> + Send;

    /// Refuses patterns that are most likely mistyped. It is asked when they are new.
    fn check_patterns(&self) -> impl Future<Output = Result<()>> + Send;

    /// Where a new job takes over from another tool, or `None` if it begins with a copy.
    fn takeover(&self) -> impl Future<Output = Result<Option<Cursor>>> + Send;

    /// Where to go on in this server's log, for a job that has reached `cursor` in that of `origin`.
    ///
    /// On another server the two orders may differ. The stream from the new cursor then shows the transactions that
    /// the job already has as empty ones, and all of those must be visible by the time that this returns.
    fn locate(&self, origin: &Origin, cursor: &Cursor) -> impl Future<Output = Result<Cursor>> + Send;

    /// Whether [`resume`](Connect::resume) needs the job's last progress even once the job has started over.
    fn needs_history(&self) -> bool {
        false
    }

    /// Takes up the notes and schemas of the job's last progress, and returns `cursor`, where the run begins, with the notes
    /// that it must have. If the job `skips`, its stream will never show the log between the two.
    fn resume(
        &self,
        _earlier: Option<&Progress>,
        cursor: Cursor,
        _skips: bool,
    ) -> impl Future<Output = Result<Cursor>> + Send {
        std::future::ready(Ok(cursor))
    }
}

/// Streams the log, decodes it, and says how far it reaches.
pub trait ReadLog: Send + Sync {
    /// Row changes as the log holds them, not yet decoded.
    type Rows: Send + 'static;

    /// A statement that alters one table, not yet interpreted.
    type Alter: Send + 'static;

    /// The end of the log: a transaction boundary at or after everything that a SELECT has seen.
    fn end(&self) -> impl Future<Output = Result<Position>> + Send;

    /// Evidence of how much of the log a SELECT can see.
    fn prove(&self) -> impl Future<Output = Result<Proof>> + Send;

    /// The log from `from` on. It reaches a boundary at once, if only by an [`Advance`](LogEvent::Advance) to where it began.
    /// While the server is there, a packet comes every few seconds, if only an empty one.
    fn stream(&self, from: Cursor) -> BoxStream<'static, Result<Packet<Self>>>;

    /// Says that no later run of the job will [`stream`](Self::stream) from before `oldest`, so the server may delete the log
    /// that comes before it. A source that holds its log for the job, as a replication slot does, passes this on to the server.
    /// It must not wait, and it may lose the news: that only keeps the log for longer.
    ///
    /// `oldest` is the cursor of the oldest checkpoint that recovery may use. It always comes from this run's own stream, or is
    /// where that began. A sink that has lost that checkpoint's batch is filled again from the log's end, or stops the job.
    ///
    /// The promise holds as long as the store keeps its writes. A store that is restored from a backup breaks it, and so may a
    /// run that has been fenced, or one that [only compares](crate::run::Options::only_compares), which acknowledges nothing.
    /// So `stream` must fail if the log that it is asked for is gone, and must never begin further on.
    fn acknowledge(&self, _oldest: &Cursor) {}

    /// Decodes row changes that were logged under the schema `table`.
    fn decode(&self, table: &Table, rows: &Self::Rows) -> Result<Changes>;

    /// Why the log lacks some values of these changes, under the schema that is prepared, if it does. They are then not
    /// decoded, and count as an [`Effect::UnloggedWrite`].
    fn why_partial(&self, _rows: &Self::Rows) -> Option<String> {
        None
    }

    /// All that it takes to [`decode`](ReadLog::decode) these rows again with no server, for a recording of the failure.
    fn reproduction(&self, _table: &Table, _rows: &Self::Rows) -> Vec<u8> {
        Vec::new()
    }

    /// What `alter` did to a table whose schema was `table`: [`Effect::Reshape`] or [`Effect::Replace`].
    fn interpret(
        &self,
        table: &Arc<Table>,
        alter: Self::Alter,
    ) -> impl Future<Output = Result<Effect>> + Send;
}

/// Reads the catalog, and keeps what the other calls need to know of each table.
pub trait ReadSchemas: Send + Sync {
    /// Whether the job's patterns match this name.
    fn captures(&self, name: &TableName) -> bool;

    /// The captured tables in `scope` as they are now. One that does not exist is left out.
    fn describe(&self, scope: &Scope) -> impl Future<Output = Result<Catalog>> + Send;

    /// Like [`describe`](Self::describe), but reads on until no table is deferred.
    fn describe_whole(&self, scope: &Scope) -> impl Future<Output = Result<Catalog>> + Send {
        async move {
            let mut whole = self.describe(scope).await?;
            while !whole.deferred.is_empty() {
                let page = self.describe(&Scope::Only(std::mem::take(&mut whole.deferred).into())).await?;
                whole.tables.extend(page.tables);
                whole.refused.extend(page.refused);
                whole.deferred = page.deferred;
                whole.high = page.high;
            }
            Ok(whole)
        }
    }

    /// Gets ready to read and decode the table in this shape, which the server's may no longer have. It comes before
    /// any other call that names the shape, and replaces the table's earlier one.
    fn prepare(&self, table: &Arc<Table>) -> impl Future<Output = Result<()>> + Send;

    /// Forgets what it has prepared for any table that is not `needed`.
    fn keep_only(&self, _needed: &dyn Fn(&TableName) -> bool) {}

    /// For a table that is read again, how to bring the rows that a sink holds in the shape `old` into the shape `new`, so
    /// that only differences need follow. `None` if the key is another.
    fn bridge(&self, _old: &Arc<Table>, _new: &Arc<Table>) -> Option<Reshape> {
        None
    }
}

/// Reads the rows of tables, for copies and comparisons.
pub trait ReadTables: Send + Sync {
    /// Some rising keys strictly inside `range`, each about `rows` rows after the last, or no key if the range holds
    /// no more than that. The answer affects speed only.
    ///
    /// This and [`read`](Self::read) give `None` after a short wait for another session's lock on the table.
    fn cut(
        &self,
        table: &Table,
        range: &KeyRange,
        rows: usize,
    ) -> impl Future<Output = Result<Option<Vec<Bound>>>> + Send;

    /// The first rows of `range` in key order, from one snapshot: at most `rows`, and no more once they take
    /// `size_bytes`, but at least one if there is any.
    fn read(
        &self,
        table: &Table,
        range: &KeyRange,
        rows: usize,
        size_bytes: usize,
    ) -> impl Future<Output = Result<Option<Chunk>>> + Send;

    /// Opens one snapshot of a table with no key, without waiting long for a lock. Its pages are bounded as chunks
    /// are. Dropping them ends the snapshot.
    fn open_snapshot(
        &self,
        table: &Table,
        rows: usize,
        size_bytes: usize,
    ) -> impl Future<Output = Result<(Window, Pages)>> + Send;

    /// The sort key of each of `keys`, which are rows of the table's key columns.
    fn sort_keys(&self, table: &Table, keys: Packed) -> impl Future<Output = Result<Packed>> + Send;
}

/// Tells the engine what it needs to work out the cascades that the log leaves out. The defaults suit a source that logs them all.
pub trait FollowCascades: ReadLog {
    /// A schema that an earlier run has stored, with the [foreign keys](Table::foreign_keys) that this run must follow.
    /// Its columns and indexes stay as they are. If it gains a key, the job reads the table again.
    fn refresh(&self, table: &Arc<Table>) -> impl Future<Output = Result<Arc<Table>>> + Send {
        std::future::ready(Ok(Arc::clone(table)))
    }

    /// Makes this run's `describe` and `stream` include these tables, even if [`captures`](ReadSchemas::captures) does not.
    /// Cascades into captured tables come from them, and their rows are not delivered. It comes after the run's calls of
    /// `refresh`, and before its first `prepare`.
    fn follow(&self, _ancestors: &[TableName]) {}

    /// Whether these changes set off the foreign keys that refer to their table, with no trace in the log. Inserts never do.
    fn may_cascade(&self, _rows: &Self::Rows) -> bool {
        false
    }

    /// Appends bytes that are the same for two texts exactly if `collation` calls them equal. Returns false, and appends
    /// nothing, if that takes [`match_keys`](FollowCascades::match_keys).
    fn match_key(&self, _collation: &str, _text: &str, _out: &mut Vec<u8>) -> bool {
        false
    }

    /// The same bytes for each of `texts`, which are UTF-8, by asking the server.
    fn match_keys(&self, _collation: &str, texts: Packed) -> impl Future<Output = Result<Packed>> + Send {
        std::future::ready(Ok(texts))
    }
}

/// The rows of one snapshot, as [`Op::Read`](crate::Op::Read) changes.
pub type Pages = BoxStream<'static, Result<Changes>>;

/// An event of the log. Only committed work appears, but the stream may fail between `Begin` and `Commit`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LogEvent<R, A> {
    /// A transaction begins. Every transaction is reported, also one that touches no captured table.
    Begin(Transaction),
    /// It changed rows of a table that the job's patterns match.
    Rows(Arc<TableName>, R),
    /// It changed such a table other than row by row.
    Ddl(Ddl),
    /// It altered such a table, with an effect that depends on the table's schema.
    Alter(TableName, A),
    /// Sets or removes one of the [cursor's notes](Cursor::notes), as of the next `Commit`, `Advance` or `Gap`.
    Note(Arc<str>, Option<Arc<str>>),
    /// It ends.
    Commit,
    /// The stream moved on between transactions, as into a new file.
    Advance(Position),
    /// The same, past a point where the tables may have changed other than as the log shows, as in a crash that lost its
    /// last events. The job repairs the sink, or if it cannot, stops with this error.
    Gap(Position, Box<Error>),
}

/// Evidence that most of the log up to `end` is visible. The other fields are read *after* `end`.
///
/// A transaction is logged, and streamed, before a SELECT can see it. The server counts or names those that are
/// between the two steps.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Proof {
    /// A transaction boundary.
    pub end: Position,
    /// Of the transactions without a GTID, only this many at the very end may be invisible. A source that does
    /// not commit in log order gives `u64::MAX` for any count but 0.
    pub unnamed: u64,
    /// The GTIDs that are assigned but not yet executed. All other transactions with a GTID are visible.
    pub named: Vec<String>,
}

impl Proof {
    /// The proof from what a MySQL server reports after `end`: how many transactions without a GTID are unfinished,
    /// which with one are, and whether it commits in log order. If not, any of them may be the unfinished ones.
    pub fn from_unfinished(end: Position, anonymous: u64, named: Vec<String>, ordered: bool) -> Self {
        Self { end, unnamed: if ordered || anonymous == 0 { anonymous } else { u64::MAX }, named }
    }
}

/// Which of the captured tables to describe. The names are in order.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Scope {
    /// These.
    Only(Arc<[TableName]>),
    /// All but these.
    AllBut(Arc<[TableName]>),
}

impl Scope {
    /// Whether a captured table of this name is in it.
    pub fn contains(&self, name: &TableName) -> bool {
        match self {
            Self::Only(names) => names.binary_search(name).is_ok(),
            Self::AllBut(names) => names.binary_search(name).is_err(),
        }
    }
}

/// Some of the captured tables.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Catalog {
    /// The tables, in the order in which to copy them.
    pub tables: Vec<Described>,
    /// Those that cannot be followed exactly, and why.
    pub refused: Vec<(TableName, Error)>,
    /// Those that may exist, but that this read has not got to, or has found locked. They are in order.
    #[serde(default)]
    pub deferred: Vec<TableName>,
    /// The [bridges](ReadSchemas::bridge) to those of `tables` that the sink holds in another shape. The driver adds them.
    #[serde(default)]
    pub bridges: Vec<Arc<Reshape>>,
    /// The high mark: the end of the log after they were read.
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
    /// The high mark: the end of the log after the SELECT.
    pub high: Position,
}

/// What is known of a snapshot's position in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Window {
    /// Whether the snapshot could be opened. If not, it is tried again later.
    pub opened: bool,
    /// It sees every transaction up to here. A source that knows nothing gives the default.
    pub low: Position,
    /// It sees none after here.
    pub high: Position,
}
