//! How often a job calls its source and polls its machine, and what it makes of a call that fails.

use std::num::NonZeroU64;
use std::time::{Instant, SystemTime};

use plimsoll_engine::machine::Input;
use plimsoll_engine::run::{Activity, Options};
use plimsoll_sim::plan::{Setup, Statement, TableSetup};

use crate::rig::{seconds_since, setup, sleep, table, test, test_on, test_with};

#[test]
fn only_a_snapshot_that_is_tried_again_waits_for_a_pause() {
    let keyless = TableSetup { keyless: true, ..table(8) };
    let setup = Setup { snapshot_positions: false, tight: (false, false, false), ..setup(vec![keyless; 6]) };
    test_with(setup, &[], async |rig| {
        let began = Instant::now();
        let job = rig.live(Options::default()).await;
        assert!(seconds_since(began) < 0.12, "six pauses would take that long");
        job.stop().await.unwrap();
    });
}

#[test]
fn an_outage_in_any_call_is_never_taken_for_a_refusal() {
    for failing_call in 1..=20 {
        test(async |rig| {
            rig.state().failing_call = Some(failing_call);
            rig.state().watcher =
                Some(|activity| assert!(!matches!(activity, Activity::Input(_, Input::Refused { .. }))));
            rig.sync(Options::default()).await;
        });
    }
}

#[test]
fn a_live_machine_is_not_polled_for_requests() {
    test(async |rig| {
        let job = rig.live(Options::default()).await;
        rig.state().watcher = Some(|activity| assert!(!matches!(activity, Activity::Requests(_))));
        rig.update(0);
        job.catch_up().await.unwrap();
    });
}

#[test]
fn one_call_sorts_the_keys_of_a_tables_changes_in_a_packet_whatever_lies_between() {
    let calls = |statements: &[(u8, Statement)]| {
        let mut calls = 0;
        test_on(vec![TableSetup { text_key: true, ..table(20) }, table(20)], async |rig| {
            let _job = rig.start(Options { rows_per_second: NonZeroU64::new(1), ..Options::default() });
            sleep(2.3).await;
            let before = rig.state().source_calls;
            rig.replica.write(statements, SystemTime::now());
            sleep(0.1).await;
            calls = rig.state().source_calls - before;
        });
        calls
    };
    let [text, other] = [0, 1].map(|table| (table, Statement::Update(9, 0)));
    assert!(calls(&[text]) > calls(&[other]));
    assert_eq!(calls(&[text, other, text, other, text]), calls(&[text]));
}
