//! A server in memory, whose rows each have a key and a version.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use plimsoll_engine::machine::{Input, Request};
use plimsoll_engine::source::{
    Bound, Catalog, Changes, ChangesWriter, Chunk, Ddl, Described, KeyRange, Origin, Proof, RowWriter, Window,
};
use plimsoll_engine::{Column, Op, Position, Table, TableName, UniqueIndex, Value};

#[derive(Clone, Debug)]
pub enum Key {
    Int(u64),
    Text(String),
}

impl From<u64> for Key {
    fn from(number: u64) -> Self {
        Self::Int(number)
    }
}

impl From<&str> for Key {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl Key {
    /// Text is collated shortest first, which no order by value would give.
    pub fn sort(&self) -> Vec<u8> {
        match self {
            Self::Int(number) => number.to_be_bytes().to_vec(),
            Self::Text(text) => [&text.len().to_be_bytes(), text.as_bytes()].concat(),
        }
    }

    fn value(&self) -> Value<'_> {
        match self {
            Self::Int(number) => Value::UInt(*number),
            Self::Text(text) => Value::Text(text),
        }
    }

    fn bound(&self) -> Bound {
        let mut key = Vec::new();
        RowWriter::new(&mut key).push(self.value());
        Bound { sort: self.sort(), key }
    }
}

/// A row's key and version.
pub type Cells = (Key, u64);

pub fn changes<'a>(records: impl IntoIterator<Item = (Op, &'a [Cells])>) -> Changes {
    let mut out = ChangesWriter::default();
    for (op, images) in records {
        out.start(op);
        for (key, version) in images {
            out.image(|row| {
                [key.value(), Value::UInt(*version)].into_iter().for_each(|value| row.push(value))
            });
        }
    }
    out.finish()
}

fn reads<'a>(rows: impl Iterator<Item = &'a Cells>) -> Changes {
    changes(rows.map(|row| (Op::Read, std::slice::from_ref(row))))
}

/// One transaction.
#[derive(Clone, Debug)]
pub enum Logged {
    Row(usize, Op, Vec<Cells>),
    Ddl(Ddl),
}

#[derive(Debug)]
pub struct Server {
    pub origin: Arc<Origin>,
    pub tables: Vec<Arc<Table>>,
    /// Each transaction, with its end.
    pub log: Vec<(Position, Logged)>,
    pub end: Position,
    /// Each table's rows, by sort key.
    rows: Vec<BTreeMap<Vec<u8>, Cells>>,
    /// The one page of the snapshot that is open.
    page: Option<Changes>,
}

impl Server {
    pub fn new() -> Self {
        Self {
            origin: origin("first"),
            tables: Vec::new(),
            log: Vec::new(),
            end: Position::new(1, 1000),
            rows: Vec::new(),
            page: None,
        }
    }

    /// Adds a table to the database `shop`.
    pub fn with(mut self, name: &str, keys: impl IntoIterator<Item = impl Into<Key>>) -> Self {
        let columns = ["id", "version"].map(|name| Column::new(name, "bigint", false)).into();
        let table = Table::new(TableName::new("shop", name), columns, UniqueIndex::new("PRIMARY", vec![0]));
        self.tables.push(Arc::new(table));
        self.rows.push(keys.into_iter().map(Into::into).map(|key: Key| (key.sort(), (key, 1))).collect());
        self
    }

    /// Takes the last table's primary key away.
    pub fn keyless(mut self) -> Self {
        Arc::make_mut(self.tables.last_mut().expect("there is a table")).key.columns.clear();
        self
    }

    /// Updates a row, or inserts it.
    pub fn write(&mut self, table: usize, key: impl Into<Key>) {
        let images = self.write_unlogged(table, key);
        self.append(Logged::Row(table, if images.len() == 2 { Op::Update } else { Op::Insert }, images));
    }

    /// The same, as under `sql_log_bin = 0`. Gives the row's images.
    pub fn write_unlogged(&mut self, table: usize, key: impl Into<Key>) -> Vec<Cells> {
        let key = key.into();
        let before = self.rows[table].get(&key.sort()).cloned();
        let after = (key.clone(), before.as_ref().map_or(1, |(_, version)| version + 1));
        self.rows[table].insert(key.sort(), after.clone());
        before.into_iter().chain([after]).collect()
    }

    /// Deletes a row, or gives it another key.
    pub fn remove(&mut self, table: usize, key: impl Into<Key>, to: Option<Key>) {
        let before = self.rows[table].remove(&key.into().sort()).expect("the row exists");
        let op = if to.is_some() { Op::Update } else { Op::Delete };
        let after = to.into_iter().flat_map(|key| self.write_unlogged(table, key));
        let images = [before].into_iter().chain(after).collect();
        self.append(Logged::Row(table, op, images));
    }

    /// Each transaction takes 100 bytes.
    pub fn append(&mut self, logged: Logged) {
        self.end = Position::new(self.end.file, self.end.offset + 100);
        self.log.push((self.end, logged));
    }

    pub fn rotate(&mut self) {
        self.end = Position::new(self.end.file + 1, 0);
    }

    /// Another server takes over, whose positions are lower.
    pub fn fail_over(&mut self) {
        self.origin = origin("second");
        self.log = Vec::new();
        self.end = Position::new(1, 4);
    }

    pub fn answer(&mut self, request: &Request) -> Input {
        let high = self.end;
        match request {
            Request::Prove => Input::Proof(Proof { end: high, ..Proof::default() }),
            Request::Describe(scope) => {
                let described =
                    |table| Described { table: Arc::clone(table), estimated_rows: 0, estimated_row_bytes: 0 };
                let tables = self.tables.iter().filter(|table| scope.contains(&table.name)).map(described);
                Input::Catalog(Catalog { tables: tables.collect(), high, ..Catalog::default() })
            }
            Request::Cut { copy, table, range, rows } => {
                let bound = self.rows_in(table, range).nth(*rows).map(|(key, _)| key.bound());
                Input::Cuts { copy: *copy, bounds: bound.into_iter().collect() }
            }
            Request::Read { id, table, range, rows } => {
                let mut found = self.rows_in(table, range);
                let rows = reads(found.by_ref().take(*rows));
                let rest = found.next().map(|(key, _)| key.bound());
                Input::Chunk { id: *id, chunk: Chunk { rows, rest, high } }
            }
            Request::OpenSnapshot { table, .. } => {
                self.page = Some(reads(self.rows_in(table, &KeyRange::default())));
                Input::Window(Window { opened: true, low: high, high })
            }
            Request::Page => Input::Page(self.page.take()),
        }
    }

    fn rows_in(&self, table: &Table, range: &KeyRange) -> impl Iterator<Item = &Cells> {
        let index = self.tables.iter().position(|own| own.name == table.name).expect("the table exists");
        let from = range.from.as_ref().map_or(Unbounded, |from| Included(from.sort.clone()));
        let to = range.to.as_ref().map_or(Unbounded, |to| Excluded(to.sort.clone()));
        self.rows[index].range((from, to)).map(|(_, row)| row)
    }
}

fn origin(server: &str) -> Arc<Origin> {
    Arc::new(Origin { server: server.to_owned(), log_name: "binlog".to_owned(), ..Origin::default() })
}
