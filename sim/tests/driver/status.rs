//! What a job's handle says of it.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use plimsoll_engine::run::Options;
use plimsoll_engine::{ErrorKind, Handle, Phase, Readiness, Repair, Resync};
use plimsoll_sim::plan::{Birth, Definition, Refuser, TableSetup};

use crate::rig::{seconds_since, sleep, table, test, test_on};

fn slowly() -> Options {
    Options { rows_per_second: NonZeroU64::new(2), ..Options::default() }
}

fn readiness(job: &Handle) -> [Readiness; 2] {
    ["sim.t0", "sim.t1"].map(|name| job.readiness(name))
}

fn lag(job: &Handle) -> f64 {
    job.status().lag.unwrap().as_secs_f64()
}

#[test]
fn the_status_follows_a_job_from_its_start_to_its_stop() {
    test(async |rig| {
        let began = Instant::now();
        let job = rig.start(slowly());
        let status = job.status();
        assert_eq!((status.phase, status.position, status.lag), (Phase::Starting, None, None));
        assert_eq!(readiness(&job), [Readiness::Waiting; 2]);

        sleep(2.2).await;
        let status = job.status();
        assert_eq!((status.phase, status.position.as_deref()), (Phase::Copying, Some("binlog.000001:4")));
        let copying = status.table("sim.t0").unwrap();
        assert_eq!(copying.readiness, Readiness::Copying);
        assert!((1..8).contains(&copying.copied_rows.unwrap()) && (1..=5).contains(&status.copied_rows));
        assert!(format!("{job:?}").contains("Copying"));

        job.live("sim.t0").await.unwrap();
        assert_eq!(rig.state().rows["sim.t0"].len(), 8);
        job.catch_up().await.unwrap();
        assert!((7.0..10.0).contains(&seconds_since(began)), "16 rows at 2 a second");
        for table in [0, 1, 1] {
            rig.update(table);
            job.catch_up().await.unwrap();
        }
        let status = job.status();
        assert_eq!((status.phase, status.copied_rows, status.changes), (Phase::Following, 16, 3));
        assert_eq!(status.position.as_deref(), Some("binlog.000001:34"));
        assert_eq!(Vec::from_iter(status.tables().map(|table| table.readiness)), [Readiness::Live; 2]);
        assert!(status.table("sim.other").is_none() && status.waiting.is_none() && status.error.is_none());
        assert!(
            job.live("sim.other").await.unwrap_err().cause().contains("captures no table named sim.other")
        );

        job.stop().await.unwrap();
        assert_eq!((job.status().phase, readiness(&job)), (Phase::Stopped, [Readiness::Stale; 2]));
        assert_eq!(job.live("sim.t0").await.unwrap_err().kind(), ErrorKind::Stopped);
        assert_eq!(rig.state().sink_calls.last(), Some(&"close"));
        assert_eq!(rig.state().recorded, ["end None"]);
    });
}

#[test]
fn a_job_with_no_table_is_following() {
    test_on(vec![TableSetup { absent: true, ..table(8) }], async |rig| {
        let status = rig.live(Options::default()).await.status();
        assert_eq!((status.phase, status.position.is_some()), (Phase::Following, true));
    });
}

#[test]
fn a_parked_table_is_suspended_until_a_resync_has_copied_it() {
    test(async |rig| {
        rig.sync(Options::default()).await;
        let parking = |name: &str| Options { park: vec![name.to_owned()], ..Options::default() };
        let job = rig.start(parking("sim.t1"));
        assert!(job.status().resync_pending);
        job.catch_up().await.unwrap();
        let status = job.status();
        assert_eq!((status.phase, status.resync_pending), (Phase::Following, false));
        assert_eq!(Vec::from_iter(status.suspended().map(ToString::to_string)), ["sim.t1"]);
        assert_eq!(readiness(&job), [Readiness::Live, Readiness::Suspended]);
        assert!(job.live("sim.t1").await.unwrap_err().cause().contains("is parked"));
        job.stop().await.unwrap();

        let job = rig.live(parking("sim.t0")).await;
        assert_eq!(job.status().phase, Phase::Suspended);
        job.stop().await.unwrap();

        // The batch that ends its parking is yet to be committed when `live` is called.
        let job = rig.start(Options { resync: Some(Resync::Tables(vec!["sim.t1".to_owned()])), ..slowly() });
        job.live("sim.t1").await.unwrap();
        assert_eq!(readiness(&job), [Readiness::Suspended, Readiness::Live]);
    });
}

#[test]
fn a_table_that_is_compared_is_repairing() {
    test(async |rig| {
        rig.sync(Options::default()).await;
        let job = rig.start(Options { repair: Some(Repair::Tables(vec!["sim.t1".to_owned()])), ..slowly() });
        sleep(1.5).await;
        assert_eq!(readiness(&job), [Readiness::Live, Readiness::Repairing]);
        job.live("sim.t1").await.unwrap();
        assert_eq!(rig.state().findings, ["compared sim.t1"]);
    });
}

#[test]
fn a_table_that_is_left_out_is_named_once_and_never_live() {
    test_on(vec![table(8), TableSetup { absent: true, ..table(8) }], async |rig| {
        let job = rig.live(Options::default()).await;
        rig.define(1, Definition::Create(Birth::Plain, 1));
        rig.define(1, Definition::Spoil(Refuser::Catalog));
        job.catch_up().await.unwrap();
        rig.define(0, Definition::AddColumn(0));
        job.catch_up().await.unwrap();
        assert_eq!(Vec::from_iter(job.status().left_out().map(|(name, _)| name.to_string())), ["sim.t1"]);
        assert!(job.live("sim.t1").await.unwrap_err().cause().contains("cannot be followed"));
        assert_eq!(rig.logged("leaving sim.t1 out").len(), 1);
    });
}

#[test]
fn the_lag_is_short_when_idle_and_grows_while_the_sink_stalls() {
    test(async |rig| {
        let job = rig.live(Options::default()).await;
        sleep(30.0).await;
        assert!(lag(&job) < 1.1);
        let calls = std::mem::take(&mut rig.state().source_calls);
        sleep(30.0).await;
        assert!((29..=31).contains(&rig.state().source_calls), "one call a second, after {calls}");

        rig.state().hangs_in = Some("commit");
        rig.update(0);
        sleep(200.0).await;
        assert!((200.0..201.5).contains(&lag(&job)));
        rig.state().hangs_in = None;
        sleep(0.3).await;
        assert!(lag(&job) < 1.5);
    });
}

#[test]
fn a_job_that_starts_behind_takes_its_lag_from_its_last_transaction() {
    test(async |rig| {
        rig.state().transaction_age = Some(Duration::from_secs(500));
        let job = rig.live(Options::default()).await;
        rig.update(0);
        job.catch_up().await.unwrap();
        job.stop().await.unwrap();
        rig.state().is_stream_silent = true;
        let job = rig.start(Options::default());
        sleep(5.0).await;
        assert!((504.0..508.0).contains(&lag(&job)));
    });
}

#[test]
fn a_sink_that_hangs_shows_in_the_status_and_once_in_the_log() {
    for (call, doing) in [("write", "to take rows"), ("commit", "to commit"), ("probe", "to answer")] {
        test(async |rig| {
            let job = rig.live(Options::default()).await;
            rig.state().hangs_in = Some(call);
            (call != "probe").then(|| rig.update(0));
            sleep(9.0).await;
            assert_eq!((job.status().phase, job.status().waiting), (Phase::Following, None));
            sleep(5.0).await;
            assert_eq!((job.status().phase, job.status().waiting), (Phase::Retrying, None));
            assert!(job.status().error.unwrap().cause().contains("has not answered for over 10 s"));
            assert_eq!(readiness(&job), [Readiness::Stale; 2]);
            assert!(rig.logged("for over 30 s").is_empty());
            sleep(60.0).await;
            assert_eq!(job.status().waiting, Some(format!("waiting for the sink {doing}")));
            assert_eq!(rig.logged(&format!("{doing} for over 30 s")).len(), 1);
            rig.state().hangs_in = None;
            job.catch_up().await.unwrap();
            sleep(0.2).await;
            assert_eq!((job.status().phase, job.status().waiting), (Phase::Following, None));
        });
    }
}

#[test]
fn an_empty_sink_has_no_live_table() {
    test(async |rig| {
        rig.state().info =
            Some(plimsoll_engine::SinkInfo::new("test", plimsoll_engine::Guarantee::Atomic).volatile());
        let job = rig.live(Options::default()).await;
        rig.state().held = None;
        rig.state().hangs_in = Some("resume");
        rig.state().fails_in = Some(("probe", ErrorKind::Outage));
        sleep(5.0).await;
        assert_eq!((job.status().tables().count(), job.status().lag), (0, None));
    });
}

#[test]
fn a_wait_for_a_lock_names_its_table() {
    for (before, purpose) in [(0.0, "read its schema"), (1.2, "copy it")] {
        test_on(vec![table(8)], async |rig| {
            let is_locked = Arc::clone(&rig.state().settings.is_locked);
            let job = rig.start(slowly());
            sleep(before).await;
            is_locked.store(true, Relaxed);
            sleep(35.0).await;
            assert_eq!(
                job.status().waiting,
                Some(format!("waiting for another session's lock on sim.t0, to {purpose}"))
            );
            is_locked.store(false, Relaxed);
            job.catch_up().await.unwrap();
            sleep(1.1).await;
            assert_eq!(job.status().waiting, None);
        });
    }
}

#[test]
fn a_job_whose_task_is_dropped_has_failed() {
    test(async |rig| {
        let (job, task) = rig.job(rig.sink(), Options::default());
        drop(task);
        assert_eq!(job.wait().await.unwrap_err().cause(), "the job's task panicked or was dropped");
    });
}
