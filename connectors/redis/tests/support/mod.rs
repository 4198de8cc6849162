//! What both targets share: a job between two servers, and a reader that uses none of the sink's code.
#![allow(dead_code, reason = "each target uses a part")]

mod fixture;
mod subject;

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
pub use fixture::RedisFixture;
use plimsoll_tests::{Job, RedisServer, Row, Server};
use redis::{Client, Connection, FromRedisValue};
use serde_json::Value;

pub fn connect(redis: &RedisServer) -> Connection {
    let socket = format!("unix://{}/socket", redis.folder.display());
    Client::open(socket).unwrap().get_connection().unwrap()
}

/// Runs a command whose words hold no blank.
#[track_caller]
pub fn ask<T: FromRedisValue>(redis: &RedisServer, command: &str) -> T {
    let words = Vec::from_iter(command.split(' '));
    redis::cmd(words[0]).arg(&words[1..]).query(&mut connect(redis)).unwrap()
}

#[track_caller]
pub fn tell(redis: &RedisServer, command: &str) {
    ask::<()>(redis, command);
}

/// Makes `database` with these statements.
pub fn source(database: &str, sql: &str) -> &'static Server {
    let server = Server::shared();
    server.run(&format!("CREATE DATABASE {database}; USE {database}; {sql}"));
    server
}

/// A job for every table of `database`. `more` goes at the end of `[sink]`.
pub fn job(database: &str, redis: &RedisServer, more: &str) -> Job {
    let job = Job::mirror(&Server::shared().url(), database, 100);
    job.edit(
        "[snapshot]",
        &format!("[sink]\nkind = \"redis\"\nurl = \"{}\"\n{more}\n[snapshot]", redis.url()),
    );
    job
}

/// Keys, each with its fields or members as text. A hash's column whose name begins with `raw` is in base64.
pub type Keys = BTreeMap<String, BTreeMap<String, String>>;

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// Everything but the sink's own keys, as of one moment.
pub fn read(connection: &mut Connection) -> Keys {
    let script = "local all = {} for _, key in ipairs(redis.call('KEYS', '*')) do if key:sub(1, 10) ~= '_plimsoll:' then \
        local is_hash = redis.call('TYPE', key).ok == 'hash' \
        all[#all + 1] = {key, is_hash and redis.call('HGETALL', key) or {redis.call('GET', key)}} end end return all";
    let all: Vec<(Vec<u8>, Vec<Vec<u8>>)> = redis::cmd("EVAL").arg(script).arg(0).query(connection).unwrap();
    let field = |pair: &[Vec<u8>]| {
        let [name, value] = [0, 1].map(|at| String::from_utf8(pair[at].clone()));
        let name = name.unwrap();
        let value = if name.starts_with("raw") { STANDARD.encode(&pair[1]) } else { value.unwrap() };
        (name, value)
    };
    let fields = |items: Vec<Vec<u8>>| match &items[..] {
        [json] => {
            let row: Row = serde_json::from_slice(json).unwrap();
            row.iter().map(|(name, value)| (name.clone(), value.to_string())).collect()
        }
        _ => items.chunks(2).map(field).collect(),
    };
    all.into_iter().map(|(key, items)| (key.escape_ascii().to_string(), fields(items))).collect()
}

/// What a server should hold.
#[derive(Default)]
pub struct Wanted(pub Keys);

impl Wanted {
    /// Adds the rows of `database.table` as hashes, under a template of columns.
    pub fn hashes(self, table: &str, key: &str) -> Self {
        self.rows(table, key, |value| (!value.is_null()).then(|| text(value)))
    }

    pub fn strings(self, table: &str, key: &str) -> Self {
        self.rows(table, key, |value| Some(value.to_string()))
    }

    fn rows(mut self, table: &str, key: &str, format: fn(&Value) -> Option<String>) -> Self {
        let (database, table) = table.split_once('.').unwrap();
        for row in Server::shared().rows(database, table) {
            let key = row.iter().fold(key.to_owned(), |key, (name, value)| {
                let null = || format!("%null,{}", row.get("id").map(text).unwrap_or_default());
                let escaped = || text(value).replace('%', "%25").replace(':', "%3A");
                key.replace(&format!("{{{name}}}"), &if value.is_null() { null() } else { escaped() })
            });
            let fields = row.iter().filter_map(|(name, value)| Some((name.clone(), format(value)?)));
            assert_eq!(self.0.insert(key.as_bytes().escape_ascii().to_string(), fields.collect()), None);
        }
        self
    }

    pub fn is_in(&self, redis: &RedisServer) -> bool {
        read(&mut connect(redis)) == self.0
    }

    #[track_caller]
    pub fn assert_in(&self, redis: &RedisServer) {
        let (found, wanted) = (read(&mut connect(redis)), &self.0);
        let odd = found.keys().chain(wanted.keys()).find(|key| found.get(*key) != wanted.get(*key));
        if let Some(key) = odd {
            panic!("{key} has {:?}, and not {:?}", found.get(key), wanted.get(key));
        }
    }
}

/// The sink's own keys that only a copy or a batch under way needs.
pub fn leftovers(redis: &RedisServer) -> Vec<String> {
    let is_left = |key: &String| {
        ["stale", "steps", "plans", "unfinished"].iter().any(|kind| key[10..].starts_with(kind))
    };
    ask::<Vec<String>>(redis, "KEYS _plimsoll:*").into_iter().filter(is_left).collect()
}
