//! The life of a table in a database whose transactions cover DDL. The decisions are here, and a [`Database`] runs the statements.
//!
//! A copy goes straight into its target if it replaces nothing. Otherwise it is **staged** in another table while readers keep the
//! old, **shown** rows, and `Publish` moves it over. So a job's target keeps the grants, views and indexes that users gave it.

mod database;
mod record;

use std::collections::HashMap;
use std::sync::Arc;

use plimsoll_engine::{Error, Reshape, Result, Table, TableName};

pub use self::database::{Database, Found, Selection, TableLayout};
pub use self::record::{Record, TableCopy};
use super::{CopyState, Operation, Owner, Relation, needs_resync, refusal, taken_over};
use crate::{Existing, Place, Routes};

/// One job's tables in a [`Database`].
#[derive(Debug)]
pub struct Staging<D> {
    /// The connection.
    pub database: D,
    /// The job.
    pub job: u64,
    /// What to do about rows that are there already.
    pub existing: Existing,
}

/// Where a source table's changes go.
#[derive(Debug)]
pub struct Opened<L> {
    /// The table that has its rows: the target, or a staging table.
    pub location: String,
    /// That table's layout, which may be wider than the copy's.
    pub found: L,
    /// Its newest copy.
    pub copy: TableCopy<L>,
}

/// What a new copy finds in its target.
struct Claim<L> {
    /// The tables of other jobs that have the same origin and target.
    rivals: Vec<(u64, TableName)>,
    /// The copies of this table that the target shows now, whether this job or a rival wrote them.
    earlier: Vec<TableCopy<L>>,
    /// The target, if the copy must replace something: `earlier` copies, rows with its origin, or a table that it cannot share.
    replaced: Option<Found<L>>,
}

impl<D: Database> Staging<D> {
    /// Applies any operation but a write, for which the backend calls [`lock`](Self::lock).
    pub async fn apply(&self, operation: Operation<'_>) -> Result<()> {
        let name = operation.table_name();
        let stored = self.database.lock_record(self.job, name).await?;
        match operation {
            Operation::Alter(reshape) => drop(self.open(reshape.before(), stored.as_ref()).await?),
            Operation::Clear(table) | Operation::Publish(table) => {
                drop(self.open(table, stored.as_ref()).await?)
            }
            _ => {}
        }
        let new = || Record {
            job: self.job,
            name: name.clone(),
            stage: CopyState::Stale,
            shown: None,
            staged: None,
        };
        let record = &mut stored.unwrap_or_else(new);
        match operation {
            Operation::Create(table, place) => self.create(record, table, place, false).await?,
            Operation::Adopt(table, place) => self.create(record, table, place, true).await?,
            Operation::Alter(reshape) => self.alter(record, reshape).await?,
            Operation::Clear(_) => {
                let (location, copy) = record.newest();
                self.database.delete_rows(location, copy.own_rows()).await?;
            }
            Operation::Publish(_) => {
                self.publish(record).await?;
                record.stage = CopyState::Live;
            }
            Operation::Retire(_) => self.retire(record).await?,
            Operation::Discard(_) | Operation::DiscardLeftover(_) => {
                self.retire(record).await?;
                self.remove_shown(record).await?;
            }
            Operation::Write(_) => unreachable!("the backend writes rows"),
        }
        self.database.save(record).await
    }

    /// Locks the table and its record until the transaction ends. Fails if it is retired or gone, or cannot hold its rows.
    pub async fn lock(&self, table: &Table) -> Result<Opened<D::Layout>> {
        self.open(table, self.database.lock_record(self.job, &table.name).await?.as_ref()).await
    }

    /// Like `lock`, with a record that the caller has read already. That record is not locked here.
    pub async fn open(&self, table: &Table, record: Option<&Record<D::Layout>>) -> Result<Opened<D::Layout>> {
        let name = &table.name;
        let current = record.filter(|record| record.stage != CopyState::Stale);
        let (location, copy) = current.ok_or_else(|| taken_over(name, "the sink"))?.newest();
        let harmed = |why| needs_resync(name, format!("{location} cannot hold the rows of {name}: {why}"));
        let found =
            self.database.lock_table(location).await?.ok_or_else(|| harmed("it is gone".to_owned()))?;
        let copy = self.database.plan(table, &copy.place)?;
        found.layout.check_holds(&copy.layout).map_err(harmed)?;
        Ok(Opened { location: location.to_owned(), found: found.layout, copy })
    }

    /// Lists why any of these tables could not begin. It changes nothing.
    pub async fn check(&self, tables: &[Arc<Table>], routes: &Routes) -> Vec<Error> {
        let mut firsts = HashMap::new();
        let mut problems = Vec::new();
        for table in tables {
            let checked = async {
                let copy = self.database.plan(table, &routes.place(&table.name))?;
                let (first, place) =
                    &*firsts.entry(copy.target.clone()).or_insert((&table.name, copy.place.clone()));
                let own = Owner { job: self.job, table: &table.name, place: &copy.place };
                own.relation_to(&Owner { job: self.job, table: first, place }, &copy.target, self.existing)?;
                self.claim(&table.name, &copy).await
            };
            problems.extend(checked.await.err());
        }
        problems
    }

    /// Finds what is in the copy's target, and fails unless the table `name` may write there. It changes nothing.
    async fn claim(&self, name: &TableName, copy: &TableCopy<D::Layout>) -> Result<Claim<D::Layout>> {
        let target = &copy.target;
        let found = self.database.find(target).await?;
        let own = Owner { job: self.job, table: name, place: &copy.place };
        let mut rivals = Vec::new();
        let mut earlier = Vec::new();
        let mut has_owner = false;
        for other in self.database.records_at(target).await? {
            let relations = other.owners(target).map(|owner| own.relation_to(&owner, target, self.existing));
            let relations = relations.collect::<Result<Vec<_>>>()?;
            let is_in_target =
                other.is_shown_in(target) && found.as_ref().is_some_and(|found| found.is_marked);
            has_owner |= is_in_target;
            earlier.extend(other.shown.filter(|_| is_in_target && !relations.contains(&Relation::Shard)));
            rivals.extend(relations.contains(&Relation::Rival).then_some((other.job, other.name)));
        }
        let Some(table) = &found else { return Ok(Claim { rivals, earlier, replaced: None }) };
        // Whether the copy would replace rows that are not those of its earlier copies.
        let takes_other_rows = if can_share(table, copy) {
            earlier.is_empty() && self.database.has_rows(target, copy.own_rows()).await?
        } else if earlier.is_empty() {
            true
        } else if table.has_origin && earlier.iter().all(|old| old.place.merge.is_some()) {
            // The new copy replaces every row, but the earlier merged copies owned only the rows with their origins.
            let origins = Vec::from_iter(earlier.iter().map(|old| &*old.place.origin));
            self.database.has_rows(target, Selection::NotOf(&origins)).await?
        } else {
            false
        };
        if !has_owner || takes_other_rows {
            let cause = format!("the sink has {target} already, with data that no job put there");
            self.existing.check_may_take(cause, "drop that table, route the source's elsewhere")?;
        }
        Ok(Claim { replaced: found.filter(|_| takes_other_rows || !earlier.is_empty()), rivals, earlier })
    }

    /// Locks and claims the target, and retires each rival so that its next write fails. Their rows stay for now.
    async fn take_target(&self, name: &TableName, copy: &TableCopy<D::Layout>) -> Result<Claim<D::Layout>> {
        self.database.lock_target(&copy.target).await?;
        let claim = self.claim(name, copy).await?;
        for (job, name) in &claim.rivals {
            let Some(mut rival) = self.database.lock_record(*job, name).await? else { continue };
            self.retire(&mut rival).await?;
            self.database.save(&rival).await?;
        }
        Ok(claim)
    }

    /// Records that the copy is in its target, in place of any that a rival had there.
    async fn set_shown(&self, record: &mut Record<D::Layout>, copy: TableCopy<D::Layout>) -> Result<()> {
        for mut other in self.shards(record, &copy.target).await? {
            if other.shown.take_if(|shown| shown.place.origin == copy.place.origin).is_some() {
                self.database.save(&other).await?;
            }
        }
        record.shown = Some(copy);
        Ok(())
    }

    /// Begins a copy. With `adopts`, any rows that it would replace become the copy. If there are none, the copy is empty.
    async fn create(
        &self,
        record: &mut Record<D::Layout>,
        table: &Table,
        place: &Place,
        adopts: bool,
    ) -> Result<()> {
        let copy = self.database.plan(table, place)?;
        self.retire(record).await?;
        let claim = self.take_target(&table.name, &copy).await?;
        record.stage = CopyState::Copying;
        match claim.replaced {
            Some(found) if adopts => self.adopt(record, copy, &found.layout, &claim.earlier).await,
            None if record.shown.is_none() => self.show(record, copy, None).await,
            _ => self.stage(record, copy).await,
        }
    }

    async fn adopt(
        &self,
        record: &mut Record<D::Layout>,
        copy: TableCopy<D::Layout>,
        found: &D::Layout,
        earlier: &[TableCopy<D::Layout>],
    ) -> Result<()> {
        let target = &copy.target;
        let mut fit = self.database.adopt(target).await?.and(found.check_holds(&copy.layout));
        if copy.place.merge.is_some() && earlier.iter().any(|old| old.own_rows() != copy.own_rows()) {
            fit = Err(format!("its rows do not have the origin {}", copy.place.origin));
        }
        fit.map_err(|why| {
            refusal(format!("{target} cannot be adopted: {why}")).with_remedy(
                "correct that, or have it copied: set existing = \"replace\", and leave `start` out",
            )
        })?;
        record.shown.take_if(|shown| shown.target == *target);
        self.remove_shown(record).await?;
        self.set_shown(record, copy).await
    }

    /// Gives the copy an empty staging table.
    async fn stage(&self, record: &mut Record<D::Layout>, copy: TableCopy<D::Layout>) -> Result<()> {
        record.staged = Some((self.database.create_staging(&copy.layout).await?, copy));
        Ok(())
    }

    /// Readies the target, which has no rows of this table now, and records the copy as shown. `former` is its last layout there.
    async fn show(
        &self,
        record: &mut Record<D::Layout>,
        copy: TableCopy<D::Layout>,
        former: Option<&D::Layout>,
    ) -> Result<()> {
        let target = &copy.target;
        self.set_shown(record, copy.clone()).await?;
        let found = self.database.find(target).await?;
        let shards = self.shards(record, target).await?;
        let current = shards.iter().filter(|other| other.stage != CopyState::Stale && other.staged.is_none());
        let current = Vec::from_iter(current.map(|other| (other.newest().1, &other.name)));
        // If somebody has dropped another shard's column, `fit_target` could add it again, empty, and so hide the loss.
        for (shard, name) in &current {
            let fit = found.as_ref().map(|found| found.layout.check_holds(&shard.layout));
            fit.unwrap_or(Err("it is gone".to_owned())).map_err(|why| {
                refusal(format!("{target} no longer holds the rows of {}: {why}", shard.place.origin))
                    .with_new_copy_of(name, "for this shard and each like it, with its own job's config,")
            })?;
        }
        let shown = shards.iter().flat_map(|other| &other.shown);
        let has_rows = found.is_some() && self.database.has_rows(target, Selection::All).await?;
        // Rows that no job owns may use any column, so then none is dropped.
        let origins = Vec::from_iter(shown.clone().map(|shown| &*shown.place.origin));
        let mut former = former.filter(|former| **former != copy.layout);
        if former.is_some() && has_rows && self.database.has_rows(target, Selection::NotOf(&origins)).await? {
            former = None;
        }
        let layouts = Vec::from_iter(shown.map(|shown| &shown.layout));
        self.database.fit_target(&copy, former, &layouts, !has_rows && current.is_empty()).await
    }

    /// The records of the other tables that show a copy in `target`.
    async fn shards(&self, own: &Record<D::Layout>, target: &str) -> Result<Vec<Record<D::Layout>>> {
        let mut others = self.database.records_at(target).await?;
        others.retain(|other| other.is_shown_in(target) && (other.job, &other.name) != (own.job, &own.name));
        Ok(others)
    }

    /// Puts the staged rows, if any, in place of those that readers have.
    async fn publish(&self, record: &mut Record<D::Layout>) -> Result<()> {
        let Some((staging, copy)) = record.staged.take() else { return Ok(()) };
        let target = &copy.target;
        // The target may have been created, or given rows, since the copy began.
        let claim = self.take_target(&record.name, &copy).await?;
        let old = record.shown.take_if(|old| old.target == *target);
        self.remove_shown(record).await?;
        match claim.replaced {
            Some(found) if can_share(&found, &copy) => {
                let others = claim.earlier.iter().filter(|old| old.own_rows() != copy.own_rows());
                for replaced in others.chain([&copy]) {
                    self.database.delete_rows(target, replaced.own_rows()).await?;
                }
            }
            Some(found) if found.is_marked => self.database.delete_rows(target, Selection::All).await?,
            Some(_) => self.database.drop_table(target).await?,
            None => {}
        }
        self.show(record, copy.clone(), old.as_ref().map(|old| &old.layout)).await?;
        self.database.copy_rows(&copy, &staging, target).await?;
        self.database.drop_table(&staging).await
    }

    /// The rows of a shard are altered in a staging table, since those of the others must stay as they are.
    async fn alter(&self, record: &mut Record<D::Layout>, reshape: &Reshape) -> Result<()> {
        let old = record.newest().1.clone();
        let new = self.database.plan(reshape.after(), &old.place)?;
        if reshape.keeps_rows() && new.layout == old.layout {
            return Ok(());
        }
        let is_shared = record.staged.is_none() && old.place.merge.is_some();
        if is_shared {
            self.stage(record, old.clone()).await?;
            self.database.copy_rows(&old, &old.target, record.newest().0).await?;
        }
        self.database.alter(record.newest().0, reshape, &old.layout, &new.layout).await?;
        match &mut record.staged {
            Some((_, staged)) => *staged = new,
            None => record.shown = Some(new),
        }
        if is_shared { self.publish(record).await } else { Ok(()) }
    }

    async fn retire(&self, record: &mut Record<D::Layout>) -> Result<()> {
        record.stage = CopyState::Stale;
        let Some((staging, _)) = record.staged.take() else { return Ok(()) };
        self.database.drop_table(&staging).await
    }

    /// Drops the shown copy's target, or deletes only its rows if others use that target too. An unmarked table is left alone.
    async fn remove_shown(&self, record: &mut Record<D::Layout>) -> Result<()> {
        let Some(copy) = record.shown.take() else { return Ok(()) };
        let target = &copy.target;
        self.database.lock_target(target).await?;
        if !self.database.find(target).await?.is_some_and(|found| found.is_marked) {
            return Ok(());
        }
        let has_other_rows = copy.place.merge.is_some()
            && self.database.has_rows(target, Selection::NotOf(&[&copy.place.origin])).await?;
        let is_other = |other: &Record<_>| (other.job, &other.name) != (record.job, &record.name);
        match has_other_rows || self.database.records_at(target).await?.iter().any(is_other) {
            true => self.database.delete_rows(target, copy.own_rows()).await,
            false => self.database.drop_table(target).await,
        }
    }
}

/// Whether the copy's rows can be told from any others in that table.
fn can_share<L>(found: &Found<L>, copy: &TableCopy<L>) -> bool {
    copy.place.merge.is_some() && found.has_origin
}
