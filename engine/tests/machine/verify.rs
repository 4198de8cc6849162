//! Tables that the sink holds, and that are read again to be compared with it.

use plimsoll_engine::machine::{Input, Request, Stage};
use plimsoll_engine::source::{Catalog, Cursor, Effect};

use crate::fixture::*;
use crate::rig::Rig;
use crate::source::Source;

fn two_tables() -> Source {
    Source::of(KEYED, &[1]).with(1, KEYED, &[2])
}

/// A run that has been asked to repair table 0, and has committed that.
fn verifying(source: &Source) -> Rig {
    let mut rig = Rig::following(source);
    rig.restart_with(|start| {
        start.to_verify = vec![0];
        start.resynced = Some(Vec::new());
    });
    assert_eq!(rig.told(), "");
    rig
}

fn is_saved_as_being_verified(rig: &Rig) -> bool {
    rig.saved.as_ref().unwrap().progress.tables[&0].is_being_verified
}

#[test]
fn a_table_being_verified_is_checked_and_never_emptied() {
    let mut rig = verifying(&two_tables());
    assert!(is_saved_as_being_verified(&rig) && !rig.machine.progress().is_live());
    assert_eq!(rig.serve(&two_tables()), "checked read t0 1.1.0 at 0, verified t0 at 0");
    assert!(!is_saved_as_being_verified(&rig) && rig.machine.progress().is_live());
    assert_eq!(rig.machine.progress().copied_rows, 2);
}

/// A run that is comparing table 0, has checked the keys below 10, and has yet to cut the rest.
fn half_checked() -> (Rig, Request) {
    let mut rig = verifying(&Source::of(KEYED, &[1, 11]));
    rig.prove();
    let [describe] = &rig.requests()[..] else { panic!("the catalog comes first") };
    rig.give(Source::of(KEYED, &[]).answer(describe, 0));
    rig.cut(&[10]);
    let requests = rig.requests();
    let [Request::Read { id, .. }, ref cut @ Request::Cut { .. }] = requests[..] else {
        panic!("{requests:?}")
    };
    rig.give(chunk(id, &[(1, 1, 0)], None, 0));
    assert_eq!(rig.told(), "checked read t0 1.1.0 at 0");
    (rig, cut.clone())
}

#[test]
fn its_changes_are_all_delivered_and_a_stale_chunk_is_brought_up_to_them() {
    let (mut rig, cut) = half_checked();
    let Request::Cut { copy, .. } = cut else { unreachable!() };
    rig.give(Input::Cuts { copy, bounds: Vec::new() });
    let (id, _) = rig.read();
    rig.transaction(&[insert((2, 2, 0)), update((11, 11, 0), (11, 11, 1))]);
    assert_eq!(rig.told(), "insert t0 2.2.0, update t0 11.11.1, checked insert t0 2.2.0 at 1");
    rig.give(chunk(id, &[(11, 11, 0)], None, 1));
    assert_eq!(rig.told(), "checked read t0 11.11.1 at 1, verified t0 at 1");
}

#[test]
fn a_comparison_begins_anew_after_a_crash() {
    let (mut rig, _) = half_checked();
    rig.restart();
    let told = rig.serve(&Source::of(KEYED, &[1, 11]));
    assert_eq!(told, "checked read t0 1.1.0 at 0, checked read t0 11.11.0 at 0, verified t0 at 0");
}

#[test]
fn a_truncate_completes_a_verification_and_a_new_copy_ends_it() {
    for (effect, told) in [(Effect::Truncate, "truncate t0, verified t0 at 1"), (replace(), "recopy t0")] {
        let (mut rig, _) = half_checked();
        rig.statement(table(0), effect);
        assert_eq!((rig.told(), is_saved_as_being_verified(&rig)), (told.into(), false));
    }
}

#[test]
fn a_truncate_leaves_a_table_being_verified_whose_shape_is_yet_to_be_checked() {
    let mut rig = verifying(&two_tables());
    rig.statement(table(0), Effect::Truncate);
    assert_eq!((rig.told(), is_saved_as_being_verified(&rig)), ("truncate t0".into(), true));
}

#[test]
fn ddl_that_was_not_logged_is_found_before_any_row_is_read() {
    for (now, told) in [
        (
            two_tables().with(0, KEYED.rotated(), &[1]),
            "unlogged t0, recopy t0, schema t0, read t0 1.1.0, copied t0",
        ),
        (Source::default().with(1, KEYED, &[2]), "unlogged t0, drop t0"),
        (
            two_tables().with(2, KEYED, &[]),
            "unlogged t2, schema t2, checked read t0 1.1.0 at 0, verified t0 at 0, copied t2",
        ),
    ] {
        assert_eq!(verifying(&two_tables()).serve(&now), told);
    }
}

#[test]
fn a_table_with_no_key_is_checked_in_one_snapshot() {
    let source = Source::of(KEYLESS, &[1, 1]);
    let told = verifying(&source).serve(&source);
    assert_eq!(told, "checked read t0 1.1.0 at 0, checked read t0 1.1.0 at 0, verified t0 at 0");
}

#[test]
fn after_a_skipped_gap_only_a_table_whose_shape_has_changed_is_copied_again() {
    let mut rig = Rig::following(&two_tables());
    rig.restart_with(|start| {
        start.progress.cursor = Cursor::at(at(9));
        start.progress.surveyed = false;
        start.to_verify = vec![0, 1];
        start.has_skipped_gap = true;
        start.resynced = Some(Vec::new());
    });
    assert_eq!((rig.told(), rig.saved_stage(0)), ("".into(), Some(Stage::Unread)));
    rig.restart();
    assert_eq!(
        rig.serve(&Source::of(KEYED, &[4]).with(1, KEYED.rotated(), &[2])),
        "recopy t1, checked read t0 4.4.0 at 9, verified t0 at 9, schema t1, read t1 2.2.0, copied t1"
    );
}

#[test]
fn a_run_that_only_compares_copies_nothing_and_ends() {
    let mut rig = Rig::following(&two_tables());
    rig.restart_with(|start| start.resynced = Some(vec![1]));
    assert_eq!(rig.told(), "recopy t1");
    rig.restart_with(|start| {
        start.to_verify = vec![0];
        start.only_compares = true;
    });
    assert!(!rig.machine.is_spent());
    assert_eq!(rig.serve(&two_tables()), "checked read t0 1.1.0 at 0, verified t0 at 0");
    assert!(rig.machine.is_spent());
}

#[test]
fn nor_does_it_copy_a_table_being_verified_that_ddl_has_replaced() {
    for (effects, told) in [(vec![replace()], "recopy t1"), (vec![Effect::Drop, replace()], "drop t1")] {
        let mut rig = Rig::following(&two_tables());
        rig.restart_with(|start| {
            start.to_verify = vec![0, 1];
            start.only_compares = true;
        });
        effects.into_iter().for_each(|effect| rig.statement(table(1), effect));
        assert_eq!(rig.told(), told);
        let told = rig.serve(&two_tables());
        assert!(told.contains("verified t0") && !told.contains("read t1"), "{told}");
        assert_eq!(rig.saved_stage(1), Some(Stage::Uncopied));
    }
}

#[test]
fn a_verification_goes_on_beside_locked_tables_and_waits_for_one_that_was_made_unlogged() {
    let mut rig = Rig::following(&two_tables());
    rig.restart_with(|start| {
        start.to_verify = vec![0, 1];
        start.only_compares = true;
    });
    rig.prove();
    let Input::Catalog(found) = catalog(1, 0) else { unreachable!() };
    rig.requests();
    rig.give(Input::Catalog(Catalog { deferred: vec![name(1), name(2)], ..found }));
    let requests = rig.requests();
    assert!(matches!(&requests[..], [Request::Describe(_), Request::Cut { copy, .. }] if copy.table == 0));

    let Input::Catalog(mut found) = catalog(2, 0) else { unreachable!() };
    found.tables.remove(0);
    rig.give(Input::Catalog(Catalog { deferred: vec![name(2)], ..found }));
    let locked = rig.machine.poll_request().unwrap();
    assert_eq!(locked, describe(&[2]));
    rig.pending.push(requests[1].clone());
    assert_eq!(rig.serve(&two_tables()).matches("verified").count(), 2);
    assert!(!rig.machine.is_spent());
    rig.pending.push(locked);
    assert!(rig.serve(&two_tables().with(2, KEYED, &[3])).contains("unlogged t2") && rig.machine.is_spent());
}

#[test]
fn no_table_is_copied_until_the_shapes_of_those_being_verified_are_checked() {
    let mut rig = Rig::following(&Source::of(KEYED, &[1]));
    rig.statement(table(1), Effect::CreateIfAbsent);
    rig.prove_for(describe(&[1]));
    rig.give(two_tables().answer(&describe(&[1]), 1));
    assert_eq!(rig.told(), "schema t1");
    rig.restart_with(|start| start.to_verify = vec![0]);
    rig.prove();
    let requests = rig.requests();
    assert!(matches!(requests[..], [Request::Describe(_)]), "{requests:?}");
}
