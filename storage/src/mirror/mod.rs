//! The mirror: a copy of the captured tables in the state folder's own database.

mod overlay;
mod records;
mod snapshot;
mod writer;

use std::sync::{Arc, mpsc};

use plimsoll_engine::{
    BatchId, Commit, Committing, Error, ErrorKind, Guarantee, Holdings, Part, ReadBack, Result, Run, Sink,
    SinkInfo,
};
pub(crate) use records::Head;
pub use snapshot::Snapshot;
use tokio::sync::oneshot;

use self::writer::Writer;
use crate::db::Db;

/// The default sink. A batch of any size and its checkpoint are committed as one. [`Snapshot`] reads it.
///
/// A clone is the same mirror, for a later job to take over.
#[derive(Clone)]
pub struct Mirror {
    db: Arc<Db>,
    run: Option<Run>,
    /// One thread does all the work. The allocator keeps what each thread has freed, so a pool would multiply that.
    calls: mpsc::Sender<Call>,
}

type Call = Box<dyn FnOnce(&mut ThreadState) + Send>;

#[derive(Default)]
struct ThreadState {
    /// That of the newest run to open the mirror.
    epoch: u64,
    writer: Option<Writer>,
}

impl std::fmt::Debug for Mirror {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Mirror").field("folder", &self.db.reader.folder).finish_non_exhaustive()
    }
}

impl Mirror {
    pub(crate) fn new(db: Arc<Db>) -> Self {
        let (calls, receiver) = mpsc::channel::<Call>();
        std::thread::spawn(move || {
            let mut state = ThreadState::default();
            receiver.into_iter().for_each(|work| work(&mut state));
        });
        Self { db, run: None, calls }
    }

    /// Queues `work` for the mirror's thread, which runs it unless a later run has opened the mirror. Returns its outcome.
    fn call<T: Send + 'static, Work>(&self, work: Work) -> impl Future<Output = Result<T>> + use<T, Work>
    where
        Work: FnOnce(&Db, &mut Option<Writer>) -> Result<T> + Send + 'static,
    {
        let run = self.run.clone().ok_or_else(not_open);
        let db = Arc::clone(&self.db);
        let (reply, answer) = oneshot::channel();
        drop(self.calls.send(Box::new(move |state| {
            let outcome = run.and_then(|run| {
                run.check_epoch(state.epoch)?;
                state.epoch = run.epoch();
                // Half of a part or a commit must never be built on.
                work(&db, &mut state.writer).inspect_err(|_| state.writer = None)
            });
            // Whoever has the answer may close the database and open it again.
            drop(db);
            drop(reply.send(outcome));
        })));
        async { answer.await.map_err(|_| Error::new(ErrorKind::Sink, "the mirror's thread has ended"))? }
    }

    fn queue_commit(&self, commit: &Commit) -> Committing {
        let commit = commit.clone();
        Box::pin(self.call(move |db, writer| writer.as_mut().ok_or_else(not_open)?.commit(db, &commit)))
    }
}

fn not_open() -> Error {
    Error::new(ErrorKind::Sink, "the mirror is not open")
}

impl Sink for Mirror {
    fn info(&self) -> SinkInfo {
        SinkInfo::new("mirror", Guarantee::Atomic).reads_back(ReadBack::Rows)
    }

    /// The store's new epoch has fenced the mirror too, since they commit under one lock.
    async fn open(&mut self, run: &Run) -> Result<Option<BatchId>> {
        self.run = Some(run.clone());
        self.call(|db, writer| Ok(writer.insert(Writer::open(db)?).held())).await
    }

    async fn read_back(&mut self, holdings: Holdings) -> Result<Holdings> {
        self.call(move |db, _| Snapshot::open(&db.reader.folder)?.read_back(holdings)).await
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        let part = part.clone();
        self.call(move |db, writer| writer.as_mut().ok_or_else(not_open)?.write(db, &part)).await
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        self.queue_commit(commit).await
    }

    /// A commit that fails drops the writer, so no part that is queued behind it is applied.
    async fn begin_commit(&mut self, commit: &Commit) -> Result<Option<Committing>> {
        Ok(Some(self.queue_commit(commit)))
    }

    /// Waits for any call that was dropped, since that keeps the database open.
    async fn close(&mut self) -> Result<()> {
        drop(self.call(|_, writer| Ok(writer.take())).await);
        Ok(())
    }
}
