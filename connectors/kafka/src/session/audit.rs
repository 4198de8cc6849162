//! Notices topics that no longer hold what the job gave them, and seats that are no longer its own.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use plimsoll_engine::{Error, ErrorKind, Result};

use super::Session;
use crate::Format;
use crate::client::{BATCH_BYTES, Cluster, Outlet};
use crate::state::{Claims, Held, Ledger, Rows};

const AUDIT_EVERY: Duration = Duration::from_secs(10);

/// The `listed` topics that end before the job's last record in them.
pub(crate) fn damaged_topics(
    cluster: &Cluster,
    ledger: &Ledger,
    listed: &BTreeMap<String, usize>,
) -> Result<BTreeSet<String>> {
    let (mut damaged, mut partitions, mut wanted) = (BTreeSet::new(), Vec::new(), Vec::new());
    for (topic, ends) in ledger.ends() {
        let Some(&count) = listed.get(topic).filter(|count| **count > 0) else { continue };
        let mut seated = ledger.tables().filter(|held| held.seat.topic == *topic && held.rows != Rows::Stale);
        if count < ends.len() || seated.any(|held| count < held.partitions) {
            damaged.insert(topic.clone());
            continue;
        }
        partitions.extend((0..ends.len()).map(|partition| (&**topic, partition)));
        wanted.extend(ends);
    }
    let found = cluster.ends(&partitions)?;
    let short = partitions.iter().zip(found.iter().zip(wanted)).filter(|(_, (found, wanted))| found < wanted);
    damaged.extend(short.map(|((topic, _), _)| (*topic).to_owned()));
    Ok(damaged)
}

pub(crate) fn lost(held: &Held) -> Error {
    let Held { name, seat, .. } = held;
    let cause = format!(
        "the topic {} has lost the records of {name}: it was deleted, or another job took it over",
        seat.topic
    );
    let lead = match seat.layout.format {
        Format::Plimsoll => "park the table, or",
        _ => "park the table, or have `allow_truncate` cover it and",
    };
    Error::new(ErrorKind::Sink, cause).with_new_copy_of(name, lead)
}

impl Session {
    /// It stops nothing by itself, since the run may be about to park those tables or copy them again.
    pub(super) fn audit(&mut self) -> Result<()> {
        let listed = self.cluster.list()?;
        for topic in damaged_topics(&self.cluster, &self.ledger, &listed)? {
            self.void(&topic)?;
            self.ledger.remove_ends(&topic);
        }
        self.claims.catch_up(&self.cluster, &self.reader)?;
        self.topics = self.cluster.describe(&Vec::from_iter(
            self.ledger.topics().into_iter().filter(|topic| listed.contains_key(*topic)),
        ))?;
        for (topic, ends) in self.ledger.ends() {
            self.outlet.expect_ends(topic, ends.clone());
        }
        self.find_lost();
        if let Err(error) = self.check_none_lost() {
            tracing::warn!("{}", error.cause());
        }
        Ok(())
    }

    pub(super) fn find_lost(&mut self) {
        for held in self.ledger.tables() {
            let topic = self.topics.get(&held.seat.topic);
            if topic.is_none_or(|topic| topic.partitions < held.partitions)
                || !self.claims.uphold(self.run.job(), held)
            {
                self.lost.insert(held.name.clone());
                self.streams.remove(&held.name);
            }
        }
    }

    pub(crate) fn check_none_lost(&self) -> Result<()> {
        let mut tables = self.lost.iter().filter_map(|name| self.ledger.table(name));
        tables.find(|held| held.needs_topic()).map_or(Ok(()), |held| Err(lost(held)))
    }

    /// Withdraws every job's claims to a topic that has lost records, so that none goes on as if it had not.
    pub(super) fn void(&mut self, topic: &str) -> Result<()> {
        let job = self.run.job();
        self.claims.catch_up(&self.cluster, &self.reader)?;
        // If this job's claims are gone, another has done it, and the claims that are left came after the loss.
        if self.ledger.tables().any(|held| held.seat.topic == topic && self.claims.uphold(job, held)) {
            let claims = Vec::from_iter(self.claims.on(topic).map(|(_, claim)| claim.clone()));
            Claims::write(&self.settings, &[], &claims)?;
            self.fence(claims.iter().map(|claim| claim.job).collect())?;
        }
        Ok(())
    }

    /// Makes other jobs open the sink again before they can commit, and so read the claims again.
    pub(super) fn fence(&self, jobs: BTreeSet<u64>) -> Result<()> {
        let mut others = jobs.into_iter().filter(|job| *job != self.run.job());
        others.try_for_each(|job| {
            Outlet::fencing(&self.settings, job, BATCH_BYTES, self.timeout.seconds()).map(drop)
        })
    }

    pub(crate) fn probe(&mut self) -> Result<()> {
        self.shorten_timeout_if_due()?;
        if self.audited.elapsed() < AUDIT_EVERY {
            return Ok(());
        }
        self.audited = Instant::now();
        self.check_none_lost()?;
        let listed = self.cluster.list()?;
        let mut topics = self.ledger.tables().filter(|held| held.needs_topic()).map(|held| &held.seat.topic);
        let missing = topics.find(|topic| !listed.contains_key(*topic)).cloned();
        match missing.or(damaged_topics(&self.cluster, &self.ledger, &listed)?.pop_first()) {
            Some(topic) => Err(Error::new(
                ErrorKind::Outage,
                format!("the topic {topic} lacks records that the job gave it"),
            )),
            None => Ok(()),
        }
    }
}
