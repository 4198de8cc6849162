//! Keeps a backend's work off the job's task. Each run has a worker of its own, which ends with its first error.

use std::fmt;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::Shared;
use plimsoll_engine::{
    BatchId, Commit, Committing, Error, ErrorKind, Holdings, Part, Result, Run, Sink, SinkInfo, Table,
    TableName,
};
use tokio::sync::{mpsc, oneshot};

use super::session::Session;
use super::{Backend, outage, refusal, with_some_remedy};
use crate::Routes;

const CALLS_AHEAD: usize = 2;
/// The job waits for a larger part to be written, so that large rows do not pile up.
const AHEAD_MAX_BYTES: usize = 8 << 20;

/// The [`Sink`] over a [`Backend`]. An error in a `write` may come out of a later one, or out of the `commit`.
pub struct LayeredSink<B: Backend> {
    config: Arc<B::Config>,
    routes: Routes,
    info: SinkInfo,
    worker: Option<Worker>,
    /// To be passed on with the next call.
    waived: Option<Vec<TableName>>,
}

/// Dropping it ends the work.
struct Worker {
    calls: mpsc::Sender<Call>,
    close: oneshot::Sender<()>,
    ended: Shared<oneshot::Receiver<Result<()>>>,
}

/// A reply that is dropped means that the worker has ended.
type Reply<T = ()> = oneshot::Sender<T>;

enum Call {
    Open(Reply<Option<BatchId>>),
    Resume(Vec<Arc<Table>>, Reply),
    ReadBack(Holdings, Reply<Holdings>),
    Waive(Vec<TableName>),
    Write(Part, Option<Reply>),
    Commit(Commit, Reply),
    Probe(Reply),
}

impl<B: Backend> LayeredSink<B> {
    /// A sink that opens a backend with `config` for each run.
    pub fn new(config: Arc<B::Config>, routes: Routes, info: SinkInfo) -> Self {
        Self { config, routes, info, worker: None, waived: None }
    }

    async fn send(&mut self, call: Call) -> Result<()> {
        for call in self.waived.take().map(Call::Waive).into_iter().chain([call]) {
            if self.worker()?.calls.send(call).await.is_err() {
                return Err(self.worker()?.failure().await);
            }
        }
        Ok(())
    }

    /// Queues a call, and returns its answer.
    async fn begin<T, Make: FnOnce(Reply<T>) -> Call>(
        &mut self,
        call: Make,
    ) -> Result<impl Future<Output = Result<T>> + use<B, T, Make>> {
        let (reply, answer) = oneshot::channel();
        self.send(call(reply)).await?;
        let failure = self.worker()?.failure();
        Ok(async {
            match answer.await {
                Ok(answer) => Ok(answer),
                Err(_) => Err(failure.await),
            }
        })
    }

    async fn ask<T>(&mut self, call: impl FnOnce(Reply<T>) -> Call) -> Result<T> {
        self.begin(call).await?.await
    }

    fn worker(&self) -> Result<&Worker> {
        let not_open = || outage(format!("the {} sink is not open", self.info.kind));
        self.worker.as_ref().ok_or_else(not_open)
    }
}

impl Worker {
    /// Why it has ended.
    fn failure(&self) -> impl Future<Output = Error> + use<> {
        self.ended.clone().map(|ended| {
            let error = ended.ok().and_then(Result::err);
            error.unwrap_or_else(|| refusal("the sink's worker has ended"))
        })
    }
}

/// Serves calls until there is an error, or until it is closed or dropped. Either cuts short the call under way.
async fn work<B: Backend>(
    config: Arc<B::Config>,
    (run, routes): (Run, Routes),
    mut calls: mpsc::Receiver<Call>,
    mut close: oneshot::Receiver<()>,
) -> Result<()> {
    let (backend, contents) = tokio::select! {
        biased;
        _ = &mut close => return Ok(()),
        opened = B::open(&config, &run) => opened?,
    };
    let mut session = Session::new(backend, contents, run, routes);
    let ending = tokio::select! {
        biased;
        closed = &mut close => Ok(closed.is_ok()),
        served = serve(&mut session, &mut calls) => served.map(|()| false),
    };
    match ending {
        Ok(is_closed) if is_closed || close.try_recv().is_ok() => session.backend.close().await,
        Ok(_) => Ok(()),
        Err(error) => Err(session.backend.fail(error).await),
    }
}

async fn serve<B: Backend>(session: &mut Session<B>, calls: &mut mpsc::Receiver<Call>) -> Result<()> {
    // A caller that was dropped takes no reply.
    fn answer<T>(reply: Reply<T>, answer: T) {
        drop(reply.send(answer));
    }
    // A backend that blocks never yields, so nothing else would keep it from the calls that are left.
    while let Some(call) = calls.recv().await.filter(|_| !calls.is_closed()) {
        match call {
            Call::Open(reply) => {
                session.start_over_if_due().await?;
                answer(reply, session.planner.held());
            }
            Call::Resume(tables, reply) => answer(reply, session.backend.resume(&tables).await?),
            Call::ReadBack(holdings, reply) => {
                session.planner.begin_repair(&holdings);
                answer(reply, session.backend.read_back(holdings).await?);
            }
            Call::Waive(tables) => {
                session.backend.waive(&tables);
                session.planner.waive(tables);
            }
            Call::Write(part, reply) => {
                session.write(&part).await?;
                reply.into_iter().for_each(|reply| answer(reply, ()));
            }
            Call::Commit(commit, reply) => answer(reply, session.commit(&commit).await?),
            Call::Probe(reply) => answer(reply, session.probe().await?),
        }
    }
    Ok(())
}

impl<B: Backend> Sink for LayeredSink<B> {
    fn info(&self) -> SinkInfo {
        self.info.clone()
    }

    async fn open(&mut self, run: &Run) -> Result<Option<BatchId>> {
        let (calls, to_serve) = mpsc::channel(CALLS_AHEAD);
        let (close, closed) = oneshot::channel();
        let (end, ended) = oneshot::channel();
        self.worker = Some(Worker { calls, close, ended: ended.shared() });
        self.waived = None;
        let work = work::<B>(Arc::clone(&self.config), (run.clone(), self.routes.clone()), to_serve, closed);
        B::spawn(Box::pin(async { drop(end.send(work.await.map_err(with_some_remedy))) }))?;
        self.ask(Call::Open).await
    }

    async fn resume(&mut self, tables: &[Arc<Table>]) -> Result<()> {
        self.ask(|reply| Call::Resume(tables.to_vec(), reply)).await
    }

    async fn read_back(&mut self, holdings: Holdings) -> Result<Holdings> {
        self.ask(|reply| Call::ReadBack(holdings, reply)).await
    }

    fn waive(&mut self, tables: &[TableName]) {
        self.waived = Some(tables.to_vec());
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        match part.size_bytes() > AHEAD_MAX_BYTES {
            true => self.ask(|reply| Call::Write(part.clone(), Some(reply))).await,
            false => self.send(Call::Write(part.clone(), None)).await,
        }
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        self.ask(|reply| Call::Commit(commit.clone(), reply)).await
    }

    async fn begin_commit(&mut self, commit: &Commit) -> Result<Option<Committing>> {
        let commit = commit.clone();
        Ok(Some(Box::pin(self.begin(|reply| Call::Commit(commit, reply)).await?)))
    }

    async fn probe(&mut self) -> Result<()> {
        self.ask(Call::Probe).await
    }

    /// An outage does not keep the job from stopping.
    async fn close(&mut self) -> Result<()> {
        let Some(Worker { calls, close, ended }) = self.worker.take() else { return Ok(()) };
        // Its error has been reported.
        if ended.peek().is_some() {
            return Ok(());
        }
        let _ = close.send(());
        drop(calls);
        match ended.await {
            Ok(Err(error)) if error.kind() == ErrorKind::Sink => Err(error),
            _ => Ok(()),
        }
    }
}

impl<B: Backend> fmt::Debug for LayeredSink<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LayeredSink").field("info", &self.info).finish_non_exhaustive()
    }
}
