//! `plimsoll status`.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use indicatif::{HumanCount, HumanDuration};
use plimsoll_embed::Result;
use plimsoll_job::config::Config;
use plimsoll_job::remedy::{self, Command};
use plimsoll_job::report::{ErrorReport, LeftOut, Report, RetentionReport, State, TableReport, TableState};
use plimsoll_job::requests::{Requested, Requests, TableSelection};
use plimsoll_storage::StateFolder;
use serde::Serialize;

#[derive(Serialize)]
struct Shown {
    running: bool,
    #[serde(flatten)]
    report: Report,
    tables: Vec<TableReport>,
    /// What has been asked for, and has yet to begin.
    resync: Option<TableSelection>,
    park: Option<TableSelection>,
    repair: Option<TableSelection>,
    /// The command to run next, if the job is not running.
    next: Option<String>,
}

pub(crate) fn run(config: &Config, json: bool) -> Result<()> {
    // In this order, a job that ends meanwhile is not taken for one that was killed.
    let running = StateFolder::is_locked(&config.state_dir);
    // Nor does a request that is carried out meanwhile vanish from a report that is older than that.
    let Requested { resync, park, repair } = Requests::load(&config.state_dir)?.wanted;
    let mut report = Report::load(&config.state_dir);
    match (running, report.state) {
        (true, State::New) => report.state = State::Starting,
        (false, state) if state == State::Starting || state.is_under_way() => report.state = State::Killed,
        _ => {}
    }
    let asked = Vec::from_iter(repair.iter().filter(|repair| repair.all).chain(&resync).chain(&park));
    let next = (!running).then(|| next(config, &report, &asked));
    let errors = report.error.iter_mut().chain(report.left_out.iter_mut().map(|own| &mut own.why));
    for error in errors {
        *error = error.format_commands(|command| remedy::for_shell(command, &config.path));
    }
    report.waiting.take_if(|_| !running);
    let tables = std::mem::take(&mut report.tables);
    let shown = Shown { running, report, tables, resync, park, repair, next };
    let mut out = BufWriter::new(io::stdout().lock());
    let written = match json {
        true => writeln!(out, "{}", serde_json::to_string(&shown).expect("a report is plain data")),
        false => print(&shown, &mut out),
    };
    crate::printed(written.and_then(|()| out.flush()))
}

/// The command that the last error calls for, unless that has been asked for.
fn next(config: &Config, report: &Report, asked: &[&TableSelection]) -> String {
    let is_asked = |advice: &Command| {
        asked
            .iter()
            .any(|asked| asked.all || advice.table().is_some_and(|table| asked.tables.contains(table)))
    };
    match report.error.as_ref().and_then(ErrorReport::advice) {
        Some(advice) if !is_asked(advice) => remedy::for_shell(advice, &config.path),
        _ => remedy::command_line("sync", &config.path, None),
    }
}

fn print(
    Shown { report, tables, resync, park, repair, next, .. }: &Shown,
    out: &mut impl Write,
) -> io::Result<()> {
    let state = match report.state {
        State::New => "not started yet",
        State::Starting => "running: starting",
        State::Copying => "running: copying",
        State::Following => "running: following the binlog",
        State::Suspended => "running: delivering nothing",
        State::Retrying => "running: waiting out an outage",
        State::Stopped => "stopped",
        State::Failed => "stopped by an error",
        State::Killed => "stopped abruptly, as by SIGKILL or a crash",
    };
    let error = report.error.as_ref();
    let suspended = tables.iter().filter(|table| table.state == TableState::Suspended).count();
    let left_out = Vec::from_iter(report.left_out.iter().map(|own| &*own.table));
    let removed = (!report.removed.is_empty()).then(|| {
        format!(
            "{}: not captured, but kept in the sink until named in `drop_removed`",
            report.removed.join(", ")
        )
    });
    for (label, value) in [
        ("state", Some(state.to_owned())),
        ("waiting", report.waiting.as_ref().map(|doing| format!("it has been {doing} for over 30 s"))),
        ("suspended", (suspended > 0).then(|| format!("{suspended} of {} tables", tables.len()))),
        ("left out", (!left_out.is_empty()).then(|| left_out.join(", "))),
        ("position", report.position.clone()),
        ("lag", report.lag_seconds.map(lag)),
        ("retention", report.retention.map(retention)),
        ("copied", report.position.as_ref().map(|_| format!("{} rows", HumanCount(report.copied_rows)))),
        ("removed", removed),
        ("resync", resync.as_ref().map(|wanted| format!("asked for {wanted}"))),
        ("park", park.as_ref().map(|wanted| format!("asked for {wanted}"))),
        ("repair", repair.as_ref().map(|wanted| format!("asked for {wanted}"))),
        ("error", error.map(|error| error.cause.clone())),
        ("remedy", error.and_then(|error| Some(error.remedy.as_ref()?.as_str().to_owned()))),
        ("next", next.clone()),
    ] {
        value.iter().try_for_each(|value| writeln!(out, "{label:<9} {value}"))?;
    }
    let width =
        tables.iter().map(|table| &*table.table).chain(left_out).map(|name| name.chars().count()).max();
    width.iter().try_for_each(|_| writeln!(out))?;
    for table in tables {
        let (copied, estimated) =
            (HumanCount(table.copied_rows.unwrap_or(0)), HumanCount(table.estimated_rows));
        let progress = match table.state {
            TableState::Waiting => format!("waiting  about {estimated} rows"),
            TableState::Copying => format!("copying  {copied} of about {estimated} rows"),
            TableState::Repairing => "repairing".to_owned(),
            TableState::Live => "live".to_owned(),
            TableState::Suspended => "suspended until it is resynced".to_owned(),
        };
        writeln!(out, "{:<width$}  {progress}", table.table, width = width.unwrap_or(0))?;
    }
    for LeftOut { table, why } in &report.left_out {
        let remedy = why.remedy.as_ref().map(|remedy| format!("; {}", remedy.as_str())).unwrap_or_default();
        writeln!(out, "{table:<width$}  left out: {}{remedy}", why.cause, width = width.unwrap_or(0))?;
    }
    Ok(())
}

fn retention(RetentionReport { kept_seconds, left_seconds }: RetentionReport) -> String {
    let kept = kept(kept_seconds.map(Duration::from_secs));
    match left_seconds {
        None => kept,
        Some(0) => {
            format!("none left, so the server may at any time delete the binlog that the job needs: {kept}")
        }
        Some(left) => format!("at least {} left: {kept}", span(left)),
    }
}

pub(crate) fn kept(limit: Option<Duration>) -> String {
    match limit {
        None => "the server keeps its binlog until someone purges it".to_owned(),
        Some(Duration::ZERO) => "the server keeps no binlog".to_owned(),
        Some(limit) => format!("the server keeps its binlog for {}", span(limit.as_secs())),
    }
}

/// A time in whole units, rounded down.
fn span(seconds: u64) -> String {
    let units = [(86_400, "days"), (3600, "hours"), (60, "minutes")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, "s"));
    format!("{} {unit}", seconds / size)
}

/// A lag is an upper bound.
pub(crate) fn lag(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("at most {:.0} s", seconds.ceil().max(1.0)),
        _ => {
            format!("about {}", HumanDuration(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)))
        }
    }
}
