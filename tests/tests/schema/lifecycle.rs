//! Tables that are made, emptied, renamed and dropped, and the swaps that end an online schema change.

use plimsoll_tests::{Job, Server};

use crate::support::{both, catch_up, reasons, stop, tables_with};

/// Runs each step past a live job and past two that are far behind, and checks which tables have rows read for it.
fn assert_follows(server: &Server, database: &str, steps: &[(&str, &[&str])]) {
    let jobs = both(server, database);
    let live = Job::jsonl(&server.url(), database, 100);
    let mut running = live.start("sync", &[]);
    running.wait_until("it follows", |running| running.said().contains("following the binlog"));
    for (sql, read) in steps {
        let batch = jobs[0].changelog().batch;
        server.run(&format!("USE {database}; {sql}"));
        jobs.iter().for_each(|job| drop(catch_up(job, server, database)));
        let wanted = read.iter().map(|table| format!("{database}.{table}")).collect();
        assert_eq!(tables_with(&jobs[0], &["read"], batch), wanted, "{sql}");
    }
    stop(running);
    catch_up(&live, server, database);
}

fn create(server: &Server, database: &str) {
    server.run(&format!(
        "CREATE DATABASE {database}; CREATE TABLE {database}.t (id INT PRIMARY KEY, v INT); \
         INSERT INTO {database}.t VALUES (1, 1), (2, 2)"
    ));
}

#[test]
fn tables_come_and_go_under_any_name() {
    let server = Server::shared();
    create(server, "life");
    server.run("CREATE DATABASE beyond; CREATE TABLE beyond.x (w CHAR(2), k INT PRIMARY KEY); INSERT INTO beyond.x VALUES ('x', 1)");
    let exchange = "CREATE TABLE beyond.p (id INT PRIMARY KEY, v INT) PARTITION BY HASH (id); \
        INSERT INTO beyond.p VALUES (8, 8); ALTER TABLE beyond.p EXCHANGE PARTITION p0 WITH TABLE t";
    let steps: [(_, &[_]); 7] = [
        (
            "CREATE TABLE IF NOT EXISTS t LIKE beyond.x; CREATE TABLE `a.é` LIKE beyond.x; INSERT INTO `a.é` VALUES ('a', 1); \
             CREATE TABLE twice (PRIMARY KEY (id)) AS SELECT id, v * 2 AS w FROM t",
            &["a.é", "twice"],
        ),
        ("TRUNCATE t; INSERT INTO t VALUES (3, 3); DROP TABLE IF EXISTS `a.é`, beyond.none", &[]),
        (
            "RENAME TABLE twice TO beyond.twice, beyond.x TO x; UPDATE beyond.twice SET w = 0; UPDATE x SET w = 'y'",
            &["x"],
        ),
        ("RENAME TABLE t TO spare, x TO t, spare TO x; UPDATE t SET w = 'z'", &["t", "x"]),
        ("ALTER TABLE t ADD n INT, RENAME TO beyond.t; ALTER TABLE x RENAME t; UPDATE t SET v = 4", &["t"]),
        (exchange, &[]),
        (
            "UPDATE t SET v = 5; DROP DATABASE life; CREATE DATABASE life; \
             CREATE TABLE life.t (name CHAR(2) PRIMARY KEY); INSERT INTO life.t VALUES ('n')",
            &["t"],
        ),
    ];
    assert_follows(server, "life", &steps);
}

#[test]
fn the_swap_that_ends_an_online_schema_change_delivers_only_differences() {
    let server = Server::shared();
    create(server, "online");
    server.run("CREATE TABLE online.calm LIKE online.t; INSERT INTO online.calm VALUES (1, 1)");
    let gh_ost = "create /* gh-ost */ table `online`.`_t_gho` like `online`.`t`; \
        alter /* gh-ost */ table `online`.`_t_gho` add w int default 8 after id; \
        insert /* gh-ost online.t */ ignore into `_t_gho` (id, v) (select id, v from t lock in share mode); \
        create /* gh-ost */ table `online`.`_t_del` (id int auto_increment primary key) comment='ghost-cut-over-sentry'; \
        lock /* gh-ost */ tables t write, `_t_del` write; drop /* gh-ost */ table if exists `online`.`_t_del`; unlock tables; \
        rename /* gh-ost */ table `online`.`t` to `online`.`_t_del`, `online`.`_t_gho` to `online`.`t`; \
        INSERT INTO t VALUES (3, 9, 3); DROP TABLE _t_del";
    let two_steps = "CREATE TABLE _t_gho LIKE t; INSERT INTO _t_gho SELECT * FROM t WHERE id > 1; \
        RENAME TABLE t TO _t_del; RENAME TABLE _t_gho TO t; DROP TABLE _t_del";
    let percona = "CREATE TABLE `online`.`_t_new` LIKE t; ALTER TABLE `online`.`_t_new` MODIFY v CHAR(3); \
        CREATE TRIGGER `pt_osc_online_t_ins` AFTER INSERT ON `online`.`t` FOR EACH ROW \
        REPLACE INTO `online`.`_t_new` VALUES (NEW.id, NEW.w, NEW.v); INSERT INTO t VALUES (4, 4, 4); \
        INSERT LOW_PRIORITY IGNORE INTO `online`.`_t_new` SELECT * FROM t LOCK IN SHARE MODE /*pt-online-schema-change 1 copy table*/; \
        ANALYZE TABLE `online`.`_t_new` /* pt-online-schema-change */; \
        RENAME TABLE `online`.`t` TO `online`.`_t_old`, `online`.`_t_new` TO `online`.`t`; \
        DROP TABLE IF EXISTS `online`.`_t_old`; DROP TRIGGER IF EXISTS `online`.`pt_osc_online_t_ins`; UPDATE t SET v = 'x'";
    let behind = Job::jsonl(&server.url(), "online", 100);
    behind.sync().ok();
    let batch = behind.changelog().batch;
    assert_follows(server, "online", &[(gh_ost, &[]), (percona, &[])]);
    server.run(&format!("USE online; {two_steps}"));
    let reasons = Vec::from_iter(reasons(&catch_up(&behind, server, "online")));
    let reason = "RENAME TABLE gives another table its name, in: \
        rename table `online`.`t` to `online`.`_t_del`, `online`.`_t_gho` to `online`.`t`";
    assert_eq!(reasons, [("online.t".into(), reason.into())]);
    assert_eq!(tables_with(&behind, &["truncate", "drop", "read"], batch), [].into());

    // A table that only has such a name is pointed out, and can be asked for.
    server.run("CREATE TABLE online._prices_old LIKE online.t");
    let checked = behind.run("check", &[]);
    let said = format!("{}{}", checked.stdout, checked.stderr);
    assert!(said.contains("add \"online._prices_old\" to `tables`"), "{said}");
    behind.edit("\"online.*\"", "\"online.*\", \"online._prices_old\"");
    catch_up(&behind, server, "online");
}

#[test]
fn a_dropped_database_has_no_table_read_again() {
    let server = Server::shared();
    create(server, "brief");
    let job = Job::jsonl(&server.url(), "brief", 100);
    job.edit("tables =", "on_schema_change = \"stop\"\ntables =");
    job.sync().ok();
    server.run("DROP DATABASE brief");
    job.sync().ok();
    assert_eq!(tables_with(&job, &["drop"], 0), ["brief.t".to_owned()].into());
}

#[test]
fn names_that_differ_in_case_are_two_tables_by_default() {
    let server = Server::shared();
    create(server, "cased");
    create(server, "CASED");
    server.run("CREATE TABLE cased.T LIKE cased.t; INSERT INTO cased.T VALUES (7, 7)");
    let sql = "ALTER TABLE T ADD w INT DEFAULT 1; TRUNCATE t; UPDATE T SET v = 0; ALTER TABLE CASED.t DROP v; DROP DATABASE CASED";
    assert_follows(server, "cased", &[(sql, &[])]);
}

#[test]
fn names_that_differ_in_case_are_one_table_where_the_server_folds_them() {
    let server = Server::start(&["--lower-case-table-names=1"]);
    create(&server, "Folded");
    let steps: [(_, &[_]); 4] = [
        (
            "ALTER TABLE FOLDED.T ADD W INT DEFAULT 1; UPDATE `T` SET v = 0; CREATE TABLE `Été` AS SELECT * FROM T",
            &["été"],
        ),
        (
            "USE FOLDED; ALTER TABLE `ÉTÉ` DROP w; ALTER TABLE t RENAME TO T; TRUNCATE TABLE T; DELETE FROM `éTé` LIMIT 1",
            &[],
        ),
        ("DROP TABLE T; RENAME TABLE `ÉTÉ` TO Folded.U", &["u"]),
        ("DROP DATABASE FOLDED; CREATE DATABASE Folded", &[]),
    ];
    assert_follows(&server, "folded", &steps);
}
