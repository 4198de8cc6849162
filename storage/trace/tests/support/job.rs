//! Drives the real machine against a [`Server`], and tells a recorder of each step as the driver does.

use std::sync::Arc;

use plimsoll_engine::machine::{
    Checkpoint, Input, Interest, Limits, Machine, Output, Progress, Request, Start,
};
use plimsoll_engine::run::{Activity, Recorder};
use plimsoll_engine::source::Cursor;
use plimsoll_engine::{Error, Guarantee, Op, SinkInfo, Transaction};
use plimsoll_trace::{Tape, Trace};

use super::server::{Cells, Logged, Server, changes};

pub struct Job {
    pub server: Server,
    tape: Tape,
    recorder: Arc<dyn Recorder>,
    machine: Machine,
    limits: Limits,
    epoch: u64,
    requests: Vec<Request>,
    /// The checkpoint of the batch that the sink holds.
    held: Option<Arc<Checkpoint>>,
}

impl Job {
    /// A job that records digests.
    pub fn new(server: Server, chunk_rows: usize) -> Self {
        Self::on(Tape::new(false, 1 << 30), server, chunk_rows)
    }

    pub fn on(tape: Tape, server: Server, chunk_rows: usize) -> Self {
        let limits = Limits { chunk_rows, ..Limits::default() };
        let machine = Machine::new(Start::new(1, 0, None, Progress::default()), limits);
        let recorder = tape.recorder();
        let mut job =
            Self { server, tape, recorder, machine, limits, epoch: 0, requests: Vec::new(), held: None };
        job.begin();
        job
    }

    /// Begins a run from the sink's batch. On a server that is new to the job, that is at the end of its binlog.
    fn begin(&mut self) {
        let mut progress = self.held.as_ref().map(|held| held.progress.clone()).unwrap_or_default();
        if progress.origin != self.server.origin {
            progress.origin = Arc::clone(&self.server.origin);
            progress.cursor = Cursor::at(self.server.end);
        }
        self.epoch += 1;
        let start = Start::new(1, self.epoch, self.held.as_ref().map(|held| held.batch), progress);
        self.recorder.record(Activity::Begin(&start, self.limits, &SinkInfo::new("test", Guarantee::Atomic)));
        self.machine = Machine::new(start, self.limits);
        self.requests = Vec::new();
    }

    /// The process is killed, and another begins.
    pub fn crash(&mut self) {
        // A tick has the recorder write what it holds.
        self.handle(Input::Tick);
        self.recorder = self.tape.recorder();
        self.begin();
    }

    pub fn outage(&mut self, error: &Error) {
        self.recorder.record(Activity::Outage(error));
        self.begin();
    }

    pub fn segment_count(&self) -> usize {
        self.tape.segment_count()
    }

    /// Ends the job, and gives all but the first `lost` segments of its recording.
    pub fn end(self, error: Option<&Error>, lost: usize) -> Trace {
        self.recorder.record(Activity::End(error));
        self.tape.trace(lost).expect("something was recorded")
    }

    fn handle(&mut self, input: Input) {
        self.recorder.record(Activity::Input(&self.machine, &input));
        self.machine.handle(input).expect("the machine takes the input");
    }

    /// Takes the machine's requests, and says whether a chunk is being read.
    pub fn ask(&mut self) -> bool {
        let requests = Vec::from_iter(std::iter::from_fn(|| self.machine.poll_request()));
        self.recorder.record(Activity::Requests(&requests));
        self.requests.extend(requests);
        self.requests.iter().any(|request| matches!(request, Request::Read { .. }))
    }

    /// Answers every request but for chunks, and the oldest `chunks` of those.
    pub fn answer(&mut self, mut chunks: usize) {
        for request in std::mem::take(&mut self.requests) {
            let is_read = matches!(request, Request::Read { .. });
            if is_read && chunks == 0 {
                self.requests.push(request);
            } else {
                chunks -= usize::from(is_read);
                let answer = self.server.answer(&request);
                self.handle(answer);
            }
        }
    }

    /// Streams all but the binlog's last `lag` transactions.
    pub fn stream(&mut self, lag: usize) {
        let first = self.server.log.partition_point(|(end, _)| *end <= self.machine.cursor().position);
        for index in first..self.server.log.len().saturating_sub(lag) {
            let (end, logged) = self.server.log[index].clone();
            self.handle(Input::Begin(Transaction::new(end, 0)));
            self.handle(match logged {
                Logged::Ddl(ddl) => Input::Ddl(ddl),
                Logged::Row(table, op, images) => self.decode(table, op, &images),
            });
            self.handle(Input::Commit);
        }
    }

    fn decode(&self, table: usize, op: Op, images: &[Cells]) -> Input {
        let name = &self.server.tables[table].name;
        let changes = changes([(op, images)]);
        match self.machine.interest(name) {
            Interest::Unlisted | Interest::None => Input::Skipped(Arc::new(name.clone())),
            Interest::Mention(table) => Input::Mention(table),
            Interest::Rows(table, _) => Input::Rows { table, changes, sort_keys: None },
            Interest::RowsAndKeys(table, _) => {
                let sorts = Vec::from_iter(images.iter().map(|(key, _)| key.sort()));
                Input::Rows { table, changes, sort_keys: Some(sorts.iter().map(Vec::as_slice).collect()) }
            }
        }
    }

    /// Has the sink commit all output.
    pub fn commit(&mut self) {
        while let Some(output) = self.machine.poll_output() {
            self.recorder.record(Activity::Output(&self.machine, &output));
            if let Output::Seal { checkpoint, .. } = output {
                self.handle(Input::Confirmed(checkpoint.batch.number));
                self.held = Some(checkpoint);
            }
        }
    }

    /// Goes on until a chunk has been asked for.
    pub fn start_reading(&mut self) {
        while !self.ask() {
            assert!(!self.requests.is_empty(), "the machine asks for something");
            self.answer(0);
            self.stream(0);
            self.commit();
        }
    }

    /// Goes on until every table is live, and the sink has all of the binlog.
    pub fn catch_up(&mut self) {
        loop {
            self.stream(0);
            self.commit();
            if self.machine.is_live() {
                return;
            }
            self.ask();
            assert!(!self.requests.is_empty(), "the machine asks for something");
            self.answer(usize::MAX);
        }
    }
}
