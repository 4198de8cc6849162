//! What a node knows of one of its jobs, across that job's runs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use plimsoll_cluster::Job;
use plimsoll_embed::{Error, Relay};
use plimsoll_job::monitor::Alarm;
use plimsoll_job::report::{ErrorReport, LeftOut, Report, State, TableReport, TableState};
use serde::{Deserialize, Serialize};

use crate::history::History;

pub(crate) struct HostedJob {
    pub(crate) job: Arc<Job>,
    /// Its state is `Stopped` only while the job is paused, and `Failed` only after a failure that is not retried.
    pub(crate) report: Report,
    pub(crate) history: History,
    pub(crate) lag_limit: Option<Duration>,
    pub(crate) alarm: Option<Alarm>,
    /// Keeps the relay log growing while the job does not run.
    pub(crate) relay: Option<Relay>,
    earlier_changes: u64,
    has_position: bool,
    /// When an outage ended a run, unless a later one has got further.
    given_up_at: Option<Instant>,
}

/// What one node tells another of a job.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct JobStatus {
    pub(crate) id: String,
    pub(crate) revision: u64,
    /// Never `Suspended`, which a node of the last release could not read. The counts of tables say that.
    pub(crate) state: State,
    pub(crate) position: Option<String>,
    pub(crate) lag_seconds: Option<f64>,
    pub(crate) copied_rows: u64,
    pub(crate) table_count: usize,
    pub(crate) live_table_count: usize,
    #[serde(default)]
    pub(crate) suspended_table_count: usize,
    #[serde(default)]
    pub(crate) left_out_table_count: usize,
    pub(crate) error: Option<ErrorReport>,
    #[serde(default)]
    pub(crate) waiting: Option<String>,
    pub(crate) tables: Vec<TableReport>,
    #[serde(default)]
    pub(crate) left_out: Vec<LeftOut>,
}

impl HostedJob {
    /// `report` is the one that the job's last run here has left.
    pub(crate) fn new(job: &Arc<Job>, report: Report) -> Self {
        let mut hosted = Self {
            job: Arc::default(),
            report,
            history: History::default(),
            lag_limit: None,
            alarm: None,
            relay: None,
            earlier_changes: 0,
            has_position: false,
            given_up_at: None,
        };
        hosted.hold(job);
        hosted
    }

    /// Takes the job's record, between two runs.
    pub(crate) fn hold(&mut self, job: &Arc<Job>) {
        let is_same_try = (&self.job.id, self.job.revision) == (&job.id, job.revision);
        self.job = Arc::clone(job);
        self.earlier_changes = self.report.changes;
        (self.report.state, self.report.error) = match &job.failure {
            failure if job.paused => (State::Stopped, failure.as_ref().map(ErrorReport::from)),
            Some(failure) => (State::Failed, Some(failure.into())),
            None if is_same_try => return,
            None => (State::Starting, None),
        };
        self.given_up_at = None;
    }

    /// Takes a report of the run under way. An outage is shown until the job is past it.
    pub(crate) fn show(&mut self, report: &Report, has_position: bool) {
        let state = self.report.state;
        let error = self.report.error.take();
        self.given_up_at.take_if(|then| {
            let is_current = report.lag_seconds.is_some_and(|lag| lag < then.elapsed().as_secs_f64());
            report.changes > 0
                || report.copied_rows != self.report.copied_rows
                || is_current && (report.state.is_streaming() || report.count(TableState::Repairing) > 0)
        });
        self.report.follow(report);
        self.report.changes = self.earlier_changes + report.changes;
        self.has_position = has_position;
        if !report.state.is_under_way() || self.given_up_at.is_some() && report.state != State::Retrying {
            self.report.state = state;
            self.report.error = error;
        }
    }

    pub(crate) fn retry(&mut self, error: &Error) {
        self.report.state = State::Retrying;
        self.report.error = Some(error.into());
        self.given_up_at = Some(Instant::now());
    }

    /// Call it once a second.
    pub(crate) fn tick(&mut self) {
        self.report.age();
        self.history.observe(&self.report, self.has_position);
        self.alarm.iter_mut().for_each(|alarm| alarm.observe(&self.report, self.lag_limit));
    }

    pub(crate) fn status(&self, with_tables: bool) -> JobStatus {
        let Report { state, position, lag_seconds, copied_rows, error, tables, left_out, .. } = &self.report;
        JobStatus {
            id: self.job.id.clone(),
            revision: self.job.revision,
            state: if *state == State::Suspended { State::Following } else { *state },
            position: position.clone(),
            lag_seconds: *lag_seconds,
            copied_rows: *copied_rows,
            table_count: tables.len(),
            live_table_count: self.report.count(TableState::Live),
            suspended_table_count: self.report.count(TableState::Suspended),
            left_out_table_count: left_out.len(),
            error: error.clone(),
            waiting: self.report.waiting.clone(),
            left_out: if with_tables { left_out.clone() } else { Vec::new() },
            tables: if with_tables { tables.clone() } else { Vec::new() },
        }
    }
}
