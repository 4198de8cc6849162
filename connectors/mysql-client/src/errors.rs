//! Sorts the client library's own errors into outages and things that need a person, and names the remedy.

use std::fmt;

use mysql_async::{DriverError, IoError, TlsError};
use plimsoll_engine::{Error, ErrorKind};

/// The first byte of the packet in which a server asks for another kind of login.
pub const AUTH_SWITCH: u8 = 0xfe;
const TLS_REMEDY: &str = "check the CA file, that the server's certificate bears the host's name or `server_name` (the one \
    that MySQL makes for itself has neither, and needs the mode verify-ca), that the server has TLS 1.2 or later, and that it \
    trusts any client certificate";
const PLUGINS: &str = "check the user and the password in the URL, and that the account logs in with caching_sha2_password, \
    mysql_native_password, ed25519, parsec or mysql_clear_password (for MariaDB's PAM, start it with \
    --pam-use-cleartext-plugin)";

/// A failure to connect for which the client has no error, or one that says too little.
#[derive(Debug)]
pub(crate) enum Refusal {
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
pub(crate) fn is_cut(error: &TlsError) -> bool {
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    causes.any(|cause| cause.is::<std::io::Error>())
        || error.to_string().to_lowercase().contains("unexpected eof")
}

/// Explains an error that has no number of the server's. What a number means depends on the caller's work.
///
/// `account` is `user@host:port`. An outage gets the remedy `reach`, and any other error the kind `fault`.
pub fn explain(
    error: mysql_async::Error,
    doing: &str,
    account: &str,
    fault: ErrorKind,
    reach: &str,
) -> Error {
    let (kind, cause, remedy) = match error {
        // Under TLS 1.3, the server refuses a client certificate only after the handshake.
        mysql_async::Error::Io(IoError::Io(error))
            if doing == "connecting" && error.to_string().contains(" alert ") =>
        {
            (fault, error.to_string(), TLS_REMEDY)
        }
        mysql_async::Error::Io(IoError::Io(error)) => (ErrorKind::Outage, error.to_string(), reach),
        mysql_async::Error::Io(IoError::Tls(error)) => (ErrorKind::Outage, error.to_string(), reach),
        mysql_async::Error::Other(error) if error.is::<Refusal>() => {
            let is_login = matches!(error.downcast_ref(), Some(Refusal::Login));
            (fault, error.to_string(), if is_login { PLUGINS } else { TLS_REMEDY })
        }
        mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer) => (
            fault,
            "the server offers no TLS".to_owned(),
            "give it a certificate, or set the TLS mode to preferred",
        ),
        mysql_async::Error::Driver(DriverError::CleartextPluginDisabled) => (
            fault,
            "the server asks for the password as clear text, which is sent only over TLS".to_owned(),
            "give the server a certificate, and use a TLS mode other than disabled",
        ),
        mysql_async::Error::Driver(
            error @ (DriverError::ConnectionClosed | DriverError::PacketOutOfOrder),
        ) => (ErrorKind::Outage, error.to_string(), reach),
        // For a user that it does not know, the server pretends to want some other way of logging in.
        mysql_async::Error::Driver(
            error @ (DriverError::UnknownAuthPlugin { .. }
            | DriverError::MysqlOldPasswordDisabled
            | DriverError::InvalidParsecSalt),
        ) => (fault, error.to_string(), PLUGINS),
        // A MariaDB account may have several plugins, of which the client tries only one.
        mysql_async::Error::Driver(DriverError::UnexpectedPacket { payload })
            if doing == "connecting" && payload.first() == Some(&AUTH_SWITCH) =>
        {
            (fault, "the server refused the login, and asks for another kind".to_owned(), PLUGINS)
        }
        // Its text would show the packet, which may hold rows.
        mysql_async::Error::Driver(DriverError::UnexpectedPacket { .. }) => {
            (ErrorKind::Outage, "the server sent an unexpected packet".to_owned(), reach)
        }
        other => (fault, other.to_string(), "check that the URL names a MySQL or MariaDB server"),
    };
    Error::new(kind, format!("{doing} as {account}: {cause}")).with_remedy(remedy)
}
