//! The statements that staging needs.

use plimsoll_engine::{Reshape, Result, Table, TableName};

use super::{Record, TableCopy};
use crate::Place;

/// Some of a table's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selection<'a> {
    /// All of them.
    All,
    /// Those with this origin.
    Of(&'a str),
    /// Those with none of these origins.
    NotOf(&'a [&'a str]),
}

/// A table as the database has it.
#[derive(Clone, Debug)]
pub struct Found<L> {
    /// Its columns and its key.
    pub layout: L,
    /// Whether it has the column that tells the rows of shards apart.
    pub has_origin: bool,
    /// Whether it has the mark that jobs put on their targets, such as a comment. If not, somebody else made or replaced it.
    pub is_marked: bool,
}

/// A table's columns and key, in a database's own terms.
pub trait TableLayout: Clone + PartialEq + Send + Sync {
    /// Says why a table with this layout cannot hold every row of `wanted` exactly, if it cannot.
    fn check_holds(&self, wanted: &Self) -> Result<(), String>;
}

/// A connection to a database whose transactions cover DDL. Each call is part of the open one, and each lock lasts until that ends.
pub trait Database: Sync {
    /// How it describes a table.
    type Layout: TableLayout;

    /// Where a table that is routed to `place` goes, and how. It fails if that is not allowed.
    fn plan(&self, table: &Table, place: &Place) -> Result<TableCopy<Self::Layout>>;

    /// Reads a record, and keeps other jobs from changing it.
    fn lock_record(
        &self,
        job: u64,
        name: &TableName,
    ) -> impl Future<Output = Result<Option<Record<Self::Layout>>>> + Send;

    /// The records, of all jobs, that have a shown or a staged copy for this target.
    fn records_at(&self, target: &str) -> impl Future<Output = Result<Vec<Record<Self::Layout>>>> + Send;

    /// Stores a record, or removes one that has no copy left.
    fn save(&self, record: &Record<Self::Layout>) -> impl Future<Output = Result<()>> + Send;

    /// Keeps other jobs from claiming or altering the table of this name, which need not exist.
    fn lock_target(&self, target: &str) -> impl Future<Output = Result<()>> + Send;

    /// Describes a table, if there is one.
    fn find(&self, table: &str) -> impl Future<Output = Result<Option<Found<Self::Layout>>>> + Send;

    /// Like `find`, and locks the table against schema changes. If it does not exist, the transaction may be unusable afterwards.
    fn lock_table(&self, table: &str) -> impl Future<Output = Result<Option<Found<Self::Layout>>>> + Send;

    /// Whether the table has any such row.
    fn has_rows(&self, table: &str, rows: Selection<'_>) -> impl Future<Output = Result<bool>> + Send;

    /// Marks a table that somebody else made. The inner error says why not: a trigger, say, would act on the job's changes.
    fn adopt(&self, target: &str) -> impl Future<Output = Result<Result<(), String>>> + Send;

    /// Makes an empty table that no reader knows, and returns its name.
    fn create_staging(&self, layout: &Self::Layout) -> impl Future<Output = Result<String>> + Send;

    /// Creates or alters the copy's target so that it can hold the copy's rows, which are not in it yet, and marks it. `former` is
    /// the table's earlier layout: drop its columns that neither `copy` nor `shards` have. `shards` are the layouts of the target's
    /// other copies. If `is_alone`, the target is empty, and its columns get exactly this copy's types.
    fn fit_target(
        &self,
        copy: &TableCopy<Self::Layout>,
        former: Option<&Self::Layout>,
        shards: &[&Self::Layout],
        is_alone: bool,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Brings the rows of a table that no other shard shares from the layout `old` into `new`.
    fn alter(
        &self,
        table: &str,
        reshape: &Reshape,
        old: &Self::Layout,
        new: &Self::Layout,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Adds the rows that `copy` has in one table to another, whose columns may be wider.
    fn copy_rows(
        &self,
        copy: &TableCopy<Self::Layout>,
        from: &str,
        into: &str,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Deletes rows, and holds up no reader.
    fn delete_rows(&self, table: &str, rows: Selection<'_>) -> impl Future<Output = Result<()>> + Send;

    /// Drops a table, if there is one.
    fn drop_table(&self, table: &str) -> impl Future<Output = Result<()>> + Send;
}
