//! A whole job as a value: a source, the machine and a sink, with every step that can be taken next.
//!
//! Each step checks the guarantee against the source's history, which shares no logic with the machine.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use plimsoll_engine::machine::{Checkpoint, Input, Limits, Machine, Output, Request, Stage, Start};
use plimsoll_engine::source::KeyRange;
use plimsoll_engine::{Op, Rewrite, Transaction};

use crate::fixture::*;

/// Rows by table and key.
pub type Rows = BTreeMap<(usize, u8), Cells>;

/// What the source will do.
#[derive(Debug)]
pub struct Script {
    pub tables: usize,
    pub limits: Limits,
    pub gtids: bool,
    /// Each transaction's changes, with their tables.
    pub transactions: Vec<Vec<(usize, Edit)>>,
    /// The rows before any transaction, and after each.
    pub history: Vec<Rows>,
    /// Whether steps are joined, to keep the states few: a transaction is streamed in one, output is committed at
    /// once, cuts and the catalog are answered at once, and any other answer arrives with the source's last look.
    pub coarse: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Log,
    Reveal,
    Stream,
    /// Takes the request in this place one stage on.
    Serve(usize),
    Output,
    Confirm,
    Tick,
    Crash,
}

/// A request on its way. The source's two looks at its own state, and the delivery, are separate steps.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Errand {
    Asked(Request),
    /// With how many transactions were logged (for a proof) or visible (for a read) at the first look.
    Begun(Request, usize),
    Answered(Input),
}

impl Errand {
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
    errands: Vec<Errand>,
    unconfirmed: VecDeque<u64>,
    /// The sink's rows with the batch under way, and without it.
    written: Rows,
    committed: Rows,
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
            errands: Vec::new(),
            unconfirmed: VecDeque::new(),
            written: Rows::new(),
            committed: Rows::new(),
            checkpoint: None,
            crashes_left: crashes,
        };
        world.poll_requests(script);
        world
    }

    pub fn steps(&self, script: &Script) -> Vec<Step> {
        let steps = [
            (Step::Log, self.logged < script.transactions.len()),
            (Step::Reveal, self.visible < self.logged),
            (Step::Stream, self.stream.0 < self.logged),
            (Step::Output, self.machine.has_output()),
            (Step::Confirm, !self.unconfirmed.is_empty()),
        ];
        let steps = steps.into_iter().filter_map(|(step, possible)| possible.then_some(step));
        steps.chain((0..self.errands.len()).map(Step::Serve)).collect()
    }

    pub fn may_crash(&self) -> bool {
        self.crashes_left > 0
    }

    /// Fails unless the sink has all of the source. Call it when there is no step left.
    pub fn assert_converged(&self, script: &Script) {
        assert_eq!(&self.committed, script.history.last().unwrap());
        assert!(self.machine.is_settled() && self.machine.progress().is_live());
        assert_eq!(self.machine.buffered_bytes(), 0);
    }

    pub fn take(&mut self, step: Step, script: &Script) {
        match step {
            Step::Log => self.logged += 1,
            Step::Reveal => self.visible += 1,
            Step::Stream => while self.stream_event(script) && script.coarse {},
            Step::Serve(place) => self.serve(place, script),
            Step::Output => self.output(script),
            Step::Confirm => self.confirm(),
            Step::Tick => self.machine.handle(Input::Tick).unwrap(),
            Step::Crash => self.crash(script),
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
            self.errands.push(Errand::Asked(request));
            if is_instant {
                self.serve(self.errands.len() - 1, script);
            }
        }
        // The order in which they were asked makes no difference to what can happen next.
        self.errands.sort_by_key(Errand::is_proof);
        let reads = self.errands.iter().filter(|errand| {
            matches!(
                errand,
                Errand::Asked(Request::Read { .. })
                    | Errand::Begun(Request::Read { .. }, _)
                    | Errand::Answered(Input::Chunk { .. })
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
            Some(Some(&(table, edit))) => feed(&mut self.machine, table, &[edit]),
            Some(None) => {
                self.machine.handle(Input::Commit).unwrap();
                self.stream = (transaction + 1, 0);
            }
        }
        self.stream.1 > 0
    }

    fn serve(&mut self, place: usize, script: &Script) {
        let rows_in = |visible: usize, table, range: &KeyRange| -> Vec<Cells> {
            let rows =
                script.history[visible].iter().filter(|((own, key), _)| *own == table && holds(range, *key));
            rows.map(|(_, row)| *row).collect()
        };
        let answer = match self.errands[place].clone() {
            Errand::Asked(Request::Prove) => {
                return self.errands[place] = Errand::Begun(Request::Prove, self.logged);
            }
            Errand::Asked(read @ Request::Read { .. }) => {
                return self.errands[place] = Errand::Begun(read, self.visible);
            }
            Errand::Asked(Request::Describe(_)) => catalog(script.tables, self.logged),
            Errand::Asked(Request::Cut { copy, range, rows, .. }) => {
                let bounds = rows_in(self.visible, copy.table, &range).get(rows).map(|row| bound(row.0));
                Input::Cuts { copy, bounds: bounds.into_iter().collect() }
            }
            Errand::Asked(Request::Scan { .. } | Request::Page) => panic!("every table has a key"),
            Errand::Begun(Request::Read { id, range, rows, .. }, visible) => {
                let found = rows_in(visible, id.copy.table, &range);
                chunk(id, &found[..rows.min(found.len())], found.get(rows).map(|row| row.0), self.logged)
            }
            Errand::Begun(_, end) if script.gtids => {
                let owned: Vec<String> = (self.visible..self.logged).map(|gtid| gtid.to_string()).collect();
                proof(end, 0, &owned.iter().map(String::as_str).collect::<Vec<_>>())
            }
            Errand::Begun(_, end) => proof(end, (self.logged - self.visible) as u64, &[]),
            Errand::Answered(input) => {
                self.errands.remove(place);
                return self.machine.handle(input).unwrap();
            }
        };
        self.errands[place] = Errand::Answered(answer);
        if script.coarse {
            self.serve(place, script);
        }
    }

    fn output(&mut self, script: &Script) {
        match self.machine.poll_output().unwrap() {
            Output::Part(part) => {
                for (table, op, (before, after)) in edits(&part) {
                    assert!(
                        op != Op::Update || before.unwrap().0 == after.unwrap().0,
                        "an update changed the key"
                    );
                    assert_eq!(
                        before.and_then(|row| self.written.remove(&(table, row.0))),
                        before,
                        "a wrong before-image"
                    );
                    assert_eq!(
                        after.and_then(|row| self.written.insert((table, row.0), row)),
                        None,
                        "a row came twice"
                    );
                }
            }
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

    /// The guarantee: the sink holds what the source held at the checkpoint, on the ranges copied.
    fn record(&mut self, checkpoint: Arc<Checkpoint>, script: &Script) {
        let progress = &checkpoint.progress;
        let mut wanted = script.history[transactions_before(&checkpoint)].clone();
        wanted.retain(|&(table, key), _| match progress.copying.get(&table) {
            Some(copied) => copied.ranges.iter().any(|range| holds(range, key)),
            None => stage(progress, table) == Some(Stage::Live),
        });
        assert_eq!(self.committed, wanted, "at {checkpoint:?}");
        self.checkpoint = Some(checkpoint);
    }

    fn crash(&mut self, script: &Script) {
        self.crashes_left -= 1;
        let mut start =
            Start { epoch: u64::MAX - self.crashes_left, ..first_start(at(self.logged), Rewrite::Key) };
        self.stream = (self.logged, 0);
        if let Some(checkpoint) = &mut self.checkpoint {
            // Counts steer nothing, so runs that differ only in them need not be told apart.
            let Checkpoint { batch, previous, progress } = Arc::make_mut(checkpoint);
            (batch.number, *previous, progress.copied_rows) = (1, None, 0);
            progress.copying.values_mut().for_each(|copied| copied.rows = 0);
            start = Start { held: Some(checkpoint.batch), progress: checkpoint.progress.clone(), ..start };
            self.stream.0 = transactions_before(checkpoint);
        }
        self.machine = Machine::new(start, script.limits);
        self.errands.clear();
        self.unconfirmed.clear();
        self.written = self.committed.clone();
    }
}

fn holds(range: &KeyRange, key: u8) -> bool {
    range.from.iter().all(|from| from.key[0] <= key) && range.to.iter().all(|to| key < to.key[0])
}

fn transactions_before(checkpoint: &Checkpoint) -> usize {
    (0..).find(|&count| at(count) == checkpoint.progress.cursor.position).unwrap()
}
