//! Hands the job's calls to a thread, since the client blocks and encoding is heavy.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use plimsoll_engine::{
    BatchId, Commit, Error, ErrorKind, Guarantee, Holdings, Part, ReadBack, Result, Run, Sink, SinkInfo,
};
use tokio::sync::{mpsc, oneshot};

use crate::client::BATCH_BYTES;
use crate::session::Session;
use crate::settings::Settings;

/// The job can pass nothing on while it waits for a commit, and so for these. With many, the source would stand still.
const QUEUED_PARTS: usize = 2;

enum Call {
    ReadBack(Holdings, oneshot::Sender<Holdings>),
    Write(Part),
    Commit(Commit),
    Probe,
    Close,
}

/// Writes one job's batches to Kafka.
pub struct KafkaSink {
    settings: Arc<Settings>,
    batch_bytes: Arc<AtomicUsize>,
    worker: Option<Worker>,
}

/// Its thread answers each call but a write or a read with the batch held, and ends with its first error.
struct Worker {
    calls: mpsc::Sender<Call>,
    answers: mpsc::UnboundedReceiver<Result<Option<BatchId>>>,
}

impl Worker {
    async fn answer(&mut self) -> Result<Option<BatchId>> {
        self.answers.recv().await.unwrap_or_else(|| Err(ended()))
    }

    async fn ask(&mut self, call: Call) -> Result<()> {
        // If the thread has ended, its last answer says why.
        drop(self.calls.send(call).await);
        self.answer().await.map(drop)
    }
}

impl KafkaSink {
    pub(crate) fn new(settings: Arc<Settings>) -> Self {
        Self { settings, batch_bytes: Arc::new(AtomicUsize::new(BATCH_BYTES)), worker: None }
    }

    fn worker(&mut self) -> Result<&mut Worker> {
        self.worker.as_mut().ok_or_else(|| Error::new(ErrorKind::Sink, "the Kafka sink is not open"))
    }
}

impl Sink for KafkaSink {
    fn info(&self) -> SinkInfo {
        // Each transaction ends with a flush and several round trips, during which nothing is sent.
        SinkInfo::new("kafka", Guarantee::ExactlyOnce).large_batches().reads_back(ReadBack::Log)
    }

    async fn open(&mut self, run: &Run) -> Result<Option<BatchId>> {
        let ((calls, mut incoming), (outgoing, answers)) =
            (mpsc::channel(QUEUED_PARTS), mpsc::unbounded_channel());
        let (settings, run, batch_bytes) =
            (Arc::clone(&self.settings), run.clone(), Arc::clone(&self.batch_bytes));
        let worker = self.worker.insert(Worker { calls, answers });
        spawn(move || {
            let mut session = match Session::open(&settings, run, batch_bytes) {
                Ok(session) => session,
                Err(error) => return drop(outgoing.send(Err(error))),
            };
            let last = serve(&mut session, &mut incoming, &outgoing).map_err(|error| session.fail(error));
            session.close();
            // The process may end at once, and OpenSSL's exit handler would pull the ground from under the clients' threads.
            if settings.has_tls {
                drop(session);
            }
            drop(incoming);
            drop(outgoing.send(last.map(|()| None)));
        })?;
        worker.answer().await
    }

    async fn read_back(&mut self, holdings: Holdings) -> Result<Holdings> {
        let (worker, (sender, receiver)) = (self.worker()?, oneshot::channel());
        drop(worker.calls.send(Call::ReadBack(holdings, sender)).await);
        match receiver.await {
            Ok(holdings) => Ok(holdings),
            Err(_) => worker.answer().await.and(Err(ended())),
        }
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        let worker = self.worker()?;
        match worker.calls.send(Call::Write(part.clone())).await {
            Ok(()) => Ok(()),
            Err(_) => worker.answer().await.and(Err(ended())),
        }
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        self.worker()?.ask(Call::Commit(commit.clone())).await
    }

    async fn probe(&mut self) -> Result<()> {
        self.worker()?.ask(Call::Probe).await
    }

    async fn close(&mut self) -> Result<()> {
        if let Some(mut worker) = self.worker.take() {
            drop(worker.calls.send(Call::Close).await);
            // The answer to a call that was dropped may come first.
            drop(worker.calls);
            while let Some(answer) = worker.answers.recv().await {
                match answer {
                    Ok(Some(_)) => {}
                    Err(error) if error.kind() == ErrorKind::Sink => return Err(error),
                    _ => break,
                }
            }
        }
        Ok(())
    }
}

fn serve(
    session: &mut Session,
    calls: &mut mpsc::Receiver<Call>,
    answers: &mpsc::UnboundedSender<Result<Option<BatchId>>>,
) -> Result<()> {
    drop(answers.send(Ok(session.held())));
    while let Some(call) = calls.blocking_recv().filter(|_| !answers.is_closed()) {
        match call {
            Call::ReadBack(holdings, sender) => {
                let holdings = session.read_back(holdings, &|| sender.is_closed())?;
                drop(sender.send(holdings));
                continue;
            }
            Call::Write(part) => {
                session.write(&part)?;
                continue;
            }
            Call::Commit(commit) => session.commit(&commit)?,
            Call::Probe => session.probe()?,
            // A run with nothing to commit would otherwise end as if all were well.
            Call::Close => return session.check_none_lost().and_then(|()| session.forget_timeout()),
        }
        drop(answers.send(Ok(session.held())));
    }
    Ok(())
}

/// A runtime would wait for a blocking task of its own as it shuts down.
pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    let spawned = std::thread::Builder::new().name("kafka".to_owned()).spawn(work);
    spawned
        .map(drop)
        .map_err(|why| Error::new(ErrorKind::Outage, format!("cannot start a thread for Kafka: {why}")))
}

pub(crate) fn ended() -> Error {
    Error::new(ErrorKind::Sink, "the Kafka sink's thread has ended")
}

impl fmt::Debug for KafkaSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaSink").field("address", &self.settings.address).finish_non_exhaustive()
    }
}
