//! `plimsoll verify`, and its repair.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use plimsoll_tests::support::{both, create, kill, purge, tables_with, wait_for_state};
use plimsoll_tests::{Changelog, Job, RedisServer, Server};
use rustix::process::Signal;
use serde_json::{Value, json};

/// Each difference as its kind, table, key and columns, sorted.
#[track_caller]
pub fn differences(job: &Job, args: &[&str]) -> Vec<String> {
    let ended = job.run("verify", &[&["--json"], args].concat());
    let lines = ended.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let mut found = Vec::from_iter(
        lines.map(|line| json!([line["kind"], line["table"], line["key"], line["columns"]]).to_string()),
    );
    assert_eq!(
        ended.code,
        Some(if found.is_empty() || args.contains(&"--repair") { 0 } else { 3 }),
        "{ended:#?}"
    );
    found.sort();
    found
}

#[test]
fn it_is_silent_ten_times_for_each_sink_under_writes_and_changes_of_shape() {
    let server = Server::shared();
    create(server, "busy", 600);
    server.run("USE busy; CREATE TABLE w (word VARCHAR(9) PRIMARY KEY, n INT); INSERT INTO w SELECT CONCAT('é', id), n FROM t");
    // Redis has no snapshot, so there `verify` must pause the job between its pipelined batches.
    let redis = RedisServer::start(&[]);
    let cached = Job::mirror(&server.url(), "busy", 40);
    cached.edit("[snapshot]", &format!("[sink]\nkind = \"redis\"\nurl = \"{}\"\n[snapshot]", redis.url()));
    let [first, second] = both(server, "busy", 40);
    let jobs = [first, second, cached];
    let done = &AtomicBool::new(false);
    let mut running = jobs.each_ref().map(|job| job.start("sync", &[]));
    running.iter_mut().zip(&jobs).for_each(|(running, job)| wait_for_state(running, job, "following"));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut writer = server.connect();
            for step in (0..100_000u32).take_while(|_| !done.load(Relaxed)) {
                let id = step * 7 % 600 + 1;
                let other = step * 13 % 600 + 1;
                writer.run(&format!(
                    "USE busy; BEGIN; UPDATE t SET n = n + 1 WHERE id = {id}; UPDATE t SET id = -id WHERE id IN ({other}, -{other}); \
                     DELETE FROM w WHERE word = 'é{id}'; REPLACE INTO w VALUES ('É{other}', {step}); COMMIT"
                ));
                if step % 300 == 100 {
                    writer.run("ALTER TABLE t ADD extra INT DEFAULT 7 FIRST; ALTER TABLE t DROP extra");
                }
                std::thread::sleep(std::time::Duration::from_millis(3));
            }
        });
        let rounds = std::panic::catch_unwind(|| {
            for job in jobs.iter().cycle().take(30) {
                let ended = job.run("verify", &[]);
                assert!(ended.stderr.contains("compared 2 tables: no differences"), "{ended:#?}");
                assert_eq!(ended.ok(), "");
            }
        });
        done.store(true, Relaxed);
        rounds.unwrap();
    });
}

#[test]
fn it_finds_and_repairs_exactly_what_was_changed_behind_the_jobs_back() {
    let server = Server::shared();
    create(server, "hidden", 50);
    server.run(
        "USE hidden; CREATE TABLE w (word VARCHAR(9) PRIMARY KEY, n INT); INSERT INTO w VALUES ('a', 1), ('b', 2); \
         CREATE TABLE bag (n INT); INSERT INTO bag VALUES (1), (1), (2); CREATE TABLE calm LIKE t; INSERT INTO calm SELECT * FROM t",
    );
    let [[running_log, running_mirror], [stopped_log, stopped_mirror]] =
        [(); 2].map(|()| both(server, "hidden", 7));
    let jobs = [&running_log, &running_mirror, &stopped_log, &stopped_mirror];
    jobs.iter().for_each(|job| drop(job.sync().ok()));
    let mut running = [&running_log, &running_mirror].map(|job| job.start("sync", &[]));
    running.iter_mut().zip(jobs).for_each(|(running, job)| wait_for_state(running, job, "following"));
    // The stopped jobs have yet to stream the logged changes, which are no differences.
    server.run(
        "USE hidden; UPDATE t SET n = 0 WHERE id IN (3, 40); INSERT INTO t VALUES (60, 0, ''); ALTER TABLE bag ADD m INT DEFAULT 5; \
         SET sql_log_bin = 0; UPDATE t SET n = -1, note = 'x' WHERE id = 3; DELETE FROM t WHERE id IN (50, 60); \
         INSERT INTO t VALUES (-5, 0, ''); UPDATE w SET word = 'A' WHERE word = 'a'; UPDATE bag SET n = 2 WHERE n = 1 LIMIT 1",
    );
    let wanted = [
        r#"["different","hidden.t",[3],["n","note"]]"#,
        r#"["missing","hidden.bag",[],[]]"#,
        r#"["missing","hidden.t",[-5],[]]"#,
        r#"["missing","hidden.w",["A"],[]]"#,
        r#"["stray","hidden.bag",[],[]]"#,
        r#"["stray","hidden.t",[50],[]]"#,
        r#"["stray","hidden.t",[60],[]]"#,
        r#"["stray","hidden.w",["a"],[]]"#,
    ];
    let text = stopped_log.run("verify", &["hidden.t"]).stdout;
    assert!(
        text.contains(r#"different  hidden.t:[3]  n is -1 in the source and 0 in the sink; note is "x" in"#),
        "{text}"
    );
    assert_eq!(differences(&stopped_log, &["hidden.calm"]), [""; 0]);
    for job in jobs {
        assert_eq!(differences(job, &[]), wanted);
        assert_eq!(differences(job, &["--repair"]), wanted);
        assert_eq!(differences(job, &[]), [""; 0]);
    }
    for running in running {
        running.signal(Signal::TERM);
        running.wait().ok();
    }
    jobs.iter().for_each(|job| job.assert_equals(server, "hidden"));
    for log in [running_log.changelog(), stopped_log.changelog()] {
        let counts = ["read", "insert", "update", "delete", "truncate"].map(|op| log.ops.get(op).copied());
        assert_eq!(counts, [Some(105), Some(1 + 3), Some(2 + 1), Some(4), None]);
    }
    stopped_log.run("verify", &["hidden.absent"]).fails(2, &["no table named hidden.absent"]);
}

#[test]
fn a_repair_is_the_gentle_way_back_from_a_purge_also_through_a_crash() {
    let server = Server::start(&[]);
    create(&server, "shop", 300);
    server.run("USE shop; CREATE TABLE shaped LIKE t; INSERT INTO shaped SELECT * FROM t LIMIT 2; CREATE TABLE gone LIKE t");
    let jobs = both(&server, "shop", 10);
    jobs.iter().for_each(|job| drop(job.sync().ok()));
    server.run(
        "USE shop; UPDATE t SET n = 0 WHERE id IN (1, 299); DELETE FROM t WHERE id = 2; ALTER TABLE shaped DROP n; \
         DROP TABLE gone; CREATE TABLE fresh LIKE t; INSERT INTO fresh VALUES (1, 1, '')",
    );
    purge(&server);
    for job in &jobs {
        job.sync().fails(1, &["plimsoll resync", "--repair"]);
        assert_eq!(differences(job, &[]).len(), 3);
        job.edit("[snapshot]", "[snapshot]\nrows_per_second = 100");
        let mut repairing = job.start("verify", &["--repair"]);
        repairing.wait_until("the repair is under way", |_| {
            job.status()["tables"].to_string().contains("repairing")
        });
        kill(repairing);
        job.edit("rows_per_second = 100", "");
        server.run("UPDATE shop.t SET note = CONCAT(note, '!') WHERE id = 150");
        job.sync().ok();
        job.assert_equals(&server, "shop");
        server.run("SET sql_log_bin = 0; UPDATE shop.t SET note = 'row 150' WHERE id = 150");
    }
    assert_eq!(tables_with(&jobs[0], "truncate"), [""; 0]);
    assert_eq!(tables_with(&jobs[0], "read").iter().filter(|table| *table == "shop.t").count(), 300);
}

#[test]
fn what_the_sink_cannot_vouch_for_is_named_and_is_no_difference() {
    let server = Server::shared();
    create(server, "inherited", 5);
    let job = Job::jsonl(&server.url(), "inherited", 2);
    job.edit("tables =", "start = \"now\"\ntables =");
    job.run("verify", &[]).fails(1, &["holds nothing yet"]);
    job.sync().ok();
    let ended = job.run("verify", &["--repair"]);
    assert!(
        ended.stdout.is_empty() && ended.stderr.contains("inherited.t is not compared, since the sink lacks"),
        "{ended:#?}"
    );
    ended.fails(1, &["1 table could not be compared"]);
    job.run("resync", &["inherited.t"]).ok();
    job.sync().ok();
    assert_eq!(differences(&job, &[]), [""; 0]);
    assert_eq!(Changelog::fold(&job.output(), |_, _| {}).ops["read"], 5);
}
