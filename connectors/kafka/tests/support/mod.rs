//! What both test targets share: a consumer, strict readers of the formats, and jobs that write to Kafka.

#![allow(dead_code, clippy::unwrap_used, reason = "each target uses a part of it, and only in tests")]

mod audience;
mod consumer;
mod contract;
mod fixture;
mod fold;

use plimsoll_kafka::Kafka;
use plimsoll_kit::{Destination, Target};
use plimsoll_tests::{Broker, Job, Server};

#[allow(unused_imports, reason = "each target uses some of the formats")]
pub use self::audience::{Audience, CANAL, DEBEZIUM, OWN, WRAPPED};
pub use self::consumer::{Consumer, Record};
pub use self::fixture::KafkaFixture;
pub use self::fold::Fold;

/// A job that sends every table of `database`, with `keys` in its `[sink]`.
pub fn job(server: &Server, url: &str, database: &str, keys: &str) -> Job {
    let job = Job::mirror(&server.url(), database, 200);
    job.edit("[snapshot]", &format!("[sink]\nkind = \"kafka\"\nurl = \"{url}\"\n{keys}\n[snapshot]"));
    job
}

/// The shared servers, with a new database in which `sql` has been run, and a job for it.
pub fn scene(database: &str, sql: &str, keys: &str) -> (&'static Server, Consumer, Job) {
    let starting = std::thread::spawn(Broker::shared);
    let (server, broker) = (Server::shared(), starting.join().unwrap());
    server.run(&format!("CREATE DATABASE {database}; USE {database}; {sql}"));
    (server, Consumer::new(broker), job(server, &broker.url(), database, keys))
}

/// The same, with a table that has no key and so is copied in one batch, which takes 30 s.
pub fn slow_scene(database: &str, keys: &str) -> (&'static Server, Consumer, Job) {
    let rows = Vec::from_iter((0..4500).map(|n| format!("({n}, REPEAT('x', 2000))"))).join(",");
    let sql = format!("CREATE TABLE t (n INT, filler TEXT); INSERT INTO t VALUES {rows}");
    let (server, consumer, job) = scene(database, &sql, keys);
    job.edit("[snapshot]", "[snapshot]\nrows_per_second = 150");
    (server, consumer, job)
}

pub fn kafka(broker: &Broker, options: serde_json::Value) -> Kafka {
    Kafka::new(Target::new(broker.url()), serde_json::from_value(options).unwrap()).unwrap()
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}
