//! Tables that somebody alters or drops in the sink, where no write would fail for it.

use plimsoll_tests::Job;

use crate::support::{assert_follows, count, job, run};

const VALUES: &str = "'2020-01-01 00:00:00.123456', 'a'";

/// A job that has copied the tables `t` and `u`, of one row each.
fn copied(database: &str) -> Job {
    run(&format!(
        "CREATE DATABASE {database}; USE {database}; CREATE TABLE t (id INT PRIMARY KEY, at DATETIME(6), e ENUM('a')); \
         CREATE TABLE u LIKE t; INSERT INTO t VALUES (1, {VALUES}); INSERT INTO u SELECT * FROM t"
    ));
    let job = job(database);
    job.sync().ok();
    job
}

#[test]
fn a_running_job_stops_before_it_writes_to_a_table_that_would_change_a_value() {
    for (database, change, why) in [
        ("live_round", "MODIFY at DATETIME", "not datetime(6)"),
        ("live_label", "MODIFY e ENUM('A')", "its column e"),
        ("live_engine", "ENGINE = MyISAM", "InnoDB"),
    ] {
        let job = copied(database);
        let mut running = job.start("sync", &[]);
        for (id, harmless) in [(2, "COMMENT 'first'"), (3, "ADD KEY (at)")] {
            run(&format!(
                "ALTER TABLE {database}_copy.t {harmless}; INSERT INTO {database}.t VALUES ({id}, {VALUES})"
            ));
            running.wait_until("the insert", |_| count(&format!("{database}_copy.t")) == id);
        }
        run(&format!(
            "ALTER TABLE {database}_copy.t {change}; INSERT INTO {database}.t VALUES (4, {VALUES})"
        ));
        running.wait().fails(1, &[why, "--repair", "resync"]);
        assert_eq!(count(&format!("{database}_copy.t")), 3);
    }
}

#[test]
fn a_change_in_place_does_not_hide_a_column_that_has_rounded() {
    let job = copied("veiled");
    run("ALTER TABLE veiled_copy.t MODIFY at DATETIME; ALTER TABLE veiled.t ADD n INT");
    for _ in 0..2 {
        job.sync().fails(1, &["veiled_copy.t", "not datetime(6)", "resync"]);
    }
    job.run("resync", &["veiled.t"]).ok();
    assert_follows(&job, "veiled");
}

#[test]
fn a_column_that_is_put_back_is_repaired_as_advised() {
    let job = copied("advised");
    run(&format!(
        "ALTER TABLE advised_copy.t MODIFY at DATETIME; INSERT INTO advised.t VALUES (2, {VALUES})"
    ));
    for ended in [job.sync(), job.run("verify", &[])] {
        ended.fails(1, &["put it back as it was and then run", "--repair", "resync"]);
    }
    run("ALTER TABLE advised_copy.t MODIFY at DATETIME(6)");
    job.run("verify", &["--repair"]).ok();
    assert_follows(&job, "advised");
}

#[test]
fn lost_tables_of_a_quiet_source_are_named_and_can_be_parked_or_resynced() {
    let job = copied("quiet");
    run("DROP DATABASE quiet_copy");
    job.sync().fails(1, &["quiet_copy.t is gone", "resync"]);
    job.run("park", &["quiet.t"]).ok();
    job.sync().fails(1, &["quiet_copy.u is gone", "resync"]);
    job.run("resync", &["quiet.u"]).ok();
    job.sync().ok();
    assert_eq!(count("quiet_copy.u"), 1);
    job.run("resync", &["quiet.t"]).ok();
    assert_follows(&job, "quiet");
}
