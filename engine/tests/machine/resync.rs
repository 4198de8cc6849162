//! Runs that begin by copying tables again, or with other patterns than the last.

use std::sync::Arc;

use plimsoll_engine::machine::{Interest, Limits, Output, Request, Stage, Start};
use plimsoll_engine::source::{Cursor, Effect, Origin, Target};
use plimsoll_engine::{OnSchemaChange, Rewrite};

use crate::fixture::*;
use crate::rig::Rig;
use crate::source::Source;

fn two_tables() -> Source {
    Source::of(KEYED, &[1]).with(1, KEYED, &[2])
}

/// Does to a start what the driver does when the patterns have changed.
fn reselect(start: &mut Start, dropped: &[usize]) {
    start.progress.origin = Arc::new(Origin { selection: "new".to_owned(), ..Origin::default() });
    start.progress.surveyed = false;
    start.dropped = dropped.into();
}

#[test]
fn a_resync_of_one_table_is_saved_at_once_and_the_others_stream() {
    for crash in [false, true] {
        let mut rig = Rig::following(&two_tables());
        rig.restart_with(|start| start.resynced = Some(vec![1]));
        assert_eq!((rig.told(), rig.saved_stage(1)), ("recopy t1".into(), Some(Stage::Unread)));
        crash.then(|| rig.restart());
        rig.transaction(&[insert((3, 3, 0))]);
        assert_eq!(rig.serve(&two_tables()), "insert t0 3.3.0, schema t1, read t1 2.2.0, copied t1");
    }
}

#[test]
fn a_resync_in_mid_copy_forgets_the_ranges_copied() {
    let (mut rig, [low, _]) = Rig::reading(Limits::default());
    rig.give(chunk(low, &[(1, 1, 0)], None, 0));
    rig.commit_all();
    rig.restart_with(|start| start.resynced = Some(vec![0]));
    assert!(rig.machine.progress().copying.is_empty());
    let told = rig.serve(&Source::of(KEYED, &[1, 11]));
    assert_eq!(told, "recopy t0, schema t0, read t0 1.1.0, read t0 11.11.0, copied t0");
}

#[test]
fn a_resync_that_tells_the_sink_nothing_still_makes_a_batch() {
    let mut rig = Rig::with_tables(1, Limits::default(), Rewrite::Key);
    rig.restart_with(|start| start.resynced = Some(vec![0]));
    assert!(matches!(rig.outputs()[..], [Output::Seal { .. }]));
    assert_eq!(rig.saved_stage(0), Some(Stage::Unread));
}

#[test]
fn a_resync_of_everything_catches_up_with_the_ddl_that_it_skips() {
    let mut rig = Rig::following(&two_tables());
    rig.restart_with(|start| {
        start.progress.cursor = Cursor::at(at(9));
        start.progress.surveyed = false;
        start.resynced = Some(vec![0, 1]);
    });
    assert_eq!(rig.told(), "recopy t0, recopy t1");
    rig.restart();
    // What was logged just before the new position was never streamed, so it must be proved visible.
    assert_eq!(rig.requests(), [Request::Prove]);
    rig.give(proof(8, 0, &[]));
    rig.prove_for(survey());
    rig.pending.push(survey());
    let told = rig.serve(&Source::of(KEYED.rotated(), &[4]).with(2, KEYED, &[]));
    assert_eq!(told, "schema t2, drop t1, schema t0, read t0 4.4.0, copied t0, copied t2");
}

#[test]
fn a_resync_takes_a_job_past_the_ddl_that_it_stopped_at() {
    let mut rig = Rig::following(&two_tables());
    let stop = |start: &mut Start| start.on_schema_change = OnSchemaChange::Stop;
    for _ in 0..2 {
        rig.restart_with(stop);
        rig.begin();
        assert!(rig.machine.handle(ddl(table(1), replace())).is_err());
        assert_eq!(rig.told(), "");
    }
    rig.restart_with(|start| {
        stop(start);
        start.resynced = Some(vec![1]);
    });
    rig.statement(table(1), replace());
    assert_eq!(rig.serve(&two_tables()), "recopy t1, schema t1, read t1 2.2.0, copied t1");
}

#[test]
fn new_patterns_copy_only_the_added_tables_and_drop_only_those_asked_for() {
    for crash in [false, true] {
        let mut rig = Rig::following(&two_tables());
        rig.restart_with(|start| reselect(start, &[1]));
        assert_eq!((rig.told(), rig.saved_stage(1)), ("drop t1".into(), None));
        crash.then(|| rig.restart());
        assert_eq!(rig.machine.interest(&name(2)), Interest::None);
        rig.transaction(&[insert((3, 3, 0))]);
        let told = rig.serve(&Source::of(KEYED, &[1, 3]).with(2, KEYED, &[7]));
        assert_eq!(told, "insert t0 3.3.0, schema t2, read t2 7.7.0, copied t2");
        rig.restart();
        assert_eq!((&*rig.machine.progress().origin.selection, rig.requests()), ("new", vec![]));
    }
}

#[test]
fn new_patterns_that_match_the_same_tables_are_only_saved() {
    let mut rig = Rig::following(&two_tables());
    rig.restart_with(|start| reselect(start, &[]));
    assert_eq!(rig.serve(&two_tables()), "");
    let progress = &rig.saved.as_ref().unwrap().progress;
    assert_eq!((&*progress.origin.selection, progress.is_live()), ("new", true));
}

#[test]
fn an_added_table_waits_until_the_changes_that_were_skipped_are_visible() {
    let mut rig = Rig::following(&Source::default());
    rig.restart_with(|start| reselect(start, &[]));
    rig.prove_for(survey());
    rig.transaction(&[insert((1, 1, 0))]);
    rig.give(catalog(1, 0));
    rig.prove();
    rig.cut(&[]);
    rig.read();
}

#[test]
fn a_removed_table_is_kept_through_any_ddl_until_it_is_dropped_or_added_again() {
    let remove = |start: &mut Start| start.removed = vec![1];
    for is_dropped in [false, true] {
        let mut rig = Rig::following(&two_tables());
        rig.restart_with(remove);
        assert_eq!(rig.told(), "recopy t1");
        rig.restart_with(remove);
        rig.statement(Target::All, Effect::Drop);
        assert_eq!(rig.serve(&Source::default()), "drop t0");
        assert!(rig.machine.progress().is_live());
        rig.restart_with(|start| reselect(start, if is_dropped { &[1] } else { &[] }));
        let source = if is_dropped { Source::default() } else { Source::default().with(1, KEYED, &[5]) };
        assert_eq!(
            rig.serve(&source),
            if is_dropped { "drop t1" } else { "schema t1, read t1 5.5.0, copied t1" }
        );
    }
}

#[test]
fn a_new_schema_waits_for_the_first_rows_of_the_new_copy() {
    let mut rig = Rig::following(&Source::of(KEYED, &[1]));
    rig.restart_with(|start| start.resynced = Some(vec![0]));
    rig.prove();
    rig.requests();
    rig.give(catalog(1, 0));
    assert_eq!((rig.told(), rig.saved_stage(0)), ("recopy t0".into(), Some(Stage::Uncopied)));
    rig.restart();
    assert_eq!(rig.serve(&Source::of(KEYED, &[4])), "schema t0, read t0 4.4.0, copied t0");
}

#[test]
fn a_table_that_is_removed_in_mid_copy_leaves_nothing_in_the_checkpoint() {
    let (mut rig, [low, _]) = Rig::reading(Limits::default());
    rig.give(chunk(low, &[(1, 1, 0)], None, 0));
    rig.commit_all();
    rig.restart_with(|start| reselect(start, &[0]));
    assert_eq!(rig.told(), "drop t0");
    let progress = &rig.saved.as_ref().unwrap().progress;
    assert!(progress.copying.is_empty() && progress.tables.is_empty());
}
