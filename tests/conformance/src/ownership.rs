//! Whose a target is: another tool's, another job's, or that of a table which has moved or left.

use plimsoll_tests::Removals;

use crate::Fixture;
use crate::scene::{Scene, resume, set};

/// A right row, a wrong one and a stray. The ids 2 and 3 of the source are wrong and missing.
const FOREIGN_ROWS: [(u32, u32); 3] = [(1, 1), (2, 7), (8, 8)];

/// A target with rows that no job put there stops `check` and `sync`, unless `existing = "replace"`.
pub fn foreign_rows_are_replaced_only_on_request<F: Fixture>() {
    let scene = Scene::<F>::new("replaced", &["t"]);
    scene.sink.load(&scene.target("t"), &FOREIGN_ROWS);
    let before = scene.rows("t");
    assert_eq!(before.len(), FOREIGN_ROWS.len());
    let job = scene.job();
    let checked = job.run("check", &[]);
    assert!(checked.code == Some(1) && checked.stdout.contains("existing"), "{checked:?}");
    job.sync().fails(1, &["existing", "replace"]);
    scene.assert_rows("t", &before);

    set(&job, "sink", "existing = 'replace'");
    scene.assert_follows(&job);
}

/// With `existing = "adopt"` a repair takes such rows over, and the job goes on from there.
pub fn foreign_rows_are_adopted_only_on_request<F: Fixture>() {
    let scene = Scene::<F>::new("adopted", &["t"]);
    scene.sink.load(&scene.target("t"), &FOREIGN_ROWS);
    let before = scene.rows("t");
    scene.job().sync().fails(1, &["existing"]);
    let job = scene.job();
    set(&job, "sink", "existing = 'adopt'");
    let repaired = job.run("verify", &["--repair"]);
    if !F::ADOPTS {
        repaired.fails(2, &["adopt"]);
        return scene.assert_rows("t", &before);
    }
    repaired.ok();
    scene.assert_rows("t", &scene.source_rows("t"));

    job.edit("existing = 'adopt'", "");
    for sql in ["ALTER TABLE t ADD m INT DEFAULT 2; DELETE FROM t WHERE id = 3", "TRUNCATE t"] {
        scene.run(sql);
        scene.assert_follows(&job);
    }
}

/// A second job for the same table is refused. With `existing = "replace"` it takes the table, and the first job stops.
pub fn a_second_job_takes_over_only_on_request<F: Fixture>() {
    let scene = Scene::<F>::new("rivals", &["t"]);
    let [first, second] = [scene.job(), scene.job()];
    first.sync().ok();
    second.sync().fails(1, &["another job", "existing"]);

    let running = resume(&first);
    set(&second, "sink", "existing = 'replace'");
    second.sync().ok();
    let before = scene.source_rows("t");
    scene.run("INSERT INTO t VALUES (9, 9)");
    running.wait().fails(1, &["another job"]);
    scene.assert_rows("t", &before);
    scene.assert_follows(&second);
}

/// A table whose route has changed stops the job. A resync moves it, and frees its old target.
pub fn a_changed_route_needs_a_resync<F: Fixture>() {
    let scene = Scene::<F>::new("moved", &["t"]);
    let job = scene.job();
    job.edit("{table}", "first_{table}");
    job.sync().ok();
    let before = scene.source_rows("t");
    job.edit("first_{table}", "{table}");
    scene.run("INSERT INTO t VALUES (9, 9)");
    job.sync().fails(1, &["routes", &scene.name("t"), "resync"]);
    scene.assert_rows("first_t", &before);

    job.run("resync", &[&scene.name("t")]).ok();
    scene.assert_follows(&job);
    scene.assert_rows("first_t", &[]);
}

/// A table that is not captured any more keeps its rows until `drop_removed` names it.
pub fn removed_tables_stay_until_they_are_dropped<F: Fixture>() {
    let scene = Scene::with(F::start, "removed");
    Removals {
        server: F::source(),
        database: &scene.database,
        job: &scene.job(),
        rows: &|table| scene.sink.rows(&scene.target(table)),
        delete: &|table| scene.sink.delete(&scene.target(table)),
    }
    .check();
}
