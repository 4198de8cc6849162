//! Runs the DDL that the committed records call for. Each step may be cut short and done again.

use plimsoll_engine::{Error, ErrorKind, Result};
use plimsoll_kit::ORIGIN_COLUMN;
use plimsoll_kit::sink::{refusal, target_gone};
use plimsoll_mysql_client::quote as sql;

use super::claim::check_may_take_foreign;
use super::locks::Locks;
use super::{Catalog, CopyStep, TableCopy, reshape};
use crate::schema::{Field, IndexChanges, SinkTable};

/// A table that fails for good does not hold up the others.
pub(super) async fn run(catalog: &mut Catalog, locks: &mut Locks) -> Result<()> {
    locks.unlock(catalog).await?;
    let mut failures = Vec::<(String, Error)>::new();
    while std::mem::take(&mut catalog.has_pending_ddl) {
        let mut pending = catalog.copies_with_pending_ddl().await?;
        // A table that was dropped and made again needs its target free.
        pending.sort_by_key(|copy| copy.stage != CopyStep::Dropped);
        pending.retain(|copy| failures.iter().all(|(id, _)| *id != copy.id));
        catalog.link.commit().await?;
        for copy in pending {
            match Migration::step(catalog, locks, &copy).await {
                Ok(()) => catalog.link.commit().await?,
                Err(error) if error.kind() == ErrorKind::Outage => return Err(error),
                Err(mut error) => {
                    catalog.link.run("rolling back", "ROLLBACK").await?;
                    if error.remedy().is_none() {
                        error = error.with_parking_of(copy.name(), "correct that in the source or the sink");
                    }
                    failures.push((copy.id, error));
                }
            }
            locks.unlock(catalog).await?;
        }
    }
    while let Some(table) = catalog.garbage.pop() {
        let sql = format!("DROP TABLE IF EXISTS {}", catalog.state_table(&table));
        catalog.link.run_ddl("dropping an old copy", &sql).await?;
    }
    catalog.has_pending_ddl = !failures.is_empty();
    failures.into_iter().next().map_or(Ok(()), |(_, error)| Err(error))
}

/// The next step for one copy, whose target is locked.
struct Migration<'a> {
    catalog: &'a mut Catalog,
    copy: TableCopy,
    /// The other copies, of any job, that may have rows in that target.
    others: Vec<TableCopy>,
}

impl Migration<'_> {
    /// If more steps are due, the record that it saves says so.
    async fn step(catalog: &mut Catalog, locks: &mut Locks, listed: &TableCopy) -> Result<()> {
        locks.lock(catalog, &listed.target).await?;
        // Another job may have taken it over until now.
        let mut others = catalog.copies_at(&listed.target).await?;
        let Some(copy) = others.extract_if(.., |other| other.id == listed.id).next() else { return Ok(()) };
        others.retain(TableCopy::is_in_target);
        let mut step = Migration { catalog, copy, others };
        let is_merged = step.copy.place.merge.is_some();
        if is_merged {
            step.check_shards_are_whole().await?;
        }
        match step.copy.stage {
            CopyStep::Dropped => step.drop_rows().await,
            _ if step.copy.reshape.is_some() => reshape::apply(step.catalog, step.copy, &step.others).await,
            // Readers are never without their indexes.
            CopyStep::Copied if step.copy.needs_indexing && !is_merged => step.build_indexes().await,
            CopyStep::Copied | CopyStep::Swapping => step.publish().await,
            stage if stage == CopyStep::RowsDeleted || step.copy.former.is_some() => {
                reshape::narrow(step.catalog, step.copy, &step.others).await
            }
            _ => step.build_indexes().await,
        }
    }

    /// Fails if a merged table has lost what some shard put there. DDL for another would bring the table or the column back
    /// empty, and nothing would show the loss any more.
    async fn check_shards_are_whole(&mut self) -> Result<()> {
        let target = &self.copy.target;
        let found = self.catalog.describe(target).await?;
        for shard in self.others.iter().chain([&self.copy]).filter(|shard| shard.stage == CopyStep::Live) {
            let why =
                match found.as_ref().map(|found| found.fields_for(&shard.table, true, &self.catalog.dialect))
                {
                    Some(Ok(_)) => continue,
                    Some(Err(why)) => why,
                    None => refusal("it is gone"),
                };
            return Err(why
                .context(format_args!("{target} no longer holds the rows of {}", shard.place.origin))
                .with_new_copy_of(
                    shard.name(),
                    "for this shard and each like it, with its own job's config,",
                ));
        }
        Ok(())
    }

    /// Whether the target has rows that must outlast those of this copy and of the `old` ones. An adopted target may have some
    /// that no job has claimed.
    async fn has_other_rows(&mut self, found: &SinkTable, old: &[TableCopy]) -> Result<bool> {
        let origins = Vec::from_iter(old.iter().chain([&self.copy]).map(|copy| &*copy.place.origin));
        Ok(self.copy.place.merge.is_some()
            && found.has_origin()
            && (!self.others.is_empty() || self.catalog.has_rows(&found.name, "NOT IN", &origins).await?))
    }

    async fn drop_rows(mut self) -> Result<()> {
        let Some(found) = self.catalog.describe(&self.copy.target).await? else {
            return self.catalog.remove(&self.copy).await;
        };
        if self.copy.is_replaced_by(&found) {
            return self.catalog.disown(&self.copy).await;
        }
        if self.has_other_rows(&found, &[]).await? {
            self.catalog.delete_rows(&found.name, &self.copy).await?;
            return self.catalog.save(&TableCopy { stage: CopyStep::RowsDeleted, ..self.copy }).await;
        }
        let sql = format!("DROP TABLE {}", sql::table(&found.name));
        self.catalog.link.run_ddl(&format!("dropping {}", found.name), &sql).await?;
        self.catalog.remove(&self.copy).await
    }

    /// Shows readers the shadow's rows in place of the old ones, in one step.
    async fn publish(mut self) -> Result<()> {
        let shadow = self.catalog.location(&self.copy);
        let is_old = |other: &mut TableCopy| {
            other.job() == self.copy.job()
                && (other.name() == self.copy.name() || other.stage == CopyStep::Dropped)
        };
        let old = Vec::from_iter(self.others.extract_if(.., is_old));
        let garbage =
            match (self.catalog.describe(&shadow).await?, self.catalog.describe(&self.copy.target).await?) {
                (None, _) if self.copy.stage == CopyStep::Swapping => None,
                (None, _) => return Err(target_gone(self.copy.name(), shadow)),
                (Some(_), None) => self.swap(false).await?,
                (Some(_), Some(found)) => {
                    if old.iter().chain(&self.others).all(|other| other.is_replaced_by(&found)) {
                        check_may_take_foreign(self.catalog.settings.existing, &found.name)?;
                    }
                    match self.has_other_rows(&found, &old).await? {
                        true => self.merge(&found, &old).await.map(|()| Some(shadow.table))?,
                        false => self.swap(true).await?,
                    }
                }
            };
        if self.copy.place.merge.is_some() {
            self.copy.former = Some(old.first().unwrap_or(&self.copy).table.clone());
        }
        self.catalog.save_as_live(self.copy, &old).await?;
        self.catalog.link.commit().await?;
        self.catalog.garbage.extend(garbage);
        Ok(())
    }

    /// Renames the shadow to the target. Returns the name that the old table has now.
    async fn swap(&mut self, has_old: bool) -> Result<Option<String>> {
        let Self { catalog, copy, .. } = self;
        copy.stage = CopyStep::Swapping;
        catalog.save(copy).await?;
        catalog.link.commit().await?;
        catalog.create_database(&copy.target.database).await?;
        let (shadow, target) = (catalog.state_table(&copy.id), sql::table(&copy.target));
        let old = has_old.then(|| format!("{}_old", copy.id));
        let away = old.as_ref().map(|old| format!("{target} TO {}, ", catalog.state_table(old)));
        let sql = format!("RENAME TABLE {}{shadow} TO {target}", away.unwrap_or_default());
        let doing = format!("putting the copy of {} in place as {}", copy.name(), copy.target);
        catalog.link.run_ddl(&doing, &sql).await.map(|()| old)
    }

    /// Replaces the rows of the `old` copies in a shared target with the shadow's. It leaves the transaction open.
    async fn merge(&mut self, found: &SinkTable, old: &[TableCopy]) -> Result<()> {
        let Self { catalog, copy, others } = self;
        let leaving = Vec::from_iter([&*copy].into_iter().chain(old));
        let found =
            reshape::widen(catalog, found, &Vec::from_iter(leaving.iter().copied().chain(&*others))).await?;
        let doing = &format!("merging the copy of {} into {}", copy.name(), found.name);
        let fields =
            found.fields_for(&copy.table, true, &catalog.dialect).map_err(|why| why.context(doing))?;
        let pairs =
            copy.table.columns.iter().zip(fields).filter(|(_, field)| !found.is_generated(&field.name));
        let (names, values): (Vec<_>, Vec<_>) = pairs
            .map(|(column, field)| {
                (sql::name(&field.name), Field::of(column, &catalog.dialect).value_for(field))
            })
            .unzip();
        for old in leaving {
            catalog.delete_rows(&found.name, old).await?;
        }
        let sql = format!(
            "INSERT INTO {} ({}, {ORIGIN_COLUMN}) SELECT {}, {ORIGIN_COLUMN} FROM {}",
            sql::table(&found.name),
            names.join(","),
            values.join(","),
            catalog.state_table(&copy.id)
        );
        catalog.link.run_exactly(doing, &sql).await
    }

    /// A merged table has the secondary indexes of all its shards. No row depends on one, so a refusal only gives a warning.
    async fn build_indexes(self) -> Result<()> {
        let Self { catalog, copy, others } = self;
        let location = catalog.location(&copy);
        let target = &copy.target;
        if let Some(found) = catalog.describe(&location).await?.filter(|found| !copy.is_replaced_by(found)) {
            let shards = [&copy].into_iter().chain(others.iter().filter(|_| copy.is_shared()));
            let indexes = shards.flat_map(|shard| &shard.indexes);
            let IndexChanges { plain, special, unfit } = IndexChanges::new(&found, indexes, &catalog.dialect);
            for name in unfit.iter().filter(|_| !copy.is_lenient) {
                tracing::warn!(
                    "{target} goes without the index {name}, which its columns there do not allow"
                );
            }
            // Together they take one pass over the rows.
            let is_done = plain.len() > 1 && try_indexing(catalog, &copy, &plain.join(", ")).await?.is_none();
            for clause in plain.iter().filter(|_| !is_done).chain(&special) {
                if let Some(refusal) = try_indexing(catalog, &copy, clause).await? {
                    tracing::warn!("{target} goes without {clause}: {}", refusal.cause());
                }
            }
        }
        catalog.save(&TableCopy { needs_indexing: false, ..copy }).await
    }
}

/// Returns the server's refusal, if any.
async fn try_indexing(catalog: &mut Catalog, copy: &TableCopy, clauses: &str) -> Result<Option<Error>> {
    let sql = format!("ALTER TABLE {} {clauses}", sql::table(&catalog.location(copy)));
    match catalog.link.run_ddl(&format!("indexing {}", copy.target), &sql).await {
        Err(error) if error.kind() != ErrorKind::Sink => Err(error),
        outcome => Ok(outcome.err()),
    }
}
