//! Passes a gap in the log, where the tables may have changed with no events to show it.
//!
//! One batch moves the job past the gap and puts every table in doubt, so no crash can leave the one without the other.
//! A sink is read back only as a run starts, so the run ends there, and the next one repairs.
//!
//! The stream goes on meanwhile, so that where nothing was lost each change still comes once. But what was lost may be DDL, and rows
//! would then be misread. So a table whose shape in the catalog is not the one in force is copied again instead.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Machine;
use crate::source::{Catalog, Scope, Target};
use crate::{Error, Position, ReadBack, Result};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Gaps {
    read_back: ReadBack,
    is_volatile: bool,
    pub(super) has_passed_one: bool,
}

impl Gaps {
    pub(super) fn new(read_back: ReadBack, is_volatile: bool) -> Self {
        Self { read_back, is_volatile, has_passed_one: false }
    }
}

impl Machine {
    /// The tables that [`Input::Gap`](super::Input::Gap) needs the catalog of.
    pub fn gap_scope(&self) -> Scope {
        Scope::Only(self.tables.known().filter(|name| self.schema(name).is_some()).cloned().collect())
    }

    pub(super) fn pass_gap(&mut self, to: Position, error: Error, catalog: &Catalog) -> Result<()> {
        // After a takeover the stream comes this way again, and a verification is there to find what a gap has left.
        if self.takeover.is_none() && !self.only_compares {
            let (ids, Gaps { read_back, is_volatile, .. }) =
                (self.tables.covered(&Target::All), self.gaps.clone());
            // A new copy of everything is a person's choice, where consumers have to take it in.
            if read_back == ReadBack::Nothing && !is_volatile && ids.iter().any(|&id| self.is_begun(id)) {
                return Err(error);
            }
            let found =
                BTreeMap::from_iter(catalog.tables.iter().map(|found| (&found.table.name, &found.table)));
            for id in ids {
                let entry = self.tables.entry(id);
                let is_misread = self.schema(&entry.name).is_some_and(|in_force| {
                    found.get(&entry.name).is_none_or(|found| !in_force.looks_like(found))
                });
                if is_misread || entry.why_incomparable(read_back).is_some() {
                    self.recopy(id);
                } else {
                    self.tables.change(id, |entry| entry.is_doubted = true);
                }
            }
            self.catalog.survey_again();
            self.outbox.fill();
            self.gaps.has_passed_one = true;
        }
        self.advance(to);
        Ok(())
    }
}
