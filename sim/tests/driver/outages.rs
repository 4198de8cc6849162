//! How a job waits an outage out, and how it holds back for a slow sink.

use std::num::NonZeroU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use plimsoll_engine::machine::Limits;
use plimsoll_engine::run::{self, Options};
use plimsoll_engine::{ErrorKind, Guarantee, Phase, SinkInfo};
use plimsoll_sim::plan::{Definition, Statement};

use crate::rig::{seconds_since, sleep, test};

fn retrying_for(seconds: u64) -> Options {
    Options { retry_for: Some(Duration::from_secs(seconds)), ..Options::default() }
}

#[test]
fn a_job_gives_up_only_after_one_long_outage() {
    test(async |rig| {
        let job = rig.live(retrying_for(20)).await;
        // An idle job ends an outage by reaching the binlog's end, and a busy one by a commit.
        for is_busy in [false, true, false] {
            rig.state().is_down = true;
            sleep(12.0).await;
            assert_eq!(job.status().phase, Phase::Retrying);
            assert_eq!(job.status().error.unwrap().cause(), "the source is down");
            rig.state().is_down = false;
            is_busy.then(|| rig.update(0));
            job.catch_up().await.unwrap();
            assert_eq!((job.status().phase, job.status().error), (Phase::Following, None));
        }
        assert_eq!(rig.logged("trying again in 0.1 s").len(), 3);
        rig.state().is_down = true;
        let began = Instant::now();
        assert!(job.wait().await.unwrap_err().cause().contains("gave up after 22 s"));
        assert!((20.0..25.0).contains(&seconds_since(began)));
        assert_eq!(job.status().phase, Phase::Failed);
    });
}

#[test]
fn a_run_that_gets_no_further_does_not_end_an_outage() {
    test(async |rig| {
        let job = rig.live(retrying_for(20)).await;
        rig.state().fails_in = Some(("commit", ErrorKind::Outage));
        rig.update(0);
        sleep(0.05).await;
        while job.status().phase == Phase::Retrying {
            sleep(0.001).await;
        }
        assert!(job.status().error.unwrap().cause().contains("gave up"));
        assert!(rig.state().recorded.iter().all(|line| !line.starts_with("rejected")));
    });
}

#[test]
fn a_stop_does_not_wait_for_a_retry_or_for_a_sink_that_does_not_open() {
    for hangs in [false, true] {
        test(async |rig| {
            rig.state().is_down = !hangs;
            rig.state().hangs_in = Some("open");
            let job = rig.start(Options::default());
            sleep(14.0).await;
            assert_eq!(job.status().phase, Phase::Retrying);
            let began = Instant::now();
            job.stop().await.unwrap();
            assert!(seconds_since(began) < 0.1);
        });
    }
}

#[test]
fn a_stream_is_dead_after_twenty_silent_seconds_but_not_while_it_is_held_back() {
    test(async |rig| {
        let limits = Limits { part_bytes: 100, batch_bytes: 200, ..Limits::default() };
        let job = rig.live(Options { limits, ..Options::default() }).await;
        rig.state().hangs_in = Some("write");
        (0..200).for_each(|_| rig.replica.write(&[(0, Statement::Update(0, 7))], SystemTime::now()));
        sleep(60.0).await;
        assert!(rig.state().streamed <= 8, "the stream is read no further than the queues hold");
        assert!(job.status().buffered_bytes > 1);
        rig.state().hangs_in = None;
        job.catch_up().await.unwrap();
        assert_eq!((job.status().changes, job.status().buffered_bytes), (1600, 0));
        assert!(rig.state().recorded.is_empty());

        rig.state().is_stream_silent = true;
        sleep(18.0).await;
        assert!(rig.logged("silent").is_empty());
        sleep(3.0).await;
        assert_eq!(rig.logged("the binlog stream was silent for 20 s").len(), 1);
    });
}

#[test]
fn a_stop_commits_what_has_been_streamed() {
    test(async |rig| {
        rig.state().info =
            Some(SinkInfo::new("test", Guarantee::Atomic).commit_interval(Duration::from_secs(60)));
        let job = rig.live(Options::default()).await;
        for _ in 0..3 {
            rig.update(0);
            sleep(0.1).await;
        }
        assert_eq!(job.status().changes, 0);
        job.stop().await.unwrap();
        assert_eq!(job.status().changes, 3);
    });
}

#[test]
fn a_sink_is_probed_only_between_batches() {
    test(async |rig| {
        let _job = rig.live(Options::default()).await;
        rig.state().sink_calls.clear();
        sleep(10.0).await;
        assert_eq!(rig.state().sink_calls, ["probe"; 3]);
    });
}

#[test]
fn a_batch_that_the_sink_rejects_is_recorded_and_names_its_alter() {
    for (call, has_commit) in [("write", false), ("commit", true)] {
        test(async |rig| {
            let job = rig.live(Options::default()).await;
            rig.state().fails_in = Some((call, ErrorKind::Sink));
            rig.define(0, Definition::AddColumn(0));
            let cause = job.wait().await.unwrap_err().cause().to_owned();
            assert!(cause.contains("after ALTER TABLE sim.t0") && cause.contains("is broken"), "{cause}");
            let rejected = format!("rejected 0 MiB in 1 parts, whole: true, commit: {has_commit}");
            assert_eq!(rig.state().recorded, [&rejected, "end Some(Sink)"]);
        });
    }
}

#[test]
fn a_sink_that_cannot_be_closed_fails_the_job() {
    test(async |rig| {
        rig.state().fails_in = Some(("close", ErrorKind::Sink));
        assert_eq!(rig.live(Options::default()).await.stop().await.unwrap_err().cause(), "close is broken");
    });
}

#[test]
fn an_outage_ends_when_a_new_run_gets_further_than_the_last() {
    test(async |rig| {
        let job = rig.start(Options { rows_per_second: NonZeroU64::new(1), ..Options::default() });
        sleep(0.5).await;
        rig.state().is_down = true;
        sleep(3.0).await;
        assert_eq!(job.status().phase, Phase::Retrying);
        rig.state().settings.is_locked.store(true, Relaxed);
        rig.state().is_down = false;
        sleep(10.0).await;
        assert_eq!(job.status().phase, Phase::Retrying);
        rig.replica.rotate();
        sleep(3.0).await;
        assert_eq!(job.status().phase, Phase::Copying);
    });
}

#[test]
fn one_call_fetches_the_sort_keys_of_a_whole_packet() {
    test(async |rig| {
        let _job = rig.start(Options { rows_per_second: NonZeroU64::new(1), ..Options::default() });
        sleep(2.3).await;
        let before = rig.state().source_calls;
        rig.replica.write(&[(0, Statement::Update(0, 0)); 50], SystemTime::now());
        sleep(0.2).await;
        assert!(rig.state().source_calls - before < 10);
    });
}

#[test]
fn the_stream_is_not_read_while_sort_keys_are_fetched() {
    test(async |rig| {
        let _job = rig.start(Options { rows_per_second: NonZeroU64::new(1), ..Options::default() });
        sleep(2.3).await;
        rig.state().call_seconds = 5.0;
        (0..100).for_each(|_| rig.update(0));
        sleep(1.0).await;
        assert_eq!(rig.state().streamed, 4, "one packet");
    });
}

#[test]
fn a_call_that_fails_in_an_outage_never_counts_as_a_refusal() {
    for call in 1..20 {
        test(async |rig| {
            rig.state().failing_call = Some(call);
            rig.sync(Options { limits: Limits { chunk_rows: 3, ..Limits::default() }, ..Options::default() })
                .await;
            assert_eq!(rig.state().recorded, ["outage", "end None"]);
        });
    }
}

#[test]
fn a_low_rate_has_fewer_readers_and_smaller_chunks() {
    test(async |rig| {
        rig.state().watcher = Some(|activity| {
            if let run::Activity::Begin(_, limits, _) = activity {
                assert_eq!((limits.readers, limits.chunk_rows), (3, 1));
            }
        });
        rig.sync(Options { rows_per_second: NonZeroU64::new(3), ..Options::default() }).await;
        assert_eq!(rig.state().runs, 1);
    });
}
