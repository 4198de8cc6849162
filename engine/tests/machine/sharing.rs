//! Copies of tables that cascades reach, and chunks that fill the kept rows too.

use plimsoll_engine::machine::{ChunkId, Input, Limits, Request};
use plimsoll_engine::{BatchId, Rewrite};

use crate::fixture::*;
use crate::rig::Rig;

/// A machine that is reading all of its one table as a shared chunk.
fn sharing() -> (Rig, ChunkId) {
    let mut rig = Rig::with_tables(1, Limits::default(), Rewrite::Key);
    rig.give(Input::Share(Some(0)));
    rig.cut(&[]);
    let (id, _) = rig.read();
    (rig, id)
}

#[test]
fn a_shared_chunk_is_merged_together_with_the_mark_of_its_kept_rows() {
    let (mut rig, id) = sharing();
    rig.give(chunk(id, &[(1, 1, 0)], None, 0));
    rig.transaction(&[update((1, 1, 0), (1, 1, 1))]);
    assert_eq!(rig.copied(), []);
    let kept = Some(BatchId::new(1, 1, 7));
    rig.give(Input::Taken { table: 0, is_whole: true, kept });
    assert_eq!(rig.machine.progress().kept, kept);
    assert_eq!(rig.copied(), [(1, 1, 1)]);
}

#[test]
fn one_that_may_lack_a_cascade_is_read_again() {
    let (mut rig, id) = sharing();
    rig.give(chunk(id, &[(1, 1, 0)], None, 0));
    rig.give(Input::Taken { table: 0, is_whole: false, kept: None });
    assert_eq!(rig.copied(), []);
    assert_eq!(rig.cut(&[]), range(None, None));
}

#[test]
fn when_sharing_ends_no_chunk_from_before_counts() {
    let (mut rig, id) = sharing();
    rig.transaction(&[]);
    rig.give(Input::Share(None));
    rig.give(chunk(id, &[(1, 1, 0)], None, 1));
    assert_eq!(rig.copied(), []);
    assert_eq!(rig.requests(), [Request::Prove]);
    rig.give(proof(1, 0, &[]));
    rig.cut(&[]);
    let (id, _) = rig.read();
    rig.give(chunk(id, &[(2, 2, 0)], None, 1));
    assert_eq!(rig.copied(), [(2, 2, 0)]);
}

#[test]
fn a_change_from_before_the_low_mark_does_not_bring_back_a_row_that_a_cascade_took() {
    let mut rig = Rig::with_tables(1, Limits::default(), Rewrite::Key);
    rig.transaction(&[]);
    rig.give(Input::Share(Some(0)));
    assert_eq!(rig.requests(), [Request::Prove]);
    rig.give(proof(4, 0, &[]));
    rig.cut(&[]);
    rig.transaction(&[insert((1, 1, 0))]);
    let (id, _) = rig.read();
    rig.transaction(&[insert((2, 2, 0))]);
    // The cascade, which the stream lacks since neither row is kept.
    rig.transaction(&[]);
    rig.give(chunk(id, &[(3, 3, 0)], None, 4));
    rig.give(Input::Taken { table: 0, is_whole: true, kept: None });
    assert_eq!(rig.copied(), [(3, 3, 0)]);
}

#[test]
fn a_table_that_was_blocked_is_read_only_once_all_of_that_time_is_visible() {
    let mut rig = Rig::with_tables(1, Limits::default(), Rewrite::Key);
    rig.give(Input::Block(vec![0]));
    // It may have cascaded into the table.
    rig.transaction(&[]);
    rig.give(Input::Block(vec![]));
    assert_eq!(rig.requests(), [Request::Prove]);
    rig.give(proof(1, 0, &[]));
    assert_eq!(rig.cut(&[]), range(None, None));
}
