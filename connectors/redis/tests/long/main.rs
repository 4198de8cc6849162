//! The Redis sink against real servers, at length.

#![allow(clippy::unwrap_used, reason = "these are tests")]

mod access;
mod data;
mod losses;
mod scale;
#[path = "../support/mod.rs"]
mod support;

use plimsoll_tests::{Cluster, Ordeal, RedisServer, Server};

use crate::support::{Wanted, job, leftovers};

#[tokio::test]
async fn keeps_the_contract() {
    support::subject::check_contract(60, 0..30).await;
}

#[test]
fn comes_through_the_ordeal() {
    let mut redis = RedisServer::start(&["--appendonly", "yes"]);
    let ordeal = Ordeal::new(Server::shared(), "ordeal");
    let tables = "format = \"json\"\n[[sink.table]]\nfrom = \"ordeal.accounts\"\nkey = \"badge:{badge}\"\nformat = \"hash\"";
    let job = job("ordeal", &redis, &format!("step_keys = 40\n{tables}"));
    ordeal.run(&job, || {
        redis.kill();
        redis.launch();
    });
    let wanted = Wanted::default().hashes("ordeal.accounts", "badge:{badge}");
    wanted.strings("ordeal.lines", "ordeal:lines:{region}:{code}").assert_in(&redis);
    assert_eq!((job.run("verify", &[]).ok(), leftovers(&redis)), (String::new(), Vec::new()));
}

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
