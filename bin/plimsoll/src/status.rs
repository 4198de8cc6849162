//! `plimsoll status`.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::{HumanCount, HumanDuration};
use plimsoll_embed::Result;
use plimsoll_storage::StateFolder;
use serde::Serialize;

use crate::config::Config;
use crate::report::{Report, State, TableState};

#[derive(Serialize)]
struct Shown {
    running: bool,
    #[serde(flatten)]
    report: Report,
    /// The command to run next, if the job is not running.
    next: Option<String>,
}

pub(crate) fn run(config: &Config, json: bool) -> Result<()> {
    // In this order, a job that ends meanwhile is not taken for one that was killed.
    let running = StateFolder::is_locked(&config.state_dir);
    let mut report = Report::load(&config.state_dir);
    match (running, report.state) {
        (true, State::New) => report.state = State::Starting,
        (false, State::Starting | State::Copying | State::Following | State::Retrying) => {
            report.state = State::Killed
        }
        _ => {}
    }
    let path = config.path.to_string_lossy();
    let next = (!running).then(|| format!("plimsoll sync {}", shlex::try_quote(&path).unwrap_or_default()));
    let (shown, mut out) = (Shown { running, report, next }, io::stdout().lock());
    crate::printed(match json {
        true => writeln!(out, "{}", serde_json::to_string(&shown).expect("a report is plain data")),
        false => print(&shown, &mut out),
    })
}

fn print(Shown { report, next, .. }: &Shown, out: &mut impl Write) -> io::Result<()> {
    let state = match report.state {
        State::New => "not started yet",
        State::Starting => "running: starting",
        State::Copying => "running: copying",
        State::Following => "running: following the binlog",
        State::Retrying => "running: waiting out an outage",
        State::Stopped => "stopped",
        State::Failed => "stopped by an error",
        State::Killed => "stopped without a word, as by SIGKILL or a crash",
    };
    let error = report.error.as_ref();
    for (label, value) in [
        ("state", Some(state.to_owned())),
        ("position", report.position.clone()),
        ("lag", report.lag_seconds.map(lag)),
        ("copied", report.position.as_ref().map(|_| format!("{} rows", HumanCount(report.copied_rows)))),
        ("error", error.map(|error| error.cause.clone())),
        ("remedy", error.and_then(|error| error.remedy.clone())),
        ("next", next.clone()),
    ] {
        value.iter().try_for_each(|value| writeln!(out, "{label:<9} {value}"))?;
    }
    let width = report.tables.iter().map(|table| table.table.chars().count()).max();
    width.iter().try_for_each(|_| writeln!(out))?;
    for table in &report.tables {
        let (copied, estimated) =
            (HumanCount(table.copied_rows.unwrap_or(0)), HumanCount(table.estimated_rows));
        let progress = match table.state {
            TableState::Waiting => format!("waiting  about {estimated} rows"),
            TableState::Copying => format!("copying  {copied} of about {estimated} rows"),
            TableState::Live => "live".to_owned(),
        };
        writeln!(out, "{:<width$}  {progress}", table.table, width = width.unwrap_or(0))?;
    }
    Ok(())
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
