//! Opens a connection and logs in, with as much TLS as the mode asks for.

use std::cell::Cell;
use std::fmt;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::task::Poll;
use std::time::{Duration, Instant};

use mysql_async::{Conn, DriverError, IoError, Opts, OptsBuilder};
use plimsoll_engine::Result;
use plimsoll_kit::{Address, Tls, TlsMode};

use crate::errors::{Refusal, is_cut};
use crate::tls::{self, PreparedTls};

/// How long a server that has no usable TLS is not asked again. It counts each handshake that is given up, and blocks a
/// host after 100 in a row.
const CLEAR_FOR: Duration = Duration::from_secs(600);
const ACCESS_DENIED: u16 = 1045;

/// The way to one account on one server. It displays as `user@host:port`, and its `Debug` form has no more than that.
#[derive(Clone, Default)]
pub struct Connector {
    mode: TlsMode,
    options: Opts,
    tls: Option<Arc<PreparedTls>>,
    /// What its clones have learned of the server.
    history: Arc<Mutex<History>>,
}

/// What can be connected and logged in.
pub trait Connection: Sized + Send {
    /// Connects and logs in, with `tls` if the options ask for it.
    fn open(
        options: &Opts,
        tls: Option<&PreparedTls>,
    ) -> impl Future<Output = mysql_async::Result<Self>> + Send;
}

impl Connection for Conn {
    async fn open(options: &Opts, _: Option<&PreparedTls>) -> mysql_async::Result<Self> {
        Self::new(options.clone()).await
    }
}

#[derive(Default)]
struct History {
    has_logged_in: bool,
    /// When the server was last found to have no usable TLS.
    clear_since: Option<Instant>,
}

impl Connector {
    /// Checks the settings of the job's `role`, which is "source" or "sink", and reads their files.
    pub fn new(url: &str, tls: Option<&Tls>, role: &str) -> Result<Self> {
        let address = Address::parse(url, role, &["mysql", "mariadb"])?;
        let mode = TlsMode::choose(address.tls_mode, tls, role)?;
        let tls = (mode != TlsMode::Disabled)
            .then(|| tls::prepare(mode, tls.unwrap_or(&Tls::default())))
            .transpose()?;
        let options = match &tls {
            None => OptsBuilder::default(),
            // Whoever can pose as the server can get the password through `caching_sha2_password` too, so it would protect
            // nothing to ask for a verified certificate here.
            Some(tls) => tls.options.clone().enable_cleartext_plugin(true),
        };
        Ok(Self {
            mode,
            options: account_options(options, address, role)?.into(),
            tls,
            history: Arc::default(),
        })
    }

    /// The URL's `user@host:port`.
    pub fn account(url: &str) -> Result<String> {
        let address = Address::parse(url, "source", &["mysql", "mariadb"])?;
        let options = account_options(OptsBuilder::default(), address, "source")?.into();
        Ok(Self { options, ..Self::default() }.to_string())
    }

    /// How much TLS it asks for.
    pub fn mode(&self) -> TlsMode {
        self.mode
    }

    /// The account's password, which is empty if the URL has none.
    pub fn password(&self) -> &str {
        self.options.pass().unwrap_or_default()
    }

    /// A new connection.
    pub async fn connect(&self) -> mysql_async::Result<Conn> {
        self.open().await
    }

    /// The same, of either kind.
    pub async fn open<T: Connection>(&self) -> mysql_async::Result<T> {
        if self.mode != TlsMode::Preferred {
            return self.log_in(&self.options).await.map_err(|error| self.name_server(error));
        }
        let clear_since = self.history().clear_since;
        if clear_since.is_some_and(|since| since.elapsed() < CLEAR_FOR) {
            match self.log_in_clear().await {
                // The server may have been given a certificate since.
                Err(error) if !is_denial(&error) => self.history().clear_since = None,
                outcome => return outcome,
            }
        }
        let mut outcome = self.log_in(&self.options).await;
        // One handshake that is cut short does not show that the server has no TLS.
        if matches!(&outcome, Err(mysql_async::Error::Io(IoError::Tls(error))) if is_cut(error)) {
            outcome = self.log_in(&self.options).await;
        }
        match outcome {
            Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)) => {}
            Err(mysql_async::Error::Io(IoError::Tls(why))) if clear_since.is_none() => {
                tracing::warn!("connecting as {self} without TLS, since the server's cannot be used: {why}");
            }
            Err(mysql_async::Error::Io(IoError::Tls(_))) => {}
            outcome => return outcome,
        }
        self.history().clear_since = Some(Instant::now());
        self.log_in_clear().await
    }

    async fn log_in_clear<T: Connection>(&self) -> mysql_async::Result<T> {
        let options = OptsBuilder::from_opts(self.options.clone());
        self.log_in(&options.ssl_opts(None).enable_cleartext_plugin(false).into()).await
    }

    /// The client drops a zero byte from the end of the server's challenge. So one login in 256 is denied with `ed25519`, and
    /// panics with `parsec`. A password that has never worked gets few tries, since failures can lock an account.
    async fn log_in<T: Connection>(&self, options: &Opts) -> mysql_async::Result<T> {
        let mut tries_left = if self.history().has_logged_in { 4 } else { 2 };
        loop {
            tries_left -= 1;
            match without_panic(T::open(options, self.tls.as_deref())).await {
                Some(Ok(conn)) => {
                    self.history().has_logged_in = true;
                    return Ok(conn);
                }
                Some(Err(error)) if tries_left == 0 || !is_denial(&error) => return Err(error),
                None if tries_left == 0 => return Err(Refusal::Login.into()),
                _ => {}
            }
        }
    }

    /// OpenSSL does not say which name it looked for.
    fn name_server(&self, error: mysql_async::Error) -> mysql_async::Error {
        match error {
            mysql_async::Error::Io(IoError::Tls(why)) if !is_cut(&why) => {
                let name = self.options.ssl_opts().and_then(|tls| tls.tls_hostname_override());
                let name = name.unwrap_or(self.options.ip_or_hostname()).to_owned();
                Refusal::Handshake { name, why: why.to_string() }.into()
            }
            other => other,
        }
    }

    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn account_options(options: OptsBuilder, address: Address, role: &str) -> Result<OptsBuilder> {
    let user = address.user.ok_or_else(|| Address::refusal(role, "mysql", "it names no user"))?;
    Ok(options
        .ip_or_hostname(address.host)
        .tcp_port(address.port.unwrap_or(3306))
        .user(Some(user))
        .pass(address.password)
        // Left to itself, the client reconnects to a socket path that the server names, and refuses large events.
        .prefer_socket(false)
        .max_allowed_packet(Some(1 << 30))
        .wait_timeout(Some(28800))
        .stmt_cache_size(0)
        .client_found_rows(true)
        .tcp_keepalive(Some(Duration::from_secs(15))))
}

fn is_denial(error: &mysql_async::Error) -> bool {
    matches!(error, mysql_async::Error::Server(error) if error.code == ACCESS_DENIED)
}

/// Connects, or gives `None` if the client panics at what the server asks of it. That panic is not printed.
async fn without_panic<T>(login: impl Future<Output = T>) -> Option<T> {
    thread_local!(static IS_LOGGING_IN: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let hook = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if !IS_LOGGING_IN.get() {
                hook(panic);
            }
        }));
    });
    let mut login = Box::pin(login);
    poll_fn(|context| {
        IS_LOGGING_IN.set(true);
        let polled = catch_unwind(AssertUnwindSafe(|| login.as_mut().poll(context)));
        IS_LOGGING_IN.set(false);
        polled.map_or(Poll::Ready(None), |polled| polled.map(Some))
    })
    .await
}

impl PartialEq for Connector {
    fn eq(&self, other: &Self) -> bool {
        (self.mode, &self.options) == (other.mode, &other.options)
    }
}

impl fmt::Display for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = &self.options;
        write!(
            f,
            "{}@{}:{}",
            options.user().unwrap_or_default(),
            options.ip_or_hostname(),
            options.tcp_port()
        )
    }
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_engine::ErrorKind;

    use super::*;

    fn connector(url: &str) -> Result<Connector> {
        Connector::new(url, None, "source")
    }

    #[test]
    fn a_url_gives_its_parts() {
        let found = connector(" mysql://c%40dc:p%2Fa:s@s@[::1]:3307/shop\n").unwrap().options;
        assert_eq!((found.user(), found.pass()), (Some("c@dc"), Some("p/a:s@s")));
        assert_eq!((found.ip_or_hostname(), found.tcp_port(), found.db_name()), ("::1", 3307, None));
        assert_eq!(connector("mysql://cdc@localhost").unwrap().options.tcp_port(), 3306);
    }

    #[test]
    fn a_bad_url_is_refused_without_its_password() {
        for url in [
            "mysql://cdc:secret#@localhost",
            "mysql://cdc:12#secret@localhost",
            "mysql://cdc:12/secret@localhost",
            "mysql://cdc:12?secret@localhost",
            "mysql://cdc:12?ssl-mode=secret@localhost",
            "mysql://cdc@localhost?password=secret",
            "mysql://cdc:secret@localhost?ssl-mode=required&ssl-mode=disabled",
            "postgres://cdc:secret@localhost",
            "cdc:secret@localhost",
            "mysql://cdc%3Asecret@localhost",
            "mysql://:secret@localhost",
            "mysql://cdc:secret@localhost:99999",
        ] {
            let error = connector(url).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Config, "{url}");
            assert!(!format!("{error:?}").contains("secret"), "{url}");
        }
    }

    #[test]
    fn the_mode_comes_from_the_url_or_the_table() {
        use TlsMode::{Disabled, Preferred, Required, VerifyIdentity};
        for (query, table, wanted) in [
            ("", None, Ok(Preferred)),
            ("", Some(None), Ok(VerifyIdentity)),
            ("", Some(Some(Required)), Ok(Required)),
            ("?ssl-mode=DISABLED", None, Ok(Disabled)),
            ("/shop?sslMode=VERIFY_IDENTITY", None, Ok(VerifyIdentity)),
            ("?sslmode=require", Some(None), Ok(Required)),
            ("?ssl_mode=Required", Some(Some(Required)), Ok(Required)),
            ("?ssl-mode=disabled", Some(Some(Required)), Err("disabled, and [source.tls] has required")),
            ("?ssl-mode=VERIFY_CA", None, Err("no authority")),
            ("?ssl-mode=", None, Err("verify-identity")),
        ] {
            let tls = table.map(|mode| {
                let mut tls = Tls::default();
                tls.mode = mode;
                tls
            });
            match (Connector::new(&format!("mysql://cdc@localhost{query}"), tls.as_ref(), "source"), wanted) {
                (Ok(found), Ok(mode)) => assert_eq!(found.mode, mode, "{query}"),
                (Err(error), Err(words)) => assert!(error.to_string().contains(words), "{error}"),
                other => panic!("{query}: {other:?}"),
            }
        }
    }
}
