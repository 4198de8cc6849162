//! Kafka as the contract suite sees it.

use std::collections::BTreeMap;
use std::sync::Mutex;

use plimsoll_engine::{BatchId, Result};
use plimsoll_kafka::{Kafka, KafkaSink};
use plimsoll_kit::{Destination, Routes, Target};
use plimsoll_sim::{Contents, Subject};
use plimsoll_tests::Broker;
use serde_json::{Value, json};

use super::consumer::Offsets;
use super::{Consumer, Fold};

pub struct Topics {
    kafka: Kafka,
    consumer: Consumer,
    /// It ends in a dot, and begins the name of each.
    prefix: String,
    seen: Mutex<(Offsets, Fold, BTreeMap<String, Value>)>,
}

impl Topics {
    /// `name` and a dot begin the name of each topic to which `routes` and `options` lead.
    pub fn new(name: &str, routes: Routes, mut options: Value) -> Self {
        options["state_topic"] = json!(format!("{name}.state"));
        let mut target = Target::new(Broker::shared().url());
        target.routes = routes;
        Self {
            kafka: Kafka::new(target, serde_json::from_value(options).unwrap()).unwrap(),
            consumer: Consumer::new(Broker::shared()),
            prefix: format!("{name}."),
            seen: Mutex::default(),
        }
    }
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
