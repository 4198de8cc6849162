//! Finds out whether the job would capture what it writes.

use std::hash::{BuildHasher, RandomState};

use plimsoll_engine::run::TableFilter;
use plimsoll_engine::{Error, ErrorKind, Result, TableName};
use plimsoll_kit::{Captured, Pattern};

use super::{Dialect, Endpoint, Failure, Link};

const DOING: &str = "checking whether the sink is the source";

/// The server that the job reads, and its patterns.
#[derive(Debug)]
pub(crate) struct CapturedSource {
    endpoint: Endpoint,
    tables: TableFilter,
    exclude: TableFilter,
}

impl CapturedSource {
    pub(crate) fn new(captured: &Captured) -> Result<Self> {
        Ok(Self {
            endpoint: Endpoint::new(&captured.url, captured.tls.as_ref(), "source")?,
            tables: Pattern::any_of(&captured.tables)?,
            exclude: Pattern::any_of(&captured.exclude)?,
        })
    }

    pub(crate) fn captures(&self, name: &TableName) -> bool {
        self.tables.matches(name) && !self.exclude.matches(name)
    }

    /// Whether `sink` leads to this server. One server has many addresses, and clones share their ids, but only it shows a
    /// lock that was just taken there. A cluster that has no such locks is known by its id and its members.
    pub(crate) async fn is_behind(&self, sink: &mut Link, dialect: &Dialect) -> Result<bool> {
        let found = if dialect.has_named_locks {
            let lock = format!("'plimsoll:{:016x}'", RandomState::new().hash_one(sink.conn.id()));
            sink.run(DOING, format!("DO GET_LOCK({lock}, 0)")).await?;
            let found =
                self.endpoint.query_once(DOING, &format!("SELECT IS_USED_LOCK({lock}) IS NOT NULL")).await;
            sink.run(DOING, format!("DO RELEASE_LOCK({lock})")).await?;
            found.map(|found| found == Some(true))
        } else {
            self.is_in_cluster_of(sink).await?
        };
        match found {
            Ok(found) => Ok(found),
            Err(failure) if failure.error.kind() == ErrorKind::Outage => Err(failure.error.context(DOING)),
            Err(failure) => Err(Error::new(ErrorKind::Source, failure.error.cause())
                .context(DOING)
                .with_remedy("check the source URL, and that its account may connect")),
        }
    }

    /// The inner error is the source's.
    async fn is_in_cluster_of(&self, sink: &mut Link) -> Result<Result<bool, Failure>> {
        for name in ["wsrep_cluster_state_uuid", "wsrep_incoming_addresses"] {
            let sql = format!("SHOW GLOBAL STATUS LIKE '{name}'");
            let own: Option<(String, String)> = sink.rows(DOING, &sql).await?.pop();
            match self.endpoint.query_once(DOING, &sql).await {
                Ok(theirs) if own.is_some() && theirs == own => {}
                other => return Ok(other.map(|_| false)),
            }
        }
        Ok(Ok(true))
    }
}
