//! Tables whose CREATE was not logged, so that only their rows tell of them.

use plimsoll_engine::machine::{Interest, Limits, Request, Stage};
use plimsoll_engine::source::Effect;

use crate::fixture::*;
use crate::rig::Rig;
use crate::source::Source;

const COPIED: &str = "schema t0, read t0 1.1.0, copied t0";

/// A machine that has streamed one row of table 0, and is searching the catalog with `visible` as its low mark.
fn searching(row_first: bool, visible: usize) -> Rig {
    let mut rig = Rig::new(Limits::default());
    assert_eq!(rig.requests(), [Request::Prove]);
    row_first.then(|| rig.transaction(&[insert((1, 1, 0))]));
    rig.give(proof(visible, 0, &[]));
    rig.pending = rig.requests();
    assert_eq!(rig.pending.pop(), Some(survey()));
    (!row_first).then(|| rig.transaction(&[insert((1, 1, 0))]));
    rig
}

#[test]
fn rows_of_a_table_that_the_catalog_lacked_have_it_copied() {
    let mut rig = Rig::following(&Source::default());
    assert_eq!(rig.machine.interest(&name(0)), Interest::Unlisted);
    rig.transaction(&[insert((1, 1, 0))]);
    assert_eq!(rig.machine.interest(&name(0)), Interest::None);
    assert_eq!(rig.serve(&Source::of(KEYED, &[1])), COPIED);
}

#[test]
fn so_do_rows_in_the_window_of_the_search_that_missed_it() {
    for row_first in [true, false] {
        for crash in [false, true] {
            let mut rig = searching(row_first, 0);
            rig.give(catalog(0, 1));
            assert_eq!((rig.told(), rig.saved_stage(0)), ("".into(), Some(Stage::Unread)));
            crash.then(|| rig.restart());
            assert_eq!(rig.serve(&Source::of(KEYED, &[1])), COPIED);
        }
    }
}

#[test]
fn a_missed_table_is_not_looked_for_until_its_rows_are_visible() {
    let mut rig = searching(false, 0);
    rig.give(catalog(0, 1));
    rig.prove_for(describe(&[0]));
    rig.give(catalog(0, 1));
    assert_eq!((rig.told(), rig.saved_stage(0), rig.requests()), ("".into(), None, vec![]));
}

#[test]
fn rows_that_were_visible_before_the_search_are_no_reason_for_another() {
    for row_first in [true, false] {
        let mut rig = searching(row_first, 1);
        rig.give(catalog(0, 1));
        assert_eq!((rig.told(), rig.saved_stage(0), rig.requests()), ("".into(), None, vec![]));
    }
}

#[test]
fn rows_in_the_window_do_not_hold_up_a_table_that_was_found() {
    let mut rig = searching(false, 0);
    rig.give(catalog(1, 1));
    assert_eq!((rig.told(), rig.saved_stage(0)), ("schema t0".into(), Some(Stage::Uncopied)));
}

#[test]
fn a_listed_table_with_rows_in_the_window_is_not_taken_for_absent() {
    let mut rig = Rig::following(&Source::of(KEYED, &[]));
    rig.statement(table(0), replace());
    rig.prove_for(describe(&[0]));
    rig.transaction(&[insert((1, 1, 0))]);
    rig.give(catalog(0, 2));
    assert_eq!(rig.serve(&Source::of(KEYED, &[1])), format!("recopy t0, {COPIED}"));
}

#[test]
fn rows_outside_one_reads_scope_count_against_the_next() {
    let mut rig = Rig::following(&Source::default());
    rig.statement(table(1), Effect::CreateIfAbsent);
    assert_eq!(rig.requests(), [Request::Prove]);
    rig.give(proof(2, 0, &[]));
    assert_eq!(rig.requests(), [describe(&[1])]);
    rig.statement(table(0), Effect::CreateIfAbsent);
    rig.transaction(&[insert((1, 1, 0))]);
    rig.give(catalog(0, 3));
    assert_eq!(rig.requests(), [Request::Prove, describe(&[0])]);
    rig.give(catalog(0, 3));
    rig.give(proof(3, 0, &[]));
    assert_eq!(rig.serve(&Source::of(KEYED, &[1])), COPIED);
}

#[test]
fn a_write_that_was_logged_without_its_rows_tells_of_the_table_too() {
    let mut rig = Rig::following(&Source::default());
    rig.statement(table(0), Effect::UnloggedWrite("a statement".to_owned()));
    assert_eq!(rig.serve(&Source::of(KEYED, &[1])), COPIED);
}
