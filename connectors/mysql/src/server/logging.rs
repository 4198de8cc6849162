//! Whether the server puts every change whole into its binlog. That can change at any time, so it is asked with each look at
//! the binlog's end, and so before a job counts as caught up.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_engine::source::Cursor;
use plimsoll_engine::{Error, ErrorKind, Result};

use super::checks::problem;
use super::{Flavor, Link, Server, unexpected};
use crate::binlog::{GtidSet, read_gtids, read_set};

const DOING: &str = "checking the server";
/// The cursor's note that holds [`Logging::note`].
const NOTE: &str = "replicated";
const LOGGED: &str = "logged";

/// What a server logs, at one moment.
#[derive(Debug)]
pub(crate) struct Logging {
    /// Why no job can follow it now.
    pub(super) problems: Vec<Error>,
    /// A setting under which a crash can take transactions from its binlog or from its tables.
    pub(super) unsynced: Option<Arc<str>>,
    /// Its `log_slave_updates`, which changes only with a restart.
    pub(super) logs_replicated: bool,
    /// How far it has replicated. A stopped MariaDB replica shows the account nothing else.
    replicated: Replicated,
}

#[derive(Debug)]
enum Replicated {
    /// It is not asked while that is logged.
    Unknown,
    /// MariaDB's `gtid_slave_pos`.
    Gtids(String),
    /// How often MySQL has been told to start replicating, since its own start.
    Starts(u64),
}

impl Logging {
    pub(super) async fn read(link: &mut Link, flavor: Flavor, logs_replicated: bool) -> Result<Self> {
        let sql = "SELECT @@global.binlog_format, @@global.binlog_row_image, @@global.sync_binlog, \
            @@global.innodb_flush_log_at_trx_commit";
        let (format, image, sync_every, flush): (String, String, u64, u64) = link.row(DOING, sql).await?;
        let unsynced = match (sync_every, flush) {
            (1, 1 | 3) => None,
            (1, _) => Some(format!("innodb_flush_log_at_trx_commit = {flush}").into()),
            _ => Some(format!("sync_binlog = {sync_every}").into()),
        };
        let mut problems = Vec::new();
        for (name, found, wanted) in [("binlog_format", format, "ROW"), ("binlog_row_image", image, "FULL")] {
            if found != wanted {
                problems.push(problem(
                    format_args!("the server's {name} is {found}, not {wanted}"),
                    format_args!(
                        "run SET GLOBAL {name} = {wanted}, keep that in its config, and reconnect its writers"
                    ),
                ));
            }
        }
        let mut replicated = Replicated::Unknown;
        if !logs_replicated {
            let is_replica;
            (is_replica, replicated) = replication(link, flavor).await?;
            problems.extend(is_replica.then(|| {
                problem(
                    "the server is a replica that leaves replicated changes out of its binlog",
                    "start it with --log-slave-updates",
                )
            }));
        }
        Ok(Self { problems, unsynced, logs_replicated, replicated })
    }

    /// What a later run needs in order to tell whether the server has replicated unlogged since.
    pub(crate) fn note(&self) -> (&'static str, String) {
        (NOTE, self.replicated.text())
    }

    /// Fails if a job that could follow the server when it was as `before` cannot now, or has missed changes.
    pub(super) fn check_since(&self, before: &Self) -> Result<()> {
        self.problems.first().cloned().map_or(Ok(()), Err)?;
        if self.replicated.has_moved_since(&before.replicated.text())? { Err(missed()) } else { Ok(()) }
    }
}

impl Replicated {
    fn text(&self) -> String {
        match self {
            Self::Unknown => LOGGED.to_owned(),
            Self::Gtids(gtids) => gtids.clone(),
            Self::Starts(count) => count.to_string(),
        }
    }

    fn has_moved_since(&self, before: &str) -> Result<bool> {
        Ok(match self {
            Self::Unknown => false,
            Self::Gtids(now) => {
                let (now, before) = parse(now).zip(parse(before)).ok_or_else(|| unexpected(DOING))?;
                now.beyond(&before).is_some()
            }
            Self::Starts(now) => before.parse().is_ok_and(|before: u64| *now > before),
        })
    }
}

/// A position that was set by hand may name a domain with no transaction.
fn parse(position: &str) -> Option<GtidSet> {
    GtidSet::parse(&Vec::from_iter(position.split(',').filter(|gtid| !gtid.ends_with("-0"))).join(","))
}

fn missed() -> Error {
    let cause = "the server has replicated changes, and may have left them out of its binlog";
    Error::new(ErrorKind::Source, cause).with_resync(
        "if it is to be a replica, start it with --log-slave-updates; the job then repairs its sink as it starts, or if \
         that cannot be read back, run", ", which has every table copied again",
    )
}

/// Whether the server is known to be a replica, and how far it has replicated.
async fn replication(link: &mut Link, flavor: Flavor) -> Result<(bool, Replicated)> {
    let sql = "SHOW GLOBAL STATUS WHERE Variable_name IN \
        ('Slaves_running', 'wsrep_cluster_size', 'Com_slave_start', 'Com_replica_start')";
    let status: BTreeMap<String, u64> = link.rows(DOING, sql).await?.into_iter().collect();
    let count = |name: &str| status.get(name).copied().unwrap_or(0);
    // A Galera node applies the other nodes' changes as a replica does.
    let has_peers = count("wsrep_cluster_size") > 1;
    Ok(match flavor {
        // Showing its status takes a privilege that the account need not have. The position comes second, since it moves only
        // after a change is visible.
        Flavor::MariaDb => (
            has_peers || count("Slaves_running") > 0,
            Replicated::Gtids(link.row(DOING, "SELECT @@global.gtid_slave_pos").await?),
        ),
        Flavor::MySql => {
            let is_new = link.conn.server_version() >= (8, 0, 22);
            let sql = if is_new { "SHOW REPLICA STATUS" } else { "SHOW SLAVE STATUS" };
            let has_source = !link.rows::<mysql_async::Row>(DOING, sql).await?.is_empty();
            (
                has_peers || has_source,
                Replicated::Starts(count("Com_slave_start").max(count("Com_replica_start"))),
            )
        }
    })
}

impl Server {
    /// What shows that, since the job was at `cursor`, the server has applied changes that it did not log.
    pub(crate) async fn find_missed(&self, cursor: &Cursor) -> Result<Option<Error>> {
        let mut link = self.pool.take().await?;
        let has_replicated = match (cursor.notes.get(NOTE).map(|note| &**note), self.logging.logs_replicated)
        {
            (None, _) | (Some(LOGGED), true) => false,
            (Some(LOGGED), false) if self.flavor == Flavor::MariaDb => {
                let logged: String = link.row(DOING, "SELECT @@global.gtid_binlog_state").await?;
                self.logging.replicated.has_moved_since(&logged)?
            }
            (Some(before), false) => self.logging.replicated.has_moved_since(before)?,
            // It cannot be told whether the changes came before the restart that turned their logging on.
            (Some(before), true) => match replication(&mut link, self.flavor).await? {
                (true, Replicated::Starts(_)) => true,
                (_, replicated) => replicated.has_moved_since(before)?,
            },
        };
        let mut found = has_replicated.then(missed);
        let delivered = read_gtids(cursor)?;
        // MySQL counts a transaction that it has not logged as purged. Others are purged only with their files.
        if self.flavor == Flavor::MySql
            && !delivered.is_empty()
            && let Some(gtid) = read_set(&mut link, "gtid_purged").await?.beyond(&delivered)
            && self.files(&mut link).await?.contains(&cursor.position.file)
        {
            let cause =
                format!("the server has applied the transaction {gtid}, and left it out of its binlog");
            found = Some(Error::new(ErrorKind::Source, cause).needing_new_copy());
        }
        self.pool.put(link);
        Ok(found)
    }
}
