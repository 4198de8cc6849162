//! One run's hold on the cluster: it fences the older runs, and stores each batch's name.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use plimsoll_engine::{BatchId, Commit, Error, Result, Run, TableName};

use crate::aliases::{self, Alias};
use crate::bulk::Outlet;
use crate::collisions::Marks;
use crate::destination::Cluster;
use crate::index::Index;
use crate::pipeline::Pipeline;
use crate::record::{self, Entry, Record, Site, Stage};
use crate::state::Revision;
use crate::versions;

pub(crate) struct Session {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) run: Run,
    /// As it is stored. The next four are as the batch under way leaves them.
    pub(crate) record: Record,
    pub(crate) tables: BTreeMap<TableName, Entry>,
    pub(crate) left: Vec<(TableName, String)>,
    pub(crate) version: u64,
    pub(crate) generation: u64,
    revision: Revision,
    /// Each alias that the run has asked for, and why it cannot be used if so.
    pub(crate) aliases: HashMap<String, Result<()>>,
    /// When the run last looked at its indexes.
    pub(crate) watched: Option<Instant>,
    pub(crate) outlets: HashMap<TableName, Arc<Outlet>>,
    pub(crate) waived: Vec<TableName>,
    pub(crate) pipeline: Pipeline,
}

/// Records the run's epoch, and returns the record.
async fn fence(cluster: &Cluster, run: &Run) -> Result<(Record, Revision)> {
    let id = record::id(run.job());
    loop {
        let (found, read) = cluster.load::<Record>(&id).await?.unzip();
        let mut record = found.unwrap_or_default();
        run.check_epoch(record.epoch)?;
        record.epoch = run.epoch();
        if read.is_none() {
            cluster.prepare_state().await?;
        }
        if read.is_none() || run.may_start_over(record.batch.unwrap_or(BatchId::new(run.job(), 0, 0))) {
            (record.batch, record.first_epoch) = (None, run.epoch());
            record.version = versions::first(run.job(), record.version)?;
            record.tables.iter_mut().for_each(|entry| entry.stage = Stage::Stale);
        }
        // What the unfinished batch wrote under other routes must give way, however late in the batch that was.
        if record.begun.iter().any(|(table, site)| site.place != cluster.routes.place(table)) {
            record.version = versions::first(run.job(), record.version)?;
        }
        if let Some(revision) = cluster.store(&id, &record, read).await? {
            return Ok((record, revision));
        }
    }
}

/// Only an alias is left to tell of a table that a lost or older record lacks, and it does not give the table's name.
fn warn_of_forgotten(record: &Record, older: &[Alias]) {
    let tables = record.tables.iter().map(|entry| (&entry.name, &entry.site));
    let sites = tables.chain(record.begun.iter().map(|(table, site)| (table, site)));
    let known = BTreeSet::from_iter(sites.map(|(table, site)| aliases::suffix(table, &site.uuid)));
    let forgotten =
        older.iter().filter(|alias| !alias.name.rsplit('-').next().is_some_and(|end| known.contains(end)));
    for index in BTreeSet::from_iter(forgotten.map(|alias| &alias.index)) {
        tracing::warn!(
            "the job's record lacks a table that it wrote to the index {index}: if that table was dropped or \
             routed elsewhere meanwhile, delete its documents there"
        );
    }
}

impl Session {
    pub(crate) async fn open(cluster: Arc<Cluster>, run: &Run) -> Result<Self> {
        let (record, revision) = fence(&cluster, run).await?;
        let mut older = aliases::list(&cluster.client, run.job()).await?;
        older.retain(|alias| alias.epoch().is_some_and(|epoch| epoch < run.epoch()));
        if record.batch.is_none() {
            warn_of_forgotten(&record, &older);
        }
        let sites =
            Vec::from_iter(record.tables.iter().map(|entry| (entry.name.clone(), entry.site.clone())));
        let mut session = Self {
            run: run.clone(),
            tables: record.tables.iter().map(|entry| (entry.name.clone(), entry.clone())).collect(),
            left: record.left.clone(),
            version: record.version,
            generation: record.generation,
            pipeline: Pipeline::new(Arc::clone(&cluster), Marks::new(run.job(), &record.tables)),
            record,
            revision,
            aliases: HashMap::new(),
            watched: None,
            outlets: HashMap::new(),
            waived: Vec::new(),
            cluster,
        };
        session.attach(&sites, &older).await?;
        session.release().await?;
        Ok(session)
    }

    pub(crate) fn alias_name(&self, table: &TableName, site: &Site) -> String {
        aliases::name(self.run.job(), self.run.epoch(), table, &site.uuid)
    }

    /// Makes the aliases of these sites, in one step with the removal of others.
    pub(crate) async fn attach(&mut self, sites: &[(TableName, Site)], removed: &[Alias]) -> Result<()> {
        let (mut indexes, mut added) = (BTreeMap::new(), Vec::new());
        for (table, site) in sites {
            if !indexes.contains_key(&site.uuid) {
                indexes.insert(&site.uuid, site.index(&self.cluster).await?.map(Index::without_fields));
            }
            let name = self.alias_name(table, site);
            added.extend(indexes[&site.uuid].as_ref().map(|index| Alias { name, index: index.name.clone() }));
        }
        aliases::change(&self.cluster.client, &added, removed).await?;
        // Whoever takes over after these looks finds the aliases, and removes them.
        self.check_record().await?;
        for (uuid, index) in indexes {
            if let Some((index, (table, site))) =
                index.as_ref().zip(sites.iter().find(|(_, site)| site.uuid == *uuid))
            {
                self.undo_rebuild(index, &self.alias_name(table, site)).await?;
            }
            let (owners, _) = self.cluster.owners(uuid).await?;
            for (table, site) in sites.iter().filter(|(_, site)| site.uuid == *uuid) {
                let outcome = match index {
                    None => Err(site.lost(table)),
                    Some(_) if owners.iter().any(|owner| owner.is(self.run.job(), table)) => Ok(()),
                    Some(_) => Err(site.taken(table)),
                };
                self.aliases.insert(self.alias_name(table, site), outcome);
            }
        }
        Ok(())
    }

    /// The alias through which `table` is written at `site`. The inner error says why it is not the job's any more.
    pub(crate) async fn alias(&mut self, table: &TableName, site: &Site) -> Result<Result<String>> {
        let name = self.alias_name(table, site);
        if !self.aliases.contains_key(&name) {
            self.attach(&[(table.clone(), site.clone())], &[]).await?;
        }
        Ok(self.aliases[&name].clone().map(|()| name))
    }

    /// Has [`alias`](Self::alias) look again, if it failed before the site was claimed.
    pub(crate) fn forget_failure(&mut self, table: &TableName, site: &Site) {
        let name = self.alias_name(table, site);
        self.aliases.retain(|own, outcome| *own != name || outcome.is_ok());
    }

    /// Fails if the table's documents are not where the routes now lead.
    pub(crate) fn check_in_place(&self, Entry { name, site, .. }: &Entry) -> Result<()> {
        self.cluster.routes.place(name).check_unmoved(&site.place, name)?;
        self.aliases.get(&self.alias_name(name, site)).cloned().unwrap_or(Ok(()))
    }

    /// The same for each table that is wholly copied. It cannot be asked as the run opens, since a resync must get through.
    pub(crate) fn check_all_in_place(&self) -> Result<()> {
        let mut live = self.tables.values().filter(|entry| entry.stage == Stage::Live);
        live.try_for_each(|entry| self.check_in_place(entry))
    }

    /// Fails unless the record is as this run left it.
    pub(crate) async fn check_record(&self) -> Result<()> {
        match self.cluster.load::<Record>(&record::id(self.run.job())).await? {
            Some((_, revision)) if revision == self.revision => Ok(()),
            found => Err(self.overtaken(found)),
        }
    }

    fn overtaken(&self, found: Option<(Record, Revision)>) -> Error {
        let fenced = found.and_then(|(record, _)| self.run.check_epoch(record.epoch).err());
        fenced.unwrap_or_else(|| self.cluster.client.outage("the job's record was changed or deleted"))
    }

    pub(crate) async fn save(&mut self) -> Result<()> {
        let id = record::id(self.run.job());
        match self.cluster.store(&id, &self.record, Some(self.revision)).await? {
            Some(revision) => self.revision = revision,
            None => return Err(self.overtaken(self.cluster.load(&id).await?)),
        }
        Ok(())
    }

    pub(crate) async fn commit(&mut self, commit: &Commit) -> Result<()> {
        commit.check_follows(self.record.batch)?;
        self.drop_orphans(commit).await?;
        if let Some(floor) = std::mem::take(self.pipeline.drain().await?).foreign(self.version) {
            self.record.version = versions::first(self.run.job(), floor)?;
            self.save().await?;
            let what = "a document has a version that the job did not give it, so the batch is sent again with higher ones";
            return Err(self.cluster.client.outage(what));
        }
        // A batch that is sent again comes before the resync that would put such a table right.
        if commit.id().epoch == self.run.epoch() {
            self.check_all_in_place()?;
        }
        self.watch_if_due().await?;
        let begun = std::mem::take(&mut self.record.begun);
        self.record = Record {
            batch: Some(commit.id()),
            is_partial: false,
            version: self.version,
            generation: self.generation,
            tables: self.tables.values().cloned().collect(),
            begun: Vec::new(),
            left: self
                .left
                .iter()
                .cloned()
                .chain(begun.into_iter().map(|(table, site)| (table, site.uuid)))
                .collect(),
            ..self.record
        };
        self.record.left.retain(|(table, uuid)| !holds(&self.tables, table, uuid));
        self.left.clone_from(&self.record.left);
        self.save().await?;
        self.release().await
    }

    /// The tables that have left this index in the batch under way.
    pub(crate) fn leaving(&self, uuid: &str) -> Vec<TableName> {
        let gone = self.left.iter().filter(|(table, own)| own == uuid && !holds(&self.tables, table, uuid));
        gone.map(|(table, _)| table.clone()).collect()
    }

    /// Gives up the indexes that committed batches have left. Any sooner, a batch could not be sent again.
    async fn release(&mut self) -> Result<()> {
        let (job, epoch) = (self.run.job(), self.run.epoch());
        for (table, uuid) in std::mem::take(&mut self.left) {
            let name = aliases::name(job, epoch, &table, &uuid);
            self.cluster.release(&uuid, (job, epoch), &table).await?;
            if self.aliases.remove(&name).is_some() {
                let mut found = aliases::list(&self.cluster.client, job).await?;
                found.retain(|alias| alias.name == name);
                aliases::change(&self.cluster.client, &[], &found).await?;
            }
        }
        // The next batch may claim one of them again, and saves this before it does.
        self.record.left.clear();
        Ok(())
    }
}

fn holds(tables: &BTreeMap<TableName, Entry>, table: &TableName, uuid: &str) -> bool {
    tables
        .get(table)
        .is_some_and(|entry| entry.former.iter().chain([&entry.site]).any(|site| site.uuid == uuid))
}
