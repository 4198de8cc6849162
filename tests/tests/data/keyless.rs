//! A table with no key is a multiset, copied in one snapshot whose position in the binlog must be exact.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use plimsoll_tests::round_trip::database;
use plimsoll_tests::{Changelog, Job, Server, wait_for};
use rand::prelude::*;
use rustix::process::Signal;

/// Ends the writers also when a check fails.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// A row that a snapshot missed, or that the stream gave it again, would stay wrong to the end.
#[test]
fn snapshots_taken_beside_writers_are_exact() {
    let server = Server::shared();
    let mut connection = database("bags");
    let rows: Vec<_> = (0..300).map(|number| format!("({}, NULL)", number % 20)).collect();
    connection
        .run(&format!("CREATE TABLE t (n INT, s TEXT, KEY (n)); INSERT INTO t VALUES {}", rows.join(", ")));
    let done = AtomicBool::new(false);
    let jobs = [(); 8].map(|()| Job::jsonl(&server.url(), "bags", 7));
    std::thread::scope(|scope| {
        let _ending = Ending(&done);
        for writer in 0..2 {
            let done = &done;
            scope.spawn(move || {
                let mut connection = server.connect();
                let mut random = SmallRng::seed_from_u64(writer);
                connection.run("USE bags; SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED");
                while !done.load(Relaxed) {
                    let n = 2 * random.random_range(0..10) + writer;
                    let changed = connection.try_run(&match random.random_range(0..3) {
                        0 => format!("INSERT INTO t VALUES ({n}, NULL), ({n}, NULL)"),
                        1 => format!("UPDATE t SET s = CONCAT(IFNULL(s, ''), 'x') WHERE n = {n} LIMIT 1"),
                        _ => format!("DELETE FROM t WHERE n = {n} LIMIT 1"),
                    });
                    assert!(
                        changed.as_ref().err().is_none_or(|error| error.to_string().contains("Deadlock"))
                    );
                    std::thread::sleep(Duration::from_millis(random.random_range(0..20)));
                }
            });
        }
        jobs.iter().for_each(|job| drop(job.sync().ok()));
    });
    for job in jobs {
        job.sync().ok();
        let log = job.changelog();
        log.assert_equals(server, "bags");
        assert!(log.ops["read"] >= 200 && log.schemas["bags.t"]["key"] == serde_json::json!([]));
    }
}

/// On MySQL each commit takes 10 ms here, so no snapshot finds the table quiet.
#[test]
fn a_table_that_is_never_quiet_is_copied() {
    let server = &Server::start(&["--loose-binlog-group-commit-sync-delay=10000"]);
    server.run(
        "CREATE DATABASE restless; USE restless; CREATE TABLE t (writer INT, n INT, KEY (writer)); \
         INSERT INTO t VALUES (0, 0), (1, 0), (2, 0), (3, 0), (9, 9), (9, 9); CREATE TABLE u (id INT PRIMARY KEY, m INT); \
         INSERT INTO u VALUES (1, 0)",
    );
    let done = &AtomicBool::new(false);
    let job = Job::jsonl(&server.url(), "restless", 2);
    std::thread::scope(|scope| {
        let _ending = Ending(done);
        for writer in 0..4 {
            scope.spawn(move || {
                let mut connection = server.connect();
                connection.run("USE restless; SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED");
                while !done.load(Relaxed) {
                    connection.run(&format!("UPDATE t SET n = n + 1 WHERE writer = {writer}"));
                }
            });
        }
        wait_for("the writers", || {
            (server.connect().query::<u64>("SELECT n FROM restless.t WHERE n > 9").len() == 4).then_some(())
        });
        // At this rate the table takes seconds to gather.
        job.edit("[snapshot]", "[snapshot]\nrows_per_second = 2");
        let mut running = job.start("sync", &["--until-caught-up"]);
        let has = |text: &str| String::from_utf8_lossy(Changelog::committed(&job.output())).contains(text);
        let mut connection = server.connect();
        running.wait_until("the other table streams", |_| {
            connection.run("UPDATE restless.u SET m = m + 1");
            has("\"before\":{\"id\"")
        });
        // MariaDB gives a snapshot's position, so there the first try succeeds.
        assert!(server.is_mariadb || !has("\"writer\":9"), "the other table has waited");
        running.wait().ok();
    });
    job.sync().ok();
    job.changelog().assert_equals(server, "restless");
}

#[test]
fn a_table_that_is_locked_holds_no_other_up() {
    let server = Server::shared();
    let mut connection = database("locked_bag");
    connection.run(
        "CREATE TABLE a (n INT); INSERT INTO a SELECT 1 FROM information_schema.character_sets LIMIT 30; \
         CREATE TABLE b (n INT); INSERT INTO b VALUES (1), (1); CREATE TABLE c (id INT PRIMARY KEY)",
    );
    let job = Job::jsonl(&server.url(), "locked_bag", 10);
    // The first table is slow enough for the second to be locked after its schema is read.
    job.edit("[snapshot]", "[snapshot]\nrows_per_second = 10");
    let mut running = job.start("sync", &[]);
    let has = |text: &str| String::from_utf8_lossy(Changelog::committed(&job.output())).contains(text);
    running.wait_until("the schemas", |_| has("locked_bag.b"));
    connection.run("LOCK TABLES b WRITE");
    let waits =
        "SELECT id FROM information_schema.processlist WHERE info LIKE 'SELECT 1 FROM `locked_bag`.`b`%'";
    wait_for("the job to meet the lock", || server.connect().query::<u64>(waits).pop());
    server.run("INSERT INTO locked_bag.c VALUES (77)");
    running.wait_until("the other table's change", |_| has(r#"{"id":77}"#));
    connection.run("UNLOCK TABLES");
    running.wait_until("the copy", |_| has(r#""table":"locked_bag.b","after""#));
    running.signal(Signal::TERM);
    running.wait().ok();
    job.changelog().assert_equals(server, "locked_bag");
}
