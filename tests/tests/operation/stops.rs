//! What stops a job before the event, and what does not disturb it.

use std::fs;
use std::os::unix::fs::FileExt;

use plimsoll_tests::support::{assert_catches_up, copied, create, wait_for_line, wait_for_state};
use plimsoll_tests::{Job, Server, assert_same_rows};
use rustix::process::Signal;

/// In each case the job learns that a table needs a new copy, and then stops before it can read a row of that.
#[test]
fn consumers_keep_their_rows_where_a_new_copy_cannot_begin() {
    let server = Server::shared();

    let unreadable = "ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (n), ADD s VARCHAR(9) CHARSET cp1250; \
        SET sql_log_bin = 0; UPDATE t SET s = _cp1250 x'81'";
    for (database, event, is_resynced, words) in [
        ("kept_engine", "ALTER TABLE t ENGINE = MyISAM", false, "InnoDB"),
        ("kept_value", unreadable, false, "column s"),
        ("kept_resync", "ALTER TABLE t ENGINE = MyISAM", true, "InnoDB"),
    ] {
        let job = copied(server, database);
        let table = format!("{database}.t");
        let rows = server.rows(database, "t");
        server.run(&format!("USE {database}; {event}"));
        if is_resynced {
            job.run("resync", &[&table]).ok();
        }
        for _ in 0..2 {
            job.sync().fails(1, &[words]);
            assert_same_rows(event, job.changelog().tables[&table].values(), &rows);
        }
    }
}

#[test]
fn other_events_do_not_disturb_the_job_but_a_damaged_one_does() {
    let server = Server::start(&["--loose-enforce-gtid-consistency=OFF", "--loose-gtid-mode=OFF"]);
    let job = copied(&server, "shop");
    let compress = if server.is_mariadb || server.is_mysql_5() {
        "DO 0"
    } else {
        "SET binlog_transaction_compression = ON"
    };
    let events = [
        "CREATE DATABASE other; CREATE TABLE other.t (id INT PRIMARY KEY); ALTER TABLE other.t ADD n INT",
        "USE other; TRUNCATE t; RENAME TABLE t TO u, u TO t; CREATE INDEX i ON t (n); DROP INDEX i ON t",
        "CREATE TABLE other.copy SELECT * FROM t; DROP TABLE other.copy",
        "CREATE TABLE other.plain (id INT) ENGINE = MyISAM; INSERT INTO other.plain VALUES (1)",
        "CREATE TEMPORARY TABLE scratch (id INT); INSERT INTO scratch VALUES (1); DROP TABLE scratch",
        "CREATE VIEW v AS SELECT * FROM t; ALTER VIEW v AS SELECT id FROM t; DROP VIEW v",
        "CREATE TRIGGER noting BEFORE UPDATE ON t FOR EACH ROW SET NEW.note = NEW.n",
        "DROP TRIGGER noting",
        "CREATE PROCEDURE p() UPDATE t SET n = n + 1; CALL p(); DROP PROCEDURE p",
        "CREATE USER u IDENTIFIED BY 'x'; GRANT SELECT ON t TO u; REVOKE SELECT ON t FROM u; DROP USER u",
        "ANALYZE TABLE t; OPTIMIZE TABLE t; FLUSH TABLES; FLUSH PRIVILEGES",
        "CREATE TABLE IF NOT EXISTS t (id INT PRIMARY KEY); CREATE DATABASE IF NOT EXISTS shop",
        "XA START 'a'; INSERT INTO other.t VALUES (1, 1); XA END 'a'; XA PREPARE 'a'; XA COMMIT 'a'",
        "XA START 'b'; INSERT INTO other.t VALUES (2, 2); XA END 'b'; XA PREPARE 'b'; XA ROLLBACK 'b'",
        "XA START 'c'; INSERT INTO t VALUES (10, 1, ''); XA END 'c'; XA COMMIT 'c' ONE PHASE",
        // With a change that cannot be undone in between, the server logs the rows and then their rollback.
        "BEGIN; INSERT INTO t VALUES (11, 1, ''); SAVEPOINT a; INSERT INTO t VALUES (12, 1, ''); \
         INSERT INTO other.plain VALUES (2); ROLLBACK TO a; INSERT INTO t VALUES (13, 1, ''); COMMIT",
        "BEGIN; SAVEPOINT a; INSERT INTO t VALUES (14, 1, ''); INSERT INTO other.plain VALUES (3); \
         ROLLBACK TO a; INSERT INTO t VALUES (15, 1, ''); COMMIT",
        "BEGIN; DELETE FROM t; INSERT INTO other.plain VALUES (4); ROLLBACK",
        &format!("{compress}; UPDATE t SET note = REPEAT('z', 900); UPDATE t SET note = ''"),
        "FLUSH LOGS; FLUSH LOGS",
        "SET GLOBAL binlog_checksum = NONE",
        &format!("{compress}; UPDATE t SET note = REPEAT('y', 900); FLUSH LOGS"),
        "SET GLOBAL binlog_checksum = CRC32",
        "DROP DATABASE other",
    ];
    // One job meets the events as they happen, and another starts after each of them.
    let following = Job::jsonl(&server.url(), "shop", 2);
    let mut running = following.start("sync", &[]);
    wait_for_state(&mut running, &following, "following");
    for event in events {
        server.run(&format!("USE shop; {event}; UPDATE shop.t SET n = n + 1"));
        let ended = job.sync();
        assert_eq!(ended.code, Some(0), "{event}: {}", ended.stderr);
        job.changelog().assert_equals(&server, "shop");
    }
    server.run("INSERT INTO shop.t VALUES (99, 0, 'the last')");
    wait_for_line(&mut running, &following, "the last");
    running.signal(Signal::TERM);
    assert!(!running.said().contains("WARN"), "{}", running.said());
    running.wait().ok();
    following.changelog().assert_equals(&server, "shop");

    server.run("UPDATE shop.t SET note = CONCAT('to be ', 'damaged') WHERE id = 1");
    let logs = server.connect().query::<mysql_async::Row>("SHOW BINARY LOGS");
    let path = server.folder.join("data").join(logs.last().unwrap().get::<String, _>(0).unwrap());
    let offset =
        fs::read(&path).unwrap().windows(13).position(|text| text == b"to be damaged").unwrap() as u64;
    let file = fs::File::options().write(true).open(path).unwrap();
    file.write_all_at(b"T", offset).unwrap();
    job.sync().fails(1, &["fails its checksum"]);
    let output = String::from_utf8(job.output()).unwrap();
    assert!(output.contains("the last") && !output.contains("damaged"));
    file.write_all_at(b"t", offset).unwrap();
    assert_catches_up(&job, &server, "shop");
}

#[test]
fn a_transaction_that_spills_arrives_in_one_batch() {
    let server = Server::shared();
    create(server, "spilled", 3000);
    let job = Job::jsonl(&server.url(), "spilled", 1000);
    job.sync().ok();
    let before = job.changelog().batch;
    server.run(
        "USE spilled; BEGIN; UPDATE t SET note = REPEAT(SHA2(id, 256), 50); DELETE FROM t WHERE id < 9; COMMIT",
    );
    job.sync().ok();
    let log = job.changelog();
    log.assert_equals(server, "spilled");
    assert_eq!((log.batch, log.ops["update"], log.ops["delete"]), (before + 1, 3000, 8));
}
