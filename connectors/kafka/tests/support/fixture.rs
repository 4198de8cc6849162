//! The sink in its own format, as the conformance suite sees it.

use std::collections::BTreeMap;

use plimsoll_conformance::{Fixture, Rejection};
use plimsoll_engine::TableName;
use plimsoll_kit::Routes;
use plimsoll_tests::{Broker, Row};
use serde_json::json;

use super::contract::Topics;
use super::{Consumer, Fold, Record};

pub struct KafkaFixture {
    own_broker: Option<Broker>,
    consumer: Consumer,
    state_topic: String,
}

impl KafkaFixture {
    fn new(name: &str, own_broker: Option<Broker>) -> Self {
        let consumer = Consumer::new(own_broker.as_ref().unwrap_or_else(|| Broker::shared()));
        Self { own_broker, consumer, state_topic: format!("{name}_state") }
    }
}

impl Fixture for KafkaFixture {
    const SEEDS: u64 = 8;
    const ADOPTS: bool = false;

    type Subject = Topics;

    fn start(name: &str) -> Self {
        Self::new(name, None)
    }

    fn start_alone(name: &str) -> Self {
        Self::new(name, Some(Broker::start()))
    }

    fn restart(&mut self) {
        let broker = self.own_broker.as_mut().unwrap();
        broker.kill();
        broker.launch();
        // The old one would report the outage.
        self.consumer = Consumer::new(broker);
    }

    fn config(&self) -> String {
        let url = self.own_broker.as_ref().unwrap_or_else(|| Broker::shared()).url();
        format!("kind = 'kafka'\nurl = '{url}'\nstate_topic = '{}'\npartitions = 3", self.state_topic)
    }

    fn rows(&self, target: &TableName) -> Vec<Row> {
        let records = self.consumer.read(&target.to_string());
        let is_merged = records.iter().any(|record| record.value["origin"].is_string());
        let mut rows = Vec::new();
        for ((_, _, origin), share) in Fold::of(&records).0 {
            for mut row in share.rows().cloned() {
                row.extend(is_merged.then(|| ("_origin".to_owned(), json!(origin))));
                rows.push(row);
            }
        }
        rows
    }

    fn load(&self, target: &TableName, rows: &[(u32, u32)]) {
        let topic = target.to_string();
        self.consumer.create(&topic, 1, &[]);
        for (id, n) in rows {
            let value =
                json!({"op": "insert", "table": topic.replace("_copy.", "."), "after": {"id": id, "n": n}});
            let key = Some(json!({"id": id}).to_string());
            self.consumer.write(&Record {
                topic: topic.clone(),
                partition: 0,
                key,
                value,
                headers: BTreeMap::new(),
            });
        }
    }

    fn delete(&self, target: &TableName) {
        self.consumer.delete(&target.to_string());
    }

    /// The claims, which are in partition 0, are left as they are.
    fn back_up(&self) -> impl FnOnce() {
        let records = self.consumer.read(&self.state_topic).into_iter().filter(|record| record.partition > 0);
        let newest = BTreeMap::from_iter(records.map(|record| (record.key.clone(), record)));
        move || newest.values().for_each(|record| self.consumer.write(record))
    }

    fn reject(&self, target: &TableName) -> Rejection {
        self.consumer.configure(&target.to_string(), "max.message.bytes", "8000");
        Rejection { value: "REPEAT('x', 9000)", reason: "max.message.bytes" }
    }

    fn subject(&self, name: &str, routes: Routes, seed: u64) -> Topics {
        let options = match seed % 4 {
            0 => json!({"partitions": 3}),
            1 => json!({"partitions": 1}),
            2 => json!({"partitions": 4, "partition_by": "table"}),
            _ => json!({"partitions": 3, "topic": format!("{name}.all")}),
        };
        Topics::new(name, routes, options)
    }
}
