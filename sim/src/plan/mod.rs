//! A run as data: its configuration, and each write and fault in order.
//!
//! A seed stands for a plan only until the generator changes. A plan that is saved keeps its meaning.

mod step;

use plimsoll_engine::machine::Limits;
use plimsoll_engine::source::Action;
use serde::{Deserialize, Serialize};
pub use step::{Birth, Definition, Harm, PlanStep, Refuser, Statement, Target};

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
    pub steps: Vec<PlanStep>,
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
    /// Whether the run ends with a quiet period, a purge of every old file, and a crash.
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
    /// Whether a job that cannot resume is repaired from the binlog's end, rather than copied again.
    #[serde(default)]
    #[serde(rename = "leaps")]
    pub skips_gaps: bool,
    /// Whether the sink asks for large batches.
    #[serde(default)]
    pub large_batches: bool,
    /// Whether it is a backend under the sink layer, which also takes a batch while the last is committed.
    #[serde(default)]
    pub layered: bool,
    /// The least time that it asks for between two batches.
    #[serde(default)]
    pub commit_interval_ms: u16,
    /// Whether it cannot be read back.
    #[serde(default)]
    pub write_only: bool,
    /// Whether the catalog gives one table at a time, and now and then none.
    #[serde(default)]
    pub paged_catalog: bool,
    /// Whether a SELECT now and then finds its table locked.
    #[serde(default)]
    pub table_locks: bool,
    /// Whether the run ends with a new copy under writes that never stop.
    #[serde(default)]
    pub steady_load: bool,
    /// Whether the source needs the job's last progress even after a start over, as it does with hidden columns.
    #[serde(default)]
    pub needs_history: bool,
    /// Whether each table is made with a column that the job leaves out, and one that it masks.
    #[serde(default)]
    pub hides_columns: bool,
    /// Whether a request stops the job cleanly, and may outlive a crash that comes just after it is carried out.
    #[serde(default)]
    pub gentle_requests: bool,
    /// Whether the first server now and then leaves a cascade undone, as MySQL 5.7.20 does.
    #[serde(default)]
    pub skips_cascades: bool,
    /// The foreign keys. With any, the tables are those of `model::links`.
    #[serde(default)]
    pub links: Vec<LinkSetup>,
}

/// A foreign key whose cascades the source does not log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LinkSetup {
    /// The table that refers.
    pub child: u8,
    /// The table that it refers to, which may be the same.
    pub parent: u8,
    /// What a parent's delete does.
    pub on_delete: Action,
    /// What a change of its key does.
    pub on_update: Action,
    /// Whether the referring column begins the child's key, if it can.
    pub is_in_key: bool,
    /// Whether the source says that other columns follow from it.
    pub has_dependents: bool,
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
    /// What its schema has beyond the plain one. A setup with foreign keys ignores it.
    #[serde(default)]
    pub shape: Shape,
}

/// The ways in which a table may differ from `(k, seat UNIQUE, version)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Shape {
    /// Its key has two columns, neither of which is unique alone.
    pub composite_key: bool,
    /// So has its unique index, and one of those may be NULL.
    pub composite_unique: bool,
    /// Some rows have a text that is longer than any of the tight limits.
    pub long_rows: bool,
    /// It has more columns than a word has bits.
    pub wide: bool,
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

impl Setup {
    /// The machine's limits.
    pub fn limits(&self) -> Limits {
        let wide = Limits::default();
        let (chunks, tails, parts) = self.tight;
        Limits {
            chunk_rows: self.chunk_rows,
            readers: self.readers,
            chunk_bytes: if chunks { 90 } else { wide.chunk_bytes },
            tail_bytes: if tails { 300 } else { wide.tail_bytes },
            part_bytes: if parts { 250 } else { wide.part_bytes },
            batch_bytes: if chunks { 600 } else { wide.batch_bytes },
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
                PlanStep::Ddl { .. }
                    | PlanStep::Resync(_)
                    | PlanStep::ResyncOnce(..)
                    | PlanStep::Park(..)
                    | PlanStep::Exclude(_)
                    | PlanStep::Failover { .. }
                    | PlanStep::PurgeAll
                    | PlanStep::LoseTail(..)
            )
        });
        self.setup.tables.iter_mut().for_each(|table| {
            table.keyless = false;
            table.absent = false;
        });
        self.setup.takeover = false;
        self.setup.excluded = 0;
        self.with_plain_tables()
    }

    /// The plan with at most three tables, of the plain shape and with no foreign keys. To a sink, cascades are changes like any other.
    #[must_use]
    pub fn with_plain_tables(mut self) -> Self {
        self.setup.links.clear();
        self.setup.hides_columns = false;
        self.setup.tables.truncate(3);
        self.setup.tables.iter_mut().for_each(|table| table.shape = Shape::default());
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
