//! What users do to the sink's tables, and what the sink has stored.

use plimsoll_tests::{Job, Server};

use crate::support::SERVER;

/// A job that copies a new database to the schema of its name, and what runs statements in that database.
pub fn job(database: &str) -> (Job, impl Fn(&str)) {
    Server::shared().run(&format!("CREATE DATABASE {database} CHARSET utf8mb4"));
    let job = Job::new(&format!(
        "state_dir = 'state'\n[source]\nurl = '{}'\ntables = ['{database}.*']\n[sink]\nkind = 'postgres'\nurl = '{}'\n",
        Server::shared().url(),
        SERVER.url(),
    ));
    (job, move |sql: &str| {
        Server::shared().run(&format!("USE {database}; SET sql_mode = '', time_zone = '+00:00'; {sql}"))
    })
}

#[track_caller]
pub fn assert_verified(job: &Job) {
    job.sync().ok();
    assert_eq!(job.run("verify", &[]).ok(), "");
}

#[test]
fn a_view_and_an_index_outlast_a_new_copy() {
    let (job, run) = job("viewed");
    run("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 1), (2, 2)");
    job.sync().ok();
    SERVER.run("CREATE VIEW viewed.total AS SELECT sum(n) FROM viewed.t; CREATE INDEX by_n ON viewed.t (n)");
    run("SET sql_log_bin = 0; INSERT INTO t VALUES (3, 3)");
    job.run("resync", &["viewed.t"]).ok();
    assert_verified(&job);
    assert_eq!(SERVER.run("SELECT *, 'viewed.by_n'::regclass FROM viewed.total"), "6|viewed.by_n");

    run("ALTER TABLE t MODIFY n BIGINT");
    job.sync().fails(1, &["drop the view"]);
    SERVER.run("DROP VIEW viewed.total");
    assert_verified(&job);
}

#[test]
fn a_column_that_would_round_and_a_row_that_is_gone_stop_the_job() {
    let (job, run) = job("tampered");
    run("CREATE TABLE t (id INT PRIMARY KEY, n DECIMAL(5,2)); INSERT INTO t VALUES (1, 1), (2, 2)");
    job.sync().ok();
    SERVER.run("ALTER TABLE tampered.t ALTER n TYPE numeric(5,1)");
    run("INSERT INTO t VALUES (3, 0.25)");
    job.follow_remedy(&["numeric(5,1), and not numeric(5,2)"], "resync");
    assert_verified(&job);

    SERVER.run("DELETE FROM tampered.t WHERE id = 1");
    run("UPDATE t SET n = n + 1");
    job.sync().fails(1, &["lacks a row of tampered.t", "--repair"]);
    job.run("verify", &["--repair"]).ok();
    assert_eq!(SERVER.run("SELECT n FROM tampered.t ORDER BY id"), "2.00\n3.00\n1.25");
}

#[test]
fn changes_to_rows_that_a_statement_has_written_are_taken_until_the_repair() {
    let (job, run) = job("statements");
    run("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 1), (2, 2)");
    job.sync().ok();
    run("SET binlog_format = STATEMENT; INSERT INTO t VALUES (3, 3); DELETE FROM t WHERE id = 1; \
         SET binlog_format = ROW; UPDATE t SET n = 7; INSERT INTO t VALUES (1, 9)");
    assert_verified(&job);
    assert_eq!(SERVER.run("SELECT * FROM statements.t ORDER BY id"), "1|9\n2|7\n3|7");
}

#[test]
fn a_foreign_key_of_a_user_stops_the_job_before_it_deletes_rows() {
    let (job, run) = job("referred");
    run("CREATE TABLE t (id INT PRIMARY KEY, n INT); CREATE TABLE child (id INT PRIMARY KEY); \
         INSERT INTO t VALUES (1, 1); INSERT INTO child VALUES (1)");
    job.sync().ok();
    SERVER.run("ALTER TABLE referred.child ADD CONSTRAINT own FOREIGN KEY (id) REFERENCES referred.t ON DELETE CASCADE");
    run("UPDATE t SET n = 2");
    job.sync().fails(1, &["the foreign key own of referred.child", "drop that key"]);
    SERVER.run("ALTER TABLE referred.child DROP CONSTRAINT own");
    assert_verified(&job);
}

#[test]
fn a_job_that_takes_a_table_over_keeps_its_views() {
    let (first, run) = job("taken");
    run("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)");
    first.sync().ok();
    SERVER.run("CREATE VIEW taken.total AS SELECT sum(id) FROM taken.t");
    run("INSERT INTO t VALUES (2)");
    let second =
        Job::new(&(std::fs::read_to_string(first.path("job.toml")).unwrap() + "existing = 'replace'"));
    assert_verified(&second);
    assert_eq!(SERVER.run("TABLE taken.total"), "3");
}

#[test]
fn shards_with_no_key_and_no_common_type_lose_the_right_rows() {
    let (job, run) = job("mixed");
    job.edit("[sink]", "[[sink.route]]\nfrom = 'mixed.*'\nto = 'mixed.both'\n[sink]");
    run("CREATE TABLE a (n FLOAT); INSERT INTO a VALUES (1.5), (1.5), (2)");
    job.sync().ok();
    run("CREATE TABLE b (n DATE); INSERT INTO b VALUES ('2024-01-01'); DELETE FROM a WHERE n = 2");
    assert_verified(&job);
    run("DELETE FROM a LIMIT 1; INSERT INTO a VALUES (3)");
    assert_verified(&job);
    run("DELETE FROM a WHERE n = 3");
    assert_verified(&job);
    assert_eq!(SERVER.run("SELECT n FROM mixed.both ORDER BY _origin"), "1.5\n2024-01-01");
}

#[test]
fn records_of_format_1_are_read_and_later_ones_refused() {
    let (job, run) = job("recorded");
    run("CREATE TABLE t (id INT PRIMARY KEY, note TEXT); INSERT INTO t VALUES (1, 'a')");
    job.sync().ok();
    let own = "WHERE shown_in = '\"recorded\".\"t\"'";
    let record = include_str!("../fixtures/record-1.json").trim();
    SERVER.run(&format!(
        "UPDATE plimsoll.tables SET record = replace('{record}', '255', record::json ->> 'job') {own}"
    ));
    run("INSERT INTO t VALUES (2, 'b')");
    assert_verified(&job);
    SERVER.run(&format!("UPDATE plimsoll.tables SET format = 2 {own}"));
    job.sync().fails(1, &["has format 2"]);
}

#[test]
fn a_target_is_adopted_once_it_fits() {
    let (job, run) = job("unfit");
    run("CREATE TABLE t (id INT PRIMARY KEY, n BIGINT); INSERT INTO t VALUES (1, 1e10)");
    SERVER.run("CREATE SCHEMA unfit; CREATE TABLE unfit.t (id int PRIMARY KEY, n int); INSERT INTO unfit.t VALUES (2, 2)");
    job.edit("[sink]\n", "[sink]\nexisting = 'adopt'\n");
    job.run("verify", &["--repair"])
        .fails(1, &["cannot be adopted", "is integer, and not bigint", "correct that"]);
    SERVER.run("ALTER TABLE unfit.t ALTER n TYPE bigint");
    job.run("verify", &["--repair"]).ok();
    assert_eq!(SERVER.run("TABLE unfit.t"), "1|10000000000");
}

#[test]
fn a_merged_table_that_has_lost_a_column_is_filled_again() {
    let (job, run) = job("emptied");
    job.edit("[sink]", "[[sink.route]]\nfrom = 'emptied.*'\nto = 'emptied.both'\n[sink]");
    run("CREATE TABLE a (id INT PRIMARY KEY, n INT); INSERT INTO a VALUES (1, 7)");
    job.sync().ok();
    SERVER.run("ALTER TABLE emptied.both DROP n");
    run("CREATE TABLE b LIKE a; INSERT INTO b VALUES (2, 8)");
    job.follow_remedy(&["no longer holds the rows of emptied.a"], "resync");
    assert_verified(&job);
    assert_eq!(SERVER.run("SELECT n FROM emptied.both ORDER BY id"), "7\n8");
}
