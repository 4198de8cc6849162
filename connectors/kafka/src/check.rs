//! Looks for what would stop a job, and changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use plimsoll_engine::{Error, ErrorKind, Result, Table};
use plimsoll_kit::Report;

use crate::client::{Cluster, Reader, Topic};
use crate::format::Encoder;
use crate::session::{check_compaction, check_foreign_rows, damaged_topics, expiry, lost, new_topic};
use crate::state::{self, Claims, Held, Ledger, Rows, Seat};

struct Survey<'a> {
    cluster: &'a Cluster,
    job: Option<u64>,
    ledger: Ledger,
    claims: Claims,
    topics: BTreeMap<String, Topic>,
    damaged: BTreeSet<String>,
}

pub(crate) fn run(cluster: &Cluster, job: Option<u64>, tables: &[Arc<Table>]) -> Report {
    let mut report = Report::default();
    if let Err(error) = brokers(cluster, &mut report).and_then(|()| topics(cluster, job, tables, &mut report))
    {
        report.problems.push(error);
    }
    // Tables that share a topic share its faults.
    for list in [&mut report.problems, &mut report.warnings] {
        let mut seen = BTreeSet::new();
        list.retain(|error| seen.insert(error.cause().to_owned()));
    }
    report
}

fn finding(cause: impl std::fmt::Display, remedy: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Sink, cause).with_remedy(remedy)
}

fn brokers(cluster: &Cluster, report: &mut Report) -> Result<()> {
    let (settings, (count, config)) = (cluster.settings(), cluster.brokers()?);
    // Brokers do not tell a client their release.
    report.version = Some(format!("Kafka with {count} broker{}", if count == 1 { "" } else { "s" }));
    let number = |key| config.get(key).and_then(|value| value.parse::<u64>().ok());
    let wanted_ms = u64::from(settings.options.transaction_timeout_seconds) * 1000;
    if let Some(most_ms) = number("transaction.max.timeout.ms").filter(|most_ms| *most_ms < wanted_ms) {
        report.problems.push(finding(
            format_args!("the brokers allow a transaction only {} s", most_ms / 1000),
            "lower the sink's `transaction_timeout_seconds`, or raise the brokers' transaction.max.timeout.ms",
        ));
    }
    let replicas =
        number("transaction.state.log.replication.factor").filter(|replicas| *replicas > count as u64);
    if let Some(replicas) = replicas {
        report.warnings.push(finding(
            format_args!("Kafka wants {replicas} brokers for its log of transactions, and has {count}"),
            "add brokers, or lower transaction.state.log.replication.factor and transaction.state.log.min.isr",
        ));
    }
    let is_plain = settings.options.sasl.is_none_or(|sasl| sasl == crate::Sasl::Plain);
    if settings.address.user.is_some() && is_plain && !settings.has_tls {
        report.warnings.push(finding("Kafka is sent the password in the clear", "add [sink.tls]"));
    }
    Ok(())
}

fn topics(cluster: &Cluster, job: Option<u64>, tables: &[Arc<Table>], report: &mut Report) -> Result<()> {
    let (settings, listed) = (cluster.settings(), cluster.list()?);
    let state_topic = &*settings.options.state_topic;
    let mut seats = Vec::new();
    for table in tables {
        match settings.seat(&table.name) {
            Ok(seat) => seats.push((table, seat)),
            Err(error) => report.problems.push(error),
        }
    }
    let names = BTreeSet::from_iter(seats.iter().map(|(_, seat)| &*seat.topic).chain([state_topic]));
    let (present, absent): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| listed.contains_key(*name));
    for name in absent {
        let topic = if name == state_topic { state::new_topic(name) } else { new_topic(settings, name) };
        report.problems.extend(cluster.create(&topic, true).err());
    }
    let topics = cluster.describe(&present)?;
    for (name, _) in topics.iter().filter(|(_, topic)| topic.may_lose_records) {
        let cause = format_args!("the topic {name} may lose committed records when a broker fails");
        report.warnings.push(finding(cause, "set its unclean.leader.election.enable to false"));
    }
    report.warnings.extend(expiry(&topics));
    let (mut ledger, mut claims) = (Ledger::new(job.unwrap_or_default()), Claims::default());
    if let Some(topic) = topics.get(state_topic) {
        state::check_topic(state_topic, topic)?;
        let reader = Reader::new(settings)?;
        claims.catch_up(cluster, &reader)?;
        if job.is_some() {
            ledger.survey(cluster, &reader)?;
        }
    }
    let damaged = damaged_topics(cluster, &ledger, &listed)?;
    let survey = Survey { cluster, job, ledger, claims, topics, damaged };
    let captured = BTreeSet::from_iter(tables.iter().map(|table| &table.name));
    let kept = Vec::from_iter(survey.ledger.tables().filter(|Held { name, .. }| {
        !captured.contains(name) && !settings.drop_removed.iter().any(|pattern| pattern.matches(name))
    }));
    for (place, (table, seat)) in seats.iter().enumerate() {
        let beside = seats[..place].iter().try_for_each(|(_, other)| seat.check_beside(other, &table.name));
        let beside =
            beside.and_then(|()| kept.iter().try_for_each(|held| held.check_leaves_room(seat, &table.name)));
        report.problems.extend(beside.and_then(|()| survey.table(table, seat, &mut report.warnings)).err());
    }
    Ok(())
}

impl Survey<'_> {
    fn table(&self, table: &Arc<Table>, seat: &Seat, warnings: &mut Vec<Error>) -> Result<()> {
        let (settings, name, topic) = (self.cluster.settings(), &table.name, self.topics.get(&seat.topic));
        Encoder::new(&settings.options, seat, table)?;
        let policy = settings.options.topic_config.get("cleanup.policy");
        let will_be_compacted = policy.is_some_and(|policy| policy.contains("compact"));
        check_compaction(seat, table, topic.map_or(will_be_compacted, |topic| topic.is_compacted))?;
        if let Some((job, held)) =
            self.job.zip(self.ledger.table(name)).filter(|(_, held)| held.rows != Rows::Stale)
        {
            seat.check_unmoved(&held.seat, name)?;
            let topic =
                topic.filter(|_| self.claims.uphold(job, held) && !self.damaged.contains(&seat.topic));
            let topic = topic.filter(|topic| topic.partitions >= held.partitions);
            let (now, used) = (topic.ok_or_else(|| lost(held))?.partitions, held.partitions);
            if now > used {
                let cause = format!(
                    "{} has {now} partitions, and {name} stays in the first {used} to keep its order",
                    seat.topic
                );
                warnings.push(Error::new(ErrorKind::Sink, cause).with_new_copy_of(name, "to use them all,"));
            }
        } else if let Some(topic) = topic {
            let rivals = self.claims.rivals(self.job, seat, name, settings.existing)?;
            let is_new = rivals.is_empty() && self.job.and_then(|job| self.claims.own(job, seat)).is_none();
            let is_filled = self.cluster.has_records(&seat.topic, topic)?;
            if is_new && self.claims.has_foreign_rows(&self.ledger, &seat.topic, is_filled) {
                check_foreign_rows(seat, name, settings.existing)?;
            }
        }
        Ok(())
    }
}
