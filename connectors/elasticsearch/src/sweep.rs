//! Deletes or rewrites a table's documents by their marks.
//!
//! Each write has the version of its event, so it cannot undo what the first attempt at a batch wrote after that event.

use std::sync::Arc;

use plimsoll_engine::{Error, ErrorKind, Reshape, Result, TableName};
use plimsoll_kit::{Existing, ORIGIN_COLUMN};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use crate::bulk::Outlet;
use crate::index::Index;
use crate::layout::Layout;
use crate::names::MARK_FIELD;
use crate::owners::Owner;
use crate::pipeline::{Operation, interrupted};
use crate::record::{Entry, Site, Stage, mark_prefix};
use crate::scan::{self, Hit, Scan};
use crate::session::Session;

/// Matches what readers take for the rows of the table at `site`.
pub(crate) fn scope(site: &Site) -> Value {
    match site.place.merge {
        Some(_) => json!({"term": {ORIGIN_COLUMN: site.place.origin}}),
        None => json!({"match_all": {}}),
    }
}

fn has(field: &str) -> Value {
    json!({"exists": {"field": field}})
}

/// Which of a table's documents may be deleted.
#[derive(Clone, Copy)]
pub(crate) enum Reach {
    All,
    /// The record is old, and what others have written there since need not be the table's.
    Marked,
}

impl Session {
    fn takes_unmarked(&self, site: &Site) -> bool {
        site.has_unmarked || self.cluster.existing != Existing::Refuse
    }

    /// Matches the table's own documents that do not bear `mark`.
    fn others(&self, site: &Site, mark: &str) -> Value {
        let marked = (!self.takes_unmarked(site)).then(|| has(MARK_FIELD));
        let filter = Vec::from_iter([scope(site)].into_iter().chain(marked));
        json!({"bool": {"filter": filter, "must_not": {"term": {MARK_FIELD: mark}}}})
    }

    /// Deletes every document of the table that does not bear the entry's mark.
    pub(crate) async fn sweep(&mut self, entry: &mut Entry, reach: Reach) -> Result<()> {
        for site in std::mem::take(&mut entry.former) {
            // An attempt at this batch under other routes has left documents with the same mark.
            let mut query = self.others(&site, if site.uuid == entry.site.uuid { &entry.mark } else { "" });
            // Shards may have moved in since.
            if site.place.merge.is_none() {
                query = json!({"bool": {"filter": query, "must_not": has(ORIGIN_COLUMN)}});
            }
            self.delete(&entry.name, &site, query, reach).await?;
            self.left.push((entry.name.clone(), site.uuid));
        }
        let site = &entry.site;
        let mut query = self.others(site, &entry.mark);
        // Another tool's documents may be any shard's, so they are served until the last is copied.
        if site.place.merge.is_some() && site.has_unmarked {
            let is_waiting = |other: &&mut Entry| {
                other.name != entry.name && other.site.uuid == site.uuid && other.stage == Stage::Copying
            };
            let waiting = Vec::from_iter(self.tables.values_mut().filter(is_waiting));
            if waiting.is_empty() {
                let nobodys = json!({"bool": {"must_not": [has(ORIGIN_COLUMN), has(MARK_FIELD)]}});
                query = json!({"bool": {"should": [query, nobodys]}});
            }
            // Whichever is last must know of them, though it may have been truncated on the way.
            waiting.into_iter().for_each(|other| other.site.has_unmarked = true);
        }
        self.delete(&entry.name, site, query, reach).await?;
        entry.site.has_unmarked = false;
        Ok(())
    }

    async fn delete(&mut self, table: &TableName, site: &Site, query: Value, reach: Reach) -> Result<()> {
        match (self.alias(table, site).await?, reach) {
            (Ok(_), Reach::All) => self.delete_all(table, site, query).await,
            (Ok(_), Reach::Marked) => self.delete_marked(table, site, query, true).await,
            (Err(_), _) => self.delete_restored(table, site, query).await,
        }
    }

    /// An index that is gone, or another job's by now, holds nothing of this one's. But one that has come in its place
    /// may be its backup. It may as well be anybody's, so only documents with the job's marks go.
    async fn delete_restored(&mut self, table: &TableName, old: &Site, query: Value) -> Result<()> {
        let (cluster, job) = (Arc::clone(&self.cluster), self.run.job());
        let Some(index) = Index::find(&cluster.client, &old.name).await? else { return Ok(()) };
        let ((before, _), (now, _)) = (cluster.owners(&old.uuid).await?, cluster.owners(&index.uuid).await?);
        let is_own = |owner: &Owner| owner.is(job, table);
        let is_heir = |owner: &Owner| {
            !is_own(owner) && (owner.place.merge.is_none() || owner.place.origin == old.place.origin)
        };
        if !before.iter().any(is_own) || now.iter().any(is_heir) {
            return Ok(());
        }
        let site = Site { uuid: index.uuid, ..old.clone() };
        // The alias fences this run's requests, whether or not the table owns the index.
        drop(self.alias(table, &site).await?);
        self.left.push((table.clone(), site.uuid.clone()));
        let current = json!({"terms": {MARK_FIELD: self.pipeline.marks.current}});
        // Shards may have moved into the index that has come.
        let shards = old.place.merge.is_none().then(|| has(ORIGIN_COLUMN));
        let spared = Vec::from_iter([current].into_iter().chain(shards));
        let query = json!({"bool": {"filter": query, "must_not": spared}});
        self.delete_marked(table, &site, query, old.has_unmarked && !now.iter().any(is_own)).await
    }

    /// Deletes the matches that the job wrote. If it `warns`, the others may be the table's rows.
    async fn delete_marked(
        &mut self,
        table: &TableName,
        site: &Site,
        query: Value,
        warns: bool,
    ) -> Result<()> {
        let own = json!({"prefix": {MARK_FIELD: mark_prefix(self.run.job())}});
        self.delete_all(table, site, json!({"bool": {"filter": [query, own]}})).await?;
        if warns && scan::count(&self.cluster.client, &site.name, &query).await? > 0 {
            tracing::warn!(
                "{table} has left the index {}, which others may have written to since: the documents that the job \
                 did not write stay there, so delete them if they are that table's rows",
                site.name
            );
        }
        Ok(())
    }

    async fn delete_all(&mut self, table: &TableName, site: &Site, query: Value) -> Result<()> {
        let (layout, alias) = (Layout::bare(table, &site.place), self.alias_name(table, site));
        let outlet = Arc::new(Outlet { layout, alias, shared: None, is_waived: false });
        let cluster = Arc::clone(&self.cluster);
        let mut scan = Scan::start(&cluster.client, &outlet.alias, site, query, false).await?;
        while let Some(hits) = scan.next().await? {
            for Hit { id, routing, .. } in hits {
                self.pipeline
                    .push(&outlet, self.version, Operation::Found { id, routing, source: None })
                    .await?;
            }
        }
        self.pipeline.drain().await.map(drop)
    }

    /// Brings the current documents of `old` into the new shape. Those that have it bear the new mark.
    pub(crate) async fn rewrite(&mut self, old: &Entry, before: Layout, reshape: &Reshape) -> Result<()> {
        let (outlet, cluster) = (self.outlet(reshape.after()).await?, Arc::clone(&self.cluster));
        let query = match old.stage {
            Stage::Live => self.others(&old.site, &self.tables[&old.name].mark),
            _ => json!({"term": {MARK_FIELD: old.mark}}),
        };
        let shapes = Arc::new((before, reshape.clone(), Arc::clone(&outlet)));
        let mut scan = Scan::start(&cluster.client, &outlet.alias, &old.site, query, true).await?;
        while let Some(hits) = scan.next().await? {
            let shapes = Arc::clone(&shapes);
            let rewrite = move |hit: Hit| {
                let (before, reshape, outlet) = &*shapes;
                let Some(old) = hit.source() else {
                    let name = &before.table.name;
                    let cause =
                        format!("the document {:?} of {name} cannot be read, to change its shape", hit.id);
                    return Err(Error::new(ErrorKind::Sink, cause).with_new_copy_of(name, "to replace it,"));
                };
                let source = Some(outlet.layout.reshaped(before, reshape, &old)?);
                Ok(Operation::Found { id: hit.id, routing: hit.routing, source })
            };
            let operations = spawn_blocking(|| hits.into_iter().map(rewrite).collect::<Result<Vec<_>>>());
            for operation in operations.await.map_err(interrupted)?? {
                self.pipeline.push(&outlet, self.version, operation).await?;
            }
        }
        self.pipeline.drain().await.map(drop)
    }
}
