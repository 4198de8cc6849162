//! `plimsoll verify`: compares the sink with the source in a run of its own, and asks the job to repair what differs.

mod listing;

use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use plimsoll_embed::{Error, ErrorKind, Job, Repair, Result};
use plimsoll_job::config::{Config, SinkChoice};
use plimsoll_job::read_only;
use plimsoll_job::remedy::{self, Command};
use plimsoll_job::report::Report;
use plimsoll_job::requests::{self, Kind, RequestState, Saved, TableSelection};
use plimsoll_job::runner::Until;
use plimsoll_storage::StateFolder;

use self::listing::Listing;
use crate::{Outcome, sync};

const POLL_EVERY: Duration = Duration::from_millis(100);

pub(crate) fn run(config: &Config, names: Vec<String>, repairs: bool, as_json: bool) -> Result<Outcome> {
    let job = config.job()?;
    let report = Report::load(&config.state_dir);
    report.check_names(&names)?;
    if config.adopts && repairs && report.position.is_none() && !StateFolder::is_locked(&config.state_dir) {
        say(format_args!("adopting the rows that the sink holds, through the job"));
        return finish_repair(config, sync::run(config, Until::Repaired)?).map(|()| Outcome::Done);
    }
    let chosen = if names.is_empty() { Repair::All } else { Repair::Tables(names) };
    crate::log::log_connector_warnings();
    let runtime = crate::runtime()?;
    // What a first try has listed before it finds the position lost is true too, but a second try lists it again.
    let (mut listing, skips_gap) = match runtime.block_on(compare(config, job.clone(), chosen, as_json)) {
        Err(error) if is_position_lost(&error) && !StateFolder::is_locked(&config.state_dir) => {
            say(format_args!("the job cannot go on from its position: {}", error.cause()));
            say(format_args!(
                "so every table is compared as the source is now, and what the job has missed differs too"
            ));
            (runtime.block_on(compare(config, job, Repair::AllFromEnd, as_json))?, true)
        }
        listing => (listing?, false),
    };
    drop(runtime);
    crate::printed(listing.finish(skips_gap))?;
    let wanted =
        TableSelection { all: skips_gap, tables: listing.differing().filter(|_| !skips_gap).collect() };
    if !wanted.all && wanted.tables.is_empty() {
        return listing.check_complete().map(|()| Outcome::Done);
    }
    if !repairs {
        let command = remedy::for_shell(&Command::Repair, &config.path);
        say(format_args!(
            "to {}, run `{command}`",
            if skips_gap { "bring the job back" } else { "correct them" }
        ));
        return Ok(if listing.differing().next().is_some() || listing.has_skipped() {
            Outcome::Differs
        } else {
            Outcome::Done
        });
    }
    let is_running = StateFolder::is_locked(&config.state_dir);
    let request = requests::save(&config.state_dir, Kind::Repair, &wanted)?;
    say(format_args!("repairing {wanted}, through the job"));
    let is_committed =
        if is_running { see_repaired(config, &request) } else { sync::run(config, Until::Repaired)? };
    if request.state() == RequestState::Cancelled {
        return Err(Error::new(ErrorKind::Stopped, "the repair was cancelled before it began"));
    }
    finish_repair(config, is_committed)?;
    if skips_gap { Ok(Outcome::Done) } else { listing.check_complete().map(|()| Outcome::Done) }
}

fn finish_repair(config: &Config, is_committed: bool) -> Result<()> {
    if !is_committed {
        let command = remedy::command_line("sync", &config.path, None);
        return Err(Error::new(ErrorKind::Stopped, "the job was stopped before the repair's end")
            .with_remedy(format_args!("run `{command}`, which goes on with it")));
    }
    say(format_args!("the repair is committed"));
    Ok(())
}

fn say(text: std::fmt::Arguments<'_>) {
    drop(writeln!(io::stderr(), "{text}"));
}

/// Whether the job's only way on is to give up its position in the binlog. Where one table's new copy will do, the others
/// must not lose their changes.
fn is_position_lost(error: &Error) -> bool {
    error.kind() == ErrorKind::Source && error.advice() == Some(&Command::Resync(None))
}

async fn compare(config: &Config, job: Job, tables: Repair, as_json: bool) -> Result<Listing> {
    let (store, sink) = read_only::open(config).await?;
    if sink.held.is_none() {
        let sync = remedy::command_line("sync", &config.path, None);
        let adopt = match config.sink {
            SinkChoice::Remote(_) => {
                "; to adopt rows that another tool has loaded, set existing = \"adopt\" in [sink]"
            }
            _ => "",
        };
        return Err(Error::new(
            ErrorKind::State,
            "the sink holds nothing yet, so there is nothing to compare",
        )
        .with_remedy(format_args!("run `{sync}` first{adopt}")));
    }
    let names = if let Repair::Tables(names) = &tables { names.clone() } else { Vec::new() };
    let listing = Arc::new(Mutex::new(Listing::new(names, as_json)));
    let listener = Arc::clone(&listing);
    let job = job.repair(tables).only_compare().on_finding(move |run, finding| {
        listener.lock().unwrap_or_else(PoisonError::into_inner).take(run, finding);
    });
    job.start(store, sink)?.wait().await?;
    let mut listing = listing.lock().unwrap_or_else(PoisonError::into_inner);
    Ok(std::mem::take(&mut listing))
}

/// Waits for the running job to finish the repair, and returns false if it ends first or the request is cancelled.
fn see_repaired(config: &Config, request: &Saved) -> bool {
    loop {
        let is_running = StateFolder::is_locked(&config.state_dir);
        // In this order, since the job saves its report before it removes the request.
        let state = request.state();
        if state == RequestState::Begun && Report::load(&config.state_dir).state.is_streaming() {
            return true;
        }
        if !is_running || state == RequestState::Cancelled {
            return false;
        }
        std::thread::sleep(POLL_EVERY);
    }
}
