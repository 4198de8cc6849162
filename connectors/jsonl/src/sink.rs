//! The sink port over a changelog file. One thread of its own encodes and another writes, beside the job.

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use plimsoll_engine::{
    BatchId, Commit, Committing, Error, ErrorKind, Guarantee, Holdings, Part, ReadBack, Result, Run, Sink,
    SinkInfo, Table,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::file::Changelog;
use crate::lines::Lines;

/// So much of the parts may wait to be encoded and written, or one that is larger. It keeps the encoder busy through a commit.
const AHEAD_BYTES: usize = 4 << 20;
/// A very large row is encoded a piece at a time.
const PIECES_AHEAD: usize = 16;

/// A sink that appends to a JSON Lines file.
#[derive(Debug)]
pub struct JsonLines {
    /// Each goes through both threads in order, so one that was dropped cannot overtake a later `open`.
    requests: mpsc::Sender<Request>,
    room: Arc<Semaphore>,
}

enum Request {
    Begin(Run),
    Resume(Vec<Arc<Table>>),
    Encode(Part, OwnedSemaphorePermit),
    Call(Call),
}

type Call = Box<dyn FnOnce(&Path, &mut Slot) + Send>;

#[derive(Default)]
struct Slot {
    changelog: Option<Changelog>,
    /// What a write failed with. Nobody waits for a write, so the commit reports it.
    failure: Option<Error>,
}

impl Slot {
    fn changelog(&mut self) -> Result<&mut Changelog> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.changelog.as_mut().ok_or_else(not_open)
    }

    fn write(&mut self, lines: Result<Vec<u8>>) {
        self.failure = self.changelog().and_then(|changelog| changelog.write(&lines?)).err();
    }

    fn close(&mut self) -> Result<()> {
        std::mem::take(self).changelog.map_or(Ok(()), Changelog::close)
    }
}

impl JsonLines {
    /// A sink for the file at `path`, which is made when the job starts if it is not there.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let (requests, to_encode) = mpsc::channel();
        let (calls, to_call) = mpsc::sync_channel::<Call>(PIECES_AHEAD);
        let path: PathBuf = path.into();
        // If the other thread is gone, so is the reply that the next commit waits for.
        std::thread::spawn(move || encode(to_encode, |call| drop(calls.send(call))));
        std::thread::spawn(move || {
            let mut slot = Slot::default();
            to_call.into_iter().for_each(|work| work(&path, &mut slot));
        });
        Self { requests, room: Arc::new(Semaphore::new(AHEAD_BYTES)) }
    }

    /// The last batch in the file at `path`, if any. It fails as a job's start would on a file that is not a sound
    /// changelog, but locks and changes nothing.
    #[doc(hidden)]
    pub fn last_batch(path: &Path) -> Result<Option<BatchId>> {
        crate::file::last_batch(path)
    }

    /// Tells `holdings` which rows the file at `path` leaves as of `batch`. It locks and changes nothing.
    #[doc(hidden)]
    pub fn read_back_to(path: &Path, batch: BatchId, holdings: Holdings) -> Result<Holdings> {
        crate::read_back::read_back(path, batch, holdings)
    }

    /// If it fails, so do the writes that follow it.
    fn queue_commit(&self, commit: &Commit) -> Committing {
        let commit = commit.clone();
        Box::pin(self.call(move |_, slot| {
            slot.changelog()?.commit(&commit).inspect_err(|error| slot.failure = Some(error.clone()))
        }))
    }

    fn send(&self, request: Request) -> Result<()> {
        self.requests.send(request).map_err(|_| lost())
    }

    /// Queues `work` for the writer's thread at once, and returns its outcome.
    fn call<T: Send + 'static, Work: FnOnce(&Path, &mut Slot) -> Result<T> + Send + 'static>(
        &self,
        work: Work,
    ) -> impl Future<Output = Result<T>> + use<T, Work> {
        let (reply, answer) = oneshot::channel();
        let sent = self.send(Request::Call(Box::new(move |path, slot| drop(reply.send(work(path, slot))))));
        async { sent.and(answer.await.map_err(|_| lost())?) }
    }
}

/// Turns each part into calls that write its lines.
fn encode(requests: mpsc::Receiver<Request>, pass: impl Fn(Call)) {
    let write = |piece: Result<Vec<u8>>| pass(Box::new(|_, slot| slot.write(piece)));
    let mut lines = None;
    for request in requests {
        match request {
            Request::Begin(run) => lines = Some(Lines::new(run)),
            Request::Resume(tables) => lines.iter_mut().for_each(|lines| lines.resume(&tables)),
            Request::Encode(part, room) => {
                let lines = lines.as_mut().ok_or_else(not_open);
                if let Err(error) = lines.and_then(|lines| lines.write(&part, |piece| write(Ok(piece)))) {
                    write(Err(error));
                }
                pass(Box::new(|_, _| drop(room)));
            }
            Request::Call(call) => pass(call),
        }
    }
}

fn not_open() -> Error {
    Error::new(ErrorKind::Sink, "the changelog is not open")
}

fn lost() -> Error {
    Error::new(ErrorKind::Sink, "the changelog's thread has ended")
}

impl Sink for JsonLines {
    fn info(&self) -> SinkInfo {
        SinkInfo::new("jsonl", Guarantee::Atomic).reads_back(ReadBack::Log)
    }

    async fn open(&mut self, run: &Run) -> Result<Option<BatchId>> {
        let run = run.clone();
        self.send(Request::Begin(run.clone()))?;
        self.call(|path, slot| {
            slot.close()?;
            Ok(slot.changelog.insert(Changelog::open(path, run)?).held())
        })
        .await
    }

    async fn resume(&mut self, tables: &[Arc<Table>]) -> Result<()> {
        self.send(Request::Resume(tables.to_vec()))?;
        self.call(|_, slot| slot.changelog()?.accept()).await
    }

    async fn read_back(&mut self, holdings: Holdings) -> Result<Holdings> {
        self.call(|path, slot| match slot.changelog()?.held() {
            Some(batch) => Self::read_back_to(path, batch, holdings),
            None => Ok(holdings),
        })
        .await
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        let room = Arc::clone(&self.room).acquire_many_owned(part.size_bytes().min(AHEAD_BYTES) as u32);
        self.send(Request::Encode(part.clone(), room.await.map_err(|_| lost())?))?;
        // The job must not fetch another very large row meanwhile.
        if part.size_bytes() > 2 * AHEAD_BYTES { self.call(|_, _| Ok(())).await } else { Ok(()) }
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        self.queue_commit(commit).await
    }

    async fn begin_commit(&mut self, commit: &Commit) -> Result<Option<Committing>> {
        Ok(Some(self.queue_commit(commit)))
    }

    async fn close(&mut self) -> Result<()> {
        self.call(|_, slot| slot.close()).await
    }
}
