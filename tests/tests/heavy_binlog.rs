//! What takes long to show: a file over 4 GiB, a connection that is slow or left half open, and a long wait.

use std::time::Duration;

use plimsoll_tests::proxy::{Fault, Proxy, assert_survives};
use plimsoll_tests::support::{assert_catches_up, copied, create, wait_for_line, wait_for_state};
use plimsoll_tests::{Changelog, Job, Server};

#[test]
fn a_half_open_connection_is_noticed() {
    assert_survives(Server::shared(), "silent", Fault::HalfOpen, "silent for 20 s");
}

#[test]
fn an_event_may_take_longer_to_arrive_than_a_silence_may_last() {
    let server = Server::shared();
    create(server, "slow", 1);
    server.run("ALTER TABLE slow.t MODIFY note LONGTEXT");
    let proxy = Proxy::to(server);
    let job = Job::jsonl(&proxy.url(), "slow", 1000);
    let mut running = job.start("sync", &[]);
    wait_for_state(&mut running, &job, "following");
    // That is 25 seconds for 2 MB.
    proxy.slow_down(Duration::from_millis(200));
    server.run("INSERT INTO slow.t VALUES (2, 2, CONCAT(REPEAT('x', 2 << 20), 'the end'))");
    wait_for_line(&mut running, &job, "the end");
    assert!(!running.said().contains("WARN"), "{}", running.said());
    job.assert_equals(server, "slow");
}

#[test]
fn a_long_wait_is_named_in_the_log_and_the_status() {
    let server = Server::shared();
    create(server, "waited", 1);
    let mut holder = server.connect();
    holder.run("LOCK TABLES waited.t WRITE");
    let job = Job::jsonl(&server.url(), "waited", 1000);
    let mut running = job.start("sync", &[]);
    running.wait_until("it says what it waits for", |running| {
        let is_in_status = job.status()["waiting"].as_str().is_some_and(|what| what.contains("waited.t"));
        is_in_status && running.said().contains("waited.t")
    });
    holder.run("UNLOCK TABLES");
    wait_for_state(&mut running, &job, "following");
    running.wait_until("it waits for nothing", |_| job.status()["waiting"].is_null());
    job.assert_equals(server, "waited");
}

#[test]
fn a_file_may_pass_4_gib() {
    let server = Server::start(&["--loose-gtid-mode=OFF", "--loose-enforce-gtid-consistency=OFF"]);
    let job = copied(&server, "shop");
    // A file is ended only between transactions. These rows are logged, but stored nowhere.
    let mut writer = server.connect();
    if server.is_mariadb {
        writer.run("INSTALL SONAME 'ha_blackhole'");
    }
    writer.run("CREATE DATABASE other");
    writer.run(
        "CREATE TABLE other.t (body LONGBLOB) ENGINE = BLACKHOLE; SET binlog_direct_non_transactional_updates = OFF; \
         BEGIN; UPDATE shop.t SET n = 70 WHERE id = 1; \
         INSERT INTO other.t SELECT REPEAT('x', 1400000) FROM shop.t a, shop.t b, shop.t c, shop.t d, shop.t e; \
         UPDATE shop.t SET n = 80 WHERE id = 2; COMMIT",
    );
    assert_catches_up(&job, &server, "shop");
    let mut last = String::new();
    Changelog::fold(&job.output(), |_, line| {
        if line["op"] == "update" {
            last = line["position"].as_str().unwrap().to_owned();
        }
    });
    let logs = writer.query::<mysql_async::Row>("SHOW BINARY LOGS");
    let (file, offset) = last.split_once(':').unwrap();
    let size_bytes: u64 =
        logs.iter().find(|log| log.get::<String, _>(0).unwrap() == file).unwrap().get(1).unwrap();
    let offset: u64 = offset.parse().unwrap();
    assert!(offset > 1 << 32 && (1..100).contains(&(size_bytes - offset)), "{last} in {size_bytes} bytes");

    // This one's stream must begin there, which no request can name.
    writer.run("INSERT INTO shop.t VALUES (6, 0, '')");
    let later = Job::jsonl(&server.url(), "shop", 2);
    later.edit("tables =", &format!("start = \"{last}\"\ntables ="));
    later.sync().ok();
    let log = later.changelog();
    assert_eq!((log.ops["insert"], log.ops.get("update")), (1, None));
}
