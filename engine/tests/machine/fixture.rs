//! Small tables, and the inputs that tell a machine of them.
//!
//! A row is `(key, seat, value)`, with a unique index on the seat. Transaction `n` ends at position `at(n)`.

use std::sync::Arc;

use plimsoll_engine::machine::{
    ChunkId, Input, Interest, Machine, Progress, Refusable, Request, Stage, Start,
};
use plimsoll_engine::source::{
    Bound, Catalog, Changes, ChangesWriter, Chunk, Cursor, Ddl, Described, Effect, KeyRange, Packed, Proof,
    Scope, Target, Window,
};
use plimsoll_engine::{
    Change, Column, Error, ErrorKind, Event, Filling, Op, Part, Position, Reshape, Rewrite, Row, Table,
    TableName, UniqueIndex, Value,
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

pub fn transactions_before(position: Position) -> usize {
    assert_eq!((position.file, position.offset % 10), (1, 0), "a transaction ends there");
    (position.offset as usize - 100) / 10
}

pub fn name(table: usize) -> TableName {
    TableName::new("d", format!("t{table}"))
}

/// The number that [`name`] was given.
pub fn number(name: &TableName) -> usize {
    name.table[1..].parse().unwrap()
}

const COLUMNS: [&str; 3] = ["key", "seat", "value"];

/// A table's schema. DDL rotates the columns, so a row that is read under the wrong schema comes out wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    key_index: usize,
    pub keyless: bool,
}

pub const KEYED: Shape = Shape { key_index: 0, keyless: false };
pub const KEYLESS: Shape = Shape { key_index: 0, keyless: true };

impl Shape {
    pub fn of(table: &Table) -> Self {
        Self { key_index: table.column("key").unwrap(), keyless: table.is_keyless() }
    }

    pub fn rotated(self) -> Self {
        Self { key_index: (self.key_index + 1) % 3, ..self }
    }

    pub fn described(self, table: usize) -> Described {
        let columns = self.arrange(COLUMNS).map(|name| Column::new(name, "int", false)).into();
        let key = if self.keyless { Vec::new() } else { vec![self.key_index] };
        let mut table = Table::new(name(table), columns, UniqueIndex::new("PRIMARY", key));
        table
            .unique
            .extend((!self.keyless).then(|| UniqueIndex::new("by_seat", vec![(self.key_index + 1) % 3])));
        Described { table: Arc::new(table), estimated_rows: 0, estimated_row_bytes: 0 }
    }

    /// The ALTER TABLE that moves the last column to the front.
    pub fn rotation(self, table: usize) -> Effect {
        let [before, after] = [self, self.rotated()].map(|shape| shape.described(table).table);
        Effect::Reshape(Arc::new(Reshape::new(before, after, [2, 0, 1].map(Filling::Was), Vec::new())))
    }

    pub fn changes(self, edits: impl IntoIterator<Item = (Op, Edit)>) -> Changes {
        let mut out = ChangesWriter::default();
        for (op, (before, after)) in edits {
            out.start(op);
            for cells in before.into_iter().chain(after).map(|cells| self.arrange(cells.into())) {
                out.image(|row| cells.into_iter().for_each(|cell: u8| row.push(Value::UInt(cell.into()))));
            }
        }
        out.finish()
    }

    pub fn reads(self, rows: &[Cells]) -> Changes {
        self.changes(rows.iter().map(|&row| (Op::Read, insert(row))))
    }

    fn arrange<T>(self, mut cells: [T; 3]) -> [T; 3] {
        cells.rotate_right(self.key_index);
        cells
    }
}

pub fn catalog(tables: usize, high: usize) -> Input {
    let tables = (0..tables).map(|table| KEYED.described(table)).collect();
    Input::Catalog(Catalog { tables, high: at(high), ..Catalog::default() })
}

/// The first read of the catalog.
pub fn survey() -> Request {
    Request::Describe(Scope::AllBut([].into()))
}

/// A later one, of these tables.
pub fn describe(tables: &[usize]) -> Request {
    Request::Describe(Scope::Only(tables.iter().copied().map(name).collect()))
}

pub fn table(table: usize) -> Target {
    Target::Table(name(table))
}

pub fn database() -> Target {
    Target::Database("d".to_owned())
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

pub fn chunk(id: ChunkId, rows: &[Cells], rest: Option<u8>, high: usize) -> Input {
    Input::Chunk { id, chunk: Chunk { rows: KEYED.reads(rows), rest: rest.map(bound), high: at(high) } }
}

pub fn window(low: usize, high: usize) -> Input {
    Input::Window(Window { opened: true, low: at(low), high: at(high) })
}

pub fn denied() -> Error {
    Error::new(ErrorKind::Source, "the server refused")
}

pub fn refusal(of: Refusable, high: usize) -> Input {
    Input::Refused { of, error: denied(), high: at(high) }
}

/// Gives the machine what it wants of one row event, as the driver would.
pub fn feed(machine: &mut Machine, table: usize, shape: Shape, edits: &[Edit]) {
    let in_force = machine.schema(&name(table));
    assert!(in_force.is_none_or(|schema| Shape::of(schema) == shape), "the schema in force is the binlog's");
    let op = |edit: &Edit| match edit {
        (None, _) => Op::Insert,
        (_, None) => Op::Delete,
        _ => Op::Update,
    };
    let changes = shape.changes(edits.iter().map(|edit| (op(edit), *edit)));
    let mut keys = Packed::default();
    edits
        .iter()
        .flat_map(|&(before, after)| before.into_iter().chain(after))
        .for_each(|row| keys.push_with(|out| out.push(row.0)));
    let input = match machine.interest(&name(table)) {
        Interest::Unlisted => ddl(Target::Table(name(table)), Effect::CreateIfAbsent),
        Interest::None => Input::Skipped(Arc::new(name(table))),
        Interest::Mention(table) => Input::Mention(table),
        Interest::Rows(table, _) => Input::Rows { table, changes, sort_keys: None },
        Interest::RowsAndKeys(table, _) => Input::Rows { table, changes, sort_keys: Some(keys) },
    };
    machine.handle(input).unwrap();
}

pub fn edit_of(change: &Change<'_>) -> Edit {
    assert_eq!(change.transaction.is_none(), change.op == Op::Read);
    let cells = |row: Row<'_>| {
        COLUMNS
            .map(|name| row.get(change.table.column(name).unwrap()).unwrap().as_u64().unwrap() as u8)
            .into()
    };
    (change.before.map(cells), change.after.map(cells))
}

/// The changes in a part.
pub fn edits(part: &Part) -> impl Iterator<Item = (Op, Edit)> {
    part.events().filter_map(|event| {
        let Event::Change(change) = event else { return None };
        Some((change.op, edit_of(&change)))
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
