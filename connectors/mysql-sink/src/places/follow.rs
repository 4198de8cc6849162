//! Takes the events that are about whole tables. Inside a batch they change only records and shadows.

use std::collections::HashSet;

use plimsoll_engine::{Commit, Error, ErrorKind, Event, Reshape, Result, Table, TableName};
use plimsoll_kit::ORIGIN_COLUMN;
use plimsoll_mysql_client::quote as sql;

use super::holding::MARKED;
use super::{Desk, Fence, Holding, Stage, about};
use crate::rows::{Postponed, quoted};
use crate::schema::create;

impl Desk {
    /// Returns the table that the event was about.
    pub(crate) async fn follow<'a>(&mut self, fence: &mut Fence, event: Event<'a>) -> Result<&'a TableName> {
        let (table, outcome) = match event {
            Event::Schema(table) => (table, self.begin(fence, table, false).await),
            Event::Inherit(table) => (table, self.begin(fence, table, true).await),
            Event::Copied(table) => (table, self.finish(&table.name).await),
            Event::Reshape(reshape) => (reshape.after(), self.plan(reshape).await),
            Event::Truncate(table) => (table, self.empty(&table.name).await),
            Event::Recopy(table) => (table, self.forget(&table.name).await),
            Event::Drop(table) => (table, self.abandon(&table.name).await),
            _ => {
                return Err(Error::new(
                    ErrorKind::Sink,
                    "the MySQL sink was given an event that it does not know",
                )
                .with_remedy("use a sink of the same version as the engine"));
            }
        };
        match (self.doubted.get_mut(&table.name), event) {
            (Some(postponed), Event::Reshape(reshape)) => postponed.reshape(reshape),
            (Some(postponed), Event::Truncate(_) | Event::Recopy(_) | Event::Drop(_)) => {
                *postponed = Postponed::default();
            }
            _ => {}
        }
        outcome.map(|()| &table.name).map_err(about(&table.name))
    }

    async fn begin(&mut self, fence: &mut Fence, table: &Table, inherits: bool) -> Result<()> {
        let name = &table.name;
        self.forget(name).await?;
        self.lock(&self.locate(name)?.1).await?;
        let mut claim = self.claim(table).await?;
        self.oust(fence, &claim, name).await?;
        let mut stale = self.holdings_of(name).await?;
        stale.retain(|holding| holding.stage == Stage::Stale);
        let (place, target) = (claim.place.clone(), claim.target.clone());
        let mut holding = Holding::new(fence.next_id(self), Stage::Filled, table, place, target);
        if inherits && claim.is_served && claim.found.is_some() {
            self.check_adoptable(table, &claim).await?;
            holding.stage = Stage::Live;
            self.replace(&holding, stale).await?;
            return self.save(&holding).await;
        }
        // With no older rows to serve, readers may as well watch the copy grow.
        if !inherits && (claim.is_served || !stale.is_empty()) {
            holding.stage = Stage::Filling;
        }
        // The copy of one shard among others is never swapped in.
        if let Some(found) = claim.found.as_ref().filter(|_| !claim.has_others) {
            claim.layout.keep_indexes_of(found);
        }
        holding.id += MARKED;
        let sql = create(&self.settings.own(&holding.id), &claim.layout, &holding.mark());
        fence.side.define(&format!("making a table for {name}"), &sql).await?;
        self.save(&holding).await
    }

    /// Takes note that the rows of `new` are served in place of the `old` ones.
    pub(super) async fn replace(&mut self, new: &Holding, old: Vec<Holding>) -> Result<()> {
        for old in old {
            match old.target == new.target {
                true => self.remove(&old).await?,
                false => self.save(&Holding { stage: Stage::Dropped, ..old }).await?,
            }
        }
        Ok(())
    }

    async fn finish(&mut self, name: &TableName) -> Result<()> {
        match self.current(name).await? {
            holding @ Holding { stage: Stage::Filling, .. } => {
                self.save(&Holding { stage: Stage::Filled, ..holding }).await
            }
            _ => Ok(()),
        }
    }

    async fn plan(&mut self, reshape: &Reshape) -> Result<()> {
        let mut holding = self.current(&reshape.after().name).await?;
        // The ALTER would put back a column that someone has narrowed, and so hide what that has rounded.
        self.check_fit(reshape.before()).await?;
        holding.begin(reshape);
        // What can be known to fail should do so before the commit.
        self.layouts([&holding])?;
        self.save(&holding).await
    }

    /// TRUNCATE would commit, and in a merged table take the other shards' rows.
    async fn empty(&mut self, name: &TableName) -> Result<()> {
        let holding = self.current(name).await?;
        self.delete_rows(&self.home(&holding), &holding).await
    }

    pub(super) async fn delete_rows(&mut self, from: &TableName, holding: &Holding) -> Result<()> {
        let own = holding
            .place
            .merge
            .map(|_| format!(" WHERE {ORIGIN_COLUMN} = {}", quoted(&holding.place.origin)));
        let sql = format!("DELETE FROM {}{}", sql::table(from), own.unwrap_or_default());
        self.link
            .run(&format!("removing the rows of {} from {}", holding.name(), holding.target), sql)
            .await?;
        Ok(())
    }

    async fn forget(&mut self, name: &TableName) -> Result<()> {
        for holding in self.holdings_of(name).await? {
            self.supersede(holding).await?;
        }
        Ok(())
    }

    /// Has it take no more changes. Rows that readers have stay.
    pub(super) async fn supersede(&mut self, holding: Holding) -> Result<()> {
        let is_shown = match holding.stage {
            Stage::Stale | Stage::Dropped | Stage::Gone => return Ok(()),
            Stage::Swapping => self.describe(&self.settings.own(&holding.id)).await?.is_none(),
            stage => stage == Stage::Live,
        };
        match is_shown {
            true => self.save(&Holding { stage: Stage::Stale, reshape: None, ..holding }).await,
            false => self.remove(&holding).await,
        }
    }

    async fn abandon(&mut self, name: &TableName) -> Result<()> {
        self.forget(name).await?;
        for holding in
            self.holdings_of(name).await?.into_iter().filter(|holding| holding.stage == Stage::Stale)
        {
            self.save(&Holding { stage: Stage::Dropped, ..holding }).await?;
        }
        Ok(())
    }

    /// A table that is parked or removed before its first row gets no event, and would still be looked for.
    pub(crate) async fn forget_tables_at_rest(&mut self, commit: &Commit) -> Result<()> {
        let resting = commit.checkpoint().progress.tables.values().filter(|entry| entry.is_at_rest());
        for entry in resting {
            self.forget(&entry.name).await?;
        }
        Ok(())
    }

    /// A job that has started over never hears of a table that was dropped in a batch that the sink lost. Call it only
    /// once the job knows every table. It knows those that are parked too, which so keep their rows.
    pub(crate) async fn abandon_orphans(&mut self, fence: &Fence, commit: &Commit) -> Result<()> {
        let tables = &commit.checkpoint().progress.tables;
        let known: HashSet<_> = tables.values().map(|entry| &entry.name).collect();
        for holding in self.own_holdings().await? {
            if holding.stage != Stage::Stale
                || known.contains(holding.name())
                || !fence.run.may_drop(holding.name())
            {
                continue;
            }
            // The record is old, and the name may have been free for a while.
            match self.describe(&holding.target).await? {
                Some(found) if !holding.is_own(&found) => self.disown(&holding).await?,
                _ => self.save(&Holding { stage: Stage::Dropped, ..holding }).await?,
            }
        }
        Ok(())
    }

    /// Forgets a holding, and leaves its target alone.
    pub(super) async fn disown(&mut self, holding: &Holding) -> Result<()> {
        tracing::warn!(
            "{} stays in the sink, since its comment does not show that this job made it: drop it if it has the rows of {}",
            holding.target,
            holding.name()
        );
        self.remove(holding).await
    }

    /// The holding that takes the table's changes, if it can.
    pub(super) async fn current(&mut self, name: &TableName) -> Result<Holding> {
        let holding = self.recorded(name).await?;
        self.settings.routes.place(name).check_unmoved(&holding.place, name)?;
        if self.locate(name)?.1 != holding.target {
            let cause = format!(
                "the sink URL's database is not the one in which {name} was sent to {}",
                holding.target
            );
            return Err(Error::new(ErrorKind::Sink, cause).with_new_copy_of(name, "put it back, or"));
        }
        if holding.stage == Stage::Swapping {
            return Err(unsettled(&holding));
        }
        Ok(holding)
    }

    /// The holding that has the table's rows, in its shape as of the last batch.
    pub(crate) async fn recorded(&mut self, name: &TableName) -> Result<Holding> {
        match self.holdings_of(name).await?.into_iter().find(Holding::is_current) {
            None => Err(Error::new(ErrorKind::Sink, format!("the sink has no record of {name}"))
                .with_new_copy_of(name, "to go on,")),
            Some(Holding { stage: Stage::Ousted, target, .. }) => Err(Error::new(
                ErrorKind::Sink,
                format!("another job has taken over the rows of {name} in {target}"),
            )
            .with_parking_of(name, "leave this job stopped, exclude that table")),
            Some(holding) if holding.reshape.is_some() => Err(unsettled(&holding)),
            Some(holding) => Ok(holding),
        }
    }

    /// The table that its rows are in.
    pub(crate) fn home(&self, holding: &Holding) -> TableName {
        if holding.is_in_shadow() { self.settings.own(&holding.id) } else { holding.target.clone() }
    }
}

fn unsettled(holding: &Holding) -> Error {
    Error::new(ErrorKind::Sink, format!("the job has yet to finish its last change to {}", holding.target))
        .with_parking_of(holding.name(), "start the job, which goes on with it")
}

pub(crate) fn missing(home: &TableName, name: &TableName) -> Error {
    Error::new(ErrorKind::Sink, format!("the sink's table {home} is gone"))
        .with_new_copy_of(name, "to make it anew,")
}
