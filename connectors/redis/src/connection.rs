//! Connects to the server, and says what its errors mean for the job.

use std::net::SocketAddr;
use std::time::Duration;

use plimsoll_engine::{Error, ErrorKind, Result};
use plimsoll_kit::sink::{finding, outage};
use plimsoll_kit::{Address, Target, Tls};
use redis::aio::MultiplexedConnection;
use redis::io::AsyncDNSResolver;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, Cmd, ConnectionAddr, FromRedisValue, IntoConnectionInfo,
    Pipeline, RedisConnectionInfo, RedisError, RedisFuture, ScriptInvocation, TlsCertificates,
};

const PORT: u16 = 6379;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
/// What a server says while it cannot take writes, but may later.
const TRANSIENT: [&str; 8] =
    ["BUSY", "LOADING", "MASTERDOWN", "MISCONF", "NOREPLICAS", "NOSCRIPT", "READONLY", "TRYAGAIN"];

/// Where the server is, and how to get in.
#[derive(Debug)]
pub(crate) struct Endpoint {
    address: Address,
    database: u32,
    tls: Option<Tls>,
}

impl Endpoint {
    pub(crate) fn new(target: &Target) -> Result<Self> {
        let mut address = Address::parse(&target.url, "sink", &["redis", "rediss"])?;
        address.port.get_or_insert(PORT);
        let database = match &*address.path {
            "" => 0,
            path => path
                .parse()
                .map_err(|_| Address::refusal("sink", "redis", "its path is not the number of a database"))?,
        };
        let tls = target.tls.clone().or_else(|| (address.scheme == "rediss").then(Tls::default));
        Ok(Self { address, database, tls })
    }

    pub(crate) async fn connect(&self) -> Result<Connection> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(REPLY_TIMEOUT))
            .set_dns_resolver(Host(self.address.host.clone()));
        let server = self.address.to_string();
        let failed = |error| self.connect_error(&server, &error);
        let client = self.client()?;
        let mut inner = client.get_multiplexed_async_connection_with_config(&config).await.map_err(failed)?;
        // With no password there is no handshake, so only this shows that the server will talk.
        redis::cmd("PING").exec_async(&mut inner).await.map_err(failed)?;
        Ok(Connection { inner, server })
    }

    fn client(&self) -> Result<Client> {
        let Address { host, port, user, password, .. } = &self.address;
        let mut login = RedisConnectionInfo::default().set_db(self.database.into()).set_skip_set_lib_name();
        if let Some(user) = user {
            // The client would leave out a user who has no password, and be the default one.
            login = login.set_username(user).set_password("");
        }
        login = password.iter().fold(login, RedisConnectionInfo::set_password);
        let port = port.unwrap_or(PORT);
        let info = |address: ConnectionAddr| {
            address.into_connection_info().map(|info| info.set_redis_settings(login))
        };
        let Some(tls) = &self.tls else {
            return info(ConnectionAddr::Tcp(host.clone(), port))
                .and_then(Client::open)
                .map_err(|why| Address::refusal("sink", "redis", why));
        };
        let client_tls = tls.read_client()?.map(|(certificate, key)| ClientTlsConfig {
            client_cert: certificate.into(),
            client_key: key.into(),
        });
        let certificates = TlsCertificates { client_tls, root_cert: tls.read_ca()?.map(String::into_bytes) };
        let host = tls.server_name.as_ref().unwrap_or(host).clone();
        let address = ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None };
        info(address).and_then(|info| Client::build_with_tls(info, certificates)).map_err(Tls::unusable)
    }

    fn connect_error(&self, server: &str, error: &RedisError) -> Error {
        let text = error.to_string();
        let refuse = |remedy| finding(format!("cannot connect to Redis at {server}: {text}"), remedy);
        if let Some(remedy) = Tls::remedy(&text) {
            refuse(remedy)
        } else if text.contains("switch database") && text.contains("cluster") {
            crate::server::cluster(server)
        } else if text.contains("DB index is out of range") {
            refuse("end the URL with the number of a database that the server has")
        } else if error.is_io_error() {
            let hint = match self.tls {
                Some(_) => {
                    "check that it runs there, that it speaks TLS, and whether it wants a client certificate"
                }
                None => "check that it runs there, and whether it wants TLS",
            };
            outage(format!("cannot reach Redis at {server}: {text}")).with_remedy(hint)
        } else {
            failure(server, error)
        }
    }
}

/// Dials this host, whichever name the certificate must bear.
struct Host(String);

impl AsyncDNSResolver for Host {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _: &'b str,
        port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host((&*self.0, port)).await?) as Box<_>) })
    }
}

/// One connection. It never reconnects, so that a restart of the server cannot go unnoticed.
#[derive(Clone, Debug)]
pub(crate) struct Connection {
    inner: MultiplexedConnection,
    pub(crate) server: String,
}

impl Connection {
    pub(crate) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        command.query_async(&mut self.inner.clone()).await.map_err(|error| failure(&self.server, &error))
    }

    pub(crate) async fn pipe<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T> {
        commands.query_async(&mut self.inner.clone()).await.map_err(|error| failure(&self.server, &error))
    }

    pub(crate) async fn run<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> Result<T> {
        script.invoke_async(&mut self.inner.clone()).await.map_err(|error| failure(&self.server, &error))
    }
}

fn failure(server: &str, error: &RedisError) -> Error {
    match error.clone().into_server_errors().as_deref() {
        Some([(_, first), ..]) if first.code() == "NOAUTH" || first.code() == "WRONGPASS" => denied(server),
        Some([(_, first), ..]) => {
            server_error(server, &format!("{} {}", first.code(), first.details().unwrap_or_default()))
        }
        // The server's own words are left out, since one that lacks AUTH repeats the password.
        _ if error.kind() == redis::ErrorKind::AuthenticationFailed => match error.to_string() {
            text if text.contains("max number of clients") => {
                server_error(server, "ERR max number of clients reached")
            }
            _ => denied(server),
        },
        _ if error.is_io_error() => outage(format!("lost Redis at {server}: {error}")),
        _ => finding(
            format!("cannot use the reply of Redis at {server}: {error}"),
            "check that the sink's URL leads to Redis 7.0 or later",
        ),
    }
}

fn denied(server: &str) -> Error {
    finding(format!("Redis at {server} denies access"), "check the user and the password in the sink's URL")
}

/// What an error reply means for the job.
pub(crate) fn server_error(server: &str, text: &str) -> Error {
    let text = text.split(" script: ").next().unwrap_or(text);
    let error = |kind| Error::new(kind, format!("Redis at {server} says: {text}"));
    match text.split(' ').next().unwrap_or_default() {
        "OOM" => error(ErrorKind::Outage).with_remedy("raise its maxmemory"),
        code if TRANSIENT.contains(&code) || text.contains("max number of clients") => {
            error(ErrorKind::Outage)
        }
        code if code == "NOPERM"
            || text.contains("user executing the script")
            || text.contains("ACL failure") =>
        {
            error(ErrorKind::Sink).with_remedy(crate::server::grant())
        }
        _ => error(ErrorKind::Sink).with_remedy("put that right, and start the job again"),
    }
}
