//! A `read_committed` consumer, and an operator's tools.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use plimsoll_tests::{Broker, wait_for};
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::KafkaError;
use rdkafka::message::Headers;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::Value;

use super::block_on;

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Record {
    pub topic: String,
    pub partition: i32,
    pub key: Option<String>,
    /// `Null` for a tombstone.
    pub value: Value,
    pub headers: BTreeMap<String, String>,
}

pub struct Consumer {
    pub config: ClientConfig,
    committed: BaseConsumer,
    uncommitted: BaseConsumer,
}

/// The next offset in each topic and partition.
pub type Offsets = BTreeMap<(String, i32), i64>;

impl Consumer {
    pub fn new(broker: &Broker) -> Self {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", broker.address()).set("socket.nagle.disable", "true");
        let uncommitted = config.clone().set("isolation.level", "read_uncommitted").create().unwrap();
        let mut committed = config.clone();
        committed
            .set("group.id", "tests")
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true");
        committed
            .set("fetch.wait.max.ms", "2")
            .set("fetch.error.backoff.ms", "10")
            .set("isolation.level", "read_committed");
        Self { committed: committed.create().unwrap(), uncommitted, config }
    }

    /// The partitions of the topics with this name, or with names that begin so if it ends in a dot.
    pub fn partitions(&self, name: &str) -> Vec<(String, i32)> {
        let found = self.committed.fetch_metadata(None, TIMEOUT).unwrap();
        let topics = found
            .topics()
            .iter()
            .filter(|topic| topic.name() == name || name.ends_with('.') && topic.name().starts_with(name));
        topics
            .flat_map(|topic| {
                topic.partitions().iter().map(|partition| (topic.name().to_owned(), partition.id()))
            })
            .collect()
    }

    /// All of their committed records, once no transaction is open in them.
    pub fn read(&self, name: &str) -> Vec<Record> {
        self.read_on(name, &mut Offsets::new())
    }

    pub fn read_on(&self, name: &str, places: &mut Offsets) -> Vec<Record> {
        let partitions = self.partitions(name);
        if partitions.is_empty() {
            return Vec::new();
        }
        let wanted = wait_for("the topics' ends", || ends(&self.uncommitted, &partitions));
        let is_stable = |stable: &Offsets| stable.iter().all(|(place, end)| *end >= wanted[place]);
        wait_for("the transactions to end", || ends(&self.committed, &partitions).filter(is_stable));
        let (mut list, mut records) = (TopicPartitionList::new(), Vec::new());
        for (place, end) in &wanted {
            let next = places.insert(place.clone(), *end).unwrap_or(0);
            if next < *end {
                list.add_partition_offset(&place.0, place.1, Offset::Offset(next)).unwrap();
            }
        }
        self.committed.assign(&list).unwrap();
        let mut open = list.count();
        while open > 0 {
            match self.committed.poll(TIMEOUT).expect("the broker answers") {
                Err(KafkaError::PartitionEOF(_)) => open -= 1,
                message => {
                    let message = message.unwrap();
                    let (topic, partition) = (message.topic().to_owned(), message.partition());
                    assert!(
                        message.offset() < wanted[&(topic.clone(), partition)],
                        "partition {partition} of {topic} is still being written"
                    );
                    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
                    let headers = message.headers().into_iter().flat_map(Headers::iter);
                    records.push(Record {
                        topic,
                        partition,
                        key: message.key().map(text),
                        value: message
                            .payload()
                            .map_or(Value::Null, |value| serde_json::from_slice(value).unwrap()),
                        headers: headers
                            .map(|header| (header.key.to_owned(), text(header.value.unwrap_or_default())))
                            .collect(),
                    });
                }
            }
        }
        self.committed.unassign().unwrap();
        // The order that does most harm to anything that needs one between partitions.
        records.sort_by_key(|record| -record.partition);
        records
    }

    /// The first offset that a topic's first partition still has.
    pub fn start(&self, topic: &str) -> i64 {
        self.uncommitted.fetch_watermarks(topic, 0, TIMEOUT).unwrap().0
    }

    /// The offset below which a topic's first partition has no open transaction, or 0 if there is no such topic.
    pub fn end(&self, topic: &str) -> i64 {
        ends(&self.committed, &self.partitions(topic)).and_then(|ends| ends.into_values().next()).unwrap_or(0)
    }

    /// How many offsets of a topic lie behind an open transaction.
    pub fn undecided(&self, topic: &str) -> i64 {
        let partitions = self.partitions(topic);
        let sum = |consumer| Some(ends(consumer, &partitions)?.values().sum::<i64>());
        sum(&self.uncommitted).zip(sum(&self.committed)).map_or(0, |(all, stable)| all - stable)
    }

    pub fn used_partitions(&self, name: &str) -> BTreeSet<i32> {
        self.read(name).iter().map(|record| record.partition).collect()
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config.create().unwrap()
    }

    fn wait_for_partitions(&self, name: &str, count: usize) {
        wait_for("the topic to change", || (self.partitions(name).len() == count).then_some(()));
    }

    pub fn create(&self, name: &str, partitions: usize, config: &[(&str, &str)]) {
        let topic = NewTopic {
            name,
            num_partitions: partitions as i32,
            replication: TopicReplication::Fixed(1),
            config: config.to_vec(),
        };
        block_on(self.admin().create_topics([&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.wait_for_partitions(name, partitions);
    }

    /// Gives a topic this setting, and the brokers' default for every other.
    pub fn configure(&self, name: &str, key: &str, value: &str) {
        let topic = || ResourceSpecifier::Topic(name);
        let config = AlterConfig::new(topic()).set(key, value);
        block_on(self.admin().alter_configs([&config], &AdminOptions::new())).unwrap().remove(0).unwrap();
        wait_for("the setting to show", || {
            let found = block_on(self.admin().describe_configs([&topic()], &AdminOptions::new())).ok()?;
            (found[0].as_ref().ok()?.get(key)?.value.as_deref() == Some(value)).then_some(())
        });
    }

    /// Writes a record, as another program would.
    pub fn write(&self, Record { topic, partition, key, value, .. }: &Record) {
        let producer: BaseProducer = self.config.create().unwrap();
        let payload = (!value.is_null()).then(|| value.to_string());
        let record = BaseRecord::to(topic).partition(*partition).key(key.as_ref().unwrap());
        producer.send(BaseRecord { payload: payload.as_ref(), ..record }).unwrap();
        producer.flush(TIMEOUT).unwrap();
    }

    pub fn grow(&self, name: &str, partitions: usize) {
        block_on(
            self.admin().create_partitions([&NewPartitions::new(name, partitions)], &AdminOptions::new()),
        )
        .unwrap()
        .remove(0)
        .unwrap();
        self.wait_for_partitions(name, partitions);
    }

    /// Removes every record of a topic's first partition, as its retention would.
    pub fn expire(&self, name: &str) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(name, 0, Offset::End).unwrap();
        block_on(self.admin().delete_records(&list, &AdminOptions::new())).unwrap();
        wait_for("the records to go", || (self.start(name) > 0).then_some(()));
    }

    pub fn delete(&self, name: &str) {
        block_on(self.admin().delete_topics(&[name], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.wait_for_partitions(name, 0);
    }
}

fn ends(consumer: &BaseConsumer, partitions: &[(String, i32)]) -> Option<Offsets> {
    let mut list = TopicPartitionList::new();
    partitions
        .iter()
        .for_each(|(topic, partition)| list.add_partition_offset(topic, *partition, Offset::End).unwrap());
    let found = consumer.offsets_for_times(list, TIMEOUT).ok()?;
    let end = |entry: &rdkafka::topic_partition_list::TopicPartitionListElem<'_>| {
        Some((
            (entry.topic().to_owned(), entry.partition()),
            entry.offset().to_raw().filter(|end| *end >= 0)?,
        ))
    };
    found.elements().iter().map(end).collect()
}
