//! A table that is read again is altered and corrected where it is.

use crate::support::{assert_merged, count, indexes, job_between, route, run, server};

#[test]
fn a_shard_that_is_read_again_stays_among_the_others() {
    run("CREATE DATABASE reshard; USE reshard; \
         CREATE TABLE a (id INT PRIMARY KEY, n VARCHAR(9), price DECIMAL(6,3), old INT, KEY (old), KEY (price)); CREATE TABLE b LIKE a; \
         INSERT INTO a VALUES (-1, 'x', 1, 1), (1, 'one', 1.005, 1), (2, '2', 2, 2); INSERT INTO b SELECT * FROM a");
    let job = job_between(server(), server(), "reshard.*", &route("reshard.*", "reshard_all.t"));
    job.sync().ok();
    for table in ["a", "b"] {
        run(&format!(
            "USE reshard; CREATE TABLE _{table}_gho (id INT UNSIGNED PRIMARY KEY, n INT, price DECIMAL(5,2), token INT NOT NULL UNIQUE, \
                KEY (price), KEY (n)); \
             INSERT INTO _{table}_gho SELECT id, n, price, id FROM {table} WHERE id > 0; \
             RENAME TABLE {table} TO _{table}_del, _{table}_gho TO {table}; DROP TABLE _{table}_del"
        ));
        job.sync().ok();
        assert_eq!(job.run("verify", &[]).ok(), "");
    }
    assert_merged(("reshard_all", "t"), &[("", "reshard", "a"), ("", "reshard", "b")]);
    assert_eq!(
        indexes("reshard_all"),
        ["t BTREE n", "t BTREE price", "t UNIQUE BTREE _origin,id", "t UNIQUE BTREE _origin,token"]
    );
}

#[test]
fn a_swap_that_adds_constant_defaults_corrects_no_row() {
    run(
        "CREATE DATABASE filled; CREATE TABLE filled.t (id INT PRIMARY KEY); INSERT INTO filled.t VALUES (1), (2)",
    );
    let job = job_between(server(), server(), "filled.*", &route("filled.*", "filled_copy.{table}"));
    job.sync().ok();
    // A correction is a delete and an insert, so it would empty the readers' own column.
    run("ALTER TABLE filled_copy.t ADD own INT; UPDATE filled_copy.t SET own = 1; USE filled; \
         CREATE TABLE _t_gho (id INT PRIMARY KEY, plain VARCHAR(9) NOT NULL DEFAULT 'e', accented VARCHAR(9) NOT NULL DEFAULT 'é'); \
         INSERT INTO _t_gho (id) SELECT id FROM t; RENAME TABLE t TO _t_del, _t_gho TO t; DROP TABLE _t_del");
    job.sync().ok();
    assert_eq!(job.run("verify", &[]).ok(), "");
    assert_eq!(count("filled_copy.t WHERE own = 1"), 2);
}
