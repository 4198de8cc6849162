//! Keeps older runs out.
//!
//! Each commit checks the epoch. That cannot stop DDL, nor free the locks of a run that hangs. So the next run also ends
//! the older one's connections. A run never makes another connection to write on.

use plimsoll_engine::{BatchId, Commit, Error, ErrorKind, Result, Run};

use super::Desk;
use super::records::{FORMAT, JobRecord, WRITING};
use crate::rows::quoted;
use crate::server::Link;

/// One run's right to write.
#[derive(Debug)]
pub(crate) struct Fence {
    pub(super) run: Run,
    /// The job's record as this run left it.
    record: JobRecord,
    /// Makes shadows, which on the other connection would commit the batch.
    pub(super) side: Link,
    serial: u64,
}

impl Fence {
    /// Also forgets what older runs did not commit, and finishes what they did.
    pub(crate) async fn raise(desk: &mut Desk, run: Run) -> Result<Self> {
        desk.look_for_feedback().await?;
        desk.create_records().await?;
        // A stale run must not kill a newer one.
        run.check_epoch(desk.job_record(false).await?.unwrap_or_default().epoch)?;
        let mut side = desk.settings.dialer.dial().await?;
        desk.end_older_runs(&mut side).await?;

        let mut record = desk.job_record(true).await?.unwrap_or_default();
        run.check_epoch(record.epoch)?;
        record.epoch = run.epoch();
        if record.batch.take_if(|held| run.may_start_over(*held)).is_some() {
            for holding in desk.own_holdings().await? {
                desk.supersede(holding).await?;
            }
        }
        let sql = format!(
            "REPLACE INTO {} (job, format, epoch, batch, takeovers) VALUES ('{}', {FORMAT}, {}, {}, {})",
            desk.own("jobs"),
            desk.job,
            record.epoch,
            literal(record.batch),
            record.takeovers,
        );
        desk.link.run_exactly(WRITING, &sql).await?;
        desk.link.commit().await?;

        desk.find_garbage().await?;
        match desk.settle().await {
            Err(error) if run.forgets_tables() && error.kind() != ErrorKind::Outage => {
                tracing::info!("left until the next batch: {}", error.cause());
            }
            settled => settled?,
        }
        Ok(Self { run, record, side, serial: 0 })
    }

    pub(crate) fn held(&self) -> Option<BatchId> {
        self.record.batch
    }

    /// A name for a holding that no other has had. Two runs have one epoch only if the job's state was copied or put back,
    /// and the connection's number keeps those apart.
    pub(super) fn next_id(&mut self, desk: &Desk) -> String {
        self.serial += 1;
        format!("{}_{}_{}_{}", desk.job, self.record.epoch, desk.link.conn.id(), self.serial)
    }

    /// Commits the open transaction as this batch, and then does the DDL that it calls for.
    pub(crate) async fn commit(&mut self, desk: &mut Desk, commit: &Commit) -> Result<()> {
        commit.check_follows(self.record.batch)?;
        let JobRecord { epoch, batch, takeovers } = self.record;
        let sql = format!(
            "UPDATE {} SET batch = '{}' WHERE job = '{}' AND epoch = {epoch} AND batch <=> {} AND takeovers = {takeovers}",
            desk.own("jobs"),
            commit.id(),
            desk.job,
            literal(batch),
        );
        if desk.link.run(WRITING, sql).await? != 1 {
            return Err(self.check(desk).await.err().unwrap_or_else(changed));
        }
        desk.link.commit().await?;
        self.record.batch = Some(commit.id());
        desk.settle().await
    }

    /// Fails if the job's record is not as this run left it.
    pub(crate) async fn check(&self, desk: &mut Desk) -> Result<()> {
        let found = desk.job_record(false).await?.unwrap_or_default();
        self.run.check_epoch(found.epoch)?;
        if found == self.record { Ok(()) } else { Err(changed()) }
    }

    /// The same between batches, which also keeps the connections from timing out.
    pub(crate) async fn probe(&mut self, desk: &mut Desk) -> Result<()> {
        self.check(desk).await?;
        self.side.commit().await?;
        if let Some(locker) = &mut desk.row_locker {
            locker.run("keeping a connection open", "DO 0").await?;
        }
        desk.link.commit().await
    }
}

/// Opening the sink again shows what has happened.
fn changed() -> Error {
    Error::new(
        ErrorKind::Outage,
        "the job's record in the sink was changed, as by a restore or by another job",
    )
}

fn literal(batch: Option<BatchId>) -> String {
    batch.map_or("NULL".to_owned(), |batch| quoted(&batch.to_string()))
}
