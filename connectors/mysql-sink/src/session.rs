//! One run's connection, as the sink layer drives it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_engine::{Error, ErrorKind, Holdings, Result, Run};
use plimsoll_kit::sink::{Backend, Batch, Contents, Operation, StoredTable};
use tokio::time::timeout;

use crate::rows::Loader;
use crate::settings::Settings;
use crate::tables::{Catalog, Fence, Lifecycle};
use crate::view;

const CLOSE_WITHIN: Duration = Duration::from_secs(10);

/// Dropping it closes its connections, and so rolls back what is not committed.
#[derive(Debug)]
pub struct Session {
    settings: Arc<Settings>,
    fence: Fence,
    /// It has the connection on which batches are written.
    loader: Loader,
    /// Whether the committed records may list as live a table that the job is about to give up, or to make again.
    is_changing_tables: bool,
}

impl Session {
    async fn connect(settings: &Arc<Settings>, run: &Run) -> Result<(Self, Contents)> {
        let mut catalog = Catalog::connect(settings, run.job()).await?;
        let mut fence = Fence::raise(&mut catalog, run).await?;
        // The records of a sink that has lost batches may call for DDL that no longer applies.
        if !fence.batch().is_some_and(|held| run.may_start_over(held)) {
            fence.run_leftover_ddl(&mut catalog).await?;
        }
        let mut tables = BTreeMap::new();
        for copy in catalog.copies().await? {
            if let Some(stage) = copy.layer_stage()
                && (copy.is_current() || !tables.contains_key(copy.name()))
            {
                tables.insert(copy.name().clone(), StoredTable::new(copy.name().clone(), stage, copy.place));
            }
        }
        catalog.link.commit().await?;
        let contents = Contents::new(fence.batch(), tables.into_values());
        let session = Self {
            settings: Arc::clone(settings),
            fence,
            loader: Loader::new(catalog),
            is_changing_tables: run.forgets_tables(),
        };
        Ok((session, contents))
    }
}

impl Backend for Session {
    type Config = Settings;

    async fn open(settings: &Arc<Settings>, run: &Run) -> Result<(Self, Contents)> {
        Box::pin(Self::connect(settings, run)).await
    }

    async fn apply(&mut self, operation: Operation<'_>) -> Result<()> {
        self.is_changing_tables = true;
        if let Operation::Write(rows) = operation {
            return self.loader.write(rows).await;
        }
        let catalog = &mut *self.loader.flush().await?;
        self.loader.note(operation);
        Box::pin(Lifecycle { catalog, fence: &mut self.fence }.apply(operation)).await
    }

    async fn commit(&mut self, batch: &Batch<'_>) -> Result<()> {
        self.loader.end_repairs(&batch.changed).await?;
        let catalog = &mut *self.loader.flush().await?;
        Lifecycle { catalog, fence: &mut self.fence }.update_records(&batch.changed).await?;
        self.loader.end_batch(catalog.has_pending_ddl);
        self.fence.commit(catalog, batch.id).await?;
        if batch.id.is_none() {
            return self.fence.run_leftover_ddl(catalog).await;
        }
        self.is_changing_tables = false;
        self.fence.run_ddl(catalog).await
    }

    async fn probe(&mut self) -> Result<()> {
        self.fence.probe(&mut *self.loader.catalog().await?).await
    }

    async fn read_back(&mut self, holdings: Holdings) -> Result<Holdings> {
        holdings.tables().for_each(|table| self.loader.begin_repair(&table.name));
        view::open(&self.settings, self.fence.job()).await?.read_back(holdings).await
    }

    async fn check_targets(&mut self) -> Result<()> {
        self.loader.catalog().await?.check_targets_exist().await
    }

    /// A job that has taken a table over may have pulled it away under this batch, which is then the real cause.
    async fn fail(self, error: Error) -> Error {
        let fenced = match self.loader.idle_catalog().filter(|_| error.kind() == ErrorKind::Sink) {
            Some(mut catalog) => self.fence.check(&mut catalog).await.err(),
            None => None,
        };
        fenced.unwrap_or(error)
    }

    /// A job that had nothing to write must not end as if all were well while a table is gone. The look needs a connection of its own,
    /// since a call on this one may have been cut short.
    async fn close(self) -> Result<()> {
        if self.is_changing_tables {
            return Ok(());
        }
        let check =
            async { Catalog::connect(&self.settings, self.fence.job()).await?.check_targets_exist().await };
        match timeout(CLOSE_WITHIN, check).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) if error.kind() == ErrorKind::Sink => return Err(error),
            _ => tracing::warn!("could not check that the sink still has the job's tables"),
        }
        Ok(())
    }
}
