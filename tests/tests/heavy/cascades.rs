//! Kept rows at a size where they are written as whole files.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::Duration;

use plimsoll_tests::{Job, Server};
use rustix::process::Signal;

use crate::support::{assert_stayed_small, catch_up, jobs, scaled};

/// A server with a thousand parents in `big.p`, and `rows` children in `big.t` of the `parent` that this SQL gives.
fn family(rows: u64, parent: &str) -> Server {
    let server =
        Server::start(&["--loose-innodb-native-foreign-keys=ON", "--innodb-flush-log-at-trx-commit=0"]);
    let numbers = Vec::from_iter((0..1000).map(|n| format!("({n})")));
    server.run(&format!(
        "CREATE DATABASE aside; CREATE TABLE aside.n (n INT PRIMARY KEY); INSERT INTO aside.n VALUES {}; \
         CREATE DATABASE big; USE big; CREATE TABLE p (id INT PRIMARY KEY); INSERT INTO p SELECT n FROM aside.n; \
         CREATE TABLE t (id BIGINT PRIMARY KEY, p INT, body TEXT CHARACTER SET ascii, \
           FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE ON UPDATE CASCADE); \
         INSERT INTO t SELECT a.n * 1000 + b.n, {parent}, HEX(RANDOM_BYTES(100)) FROM aside.n a, aside.n b WHERE a.n * 1000 < {rows}; \
         INSERT INTO t VALUES (-1, 2, 'spared')",
        numbers.join(", ")
    ));
    server
}

#[test]
fn kept_rows_stay_exact_through_kills_in_a_fill_and_in_a_backlog() {
    let rows = scaled(300) * 1000;
    let server = family(rows, "b.n");
    let job = Job::jsonl(&server.url(), "big", 8192);
    let kill_often = || {
        for step in 0..20 {
            let running = job.start("sync", &[]);
            std::thread::sleep(Duration::from_millis(300 + 17 * step));
            running.signal(Signal::KILL);
            assert!(
                !running.said().contains(" again") && !running.said().contains("reading back"),
                "{}",
                running.said()
            );
            drop(running.wait());
        }
        job.sync().ok();
    };
    kill_often();
    for from in (0..rows).step_by(1000) {
        server.run(&format!(
            "USE big; UPDATE t SET p = (p + 7) % 1000, body = HEX(RANDOM_BYTES(100)) WHERE id BETWEEN {from} AND {from} + 999; \
             DELETE FROM t WHERE id BETWEEN {from} AND {from} + 99"
        ));
    }
    kill_often();
    // Each of these needs its children's very rows.
    server.run("DELETE FROM big.p WHERE id % 10 > 0");
    kill_often();
    job.assert_equals(&server, "big");
}

#[test]
fn a_cascade_over_a_million_rows() {
    let rows = scaled(1000) * 1000;
    let server = family(rows, "1");
    let jobs = jobs(&server, "big");
    let assert_follows = |what: &str| {
        for job in &jobs {
            let mut running = job.start("sync", &[]);
            catch_up(&mut running, job, &server);
            assert!(!running.said().contains(" again"), "{}", running.said());
            assert_stayed_small(running, job, what, 200);
        }
    };
    assert_follows("a copy of kept rows");
    server.run("UPDATE big.p SET id = 1000 WHERE id = 1");
    assert_follows("a cascading update");
    server.run("DELETE FROM big.p WHERE id = 1000");
    assert_follows("a cascading delete");

    jobs[1].assert_equals(&server, "big");
    for op in ["update", "delete"] {
        let lines =
            BufReader::new(File::open(jobs[0].path("changes.jsonl")).unwrap()).lines().map(Result::unwrap);
        let start = format!("{{\"op\":\"{op}\",\"table\":\"big.t\"");
        assert_eq!(lines.filter(|line| line.starts_with(&start)).count() as u64, rows, "{op}");
    }
}
