//! `status.json`: what a running job writes each second for `plimsoll status` to read.
//!
//! The tables are in `tables.json`, which is written only when one has changed, since there may be thousands. Both are
//! only ever shown. Recovery rests on the checkpoints alone.

use std::path::Path;
use std::time::SystemTime;

use plimsoll_embed::{Error, ErrorKind, Phase, Readiness, Result, Retention, Status, TableStatus};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::remedy::{Command, Remedy};

const FILE: &str = "status.json";
const TABLES_FILE: &str = "tables.json";
const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub format: u32,
    pub state: State,
    pub position: Option<String>,
    pub lag_seconds: Option<f64>,
    /// When this was so.
    pub unix_seconds: f64,
    pub copied_rows: u64,
    pub retention: Option<RetentionReport>,
    pub error: Option<ErrorReport>,
    /// What some step has been doing for over 30 s.
    #[serde(default)]
    pub waiting: Option<String>,
    /// The tables that are not captured any more, and whose rows the sink keeps.
    #[serde(default)]
    pub removed: Vec<String>,
    /// The tables that appeared while the job ran, and that it cannot follow. The sink has none of them.
    #[serde(default)]
    pub left_out: Vec<LeftOut>,
    /// How many streamed changes this run has committed.
    #[serde(skip)]
    pub changes: u64,
    #[serde(skip)]
    pub tables: Vec<TableReport>,
    #[serde(skip)]
    are_tables_saved: bool,
}

/// Each is `None` if the server keeps its binlog without a limit.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RetentionReport {
    pub kept_seconds: Option<u64>,
    /// How long until the server may purge what the job has yet to read. Also `None` while the lag is unknown.
    pub left_seconds: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    New,
    Starting,
    Copying,
    Following,
    /// It follows the binlog, but every table is suspended.
    Suspended,
    Retrying,
    Stopped,
    Failed,
    /// It ended without saving its last state, as after SIGKILL.
    Killed,
}

impl State {
    /// Whether the job runs, with nothing left to copy or repair.
    pub fn is_streaming(self) -> bool {
        matches!(self, Self::Following | Self::Suspended)
    }

    /// Whether the job runs, and is past its start.
    pub fn is_under_way(self) -> bool {
        self.is_streaming() || matches!(self, Self::Copying | Self::Retrying)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableReport {
    pub table: String,
    pub state: TableState,
    pub copied_rows: Option<u64>,
    pub estimated_rows: u64,
    pub keyless: bool,
}

impl TableReport {
    fn new(status: &TableStatus, table: String) -> Self {
        let state = match status.readiness {
            Readiness::Live => TableState::Live,
            Readiness::Copying => TableState::Copying,
            Readiness::Repairing => TableState::Repairing,
            Readiness::Suspended => TableState::Suspended,
            _ => TableState::Waiting,
        };
        let TableStatus { copied_rows, estimated_rows, .. } = *status;
        Self { table, state, copied_rows, estimated_rows, keyless: status.table.is_keyless() }
    }

    /// One that is suspended, and whose schema the sink does not have.
    fn unseen(table: String) -> Self {
        Self { table, state: TableState::Suspended, copied_rows: None, estimated_rows: 0, keyless: false }
    }

    /// Compares without making a name, since a job asks this of every table many times a second.
    fn is_true_of(&self, status: &TableStatus) -> bool {
        status.table.name == *self.table
            && Self::new(status, String::new()) == Self { table: String::new(), ..*self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TableState {
    Waiting,
    Copying,
    Repairing,
    Live,
    Suspended,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ErrorReport {
    pub cause: String,
    #[serde(flatten, with = "plimsoll_engine::remedy::fields")]
    pub remedy: Option<Box<Remedy>>,
}

impl ErrorReport {
    /// The command that its remedy offers to get the job going again.
    pub fn advice(&self) -> Option<&Command> {
        self.remedy.as_ref()?.advice()
    }

    /// The same report, with each command in its remedy as `format` gives it. Only such a report is shown, since its JSON has no `commands`.
    #[must_use]
    pub fn format_commands(&self, format: impl Fn(&Command) -> String) -> Self {
        Self {
            cause: self.cause.clone(),
            remedy: self.remedy.as_ref().map(|own| Box::new(own.format_commands(format))),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeftOut {
    pub table: String,
    #[serde(flatten)]
    pub why: ErrorReport,
}

impl LeftOut {
    /// The same, with each command in its remedy as `format` gives it.
    #[must_use]
    pub fn format_commands(&self, format: impl Fn(&Command) -> String) -> Self {
        Self { table: self.table.clone(), why: self.why.format_commands(format) }
    }
}

impl From<&Error> for ErrorReport {
    fn from(error: &Error) -> Self {
        Self { cause: error.cause().to_owned(), remedy: error.structured_remedy().cloned().map(Box::new) }
    }
}

fn all_suspended(status: &Status) -> Option<Error> {
    let first = status.suspended().next().filter(|_| status.phase == Phase::Suspended)?;
    let error = Error::new(ErrorKind::Config, "every table is suspended, so the sink gets no changes");
    Some(error.with_new_copy_of(first, "fix what each was parked for, and resync it; for the first,"))
}

fn unix_seconds() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

fn read<T: DeserializeOwned>(state_dir: &Path, name: &str) -> Option<T> {
    serde_json::from_slice(&std::fs::read(state_dir.join(name)).ok()?).ok()
}

/// Replaces the file in one step, and returns whether it could. A job does not stop for want of it.
fn replace(state_dir: &Path, name: &str, contents: &impl Serialize) -> bool {
    let text = serde_json::to_vec(contents).expect("a report is plain data");
    let draft = state_dir.join(format!("{name}.new"));
    let replaced = std::fs::write(&draft, text).and_then(|()| std::fs::rename(&draft, state_dir.join(name)));
    replaced.inspect_err(|error| tracing::debug!("cannot write {name}: {error}")).is_ok()
}

impl Report {
    /// The last report in the state folder, brought up to now. A job that has left none is new.
    pub fn load(state_dir: &Path) -> Self {
        let mut report = match read::<Self>(state_dir, FILE).filter(|saved| saved.format == FORMAT) {
            Some(saved) => Self { tables: read(state_dir, TABLES_FILE).unwrap_or_default(), ..saved },
            None => Self { format: FORMAT, ..Self::default() },
        };
        report.age();
        report
    }

    /// The tables go first, and are read last, so that they are never behind the rest.
    pub fn save(&mut self, state_dir: &Path) {
        self.are_tables_saved = self.are_tables_saved || replace(state_dir, TABLES_FILE, &self.tables);
        replace(state_dir, FILE, self);
    }

    /// Takes what the server has said of its retention, if anything.
    pub fn keep(&mut self, retention: Option<Retention>) {
        let kept_seconds = retention.map(|retention| retention.kept().map(|kept| kept.as_secs()));
        self.retention = kept_seconds
            .map(|kept_seconds| RetentionReport { kept_seconds, left_seconds: None })
            .or(self.retention);
        self.age();
    }

    /// Takes the job's status. Until the job has found its position again, the last run's progress still holds.
    pub fn update(&mut self, status: &Status) {
        self.age();
        self.error = status.error.clone().or_else(|| all_suspended(status)).as_ref().map(ErrorReport::from);
        self.waiting.clone_from(&status.waiting);
        self.state = match status.phase {
            Phase::Copying => State::Copying,
            Phase::Following => State::Following,
            Phase::Suspended => State::Suspended,
            Phase::Retrying => State::Retrying,
            Phase::Stopped => State::Stopped,
            Phase::Failed => State::Failed,
            _ => State::Starting,
        };
        if status.position.is_none() {
            return;
        }
        self.position.clone_from(&status.position);
        self.lag_seconds = status.lag.map(|lag| lag.as_secs_f64());
        self.copied_rows = status.copied_rows;
        self.removed = status.removed().map(ToString::to_string).collect();
        let left_out =
            status.left_out().map(|(name, why)| LeftOut { table: name.to_string(), why: why.into() });
        self.left_out = left_out.collect();
        self.age();
        let mut known = self.tables.iter();
        let is_same = status.tables().all(|table| known.next().is_some_and(|known| known.is_true_of(&table)));
        let unseen = status.suspended().map(ToString::to_string).filter(|name| status.table(name).is_none());
        let unseen = Vec::from_iter(unseen.map(TableReport::unseen));
        if !is_same || !known.eq(&unseen) {
            let seen = status.tables().map(|table| TableReport::new(&table, table.table.name.to_string()));
            self.tables = seen.chain(unseen).collect();
            self.are_tables_saved = false;
        }
    }

    /// Takes another report's figures. Its tables are copied only if they differ.
    pub fn follow(&mut self, other: &Self) {
        let mut tables = std::mem::take(&mut self.tables);
        if tables != other.tables {
            tables.clone_from(&other.tables);
        }
        let position = other.position.clone();
        let error = other.error.clone();
        let removed = other.removed.clone();
        *self = Self {
            tables,
            position,
            error,
            removed,
            left_out: other.left_out.clone(),
            waiting: other.waiting.clone(),
            ..*other
        };
    }

    /// Fails unless the job has a table with each of these names.
    pub fn check_names(&self, names: &[String]) -> Result<()> {
        // The job may have stopped before a table's very first batch, and then only the error knows of it.
        let advised = self.error.as_ref().and_then(|error| error.advice()?.table());
        let is_known = |name: &str| advised == Some(name) || self.tables.iter().any(|own| own.table == name);
        let Some(unknown) = names.iter().find(|name| !is_known(name)) else { return Ok(()) };
        Err(match self.left_out.iter().find(|own| own.table == *unknown) {
            Some(LeftOut { why, .. }) => {
                let error = Error::new(ErrorKind::Config, format!("{unknown} is left out: {}", why.cause));
                why.remedy.as_deref().cloned().into_iter().fold(error, Error::with_remedy)
            }
            None => Error::new(ErrorKind::Config, format!("the job has no table named {unknown}"))
                .with_remedy(
                    "write it as DB.TABLE, as `plimsoll status` lists it, or name none for them all",
                ),
        })
    }

    /// Fails if a table is left out, with the first one's reason.
    pub fn check_none_left_out(&self) -> Result<()> {
        let Some(LeftOut { why, .. }) = self.left_out.first() else { return Ok(()) };
        let names = Vec::from_iter(self.left_out.iter().map(|own| &*own.table)).join(", ");
        let error = Error::new(
            ErrorKind::Source,
            format!("the job has caught up, but has left out {names}: {}", why.cause),
        );
        Err(why.remedy.as_deref().cloned().into_iter().fold(error, Error::with_remedy))
    }

    pub fn fail(&mut self, error: &Error) {
        self.state = State::Failed;
        self.error = Some(error.into());
    }

    /// How many of its tables are in this state.
    pub fn count(&self, state: TableState) -> usize {
        self.tables.iter().filter(|table| table.state == state).count()
    }

    /// The server's guess at how many rows are still to be copied.
    pub fn rows_left(&self) -> u64 {
        let left = self
            .tables
            .iter()
            .filter(|table| matches!(table.state, TableState::Waiting | TableState::Copying));
        left.map(|table| table.estimated_rows.saturating_sub(table.copied_rows.unwrap_or(0))).sum()
    }

    /// With no new status, the lag grows by the time that has passed.
    pub fn age(&mut self) {
        let now = unix_seconds();
        self.lag_seconds = self.lag_seconds.map(|lag| lag + (now - self.unix_seconds).max(0.0));
        self.unix_seconds = now;
        // A file's time runs from its last write, and the job has read all that was logged until the lag began.
        if let Some(RetentionReport { kept_seconds, left_seconds }) = &mut self.retention {
            *left_seconds =
                kept_seconds.zip(self.lag_seconds).map(|(kept, lag)| kept.saturating_sub(lag.ceil() as u64));
        }
    }
}
