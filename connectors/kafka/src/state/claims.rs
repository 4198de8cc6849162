//! Which job and table each topic belongs to. Of two claims that clash, the earlier in the log counts.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_engine::{Result, TableName};
use plimsoll_kit::Existing;
use plimsoll_kit::sink::Relation;
use serde::{Deserialize, Serialize};

use super::{TableRecord, Target, decode, encode};
use crate::client::{Cluster, Producer};
use crate::settings::Settings;

const PARTITION: usize = 0;

/// Whose rows consumers may have had in a target when it was claimed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Found {
    Nothing,
    /// Another job's, of the same table.
    Job,
    /// Another program's.
    Foreign,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub(crate) job: u64,
    /// The run that made it. No fence stops a claim, so a replaced run's may arrive late, and must not overwrite another.
    pub(crate) epoch: u64,
    #[serde(rename = "seat")]
    pub(crate) target: Target,
    pub(crate) found: Found,
    /// The jobs that must be fenced before it is used.
    #[serde(rename = "ousted")]
    pub(crate) displaced: BTreeSet<u64>,
}

impl Claim {
    fn key(&self) -> String {
        format!("{}/{}", key_prefix(self.job, &self.target), self.epoch)
    }
}

fn key_prefix(job: u64, target: &Target) -> String {
    format!("{}/{job:016x}/{}", target.topic, target.place.origin)
}

#[derive(Clone, Default)]
pub(crate) struct Claims {
    next_offset: i64,
    /// Each with its offset.
    all: BTreeMap<String, (i64, Claim)>,
}

impl Claims {
    pub(crate) fn catch_up(&mut self, cluster: &Cluster) -> Result<()> {
        let end = cluster.state_end(PARTITION)?;
        cluster.state.wait_for(PARTITION, end)?;
        cluster.state.read(PARTITION, &mut self.next_offset, end, |offset, key, value| {
            let key = String::from_utf8_lossy(key).into_owned();
            match value.map(|value| decode(&key, value)).transpose()? {
                Some(claim) => self.all.insert(key, (offset, claim)),
                None => self.all.remove(&key),
            };
            Ok(())
        })
    }

    fn under<'a>(&'a self, key_prefix: &str) -> impl Iterator<Item = &'a (i64, Claim)> + use<'a> {
        // `0` is the character after the slash.
        self.all.range(format!("{key_prefix}/")..format!("{key_prefix}0")).map(|(_, claim)| claim)
    }

    pub(crate) fn on(&self, topic: &str) -> impl Iterator<Item = &(i64, Claim)> {
        // A topic's name holds no slash.
        self.under(topic)
    }

    /// The claims of all the job's runs for this table in this topic, however it is written there.
    pub(crate) fn of(&self, job: u64, target: &Target) -> impl Iterator<Item = &(i64, Claim)> {
        self.under(&key_prefix(job, target))
            .filter(|(_, claim)| claim.target.place.origin == target.place.origin)
    }

    /// The claim of the job's newest run that has one to exactly this target.
    pub(crate) fn own(&self, job: u64, target: &Target) -> Option<&(i64, Claim)> {
        let exact = self.of(job, target).filter(|(_, claim)| claim.target == *target);
        exact.max_by_key(|(_, claim)| claim.epoch)
    }

    /// Whether the claim still stands by which the table was given its target.
    pub(crate) fn still_has(&self, job: u64, record: &TableRecord) -> bool {
        self.of(job, &record.target)
            .any(|(offset, claim)| *offset == record.claim && claim.target == record.target)
    }

    /// The claims of other jobs that this one must take the target from. It fails if it may not.
    pub(crate) fn rivals(
        &self,
        job: u64,
        name: &TableName,
        target: &Target,
        existing: Existing,
    ) -> Result<Vec<Claim>> {
        let own_offset = self.own(job, target).map_or(i64::MAX, |(offset, _)| *offset);
        let mut rivals = Vec::new();
        for (_, claim) in
            self.on(&target.topic).filter(|(offset, claim)| claim.job != job && *offset < own_offset)
        {
            // A claim knows its table only by the origin.
            let (database, table) = claim.target.place.origin.split_once('.').unwrap_or_default();
            let other = TableName::new(database, table);
            let relation =
                target.owner(job, name).relation_to(claim.target.owner(claim.job, &other), existing)?;
            rivals.extend((relation == Some(Relation::Rival)).then(|| claim.clone()));
        }
        Ok(rivals)
    }

    /// Writes the `made` claims, and then deletes those `withdrawn`.
    pub(crate) fn write(settings: &Settings, made: &[Claim], withdrawn: &[Claim]) -> Result<()> {
        let mut records = Vec::from_iter(made.iter().map(|claim| (claim.key(), Some(encode(claim)))));
        let kept = BTreeSet::from_iter(made.iter().map(Claim::key));
        records.extend(
            withdrawn.iter().map(Claim::key).filter(|key| !kept.contains(key)).map(|key| (key, None)),
        );
        Producer::write_state(settings, PARTITION, &records)
    }
}
