//! Keeps a backend's work off the job's task. Each run has a worker of its own, which ends with its first error.

use std::fmt;
use std::sync::Arc;

use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryFutureExt};
use plimsoll_engine::{
    BatchId, Commit, Committing, ErrorKind, Holdings, Part, Result, Run, Sink, SinkInfo, Table, TableName,
};
use tokio::sync::{mpsc, oneshot};

use super::session::Session;
use super::{Backend, outage, refusal, with_some_remedy};
use crate::Routes;

const CALLS_AHEAD: usize = 2;
/// A `write` returns once it is queued, but for a larger part it waits until that is applied, so large rows do not pile up.
const AHEAD_MAX_BYTES: usize = 8 << 20;

/// The [`Sink`] over a [`Backend`]. An error in a `write` may come out of a later one, or out of the `commit`.
pub struct LayeredSink<B: Backend> {
    config: Arc<B::Config>,
    routes: Routes,
    info: SinkInfo,
    worker: Option<Worker<B>>,
    /// The tables whose errors are to be ignored. `waive` cannot wait for the queue, so this goes with the next call.
    waived: Option<Vec<TableName>>,
}

/// Dropping it ends the work.
struct Worker<B> {
    calls: mpsc::Sender<Call<B>>,
    close: oneshot::Sender<()>,
    ended: Shared<oneshot::Receiver<Result<()>>>,
}

/// Work on the session, which sends its own answer. If it is dropped without one, the worker has ended.
type Call<B> = Box<dyn FnOnce(&mut Session<B>) -> BoxFuture<'_, Result<()>> + Send>;

impl<B: Backend> LayeredSink<B> {
    /// A sink that opens a backend with `config` for each run.
    pub fn new(config: Arc<B::Config>, routes: Routes, info: SinkInfo) -> Self {
        Self { config, routes, info, worker: None, waived: None }
    }

    /// Waits for room in the queue, and adds the call. The returned future gives its answer, or the error that ended the worker.
    async fn queue<T: Send + 'static>(
        &mut self,
        call: impl FnOnce(&mut Session<B>) -> BoxFuture<'_, Result<T>> + Send + 'static,
    ) -> Result<BoxFuture<'static, Result<T>>> {
        let not_open = || outage(format!("the {} sink is not open", self.info.kind));
        let Worker { calls, ended, .. } = self.worker.as_ref().ok_or_else(not_open)?;
        let failure = ended.clone().map(|ended| {
            ended.ok().and_then(Result::err).unwrap_or_else(|| refusal("the sink's worker has ended"))
        });
        let waived = self.waived.take();
        let (reply, answer) = oneshot::channel();
        let call: Call<B> = Box::new(move |session| {
            waived.into_iter().for_each(|tables| session.waive(tables));
            // A caller that has stopped waiting takes no reply.
            call(session).map_ok(|answer| drop(reply.send(answer))).boxed()
        });
        if calls.send(call).await.is_err() {
            return Err(failure.await);
        }
        Ok(answer.or_else(|_| failure.map(Err)).boxed())
    }
}

/// Runs calls in order, until one fails or the `Worker` is closed or dropped. Closing or dropping cancels the current call.
async fn work<B: Backend>(
    config: Arc<B::Config>,
    (run, routes): (Run, Routes),
    mut calls: mpsc::Receiver<Call<B>>,
    mut close: oneshot::Receiver<()>,
) -> Result<()> {
    let (backend, contents) = tokio::select! {
        biased;
        _ = &mut close => return Ok(()),
        opened = B::open(&config, &run) => opened?,
    };
    let mut session = Session::new(backend, contents, run, routes);
    let serve = async {
        // A blocking backend never yields to the `select!`, so check here that the queued calls are still wanted.
        while let Some(call) = calls.recv().await.filter(|_| !calls.is_closed()) {
            call(&mut session).await?;
        }
        Ok(false)
    };
    let ending = tokio::select! {
        biased;
        closed = &mut close => Ok(closed.is_ok()),
        served = serve => served,
    };
    match ending {
        Ok(is_closed) if is_closed || close.try_recv().is_ok() => session.backend.close().await,
        Ok(_) => Ok(()),
        Err(error) => Err(session.backend.fail(error).await),
    }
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
        self.queue(|session| session.open().boxed()).await?.await
    }

    async fn resume(&mut self, tables: &[Arc<Table>]) -> Result<()> {
        let tables = tables.to_vec();
        self.queue(|session| async move { session.backend.resume(&tables).await }.boxed()).await?.await
    }

    async fn read_back(&mut self, holdings: Holdings) -> Result<Holdings> {
        self.queue(|session| session.read_back(holdings).boxed()).await?.await
    }

    fn waive(&mut self, tables: &[TableName]) {
        self.waived = Some(tables.to_vec());
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        let queued = part.clone();
        let written = self.queue(|session| session.write(queued).boxed()).await?;
        if part.size_bytes() > AHEAD_MAX_BYTES { written.await } else { Ok(()) }
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        let commit = commit.clone();
        self.queue(|session| session.commit(commit).boxed()).await?.await
    }

    async fn begin_commit(&mut self, commit: &Commit) -> Result<Option<Committing>> {
        let commit = commit.clone();
        self.queue(|session| session.commit(commit).boxed()).await.map(Some)
    }

    async fn probe(&mut self) -> Result<()> {
        self.queue(|session| session.probe().boxed()).await?.await
    }

    /// An outage does not keep the job from stopping.
    async fn close(&mut self) -> Result<()> {
        let Some(Worker { calls, close, ended }) = self.worker.take() else { return Ok(()) };
        // The worker has already failed, so there is nothing to close.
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
