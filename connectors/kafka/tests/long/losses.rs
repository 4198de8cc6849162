//! Losses that no event of the table would bring to light, and a broker that stays away.

use plimsoll_tests::{Broker, Running, Server};
use serde_json::Value;

use crate::support::{Consumer, Fold, Record, job, scene};

const TABLES: &str = "CREATE TABLE busy (id INT PRIMARY KEY, n INT); INSERT INTO busy VALUES (1, 0); \
    CREATE TABLE quiet (id INT PRIMARY KEY); INSERT INTO quiet VALUES (1)";

#[test]
fn a_quiet_tables_deleted_topic_stops_a_job_that_is_never_idle() {
    let (server, consumer, job) = scene("unseen", TABLES, "");
    job.sync().ok();
    let mut running = job.start("sync", &[]);
    running.wait_until("its start", |running| running.said().contains("resuming after"));
    consumer.delete("plimsoll.unseen.quiet");
    let loss = "has lost the records of unseen.quiet";
    plimsoll_tests::wait_for("the loss to be noticed", || {
        server.run("UPDATE unseen.busy SET n = n + 1");
        running.said().contains(loss).then_some(())
    });
    running.wait().fails(1, &[loss]);
}

#[test]
fn a_deleted_topic_fails_a_run_that_has_nothing_to_commit() {
    // The binlog of a shared server would move.
    let (server, broker) = (Server::start(&[]), Broker::shared());
    server.run(&format!("CREATE DATABASE still; USE still; {TABLES}"));
    let job = job(&server, &broker.url(), "still", "");
    job.sync().ok();
    Consumer::new(broker).delete("plimsoll.still.quiet");
    assert!(job.run("check", &[]).stdout.contains("has lost the records of still.quiet"));
    job.sync().fails(1, &["has lost the records of still.quiet"]);
    job.run("park", &["still.quiet"]).ok();
    job.sync().ok();
}

#[test]
fn a_replaced_runs_claim_that_arrives_late_is_no_loss() {
    let (server, consumer, job) = scene("tardy", TABLES, "state_topic = \"tardy\"");
    job.sync().ok();
    let claims = Vec::from_iter(consumer.read("tardy").into_iter().filter(|record| record.partition == 0));
    assert_eq!(claims.len(), 2);
    // Hidden from the next run, as they would be on their way.
    claims.iter().for_each(|claim| consumer.write(&Record { value: Value::Null, ..claim.clone() }));
    job.run("resync", &[]).ok();
    job.sync().ok();

    claims.iter().for_each(|claim| consumer.write(claim));
    server.run("UPDATE tardy.busy SET n = n + 1");
    job.sync().ok();
    Fold::of(&consumer.read("plimsoll.tardy.")).assert_equals(server, "tardy");
}

#[test]
fn a_job_that_starts_over_tells_debeziums_consumers_of_a_table_that_was_dropped_meanwhile() {
    let keys = "format = \"debezium\"\nschemas = true\nallow_truncate = [\"*.*\"]\nstate_topic = \"orphan\"";
    let (server, consumer, job) = scene("orphan", TABLES, keys);
    job.sync().ok();
    let head = consumer.read("orphan").into_iter().rfind(|record| record.value["batch"].is_object()).unwrap();
    for _ in 0..3 {
        server.run("UPDATE orphan.busy SET n = n + 1");
        job.sync().ok();
    }
    let fold = || Fold::of(&consumer.read("plimsoll.orphan."));
    assert_eq!(fold().rows("orphan.quiet").len(), 1);

    // As from a backup of the brokers.
    consumer.write(&head);
    server.run("DROP TABLE orphan.quiet");
    job.sync().fails(1, &["resync"]);
    job.run("resync", &[]).ok();
    job.sync().ok();
    assert_eq!(fold().rows("orphan.quiet"), []);
    fold().assert_equals(server, "orphan");
}

fn peak_mib(running: &Running) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", running.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim().trim_end_matches(" kB").parse::<u64>().unwrap() >> 10
}

#[test]
fn a_backlog_stays_in_the_binlog_while_the_broker_is_down() {
    let (server, mut broker) = (Server::start(&[]), Broker::start());
    server.run("CREATE DATABASE away; CREATE TABLE away.t (id INT PRIMARY KEY, body LONGTEXT)");
    let job = job(&server, &broker.url(), "away", "");
    job.sync().ok();
    let mut running = job.start("sync", &[]);
    running.wait_until("its start", |running| running.said().contains("resuming after"));
    let before_mib = peak_mib(&running);
    broker.kill();
    let mut connection = server.connect();
    (0..600).for_each(|id| connection.run(&format!("INSERT INTO away.t VALUES ({id}, REPEAT('x', 500000))")));
    running.wait_until("a new try", |running| running.said().contains("cannot reach Kafka"));
    let grown_mib = peak_mib(&running) - before_mib;
    assert!(grown_mib < 100, "a backlog of 286 MiB took {grown_mib} MiB");
    broker.launch();
    drop(running);
    job.sync().ok();
    assert_eq!(
        Consumer::new(&broker)
            .read("plimsoll.away.t")
            .iter()
            .filter(|record| record.value["op"] == "insert")
            .count(),
        600
    );
}
