//! Deletes the documents of a table that do not bear its current mark.
//!
//! Each delete has the version of its operation, so it cannot undo what the first attempt at a batch wrote after that.

use std::collections::BTreeMap;

use plimsoll_engine::{Result, TableName};
use plimsoll_kit::ORIGIN_COLUMN;
use plimsoll_kit::sink::CopyState;
use serde_json::{Value, json};

use crate::bulk::Output;
use crate::fence::Fence;
use crate::index::Index;
use crate::names::MARK_FIELD;
use crate::owners::{self, Claim};
use crate::pipeline::Pipeline;
use crate::record::{TableRecord, TargetIndex, written_by};
use crate::scan::{self, Scan, except, has};

/// Which of a table's documents may be deleted.
#[derive(Clone, Copy)]
pub(crate) enum Scope {
    All,
    /// The record is old, and what others have written there since need not be the table's.
    Marked,
}

pub(crate) struct Sweep<'a> {
    pub(crate) fence: &'a mut Fence,
    pub(crate) pipeline: &'a mut Pipeline,
    /// It gains the indexes that the table is swept out of.
    pub(crate) vacated: &'a mut Vec<(TableName, String)>,
    pub(crate) version: u64,
    pub(crate) scope: Scope,
}

impl Sweep<'_> {
    /// Sweeps `table`, which is one of the job's `tables`.
    pub(crate) async fn run(
        mut self,
        table: &mut TableRecord,
        tables: &mut BTreeMap<TableName, TableRecord>,
    ) -> Result<()> {
        let TableRecord { name, mark, target, former, .. } = table;
        for old in std::mem::take(former) {
            // An attempt at this batch under other routes has left documents with the same mark.
            let query = old
                .rows_without(if old.uuid == target.uuid { mark } else { "" }, self.fence.cluster.existing);
            self.delete(name, &old, except_later_shards(&old, query)).await?;
            self.vacated.push((name.clone(), old.uuid));
        }
        let mut query = target.rows_without(mark, self.fence.cluster.existing);
        // Another tool's documents may be any shard's, so they are served until the last is copied.
        if target.place.merge.is_some() && target.has_unmarked {
            let is_copying = |other: &&mut TableRecord| {
                other.name != *name && other.target.uuid == target.uuid && other.stage == CopyState::Copying
            };
            let copying = Vec::from_iter(tables.values_mut().filter(is_copying));
            if copying.is_empty() {
                let unowned = json!({"bool": {"must_not": [has(ORIGIN_COLUMN), has(MARK_FIELD)]}});
                query = json!({"bool": {"should": [query, unowned]}});
            }
            // Whichever is last must know of them, though it may have been truncated on the way.
            copying.into_iter().for_each(|other| other.target.has_unmarked = true);
        }
        self.delete(name, target, query).await?;
        target.has_unmarked = false;
        Ok(())
    }

    async fn delete(&mut self, table: &TableName, target: &TargetIndex, query: Value) -> Result<()> {
        match (self.fence.alias(table, target).await?, self.scope) {
            (Ok(_), Scope::All) => self.delete_all(table, target, query).await,
            (Ok(_), Scope::Marked) => self.delete_marked(table, target, query, true).await,
            (Err(_), _) => self.delete_restored(table, target, query).await,
        }
    }

    /// An index that is gone, or another job's by now, holds nothing of this one's. But one that has replaced it may be its
    /// backup. It may as well be anybody's, so only documents with the job's marks go.
    async fn delete_restored(&mut self, table: &TableName, old: &TargetIndex, query: Value) -> Result<()> {
        let Some(index) = Index::find(&self.fence.cluster.client, &old.name).await? else { return Ok(()) };
        let before = owners::load(&self.fence.cluster, &old.uuid).await?.value;
        let now = owners::load(&self.fence.cluster, &index.uuid).await?.value;
        let job = self.fence.run.job();
        let is_own = |claim: &Claim| claim.is(job, table);
        let is_successor = |claim: &Claim| {
            !is_own(claim) && (claim.place.merge.is_none() || claim.place.origin == old.place.origin)
        };
        if !before.iter().any(is_own) || now.iter().any(is_successor) {
            return Ok(());
        }
        let target = TargetIndex { uuid: index.uuid, ..old.clone() };
        // The alias fences this run's requests, whether or not the table owns the index.
        drop(self.fence.alias(table, &target).await?);
        self.vacated.push((table.clone(), target.uuid.clone()));
        let current = json!({"terms": {MARK_FIELD: self.pipeline.marks.current}});
        let query = except(except_later_shards(old, query), current);
        self.delete_marked(table, &target, query, old.has_unmarked && !now.iter().any(is_own)).await
    }

    /// Deletes the matches that the job wrote. If it `warns`, the others may be the table's rows.
    async fn delete_marked(
        &mut self,
        table: &TableName,
        target: &TargetIndex,
        query: Value,
        warns: bool,
    ) -> Result<()> {
        let own = json!({"bool": {"filter": [query, written_by(self.fence.run.job())]}});
        self.delete_all(table, target, own).await?;
        if warns && scan::count(&self.fence.cluster.client, &target.name, &query).await? > 0 {
            tracing::warn!(
                "{table} has left the index {}, which others may have written to since: the documents that the job \
                 did not write stay there, so delete them if they are that table's rows",
                target.name
            );
        }
        Ok(())
    }

    async fn delete_all(&mut self, table: &TableName, target: &TargetIndex, query: Value) -> Result<()> {
        let output = Output::by_id(table, target, self.fence.alias_name(table, &target.uuid));
        let scan = Scan::start(&self.fence.cluster.client, &output.alias, target, query, false).await?;
        let version = self.version;
        self.pipeline.replace_all(scan, &output, move |_| Ok((version, None))).await
    }
}

/// Shards may have moved into an index since a table had it for itself.
fn except_later_shards(old: &TargetIndex, query: Value) -> Value {
    if old.place.merge.is_some() { query } else { except(query, has(ORIGIN_COLUMN)) }
}
