//! Turns a job's reports into events, each once.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::Webhook;
use crate::report::{ErrorReport, LeftOut, Report, State, TableState};

const FORMAT: u32 = 1;
/// How long a condition must hold before it is told. A job that is tried again may run for a moment before it fails
/// anew, and one that starts is behind until it first reads the binlog.
const SETTLE_FOR: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Reason {
    Asked,
    Failed,
    /// It is still tried, but has been down for as long as `plimsoll sync` would have tried.
    Outage,
}

impl Reason {
    fn of(state: State) -> Option<Self> {
        match state {
            State::Stopped => Some(Self::Asked),
            State::Failed | State::Killed => Some(Self::Failed),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Event {
    Stopped {
        reason: Reason,
    },
    Resumed,
    Lagging,
    CaughtUp,
    /// More tables are suspended than were.
    Suspended,
    /// None is any more.
    Unsuspended,
    /// A table is left out that was not.
    LeftOut,
    /// None is any more.
    NoneLeftOut,
}

#[derive(Serialize)]
struct Message<'a> {
    format: u32,
    #[serde(flatten)]
    event: Event,
    job: &'a str,
    node: Option<&'a str>,
    unix_seconds: f64,
    lag_seconds: Option<f64>,
    lag_limit_seconds: Option<u64>,
    table_count: usize,
    suspended_table_count: usize,
    left_out: Vec<LeftOut>,
    error: Option<ErrorReport>,
    /// Chat services show this field, and read markup in it. So it leaves out the error, which may quote a table or a key.
    text: String,
}

/// Since when a condition has held.
#[derive(Debug, Default)]
struct Streak(Option<Instant>);

impl Streak {
    fn has_settled(&mut self, holds: bool, now: Instant) -> bool {
        self.0 = holds.then(|| self.0.unwrap_or(now));
        self.0.take_if(|since| now - *since >= SETTLE_FOR).is_some()
    }
}

/// What the receiver was last told of a job.
#[derive(Debug, Default)]
struct Notified {
    stopped: Option<Reason>,
    is_lagging: bool,
    suspended_tables: usize,
    left_out: BTreeSet<String>,
    retry_for: Option<Duration>,
    retrying_since: Option<Instant>,
    running: Streak,
    lag_changed: Streak,
}

impl Notified {
    fn new_events(&mut self, report: &Report, lag_limit: Option<Duration>, now: Instant) -> Vec<Event> {
        let mut events = Vec::new();
        self.retrying_since = (report.state == State::Retrying).then(|| self.retrying_since.unwrap_or(now));
        let is_down =
            self.retrying_since.zip(self.retry_for).is_some_and(|(since, limit)| now - since >= limit);
        let stopped = Reason::of(report.state).or(is_down.then_some(Reason::Outage));
        // To pause a job that has failed stops nothing.
        if let Some(reason) =
            stopped.filter(|_| self.stopped != stopped && self.stopped != Some(Reason::Failed))
        {
            self.stopped = stopped;
            events.push(Event::Stopped { reason });
        }
        let is_running = matches!(report.state, State::Copying | State::Following);
        if self.running.has_settled(is_running && self.stopped.is_some(), now) {
            self.stopped = None;
            events.push(Event::Resumed);
        }
        let suspended_tables = report.count(TableState::Suspended);
        match std::mem::replace(&mut self.suspended_tables, suspended_tables) {
            before if suspended_tables > before => events.push(Event::Suspended),
            1.. if suspended_tables == 0 => events.push(Event::Unsuspended),
            _ => {}
        }
        let before = std::mem::replace(&mut self.left_out, left_out(report));
        if !self.left_out.is_subset(&before) {
            events.push(Event::LeftOut);
        } else if self.left_out.is_empty() && !before.is_empty() {
            events.push(Event::NoneLeftOut);
        }
        // A stopped job's lag grows as a matter of course, and an unknown one is no news either way.
        let is_lagging = report.lag_seconds.filter(|_| stopped.is_none());
        let is_lagging = is_lagging.map(|lag| lag_limit.is_some_and(|limit| lag > limit.as_secs_f64()));
        if self.lag_changed.has_settled(is_lagging == Some(!self.is_lagging), now) {
            self.is_lagging = !self.is_lagging;
            events.push(if self.is_lagging { Event::Lagging } else { Event::CaughtUp });
        }
        events
    }
}

fn left_out(report: &Report) -> BTreeSet<String> {
    report.left_out.iter().map(|own| own.table.clone()).collect()
}

/// Watches one job for a [`Webhook`]. It should outlive the job's restarts, so that nothing is told twice.
#[derive(Debug)]
pub struct Alarm {
    webhook: Webhook,
    job: String,
    node: Option<String>,
    notified: Notified,
}

impl Alarm {
    pub(super) fn new(webhook: Webhook, job: &str, node: Option<&str>, last: &Report) -> Self {
        let stopped = Reason::of(last.state);
        let suspended_tables = last.count(TableState::Suspended);
        let notified =
            Notified { stopped, suspended_tables, left_out: left_out(last), ..Notified::default() };
        Self { webhook, job: job.to_owned(), node: node.map(String::from), notified }
    }

    /// Takes the job's latest report, about once a second, and queues any event. It never waits.
    pub fn observe(&mut self, report: &Report, lag_limit: Option<Duration>) {
        for event in self.notified.new_events(report, lag_limit, Instant::now()) {
            let job = &*self.job;
            let lag_limit_seconds = lag_limit.map(|limit| limit.as_secs());
            let table_count = report.tables.len();
            let suspended_table_count = self.notified.suspended_tables;
            let what = match event {
                Event::Stopped { reason: Reason::Asked } => "has stopped, as was asked".to_owned(),
                Event::Stopped { reason: Reason::Failed } => "has failed".to_owned(),
                Event::Stopped { reason: Reason::Outage } => "cannot reach its source or its sink".to_owned(),
                Event::Resumed => "is running again".to_owned(),
                Event::Lagging => format!("is more than {} s behind", lag_limit_seconds.unwrap_or(0)),
                Event::CaughtUp => "has caught up".to_owned(),
                Event::Suspended => format!("has {suspended_table_count} of {table_count} tables suspended"),
                Event::Unsuspended => "has no table suspended any more".to_owned(),
                Event::LeftOut => format!("has left out {} of its tables", report.left_out.len()),
                Event::NoneLeftOut => "has no table left out any more".to_owned(),
            };
            let message = Message {
                format: FORMAT,
                event,
                job,
                node: self.node.as_deref(),
                unix_seconds: report.unix_seconds,
                lag_seconds: report.lag_seconds,
                lag_limit_seconds,
                table_count,
                suspended_table_count,
                left_out: report
                    .left_out
                    .iter()
                    .map(|own| own.format_commands(ToString::to_string))
                    .collect(),
                error: report.error.as_ref().map(|error| error.format_commands(ToString::to_string)),
                text: format!("Plimsoll job {job} {what}"),
            };
            let body = serde_json::to_vec(&message).expect("an event is plain data");
            self.webhook.send(format!("{job} {what}"), body);
        }
    }

    /// Reports an outage as a stop once it has lasted this long.
    pub fn report_outage_after(&mut self, limit: Duration) {
        self.notified.retry_for = Some(limit.max(SETTLE_FOR));
    }

    /// Reports the next stop even if the job has not run since the last.
    pub(super) fn forget_stop(&mut self) {
        self.notified.stopped = None;
    }
}

#[cfg(test)]
mod tests {
    use State::{Copying, Failed, Following, Retrying, Starting, Stopped};

    use super::*;

    const ASKED: Event = Event::Stopped { reason: Reason::Asked };
    const FAILED: Event = Event::Stopped { reason: Reason::Failed };

    /// Each span is a state, a lag and how many seconds they last. The limit is 10 s.
    fn events(last: State, spans: &[(State, Option<f64>, u32)]) -> Vec<Event> {
        let mut notified = Notified {
            stopped: Reason::of(last),
            retry_for: Some(Duration::from_secs(300)),
            ..Notified::default()
        };
        let mut now = Instant::now();
        let mut report = Report::default();
        let mut events = Vec::new();
        for &(state, lag, seconds) in spans {
            report.state = state;
            report.lag_seconds = lag;
            for _ in 0..seconds {
                now += Duration::from_secs(1);
                events.extend(notified.new_events(&report, Some(Duration::from_secs(10)), now));
            }
        }
        events
    }

    #[test]
    fn a_job_that_keeps_failing_is_told_once() {
        let attempt = [(Starting, None, 5), (Following, Some(1.0), 2), (Failed, Some(99.0), 30)];
        let spans =
            [&attempt.repeat(3)[..], &[(Stopped, None, 5), (Copying, Some(1.0), 9), (Failed, None, 1)]]
                .concat();
        assert_eq!(events(State::New, &spans), [FAILED, Event::Resumed, FAILED]);
    }

    #[test]
    fn a_paused_job_that_cannot_start_again_has_failed() {
        let spans =
            [(Following, Some(1.0), 9), (Stopped, Some(99.0), 9), (Starting, None, 1), (Failed, None, 9)];
        assert_eq!(events(State::New, &spans), [ASKED, FAILED]);
    }

    #[test]
    fn a_stop_before_the_alarm_was_made_is_not_told_again_but_its_end_is() {
        assert_eq!(events(Failed, &[(Failed, None, 9), (Following, Some(1.0), 9)]), [Event::Resumed]);
    }

    #[test]
    fn each_table_that_is_left_out_is_told_once() {
        let mut notified = Notified::default();
        let mut report = Report::default();
        let why = ErrorReport { cause: String::new(), remedy: None };
        let new_events = [&["a"][..], &["a"], &["b"], &["a", "b"], &["b"], &[], &[]].map(|names| {
            report.left_out =
                names.iter().map(|&name| LeftOut { table: name.into(), why: why.clone() }).collect();
            notified.new_events(&report, None, Instant::now()).pop()
        });
        let (more, none) = (Some(Event::LeftOut), Some(Event::NoneLeftOut));
        assert_eq!(new_events, [more, None, more, more, None, none, None]);
    }

    #[test]
    fn a_long_outage_is_told_as_a_stop() {
        let spans =
            [(Retrying, None, 299), (Following, None, 1), (Retrying, None, 900), (Following, None, 9)];
        assert_eq!(events(State::New, &spans), [Event::Stopped { reason: Reason::Outage }, Event::Resumed]);
    }

    #[test]
    fn a_lag_about_its_limit_is_told_once_each_way() {
        let wobble = [(Following, Some(11.0), 2), (Following, Some(9.0), 2)].repeat(5);
        assert_eq!(events(State::New, &wobble), []);
        let behind = [&[(Retrying, Some(11.0), 60), (Starting, None, 9)], &wobble[..]].concat();
        assert_eq!(events(State::New, &behind), [Event::Lagging]);
        let spans = [&behind[..], &[(Following, Some(1.0), 60)]].concat();
        assert_eq!(events(State::New, &spans), [Event::Lagging, Event::CaughtUp]);
    }
}
