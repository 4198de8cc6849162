//! Applies a batch's events. Each may have been applied before, and so may any that follow it in the batch.

use std::collections::HashSet;
use std::sync::Arc;

use plimsoll_engine::{
    Change, Commit, Error, ErrorKind, Event, Filling, Part, Reshape, Result, Table, TableName,
};
use plimsoll_kit::{Existing, Merge, Place};
use serde_json::{Value, json};

use crate::bulk::Outlet;
use crate::client::SYSTEM;
use crate::index::Index;
use crate::layout::Layout;
use crate::owners::{Owner, merges};
use crate::pipeline::Operation;
use crate::record::{Entry, Site, Stage, mark_prefix};
use crate::session::Session;
use crate::sweep::Reach;
use crate::versions::STEP;
use crate::{aliases, inherit, mapping, names};

impl Session {
    pub(crate) async fn write(&mut self, part: &Part) -> Result<()> {
        for event in part.events() {
            self.set_partial().await?;
            match event {
                Event::Change(change) => self.change(change).await?,
                event => self.define(event).await?,
            }
            self.version += STEP;
        }
        Ok(())
    }

    /// A job that has started over never hears of a table that was dropped meanwhile. A parked table is still listed.
    ///
    /// What goes depends only on the record and the batch, so a batch that is sent again gives the same versions.
    pub(crate) async fn drop_orphans(&mut self, commit: &Commit) -> Result<()> {
        let progress = &commit.checkpoint().progress;
        let stale = self.tables.values().filter(|entry| entry.stage == Stage::Stale);
        let stale =
            Vec::from_iter(stale.map(|entry| &entry.name).filter(|name| self.run.may_drop(name)).cloned());
        if stale.is_empty() || !progress.is_live() {
            return Ok(());
        }
        let listed: HashSet<_> = progress.tables.values().map(|entry| &entry.name).collect();
        for name in stale.iter().filter(|name| !listed.contains(name)) {
            self.set_partial().await?;
            self.pipeline.drain().await?;
            self.drop_table(name, Reach::Marked).await?;
            self.version += STEP;
        }
        Ok(())
    }

    async fn set_partial(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.record.is_partial, true) { Ok(()) } else { self.save().await }
    }

    async fn change(&mut self, Change { table, before, after, .. }: Change<'_>) -> Result<()> {
        let outlet = match self.outlets.get(&table.name) {
            Some(outlet) => Arc::clone(outlet),
            None => match self.outlet(table).await {
                Ok(outlet) => outlet,
                Err(error) => return self.excuse(&table.name, error),
            },
        };
        // An update leaves the key as it is, so its new document replaces the old.
        let operation = match (before, after) {
            (_, Some(row)) => Operation::Put(row.as_bytes().to_vec()),
            (Some(row), None) => Operation::Delete(row.as_bytes().to_vec()),
            (None, None) => return Ok(()),
        };
        self.pipeline.push(&outlet, self.version, operation).await
    }

    async fn define(&mut self, event: Event<'_>) -> Result<()> {
        // Searches must see the earlier writes, and another table's rejected row must not be excused as this one's.
        self.pipeline.drain().await?;
        self.generation += 1;
        let (table, outcome) = match event {
            Event::Schema(table) => (table, self.begin(table, Stage::Copying).await),
            Event::Inherit(table) => (table, self.begin(table, Stage::Live).await),
            Event::Copied(table) => (table, self.finish_copy(table).await),
            Event::Truncate(table) => (table, self.truncate(table).await),
            Event::Reshape(reshape) => (reshape.after(), self.reshape(&reshape.converting()).await),
            Event::Recopy(table) => {
                self.set_stale(&table.name);
                return Ok(());
            }
            Event::Drop(table) => return self.drop_table(&table.name, Reach::All).await,
            other => {
                return Err(Error::new(
                    ErrorKind::Sink,
                    format!("the {SYSTEM} sink does not know {other:?}"),
                ));
            }
        };
        outcome.or_else(|error| {
            self.set_stale(&table.name);
            self.excuse(&table.name, error)
        })
    }

    fn excuse(&self, table: &TableName, error: Error) -> Result<()> {
        if error.kind() == ErrorKind::Sink && self.waived.contains(table) { Ok(()) } else { Err(error) }
    }

    fn set_stale(&mut self, table: &TableName) {
        self.outlets.remove(table);
        if let Some(entry) = self.tables.get_mut(table) {
            entry.stage = Stage::Stale;
            self.pipeline.marks.current.remove(&entry.mark);
        }
    }

    fn put(&mut self, entry: Entry) {
        self.set_stale(&entry.name);
        self.pipeline.marks.current.insert(entry.mark.clone());
        self.tables.insert(entry.name.clone(), entry);
    }

    /// The entry of a table whose documents may be written.
    fn entry(&self, table: &TableName) -> Result<Entry> {
        let entry = self.tables.get(table).filter(|entry| entry.stage != Stage::Stale).ok_or_else(|| {
            Error::new(ErrorKind::Sink, format!("the sink has no current copy of {table}"))
                .with_new_copy_of(table, "to go on,")
        })?;
        self.check_in_place(entry).map(|()| entry.clone())
    }

    pub(crate) async fn outlet(&mut self, table: &Arc<Table>) -> Result<Arc<Outlet>> {
        let Entry { name, mark, site, .. } = self.entry(&table.name)?;
        let (layout, alias) = (Layout::new(table, &site.place, &mark)?, self.alias(&name, &site).await??);
        let shared = (site.place.merge == Some(Merge::Column)).then_some((site.uuid, site.place.origin));
        let outlet = Arc::new(Outlet { layout, alias, shared, is_waived: self.waived.contains(&name) });
        self.outlets.insert(name, Arc::clone(&outlet));
        Ok(outlet)
    }

    fn new_mark(&self, place: &Place) -> String {
        let unique = json!([self.record.first_epoch, self.generation, place.origin, place.merge]);
        mark_prefix(self.run.job()) + &names::digest(&unique.to_string())[..16]
    }

    async fn begin(&mut self, table: &Arc<Table>, stage: Stage) -> Result<()> {
        let (cluster, name) = (Arc::clone(&self.cluster), table.name.clone());
        let place = cluster.routes.place(&name);
        let (mark, index_name) =
            (self.new_mark(&place), names::index(&place, &name, &cluster.options.state_index)?);
        let layout = Layout::new(table, &place, &mark)?;
        let index = Index::ensure(&cluster.client, &index_name, &Value::Null).await?;
        index.check_fit(&name)?;
        mapping::missing(&index, &layout, &place)?;
        index.risks().iter().for_each(|risk| tracing::warn!("{risk}"));
        let mut site = Site {
            place: place.clone(),
            name: index_name,
            uuid: index.uuid.clone(),
            has_unmarked: cluster.existing != Existing::Refuse,
            has_late_replicas: index.has_setting("index.replication.type", "segment"),
        };
        self.move_stale_shards(&name, &index, &site).await?;
        let owner = Owner { job: self.run.job(), epoch: self.run.epoch(), table: name.clone(), place };
        cluster.claim(&index, &owner, &self.leaving(&index.uuid)).await?;
        if !self.record.begun.iter().any(|(own, begun)| *own == name && begun.is_same(&site)) {
            self.record.begun.push((name.clone(), site.clone()));
            self.save().await?;
        }
        mapping::extend(&cluster.client, &index, &layout, &site.place).await?;
        self.forget_failure(&name, &site);
        self.alias(&name, &site).await??;
        self.retype(&index, &[(table, &site)]).await?;
        // Only now is the job that wrote them fenced out.
        if stage == Stage::Live {
            inherit::check(&cluster.client, &site.name, &site, layout).await?;
        }

        let known = self.tables.get(&name).into_iter().flat_map(|old| old.former.iter().chain([&old.site]));
        let begun = self.record.begun.iter().filter(|(own, _)| *own == name).map(|(_, site)| site);
        let mut former = Vec::<Site>::new();
        for old in known.chain(begun) {
            if old.is_same(&site) {
                site.has_unmarked |= old.has_unmarked;
            } else if !former.iter().any(|listed| listed.is_same(old)) {
                former.push(old.clone());
            }
        }
        self.put(Entry { name, stage, mark, site, former });
        Ok(())
    }

    /// Makes shards of the stale tables in this index that the routes now merge with `newcomer`. Their own schemas come
    /// only with their first rows, which may be after its schema.
    async fn move_stale_shards(&mut self, newcomer: &TableName, index: &Index, site: &Site) -> Result<()> {
        let (job, epoch, leaving) = (self.run.job(), self.run.epoch(), self.leaving(&site.uuid));
        for entry in self.tables.values_mut() {
            if entry.stage != Stage::Stale || entry.name == *newcomer || entry.site.uuid != site.uuid {
                continue;
            }
            let place = self.cluster.routes.place(&entry.name);
            let has_alias = self.aliases.get(&aliases::name(job, epoch, &entry.name, &site.uuid));
            if place != entry.site.place && merges(&place, &site.place) && matches!(has_alias, Some(Ok(()))) {
                let owner = Owner { job, epoch, table: entry.name.clone(), place: place.clone() };
                self.cluster.claim(index, &owner, &leaving).await?;
                entry.former.push(entry.site.clone());
                entry.site.place = place;
            }
        }
        Ok(())
    }

    async fn finish_copy(&mut self, table: &Arc<Table>) -> Result<()> {
        let mut entry = self.entry(&table.name)?;
        if entry.stage == Stage::Copying {
            self.sweep(&mut entry, Reach::All).await?;
            self.put(Entry { stage: Stage::Live, ..entry });
        }
        Ok(())
    }

    async fn truncate(&mut self, table: &Arc<Table>) -> Result<()> {
        let mut entry = self.entry(&table.name)?;
        entry.mark = self.new_mark(&entry.site.place);
        self.sweep(&mut entry, Reach::All).await?;
        self.put(entry);
        Ok(())
    }

    /// The index stays, with whatever settings and aliases its users have given it.
    async fn drop_table(&mut self, table: &TableName, reach: Reach) -> Result<()> {
        self.set_stale(table);
        let Some(mut entry) = self.tables.remove(table) else { return Ok(()) };
        entry.mark = self.new_mark(&entry.site.place);
        self.sweep(&mut entry, reach).await?;
        self.left.push((entry.name, entry.site.uuid));
        Ok(())
    }

    async fn reshape(&mut self, reshape: &Reshape) -> Result<()> {
        let old = self.entry(&reshape.after().name)?;
        let (site, cluster) = (&old.site, Arc::clone(&self.cluster));
        let before = Layout::new(reshape.before(), &site.place, &old.mark)?;
        let after = Layout::new(reshape.after(), &site.place, &old.mark)?;
        let index = site.index(&cluster).await?.ok_or_else(|| site.lost(&old.name))?;
        mapping::extend(&cluster.client, &index, &after, &site.place).await?;
        self.retype(&index, &[(reshape.after(), site)]).await?;
        // A document has no order of columns, and spells signed and unsigned numbers alike.
        let keeps_documents = before.fields.len() == after.fields.len()
            && reshape
                .columns()
                .zip(&after.fields)
                .all(|(filling, field)| matches!(filling, Filling::Was(was) if before.fields[was] == *field));
        if keeps_documents {
            self.put(old);
            return Ok(());
        }
        self.put(Entry { mark: self.new_mark(&site.place), ..old.clone() });
        self.rewrite(&old, before, reshape).await
    }
}
