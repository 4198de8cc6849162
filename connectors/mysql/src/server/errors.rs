//! Sorts the server's errors into outages and things that need a person, and names the remedy.

use mysql_async::ServerError;
use plimsoll_engine::{Error, ErrorKind};

/// `account` is `user@host:port`.
pub(super) fn explain(error: mysql_async::Error, doing: &str, account: &str) -> Error {
    let mysql_async::Error::Server(error) = error else {
        return plimsoll_mysql_client::explain(error, doing, account, ErrorKind::Source, REACH);
    };
    let cause = format!("{doing} as {account}: {} (error {})", error.message, error.code);
    if let Some(loss) = loss(&error) {
        return Error::new(ErrorKind::Source, cause).with_new_copy(loss);
    }
    let (kind, remedy) = classify(&error, doing);
    Error::new(kind, cause).with_remedy(remedy)
}

pub(crate) const LOCK_WAIT_TIMEOUT: u16 = 1205;
const REACH: &str = "check that the server is up and can be reached, then start the job again";
const LOG_IN: &str = "check the user and the password in the source URL, the account's authentication plugin, and \
    whether it needs TLS or a client certificate";
const GRANT: &str =
    "give the account its privileges: GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO ...";

/// Whether the server has said that it cannot read its binlog on from where it was asked to.
pub(crate) fn is_unreadable_binlog(error: &Error) -> bool {
    error.kind() == ErrorKind::Source && error.cause().ends_with("(error 1236)")
}

/// `None` in place of a query's failure to get its table's lock in time.
pub(crate) fn unless_locked<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(error) if error.cause().ends_with(&format!("(error {LOCK_WAIT_TIMEOUT})")) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// What was lost, if the error means that the job cannot go on from where it is.
fn loss(error: &ServerError) -> Option<&'static str> {
    match error.code {
        1236 if error.message.contains("first log file name") => {
            Some("the server has purged that file, or its binlog was reset, so")
        }
        1236 if !error.message.contains("same server_") => Some(
            "if the binlog was reset or damaged, or lost transactions in a crash, or this is another server,",
        ),
        1054 | 1146 | 1176 => Some("a captured table was changed while it was being read, so"),
        _ => None,
    }
}

fn classify(error: &ServerError, doing: &str) -> (ErrorKind, &'static str) {
    let remedy = match error.code {
        // Too many connections, a shutdown, a lost link, a kill, a timeout, or a table that changed meanwhile.
        1040
        | 1053
        | 1152
        | 1158..=1161
        | 1203
        | LOCK_WAIT_TIMEOUT
        | 1213
        | 1226
        | 1317
        | 1412
        | 1615
        | 1927
        | 3024
        | 3032
        | 3169
        | 4031 => {
            return (ErrorKind::Outage, REACH);
        }
        // Another replica took the random server id. The next connection draws another.
        1236 | 4052 => return (ErrorKind::Outage, REACH),
        1045 | 1524 | 1698 if doing == "connecting" => LOG_IN,
        1130 => "let the account connect from this host",
        3159 => "set the source's TLS mode to required or a stricter one, on a server that has TLS 1.2",
        1044 | 1045 | 1142 | 1143 | 1227 => GRANT,
        _ => "correct this on the server, then start the job again",
    };
    (ErrorKind::Source, remedy)
}
