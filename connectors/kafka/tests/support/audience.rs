//! One database sent in several formats, each held against a fresh copy in the same format.

use std::cell::Cell;

use plimsoll_tests::{Broker, Job, Server};

use super::{Consumer, Fold, job, scene};

pub const OWN: &str = "";
pub const DEBEZIUM: &str = "format = \"debezium\"";
pub const WRAPPED: &str = "format = \"debezium\"\nschemas = true";
pub const CANAL: &str = "format = \"canal\"";

pub struct Audience {
    pub server: &'static Server,
    pub consumer: Consumer,
    database: &'static str,
    /// Each with the keys of its `[sink]`. Its prefix is `to` and its place.
    pub jobs: Vec<(Job, String)>,
    copies: Cell<usize>,
}

impl Audience {
    /// Runs `sql` in a new database, and copies that once for each of `formats`.
    pub fn new(database: &'static str, sql: &str, formats: &[&str]) -> Self {
        let (server, consumer, _) = scene(database, sql, "");
        let make = |(place, keys): (usize, &&str)| {
            let keys = format!("partitions = 2\n{keys}");
            (job(server, &Broker::shared().url(), database, &format!("prefix = \"to{place}\"\n{keys}")), keys)
        };
        let audience = Self {
            server,
            consumer,
            database,
            jobs: formats.iter().enumerate().map(make).collect(),
            copies: Cell::new(0),
        };
        audience.each("sync", &["--until-caught-up"], 0);
        audience
    }

    /// Runs a command for every job.
    #[track_caller]
    pub fn each(&self, verb: &str, args: &[&str], code: i32) {
        for running in Vec::from_iter(self.jobs.iter().map(|(job, _)| job.start(verb, args))) {
            let ended = running.wait();
            assert_eq!(ended.code, Some(code), "{ended:#?}");
        }
    }

    /// Runs `sql`, and returns how many records of each kind that makes each job send.
    #[track_caller]
    pub fn run(&self, sql: &str) -> Vec<String> {
        self.sent_by(|| {
            self.server.run(&format!("USE {}; SET sql_mode = ''; {sql}", self.database));
            self.each("sync", &["--until-caught-up"], 0);
        })
    }

    /// For each job, such as `2 d, 3 u`. Tombstones do not count.
    pub fn sent_by(&self, work: impl FnOnce()) -> Vec<String> {
        let mut places = Default::default();
        let mut read = |place| self.consumer.read_on(&format!("to{place}.{}.", self.database), &mut places);
        (0..self.jobs.len()).for_each(|place| drop(read(place)));
        work();
        let outline = |place| {
            let mut counts = std::collections::BTreeMap::<_, usize>::new();
            for record in read(place) {
                let value = record.value.get("payload").unwrap_or(&record.value);
                value["op"]
                    .as_str()
                    .or(value["type"].as_str())
                    .into_iter()
                    .for_each(|op| *counts.entry(op.to_owned()).or_default() += 1);
            }
            Vec::from_iter(counts.iter().map(|(op, count)| format!("{count} {op}"))).join(", ")
        };
        (0..self.jobs.len()).map(outline).collect()
    }

    /// Fails unless a strict consumer of each job holds what one of a fresh copy does, and `verify` agrees.
    #[track_caller]
    pub fn assert_exact(&self) {
        let (round, database) = (self.copies.replace(self.copies.get() + 1), self.database);
        let fold = |prefix: &str| Fold::of(&self.consumer.read(&format!("{prefix}.{database}.")));
        for (place, (_, keys)) in self.jobs.iter().enumerate() {
            let prefix = format!("fresh{place}-{round}");
            job(self.server, &Broker::shared().url(), database, &format!("prefix = \"{prefix}\"\n{keys}"))
                .sync()
                .ok();
            assert_eq!(fold(&format!("to{place}")).tables(), fold(&prefix).tables(), "{keys}");
        }
        self.each("verify", &[], 0);
    }
}
