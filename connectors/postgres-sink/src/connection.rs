//! Connects to the server, and turns its errors into the job's.

use std::fmt::Display;
use std::time::Duration;

use openssl::error::ErrorStack;
use openssl::pkey::PKey;
use openssl::ssl::{SslConnector, SslMethod, SslVerifyMode};
use openssl::x509::X509;
use openssl::x509::store::X509StoreBuilder;
use plimsoll_engine::{Error, Result};
use plimsoll_kit::sink::{finding, outage, refusal};
use plimsoll_kit::{Address, Target, Tls, TlsMode};
use postgres_openssl::MakeTlsConnector;
use tokio::task::JoinSet;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, Row};

const CONNECT_WITHIN: Duration = Duration::from_secs(20);
const SILENCE_MAX: Duration = Duration::from_secs(60);
/// Values are printed in one way, no name is looked up in a user's schema, no row is hidden, and no commit is lost.
const SETTINGS: &str = "SET TimeZone = UTC; SET DateStyle = ISO; SET IntervalStyle = postgres; SET extra_float_digits = 3; \
    SET bytea_output = hex; SET search_path = pg_catalog; SET row_security = off; SET statement_timeout = 0; \
    SET idle_in_transaction_session_timeout = 0; SET lock_timeout = '60s'; SET default_transaction_isolation = 'read committed'; \
    SET jit = off; SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// How to reach the server.
#[derive(Debug)]
pub(crate) struct Connector {
    address: Address,
    mode: TlsMode,
    tls: Tls,
}

/// Dropping it ends the connection, which rolls back what is not committed.
pub(crate) struct Connection {
    pub(crate) client: Client,
    _task: JoinSet<Result<(), tokio_postgres::Error>>,
}

impl Connector {
    pub(crate) fn new(target: &Target) -> Result<Self> {
        let address = Address::parse(&target.url, "sink", &["postgres", "postgresql"])?;
        if address.user.is_none() {
            return Err(Address::refusal("sink", "postgres", "it names no user"));
        }
        let mode = TlsMode::choose(address.tls_mode, target.tls.as_ref(), "sink")?;
        Ok(Self { address, mode, tls: target.tls.clone().unwrap_or_default() })
    }

    pub(crate) async fn connect(&self, name: &str) -> Result<Connection> {
        let Address { host, port, user, password, path, .. } = &self.address;
        let port = port.unwrap_or(5432);
        let doing = format!("connecting to PostgreSQL at {}", self.address);
        let unreached = |why: &dyn Display| outage(format!("{doing}: {why}"));
        let mut config = Config::new();
        config.user(user.as_deref().unwrap_or_default()).dbname(path).port(port).application_name(name);
        config.keepalives_idle(SILENCE_MAX / 2).tcp_user_timeout(SILENCE_MAX).ssl_mode(match self.mode {
            TlsMode::Disabled => SslMode::Disable,
            TlsMode::Preferred => SslMode::Prefer,
            _ => SslMode::Require,
        });
        if let Some(password) = password {
            config.password(password);
        }
        // The client dials each address, and checks the name beside it.
        for address in tokio::net::lookup_host((&**host, port)).await.map_err(|why| unreached(&why))? {
            config.hostaddr(address.ip()).host(self.tls.server_name.as_ref().unwrap_or(host));
        }
        let tls = self.tls(self.tls.read_ca()?, self.tls.read_client()?).map_err(Tls::unusable)?;
        let connected = tokio::time::timeout(CONNECT_WITHIN, config.connect(tls)).await;
        let (client, connection) = connected.map_err(|why| unreached(&why))?.map_err(failed(&doing))?;
        let connection = Connection { client, _task: JoinSet::from_iter([connection]) };
        connection.run(SETTINGS).await?;
        let encoding: String = connection.query("SHOW server_encoding", &[]).await?[0].get(0);
        if encoding != "UTF8" {
            let cause = format!("the sink's database has the encoding {encoding}");
            return Err(finding(cause, "use one that was made with ENCODING 'UTF8'"));
        }
        Ok(connection)
    }

    fn tls(
        &self,
        ca: Option<String>,
        client: Option<(String, String)>,
    ) -> Result<MakeTlsConnector, ErrorStack> {
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        if !matches!(self.mode, TlsMode::VerifyCa | TlsMode::VerifyIdentity) {
            builder.set_verify(SslVerifyMode::NONE);
        }
        if let Some(ca) = ca {
            let mut store = X509StoreBuilder::new()?;
            X509::stack_from_pem(ca.as_bytes())?
                .into_iter()
                .try_for_each(|authority| store.add_cert(authority))?;
            builder.set_cert_store(store.build());
        }
        if let Some((chain, key)) = client {
            builder.set_certificate(&*X509::from_pem(chain.as_bytes())?)?;
            let mut issuers = X509::stack_from_pem(chain.as_bytes())?.into_iter().skip(1);
            issuers.try_for_each(|issuer| builder.add_extra_chain_cert(issuer))?;
            // With no passphrase at all, OpenSSL would ask for one on the terminal.
            builder.set_private_key(&*PKey::private_key_from_pem_passphrase(key.as_bytes(), b"")?)?;
        }
        let mut tls = MakeTlsConnector::new(builder.build());
        let checks_name = self.mode == TlsMode::VerifyIdentity;
        tls.set_callback(move |configuration, _| {
            configuration.set_verify_hostname(checks_name);
            Ok(())
        });
        Ok(tls)
    }
}

impl Connection {
    /// Runs any number of statements.
    pub(crate) async fn run(&self, sql: &str) -> Result<()> {
        self.client.batch_execute(sql).await.map_err(failed("PostgreSQL"))
    }

    /// Runs one, with text parameters, in one round trip.
    pub(crate) async fn query(&self, sql: &str, texts: &[&str]) -> Result<Vec<Row>> {
        let parameters = Vec::from_iter(texts.iter().map(|text| (text as &(dyn ToSql + Sync), Type::TEXT)));
        self.client.query_typed(sql, &parameters).await.map_err(failed("PostgreSQL"))
    }

    pub(crate) async fn has_any(&self, sql: &str, texts: &[&str]) -> Result<bool> {
        Ok(!self.query(sql, texts).await?.is_empty())
    }
}

/// The server's detail is left out, since it may hold a whole row.
pub(crate) fn failed(doing: impl Display) -> impl FnOnce(tokio_postgres::Error) -> Error {
    move |error| {
        let Some(refused) = error.as_db_error() else {
            let source = std::error::Error::source(&error).map(|source| format!(": {source}"));
            let cause = format!("{doing}: {error}{}", source.unwrap_or_default());
            let signs = ["certificate", "does not support TLS", "password missing"];
            return match signs.iter().any(|sign| cause.contains(sign)) {
                true => finding(cause, "check the sink's URL and [sink.tls]"),
                false => outage(cause),
            };
        };
        let code = refused.code().code();
        let cause = format!("{doing}: {}", refused.message());
        let remedy = match (code, &code[..2]) {
            ("53200", _) => "give the server more memory, or a higher max_locks_per_transaction",
            ("53100", _) => "make room on the server's disk",
            ("42501", _) => {
                "give the sink's user CREATE on the database and on that schema, and make it the owner of that table"
            }
            ("2BP01" | "0A000", _) => {
                "drop the view that depends on it, and make that again once the job has gone on"
            }
            ("3D000", _) | (_, "28") => {
                "check the user, the password and the database in the sink's URL, and pg_hba.conf"
            }
            // A lock, a standby, a lost connection, a deadlock, too many connections, or a shutdown.
            ("55P03" | "25006", _) | (_, "08" | "40" | "53" | "57") => return outage(cause),
            _ => return refusal(cause),
        };
        finding(cause, remedy)
    }
}
