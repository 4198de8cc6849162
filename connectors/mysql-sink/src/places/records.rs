//! The two tables of the state database: `jobs` has a row for each job, and `holdings` one for each [`Holding`].

use plimsoll_engine::{BatchId, Error, ErrorKind, Result, TableName};
use plimsoll_mysql_client::quote as sql;

use super::{Desk, Holding, name_digest};
use crate::rows::quoted;

pub(super) const FORMAT: u32 = 1;
const READING: &str = "reading the job's records";
pub(super) const WRITING: &str = "writing the job's records";
const JOBS: &str = "job CHAR(16) NOT NULL PRIMARY KEY, format INT NOT NULL, epoch BIGINT UNSIGNED NOT NULL, \
    batch VARCHAR(64), takeovers BIGINT UNSIGNED NOT NULL";
const HOLDINGS: &str = "id VARCHAR(64) NOT NULL PRIMARY KEY, job CHAR(16) NOT NULL, source CHAR(64) NOT NULL, \
    target CHAR(64) NOT NULL, is_due BOOL NOT NULL, format INT NOT NULL, record LONGTEXT COLLATE utf8mb4_bin NOT NULL, \
    KEY (job, source), KEY (job, is_due), KEY (target)";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct JobRecord {
    /// The greatest that has opened the sink.
    pub(super) epoch: u64,
    pub(crate) batch: Option<BatchId>,
    /// How often another job has taken one of its tables. A batch that began before that must not commit.
    pub(super) takeovers: u64,
}

fn check_format(format: u32) -> Result<()> {
    if format == FORMAT {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::Sink,
        format!("the sink has a record of format {format}, and this version reads {FORMAT}"),
    )
    .with_remedy("use the newer Plimsoll that wrote it"))
}

impl Desk {
    pub(super) fn own(&self, table: &str) -> String {
        sql::table(&self.settings.own(table))
    }

    pub(super) async fn create_records(&mut self) -> Result<()> {
        self.create_own("holdings", HOLDINGS).await?;
        self.create_own("jobs", JOBS).await
    }

    /// Makes a table of the state database, unless it is there.
    pub(super) async fn create_own(&mut self, table: &str, columns: &str) -> Result<()> {
        if self.describe(&self.settings.own(table)).await?.is_none() {
            self.create_database(&self.settings.state_database.clone()).await?;
            let sql = format!(
                "CREATE TABLE IF NOT EXISTS {} ({columns}) ENGINE = InnoDB COLLATE ascii_bin",
                self.own(table)
            );
            self.link.define("making the table of the job's records", &sql).await?;
        }
        Ok(())
    }

    /// It looks first, since even IF NOT EXISTS waits for all DDL in the database.
    pub(super) async fn create_database(&mut self, database: &str) -> Result<()> {
        let doing = &format!("making the database {database}");
        let sql = format!(
            "SELECT schema_name FROM information_schema.schemata WHERE schema_name = {}",
            quoted(database)
        );
        if !self.link.rows::<String>(doing, &sql).await?.iter().any(|name| name == database) {
            let sql = format!("CREATE DATABASE IF NOT EXISTS {} CHARACTER SET utf8mb4", sql::name(database));
            self.link.define(doing, &sql).await?;
        }
        Ok(())
    }

    /// With `locks`, nobody else changes it until the transaction ends.
    pub(crate) async fn job_record(&mut self, locks: bool) -> Result<Option<JobRecord>> {
        let (jobs, lock) = (self.own("jobs"), if locks { " FOR UPDATE" } else { "" });
        let sql =
            format!("SELECT format, epoch, batch, takeovers FROM {jobs} WHERE job = '{}'{lock}", self.job);
        let found = match self.link.rows::<(u32, u64, Option<String>, u64)>(READING, &sql).await {
            Err(failure) if failure.is_absent() => None,
            found => found?.pop(),
        };
        let Some((format, epoch, batch, takeovers)) = found else { return Ok(None) };
        check_format(format)?;
        Ok(Some(JobRecord { epoch, batch: batch.map(|batch| batch.parse()).transpose()?, takeovers }))
    }

    async fn holdings(&mut self, condition: &str) -> Result<Vec<Holding>> {
        let sql =
            format!("SELECT format, record FROM {} WHERE {condition} ORDER BY id", self.own("holdings"));
        let rows = match self.link.rows::<(u32, String)>(READING, &sql).await {
            Err(failure) if failure.is_absent() => Vec::new(),
            rows => rows?,
        };
        let read = |(format, record): (u32, String)| {
            check_format(format)?;
            serde_json::from_str(&record).map_err(|why| {
                Error::new(
                    ErrorKind::Sink,
                    format!("a record in {} is damaged: {why}", self.settings.own("holdings")),
                )
                .with_new_copy("put it back from a backup, or")
            })
        };
        rows.into_iter().map(read).collect()
    }

    /// Those of the job.
    pub(crate) async fn own_holdings(&mut self) -> Result<Vec<Holding>> {
        self.holdings(&format!("job = '{}'", self.job)).await
    }

    pub(super) async fn due_holdings(&mut self) -> Result<Vec<Holding>> {
        self.holdings(&format!("job = '{}' AND is_due = 1", self.job)).await
    }

    /// Those of one of the job's tables.
    pub(crate) async fn holdings_of(&mut self, name: &TableName) -> Result<Vec<Holding>> {
        self.holdings(&format!("job = '{}' AND source = '{}'", self.job, name_digest(name))).await
    }

    /// The same for several.
    pub(super) async fn holdings_of_all(&mut self, names: &[&TableName]) -> Result<Vec<Holding>> {
        let digests = Vec::from_iter(names.iter().copied().map(name_digest)).join("','");
        self.holdings(&format!("job = '{}' AND source IN ('{digests}')", self.job)).await
    }

    /// Those of any job that lead to this table.
    pub(super) async fn holdings_at(&mut self, target: &TableName) -> Result<Vec<Holding>> {
        self.holdings(&format!("target = '{}'", name_digest(target))).await
    }

    pub(super) async fn save(&mut self, holding: &Holding) -> Result<()> {
        let record = quoted(&serde_json::to_string(holding).expect("a holding is plain data"));
        let (source, target, is_due) =
            (name_digest(holding.name()), name_digest(&holding.target), holding.is_due());
        let sql = format!(
            "REPLACE INTO {} (id, job, source, target, is_due, format, record) \
             VALUES ({}, {}, '{source}', '{target}', {is_due}, {FORMAT}, {record})",
            self.own("holdings"),
            quoted(&holding.id),
            quoted(holding.job()),
        );
        self.is_due |= is_due;
        self.link.run_exactly(WRITING, &sql).await.map(drop)
    }

    pub(super) async fn remove(&mut self, holding: &Holding) -> Result<()> {
        let sql = format!("DELETE FROM {} WHERE id = {}", self.own("holdings"), quoted(&holding.id));
        self.link.run(WRITING, sql).await?;
        self.garbage.extend(holding.is_in_shadow().then(|| holding.id.clone()));
        Ok(())
    }
}
