//! A job's store and sink as they are at one moment, for a run that must change neither.

use std::path::PathBuf;

use plimsoll_embed::{
    BatchId, Commit, Error, ErrorKind, Guarantee, Holdings, MemoryStore, Part, ReadBack, Result, Run,
    Scratch, Sink, SinkInfo, Store, StoreWrite,
};
use plimsoll_jsonl::JsonLines;
use plimsoll_kit::View;
use plimsoll_storage::{RocksScratch, Snapshot};
use tokio::task::spawn_blocking;

use crate::config::{Config, SinkChoice};
use crate::remote::{Gate, PausedJob};

pub struct ReadOnlyStore {
    entries: MemoryStore,
    state_dir: PathBuf,
}

pub struct ReadOnlySink {
    info: SinkInfo,
    /// Only those start over after a restore.
    is_remote: bool,
    rows: Option<Rows>,
    pub held: Option<BatchId>,
    /// What it answers output with. With none, it takes all and keeps nothing.
    pub refusal: Option<Error>,
}

/// Where the rows of the batch held are.
enum Rows {
    Mirror(Box<Snapshot>),
    Jsonl(PathBuf, BatchId),
    Remote(View, Option<PausedJob>),
}

/// What the state folder holds at one moment.
struct Saved {
    snapshot: Option<Snapshot>,
    stored: Vec<(String, Vec<u8>)>,
}

impl Saved {
    fn read(config: &Config) -> Result<Self> {
        let snapshot =
            Snapshot::exists(&config.state_dir).then(|| Snapshot::open(&config.state_dir)).transpose()?;
        let stored = snapshot.iter().map(Snapshot::stored).next().transpose()?.unwrap_or_default();
        Ok(Self { snapshot, stored: stored.into_iter().collect() })
    }

    fn newest(&self) -> Option<BatchId> {
        let saved =
            self.stored.iter().filter_map(|(key, value)| plimsoll_engine::run::saved_progress(key, value));
        saved.map(|(batch, _)| batch).max_by_key(|batch| batch.number)
    }

    fn job(&self) -> Option<u64> {
        self.stored.iter().find_map(|(key, value)| plimsoll_engine::run::saved_job(key, value))
    }
}

/// The job's id, if it has one yet.
pub fn job_id(config: &Config) -> Result<Option<u64>> {
    Saved::read(config).map(|saved| saved.job())
}

/// It works while the job runs.
pub async fn open(config: &Config) -> Result<(ReadOnlyStore, ReadOnlySink)> {
    let was_running = is_running(config);
    let pause = match &config.sink {
        SinkChoice::Remote(_) if Snapshot::exists(&config.state_dir) => {
            Some(Gate::open(&config.state_dir)?.pause().await?)
        }
        _ => None,
    };
    let saved = Saved::read(config)?;
    let newest = saved.newest();
    let job = saved.job();
    let Saved { snapshot, stored } = saved;
    let mut entries = MemoryStore::default();
    let mut write = StoreWrite::default();
    write.entries = stored.into_iter().map(|(key, value)| (key, Some(value))).collect();
    entries.write(write).await?;
    let local = |kind, read_back| SinkInfo::new(kind, Guarantee::Atomic).reads_back(read_back);
    let (info, held, rows) = match &config.sink {
        SinkChoice::Mirror => {
            let held = snapshot.iter().map(Snapshot::batch).next().transpose()?.flatten();
            (local("mirror", ReadBack::Rows), held, snapshot.map(Box::new).map(Rows::Mirror))
        }
        SinkChoice::Jsonl(path) => {
            // A running job's changelog may by now be past every checkpoint that the snapshot has.
            let is_ahead = |last: &BatchId| {
                newest.is_some_and(|newest| last.job == newest.job && last.number > newest.number)
                    && (was_running || is_running(config))
            };
            let held = JsonLines::last_batch(path)?
                .and_then(|last| if is_ahead(&last) { newest } else { Some(last) });
            (local("jsonl", ReadBack::Log), held, held.map(|held| Rows::Jsonl(path.clone(), held)))
        }
        SinkChoice::Remote(remote) => {
            let destination = remote.destination()?;
            let mut info = destination.sink().info();
            // It must not be sent the batches that the real one has yet to commit.
            info.guarantee = Guarantee::Atomic;
            let view = match job {
                Some(job) => Some(destination.view(job).await?),
                None => None,
            };
            let held = view.as_ref().and_then(|view| view.batch);
            let pause = pause.filter(|_| view.as_ref().is_some_and(|view| !view.is_snapshot));
            (info, held, view.map(|view| Rows::Remote(view, pause)))
        }
    };
    let sink = ReadOnlySink {
        info,
        is_remote: matches!(config.sink, SinkChoice::Remote(_)),
        rows,
        held,
        refusal: None,
    };
    Ok((ReadOnlyStore { entries, state_dir: config.state_dir.clone() }, sink))
}

fn is_running(config: &Config) -> bool {
    plimsoll_storage::StateFolder::is_locked(&config.state_dir)
}

impl Store for ReadOnlyStore {
    async fn claim(&mut self) -> Result<u64> {
        self.entries.claim().await
    }

    async fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        self.entries.get(key).await
    }

    async fn keys(&mut self, prefix: &str) -> Result<Vec<String>> {
        self.entries.keys(prefix).await
    }

    async fn write(&mut self, write: StoreWrite) -> Result<()> {
        self.entries.write(write).await
    }

    fn scratch(&mut self) -> Result<Box<dyn Scratch>> {
        Ok(Box::new(RocksScratch::new(&self.state_dir)?))
    }
}

impl ReadOnlySink {
    /// Makes it read back nothing, which takes no time.
    pub fn forget_rows(&mut self) {
        self.rows = None;
    }
}

impl Sink for ReadOnlySink {
    fn info(&self) -> SinkInfo {
        self.info.clone()
    }

    async fn open(&mut self, run: &Run) -> Result<Option<BatchId>> {
        Ok(self.held.filter(|held| !(self.is_remote && run.may_start_over(*held))))
    }

    async fn read_back(&mut self, holdings: Holdings) -> Result<Holdings> {
        let read = match self.rows.take() {
            Some(Rows::Mirror(snapshot)) => spawn_blocking(move || snapshot.read_back(holdings)),
            Some(Rows::Jsonl(path, held)) => {
                spawn_blocking(move || JsonLines::read_back_to(&path, held, holdings))
            }
            Some(Rows::Remote(view, _pause)) => {
                // A view is read once. After an outage the run would try again, and find every row missing.
                return view.read_back(holdings).await.map_err(|error| match error.kind() {
                    ErrorKind::Outage => Error::new(ErrorKind::Sink, error.cause()).with_remedy(
                        error
                            .structured_remedy()
                            .cloned()
                            .unwrap_or("verify again once the sink is back".into()),
                    ),
                    _ => error,
                });
            }
            None => return Ok(holdings),
        };
        read.await.map_err(|why| Error::new(ErrorKind::Sink, why))?
    }

    async fn write(&mut self, _: &Part) -> Result<()> {
        self.refusal.clone().map_or(Ok(()), Err)
    }

    async fn commit(&mut self, _: &Commit) -> Result<()> {
        self.refusal.clone().map_or(Ok(()), Err)
    }
}
