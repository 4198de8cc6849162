//! Columns that are excluded or masked.

use std::fs;
use std::path::Path;

use plimsoll_tests::support::{both, kill, purge, tables_with, wait_for_line, wait_for_state};
use plimsoll_tests::{Job, Server, replay};
use serde_json::json;

const KEY: &str = "0123456789abcdef";
/// By `printf ann@example.com | openssl dgst -sha256 -hmac 0123456789abcdef`.
const ANN: &str = "9f70eb4f1d9f0194d58bc08c41ce2b3b2e4e580a424a246ce2484484122343df";

fn create(server: &Server, database: &str) {
    server.run(&format!(
        "CREATE DATABASE {database}; USE {database}; \
         CREATE TABLE users (id INT PRIMARY KEY, card VARCHAR(30), email VARCHAR(40) UNIQUE, n INT); \
         CREATE TABLE visits (card VARCHAR(30), n INT); \
         INSERT INTO users VALUES (1, 'SECRET-1', 'ann@example.com', 1), (2, 'SECRET-2', NULL, 2); \
         INSERT INTO visits VALUES ('SECRET-3', 1), ('SECRET-4', 1)"
    ));
}

fn hide(job: &Job, database: &str) {
    let columns = format!(
        "[columns]\nexclude = [\"{database}.*.CARD\"]\nmask = [\"{database}.users.email\"]\nmask_key = \"{KEY}\"\n"
    );
    job.edit("[snapshot]", &format!("[recorder]\nrows = \"whole\"\n{columns}[snapshot]"));
}

fn rows(job: &Job, table: &str) -> serde_json::Value {
    match job.has_changelog() {
        true => json!(Vec::from_iter(job.changelog().tables[table].values())),
        false => json!(job.export(table)),
    }
}

#[track_caller]
fn assert_nothing_shows(text: &[u8], source: &dyn std::fmt::Debug) {
    let text = String::from_utf8_lossy(text);
    for secret in ["SECRET", "@example.com", KEY] {
        assert!(!text.contains(secret), "{secret} is in {source:?}");
    }
}

fn assert_no_file_shows(folder: &Path) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            assert_no_file_shows(&path);
        } else if !path.ends_with("job.toml") {
            assert_nothing_shows(&fs::read(&path).unwrap(), &path);
        }
    }
}

#[test]
fn a_hidden_value_reaches_no_sink_log_state_or_trace() {
    let server = Server::shared();
    create(server, "hidden");
    let jobs = both(server, "hidden", 1);
    let sync = |job: &Job| {
        let ended = job.sync();
        assert_nothing_shows(ended.stderr.as_bytes(), &"the log");
        ended.ok();
    };
    for job in &jobs {
        hide(job, "hidden");
        sync(job);
    }
    server.run(
        "USE hidden; UPDATE users SET card = 'SECRET-5', email = 'bo@example.com' WHERE id = 1; \
         ALTER TABLE users ADD tier INT DEFAULT 7 FIRST; INSERT INTO users VALUES (8, 3, 'SECRET-6', 'ann@example.com', 3); \
         DELETE FROM users WHERE id = 1; DELETE FROM visits WHERE card = 'SECRET-3'",
    );
    for job in &jobs {
        sync(job);
        let users =
            json!([{"tier": 7, "id": 2, "email": null, "n": 2}, {"tier": 8, "id": 3, "email": ANN, "n": 3}]);
        assert_eq!((rows(job, "hidden.users"), rows(job, "hidden.visits")), (users, json!([{"n": 1}])));
        job.run("verify", &[]).ok();
        let trace = job.trace(&[]);
        replay(&trace, &["--html", job.path("page.html").to_str().unwrap()]).ok();
        assert_no_file_shows(&job.path(""));
    }
    assert_eq!(tables_with(&jobs[0], "truncate"), [""; 0]);
}

/// The `[columns]` of a job that records whole rows.
fn job_with(server: &Server, database: &str, columns: &str) -> Job {
    let job = Job::jsonl(&server.url(), database, 100);
    let columns = format!("[recorder]\nrows = \"whole\"\n[columns]\n{columns}\nmask_key = \"{KEY}\"\n");
    job.edit("[snapshot]", &format!("{columns}[snapshot]"));
    job
}

/// Makes a table with one row, in which `ssn` is to be hidden and `note` is not.
fn person(table: &str) -> String {
    format!(
        "CREATE TABLE {table} (id INT PRIMARY KEY, note VARCHAR(20), ssn VARCHAR(20)); \
         INSERT INTO {table} VALUES (1, 'hi', 'SECRET-1'); "
    )
}

fn people(server: &Server, database: &str, more: &str) -> Job {
    server.run(&format!("CREATE DATABASE {database}; USE {database}; {} {more}", person("t")));
    let job = job_with(server, database, &format!("exclude = [\"{database}.t.ssn\"]"));
    sync(&job);
    job
}

#[track_caller]
fn sync(job: &Job) {
    let ended = job.sync();
    assert_nothing_shows(ended.stderr.as_bytes(), &"the log");
    ended.ok();
    assert_no_file_shows(&job.path(""));
}

/// The names of the table's columns in the sink, each with a `#` if its first row has a hash there.
fn shown(job: &Job, table: &str) -> String {
    let log = job.changelog();
    let row = log
        .tables
        .get(table)
        .and_then(|rows| rows.values().next())
        .unwrap_or_else(|| panic!("{table} is empty"));
    let name = |column: &serde_json::Value| {
        let name = column["name"].as_str().unwrap();
        format!("{name}{}", if row[name].as_str().is_some_and(|text| text.len() == 64) { "#" } else { "" })
    };
    Vec::from_iter(log.schemas[table]["columns"].as_array().unwrap().iter().map(name)).join(" ")
}

/// Expects a stop with these words, and then does as its remedy says, by adding its patterns to `list`.
#[track_caller]
fn settle(job: &Job, words: &[&str], list: &str) {
    job.sync().fails(1, words);
    let said = job.sync().stderr;
    assert_no_file_shows(&job.path(""));
    let remedy = &said[said.find("remedy: ").unwrap()..];
    let patterns = &remedy[remedy.find('"').unwrap()..=remedy.rfind('"').unwrap()];
    if !fs::read_to_string(job.path("job.toml")).unwrap().contains(&format!("{list} = [")) {
        job.edit("[columns]\n", &format!("[columns]\n{list} = []\n"));
    }
    job.edit(&format!("{list} = ["), &format!("{list} = [{patterns}, "));
}

/// DDL on a table `@`, the table that then has its row, and that table's columns, with a `#` on each hidden one. `$` is a
/// database that is not captured, and has no patterns.
const CHANGES: [(&str, &str, &str); 24] = [
    ("ALTER TABLE @ CHANGE ssn tax VARCHAR(20)", "@", "id note tax#"),
    ("ALTER TABLE @ CHANGE SSN `TaxÉ` CHAR(20) FIRST", "@", "TaxÉ# id note"),
    ("ALTER TABLE @ CHANGE ssn tax VARCHAR(20), RENAME TO u@", "u@", "id note tax#"),
    ("ALTER TABLE @ CHANGE ssn tax VARCHAR(20), RENAME TO @", "@", "id note tax#"),
    ("ALTER TABLE @ DROP note, CHANGE ssn note CHAR(20)", "@", "id note#"),
    ("ALTER TABLE @ CHANGE ssn note CHAR(20), CHANGE note ssn CHAR(20)", "@", "id ssn# note#"),
    (
        "ALTER TABLE @ CHANGE ssn old VARCHAR(20), ADD ssn CHAR(1) DEFAULT 'x', ADD at TIMESTAMP DEFAULT CURRENT_TIMESTAMP",
        "@",
        "id note old# ssn# at",
    ),
    (
        "ALTER TABLE @ MODIFY note CHAR(20); ALTER TABLE @ CHANGE ssn a VARCHAR(20); ALTER TABLE @ CHANGE a b VARCHAR(20); \
         ALTER TABLE @ ADD a INT",
        "@",
        "id note b# a",
    ),
    (
        "ALTER IGNORE TABLE @ CHANGE ssn tax VARCHAR(20) PARTITION BY HASH(id) PARTITIONS 2",
        "@",
        "id note tax#",
    ),
    ("ALTER TABLE @ DROP ssn, ADD other VARCHAR(20), MODIFY note CHAR(20)", "@", "id note other"),
    (
        "ALTER TABLE @ ADD a VARCHAR(30) AS (CONCAT(ssn, '!')), ADD b TEXT AS (UPPER(a)) STORED, ADD c INT AS (LENGTH(note))",
        "@",
        "id note ssn# a# b# c",
    ),
    (
        "ALTER TABLE @ ADD g VARCHAR(20) AS (ssn) STORED; ALTER TABLE @ MODIFY g VARCHAR(20); ALTER TABLE @ DROP ssn",
        "@",
        "id note g#",
    ),
    ("RENAME TABLE @ TO u@", "u@", "id note ssn#"),
    (
        "RENAME TABLE @ TO $.x@; ALTER TABLE $.x@ CHANGE ssn tax CHAR(20); RENAME TABLE $.x@ TO u@",
        "u@",
        "id note tax#",
    ),
    ("CREATE TABLE u@ LIKE @; INSERT INTO u@ SELECT * FROM @", "u@", "id note ssn#"),
    (
        "ALTER TABLE @ CHANGE ssn tax VARCHAR(20); CREATE TABLE $.x@ LIKE @; CREATE TABLE u@ LIKE $.x@; \
         INSERT INTO u@ SELECT * FROM @",
        "u@",
        "id note tax#",
    ),
    ("CREATE TABLE u@ AS SELECT ssn, id FROM @", "u@", "ssn# id"),
    (
        "ALTER TABLE @ CHANGE ssn fiscal VARCHAR(20); CREATE TABLE u@ AS SELECT * FROM @",
        "u@",
        "id note fiscal#",
    ),
    (
        "CREATE TABLE $.x@ AS SELECT id, ssn FROM @; ALTER TABLE $.x@ CHANGE ssn tax TEXT, RENAME TO u@",
        "u@",
        "id tax#",
    ),
    // As gh-ost and then pt-online-schema-change do it.
    (
        "CREATE TABLE _@_gho LIKE @; ALTER TABLE _@_gho CHANGE ssn tax CHAR(20); INSERT INTO _@_gho SELECT * FROM @; \
         RENAME TABLE @ TO _@_del, _@_gho TO @; DROP TABLE _@_del",
        "@",
        "id note tax#",
    ),
    (
        "CREATE TABLE _@_new (id INT PRIMARY KEY, note VARCHAR(20), ssn VARCHAR(20)); \
         ALTER TABLE _@_new CHANGE ssn tax CHAR(20), ADD n INT; INSERT INTO _@_new SELECT *, 1 FROM @; \
         RENAME TABLE @ TO _@_old, _@_new TO @; DROP TABLE _@_old",
        "@",
        "id note tax# n",
    ),
    // A dump is loaded.
    (
        "ALTER TABLE @ CHANGE ssn tax VARCHAR(20); DROP TABLE @; \
         CREATE TABLE @ (id INT PRIMARY KEY, tax VARCHAR(20)); INSERT INTO @ VALUES (1, 'SECRET-2')",
        "@",
        "id tax#",
    ),
    (
        "ALTER TABLE @ CHANGE ssn tax VARCHAR(20); CREATE TABLE IF NOT EXISTS @ (id INT); ALTER TABLE @ MODIFY note TEXT",
        "@",
        "id note tax#",
    ),
    (
        "ALTER TABLE @ CHANGE ssn tax VARCHAR(20) PARTITION BY HASH(id) PARTITIONS 1; \
         CREATE TABLE u@ (id INT PRIMARY KEY, note VARCHAR(20), tax VARCHAR(20)); \
         ALTER TABLE @ EXCHANGE PARTITION p0 WITH TABLE u@",
        "u@",
        "id note tax#",
    ),
];
/// The same in words that MySQL 5.7 lacks.
const LATER_CHANGES: [(&str, &str, &str); 3] = [
    ("ALTER TABLE @ RENAME COLUMN ssn TO note, RENAME COLUMN note TO ssn", "@", "id ssn# note#"),
    ("ALTER TABLE @ RENAME COLUMN ssn TO tax, RENAME TO u@", "u@", "id note tax#"),
    ("ALTER TABLE @ ADD d VARCHAR(20) DEFAULT (ssn)", "@", "id note ssn# d#"),
];

/// Makes every change on a table of its own, under a job that excludes by outright names and one that masks by a wildcard.
/// `schedule` gets the jobs after their first copy, the tables, and a function that makes the changes.
fn follow_changes(database: &str, schedule: impl FnOnce(&[Job; 2], &[String], &dyn Fn())) {
    let server = Server::shared();
    let changes = Vec::from_iter(CHANGES.iter().chain(LATER_CHANGES.iter().filter(|_| !server.is_mysql_5())));
    let names = Vec::from_iter((0..changes.len()).map(|number| format!("t{number}")));
    let tables = Vec::from_iter(names.iter().map(|name| format!("{database}.{name}")));
    let made = String::from_iter(tables.iter().map(|table| person(table)));
    server.run(&format!("CREATE DATABASE {database}; CREATE DATABASE {database}_aside; {made}"));
    let outright = json!(Vec::from_iter(tables.iter().map(|table| format!("{table}.ssn"))));
    let jobs = [format!("exclude = {outright}"), format!("mask = [\"{database}.*.ssn\"]")]
        .map(|columns| job_with(server, database, &columns));
    jobs.iter().for_each(sync);
    let run = |sql: &str, name: &str| {
        let sql = if server.is_mariadb { sql.to_owned() } else { sql.replace("ALTER IGNORE", "ALTER") };
        server.run(&format!(
            "USE {database}; {}",
            sql.replace('@', name).replace('$', &format!("{database}_aside"))
        ));
    };
    schedule(&jobs, &tables, &|| changes.iter().zip(&names).for_each(|((sql, ..), name)| run(sql, name)));
    jobs.iter().for_each(sync);

    // The rows now come from the binlog, and to a job that has only its checkpoint to go by.
    changes
        .iter()
        .zip(&names)
        .for_each(|((_, table, _), name)| run(&format!("UPDATE {table} SET id = 2"), name));
    jobs.iter().for_each(sync);
    for ((sql, table, masked), name) in changes.iter().zip(&names) {
        let table = format!("{database}.{}", table.replace('@', name));
        let kept = Vec::from_iter(masked.split(' ').filter(|name| !name.ends_with('#'))).join(" ");
        assert_eq!([shown(&jobs[0], &table), shown(&jobs[1], &table)], [&*kept, masked], "{sql}");
    }
}

#[test]
fn a_hidden_column_is_followed_by_a_job_that_is_behind() {
    follow_changes("behind", |jobs, _, change| {
        change();
        sync(&jobs[0]);
        assert_nothing_shows(jobs[0].run("verify", &["--json"]).ok().as_bytes(), &"the differences");
        jobs[0].trace(&[]);
    });
}

#[test]
fn a_hidden_column_is_followed_by_a_live_job_that_then_crashes() {
    follow_changes("live", |jobs, _, change| {
        let mut running = jobs.each_ref().map(|job| job.start("sync", &[]));
        jobs.iter().zip(&mut running).for_each(|(job, running)| wait_for_state(running, job, "following"));
        change();
        for mut running in running {
            running.wait_until("it has said so", |running| {
                running.said().contains("has the values of live.t0.ssn")
            });
            assert_nothing_shows(running.said().as_bytes(), &"the log");
            kill(running);
        }
    });
}

#[test]
fn a_hidden_column_is_followed_while_its_table_is_parked() {
    follow_changes("resting", |jobs, tables, change| {
        let tables = Vec::from_iter(tables.iter().map(String::as_str));
        for job in jobs {
            job.run("park", &tables).ok();
            sync(job);
        }
        change();
        for job in jobs {
            sync(job);
            job.run("resync", &tables).ok();
        }
    });
}

#[test]
fn a_hidden_column_is_followed_through_the_binlog_that_a_resync_skips() {
    follow_changes("skipped", |jobs, _, change| {
        change();
        jobs.iter().for_each(|job| drop(job.run("resync", &[]).ok()));
    });
}

#[test]
fn a_hidden_column_stays_hidden_when_the_job_starts_over_with_an_empty_sink() {
    follow_changes("emptied", |jobs, _, change| {
        change();
        for job in jobs {
            sync(job);
            fs::remove_file(job.path("changes.jsonl")).unwrap();
            job.run("resync", &[]).ok();
            // A run that ends before its first batch has removed the old checkpoint.
            job.edit("emptied.*\"]", "emptied.*\", \"nowhere.*\"]");
            job.sync().fails(1, &["nowhere"]);
            job.edit(", \"nowhere.*\"", "");
        }
    });
}

#[test]
fn a_chunk_that_is_read_after_two_columns_have_traded_names_is_not_recorded() {
    let server = Server::shared();
    let rows = Vec::from_iter((2..=2000).map(|id| format!("({id}, 'hi', 'SECRET-{id}')"))).join(", ");
    server.run(&format!("CREATE DATABASE traded; USE traded; {} INSERT INTO t VALUES {rows}", person("t")));
    server.run("CREATE TABLE traded.busy (id INT PRIMARY KEY, n INT); INSERT INTO traded.busy SELECT id, 0 FROM traded.t");
    let job = job_with(server, "traded", "mask = [\"traded.t.ssn\"]");
    job.edit("chunk_rows = 100", "chunk_rows = 500\nrows_per_second = 1000\nreaders = 1");
    let mut running = job.start("sync", &[]);
    wait_for_line(&mut running, &job, "\"hi\"");
    kill(running);
    // The stream has these to get through while the first chunks are read.
    server.run(&"UPDATE traded.busy SET n = n + 1; ".repeat(20));
    server.run("ALTER TABLE traded.t CHANGE ssn note VARCHAR(20), CHANGE note ssn VARCHAR(20)");
    job.edit("\nrows_per_second = 1000\nreaders = 1", "");
    sync(&job);
    assert_eq!(
        (&*shown(&job, "traded.t"), job.changelog().tables["traded.t"].len()),
        ("id ssn# note#", 2000)
    );
}

#[test]
fn a_name_in_the_clients_character_set_is_followed() {
    let server = Server::shared();
    let job = people(server, "gbk", "");
    let mut connection = server.connect();
    connection.run("USE gbk; SET NAMES gbk");
    connection.try_run(b"ALTER TABLE t CHANGE ssn `\xcb\xb0` CHAR(20), RENAME TO `\xb1\xed`").unwrap();
    sync(&job);
    assert_eq!(shown(&job, "gbk.表"), "id note");
}

#[test]
fn a_generated_column_is_hidden_with_its_input_unless_it_is_allowed() {
    let server = Server::shared();
    server.run(&format!(
        "CREATE DATABASE made; USE made; {} ALTER TABLE t ADD tail CHAR(1) AS (RIGHT(ssn, 1)), \
         ADD loud TEXT AS (UPPER(ssn)) STORED, ADD louder TEXT AS (CONCAT(loud, '!')), ADD own TEXT AS (ssn), \
         ADD size INT AS (LENGTH(note))",
        person("t")
    ));
    let allowed = "allow = [\"made.t.tail\"]";
    let job =
        job_with(server, "made", &format!("exclude = [\"made.t.ssn\"]\nmask = [\"made.t.own\"]\n{allowed}"));
    sync(&job);
    assert_eq!(shown(&job, "made.t"), "id note tail own# size");

    // The state is now as a release leaves it that judged a generated column by its own name.
    job.edit(allowed, "allow = []");
    settle(&job, &["the sink has made.t.tail, which is made from made.t.ssn", "resync"], "allow");
    sync(&job);
    job.edit("\"made.t.tail\", ", "");
    job.run("resync", &["made.t"]).ok();
    server.run("ALTER TABLE made.t MODIFY loud TEXT");
    sync(&job);
    assert_eq!(shown(&job, "made.t"), "id note own# size");
}

#[test]
fn everyday_ddl_neither_stops_the_job_nor_hides_more() {
    let server = Server::shared();
    let job = people(
        server,
        "everyday",
        "CREATE TABLE tickets (id INT PRIMARY KEY, ssn VARCHAR(20), seat INT); INSERT INTO tickets VALUES (1, 'open', 1)",
    );
    server.run(
        "CREATE DATABASE everyday_aside; CREATE TABLE everyday_aside.x AS SELECT note AS label FROM everyday.t; \
         USE everyday; CREATE TABLE last_2027 LIKE tickets; INSERT INTO last_2027 SELECT * FROM tickets; \
         CREATE TABLE kept AS SELECT * FROM tickets; \
         CREATE TABLE fresh (id INT PRIMARY KEY, label VARCHAR(20)); INSERT INTO fresh VALUES (1, 'a'); \
         CREATE TABLE report AS SELECT label, COUNT(*) AS total FROM fresh GROUP BY label; \
         CREATE TABLE notes AS SELECT id, note FROM t; CREATE TABLE IF NOT EXISTS tickets LIKE t; \
         ALTER TABLE t CHANGE note remark VARCHAR(30), ADD extra VARCHAR(20) AFTER id; \
         ALTER TABLE t CHANGE ssn tax VARCHAR(20)",
    );
    sync(&job);
    // New patterns are checked, and the first has no column by now.
    job.edit("exclude = [", "exclude = [\"everyday.t.tax\", ");
    sync(&job);
    for (table, columns) in [
        ("t", "id extra remark"),
        ("tickets", "id ssn seat"),
        ("last_2027", "id ssn seat"),
        ("kept", "id ssn seat"),
        ("report", "label total"),
        ("notes", "id note"),
    ] {
        assert_eq!(shown(&job, &format!("everyday.{table}")), columns, "{table}");
    }
    assert_eq!(tables_with(&job, "truncate"), [""; 0]);
}

#[test]
fn a_table_from_a_dump_or_a_migration_is_not_taken_for_one_from_a_query() {
    let server = Server::shared();
    let job = people(server, "laid_out", "");
    let create = |table: &str, options: &str| {
        format!(
            "CREATE TABLE `{table}` (\n  `{table}_label` varchar(20) DEFAULT NULL\n) {options}; \
             INSERT INTO {table} VALUES ('open'); "
        )
    };
    server.run(&format!(
        "USE laid_out; SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO'; {} SET sql_mode = DEFAULT",
        create("dumped", "ENGINE=InnoDB DEFAULT CHARSET=utf8mb4")
    ));
    sync(&job);
    assert_eq!(shown(&job, "laid_out.dumped"), "dumped_label");
    // MySQL 5.7 logs a query's table in just this form.
    if !server.is_mysql_5() {
        server.run(&format!("USE laid_out; {}", create("written", "ENGINE=INNODB")));
        sync(&job);
        assert_eq!(shown(&job, "laid_out.written"), "written_label");
    }
}

#[test]
fn a_query_is_followed_into_a_table_of_any_engine() {
    let server = &Server::start(&["--loose-enforce-gtid-consistency=OFF", "--loose-gtid-mode=OFF"]);
    let job = people(server, "engines", "");
    server.run(
        "CREATE DATABASE engines_aside; USE engines_aside; \
         CREATE TABLE a ENGINE = MyISAM CHARSET = latin1 SELECT * FROM engines.t; \
         SET default_storage_engine = MyISAM; CREATE TABLE b SELECT * FROM engines.t; \
         SET default_storage_engine = DEFAULT; ALTER TABLE a ENGINE = InnoDB; ALTER TABLE b ENGINE = InnoDB; \
         RENAME TABLE a TO engines.a, b TO engines.b",
    );
    sync(&job);
    assert_eq!(["engines.a", "engines.b"].map(|table| shown(&job, table)), ["id note"; 2]);
}

#[test]
fn a_wildcard_matches_a_character_of_any_script() {
    let server = Server::shared();
    server.run(&format!(
        "CREATE DATABASE scripts; USE scripts; {} {} {} \
         ALTER TABLE t CHANGE ssn ssñ VARCHAR(20), ADD ss1 INT",
        person("t"),
        person("tó"),
        person("old")
    ));
    let job = job_with(server, "scripts", "exclude = [\"scripts.t.ss?\"]");
    job.edit("\"scripts.*\"]", "\"scripts.*\"]\nexclude = [\"scripts.t?\", \"scripts.old{,er}\"]");
    sync(&job);
    assert_eq!(shown(&job, "scripts.t"), "id note");
}

#[test]
fn a_column_that_may_be_a_hidden_one_stops_the_job_until_the_config_says() {
    let server = Server::shared();
    let job = people(server, "unsure", "");
    server.run("CREATE TABLE unsure.a AS SELECT id, ssn AS `ta.x*` FROM unsure.t");
    settle(&job, &["unsure.a.ta.x* may have the values of unsure.t.ssn"], "exclude");
    server.run("CREATE TABLE unsure.b AS SELECT id, note AS remark FROM unsure.t");
    settle(&job, &["unsure.b.remark may have the values of"], "allow");
    server.run("CREATE TABLE unsure.t_old (id INT PRIMARY KEY, ssn TEXT); INSERT INTO unsure.t_old VALUES (1, 'open')");
    settle(&job, &["unsure.t_old may be a copy of t", "ssn is not hidden"], "allow");
    sync(&job);
    assert_eq!(
        ["a", "b", "t_old"].map(|table| shown(&job, &format!("unsure.{table}"))),
        ["id", "id remark", "id ssn"]
    );

    // Braces say that no other table is a copy.
    job.edit("unsure.t.ssn", "unsure.{t}.ssn");
    server.run("CREATE TABLE unsure.t_2 (ssn TEXT); INSERT INTO unsure.t_2 VALUES ('open')");
    sync(&job);
    assert_eq!(shown(&job, "unsure.t_2"), "ssn");
}

#[test]
fn so_does_one_that_ddl_may_have_moved_unseen() {
    let server = Server::start(&[]);
    let tables = ["added", "moved", "quiet", "renamed", "swapped"];
    server.run(&format!("CREATE DATABASE d; USE d; {}", String::from_iter(tables.map(person))));
    let job = job_with(&server, "d", "exclude = [\"d.{added,moved,quiet,renamed,swapped}.ss?\"]");
    sync(&job);
    server.run("SET sql_log_bin = 0; ALTER TABLE d.quiet CHANGE ssn tax VARCHAR(20)");
    job.run("resync", &["d.quiet"]).ok();
    settle(&job, &["d.quiet.ssn may have become tax"], "exclude");
    sync(&job);

    server.run(
        "USE d; ALTER TABLE added ADD n INT; RENAME TABLE moved TO other; \
         ALTER TABLE renamed CHANGE ssn old VARCHAR(20), ADD ssn TEXT; \
         ALTER TABLE swapped CHANGE ssn note VARCHAR(20), CHANGE note ssn VARCHAR(20)",
    );
    purge(&server);
    job.run("resync", &[]).ok();
    for words in
        ["d.other.ssn may have the values of", "d.renamed.old may have the values of", "may have become note"]
    {
        settle(&job, &[words], "exclude");
    }
    settle(&job, &["d.other.note may have the values of d.swapped.note"], "allow");
    sync(&job);
    let columns =
        ["added", "other", "quiet", "renamed", "swapped"].map(|table| shown(&job, &format!("d.{table}")));
    assert_eq!(columns, ["id note n", "id note", "id note", "id note", "id"]);
}

#[test]
fn rules_that_are_wrong_or_have_changed_are_named() {
    let server = Server::shared();
    create(server, "ruled");
    let job = Job::jsonl(&server.url(), "ruled", 1);
    hide(&job, "ruled");
    let refuse = |right: &str, wrong: &str, code, words: &[&str]| {
        job.edit(right, wrong);
        job.sync().fails(code, words);
        job.edit(wrong, right);
    };
    refuse("ruled.*.CARD", "ruled.*.cart", 1, &["\"ruled.*.cart\" matches no column"]);
    refuse("ruled.*.CARD", "card_only", 2, &["database.table.column"]);
    refuse("users.email", "users.id", 1, &["id is in the key of ruled.users"]);
    refuse(KEY, "short", 2, &["mask_key", "16 bytes"]);
    refuse(KEY, "${PLIMSOLL_TEST_UNSET}", 2, &["PLIMSOLL_TEST_UNSET"]);
    job.sync().ok();
    refuse(KEY, "another key, long enough", 1, &["ruled.users", "another mask_key", "resync"]);
    refuse("ruled.*.CARD", "ruled.users.card", 1, &["ruled.visits", "other columns hidden", "resync"]);
    job.sync().ok();
    assert_no_file_shows(&job.path(""));
}
