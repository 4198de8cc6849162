//! A machine that is driven by hand.

use std::sync::Arc;

use plimsoll_engine::machine::{
    Body, Checkpoint, ChunkId, Input, Item, Limits, Machine, Output, Request, Stage, Start,
};
use plimsoll_engine::source::{Effect, KeyRange, Target};
use plimsoll_engine::{Event, Op, Part, Rewrite, Transaction};

use crate::fixture::*;
use crate::source::Source;

pub struct Rig {
    pub machine: Machine,
    /// How many transactions have been begun.
    pub streamed: usize,
    /// Requests that were polled, and are left for [`Self::serve`].
    pub pending: Vec<Request>,
    /// The last checkpoint that was polled.
    pub saved: Option<Arc<Checkpoint>>,
    limits: Limits,
}

impl Rig {
    pub fn starting(start: Start, limits: Limits) -> Self {
        let streamed = transactions_before(start.progress.cursor.position);
        Self { machine: Machine::new(start, limits), streamed, pending: Vec::new(), saved: None, limits }
    }

    /// A machine that knows no table yet.
    pub fn new(limits: Limits) -> Self {
        Self::starting(first_start(at(0), Rewrite::Key), limits)
    }

    /// A machine that has committed the schemas of its tables, and has made no request since.
    pub fn with_tables(tables: usize, limits: Limits, rewrite: Rewrite) -> Self {
        let mut rig = Self::starting(first_start(at(0), rewrite), limits);
        rig.prove_for(survey());
        rig.give(catalog(tables, 0));
        rig.commit_all();
        rig
    }

    /// A machine that has copied all of `source`.
    pub fn following(source: &Source) -> Self {
        let mut rig = Self::new(Limits::default());
        rig.serve(source);
        assert!(rig.machine.progress().is_live());
        rig
    }

    /// A machine that is reading its one table as two chunks, below and from key 10.
    pub fn reading(limits: Limits) -> (Self, [ChunkId; 2]) {
        let mut rig = Self::with_tables(1, limits, Rewrite::Key);
        assert_eq!(rig.cut(&[10]), range(None, None));
        let requests = rig.requests();
        let [Request::Read { id: low, .. }, Request::Cut { copy, .. }] = requests[..] else {
            panic!("{requests:?}")
        };
        rig.give(Input::Cuts { copy, bounds: Vec::new() });
        let (high, _) = rig.read();
        (rig, [low, high])
    }

    /// A machine whose one table was empty and is live.
    pub fn live(limits: Limits, rewrite: Rewrite) -> Self {
        let mut rig = Self::with_tables(1, limits, rewrite);
        rig.cut(&[]);
        let (id, _) = rig.read();
        rig.give(chunk(id, &[], None, 0));
        rig.commit_all();
        rig
    }

    pub fn give(&mut self, input: Input) {
        self.machine.handle(input).unwrap();
    }

    pub fn requests(&mut self) -> Vec<Request> {
        drain(|| self.machine.poll_request())
    }

    /// Answers the one request, which must be for cuts, and returns the range that it was about.
    pub fn cut(&mut self, keys: &[u8]) -> KeyRange {
        let requests = self.requests();
        let [Request::Cut { copy, range, .. }] = &requests[..] else { panic!("{requests:?}") };
        self.give(Input::Cuts { copy: *copy, bounds: keys.iter().copied().map(bound).collect() });
        range.clone()
    }

    /// The next request, which must be for a chunk.
    pub fn read(&mut self) -> (ChunkId, KeyRange) {
        match self.machine.poll_request() {
            Some(Request::Read { id, range, .. }) => (id, range),
            other => panic!("{other:?}"),
        }
    }

    pub fn begin(&mut self) {
        self.streamed += 1;
        self.give(Input::Begin(Transaction::new(at(self.streamed), self.streamed as u64)));
    }

    /// Streams a whole transaction on table 0.
    pub fn transaction(&mut self, edits: &[Edit]) {
        self.transaction_on(0, KEYED, edits);
    }

    pub fn transaction_on(&mut self, table: usize, shape: Shape, edits: &[Edit]) {
        self.begin();
        feed(&mut self.machine, table, shape, edits);
        self.give(Input::Commit);
    }

    /// Streams a transaction that holds one statement.
    pub fn statement(&mut self, target: Target, effect: Effect) {
        self.begin();
        self.give(ddl(target, effect));
        self.give(Input::Commit);
    }

    /// Answers the one request, which must be for a proof, by proving all that was streamed.
    pub fn prove(&mut self) {
        assert_eq!(self.requests(), [Request::Prove]);
        self.give(proof(self.streamed, 0, &[]));
    }

    /// The same, where that is the one thing that holds `request` back.
    pub fn prove_for(&mut self, request: Request) {
        self.prove();
        assert_eq!(self.requests(), [request]);
    }

    /// Answers every request as a quiet server would, and returns what the sink is [told](Self::told).
    pub fn serve(&mut self, source: &Source) -> String {
        let mut snapshot = None;
        let mut parts = Vec::new();
        let high = self.streamed;
        for _ in 0..100 {
            let Some(request) = self.pending.pop().or_else(|| self.machine.poll_request()) else {
                // Output that waits holds requests back.
                self.give(Input::Tick);
                if !self.machine.has_output() {
                    return format_all(&parts);
                }
                parts.extend(self.commit());
                continue;
            };
            self.give(match request {
                Request::Prove => proof(high, 0, &[]),
                Request::Page => Input::Page(snapshot.take()),
                Request::OpenSnapshot { table, .. } => {
                    snapshot = Some(Shape::of(&table).reads(&source.0[&number(&table.name)].rows));
                    window(0, high)
                }
                request => source.answer(&request, high),
            });
        }
        panic!("the requests never end")
    }

    /// Begins the next run from the last checkpoint, as after a crash.
    pub fn restart(&mut self) {
        self.restart_with(|_| {});
        let mut saved = self.saved.as_ref().unwrap().progress.clone();
        saved.surveyed &= self.machine.unchecked().is_empty();
        assert_eq!(self.machine.progress(), saved);
    }

    pub fn restart_with(&mut self, change: impl FnOnce(&mut Start)) {
        let saved = self.saved.take().unwrap();
        let mut start = Start::new(1, saved.batch.epoch + 1, Some(saved.batch), saved.progress.clone());
        change(&mut start);
        *self = Self { saved: Some(saved), ..Self::starting(start, self.limits) };
    }

    /// The table's stage by the last checkpoint.
    pub fn saved_stage(&self, table: usize) -> Option<Stage> {
        stage(&self.saved.as_ref().unwrap().progress, table)
    }

    pub fn outputs(&mut self) -> Vec<Output> {
        let outputs = drain(|| self.machine.has_output().then(|| self.output().unwrap()));
        assert_eq!(self.machine.poll_output(), None);
        outputs
    }

    /// Has all progress recorded, and lists what the sink was given: `schema t0, read t0 1.1.0, copied t0`.
    pub fn told(&mut self) -> String {
        self.give(Input::Tick);
        format_all(&self.commit())
    }

    /// Confirms every batch, and returns their changes.
    pub fn commit_all(&mut self) -> Vec<(Op, Edit)> {
        self.commit().iter().flat_map(edits).collect()
    }

    /// The same, for batches that hold copied rows alone.
    pub fn copied(&mut self) -> Vec<Cells> {
        let rows =
            self.commit_all().into_iter().map(|(op, (_, after))| after.filter(|_| op == Op::Read).unwrap());
        rows.collect()
    }

    fn commit(&mut self) -> Vec<Part> {
        let mut parts = Vec::new();
        drain(|| {
            self.output().map(|output| match output {
                Output::Part(part) => parts.push(part),
                Output::Seal { checkpoint, .. } => self.give(Input::Confirmed(checkpoint.batch.number)),
                Output::Amend(_) => {}
            })
        });
        parts
    }

    fn output(&mut self) -> Option<Output> {
        let output = self.machine.poll_output()?;
        if let Output::Seal { checkpoint, .. } | Output::Amend(checkpoint) = &output {
            self.saved = Some(Arc::clone(checkpoint));
        }
        Some(output)
    }
}

/// Polls until there is no more. A machine that never runs dry fails the test, rather than hanging it.
fn drain<T>(poll: impl FnMut() -> Option<T>) -> Vec<T> {
    let items = std::iter::from_fn(poll).take(100).collect::<Vec<_>>();
    assert!(items.len() < 100, "the machine never runs dry");
    items
}

fn format_all(parts: &[Part]) -> String {
    parts.iter().flat_map(Part::items).flat_map(format_item).collect::<Vec<_>>().join(", ")
}

/// What only the driver sees is listed with its position: `checked read t0 1.1.0 at 3, verified t0 at 3`.
fn format_item(item: &Item) -> Vec<String> {
    let events = |body| {
        Vec::from_iter(Part::from_items(vec![Item { body, ..item.clone() }]).events().map(format_event))
    };
    match item.body.clone() {
        Body::Verified(end) => {
            vec![format!("verified {} at {}", item.table.name.table, transactions_before(end))]
        }
        Body::Unlogged => vec![format!("unlogged {}", item.table.name.table)],
        Body::Postponed => vec![format!("postponed {}", item.table.name.table)],
        Body::Checked(end, rows) => {
            let is_streamed = rows.iter().any(|record| record.op != Op::Read);
            let rows = events(Body::Rows(is_streamed.then(|| Transaction::new(end, 0)), rows));
            rows.iter().map(|row| format!("checked {row} at {}", transactions_before(end))).collect()
        }
        body => events(body),
    }
}

fn format_event(event: Event<'_>) -> String {
    let (verb, table) = match event {
        Event::Change(change) => {
            let (before, after) = edit_of(&change);
            let (key, seat, value) = after.or(before).unwrap();
            return format!("{:?} {} {key}.{seat}.{value}", change.op, change.table.name.table)
                .to_lowercase();
        }
        Event::Schema(table) => ("schema", table),
        Event::Inherit(table) => ("inherit", table),
        Event::Copied(table) => ("copied", table),
        Event::Reshape(reshape) => ("reshape", reshape.after()),
        Event::Truncate(table) => ("truncate", table),
        Event::Recopy(table) => ("recopy", table),
        Event::Drop(table) => ("drop", table),
        other => panic!("{other:?}"),
    };
    format!("{verb} {}", table.name.table)
}
