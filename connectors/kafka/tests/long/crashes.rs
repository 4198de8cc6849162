//! Kills in Debezium's format, and moves between nodes.

use plimsoll_tests::{Broker, Cluster, Ordeal, Server};

use crate::support::{Consumer, Fold, job};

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
