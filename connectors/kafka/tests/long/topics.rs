//! Topics that are deleted, grown, or someone else's.

use std::collections::BTreeSet;
use std::time::Duration;

use plimsoll_tests::Broker;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::support::{Fold, job, scene};

fn table() -> String {
    let rows = Vec::from_iter((0..40).map(|n| format!("({n}, 0)"))).join(",");
    format!("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES {rows}")
}

#[test]
fn added_partitions_are_used_only_from_the_next_copy() {
    let ((server, consumer, job), topic) = (scene("grown", &table(), "partitions = 2"), "plimsoll.grown.t");
    job.sync().ok();
    consumer.grow(topic, 5);
    server.run("UPDATE grown.t SET n = 1");
    job.sync().ok();
    assert_eq!(consumer.used_partitions(topic), BTreeSet::from([0, 1]));
    assert!(job.run("check", &[]).ok().contains("stays in the first 2"));
    job.run("resync", &[]).ok();
    job.sync().ok();
    assert_eq!(consumer.used_partitions(topic).len(), 5);
    Fold::of(&consumer.read(topic)).assert_equals(server, "grown");
}

#[test]
fn a_topic_that_is_made_again_stops_the_job_until_a_resync() {
    let ((server, consumer, job), topic) = (scene("deleted", &table(), ""), "plimsoll.deleted.t");
    job.sync().ok();
    consumer.delete(topic);
    consumer.create(topic, 1, &[]);
    assert!(job.run("check", &[]).stdout.contains("has lost the records"));
    server.run("UPDATE deleted.t SET n = n + 1");
    job.sync().fails(1, &["has lost the records of deleted.t", "resync"]);
    job.run("resync", &["deleted.t"]).ok();
    job.sync().ok();
    Fold::of(&consumer.read(topic)).assert_equals(server, "deleted");
}

#[test]
fn a_topic_that_is_made_again_under_a_running_job_stops_it() {
    let ((server, consumer, job), topic) = (scene("swapped", &table(), ""), "plimsoll.swapped.t");
    job.sync().ok();
    let mut running = job.start("sync", &[]);
    running.wait_until("its start", |running| running.said().contains("resuming after"));
    consumer.delete(topic);
    consumer.create(topic, 1, &[]);
    // They reach further into the new topic than the job had into the old.
    server.run("BEGIN; UPDATE swapped.t SET n = 1; UPDATE swapped.t SET n = 2; COMMIT");
    running.wait().fails(1, &["has lost the records of swapped.t"]);
    job.sync().fails(1, &["has lost the records of swapped.t"]);
    assert!(consumer.read(topic).is_empty());
}

#[test]
fn a_row_larger_than_the_producers_queue_goes_through() {
    let sql =
        "CREATE TABLE t (id INT PRIMARY KEY, body LONGTEXT); INSERT INTO t VALUES (1, REPEAT('x', 30000000))";
    let (server, consumer, job) =
        scene("huge", sql, "topic_config = { \"max.message.bytes\" = \"40000000\" }");
    job.sync().ok();
    Fold::of(&consumer.read("plimsoll.huge.t")).assert_equals(server, "huge");
}

#[test]
fn another_programs_records_are_left_alone_unless_the_config_says_otherwise() {
    let ((server, consumer, job), topic) =
        (scene("taken", &table(), "format = \"debezium\""), "plimsoll.taken.t");
    consumer.create(topic, 2, &[]);
    let (producer, stray): (BaseProducer, _) = (
        consumer.config.create().unwrap(),
        r#"{"op":"c","source":{"db":"taken","table":"t"},"after":{"id":99}}"#,
    );
    producer.send(BaseRecord::to(topic).key(r#"{"id":99}"#).payload(stray)).unwrap();
    producer.flush(Duration::from_secs(60)).unwrap();
    assert!(job.run("check", &[]).stdout.contains("records that no job put there"));
    job.sync().fails(1, &["records that no job put there", "existing"]);
    let keys = format!("existing = \"replace\"\n[[sink.route]]\nfrom = \"taken.*\"\nto = \"{topic}\"");
    let merging = crate::support::job(server, &Broker::shared().url(), "taken", &keys);
    merging.edit("tables =", "start = \"now\"\ntables =");
    assert!(merging.run("check", &[]).stdout.contains("they have no origin"));
    merging.sync().fails(1, &["they have no origin"]);
    job.edit("format", "existing = \"replace\"\nformat");
    job.sync().ok();
    Fold::of(&consumer.read(topic)).assert_equals(server, "taken");
    job.run("verify", &[]).ok();
}

#[test]
fn a_job_that_takes_over_with_no_copy_keeps_the_rows_and_the_way_that_they_were_written() {
    let (server, consumer, first) = scene("heir", &table(), "");
    first.sync().ok();
    let second = job(server, &Broker::shared().url(), "heir", "existing = \"replace\"\nformat = \"canal\"");
    second.edit("tables =", "start = \"now\"\ntables =");
    assert!(second.run("check", &[]).stdout.contains("wrote it in another way"));
    second.sync().fails(1, &["wrote it in another way"]);
    second.edit("canal", "plimsoll");
    second.sync().ok();
    server.run("UPDATE heir.t SET n = 1 WHERE id < 9");
    second.sync().ok();
    Fold::of(&consumer.read("plimsoll.heir.t")).assert_equals(server, "heir");
}

#[test]
fn a_state_topic_that_would_expire_is_refused_and_one_that_is_lost_needs_a_resync() {
    let (server, consumer, job) = scene("kept", &table(), "state_topic = \"kept\"");
    consumer.create("kept", 16, &[("cleanup.policy", "compact,delete")]);
    job.sync().fails(1, &["cleanup.policy"]);
    consumer.delete("kept");
    assert!(job.run("check", &[]).ok().contains("Kafka with 1 broker"));
    assert_eq!(consumer.partitions("kept"), [], "`check` makes nothing");
    job.sync().ok();
    job.run("verify", &[]).ok();

    consumer.delete("kept");
    server.run("DELETE FROM kept.t WHERE id < 9");
    job.sync().fails(1, &["the kafka sink is empty"]);
    job.run("resync", &[]).ok();
    job.edit("[snapshot]", "existing = \"replace\"\n[snapshot]");
    job.sync().ok();
    Fold::of(&consumer.read("plimsoll.kept.t")).assert_equals(server, "kept");
}
