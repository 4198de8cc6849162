//! Drives a sink with batches made by hand.

use std::sync::Arc;

use plimsoll_engine::machine::{Body, Checkpoint, Item};
use plimsoll_engine::source::{ChangesWriter, Origin};
use plimsoll_engine::{BatchId, Commit, Op, Part, Result, Run, Sink, Value};
use plimsoll_kit::{Destination, Target};
use plimsoll_redis::{Redis, RedisSink};
use plimsoll_tests::RedisServer;
use serde_json::json;

use super::keys::table;
use crate::support::ask;

pub struct Hand {
    pub sink: RedisSink,
    job: u64,
    epoch: u64,
    held: Option<BatchId>,
}

impl Hand {
    pub async fn new(target: Target, job: u64, step_keys: usize) -> Self {
        let options = serde_json::from_value(json!({"step_keys": step_keys})).unwrap();
        let mut hand = Self { sink: Redis::new(target, options).unwrap().sink(), job, epoch: 0, held: None };
        hand.open().await.unwrap();
        hand
    }

    pub async fn open(&mut self) -> Result<u64> {
        self.epoch += 1;
        self.held = self.sink.open(&Run::new(self.job, self.epoch, Origin::default())).await?;
        Ok(self.held.map_or(0, |held| held.number))
    }

    pub async fn write(&mut self, items: impl IntoIterator<Item = Item>) -> Result<()> {
        self.sink.write(&Part::from_items(items.into_iter().collect())).await?;
        // A write is only queued. This call is answered after it.
        self.sink.resume(&[]).await
    }

    pub async fn commit(&mut self, items: impl IntoIterator<Item = Item>) -> Result<()> {
        self.write(items).await?;
        let batch = BatchId::new(self.job, self.epoch, self.held.map_or(1, |held| held.number + 1));
        let checkpoint = Checkpoint { batch, previous: self.held, progress: Default::default() };
        self.sink.commit(&Commit::from(Arc::new(checkpoint))).await.map(|()| self.held = Some(batch))
    }
}

pub fn event(name: &str, body: Body) -> Item {
    Item { table: table(name), body }
}

pub fn rows(name: &str, op: Op, ids: impl IntoIterator<Item = i64>) -> Item {
    let mut changes = ChangesWriter::default();
    for id in ids {
        changes.start(op);
        changes.image(|row| [Value::Int(id), Value::Null, Value::Text("")].map(|value| row.push(value)));
    }
    event(name, Body::Rows(None, changes.finish()))
}

pub fn copy(name: &str, ids: impl IntoIterator<Item = i64>) -> [Item; 3] {
    [event(name, Body::Schema), rows(name, Op::Read, ids), event(name, Body::Copied)]
}

pub fn keys(redis: &RedisServer) -> String {
    let mut keys: Vec<String> = ask(redis, "KEYS [^_]*");
    keys.sort();
    keys.join(" ")
}
