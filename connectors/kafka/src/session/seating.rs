//! Makes and claims the topics of tables that are about to begin.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_engine::{Error, ErrorKind, Event, Part, Result, TableName};
use plimsoll_kit::Existing;

use super::Session;
use crate::client::{NewTopic, Topic};
use crate::settings::Settings;
use crate::state::{Claim, Claims, Found, Seat};

/// A consumer that starts late needs every record. Compaction would not do: it cannot keep records that have no key, and it
/// leaves updates and deletes of rows that the consumer never got, which one that retracts before-images gets wrong.
const KEEP_ALL: [(&str, &str); 3] =
    [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];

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
    Some(Error::new(ErrorKind::Sink, cause).with_remedy(
        "set retention.ms and retention.bytes on each, to -1 to keep all, and resync the tables that have lost records",
    ))
}

/// Fails unless the table may be written after the records that another program has left in its topic.
pub(crate) fn check_foreign_rows(seat: &Seat, name: &TableName, existing: Existing) -> Result<()> {
    let cause = format!("the topic {} has records that no job put there", seat.topic);
    // No change and no new copy of a merged table would ever reach those rows.
    if seat.place.merge.is_some() {
        let cause = format!("{cause}, and {name} cannot replace them, since they have no origin");
        return Err(Error::new(ErrorKind::Sink, cause).with_remedy("merge the tables into a new topic"));
    }
    if existing == Existing::Refuse {
        return Err(Error::new(ErrorKind::Sink, cause).with_remedy(
            "delete the topic, use another, or set existing = \"replace\" to write after them",
        ));
    }
    Ok(())
}

struct Newcomer<'a> {
    name: &'a TableName,
    seat: Seat,
}

impl Session {
    /// Does it for a whole part at once, since each step waits for the brokers.
    pub(super) fn seat_newcomers(&mut self, part: &Part) -> Result<()> {
        // Most parts hold only rows, and need not be gone through.
        if part.items().iter().all(|item| item.body.changes().is_some()) {
            return Ok(());
        }
        let mut newcomers = BTreeMap::new();
        for event in part.events() {
            if let Event::Schema(table) | Event::Inherit(table) = event {
                let name = &table.name;
                newcomers.entry(name).or_insert(Newcomer { name, seat: self.settings.seat(name)? });
            }
        }
        if newcomers.is_empty() {
            return Ok(());
        }
        let newcomers = Vec::from_iter(newcomers.into_values());
        let topics = BTreeSet::from_iter(newcomers.iter().map(|newcomer| &*newcomer.seat.topic));
        let voided = self.make_topics(&topics)?;
        let mut filled = BTreeSet::new();
        self.first_offsets.clear();
        for topic in topics {
            let ends = self.cluster.ends_of(topic, self.topics[topic].partitions)?;
            // Consumers may still hold rows whose records have expired.
            if ends.iter().any(|end| *end > 0) {
                filled.insert(topic);
                self.first_offsets.insert(topic.to_owned(), ends);
            }
        }
        // A job claims before it writes, so records that were there before this read have a claim in it or are no job's.
        self.claims.catch_up(&self.cluster, &self.reader)?;
        self.claim(&newcomers, &filled, &voided)?;
        self.find_lost();
        Ok(())
    }

    /// Returns the jobs that had claims to earlier topics with the names of those that had to be made.
    fn make_topics(&mut self, topics: &BTreeSet<&str>) -> Result<BTreeSet<u64>> {
        let (listed, mut void) = (self.cluster.list()?, Vec::new());
        self.claims.catch_up(&self.cluster, &self.reader)?;
        for &topic in topics.iter().filter(|topic| !listed.contains_key(**topic)) {
            if self.cluster.create(&new_topic(&self.settings, topic), false)? {
                void.extend(self.claims.on(topic).map(|(_, claim)| claim.clone()));
                self.ledger.remove_ends(topic);
                self.outlet.expect_ends(topic, Vec::new());
            }
        }
        Claims::write(&self.settings, &[], &void)?;
        let described = self.cluster.describe(&Vec::from_iter(topics.iter().copied()))?;
        if let Some(warning) = expiry(described.iter().filter(|(name, _)| !self.topics.contains_key(*name))) {
            tracing::warn!("{warning}");
        }
        self.topics.extend(described);
        self.outlet.learn_topics()?;
        Ok(void.iter().map(|claim| claim.job).collect())
    }

    fn claim(
        &mut self,
        newcomers: &[Newcomer<'_>],
        filled: &BTreeSet<&str>,
        voided: &BTreeSet<u64>,
    ) -> Result<()> {
        let (job, epoch) = (self.run.job(), self.run.epoch());
        let (mut made, mut withdrawn) = (Vec::new(), Vec::new());
        for Newcomer { name, seat } in newcomers {
            let rivals = self.claims.rivals(Some(job), seat, name, self.settings.existing)?;
            if self.claims.own(job, seat).is_none() || !rivals.is_empty() {
                let found = match rivals.is_empty() {
                    true if self.claims.has_foreign_rows(
                        &self.ledger,
                        &seat.topic,
                        filled.contains(&*seat.topic),
                    ) =>
                    {
                        check_foreign_rows(seat, name, self.settings.existing)?;
                        Found::Foreign
                    }
                    true => Found::Nothing,
                    false => Found::Job,
                };
                let ousted = rivals.iter().map(|rival| rival.job).chain(voided.iter().copied()).collect();
                made.push(Claim { job, epoch, seat: seat.clone(), found, ousted });
                let earlier = self.claims.of(job, seat).filter(|(_, claim)| claim.epoch < epoch);
                withdrawn.extend(earlier.map(|(_, claim)| claim.clone()));
            }
            withdrawn.extend(rivals);
        }
        Claims::write(&self.settings, &made, &withdrawn)?;
        self.claims.catch_up(&self.cluster, &self.reader)?;

        let mut ousted = BTreeSet::new();
        for Newcomer { name, seat } in newcomers {
            // Another job may have claimed the same at the same time.
            if let Err(error) = self.claims.rivals(Some(job), seat, name, Existing::Refuse) {
                Claims::write(&self.settings, &[], &made)?;
                return Err(error);
            }
            let is_in_use = self.ledger.table(name).is_some_and(|held| self.claims.uphold(job, held));
            if let Some((_, claim)) = self.claims.own(job, seat).filter(|_| !is_in_use) {
                ousted.extend(&claim.ousted);
            }
        }
        self.fence(ousted)
    }
}
