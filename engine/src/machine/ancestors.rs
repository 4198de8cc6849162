//! Follows the schemas of the tables that are not delivered, but whose changes may cascade into ones that are.
//!
//! The source streams a fixed set of them in each run, so one that is dropped stays listed.

use std::sync::Arc;

use super::{Entry, Machine, Stage, TableId};
use crate::source::{Described, Effect, Target};

impl Machine {
    pub(super) fn alter_ancestors(&mut self, target: &Target, effect: &Effect) {
        for (&id, entry) in Arc::clone(self.tables.ancestors()).iter() {
            match effect {
                _ if !target.covers(&entry.name) => {}
                Effect::Reshape(reshape) => self.tables.change(id, |entry| {
                    entry.described.as_mut().expect("it has a schema").table = Arc::clone(reshape.after());
                }),
                Effect::CreateIfAbsent if !entry.is_removed => {}
                Effect::CreateIfAbsent | Effect::Replace(_) => self.forget_ancestor(id, false),
                Effect::Drop => self.forget_ancestor(id, true),
                Effect::Truncate | Effect::UnloggedWrite(_) => {}
            }
        }
    }

    /// Has its schema read again, unless it `is_gone`.
    pub(super) fn forget_ancestor(&mut self, id: TableId, is_gone: bool) {
        self.tables
            .change(id, |entry| *entry = Entry { is_removed: is_gone, ..Entry::new(entry.name.clone()) });
    }

    pub(super) fn adopt_ancestor(&mut self, id: TableId, described: Described) {
        self.tables.change(id, |entry| {
            *entry =
                Entry { described: Some(described), stage: Stage::Live, ..Entry::new(entry.name.clone()) };
        });
    }
}
