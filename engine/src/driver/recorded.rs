//! The machine and the sink, with all that they do told to the job's recorder. Calls to the sink are timed too.

use std::ops::Deref;
use std::sync::Arc;

use super::shared::Shared;
use crate::machine::{Input, Machine, Output, Request};
use crate::run::Activity;
use crate::source::{Changes, Source};
use crate::{
    BatchId, Commit, Committing, ErrorKind, Holdings, Part, Result, Run, Sink, SinkInfo, Table, TableName,
};

/// How much of the batch under way is kept in case the sink rejects it. A sink that writes on a thread of its own may
/// report a part's error only at the commit.
const KEPT_BYTES: usize = 8 << 20;

pub(super) struct RecordedMachine<'a> {
    machine: Machine,
    shared: &'a Shared,
    /// Whether nothing has happened to it since it was last polled for requests.
    is_polled: bool,
}

impl<'a> RecordedMachine<'a> {
    pub(super) fn new(machine: Machine, shared: &'a Shared) -> Self {
        Self { machine, shared, is_polled: false }
    }

    pub(super) fn handle(&mut self, input: Input) -> Result<()> {
        self.is_polled = false;
        self.shared.record(Activity::Input(&self.machine, &input));
        self.machine.handle(input).inspect_err(|error| self.shared.record(Activity::Refusal(error)))
    }

    pub(super) fn poll_requests(&mut self) -> Vec<Request> {
        if self.machine.is_live() || std::mem::replace(&mut self.is_polled, true) {
            return Vec::new();
        }
        let requests = Vec::from_iter(std::iter::from_fn(|| self.machine.poll_request()));
        self.shared.record(Activity::Requests(&requests));
        requests
    }

    pub(super) fn poll_output(&mut self) -> Option<Output> {
        self.is_polled = false;
        self.machine
            .poll_output()
            .inspect(|output| self.shared.record(Activity::Output(&self.machine, output)))
    }

    /// Decodes row changes for the machine, and keeps those that the source cannot.
    pub(super) fn decode<S: Source>(
        &self,
        source: &S,
        table: &Arc<Table>,
        rows: &S::Rows,
    ) -> Result<Changes> {
        source.decode(table, rows).inspect_err(|error| {
            self.shared.record(Activity::Undecoded {
                table,
                reproduction: &source.reproduction(table, rows),
                error,
            });
        })
    }
}

impl Deref for RecordedMachine<'_> {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}

pub(super) struct RecordedSink<S> {
    sink: S,
    shared: Arc<Shared>,
    batch: OpenBatch,
}

/// The last parts of the batch under way.
#[derive(Default)]
struct OpenBatch {
    parts: Vec<Part>,
    size_bytes: usize,
    lacks_first: bool,
}

impl OpenBatch {
    fn push(&mut self, part: &Part) {
        self.size_bytes += part.size_bytes();
        self.parts.push(part.clone());
        while self.size_bytes > KEPT_BYTES && self.parts.len() > 1 {
            self.size_bytes -= self.parts.remove(0).size_bytes();
            self.lacks_first = true;
        }
    }

    /// Records the batch if the sink has rejected it.
    fn record_if_rejected<T>(
        &self,
        shared: &Shared,
        outcome: Result<T>,
        commit: Option<&Commit>,
    ) -> Result<T> {
        outcome.inspect_err(|error| {
            if !matches!(error.kind(), ErrorKind::Outage | ErrorKind::Stopped) {
                shared.record(Activity::Rejected {
                    parts: &self.parts,
                    is_whole: !self.lacks_first,
                    commit,
                    error,
                });
            }
        })
    }
}

impl<S> RecordedSink<S> {
    pub(super) fn new(sink: S, shared: Arc<Shared>) -> Self {
        Self { sink, shared, batch: OpenBatch::default() }
    }
}

impl<S: Sink> Sink for RecordedSink<S> {
    fn info(&self) -> SinkInfo {
        self.sink.info()
    }

    async fn open(&mut self, run: &Run) -> Result<Option<BatchId>> {
        self.batch = OpenBatch::default();
        let _timer = self.shared.time_sink();
        self.sink.open(run).await
    }

    async fn resume(&mut self, tables: &[Arc<Table>]) -> Result<()> {
        let _timer = self.shared.time_sink();
        self.sink.resume(tables).await
    }

    fn read_back(&mut self, holdings: Holdings) -> impl Future<Output = Result<Holdings>> + Send {
        self.sink.read_back(holdings)
    }

    fn waive(&mut self, tables: &[TableName]) {
        self.sink.waive(tables);
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        if self.shared.is_recorded() {
            self.batch.push(part);
        }
        let timer = self.shared.time_sink();
        let outcome = self.sink.write(part).await;
        drop(timer);
        self.batch.record_if_rejected(&self.shared, outcome, None)
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        match self.begin_commit(commit).await? {
            Some(committing) => committing.await,
            None => Ok(()),
        }
    }

    async fn begin_commit(&mut self, commit: &Commit) -> Result<Option<Committing>> {
        let batch = std::mem::take(&mut self.batch);
        let timer = self.shared.time_sink();
        let begun = self.sink.begin_commit(commit).await;
        drop(timer);
        let Some(committing) = batch.record_if_rejected(&self.shared, begun, Some(commit))? else {
            return Ok(None);
        };
        let shared = Arc::clone(&self.shared);
        let commit = commit.clone();
        Ok(Some(Box::pin(async move {
            let timer = shared.time_sink();
            let outcome = committing.await;
            drop(timer);
            batch.record_if_rejected(&shared, outcome, Some(&commit))
        })))
    }

    async fn probe(&mut self) -> Result<()> {
        let _timer = self.shared.time_sink();
        self.sink.probe().await
    }

    fn close(&mut self) -> impl Future<Output = Result<()>> + Send {
        self.sink.close()
    }
}
