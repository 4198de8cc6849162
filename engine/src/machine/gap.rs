//! Passes a gap in the log, where the tables may have changed with no events to show it.
//!
//! One batch moves the job past the gap and marks every table as being verified, so no crash can leave the one without the other.
//!
//! The stream goes on meanwhile, so that where nothing was lost each change still comes once. But what was lost may be DDL, and rows
//! would then be misread. So a table whose schema in the catalog is not the one in force is read again instead. Its notes count too,
//! since later DDL is interpreted by them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Entry, Machine};
use crate::source::{Catalog, Scope, Target};
use crate::{Error, Position, ReadBack, Result};

impl Machine {
    /// The tables that [`Input::Gap`](super::Input::Gap) needs the catalog of.
    pub fn gap_scope(&self) -> Scope {
        Scope::Only(self.tables.known().filter(|name| self.schema(name).is_some()).cloned().collect())
    }

    pub(super) fn pass_gap(&mut self, to: Position, error: Error, catalog: &Catalog) -> Result<()> {
        // After a takeover the stream comes this way again.
        if self.takeover.is_some() {
            self.advance(to);
            return Ok(());
        }
        // A verification is there to find what a gap has left, so it compares no more than it was asked to.
        let ids = self.tables.covered(&Target::All);
        let repairs = !self.only_compares;
        // A new copy of everything is a person's choice, where consumers have to take it in.
        let is_choice = self.repairs.read_back == ReadBack::Nothing && !self.repairs.is_volatile;
        if repairs && is_choice && ids.iter().any(|&id| self.is_begun(id)) {
            return Err(error);
        }
        let found = BTreeMap::from_iter(catalog.tables.iter().map(|found| (&found.table.name, &found.table)));
        let is_misread = |entry: &Entry| {
            entry.in_force().zip(found.get(&entry.name)).is_none_or(|(own, found)| own != *found)
        };
        for (&id, _) in Arc::clone(self.tables.ancestors()).iter().filter(|(_, entry)| is_misread(entry)) {
            self.forget_ancestor(id, false);
        }
        for id in ids {
            if is_misread(self.tables.entry(id)) || repairs && !self.is_comparable(id) {
                self.reread(id);
            } else if repairs {
                self.tables.change(id, |entry| entry.is_being_verified = true);
            }
        }
        if repairs {
            self.catalog.survey_again();
            self.outbox.fill();
            self.repairs.has_passed_gap = true;
        }
        self.advance(to);
        Ok(())
    }
}
