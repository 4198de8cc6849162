//! Zombies, and other jobs' open transactions.

use std::time::Duration;

use plimsoll_engine::source::Origin;
use plimsoll_engine::{ErrorKind, Run, Sink};
use plimsoll_kit::Destination;
use plimsoll_tests::Broker;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rustix::process::Signal;
use serde_json::json;

use crate::support::{Consumer, Fold, block_on, kafka, scene, slow_scene};

const TIMEOUT: Duration = Duration::from_secs(60);

fn run(job: u64, epoch: u64) -> Run {
    Run::new(job, epoch, Origin::default())
}

fn producer(consumer: &Consumer, id: &str, timeout_ms: &str) -> BaseProducer {
    let mut config = consumer.config.clone();
    let producer: BaseProducer =
        config.set("transactional.id", id).set("transaction.timeout.ms", timeout_ms).create().unwrap();
    producer.init_transactions(TIMEOUT).unwrap();
    producer
}

/// The job's id, and the partition of its records.
fn only_job(consumer: &Consumer, state_topic: &str) -> (u64, i32) {
    let head =
        consumer.read(state_topic).into_iter().rfind(|record| record.value["batch"].is_object()).unwrap();
    (head.value["batch"]["job"].as_u64().unwrap(), head.partition)
}

#[test]
fn a_zombie_that_reopens_is_refused_and_the_run_that_it_fences_recovers() {
    let (server, consumer, job) = scene(
        "zombie",
        "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)",
        "state_topic = \"zombie\"",
    );
    job.sync().ok();
    let (id, _) = only_job(&consumer, "zombie");
    let mut running = job.start("sync", &[]);
    let mut insert = |key: u32| {
        let before = job.status()["position"].clone();
        server.run(&format!("INSERT INTO zombie.t VALUES ({key})"));
        running.wait_until("a commit", |_| job.status()["position"] != before);
    };
    insert(2);

    let kafka = kafka(Broker::shared(), json!({"state_topic": "zombie"}));
    assert_eq!(block_on(kafka.sink().open(&run(id, 1))).unwrap_err().kind(), ErrorKind::Stopped);
    // This is as far as one gets that looked just before the newer run's epoch was committed.
    drop(producer(&consumer, &format!("plimsoll-{id:016x}"), "60000"));
    insert(3);
    running.wait_until("its recovery", |running| running.said().matches("resuming after").count() > 1);
    running.signal(Signal::TERM);
    drop(running.wait());
    job.sync().ok();
    Fold::of(&consumer.read("plimsoll.zombie.t")).assert_equals(server, "zombie");
}

#[test]
fn the_last_batch_is_found_behind_another_jobs_open_transaction() {
    let (server, consumer, job) = scene(
        "behind",
        "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)",
        "state_topic = \"behind\"",
    );
    job.sync().ok();
    let (id, partition) = only_job(&consumer, "behind");
    let kafka = kafka(Broker::shared(), json!({"state_topic": "behind"}));
    let earlier = block_on(kafka.view(id)).unwrap().batch.unwrap();
    let watcher: BaseConsumer =
        consumer.config.clone().set("isolation.level", "read_committed").create().unwrap();
    let stable_end = || watcher.fetch_watermarks("plimsoll.behind.t", 0, TIMEOUT).unwrap().1;
    let (end, mut running) = (stable_end(), job.start("sync", &[]));
    running.wait_until("its start", |running| running.said().contains("resuming after"));

    let other = producer(&consumer, "other", "600000");
    other.begin_transaction().unwrap();
    other.send(BaseRecord::to("behind").partition(partition).key("0/head").payload("{}")).unwrap();
    other.flush(TIMEOUT).unwrap();
    server.run("INSERT INTO behind.t VALUES (2)");
    running.wait_until("a commit", |_| stable_end() > end);
    drop(running);
    assert_eq!(block_on(kafka.view(id)).unwrap().batch, Some(earlier), "the later batch is hidden");

    let opening = std::thread::spawn(move || block_on(kafka.sink().open(&run(id, 99))));
    // Time for a sink that does not wait to give the wrong answer.
    std::thread::sleep(Duration::from_secs(5));
    other.abort_transaction(TIMEOUT).unwrap();
    assert_eq!(opening.join().unwrap().unwrap().unwrap().number, earlier.number + 1);
}

#[test]
fn a_batch_that_outlasts_its_transaction_stops_the_job_and_shows_nothing() {
    let (server, consumer, job) = slow_scene("slow", "transaction_timeout_seconds = 2");
    job.sync().fails(1, &["more than the 2 s", "transaction_timeout_seconds"]);
    assert_eq!(Fold::of(&consumer.read("plimsoll.slow.t")).rows("slow.t"), []);
    job.edit("seconds = 2", "seconds = 901");
    let checked = job.run("check", &[]);
    assert!(checked.code == Some(1) && checked.stdout.contains("transaction.max.timeout.ms"), "{checked:?}");
    job.edit("seconds = 901", "seconds = 60");
    job.edit("rows_per_second = 150", "");
    job.sync().ok();
    Fold::of(&consumer.read("plimsoll.slow.t")).assert_equals(server, "slow");
}

#[test]
fn a_slow_batch_gets_a_longer_timeout_that_outlives_the_process_and_then_goes() {
    let (server, consumer, job) = slow_scene("patient", "state_topic = \"patient\"");
    job.edit("tables =", "retry_seconds = 0\ntables =");
    job.sync().fails(75, &["more than the 20 s", "the next try gets 80 s"]);
    let mut running = job.start("sync", &[]);
    running.wait_until("the short timeout", |running| running.said().contains("transactions get 20 s"));
    let before = job.status()["position"].clone();
    server.run("INSERT INTO patient.t VALUES (-1, 'late')");
    running.wait_until("a commit", |_| job.status()["position"] != before);
    assert!(!running.said().contains("trying again"), "{}", running.said());
    running.signal(Signal::TERM);
    drop(running.wait());
    Fold::of(&consumer.read("plimsoll.patient.t")).assert_equals(server, "patient");
    let mut records = consumer.read("patient");
    records.retain(|record| record.key.as_ref().is_some_and(|key| key.starts_with("timeout/")));
    assert_eq!(
        Vec::from_iter(records.iter().map(|record| record.value["seconds"].as_u64())),
        [Some(80), None]
    );
}
