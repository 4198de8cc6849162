//! Asks about topics, and makes them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use plimsoll_engine::{Backoff, Result};
use plimsoll_kit::sink::outage;
use rdkafka::admin::{self, AdminClient, AdminOptions, ConfigSource, ResourceSpecifier, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};

use super::errors::{Listener, classify, failure};
use super::{CALL_TIMEOUT, Isolation, RETRY_TIMEOUT, Reader, with_retries};
use crate::settings::Settings;

/// What matters about a topic that exists.
#[derive(Clone, Debug)]
pub(crate) struct Topic {
    pub(crate) partitions: usize,
    pub(crate) message_max_bytes: usize,
    pub(crate) is_compacted: bool,
    /// Whether old records are deleted.
    pub(crate) expires: bool,
    /// Whether that happens by a limit of the brokers', which nobody has chosen for this topic.
    pub(crate) expires_by_default: bool,
    /// Whether a replica that lacks committed records may become the leader.
    pub(crate) may_lose_records: bool,
}

pub(crate) struct NewTopic<'a> {
    pub(crate) name: &'a str,
    pub(crate) partitions: Option<usize>,
    /// The settings to ask for, best first. The next are tried if the brokers' policy forbids them.
    pub(crate) configs: Vec<Vec<(&'a str, &'a str)>>,
}

pub(crate) struct Cluster {
    pub(crate) settings: Arc<Settings>,
    /// It reads uncommitted, so that it is told where each log really ends.
    consumer: BaseConsumer<Listener>,
    admin: AdminClient<Listener>,
    /// Reads the committed records of the state topic.
    pub(crate) state: Reader,
}

impl Cluster {
    pub(crate) fn connect(settings: &Arc<Settings>) -> Result<Self> {
        let failed = |error| failure("connect to Kafka", &error);
        let config = settings.client(&[("isolation.level", "read_uncommitted")]);
        let consumer: BaseConsumer<_> = config.create_with_context(Listener::default()).map_err(failed)?;
        // The waits begin short, since a refusal is reported only between them.
        let start = Instant::now();
        let mut waits = Backoff::new(Duration::from_millis(100), RETRY_TIMEOUT);
        while let Err(error) =
            consumer.fetch_metadata(Some(&settings.options.state_topic), waits.next_delay())
        {
            while consumer.poll(Duration::from_millis(1)).is_some() {}
            let reports = consumer.context().reports();
            if let Some(refusal) = reports.refusal {
                return Err(refusal);
            }
            if reports.is_all_down || start.elapsed() > RETRY_TIMEOUT {
                let why = reports.last.unwrap_or_else(|| error.to_string());
                return Err(outage(format_args!("cannot reach Kafka at {}: {why}", settings.address))
                    .with_remedy("check the sink's URL, and whether that port wants TLS or a login"));
            }
        }
        let admin = settings.client(&[]).create_with_context(Listener::default()).map_err(failed)?;
        let state = Reader::new(settings, &settings.options.state_topic, Isolation::Committed)?;
        Ok(Self { settings: Arc::clone(settings), consumer, admin, state })
    }

    /// Every topic, with its number of partitions.
    pub(crate) fn list(&self) -> Result<BTreeMap<String, usize>> {
        // Its events would pile up otherwise.
        while self.consumer.poll(Duration::ZERO).is_some() {}
        let found = self
            .consumer
            .fetch_metadata(None, RETRY_TIMEOUT)
            .map_err(|error| failure("list Kafka's topics", &error))?;
        Ok(found.topics().iter().map(|topic| (topic.name().to_owned(), topic.partitions().len())).collect())
    }

    /// Returns whether it was this call that made the topic. With `is_dry_run` it only asks whether it could.
    pub(crate) fn create(&self, topic: &NewTopic<'_>, is_dry_run: bool) -> Result<bool> {
        let doing = format!("create the topic {}", topic.name);
        let options = admin_options().validate_only(is_dry_run);
        let mut configs = topic.configs.iter().peekable();
        loop {
            let new = admin::NewTopic {
                name: topic.name,
                num_partitions: topic.partitions.map_or(-1, |count| count as i32),
                replication: TopicReplication::Fixed(self.settings.options.replicas.map_or(-1, i32::from)),
                config: configs.next().cloned().unwrap_or_default(),
            };
            return match wait(&doing, self.admin.create_topics([&new], &options))?.pop() {
                Some(Ok(_)) => Ok(true),
                Some(Err((_, Code::TopicAlreadyExists))) => Ok(false),
                Some(Err((_, Code::PolicyViolation | Code::InvalidConfig))) if configs.peek().is_some() => {
                    continue;
                }
                Some(Err((_, code))) => Err(classify(doing, code, code)),
                None => Err(outage(format_args!("cannot {doing}: there is no answer"))),
            };
        }
    }

    /// Describes topics that exist, though they may be too new for every broker to know.
    pub(crate) fn describe(&self, names: &[&str]) -> Result<BTreeMap<String, Topic>> {
        if names.is_empty() {
            return Ok(BTreeMap::new());
        }
        let wanted = Vec::from_iter(names.iter().map(|name| ResourceSpecifier::Topic(name)));
        with_retries(|| {
            let listed = self.list()?;
            let answers = wait("describe topics", self.admin.describe_configs(&wanted, &admin_options()))?;
            let describe = |name: &&str| {
                let specifier = admin::OwnedResourceSpecifier::Topic((*name).to_owned());
                let config = answers.iter().flatten().find(|config| config.specifier == specifier);
                let get = |key| config?.get(key)?.value.as_deref();
                let is_default_limit = |key: &&str| {
                    config.and_then(|config| config.get(key)).is_some_and(|entry| {
                        entry.source != ConfigSource::DynamicTopic && entry.value.as_deref() != Some("-1")
                    })
                };
                let topic = || {
                    let expires = get("cleanup.policy")?.contains("delete");
                    Some(Topic {
                        partitions: *listed.get(*name).filter(|count| **count > 0)?,
                        message_max_bytes: get("max.message.bytes")?.parse().ok()?,
                        is_compacted: get("cleanup.policy")?.contains("compact"),
                        expires,
                        expires_by_default: expires
                            && ["retention.ms", "retention.bytes"].iter().any(is_default_limit),
                        may_lose_records: get("unclean.leader.election.enable") == Some("true"),
                    })
                };
                // The client does not say why an answer is empty.
                let unknown = || {
                    outage(format_args!("Kafka does not describe the topic {name}"))
                        .with_remedy("if that lasts, grant Describe and DescribeConfigs on it")
                };
                Ok(((*name).to_owned(), topic().ok_or_else(unknown)?))
            };
            names.iter().map(describe).collect()
        })
    }

    /// Where each of these partitions ends.
    pub(crate) fn ends(&self, partitions: &[(&str, usize)]) -> Result<Vec<i64>> {
        with_retries(|| offsets(&self.consumer, partitions, Offset::End))
    }

    /// Where this partition of the state topic ends, open transactions included.
    pub(crate) fn state_end(&self, partition: usize) -> Result<i64> {
        Ok(self.ends(&[(&self.settings.options.state_topic, partition)])?[0])
    }

    /// Where each of a topic's first `count` partitions ends.
    pub(crate) fn ends_of(&self, name: &str, count: usize) -> Result<Vec<i64>> {
        self.ends(&Vec::from_iter((0..count).map(|partition| (name, partition))))
    }

    /// Where each of those begins, now that its older records have expired.
    pub(crate) fn starts_of(&self, name: &str, count: usize) -> Result<Vec<i64>> {
        let partitions = Vec::from_iter((0..count).map(|partition| (name, partition)));
        with_retries(|| offsets(&self.consumer, &partitions, Offset::Beginning))
    }

    /// The number of brokers, and the settings of one of them as far as the user may see them.
    pub(crate) fn brokers(&self) -> Result<(usize, BTreeMap<String, String>)> {
        let doing = "describe Kafka's brokers";
        let found = self.consumer.fetch_metadata(Some(&self.settings.options.state_topic), RETRY_TIMEOUT);
        let found = found.map_err(|error| failure(doing, &error))?;
        let wanted = found.brokers().first().map(|broker| ResourceSpecifier::Broker(broker.id()));
        let answers = wait(doing, self.admin.describe_configs(&wanted, &admin_options()))?;
        let entries = answers.into_iter().flatten().flat_map(|config| config.entries);
        Ok((found.brokers().len(), entries.filter_map(|entry| Some((entry.name, entry.value?))).collect()))
    }
}

pub(super) fn offsets(
    consumer: &BaseConsumer<Listener>,
    partitions: &[(&str, usize)],
    which: Offset,
) -> Result<Vec<i64>> {
    if partitions.is_empty() {
        return Ok(Vec::new());
    }
    let failed = |error| failure("find where a topic ends", &error);
    let mut list = TopicPartitionList::new();
    for (topic, partition) in partitions {
        list.add_partition_offset(topic, *partition as i32, which).map_err(failed)?;
    }
    let found = consumer.offsets_for_times(list, RETRY_TIMEOUT).map_err(failed)?;
    let offset = |&(topic, partition): &(&str, usize)| {
        let entry = found.find_partition(topic, partition as i32);
        match entry.map(|entry| entry.error().map(|()| entry.offset())).transpose().map_err(failed)? {
            Some(Offset::Offset(offset)) => Ok(offset),
            _ => Err(outage(format_args!("Kafka does not say where partition {partition} of {topic} ends"))),
        }
    };
    partitions.iter().map(offset).collect()
}

fn admin_options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(CALL_TIMEOUT)).operation_timeout(Some(RETRY_TIMEOUT))
}

fn wait<T>(doing: &str, answer: impl Future<Output = Result<T, KafkaError>>) -> Result<T> {
    futures_executor::block_on(answer).map_err(|error| failure(doing, &error))
}
