//! The formats, retention, and topics that tables hand on.

use plimsoll_tests::{Broker, Server, check_cascades, wait_for};

use crate::support::{Audience, CANAL, Consumer, DEBEZIUM, Fold, OWN, job, scene, slow_scene};

#[test]
fn debeziums_format_moves_keys_and_has_a_truncate_record_on_request() {
    let (server, consumer, job) = scene(
        "shop",
        "CREATE TABLE t (id INT PRIMARY KEY, note TEXT); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, NULL)",
        "format = \"debezium\"\npartitions = 3\nallow_truncate = [\"shop.t\"]",
    );
    job.sync().ok();
    server.run(
        "USE shop; BEGIN; UPDATE t SET id = 4 WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (5, 'b'); COMMIT; \
         TRUNCATE t; INSERT INTO t VALUES (1, 'new')",
    );
    job.sync().ok();

    let records = consumer.read("plimsoll.shop.t");
    Fold::of(&records).assert_equals(server, "shop");
    let mut outline = Vec::from_iter(records.iter().map(|record| {
        let headers = String::from_iter(record.headers.iter().map(|(name, key)| format!(" {name}={key}")));
        format!(
            "{} {}{headers}",
            record.key.as_deref().unwrap_or("-"),
            record.value["op"].as_str().unwrap_or("tombstone")
        )
    }));
    outline.sort_by_key(|line| line.split(' ').next().map(String::from));
    let wanted = [
        "- t",
        "- t",
        "- t",
        r#"{"id":1} r"#,
        r#"{"id":1} d __debezium.newkey={"id":4}"#,
        r#"{"id":1} tombstone __debezium.newkey={"id":4}"#,
        r#"{"id":1} c"#,
        r#"{"id":2} r"#,
        r#"{"id":2} d"#,
        r#"{"id":2} tombstone"#,
        r#"{"id":3} r"#,
        r#"{"id":4} c __debezium.oldkey={"id":1}"#,
        r#"{"id":5} c"#,
    ];
    assert_eq!(outline, wanted);
}

#[test]
fn every_format_stays_exact_through_migrations_and_is_repaired() {
    let audience = Audience::new(
        "moving",
        "SET sql_mode = ''; CREATE TABLE t (id INT PRIMARY KEY, n INT, old INT, day DATE, amount DECIMAL(5,1)); \
         INSERT INTO t VALUES (1, 1, 1, '0000-00-00', 1.5), (2, NULL, NULL, '2024-02-29', NULL), (3, 3, 3, NULL, -3); \
         CREATE TABLE bag (n INT); INSERT INTO bag VALUES (1), (1), (2)",
        &[OWN, DEBEZIUM, CANAL],
    );
    // The truncate takes back rows that are not committed yet too.
    let sent = audience.run(
        "ALTER TABLE t DROP old, CHANGE n count INT; ALTER TABLE bag ADD tier INT NOT NULL DEFAULT 5; \
         INSERT INTO bag (n) VALUES (3); TRUNCATE bag; INSERT INTO bag (n) VALUES (4), (4)",
    );
    assert_eq!(sent[1..], ["3 c, 4 d, 5 u", "4 DELETE, 3 INSERT, 5 UPDATE"]);
    let sent = audience.run("ALTER TABLE t MODIFY amount DECIMAL(6,2)");
    assert_eq!(sent, ["2 schema, 2 update", "2 u", "2 UPDATE"]);

    audience.run("SET sql_log_bin = 0; UPDATE t SET count = 9 WHERE id = 2; DELETE FROM bag LIMIT 1");
    let sent = audience.sent_by(|| audience.each("verify", &["--repair"], 0));
    assert_eq!(sent, ["1 delete, 1 update", "1 d, 1 u", "1 DELETE, 1 UPDATE"]);
    audience.assert_exact();
}

#[test]
fn a_late_consumer_gets_whole_tables_from_a_hosted_broker_that_keeps_little() {
    let starting = std::thread::spawn(Server::shared);
    let broker = Broker::hosted(
        "compression.type=zstd\nlog.retention.ms=1\nlog.retention.check.interval.ms=200\nlog.initial.task.delay.ms=0",
    );
    let (server, consumer) = (starting.join().unwrap(), Consumer::new(&broker));
    server.run(
        "CREATE DATABASE late; USE late; CREATE TABLE keyed (id INT PRIMARY KEY, n INT); CREATE TABLE bag (n INT); \
         INSERT INTO keyed VALUES (1, 1), (2, 2); INSERT INTO bag VALUES (1), (1), (2)",
    );
    for format in ["plimsoll", "debezium", "canal"] {
        let job =
            job(server, &broker.url(), "late", &format!("format = \"{format}\"\nprefix = \"{format}\""));
        assert!(!job.run("check", &[]).ok().contains("retention deletes"));
        job.sync().ok();
    }
    // A topic that is there already keeps its settings. Once it has lost its records, the others' turn is past too.
    consumer.create("older.late.keyed", 1, &[]);
    let older = job(server, &broker.url(), "late", "prefix = \"older\"");
    let warning = "retention deletes old records of the topic older.late.keyed,";
    assert!(older.run("check", &[]).ok().contains(warning));
    assert!(older.sync().stderr.contains(warning));
    wait_for("retention", || (consumer.start("older.late.keyed") > 0).then_some(()));
    Fold::of(&consumer.read("plimsoll.late.")).assert_equals(server, "late");
    Fold::of(&consumer.read("debezium.late.")).assert_equals(server, "late");
    assert_eq!([consumer.read("canal.late.keyed").len(), consumer.read("canal.late.bag").len()], [2, 3]);
}

#[test]
fn a_killed_job_does_not_hold_consumers_up_for_long() {
    let (_, consumer, job) = slow_scene("killed", "");
    let mut running = job.start("sync", &[]);
    let topic = "plimsoll.killed.t";
    running.wait_until("rows in a transaction", |_| consumer.undecided(topic) > 10);
    drop(running);
    // This waits for the transaction's end, though for far less than the longest that one may take.
    assert_eq!(Fold::of(&consumer.read(topic)).rows("killed.t"), []);
}

#[test]
fn a_removed_table_has_its_topic_until_it_is_dropped() {
    let (_, consumer, job) = scene(
        "heir",
        "CREATE TABLE old (id INT PRIMARY KEY); CREATE TABLE new LIKE old; INSERT INTO old VALUES (1); INSERT INTO new VALUES (2)",
        "[[sink.route]]\nfrom = \"heir.old\"\nto = \"heir.new\"",
    );
    let counts =
        || ["heir.old", "heir.new"].map(|name| Fold::of(&consumer.read("heir.new")).rows(name).len());
    job.edit("heir.*", "heir.old");
    job.sync().ok();
    job.edit("[\"heir.old\"]", "[\"heir.new\"]");
    job.edit("from = \"heir.old\"\nto = \"heir.new\"", "from = \"heir.new\"\nto = \"heir.{table}\"");
    let checked = job.run("check", &[]);
    assert!(
        checked.code == Some(1) && checked.stdout.contains("heir.old in its job's `drop_removed`"),
        "{checked:?}"
    );
    job.sync().fails(1, &["heir.old in its job's `drop_removed`"]);
    assert_eq!(counts(), [1, 0]);
    job.edit("tables =", "drop_removed = [\"heir.old\"]\ntables =");
    job.run("check", &[]).ok();
    job.sync().ok();
    assert_eq!(counts(), [0, 1]);
}

#[test]
fn cascades_arrive_in_debeziums_format() {
    let (server, broker) = (Server::shared(), Broker::shared());
    let consumer = Consumer::new(broker);
    let rows = |table: &str| {
        Fold::of(&consumer.read(&format!("plimsoll.cascading.{table}"))).rows(&format!("cascading.{table}"))
    };
    check_cascades(server, "cascading", &job(server, &broker.url(), "cascading", DEBEZIUM), &rows);
}
