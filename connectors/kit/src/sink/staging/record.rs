//! What a database stores about each table of each job.

use plimsoll_engine::TableName;
use serde::{Deserialize, Serialize};

use super::Selection;
use crate::Place;
use crate::sink::{CopyState, Owner};

/// One source table in one job. `L` is a [`Database::Layout`](super::Database::Layout).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record<L> {
    /// The job.
    pub job: u64,
    /// The table's name in the source.
    pub name: TableName,
    /// How far its newest copy has got.
    pub stage: CopyState,
    /// The copy that is in its target, where readers see it.
    pub shown: Option<TableCopy<L>>,
    /// A newer copy, and the staging table that it is in.
    pub staged: Option<(String, TableCopy<L>)>,
}

/// One copy of a table's rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableCopy<L> {
    /// Where the routes sent it.
    pub place: Place,
    /// The table that readers know, named as a statement names it.
    pub target: String,
    /// The columns and the key that its rows need.
    pub layout: L,
}

impl<L> TableCopy<L> {
    /// Its rows, in a table that it may share.
    pub fn own_rows(&self) -> Selection<'_> {
        self.place.merge.map_or(Selection::All, |_| Selection::Of(&self.place.origin))
    }
}

impl<L> Record<L> {
    /// Its newest copy, and the table that has the rows. A record with no copy is never stored.
    pub fn newest(&self) -> (&str, &TableCopy<L>) {
        let staged = self.staged.as_ref().map(|(staging, copy)| (&**staging, copy));
        staged.or(self.shown.as_ref().map(|copy| (&*copy.target, copy))).expect("a record has a copy")
    }

    pub(super) fn is_shown_in(&self, target: &str) -> bool {
        self.shown.as_ref().is_some_and(|shown| shown.target == target)
    }

    /// One owner for each of its copies, shown or staged, whose target is `target`.
    pub(super) fn owners<'a>(&'a self, target: &'a str) -> impl Iterator<Item = Owner<'a>> {
        let copies = self.shown.iter().chain(self.staged.iter().map(|(_, copy)| copy));
        let copies = copies.filter(move |copy| copy.target == target);
        copies.map(|copy| Owner { job: self.job, table: &self.name, place: &copy.place })
    }
}
