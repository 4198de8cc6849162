//! The row that a story is about: which rows of the trace are it, and which chunks cover it.

use std::cmp::Ordering;
use std::collections::HashSet;

use plimsoll_engine::machine::{Input, Machine};
use plimsoll_engine::source::{Bound, KeyRange};
use plimsoll_engine::{Error, ErrorKind, Result, Row, Table, TableName, Value};

use crate::Trace;
use crate::format::Form;
use crate::replay::chunks::{Chunk, Chunks};
use crate::replay::player::play;
use crate::replay::{Observer, Replayed, Scene, words};

#[derive(Debug)]
pub(super) struct Subject {
    pub(super) table: String,
    key: Vec<serde_json::Value>,
    /// Its sort key, if any step has that.
    sort: Option<Vec<u8>>,
    /// The chunks whose SELECTs find it.
    finders: HashSet<u64>,
    is_redacted: bool,
}

/// The first pass over the trace.
struct Search {
    subject: Subject,
    chunks: Chunks,
    /// The names of the key's columns, once the table has been met.
    columns: Option<Vec<String>>,
}

fn misnamed(cause: String, remedy: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Config, cause).with_remedy(remedy)
}

impl Subject {
    pub(super) fn find(trace: &Trace, table: &str, key: &str) -> Result<Self> {
        let key = match serde_json::from_str(key) {
            Ok(serde_json::Value::Array(values)) => values,
            Ok(value @ (serde_json::Value::Number(_) | serde_json::Value::String(_))) => vec![value],
            _ => {
                let remedy = "write it as in 'shop.orders:[42]' or 'shop.lines:[42,\"a\"]', in quotes that keep the shell out";
                return Err(misnamed(format!("the key {key} is not a JSON array"), remedy));
            }
        };
        let subject =
            Self { table: table.to_owned(), key, sort: None, finders: HashSet::new(), is_redacted: false };
        let mut search = Search { subject, chunks: Chunks::default(), columns: None };
        play(trace, &mut search)?;
        match search.columns {
            None => Err(misnamed(
                format!("the trace has no table named {table}"),
                "write it as DB.TABLE; `--until STEP` lists the tables that the job had by then",
            )),
            Some(columns) if columns.is_empty() => Err(misnamed(
                format!("{table} has no key, so its rows have no stories"),
                "look at it with `--html`",
            )),
            Some(columns) if columns.len() != search.subject.key.len() => {
                let cause = format!(
                    "the key of {table} has {}: {}",
                    words::count(columns.len(), "column"),
                    columns.join(", ")
                );
                Err(misnamed(cause, "give a value for each, in that order"))
            }
            Some(_) => Ok(search.subject),
        }
    }

    pub(super) fn name(&self) -> String {
        format!("{}:{}", self.table, serde_json::Value::from(self.key.clone()))
    }

    pub(super) fn is_in(&self, table: &Table) -> bool {
        table.name == *self.table
    }

    /// Whether `row`, which is of its table, has its key.
    pub(super) fn is(&self, table: &Table, row: Row<'_>) -> bool {
        let columns = &table.key.columns;
        columns.len() == self.key.len()
            && columns
                .iter()
                .zip(&self.key)
                .all(|(&column, wanted)| row.get(column).is_some_and(|value| is_same(value, wanted)))
    }

    /// Whether it is the row whose key is written so.
    pub(super) fn is_named(&self, table: &TableName, key: &str) -> bool {
        let plain =
            |value: &serde_json::Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let theirs: Vec<serde_json::Value> = serde_json::from_str(key).unwrap_or_default();
        *table == *self.table && theirs.iter().map(plain).eq(self.key.iter().map(plain))
    }

    fn is_found_by(&self, chunk: &Chunk) -> bool {
        self.finders.contains(&chunk.number)
    }

    pub(super) fn is_covered_by(&self, chunk: &Chunk) -> bool {
        self.is_in(&chunk.table) && (self.is_found_by(chunk) || self.is_within(&chunk.table, &chunk.range))
    }

    /// Without its sort key, only a key of integers can be placed.
    fn is_within(&self, table: &Table, range: &KeyRange) -> bool {
        if let Some(sort) = &self.sort {
            return range.contains(sort);
        }
        let order = |bound: &Bound| {
            let values = Row::from_bytes(&bound.key)
                .filter(|_| !self.is_redacted && table.key.descending.is_empty())?
                .values();
            let theirs =
                values.map(|value| value.as_i64().map(i128::from).or(value.as_u64().map(i128::from)));
            let own = self
                .key
                .iter()
                .map(|value| value.as_i64().map(i128::from).or(value.as_u64().map(i128::from)));
            Some(own.collect::<Option<Vec<_>>>()?.cmp(&theirs.collect::<Option<_>>()?))
        };
        range.from.as_ref().is_none_or(|from| order(from).is_some_and(Ordering::is_ge))
            && range.to.as_ref().is_none_or(|to| order(to).is_some_and(Ordering::is_lt))
    }
}

/// A number may be written in quotes, and a DECIMAL without.
fn is_same(value: Value<'_>, wanted: &serde_json::Value) -> bool {
    match (value, wanted) {
        (Value::Text(text), serde_json::Value::String(wanted)) => text == wanted,
        (Value::Int(_) | Value::UInt(_), serde_json::Value::Number(wanted)) => {
            (value.as_i64(), value.as_u64()) == (wanted.as_i64(), wanted.as_u64())
        }
        (_, serde_json::Value::String(wanted)) => words::value(value).trim_matches('"') == wanted,
        (_, wanted) => {
            wanted.as_f64().is_some_and(|wanted| words::value(value).trim_matches('"').parse() == Ok(wanted))
        }
    }
}

impl Observer for Search {
    fn before(&mut self, _: &Scene, machine: &Machine, input: &Input) {
        let subject = &mut self.subject;
        match input {
            Input::Rows { table, changes, sort_keys: Some(sort_keys) } => {
                let Some(table) = machine.view().tables[table].schema().filter(|table| subject.is_in(table))
                else {
                    return;
                };
                let mut images = changes.iter().flat_map(|record| record.images()).zip(sort_keys.iter());
                let found = images.find(|(image, _)| subject.is(table, *image));
                subject.sort = found.map(|(_, sort)| sort.to_vec()).or(subject.sort.take());
            }
            Input::Chunk { id, chunk: reply } => {
                let chunk =
                    self.chunks.in_flight().find(|chunk| chunk.id == *id && subject.is_in(&chunk.table));
                let has_it = |chunk: &&Chunk| {
                    reply
                        .rows
                        .iter()
                        .filter_map(|record| record.after)
                        .any(|row| subject.is(&chunk.table, row))
                };
                let number = chunk.filter(has_it).map(|chunk| chunk.number);
                subject.finders.extend(number);
            }
            _ => {}
        }
    }

    fn after(&mut self, scene: &Scene, step: &Replayed) {
        self.chunks.follow(scene, step);
        self.subject.is_redacted = scene.form() == Form::Redacted;
        let tables: Vec<&Table> = match (step, &scene.machine) {
            (Replayed::Begin(..) | Replayed::Rejoin, Some(machine)) => {
                machine.view().tables.values().filter_map(|entry| Some(&**entry.schema()?)).collect()
            }
            (Replayed::Input(Input::Catalog(catalog), _), _) => {
                catalog.tables.iter().map(|found| &*found.table).collect()
            }
            _ => return,
        };
        for table in tables.into_iter().filter(|table| self.subject.is_in(table)) {
            if self.columns.as_ref().is_none_or(|columns| columns.len() != self.subject.key.len()) {
                self.columns = Some(
                    table.key.columns.iter().map(|&column| table.columns[column].name.clone()).collect(),
                );
            }
        }
    }
}
