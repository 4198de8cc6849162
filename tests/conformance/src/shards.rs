//! Several tables in one target.

use plimsoll_tests::Job;

use crate::Fixture;
use crate::scene::{Scene, set};

/// Each step changes `shard_a` or `shard_b` alone, and must leave the other's rows as they are.
const STEPS: [&str; 4] = [
    "DO 0",
    "ALTER TABLE shard_a ADD tier INT NOT NULL DEFAULT 7, CHANGE n m BIGINT; UPDATE shard_b SET n = n + 1; \
     INSERT INTO shard_a VALUES (4, 1e10, 8)",
    "ALTER TABLE shard_b ADD tier INT NOT NULL DEFAULT 7, CHANGE n m BIGINT; TRUNCATE shard_a; \
     INSERT INTO shard_a VALUES (2, 9, 9)",
    "ALTER TABLE shard_b DROP tier",
];

/// The shards of one job have equal keys, and are altered, emptied, copied again and dropped.
pub fn shards_are_changed_one_at_a_time<F: Fixture>() {
    let scene = Scene::<F>::new("shards", &["shard_a", "shard_b"]);
    let job = scene.merging_job("key");
    for sql in STEPS {
        scene.run(sql);
        job.sync().ok();
        scene.assert_merged(&["shard_a", "shard_b"]);
    }
    scene.run("DROP TABLE shard_a; SET sql_log_bin = 0; DELETE FROM shard_b WHERE id = 1");
    job.run("resync", &[&scene.name("shard_b")]).ok();
    job.sync().ok();
    scene.assert_merged(&["shard_b"]);
    assert_eq!(job.run("verify", &[]).ok(), "");
}

/// Two jobs that run at once each have a shard, with the origin in the key, and then as a plain column.
pub fn two_jobs_share_a_target<F: Fixture>() {
    for (origin, offset) in [("key", 0), ("column", 10)] {
        let scene = Scene::<F>::new(&format!("two_jobs_{origin}"), &["shard_a", "shard_b"]);
        scene.run(&format!("UPDATE shard_b SET id = id + {offset}"));
        let jobs = [("eu", "shard_b"), ("us", "shard_a")].map(|(name, other)| {
            let job = scene.merging_job(origin);
            set(&job, "source", &format!("name = '{name}'\nexclude = ['{}']", scene.name(other)));
            job
        });
        for sql in STEPS {
            scene.run(sql);
            sync_together(&jobs);
            scene.assert_merged(&["eu/shard_a", "us/shard_b"]);
        }
        scene.run("SET sql_log_bin = 0; UPDATE shard_a SET m = 5");
        jobs[0].run("resync", &[&scene.name("shard_a")]).ok();
        sync_together(&jobs);
        scene.assert_merged(&["eu/shard_a", "us/shard_b"]);
        jobs.iter().for_each(|job| assert_eq!(job.run("verify", &[]).ok(), ""));

        scene.run("DROP TABLE shard_a");
        sync_together(&jobs);
        scene.assert_merged(&["us/shard_b"]);
    }
}

fn sync_together(jobs: &[Job; 2]) {
    for running in jobs.each_ref().map(|job| job.start("sync", &["--until-caught-up"])) {
        running.wait().ok();
    }
}
