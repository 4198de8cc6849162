//! Which tables of which jobs an index holds.

use plimsoll_engine::{Error, ErrorKind, Result, TableName};
use plimsoll_kit::{Existing, ORIGIN_COLUMN, Place};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::destination::Cluster;
use crate::index::Index;
use crate::names::MARK_FIELD;
use crate::record::mark_prefix;
use crate::state::Revision;
use crate::{aliases, scan};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub(crate) job: u64,
    /// The run that last claimed the index, so that an older one cannot give it up.
    pub(crate) epoch: u64,
    pub(crate) table: TableName,
    pub(crate) place: Place,
}

fn id(uuid: &str) -> String {
    format!("index-{uuid}")
}

/// Whether the two are shards of one index.
pub(crate) fn merges(one: &Place, other: &Place) -> bool {
    one.merge.is_some() && one.merge == other.merge && one.to_string() == other.to_string()
}

impl Owner {
    pub(crate) fn is(&self, job: u64, table: &TableName) -> bool {
        self.job == job && self.table == *table
    }

    /// Whether it is another job's table of the same name and server.
    fn is_rival(&self, other: &Self) -> bool {
        self.job != other.job && self.place.origin == other.place.origin
    }

    /// Fails unless it may join `other`, which is another table, in the index `name`.
    pub(crate) fn check_shares(&self, other: &Self, name: &str) -> Result<()> {
        if merges(&self.place, &other.place) {
            return Ok(());
        }
        let whose = if self.job == other.job { "" } else { ", of another job" };
        let cause = format!(
            "{} cannot go to the index {name}, which is for {}{whose}",
            self.table, other.place.origin
        );
        let lead = format!(
            "give it a route to another index, give both the same `to` and `origin` to merge them, \
             name {} in its job's `drop_removed` if it is not captured any more",
            other.table
        );
        Err(Error::new(ErrorKind::Sink, cause).with_parking_of(&self.table, lead))
    }
}

impl Cluster {
    pub(crate) async fn owners(&self, uuid: &str) -> Result<(Vec<Owner>, Option<Revision>)> {
        Ok(self.load(&id(uuid)).await?.map_or((Vec::new(), None), |(owners, read)| (owners, Some(read))))
    }

    /// Fails unless `new` may write to an index with these owners. Its job's tables in `leaving` do not count.
    pub(crate) async fn check_claim(
        &self,
        index: &Index,
        owners: &[Owner],
        new: &Owner,
        leaving: &[TableName],
    ) -> Result<()> {
        let own = owners.iter().find(|owner| owner.is(new.job, &new.table));
        if own.is_some_and(|own| own.place == new.place) {
            return Ok(());
        }
        let refuse = |what: &str| {
            Error::new(ErrorKind::Sink, format!("the index {}, for {}, {what}", index.name, new.table)).with_remedy(
                "set existing = \"replace\" or \"adopt\" in [sink] to take it over, or give the table a route to another",
            )
        };
        let is_other = |owner: &&Owner| {
            owner.job != new.job || owner.table != new.table && !leaving.contains(&owner.table)
        };
        for other in owners.iter().filter(is_other) {
            match new.is_rival(other) {
                true if self.existing == Existing::Refuse => return Err(refuse("belongs to another job")),
                // Its documents could not be told from those of the shards that come later.
                true if other.place.merge.is_some() || new.place.merge.is_none() => {}
                _ => new.check_shares(other, &index.name)?,
            }
        }
        if self.existing != Existing::Refuse || own.is_some() {
            return Ok(());
        }
        // Beside other shards, only those with this one's origin could be taken for its own.
        let is_shard = new.place.merge.is_some() && !owners.is_empty();
        let scope = Vec::from_iter(is_shard.then(|| json!({"term": {ORIGIN_COLUMN: new.place.origin}})));
        let query =
            json!({"bool": {"filter": scope, "must_not": {"prefix": {MARK_FIELD: mark_prefix(new.job)}}}});
        match scan::count(&self.client, &index.name, &query).await? {
            0 => Ok(()),
            _ => Err(refuse("holds documents that this job did not write")),
        }
    }

    /// Makes `new` an owner, and fences out the job that it replaces, if any.
    pub(crate) async fn claim(&self, index: &Index, new: &Owner, leaving: &[TableName]) -> Result<()> {
        loop {
            let (mut owners, read) = self.owners(&index.uuid).await?;
            self.check_claim(index, &owners, new, leaving).await?;
            if owners.iter().any(|owner| owner.is(new.job, &new.table) && owner.epoch > new.epoch) {
                return Err(self.client.outage("a newer run of the job is at work"));
            }
            let rivals = Vec::from_iter(owners.extract_if(.., |owner| new.is_rival(owner)));
            owners.retain(|owner| !owner.is(new.job, &new.table));
            owners.push(new.clone());
            // Before, in case of a crash, and after, in case the rival has started meanwhile.
            self.fence_out(&rivals, &index.uuid).await?;
            if self.store(&id(&index.uuid), &owners, read).await?.is_some() {
                return self.fence_out(&rivals, &index.uuid).await;
            }
        }
    }

    async fn fence_out(&self, rivals: &[Owner], uuid: &str) -> Result<()> {
        for rival in rivals {
            let suffix = aliases::suffix(&rival.table, uuid);
            let mut found = aliases::list(&self.client, rival.job).await?;
            found.retain(|alias| alias.name.ends_with(&suffix));
            aliases::change(&self.client, &[], &found).await?;
        }
        Ok(())
    }

    /// Gives up an index that `table` has left.
    pub(crate) async fn release(
        &self,
        uuid: &str,
        (job, epoch): (u64, u64),
        table: &TableName,
    ) -> Result<()> {
        loop {
            let (mut owners, read) = self.owners(uuid).await?;
            let gone = owners.extract_if(.., |owner| owner.is(job, table) && owner.epoch <= epoch).count();
            if gone == 0 || self.store(&id(uuid), &owners, read).await?.is_some() {
                return Ok(());
            }
        }
    }
}
