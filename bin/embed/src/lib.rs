//! Runs a Plimsoll job inside your own tokio program, into your own [`Sink`].
//!
//! ```no_run
//! use plimsoll_embed::{Job, MemoryStore, Readiness, Settings, Sink};
//!
//! # async fn daemon(cache: impl Sink) -> plimsoll_embed::Result<()> {
//! let source = Settings::new("mysql://cdc:secret@127.0.0.1:3306", ["shop.products"]);
//! let job = Job::new(source).start(MemoryStore::default(), cache)?;
//!
//! // Until the table is live, a miss in the cache may only mean "not copied yet".
//! job.live("shop.products").await?;
//! assert_eq!(job.readiness("shop.products"), Readiness::Live);
//!
//! // After writing to MySQL, wait until the cache has that write too.
//! job.catch_up().await?;
//! println!("lag: {:?}", job.status().lag);
//!
//! job.stop().await
//! # }
//! ```
//!
//! `examples/cache.rs` is a whole program. [`MemoryStore`] suits a sink that lives in memory. A durable sink
//! needs a durable [`Store`], such as the one in `plimsoll-storage`.

mod settings;
mod source;

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

pub use plimsoll_columns::Columns;
use plimsoll_engine::machine::Limits;
use plimsoll_engine::run::{Clock, Listener, Options, TableFilter};
pub use plimsoll_engine::{
    BatchId, Change, Column, Commit, Committing, DataType, Date, DateTime, Decimal, Difference, Durable,
    Edit, Edits, Error, ErrorKind, Event, Filling, Finding, GeometryKind, Guarantee, Handle, Holdings,
    KeptStore, MemoryStore, OnSchemaChange, Op, Part, Phase, Position, ReadBack, Readiness, Repair, Reshape,
    Result, Resync, Rewrite, Row, Run, Scratch, Sink, SinkInfo, Status, Store, StoreWrite, Table, TableName,
    TableStatus, Time, Transaction, UniqueIndex, Value, ValueKind,
};
use plimsoll_kit::Pattern;
pub use plimsoll_kit::{Tls, TlsMode};
pub use plimsoll_mysql::{Findings, Relay, RelayStatus, Retention, Start};
pub use plimsoll_trace::{Failure, Recording, Replay, Trace};
use tracing::Instrument;

pub use self::settings::Settings;
use self::source::AnySource;
pub use self::source::Relays;
#[doc(hidden)]
pub use self::source::decode_reproduction;

/// A job that has not started yet.
#[derive(Clone, Debug)]
pub struct Job {
    source: Settings,
    columns: Columns,
    drop_removed: Vec<String>,
    options: Options,
    recording: Option<Recording>,
    memory_mib: usize,
}

impl Job {
    /// The most rows that a chunk may be given.
    pub const CHUNK_ROWS_MAX: usize = 10_000_000;
    /// The most readers that a job may be given.
    pub const READERS_MAX: usize = 64;

    /// The memory that a job may be given, in MiB.
    pub const MEMORY_MIB: std::ops::RangeInclusive<usize> = 128..=1 << 16;

    /// A job that copies and follows the tables that `source` names.
    pub fn new(source: Settings) -> Self {
        Self {
            source,
            columns: Columns::default(),
            drop_removed: Vec::new(),
            options: Options::default(),
            recording: None,
            memory_mib: Limits::MEMORY_BYTES >> 20,
        }
    }

    /// Leaves these columns out, or masks them, before the engine sees a row. A table that the sink has by other rules stops
    /// the job until it is resynced.
    #[must_use]
    pub fn columns(mut self, columns: Columns) -> Self {
        self.columns = columns;
        self
    }

    /// The most rows that one SELECT of the copy reads: 8192 by default. A chunk also ends at its share of the memory, at most 4 MiB.
    #[must_use]
    pub fn chunk_rows(mut self, rows: usize) -> Self {
        self.options.limits.chunk_rows = rows;
        self
    }

    /// How many connections copy at once: 4 by default.
    #[must_use]
    pub fn readers(mut self, readers: usize) -> Self {
        self.options.limits.readers = readers;
        self
    }

    /// The memory within which the job sizes its chunks, tails and batches: 256 MiB by default. A few times its largest row come on top.
    #[must_use]
    pub fn memory_mib(mut self, size_mib: usize) -> Self {
        self.memory_mib = size_mib;
        self
    }

    /// The most rows that the copy reads in a second, over all its readers. By default there is no limit.
    #[must_use]
    pub fn rows_per_second(mut self, rows: NonZeroU64) -> Self {
        self.options.rows_per_second = Some(rows);
        self
    }

    /// What to do about a statement that cannot be applied in place: by default, copy its table again.
    #[must_use]
    pub fn on_schema_change(mut self, choice: OnSchemaChange) -> Self {
        self.options.on_schema_change = choice;
        self
    }

    /// Has these tables copied again as the job starts. A crash forgets that until [`Status::resync_pending`] is
    /// false, so ask again at each start until you have seen that.
    #[must_use]
    pub fn resync(mut self, tables: Resync) -> Self {
        self.options.resync = Some(tables);
        self
    }

    /// Suspends these tables as the job starts, each named as `database.table`. The sink is told that they will be copied
    /// again, and gets nothing of them until a [`resync`](Self::resync). This is the way past a row that the sink rejects. A crash
    /// forgets it just as it does a resync, over which it wins.
    #[must_use]
    pub fn park(mut self, tables: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.park = tables.into_iter().map(Into::into).collect();
        self
    }

    /// Has the sink drop the tables that match these globs, if the job has ceased to capture them. By default it keeps their
    /// rows. A captured table is never dropped for this.
    #[must_use]
    pub fn drop_removed(mut self, tables: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.drop_removed = tables.into_iter().map(Into::into).collect();
        self
    }

    fn droppable(&self) -> Result<TableFilter> {
        Pattern::any_of(&self.drop_removed)
    }

    /// Has these tables compared with the source as the job starts, and the rows that differ corrected. The sink must be
    /// able to [read back](Sink::read_back). A crash forgets it just as it does a [`resync`](Self::resync). After that, any
    /// start goes on with it, and [`Handle::catch_up`] waits for its end. A new job that starts with no copy takes over first,
    /// and so adopts rows that another tool has loaded.
    #[must_use]
    pub fn repair(mut self, tables: Repair) -> Self {
        self.options.repair = Some(tables);
        self
    }

    /// Calls `listener`, on the job's own task, with each thing that a [`repair`](Self::repair) finds. After a crash or an
    /// outage it may be told of one again.
    #[must_use]
    pub fn on_finding(mut self, listener: impl Fn(&Run, Finding<'_>) + Send + Sync + 'static) -> Self {
        self.options.listener = Some(Listener(Arc::new(listener)));
        self
    }

    /// Makes the job copy nothing, and end with its repair. `plimsoll verify` runs one on stand-ins for the store and sink.
    #[doc(hidden)]
    #[must_use]
    pub fn only_compare(mut self) -> Self {
        self.options.only_compares = true;
        self
    }

    /// Records the job, so that [`Trace::pack`] and `plimsoll replay` can show what it did. The job writes the files on
    /// its own task, and never syncs them.
    #[must_use]
    pub fn record(mut self, recording: Recording) -> Self {
        self.recording = Some(recording);
        self
    }

    /// Makes the job give up on an outage that has lasted this long. By default it retries for ever.
    #[must_use]
    pub fn retry_for(mut self, limit: Duration) -> Self {
        self.options.retry_for = Some(limit);
        self
    }

    /// Lists all that the job would refuse about the server, the account and the tables, and what is risky. It only
    /// reads. Only a bad setting fails here: a server that cannot be reached is one of the problems.
    pub async fn check(&self) -> Result<Findings> {
        let source = self.droppable().and(AnySource::new(&self.source))?;
        let rules = source.rules(&self.columns)?;
        let mut findings = source.inspect(&rules).await;
        if findings.tables.is_some() {
            findings.problems.extend(rules.unmatched(&findings.schemas, &findings.refused));
        }
        for whole in std::mem::take(&mut findings.schemas) {
            match rules.show(&whole) {
                Ok(shown) => findings.schemas.push(shown),
                Err(error) => {
                    findings.refused.push(whole.name.clone());
                    findings.problems.push(error);
                }
            }
        }
        Ok(findings)
    }

    /// Fails if a setting is bad, as [`start`](Self::start) would. It asks no server.
    #[doc(hidden)]
    pub fn check_settings(&self) -> Result<()> {
        self.droppable().and(AnySource::new(&self.source))?.rules(&self.columns).map(drop)
    }

    /// The part of [`check`](Self::check) that takes a few queries: the server's settings and its binlog retention.
    pub async fn check_server(&self) -> Result<Findings> {
        Ok(AnySource::new(&self.source)?.inspect_server().await)
    }

    /// Starts the job on the current tokio runtime, which needs its I/O and time drivers. It resumes from what
    /// `store` and `sink` hold.
    ///
    /// Only a bad setting fails here. Whatever the job meets later, [`Handle::wait`] reports.
    pub fn start(self, store: impl Store, sink: impl Sink) -> Result<Handle> {
        let limits = self.options.limits;
        for (name, value, range) in [
            ("chunk_rows", limits.chunk_rows, 1..=Self::CHUNK_ROWS_MAX),
            ("readers", limits.readers, 1..=Self::READERS_MAX),
            ("memory_mib", self.memory_mib, Self::MEMORY_MIB),
        ] {
            if !range.contains(&value) {
                return Err(Error::new(
                    ErrorKind::Config,
                    format!("{name} is {value}, but must be from {} to {}", range.start(), range.end()),
                ));
            }
        }
        let runtime =
            tokio::runtime::Handle::try_current().map_err(|why| Error::new(ErrorKind::Config, why))?;
        let recorder = self.recording.as_ref().map(Recording::recorder);
        let drop_removed = self.droppable()?;
        let options =
            Options { recorder, drop_removed, limits: limits.within(self.memory_mib << 20), ..self.options };
        let source = AnySource::new(&self.source)?;
        let clock = TokioClock { is_one_of_many: self.source.relays.is_some() };
        let rules = source.rules(&self.columns)?;
        let (handle, job) = source.job(rules, store, sink, clock, options);
        runtime.spawn(job.in_current_span());
        Ok(handle)
    }
}

#[derive(Clone)]
struct TokioClock {
    is_one_of_many: bool,
}

impl Clock for TokioClock {
    fn now(&self) -> SystemTime {
        SystemTime::now()
    }

    fn instant(&self) -> Instant {
        Instant::now()
    }

    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send {
        tokio::time::sleep(if self.is_one_of_many { plimsoll_kit::on_beat(duration) } else { duration })
    }

    fn random(&self) -> u64 {
        getrandom::u64().expect("the system has a source of randomness")
    }
}
