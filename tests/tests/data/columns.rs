//! Columns that `SELECT *` or the binlog treat apart.

use plimsoll_tests::round_trip::{database, omits_generated_columns, round_trip};
use plimsoll_tests::{Job, Server};

/// For a server that omits `column`: the copy and an insert are exact, and an update has the table repaired.
fn assert_repaired(database: &str, column: &str) {
    let server = Server::shared();
    let job = Job::jsonl(&Server::shared().url(), database, 10);
    job.sync().ok();
    for (sql, is_repaired) in [("INSERT INTO # (id) VALUES (3)", false), ("UPDATE # SET id = id + 10", true)]
    {
        server.run(&sql.replace('#', &format!("{database}.t")));
        let ended = job.sync();
        let is_said = ended.stderr.contains(&format!("without its generated column {column}"));
        assert_eq!((ended.code, is_said), (Some(0), is_repaired), "{}", ended.stderr);
        job.changelog().assert_equals(server, database);
    }
}

#[test]
fn generated_and_invisible_columns_are_delivered() {
    let mut connection = database("derived");
    connection.run(
        "CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(9), unseen INT /*!80023 INVISIBLE */ /*M! INVISIBLE */, n INT, \
           v VARCHAR(20) AS (CONCAT(s, '😀')) VIRTUAL, long_v TEXT AS (REPEAT(s, 300)) VIRTUAL, \
           f FLOAT AS (n / 3) VIRTUAL, indexed INT AS (n * 2) VIRTUAL, kept INT AS (n + id) STORED, \
           KEY (indexed), FULLTEXT (s)); \
         INSERT INTO t (id, s, unseen, n) VALUES (1, 'Ab', 7, 5), (2, NULL, NULL, NULL)",
    );
    if omits_generated_columns() {
        return assert_repaired("derived", "v");
    }
    let log = round_trip(&mut connection, "derived");
    let row = &log.tables["derived.t"]["[1000001]"];
    assert_eq!([&row["unseen"], &row["indexed"], &row["kept"]], [7, 10, 1_000_006]);
}

#[test]
fn partitions_are_read_as_one_table() {
    let mut connection = database("parted");
    let rows: Vec<_> = (0..250).map(|number| format!("({})", number * 7)).collect();
    connection.run(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY) PARTITION BY HASH (id) PARTITIONS 3; INSERT INTO t VALUES {}",
        rows.join(", ")
    ));
    assert_eq!(round_trip(&mut connection, "parted").ops["read"], 250);
}

#[test]
fn a_virtual_column_that_depends_on_the_time_zone_is_refused() {
    let mut connection = database("zoned");
    connection.run(
        "CREATE TABLE t (id INT PRIMARY KEY, At TIMESTAMP NULL, twice INT AS (id * 2) VIRTUAL, \
           kept DATE AS (DATE(at)) STORED, day DATE AS (DATE(at)) VIRTUAL); \
         INSERT INTO t (id, at) VALUES (1, '2026-01-01 00:30:00')",
    );
    let job = Job::jsonl(&Server::shared().url(), "zoned", 10);
    job.sync().fails(1, &["zoned.t", "VIRTUAL column day", "STORED"]);
    connection.run("ALTER TABLE t DROP COLUMN day, ADD moment DATETIME AS (FROM_UNIXTIME(id)) VIRTUAL");
    job.sync().fails(1, &["zoned.t", "VIRTUAL column moment"]);
    let unsteady = ["TIMESTAMP AS (MAKEDATE(2026, id))", "INT AS (EXTRACT(WEEK FROM kept))"];
    let on_mariadb = ["INT AS (DATEDIFF(CURDATE(), kept))", "DOUBLE AS (RAND())", "TEXT AS (USER())"];
    for column in unsteady.iter().chain(on_mariadb.iter().filter(|_| Server::shared().is_mariadb)) {
        connection
            .run(&format!("ALTER TABLE t DROP COLUMN moment; ALTER TABLE t ADD moment {column} VIRTUAL"));
        job.sync().fails(1, &["zoned.t", "VIRTUAL column moment"]);
    }
    connection.run(
        "ALTER TABLE t DROP COLUMN moment; ALTER TABLE t ADD due DATE AS (kept + INTERVAL 2 WEEK) VIRTUAL",
    );
    job.sync().ok();
    job.changelog().assert_equals(Server::shared(), "zoned");
}

#[test]
fn a_virtual_document_or_shape_is_exact_or_on_mysql_5_7_refused() {
    for (name, column) in [("document", "JSON AS (JSON_ARRAY(id))"), ("shape", "POINT AS (POINT(id, id))")] {
        let mut connection = database(name);
        connection.run(&format!(
            "CREATE TABLE t (id INT PRIMARY KEY, made {column} VIRTUAL); INSERT INTO t (id) VALUES (1), (2)"
        ));
        if Server::shared().is_mysql_5() {
            let job = Job::jsonl(&Server::shared().url(), name, 10);
            job.sync().fails(1, &["VIRTUAL column made", "MySQL 5.7", "STORED"]);
        } else if omits_generated_columns() {
            assert_repaired(name, "made");
        } else {
            round_trip(&mut connection, name);
        }
    }
}
