//! Crashes, zombies, rejected rows, and servers that have lost something.

use std::process::Command;

use plimsoll_tests::{Ordeal, wait_for};
use rustix::process::Signal;

use crate::scene::{Scene, resume, set};
use crate::{Fixture, Rejection};

/// The job is killed [`Fixture::KILLS`] times and the server once, while clients write and tables are altered.
pub fn kills_under_load_lose_and_repeat_nothing<F: Fixture>() {
    let mut scene = Scene::with(F::start_alone, "kills");
    let job = scene.job();
    Ordeal::new(F::source(), &scene.database).kills(F::KILLS).run(&job, || scene.sink.restart());
    scene.assert_follows(&job);
}

/// A process that hangs is replaced by one with a copy of its state. When it wakes, it stops and writes nothing.
pub fn a_zombie_is_fenced<F: Fixture>() {
    let scene = Scene::<F>::new("zombie", &["t"]);
    let [old, new] = [scene.job(), scene.job()];
    old.sync().ok();
    let zombie = resume(&old);
    zombie.signal(Signal::STOP);
    let stat = format!("/proc/{}/stat", zombie.id());
    wait_for("it to hang", || std::fs::read_to_string(&stat).unwrap().contains(") T ").then_some(()));
    assert!(
        Command::new("cp").arg("-R").args([old.path("state"), new.path("state")]).status().unwrap().success()
    );

    // Each run has a greater epoch, so the zombie stays behind when it opens the sink again.
    for _ in 0..4 {
        scene.run("UPDATE t SET n = n + 1");
        new.sync().ok();
    }
    let before = scene.source_rows("t");
    scene.run("DELETE FROM t WHERE id = 1");
    zombie.signal(Signal::CONT);
    let ended = zombie.wait();
    assert!(ended.code == Some(1) && ended.stderr.contains("a newer run"), "{ended:?}");
    scene.assert_rows("t", &before);
    scene.assert_follows(&new);
}

/// The job stops at such a row. Once its table is parked the others flow, and a resync brings it back.
pub fn a_rejected_row_is_named_and_its_table_can_be_parked<F: Fixture>() {
    let scene = Scene::<F>::new("rejected", &["other"]);
    scene.run("CREATE TABLE t (id INT PRIMARY KEY, note LONGTEXT); INSERT INTO t VALUES (1, 'a'), (2, 'a')");
    let job = scene.job();
    job.sync().ok();
    let before = scene.source_rows("t");
    let Rejection { value, reason } = scene.sink.reject(&scene.target("t"));
    scene.run(&format!("BEGIN; INSERT INTO other VALUES (9, 9); INSERT INTO t VALUES (7, {value}); COMMIT"));
    job.follow_remedy(&[&format!("rejects the row of {} with the key [7]", scene.name("t")), reason], "park");

    scene.run("DELETE FROM t WHERE id = 1; DELETE FROM other WHERE id = 1");
    job.sync().ok();
    scene.assert_equal("other");
    scene.assert_rows("t", &before);
    assert!(job.run("status", &[]).ok().contains("suspended"));

    scene.run("UPDATE t SET note = 'a'");
    job.run("resync", &[&scene.name("t")]).ok();
    scene.assert_follows(&job);
}

/// A target that was deleted is noticed though its table has no changes, and a resync makes it again.
pub fn a_deleted_target_is_noticed<F: Fixture>() {
    let scene = Scene::<F>::new("deleted", &["t", "other"]);
    let job = scene.job();
    job.sync().ok();
    let running = resume(&job);
    scene.sink.delete(&scene.target("t"));
    if F::AUDITS_TARGETS {
        running.wait().fails(1, &["resync", &scene.name("t")]);
        job.sync().fails(1, &["resync", &scene.name("t")]);
    } else {
        drop(running);
        assert_eq!(job.run("verify", &[]).code, Some(3));
    }
    job.run("resync", &[&scene.name("t")]).ok();
    scene.assert_follows(&job);
}

/// A job whose sink has lost batches starts over, and never hears of the tables that the source dropped meanwhile. Their rows go,
/// but those of tables that are excluded or parked stay.
pub fn a_start_over_discards_only_the_tables_that_were_dropped<F: Fixture>() {
    let scene = Scene::<F>::new("restored", &["t", "dropped", "excluded", "parked", "shard_a", "shard_b"]);
    let job = scene.merging_job("key");
    job.sync().ok();
    let before = scene.source_rows("t");
    let restore = scene.sink.back_up();
    for _ in 0..3 {
        scene.run("UPDATE t SET n = n + 1");
        job.sync().ok();
    }
    restore();
    scene.run(
        "DROP TABLE dropped, shard_b; DELETE FROM t WHERE id = 1; DELETE FROM excluded; DELETE FROM parked",
    );
    set(&job, "source", &format!("exclude = ['{}']", scene.name("excluded")));
    if !F::IS_VOLATILE {
        job.follow_remedy(&["ends at batch"], "resync");
        job.run("park", &[&scene.name("parked")]).ok();
    }
    job.sync().ok();
    scene.assert_equal("t");
    scene.assert_merged(&["shard_a"]);
    scene.assert_rows("dropped", &[]);
    scene.assert_rows("excluded", &before);
    scene.assert_rows("parked", if F::IS_VOLATILE { &[] } else { &before });
}
