//! Which tables of which jobs an index holds.

use plimsoll_engine::{Result, Run, TableName};
use plimsoll_kit::sink::{Owner, Relation, refusal, taken_over};
use plimsoll_kit::{Existing, ORIGIN_COLUMN, Place};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::destination::Cluster;
use crate::index::Index;
use crate::record::{TargetIndex, written_by};
use crate::state::Document;
use crate::{aliases, scan};

/// One table's right to write to an index.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub(crate) job: u64,
    /// The run that last made it, so that an older one cannot give it up.
    pub(crate) epoch: u64,
    pub(crate) table: TableName,
    pub(crate) place: Place,
}

/// The claims to the index with this uuid.
pub(crate) async fn load(cluster: &Cluster, uuid: &str) -> Result<Document<Vec<Claim>>> {
    cluster.state.load(format!("index-{uuid}")).await
}

/// Fails unless the job's `table` has one of the `claims` to its `target`.
pub(crate) fn check_owned(claims: &[Claim], job: u64, table: &TableName, target: &TargetIndex) -> Result<()> {
    let is_owned = claims.iter().any(|claim| claim.is(job, table));
    is_owned.then_some(()).ok_or_else(|| taken_over(table, format_args!("the index {}", target.name)))
}

/// Returns the index that the table was written to, if that still exists, is the job's, and is where the routes lead.
pub(crate) async fn find_owned(
    cluster: &Cluster,
    job: u64,
    table: &TableName,
    target: &TargetIndex,
) -> Result<Index> {
    cluster.routes.place(table).check_unmoved(&target.place, table)?;
    let index = target.find(&cluster.client).await?.ok_or_else(|| target.lost(table))?;
    check_owned(&load(cluster, &target.uuid).await?.value, job, table, target).map(|()| index)
}

/// Gives up the claim of `table` to that index.
pub(crate) async fn release(cluster: &Cluster, uuid: &str, run: &Run, table: &TableName) -> Result<()> {
    loop {
        let mut claims = load(cluster, uuid).await?;
        let is_own = |claim: &mut Claim| claim.is(run.job(), table) && claim.epoch <= run.epoch();
        if claims.value.extract_if(.., is_own).count() == 0 || cluster.state.store(&mut claims).await? {
            return Ok(());
        }
    }
}

/// Whether the routes make the two shards of one index. Names that only become one there do not.
pub(crate) fn merges(one: &Place, other: &Place) -> bool {
    one.merge.is_some() && one.merge == other.merge && one.to_string() == other.to_string()
}

impl Claim {
    pub(crate) fn new(run: &Run, table: &TableName, place: &Place) -> Self {
        Self { job: run.job(), epoch: run.epoch(), table: table.clone(), place: place.clone() }
    }

    pub(crate) fn is(&self, job: u64, table: &TableName) -> bool {
        self.job == job && self.table == *table
    }

    fn owner(&self) -> Owner<'_> {
        Owner { job: self.job, table: &self.table, place: &self.place }
    }

    /// Fails unless it may join or replace `other` in the index `name`.
    pub(crate) fn check_beside(&self, other: &Self, name: &str, existing: Existing) -> Result<()> {
        let is_allowed =
            match self.owner().relation_to(&other.owner(), format_args!("the index {name}"), existing)? {
                Relation::Same => true,
                Relation::Shard => merges(&self.place, &other.place),
                // Documents with no origin could not be told from those of the shards that come later.
                Relation::Rival => other.place.merge.is_some() || self.place.merge.is_none(),
            };
        if is_allowed {
            return Ok(());
        }
        let cause = format!(
            "{} cannot go to the index {name}, which holds {} by another route",
            self.table, other.place.origin
        );
        Err(refusal(cause).with_parking_of(&self.table, "give it a route to another index"))
    }

    /// Fails unless it may be added to the `claims` to an index. Those of its job's tables in `leaving` do not count.
    pub(crate) async fn check(
        &self,
        cluster: &Cluster,
        index: &Index,
        claims: &[Self],
        leaving: &[TableName],
    ) -> Result<()> {
        let earlier = claims.iter().find(|claim| claim.is(self.job, &self.table));
        if earlier.is_some_and(|earlier| earlier.place == self.place) {
            return Ok(());
        }
        for other in claims.iter().filter(|other| other.job != self.job || !leaving.contains(&other.table)) {
            self.check_beside(other, &index.name, cluster.existing)?;
        }
        if cluster.existing != Existing::Refuse || earlier.is_some() {
            return Ok(());
        }
        // Beside other shards, only documents with this one's origin could be taken for its own.
        let is_shard = self.place.merge.is_some() && !claims.is_empty();
        let rows =
            if is_shard { scan::term(ORIGIN_COLUMN, &self.place.origin) } else { json!({"match_all": {}}) };
        if scan::count(&cluster.client, &index.name, &scan::except(rows, written_by(self.job))).await? == 0 {
            return Ok(());
        }
        let cause = format!(
            "the index {}, for {}, holds documents that this job did not write",
            index.name, self.table
        );
        cluster
            .existing
            .check_may_take(cause, "give the table a route to another, repair them with existing = \"adopt\"")
    }

    /// Stores it, and fences out the job that it replaces, if any.
    pub(crate) async fn make(&self, cluster: &Cluster, index: &Index, leaving: &[TableName]) -> Result<()> {
        loop {
            let mut stored = load(cluster, &index.uuid).await?;
            let claims = &mut stored.value;
            self.check(cluster, index, claims, leaving).await?;
            if claims.iter().any(|claim| claim.is(self.job, &self.table) && claim.epoch > self.epoch) {
                return Err(cluster.client.outage("a newer run of the job is at work"));
            }
            let is_rival =
                |other: &mut Self| other.job != self.job && other.place.origin == self.place.origin;
            let rivals = Vec::from_iter(claims.extract_if(.., is_rival));
            claims.retain(|claim| !claim.is(self.job, &self.table));
            claims.push(self.clone());
            // Before, in case of a crash, and after, in case the rival has started meanwhile.
            fence_out(cluster, &rivals, &index.uuid).await?;
            if cluster.state.store(&mut stored).await? {
                return fence_out(cluster, &rivals, &index.uuid).await;
            }
        }
    }
}

async fn fence_out(cluster: &Cluster, rivals: &[Claim], uuid: &str) -> Result<()> {
    for rival in rivals {
        aliases::remove(&cluster.client, rival.job, &aliases::suffix(&rival.table, uuid)).await?;
    }
    Ok(())
}
