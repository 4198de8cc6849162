//! Sorts the client's errors into outages and things that need a person, and names the remedy.

use std::fmt;

use mysql_async::{DriverError, IoError, ServerError, TlsError};
use plimsoll_engine::{Error, ErrorKind};

const TLS_REMEDY: &str = "check the CA file, that the server's certificate bears the host's name or `server_name` (the one \
    that MySQL makes for itself has neither, and needs the mode verify-ca), that the server has TLS 1.2 or later, and that it \
    trusts any client certificate";
const PLUGINS: &str = "check the user and the password in the URL, and that the account logs in with caching_sha2_password, \
    mysql_native_password, ed25519, parsec or mysql_clear_password (for MariaDB's PAM, start it with \
    --pam-use-cleartext-plugin)";

/// A failure to connect for which the client has no error, or one that says too little.
#[derive(Debug)]
pub(super) enum Refusal {
    Login,
    Handshake { name: String, why: String },
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Login => f.write_str("the server asks for a login that cannot be given"),
            Self::Handshake { name, why } => write!(f, "the TLS handshake with {name} failed: {why}"),
        }
    }
}

impl std::error::Error for Refusal {}

impl From<Refusal> for mysql_async::Error {
    fn from(refusal: Refusal) -> Self {
        Self::Other(Box::new(refusal))
    }
}

/// Whether a TLS handshake failed because the connection ended, and not because either side refused it.
pub(super) fn is_cut(error: &TlsError) -> bool {
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    causes.any(|cause| cause.is::<std::io::Error>())
        || error.to_string().to_lowercase().contains("unexpected eof")
}

/// `account` is `user@host:port`.
pub fn explain(error: mysql_async::Error, doing: &str, account: &str) -> Error {
    let say = |kind, cause| Error::new(kind, format!("{doing} as {account}: {cause}"));
    let (kind, cause, remedy) = match error {
        mysql_async::Error::Server(error) => {
            let cause = format!("{} (error {})", error.message, error.code);
            if let Some(loss) = loss(&error) {
                return say(ErrorKind::Source, cause).with_new_copy(loss);
            }
            let (kind, remedy) = classify(&error, doing);
            (kind, cause, remedy)
        }
        // Under TLS 1.3, the server refuses a client certificate only after the handshake.
        mysql_async::Error::Io(IoError::Io(error))
            if doing == "connecting" && error.to_string().contains(" alert ") =>
        {
            (ErrorKind::Source, error.to_string(), TLS_REMEDY)
        }
        mysql_async::Error::Io(IoError::Io(error)) => (ErrorKind::Outage, error.to_string(), REACH),
        mysql_async::Error::Io(IoError::Tls(error)) => (ErrorKind::Outage, error.to_string(), REACH),
        mysql_async::Error::Other(error) if error.is::<Refusal>() => {
            let is_login = matches!(error.downcast_ref(), Some(Refusal::Login));
            (ErrorKind::Source, error.to_string(), if is_login { PLUGINS } else { TLS_REMEDY })
        }
        mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer) => (
            ErrorKind::Source,
            "the server offers no TLS".to_owned(),
            "give it a certificate, or set the TLS mode to preferred",
        ),
        mysql_async::Error::Driver(DriverError::CleartextPluginDisabled) => (
            ErrorKind::Source,
            "the server asks for the password as clear text, which is sent only over TLS".to_owned(),
            "give the server a certificate, and use a TLS mode other than disabled",
        ),
        mysql_async::Error::Driver(
            error @ (DriverError::ConnectionClosed | DriverError::PacketOutOfOrder),
        ) => (ErrorKind::Outage, error.to_string(), REACH),
        // For a user that it does not know, the server pretends to want some other way of logging in.
        mysql_async::Error::Driver(
            error @ (DriverError::UnknownAuthPlugin { .. }
            | DriverError::MysqlOldPasswordDisabled
            | DriverError::InvalidParsecSalt),
        ) => (ErrorKind::Source, error.to_string(), PLUGINS),
        // A MariaDB account may have several plugins, of which the client tries only one.
        mysql_async::Error::Driver(DriverError::UnexpectedPacket { payload })
            if doing == "connecting" && payload.first() == Some(&AUTH_SWITCH) =>
        {
            (ErrorKind::Source, "the server refused the login, and asks for another kind".to_owned(), PLUGINS)
        }
        // Its text would show the packet, which may hold rows.
        mysql_async::Error::Driver(DriverError::UnexpectedPacket { .. }) => {
            (ErrorKind::Outage, "the server sent an unexpected packet".to_owned(), REACH)
        }
        other => (ErrorKind::Source, other.to_string(), "check that the URL names a MySQL or MariaDB server"),
    };
    say(kind, cause).with_remedy(remedy)
}

pub(crate) const LOCK_WAIT_TIMEOUT: u16 = 1205;
pub(super) const AUTH_SWITCH: u8 = 0xfe;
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
