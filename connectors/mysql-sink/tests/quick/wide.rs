//! Tables near the limits on a row's size.

use crate::support::{assert_follows, assert_merged, job, job_between, route, run, server};

fn list(count: usize, item: &str) -> String {
    Vec::from_iter((0..count).map(|number| item.replace('#', &number.to_string()))).join(", ")
}

#[test]
fn virtual_columns_are_stored() {
    let columns = list(40, "f# VARCHAR(60) AS (CONCAT(word, #)) VIRTUAL");
    run(&format!(
        "CREATE DATABASE virt; CREATE TABLE virt.t (id INT PRIMARY KEY, word VARCHAR(58), {columns}, KEY (f39)) CHARSET utf8mb4; \
         INSERT INTO virt.t (id, word) VALUES (1, REPEAT('😀', 58))"
    ));
    assert_follows(&job("virt"), "virt");
}

#[test]
fn a_full_row_has_room_for_its_origin() {
    run(
        "CREATE DATABASE brim; CREATE TABLE brim.t (id INT PRIMARY KEY, body VARCHAR(16380)) CHARSET utf8mb4; \
         INSERT INTO brim.t VALUES (1, REPEAT('😀', 16380))",
    );
    job_between(server(), server(), "brim.*", &route("brim.*", "brim_all.t")).sync().ok();
    assert_merged(("brim_all", "t"), &[("", "brim", "t")]);
}

#[test]
fn a_table_that_strict_mode_refuses_is_made_without_it() {
    run(&format!(
        "CREATE DATABASE survey; SET innodb_strict_mode = OFF; CREATE TABLE survey.t (id INT PRIMARY KEY, {}) CHARSET utf8mb4; \
         INSERT INTO survey.t (id, q1) VALUES (1, 'yes')",
        list(240, "q# VARCHAR(60)")
    ));
    let job = job("survey");
    if server().connect().try_run("REVOKE SESSION_VARIABLES_ADMIN ON *.* FROM sink@'%'").is_ok() {
        let checked = job.run("check", &[]);
        assert!(
            checked.code == Some(1) && checked.stdout.contains("GRANT SESSION_VARIABLES_ADMIN"),
            "{checked:?}"
        );
        job.sync().fails(1, &["survey.t", "GRANT SESSION_VARIABLES_ADMIN ON *.*"]);
        run("GRANT SESSION_VARIABLES_ADMIN ON *.* TO sink@'%'");
    }
    job.run("check", &[]).ok();
    assert_follows(&job, "survey");
    run(
        "SET innodb_strict_mode = OFF; ALTER TABLE survey.t ADD last INT DEFAULT 1, DROP q0; UPDATE survey.t SET q2 = 'no'",
    );
    assert_follows(&job, "survey");
}
