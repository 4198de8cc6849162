//! The schemas in force at the stream's position, and how they are first read.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::copy::TableCopy;
use super::{Copied, Limits, TableId, rewrite};
use crate::source::{Catalog, Ddl, Described, Target};
use crate::{Error, ErrorKind, Position, Result, Rewrite, Table, TableName};

/// The catalog has the same race as a chunk. It is read between a proved low mark and a high mark, adopted at the
/// high mark, and read again if DDL lies between.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct CatalogRead {
    /// The low mark must have reached this: the start of the stream, or the last DDL.
    floor: Position,
    step: Step,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Step {
    Wanted,
    Reading { stale: bool },
    Read(Catalog),
}

impl CatalogRead {
    pub(super) fn new(floor: Position) -> Self {
        Self { floor, step: Step::Wanted }
    }

    pub(super) fn want_read(&mut self, low_mark: Position) -> bool {
        let want = self.step == Step::Wanted && low_mark >= self.floor;
        if want {
            self.step = Step::Reading { stale: false };
        }
        want
    }

    pub(super) fn take_reply(&mut self, catalog: Catalog) {
        let Step::Reading { stale } = self.step else { panic!("the catalog was asked for") };
        self.step = if stale { Step::Wanted } else { Step::Read(catalog) };
    }

    /// Takes note of DDL in the transaction that ends at `end`.
    pub(super) fn invalidate(&mut self, end: Position) {
        self.floor = end;
        self.step = match self.step {
            Step::Reading { .. } => Step::Reading { stale: true },
            Step::Wanted | Step::Read(_) => Step::Wanted,
        };
    }

    /// The tables, once the stream has passed their high mark.
    pub(super) fn take_settled(&mut self, position: Position) -> Option<Vec<Described>> {
        match &mut self.step {
            Step::Read(catalog) if catalog.high <= position => Some(std::mem::take(&mut catalog.tables)),
            _ => None,
        }
    }
}

/// The captured tables.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tables {
    described: Arc<[Described]>,
    ids: BTreeMap<TableName, TableId>,
    /// For each table, the columns in which a change splits an update.
    watched: Vec<Vec<usize>>,
    /// For each table that waits, the end of the last transaction whose changes to it may have been skipped.
    floors: Vec<Position>,
}

impl Tables {
    pub(super) fn new(described: Arc<[Described]>, rewrite: &Rewrite, floor: Position) -> Self {
        let schemas = described.iter().map(|described| &described.table);
        Self {
            ids: schemas.clone().enumerate().map(|(id, table)| (table.name.clone(), id)).collect(),
            watched: schemas.map(|table| rewrite::watched_columns(table, rewrite)).collect(),
            floors: vec![floor; described.len()],
            described,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.described.len()
    }

    pub(super) fn described(&self) -> &Arc<[Described]> {
        &self.described
    }

    pub(super) fn schema(&self, id: TableId) -> &Arc<Table> {
        &self.described[id].table
    }

    pub(super) fn watched(&self, id: TableId) -> &[usize] {
        &self.watched[id]
    }

    pub(super) fn find(&self, name: &TableName) -> Result<TableId> {
        self.ids.get(name).copied().ok_or_else(|| {
            let cause = format!(
                "the binlog changes {name}, which matches the job's tables but was not in the catalog"
            );
            Error::new(ErrorKind::Source, cause).with_new_copy("grant SELECT on it or exclude it, then")
        })
    }

    pub(super) fn raise_floor(&mut self, id: TableId, end: Position) {
        self.floors[id] = end;
    }

    pub(super) fn begin_copy(&self, id: TableId, copied: Copied, limits: &Limits) -> TableCopy {
        TableCopy::new(&self.described[id], copied, self.floors[id], *limits)
    }

    /// Fails if the statement changes a captured table, or makes one.
    pub(super) fn check_untouched(&self, ddl: &Ddl) -> Result<()> {
        let touched = match &ddl.target {
            Target::Table(name) => Some(name),
            Target::TableIfAbsent(name) => Some(name).filter(|name| !self.ids.contains_key(name)),
            Target::Database(database) => self.ids.keys().find(|name| name.database == *database),
        };
        touched.map_or(Ok(()), |name| {
            let cause = format!(
                "{} touches the captured table {name}, and schema changes are not followed",
                ddl.verb
            );
            Err(Error::new(ErrorKind::Source, cause).needing_new_copy())
        })
    }
}
