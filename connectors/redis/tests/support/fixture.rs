//! The sink, as the conformance suite sees it.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_conformance::{Fixture, Rejection};
use plimsoll_engine::TableName;
use plimsoll_kit::Routes;
use plimsoll_tests::{RedisServer, Row};
use redis::Commands;

use super::subject::Cache;
use super::{ask, connect, leftovers, tell};

/// Each scenario has a server of its own.
pub struct RedisFixture {
    redis: Arc<RedisServer>,
    options: &'static str,
}

impl RedisFixture {
    fn keys(&self, target: &TableName) -> Vec<String> {
        ask(&self.redis, &format!("KEYS {}", key(target, "*")))
    }
}

fn key(target: &TableName, id: impl std::fmt::Display) -> String {
    format!("{}:{}:{id}", target.database, target.table)
}

impl Fixture for RedisFixture {
    const SEEDS: u64 = 48;
    const TAKES_KEYLESS_TABLES: bool = false;
    const AUDITS_TARGETS: bool = false;
    const IS_VOLATILE: bool = true;

    type Subject = Cache;

    fn start(_: &str) -> Self {
        Self { redis: Arc::new(RedisServer::start(&[])), options: "" }
    }

    /// Batches take several steps, and one table is hashes whose keys follow a unique index.
    fn start_alone(_: &str) -> Self {
        let options =
            "step_keys = 40\ntable = [{from = '*.accounts', key = '{@place}:{badge}', format = 'hash'}]";
        Self { redis: Arc::new(RedisServer::start(&["--appendonly", "yes"])), options }
    }

    fn restart(&mut self) {
        let redis = Arc::get_mut(&mut self.redis).unwrap();
        redis.kill();
        redis.launch();
    }

    fn config(&self) -> String {
        format!("kind = 'redis'\nurl = '{}'\nformat = 'json'\n{}", self.redis.url(), self.options)
    }

    fn rows(&self, target: &TableName) -> Vec<Row> {
        let mut redis = connect(&self.redis);
        let row = |key: String| match &*redis.key_type::<_, String>(&key).unwrap() {
            "hash" => {
                let fields: BTreeMap<String, String> = redis.hgetall(key).unwrap();
                fields.into_iter().map(|(name, text)| (name, text.into())).collect()
            }
            _ => serde_json::from_str(&redis.get::<_, String>(key).unwrap()).unwrap(),
        };
        self.keys(target).into_iter().map(row).collect()
    }

    fn load(&self, target: &TableName, rows: &[(u32, u32)]) {
        for (id, n) in rows {
            tell(&self.redis, &format!(r#"SET {} {{"id":{id},"n":{n}}}"#, key(target, id)));
        }
    }

    fn delete(&self, target: &TableName) {
        self.keys(target).iter().for_each(|key| tell(&self.redis, &format!("DEL {key}")));
    }

    fn back_up(&self) -> impl FnOnce() {
        let dump = |key: String| (ask::<Vec<u8>>(&self.redis, &format!("DUMP {key}")), key);
        let dumps = Vec::from_iter(ask::<Vec<String>>(&self.redis, "KEYS *").into_iter().map(dump));
        move || {
            tell(&self.redis, "FLUSHALL");
            for (dump, key) in dumps {
                redis::cmd("RESTORE").arg(key).arg(0).arg(dump).exec(&mut connect(&self.redis)).unwrap();
            }
        }
    }

    fn reject(&self, _: &TableName) -> Rejection {
        tell(&self.redis, "CONFIG SET proto-max-bulk-len 1mb");
        Rejection { value: "REPEAT('x', 2000000)", reason: "proto-max-bulk-len" }
    }

    fn subject(&self, _: &str, routes: Routes, seed: u64) -> Cache {
        Cache::new(&self.redis, routes, seed)
    }

    /// A key that is written again loses its time to live.
    fn watch(&self, target: &TableName, unchanged_id: Option<u32>) -> impl FnOnce() {
        let key = unchanged_id.map(|id| key(target, id));
        key.iter().for_each(|key| tell(&self.redis, &format!("EXPIRE {key} 9999")));
        move || {
            key.iter().for_each(|key| assert!(ask::<i64>(&self.redis, &format!("TTL {key}")) > 0, "{key}"))
        }
    }

    fn assert_tidy(&self) {
        assert_eq!(leftovers(&self.redis), [""; 0]);
    }
}
