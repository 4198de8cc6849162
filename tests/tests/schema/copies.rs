//! Statements that change values with no row event, or whose result is not certain. Each causes a re-read of its table.

use plimsoll_tests::{Job, Server};

use crate::support::{both, catch_up, mysql_version, reads, reasons, stop, tables_with};

const LAX: &str = "SET sql_mode = '';";
const RANGES: &str =
    "PARTITION BY RANGE (id) (PARTITION a VALUES LESS THAN (1), PARTITION b VALUES LESS THAN (9))";

/// A column `v` and what follows the columns, two values for it, a statement on the table `#`, and part of the reason.
type Case = (&'static str, &'static str, &'static str, &'static str);

const EVERYWHERE: [Case; 29] = [
    ("DECIMAL(8,3))", "1.255|9.999", "ALTER TABLE # MODIFY v DECIMAL(8,1)", "changes the type of v"),
    ("DECIMAL(8,1))", "1.2|9.9", "ALTER TABLE # MODIFY v DECIMAL(9,2)", "changes the type of v"),
    ("INT)", "-1|300", "@ ALTER TABLE # MODIFY v BIGINT UNSIGNED", "changes the type of v"),
    ("VARCHAR(9))", "'abcdef'|'b'", "@ ALTER TABLE # MODIFY v VARCHAR(2)", "changes the type of v"),
    ("VARCHAR(9))", "'a '|'b'", "ALTER TABLE # MODIFY v CHAR(9)", "changes the type of v"),
    ("BINARY(2))", "'a'|'bc'", "ALTER TABLE # MODIFY v BINARY(4)", "changes the type of v"),
    ("FLOAT)", "0.1|2", "ALTER TABLE # MODIFY v DOUBLE", "changes the type of v"),
    ("TIME)", "1|2", "ALTER TABLE # MODIFY v TIME(3)", "changes the type of v"),
    ("ENUM('a','b'))", "'a'|'b'", "@ ALTER TABLE # MODIFY v ENUM('a','c')", "changes the type of v"),
    ("SET('a','b'))", "'a,b'|'b'", "ALTER TABLE # MODIFY v SET('b','a')", "changes the type of v"),
    ("CHAR(2))", "'日'|'é'", "@ ALTER TABLE # CONVERT TO CHARACTER SET latin1", "character set of v"),
    (
        "CHAR(2)) CHARSET utf8",
        "'日'|'é'",
        "@ ALTER TABLE # CHARSET latin1, MODIFY v CHAR(2)",
        "character set of v",
    ),
    ("INT)", "NULL|1", "@ ALTER TABLE # MODIFY v INT NOT NULL", "makes v NOT NULL"),
    (
        "INT)",
        "0|1",
        "ALTER TABLE # MODIFY id INT AUTO_INCREMENT, AUTO_INCREMENT = 7",
        "makes id AUTO_INCREMENT",
    ),
    ("INT)", "0|1", "ALTER TABLE # ADD n INT AUTO_INCREMENT UNIQUE", "numbers the rows in n"),
    ("INT)", "0|1", "ALTER TABLE # MODIFY id INT UNSIGNED", "changes the type of id"),
    ("INT)", "0|1", "ALTER TABLE # ADD g INT AS (v + 1) VIRTUAL", "generated column g"),
    ("INT NOT NULL)", "5|4", "ALTER TABLE # DROP PRIMARY KEY, ADD PRIMARY KEY (v)", "changes the key"),
    ("INT)", "0|1", "ALTER TABLE # DROP id", "changes the key"),
    ("INT) %", "0|1", "ALTER TABLE # REBUILD PARTITION a", "may delete rows"),
    (
        "INT) %",
        "0|1",
        "ALTER TABLE # REORGANIZE PARTITION a, b INTO (PARTITION b VALUES LESS THAN (9))",
        "may delete rows",
    ),
    ("INT) %", "0|1", "ALTER TABLE # DROP PARTITION a", "removes the rows of a partition"),
    ("INT) %", "0|1", "ALTER TABLE # TRUNCATE PARTITION b", "removes the rows of a partition"),
    (
        "INT) PARTITION BY LIST (id) (PARTITION a VALUES IN (0, 1))",
        "0|1",
        "ALTER TABLE # REORGANIZE PARTITION a INTO (PARTITION a VALUES IN (0))",
        "may delete rows",
    ),
    (
        "DATETIME)",
        "'2020-02-31'|'2020-00-00'",
        "SET sql_mode = 'NO_ZERO_IN_DATE'; ALTER TABLE # MODIFY id BIGINT",
        "zeroes any invalid date in v",
    ),
    (
        "DATE)",
        "'2020-02-31'|0",
        "SET sql_mode = 'NO_ZERO_DATE'; ALTER TABLE # MODIFY id BIGINT",
        "invalid date in v",
    ),
    (
        "DATETIME)",
        "'0000-00-00 01:02:03'|0",
        "SET sql_mode = 'ALLOW_INVALID_DATES,NO_ZERO_DATE'; ALTER TABLE # MODIFY id BIGINT",
        "invalid date in v",
    ),
    (
        "DATE, UNIQUE (id))",
        "'2020-02-31'|0",
        "SET sql_mode = 'NO_ZERO_DATE'; ALTER TABLE # DROP PRIMARY KEY",
        "invalid date in v",
    ),
    (
        "INT, g VARCHAR(40) AS (v / 3) STORED)",
        "1|2",
        "SET div_precision_increment = 12; ALTER TABLE # MODIFY id BIGINT",
        "may work out g anew",
    ),
];
const ON_MYSQL: [Case; 4] = [
    (
        "DATE, s TEXT, FULLTEXT (s))",
        "'2020-02-31'|'2020-00-01'",
        "OPTIMIZE TABLE #",
        "zeroes any invalid date in v",
    ),
    ("DATE)", "'2020-02-31'|0", "@ ALTER TABLE # MODIFY id BIGINT", "zeroes any invalid date in v"),
    (
        "CHAR(4), g VARCHAR(40) AS (HEX(v)) STORED)",
        "'a'|'b'",
        "SET sql_mode = 'PAD_CHAR_TO_FULL_LENGTH'; ALTER TABLE # MODIFY id BIGINT",
        "may work out g anew",
    ),
    (
        "DATETIME(3), g DATETIME AS (v) STORED)",
        "'2020-01-02 03:04:05.9'|NULL",
        "SET sql_mode = 'STRICT_ALL_TABLES' /*!80000 ',TIME_TRUNCATE_FRACTIONAL' */; ALTER TABLE # MODIFY id BIGINT",
        "may work out g anew",
    ),
];
const FROM_MYSQL_8: [Case; 1] =
    [("INT)", "0|1", "ALTER TABLE # ADD u CHAR(36) DEFAULT (v + 1)", "not a constant")];
const ON_MARIADB: [Case; 2] = [
    ("INT)", "1|1", "ALTER IGNORE TABLE # ADD UNIQUE (v)", "with IGNORE may delete rows"),
    ("INT)", "1|1", "CREATE OR REPLACE TABLE # (k INT PRIMARY KEY)", "CREATE OR REPLACE TABLE"),
];

#[test]
fn whatever_may_change_values_has_that_table_read_again_and_says_why() {
    let server = Server::shared();
    let later = match mysql_version(server) {
        0 => ON_MARIADB.to_vec(),
        5 => ON_MYSQL.to_vec(),
        _ => [&ON_MYSQL[..], &FROM_MYSQL_8].concat(),
    };
    let cases = || {
        EVERYWHERE.iter().chain(&later).enumerate().map(|(number, case)| (format!("again.t{number}"), case))
    };
    server.run("CREATE DATABASE again; CREATE TABLE again.calm (id INT PRIMARY KEY); INSERT INTO again.calm VALUES (1)");
    for (table, (column, values, ..)) in cases() {
        server.run(&format!(
            "SET sql_mode = 'ALLOW_INVALID_DATES'; CREATE TABLE {table} (id INT PRIMARY KEY, v {}; \
             INSERT INTO {table} (id, v) VALUES (0, {})",
            column.replace('%', RANGES),
            values.replace('|', "), (1, ")
        ));
    }
    let jobs = both(server, "again");
    let batch = jobs[0].changelog().batch;
    cases().for_each(|(table, (_, _, sql, _))| server.run(&sql.replace('#', &table).replace('@', LAX)));
    server.run("UPDATE again.calm SET id = 2");
    for job in &jobs {
        let reasons = reasons(&catch_up(job, server, "again"));
        for (table, (_, _, sql, words)) in cases() {
            assert!(
                reasons.get(&table).is_some_and(|said| said.contains(words)),
                "{sql}: {:?}",
                reasons.get(&table)
            );
        }
    }
    // Only a table with another key is emptied for its readers.
    let rekeyed = cases().filter(|(_, case)| case.3 == "changes the key" || case.2.contains("OR REPLACE"));
    let emptied = tables_with(&jobs[0], &["truncate"], batch);
    assert_eq!(emptied, rekeyed.map(|(table, _)| table).collect());
}

#[test]
fn a_table_is_read_again_live_and_mid_copy_while_the_others_stream() {
    let server = Server::shared();
    let rows: Vec<_> = (1..=200).map(|id| format!("({id}, 1.255)")).collect();
    server.run(&format!(
        "CREATE DATABASE midway; USE midway; CREATE TABLE t (id INT PRIMARY KEY, v DECIMAL(8,3)); \
         CREATE TABLE calm LIKE t; INSERT INTO calm VALUES (1, 1); INSERT INTO t VALUES {}",
        rows.join(", ")
    ));
    let [live, copying] = [100, 2].map(|chunk_rows| Job::jsonl(&server.url(), "midway", chunk_rows));
    let mirror = Job::mirror(&server.url(), "midway", 100);
    [&live, &mirror].iter().for_each(|job| drop(job.sync().ok()));
    copying.edit("[snapshot]", "[snapshot]\nrows_per_second = 1");
    let jobs = [&live, &copying, &mirror];
    let mut running = jobs.map(|job| job.start("sync", &[]));
    running[1].wait_until("a part is copied", |_| reads(&copying) > 1);
    server.run("USE midway; ALTER TABLE t MODIFY v DECIMAL(8,1); UPDATE t SET v = 2 WHERE id IN (1, 200); UPDATE calm SET v = 3");
    assert!(reads(&copying) < rows.len(), "the copy was to be under way");
    for mut running in running {
        running.wait_until("it copies again", |running| !reasons(&running.said()).is_empty());
        let reasons = Vec::from_iter(reasons(&stop(running)));
        let reason = "ALTER TABLE changes the type of v, in: ALTER TABLE t MODIFY v DECIMAL(8, 1)";
        assert_eq!(reasons, [("midway.t".into(), reason.into())]);
    }
    copying.edit("rows_per_second = 1", "");
    jobs.iter().for_each(|job| drop(catch_up(job, server, "midway")));
    assert_eq!(tables_with(&live, &["truncate"], 0), [].into());
    assert_eq!(tables_with(&copying, &["truncate"], 0), ["midway.t".to_owned()].into());
}

#[test]
fn a_job_that_stops_on_changes_follows_the_harmless_ones_and_stops_at_each_other() {
    let server = Server::shared();
    server.run(
        "CREATE DATABASE wary; USE wary; CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1); \
         CREATE TABLE u LIKE t; INSERT INTO u VALUES (2, 2)",
    );
    let job = Job::jsonl(&server.url(), "wary", 100);
    job.edit("tables =", "on_schema_change = \"stop\"\ntables =");
    job.sync().ok();
    server.run("USE wary; ALTER TABLE t ADD w INT DEFAULT 4; TRUNCATE u; CREATE TABLE fresh LIKE t; INSERT INTO u VALUES (3, 3)");
    catch_up(&job, server, "wary");
    let batch = job.changelog().batch;
    server.run("USE wary; ALTER TABLE t MODIFY v CHAR(3) DEFAULT 'zyx'; UPDATE t SET w = 5; ALTER TABLE u DROP id; UPDATE u SET v = 4");
    for (table, reason) in [
        ("wary.t", "changes the type of v, in: ALTER TABLE t MODIFY v CHAR(3) DEFAULT ?"),
        ("wary.u", "changes the key, from (id) to (), in: ALTER TABLE u DROP id"),
    ] {
        job.sync().fails(1, &[table, reason, "plimsoll resync"]);
        assert!(!tables_with(&job, &["truncate", "update"], batch).contains(table));
        job.run("resync", &[table]).ok();
    }
    catch_up(&job, server, "wary");
}
