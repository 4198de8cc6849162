//! A job refuses to start on a store and a sink that do not belong together.

use plimsoll_engine::run::{self, Options};
use plimsoll_engine::{BatchId, ErrorKind, Guarantee, Repair, Resync, SinkInfo, Store, StoreWrite};

use crate::rig::{Rig, sleep, test};

async fn refusal(rig: &Rig) -> String {
    rig.start(Options::default()).catch_up().await.unwrap_err().cause().to_owned()
}

async fn tamper(rig: &Rig, key: &str, value: Option<&str>) {
    let mut write = StoreWrite::default();
    write.epoch = u64::MAX;
    write.entries.push((key.to_owned(), value.map(Vec::from)));
    rig.store.clone().write(write).await.unwrap();
}

#[test]
fn a_sink_that_holds_another_batch_is_refused() {
    test(async |rig| {
        rig.sync(Options::default()).await;
        let held = rig.state().held.unwrap();
        let BatchId { job, epoch, number, .. } = held;
        for (other, words) in [
            (None, "sink is empty, but the job has committed"),
            (Some(BatchId::new(job + 1, epoch, number)), "of another job"),
            (Some(BatchId::new(job, epoch, number - 1)), "but the job has committed batch"),
            (Some(BatchId::new(job, epoch, number + 1)), "knows nothing"),
            (Some(BatchId::new(job, epoch + 1, number)), "knows nothing"),
        ] {
            rig.state().held = other;
            let cause = refusal(&rig).await;
            assert!(cause.contains(words), "{other:?}: {cause}");
        }
        rig.state().held = None;
        rig.state().rows.clear();
        rig.sync(Options { resync: Some(Resync::All), ..Options::default() }).await;
        assert_eq!(rig.state().rows["sim.t1"].len(), 8);
    });
}

#[test]
fn a_job_may_change_its_kind_of_sink_only_before_its_first_batch() {
    test(async |rig| {
        let kind = |kind| Some(SinkInfo::new(kind, Guarantee::Atomic));
        let mut store = rig.store.clone();
        assert_eq!(
            (run::stored_job(&mut store).await, run::has_committed(&mut store).await),
            (Ok(None), Ok(false))
        );
        rig.state().fails_in = Some(("open", ErrorKind::Sink));
        assert_eq!(refusal(&rig).await, "open is broken");
        tamper(&rig, "confirmed", Some("0")).await;
        assert_eq!(run::has_committed(&mut store).await, Ok(false));

        rig.state().fails_in = None;
        rig.state().info = kind("second");
        rig.sync(Options::default()).await;
        let job = rig.state().held.map(|held| held.job);
        assert_eq!(
            (run::stored_job(&mut store).await, run::has_committed(&mut store).await),
            (Ok(job), Ok(true))
        );
        let record = store.get("job").await.unwrap().unwrap();
        assert_eq!((run::saved_job("job", &record), run::saved_job("owner", &record)), (job, None));

        rig.state().info = kind("third");
        assert!(refusal(&rig).await.contains("belongs to a second sink, not to a third sink"));
    });
}

#[test]
fn damaged_state_is_named() {
    for (prefix, value, words) in [
        ("table/", None, "a table is missing"),
        ("checkpoint/", Some("{"), "damaged at `checkpoint/"),
        ("job", Some(r#"{"format":99}"#), "99"),
    ] {
        test(async |rig| {
            rig.sync(Options::default()).await;
            let key = rig.store.clone().keys(prefix).await.unwrap().pop().unwrap();
            tamper(&rig, &key, value).await;
            let cause = refusal(&rig).await;
            assert!(cause.contains(words), "{cause}");
        });
    }
}

#[test]
fn an_older_state_gets_the_current_format() {
    test(async |rig| {
        rig.sync(Options::default()).await;
        let record =
            async || String::from_utf8(rig.store.clone().get("job").await.unwrap().unwrap()).unwrap();
        let current = record().await;
        let (_, rest) = current.split_once(',').unwrap();
        tamper(&rig, "job", Some(&format!(r#"{{"format":1,{rest}"#))).await;
        rig.sync(Options::default()).await;
        assert_eq!(record().await, current);
    });
}

#[test]
fn a_job_that_was_replaced_during_an_outage_does_not_come_back() {
    test(async |rig| {
        let old = rig.live(Options::default()).await;
        rig.state().is_down = true;
        sleep(14.0).await;
        rig.state().is_down = false;
        let _new = rig.live(Options::default()).await;
        assert_eq!(old.wait().await.unwrap_err().cause(), "another process has taken the job over");
    });
}

#[test]
fn a_sink_that_cannot_be_read_back_is_not_repaired() {
    test(async |rig| {
        rig.state().info = Some(SinkInfo::new("test", Guarantee::Atomic));
        let job = rig.start(Options { repair: Some(Repair::All), ..Options::default() });
        assert_eq!(job.wait().await.unwrap_err().kind(), ErrorKind::Config);
    });
}

#[test]
fn a_saved_checkpoint_can_be_read_by_a_checker() {
    test(async |rig| {
        rig.sync(Options::default()).await;
        let key = rig.store.clone().keys("checkpoint/").await.unwrap().pop().unwrap();
        let value = rig.store.clone().get(&key).await.unwrap().unwrap();
        assert!(!String::from_utf8_lossy(&value).contains("seat"), "the tables are stored apart");
        assert_eq!(run::saved_progress(&key, &value).map(|(batch, _)| batch), rig.state().held);
    });
}

#[test]
fn a_sink_that_is_not_atomic_and_has_lost_everything_is_sent_no_old_batch() {
    test(async |rig| {
        rig.state().info = Some(SinkInfo::new("test", Guarantee::Convergent).volatile());
        rig.state().commits_left = Some(1);
        rig.start(Options::default()).wait().await.unwrap_err();
        rig.state().commits_left = Some(0);
        rig.start(Options::default()).wait().await.unwrap_err();
        rig.state().commits_left = None;
        rig.state().held = None;
        rig.sync(Options::default()).await;
        assert_eq!(rig.logged("starting a new copy").len(), 2);
    });
}

#[test]
fn a_volatile_sink_that_cannot_be_read_back_is_filled_again_after_a_gap() {
    test(async |rig| {
        rig.state().info = Some(SinkInfo::new("test", Guarantee::Atomic).volatile());
        let job = rig.live(Options::default()).await;
        rig.replica.lose_tail(&[], None, std::time::SystemTime::now());
        job.catch_up().await.unwrap();
        assert_eq!(rig.state().copies.len(), 4);
    });
}

#[test]
fn the_progress_from_before_a_start_over_is_kept_only_for_a_source_that_needs_it_and_only_until_a_new_batch()
{
    for needs_history in [false, true] {
        test(async |rig| {
            let has_history = async || rig.store.clone().get("history").await.unwrap().is_some();
            rig.state().settings.needs_history = needs_history;
            rig.state().info = Some(SinkInfo::new("test", Guarantee::Atomic).volatile());
            rig.sync(Options::default()).await;
            rig.state().held = None;
            rig.sync(Options::default()).await;
            assert_eq!(has_history().await, needs_history);
            rig.sync(Options::default()).await;
            assert!(!has_history().await);
        });
    }
}

#[test]
fn a_run_that_is_fenced_while_it_opens_the_sink_only_closes_it() {
    // The sink holds a batch, or the store has one to send it again.
    for commits_left in [None, Some(0)] {
        test(async |rig| {
            rig.state().info = Some(SinkInfo::new("test", Guarantee::Convergent));
            rig.state().commits_left = commits_left;
            let job = rig.start(Options::default());
            assert_eq!(job.catch_up().await.and(job.stop().await).is_ok(), commits_left.is_none());
            rig.state().hangs_in = Some("open");
            let job = rig.start(Options::default());
            sleep(1.0).await;
            rig.store.clone().claim().await.unwrap();
            rig.state().sink_calls.clear();
            rig.state().hangs_in = None;
            job.wait().await.unwrap_err();
            assert_eq!(rig.state().sink_calls, ["close"]);
        });
    }
}
