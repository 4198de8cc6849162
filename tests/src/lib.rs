//! What the real-server tests share: throwaway servers, jobs driven from outside, and a strict changelog reader.
//!
//! `PLIMSOLL_MYSQLD` names the server program under test. Without it every test fails.

mod cascades;
mod certificates;
mod changelog;
mod cluster;
mod job;
mod kafka;
pub mod key_order;
mod opensearch;
mod ordeal;
mod postgres;
pub mod proxy;
mod redis;
mod removals;
mod rereads;
pub mod round_trip;
mod rows;
mod server;
mod service;
pub mod support;
pub mod workload;
pub mod xa;
mod zookeeper;

use std::time::{Duration, Instant};

pub use cascades::check_cascades;
pub use certificates::{Authority, X509Version};
pub use changelog::Changelog;
pub use cluster::Cluster;
pub use job::{Ended, Job, Running, built, replay};
pub use kafka::Broker;
pub use opensearch::OpenSearch;
pub use ordeal::Ordeal;
pub use postgres::PostgresServer;
pub use redis::RedisServer;
pub use removals::Removals;
pub use rereads::{Reread, Rereads};
pub use rows::{Row, assert_same_rows};
pub use server::{Connection, PASSWORD, Server};
pub use service::{Answer, Service, TOKEN};
pub use zookeeper::ZooKeeper;

/// Polls until `check` gives something. The deadline only keeps a hung test from hanging the run.
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(180);
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
