//! Starts a job on a copy of its state in memory, and ends it at its first output.
//!
//! So `check` meets what only a start does: a sink that is not the state's, a purged position, a bad `start`.

use std::time::Duration;

use plimsoll_embed::{
    BatchId, Commit, Error, ErrorKind, Guarantee, Job, MemoryStore, Part, Result, Run, Sink, SinkInfo, Store,
    StoreWrite,
};
use plimsoll_storage::Snapshot;

use crate::config::{Config, SinkChoice};
use crate::resync::Requests;

/// A job that is far behind on quiet tables may have no output for a long time. It has started by then.
const LONGEST: Duration = Duration::from_secs(30);

/// `held` is the changelog's last batch.
pub(crate) async fn run(config: &Config, mut job: Job, held: Option<BatchId>) -> Result<()> {
    let kind = if config.sink == SinkChoice::Mirror { "mirror" } else { "jsonl" };
    let (mut store, mut sink) = (MemoryStore::default(), Standin { kind, held });
    if Snapshot::exists(&config.state_dir) {
        let (snapshot, mut write) = (Snapshot::open(&config.state_dir)?, StoreWrite::default());
        write.entries = snapshot.stored()?.into_iter().map(|(key, value)| (key, Some(value))).collect();
        store.write(write).await?;
        sink.held = held.or(snapshot.batch()?);
    }
    if let Some(tables) = Requests::load(&config.state_dir)?.resync() {
        job = job.resync(tables);
    }
    let job = job.retry_for(Duration::ZERO).start(store, sink)?;
    let outcome = tokio::time::timeout(LONGEST, job.catch_up()).await.unwrap_or(Ok(()));
    drop(tokio::time::timeout(LONGEST, job.stop()).await);
    outcome.or_else(|error| if error == enough() { Ok(()) } else { Err(error) })
}

struct Standin {
    kind: &'static str,
    held: Option<BatchId>,
}

fn enough() -> Error {
    Error::new(ErrorKind::Stopped, "the rehearsal is over")
}

impl Sink for Standin {
    fn info(&self) -> SinkInfo {
        SinkInfo::new(self.kind, Guarantee::Atomic)
    }

    async fn open(&mut self, _: &Run) -> Result<Option<BatchId>> {
        Ok(self.held)
    }

    async fn write(&mut self, _: &Part) -> Result<()> {
        Err(enough())
    }

    async fn commit(&mut self, _: &Commit) -> Result<()> {
        Err(enough())
    }
}
