//! Low marks and floors: a transaction is logged before it is visible.

use plimsoll_engine::machine::{Input, Limits, Request};
use plimsoll_engine::source::Proof;
use plimsoll_engine::{Position, Rewrite};

use crate::fixture::*;
use crate::rig::Rig;

/// Answers the one request, which must be for a proof.
fn prove(rig: &mut Rig, proof: Input) {
    assert_eq!(rig.requests(), [Request::Prove]);
    rig.give(proof);
}

#[test]
fn a_change_logged_before_the_select_but_not_yet_visible_is_merged() {
    let mut rig = Rig::with_tables(1, Limits::default(), Rewrite::Key);
    rig.cut(&[]);
    rig.transaction(&[update((1, 1, 0), (1, 1, 1))]);
    assert_eq!(rig.machine.poll_request(), Some(Request::Prove));
    rig.give(proof(1, 1, &[]));
    assert_eq!(rig.machine.poll_request(), Some(Request::Prove));
    let (id, _) = rig.read();
    rig.give(chunk(id, &[(1, 1, 0)], None, 1));
    assert_eq!(rig.copied(), [(1, 1, 1)]);
}

#[test]
fn a_count_of_unfinished_transactions_proves_all_but_that_many() {
    let mut rig = Rig::new(Limits::default());
    prove(&mut rig, proof(0, 1, &[]));
    prove(&mut rig, proof(1, 2, &[]));
    rig.transaction(&[]);
    // The second transaction is past the proof's end, so it does not count.
    rig.transaction(&[]);
    prove(&mut rig, proof(3, 3, &[]));
    assert_eq!(rig.requests(), []);
    rig.transaction(&[]);
    assert_eq!(rig.requests(), [Request::Prove, survey()]);
}

#[test]
fn without_commit_order_only_a_count_of_zero_proves_anything() {
    let mut rig = Rig::new(Limits::default());
    (0..3).for_each(|_| rig.transaction(&[]));
    prove(&mut rig, proof(3, u64::MAX, &[]));
    prove(&mut rig, proof(3, 0, &[]));
    assert_eq!(rig.requests(), [survey()]);
}

#[test]
fn a_proof_holds_once_the_gtids_that_it_named_are_executed() {
    let mut rig = Rig::new(Limits::default());
    prove(&mut rig, proof(2, 0, &["a", "b"]));
    prove(&mut rig, proof(3, 0, &["b", "c"]));
    prove(&mut rig, proof(4, 0, &["c", "d"]));
    assert_eq!(rig.requests(), [survey()]);
}

#[test]
fn a_table_waits_until_the_changes_that_were_skipped_are_visible() {
    let mut rig = Rig::with_tables(1, Limits::default(), Rewrite::Key);
    rig.transaction(&[insert((1, 1, 0))]);
    assert_eq!(rig.machine.unproved_from(), Some(at(0)));
    rig.prove();
    assert_eq!(rig.machine.unproved_from(), None);
    rig.cut(&[]);
    rig.read();
}

#[test]
fn a_tail_that_overflows_raises_the_floor() {
    let mut rig = Rig::with_tables(1, Limits { tail_bytes: 150, ..Limits::default() }, Rewrite::Key);
    rig.cut(&[]);
    rig.transaction(&[1, 2, 3].map(|key| insert((key, key, 0))));
    assert_eq!(rig.machine.buffered_bytes(), 0);
    prove(&mut rig, proof(1, 1, &[]));
    prove(&mut rig, proof(1, 0, &[]));
    rig.read();
}

#[test]
fn no_chunk_is_read_while_the_stream_is_far_behind() {
    let mut rig = Rig::with_tables(1, Limits { far_behind_bytes: 20, ..Limits::default() }, Rewrite::Key);
    rig.cut(&[5, 10]);
    rig.transaction(&[]);
    assert_eq!(rig.machine.poll_request(), Some(Request::Prove));
    rig.give(proof(4, 0, &[]));
    rig.cut(&[]);
    assert_eq!(rig.requests(), []);
    rig.transaction(&[]);
    rig.read();
}

#[test]
fn a_new_file_counts_as_progress_toward_a_mark() {
    let mut rig = Rig::new(Limits::default());
    let position = Position::new(2, 4);
    prove(&mut rig, Input::Proof(Proof { end: position, unnamed: 1, named: Vec::new() }));
    assert_eq!(rig.requests(), []);
    rig.give(Input::Advance(position));
    assert_eq!(rig.requests(), [Request::Prove]);
}

#[test]
fn only_so_many_unproved_transactions_are_remembered() {
    let mut rig = Rig::new(Limits::default());
    let remembered = 1 << 16;
    (0..=remembered).for_each(|_| rig.transaction(&[]));
    prove(&mut rig, proof(remembered + 1, remembered as u64 + 1, &[]));
    prove(&mut rig, proof(remembered + 1, remembered as u64, &[]));
    assert_eq!(rig.requests(), [Request::Prove, survey()]);
}
