//! A change to a table's shape, which a sink makes to the rows that it holds.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::conversion::Conversion;
use super::row::{OwnedRow, Row, RowWriter, Value};
use super::table::Table;
use crate::machine::Mask;

/// What the rows that a sink already holds have in one column of the new shape.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Filling<'a> {
    /// What they had in the column at this index in the old shape.
    Was(usize),
    /// This value, since the column is new, or its old values do not fit its new type.
    Fill(Value<'a>),
}

/// How a table's old columns map to its new ones. The key's values stay the same, though its columns may move.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reshape {
    before: Arc<Table>,
    after: Arc<Table>,
    /// For each new column, its index among the old ones.
    was: Vec<Option<usize>>,
    /// A row with a value for each column that has none.
    fill: Vec<u8>,
    /// The new columns that are signed integers and were unsigned ones.
    made_signed: Vec<usize>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_provisional: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    conversions: Vec<Conversion>,
    /// Whether [`apply`](Self::apply) makes those conversions.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    converts: bool,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    statement: String,
    /// Whether the two tables differ only in what no row shows. Their stand-ins in a trace may not differ at all.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_news: bool,
}

impl Reshape {
    /// Only sources and tests make these. `columns` has one entry for each column of `after`.
    #[doc(hidden)]
    pub fn new<'a>(
        before: Arc<Table>,
        after: Arc<Table>,
        columns: impl IntoIterator<Item = Filling<'a>>,
        made_signed: Vec<usize>,
    ) -> Self {
        let mut was = Vec::new();
        let mut fill = Vec::new();
        for column in columns {
            was.push(match column {
                Filling::Was(index) => Some(index),
                Filling::Fill(value) => {
                    RowWriter::new(&mut fill).push(value);
                    None
                }
            });
        }
        assert_eq!(was.len(), after.columns.len(), "every column is accounted for");
        let key =
            after.key.columns.iter().map(|column| was[*column].filter(|_| !made_signed.contains(column)));
        assert!(key.eq(before.key.columns.iter().copied().map(Some)), "the key's values stay the same");
        let mut reshape = Self {
            before,
            after,
            was,
            fill,
            made_signed,
            is_provisional: false,
            conversions: Vec::new(),
            converts: false,
            statement: String::new(),
            is_news: false,
        };
        reshape.is_news = reshape.before != reshape.after && !reshape.shows();
        reshape
    }

    /// Gives it its [`statement`](Self::statement).
    #[doc(hidden)]
    #[must_use]
    pub fn made_by(self, statement: impl Into<String>) -> Self {
        Self { statement: statement.into(), ..self }
    }

    /// The statement that made the change, for messages, with `?` for each value. It is empty if there is no single one.
    pub fn statement(&self) -> &str {
        &self.statement
    }

    /// Makes it [provisional](Self::is_provisional). `conversions` are for the columns whose old values may not fit.
    #[doc(hidden)]
    #[must_use]
    pub fn provisional(self, conversions: Vec<Conversion>) -> Self {
        Self { is_provisional: true, conversions, ..self }
    }

    /// Whether the table is being read again, so that the rows are right only once it is live. Until then a column may have
    /// placeholders or values in their old form, and a unique index may not hold. The job calls
    /// [`read_back`](crate::Sink::read_back) next, and corrects what that gives.
    pub fn is_provisional(&self) -> bool {
        self.is_provisional
    }

    /// The same change for a sink that can hold any value in any column, and whose readers are better off with an old value
    /// than with a placeholder. Such a value may not fit its type. A key's bytes change if its sign does.
    #[must_use]
    pub fn converting(&self) -> Self {
        let columns = self.columns().enumerate().map(|(index, filling)| match self.conversion(index) {
            Some(conversion) if conversion.keeps_values() => Filling::Was(conversion.was),
            _ => filling,
        });
        let mut conversions = self.conversions.clone();
        conversions.retain(|conversion| conversion.from != conversion.into);
        let (before, after) = (Arc::clone(&self.before), Arc::clone(&self.after));
        Self {
            is_provisional: self.is_provisional,
            statement: self.statement.clone(),
            converts: !conversions.is_empty(),
            conversions,
            ..Self::new(before, after, columns, self.made_signed.clone())
        }
    }

    /// How the new column at `index` can be made from an old one whose values may not fit it.
    #[doc(hidden)]
    pub fn conversion(&self, index: usize) -> Option<&Conversion> {
        self.conversions.iter().find(|conversion| conversion.index == index)
    }

    /// Whether [`apply`](Self::apply) leaves the bytes of each row's key as they are. With no key, that is the whole row.
    #[doc(hidden)]
    pub fn keeps_keys(&self) -> bool {
        let is_converted = |index: &usize| self.converts && self.conversion(*index).is_some();
        self.keeps_rows() || !self.after.is_keyless() && !self.after.key.columns.iter().any(is_converted)
    }

    /// The table as it was.
    pub fn before(&self) -> &Arc<Table> {
        &self.before
    }

    /// The table from now on.
    pub fn after(&self) -> &Arc<Table> {
        &self.after
    }

    /// One entry for each column of [`after`](Self::after).
    pub fn columns(&self) -> impl Iterator<Item = Filling<'_>> {
        let mut fill = Row(&self.fill).values();
        self.was.iter().map(move |was| match was {
            Some(index) => Filling::Was(*index),
            None => Filling::Fill(fill.next().expect("each new column has a value")),
        })
    }

    /// The indexes of the new columns that are signed integers and were unsigned ones.
    #[doc(hidden)]
    pub fn made_signed(&self) -> &[usize] {
        &self.made_signed
    }

    /// Whether [`apply`](Self::apply) leaves every row as it is, as after a new name or a wider type.
    pub fn keeps_rows(&self) -> bool {
        self.made_signed.is_empty()
            && !self.converts
            && self.was.iter().copied().eq((0..self.before.columns.len()).map(Some))
    }

    /// Appends `row`, which has the old shape, in the new one: byte for byte its next before-image. Its key keeps its bytes.
    pub fn apply(&self, row: Row<'_>, out: &mut Vec<u8>) {
        let (old, mut new): (Vec<_>, _) = (row.values().collect(), RowWriter::new(out));
        for (index, column) in self.columns().enumerate() {
            let conversion = self.conversion(index).filter(|_| self.converts);
            if conversion.is_some_and(|conversion| conversion.into.push(old[conversion.was], &mut new)) {
                continue;
            }
            new.push(match column {
                Filling::Was(was) if self.made_signed.contains(&index) => {
                    old[was].as_i64().map_or(old[was], Value::Int)
                }
                Filling::Was(was) => old[was],
                Filling::Fill(value) => value,
            });
        }
    }

    /// The same, as a row of its own.
    pub fn applied(&self, row: Row<'_>) -> OwnedRow {
        let mut new = OwnedRow::default();
        self.apply(row, &mut new.0);
        new
    }

    pub(crate) fn mask(&mut self, mask: &mut impl Mask) {
        mask.table(&mut self.before);
        mask.table(&mut self.after);
        mask.cells(&mut self.fill);
    }

    /// Whether a sink could tell the two shapes apart.
    pub(crate) fn shows(&self) -> bool {
        !self.keeps_rows() || !self.before.looks_like(&self.after)
    }
}
