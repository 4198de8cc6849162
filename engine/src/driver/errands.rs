//! Calls on the source that run beside the stream, each within a deadline.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::freshness::Sounding;
use super::recover::schemas;
use crate::machine::{Input, Request};
use crate::run::Clock;
use crate::source::{Described, Packed, Source};
use crate::{Error, ErrorKind, Position, Result, Table};

/// The deadline for a call that reads no table.
pub(super) const BRIEF: Duration = Duration::from_secs(20);
/// The deadline for one that does, and so may wait for a lock or a cold disk.
pub(super) const LONG: Duration = Duration::from_secs(600);
/// Keeps a copy under heavy writes from asking for proofs as fast as the server can answer.
const PROOF_PAUSE: Duration = Duration::from_millis(10);

pub(super) async fn within<T>(
    clock: &impl Clock,
    deadline: Duration,
    doing: &str,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        biased;
        result = call => result,
        () = clock.sleep(deadline) => {
            Err(Error::new(ErrorKind::Outage, format!("{doing} took more than {} s", deadline.as_secs())))
        }
    }
}

pub(super) enum Reply {
    Input(Input),
    SortKeys(Packed),
    End(Sounding, Position),
}

pub(super) struct Errands<'a, S, C> {
    source: &'a S,
    clock: &'a C,
    chunk_bytes: usize,
    running: FuturesUnordered<BoxFuture<'a, Result<Reply>>>,
    proof_pause: Duration,
}

impl<'a, S: Source, C: Clock> Errands<'a, S, C> {
    pub(super) fn new(source: &'a S, clock: &'a C, chunk_bytes: usize) -> Self {
        Self { source, clock, chunk_bytes, running: FuturesUnordered::new(), proof_pause: Duration::ZERO }
    }

    /// The next reply, or `None` at once if no errand is running. It may be dropped at any time.
    pub(super) async fn next(&mut self) -> Option<Result<Reply>> {
        self.running.next().await
    }

    pub(super) fn request(&mut self, request: Request, tables: &[Described]) {
        let Self { source, clock, chunk_bytes, .. } = *self;
        match request {
            Request::Prove => {
                let pause = std::mem::replace(&mut self.proof_pause, PROOF_PAUSE);
                self.start(BRIEF, "proving what is visible", async move {
                    if !pause.is_zero() {
                        clock.sleep(pause).await;
                    }
                    Ok(Reply::Input(Input::Proof(source.prove().await?)))
                });
            }
            Request::Describe => self.start(LONG, "reading the catalog", async move {
                let catalog = source.describe().await?;
                source.prepare(&schemas(&catalog.tables)).await?;
                Ok(Reply::Input(Input::Catalog(catalog)))
            }),
            Request::Cut { table, range, rows } => {
                let schema = Arc::clone(&tables[table].table);
                self.start(LONG, "finding a chunk's end", async move {
                    Ok(Reply::Input(Input::Cuts { table, bounds: source.cut(&schema, &range, rows).await? }))
                });
            }
            Request::Read { id, range, rows } => {
                let schema = Arc::clone(&tables[id.table].table);
                self.start(LONG, "reading a chunk", async move {
                    Ok(Reply::Input(Input::Chunk {
                        id,
                        chunk: source.read(&schema, &range, rows, chunk_bytes).await?,
                    }))
                });
            }
        }
    }

    pub(super) fn sort_keys(&mut self, table: Arc<Table>, keys: Packed) {
        let source = self.source;
        self.start(BRIEF, "fetching sort keys", async move {
            source.sort_keys(&table, keys).await.map(Reply::SortKeys)
        });
    }

    pub(super) fn end(&mut self, sounding: Sounding) {
        let source = self.source;
        self.start(BRIEF, "reading the binlog's end", async move {
            Ok(Reply::End(sounding, source.end().await?))
        });
    }

    fn start(
        &mut self,
        deadline: Duration,
        doing: &'static str,
        call: impl Future<Output = Result<Reply>> + Send + 'a,
    ) {
        self.running.push(within(self.clock, deadline, doing, call).boxed());
    }
}
