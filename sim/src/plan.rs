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
    /// This table's schema changes.
    Alter(u8),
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
