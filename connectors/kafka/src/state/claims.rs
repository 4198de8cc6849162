//! Which job and table each topic belongs to. Of two claims that clash, the earlier in the log counts.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_engine::{Error, ErrorKind, Result, TableName};
use plimsoll_kit::Existing;
use serde::{Deserialize, Serialize};

use super::{Held, Ledger, Seat, decode, encode};
use crate::client::{Cluster, Message, Outlet, Reader};
use crate::settings::Settings;

const PARTITION: usize = 0;

/// Whose rows consumers may have had in a seat when it was claimed.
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
    pub(crate) seat: Seat,
    pub(crate) found: Found,
    /// The jobs that must be fenced before it is used.
    pub(crate) ousted: BTreeSet<u64>,
}

impl Claim {
    fn key(&self) -> String {
        format!("{}/{}", stem(self.job, &self.seat), self.epoch)
    }
}

fn stem(job: u64, seat: &Seat) -> String {
    format!("{}/{job:016x}/{}", seat.topic, seat.place.origin)
}

#[derive(Default)]
pub(crate) struct Claims {
    next_offset: i64,
    /// Each with its offset.
    all: BTreeMap<String, (i64, Claim)>,
}

impl Claims {
    pub(crate) fn catch_up(&mut self, cluster: &Cluster, reader: &Reader) -> Result<()> {
        let end = reader.true_end(cluster, PARTITION)?;
        reader.read(PARTITION, &mut self.next_offset, end, |offset, key, value| {
            let key = String::from_utf8_lossy(key).into_owned();
            match value.map(|value| decode(&key, value)).transpose()? {
                Some(claim) => self.all.insert(key, (offset, claim)),
                None => self.all.remove(&key),
            };
            Ok(())
        })
    }

    fn under<'a>(&'a self, stem: &str) -> impl Iterator<Item = &'a (i64, Claim)> + use<'a> {
        // `0` is the character after the slash.
        self.all.range(format!("{stem}/")..format!("{stem}0")).map(|(_, claim)| claim)
    }

    pub(crate) fn on(&self, topic: &str) -> impl Iterator<Item = &(i64, Claim)> {
        // A topic's name holds no slash.
        self.under(topic)
    }

    /// The claims of all the job's runs for this table in this topic, however it is written there.
    pub(crate) fn of(&self, job: u64, seat: &Seat) -> impl Iterator<Item = &(i64, Claim)> {
        self.under(&stem(job, seat)).filter(|(_, claim)| claim.seat.is_same(seat))
    }

    /// The claim of the job's newest run that has one to exactly this seat.
    pub(crate) fn own(&self, job: u64, seat: &Seat) -> Option<&(i64, Claim)> {
        let exact = self.of(job, seat).filter(|(_, claim)| claim.seat == *seat);
        exact.max_by_key(|(_, claim)| claim.epoch)
    }

    /// Whether the claim still stands by which the table was given its seat.
    pub(crate) fn uphold(&self, job: u64, held: &Held) -> bool {
        self.of(job, &held.seat).any(|(offset, claim)| *offset == held.claim && claim.seat == held.seat)
    }

    /// Whether consumers of the topic, which `is_filled` if it ever had a record, may hold rows from another program.
    pub(crate) fn has_foreign_rows(&self, ledger: &Ledger, topic: &str, is_filled: bool) -> bool {
        let is_known = self.on(topic).next().is_some() || ledger.topics().contains(topic);
        is_filled && !is_known || self.on(topic).any(|(_, claim)| claim.found == Found::Foreign)
    }

    /// The claims of other jobs that this one must take the seat from. It fails if it may not.
    pub(crate) fn rivals(
        &self,
        job: Option<u64>,
        seat: &Seat,
        name: &TableName,
        existing: Existing,
    ) -> Result<Vec<Claim>> {
        let own_offset = job.and_then(|job| self.own(job, seat)).map_or(i64::MAX, |(offset, _)| *offset);
        let mut rivals = Vec::new();
        for (_, claim) in
            self.on(&seat.topic).filter(|(offset, claim)| Some(claim.job) != job && *offset < own_offset)
        {
            if !claim.seat.is_same(seat) {
                seat.check_beside(&claim.seat, name)?;
            } else if existing == Existing::Refuse {
                let cause = format!(
                    "the topic {} has {name} from another job, or from one whose state was removed",
                    seat.topic
                );
                return Err(Error::new(ErrorKind::Sink, cause).with_remedy(
                    "use another `prefix`, give each source a `name` and a route, or set existing = \"replace\" to take it over",
                ));
            } else {
                seat.check_succeeds(&claim.seat, name)?;
                rivals.push(claim.clone());
            }
        }
        Ok(rivals)
    }

    /// Writes the `made` claims, and then deletes those `withdrawn`.
    pub(crate) fn write(settings: &Settings, made: &[Claim], withdrawn: &[Claim]) -> Result<()> {
        if made.is_empty() && withdrawn.is_empty() {
            return Ok(());
        }
        let mut records = Vec::from_iter(made.iter().map(|claim| (claim.key(), Some(encode(claim)))));
        let kept = BTreeSet::from_iter(records.iter().map(|(key, _)| key.clone()));
        let withdrawn = withdrawn.iter().map(Claim::key);
        records.extend(withdrawn.filter(|key| !kept.contains(key)).map(|key| (key, None)));
        let mut outlet = Outlet::plain(settings)?;
        let topic = outlet.topic(&settings.options.state_topic);
        for (key, value) in &records {
            outlet.send(
                topic,
                PARTITION,
                &Message { key: Some(key.as_bytes()), value: value.as_deref(), header: None },
            )?;
        }
        outlet.flush()
    }
}
