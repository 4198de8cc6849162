//! Keeps other jobs off a table that is being changed, and ends the connections of a job's older runs.
//!
//! Both use named locks, which last through DDL and end with their connection. A Galera cluster may forbid those, and
//! there the state database has a table `locks` in their place. A committed row of it names a connection of some run, and
//! a row that is never committed is the lock on a table.

use std::time::{Duration, Instant};

use plimsoll_engine::{Error, Result, TableName};
use plimsoll_kit::sink::outage;

use super::Catalog;
use super::record::{digest, name_digest};
use crate::rows::quoted;
use crate::server::Link;

const DOING: &str = "fencing the job's older runs";
const TABLE_WAIT_SECONDS: u32 = 60;
const RUN_WAIT: Duration = Duration::from_secs(30);
const NO_SUCH_THREAD: u16 = 1094;
const NOT_OWNER: u16 = 1095;

#[derive(Debug)]
pub(super) struct Locks {
    /// The targets that no other job may claim or alter for now.
    held: Vec<String>,
    /// Holds those locks, on a server that has no named ones.
    row_locker: Option<Link>,
}

impl Locks {
    /// Returns once their statements have ended and are rolled back. The next run does the same to this one and its `side`.
    pub(super) async fn end_older_runs(catalog: &mut Catalog, side: &mut Link) -> Result<Self> {
        let mut row_locker = None;
        if catalog.dialect.has_named_locks {
            let [rows, shadows] = ["rows", "shadows"].map(|kind| lock_name(catalog, kind, &catalog.job));
            seize(&mut catalog.link, &rows).await?;
            seize(side, &shadows).await?;
        } else {
            let locker = row_locker.insert(catalog.settings.endpoint.connect().await?);
            let ids = [&catalog.link, side, locker].map(|link| link.conn.id().to_string()).join(",");
            end_listed_runs(catalog, &ids).await?;
        }
        Ok(Self { held: Vec::new(), row_locker })
    }

    /// Holds until the end of the next commit, or of the DDL at hand. The server finds deadlocks among named locks and DDL's.
    pub(super) async fn lock(&mut self, catalog: &mut Catalog, target: &TableName) -> Result<()> {
        let lock = lock_name(catalog, "table", &name_digest(target));
        if self.held.contains(&lock) {
            return Ok(());
        }
        let doing = format!("waiting for other jobs in {target}");
        let locks = catalog.state_table("locks");
        if let Some(locker) = &mut self.row_locker {
            locker.run(&doing, format!("INSERT INTO {locks} VALUES ({lock})")).await?;
        } else {
            let sql = format!("SELECT GET_LOCK({lock}, {TABLE_WAIT_SECONDS})");
            if catalog.link.row::<Option<bool>>(&doing, &sql).await? != Some(true) {
                return Err(outage(format!("another job is still changing {target}")));
            }
        }
        self.held.push(lock);
        Ok(())
    }

    pub(super) async fn unlock(&mut self, catalog: &mut Catalog) -> Result<()> {
        while let Some(lock) = self.held.pop() {
            match &mut self.row_locker {
                Some(locker) => locker.run("releasing a lock", "ROLLBACK").await?,
                None => catalog.link.run("releasing a lock", format!("DO RELEASE_LOCK({lock})")).await?,
            };
        }
        Ok(())
    }

    pub(super) async fn keep_alive(&mut self) -> Result<()> {
        if let Some(locker) = &mut self.row_locker {
            locker.run("keeping a connection open", "DO 0").await?;
        }
        Ok(())
    }
}

/// The name of a lock, as a literal. It is the server's, so it sets this state database apart from others.
fn lock_name(catalog: &Catalog, kind: &str, what: &str) -> String {
    format!("'plimsoll:{kind}:{:.40}'", digest(&[&catalog.settings.state_database, what]))
}

/// Lists the connections with these `ids` as the job's, and ends those that were listed before.
async fn end_listed_runs(catalog: &mut Catalog, ids: &str) -> Result<()> {
    let locks = catalog.state_table("locks");
    let Catalog { link, job, .. } = catalog;
    // A server gives its ids out again after a restart. With the client's address and port, one is still unique.
    let connections = format!(
        "SELECT id, name FROM (SELECT id, CONCAT('{job} ', id, ' ', host) AS name FROM information_schema.processlist) AS listed"
    );
    let own: Vec<(u64, String)> = link.rows(DOING, &format!("{connections} WHERE id IN ({ids})")).await?;
    let own = Vec::from_iter(own.iter().map(|(_, name)| quoted(name)));
    link.run(DOING, format!("REPLACE INTO {locks} VALUES ({})", own.join("),("))).await?;
    link.commit().await?;

    let sql =
        format!("SELECT name FROM {locks} WHERE name LIKE '{job} %' AND name NOT IN ({})", own.join(","));
    let older: Vec<String> = link.rows(DOING, &sql).await?;
    if older.is_empty() {
        return Ok(());
    }
    let older = Vec::from_iter(older.iter().map(|name| quoted(name))).join(",");
    let start = Instant::now();
    loop {
        let alive: Vec<(u64, String)> =
            link.rows(DOING, &format!("{connections} WHERE name IN ({older})")).await?;
        if alive.is_empty() {
            break;
        }
        if start.elapsed() > RUN_WAIT {
            return Err(still_connected());
        }
        for (id, _) in alive {
            kill(link, id).await?;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    link.run(DOING, format!("DELETE FROM {locks} WHERE name IN ({older})")).await?;
    link.commit().await
}

/// The server frees a lock only once its holder has ended its statement and rolled back.
async fn seize(link: &mut Link, lock: &str) -> Result<()> {
    if let Some(holder) = link.row(DOING, &format!("SELECT IS_USED_LOCK({lock})")).await? {
        kill(link, holder).await?;
    }
    match link.row(DOING, &format!("SELECT GET_LOCK({lock}, {})", RUN_WAIT.as_secs())).await? {
        Some(true) => Ok(()),
        _ => Err(still_connected()),
    }
}

async fn kill(link: &mut Link, id: u64) -> Result<()> {
    match link.run(DOING, format!("KILL {id}")).await {
        Err(failure) if ![Some(NO_SUCH_THREAD), Some(NOT_OWNER)].contains(&failure.code) => {
            Err(failure.error)
        }
        _ => Ok(()),
    }
}

fn still_connected() -> Error {
    outage("an older run of the job still has a connection to the sink")
        .with_remedy("wait until it has rolled back, or if it has another account, stop it")
}
