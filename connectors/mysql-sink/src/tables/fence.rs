//! Keeps older runs out.
//!
//! Each commit checks the epoch. That cannot stop DDL, nor free the locks of a run that hangs. So the next run also ends
//! the older one's connections. A run never makes another connection to write on.

use plimsoll_engine::{BatchId, ErrorKind, Result, Run};
use plimsoll_kit::sink::record_changed;

use super::catalog::{FORMAT, JobRecord, WRITING};
use super::locks::Locks;
use super::{Catalog, pending};
use crate::rows::quoted;
use crate::server::Link;

/// One run's right to write.
#[derive(Debug)]
pub(crate) struct Fence {
    run: Run,
    /// The job's record as this run left it.
    record: JobRecord,
    pub(super) locks: Locks,
    /// Makes shadows, which on the other connection would commit the batch.
    pub(super) side: Link,
    serial: u64,
}

impl Fence {
    /// Once it returns, what older runs did not commit is rolled back.
    pub(crate) async fn raise(catalog: &mut Catalog, run: &Run) -> Result<Self> {
        catalog.check_feedback().await?;
        catalog.create_state_tables().await?;
        // A stale run must not kill a newer one.
        run.check_epoch(catalog.job_record(false).await?.epoch)?;
        let mut side = catalog.settings.endpoint.connect().await?;
        let locks = Locks::end_older_runs(catalog, &mut side).await?;

        let mut record = catalog.job_record(true).await?;
        run.check_epoch(record.epoch)?;
        record.epoch = run.epoch();
        let sql = format!(
            "REPLACE INTO {} (job, format, epoch, batch, takeovers) VALUES ('{}', {FORMAT}, {}, {}, {})",
            catalog.state_table("jobs"),
            catalog.job,
            record.epoch,
            literal(record.batch),
            record.takeovers,
        );
        catalog.link.run_exactly(WRITING, &sql).await?;
        catalog.link.commit().await?;
        catalog.find_garbage().await?;
        Ok(Self { run: run.clone(), record, locks, side, serial: 0 })
    }

    pub(crate) fn job(&self) -> u64 {
        self.run.job()
    }

    /// The last one committed.
    pub(crate) fn batch(&self) -> Option<BatchId> {
        self.record.batch
    }

    /// A name for a copy that no other has had. Two runs have one epoch only if the job's state was copied or put back,
    /// and the connection's number keeps those apart.
    pub(super) fn next_id(&mut self, catalog: &Catalog) -> String {
        self.serial += 1;
        format!("{}_{}_{}_{}", catalog.job, self.record.epoch, catalog.link.conn.id(), self.serial)
    }

    /// Commits the open transaction as this batch.
    pub(crate) async fn commit(&mut self, catalog: &mut Catalog, id: Option<BatchId>) -> Result<()> {
        let JobRecord { epoch, batch, takeovers } = self.record;
        let sql = format!(
            "UPDATE {} SET batch = {} WHERE job = '{}' AND epoch = {epoch} AND batch <=> {} AND takeovers = {takeovers}",
            catalog.state_table("jobs"),
            literal(id),
            catalog.job,
            literal(batch),
        );
        if catalog.link.run(WRITING, sql).await? != 1 {
            return Err(self.check(catalog).await.err().unwrap_or_else(record_changed));
        }
        catalog.link.commit().await?;
        self.record.batch = id;
        Ok(())
    }

    /// Runs the DDL that the committed records call for. Call it with no transaction open.
    pub(crate) async fn run_ddl(&mut self, catalog: &mut Catalog) -> Result<()> {
        pending::run(catalog, &mut self.locks).await
    }

    /// The same before the run's first batch, which may give up the table whose DDL fails.
    pub(crate) async fn run_leftover_ddl(&mut self, catalog: &mut Catalog) -> Result<()> {
        match self.run_ddl(catalog).await {
            Err(error) if self.run.forgets_tables() && error.kind() != ErrorKind::Outage => {
                tracing::info!("left until the next batch: {}", error.cause());
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Fails if the job's record is not as this run left it.
    pub(crate) async fn check(&self, catalog: &mut Catalog) -> Result<()> {
        let found = catalog.job_record(false).await?;
        self.run.check_epoch(found.epoch)?;
        if found == self.record { Ok(()) } else { Err(record_changed()) }
    }

    /// The same between batches, which also keeps the connections from timing out.
    pub(crate) async fn probe(&mut self, catalog: &mut Catalog) -> Result<()> {
        self.check(catalog).await?;
        self.side.commit().await?;
        self.locks.keep_alive().await?;
        catalog.link.commit().await
    }
}

fn literal(batch: Option<BatchId>) -> String {
    batch.map_or("NULL".to_owned(), |batch| quoted(&batch.to_string()))
}
