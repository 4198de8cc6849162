//! What the cluster holds of one job. It creates and claims the job's topics, and notices those that have lost records.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_engine::{Error, Result, TableName};
use plimsoll_kit::Existing;
use plimsoll_kit::sink::{finding, needs_resync, outage, refusal};

use crate::client::{BATCH_BYTES, Cluster, NewTopic, Producer, Topic};
use crate::settings::Settings;
use crate::state::{Claim, Claims, ConsumerRows, Found, Ledger, TableRecord, Target};
use crate::timeout::SHORT_SECONDS;

/// A consumer that starts late needs every record. Compaction would not do: it cannot keep records that have no key, and it
/// leaves updates and deletes of rows that the consumer never got, which one that retracts before-images gets wrong.
const KEEP_ALL: [(&str, &str); 3] =
    [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];

#[derive(Clone, Default)]
pub(crate) struct JobState {
    /// In a session, as the open transaction would leave it. After an error it is of no more use.
    pub(crate) ledger: Ledger,
    pub(crate) claims: Claims,
    pub(crate) topics: BTreeMap<String, Topic>,
    /// The tables whose topic was deleted, or was taken over by another job.
    pub(crate) lost: BTreeSet<TableName>,
    /// Where the topics that were claimed last ended before that, unless they were empty.
    pub(crate) first_offsets: BTreeMap<String, Vec<i64>>,
}

impl JobState {
    pub(crate) fn new(job: u64) -> Self {
        Self { ledger: Ledger::new(job), ..Self::default() }
    }

    /// Reads the state without changing anything or fencing anybody. Also returns whether it has seen every batch.
    pub(crate) fn inspect(cluster: &Cluster, job: Option<u64>) -> Result<(Self, bool)> {
        let mut state = Self::new(job.unwrap_or_default());
        let mut listed = cluster.list()?;
        if !listed.contains_key(&cluster.settings.options.state_topic) {
            return Ok((state, true));
        }
        let is_complete = job.is_none() || state.ledger.inspect(cluster)?;
        let damaged = state.damaged_topics(cluster, &listed)?;
        listed.retain(|topic, _| !damaged.contains(topic));
        state.load_topics(cluster, &listed)?;
        Ok((state, is_complete))
    }

    /// Finds the lost tables of a job that has fenced its earlier runs. That stops nothing by itself, since the run may be
    /// about to park those tables or copy them again.
    pub(crate) fn load(&mut self, cluster: &Cluster) -> Result<()> {
        let listed = cluster.list()?;
        for topic in self.damaged_topics(cluster, &listed)? {
            self.revoke_claims(cluster, &topic)?;
            self.ledger.remove_ends(&topic);
        }
        self.load_topics(cluster, &listed)
    }

    fn load_topics(&mut self, cluster: &Cluster, listed: &BTreeMap<String, usize>) -> Result<()> {
        self.claims.catch_up(cluster)?;
        let present = self.ledger.topics().into_iter().filter(|topic| listed.contains_key(*topic));
        self.topics = cluster.describe(&Vec::from_iter(present))?;
        self.find_lost();
        Ok(())
    }

    /// The `listed` topics that end before the job's last record in them.
    fn damaged_topics(
        &self,
        cluster: &Cluster,
        listed: &BTreeMap<String, usize>,
    ) -> Result<BTreeSet<String>> {
        let mut damaged = BTreeSet::new();
        let mut partitions = Vec::new();
        for (topic, ends) in self.ledger.ends() {
            let Some(&count) = listed.get(topic).filter(|count| **count > 0) else { continue };
            let needs_more = |record: &TableRecord| {
                count < record.partitions
                    && record.target.topic == *topic
                    && record.rows != ConsumerRows::Stale
            };
            match count < ends.len() || self.ledger.tables().any(needs_more) {
                true => drop(damaged.insert(topic.clone())),
                false => partitions.extend((0..ends.len()).map(|partition| (&**topic, partition))),
            }
        }
        for (&(topic, partition), end) in partitions.iter().zip(cluster.ends(&partitions)?) {
            damaged.extend((end < self.ledger.ends()[topic][partition]).then(|| topic.to_owned()));
        }
        Ok(damaged)
    }

    fn find_lost(&mut self) {
        let lost = self.ledger.tables().filter(|record| {
            self.topics.get(&record.target.topic).is_none_or(|topic| topic.partitions < record.partitions)
                || !self.claims.still_has(self.ledger.job, record)
        });
        self.lost.extend(lost.map(|record| record.name.clone()));
    }

    pub(crate) fn check_none_lost(&self) -> Result<()> {
        let mut lost = self.lost.iter().filter_map(|name| self.ledger.table(name));
        lost.find(|record| record.needs_topic()).map_or(Ok(()), |record| Err(lost_records(record)))
    }

    /// Fails if a topic has been deleted or cut short since the state was loaded. The next run finds its tables lost.
    pub(crate) fn check_targets(&self, cluster: &Cluster) -> Result<()> {
        self.check_none_lost()?;
        let listed = cluster.list()?;
        let mut needed =
            self.ledger.tables().filter(|record| record.needs_topic()).map(|record| &record.target.topic);
        let missing = needed.find(|topic| !listed.contains_key(*topic)).cloned();
        match missing.or(self.damaged_topics(cluster, &listed)?.pop_first()) {
            Some(topic) => Err(outage(format_args!("the topic {topic} lacks records that the job gave it"))),
            None => Ok(()),
        }
    }

    /// The table's record, if the job may go on writing where that says.
    pub(crate) fn current(&self, settings: &Settings, name: &TableName) -> Result<&TableRecord> {
        let Some(record) = self.ledger.table(name).filter(|record| record.rows != ConsumerRows::Stale) else {
            return Err(needs_resync(name, format!("the state topic has no current record of {name}")));
        };
        if self.lost.contains(name) {
            return Err(lost_records(record));
        }
        settings.target(name)?.check_unmoved(&record.target, name).map(|()| record)
    }

    /// Withdraws every job's claims to a topic that has lost records, so that none goes on as if it had not.
    pub(crate) fn revoke_claims(&mut self, cluster: &Cluster, topic: &str) -> Result<()> {
        self.claims.catch_up(cluster)?;
        // If this job's claims are gone, another has done it, and the claims that are left came after the loss.
        let mut records = self.ledger.tables().filter(|record| record.target.topic == topic);
        if records.any(|record| self.claims.still_has(self.ledger.job, record)) {
            let claims = Vec::from_iter(self.claims.on(topic).map(|(_, claim)| claim.clone()));
            Claims::write(&cluster.settings, &[], &claims)?;
            self.fence(&cluster.settings, claims.iter().map(|claim| claim.job).collect())?;
        }
        Ok(())
    }

    /// Makes other jobs open the sink again before they can commit, and so read the claims again.
    fn fence(&self, settings: &Settings, jobs: BTreeSet<u64>) -> Result<()> {
        let timeout_seconds = SHORT_SECONDS.min(settings.options.transaction_timeout_seconds);
        let mut others = jobs.into_iter().filter(|job| *job != self.ledger.job);
        others.try_for_each(|job| Producer::fencing(settings, job, BATCH_BYTES, timeout_seconds).map(drop))
    }

    /// Creates and claims the topics of tables that are about to begin. It takes many at once, since each step waits for the
    /// brokers.
    pub(crate) fn prepare(
        &mut self,
        cluster: &Cluster,
        producer: &mut Producer,
        targets: &BTreeMap<&TableName, Target>,
    ) -> Result<()> {
        let topics = BTreeSet::from_iter(targets.values().map(|target| &*target.topic));
        let listed = cluster.list()?;
        self.claims.catch_up(cluster)?;
        // A claim to a topic that has to be created is to an earlier one of that name.
        let mut outdated = Vec::new();
        for &topic in topics.iter().filter(|topic| !listed.contains_key(**topic)) {
            if cluster.create(&new_topic(&cluster.settings, topic), false)? {
                outdated.extend(self.claims.on(topic).map(|(_, claim)| claim.clone()));
                self.ledger.remove_ends(topic);
                producer.expect_ends(topic, Vec::new());
            }
        }
        Claims::write(&cluster.settings, &[], &outdated)?;
        let described = cluster.describe(&Vec::from_iter(topics))?;
        if let Some(warning) = expiry(described.iter().filter(|(name, _)| !self.topics.contains_key(*name))) {
            tracing::warn!("{warning}");
        }
        producer.learn_topics()?;
        self.first_offsets.clear();
        self.note_topics(cluster, described)?;
        // A job claims before it writes, so records that were there before this read have a claim in it or are no job's.
        self.claims.catch_up(cluster)?;
        self.claim(cluster, targets, &outdated)?;
        self.find_lost();
        Ok(())
    }

    /// Takes note of topics that are about to be claimed, and of where they end.
    pub(crate) fn note_topics(&mut self, cluster: &Cluster, topics: BTreeMap<String, Topic>) -> Result<()> {
        for (name, topic) in topics {
            let ends = cluster.ends_of(&name, topic.partitions)?;
            // Consumers may still hold rows whose records have expired.
            if ends.iter().any(|end| *end > 0) {
                self.first_offsets.insert(name.clone(), ends);
            }
            self.topics.insert(name, topic);
        }
        Ok(())
    }

    fn claim(
        &mut self,
        cluster: &Cluster,
        targets: &BTreeMap<&TableName, Target>,
        outdated: &[Claim],
    ) -> Result<()> {
        let job = self.ledger.job;
        let epoch = self.ledger.head.epoch;
        let mut made = Vec::new();
        let mut withdrawn = Vec::new();
        for (name, target) in targets {
            let Some((found, rivals)) = self.plan_claim(name, target, cluster.settings.existing)? else {
                continue;
            };
            let displaced = rivals.iter().chain(outdated).map(|claim| claim.job).collect();
            made.push(Claim { job, epoch, target: target.clone(), found, displaced });
            let earlier = self.claims.of(job, target).filter(|(_, claim)| claim.epoch < epoch);
            withdrawn.extend(earlier.map(|(_, claim)| claim.clone()).chain(rivals));
        }
        Claims::write(&cluster.settings, &made, &withdrawn)?;
        self.claims.catch_up(cluster)?;

        let mut displaced = BTreeSet::new();
        for (name, target) in targets {
            // Another job may have claimed the same at the same time.
            if let Err(error) = self.claims.rivals(job, name, target, Existing::Refuse) {
                Claims::write(&cluster.settings, &[], &made)?;
                return Err(error);
            }
            let is_in_use = self.ledger.table(name).is_some_and(|record| self.claims.still_has(job, record));
            if let Some((_, claim)) = self.claims.own(job, target).filter(|_| !is_in_use) {
                displaced.extend(&claim.displaced);
            }
        }
        self.fence(&cluster.settings, displaced)
    }

    /// What a new claim for the table would find, and the claims that it would displace. `None` if it needs no new one.
    pub(crate) fn plan_claim(
        &self,
        name: &TableName,
        target: &Target,
        existing: Existing,
    ) -> Result<Option<(Found, Vec<Claim>)>> {
        let rivals = self.claims.rivals(self.ledger.job, name, target, existing)?;
        if !rivals.is_empty() {
            return Ok(Some((Found::Job, rivals)));
        }
        if self.claims.own(self.ledger.job, target).is_some() {
            return Ok(None);
        }
        let topic = &*target.topic;
        let is_known = || self.claims.on(topic).next().is_some() || self.ledger.topics().contains(topic);
        let has_foreign_rows = self.first_offsets.contains_key(topic) && !is_known()
            || self.claims.on(topic).any(|(_, claim)| claim.found == Found::Foreign);
        if !has_foreign_rows {
            return Ok(Some((Found::Nothing, rivals)));
        }
        let cause = format!("the topic {topic} has records that no job put there");
        // No change and no new copy of a merged table would ever reach those rows.
        if target.place.merge.is_some() {
            let cause = format!("{cause}, and {name} cannot replace them, since they have no origin");
            return Err(finding(cause, "merge the tables into a new topic"));
        }
        existing.check_may_take(cause, "delete the topic, use another")?;
        Ok(Some((Found::Foreign, rivals)))
    }
}

pub(crate) fn lost_records(TableRecord { name, target, .. }: &TableRecord) -> Error {
    let cause = format!(
        "the topic {} has lost the records of {name}: it was deleted, or another job took it over",
        target.topic
    );
    let lead = match target.has_marks() {
        true => "park the table, or",
        false => "park the table, or have `allow_truncate` cover it and",
    };
    refusal(cause).with_new_copy_of(name, lead)
}

pub(crate) fn new_topic<'a>(settings: &'a Settings, name: &'a str) -> NewTopic<'a> {
    let mut config = BTreeMap::from(KEEP_ALL);
    config.extend(settings.options.topic_config.iter().map(|(key, value)| (&**key, &**value)));
    let partitions = settings.options.partitions.map(usize::from);
    NewTopic { name, partitions, configs: vec![Vec::from_iter(config)] }
}

/// The warning for topics that exist already and take the brokers' retention. Their settings are their owner's to change.
pub(crate) fn expiry<'a>(topics: impl IntoIterator<Item = (&'a String, &'a Topic)>) -> Option<Error> {
    let mut expiring = topics.into_iter().filter(|(_, topic)| topic.expires_by_default).map(|(name, _)| name);
    let first = expiring.next()?;
    let others = match expiring.count() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    let cause = format!(
        "the brokers' retention deletes old records of the topic {first}{others}, so a consumer that starts late misses rows"
    );
    Some(finding(
        cause,
        "set retention.ms and retention.bytes on each, to -1 to keep all, and resync the tables that have lost records",
    ))
}
