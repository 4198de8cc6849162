//! A job that moves between the nodes of a Plimsoll cluster.

use plimsoll_tests::{Cluster, Ordeal, RedisServer, Server};

use crate::support::{Wanted, job};

#[test]
fn a_job_moves_between_nodes() {
    let (server, redis, mut cluster) = (Server::shared(), RedisServer::start(&[]), Cluster::start(&[]));
    let (ordeal, job) = (Ordeal::new(server, "roving"), job("roving", &redis, "format = \"json\""));
    cluster.nodes[0].put("roving", &std::fs::read_to_string(job.path("job.toml")).unwrap());
    println!("{:?}", ordeal.while_writing(|| cluster.go_through_faults()));
    cluster.nodes[0].wait_until_caught_up("roving", server);
    let wanted = Wanted::default().strings("roving.accounts", "roving:accounts:{id}");
    wanted.strings("roving.lines", "roving:lines:{region}:{code}").assert_in(&redis);
}
