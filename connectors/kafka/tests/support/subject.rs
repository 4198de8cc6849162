//! Kafka as the contract suite sees it.

use std::collections::BTreeMap;
use std::sync::Mutex;

use plimsoll_engine::{BatchId, Result};
use plimsoll_kafka::{Kafka, KafkaSink};
use plimsoll_kit::Destination;
use plimsoll_sim::{Contents, Contract, Subject};
use plimsoll_tests::Broker;
use serde_json::{Value, json};

use super::consumer::Places;
use super::{Consumer, Fold, block_on, kafka};

struct Topics {
    kafka: Kafka,
    consumer: Consumer,
    /// It ends in a dot, and begins the name of each.
    prefix: String,
    seen: Mutex<(Places, Fold, BTreeMap<String, Value>)>,
}

/// Runs the suite with the options that `options` gives for each seed's prefix and number.
pub fn contract(name: &str, seeds: u64, options: impl Fn(&str, u64) -> Value) {
    let (broker, mut seed) = (Broker::shared(), 0);
    let subject = async || {
        let prefix = format!("{name}{seed}");
        let mut options = options(&prefix, seed);
        (options["prefix"], options["state_topic"]) = (json!(prefix), json!(format!("{prefix}.state")));
        seed += 1;
        Topics {
            kafka: kafka(broker, options),
            consumer: Consumer::new(broker),
            prefix: prefix + ".",
            seen: Mutex::default(),
        }
    };
    block_on(Contract::new().seeds(seeds).check(subject)).unwrap();
}

impl Subject for Topics {
    type Sink = KafkaSink;

    fn connect(&self) -> Result<KafkaSink> {
        Ok(self.kafka.sink())
    }

    async fn read_back(&self, contents: &mut Contents) -> Result<Option<BatchId>> {
        let (places, fold, state) = &mut *self.seen.lock().unwrap();
        // The claims are no part of a batch, and a run that has crashed may still add one.
        places.insert((format!("{}state", self.prefix), 0), i64::MAX);
        for record in self.consumer.read_on(&self.prefix, places) {
            match record.topic.ends_with(".state") {
                true => drop(state.insert(record.key.unwrap(), record.value)),
                false => fold.apply(&record),
            }
        }
        // Consumers keep a table's old rows until its new copy begins.
        let stale = state.values().filter(|record| record["rows"] == "stale");
        let stale = Vec::from_iter(stale.map(|record| record["seat"]["place"]["origin"].as_str().unwrap()));
        for ((_, _, table), share) in fold.0.iter().filter(|((_, _, table), _)| !stale.contains(&&**table)) {
            for row in share.rows() {
                let mut bytes = Vec::new();
                for column in &share.columns {
                    let cell =
                        serde_json::value::to_raw_value(&row[column["name"].as_str().unwrap()]).unwrap();
                    let column = plimsoll_engine::Column::new("", column["type"].as_str().unwrap(), true);
                    plimsoll_kit::json::read_value(column.data_type().value_kind(), &cell, &mut bytes)
                        .unwrap();
                }
                contents.add_bytes(table, &bytes);
            }
        }
        let head = state.iter().find(|(key, _)| key.ends_with("/head"));
        Ok(head.and_then(|(_, head)| serde_json::from_value(head["batch"].clone()).unwrap()))
    }
}
