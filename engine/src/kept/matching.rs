//! Turns values into bytes that are equal exactly when a foreign key takes the values to be.

use std::collections::BTreeMap;

use crate::model::row::with_length;
use crate::source::{Packed, RawValue};
use crate::{Row, Table, Value};

/// These differ from the tags of a row's other cells.
const NEGATIVE: u8 = 1;
const NATURAL: u8 = 2;
const COLLATED: u8 = 7;
const ANSWERS_MAX: usize = 1 << 14;

/// [`FollowCascades::match_key`](crate::source::FollowCascades::match_key).
pub(crate) type MatchKey<'a> = &'a (dyn Fn(&str, &str, &mut Vec<u8>) -> bool + Sync);

/// Texts whose match keys only the server can give.
#[derive(Debug)]
pub(crate) struct Unmatched {
    pub(crate) collation: String,
    pub(crate) texts: Packed,
}

pub(super) struct Matcher<'a> {
    local: MatchKey<'a>,
    /// What the server has said, by collation and text.
    answers: BTreeMap<String, BTreeMap<Vec<u8>, Vec<u8>>>,
}

/// Appends a cell so that integers keep their order, whatever their sign's type.
pub(super) fn push_cell(cell: &[u8], out: &mut Vec<u8>) {
    let (tag, number) = match Row(cell).raw_values().next() {
        Some(RawValue::Other(Value::Int(number))) => {
            (if number < 0 { NEGATIVE } else { NATURAL }, number as u64)
        }
        Some(RawValue::Other(Value::UInt(number))) => (NATURAL, number),
        _ => return out.extend_from_slice(cell),
    };
    out.push(tag);
    out.extend(number.to_be_bytes());
}

pub(super) fn cell(row: Row<'_>, column: usize) -> &[u8] {
    row.cells().nth(column).expect("a row has its table's columns")
}

fn collated<'a>(table: &'a Table, column: usize, row: Row<'a>) -> Option<(&'a str, &'a str)> {
    let collation = table.columns[column].collation.as_deref()?;
    Some((collation, row.get(column)?.as_str()?))
}

impl<'a> Matcher<'a> {
    pub(super) fn new(local: MatchKey<'a>) -> Self {
        Self { local, answers: BTreeMap::new() }
    }

    /// Keeps its memory bounded. Do not call it between an answer and its use.
    pub(super) fn trim(&mut self) {
        if self.answers.values().map(BTreeMap::len).sum::<usize>() > ANSWERS_MAX {
            self.answers.clear();
        }
    }

    /// What must be asked before these `columns` of `rows` can be matched, if anything.
    pub(super) fn check<'r, Rows: Iterator<Item = Row<'r>>>(
        &self,
        table: &Table,
        columns: impl IntoIterator<Item = usize>,
        rows: impl Fn() -> Rows,
    ) -> Option<Unmatched> {
        let mut scrap = Vec::new();
        columns.into_iter().find_map(|column| {
            let collation = table.columns[column].collation.as_ref()?;
            let unknown = rows().filter_map(|row| row.get(column)?.as_str()).filter(|text| {
                scrap.clear();
                !self.push_text(collation, text, &mut scrap)
            });
            let texts = Packed::from_iter(unknown.map(str::as_bytes));
            (!texts.is_empty()).then(|| Unmatched { collation: collation.clone(), texts })
        })
    }

    pub(super) fn learn(&mut self, asked: Unmatched, keys: &Packed) {
        assert_eq!(asked.texts.len(), keys.len(), "the source matches every text");
        let pairs = asked.texts.iter().zip(keys.iter()).map(|(text, key)| (text.to_vec(), key.to_vec()));
        self.answers.entry(asked.collation).or_default().extend(pairs);
    }

    /// Appends the match key of these columns of a row that has been checked. It is of no use, and this returns false, if one
    /// of them is NULL.
    pub(super) fn push(&self, table: &Table, columns: &[usize], row: Row<'_>, out: &mut Vec<u8>) -> bool {
        columns.iter().all(|&column| {
            if let Some((collation, text)) = collated(table, column, row) {
                out.push(COLLATED);
                let is_known = with_length(out, |out| self.push_text(collation, text, out));
                assert!(is_known, "a row is checked before it is matched");
                return true;
            }
            let cell = cell(row, column);
            push_cell(cell, out);
            cell.len() > 1
        })
    }

    pub(super) fn key(&self, table: &Table, columns: &[usize], row: Row<'_>) -> Option<Vec<u8>> {
        let mut key = Vec::new();
        self.push(table, columns, row, &mut key).then_some(key)
    }

    fn push_text(&self, collation: &str, text: &str, out: &mut Vec<u8>) -> bool {
        let answer = || self.answers.get(collation)?.get(text.as_bytes());
        (self.local)(collation, text, out) || answer().inspect(|key| out.extend_from_slice(key)).is_some()
    }
}
