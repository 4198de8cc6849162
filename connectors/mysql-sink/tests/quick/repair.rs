//! Repairs of wrong rows that are in the way of the source's changes.

use crate::support::{assert_follows, job, run};

/// `harm` is done to the sink, and then `change` to the source stops the job.
fn assert_is_repaired(database: &str, table: &str, harm: &str, change: &str) {
    run(&format!("CREATE DATABASE {database}; USE {database}; {table}"));
    let job = job(database);
    job.sync().ok();
    run(&format!("USE {database}_copy; {harm}; USE {database}; {change}"));
    job.sync().fails(1, &["Duplicate entry"]);
    job.run("verify", &["--repair"]).ok();
    assert_follows(&job, database);
    // The job is strict again.
    run(&format!("DELETE FROM {database}_copy.t; DELETE FROM {database}.t"));
    job.sync().fails(1, &["has drifted"]);
}

const USERS: &str = "CREATE TABLE t (id INT PRIMARY KEY, mail VARCHAR(20) UNIQUE, a INT, b TEXT, UNIQUE (a, b(2))); \
    INSERT INTO t VALUES (1, 'one', NULL, 'xx'), (2, 'two', NULL, 'xx'), (3, 'three', 3, 'xx')";

#[test]
fn strays_give_way_to_new_rows() {
    assert_is_repaired(
        "strays",
        USERS,
        "INSERT INTO t VALUES (7, 'ANN', NULL, NULL), (8, NULL, 5, 'abc'), (9, 'bob', NULL, NULL)",
        "INSERT INTO t VALUES (4, 'ann', NULL, 'xx'), (5, NULL, 5, 'ABd'); UPDATE t SET mail = 'bob' WHERE id = 3",
    );
}

#[test]
fn rows_that_hold_each_others_values_are_put_right() {
    assert_is_repaired(
        "traded",
        USERS,
        "UPDATE t SET mail = NULL WHERE id = 1; UPDATE t SET mail = 'one' WHERE id = 2; \
         UPDATE t SET mail = 'two' WHERE id = 1",
        "UPDATE t SET a = 1 WHERE id = 1",
    );
}

#[test]
fn a_stray_whose_key_differs_only_in_case_does_not_take_the_new_row_with_it() {
    assert_is_repaired(
        "cased",
        "CREATE TABLE t (word VARCHAR(9) PRIMARY KEY); INSERT INTO t VALUES ('x')",
        "INSERT INTO t VALUES ('abc')",
        "INSERT INTO t VALUES ('ABC')",
    );
}

const BAG: &str =
    "CREATE TABLE t (mail VARCHAR(20) UNIQUE, n INT); INSERT INTO t VALUES (NULL, 0), (NULL, 0)";

#[test]
fn strays_in_a_table_with_no_key_give_way_too() {
    assert_is_repaired(
        "bagged",
        BAG,
        "INSERT INTO t VALUES ('ANN', 9), ('bob', 1), ('eve', 9)",
        "INSERT INTO t VALUES ('ann', 1), ('bob', 1), ('new', 1), ('eve', 1), (NULL, 0)",
    );
}

/// Each change of shape ends a batch, so the changes around it are not netted.
#[test]
fn a_row_that_waits_for_a_stray_follows_the_source_meanwhile() {
    assert_is_repaired(
        "waited",
        BAG,
        "INSERT INTO t VALUES ('ann', 9), ('bob', 9), ('eve', 9)",
        "INSERT INTO t VALUES ('ann', 1), ('bob', 1), ('eve', 1); ALTER TABLE t ADD m INT DEFAULT 7 FIRST; \
         UPDATE t SET n = 9 WHERE mail = 'ann'; DELETE FROM t WHERE mail = 'bob'",
    );
}

#[test]
fn a_row_that_waits_for_a_stray_goes_with_a_truncate() {
    assert_is_repaired(
        "emptied",
        BAG,
        "DELETE FROM t; INSERT INTO t VALUES ('ann', 9)",
        "INSERT INTO t VALUES ('ann', 1); ALTER TABLE t ADD m INT; DELETE FROM t WHERE mail IS NULL; \
         TRUNCATE t; INSERT INTO t VALUES ('bob', 1, 1)",
    );
}
