//! The `plimsoll` command.

mod check;
mod cli;
mod config;
mod export;
mod progress;
mod rehearsal;
mod remedy;
mod report;
mod resync;
mod status;
mod sync;
mod variables;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use plimsoll_embed::{Error, ErrorKind, Result};

use self::cli::{Cli, Command};
use self::config::Config;

fn main() -> ExitCode {
    let Err(error) = command().and_then(run) else { return ExitCode::SUCCESS };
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
    if std::env::args_os().skip(1).any(|argument| argument.to_string_lossy().contains("://")) {
        return Err(Error::new(ErrorKind::Config, "a URL is not taken on the command line")
            .with_remedy("put it in the job's config; `plimsoll --help` shows one"));
    }
    Ok(Cli::parse().command)
}

fn run(command: Command) -> Result<()> {
    let path = command.config().to_owned();
    let config = &Config::read(&path)?;
    let outcome = match command {
        Command::Sync { until_caught_up, .. } => sync::run(config, until_caught_up),
        Command::Check { .. } => check::run(config),
        Command::Status { json, .. } => status::run(config, json),
        Command::Export { table, .. } => export::run(config, &table),
        Command::Resync { tables, .. } => resync::run(config, tables),
    };
    outcome.map_err(|error| match error.remedy().map(|remedy| remedy::spell(remedy, &path)) {
        Some(remedy) => error.with_remedy(remedy),
        None => error,
    })
}

fn runtime() -> Result<tokio::runtime::Runtime> {
    tokio::runtime::Runtime::new().map_err(cannot_set_up)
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
