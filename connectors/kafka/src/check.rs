//! Looks for what would stop a job, and changes nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use plimsoll_engine::{Error, Result, Table};
use plimsoll_kit::Report;
use plimsoll_kit::sink::{finding, refusal};

use crate::client::Cluster;
use crate::format::Encoder;
use crate::job_state::{JobState, expiry, new_topic};
use crate::settings::Settings;
use crate::state::{self, ConsumerRows, TableRecord, Target};

pub(crate) fn run(cluster: &Cluster, job: Option<u64>, tables: &[Arc<Table>]) -> Report {
    let mut report = Report::default();
    let outcome = brokers(cluster, &mut report).and_then(|()| topics(cluster, job, tables, &mut report));
    report.problems.extend(outcome.err());
    report
}

fn brokers(cluster: &Cluster, report: &mut Report) -> Result<()> {
    let settings = &cluster.settings;
    let (count, config) = cluster.brokers()?;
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
    let settings = &cluster.settings;
    let listed = cluster.list()?;
    let state_topic = &*settings.options.state_topic;
    let mut targets = Vec::new();
    for table in tables {
        match settings.target(&table.name) {
            Ok(target) => targets.push((table, target)),
            Err(error) => report.problems.push(error),
        }
    }
    let names = BTreeSet::from_iter(targets.iter().map(|(_, target)| &*target.topic).chain([state_topic]));
    let (present, absent): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| listed.contains_key(*name));
    for name in absent {
        let topic = if name == state_topic { state::new_topic(name) } else { new_topic(settings, name) };
        report.problems.extend(cluster.create(&topic, true).err());
    }
    let mut topics = cluster.describe(&present)?;
    for (name, _) in topics.iter().filter(|(_, topic)| topic.may_lose_records) {
        let cause = format_args!("the topic {name} may lose committed records when a broker fails");
        report.warnings.push(finding(cause, "set its unclean.leader.election.enable to false"));
    }
    report.warnings.extend(expiry(&topics));
    if let Some(topic) = topics.remove(state_topic) {
        state::check_topic(state_topic, &topic)?;
    }
    let (mut state, _) = JobState::inspect(cluster, job)?;
    topics.retain(|name, _| !state.topics.contains_key(name));
    state.note_topics(cluster, topics)?;

    // A table that is not captured any more keeps its topic until it is dropped.
    let job = state.ledger.job;
    let captured = BTreeSet::from_iter(tables.iter().map(|table| &table.name));
    let kept = state
        .ledger
        .tables()
        .filter(|TableRecord { name, .. }| !captured.contains(name) && !settings.drop_removed.matches(name));
    let mut owners = Vec::from_iter(kept.map(|record| record.target.owner(job, &record.name)));
    for (table, target) in &targets {
        let own = target.owner(job, &table.name);
        let shared = owners.iter().try_for_each(|other| own.relation_to(*other, settings.existing).map(drop));
        report.problems.extend(
            shared.and_then(|()| check_table(settings, &state, table, target, &mut report.warnings)).err(),
        );
        owners.push(own);
    }
    Ok(())
}

fn check_table(
    settings: &Settings,
    state: &JobState,
    table: &Arc<Table>,
    target: &Target,
    warnings: &mut Vec<Error>,
) -> Result<()> {
    let name = &table.name;
    let topic = state.topics.get(&target.topic);
    Encoder::new(&settings.options, target, table)?;
    let policy = settings.options.topic_config.get("cleanup.policy");
    let will_be_compacted = policy.is_some_and(|policy| policy.contains("compact"));
    target.check_compaction(table, topic.map_or(will_be_compacted, |topic| topic.is_compacted))?;
    if state.ledger.table(name).is_none_or(|record| record.rows == ConsumerRows::Stale) {
        return topic.map_or(Ok(()), |_| state.plan_claim(name, target, settings.existing).map(drop));
    }
    let used = state.current(settings, name)?.partitions;
    if let Some(now) = topic.map(|topic| topic.partitions).filter(|now| *now > used) {
        let cause = format!(
            "{} has {now} partitions, and {name} stays in the first {used} to keep its order",
            target.topic
        );
        warnings.push(refusal(cause).with_new_copy_of(name, "to use them all,"));
    }
    Ok(())
}
