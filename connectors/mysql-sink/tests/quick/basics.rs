//! MySQL's odd values and unique indexes, and a job that would capture what it writes.

use crate::support::{assert_follows, count, job, job_between, run, server};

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
fn it_does_not_replace_its_own_source() {
    run("CREATE DATABASE own; CREATE TABLE own.t (id INT PRIMARY KEY); INSERT INTO own.t VALUES (1)");
    job_between(server(), server(), "own.*", "existing = 'replace'")
        .sync()
        .fails(2, &["would capture", "own.t"]);
    assert_eq!(count("own.t"), 1);
}
