//! One job's view of the server: its records, and the tables that they lead to.
//!
//! The state database has two tables. `jobs` has a row for each job, and `holdings` one for each [`TableCopy`].

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use plimsoll_engine::{BatchId, Error, Result, TableName};
use plimsoll_kit::sink::{bad_config, needs_resync, read_record, refusal, taken_over, target_gone};
use plimsoll_kit::{ORIGIN_COLUMN, Place};
use plimsoll_mysql_client::quote as sql;

use super::record::name_digest;
use super::{CopyStep, TableCopy};
use crate::rows::quoted;
use crate::schema::{ORIGIN_MAX_CHARS, SinkTable, describe};
use crate::server::{Dialect, Link, if_exists};
use crate::settings::Settings;

pub(super) const FORMAT: u64 = 1;
const READING: &str = "reading the job's records";
pub(super) const WRITING: &str = "writing the job's records";
const JOBS: &str = "job CHAR(16) NOT NULL PRIMARY KEY, format INT NOT NULL, epoch BIGINT UNSIGNED NOT NULL, \
    batch VARCHAR(64), takeovers BIGINT UNSIGNED NOT NULL";
const COPIES: &str = "id VARCHAR(64) NOT NULL PRIMARY KEY, job CHAR(16) NOT NULL, source CHAR(64) NOT NULL, \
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

#[derive(Debug)]
pub(crate) struct Catalog {
    pub(crate) link: Link,
    pub(crate) settings: Arc<Settings>,
    pub(crate) dialect: Dialect,
    /// The job's id, as the records have it.
    pub(super) job: String,
    /// Whether the job reads this very server.
    is_source: bool,
    /// Tables of the state database that are dropped after the next commit.
    pub(super) garbage: Vec<String>,
    /// Whether the records may call for DDL.
    pub(crate) has_pending_ddl: bool,
}

impl Catalog {
    pub(crate) async fn connect(settings: &Arc<Settings>, job: u64) -> Result<Self> {
        let mut link = settings.endpoint.connect().await?;
        Ok(Self {
            dialect: Dialect::read(&mut link).await?,
            link,
            settings: Arc::clone(settings),
            job: format!("{job:016x}"),
            is_source: false,
            garbage: Vec::new(),
            has_pending_ddl: true,
        })
    }

    /// Fails at once if the job would capture its own records.
    pub(crate) async fn check_feedback(&mut self) -> Result<()> {
        let Some(source) = &self.settings.source else { return Ok(()) };
        self.is_source = source.is_behind(&mut self.link, &self.dialect).await?;
        let shadow = format!("{}_1_1_1", self.job);
        ["jobs", "holdings", &shadow]
            .iter()
            .try_for_each(|table| self.check_uncaptured(&self.settings.state_table(table)))
    }

    fn check_uncaptured(&self, target: &TableName) -> Result<()> {
        if !self.is_source || !self.settings.source.as_ref().is_some_and(|source| source.captures(target)) {
            return Ok(());
        }
        let cause = format!(
            "the sink is the source's own server, and the job would capture what it writes to {target}"
        );
        Err(bad_config(
            cause,
            format_args!(
                "use another server, route the tables to another database, or add \"{}.*\" to `exclude`",
                target.database
            ),
        ))
    }

    /// Where the routes send a source table, and the table that readers know it as.
    pub(crate) fn route(&self, name: &TableName) -> Result<(Place, TableName)> {
        let place = self.settings.routes.place(name);
        let target = self.settings.target(name, &place, self.dialect.folds_names)?;
        self.check_uncaptured(&target)?;
        if place.merge.is_some() && place.origin.chars().count() > ORIGIN_MAX_CHARS as usize {
            let cause = format!("the origin {} is longer than {ORIGIN_MAX_CHARS} characters", place.origin);
            return Err(bad_config(cause, "give the source a shorter name"));
        }
        Ok((place, target))
    }

    /// The quoted name of a table of the state database.
    pub(super) fn state_table(&self, table: &str) -> String {
        sql::table(&self.settings.state_table(table))
    }

    pub(super) async fn create_state_tables(&mut self) -> Result<()> {
        let locks = Some(("locks", "name VARCHAR(400) NOT NULL PRIMARY KEY"));
        let locks = locks.filter(|_| !self.dialect.has_named_locks);
        for (table, columns) in [("holdings", COPIES), ("jobs", JOBS)].into_iter().chain(locks) {
            let name = self.settings.state_table(table);
            if self.describe(&name).await?.is_none() {
                self.create_database(&name.database).await?;
                let name = sql::table(&name);
                let sql = format!(
                    "CREATE TABLE IF NOT EXISTS {name} ({columns}) ENGINE = InnoDB COLLATE ascii_bin"
                );
                self.link.run_ddl("making the table of the job's records", &sql).await?;
            }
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
            self.link.run_ddl(doing, &sql).await?;
        }
        Ok(())
    }

    /// With `locks`, nobody else changes it until the transaction ends.
    pub(crate) async fn job_record(&mut self, locks: bool) -> Result<JobRecord> {
        let jobs = self.state_table("jobs");
        let lock = if locks { " FOR UPDATE" } else { "" };
        let sql =
            format!("SELECT format, epoch, batch, takeovers FROM {jobs} WHERE job = '{}'{lock}", self.job);
        let found = if_exists(self.link.rows::<(u64, u64, Option<String>, u64)>(READING, &sql).await)?;
        let Some((format, epoch, batch, takeovers)) = found.and_then(|mut rows| rows.pop()) else {
            return Ok(JobRecord::default());
        };
        Error::check_format("a record in the sink", format, 1..=FORMAT)?;
        Ok(JobRecord { epoch, batch: batch.map(|batch| batch.parse()).transpose()?, takeovers })
    }

    async fn copies_where(&mut self, condition: &str) -> Result<Vec<TableCopy>> {
        let table = self.state_table("holdings");
        let sql = format!("SELECT format, record FROM {table} WHERE {condition} ORDER BY id");
        let rows = if_exists(self.link.rows(READING, &sql).await)?.unwrap_or_default();
        let what = &format!("a record in {table}");
        let read = |(format, record): (u64, String)| read_record(what, format, FORMAT, record.as_bytes());
        rows.into_iter().map(read).collect()
    }

    /// Those of the job.
    pub(crate) async fn copies(&mut self) -> Result<Vec<TableCopy>> {
        self.copies_where(&format!("job = '{}'", self.job)).await
    }

    pub(super) async fn copies_with_pending_ddl(&mut self) -> Result<Vec<TableCopy>> {
        self.copies_where(&format!("job = '{}' AND is_due = 1", self.job)).await
    }

    /// Those of some of the job's tables.
    pub(super) async fn copies_of(&mut self, names: &[&TableName]) -> Result<Vec<TableCopy>> {
        let digests = Vec::from_iter(names.iter().copied().map(name_digest)).join("','");
        self.copies_where(&format!("job = '{}' AND source IN ('{digests}')", self.job)).await
    }

    /// Those of one of them that readers have until a new copy replaces them.
    pub(super) async fn stale_copies(&mut self, name: &TableName) -> Result<Vec<TableCopy>> {
        Ok(self.copies_of(&[name]).await?.into_iter().filter(|copy| copy.stage == CopyStep::Stale).collect())
    }

    /// Those of any job that lead to this table.
    pub(super) async fn copies_at(&mut self, target: &TableName) -> Result<Vec<TableCopy>> {
        self.copies_where(&format!("target = '{}'", name_digest(target))).await
    }

    /// The copy that a table's changes go to, if any. It fails if another job has taken that over.
    pub(crate) async fn current_copy(&mut self, name: &TableName) -> Result<Option<TableCopy>> {
        match self.copies_of(&[name]).await?.into_iter().find(TableCopy::is_current) {
            Some(TableCopy { stage: CopyStep::TakenOver, target, .. }) => Err(taken_over(name, target)),
            copy => Ok(copy),
        }
    }

    /// The same, where there must be one, in the table's shape as of the last batch.
    pub(crate) async fn readable_copy(&mut self, name: &TableName) -> Result<TableCopy> {
        match self.current_copy(name).await? {
            None => Err(needs_resync(name, format!("the sink has no record of {name}"))),
            Some(copy) if copy.reshape.is_some() => Err(unfinished(&copy)),
            Some(copy) => Ok(copy),
        }
    }

    /// The same, where it must also be able to take changes.
    pub(crate) async fn writable_copy(&mut self, name: &TableName) -> Result<TableCopy> {
        let copy = self.readable_copy(name).await?;
        if self.route(name)?.1 != copy.target {
            let cause =
                format!("the sink URL's database is not the one in which {name} was sent to {}", copy.target);
            return Err(refusal(cause).with_new_copy_of(name, "put it back, or"));
        }
        if copy.stage == CopyStep::Swapping { Err(unfinished(&copy)) } else { Ok(copy) }
    }

    pub(super) async fn save(&mut self, copy: &TableCopy) -> Result<()> {
        let record = quoted(&serde_json::to_string(copy).expect("a record is plain data"));
        let sql = format!(
            "REPLACE INTO {} (id, job, source, target, is_due, format, record) \
             VALUES ({}, {}, '{}', '{}', {}, {FORMAT}, {record})",
            self.state_table("holdings"),
            quoted(&copy.id),
            quoted(copy.job()),
            name_digest(copy.name()),
            name_digest(&copy.target),
            copy.has_pending_ddl(),
        );
        self.has_pending_ddl |= copy.has_pending_ddl();
        self.link.run_exactly(WRITING, &sql).await
    }

    pub(super) async fn remove(&mut self, copy: &TableCopy) -> Result<()> {
        let sql = format!("DELETE FROM {} WHERE id = {}", self.state_table("holdings"), quoted(&copy.id));
        self.link.run(WRITING, sql).await?;
        self.garbage.extend(copy.is_in_shadow().then(|| copy.id.clone()));
        Ok(())
    }

    /// Forgets a copy, and leaves its target alone.
    pub(super) async fn disown(&mut self, copy: &TableCopy) -> Result<()> {
        tracing::warn!(
            "{} stays in the sink, since its comment does not show that this job made it: drop it if it has the rows of {}",
            copy.target,
            copy.name()
        );
        self.remove(copy).await
    }

    /// Records that readers have the rows of `new`, and no longer those of the table's stale copies or of others that it `replaces`.
    pub(super) async fn save_as_live(&mut self, new: TableCopy, replaces: &[TableCopy]) -> Result<()> {
        for old in replaces {
            self.remove(old).await?;
        }
        for old in self.stale_copies(new.name()).await? {
            match old.target == new.target {
                true => self.remove(&old).await?,
                false => self.save(&TableCopy { stage: CopyStep::Dropped, ..old }).await?,
            }
        }
        self.save(&TableCopy { stage: CopyStep::Live, ..new }).await
    }

    /// Finds the shadows of batches that were never committed, and the tables that were swapped out.
    pub(super) async fn find_garbage(&mut self) -> Result<()> {
        let copies = self.copies().await?;
        let sql =
            format!("SHOW TABLES FROM {} LIKE '{}%'", sql::name(&self.settings.state_database), self.job);
        self.garbage = self.link.rows("listing the job's copies", &sql).await?;
        self.garbage.retain(|table| !copies.iter().any(|copy| copy.is_in_shadow() && copy.id == *table));
        self.link.commit().await
    }

    /// The table that a copy's rows are in.
    pub(crate) fn location(&self, copy: &TableCopy) -> TableName {
        if copy.is_in_shadow() { self.settings.state_table(&copy.id) } else { copy.target.clone() }
    }

    /// Whether readers have the rows of a copy that was being swapped in.
    pub(crate) async fn is_swapped_in(&mut self, copy: &TableCopy) -> Result<bool> {
        Ok(copy.stage == CopyStep::Swapping && self.describe(&self.location(copy)).await?.is_none())
    }

    pub(crate) async fn describe(&mut self, table: &TableName) -> Result<Option<SinkTable>> {
        describe(&mut self.link, table).await
    }

    /// The same for a table that must be there, since it has the rows of the source's table `name`.
    pub(crate) async fn describe_existing(
        &mut self,
        table: &TableName,
        name: &TableName,
    ) -> Result<SinkTable> {
        self.describe(table).await?.ok_or_else(|| target_gone(name, table))
    }

    /// Fails unless a copy's table still holds each of its values. It takes no lock that a read-only server refuses.
    pub(crate) async fn check_unaltered(&mut self, name: &TableName) -> Result<TableCopy> {
        let copy = self.writable_copy(name).await?;
        let found = self.describe_existing(&self.location(&copy), name).await?;
        found.unaltered_fields(&copy.table, &copy.place, &self.dialect)?;
        Ok(copy)
    }

    /// Fails if the target of a live copy is gone. Call it between batches.
    pub(crate) async fn check_targets_exist(&mut self) -> Result<()> {
        let mut live = self.copies().await?;
        live.retain(|copy| copy.stage == CopyStep::Live);
        if !live.is_empty() {
            let databases = BTreeSet::from_iter(live.iter().map(|copy| quoted(&copy.target.database)));
            let sql = format!(
                "SELECT table_schema, table_name FROM information_schema.tables WHERE table_schema IN ({})",
                Vec::from_iter(databases).join(",")
            );
            let listed: Vec<(String, String)> = self.link.rows("listing the job's tables", &sql).await?;
            let listed: HashSet<_> =
                listed.iter().map(|(database, table)| TableName::new(database, table)).collect();
            // The list takes no locks, so it may miss a table that is being altered.
            for copy in live.iter().filter(|copy| !listed.contains(&copy.target)) {
                self.describe_existing(&copy.target, copy.name()).await?;
            }
        }
        self.link.commit().await
    }

    /// Whether a merged table has a row whose origin is `IN`, or `NOT IN`, these.
    pub(super) async fn has_rows(
        &mut self,
        target: &TableName,
        test: &str,
        origins: &[&str],
    ) -> Result<bool> {
        let origins = Vec::from_iter(origins.iter().copied().map(quoted)).join(",");
        let sql =
            format!("SELECT 1 FROM {} WHERE {ORIGIN_COLUMN} {test} ({origins}) LIMIT 1", sql::table(target));
        Ok(!self.link.rows::<u8>(&format!("looking at {target}"), &sql).await?.is_empty())
    }

    pub(super) async fn delete_rows(&mut self, from: &TableName, copy: &TableCopy) -> Result<()> {
        let sql = format!("DELETE FROM {}{}", sql::table(from), copy.where_own());
        self.link.run(&format!("removing the rows of {} from {}", copy.name(), copy.target), sql).await?;
        Ok(())
    }
}

fn unfinished(copy: &TableCopy) -> Error {
    refusal(format!("the job has yet to finish its last change to {}", copy.target))
        .with_parking_of(copy.name(), "start the job, which goes on with it")
}
