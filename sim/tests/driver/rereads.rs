//! When a table is read again, and which tables can be compared.

use std::num::NonZeroU64;
use std::time::Instant;

use plimsoll_engine::run::Options;
use plimsoll_engine::{Guarantee, OnSchemaChange, ReadBack, Readiness, Repair, SinkInfo};
use plimsoll_sim::plan::{Birth, Definition, Refuser, Statement, TableSetup};

use crate::rig::{seconds_since, sleep, table, test, test_on};

const UNLOGGED: Definition = Definition::Unlogged(Statement::Update(0, 0));

#[test]
fn a_comparison_waits_until_unlogged_writes_have_paused_but_not_for_ever() {
    test(async |rig| {
        let job = rig.live(Options::default()).await;
        rig.define(0, UNLOGGED);
        let began = Instant::now();
        job.catch_up().await.unwrap();
        assert!((2.0..4.5).contains(&seconds_since(began)));
        rig.state().findings.clear();

        let began = Instant::now();
        while rig.state().findings.is_empty() {
            rig.define(0, UNLOGGED);
            sleep(1.5).await;
        }
        assert!((1795.0..1810.0).contains(&seconds_since(began)));
    });
}

#[test]
fn a_job_that_stops_at_ddl_stops_at_an_unlogged_write_only_if_it_cannot_repair() {
    for read_back in [ReadBack::Rows, ReadBack::Nothing] {
        test(async |rig| {
            rig.state().info = Some(SinkInfo::new("test", Guarantee::Atomic).reads_back(read_back));
            let job =
                rig.live(Options { on_schema_change: OnSchemaChange::Stop, ..Options::default() }).await;
            rig.define(0, UNLOGGED);
            assert_eq!(job.catch_up().await.is_ok(), read_back == ReadBack::Rows);
        });
    }
}

#[test]
fn a_table_that_is_read_again_gets_no_change_until_its_range_is_compared() {
    test_on(vec![table(8)], async |rig| {
        let job = rig.live(Options { rows_per_second: NonZeroU64::new(2), ..Options::default() }).await;
        rig.define(0, Definition::Prune(1));
        sleep(1.3).await;
        rig.replica.write(
            &[(0, Statement::Update(6, 0)), (0, Statement::Update(6, 0))],
            std::time::SystemTime::now(),
        );
        sleep(0.1).await;
        assert_eq!(job.readiness("sim.t0"), Readiness::Repairing);
        assert!(rig.state().changes.is_empty());
        job.catch_up().await.unwrap();
        assert_eq!(rig.state().changes, ["Update Int(6)", "Delete Int(1)", "Delete Int(4)", "Delete Int(7)"]);
        assert_eq!(rig.state().runs, 2);
    });
}

#[test]
fn a_comparison_under_way_ends_before_the_run_does_for_another() {
    test(async |rig| {
        let job = rig.live(Options { rows_per_second: NonZeroU64::new(2), ..Options::default() }).await;
        rig.define(0, Definition::Prune(1));
        sleep(1.3).await;
        rig.define(1, Definition::Prune(1));
        sleep(0.5).await;
        assert_eq!(rig.state().runs, 2);
        job.catch_up().await.unwrap();
        assert_eq!(rig.state().runs, 3);
    });
}

#[test]
fn a_log_cannot_be_compared_if_it_lacks_the_rows_from_before_a_takeover() {
    for (takeover, finding) in [
        (false, "compared sim.t0"),
        (true, "skipped sim.t0: the sink lacks its rows from before the job's `start`"),
    ] {
        test_on(vec![table(8)], async |rig| {
            rig.state().info = Some(SinkInfo::new("test", Guarantee::Atomic).reads_back(ReadBack::Log));
            rig.state().settings.takeover = takeover;
            rig.sync(Options::default()).await;
            rig.sync(Options { repair: Some(Repair::All), ..Options::default() }).await;
            assert_eq!(rig.state().findings, [finding]);
        });
    }
}

#[test]
fn a_table_that_is_left_out_cannot_be_compared() {
    test_on(vec![TableSetup { absent: true, ..table(8) }], async |rig| {
        let job = rig.live(Options::default()).await;
        rig.define(0, Definition::Create(Birth::Plain, 1));
        rig.define(0, Definition::Spoil(Refuser::Catalog));
        job.catch_up().await.and(job.stop().await).unwrap();
        rig.sync(Options { repair: Some(Repair::All), ..Options::default() }).await;
        assert_eq!(rig.state().findings, ["skipped sim.t0: it is left out"]);
    });
}

#[test]
fn an_alter_makes_a_batch_only_if_it_changes_the_schema() {
    test(async |rig| {
        let job = rig.live(Options::default()).await;
        // The table has no foreign key to drop.
        for (change, makes_batch) in [(Definition::Relink(0), false), (Definition::Comment, true)] {
            let held = rig.state().held;
            rig.define(0, change);
            job.catch_up().await.unwrap();
            assert_eq!(rig.state().held != held, makes_batch);
        }
    });
}

#[test]
fn a_repair_that_names_an_unknown_table_looks_for_it() {
    test_on(vec![table(8), TableSetup { absent: true, ..table(8) }], async |rig| {
        rig.sync(Options::default()).await;
        rig.define(1, Definition::Create(Birth::Unlogged, 0));
        rig.sync(Options { repair: Some(Repair::Tables(vec!["sim.t1".to_owned()])), ..Options::default() })
            .await;
        assert_eq!(rig.state().copies, ["sim.t0", "sim.t1"]);
    });
}

#[test]
fn a_new_shape_that_no_statement_gave_is_rejected_with_none_named() {
    test(async |rig| {
        let job = rig.live(Options::default()).await;
        rig.state().fails_in = Some(("write", plimsoll_engine::ErrorKind::Sink));
        rig.define(0, Definition::Rebuild(0));
        assert_eq!(job.wait().await.unwrap_err().cause(), "write is broken");
    });
}

#[test]
fn updates_that_pass_through_a_repair_are_not_taken_for_the_halves_of_one() {
    test_on(vec![table(8)], async |rig| {
        rig.sync(Options::default()).await;
        let slow = Options { rows_per_second: NonZeroU64::new(2), ..Options::default() };
        let job = rig.start(Options { repair: Some(Repair::All), ..slow });
        sleep(1.3).await;
        rig.replica.write(&[(0, Statement::Update(0, 1))], std::time::SystemTime::now());
        job.catch_up().await.unwrap();
        assert_eq!(rig.state().changes, ["Update Int(0)", "Update Int(1)"]);
    });
}
