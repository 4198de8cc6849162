//! The forms that are promised to cause no new copy, as people and their tools write them.

use plimsoll_tests::{Changelog, Job, Server};

use crate::support::{both, catch_up, field, mysql_version, reads, reasons, stop, tables_with};

const ROWS: usize = 240;
const TABLE: &str = "CREATE TABLE t (a TINYINT UNSIGNED, id INT PRIMARY KEY, step INT, b VARCHAR(9), e ENUM('x','y'), \
    s SET('p','q'), born DATE, seen DATETIME) ENGINE = InnoDB";

const EVERYWHERE: [&str; 58] = [
    "ALTER TABLE t ADD COLUMN c1 INT",
    "alter table `t` add `c2` varchar(20) not null default 'it''s' after `id`",
    "ALTER TABLE t ADD c3 BIGINT UNSIGNED NOT NULL FIRST, ADD c4 DECIMAL(8,2) NOT NULL DEFAULT 1.5",
    "ALTER TABLE t ADD (c5 BOOLEAN DEFAULT TRUE NOT NULL, c6 TEXT NOT NULL, c7 JSON, c8 BLOB)",
    "ALTER TABLE t ADD c9 DATETIME(6) DEFAULT '2020-01-02 03:04:05.5', ADD d1 DATE NOT NULL DEFAULT '2020-01-02'",
    "ALTER TABLE t ADD d2 TIMESTAMP NULL DEFAULT NULL ON UPDATE CURRENT_TIMESTAMP, ADD d3 TIME NOT NULL",
    "ALTER TABLE t ADD d4 TIMESTAMP NOT NULL DEFAULT '2020-01-02 03:04:05', ADD d5 YEAR NOT NULL",
    "ALTER TABLE t ADD d6 ENUM('é','b') NOT NULL, ADD d7 SET('a','b') DEFAULT 'b,a', ADD d8 BIT(3) DEFAULT b'101'",
    "ALTER TABLE t ADD d9 CHAR(4) CHARACTER SET latin1 DEFAULT 'é', ADD f1 BINARY(3) DEFAULT 0x61, ADD f2 FLOAT DEFAULT 0.1",
    "ALTER TABLE t ADD f3 VARCHAR(9) COLLATE utf8mb4_bin NOT NULL DEFAULT '日本' COMMENT 'x', ADD f4 DOUBLE DEFAULT -1e-3",
    "ALTER TABLE t ADD f5 DATE DEFAULT '20200102', ADD f6 DATETIME DEFAULT 20200102030405, ADD f7 INT DEFAULT 1e3",
    "ALTER TABLE t ADD f8 ENUM('ja','nej','kanske så') NOT NULL DEFAULT 'kanske så', ADD f9 DECIMAL(5,2) DEFAULT '-0.5'",
    "ALTER TABLE t DROP COLUMN c3",
    "ALTER TABLE t DROP c6, DROP c7, DROP `c8`, ALGORITHM = INPLACE, LOCK = NONE",
    "ALTER TABLE t CHANGE b name VARCHAR(9)",
    "ALTER TABLE t CHANGE COLUMN c1 c5 INT, CHANGE COLUMN c5 c1 TINYINT(1) NOT NULL DEFAULT 1",
    "ALTER TABLE t MODIFY name VARCHAR(9) FIRST",
    "ALTER TABLE t MODIFY COLUMN born DATE AFTER name, MODIFY c4 DECIMAL(8,2) NOT NULL AFTER born",
    "ALTER TABLE t MODIFY a SMALLINT UNSIGNED",
    "ALTER TABLE t MODIFY a INTEGER",
    "ALTER TABLE t CHANGE a a BIGINT(20) NULL DEFAULT NULL",
    "ALTER TABLE t MODIFY id BIGINT NOT NULL",
    "ALTER TABLE t MODIFY name VARCHAR(30)",
    "ALTER TABLE t MODIFY name VARCHAR(300) CHARACTER SET utf8mb4, MODIFY c2 VARCHAR(255) NULL",
    "ALTER TABLE t MODIFY e ENUM('x','y','z'), MODIFY s SET('p','q','r')",
    "ALTER TABLE t MODIFY d6 ENUM('é', 'b', 'ü?') NOT NULL DEFAULT 'b'",
    "ALTER TABLE t MODIFY step INT NOT NULL",
    "ALTER TABLE t ADD INDEX by_a (a), ADD KEY (name(5), born DESC) USING BTREE",
    "CREATE UNIQUE INDEX once ON t (id, a)",
    "ALTER TABLE t ADD CONSTRAINT twice UNIQUE (a, id), RENAME INDEX by_a TO on_a",
    "DROP INDEX once ON t",
    "ALTER TABLE t DROP KEY on_a, DROP INDEX twice, DROP INDEX name",
    "ALTER TABLE t ADD FULLTEXT words (c2)",
    "ALTER TABLE t DROP INDEX words",
    "ALTER TABLE t COMMENT = 'DROP COLUMN a; RENAME TO u'",
    "ALTER TABLE t MODIFY step INT COMMENT 'the step', ALTER COLUMN a SET DEFAULT 3, ALTER c2 DROP DEFAULT",
    "ALTER TABLE t ENGINE = InnoDB",
    "ALTER TABLE t FORCE, ALGORITHM = COPY",
    "OPTIMIZE TABLE t",
    "ALTER TABLE t ROW_FORMAT = DYNAMIC AUTO_INCREMENT = 5, DEFAULT CHARSET = latin1",
    "/*!40000 ALTER TABLE `t` DISABLE KEYS */",
    "/* release 12 */ ALTER -- a\n TABLE # b\n kept . t /*!50100 ADD g1 CHAR(2) DEFAULT 'é' */ /*!99999 , DROP a */",
    "SET sql_mode = CONCAT(@@sql_mode, ',ANSI_QUOTES'); ALTER TABLE \"t\" ADD \"g 2\" INT, MODIFY \"c5\" BIGINT",
    "SET sql_mode = 'ANSI_QUOTES'; ALTER TABLE \"kept\".\"t\" CHANGE \"g 2\" \"g\"\"3\" INT FIRST, DROP \"seen\"",
    "ALTER TABLE t DROP c9, DROP f6, DROP born, DROP d1, DROP f5",
    "SET sql_mode = 'ANSI_QUOTES'; ALTER TABLE \"t\" MODIFY \"f7\" BIGINT, MODIFY \"c2\" VARCHAR(500) CHARSET utf8mb4",
    "SET sql_mode = ''; ALTER TABLE t ADD k1 TEXT DEFAULT '', ADD k2 BLOB DEFAULT '', ADD k3 TEXT NOT NULL DEFAULT ''",
    "SET time_zone = '+05:30'; ALTER TABLE t ADD n1 DATETIME(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3), ADD n2 DATETIME DEFAULT NOW()",
    "ALTER TABLE t ADD n3 TIMESTAMP(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6), ALGORITHM = COPY",
    "SET time_zone = SYSTEM; ALTER TABLE t ADD n4 DATETIME DEFAULT LOCALTIME, ADD n5 TIMESTAMP NULL DEFAULT CURRENT_TIMESTAMP",
    "ALTER TABLE t DROP n1, DROP n2, DROP n3, DROP n4, DROP d9, DROP g1, DROP k1, DROP k3",
    "ALTER TABLE t ADD u1 VARCHAR(9) CHARSET utf8mb3 DEFAULT '日本', ADD u2 TEXT CHARSET utf8mb3, ADD u3 CHAR(2) CHARSET utf8mb3",
    r"ALTER TABLE t ADD u4 ENUM('App\\User','b') CHARSET utf8mb3 NOT NULL DEFAULT 'App\\User', DROP d6, DROP f8",
    r"ALTER TABLE t MODIFY u1 VARCHAR(9) CHARSET utf8mb4, MODIFY u4 ENUM('App\\User','b','App\\Post') CHARSET utf8mb3",
    "ALTER TABLE t CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_unicode_ci",
    r"ALTER TABLE t ADD u5 ENUM('a\\b','c') CHARSET latin1 DEFAULT 'a\\b'",
    "ALTER TABLE t ADD k4 YEAR DEFAULT 69, ADD k5 YEAR DEFAULT 70, ADD k6 INT DEFAULT -0",
    "SET NAMES latin1; ALTER TABLE t ADD g4 VARCHAR(9) CHARSET utf8mb4 DEFAULT 'é'",
];
const FROM_MYSQL_8: [&str; 5] = [
    "ALTER TABLE t RENAME COLUMN d3 TO hour, RENAME COLUMN id TO number, ALGORITHM = INPLACE",
    "ALTER TABLE t ADD h1 INT NOT NULL DEFAULT 7 INVISIBLE AFTER a, ADD h2 TEXT DEFAULT ('none')",
    "ALTER TABLE t ADD h3 JSON NOT NULL DEFAULT (JSON_ARRAY()), ADD INDEX ((a + 1))",
    "ALTER TABLE t ALTER h1 SET VISIBLE, ALTER INDEX functional_index INVISIBLE",
    "ALTER TABLE t RENAME COLUMN number TO id",
];
const ON_MARIADB: [&str; 8] = [
    "ALTER TABLE .t ADD kept.t.q1 INT, CHANGE t.u1 t.q2 VARCHAR(9) CHARSET utf8mb4, DROP t.u3",
    "ALTER TABLE t MODIFY u2 MEDIUMTEXT COMPRESSED CHARSET utf8mb4, ADD q3 VARBINARY(255) COMPRESSED DEFAULT 'q'",
    "SET sql_mode = 'MSSQL,STRICT_ALL_TABLES'; ALTER TABLE [kept].[t] ADD [m 1] INT DEFAULT 1",
    "ALTER ONLINE TABLE IF EXISTS t NOWAIT RENAME COLUMN d3 TO hour, ADD COLUMN IF NOT EXISTS a INT",
    "ALTER TABLE t ADD h1 INT NOT NULL DEFAULT 7 INVISIBLE AFTER a, ADD h2 TEXT DEFAULT 'none', DROP IF EXISTS gone",
    "ALTER TABLE t ADD h3 JSON NOT NULL DEFAULT '[]', ADD h4 UUID, ADD h5 DATE DEFAULT DATE '2020-01-02'",
    "SET STATEMENT max_statement_time = 60 FOR ALTER TABLE t ADD INDEX IF NOT EXISTS by_a (a)",
    "CREATE OR REPLACE INDEX by_a ON t (a, step)",
];

#[test]
fn the_promised_forms_cause_no_new_copy_live_far_behind_or_mid_copy() {
    let server = Server::shared();
    let rows: Vec<_> =
        (1..=ROWS).map(|id| format!("(200, {id}, 0, 'b', 'y', 'q', '2001-02-03', NOW())")).collect();
    server.run(&format!("CREATE DATABASE kept; USE kept; {TABLE}; INSERT INTO t VALUES {}", rows.join(", ")));
    let [behind, mirror] = both(server, "kept");
    let [live, copying] = [100, 2].map(|chunk_rows| Job::jsonl(&server.url(), "kept", chunk_rows));
    live.sync().ok();
    copying.edit("[snapshot]", "[snapshot]\nrows_per_second = 1");
    let mut running = [&live, &copying].map(|job| job.start("sync", &[]));
    running[1].wait_until("a part is copied", |_| reads(&copying) > 0);

    let later = match mysql_version(server) {
        0 => &ON_MARIADB[..],
        5 => &[],
        _ => &FROM_MYSQL_8,
    };
    let mut shapes = Vec::new();
    for (step, sql) in EVERYWHERE.iter().chain(later).enumerate() {
        server.run(&format!("USE kept; {sql}"));
        let columns = server.connect().query::<mysql_async::Row>("SHOW COLUMNS FROM kept.t");
        shapes.push(Vec::from_iter(columns.iter().map(|row| [field(row, "Field"), field(row, "Type")])));
        server.run(&format!("UPDATE kept.t SET step = {step} + 1 LIMIT 1"));
    }
    running[1].wait_until("the last step, mid-copy", |_| {
        String::from_utf8_lossy(&copying.output()).contains(&format!("\"step\":{},", shapes.len()))
    });
    let mut log: String = running.map(stop).concat();
    assert!(reads(&copying) < ROWS, "the copy was to be under way throughout");
    copying.edit("rows_per_second = 1", "");

    log.extend([&behind, &mirror, &live, &copying].map(|job| catch_up(job, server, "kept")));
    assert_eq!(reasons(&log), [].into());
    [&copying, &mirror].iter().for_each(|job| assert_eq!(job.run("verify", &[]).ok(), ""));
    for job in [&behind, &live, &copying] {
        let mut seen = 0;
        let log = Changelog::fold(&job.output(), |log, line| {
            let Some(step) = line["after"]["step"].as_u64().filter(|_| line["op"] == "update") else {
                return;
            };
            let columns = log.schemas["kept.t"]["columns"].as_array().unwrap().iter();
            let shape: Vec<_> =
                columns.map(|column| ["name", "type"].map(|key| column[key].as_str().unwrap())).collect();
            assert_eq!(shape, shapes[step as usize - 1], "after step {step}");
            seen += 1;
        });
        assert!(seen == shapes.len() || std::ptr::eq(job, &copying));
        assert_eq!((log.ops["read"], log.ops.get("truncate")), (ROWS, None));
    }
}

#[test]
fn partitions_are_added_and_rearranged_in_place() {
    let server = Server::shared();
    server.run(
        "CREATE DATABASE parted; USE parted; \
         CREATE TABLE r (id INT PRIMARY KEY, n INT) PARTITION BY RANGE (id) (PARTITION a VALUES LESS THAN (10)); \
         CREATE TABLE l (id INT PRIMARY KEY, n INT) PARTITION BY LIST (id) (PARTITION a VALUES IN (1, 2)); \
         CREATE TABLE h (id INT PRIMARY KEY, n INT) PARTITION BY HASH (id) PARTITIONS 2; \
         INSERT INTO r VALUES (1, 1), (2, 2); INSERT INTO l SELECT * FROM r; INSERT INTO h SELECT * FROM r",
    );
    let jobs = both(server, "parted");
    let batch = jobs[0].changelog().batch;
    server.run(
        "USE parted; ALTER TABLE r ADD PARTITION (PARTITION b VALUES LESS THAN (20), PARTITION z VALUES LESS THAN MAXVALUE); \
         ALTER TABLE l ADD PARTITION (PARTITION b VALUES IN (15)); ALTER TABLE h ADD PARTITION PARTITIONS 2; \
         INSERT INTO r VALUES (15, 0), (25, 0); INSERT INTO l VALUES (15, 0); INSERT INTO h VALUES (15, 0); \
         ALTER TABLE r REORGANIZE PARTITION z INTO (PARTITION c VALUES LESS THAN (30), PARTITION z VALUES LESS THAN MAXVALUE); \
         ALTER TABLE h COALESCE PARTITION 1; ALTER TABLE h REMOVE PARTITIONING; \
         UPDATE r SET n = 9; UPDATE l SET n = 9; UPDATE h SET n = 9",
    );
    jobs.iter().for_each(|job| assert_eq!(reasons(&catch_up(job, server, "parted")), [].into()));
    assert_eq!(tables_with(&jobs[0], &["truncate", "read"], batch), [].into());
}
