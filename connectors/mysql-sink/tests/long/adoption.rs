//! `verify`, `--repair`, and tables that another tool has loaded.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use plimsoll_tests::Job;

use crate::support::{assert_follows, assert_merged, count, job, job_between, route, run, server};

#[test]
fn a_column_that_would_round_is_noticed() {
    run("CREATE DATABASE rounds; CREATE TABLE rounds.t (id INT PRIMARY KEY, at DATETIME(3))");
    let job = job("rounds");
    job.sync().ok();
    run(
        "ALTER TABLE rounds_copy.t MODIFY at DATETIME; INSERT INTO rounds.t VALUES (1, '2020-01-01 00:00:00.123')",
    );
    job.sync().fails(1, &["rounds_copy.t", "datetime(3)", "resync"]);
    job.run("resync", &["rounds.t"]).ok();
    assert_follows(&job, "rounds");
}

#[test]
fn an_old_dump_is_adopted() {
    // A dump makes each table by the statement that SHOW CREATE TABLE gives.
    let tables = "CREATE TABLE users (id INT AUTO_INCREMENT PRIMARY KEY, n INT, twice INT AS (2 * n), KEY (n), \
            at TIMESTAMP(6) DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6)); \
        CREATE TABLE orders (id INT PRIMARY KEY, user INT, FOREIGN KEY (user) REFERENCES users (id))";
    run(&format!(
        "CREATE DATABASE dumped; USE dumped; {tables}; INSERT INTO users (id, n) VALUES (0, 0), (1, 1), (2, 2); \
         INSERT INTO orders VALUES (1, 1); CREATE DATABASE dumped_copy; USE dumped_copy; {tables}; \
         INSERT INTO users (id, n, at) SELECT id, n, at FROM dumped.users; INSERT INTO orders VALUES (1, 1); \
         CREATE TRIGGER bump BEFORE INSERT ON users FOR EACH ROW SET NEW.n = NEW.n + 1; \
         USE dumped; UPDATE users SET n = 5 WHERE id < 2; DELETE FROM users WHERE id = 2; INSERT INTO orders VALUES (2, 0); \
         CREATE TABLE newer (id INT PRIMARY KEY); INSERT INTO newer VALUES (1)"
    ));
    let job = job("dumped");
    job.edit("kind =", "existing = 'adopt'\nkind =");
    job.run("verify", &["--repair"]).fails(1, &["cannot see", "GRANT TRIGGER ON `dumped_copy`.*"]);
    run("GRANT TRIGGER ON dumped_copy.* TO sink@'%'");
    assert!(job.run("check", &[]).stdout.contains("its trigger bump"));
    job.run("verify", &["--repair"]).fails(1, &["its trigger bump"]);
    run("DROP TRIGGER dumped_copy.bump");
    job.run("verify", &["--repair"]).ok();
    assert_follows(&job, "dumped");
    run("USE dumped; ALTER TABLE users ADD note TEXT NOT NULL; UPDATE users SET n = 6 WHERE id = 1");
    assert_follows(&job, "dumped");
    assert_eq!(
        count(
            "information_schema.key_column_usage WHERE table_schema = 'dumped_copy' AND referenced_table_name = 'users'"
        ),
        1
    );
    assert_eq!(server().tables("dumped_copy").len(), 3);
}

#[test]
fn a_report_of_an_earlier_run_does_not_spare_a_dump_its_repair() {
    run("CREATE DATABASE told; CREATE TABLE told.t (id INT PRIMARY KEY); INSERT INTO told.t VALUES (1); \
         CREATE DATABASE told_copy; CREATE TABLE told_copy.t LIKE told.t; INSERT INTO told_copy.t VALUES (2); \
         GRANT TRIGGER ON told_copy.* TO sink@'%'");
    let earlier = Job::mirror(&server().url(), "told", 9);
    earlier.sync().ok();
    let job = job("told");
    job.edit("kind =", "existing = 'adopt'\nkind =");
    fs::create_dir(job.path("state")).unwrap();
    fs::copy(earlier.path("state/status.json"), job.path("state/status.json")).unwrap();
    assert_follows(&job, "told");
}

#[test]
fn a_foreign_table_is_replaced_if_the_config_says_so() {
    run("CREATE DATABASE over_; CREATE TABLE over_.t (id INT PRIMARY KEY); INSERT INTO over_.t VALUES (1); \
         CREATE DATABASE over__copy; CREATE TABLE over__copy.t (x TEXT) ENGINE = MyISAM");
    let job = job("over_");
    job.edit("kind =", "existing = 'adopt'\nkind =");
    job.sync().fails(1, &["cannot be adopted", "InnoDB"]);
    let job = crate::support::job("over_");
    job.edit("kind =", "existing = 'replace'\nkind =");
    assert_follows(&job, "over_");
}

#[test]
fn adoption_goes_on_beside_writes_to_rows_that_the_sink_lacks() {
    run(
        "CREATE DATABASE busy; CREATE TABLE busy.t (id INT PRIMARY KEY, n INT); INSERT INTO busy.t VALUES (1, 0), (2, 0); \
         CREATE DATABASE busy_copy; CREATE TABLE busy_copy.t LIKE busy.t; INSERT INTO busy_copy.t VALUES (2, 7), (3, 7); \
         GRANT TRIGGER ON busy_copy.* TO sink@'%'",
    );
    let (job, is_over) = (job("busy"), AtomicBool::new(false));
    job.edit("kind =", "existing = 'adopt'\nkind =");
    let ended = std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut writer = server().connect();
            while !is_over.load(Relaxed) {
                writer.run("UPDATE busy.t SET n = n + 1");
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
        });
        let ended = job.run("verify", &["--repair"]);
        is_over.store(true, Relaxed);
        ended
    });
    ended.ok();
    assert_follows(&job, "busy");
}

#[test]
fn labels_that_the_table_would_confuse_are_not_adopted() {
    run("CREATE DATABASE twins; CREATE TABLE twins.t (id INT PRIMARY KEY, e ENUM('a','A')); \
         INSERT INTO twins.t VALUES (1, 2); CREATE DATABASE twins_copy; CREATE TABLE twins_copy.t LIKE twins.t; \
         GRANT TRIGGER ON twins_copy.* TO sink@'%'");
    let job = job("twins");
    job.edit("kind =", "existing = 'adopt'\nkind =");
    job.run("verify", &["--repair"]).fails(1, &["cannot be adopted", "only in case"]);
    run("ALTER TABLE twins_copy.t MODIFY e ENUM('a','A') COLLATE utf8mb4_bin");
    job.run("verify", &["--repair"]).ok();
    assert_follows(&job, "twins");
}

#[test]
fn a_default_of_a_merged_table_does_not_pass_for_a_shards_value() {
    run(
        "CREATE DATABASE preset; CREATE TABLE preset.a (id INT PRIMARY KEY); INSERT INTO preset.a VALUES (1); \
         CREATE DATABASE preset_all; GRANT TRIGGER ON preset_all.* TO sink@'%'; \
         CREATE TABLE preset_all.t (id INT, n INT DEFAULT 7, _origin VARCHAR(191), PRIMARY KEY (_origin, id)); \
         INSERT INTO preset_all.t (id, _origin) VALUES (1, 'preset.a')",
    );
    let rest = format!("existing = 'adopt'\n{}", route("preset.*", "preset_all.t"));
    let job = job_between(server(), server(), "preset.*", &rest);
    job.run("verify", &["--repair"]).ok();
    run("ALTER TABLE preset.a ADD n INT");
    job.sync().ok();
    assert_merged(("preset_all", "t"), &[("", "preset", "a")]);
}

#[test]
fn rows_that_no_job_has_claimed_keep_their_values() {
    run("CREATE DATABASE early; CREATE TABLE early.a (id INT PRIMARY KEY, at DATETIME, n INT); \
         CREATE DATABASE early_all; GRANT TRIGGER ON early_all.* TO sink@'%'; \
         CREATE TABLE early_all.t (id INT, at DATETIME(6), n INT, _origin VARCHAR(191), PRIMARY KEY (_origin, id)); \
         INSERT INTO early_all.t VALUES (1, '2020-01-01 00:00:00.123456', 7, 'late.a')");
    let rest = format!("existing = 'adopt'\n{}", route("early.*", "early_all.t"));
    let job = job_between(server(), server(), "early.*", &rest);
    job.run("verify", &["--repair"]).ok();
    run("ALTER TABLE early.a DROP n; INSERT INTO early.a VALUES (1, NOW())");
    job.sync().ok();
    assert_eq!(count("early_all.t WHERE MICROSECOND(at) = 123456 AND n = 7"), 1);
    assert_eq!(job.run("verify", &[]).ok(), "");
}
