//! The operations on whole tables. Inside a batch they change only records, shadows and rows, since DDL would commit it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use plimsoll_engine::{Result, Table, TableName};
use plimsoll_kit::sink::{Operation, TableState};

use super::catalog::WRITING;
use super::record::{MARKED, layouts};
use super::{Catalog, Claim, CopyStep, Fence, TableCopy};
use crate::rows::quoted;
use crate::schema::{create, secondary_indexes};

const TABLES_A_QUERY: usize = 500;

pub(crate) struct Lifecycle<'a> {
    pub(crate) catalog: &'a mut Catalog,
    pub(crate) fence: &'a mut Fence,
}

impl Lifecycle<'_> {
    /// Applies any operation but a write.
    pub(crate) async fn apply(&mut self, operation: Operation<'_>) -> Result<()> {
        let name = operation.table_name();
        match operation {
            Operation::Create(table, _) => self.create(table, false).await,
            Operation::Adopt(table, _) => self.create(table, true).await,
            Operation::Alter(reshape) => {
                // The ALTER would put back a column that someone has narrowed, and so hide what that has rounded.
                let mut copy = self.catalog.check_unaltered(name).await?;
                copy.begin_reshape(reshape);
                // What can be known to fail should do so before the commit.
                layouts([&copy], &self.catalog.dialect)?;
                self.catalog.save(&copy).await
            }
            // TRUNCATE would commit, and in a merged table take the other shards' rows.
            Operation::Clear(_) => {
                let copy = self.catalog.writable_copy(name).await?;
                self.catalog.delete_rows(&self.catalog.location(&copy), &copy).await
            }
            Operation::Publish(_) => match self.catalog.writable_copy(name).await? {
                copy if copy.stage != CopyStep::Copying => Ok(()),
                copy => self.catalog.save(&TableCopy { stage: CopyStep::Copied, ..copy }).await,
            },
            Operation::Retire(_) => self.retire(name).await,
            Operation::Discard(_) => self.discard(name, false).await,
            Operation::DiscardLeftover(_) => self.discard(name, true).await,
            Operation::Write(_) => unreachable!("the loader takes rows"),
        }
    }

    /// Begins a copy. With `adopts`, any rows that the target has are that copy.
    async fn create(&mut self, table: &Table, adopts: bool) -> Result<()> {
        let name = &table.name;
        self.retire(name).await?;
        let (_, target) = self.catalog.route(name)?;
        self.fence.locks.lock(self.catalog, &target).await?;
        let mut claim = Claim::new(self.catalog, table).await?;
        self.take_over(&claim.rivals, name).await?;
        let id = self.fence.next_id(self.catalog);
        let mut copy = TableCopy::new(id, CopyStep::Copied, table, claim.place.clone(), target);
        if adopts && claim.is_served && claim.found.is_some() {
            claim.check_adoptable(self.catalog, table).await?;
            return self.catalog.save_as_live(copy, &[]).await;
        }
        // With no older rows to serve, readers may as well watch the copy grow.
        let has_stale = !self.catalog.stale_copies(name).await?.is_empty();
        if !adopts && (claim.is_served || has_stale) {
            copy.stage = CopyStep::Copying;
        }
        // The copy of one shard among others is never swapped in.
        if let Some(found) = claim.found.as_ref().filter(|_| !claim.has_other_shards) {
            claim.layout.keep_indexes_of(found);
        }
        copy.id += MARKED;
        let sql = create(&self.catalog.location(&copy), &claim.layout, &copy.mark());
        self.fence.side.run_ddl(&format!("making a table for {name}"), &sql).await?;
        self.catalog.save(&copy).await
    }

    /// Makes another job's rows a stale copy of this job's table `name`. No batch of that job commits after this one.
    async fn take_over(&mut self, rivals: &[TableCopy], name: &TableName) -> Result<()> {
        for job in BTreeSet::from_iter(rivals.iter().map(TableCopy::job)) {
            let jobs = self.catalog.state_table("jobs");
            let sql = format!("UPDATE {jobs} SET takeovers = takeovers + 1 WHERE job = {}", quoted(job));
            self.catalog.link.run(WRITING, sql).await?;
            // That has waited for any commit of the other job, which may have changed its records.
            let mut copies = self.catalog.copies_at(&rivals[0].target).await?;
            copies.retain(|copy| {
                copy.job() == job
                    && copy.place.origin == rivals[0].place.origin
                    && copy.stage != CopyStep::RowsDeleted
            });
            for theirs in copies {
                self.catalog.remove(&theirs).await?;
                if theirs.is_in_target() {
                    let mut table = Table::clone(&theirs.table);
                    table.name = name.clone();
                    let id = self.fence.next_id(self.catalog);
                    let own = TableCopy::new(
                        id,
                        CopyStep::Stale,
                        &table,
                        theirs.place.clone(),
                        theirs.target.clone(),
                    );
                    self.catalog.save(&own).await?;
                }
                if theirs.is_current() {
                    let TableCopy { id, table, place, target, .. } = theirs;
                    self.catalog
                        .save(&TableCopy::new(id, CopyStep::TakenOver, &table, place, target))
                        .await?;
                }
            }
        }
        Ok(())
    }

    /// Stops writing to the table, and keeps the rows that readers have.
    async fn retire(&mut self, name: &TableName) -> Result<()> {
        for copy in self.catalog.copies_of(&[name]).await?.into_iter().filter(TableCopy::is_current) {
            match copy.stage == CopyStep::Live || self.catalog.is_swapped_in(&copy).await? {
                true => {
                    self.catalog.save(&TableCopy { stage: CopyStep::Stale, reshape: None, ..copy }).await?
                }
                false => self.catalog.remove(&copy).await?,
            }
        }
        Ok(())
    }

    /// The record of a leftover table is old, and someone else may have used its target's name since.
    async fn discard(&mut self, name: &TableName, is_leftover: bool) -> Result<()> {
        self.retire(name).await?;
        for copy in self.catalog.stale_copies(name).await? {
            match is_leftover
                && self.catalog.describe(&copy.target).await?.is_some_and(|found| !copy.is_own(&found))
            {
                true => self.catalog.disown(&copy).await?,
                false => self.catalog.save(&TableCopy { stage: CopyStep::Dropped, ..copy }).await?,
            }
        }
        Ok(())
    }

    /// Records what no operation tells: that a repair has begun or ended, and which secondary indexes a table has.
    pub(crate) async fn update_records(&mut self, changed: &[TableState<'_>]) -> Result<()> {
        let changed = Vec::from_iter(changed.iter().filter(|state| state.is_copied || state.is_repairing));
        for some in changed.chunks(TABLES_A_QUERY) {
            let states: HashMap<_, _> = some.iter().map(|state| (state.name, *state)).collect();
            let mut copies = self.catalog.copies_of(&Vec::from_iter(states.keys().copied())).await?;
            copies.retain(|copy| copy.is_current() && copy.stage != CopyStep::TakenOver);
            for copy in copies {
                let updated = self.updated(copy.clone(), states[copy.name()]);
                if updated != copy {
                    self.catalog.save(&updated).await?;
                }
            }
        }
        Ok(())
    }

    fn updated(&self, mut copy: TableCopy, state: &TableState<'_>) -> TableCopy {
        copy.is_reread = state.is_reread && !copy.id.ends_with(MARKED);
        if copy.reshape.is_some() {
            copy.is_lenient |= state.is_repairing;
        } else if copy.is_lenient && !state.is_repairing {
            copy.is_lenient = false;
            copy.former.get_or_insert_with(|| Arc::clone(&copy.table));
        }
        if let Some(table) = state.schema.filter(|_| state.is_copied && !state.is_reread) {
            let indexes =
                if self.catalog.settings.secondary_indexes { secondary_indexes(table) } else { Vec::new() };
            copy.needs_indexing |= indexes != copy.indexes;
            copy.indexes = indexes;
        }
        copy
    }
}
