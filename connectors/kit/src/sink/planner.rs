//! Turns the job's events into operations for a backend. It knows each table's copy state and target, and does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use plimsoll_engine::machine::{self, Body, Entry, Item, TableList};
use plimsoll_engine::{BatchId, Commit, Holdings, Result, Run, TableName};

use super::{Batch, Contents, CopyState, Operation, Rows, TableState, refusal};
use crate::{Place, Routes};

pub(super) struct Planner {
    run: Run,
    routes: Routes,
    /// The batch that the sink holds.
    held: Option<BatchId>,
    tables: BTreeMap<TableName, Known>,
    /// The tables whose operations go unchecked, since the job is about to give them up.
    waived: Vec<TableName>,
    repairing: BTreeSet<TableName>,
    /// The job's own list of tables, as of the last batch.
    listed: TableList,
    has_found_leftovers: bool,
}

struct Known {
    stage: CopyState,
    place: Place,
    /// Whether this run has checked that the routes still send the table to `place`.
    is_route_checked: bool,
}

/// What must be done before a batch is committed, though no event calls for it.
#[derive(Default)]
pub(super) struct Ending<'a> {
    retired: Vec<TableName>,
    leftovers: Vec<TableName>,
    pub(super) batch: Batch<'a>,
}

impl Ending<'_> {
    pub(super) fn operations(&self) -> impl Iterator<Item = Operation<'_>> {
        self.retired
            .iter()
            .map(Operation::Retire)
            .chain(self.leftovers.iter().map(Operation::DiscardLeftover))
    }
}

impl Planner {
    pub(super) fn new(run: Run, routes: Routes, contents: Contents) -> Self {
        let tables = contents.tables.into_iter().map(|table| {
            (table.name, Known { stage: table.stage, place: table.place, is_route_checked: false })
        });
        Self {
            run,
            routes,
            held: contents.batch,
            tables: tables.collect(),
            waived: Vec::new(),
            repairing: BTreeSet::new(),
            listed: TableList::default(),
            has_found_leftovers: false,
        }
    }

    pub(super) fn held(&self) -> Option<BatchId> {
        self.held
    }

    pub(super) fn waive(&mut self, tables: Vec<TableName>) {
        self.waived = tables;
    }

    pub(super) fn begin_repair(&mut self, holdings: &Holdings) {
        self.repairing.extend(holdings.tables().map(|table| table.name.clone()));
    }

    /// Retires every table and forgets the stored batch, if the run may start over or the sink has current tables but no batch.
    pub(super) fn start_over(&mut self) -> Option<Ending<'static>> {
        let current = self.tables.iter().filter(|(_, known)| known.stage != CopyState::Stale);
        let retired = Vec::from_iter(current.map(|(name, _)| name.clone()));
        if !self.held.map_or(!retired.is_empty(), |held| self.run.may_start_over(held)) {
            return None;
        }
        retired.iter().for_each(|name| self.retire(name));
        let batch = Batch { previous: self.held.take(), ..Batch::default() };
        Some(Ending { retired, leftovers: Vec::new(), batch })
    }

    /// The operation for one item of a part, unless it is empty.
    pub(super) fn plan<'a>(&'a mut self, item: &'a Item) -> Result<Option<Operation<'a>>> {
        let (table, name) = (&item.table, &item.table.name);
        Ok(Some(match &item.body {
            Body::Schema => Operation::Create(table, self.begin(name)),
            Body::Inherit => Operation::Adopt(table, self.begin(name)),
            Body::Rows(_, changes) if changes.is_empty() => return Ok(None),
            Body::Rows(..) => {
                self.check_current(name)?;
                Operation::Write(Rows { item, is_repairing: self.repairing.contains(name) })
            }
            Body::Reshape(reshape) => self.check_current(name).map(|()| Operation::Alter(reshape))?,
            Body::Truncate => self.check_current(name).map(|()| Operation::Clear(table))?,
            Body::Copied => {
                self.check_current(name)?;
                self.tables.get_mut(name).into_iter().for_each(|known| known.stage = CopyState::Live);
                Operation::Publish(table)
            }
            Body::Recopy => {
                self.retire(name);
                Operation::Retire(name)
            }
            Body::Drop => {
                self.tables.remove(name);
                Operation::Discard(table)
            }
            Body::Checked(..) | Body::Verified(_) | Body::Unlogged | Body::Postponed => {
                unreachable!("the driver compares these")
            }
        }))
    }

    fn begin(&mut self, name: &TableName) -> &Place {
        let known =
            Known { stage: CopyState::Copying, place: self.routes.place(name), is_route_checked: true };
        self.tables.insert(name.clone(), known);
        &self.tables[name].place
    }

    fn retire(&mut self, name: &TableName) {
        self.tables.get_mut(name).into_iter().for_each(|known| known.stage = CopyState::Stale);
    }

    /// Fails if the table is unknown or retired, or if the routes now send it elsewhere. A table in `waived` always passes.
    fn check_current(&mut self, name: &TableName) -> Result<()> {
        if self.waived.contains(name) {
            return Ok(());
        }
        let Some(known) = self.tables.get_mut(name).filter(|known| known.stage != CopyState::Stale) else {
            let cause = format!("the sink has no current copy of {name}, or another job has taken it over");
            return Err(
                refusal(cause).with_new_copy_of(name, "leave the table to that job and exclude it here, or")
            );
        };
        if !known.is_route_checked {
            self.routes.place(name).check_unmoved(&known.place, name)?;
            known.is_route_checked = true;
        }
        Ok(())
    }

    /// Ends a batch. The result depends only on the batch and on what the sink holds, so it is the same when a batch is sent again.
    pub(super) fn end<'a>(&mut self, commit: &'a Commit) -> Result<Ending<'a>> {
        commit.check_follows(self.held)?;
        let progress = &commit.checkpoint().progress;
        let last = std::mem::replace(&mut self.listed, Arc::clone(&progress.tables));
        let is_same = Arc::ptr_eq(&last, &progress.tables);
        let changed = progress.tables.iter().take_while(|_| !is_same);
        let changed = Vec::from_iter(
            changed.filter(|(id, entry)| last.get(id) != Some(entry)).map(|(_, entry)| &**entry),
        );

        for entry in changed.iter().filter(|entry| !entry.is_being_verified) {
            self.repairing.remove(&entry.name);
        }

        // A table that is parked or removed before its first row gets no event.
        let is_current = |name| self.tables.get(name).is_some_and(|known| known.stage != CopyState::Stale);
        let resting = changed.iter().filter(|entry| entry.is_at_rest() && is_current(&entry.name));
        let retired = Vec::from_iter(resting.map(|entry| entry.name.clone()));
        retired.iter().for_each(|name| self.retire(name));

        // A job that has started over gets no event for a table that was dropped in the lost batches. Once it is live, its list of
        // tables is complete. So discard the sink's tables that are not listed, if the run may drop them. Look again when the list
        // loses a table, since one that was left out has no event either.
        self.has_found_leftovers &= is_same || last.keys().all(|id| progress.tables.contains_key(id));
        let mut leftovers = Vec::new();
        if !self.has_found_leftovers && progress.is_live() {
            self.has_found_leftovers = true;
            let listed = BTreeSet::from_iter(progress.tables.values().map(|entry| &entry.name));
            leftovers.extend(
                self.tables.keys().filter(|name| !listed.contains(name) && self.run.may_drop(name)).cloned(),
            );
            leftovers.iter().for_each(|name| drop(self.tables.remove(name)));
        }

        let batch = Batch {
            id: Some(commit.id()),
            previous: self.held.replace(commit.id()),
            position: commit.position(),
            changed: changed.into_iter().map(state).collect(),
        };
        Ok(Ending { retired, leftovers, batch })
    }
}

fn state(entry: &Entry) -> TableState<'_> {
    TableState {
        name: &entry.name,
        schema: entry.schema(),
        is_copied: entry.stage == machine::Stage::Live,
        is_repairing: entry.is_being_verified,
        is_reread: entry.is_withheld,
    }
}
