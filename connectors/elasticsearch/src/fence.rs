//! What keeps other runs out: the job's record, which only the newest run can replace, and that run's aliases.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use plimsoll_engine::{BatchId, Error, Result, Run, TableName};

use crate::aliases::{self, Alias};
use crate::destination::Cluster;
use crate::index::Index;
use crate::record::{JobRecord, TableRecord, TargetIndex};
use crate::state::Document;
use crate::{owners, rebuild, versions};

const GONE: &str = "one of the job's indexes was deleted, restored or taken over";

pub(crate) struct Fence {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) run: Run,
    /// As of the last batch.
    pub(crate) record: Document<JobRecord>,
    /// Each alias that the run has asked for, and why it cannot be used if so.
    aliases: HashMap<String, Result<()>>,
}

impl Fence {
    /// Records the run's epoch, and replaces the aliases of older runs with its own.
    pub(crate) async fn open(cluster: &Arc<Cluster>, run: &Run) -> Result<Self> {
        let (record, starts_over) = record_epoch(cluster, run).await?;
        let mut older = aliases::list(&cluster.client, run.job()).await?;
        older.retain(|alias| alias.epoch().is_some_and(|epoch| epoch < run.epoch()));
        if starts_over || record.value.batch.is_none() {
            warn_of_unlisted(&record.value, &older);
        }
        let tables = record.value.tables.clone();
        let mut fence =
            Self { cluster: Arc::clone(cluster), run: run.clone(), record, aliases: HashMap::new() };
        fence
            .make_aliases(&Vec::from_iter(tables.iter().map(|own| (&own.name, &own.target))), &older)
            .await?;
        fence.release_vacated().await?;
        Ok(fence)
    }

    /// Stores the record, unless somebody else has changed it.
    pub(crate) async fn save(&mut self) -> Result<()> {
        if self.cluster.state.store(&mut self.record).await? {
            return Ok(());
        }
        Err(self.superseded(&JobRecord::load(&self.cluster.state, self.run.job()).await?.value))
    }

    /// Fails unless the record is as this run left it.
    pub(crate) async fn check_record(&self) -> Result<()> {
        let found = JobRecord::load(&self.cluster.state, self.run.job()).await?;
        if found.revision == self.record.revision { Ok(()) } else { Err(self.superseded(&found.value)) }
    }

    fn superseded(&self, found: &JobRecord) -> Error {
        let fenced = self.run.check_epoch(found.epoch).err();
        fenced.unwrap_or_else(|| self.cluster.client.outage("the job's record was changed or deleted"))
    }

    pub(crate) fn alias_name(&self, table: &TableName, uuid: &str) -> String {
        aliases::name(&self.run, table, uuid)
    }

    /// Makes the aliases of these tables, in one step with the removal of others.
    pub(crate) async fn make_aliases(
        &mut self,
        tables: &[(&TableName, &TargetIndex)],
        removed: &[Alias],
    ) -> Result<()> {
        let client = &self.cluster.client;
        let mut indexes = BTreeMap::new();
        let mut added = Vec::new();
        for &(table, target) in tables {
            if !indexes.contains_key(&target.uuid) {
                indexes.insert(&target.uuid, target.find(client).await?.map(Index::without_fields));
            }
            let name = self.alias_name(table, &target.uuid);
            added.extend(
                indexes[&target.uuid].as_ref().map(|index| Alias { name, index: index.name.clone() }),
            );
        }
        aliases::change(client, &added, removed).await?;
        // Whoever takes over after these reads finds the aliases, and removes them.
        self.check_record().await?;
        for (uuid, index) in indexes {
            let users = Vec::from_iter(tables.iter().filter(|(_, target)| target.uuid == *uuid));
            if let Some(index) = &index {
                rebuild::undo(client, self.run.job(), index, &self.alias_name(users[0].0, uuid)).await?;
            }
            let claims = owners::load(&self.cluster, uuid).await?.value;
            for (table, target) in users {
                let outcome = match index {
                    None => Err(target.lost(table)),
                    Some(_) => owners::check_owned(&claims, self.run.job(), table, target),
                };
                self.aliases.insert(self.alias_name(table, uuid), outcome);
            }
        }
        Ok(())
    }

    /// The alias through which `table` is written to `target`. The inner error says why that is not the job's any more.
    pub(crate) async fn alias(&mut self, table: &TableName, target: &TargetIndex) -> Result<Result<String>> {
        let name = self.alias_name(table, &target.uuid);
        if !self.aliases.contains_key(&name) {
            self.make_aliases(&[(table, target)], &[]).await?;
        }
        Ok(self.aliases[&name].clone().map(|()| name))
    }

    /// Makes that alias for an index that has just been claimed, even if that has failed before.
    pub(crate) async fn renew_alias(&mut self, table: &TableName, target: &TargetIndex) -> Result<()> {
        let name = self.alias_name(table, &target.uuid);
        self.aliases.retain(|own, outcome| *own != name || outcome.is_ok());
        self.alias(table, target).await?.map(drop)
    }

    /// Takes note that the aliases of these tables, each in the index with that uuid, do not exist.
    pub(crate) fn forget_aliases<'a>(&mut self, tables: impl Iterator<Item = &'a (TableName, String)>) {
        for (table, uuid) in tables {
            self.aliases.remove(&self.alias_name(table, uuid));
        }
    }

    pub(crate) fn has_alias(&self, table: &TableRecord) -> bool {
        matches!(self.aliases.get(&self.alias_name(&table.name, &table.target.uuid)), Some(Ok(())))
    }

    /// Fails if the table's documents are not where the routes now lead, or if its index was found lost or taken over.
    pub(crate) fn check_target(&self, TableRecord { name, target, .. }: &TableRecord) -> Result<()> {
        self.cluster.routes.place(name).check_unmoved(&target.place, name)?;
        self.aliases.get(&self.alias_name(name, &target.uuid)).cloned().unwrap_or(Ok(()))
    }

    /// Fails if one of the run's aliases has been removed.
    pub(crate) async fn check_aliases(&self) -> Result<()> {
        let found = aliases::list(&self.cluster.client, self.run.job()).await?;
        let found = BTreeSet::from_iter(found.iter().map(|alias| &alias.name));
        match self.aliases.iter().all(|(name, outcome)| outcome.is_err() || found.contains(name)) {
            true => Ok(()),
            false => Err(self.gone().await),
        }
    }

    /// Fails unless the index of each table is the one that it was, and still makes writes durable. No write need fail for
    /// that: a snapshot that is restored may bring the run's aliases back with the old documents.
    pub(crate) async fn check_indexes(&self, tables: &[&TableRecord]) -> Result<()> {
        let found = Index::list(&self.cluster.client, &aliases::pattern(&self.run)).await?;
        let found = BTreeMap::from_iter(found.iter().map(|index| (&index.uuid, index)));
        for table in tables.iter().filter(|table| self.has_alias(table)) {
            let Some(index) = found.get(&table.target.uuid) else { return Err(self.gone().await) };
            index.check_fit(&table.name)?;
        }
        Ok(())
    }

    /// A newer run removes aliases too.
    async fn gone(&self) -> Error {
        self.check_record().await.err().unwrap_or_else(|| self.cluster.client.outage(GONE))
    }

    /// Gives up the indexes that committed batches have vacated. Any sooner, a batch could not be sent again. The next batch may
    /// claim one of them again, and saves the emptied list before it does.
    pub(crate) async fn release_vacated(&mut self) -> Result<()> {
        for (table, uuid) in std::mem::take(&mut self.record.value.vacated) {
            let name = self.alias_name(&table, &uuid);
            owners::release(&self.cluster, &uuid, &self.run, &table).await?;
            if self.aliases.remove(&name).is_some() {
                aliases::remove(&self.cluster.client, self.run.job(), &name).await?;
            }
        }
        Ok(())
    }
}

/// Returns the record, and whether the job begins or starts over.
async fn record_epoch(cluster: &Cluster, run: &Run) -> Result<(Document<JobRecord>, bool)> {
    loop {
        let mut stored = JobRecord::load(&cluster.state, run.job()).await?;
        let record = &mut stored.value;
        run.check_epoch(record.epoch)?;
        record.epoch = run.epoch();
        if stored.revision.is_none() {
            cluster.state.create().await?;
        }
        // Documents may have later marks and versions than such a record knows.
        let held = record.batch.unwrap_or(BatchId::new(run.job(), 0, 0));
        let starts_over = stored.revision.is_none() || run.may_start_over(held);
        if starts_over {
            record.first_epoch = run.epoch();
        }
        // What the unfinished batch wrote under other routes must be overwritten, however late in the batch that was.
        if starts_over
            || record.begun.iter().any(|(table, target)| target.place != cluster.routes.place(table))
        {
            record.version = versions::first(run.job(), record.version)?;
        }
        if cluster.state.store(&mut stored).await? {
            return Ok((stored, starts_over));
        }
    }
}

/// Only an alias is left to tell of a table that a lost or older record lacks, and it does not give the table's name.
fn warn_of_unlisted(record: &JobRecord, older: &[Alias]) {
    let tables = record.tables.iter().map(|table| (&table.name, &table.target));
    let targets = tables.chain(record.begun.iter().map(|(table, target)| (table, target)));
    let known = BTreeSet::from_iter(targets.map(|(table, target)| aliases::suffix(table, &target.uuid)));
    let unlisted =
        older.iter().filter(|alias| !alias.name.rsplit('-').next().is_some_and(|end| known.contains(end)));
    for index in BTreeSet::from_iter(unlisted.map(|alias| &alias.index)) {
        tracing::warn!(
            "the job's record lacks a table that it wrote to the index {index}: if that table was dropped or \
             routed elsewhere meanwhile, delete its documents there"
        );
    }
}
