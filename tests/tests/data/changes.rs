//! Inserts, updates, deletes and key changes, as the changelog shows them.

use plimsoll_tests::round_trip::{database, omits_generated_columns};
use plimsoll_tests::{Job, Server};

/// Syncs after each step, and returns how many rows were read, inserted, updated and deleted.
fn follow(name: &str, steps: &[&str]) -> [usize; 4] {
    let server = Server::shared();
    let mut connection = database(name);
    let job = Job::jsonl(&server.url(), name, 3);
    for step in steps {
        connection.run(step);
        job.sync().ok();
        job.changelog().assert_equals(server, name);
    }
    let ops = job.changelog().ops;
    ["read", "insert", "update", "delete"].map(|op| ops.get(op).copied().unwrap_or(0))
}

#[test]
fn a_copy_is_followed_by_its_changes() {
    let steps = [
        "CREATE DATABASE uncaptured; CREATE TABLE uncaptured.t (id INT PRIMARY KEY); \
         CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(9)); CREATE TABLE vacant (id INT PRIMARY KEY); \
         INSERT INTO t (id) VALUES (1), (2), (3), (4), (5), (6), (7)",
        r#"UPDATE t SET s = id WHERE id % 3 = 0; DELETE FROM t WHERE id > 6; INSERT INTO t VALUES (100, 'q"\\\n\t😀');
           INSERT INTO uncaptured.t VALUES (1); FLUSH BINARY LOGS; INSERT INTO vacant VALUES (1)"#,
        "DO 0",
    ];
    assert_eq!(follow("plain", &steps), [7, 2, 2, 1]);
}

#[test]
fn a_key_changed_through_a_unique_index_leaves_no_row_behind() {
    let steps = [
        "CREATE TABLE t (id INT PRIMARY KEY, email VARCHAR(9) NOT NULL UNIQUE, seat INT UNIQUE); \
         INSERT INTO t VALUES (1, 'a', 10), (2, 'b', 20), (3, 'c', 30), (4, 'd', 40)",
        "UPDATE t SET id = 9 WHERE email = 'a'; INSERT INTO t VALUES (7, 'b', 21) ON DUPLICATE KEY UPDATE id = 7; \
         REPLACE INTO t VALUES (8, 'c', 40); UPDATE t SET id = id + 1 ORDER BY id DESC; \
         BEGIN; UPDATE t SET seat = NULL WHERE id = 10; UPDATE t SET seat = 10 WHERE id = 8; \
         UPDATE t SET seat = 20 WHERE id = 10; COMMIT",
    ];
    assert_eq!(follow("rekeyed", &steps), [4, 6, 3, 7]);
}

#[test]
fn a_change_of_case_is_a_change_of_key() {
    let steps = [
        "CREATE TABLE t (k VARCHAR(9) PRIMARY KEY); INSERT INTO t VALUES ('a'), ('B'), ('é'), ('Z'), ('_'), ('ñ')",
        "UPDATE t SET k = UPPER(k)",
    ];
    assert_eq!(follow("recased", &steps), [6, 3, 0, 3]);
}

#[test]
fn every_kind_of_statement_logs_virtual_columns_and_documents_whole() {
    // MySQL 5.7 logs a VIRTUAL document wrongly, so there such a table is refused.
    let storage = if Server::shared().is_mysql_5() { "STORED" } else { "VIRTUAL" };
    let steps = [
        &*r#"CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(9), j JSON, short_v VARCHAR(20) AS (UPPER(s)) VIRTUAL,
             long_v TEXT AS (REPEAT(s, 300)) VIRTUAL, part JSON AS (JSON_EXTRACT(j, '$.a')) STORAGE);
           INSERT INTO t (id, s, j) SELECT i, CONCAT('s', i), '{"a": "a long value", "b": 1}'
           FROM (SELECT 1 i UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5 UNION SELECT 6 UNION SELECT 7) c"#
            .replace("STORAGE", storage),
        "UPDATE t SET s = 'plain' WHERE id = 1; UPDATE t SET j = JSON_SET(j, '$.a', 'x') WHERE id IN (1, 2); \
         INSERT INTO t (id) VALUES (3) ON DUPLICATE KEY UPDATE s = 'again'; REPLACE INTO t (id, s) VALUES (4, 'anew'); \
         UPDATE t JOIN t u ON u.id = t.id + 1 SET t.s = u.s WHERE t.id = 5; DELETE FROM t WHERE id = 6; \
         DELETE t FROM t JOIN (SELECT 7 id) gone USING (id)",
    ];
    if omits_generated_columns() {
        return assert_repaired(steps);
    }
    assert_eq!(follow("statements", &steps)[0], 7);
}

fn assert_repaired([create, change]: [&str; 2]) {
    let server = Server::shared();
    let mut connection = database("statements");
    let job = Job::jsonl(&server.url(), "statements", 3);
    connection.run(create);
    job.sync().ok();
    connection.run(change);
    job.sync().ok();
    job.changelog().assert_equals(server, "statements");
}

#[test]
fn a_row_may_span_several_packets() {
    let steps = [
        "CREATE TABLE t (id INT PRIMARY KEY, b LONGTEXT, v INT); \
         INSERT INTO t VALUES (1, REPEAT('0123456', 2400000), 0), (2, 'small', 0)",
        "UPDATE t SET b = 'cut' WHERE id = 1",
    ];
    assert_eq!(follow("large", &steps), [2, 0, 1, 0]);
}
