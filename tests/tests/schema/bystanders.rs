//! Statements about other things.

use plimsoll_tests::{Job, Server};

use crate::support::{catch_up, mysql_version, tables_with};

const EVERYWHERE: [&str; 16] = [
    "CREATE DEFINER = 'table'@'%' SQL SECURITY INVOKER VIEW `table` AS SELECT * FROM t; RENAME TABLE `table` TO w; DROP VIEW w",
    "CREATE OR REPLACE ALGORITHM = MERGE VIEW v AS SELECT id FROM t; UPDATE v SET id = id + 1",
    "CREATE FUNCTION f() RETURNS INT DETERMINISTIC RETURN 1; ALTER FUNCTION f COMMENT 'DROP TABLE t'; DROP FUNCTION f",
    "CREATE PROCEDURE p() BEGIN TRUNCATE TABLE t; ALTER TABLE t DROP n; END; DROP PROCEDURE IF EXISTS p",
    "CREATE EVENT e ON SCHEDULE EVERY 1 YEAR DISABLE DO DROP TABLE t; ALTER EVENT e RENAME TO t; DROP EVENT t",
    "CREATE USER t; ALTER USER t IDENTIFIED BY 'x'; RENAME USER t TO u; GRANT ALTER, DROP ON TABLE t TO u; DROP USER u",
    "ALTER DATABASE still CHARACTER SET latin1; ALTER SCHEMA COLLATE utf8mb4_bin",
    "ANALYZE TABLE t; CHECK TABLE t; CHECKSUM TABLE t; FLUSH TABLES t; FLUSH STATUS",
    "CREATE TEMPORARY TABLE t (k INT); INSERT INTO t VALUES (1); ALTER TABLE t ADD j INT; TRUNCATE t; DROP TABLE t",
    "CREATE TEMPORARY TABLE t AS SELECT 1 k; CREATE INDEX i ON t (k); ALTER TABLE t RENAME TO u",
    "USE aside; CREATE TABLE t LIKE still.t; ALTER TABLE t MODIFY n CHAR(3), CONVERT TO CHARSET latin1; REPAIR TABLE t",
    "ALTER TABLE aside.t ADD FOREIGN KEY (id) REFERENCES still.t (id), COMMENT 'RENAME TO still.t'; DROP TABLE aside.t",
    "CREATE TABLE skipped (id INT PRIMARY KEY); ALTER TABLE skipped ENGINE = MyISAM; TRUNCATE skipped; DROP TABLE skipped",
    "SET NAMES latin1; CREATE TABLE aside.`é` (id INT); ALTER TABLE aside.`é` ADD n INT; DROP TABLE aside.`é`",
    "SET NAMES sjis; CREATE TABLE aside.j (id INT); RENAME TABLE aside.j TO aside.k; DROP TABLE aside.k",
    "DROP TABLE IF EXISTS never; DROP VIEW IF EXISTS never; DROP DATABASE IF EXISTS never; DROP TRIGGER IF EXISTS t",
];
const FROM_MYSQL_8: [&str; 5] = [
    "CREATE ROLE r; CREATE USER u; GRANT r TO u; SET DEFAULT ROLE r TO u; SET PASSWORD FOR u = 'x'; DROP ROLE r; DROP USER u",
    "ANALYZE TABLE t UPDATE HISTOGRAM ON n; ANALYZE TABLE t DROP HISTOGRAM ON n",
    "CREATE TABLESPACE space ADD DATAFILE 'space.ibd'; ALTER TABLESPACE space RENAME TO t; DROP TABLESPACE t",
    "CREATE SPATIAL REFERENCE SYSTEM 99999 NAME 'n' DEFINITION 'GEOGCS[\"g\",DATUM[\"d\",SPHEROID[\"s\",6378137,298]],\
     PRIMEM[\"p\",0],UNIT[\"degree\",0.0174],AXIS[\"Lat\",NORTH],AXIS[\"Lon\",EAST]]'; DROP SPATIAL REFERENCE SYSTEM 99999",
    "CREATE UNDO TABLESPACE u ADD DATAFILE 'u.ibu'; ALTER UNDO TABLESPACE u SET INACTIVE",
];
const ON_MARIADB: [&str; 4] = [
    "CREATE ROLE r; CREATE USER u; GRANT r TO u; SET DEFAULT ROLE r FOR u; SET PASSWORD FOR u = PASSWORD('x'); DROP ROLE r",
    "CREATE SEQUENCE s NOCACHE; DO NEXTVAL(s); ALTER SEQUENCE s RESTART; DO NEXTVAL(s); DROP SEQUENCE s",
    "ANALYZE TABLE t PERSISTENT FOR ALL",
    "SET sql_mode = ORACLE; CREATE PACKAGE k AS PROCEDURE p; END; DROP PACKAGE k",
];

#[test]
fn other_statements_never_disturb_a_job() {
    let server = Server::shared();
    server.run(
        "CREATE DATABASE aside; CREATE DATABASE still; \
         CREATE TABLE still.t (id INT PRIMARY KEY, n INT); INSERT INTO still.t VALUES (1, 0)",
    );
    let job = Job::jsonl(&server.url(), "still", 100);
    job.edit("tables =", "on_schema_change = \"stop\"\nexclude = [\"still.skip*\"]\ntables =");
    job.sync().ok();
    let batch = job.changelog().batch;
    let later = match mysql_version(server) {
        0 => &ON_MARIADB[..],
        5 => &[],
        _ => &FROM_MYSQL_8,
    };
    for sql in EVERYWHERE.iter().chain(later) {
        server.run(&format!("USE still; {sql}"));
        server.run("UPDATE still.t SET n = n + 1");
    }
    let log = catch_up(&job, server, "still");
    assert!(!log.contains("WARN"), "{log}");
    assert_eq!(tables_with(&job, &["schema", "truncate", "drop", "read"], batch), [].into());
}
