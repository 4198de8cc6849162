//! `status.json`: what a running job writes each second for `plimsoll status` to read.
//!
//! It is only ever shown. Recovery rests on the checkpoints alone.

use std::path::Path;
use std::time::SystemTime;

use plimsoll_embed::{Error, Phase, Readiness, Status};
use serde::{Deserialize, Serialize};

const FILE: &str = "status.json";
const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) format: u32,
    pub(crate) state: State,
    pub(crate) position: Option<String>,
    pub(crate) lag_seconds: Option<f64>,
    /// When this was so.
    pub(crate) unix_seconds: f64,
    pub(crate) copied_rows: u64,
    pub(crate) tables: Vec<TableReport>,
    pub(crate) error: Option<ErrorReport>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    #[default]
    New,
    Starting,
    Copying,
    Following,
    Retrying,
    Stopped,
    Failed,
    /// It ended without a word.
    Killed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TableReport {
    pub(crate) table: String,
    pub(crate) state: TableState,
    pub(crate) copied_rows: Option<u64>,
    pub(crate) estimated_rows: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum TableState {
    Waiting,
    Copying,
    Live,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ErrorReport {
    pub(crate) cause: String,
    pub(crate) remedy: Option<String>,
}

impl From<&Error> for ErrorReport {
    fn from(error: &Error) -> Self {
        Self { cause: error.cause().to_owned(), remedy: error.remedy().map(String::from) }
    }
}

fn unix_seconds() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

impl Report {
    /// The last report in the state folder, brought up to now. A job that has left none is new.
    pub(crate) fn load(state_dir: &Path) -> Self {
        let saved = std::fs::read(state_dir.join(FILE))
            .ok()
            .and_then(|text| serde_json::from_slice::<Self>(&text).ok());
        let mut report = saved
            .filter(|saved| saved.format == FORMAT)
            .unwrap_or(Self { format: FORMAT, ..Self::default() });
        report.age();
        report
    }

    /// Replaces the file in one step. A job does not stop for want of it.
    pub(crate) fn save(&self, state_dir: &Path) {
        let (text, draft) =
            (serde_json::to_vec(self).expect("a report is plain data"), state_dir.join("status.json.new"));
        if let Err(error) =
            std::fs::write(&draft, text).and_then(|()| std::fs::rename(&draft, state_dir.join(FILE)))
        {
            tracing::debug!("cannot write {FILE}: {error}");
        }
    }

    /// Takes the job's status. Until the job has found its place again, the last run's progress still holds.
    pub(crate) fn update(&mut self, status: &Status) {
        self.age();
        self.error = status.error.as_ref().map(ErrorReport::from);
        self.state = match status.phase {
            Phase::Copying => State::Copying,
            Phase::Following => State::Following,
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
        let tables = status.tables().map(|table| TableReport {
            table: table.table.name.to_string(),
            state: match table.readiness {
                Readiness::Live => TableState::Live,
                Readiness::Copying => TableState::Copying,
                _ => TableState::Waiting,
            },
            copied_rows: table.copied_rows,
            estimated_rows: table.estimated_rows,
        });
        self.tables = tables.collect();
    }

    pub(crate) fn fail(&mut self, error: &Error) {
        (self.state, self.error) = (State::Failed, Some(error.into()));
    }

    /// The server's guess at how many rows are still to be copied.
    pub(crate) fn rows_left(&self) -> u64 {
        let left = self.tables.iter().filter(|table| table.state != TableState::Live);
        left.map(|table| table.estimated_rows.saturating_sub(table.copied_rows.unwrap_or(0))).sum()
    }

    /// With no news, the lag grows by the time that has passed.
    fn age(&mut self) {
        let now = unix_seconds();
        self.lag_seconds = self.lag_seconds.map(|lag| lag + (now - self.unix_seconds).max(0.0));
        self.unix_seconds = now;
    }
}
