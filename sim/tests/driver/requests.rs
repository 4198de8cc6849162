//! Requests, and changes of the config, that meet a batch which the sink has rejected or a job that takes over.

use plimsoll_engine::run::{Options, RequestKind, Requested, TableSelection};
use plimsoll_engine::{ErrorKind, Guarantee, Readiness, Repair, Resync, SinkInfo, Store, TableName};

use crate::rig::{Rig, test};

fn parking() -> Options {
    Options { park: vec!["sim.t0".to_owned()], ..Options::default() }
}

fn resyncing(name: &str) -> Options {
    Options { resync: Some(Resync::Tables(vec![name.to_owned()])), ..Options::default() }
}

/// Has a sink that is not atomic reject a change of `sim.t0`. Jobs then get past that batch by this `request`, and no further.
async fn waive_and_fail(rig: &Rig, request: Options) {
    rig.state().info = Some(SinkInfo::new("test", Guarantee::Convergent));
    let job = rig.live(Options::default()).await;
    rig.state().rejects_table = Some("sim.t0");
    rig.update(0);
    assert_eq!(job.wait().await.unwrap_err().cause(), "a row is rejected");
    assert_eq!(rig.start(Options::default()).wait().await.unwrap_err().cause(), "a row is rejected");
    rig.state().fails_in = Some(("save", ErrorKind::State));
    // The first run has the request, and saves its waiver. The second has only that, and the third has nothing left to send again.
    for (options, commits_left) in
        [(request, Some(0)), (Options::default(), None), (Options::default(), None)]
    {
        rig.state().commits_left = commits_left;
        let cause = if commits_left.is_some() { "it commits no more" } else { "save is broken" };
        assert_eq!(rig.start(options).wait().await.unwrap_err().cause(), cause);
    }
    rig.state().fails_in = None;
    rig.state().rejects_table = None;
    rig.state().copies.clear();
}

#[test]
fn a_table_whose_rows_were_waived_is_parked_or_copied_again_though_the_request_is_lost() {
    let all = Options { resync: Some(Resync::All), ..Options::default() };
    for (lost, later, readiness, copies) in [
        (parking(), Options::default(), Readiness::Suspended, &[][..]),
        (parking(), resyncing("sim.t1"), Readiness::Suspended, &["sim.t1"]),
        (parking(), resyncing("sim.t0"), Readiness::Live, &["sim.t0"]),
        (resyncing("sim.t0"), Options::default(), Readiness::Live, &["sim.t0"]),
        (all, Options::default(), Readiness::Live, &["sim.t0", "sim.t1"]),
    ] {
        test(async |rig| {
            waive_and_fail(&rig, lost).await;
            for options in [later, Options::default()] {
                let job = rig.live(options).await;
                assert_eq!([job.readiness("sim.t0"), job.readiness("sim.t1")], [readiness, Readiness::Live]);
                assert_eq!(rig.state().copies, copies);
                job.stop().await.unwrap();
            }
            assert_eq!(rig.store.clone().get("waived").await, Ok(None));
        });
    }
}

#[test]
fn a_request_that_changes_nothing_is_carried_out_all_the_same() {
    test(async |rig| {
        rig.sync(parking()).await;
        assert!(rig.state().forgets_tables);
        let repair =
            Options { repair: Some(Repair::Tables(vec!["sim.t0".to_owned()])), ..Options::default() };
        for request in [parking(), repair, resyncing("sim.other")] {
            let job = rig.live(request).await;
            assert_eq!((job.status().resync_pending, job.readiness("sim.t0")), (false, Readiness::Suspended));
            job.stop().await.unwrap();
        }
        assert_eq!(rig.state().findings, ["skipped sim.t0: it is parked"]);
        rig.sync(Options { repair: Some(Repair::AllFromEnd), ..Options::default() }).await;
        assert_eq!(rig.state().copies, ["sim.t1"]);
        assert!(!rig.state().forgets_tables);
    });
}

#[test]
fn a_request_waits_until_its_batch_is_committed() {
    test(async |rig| {
        rig.sync(Options::default()).await;
        rig.state().hangs_in = Some("commit");
        let job = rig.start(parking());
        crate::rig::sleep(5.0).await;
        assert!(job.status().resync_pending);
        rig.state().hangs_in = None;
        crate::rig::sleep(0.2).await;
        assert!(!job.status().resync_pending);
    });
}

#[test]
fn a_table_that_the_patterns_leave_out_keeps_its_rows_and_comes_back_with_a_new_copy() {
    test(async |rig| {
        rig.sync(Options::default()).await;
        rig.state().settings.excluded = vec![TableName::new("sim", "t1")];
        let job = rig.live(Options::default()).await;
        assert_eq!(Vec::from_iter(job.status().removed().map(ToString::to_string)), ["sim.t1"]);
        assert_eq!((job.status().tables().count(), job.readiness("sim.t1")), (1, Readiness::Waiting));
        assert!(job.status().table("sim.t1").is_none());
        assert_eq!(
            (rig.state().rows["sim.t1"].len(), 1),
            (8, rig.logged("sim.t1 is not captured any more").len())
        );
        job.stop().await.unwrap();
        let held = rig.state().held;
        rig.sync(Options::default()).await;
        assert_eq!(rig.state().held, held, "a run with nothing to do makes no batch");
        rig.state().settings.excluded.clear();
        rig.sync(Options::default()).await;
        assert_eq!(rig.state().copies, ["sim.t0", "sim.t1", "sim.t1"]);
    });
}

#[test]
fn a_takeover_is_repaired_by_the_next_run_and_needs_a_durable_sink() {
    test(async |rig| {
        rig.state().settings.takeover = true;
        rig.state().info = Some(SinkInfo::new("test", Guarantee::Atomic).volatile());
        assert_eq!(rig.start(Options::default()).wait().await.unwrap_err().kind(), ErrorKind::Config);
        rig.state().info = None;
        rig.sync(Options { repair: Some(Repair::All), ..Options::default() }).await;
        assert_eq!(rig.logged("taking over at binlog.000001:4, with no copy").len(), 1);
        let state = rig.state();
        assert_eq!((state.copies.len(), state.rows["sim.t1"].len()), (0, 8));
    });
}

#[test]
fn requests_add_up_and_a_later_resync_withdraws_a_park() {
    let tables = |names: &[&str]| TableSelection {
        all: names.is_empty(),
        tables: names.iter().map(|name| (*name).to_owned()).collect(),
    };
    let mut requested = Requested::default();
    assert!(requested.is_empty());
    requested.add(RequestKind::Park, tables(&["d.a", "d.b"]));
    requested.add(RequestKind::Resync, tables(&["d.b", "d.c"]));
    assert!(!requested.is_empty());
    assert_eq!(
        (requested.to_park(), requested.resync.as_ref().unwrap().to_string()),
        (vec!["d.a".to_owned()], "d.b, d.c".to_owned())
    );
    requested.add(RequestKind::Resync, tables(&[]));
    assert_eq!(requested, Requested { resync: Some(tables(&[])), ..Requested::default() });
    assert_eq!(tables(&[]).to_string(), "every table");
}

#[test]
fn a_parked_table_whose_resync_is_pending_can_be_waited_for() {
    test(async |rig| {
        rig.sync(parking()).await;
        rig.state().hangs_in = Some("commit");
        let job = rig.start(resyncing("sim.t0"));
        let release = async {
            crate::rig::sleep(1.0).await;
            rig.state().hangs_in = None;
        };
        tokio::join!(job.live("sim.t0"), release).0.unwrap();
    });
}
