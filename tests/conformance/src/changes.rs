//! Changes to rows and schemas, and the comparisons that find and correct differences.

use plimsoll_tests::{Job, Rereads, check_cascades};

use crate::Fixture;
use crate::scene::Scene;

/// Rows trade keys and unique values, columns come, go and trade names, and tables are emptied, made and dropped.
pub fn rows_follow_schema_changes_and_truncates<F: Fixture>() {
    let scene = Scene::<F>::new("changes", &["other"]);
    let key = if F::TAKES_KEYLESS_TABLES { "" } else { "id INT AUTO_INCREMENT PRIMARY KEY," };
    scene.run(&format!(
        "CREATE TABLE t (code VARCHAR(9) PRIMARY KEY, seat INT UNIQUE, a INT, b INT, old TEXT); \
         INSERT INTO t VALUES ('a', 1, 1, 2, 'é''\"'), ('b:c', 2, NULL, 4, ''); \
         CREATE TABLE bag ({key} word VARCHAR(9)); INSERT INTO bag (word) VALUES ('A'), ('a'), ('a'), (NULL)"
    ));
    let job = scene.job();
    for sql in [
        "DO 0",
        "BEGIN; UPDATE t SET seat = NULL WHERE code = 'a'; UPDATE t SET seat = 1, code = 'B' WHERE code = 'b:c'; \
         UPDATE t SET seat = 2 WHERE code = 'a'; COMMIT; DELETE FROM bag WHERE HEX(word) = '61' LIMIT 1; \
         ALTER TABLE t ADD tier VARCHAR(9) NOT NULL DEFAULT 'basic' FIRST, DROP old; INSERT INTO t (code) VALUES ('c')",
        "ALTER TABLE t CHANGE a b INT, CHANGE b a INT; ALTER TABLE t MODIFY a BIGINT; UPDATE t SET a = 1e10 WHERE code = 'c'; \
         INSERT INTO bag (word) VALUES ('lost'); TRUNCATE bag; INSERT INTO bag (word) VALUES ('b'), ('b'); \
         CREATE TABLE newer LIKE other; INSERT INTO newer VALUES (7, 7); DROP TABLE other",
    ] {
        scene.run(sql);
        scene.assert_follows(&job);
    }
    scene.assert_rows("other", &[]);
}

/// The rows that a foreign key deletes or updates.
pub fn cascades_arrive<F: Fixture>() {
    let scene = Scene::with(F::start, "cascades");
    check_cascades(F::source(), &scene.database, &scene.job(), &|table| {
        scene.sink.rows(&scene.target(table))
    });
}

/// `verify` lists rows that differ, and `--repair` corrects them.
pub fn drift_is_found_and_repaired<F: Fixture>() {
    let scene = Scene::<F>::new("drift", &["t"]);
    let job = scene.job();
    scene.assert_follows(&job);
    let before = scene.rows("t");
    scene.run(
        "SET sql_log_bin = 0; DELETE FROM t WHERE id = 1; UPDATE t SET n = 7 WHERE id = 2; INSERT INTO t VALUES (9, 9)",
    );
    let found = job.run("verify", &[]);
    assert_eq!(found.code, Some(3), "{found:?}");
    for (kind, id) in [("stray", 1), ("different", 2), ("missing", 9)] {
        let line = format!("{kind:11}{}:[{id}]", scene.name("t"));
        assert!(found.stdout.contains(&line), "{line} is not in {}", found.stdout);
    }
    scene.assert_rows("t", &before);
    job.run("verify", &["--repair"]).ok();
    scene.assert_equal("t");
    scene.run("UPDATE t SET n = n + 1");
    scene.assert_follows(&job);
}

/// Migrations that cannot be followed from the binlog are followed by comparing, with no new copy.
pub fn tables_are_read_again_in_place<F: Fixture>() {
    check_rereads::<F>("rereads", |_, job| drop(job.sync().ok()));
}

/// The same, while the job is killed again and again.
pub fn tables_are_read_again_through_kills<F: Fixture>() {
    check_rereads::<F>("killed_rereads", |rereads, job| rereads.sync_through_kills(job));
}

fn check_rereads<F: Fixture>(name: &str, sync: impl Fn(&Rereads<'_>, &Job)) {
    let scene = Scene::with(F::start, name);
    let left_out: &[&str] = if F::TAKES_KEYLESS_TABLES { &[] } else { &["keyless"] };
    let rereads = Rereads::new(F::source(), &scene.database, left_out);
    let job = scene.job();
    job.sync().ok();
    let targets = Vec::from_iter(rereads.cases.iter().map(|case| scene.target(case.table)));
    let watches = Vec::from_iter(targets.iter().map(|target| {
        let keeps_row = ["same", "partition", "scale", "unsigned"].contains(&&*target.table);
        scene.sink.watch(target, keeps_row.then_some(99))
    }));
    rereads.migrate();
    sync(&rereads, &job);
    scene.assert_follows(&job);
    watches.into_iter().for_each(|assert_unchanged| assert_unchanged());
}
