//! The same words mean other things under another `sql_mode`, client character set, time zone or server setting.

use plimsoll_tests::Server;
use serde_json::json;

use crate::support::{both, catch_up, reasons, tables_with};

/// A session's settings, what follows `ADD v` in its bytes, and what the rows that exist then have, as JSON.
const ADDED: [(&str, &[u8], &str); 14] = [
    ("sql_mode = 'NO_BACKSLASH_ESCAPES'", br"VARCHAR(9) DEFAULT 'a\n' COMMENT '\'", r#""a\\n""#),
    ("sql_mode = ''", br#"VARCHAR(12) DEFAULT "a\n" 'b\', DROP'"#, r#""a\nb', DROP""#),
    ("sql_mode = 'ANSI'", b"REAL DEFAULT 16777217 AFTER \"id\"", "16777216.0"),
    ("sql_mode = 'TRADITIONAL'", b"REAL DEFAULT 16777217", "16777217.0"),
    ("sql_mode = 'PAD_CHAR_TO_FULL_LENGTH'", b"CHAR(4) DEFAULT 'a '", r#""a""#),
    ("sql_mode = ''", b"DATE NOT NULL", r#""0000-00-00""#),
    ("time_zone = '+05:30'", b"TIMESTAMP NULL DEFAULT '2020-01-02 03:04:05'", r#""2020-01-01 21:34:05""#),
    ("NAMES latin1", b"CHAR(2) DEFAULT '\xe9\x80'", r#""é€""#),
    ("NAMES latin1", b"VARBINARY(2) DEFAULT '\xe9'", r#""6Q==""#),
    ("NAMES cp1251", b"ENUM('\xff','a') NOT NULL", r#""я""#),
    // The second byte of each of these three is a backslash's.
    ("NAMES sjis", b"CHAR(2) DEFAULT '\x95\\' FIRST", r#""表""#),
    ("NAMES gbk", b"CHAR(2) DEFAULT '\xd5\\' FIRST", r#""誠""#),
    ("NAMES big5", b"CHAR(2) DEFAULT '\xa5\\' FIRST", r#""功""#),
    ("NAMES utf8, character_set_connection = utf16", b"CHAR(2) CHARSET latin1 DEFAULT '\xc3\xa9'", r#""é""#),
];

#[test]
fn a_default_is_read_as_its_session_read_it() {
    let server = Server::shared();
    server.run("CREATE DATABASE odd");
    for number in 0..ADDED.len() {
        server.run(&format!(
            "CREATE TABLE odd.t{number} (id INT PRIMARY KEY); INSERT INTO odd.t{number} VALUES (1)"
        ));
    }
    let jobs = both(server, "odd");
    let batch = jobs[0].changelog().batch;
    for (number, (settings, definition, _)) in ADDED.iter().enumerate() {
        let mut connection = server.connect();
        connection.run(&format!("SET {settings}"));
        let sql = [format!("ALTER TABLE odd.t{number} ADD v ").as_bytes(), definition].concat();
        connection.try_run(&sql).expect(settings);
    }
    jobs.iter().for_each(|job| assert_eq!(reasons(&catch_up(job, server, "odd")), [].into()));
    assert_eq!(tables_with(&jobs[0], &["truncate", "read"], batch), [].into());
    let log = jobs[0].changelog();
    for (number, (settings, _, wanted)) in ADDED.iter().enumerate() {
        assert_eq!(log.tables[&format!("odd.t{number}")]["[1]"]["v"].to_string(), *wanted, "{settings}");
    }
}

#[test]
fn names_are_read_in_the_clients_character_set() {
    let server = Server::shared();
    server.run(
        "CREATE DATABASE named; USE named; CREATE TABLE `é` (id INT PRIMARY KEY, `表` INT); \
         CREATE TABLE t LIKE `é`; INSERT INTO `é` VALUES (1, 2); INSERT INTO t VALUES (1, 2)",
    );
    let jobs = both(server, "named");
    let run = |client: &str, sql: &[u8]| {
        let mut connection = server.connect();
        connection.run(&format!("USE named; SET NAMES {client}"));
        connection.try_run(sql).unwrap();
    };
    run("latin1", b"ALTER TABLE `\xe9` ADD `\xfc` INT DEFAULT 3");
    run("sjis", b"ALTER TABLE t CHANGE `\x95\\` `\x96\xbc` BIGINT");
    jobs.iter().for_each(|job| assert_eq!(reasons(&catch_up(job, server, "named")), [].into()));
    let log = jobs[0].changelog();
    assert_eq!(json!(log.tables["named.é"]["[1]"]), json!({"id": 1, "表": 2, "ü": 3}));
    assert_eq!(json!(log.tables["named.t"]["[1]"]), json!({"id": 1, "名": 2}));

    // A table's name in such a character set may be that of any table in its database.
    run("sjis", b"RENAME TABLE t TO `\x95\\`");
    server.run("UPDATE named.`表` SET id = 2");
    run("sjis", b"TRUNCATE `\x95\\`");
    jobs.iter().for_each(|job| assert!(catch_up(job, server, "named").contains("WARN")));
}

#[test]
fn a_server_that_copies_for_every_alter_may_zero_dates_in_any() {
    let server = Server::start(&["--loose-old-alter-table=1"]);
    // MariaDB 11.8 has no such setting.
    let copies =
        !server.connect().query::<(String, String)>("SHOW VARIABLES LIKE 'old_alter_table'").is_empty();
    server.run(
        "CREATE DATABASE old; CREATE TABLE old.t (id INT PRIMARY KEY, d DATE); \
         SET sql_mode = 'ALLOW_INVALID_DATES'; INSERT INTO old.t VALUES (1, '2020-02-31')",
    );
    let jobs = both(&server, "old");
    server.run("SET sql_mode = 'NO_ZERO_DATE'; ALTER TABLE old.t ADD n INT");
    for job in &jobs {
        let reasons = reasons(&catch_up(job, &server, "old"));
        assert_eq!(
            reasons.get("old.t").map(|why| why.contains("zeroes any invalid date in d")),
            copies.then_some(true)
        );
    }
    assert_eq!(
        jobs[0].changelog().tables["old.t"]["[1]"]["d"],
        if copies { "0000-00-00" } else { "2020-02-31" }
    );
}

#[test]
fn copying_that_is_turned_on_while_a_job_runs_is_heeded() {
    let server = Server::start(&[]);
    server.run(
        "CREATE DATABASE later; CREATE TABLE later.t (id INT PRIMARY KEY, d DATE); \
         SET sql_mode = 'ALLOW_INVALID_DATES'; INSERT INTO later.t VALUES (1, '2020-02-31')",
    );
    let [job, _] = both(&server, "later");
    let mut running = job.start("sync", &[]);
    for (column, note) in [("a", "first alter"), ("b", "second alter")] {
        server.run(&format!(
            "SET sql_mode = 'NO_ZERO_DATE'; ALTER TABLE later.t ADD {column} TEXT; UPDATE later.t SET {column} = '{note}'"
        ));
        running.wait_until(note, |_| String::from_utf8_lossy(&job.output()).contains(note));
        // MariaDB 11.8 has no such setting.
        drop(server.connect().try_run("SET GLOBAL old_alter_table = 1"));
    }
    crate::support::stop(running);
    catch_up(&job, &server, "later");
}
