//! What takes long to show: a file over 4 GiB, and a connection that is left half open.

#[expect(dead_code, reason = "it is shared with other suites")]
#[path = "outages/proxy.rs"]
mod proxy;
#[expect(dead_code, reason = "it is shared with other suites")]
#[path = "operation/support.rs"]
mod support;

use plimsoll_tests::{Changelog, Job, Server};

use crate::proxy::{Fault, assert_survives};
use crate::support::{assert_catches_up, copied};

#[test]
fn a_half_open_connection_is_noticed() {
    assert_survives(Server::shared(), "silent", Fault::HalfOpen, "silent for 20 s");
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
