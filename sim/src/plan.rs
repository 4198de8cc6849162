//! A run as data: its configuration, and each write and fault in order.
//!
//! A seed stands for a plan only until the generator changes. A plan that is saved keeps its meaning.

use plimsoll_engine::machine::Limits;
use serde::{Deserialize, Serialize};

/// The most keys that a table may have, so that they and their seats fit any column type.
pub const KEYS_MAX: u8 = 48;

/// One run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    /// Seeds the order of tasks and every latency.
    pub schedule: u64,
    /// The configuration.
    pub setup: Setup,
    /// What happens.
    pub steps: Vec<Step>,
}

/// A run's configuration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Setup {
    /// The source's tables.
    pub tables: Vec<TableSetup>,
    /// Whether transactions have GTIDs.
    pub gtids: bool,
    /// Whether they may become visible out of binlog order.
    pub unordered: bool,
    /// The kind of simulated sink.
    pub sink: SinkKind,
    /// Whether it wants updates of unique values rewritten.
    pub rewrite_unique: bool,
    /// As in [`Limits`].
    pub chunk_rows: usize,
    /// As in [`Limits`].
    pub readers: usize,
    /// Limits of a few rows on chunks, tails and parts, in that order, or else the default ones.
    pub tight: (bool, bool, bool),
    /// Whether the run ends with a quiet spell, a purge of every old file, and a crash.
    pub quiet_ending: bool,
    /// Whether the server reports each snapshot's position, as MariaDB does.
    #[serde(default)]
    pub snapshot_positions: bool,
    /// Whether the job stops rather than copy a table again.
    #[serde(default)]
    pub stop_at_ddl: bool,
    /// Whether the sink has the first rows already, and the job takes over from there. A volatile sink never does.
    #[serde(default)]
    pub takeover: bool,
    /// How many steps are taken before the job first starts.
    #[serde(default)]
    pub late_start: u8,
    /// A bit for each table that the job's patterns leave out at first.
    #[serde(default)]
    pub excluded: u8,
    /// The limit on the copy's rate, or 0 for none.
    #[serde(default)]
    pub rows_per_second: u16,
}

/// One table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TableSetup {
    /// Whether the key is text that sorts without regard to case, and so not in byte order.
    pub text_key: bool,
    /// How many keys there can be. Steps name a key modulo this.
    pub keys: u8,
    /// Of every four keys, this many have a row at the start.
    pub filled: u8,
    /// Whether it has no index, and so may hold equal rows.
    #[serde(default)]
    pub keyless: bool,
    /// Whether it has yet to be created.
    #[serde(default)]
    pub absent: bool,
}

/// The simulated sinks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SinkKind {
    /// It commits a batch in one write.
    Atomic,
    /// It writes a few rows at a time.
    Convergent,
    /// It is atomic, and may lose everything.
    Volatile,
    /// It is atomic, and dies with its process.
    InProcess,
}

/// Something that happens. Times are in milliseconds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// A transaction is logged. With no statements it touches only tables that are not captured.
    Write {
        /// Its statements, each with its table.
        statements: Vec<(u8, Statement)>,
        /// How long until a SELECT can see it.
        hidden: u16,
        /// How long until the next step.
        then: u16,
    },
    /// Time passes.
    Wait(u16),
    /// The binlog goes on in a new file.
    Rotate,
    /// Binlog files that no checkpoint needs are purged.
    Purge,
    /// Every binlog file but the newest is purged.
    PurgeAll,
    /// DDL is logged.
    Ddl {
        /// Its table.
        table: u8,
        /// What it does.
        change: Definition,
        /// How long until a SELECT or the catalog shows it.
        hidden: u16,
    },
    /// The job is killed, and started again to have this table copied afresh, or with `None` all of them.
    Resync(Option<u8>),
    /// The job is killed, and started again with patterns that leave out the tables whose bits are set.
    Exclude(u8),
    /// The source logs a last transaction and dies, and a replica with a binlog of its own takes its place.
    Failover {
        /// Decides that binlog's positions, and how it orders transactions that do not conflict.
        shuffle: u8,
        /// How many of the last transactions it lacks.
        lost: u8,
    },
    /// A caller waits for the job to catch up, and then expects to read its own writes.
    CatchUp,
    /// The job is stopped cleanly, and started again.
    Stop,
    /// The process dies at its so-manieth next await, and its successor at `again`, counted from its start.
    Crash {
        /// How many more times it is polled.
        after: u8,
        /// The same for its successor.
        again: Option<u8>,
    },
    /// The process dies, and neither disk keeps what it had not synced.
    PowerCut,
    /// The process dies during its next write to this disk, which lands so much later.
    LateWrite(Target, u16),
    /// The process stands still for so long.
    Pause(u16),
    /// The same, but a successor is started meanwhile.
    Zombie(u16),
    /// The source cannot be reached for so long.
    Partition(u16),
    /// One open connection goes silent for good, without being closed.
    HalfOpen(u8),
    /// The stream is cut after so many more events.
    CutStream(u8),
    /// For so long, each packet of the stream is held back, so that the job falls behind.
    SlowStream(u16),
    /// One of the next few calls on the source takes so long.
    SlowCall(u8, u16),
    /// The source is killed, and is back after so long.
    RestartSource(u16),
    /// The next write to this disk fails.
    FailWrite(Target),
    /// The next write to this disk lands, but is reported to have failed.
    DoubtWrite(Target),
    /// This disk is full for so long.
    FullDisk(Target, u16),
    /// Every write to the sink is slow for so long.
    SlowSink(u16),
    /// A volatile sink loses everything while the job runs.
    Wipe,
}

/// One of the two disks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    /// The store's.
    Store,
    /// The sink's.
    Sink,
}

/// A statement. One that would break a key or a unique index does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Statement {
    /// Inserts this key, with this unique value.
    Insert(u8, u8),
    /// Updates this key, and so many after it.
    Update(u8, u8),
    /// Changes a row's key from the one to the other.
    Move(u8, u8),
    /// Changes the case of a text key, which leaves it in its place in the index.
    Respell(u8),
    /// Swaps two rows' unique values, by way of a spare one.
    Swap(u8, u8),
    /// Deletes this key.
    Delete(u8),
}

/// DDL. The numbers choose a column, a place or a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Definition {
    /// Adds a column with a default, in place.
    AddColumn(u8),
    /// Drops a column that is in no index, in place.
    DropColumn(u8),
    /// Moves every column, in place.
    Reorder(u8),
    /// Renames a column, in place.
    RenameColumn(u8),
    /// Changes nothing that a sink can see.
    Comment,
    /// Changes every row's values with no row events. It also mends a table that the source refuses.
    Rewrite,
    /// The same, and gives the table another key.
    Rekey {
        /// Whether it takes the key away, if there is one.
        keyless: bool,
    },
    /// Makes it a table that the source refuses.
    Spoil(Refuser),
    /// Empties it.
    Truncate,
    /// Drops it, if it exists.
    Drop,
    /// Drops its database.
    DropDatabase,
    /// Creates it, with so many rows in the same transaction.
    Create(Birth, u8),
    /// Renames it and this other table to each other's names.
    Swap(u8),
    /// Commits an XA transaction whose PREPARE is in no binlog, so that any table may have changed.
    LostXa(Statement),
}

/// Where the source finds that it cannot follow a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refuser {
    /// In the catalog.
    Catalog,
    /// As it prepares a shape that an ALTER has made in place.
    Prepare,
}

/// How the binlog shows a CREATE TABLE.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Birth {
    /// As what it is.
    Plain,
    /// With IF NOT EXISTS.
    IfAbsent,
    /// Not at all, though it shows the rows.
    Unlogged,
    /// As a statement that may have done anything to any table, and with no rows.
    Unparsed,
}

impl Setup {
    /// The machine's limits.
    pub fn limits(&self) -> Limits {
        let (wide, (chunks, tails, parts)) = (Limits::default(), self.tight);
        Limits {
            chunk_rows: self.chunk_rows,
            readers: self.readers,
            chunk_bytes: if chunks { 90 } else { wide.chunk_bytes },
            tail_bytes: if tails { 300 } else { wide.tail_bytes },
            part_bytes: if parts { 250 } else { wide.part_bytes },
            far_behind_bytes: if tails { 100 } else { wide.far_behind_bytes },
        }
    }
}

impl Plan {
    /// The plan without whatever takes a sink more than one copy of tables that have keys.
    #[must_use]
    pub fn rows_only(mut self) -> Self {
        self.steps.retain(|step| {
            !matches!(
                step,
                Step::Ddl { .. }
                    | Step::Resync(_)
                    | Step::Exclude(_)
                    | Step::Failover { .. }
                    | Step::PurgeAll
            )
        });
        self.setup.tables.iter_mut().for_each(|table| (table.keyless, table.absent) = (false, false));
        (self.setup.takeover, self.setup.excluded) = (false, 0);
        self
    }

    /// The plan as text, with a step on each line.
    pub fn to_text(&self) -> String {
        let layout = ron::ser::PrettyConfig::new().depth_limit(2);
        ron::ser::to_string_pretty(self, layout).expect("a plan is plain data") + "\n"
    }

    /// Reads what [`to_text`](Self::to_text) wrote.
    pub fn from_text(text: &str) -> Result<Self, String> {
        let plan: Self =
            ron::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| error.to_string())?;
        let Setup { tables, chunk_rows, readers, .. } = &plan.setup;
        if !(1..=16).contains(&tables.len())
            || tables.iter().any(|table| !(1..=KEYS_MAX).contains(&table.keys))
        {
            return Err(format!("a plan has 1 to 16 tables, each with 1 to {KEYS_MAX} keys"));
        }
        if !(1..=10_000).contains(chunk_rows) || !(1..=64).contains(readers) {
            return Err("chunk_rows is from 1 to 10000, and readers from 1 to 64".to_owned());
        }
        Ok(plan)
    }
}
