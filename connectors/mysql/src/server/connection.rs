//! Connections that all reach the same server and read values the same way.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use mysql_async::Row;
use mysql_async::prelude::{FromRow, FromValue, Queryable};
use plimsoll_engine::{Error, ErrorKind, Result};
use tokio::time::Instant;

use super::Connector;
use super::errors::explain;
use super::network::Session;
use super::shared::{LINKS, SharedConnections, Turn};
use super::wire::Wire;

/// Overrides every global setting that would change what a SELECT returns, or cut it short. Text comes in its
/// column's own character set, as it does in the binlog, so that one decoder serves both.
const SET_UP: &str = "SET NAMES utf8mb4; \
    SET SESSION character_set_results = binary, time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES', \
    autocommit = 1, sql_auto_is_null = 0, sql_big_selects = 1, sql_select_limit = 18446744073709551615, \
    sql_buffer_result = 0, sql_quote_show_create = 1, max_sort_length = 16384, \
    wait_timeout = 28800, net_write_timeout = 28800 \
    /*!50708 , max_execution_time = 0 */ /*!80003 , information_schema_stats_expiry = 0 */ \
    /*!80030 , show_gipk_in_create_table_and_information_schema = ON */ \
    /*M! , max_statement_time = 0, query_cache_type = 0 */; \
    SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY";

const IDENTIFY: &str = "SELECT CONCAT_WS(' ', @@hostname, @@port, @@server_id /*!50700 , @@server_uuid */)";

/// Well under the server's limit on a SELECT's columns, and under the least `max_allowed_packet` that any has by default.
const COLUMNS_MAX: usize = 500;
const QUERY_BYTES: usize = 768 << 10;

/// Readers' connections are closed soon after the copy ends.
const IDLE_MAX: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) conn: Box<dyn Session>,
    /// `user@host:port`, for messages.
    account: Arc<str>,
    /// The server that it has reached.
    instance: Arc<str>,
    turn: Option<Turn>,
    /// Whether it gives up on a table's lock after a second.
    is_impatient: bool,
    /// The idle connections of its pool.
    siblings: Weak<Idle>,
}

impl Link {
    async fn open(connector: &Connector, account: &Arc<str>) -> Result<Self> {
        let conn = connector
            .network
            .session(&connector.account)
            .await
            .map_err(|error| explain(error, "connecting", account))?;
        let mut link = Self {
            conn,
            account: Arc::clone(account),
            instance: Arc::default(),
            turn: None,
            is_impatient: false,
            siblings: Weak::default(),
        };
        link.run("setting up a connection", SET_UP).await?;
        if link.conn.server_version() < (8, 0, 0) {
            // A cached result may lack a transaction that is proved visible.
            let sql = "SET SESSION query_cache_type = 0";
            link.run("setting up a connection", sql).await?;
        }
        link.instance = link.row::<String>("identifying the server", IDENTIFY).await?.into();
        Ok(link)
    }

    /// Explains the errors of a call on this connection.
    pub(crate) fn explainer<'a>(&self, doing: &'a str) -> impl Fn(mysql_async::Error) -> Error + use<'a> {
        let account = Arc::clone(&self.account);
        let siblings = Weak::clone(&self.siblings);
        move |error| {
            // A restart breaks them all, and each would cost some job a try.
            if let (mysql_async::Error::Io(_), Some(siblings)) = (&error, siblings.upgrade()) {
                siblings.links().clear();
            }
            explain(error, doing, &account)
        }
    }

    pub(crate) async fn run(&mut self, doing: &str, sql: &str) -> Result<()> {
        let explain = self.explainer(doing);
        self.conn.rows(sql).await.map(drop).map_err(explain)
    }

    pub(crate) async fn rows<T: FromRow>(&mut self, doing: &str, sql: &str) -> Result<Vec<T>> {
        let explain = self.explainer(doing);
        let rows = self.conn.rows(sql).await.map_err(explain)?;
        rows.into_iter().map(|row| T::from_row_opt(row).map_err(|_| unexpected(doing))).collect()
    }

    pub(crate) async fn row<T: FromRow>(&mut self, doing: &str, sql: &str) -> Result<T> {
        self.rows(doing, sql).await?.pop().ok_or_else(|| unexpected(doing))
    }

    /// Says whether its queries fail with [`LOCK_WAIT_TIMEOUT`](super::LOCK_WAIT_TIMEOUT) after a second's wait for a table.
    pub(crate) async fn set_impatient(&mut self, is_impatient: bool) -> Result<()> {
        if std::mem::replace(&mut self.is_impatient, is_impatient) == is_impatient {
            return Ok(());
        }
        let seconds = if is_impatient { "1" } else { "DEFAULT" };
        self.run("setting up a connection", &format!("SET SESSION lock_wait_timeout = {seconds}")).await
    }

    /// The values of any number of expressions, all of one type, in few round trips.
    pub(crate) async fn values<T: FromValue>(
        &mut self,
        doing: &str,
        expressions: &[String],
    ) -> Result<Vec<T>> {
        // Without an alias, each expression's text comes back as its column's name.
        let queries = runs(expressions, COLUMNS_MAX).map(|run| format!("SELECT {} v", run.join(" v, ")));
        let rows = self.all_rows(doing, &Vec::from_iter(queries)).await?;
        let values = rows.iter().flat_map(|row| (0..row.len()).map(|index| field(row, index, doing)));
        let values: Vec<T> = values.collect::<Result<_>>()?;
        if values.len() == expressions.len() { Ok(values) } else { Err(unexpected(doing)) }
    }

    /// The rows of any number of queries, in few round trips.
    pub(crate) async fn all_rows(&mut self, doing: &str, queries: &[String]) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for run in runs(queries, usize::MAX) {
            let (sets, outcome) = self.sets(&run.join("; ")).await;
            outcome.map_err(self.explainer(doing))?;
            rows.extend(sets.into_iter().flatten());
        }
        Ok(rows)
    }

    /// Runs several queries in one round trip, and gives their rows, up to the first that fails.
    pub(crate) async fn sets(&mut self, sql: &str) -> (Vec<Vec<Row>>, mysql_async::Result<()>) {
        let mut sets = Vec::new();
        let outcome = async {
            let mut results = self.conn.client()?.query_iter(sql).await?;
            while !results.is_empty() {
                sets.push(results.collect().await?);
            }
            // A later query's failure looks like the end, until this asks for it.
            results.drop_result().await
        }
        .await;
        (sets, outcome)
    }
}

/// Cuts `texts` into runs of at most `count` that fit in one request.
fn runs(mut texts: &[String], count: usize) -> impl Iterator<Item = &[String]> + Send {
    std::iter::from_fn(move || {
        let mut size_bytes = 0;
        let fitting = texts.iter().take(count).take_while(|text| {
            size_bytes += text.len();
            size_bytes <= QUERY_BYTES
        });
        let length = fitting.count().max(1);
        texts.split_off(..length)
    })
}

pub(crate) fn field<T: FromValue>(
    row: &Row,
    column: impl mysql_async::prelude::ColumnIndex,
    doing: &str,
) -> Result<T> {
    row.get_opt(column).and_then(Result::ok).ok_or_else(|| unexpected(doing))
}

pub(crate) fn unexpected(doing: &str) -> Error {
    Error::new(ErrorKind::Source, format!("{doing}: the server's answer has an unexpected form"))
        .with_remedy("check that the URL names a MySQL or MariaDB server itself, not a proxy")
}

/// Connections that are not in use, the newest last.
#[derive(Debug, Default)]
pub(super) struct Idle(Mutex<Vec<(Link, Instant)>>);

impl Idle {
    fn links(&self) -> MutexGuard<'_, Vec<(Link, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A job's way to connections. Alone it never waits for one, since the machine bounds how many are in use.
pub(crate) struct Pool {
    pub(crate) connector: Connector,
    account: Arc<str>,
    /// What the first connection reached.
    pub(crate) instance: Arc<str>,
    idle: Arc<Idle>,
    connections: Option<Arc<SharedConnections>>,
}

impl std::fmt::Debug for Pool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.account)
    }
}

impl Pool {
    /// Its first connection is a new one, so that the password is tried, and the server is the one that the address leads to now.
    pub(super) async fn connect(
        connector: Connector,
        connections: Option<Arc<SharedConnections>>,
    ) -> Result<Self> {
        let account = connector.account.to_string().into();
        let _turn = turn(connections.as_deref()).await;
        let link = Link::open(&connector, &account).await?;
        let idle =
            connections.as_ref().map_or_else(Arc::default, |connections| Arc::clone(&connections.idle));
        let pool = Self { connector, account, instance: Arc::clone(&link.instance), idle, connections };
        pool.put(link);
        Ok(pool)
    }

    pub(crate) async fn take(&self) -> Result<Link> {
        self.take_as(false).await
    }

    /// One that [is impatient](Link::set_impatient), or is not.
    pub(crate) async fn take_as(&self, is_impatient: bool) -> Result<Link> {
        let turn = turn(self.connections.as_deref()).await;
        let idle = {
            let mut idle = self.idle.links();
            idle.retain(|(link, since)| since.elapsed() < IDLE_MAX && link.instance == self.instance);
            let index = idle.iter().rposition(|(link, _)| link.is_impatient == is_impatient);
            index.or(idle.len().checked_sub(1)).map(|index| idle.remove(index))
        };
        let mut link = match idle {
            Some((link, _)) => link,
            None => Link::open(&self.connector, &self.account).await?,
        };
        if link.instance != self.instance {
            return Err(self.two_servers(&link.instance));
        }
        link.set_impatient(is_impatient).await?;
        Ok(Link { turn, siblings: Arc::downgrade(&self.idle), ..link })
    }

    /// A connection for a dump.
    pub(crate) async fn wire(&self) -> Result<Wire> {
        let explain = |error| explain(error, "connecting", &self.account);
        let mut wire = self.connector.network.wire(&self.connector.account).await.map_err(explain)?;
        let instance = wire.query(IDENTIFY).await.map_err(explain)?;
        if instance != self.instance.as_bytes() {
            return Err(self.two_servers(&String::from_utf8_lossy(&instance)));
        }
        Ok(wire)
    }

    /// That happens during a failover, and the next run then finds its place on the new server.
    pub(crate) fn two_servers(&self, other: &str) -> Error {
        let cause = format!("{} led to two servers: {}, then {other}", self.account, self.instance);
        Error::new(ErrorKind::Outage, cause).with_remedy("name one server, not a load balancer")
    }

    /// Takes back a connection on which every call has succeeded.
    pub(crate) fn put(&self, mut link: Link) {
        // The turn ends only once the connection can be had.
        let _turn = link.turn.take();
        let mut idle = self.idle.links();
        if self.connections.is_some() && idle.len() >= LINKS.0 {
            idle.remove(0);
        }
        idle.push((link, Instant::now()));
    }
}

async fn turn(connections: Option<&SharedConnections>) -> Option<Turn> {
    Some(connections?.links.take().await)
}
