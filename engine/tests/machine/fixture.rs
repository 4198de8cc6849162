//! One small table, and a machine that is driven by hand.
//!
//! A row is `(key, seat, value)`, with a unique index on the seat. Transaction `n` ends at position `at(n)`.

use std::sync::Arc;

use plimsoll_engine::machine::{
    ChunkId, Input, Interest, Limits, Machine, Output, Progress, Request, Stage, Start,
};
use plimsoll_engine::source::{
    Bound, Catalog, Changes, ChangesWriter, Chunk, Cursor, Ddl, Described, Effect, KeyRange, Packed, Proof,
    Scope, Target,
};
use plimsoll_engine::{
    Column, Event, Op, Part, Position, Rewrite, Row, Table, TableName, Transaction, UniqueIndex, Value,
};

pub type Cells = (u8, u8, u8);
/// A row's image before and after.
pub type Edit = (Option<Cells>, Option<Cells>);

pub fn insert(row: Cells) -> Edit {
    (None, Some(row))
}

pub fn update(before: Cells, after: Cells) -> Edit {
    (Some(before), Some(after))
}

pub fn delete(row: Cells) -> Edit {
    (Some(row), None)
}

pub fn at(transaction: usize) -> Position {
    Position::new(1, 100 + 10 * transaction as u64)
}

pub fn name(table: usize) -> TableName {
    TableName::new("d", format!("t{table}"))
}

pub fn described(table: usize) -> Described {
    let columns = ["key", "seat", "value"].map(|name| Column::new(name, "int", false)).into();
    let mut table = Table::new(name(table), columns, UniqueIndex::new("PRIMARY", vec![0]));
    table.unique.push(UniqueIndex::new("by_seat", vec![1]));
    Described { table: Arc::new(table), estimated_rows: 0, estimated_row_bytes: 0 }
}

pub fn catalog(tables: usize, high: usize) -> Input {
    Input::Catalog(Catalog {
        tables: (0..tables).map(described).collect(),
        refused: Vec::new(),
        high: at(high),
    })
}

/// The first read of the catalog.
pub fn survey() -> Request {
    Request::Describe(Scope::AllBut([].into()))
}

pub fn ddl(target: Target, effect: Effect) -> Input {
    Input::Ddl(Ddl { target, effect })
}

pub fn replace() -> Effect {
    Effect::Replace("ALTER TABLE changes the type of value".to_owned())
}

pub fn bound(key: u8) -> Bound {
    Bound { sort: vec![key], key: vec![key] }
}

pub fn range(from: Option<u8>, to: Option<u8>) -> KeyRange {
    KeyRange { from: from.map(bound), to: to.map(bound) }
}

pub fn proof(end: usize, unnamed: u64, named: &[&str]) -> Input {
    Input::Proof(Proof { end: at(end), unnamed, named: named.iter().map(|gtid| gtid.to_string()).collect() })
}

fn changes(edits: impl IntoIterator<Item = (Op, Edit)>) -> Changes {
    let mut out = ChangesWriter::default();
    for (op, (before, after)) in edits {
        out.start(op);
        for (key, seat, value) in before.into_iter().chain(after) {
            out.image(|row| {
                [key, seat, value].into_iter().for_each(|cell| row.push(Value::UInt(cell.into())))
            });
        }
    }
    out.finish()
}

pub fn chunk(id: ChunkId, rows: &[Cells], rest: Option<u8>, high: usize) -> Input {
    let rows = changes(rows.iter().map(|&row| (Op::Read, insert(row))));
    Input::Chunk { id, chunk: Chunk { rows, rest: rest.map(bound), high: at(high) } }
}

/// Gives the machine what it wants of one row event, as the driver would.
pub fn feed(machine: &mut Machine, table: usize, edits: &[Edit]) {
    let op = |edit: &Edit| match edit {
        (None, _) => Op::Insert,
        (_, None) => Op::Delete,
        _ => Op::Update,
    };
    let changes = changes(edits.iter().map(|edit| (op(edit), *edit)));
    let mut keys = Packed::default();
    edits
        .iter()
        .flat_map(|&(before, after)| before.into_iter().chain(after))
        .for_each(|row| keys.push_with(|out| out.push(row.0)));
    let input = match machine.interest(&name(table)) {
        Interest::Unlisted => ddl(Target::Table(name(table)), Effect::CreateIfAbsent),
        Interest::None => return,
        Interest::Mention(table) => Input::Mention(table),
        Interest::Rows(table, _) => Input::Rows { table, changes, sort_keys: None },
        Interest::RowsAndKeys(table, _) => Input::Rows { table, changes, sort_keys: Some(keys) },
    };
    machine.handle(input).unwrap();
}

/// The changes in a part, each with its table.
pub fn edits(part: &Part) -> impl Iterator<Item = (usize, Op, Edit)> {
    let cells = |row: Row<'_>| {
        let cell = |column| row.get(column).unwrap().as_u64().unwrap() as u8;
        (cell(0), cell(1), cell(2))
    };
    part.events().filter_map(move |event| {
        let Event::Change(change) = event else { return None };
        assert_eq!(change.transaction.is_none(), change.op == Op::Read);
        Some((
            change.table.name.table[1..].parse().unwrap(),
            change.op,
            (change.before.map(cells), change.after.map(cells)),
        ))
    })
}

pub fn first_start(position: Position, rewrite: Rewrite) -> Start {
    let progress = Progress { cursor: Cursor::at(position), ..Progress::default() };
    Start { rewrite, ..Start::new(1, 1, None, progress) }
}

/// How far the table has got, if it is listed.
pub fn stage(progress: &Progress, table: usize) -> Option<Stage> {
    progress.tables.values().find(|entry| entry.name == name(table)).map(|entry| entry.stage)
}

pub struct Rig {
    pub machine: Machine,
    /// How many transactions have been begun.
    pub streamed: usize,
}

impl Rig {
    /// A machine that knows no table yet.
    pub fn new(limits: Limits) -> Self {
        Self { machine: Machine::new(first_start(at(0), Rewrite::Key), limits), streamed: 0 }
    }

    /// A machine that has committed the schemas of its tables, and has made no request since.
    pub fn with_tables(tables: usize, limits: Limits, rewrite: Rewrite) -> Self {
        let mut rig = Self { machine: Machine::new(first_start(at(0), rewrite), limits), streamed: 0 };
        assert_eq!(rig.requests(), [Request::Prove]);
        rig.give(proof(0, 0, &[]));
        assert_eq!(rig.requests(), [survey()]);
        rig.give(catalog(tables, 0));
        rig.commit_all();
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
        std::iter::from_fn(|| self.machine.poll_request()).collect()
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
        self.begin();
        feed(&mut self.machine, 0, edits);
        self.give(Input::Commit);
    }

    pub fn outputs(&mut self) -> Vec<Output> {
        let mut outputs = Vec::new();
        while self.machine.has_output() {
            outputs.push(self.machine.poll_output().unwrap());
        }
        assert_eq!(self.machine.poll_output(), None);
        outputs
    }

    /// Confirms every batch, and returns their changes.
    pub fn commit_all(&mut self) -> Vec<(Op, Edit)> {
        let mut found = Vec::new();
        while let Some(output) = self.machine.poll_output() {
            match output {
                Output::Part(part) => found.extend(edits(&part).map(|(_, op, edit)| (op, edit))),
                Output::Seal { checkpoint, .. } => self.give(Input::Confirmed(checkpoint.batch.number)),
                Output::Amend(_) => {}
            }
        }
        found
    }

    /// The same, for batches that hold copied rows alone.
    pub fn copied(&mut self) -> Vec<Cells> {
        let rows =
            self.commit_all().into_iter().map(|(op, (_, after))| after.filter(|_| op == Op::Read).unwrap());
        rows.collect()
    }
}
