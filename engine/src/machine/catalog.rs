//! Reads schemas from the server's catalog, which may be far ahead of the stream.
//!
//! The catalog has the same race as a chunk. It is read between a proved low mark and a high mark, and adopted at the
//! high mark. A table with DDL between the two is read again, and holds no other table up.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::mask::{self, Mask};
use super::tables::Tables;
use super::{Machine, Stage};
use crate::model::batch::Body;
use crate::source::{Catalog, Scope, Target};
use crate::{Position, Result, TableName};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct CatalogRead {
    /// The low mark must have reached this, the start of the stream, since earlier DDL was not seen.
    floor: Position,
    surveyed: bool,
    /// DDL that a read may miss, with the end of its transaction.
    recent: Vec<(Target, Position)>,
    /// Tables with no schema in force whose rows a read may miss, with the end of the last such transaction.
    sighted: BTreeMap<Arc<TableName>, Position>,
    reading: Option<(Scope, Option<Catalog>)>,
}

impl CatalogRead {
    pub(super) fn new(floor: Position, surveyed: bool) -> Self {
        Self { floor, surveyed, recent: Vec::new(), sighted: BTreeMap::new(), reading: None }
    }

    pub(super) fn is_surveyed(&self) -> bool {
        self.surveyed
    }

    /// Whether every captured table's schema is in force.
    pub(super) fn is_done(&self, tables: &Tables) -> bool {
        self.surveyed && self.reading.is_none() && tables.unread().is_empty()
    }

    /// Starts a read whose low mark is `low_mark`, if one would be of use.
    pub(super) fn poll(&mut self, low_mark: Position, tables: &Tables) -> Option<Scope> {
        if self.reading.is_some() || low_mark < self.floor {
            return None;
        }
        self.recent.retain(|(_, end)| *end > low_mark);
        let scope = if self.surveyed {
            let calm: Vec<_> = tables.unread().iter().filter(|name| self.is_calm(name)).cloned().collect();
            (!calm.is_empty()).then(|| Scope::Only(calm.into()))?
        } else {
            self.is_calm_overall().then(|| Scope::AllBut(tables.known().cloned().collect()))?
        };
        self.floor = low_mark;
        self.sighted.retain(|_, end| *end > low_mark);
        self.reading = Some((scope.clone(), None));
        Some(scope)
    }

    pub(super) fn take_reply(&mut self, catalog: Catalog) {
        self.reading.as_mut().expect("the catalog was asked for").1 = Some(catalog);
    }

    /// Takes note of DDL in the transaction that ends at `end`.
    pub(super) fn disturb(&mut self, target: Target, end: Position) {
        if end > self.floor {
            self.recent.push((target, end));
        }
    }

    /// Takes note that the table has rows in the transaction that ends at `end`.
    pub(super) fn sight(&mut self, name: Arc<TableName>, end: Position) {
        if end > self.floor {
            self.sighted.insert(name, end);
        }
    }

    /// Has the catalog searched for tables again.
    pub(super) fn survey_again(&mut self) {
        self.surveyed = false;
    }

    pub(super) fn mask(&mut self, mask: &mut impl Mask) {
        self.reading
            .iter_mut()
            .flat_map(|(_, catalog)| catalog)
            .for_each(|catalog| mask::catalog(catalog, mask));
    }

    fn is_calm(&self, name: &TableName) -> bool {
        !self.recent.iter().any(|(target, _)| target.covers(name))
    }

    /// Whether no recent DDL has touched tables that it does not name.
    fn is_calm_overall(&self) -> bool {
        self.recent.iter().all(|(target, _)| matches!(target, Target::Table(_)))
    }

    fn take_settled(&mut self, position: Position) -> Option<(Scope, Catalog)> {
        let is_due = |catalog: &Catalog| catalog.high <= position;
        let (scope, catalog) = self.reading.take_if(|(_, catalog)| catalog.as_ref().is_some_and(is_due))?;
        Some((scope, catalog?))
    }
}

impl Machine {
    /// Adopts the catalog once the stream has passed its high mark.
    pub(super) fn adopt_catalog(&mut self) -> Result<()> {
        let position = self.cursor.position;
        let Some((scope, Catalog { tables, refused, .. })) = self.catalog.take_settled(position) else {
            return Ok(());
        };
        if let Some((_, error)) = refused.iter().find(|(name, _)| self.catalog.is_calm(name)) {
            return Err(error.clone());
        }
        for described in tables {
            let id = self.tables.list(&described.table.name);
            assert_eq!(self.tables.entry(id).stage, Stage::Unread, "a schema in force is not read again");
            if self.catalog.is_calm(&described.table.name) && !self.adopt_doubted(id, &described) {
                // Its row changes up to here were skipped undecoded.
                self.copies.enqueue(id, &described.table, position);
                self.tables
                    .change(id, |entry| (entry.described, entry.stage) = (Some(described), Stage::Uncopied));
                if self.takeover.is_none() {
                    self.emit(id, Body::Schema);
                }
            }
        }
        // One that was asked for by name is listed already, unless it has been dropped since.
        for (name, _) in refused.iter().filter(|_| matches!(scope, Scope::AllBut(_))) {
            self.tables.list(name);
        }
        // A table whose CREATE was not logged may be newer than the read, and only its rows tell of it.
        let sighted;
        (sighted, self.catalog.sighted) =
            std::mem::take(&mut self.catalog.sighted).into_iter().partition(|(name, _)| scope.contains(name));
        for (name, end) in sighted {
            let id = self.tables.list(&name);
            if self.tables.entry(id).stage == Stage::Unread {
                self.catalog.disturb(Target::Table(TableName::clone(&name)), end);
            }
        }
        let absent =
            self.tables.unread().iter().filter(|name| scope.contains(name) && self.catalog.is_calm(name));
        for id in absent.filter_map(|name| self.tables.find(name)).collect::<Vec<_>>() {
            self.drop_table(id);
        }
        if let Scope::AllBut(known) = &scope {
            // A table that the read left out, and that has been dropped since, may have a successor.
            let all_remain = known.iter().all(|name| self.tables.find(name).is_some());
            self.catalog.surveyed |= all_remain && self.catalog.is_calm_overall();
        }
        self.outbox.touch();
        // The first batch records where the job stands, also if there is no table yet.
        if !self.outbox.has_begun() && self.takeover.is_none() {
            self.outbox.fill();
        }
        Ok(())
    }
}
