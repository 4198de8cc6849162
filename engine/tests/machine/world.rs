//! A whole job as a value: a source, the machine and a sink, with every step that can be taken next.
//!
//! Each step checks the guarantee against the source's history, which shares no logic with the machine.

use std::collections::VecDeque;
use std::sync::Arc;

use plimsoll_engine::machine::{Checkpoint, Input, Machine, Output, Refusable, Request, Start};
use plimsoll_engine::source::Changes;
use plimsoll_engine::{Rewrite, Transaction};

use crate::fixture::*;
use crate::script::{Logged, Script};
use crate::sink::Sink;

#[derive(Clone, Copy, Debug)]
pub enum Turn {
    Log,
    Reveal,
    Stream,
    /// Takes the request at this index one stage on.
    Serve(usize),
    Output,
    Confirm,
    Tick,
    Crash,
    /// A crash, after which the table with this id is copied again.
    Resync(usize),
}

/// A request on its way. The source's two looks at its own state, and the delivery, are separate steps.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum SourceCall {
    Asked(Request),
    /// With how many transactions were logged (for a proof) or visible (for a read) at the first look.
    Begun(Request, usize),
    Answered(Input),
}

impl SourceCall {
    fn is_proof(&self) -> bool {
        matches!(self, Self::Asked(Request::Prove) | Self::Begun(Request::Prove, _))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct World {
    logged: usize,
    visible: usize,
    machine: Machine,
    /// The stream's transaction, and how many of its events have been given.
    stream: (usize, usize),
    calls: Vec<SourceCall>,
    unconfirmed: VecDeque<u64>,
    /// The pages that are left of the last snapshot.
    pages: VecDeque<Changes>,
    /// The sink with the batch under way, and without it.
    written: Sink,
    committed: Sink,
    checkpoint: Option<Arc<Checkpoint>>,
    crashes_left: u64,
}

impl World {
    /// A job that starts once `logged` transactions are in the binlog, none of them visible yet.
    pub fn new(script: &Script, logged: usize, crashes: u64) -> Self {
        let mut world = Self {
            logged,
            visible: 0,
            machine: Machine::new(first_start(at(logged), Rewrite::Key), script.limits),
            stream: (logged, 0),
            calls: Vec::new(),
            unconfirmed: VecDeque::new(),
            pages: VecDeque::new(),
            written: Sink::default(),
            committed: Sink::default(),
            checkpoint: None,
            crashes_left: crashes,
        };
        world.poll_requests(script);
        world
    }

    pub fn steps(&self, script: &Script) -> Vec<Turn> {
        let steps = [
            (Turn::Log, self.logged < script.transactions.len()),
            (Turn::Reveal, self.visible < self.logged),
            (Turn::Stream, self.stream.0 < self.logged && self.machine.wants_stream()),
            (Turn::Output, self.machine.has_output()),
            (Turn::Confirm, !self.unconfirmed.is_empty()),
        ];
        let steps = steps.into_iter().filter_map(|(step, possible)| possible.then_some(step));
        steps.chain((0..self.calls.len()).map(Turn::Serve)).collect()
    }

    pub fn may_crash(&self) -> bool {
        self.crashes_left > 0
    }

    /// Fails unless the sink has all of the source. Call it when there is no step left.
    pub fn assert_converged(&self, script: &Script) {
        assert_eq!(self.machine.cursor().position, at(script.transactions.len()));
        self.committed.assert_exact(script.history.last().unwrap(), &self.machine.progress());
        assert!(self.machine.is_settled() && self.machine.progress().is_live(), "stuck at {self:?}");
        assert_eq!(self.machine.buffered_bytes(), 0);
    }

    pub fn take(&mut self, step: Turn, script: &Script) {
        match step {
            Turn::Log => self.logged += 1,
            Turn::Reveal => self.visible += 1,
            Turn::Stream => while self.stream_event(script) && script.coarse {},
            Turn::Serve(index) => self.serve(index, script),
            Turn::Output => self.output(script),
            Turn::Confirm => self.confirm(),
            Turn::Tick => self.machine.handle(Input::Tick).unwrap(),
            Turn::Crash => self.crash(script, None),
            Turn::Resync(id) => self.crash(script, Some(id)),
        }
        self.poll_requests(script);
    }

    fn poll_requests(&mut self, script: &Script) {
        loop {
            while script.coarse && self.machine.has_output() {
                self.output(script);
                self.confirm();
            }
            let Some(request) = self.machine.poll_request() else { break };
            let is_instant = script.coarse && matches!(request, Request::Cut { .. } | Request::Describe(_));
            self.calls.push(SourceCall::Asked(request));
            if is_instant {
                self.serve(self.calls.len() - 1, script);
            }
        }
        // The order in which they were asked makes no difference to what can happen next.
        self.calls.sort_by_key(SourceCall::is_proof);
        let reads = self.calls.iter().filter(|call| {
            matches!(
                call,
                SourceCall::Asked(Request::Read { .. })
                    | SourceCall::Begun(Request::Read { .. }, _)
                    | SourceCall::Answered(Input::Chunk { .. })
            )
        });
        assert!(reads.count() <= script.limits.readers);
    }

    /// Returns whether the transaction has more events.
    fn stream_event(&mut self, script: &Script) -> bool {
        let (transaction, event) = self.stream;
        self.stream.1 += 1;
        match event.checked_sub(1).map(|edit| script.transactions[transaction].get(edit)) {
            None => self.machine.handle(Input::Begin(Transaction::new(at(transaction + 1), 0))).unwrap(),
            Some(Some(&Logged::Rows(table, shape, edit))) => feed(&mut self.machine, table, shape, &[edit]),
            Some(Some(&Logged::Alter(altered, shape))) => {
                let effect =
                    self.machine.schema(&name(altered)).map_or_else(replace, |_| shape.rotation(altered));
                self.machine.handle(ddl(table(altered), effect)).unwrap();
            }
            Some(Some(Logged::Ddl(input))) => self.machine.handle(input.clone()).unwrap(),
            Some(None) => {
                self.machine.handle(Input::Commit).unwrap();
                self.stream = (transaction + 1, 0);
            }
        }
        self.stream.1 > 0
    }

    fn serve(&mut self, index: usize, script: &Script) {
        let answer = match self.calls[index].clone() {
            SourceCall::Asked(Request::Prove) => {
                return self.calls[index] = SourceCall::Begun(Request::Prove, self.logged);
            }
            SourceCall::Asked(read @ Request::Read { .. }) => {
                return self.calls[index] = SourceCall::Begun(read, self.visible);
            }
            SourceCall::Asked(request @ Request::OpenSnapshot { .. }) => {
                return self.calls[index] = SourceCall::Begun(request, self.visible);
            }
            SourceCall::Asked(Request::Page) => Input::Page(self.pages.pop_front()),
            SourceCall::Asked(request) => script.history[self.visible].answer(&request, self.logged),
            SourceCall::Begun(read @ Request::Read { .. }, visible) => {
                script.history[visible].answer(&read, self.logged)
            }
            SourceCall::Begun(Request::OpenSnapshot { table, .. }, visible) => {
                let found = script.history[visible].find(&table);
                let pages =
                    found.iter().flat_map(|found| found.rows.chunks(2).map(|rows| found.shape.reads(rows)));
                self.pages = pages.collect();
                // Some servers say where in the binlog a snapshot stands.
                let (low, high) = if script.gtids { (0, self.logged) } else { (visible, visible) };
                found.map_or_else(|| refusal(Refusable::OpenSnapshot, self.logged), |_| window(low, high))
            }
            SourceCall::Begun(_, end) if script.gtids => {
                let owned: Vec<String> = (self.visible..self.logged).map(|gtid| gtid.to_string()).collect();
                proof(end, 0, &owned.iter().map(String::as_str).collect::<Vec<_>>())
            }
            SourceCall::Begun(_, end) => proof(end, (self.logged - self.visible) as u64, &[]),
            SourceCall::Answered(input) => {
                self.calls.remove(index);
                return self.machine.handle(input).unwrap();
            }
        };
        self.calls[index] = SourceCall::Answered(answer);
        if script.coarse {
            self.serve(index, script);
        }
    }

    fn output(&mut self, script: &Script) {
        match self.machine.poll_output().unwrap() {
            Output::Part(part) => part.events().for_each(|event| self.written.apply(event)),
            Output::Seal { checkpoint, .. } => {
                assert_eq!(checkpoint.previous, self.checkpoint.as_ref().map(|held| held.batch));
                self.unconfirmed.push_back(checkpoint.batch.number);
                self.committed = self.written.clone();
                self.record(checkpoint, script);
            }
            Output::Amend(checkpoint) => {
                assert_eq!(Some(checkpoint.batch), self.checkpoint.as_ref().map(|held| held.batch));
                assert!(
                    self.unconfirmed.is_empty(),
                    "an amended checkpoint says that its batch is committed"
                );
                self.record(checkpoint, script);
            }
        }
    }

    fn confirm(&mut self) {
        let number = self.unconfirmed.pop_front();
        number.into_iter().for_each(|number| self.machine.handle(Input::Confirmed(number)).unwrap());
    }

    fn record(&mut self, checkpoint: Arc<Checkpoint>, script: &Script) {
        let progress = &checkpoint.progress;
        self.committed.assert_exact(&script.history[transactions_before(progress.cursor.position)], progress);
        self.checkpoint = Some(checkpoint);
    }

    fn crash(&mut self, script: &Script, resynced: Option<usize>) {
        self.crashes_left -= 1;
        let mut start =
            Start { epoch: u64::MAX - self.crashes_left, ..first_start(at(self.logged), Rewrite::Key) };
        if let Some(checkpoint) = &mut self.checkpoint {
            // Counts steer nothing, so runs that differ only in them need not be told apart.
            let Checkpoint { batch, previous, progress } = Arc::make_mut(checkpoint);
            batch.number = 1;
            *previous = None;
            progress.copied_rows = 0;
            progress.copying.values_mut().for_each(|copied| copied.rows = 0);
            let resynced = resynced.filter(|id| progress.tables.contains_key(id)).map(|id| vec![id]);
            start = Start { held: Some(*batch), progress: progress.clone(), resynced, ..start };
        }
        self.stream = (transactions_before(start.progress.cursor.position), 0);
        self.machine = Machine::new(start, script.limits);
        self.calls.clear();
        self.unconfirmed.clear();
        self.written = self.committed.clone();
    }
}
