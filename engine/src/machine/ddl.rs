//! Follows DDL. What is understood is applied in place. Anything else has one safe answer: read the table again.

use std::sync::Arc;

use super::{Entry, Machine, OnSchemaChange, Stage, TableId, Unconfirmed};
use crate::model::batch::Body;
use crate::source::{Ddl, Effect, Target};
use crate::{Error, ErrorKind, Reshape, Result};

impl Machine {
    pub(super) fn ddl(&mut self, Ddl { target, effect }: Ddl) -> Result<()> {
        let end = self.transaction().end;
        let covered = self.tables.covered(&target);
        self.check_takeover(&target, &effect)?;
        match &effect {
            Effect::Replace(reason) => self.check_may_recopy(covered.iter().copied(), reason)?,
            // After a takeover the stream comes this way again, and a verification is there to find what such a write has left.
            Effect::UnloggedWrite(_) if self.takeover.is_some() || self.only_compares => return Ok(()),
            // Like a row, it tells of a table whose CREATE was not logged.
            Effect::UnloggedWrite(_) if matches!(&target, Target::Table(name) if self.tables.find(name).is_none()) =>
            {
                return self.ddl(Ddl { target, effect: Effect::CreateIfAbsent });
            }
            Effect::UnloggedWrite(reason) => {
                self.check_may_recopy(covered.iter().copied().filter(|&id| !self.is_comparable(id)), reason)?
            }
            _ => {}
        }
        self.keep_boundary();
        let is_left_out = |id| target.covers(&self.tables.entry(id).name);
        if matches!(effect, Effect::Replace(_) | Effect::Drop) && self.left_out().into_iter().any(is_left_out)
        {
            self.retry_orphans();
        }
        self.alter_ancestors(&target, &effect);
        for id in covered {
            match &effect {
                Effect::CreateIfAbsent => {}
                // It is followed as an ancestor.
                Effect::Reshape(_) if self.tables.entry(id).is_suspended => {}
                Effect::Reshape(reshape) => self.reshape(id, reshape),
                Effect::Truncate => self.truncate(id),
                Effect::Drop if self.tables.entry(id).is_suspended => self.drop_rows(id),
                Effect::Drop => self.drop_table(id),
                Effect::Replace(_) => self.reread(id),
                Effect::UnloggedWrite(_) => self.note_unlogged_write(id),
            }
        }
        match (&target, &effect) {
            (Target::Table(name), Effect::CreateIfAbsent | Effect::Replace(_)) => {
                self.tables.list(name);
            }
            // It may have made a table that it does not name.
            (_, Effect::Replace(_)) => self.catalog.survey_again(),
            _ => {}
        }
        match effect {
            Effect::Truncate | Effect::UnloggedWrite(_) => {}
            _ if self.catalog.is_done(&self.tables) => self.catalog.raise_floor(end),
            _ => self.catalog.disturb(target, end),
        }
        Ok(())
    }

    /// Call before changing the tables in a transaction.
    pub(super) fn keep_boundary(&mut self) {
        if !self.is_output_whole() {
            self.boundary = Some(Box::new(self.progress()));
        }
    }

    /// Tells the sink that the table's rows are not current, and has the table read afresh.
    pub(super) fn recopy(&mut self, id: TableId) {
        if self.is_begun(id) {
            self.emit(id, Body::Recopy);
        }
        self.abandon(id);
        self.tables.change(id, |entry| {
            entry.stage = Stage::Unread;
            entry.is_inherited = false;
            entry.unconfirmed = Unconfirmed::Nothing;
            entry.refusal = None;
            entry.end_verification();
        });
    }

    /// The same, at a person's wish. A table that is suspended is not read until it is set aside once more.
    pub(super) fn set_aside(&mut self, id: TableId, is_suspended: bool) {
        self.recopy(id);
        self.tables.change(id, |entry| entry.is_suspended = is_suspended);
    }

    /// Stops following these tables, whose rows the sink keeps, and takes up again any other that was removed before.
    pub(super) fn set_removed(&mut self, removed: &[TableId]) {
        let is_news = |id: &TableId| self.tables.entry(*id).is_removed != removed.binary_search(id).is_ok();
        for id in Vec::from_iter(self.tables.captured().keys().copied().filter(is_news)) {
            if self.tables.entry(id).described.is_none() {
                self.drop_table(id);
                continue;
            }
            self.set_aside(id, false);
            self.tables.change(id, |entry| entry.is_removed = !entry.is_removed);
            self.outbox.fill();
        }
    }

    pub(super) fn drop_table(&mut self, id: TableId) {
        // The sink may have the table from before the job started over, and only a batch shows that it is not listed.
        if self.tables.entry(id).described.is_none() && self.outbox.has_begun() && self.takeover.is_none() {
            self.force_batch();
        }
        self.drop_rows(id);
        self.tables.remove(id);
    }

    fn drop_rows(&mut self, id: TableId) {
        self.abandon(id);
        if self.tables.entry(id).described.is_some() {
            self.emit(id, Body::Drop);
            self.tables.change(id, |entry| entry.described = None);
        }
    }

    /// Gives up all reading of the table, and any schema that the sink has not been given.
    fn abandon(&mut self, id: TableId) {
        self.tables.change(id, |entry| {
            if let Some((described, previous)) = entry.described.as_mut().zip(entry.previous.take()) {
                described.table = previous;
            }
        });
        self.copies.abandon(id);
        self.repairs.end(id);
        self.catalog.unchecked.remove(&self.tables.entry(id).name);
        self.catalog.unlogged.remove(&self.tables.entry(id).name);
    }

    /// An empty table needs no copy and no comparison, so one whose schema is in force is live from here on.
    fn truncate(&mut self, id: TableId) {
        if self.is_begun(id) {
            self.emit(id, Body::Truncate);
        }
        let &Entry { ref name, stage, is_being_verified, is_inherited, .. } = self.tables.entry(id);
        if is_being_verified && self.catalog.unchecked.contains(name) {
            // The next run checks its shape only if it is still being verified.
            self.begin_anew(id);
        } else if stage == Stage::Uncopied || stage == Stage::Live && is_being_verified {
            self.copies.cancel(id);
            self.repairs.settle(id);
            self.go_live(id);
        }
        if is_inherited {
            self.tables.change(id, |entry| entry.is_inherited = false);
        }
    }

    fn reshape(&mut self, id: TableId, reshape: &Arc<Reshape>) {
        assert_eq!(self.tables.schema(id), reshape.before(), "DDL is interpreted under the schema in force");
        self.tables.change(id, |entry| {
            entry.described.as_mut().expect("it has a schema").table = Arc::clone(reshape.after());
        });
        self.copies.restart(id, self.tables.described(id), self.transaction().end);
        if reshape.shows() && self.tables.entry(id).previous.is_none() {
            self.emit(id, Body::Reshape(Arc::clone(reshape)));
            self.outbox.set_apart(self.progress());
        } else if reshape.is_news && self.outbox.has_begun() && self.takeover.is_none() {
            // A sink that builds secondary indexes finds them in a batch's checkpoint.
            self.force_batch();
        }
    }

    /// Whether the sink may hold rows of the table.
    pub(super) fn is_begun(&self, id: TableId) -> bool {
        let entry = self.tables.entry(id);
        entry.stage == Stage::Live || entry.is_being_verified || self.copies.has_copied_some(id)
    }

    pub(super) fn check_may_recopy(
        &self,
        mut ids: impl Iterator<Item = TableId>,
        reason: &str,
    ) -> Result<()> {
        // One whose schema is not in force is being read again already.
        let begun = ids.find(|&id| self.is_begun(id) && self.tables.entry(id).stage != Stage::Unread);
        let Some(id) = begun.filter(|_| self.on_schema_change == OnSchemaChange::Stop) else {
            return Ok(());
        };
        let name = &self.tables.entry(id).name;
        let cause =
            format!("{name} would have to be copied again, and on_schema_change is \"stop\": {reason}");
        Err(Error::new(ErrorKind::Source, cause).with_new_copy_of(name, "to go on,"))
    }
}
