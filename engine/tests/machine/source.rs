//! What a server's tables hold at one moment, and how it then answers.

use std::collections::BTreeMap;

use plimsoll_engine::Table;
use plimsoll_engine::machine::{Input, Refusable, Request};
use plimsoll_engine::source::{Catalog, Chunk, KeyRange};

use crate::fixture::*;

/// One table, with its rows in order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Contents {
    pub shape: Shape,
    pub rows: Vec<Cells>,
}

impl Contents {
    pub fn rows_in(&self, range: &KeyRange) -> Vec<Cells> {
        let holds = |key| {
            range.from.iter().all(|from| from.key[0] <= key) && range.to.iter().all(|to| key < to.key[0])
        };
        self.rows.iter().copied().filter(|row| holds(row.0)).collect()
    }
}

/// The tables, by number.
#[derive(Clone, Debug, Default)]
pub struct Source(pub BTreeMap<usize, Contents>);

impl Source {
    /// Adds or replaces a table. Each row's seat is its key, and its value is 0.
    pub fn with(mut self, table: usize, shape: Shape, keys: &[u8]) -> Self {
        self.0.insert(table, Contents { shape, rows: keys.iter().map(|&key| (key, key, 0)).collect() });
        self
    }

    /// Table 0 alone.
    pub fn of(shape: Shape, keys: &[u8]) -> Self {
        Self::default().with(0, shape, keys)
    }

    /// The table, if it has this shape.
    pub fn find(&self, table: &Table) -> Option<&Contents> {
        self.0.get(&number(&table.name)).filter(|found| found.shape == Shape::of(table))
    }

    /// Answers a request for the catalog, cuts or a chunk, with `high` transactions in the binlog.
    pub fn answer(&self, request: &Request, high: usize) -> Input {
        match request {
            Request::Describe(scope) => {
                let tables = self.0.iter().filter(|(table, _)| scope.contains(&name(**table)));
                let tables = tables.map(|(&table, found)| found.shape.described(table)).collect();
                Input::Catalog(Catalog { tables, high: at(high), ..Catalog::default() })
            }
            Request::Cut { copy, table, range, rows } => {
                let Some(found) = self.find(table) else { return refusal(Refusable::Cut(*copy), high) };
                let bounds = found.rows_in(range).get(*rows).map(|row| bound(row.0));
                Input::Cuts { copy: *copy, bounds: bounds.into_iter().collect() }
            }
            // The server cannot tell that the job expects another shape, so its rows may be of no use.
            Request::Read { id, table, range, rows } => {
                let Some(found) = self.0.get(&number(&table.name)) else {
                    return refusal(Refusable::Read(*id), high);
                };
                let all = found.rows_in(range);
                let (rows, rest) = all.split_at(all.len().min(*rows));
                let rows = found.shape.reads(rows);
                let rest = rest.first().map(|row| bound(row.0));
                Input::Chunk { id: *id, chunk: Chunk { rows, rest, high: at(high) } }
            }
            Request::Prove | Request::OpenSnapshot { .. } | Request::Page => {
                panic!("{request:?} needs more than tables")
            }
        }
    }
}
