//! Tables that come, go, change shape or have no key, in both sinks.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use plimsoll_tests::support::{both, create, kill, tables_with, wait_for_state};
use plimsoll_tests::{Changelog, Job, Row, Server, assert_same_rows};
use rustix::process::Signal;

#[track_caller]
fn assert_all_catch_up(jobs: &[Job], server: &Server, database: &str) {
    for job in jobs {
        job.sync().ok();
        job.assert_equals(server, database);
    }
}

fn held(job: &Job, table: &str) -> Vec<Row> {
    match job.has_changelog() {
        true => job.changelog().tables[table].values().cloned().collect(),
        false => job.export(table),
    }
}

#[test]
fn changed_patterns_copy_only_the_added_tables_and_keep_the_removed_until_told() {
    let server = Server::shared();
    create(server, "chosen", 5);
    create(server, "unchosen", 3);
    server.run("CREATE TABLE chosen.u LIKE chosen.t; INSERT INTO chosen.u SELECT * FROM chosen.t LIMIT 2");
    for job in both(server, "chosen", 2) {
        job.edit("\"chosen.*\"", "\"chosen.t\", \"unchosen.t\"");
        job.sync().ok();
        server.run(
            "UPDATE chosen.t SET n = n + 1; UPDATE chosen.u SET n = n + 1; UPDATE unchosen.t SET n = n + 1",
        );
        job.sync().ok();
        let kept = ["chosen.t", "unchosen.t"].map(|table| (table, held(&job, table)));
        job.edit("\"chosen.t\", \"unchosen.t\"]", "\"chosen.*\"]\nexclude = [\"chosen.t\"]");
        server.run("UPDATE chosen.t SET n = n + 1; UPDATE unchosen.t SET n = n + 1");
        for verb in ["status", "resync", "status"] {
            job.run(verb, &[]).ok();
            job.sync().ok();
            kept.iter().for_each(|(table, rows)| assert_same_rows(table, &held(&job, table), rows));
        }
        assert_eq!(job.status()["removed"], serde_json::json!(["chosen.t", "unchosen.t"]));
        job.run("verify", &[]).ok();

        job.edit("exclude = [\"chosen.t\"]", "drop_removed = [\"*.t\"]");
        job.sync().ok();
        job.assert_equals(server, "chosen");
        assert_eq!(job.status()["copied_rows"], 5 + 3 + 2 + 2 + 5);
        job.run("export", &["unchosen.t"]).fails(2, &[]);
        if job.has_changelog() {
            assert_eq!(tables_with(&job, "drop"), ["unchosen.t"]);
            assert_eq!(tables_with(&job, "truncate"), ["chosen.t", "chosen.u"]);
        }
    }
}

#[test]
fn new_tables_are_picked_up_by_a_running_job_and_by_a_stopped_one() {
    let server = Server::shared();
    create(server, "growing_1", 5);
    let jobs = both(server, "growing_?", 2);
    let mut running = jobs.each_ref().map(|job| job.start("sync", &[]));
    running.iter_mut().zip(&jobs).for_each(|(running, job)| wait_for_state(running, job, "following"));
    server.run("USE growing_1; CREATE TABLE u LIKE t; INSERT INTO u SELECT * FROM t; CREATE TABLE bag AS SELECT n % 2 n FROM t");
    for (mut running, job) in running.into_iter().zip(&jobs) {
        running.wait_until("three live tables", |_| {
            let status = job.status();
            status["state"] == "following" && status["tables"].as_array().unwrap().len() == 3
        });
        running.signal(Signal::TERM);
        running.wait().ok();
    }
    assert_all_catch_up(&jobs, server, "growing_1");
    server.run("DROP DATABASE growing_1");
    create(server, "growing_2", 7);
    assert_all_catch_up(&jobs, server, "growing_2");
}

#[test]
fn the_sinks_follow_ddl_in_place_and_by_reading_again() {
    let server = Server::shared();
    server.run(
        "CREATE DATABASE shaped; USE shaped; \
         CREATE TABLE t (a INT UNSIGNED, id INT PRIMARY KEY, b VARCHAR(9), c INT); \
         INSERT INTO t VALUES (1, 1, 'x', 1), (1, 2, 'x', 2), (2, 3, NULL, 3), (4000000000, 4, 'y', 4); \
         CREATE TABLE bag AS SELECT a, 7 id, b, c FROM t; INSERT INTO bag SELECT * FROM bag",
    );
    let jobs = both(server, "shaped", 2);
    assert_all_catch_up(&jobs, server, "shaped");
    let run = |sql: &str| {
        ["t", "bag"].iter().for_each(|table| server.run(&format!("USE shaped; {}", sql.replace('#', table))));
        assert_all_catch_up(&jobs, server, "shaped");
    };
    // Rows are written in each shape, so the mirror holds several at once. Without `c`, rows of `bag` become equal.
    run("ALTER TABLE # ADD d VARBINARY(4) DEFAULT 'é' FIRST, ADD e INT; UPDATE # SET e = 5 WHERE c = 3; \
         ALTER TABLE # DROP c; INSERT INTO # (id, a) VALUES (5, 5); DELETE FROM # WHERE a = 1 LIMIT 1");
    run("ALTER TABLE # MODIFY a BIGINT; UPDATE # SET a = -a WHERE a > 4 LIMIT 1");
    run("ALTER TABLE # CHANGE b name VARCHAR(30) AFTER e; ALTER TABLE # ADD f DOUBLE NOT NULL DEFAULT 0.5; \
         DELETE FROM # WHERE a = 1 LIMIT 1");
    assert_eq!(jobs[0].changelog().ops["read"], 4 + 8);
    run("ALTER TABLE # MODIFY f DECIMAL(9, 3); UPDATE # SET f = 2 LIMIT 1");
    assert!(tables_with(&jobs[0], "truncate").is_empty());
    run("ALTER TABLE # DROP d; TRUNCATE #; INSERT INTO # (id) VALUES (1); ALTER TABLE # ADD g INT DEFAULT 3");
    run("DROP TABLE #; CREATE TABLE # (k CHAR(2) PRIMARY KEY); INSERT INTO # VALUES ('k')");
    run("ALTER TABLE # DROP PRIMARY KEY; INSERT INTO # VALUES ('k')");
}

#[test]
fn a_job_that_stops_on_ddl_names_the_command_that_goes_on() {
    let server = Server::shared();
    create(server, "cautious", 5);
    let job = Job::mirror(&server.url(), "cautious", 2);
    job.edit("tables =", "on_schema_change = \"stop\"\ntables =");
    job.sync().ok();
    let old = server.rows("cautious", "t");
    server.run("ALTER TABLE cautious.t MODIFY n DECIMAL(9, 2); UPDATE cautious.t SET n = 0");
    let command = format!("plimsoll resync {} cautious.t", job.path("job.toml").display());
    job.sync().fails(1, &["on_schema_change", &command]);
    assert_eq!(job.status()["next"], command);
    assert_same_rows("the old rows", &job.export("cautious.t"), &old);
    job.run("resync", &["cautious.t"]).ok();
    assert_all_catch_up(&[job], server, "cautious");
}

#[test]
fn a_keyless_table_is_exact_through_crashes() {
    let server = Server::shared();
    create(server, "bagged", 1500);
    server.run(
        "USE bagged; CREATE TABLE bag AS SELECT id % 50 a, 0 v, REPEAT('x', 1000) pad FROM t; DROP TABLE t",
    );
    let jobs = both(server, "bagged", 100);
    jobs.iter().for_each(|job| job.edit("[snapshot]", "[snapshot]\nrows_per_second = 200"));
    let mut running = jobs.each_ref().map(|job| job.start("sync", &[]));
    running[0].wait_until("rows wait for their commit", |_| {
        let output = jobs[0].output();
        output.len() > Changelog::committed(&output).len() + 100_000
    });
    running.into_iter().for_each(kill);
    assert!([0, 1500].contains(&jobs[1].export("bagged.bag").len()));
    jobs.iter().for_each(|job| job.edit("rows_per_second = 200", ""));
    assert_all_catch_up(&jobs, server, "bagged");

    // Each transaction keeps the number of rows, and the sum of `v` at 0.
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _ending = plimsoll_tests::workload::Ending(&done);
        scope.spawn(|| {
            let mut connection = server.connect();
            for a in (0..50).cycle().take_while(|_| !done.load(Relaxed)) {
                connection.run(&format!(
                    "USE bagged; BEGIN; UPDATE bag SET v = v + 1 WHERE a = {a} LIMIT 3; INSERT INTO bag VALUES ({a}, 0, ''); \
                     UPDATE bag SET v = v - 1 WHERE a = {a} ORDER BY v DESC LIMIT 3; \
                     DELETE FROM bag WHERE a = {a} AND v = 0 LIMIT 1; COMMIT"
                ));
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
        });
        for job in jobs.iter().cycle().take(6) {
            let before = job.status()["position"].clone();
            let mut running = job.start("sync", &[]);
            running.wait_until("more commits", |_| job.status()["position"] != before);
            kill(running);
            if !job.has_changelog() {
                let rows = job.export("bagged.bag");
                assert_eq!((rows.len(), rows.iter().map(|row| row["v"].as_i64().unwrap()).sum()), (1500, 0));
            }
        }
    });
    assert_all_catch_up(&jobs, server, "bagged");
    assert_eq!(jobs[0].changelog().ops["read"], 1500);
}
