//! What a repair must not make worse.

use plimsoll_tests::support::{both, create, tables_with};
use plimsoll_tests::{Job, Server};
use serde_json::Value;

use crate::verify::differences;

#[test]
fn ddl_that_was_not_logged_is_a_difference_and_is_repaired_by_a_new_copy() {
    let server = Server::shared();
    create(server, "quiet", 5);
    server.run(
        "USE quiet; CREATE TABLE labels (id INT PRIMARY KEY, st ENUM('paid', 'void')); \
         INSERT INTO labels VALUES (1, 'paid'), (2, 'void'); CREATE TABLE wider LIKE t; INSERT INTO wider SELECT * FROM t; \
         CREATE TABLE finer (id INT PRIMARY KEY, at DATETIME); INSERT INTO finer VALUES (1, '2020-01-01'); CREATE TABLE gone LIKE t",
    );
    let jobs = both(server, "quiet", 2);
    jobs.iter().for_each(|job| drop(job.sync().ok()));
    server.run(
        "USE quiet; ALTER TABLE t ADD logged INT DEFAULT 3; SET sql_log_bin = 0; ALTER TABLE labels MODIFY st ENUM('void', 'paid'); \
         ALTER TABLE wider ADD m INT DEFAULT 7; ALTER TABLE finer MODIFY at DATETIME(3); UPDATE finer SET at = '2020-01-01 00:00:00.5'; \
         DROP TABLE gone",
    );
    let lines = |names: &[&str]| {
        Vec::from_iter(names.iter().map(|name| format!(r#"["table","quiet.{name}",null,null]"#)))
    };
    let repair = |names: &[&str]| {
        for job in &jobs {
            assert_eq!(differences(job, &["quiet.t"]), [""; 0]);
            assert_eq!(differences(job, &[]), lines(names));
            assert_eq!(differences(job, &["--repair"]), lines(names));
            assert_eq!(differences(job, &[]), [""; 0]);
            job.assert_equals(server, "quiet");
        }
    };
    repair(&["finer", "gone", "labels", "wider"]);
    server
        .run("USE quiet; SET sql_log_bin = 0; CREATE TABLE fresh LIKE t; INSERT INTO fresh SELECT * FROM t");
    repair(&["fresh"]);
    assert!(!tables_with(&jobs[0], "truncate").contains(&"quiet.t".to_owned()));
}

#[test]
fn corrections_never_clash_in_a_unique_index() {
    let server = Server::shared();
    server.run(
        "CREATE DATABASE clash; USE clash; CREATE TABLE u (id INT PRIMARY KEY, u INT UNIQUE, n INT); \
         INSERT INTO u VALUES (1, 1, 0), (2, 2, 0), (5, 5, 0), (6, 6, 0); \
         CREATE TABLE w (word VARCHAR(9) PRIMARY KEY); INSERT INTO w VALUES ('abc')",
    );
    let job = Job::jsonl(&server.url(), "clash", 2);
    job.sync().ok();
    let copied = text(&job).lines().count();
    server.run(
        "USE clash; SET sql_log_bin = 0; UPDATE u SET u = -u WHERE id < 3; UPDATE u SET u = 3 + u WHERE id < 3; \
         UPDATE u SET id = 4 WHERE id = 5; UPDATE u SET n = 1 WHERE id = 6; UPDATE w SET word = 'ABC'",
    );
    assert_eq!(differences(&job, &["--repair"]).len(), 7);
    job.assert_equals(server, "clash");
    let lines = Vec::from_iter(
        text(&job).lines().skip(copied).map(|line| serde_json::from_str::<Value>(line).unwrap()),
    );
    let ops = |table: &str| {
        let own = lines.iter().filter(|line| line["table"] == table);
        Vec::from_iter(own.map(|line| line["op"].as_str().unwrap())).join(" ")
    };
    assert_eq!(ops("clash.u"), "update delete delete delete insert insert insert");
    assert_eq!(ops("clash.w"), "delete insert");
}

#[test]
fn one_tables_trouble_does_not_cost_the_others_their_changes() {
    let server = Server::shared();
    create(server, "halted", 5);
    server.run("USE halted; CREATE TABLE other LIKE t; INSERT INTO other SELECT * FROM t");
    let [stopping, recopying] = [(); 2].map(|()| Job::jsonl(&server.url(), "halted", 2));
    stopping.edit("tables =", "on_schema_change = \"stop\"\ntables =");
    [&stopping, &recopying].iter().for_each(|job| drop(job.sync().ok()));
    server.run("USE halted; ALTER TABLE other MODIFY n VARCHAR(9); UPDATE t SET n = 0 WHERE id = 1");
    let before = stopping.output();
    stopping.run("verify", &["halted.t", "--repair"]).fails(1, &["resync", "halted.other"]);
    assert_eq!(stopping.output(), before);

    recopying.run("verify", &[]).fails(1, &["1 table could not be compared"]);
    assert_eq!(differences(&recopying, &["halted.t"]), [""; 0]);
}

fn text(job: &Job) -> String {
    String::from_utf8(job.output()).unwrap()
}
