//! Which figures are exported, and under what names.
//!
//! No label holds a table's name, an error or a position, so a job has the same few series whatever it captures.

use std::fmt;
use std::time::{Duration, SystemTime};

use axum::http::header;
use axum::response::{IntoResponse, Response};
use plimsoll_embed::RelayStatus;

use super::Webhook;
use super::exposition::{CONTENT_TYPE, Exposition, Family};
use crate::report::{Report, State, TableState};

/// Prometheus gives every series a label `job` of its own.
const JOB_LABEL: &str = "job_name";

const BUILD: Family = Family("plimsoll_build_info", "Always 1, with the version as a label.");
const MEMORY: Family = Family("process_resident_memory_bytes", "The memory that the process holds.");
const STATE: Family =
    Family("plimsoll_job_state", "1 for the state that the job is in, and 0 for the others.");
const LAG: Family =
    Family("plimsoll_job_lag_seconds", "An upper bound on how far the sink is behind the source.");
const LAG_LIMIT: Family =
    Family("plimsoll_job_lag_limit_seconds", "The lag past which the job counts as behind.");
const RETENTION_LEFT: Family = Family(
    "plimsoll_job_retention_left_seconds",
    "How long until the source may purge what the job has yet to read.",
);
const CHANGES: Family = Family("plimsoll_job_changes_total", "Streamed changes committed to the sink.");
const COPIED: Family = Family("plimsoll_job_copied_rows_total", "Rows copied to the sink.");
const ROWS_LEFT: Family =
    Family("plimsoll_job_copy_remaining_rows", "The source's guess at the rows that are still to be copied.");
const TABLES: Family = Family("plimsoll_job_tables", "The job's tables in each state.");
const RELAY_SIZE: Family = Family("plimsoll_relay_size_bytes", "The relay log's size on disk.");
const RELAY_CONNECTED: Family =
    Family("plimsoll_relay_connected", "1 while the relay's binlog connection is up.");
const RELAY_FAILING: Family =
    Family("plimsoll_relay_failing", "1 while an error keeps the relay from being written.");
const RELAY_READERS: Family = Family("plimsoll_relay_readers", "Jobs that read the relay.");
const RELAY_DIRECT_READERS: Family = Family(
    "plimsoll_relay_direct_readers",
    "Jobs that are off the relay, and read the source by themselves.",
);
const CONNECTED: Family =
    Family("plimsoll_node_connected", "1 while this node is in touch with its cluster.");
const MASTER: Family = Family("plimsoll_node_master", "1 while this node assigns the jobs.");
const DRAINING: Family = Family("plimsoll_node_draining", "1 while this node is drained.");
const WORKERS: Family = Family("plimsoll_cluster_workers", "Live nodes.");
const JOBS: Family = Family("plimsoll_cluster_jobs", "Jobs defined in the cluster.");
const UNASSIGNED: Family =
    Family("plimsoll_cluster_unassigned_jobs", "Jobs that should run, and are on no live node.");
const EVENTS: Family =
    Family("plimsoll_webhook_events_total", "Events for the webhook, by what became of them.");

const STATES: [(State, &str); 7] = [
    (State::Starting, "starting"),
    (State::Copying, "copying"),
    (State::Following, "following"),
    (State::Suspended, "suspended"),
    (State::Retrying, "retrying"),
    (State::Stopped, "stopped"),
    (State::Failed, "failed"),
];
const TABLE_STATES: [(TableState, &str); 5] = [
    (TableState::Waiting, "waiting"),
    (TableState::Copying, "copying"),
    (TableState::Repairing, "repairing"),
    (TableState::Live, "live"),
    (TableState::Suspended, "suspended"),
];

/// What a node of the service knows of itself and its cluster.
#[derive(Clone, Copy, Debug, Default)]
pub struct NodeFigures {
    /// Whether it is in touch with its cluster. If not, the cluster's figures are old, and are left out.
    pub is_connected: bool,
    /// Whether it assigns the jobs.
    pub is_master: bool,
    /// Whether it is drained.
    pub is_draining: bool,
    /// How many nodes are alive.
    pub workers: usize,
    /// How many jobs the cluster has.
    pub jobs: usize,
    /// How many of those should run, and are on no live node.
    pub unassigned_jobs: usize,
}

/// What is exported of a [`Report`]. Unlike that, it is cheap to hand to another task.
#[derive(Clone, Copy, Debug)]
pub(super) struct JobFigures {
    pub(super) state: State,
    unix_seconds: f64,
    lag_seconds: Option<f64>,
    retention_left_seconds: Option<u64>,
    changes: u64,
    copied_rows: u64,
    rows_left: u64,
    tables: [usize; TABLE_STATES.len()],
    left_out: usize,
}

impl From<&Report> for JobFigures {
    fn from(report: &Report) -> Self {
        Self {
            state: match report.state {
                State::New => State::Starting,
                State::Killed => State::Failed,
                state => state,
            },
            unix_seconds: report.unix_seconds,
            lag_seconds: report.lag_seconds,
            retention_left_seconds: report.retention.and_then(|retention| retention.left_seconds),
            changes: report.changes,
            copied_rows: report.copied_rows,
            rows_left: report.rows_left(),
            tables: TABLE_STATES.map(|(state, _)| report.count(state)),
            left_out: report.left_out.len(),
        }
    }
}

/// The answer to one scrape. It displays as Prometheus's text format.
#[derive(Debug)]
pub struct Metrics {
    samples: Exposition,
    unix_seconds: f64,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut samples = Exposition::default();
        samples.add(BUILD, &[("version", env!("CARGO_PKG_VERSION"))], 1.0);
        if let Some(bytes) = resident_bytes() {
            samples.add(MEMORY, &[], bytes);
        }
        Self { samples, unix_seconds: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64() }
    }
}

impl Metrics {
    /// Adds a job. A figure that is unknown is left out, since zero would look like good news.
    pub fn job(&mut self, name: &str, report: &Report, lag_limit: Option<Duration>) {
        self.job_figures(name, &report.into(), lag_limit);
    }

    pub(super) fn job_figures(&mut self, name: &str, job: &JobFigures, lag_limit: Option<Duration>) {
        // A job that is too stuck to report must not seem to keep up.
        let age = (self.unix_seconds - job.unix_seconds).max(0.0);
        for (family, value) in [
            (LAG, job.lag_seconds.map(|lag| ((lag + age) * 1e3).ceil() / 1e3)),
            (LAG_LIMIT, lag_limit.map(|limit| limit.as_secs_f64())),
            (RETENTION_LEFT, job.retention_left_seconds.map(|left| (left as f64 - age).floor().max(0.0))),
            (CHANGES, Some(job.changes as f64)),
            (COPIED, Some(job.copied_rows as f64)),
            (ROWS_LEFT, Some(job.rows_left as f64)),
        ] {
            if let Some(value) = value {
                self.samples.add(family, &[(JOB_LABEL, name)], value);
            }
        }
        for (state, word) in STATES {
            self.samples.add(STATE, &[(JOB_LABEL, name), ("state", word)], (job.state == state).into());
        }
        for ((_, word), count) in TABLE_STATES.into_iter().zip(job.tables) {
            self.samples.add(TABLES, &[(JOB_LABEL, name), ("state", word)], count as f64);
        }
        self.samples.add(TABLES, &[(JOB_LABEL, name), ("state", "left_out")], job.left_out as f64);
    }

    /// Adds a relay of this process.
    pub fn relay(&mut self, relay: &RelayStatus) {
        for (family, value) in [
            (RELAY_SIZE, relay.size_bytes as f64),
            (RELAY_CONNECTED, relay.is_connected.into()),
            (RELAY_FAILING, relay.error.is_some().into()),
            (RELAY_READERS, relay.readers as f64),
            (RELAY_DIRECT_READERS, relay.direct_readers as f64),
        ] {
            self.samples.add(family, &[("source", &relay.source), ("folder", &relay.folder)], value);
        }
    }

    /// Adds this node and its cluster.
    pub fn node(&mut self, node: &NodeFigures) {
        self.samples.add(CONNECTED, &[], node.is_connected.into());
        self.samples.add(MASTER, &[], (node.is_connected && node.is_master).into());
        self.samples.add(DRAINING, &[], node.is_draining.into());
        if node.is_connected {
            self.samples.add(WORKERS, &[], node.workers as f64);
            self.samples.add(JOBS, &[], node.jobs as f64);
            self.samples.add(UNASSIGNED, &[], node.unassigned_jobs as f64);
        }
    }

    /// Adds what became of the webhook's events.
    pub fn webhook(&mut self, webhook: &Webhook) {
        let counts = webhook.counts();
        for (outcome, count) in
            [("delivered", counts.delivered), ("failed", counts.failed), ("dropped", counts.dropped)]
        {
            self.samples.add(EVENTS, &[("outcome", outcome)], count as f64);
        }
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.samples.fmt(out)
    }
}

impl IntoResponse for Metrics {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, CONTENT_TYPE)], self.to_string()).into_response()
    }
}

/// Only Linux tells it this way.
fn resident_bytes() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))?;
    Some(kib.trim().parse::<f64>().ok()? * 1024.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::RetentionReport;

    #[test]
    fn an_old_report_counts_as_lag() {
        let mut metrics = Metrics { unix_seconds: 130.0, ..Metrics::default() };
        let mut report = Report::default();
        report.unix_seconds = 100.0;
        report.lag_seconds = Some(0.5);
        report.retention = Some(RetentionReport { kept_seconds: Some(21), left_seconds: Some(20) });
        metrics.job("a", &report, None);
        let text = metrics.to_string();
        assert!(text.contains("plimsoll_job_lag_seconds{job_name=\"a\"} 30.5\n"), "{text}");
        assert!(text.contains("plimsoll_job_retention_left_seconds{job_name=\"a\"} 0\n"), "{text}");
    }

    #[test]
    fn what_is_unknown_is_left_out() {
        let mut metrics = Metrics::default();
        metrics.job("a", &Report::default(), None);
        metrics.node(&NodeFigures { is_master: true, ..NodeFigures::default() });
        let text = metrics.to_string();
        assert!(!text.contains("_seconds") && !text.contains("plimsoll_cluster"), "{text}");
        assert!(text.contains("plimsoll_job_state{job_name=\"a\",state=\"starting\"} 1\n"), "{text}");
        assert!(text.contains("plimsoll_node_master 0\n"), "{text}");
    }
}
