//! Three nodes on a real ZooKeeper.

use plimsoll_tests::{
    Cluster, Ordeal, PASSWORD, Server, Service, ZooKeeper, assert_same_rows, replay, wait_for,
};

use crate::{JSONL, shop};

pub fn server_with_sink() -> Server {
    let server = Server::start(&[]);
    server.run(&format!("CREATE USER sink@'%' IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON *.* TO sink@'%'"));
    server
}

/// From `database` into `to`, on the same server.
pub fn into_mysql(server: &Server, database: &str, to: &str, more: &str) -> String {
    let url = server.url().replace("cdc:", "sink:");
    let sink = format!(
        "[sink]\nkind = 'mysql'\nurl = '{url}'\n[[sink.route]]\nfrom = '{database}.*'\nto = '{to}.{{table}}'"
    );
    Service::config(&server.url(), database, &format!("{more}\n{sink}"))
}

pub fn assert_copied(server: &Server, from: &str, to: &str) {
    assert_eq!(server.tables(to), server.tables(from));
    for table in server.tables(from) {
        assert_same_rows(&table, &server.rows(to, &table), &server.rows(from, &table));
    }
}

#[test]
fn jobs_flow_again_and_end_exact_after_every_fault() {
    let server = server_with_sink();
    let mut cluster = Cluster::start(&[]);
    let ordeal = Ordeal::new(&server, "shop");
    server.run("XA START 'x'; INSERT INTO shop.lines VALUES (9, 'prepared', 1); XA END 'x'; XA PREPARE 'x'");
    cluster.nodes[0].put("quick", &into_mysql(&server, "shop", "quick", ""));
    // Its copy lasts through several of the moves.
    cluster.nodes[1].put("slow", &into_mysql(&server, "shop", "slow", "[snapshot]\nrows_per_second = 300"));
    cluster.nodes[2].put("pinned", &Service::config(&server.url(), "shop", JSONL));
    let home = cluster.node_of("pinned");
    assert_eq!(["quick", "slow"].map(|job| cluster.node_of(job)), [home; 2]);
    // Now it is another source, so that it does not keep the others on its node.
    cluster.nodes[2]
        .put("pinned", &Service::config(&server.url().replace("127.0.0.1", "localhost"), "shop", JSONL));

    let copied_rows = |job: &serde_json::Value| job["copied_rows"].as_u64().unwrap();
    let before = copied_rows(&cluster.nodes[0].wait_for_job("slow", |job| copied_rows(job) > 0));
    cluster.gather_on((cluster.node_of("slow") + 1) % 3);
    let moved = cluster.nodes[0].wait_for_job("slow", |job| copied_rows(job) > 0);
    assert!(
        moved["state"] == "copying" && copied_rows(&moved) >= before,
        "it did not go on mid-copy: {moved}"
    );

    for (fault, time) in ordeal.while_writing(|| cluster.go_through_faults()) {
        println!("{fault}: {:.1} s", time.as_secs_f64());
    }
    server.run("XA COMMIT 'x'");
    for job in ["quick", "slow"] {
        cluster.nodes[0].wait_until_caught_up(job, &server);
        assert_copied(&server, "shop", job);
    }
    cluster.nodes[home].wait_until_exact("pinned", &server, "shop");
    let logs = String::from_iter(cluster.nodes.iter().map(Service::log));
    assert_eq!(logs.matches("starting a new copy").count(), 3, "{logs}");

    for node in &cluster.nodes {
        assert!(node.get("/api/jobs/slow/history")["samples"].is_array());
        std::fs::write(node.path("trace"), node.call("GET", "/api/jobs/pinned/trace", "").body).unwrap();
        replay(&node.path("trace"), &[]).ok();
        let config = node.job("quick")["config"].as_str().unwrap().to_owned();
        assert_eq!(
            node.call("POST", "/api/check?job=quick", &config).expect(200)["problems"],
            serde_json::json!([])
        );
    }
}

#[test]
fn a_catalog_past_zookeepers_limit_moves_and_a_deleted_job_leaves_nothing() {
    let server = server_with_sink();
    let credential = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&credential, format!("nodes:{PASSWORD}\n")).unwrap();
    let mut cluster = Cluster::start(&["--zookeeper-auth-file", credential.path().to_str().unwrap()]);
    let entries = |zookeeper: &ZooKeeper| {
        wait_for("its count", || {
            zookeeper
                .ask("srvr")?
                .lines()
                .find_map(|line| line.strip_prefix("Node count: ").map(String::from))
        })
    };
    let empty = entries(&cluster.zookeeper);
    let labels = Vec::from_iter((0..280).map(|n| format!("'{n:0200}'"))).join(",");
    shop(&server, "wide");
    (0..25).for_each(|n| {
        server.run(&format!("CREATE TABLE wide.t{n} (id INT PRIMARY KEY, kind ENUM({labels}))"))
    });
    cluster.nodes[0].put("wide", &into_mysql(&server, "wide", "copy", ""));
    cluster.nodes[0].wait_until_caught_up("wide", &server);

    let home = cluster.node_of("wide");
    cluster.nodes[home].stop().ok();
    server.run("INSERT INTO wide.t5 VALUES (1, 280)");
    let other = &cluster.nodes[(home + 1) % 3];
    other.wait_until_caught_up("wide", &server);
    assert_copied(&server, "wide", "copy");
    Service::prepare(&["--zookeeper", &cluster.zookeeper.address], &[])
        .spawn("127.0.0.1:0")
        .wait()
        .fails(2, &["auth-file"]);

    let sink = format!("[sink]\nkind = 'elasticsearch'\nurl = 'http://{}'", crate::free_address());
    other.put("search", &Service::config(&server.url(), "wide", &sink));
    assert_eq!([other.job("search"), other.job("wide")].map(|job| job["pinned"] == true), [true, false]);

    other.call("DELETE", "/api/jobs/search", "").expect(200);
    other.call("DELETE", "/api/jobs/wide", "").expect(200);
    cluster.nodes[home].launch();
    wait_for("its state to go", || (entries(&cluster.zookeeper) == empty).then_some(()));
}

#[test]
fn a_job_with_kept_rows_moves_there_and_back() {
    let server = server_with_sink();
    let cluster = Cluster::start(&[]);
    server.run(
        "CREATE DATABASE shop; USE shop; CREATE TABLE p (id INT PRIMARY KEY); INSERT INTO p VALUES (0), (1), (2), (3); \
         CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE); \
         INSERT INTO c SELECT id, id FROM p",
    );
    cluster.nodes[0].put("moved", &into_mysql(&server, "shop", "copy", ""));
    cluster.nodes[0].wait_until_caught_up("moved", &server);
    let home = cluster.node_of("moved");
    // Each step changes what the next must delete, so the rows that were left at home will not do.
    for (step, index) in [home, (home + 1) % 3, home].into_iter().enumerate() {
        cluster.gather_on(index);
        server.run(&format!(
            "USE shop; DELETE FROM p WHERE id = {step}; INSERT INTO c VALUES (10 + {step}, {step} + 1)"
        ));
        cluster.nodes[0].wait_until_caught_up("moved", &server);
        assert_copied(&server, "shop", "copy");
    }
    let logs = String::from_iter(cluster.nodes.iter().map(Service::log));
    assert!(!logs.contains(" again"), "{logs}");
}
