//! `plimsoll check`, and the binlog retention that it and `status` show.

use std::fs;

use plimsoll_tests::support::{both, copied, create, purge};
use plimsoll_tests::{Job, PASSWORD, Server};
use serde_json::json;

/// Runs `check`, and returns the cause and the fix of each entry with this label.
#[track_caller]
fn found(job: &Job, label: &str) -> Vec<(String, String)> {
    let ended = job.run("check", &[]);
    assert_eq!(ended.code, Some(ended.stdout.contains("\nproblem ").into()), "{ended:#?}");
    let entries = ended.stdout.split("\n\n").filter_map(|entry| entry.trim_start().strip_prefix(label));
    let split = |entry: &str| {
        let (cause, fix) = entry.split_once("\nfix ").unwrap_or_else(|| panic!("no fix for {entry}"));
        (cause.trim().to_owned(), fix.trim().to_owned())
    };
    entries.map(split).collect()
}

/// Fails unless there is one entry for each of `wanted`, and no other.
#[track_caller]
fn assert_found(job: &Job, label: &str, wanted: &[[&str; 2]]) -> Vec<String> {
    let found = found(job, label);
    let is_found =
        |[cause, fix]: &[&str; 2]| found.iter().any(|own| own.0.contains(cause) && own.1.contains(fix));
    assert!(found.len() == wanted.len() && wanted.iter().all(is_found), "wanted {wanted:?}, got {found:#?}");
    found.into_iter().map(|(_, fix)| fix).collect()
}

#[test]
fn every_problem_is_listed_with_its_fix_and_nothing_is_touched() {
    let server = Server::shared();
    create(server, "checked", 5);
    server.run(&format!(
        "USE checked; CREATE TABLE old (id INT PRIMARY KEY) ENGINE = MyISAM; CREATE TABLE bag (n INT); \
         CREATE TABLE child (id INT PRIMARY KEY, CONSTRAINT up FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE, \
            n INT, CONSTRAINT down FOREIGN KEY (n) REFERENCES t (id) ON DELETE SET NULL); \
         CREATE USER `o'dd`@'%' IDENTIFIED BY '{PASSWORD}'; GRANT SELECT ON checked.* TO `o'dd`@'%'"
    ));
    let job = Job::jsonl(&server.url().replace("//cdc:", "//o'dd:"), "checked", 2);
    job.edit("\"checked.*\"", "\"checked.*\", \"chekced.a\", \"chekced.b\"");
    fs::write(job.path("changes.jsonl"), "my notes\n").unwrap();
    let fixes = assert_found(
        &job,
        "problem",
        &[
            ["REPLICATION CLIENT", "GRANT"],
            ["REPLICATION SLAVE", "GRANT"],
            ["\"chekced.a\" matches no table", "spelling"],
            ["\"chekced.b\" matches no table", "spelling"],
            ["checked.old", "ENGINE = InnoDB"],
            ["is not a changelog", "another path"],
        ],
    );
    assert!(!job.path("state").exists() && job.output() == b"my notes\n");
    let refused = job.sync();
    assert!(
        ["REPLICATION SLAVE", "checked.old"].iter().all(|other| refused.stderr.contains(other)),
        "{refused:#?}"
    );
    refused.fails(1, &["REPLICATION CLIENT"]);

    fixes.iter().filter_map(|fix| fix.strip_prefix("run ")).for_each(|sql| server.run(sql));
    server.run("ALTER TABLE checked.old ENGINE = InnoDB");
    job.edit(", \"chekced.a\", \"chekced.b\"]", "]");
    fs::remove_file(job.path("changes.jsonl")).unwrap();
    assert_found(&job, "problem", &[]);
    assert_found(&job, "warning", &[["checked.bag has no key", "PRIMARY KEY"]]);
    assert!(!job.path("changes.jsonl").exists());
    job.sync().ok();
    job.assert_equals(server, "checked");

    server.run("REVOKE SELECT ON checked.* FROM `o'dd`@'%'; GRANT SELECT ON checked.t TO `o'dd`@'%'");
    assert_found(&job, "problem", &[["cannot see", "GRANT SELECT ON `checked`.* TO `o'dd`@`%`"]]);
    job.edit(PASSWORD, "wrong");
    assert_found(&job, "problem", &[["Access denied", "password"]]);
}

#[test]
fn a_job_that_has_begun_is_checked_against_its_state() {
    let server = Server::shared();
    let job = copied(server, "rehearsed");
    server.run("UPDATE rehearsed.t SET n = 0");
    let files = || {
        let state = fs::read_dir(job.path("state/rocksdb")).unwrap().map(|file| file.unwrap().path());
        let files = state.chain([job.path("changes.jsonl"), job.path("state/status.json")]);
        std::collections::BTreeMap::from_iter(files.map(|file| (file.clone(), fs::read(file).unwrap())))
    };
    let before = files();
    assert_found(&job, "problem", &[]);
    assert!(files() == before);

    job.edit("changes.jsonl", "job.toml/changes.jsonl");
    let resync = format!("`plimsoll resync {}`", job.path("job.toml").display());
    assert_found(&job, "problem", &[["is not a folder", "path"], ["removed or emptied", &resync]]);
    job.edit("\"jsonl\"\npath", "\"mirror\"\n# path");
    assert_found(&job, "problem", &[["belongs to a jsonl sink", "state folder"]]);
}

/// These change the whole server, so they take turns on one of their own.
#[test]
fn settings_retention_and_a_purge() {
    let server = Server::start(&[]);
    create(&server, "shop", 5);
    each_wrong_setting_is_listed(&server);
    retention_is_judged_and_shown(&server);
    a_purge_is_cured_by_a_resync(&server);
}

fn each_wrong_setting_is_listed(server: &Server) {
    server.run("SET GLOBAL binlog_format = MIXED, GLOBAL binlog_row_image = MINIMAL");
    let job = Job::mirror(&server.url(), "shop", 2);
    let wanted =
        [["MIXED", "SET GLOBAL binlog_format = ROW"], ["MINIMAL", "SET GLOBAL binlog_row_image = FULL"]];
    apply(server, &assert_found(&job, "problem", &wanted));
    assert_found(&job, "problem", &[]);
}

/// Runs the SQL of each fix as it is printed.
fn apply(server: &Server, fixes: &[String]) {
    fixes.iter().for_each(|fix| server.run(fix.strip_prefix("run ").unwrap().split(", ").next().unwrap()));
}

fn retention_is_judged_and_shown(server: &Server) {
    let job = Job::mirror(&server.url(), "shop", 2);
    let shown = |words: &str| {
        job.sync().ok();
        assert!(job.run("status", &[]).ok().contains(words), "{words}");
        job.status()["retention"].clone()
    };
    // MySQL 5.7 counts in whole days.
    let in_seconds = server.connect().try_run("SET GLOBAL binlog_expire_logs_seconds = 7200").is_ok();
    if in_seconds {
        apply(server, &assert_found(&job, "warning", &[["for only 2 h", "binlog_expire_logs_seconds"]]));
    } else {
        server.run("SET GLOBAL expire_logs_days = 7");
    }
    assert_found(&job, "warning", &[]);
    let retention = shown("at least 6 days left: the server keeps its binlog for 7 days");
    assert!(retention["kept_seconds"] == 604_800 && retention["left_seconds"].as_u64().unwrap() < 604_800);
    server.run(if in_seconds {
        "SET GLOBAL binlog_expire_logs_seconds = 0"
    } else {
        "SET GLOBAL expire_logs_days = 0"
    });
    assert_eq!(shown("until someone purges it"), json!({"kept_seconds": null, "left_seconds": null}));

    server.run(
        "CREATE TABLE mysql.rds_configuration (name VARCHAR(100) PRIMARY KEY, value VARCHAR(100), description TEXT); \
         INSERT INTO mysql.rds_configuration VALUES ('binlog retention hours', NULL, ''), ('source delay', '0', '')",
    );
    let new = Job::mirror(&server.url(), "shop", 2);
    let call = "CALL mysql.rds_set_configuration('binlog retention hours'";
    assert_found(&new, "problem", &[["keeps no binlog", call]]);
    new.sync().fails(1, &["keeps no binlog", call]);
    // Waiting would only cost a job that has begun its position.
    assert_eq!(shown("none left"), json!({"kept_seconds": 0, "left_seconds": 0}));
    server.run("UPDATE mysql.rds_configuration SET value = '3' WHERE value IS NULL");
    assert_found(&new, "warning", &[["for only 3 h", call]]);
    let synced = new.sync();
    assert!(synced.stderr.contains("for only 3 h"), "{synced:#?}");
    synced.ok();
    assert_eq!(shown("for 3 hours")["kept_seconds"], 10_800);
    server.run("DROP TABLE mysql.rds_configuration");
}

fn a_purge_is_cured_by_a_resync(server: &Server) {
    let jobs = both(server, "shop", 2);
    jobs.iter().for_each(|job| drop(job.sync().ok()));
    server.run("DELETE FROM shop.t WHERE id = 1; CREATE TABLE shop.u AS SELECT * FROM shop.t");
    purge(server);
    for job in &jobs {
        let command = |verb| format!("plimsoll {verb} {}", job.path("job.toml").display());
        assert_found(job, "problem", &[["", &command("resync")]]);
        let before = job.output();
        job.sync().fails(1, &["purged", &command("resync")]);
        assert_eq!(job.output(), before);
        // One table's copy does not give the job another position.
        job.run("resync", &["shop.t"]).ok();
        job.sync().fails(1, &["purged"]);
        assert_eq!(job.status()["next"], command("resync"));
        assert!(!job.run("status", &[]).ok().contains("CONFIG"));
        job.run("resync", &[]).ok();
        assert_eq!(job.status()["next"], command("sync"));
        assert_found(job, "problem", &[]);
        job.sync().ok();
        job.assert_equals(server, "shop");
    }
}

#[test]
fn generated_columns_are_warned_of_where_the_server_leaves_them_out() {
    let server = Server::shared();
    create(server, "worked_out", 2);
    server.run(
        "CREATE TABLE worked_out.g (id INT PRIMARY KEY, n INT, v INT AS (n + 1) VIRTUAL, s INT AS (n + 2) STORED); \
         INSERT INTO worked_out.g (id, n) VALUES (1, 1)",
    );
    let job = Job::jsonl(&server.url(), "worked_out", 2);
    let warnings = found(&job, "warning");
    let is_warned =
        warnings.iter().any(|(cause, _)| cause.contains("worked_out.g has generated columns (v, s)"));
    assert_eq!(warnings.len(), usize::from(is_warned), "{warnings:?}");
    job.sync().ok();
    server.run("UPDATE worked_out.g SET n = 2");
    job.sync().ok();
    job.assert_equals(server, "worked_out");
}

#[test]
fn an_action_on_update_is_warned_of_on_mysql_5() {
    let server = Server::shared();
    create(server, "skipping", 2);
    let job = Job::jsonl(&server.url(), "skipping", 2);
    let add_child = |name: &str, action: &str| {
        server.run(&format!(
            "CREATE TABLE skipping.{name} (id INT PRIMARY KEY, t INT, FOREIGN KEY (t) REFERENCES skipping.t (id) {action})"
        ));
    };
    add_child("a", "ON DELETE CASCADE");
    assert_found(&job, "warning", &[]);
    add_child("b", "ON UPDATE CASCADE");
    add_child("c", "ON UPDATE SET NULL");
    let cause = "skipping.b has a foreign key with ON UPDATE CASCADE or SET NULL, as in 1 more of the tables";
    let repair = format!("`plimsoll verify {} --repair`", job.path("job.toml").display());
    assert_found(&job, "warning", server.is_mysql_5().then_some([cause, &repair]).as_slice());
}
