//! The port through which the connector reaches a server. The tests put a simulated server behind it.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Result, Row};
pub(crate) use plimsoll_mysql_client::Connector as Account;

use super::wire::Wire;

/// Opens connections that are logged in.
pub(crate) trait Network: Send + Sync {
    /// One for queries.
    fn session<'a>(&'a self, account: &'a Account) -> BoxFuture<'a, Result<Box<dyn Session>>>;

    /// One for a dump.
    fn wire<'a>(&'a self, account: &'a Account) -> BoxFuture<'a, Result<Wire>>;

    /// As [`plimsoll_kit::on_beat`], which reads the wall clock. All other times come from the runtime.
    fn on_beat(&self, wait: Duration) -> Duration;
}

/// A connection for queries.
pub(crate) trait Session: Debug + Send + Sync {
    fn server_version(&self) -> (u16, u16, u16);

    /// Runs one or more statements, and gives the rows of the first.
    fn rows<'a>(&'a mut self, sql: &'a str) -> BoxFuture<'a, Result<Vec<Row>>>;

    /// The client library's own connection, for prepared statements and for results that are streamed.
    fn client(&mut self) -> Result<&mut Conn>;

    fn into_client(self: Box<Self>) -> Result<Conn>;
}

/// An account on a server, and the network that leads there.
#[derive(Clone)]
pub(crate) struct Connector {
    pub(crate) account: Account,
    pub(crate) network: Arc<dyn Network>,
}

impl Connector {
    pub(crate) fn over_tcp(account: Account) -> Self {
        Self { account, network: Arc::new(Tcp) }
    }
}

impl Default for Connector {
    fn default() -> Self {
        Self::over_tcp(Account::default())
    }
}

struct Tcp;

impl Network for Tcp {
    fn session<'a>(&'a self, account: &'a Account) -> BoxFuture<'a, Result<Box<dyn Session>>> {
        account.connect().map_ok(|conn| Box::new(conn) as Box<dyn Session>).boxed()
    }

    fn wire<'a>(&'a self, account: &'a Account) -> BoxFuture<'a, Result<Wire>> {
        account.open().boxed()
    }

    fn on_beat(&self, wait: Duration) -> Duration {
        plimsoll_kit::on_beat(wait)
    }
}

impl Session for Conn {
    fn server_version(&self) -> (u16, u16, u16) {
        Self::server_version(self)
    }

    fn rows<'a>(&'a mut self, sql: &'a str) -> BoxFuture<'a, Result<Vec<Row>>> {
        self.query(sql)
    }

    fn client(&mut self) -> Result<&mut Conn> {
        Ok(self)
    }

    fn into_client(self: Box<Self>) -> Result<Conn> {
        Ok(*self)
    }
}
