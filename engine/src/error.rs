//! The one error type: a kind that says what to do, a cause, and a remedy.

use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::TableName;
use crate::remedy::{Command, Remedy};

/// A result whose error is Plimsoll's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the caller should do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The job's settings are wrong. Correct them.
    Config,
    /// Something is down or unreachable. The job retries by itself until its retry limit.
    Outage,
    /// The source refused the job, or did something that cannot be followed exactly. A person must look.
    Source,
    /// The sink refused a batch, or does not hold what the job gave it. A person must look.
    Sink,
    /// The job's state is unreadable, in use, or belongs to something else. A person must look.
    State,
    /// The job was stopped, or a newer run has taken it over. Do not start this one again.
    Stopped,
}

/// Why a job, or a call on it, failed. It never holds a password.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    cause: String,
    #[serde(flatten, with = "crate::remedy::fields")]
    remedy: Option<Box<Remedy>>,
}

impl Error {
    /// An error of this kind. Only [`ErrorKind::Outage`] is retried.
    pub fn new(kind: ErrorKind, cause: impl fmt::Display) -> Self {
        Self { kind, cause: cause.to_string(), remedy: None }
    }

    /// Fails unless `found`, the version of the stored `what`, is among those that this release `reads`.
    pub fn check_format(what: impl fmt::Display, found: u64, reads: RangeInclusive<u64>) -> Result<()> {
        if reads.contains(&found) {
            return Ok(());
        }
        let cause = format!("{what} has format {found}, and this release reads format {}", reads.end());
        Err(Self::new(ErrorKind::State, cause).with_remedy("use the release that wrote it, or a later one"))
    }

    /// Adds what a person can do about it. Anything that is `Display` will do.
    #[must_use]
    pub fn with_remedy(mut self, remedy: impl Into<Remedy>) -> Self {
        self.remedy = Some(Box::new(remedy.into()));
        self
    }

    /// Adds a remedy that has the command to copy every table again between `lead`, which ends in a word such as "run", and `rest`.
    #[must_use]
    pub fn with_resync(self, lead: impl Into<Remedy>, rest: &str) -> Self {
        self.with_remedy(lead.into().text(" ").command(Command::Resync(None)).text(rest))
    }

    /// Adds the remedy for a job that cannot go on from where it is.
    #[doc(hidden)]
    #[must_use]
    pub fn needing_new_copy(self) -> Self {
        self.with_new_copy("to go on,")
    }

    /// Adds that remedy after `lead`, which ends in a word such as "or" or "then".
    #[doc(hidden)]
    #[must_use]
    pub fn with_new_copy(self, lead: impl Into<Remedy>) -> Self {
        let lead = lead.into();
        let remedy = match self.kind {
            ErrorKind::Source => lead
                .text(" run ")
                .command(Command::Resync(None))
                .text(", which has every table copied again, or ")
                .command(Command::Repair)
                .text(", which delivers only the rows that differ"),
            _ => lead.text(" copy afresh, with a new state folder and an empty sink"),
        };
        self.with_remedy(remedy)
    }

    /// Adds the remedy of copying this table again, after `lead`, which ends in a word such as "or".
    #[must_use]
    pub fn with_new_copy_of(self, table: &TableName, lead: impl Into<Remedy>) -> Self {
        let remedy = lead.into().text(" run ").command(Command::Resync(Some(table.to_string())));
        self.with_remedy(remedy.text(", which has it copied again"))
    }

    /// Adds the remedies for a table that the sink has wrong: a repair, after `lead`, which ends in a word such as "run", or a new copy.
    #[must_use]
    pub fn with_repair_of(self, table: &TableName, lead: impl Into<Remedy>) -> Self {
        self.with_new_copy_of(table, lead.into().text(" ").command(Command::Repair).text(", or"))
    }

    /// Adds the remedy for a sink that refuses something about this table for good.
    #[must_use]
    pub fn with_parking_of(self, table: &TableName, lead: impl Into<Remedy>) -> Self {
        let remedy = lead.into().text(", or run ").command(Command::Park(table.to_string()));
        self.with_remedy(remedy.text(", which suspends it while the other tables flow"))
    }

    /// The same error with each of its texts replaced, for a redacted recording.
    #[doc(hidden)]
    #[must_use]
    pub fn reworded(&self, mut reword: impl FnMut(&str) -> String) -> Self {
        let error = Self::new(self.kind, reword(&self.cause));
        self.remedy().map(reword).into_iter().fold(error, Self::with_remedy)
    }

    /// Says what was being done, ahead of the cause.
    #[must_use]
    pub fn context(mut self, doing: impl fmt::Display) -> Self {
        self.cause = format!("{doing}: {}", self.cause);
        self
    }

    /// What to do about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What happened.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// What a person can do about it, if that is known.
    pub fn remedy(&self) -> Option<&str> {
        self.structured_remedy().map(Remedy::as_str)
    }

    /// The remedy, with its commands as data.
    #[doc(hidden)]
    pub fn structured_remedy(&self) -> Option<&Remedy> {
        self.remedy.as_deref()
    }

    /// The command that the remedy offers to get the job going again, if any.
    #[doc(hidden)]
    pub fn advice(&self) -> Option<&Command> {
        self.remedy.as_ref()?.advice()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.remedy().iter().try_for_each(|remedy| write!(f, "; {remedy}"))
    }
}

impl std::error::Error for Error {}
