//! Sorts the client's errors into outages and things that need a person, and names the remedy.

use plimsoll_engine::{Error, ErrorKind, Result};
use plimsoll_kit::sink::finding;

pub(super) const REACH: &str = "check that the sink is up, can be reached and takes writes";
const LOG_IN: &str = "check the user and the password in the sink URL, the account's authentication plugin, and whether \
    it needs TLS or a client certificate";
const GRANT: &str = "give the account SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER and DROP on each database that it \
    writes to, and on the `state_database`";

/// An error, and the server's number for it if it has one.
#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) code: Option<u16>,
    /// It has a remedy unless the fault lies with the table or the rows at hand.
    pub(crate) error: Error,
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

impl Failure {
    /// `account` is `user@host:port`.
    pub(super) fn new(error: mysql_async::Error, doing: &str, account: &str) -> Self {
        let say = |kind, cause: &str| Error::new(kind, format!("{doing} as {account}: {cause}"));
        match error {
            mysql_async::Error::Server(error) => {
                let (kind, remedy) = classify(error.code);
                let said = say(kind, &format!("{} (error {})", error.message, error.code));
                Self { code: Some(error.code), error: remedy.into_iter().fold(said, Error::with_remedy) }
            }
            other => {
                let error = plimsoll_mysql_client::explain(other, doing, account, ErrorKind::Sink, REACH);
                Self { code: None, error }
            }
        }
    }

    /// Whether the table or its database does not exist.
    pub(crate) fn is_absent(&self) -> bool {
        matches!(self.code, Some(1049 | 1146))
    }

    pub(crate) fn is_duplicate(&self) -> bool {
        matches!(self.code, Some(1062 | 1586))
    }

    pub(crate) fn is_row_too_large(&self) -> bool {
        self.code == Some(1118)
    }

    pub(crate) fn is_lock_timeout(&self) -> bool {
        self.code == Some(1205)
    }
}

fn classify(code: u16) -> (ErrorKind, Option<&'static str>) {
    let remedy = match code {
        // Too many connections, a shutdown, a lost link or a kill.
        1040 | 1053 | 1152 | 1158..=1161 | 1203 | 1226 | 1317 | 1927 | 3032 | 3169 | 4031
        // A lock that timed out or deadlocked, a table that changed meanwhile, or a commit that did not go through.
        | 1180 | 1205 | 1213 | 1412 | 1615 | 1684 | 1969 | 3024 | 3058 | 3100 | 3101
        // No room on the disk or in memory, or a server that is read-only, as during a failover.
        | 3 | 1021 | 1037 | 1041 | 1114 | 1290 | 1792 | 1836 => return (ErrorKind::Outage, Some(REACH)),
        1045 | 1524 | 1698 => LOG_IN,
        1130 => "let the account connect from this host",
        3159 => "set the sink's TLS mode to required or a stricter one, on a server that has TLS 1.2",
        1044 | 1142 | 1143 | 1227 => GRANT,
        1197 => "raise the sink's max_binlog_cache_size",
        1206 => "raise the sink's innodb_buffer_pool_size",
        1665 => "run SET GLOBAL binlog_format = ROW on the sink",
        _ => return (ErrorKind::Sink, None),
    };
    (ErrorKind::Sink, Some(remedy))
}

/// `None` in place of the failure that a table or its database does not exist.
pub(crate) fn if_exists<T>(outcome: Result<T, Failure>) -> Result<Option<T>> {
    match outcome {
        Err(failure) if failure.is_absent() => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

pub(crate) fn unexpected(doing: &str) -> Error {
    finding(
        format!("{doing}: the sink's answer has an unexpected form"),
        "check that the sink URL names a MySQL or MariaDB server itself, not a proxy",
    )
}
