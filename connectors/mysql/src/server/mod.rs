//! One server, as one run of a job sees it.

mod catalog;
pub(crate) mod checks;
mod connection;
mod errors;
mod filter;
mod logging;
mod marks;
pub(crate) mod network;
mod retention;
mod shared;
pub(crate) mod wire;
mod xa;

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

pub(crate) use connection::{Link, Pool, unexpected};
pub(crate) use errors::{LOCK_WAIT_TIMEOUT, is_unreadable_binlog, unless_locked};
pub(crate) use network::Connector;
use plimsoll_engine::source::Origin;
use plimsoll_engine::{Error, Position, Result};
pub use retention::Retention;
pub(crate) use shared::{SharedConnections, Turn, Turns};
use tokio::sync::watch;
pub(crate) use xa::Xid;
pub(crate) use xa::xa_commits;

use self::filter::Filter;
use self::logging::Logging;
use self::xa::XaState;
use crate::Relay;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flavor {
    MySql,
    MariaDb,
}

#[derive(Debug)]
pub(crate) struct Server {
    pub(crate) pool: Pool,
    pub(crate) relay: Option<Relay>,
    pub(crate) origin: Origin,
    pub(crate) defaults: catalog::Defaults,
    /// Whether the server stores table names in lower case, whatever a statement says.
    pub(crate) lower_case_names: bool,
    pub(crate) flavor: Flavor,
    /// Its `server_id`.
    pub(crate) id: u32,
    /// Whether it is Aliyun RDS.
    pub(crate) is_aliyun: bool,
    /// Whether it may show an XA transaction before logging its commit, and rename a table under a prepared one.
    /// MySQL 5.7 does both. 8.0.33 is the oldest release that has been seen not to show one early.
    pub(crate) has_loose_xa: bool,
    /// Whether it is MySQL 9.6 or later.
    pub(crate) can_log_cascades: bool,
    /// Whether it does log those of its own writes, as it does unless it is told to leave them to InnoDB.
    pub(crate) logs_cascades: bool,
    /// What it logged when the run began.
    pub(crate) logging: Logging,
    pub(crate) filter: Filter,
    /// A setting that it has had during the run, under which it does not sync each commit.
    pub(crate) unsynced: OnceLock<Arc<str>>,
    xa_state: Mutex<XaState>,
    /// The statement that shows the binlog's end.
    show_end: &'static str,
    /// The furthest that the binlog is known to reach.
    known_end: Mutex<Position>,
    /// The tables that the catalog has found locked, and so tries last, each with when it last did.
    locked: Mutex<std::collections::BTreeMap<plimsoll_engine::TableName, std::time::Instant>>,
    /// Whether the stream's last packet has waited for a query.
    pub(crate) holds_stream: std::sync::atomic::AtomicBool,
    /// Whether a stream has begun and has yet to show that this binlog is the one that the job was reading.
    pub(crate) is_binlog_unconfirmed: watch::Sender<bool>,
}

impl Server {
    /// Connects, and lists each reason why the server cannot be followed exactly.
    pub(crate) async fn connect(
        connector: Connector,
        selection: String,
        relay: Option<Relay>,
    ) -> Result<(Self, Vec<Error>)> {
        const DOING: &str = "identifying the server";
        let pool =
            Pool::connect(connector, relay.as_ref().map(|relay| Arc::clone(&relay.connections))).await?;
        let mut link = pool.take().await?;
        let (facts, problems) = checks::survey(&mut link).await?;
        let id = link.row(DOING, "SELECT @@global.server_id").await?;
        let sql = "SHOW GLOBAL VARIABLES LIKE 'rds\\_release\\_date'";
        let is_aliyun = !link.rows::<mysql_async::Row>(DOING, sql).await?.is_empty();
        let can_log_cascades = facts.flavor == Flavor::MySql && link.conn.server_version() >= (9, 6, 0);
        let logs_cascades = can_log_cascades && {
            let sql = "SHOW GLOBAL VARIABLES LIKE 'innodb_native_foreign_keys'";
            link.rows::<(String, String)>(DOING, sql).await?.iter().any(|(_, value)| value == "OFF")
        };
        let has_loose_xa = facts.flavor == Flavor::MySql && link.conn.server_version() < (8, 0, 33);
        // MySQL 5.7.20 drops the rest of a cascade when its statement waits for a lock, and 5.7.22 does not.
        let may_skip_cascades = facts.flavor == Flavor::MySql && link.conn.server_version() < (5, 7, 22);
        pool.put(link);
        let server = Self {
            pool,
            relay,
            origin: Origin { server: facts.identity, log_name: facts.log_name, selection, may_skip_cascades },
            defaults: catalog::Defaults::default(),
            lower_case_names: facts.lower_case_names,
            flavor: facts.flavor,
            id,
            is_aliyun,
            has_loose_xa,
            can_log_cascades,
            logs_cascades,
            unsynced: facts.logging.unsynced.clone().map_or_else(OnceLock::new, OnceLock::from),
            logging: facts.logging,
            filter: facts.filter,
            xa_state: Mutex::default(),
            show_end: facts.show_end,
            known_end: Mutex::default(),
            locked: Mutex::default(),
            holds_stream: false.into(),
            is_binlog_unconfirmed: watch::Sender::new(false),
        };
        Ok((server, problems))
    }

    pub(crate) fn xa_state(&self) -> MutexGuard<'_, XaState> {
        self.xa_state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until positions can be compared with the job's own. Those of a binlog that was reset could make a
    /// job count as caught up, or a chunk as exact, before the stream has failed. If it fails, this never returns.
    pub(crate) async fn wait_until_binlog_is_confirmed(&self) {
        drop(self.is_binlog_unconfirmed.subscribe().wait_for(|is_unconfirmed| !is_unconfirmed).await);
    }
}

/// Splits `binlog.000042` into its name and number.
pub(crate) fn split_file_name(file: &str) -> Option<(&str, u32)> {
    let (name, number) = file.rsplit_once('.')?;
    Some((name, number.parse().ok()?))
}
