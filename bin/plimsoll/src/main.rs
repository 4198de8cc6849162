//! The `plimsoll` command.

mod cancel;
mod check;
mod cli;
mod export;
mod log;
mod park;
mod privacy;
mod progress;
mod replay;
mod resync;
mod status;
mod sync;
mod trace;
mod verify;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use plimsoll_embed::{Error, ErrorKind, Result};
use plimsoll_job::config::Config;
use plimsoll_job::remedy;
use plimsoll_job::runner::Until;

use self::cli::{Cli, Command};
use self::privacy::Umask;

/// How a command ends, unless it fails.
enum Outcome {
    Done,
    Differs,
}

/// Buffers are made on one thread and freed on another, which the system's allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let error = match command().and_then(run) {
        Ok(Outcome::Done) => return ExitCode::SUCCESS,
        Ok(Outcome::Differs) => return ExitCode::from(3),
        Err(error) => error,
    };
    let remedy = error.remedy().map(|remedy| format!("remedy: {remedy}\n")).unwrap_or_default();
    // Standard error may be on the very disk that is full, and then the exit status is all that can be given.
    drop(write!(std::io::stderr(), "error: {}\n{remedy}", error.cause()));
    ExitCode::from(match error.kind() {
        ErrorKind::Config => 2,
        ErrorKind::Outage => 75,
        _ => 1,
    })
}

fn command() -> Result<Command> {
    // A message about bad usage would quote the argument, password and all.
    // A row's key may be a URL, and comes in quotes.
    let is_url = |text: &str| text.split_once("://").is_some_and(|(before, _)| !before.contains('"'));
    if std::env::args_os().skip(1).any(|argument| is_url(&argument.to_string_lossy())) {
        return Err(Error::new(ErrorKind::Config, "a URL is not taken on the command line")
            .with_remedy("put it in the job's config; `plimsoll --help` shows one"));
    }
    Ok(Cli::parse().command)
}

fn run(command: Command) -> Result<Outcome> {
    let umask = Umask::tighten();
    match command {
        Command::Sync { config, until_caught_up } => {
            let until = if until_caught_up { Until::CaughtUp } else { Until::Stopped };
            with(&config, umask, |config| sync::run(config, until).map(drop))
        }
        Command::Check { config } => with(&config, umask, check::run),
        Command::Status { config, json } => with(&config, umask, |config| status::run(config, json)),
        Command::Export { config, table } => with(&config, umask, |config| export::run(config, &table)),
        Command::Resync { config, tables } => with(&config, umask, |config| resync::run(config, tables)),
        Command::Park { config, tables } => with(&config, umask, |config| park::run(config, tables)),
        Command::Cancel { config } => with(&config, umask, cancel::run),
        Command::Trace { config, out, redact } => {
            with(&config, umask, |config| trace::run(config, &out, redact))
        }
        Command::Serve(options) => {
            log::log_all();
            run_jobs(plimsoll_serve::run(*options))
        }
        Command::Verify { config, tables, repair, json } => {
            return with(&config, umask, |config| verify::run(config, tables, repair, json));
        }
        Command::Replay { file, row, until, html } => {
            return replay::run(&file, row.as_deref(), until, html.as_deref());
        }
    }
    .map(|()| Outcome::Done)
}

/// Runs a command on the config at `path`, and puts that path into its remedy.
fn with<T>(path: &Path, umask: Umask, command: impl FnOnce(&Config) -> Result<T>) -> Result<T> {
    let config = Config::read(path)?;
    umask.fit(&config);
    command(&config).map_err(|error| {
        let Some(own) = error.structured_remedy() else { return error };
        let formatted = own.format_commands(|command| remedy::for_shell(command, path));
        error.with_remedy(formatted)
    })
}

fn runtime() -> Result<tokio::runtime::Runtime> {
    tokio::runtime::Runtime::new().map_err(cannot_set_up)
}

/// Afterwards, what is still open gets a moment to close: RocksDB aborts if it does so while the process exits. The wait
/// is short, since after a second signal a write may be stuck on its disk.
fn run_jobs<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = runtime()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_timeout(Duration::from_secs(2));
    outcome
}

fn cannot_set_up(error: std::io::Error) -> Error {
    Error::new(ErrorKind::State, format!("cannot set the process up: {error}"))
}

/// Judges a write to standard output. A reader that has seen enough, as `head` does, is no failure.
fn printed(outcome: std::io::Result<()>) -> Result<()> {
    match outcome {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Error::new(ErrorKind::Sink, format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}
