//! Does the DDL that the committed records call for. Each step may be cut short and done again.

use plimsoll_engine::{Error, ErrorKind, Result, TableName};
use plimsoll_kit::ORIGIN_COLUMN;
use plimsoll_mysql_client::quote as sql;

use super::{Desk, Holding, Stage, about, missing};
use crate::schema::{Field, Found};

impl Desk {
    /// Finds the shadows of batches that were never committed, and the tables that were swapped out.
    pub(super) async fn find_garbage(&mut self) -> Result<()> {
        let holdings = self.own_holdings().await?;
        let sql =
            format!("SHOW TABLES FROM {} LIKE '{}%'", sql::name(&self.settings.state_database), self.job);
        self.garbage = self.link.rows("listing the job's copies", &sql).await?;
        self.garbage
            .retain(|table| !holdings.iter().any(|holding| holding.is_in_shadow() && holding.id == *table));
        self.link.commit().await
    }

    /// Call it with no transaction open. A table that fails for good does not hold up the others.
    pub(super) async fn settle(&mut self) -> Result<()> {
        self.unlock().await?;
        let mut failures = Vec::<(String, _)>::new();
        while std::mem::take(&mut self.is_due) {
            let mut due = self.due_holdings().await?;
            // A table that was dropped and made again needs its place free.
            due.sort_by_key(|holding| holding.stage != Stage::Dropped);
            due.retain(|holding| failures.iter().all(|(id, _)| *id != holding.id));
            self.link.commit().await?;
            for holding in due {
                match self.settle_one(&holding).await {
                    Ok(()) => self.link.commit().await?,
                    Err(error) if error.kind() == ErrorKind::Outage => return Err(error),
                    Err(error) => {
                        self.link.run("rolling back", "ROLLBACK").await?;
                        failures.push((holding.id.clone(), about(holding.name())(error)));
                    }
                }
                self.unlock().await?;
            }
        }
        while let Some(table) = self.garbage.pop() {
            self.link
                .define("dropping an old copy", &format!("DROP TABLE IF EXISTS {}", self.own(&table)))
                .await?;
        }
        self.is_due = !failures.is_empty();
        failures.into_iter().next().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Takes one step. If more are due, the record that it saves says so.
    async fn settle_one(&mut self, listed: &Holding) -> Result<()> {
        self.lock(&listed.target).await?;
        // Another job may have taken it over until now.
        let mut others = self.holdings_at(&listed.target).await?;
        let Some(place) = others.iter().position(|other| other.id == listed.id) else { return Ok(()) };
        let holding = others.remove(place);
        others.retain(Holding::is_in_target);
        if holding.place.merge.is_some() {
            self.check_whole(&holding, &others).await?;
        }
        match holding.stage {
            Stage::Dropped => self.retire(holding, &others).await,
            _ if holding.reshape.is_some() => self.reshape(holding, &others).await,
            // Readers are never without their indexes.
            Stage::Filled if holding.needs_indexing && holding.place.merge.is_none() => {
                self.index(holding, &others).await
            }
            Stage::Filled | Stage::Swapping => self.publish(holding, others).await,
            stage if stage == Stage::Gone || holding.former.is_some() => self.narrow(holding, &others).await,
            _ => self.index(holding, &others).await,
        }
    }

    /// Fails if a merged table has lost what some shard put there. DDL for another would bring the table or the column back
    /// empty, and nothing would show the loss any more.
    async fn check_whole(&mut self, holding: &Holding, others: &[Holding]) -> Result<()> {
        let (target, found) = (&holding.target, self.describe(&holding.target).await?);
        for shard in others.iter().chain([holding]).filter(|shard| shard.stage == Stage::Live) {
            let why = match found.as_ref().map(|found| found.fields_for(&shard.table, true, &self.dialect)) {
                Some(Ok(_)) => continue,
                Some(Err(why)) => why,
                None => Error::new(ErrorKind::Sink, "it is gone"),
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

    /// Whether the target has rows that must outlast those of `leaving`. An adopted one may have some that no job has claimed.
    async fn is_shared(&mut self, found: &Found, leaving: &[&Holding], others: &[Holding]) -> Result<bool> {
        let origins = Vec::from_iter(leaving.iter().map(|holding| &*holding.place.origin));
        Ok(leaving[0].place.merge.is_some()
            && found.has_origin()
            && (!others.is_empty() || self.has_rows(&leaving[0].target, "NOT IN", &origins).await?))
    }

    async fn retire(&mut self, holding: Holding, others: &[Holding]) -> Result<()> {
        let target = &holding.target;
        let Some(found) = self.describe(target).await? else { return self.remove(&holding).await };
        if holding.is_replaced_by(&found) {
            return self.disown(&holding).await;
        }
        if self.is_shared(&found, &[&holding], others).await? {
            self.delete_rows(target, &holding).await?;
            return self.save(&Holding { stage: Stage::Gone, ..holding }).await;
        }
        self.link
            .define(&format!("dropping {target}"), &format!("DROP TABLE {}", sql::table(target)))
            .await?;
        self.remove(&holding).await
    }

    /// Shows readers the shadow's rows in place of the old ones, in one step.
    async fn publish(&mut self, mut holding: Holding, others: Vec<Holding>) -> Result<()> {
        let (shadow, target) = (self.settings.own(&holding.id), holding.target.clone());
        let is_old = |other: &Holding| {
            other.job() == self.job && (other.name() == holding.name() || other.stage == Stage::Dropped)
        };
        let (mut old, others): (Vec<_>, Vec<_>) = others.into_iter().partition(is_old);
        let garbage = match (self.describe(&shadow).await?, self.describe(&target).await?) {
            (None, _) if holding.stage == Stage::Swapping => None,
            (None, _) => return Err(missing(&shadow, holding.name())),
            (Some(_), None) => self.swap(&mut holding, false).await?,
            (Some(_), Some(found)) => {
                if old.iter().chain(&others).all(|other| other.is_replaced_by(&found)) {
                    self.check_may_take_foreign(&target)?;
                }
                let leaving = Vec::from_iter([&holding].into_iter().chain(&old));
                match self.is_shared(&found, &leaving, &others).await? {
                    true => self.exchange(&leaving, &others, &found).await.map(|()| Some(shadow.table))?,
                    false => self.swap(&mut holding, true).await?,
                }
            }
        };
        if holding.place.merge.is_some() {
            holding.former = Some(old.first().unwrap_or(&holding).table.clone());
        }
        let moved = self.holdings_of(holding.name()).await?;
        old.extend(moved.into_iter().filter(|other| other.stage == Stage::Stale && other.target != target));
        self.replace(&holding, old).await?;
        self.save(&Holding { stage: Stage::Live, ..holding }).await?;
        self.link.commit().await?;
        self.garbage.extend(garbage);
        Ok(())
    }

    /// Returns the name that the old table has now.
    async fn swap(&mut self, holding: &mut Holding, has_old: bool) -> Result<Option<String>> {
        holding.stage = Stage::Swapping;
        self.save(holding).await?;
        self.link.commit().await?;
        self.create_database(&holding.target.database).await?;
        let (shadow, target) = (self.own(&holding.id), sql::table(&holding.target));
        let old = has_old.then(|| format!("{}_old", holding.id));
        let away = old.as_ref().map(|old| format!("{target} TO {}, ", self.own(old)));
        let sql = format!("RENAME TABLE {}{shadow} TO {target}", away.unwrap_or_default());
        let doing = format!("putting the copy of {} in place as {}", holding.name(), holding.target);
        self.link.define(&doing, &sql).await.map(|()| old)
    }

    /// Removes the rows of all that are `leaving`, and adds those of the first. It leaves the transaction open.
    async fn exchange(&mut self, leaving: &[&Holding], others: &[Holding], found: &Found) -> Result<()> {
        let (holding, target): (_, &TableName) = (leaving[0], &leaving[0].target);
        let found = self.widen(target, found, leaving.iter().copied().chain(others)).await?;
        let doing = &format!("merging the copy of {} into {target}", holding.name());
        let fields =
            found.fields_for(&holding.table, true, &self.dialect).map_err(|why| why.context(doing))?;
        let pairs =
            holding.table.columns.iter().zip(fields).filter(|(_, field)| !found.is_generated(&field.name));
        let (names, values): (Vec<_>, Vec<_>) = pairs
            .map(|(column, field)| {
                (sql::name(&field.name), Field::of(column, &self.dialect).value_for(field))
            })
            .unzip();
        let (names, values) = (names.join(","), values.join(","));
        for old in leaving {
            self.delete_rows(target, old).await?;
        }
        let sql = format!(
            "INSERT INTO {} ({names}, {ORIGIN_COLUMN}) SELECT {values}, {ORIGIN_COLUMN} FROM {}",
            sql::table(target),
            self.own(&holding.id)
        );
        self.link.run_exactly(doing, &sql).await.map(drop)
    }
}
