//! Memory does not grow with a cascade.

use std::fs::File;
use std::io::{BufRead, BufReader};

use crate::support::{assert_stayed_small, catch_up, jobs, scaled};

#[test]
fn a_cascade_over_a_million_rows() {
    let server = plimsoll_tests::Server::start(&[
        "--loose-innodb-native-foreign-keys=ON",
        "--innodb-flush-log-at-trx-commit=0",
    ]);
    let (numbers, rows) = (Vec::from_iter((0..1000).map(|n| format!("({n})"))), scaled(1000) * 1000);
    server.run(&format!(
        "CREATE DATABASE aside; CREATE TABLE aside.n (n INT PRIMARY KEY); INSERT INTO aside.n VALUES {}; \
         CREATE DATABASE big; USE big; CREATE TABLE p (id INT PRIMARY KEY); INSERT INTO p VALUES (1), (2); \
         CREATE TABLE t (id BIGINT PRIMARY KEY, p INT, body TEXT CHARACTER SET ascii, \
           FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE ON UPDATE CASCADE); \
         INSERT INTO t SELECT a.n * 1000 + b.n, 1, HEX(RANDOM_BYTES(100)) FROM aside.n a, aside.n b WHERE a.n * 1000 < {rows}; \
         INSERT INTO t VALUES (-1, 2, 'spared')",
        numbers.join(", ")
    ));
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
    server.run("UPDATE big.p SET id = 3 WHERE id = 1");
    assert_follows("a cascading update");
    server.run("DELETE FROM big.p WHERE id = 3");
    assert_follows("a cascading delete");

    jobs[1].assert_equals(&server, "big");
    for op in ["update", "delete"] {
        let lines =
            BufReader::new(File::open(jobs[0].path("changes.jsonl")).unwrap()).lines().map(Result::unwrap);
        let start = format!("{{\"op\":\"{op}\",\"table\":\"big.t\"");
        assert_eq!(lines.filter(|line| line.starts_with(&start)).count() as u64, rows, "{op}");
    }
}
