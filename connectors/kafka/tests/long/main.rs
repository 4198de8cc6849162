//! The Kafka sink's slow tests. Those in `peers` need Maven, and those in `migrations` also Python and pip.

#![allow(clippy::unwrap_used, reason = "a test's helpers may fail as the test does")]

mod copies;
mod fencing;
mod layout;
mod losses;
mod migrations;
mod peers;
mod resets;
mod security;
#[path = "../support/mod.rs"]
mod support;
mod topics;

use plimsoll_tests::{Broker, Cluster, Ordeal, Server};
use serde_json::json;
use support::{Consumer, Fold, contract, job};

#[test]
fn the_contract_holds_in_every_layout() {
    contract("contract", 8, |prefix, seed| match seed % 4 {
        0 => json!({"partitions": 1}),
        1 => json!({"partitions": 4}),
        2 => json!({"partitions": 4, "partition_by": "table"}),
        _ => json!({"partitions": 3, "topic": format!("{prefix}.all")}),
    });
}

#[test]
fn twenty_kills_and_a_restart_of_the_broker_repeat_and_lose_nothing() {
    let (server, mut broker) = (Server::shared(), Broker::start());
    let ordeal = Ordeal::new(server, "ordeal");
    let job = job(server, &broker.url(), "ordeal", "partitions = 3");
    ordeal.run(&job, || {
        broker.kill();
        broker.launch();
    });
    Fold::of(&Consumer::new(&broker).read("plimsoll.ordeal.")).assert_equals(server, "ordeal");
}

#[test]
fn twenty_kills_leave_debeziums_format_exact_through_changes_of_shape() {
    let (server, broker) = (Server::shared(), Broker::shared());
    let ordeal = Ordeal::new(server, "restated");
    let job = job(
        server,
        &broker.url(),
        "restated",
        "partitions = 3\nformat = \"debezium\"\ndecimals = \"string\"",
    );
    ordeal.run(&job, || {});
    Fold::of(&Consumer::new(broker).read("plimsoll.restated.")).assert_equals(server, "restated");
    job.run("verify", &[]).ok();
}

#[test]
fn a_job_that_moves_between_nodes_repeats_and_loses_nothing() {
    let (server, broker, mut cluster) = (Server::shared(), Broker::shared(), Cluster::start(&[]));
    let (ordeal, job) = (Ordeal::new(server, "moved"), job(server, &broker.url(), "moved", "partitions = 3"));
    cluster.nodes[0].put("moved", &std::fs::read_to_string(job.path("job.toml")).unwrap());
    println!("{:?}", ordeal.while_writing(|| cluster.go_through_faults()));
    cluster.nodes[0].wait_until_caught_up("moved", server);
    Fold::of(&Consumer::new(broker).read("plimsoll.moved.")).assert_equals(server, "moved");
}
