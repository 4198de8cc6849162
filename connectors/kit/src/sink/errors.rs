//! The errors that every backend has, in the same words.

use std::fmt::Display;

use plimsoll_engine::{Error, ErrorKind, Result, TableName};
use serde::de::DeserializeOwned;

/// An error that stops the job, since trying again does not cure it.
pub fn refusal(cause: impl Display) -> Error {
    Error::new(ErrorKind::Sink, cause)
}

/// The same, with what a person can do about it.
pub fn finding(cause: impl Display, remedy: impl Display) -> Error {
    refusal(cause).with_remedy(remedy)
}

/// An error after which the job opens the sink again, and sends its batch again.
pub fn outage(cause: impl Display) -> Error {
    Error::new(ErrorKind::Outage, cause)
}

/// An error in the sink's settings.
pub fn bad_config(cause: impl Display, remedy: impl Display) -> Error {
    Error::new(ErrorKind::Config, cause).with_remedy(remedy)
}

/// A refusal that only a new copy of the table cures.
pub fn needs_resync(name: &TableName, cause: impl Display) -> Error {
    refusal(cause).with_new_copy_of(name, "to go on,")
}

/// A refusal for a table whose rows are not as the job left them. A repair or a new copy cures it.
pub fn lacks_rows(name: &TableName, cause: impl Display) -> Error {
    refusal(cause).with_repair_of(name, "run")
}

/// A refusal for a table whose `target` somebody else has removed.
pub fn target_gone(name: &TableName, target: impl Display) -> Error {
    refusal(format!("the sink's table {target} is gone")).with_new_copy_of(name, "to make it anew,")
}

/// For a table whose rows in `target` are another job's by now.
pub fn taken_over(name: &TableName, target: impl Display) -> Error {
    refusal(format!("another job has taken over the rows of {name} in {target}"))
        .with_parking_of(name, "leave this job stopped, exclude that table")
}

/// An outage for a job whose record in the sink has changed during the run. Opening the sink again shows why.
pub fn record_changed() -> Error {
    outage("the job's record in the sink was changed, as by a restore or by another job")
}

/// Adds a default remedy to a refusal that has none.
pub fn with_some_remedy(error: Error) -> Error {
    match (error.kind(), error.remedy()) {
        (ErrorKind::Sink, None) => error.with_remedy("correct this on the sink, then start the job again"),
        _ => error,
    }
}

/// Parses a stored JSON record, which errors call `what`. Fails unless its format version `found` is from 1 to `latest`.
pub fn read_record<T: DeserializeOwned>(what: &str, found: u64, latest: u64, json: &[u8]) -> Result<T> {
    Error::check_format(what, found, 1..=latest)?;
    serde_json::from_slice(json).map_err(|why| {
        refusal(format!("{what} is damaged: {why}")).with_new_copy("put it back from a backup, or")
    })
}
