//! The vertical axis of one table: every key that the trace shows of it, in the order of its index.
//!
//! Only a chunk's bounds and the changes during a copy come with sort keys. Those keys make the backbone. A chunk's rows
//! are in order, so they are threaded into it. What is left is placed by value, which for collated text is a guess.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::rc::Rc;

use plimsoll_engine::source::Bound;
use plimsoll_engine::{Row, Table, Value};

use crate::replay::words;

/// A key's number: at first in the order of the replay, and in the page from top to bottom.
pub(super) type KeyId = usize;

#[derive(Debug, Default)]
pub(super) struct Keys {
    ids: HashMap<Rc<str>, KeyId>,
    keys: Vec<Key>,
}

#[derive(Debug)]
struct Key {
    /// As a JSON array.
    label: Rc<str>,
    /// Bytes that compare as its values do.
    value: Box<[u8]>,
    sort: Option<Box<[u8]>>,
}

/// What one SELECT found between two bounds, in order.
pub(super) struct Read<'a> {
    pub(super) from: Option<KeyId>,
    pub(super) to: Option<KeyId>,
    pub(super) rows: &'a [KeyId],
}

impl Keys {
    pub(super) fn of_row(&mut self, table: &Table, row: Row<'_>, sort: Option<&[u8]>) -> KeyId {
        let values = table.key.columns.iter().filter_map(|&column| row.get(column));
        self.add(table, words::key(table, row), values, sort)
    }

    pub(super) fn of_bound(&mut self, table: &Table, bound: &Bound) -> KeyId {
        let values = Row::from_bytes(&bound.key).into_iter().flat_map(Row::values);
        self.add(table, words::bound(bound), values, Some(&bound.sort))
    }

    pub(super) fn find(&self, label: &str) -> Option<KeyId> {
        self.ids.get(label).copied()
    }

    fn add<'a>(
        &mut self,
        table: &Table,
        label: String,
        values: impl Iterator<Item = Value<'a>>,
        sort: Option<&[u8]>,
    ) -> KeyId {
        let id = *self.ids.entry(label.into()).or_insert_with_key(|label| {
            self.keys.push(Key { label: Rc::clone(label), value: comparable(table, values), sort: None });
            self.keys.len() - 1
        });
        if let Some(sort) = sort {
            self.keys[id].sort = Some(sort.into());
        }
        id
    }

    /// Gives the keys in order, one on each line and with no brackets, and each key's index among them.
    pub(super) fn finish<'a>(self, reads: impl Iterator<Item = Read<'a>>) -> (String, Vec<KeyId>) {
        let mut lines = String::new();
        let mut indexes = vec![0; self.keys.len()];
        for (index, id) in self.with_the_rest(&self.thread(reads)).into_iter().enumerate() {
            let label = &self.keys[id].label;
            lines.push_str(&label[1..label.len() - 1]);
            lines.push('\n');
            indexes[id] = index;
        }
        (lines, indexes)
    }

    fn by_value(&self, one: KeyId, other: KeyId) -> Ordering {
        self.keys[one].value.cmp(&self.keys[other].value)
    }

    /// The keys that have a sort key or were read, in order.
    fn thread<'a>(&self, reads: impl Iterator<Item = Read<'a>>) -> Vec<KeyId> {
        // A ring, in which one more entry stands for both ends. A key that is not in it has no successor.
        let end = self.keys.len();
        let mut next = vec![None; end + 1];
        let mut backbone = Vec::from_iter((0..end).filter(|&id| self.keys[id].sort.is_some()));
        backbone.sort_by_key(|&id| &self.keys[id].sort);
        let last = backbone.into_iter().fold(end, |last, id| *next[last].insert(id));
        next[last] = Some(end);

        let mut last_read = vec![0; end];
        for (Read { from, to, rows }, read) in reads.zip(1..) {
            rows.iter().chain(&to).for_each(|&id| last_read[id] = read);
            let mut last = from.unwrap_or(end);
            for &row in rows {
                if next[row].is_none() {
                    // Keys that this SELECT did not find may lie between its rows.
                    let is_before =
                        |&id: &KeyId| id != end && last_read[id] != read && self.by_value(id, row).is_lt();
                    while let Some(id) = next[last].filter(is_before) {
                        last = id;
                    }
                    next[row] = next[last].replace(row);
                }
                last = row;
            }
        }
        std::iter::successors(next[end], |&id| next[id]).take_while(|&id| id != end).collect()
    }

    fn with_the_rest(&self, placed: &[KeyId]) -> Vec<KeyId> {
        let mut is_placed = vec![false; self.keys.len()];
        placed.iter().for_each(|&id| is_placed[id] = true);
        let mut rest = Vec::from_iter((0..self.keys.len()).filter(|&id| !is_placed[id]));
        rest.sort_by(|&one, &other| self.by_value(one, other));
        let mut order = Vec::with_capacity(self.keys.len());
        let mut placed = placed;
        for id in rest {
            let (below, above) =
                placed.split_at(placed.partition_point(|&other| self.by_value(other, id).is_lt()));
            order.extend(below.iter().chain([&id]));
            placed = above;
        }
        order.extend(placed);
        order
    }
}

/// Text goes by its lower case, as it does in most collations.
fn comparable<'a>(table: &Table, values: impl Iterator<Item = Value<'a>>) -> Box<[u8]> {
    let mut out = Vec::new();
    let whole = |number: i128| (number ^ i128::MIN).to_be_bytes();
    let real =
        |number: f64| (number.to_bits() ^ if number.is_sign_negative() { !0 } else { 1 << 63 }).to_be_bytes();
    for (value, column) in values.zip(&table.key.columns) {
        let start = out.len();
        match value {
            Value::Int(number) => out.extend(whole(number.into())),
            Value::UInt(number) => out.extend(whole(number.into())),
            Value::Float(number) => out.extend(real(number.into())),
            Value::Double(number) => out.extend(real(number)),
            Value::Text(text)
                if table.columns.get(*column).is_some_and(|it| it.sql_type.starts_with("decimal")) =>
            {
                out.extend(real(text.parse().unwrap_or_default()));
            }
            Value::Text(text) => out.extend(text.to_lowercase().bytes().chain([0])),
            Value::Bytes(bytes) => out.extend(bytes.iter().chain(&[0])),
            _ => {}
        }
        if table.key.descending.contains(column) {
            out[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
    }
    out.into()
}
