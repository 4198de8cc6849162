//! The contract on a few seeds, and the most telling cases through the `plimsoll` command, on one server.

mod clusters;
mod indexes;
mod repair;
mod rereads;
mod stored;
mod strangers;
#[path = "../support/mod.rs"]
mod support;
mod wide;

use plimsoll_tests::{Removals, check_cascades};
use support::{assert_follows, assert_merged, count, job, job_between, route, run, server, subject};

#[test]
fn it_keeps_the_contract() {
    subject::check("alone", "{table}", 2);
}

#[test]
fn it_keeps_the_contract_in_a_merged_table() {
    subject::check("merged", "all_rows", 1);
}

#[test]
fn rows_trade_unique_values_and_follow_ddl() {
    run("CREATE DATABASE shop; USE shop; \
         CREATE TABLE t (code VARCHAR(9) PRIMARY KEY, seat VARCHAR(20), size ENUM('s','m'), weight FLOAT, at TIMESTAMP NULL, \
            born DATE, UNIQUE (seat(3))); \
         INSERT INTO t VALUES ('a', 'one!', 'no such', 16777217, '2024-03-31 01:30:00', '0000-00-00'), \
            ('b', 'two\\\\''', 'm', 0.1, 0, '2023-02-31'); \
         CREATE TABLE bag (word VARCHAR(9)); INSERT INTO bag VALUES ('A'), ('a'), ('a'), ('a ')");
    let job = job("shop");
    assert_follows(&job, "shop");
    run(
        "USE shop; BEGIN; UPDATE t SET seat = NULL WHERE code = 'a'; UPDATE t SET seat = 'ONE?', code = 'B' WHERE code = 'b'; \
         UPDATE t SET seat = 'TWO' WHERE code = 'a'; COMMIT; DELETE FROM bag WHERE HEX(word) = '61' LIMIT 1; \
         ALTER TABLE t ADD tier VARCHAR(9) NOT NULL DEFAULT 'basic' FIRST, ADD note TEXT NOT NULL, DROP born; \
         INSERT INTO t (code) VALUES ('c'); ALTER TABLE bag MODIFY word VARBINARY(9)",
    );
    assert_follows(&job, "shop");
    assert_eq!(server().keys("shop_copy", "t"), [["code"]]);
    assert!(
        server()
            .connect()
            .try_run("INSERT INTO shop_copy.t (code, seat, note) VALUES ('d', 'one', '')")
            .is_err()
    );
}

#[test]
fn shards_are_altered_and_emptied_one_at_a_time() {
    run(
        "CREATE DATABASE shards; USE shards; CREATE TABLE a (id INT PRIMARY KEY, n INT NOT NULL UNIQUE, old INT); \
         CREATE TABLE b LIKE a; INSERT INTO a VALUES (1, 1, 1), (2, 2, 2); INSERT INTO b VALUES (1, 1, 3)",
    );
    let job = job_between(server(), server(), "shards.*", &route("shards.*", "whole.t"));
    for step in [
        "DO 0",
        "ALTER TABLE a ADD tier INT NOT NULL DEFAULT 7, CHANGE old new BIGINT; INSERT INTO b VALUES (2, 2, 4); \
         INSERT INTO a VALUES (3, 3, 1e10, 8)",
        "ALTER TABLE b ADD tier INT NOT NULL DEFAULT 7, CHANGE old new BIGINT; TRUNCATE a",
    ] {
        run(&format!("USE shards; {step}"));
        job.sync().ok();
        assert_merged(("whole", "t"), &[("", "shards", "a"), ("", "shards", "b")]);
    }
}

#[test]
fn it_leaves_alone_what_is_not_its_own() {
    run("CREATE DATABASE own; CREATE TABLE own.t (id INT PRIMARY KEY); \
         CREATE DATABASE own_copy; CREATE TABLE own_copy.t (x INT); INSERT INTO own_copy.t VALUES (1)");
    job("own").sync().fails(1, &["own_copy.t", "no job put there", "existing"]);
    job_between(server(), server(), "own.*", "existing = 'replace'")
        .sync()
        .fails(2, &["would capture", "own.t"]);
    assert_eq!(count("own_copy.t WHERE x = 1"), 1);
}

#[test]
fn removed_tables_stay_until_they_are_dropped() {
    let rows = |table: &str| match server().tables("removed_copy").iter().any(|own| own == table) {
        true => server().rows("removed_copy", table),
        false => Vec::new(),
    };
    let delete = |table: &str| run(&format!("DROP TABLE removed_copy.{table}"));
    Removals { server: server(), database: "removed", job: &job("removed"), rows: &rows, delete: &delete }
        .check();
    assert_eq!(server().tables("removed_copy"), ["back", "early", "t"]);
}

#[test]
fn cascades_arrive() {
    check_cascades(server(), "cascading", &job("cascading"), &|table| server().rows("cascading_copy", table));
}
