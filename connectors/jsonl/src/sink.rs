//! The sink port over a changelog file. One thread of its own encodes and another writes, beside the job.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use plimsoll_engine::{
    BatchId, Commit, Error, ErrorKind, Guarantee, Holdings, Part, ReadBack, Result, Run, Sink, SinkInfo,
    Table,
};
use tokio::sync::{mpsc, oneshot};

use crate::file::Changelog;
use crate::lines::Lines;

const PARTS_AHEAD: usize = 2;
/// The job waits for a larger part to be written, so that large rows do not pile up.
const AHEAD_MAX_BYTES: usize = 8 << 20;
const PIECES_AHEAD: usize = 2;

/// A sink that appends to a JSON Lines file.
#[derive(Debug)]
pub struct JsonLines {
    /// Each goes through both threads in order, so one that was dropped cannot overtake a later `open`.
    steps: mpsc::Sender<Step>,
}

enum Step {
    Begin(Run),
    Resume(Vec<Arc<Table>>),
    Encode(Part),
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
        let (steps, to_encode) = mpsc::channel(PARTS_AHEAD);
        let (calls, to_call) = std::sync::mpsc::sync_channel::<Call>(PIECES_AHEAD);
        let path: PathBuf = path.into();
        // If the other thread is gone, so is the reply that the next commit waits for.
        std::thread::spawn(move || encode(to_encode, |call| drop(calls.send(call))));
        std::thread::spawn(move || {
            let mut slot = Slot::default();
            to_call.into_iter().for_each(|work| work(&path, &mut slot));
        });
        Self { steps }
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

    async fn send(&self, step: Step) -> Result<()> {
        self.steps.send(step).await.map_err(|_| lost())
    }

    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path, &mut Slot) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.send(Step::Call(Box::new(move |path, slot| drop(reply.send(work(path, slot)))))).await?;
        answer.await.map_err(|_| lost())?
    }
}

/// Turns each part into calls that write its lines.
fn encode(mut steps: mpsc::Receiver<Step>, pass: impl Fn(Call)) {
    let write = |piece: Result<Vec<u8>>| pass(Box::new(|_, slot| slot.write(piece)));
    let mut lines = None;
    while let Some(step) = steps.blocking_recv() {
        match step {
            Step::Begin(run) => lines = Some(Lines::new(run)),
            Step::Resume(tables) => lines.iter_mut().for_each(|lines| lines.resume(&tables)),
            Step::Encode(part) => {
                let lines = lines.as_mut().ok_or_else(not_open);
                if let Err(error) = lines.and_then(|lines| lines.write(&part, |piece| write(Ok(piece)))) {
                    write(Err(error));
                }
            }
            Step::Call(call) => pass(call),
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
        self.send(Step::Begin(run.clone())).await?;
        self.call(|path, slot| {
            slot.close()?;
            Ok(slot.changelog.insert(Changelog::open(path, run)?).held())
        })
        .await
    }

    async fn resume(&mut self, tables: &[Arc<Table>]) -> Result<()> {
        self.send(Step::Resume(tables.to_vec())).await?;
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
        self.send(Step::Encode(part.clone())).await?;
        if part.size_bytes() > AHEAD_MAX_BYTES { self.call(|_, _| Ok(())).await } else { Ok(()) }
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        let commit = commit.clone();
        self.call(move |_, slot| slot.changelog()?.commit(&commit)).await
    }

    async fn close(&mut self) -> Result<()> {
        self.call(|_, slot| slot.close()).await
    }
}
