//! The server, for the contract suite.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use plimsoll_engine::machine::{Progress, Stage};
use plimsoll_engine::{BatchId, Commit, Committing, Holdings, Part, Result, Run, Sink, SinkInfo, Value};
use plimsoll_kit::{Destination, Routes, Target};
use plimsoll_redis::{Redis, RedisSink};
use plimsoll_sim::{Contents, Subject};
use plimsoll_tests::RedisServer;
use redis::Commands;
use serde_json::json;

type Batches = Arc<Mutex<HashMap<BatchId, Progress>>>;

pub struct Cache {
    redis: Arc<RedisServer>,
    sink: Redis,
    is_wiped: bool,
    batches: Batches,
}

impl Cache {
    /// Empties the server. The seeds take turns in format, step size, and whether each crash empties it again.
    pub fn new(redis: &Arc<RedisServer>, routes: Routes, seed: u64) -> Self {
        super::tell(redis, "FLUSHALL");
        let options = json!({
            "format": if seed.is_multiple_of(2) { "hash" } else { "json" },
            "step_keys": ([7, 2, 10_000][seed as usize % 3]),
            "table": [{"from": "sim.t[01]", "key": "{@place}:{@origin}:seat:{seat}"}],
        });
        let mut target = Target::new(redis.url());
        target.routes = routes;
        let sink = Redis::new(target, serde_json::from_value(options).unwrap()).unwrap();
        Self { redis: Arc::clone(redis), sink, is_wiped: seed % 5 == 2, batches: Arc::default() }
    }
}

impl Subject for Cache {
    type Sink = Noting;

    fn connect(&self) -> Result<Noting> {
        Ok(Noting { sink: self.sink.sink(), is_wiped: self.is_wiped, batches: Arc::clone(&self.batches) })
    }

    async fn read_back(&self, contents: &mut Contents) -> Result<Option<BatchId>> {
        let mut redis = super::connect(&self.redis);
        let (keys, records) =
            (super::read(&mut redis), redis.keys::<_, Vec<String>>("_plimsoll:job:*").unwrap());
        let batch =
            records.first().and_then(|record| redis.hget::<_, _, Option<String>>(record, "batch").unwrap());
        let Ok(batch) = batch.unwrap_or_default().parse::<BatchId>() else { return Ok(None) };
        let mut unclaimed = BTreeSet::from_iter(keys.keys().cloned());
        for entry in self.batches.lock().unwrap()[&batch].tables.values() {
            let [live, stale] = ["live", "stale"].map(|kind| -> Vec<String> {
                redis.smembers(format!("_plimsoll:{kind}:{:016x}:{}", batch.job, entry.name)).unwrap()
            });
            assert!(
                entry.stage != Stage::Live || stale.is_empty(),
                "{} is copied, but has {stale:?}",
                entry.name
            );
            for key in live.iter().chain(&stale) {
                assert!(unclaimed.remove(&key.as_bytes().escape_ascii().to_string()), "{key} is lost");
            }
            for key in live {
                let (table, fields) =
                    (entry.schema().unwrap(), &keys[&key.as_bytes().escape_ascii().to_string()]);
                let is_json = redis.key_type::<_, String>(&key).unwrap() == "string";
                let is_known = |name: &String| name == "_origin" || table.column(name).is_some();
                assert!(fields.keys().all(is_known), "{key} has {fields:?}");
                let texts =
                    Vec::from_iter(table.columns.iter().map(|column| match fields.get(&column.name) {
                        _ if is_json && !column.sql_type.contains("int") => {
                            serde_json::from_str(&fields[&column.name]).unwrap()
                        }
                        field => field.filter(|text| *text != "null").cloned(),
                    }));
                let values = table.columns.iter().zip(&texts).map(|(column, text)| match text {
                    None => Value::Null,
                    Some(text) if column.sql_type.contains("int") => Value::Int(text.parse().unwrap()),
                    Some(text) => Value::Text(text),
                });
                contents.add(&entry.name.to_string(), values);
            }
        }
        assert_eq!(unclaimed, BTreeSet::new(), "keys are left behind");
        Ok(Some(batch))
    }

    fn wipe(&self) {
        super::tell(&self.redis, "FLUSHALL");
    }
}

/// Notes each batch's tables, which the keys do not describe.
pub struct Noting {
    sink: RedisSink,
    is_wiped: bool,
    batches: Batches,
}

impl Sink for Noting {
    /// The suite empties a volatile sink after each crash, and so would never see it recover.
    fn info(&self) -> SinkInfo {
        let mut info = self.sink.info();
        info.volatile &= self.is_wiped;
        info
    }

    async fn open(&mut self, run: &Run) -> Result<Option<BatchId>> {
        self.sink.open(run).await
    }

    async fn read_back(&mut self, holdings: Holdings) -> Result<Holdings> {
        self.sink.read_back(holdings).await
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        self.sink.write(part).await
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        self.begin_commit(commit).await?.unwrap().await
    }

    async fn begin_commit(&mut self, commit: &Commit) -> Result<Option<Committing>> {
        self.batches.lock().unwrap().insert(commit.id(), commit.checkpoint().progress.clone());
        self.sink.begin_commit(commit).await
    }
}
