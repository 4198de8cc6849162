//! One run's connection: the backend that the sink layer drives.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_engine::{BatchId, Holdings, Result, Run, TableName};
use plimsoll_kit::sink::staging::Staging;
use plimsoll_kit::sink::{
    Backend, Batch, Contents, CopyState, Net, Operation, StoredTable, record_changed, target_gone,
};

use crate::catalog::{Catalog, FORMAT, Record};
use crate::destination::Settings;
use crate::rows::TableRows;
use crate::view;

const CLOSE_WITHIN: Duration = Duration::from_secs(10);

/// One run's connection to PostgreSQL.
pub struct Session {
    settings: Arc<Settings>,
    staging: Staging<Catalog>,
    run: Run,
    held: Option<BatchId>,
    is_in_batch: bool,
    net: Net,
    /// The tables that the open batch has written to.
    opened: HashMap<TableName, TableRows>,
}

impl Backend for Session {
    type Config = Settings;

    async fn open(settings: &Arc<Settings>, run: &Run) -> Result<(Self, Contents)> {
        let job = format!("{:016x}", run.job());
        let epoch = run.epoch();
        let mut staging = settings.connect(run.job(), &format!("plimsoll {job} {epoch:020}")).await?;
        let catalog = &mut staging.database;
        if !catalog.has_records {
            catalog.create_records().await?;
        }
        run.check_epoch(catalog.head(run.job()).await?.0)?;
        // An older run that hangs would keep its locks.
        let sql = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = current_user AND datname = current_database() \
             AND application_name LIKE 'plimsoll {job} %' AND application_name < current_setting('application_name'); \
             INSERT INTO {}.jobs AS old VALUES ('{job}', {FORMAT}, {epoch}) ON CONFLICT (job) DO UPDATE SET epoch = greatest(old.epoch, {epoch})",
            catalog.schema
        );
        catalog.connection.run(&sql).await?;
        let (newest, held) = catalog.head(run.job()).await?;
        run.check_epoch(newest)?;
        let stored =
            |own: &Record| StoredTable::new(own.name.clone(), own.stage, own.newest().1.place.clone());
        let contents = Contents::new(held, catalog.records_of(run.job(), "TRUE").await?.iter().map(stored));
        let session = Self {
            settings: Arc::clone(settings),
            staging,
            run: run.clone(),
            held,
            is_in_batch: false,
            net: Net::default(),
            opened: HashMap::new(),
        };
        Ok((session, contents))
    }

    async fn apply(&mut self, operation: Operation<'_>) -> Result<()> {
        if let Operation::Write(rows) = operation {
            rows.changes().for_each(|change| self.net.add(change, rows.is_repairing()));
            return if self.net.is_full() { self.flush().await } else { Ok(()) };
        }
        self.flush().await?;
        self.opened.clear();
        self.staging.apply(operation).await
    }

    async fn commit(&mut self, batch: &Batch<'_>) -> Result<()> {
        self.flush().await?;
        let Catalog { connection, schema, .. } = &self.staging.database;
        let sql = format!(
            "UPDATE {schema}.jobs SET batch = nullif($1, '') WHERE job = '{:016x}' AND epoch = {} AND coalesce(batch, '') = $2 RETURNING 1",
            self.run.job(),
            self.run.epoch(),
        );
        let text = |id: Option<BatchId>| id.map(|id| id.to_string()).unwrap_or_default();
        if !connection.has_any(&sql, &[&text(batch.id), &text(batch.previous)]).await? {
            return self.probe().await.and(Err(record_changed()));
        }
        connection.run("COMMIT").await?;
        self.held = batch.id;
        self.is_in_batch = false;
        self.opened.clear();
        Ok(())
    }

    async fn probe(&mut self) -> Result<()> {
        let (epoch, held) = self.staging.database.head(self.run.job()).await?;
        self.run.check_epoch(epoch)?;
        if (epoch, held) == (self.run.epoch(), self.held) { Ok(()) } else { Err(record_changed()) }
    }

    async fn read_back(&mut self, holdings: Holdings) -> Result<Holdings> {
        view::open(&self.settings, self.run.job()).await?.read_back(holdings).await
    }

    async fn check_targets(&mut self) -> Result<()> {
        let is_gone = "staged_for = '' AND to_regclass(nullif(shown_in, '')) IS NULL";
        let gone = self.staging.database.records_of(self.run.job(), is_gone).await?;
        let lost = gone.iter().find(|record| record.stage == CopyState::Live);
        lost.map_or(Ok(()), |record| Err(target_gone(&record.name, record.newest().0)))
    }

    /// A job that had nothing to write must not end as if all were well while a table is gone.
    async fn close(mut self) -> Result<()> {
        match self.is_in_batch {
            true => Ok(()),
            false => tokio::time::timeout(CLOSE_WITHIN, self.check_targets()).await.unwrap_or(Ok(())),
        }
    }
}

impl Session {
    /// Writes the netted rows, in the batch's transaction. No two tables have a constraint in common, but for shards, whose deletes
    /// so come first.
    async fn flush(&mut self) -> Result<()> {
        let catalog = &self.staging.database;
        if !std::mem::replace(&mut self.is_in_batch, true) {
            catalog.connection.run("BEGIN").await?;
        }
        let net = std::mem::take(&mut self.net);
        for changes in net.tables() {
            let table = changes.table();
            if !self.opened.contains_key(&table.name) {
                self.opened
                    .insert(table.name.clone(), TableRows::new(table, self.staging.lock(table).await?));
            }
            self.opened[&table.name].delete(catalog, changes).await?;
        }
        for changes in net.tables() {
            self.opened[&changes.table().name].insert(&catalog.connection, changes).await?;
        }
        Ok(())
    }
}
