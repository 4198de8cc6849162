//! Batches and checkpoints.

use std::sync::Arc;

use plimsoll_engine::machine::{ChunkId, Input, Limits, Output, Request};
use plimsoll_engine::source::{Catalog, Cursor};
use plimsoll_engine::{Position, Rewrite};

use crate::fixture::*;
use crate::rig::Rig;

/// The outputs in brief: each part's count of changes, and each checkpoint's batch and transaction.
fn outline(rig: &mut Rig) -> String {
    let words = rig.outputs().into_iter().map(|output| match output {
        Output::Part(part) => edits(&part).count().to_string(),
        Output::Seal { checkpoint, confirmed } => {
            assert_eq!(
                checkpoint.previous.map(|previous| previous.number + 1),
                Some(checkpoint.batch.number)
            );
            assert_eq!(checkpoint.progress.cursor.position, at(checkpoint.progress.unix_seconds as usize));
            format!(
                "seal {} at {} over {confirmed}",
                checkpoint.batch.number, checkpoint.progress.unix_seconds
            )
        }
        Output::Amend(checkpoint) => {
            format!("amend {} at {}", checkpoint.batch.number, checkpoint.progress.unix_seconds)
        }
    });
    words.collect::<Vec<_>>().join(", ")
}

#[test]
fn batches_grow_while_two_are_unconfirmed() {
    let mut rig = Rig::live(Limits::default(), Rewrite::Key);
    let mut outlines = Vec::new();
    for key in 1..=4 {
        rig.transaction(&[insert((key, key, 0))]);
        outlines.push(outline(&mut rig));
    }
    assert_eq!(outlines, ["1, seal 3 at 1 over 2", "1, seal 4 at 2 over 2", "", ""]);
    rig.give(Input::Confirmed(3));
    assert_eq!(outline(&mut rig), "2, seal 5 at 4 over 3");
    assert!(rig.machine.is_committing() && !rig.machine.is_settled());
    rig.give(Input::Confirmed(5));
    assert!(rig.machine.is_settled());
}

#[test]
fn a_full_batch_is_sealed_however_many_are_unconfirmed() {
    let mut rig = Rig::live(Limits { batch_bytes: 250, ..Limits::default() }, Rewrite::Key);
    for key in 1..=2 {
        rig.transaction(&[insert((key, key, 0))]);
        outline(&mut rig);
    }
    (3..=7).for_each(|key| rig.transaction(&[insert((key, key, 0))]));
    let sealed = outline(&mut rig);
    assert!(
        sealed.starts_with("2, seal ") && sealed.contains(" at 4 over ") && sealed.contains(" at 6 over "),
        "{sealed}"
    );
    assert_eq!(sealed.matches("seal").count(), 2);
}

#[test]
fn an_open_transaction_stays_out_of_the_batch() {
    let mut rig = Rig::live(Limits::default(), Rewrite::Key);
    rig.transaction(&[insert((1, 1, 0))]);
    let one = rig.machine.buffered_bytes();
    rig.begin();
    feed(&mut rig.machine, 0, KEYED, &[insert((2, 2, 0))]);
    assert!(one > 32 && rig.machine.buffered_bytes() == 2 * one);
    assert_eq!(outline(&mut rig), "1, seal 3 at 1 over 2");
}

#[test]
fn a_large_transaction_goes_ahead_in_parts_of_a_batch_of_its_own() {
    let mut rig = Rig::live(Limits { part_bytes: 300, ..Limits::default() }, Rewrite::Key);
    rig.transaction(&[insert((1, 1, 0))]);
    rig.begin();
    let many: Vec<_> = (10..20).map(|key| insert((key, key, 0))).collect();
    feed(&mut rig.machine, 0, KEYED, &many);
    assert!(rig.machine.buffered_bytes() > 11 * 32);
    assert_eq!(outline(&mut rig), "1, seal 3 at 1 over 2, 10");
    rig.give(Input::Confirmed(3));
    feed(&mut rig.machine, 0, KEYED, &many);
    assert_eq!(outline(&mut rig), "10");
    rig.give(Input::Commit);
    assert_eq!(outline(&mut rig), "seal 4 at 2 over 3");
}

#[test]
fn progress_with_no_output_amends_the_last_checkpoint_once_each_tick() {
    let mut rig = Rig::live(Limits::default(), Rewrite::Key);
    rig.transaction(&[insert((1, 1, 0))]);
    assert_eq!(outline(&mut rig), "1, seal 3 at 1 over 2");
    rig.give(Input::Tick);
    assert_eq!(outline(&mut rig), "");
    rig.give(Input::Confirmed(3));
    assert_eq!(outline(&mut rig), "amend 3 at 1");

    rig.give(Input::Tick);
    rig.transaction(&[]);
    assert_eq!(outline(&mut rig), "");
    rig.give(Input::Tick);
    assert_eq!(outline(&mut rig), "amend 3 at 2");

    let cursor =
        Cursor { position: Position::new(2, 4), notes: Arc::new([("file".into(), "7".into())].into()) };
    rig.give(Input::Note("file".into(), Some("7".into())));
    rig.give(Input::Advance(cursor.position));
    rig.give(Input::Tick);
    assert!(
        matches!(&rig.outputs()[..], [Output::Amend(checkpoint)] if checkpoint.progress.cursor == cursor)
    );
}

#[test]
fn a_note_takes_effect_at_the_next_boundary() {
    let mut rig = Rig::live(Limits::default(), Rewrite::Key);
    let note = |rig: &Rig| rig.machine.progress().cursor.notes.get("xa").cloned();
    for value in [Some("1".into()), Some("2".into()), None] {
        let before = note(&rig);
        rig.begin();
        rig.give(Input::Note("xa".into(), value.clone()));
        assert_eq!(note(&rig), before);
        rig.give(Input::Commit);
        assert_eq!(note(&rig), value);
    }
}

#[test]
fn a_reshape_has_a_batch_to_itself_however_many_are_unconfirmed() {
    let mut rig = Rig::live(Limits::default(), Rewrite::Key);
    for key in 1..=2 {
        rig.transaction(&[insert((key, key, 0))]);
        outline(&mut rig);
    }
    rig.transaction(&[insert((3, 3, 0))]);
    rig.statement(table(0), KEYED.rotation(0));
    rig.transaction_on(0, KEYED.rotated(), &[insert((4, 4, 0))]);
    assert_eq!(outline(&mut rig), "1, seal 5 at 3 over 2, 0, seal 6 at 4 over 2");
}

/// A machine that lists 1,000 tables and has the schemas of two. The first is copied, and the second waits for its one chunk.
fn one_of_many_copied() -> (Rig, ChunkId) {
    let mut rig = Rig::new(Limits::default());
    rig.prove_for(survey());
    let tables = vec![KEYED.described(0), KEYED.described(1)];
    let mut deferred = Vec::from_iter((2..1000).map(name));
    deferred.sort();
    rig.give(Input::Catalog(Catalog { tables, deferred, high: at(0), ..Catalog::default() }));
    rig.commit_all();
    let mut chunks = Vec::new();
    while let Some(request) = rig.machine.poll_request() {
        match request {
            Request::Cut { copy, .. } => rig.give(Input::Cuts { copy, bounds: Vec::new() }),
            Request::Read { id, .. } => chunks.push(id),
            _ => {}
        }
    }
    rig.give(chunk(chunks[0], &[(1, 1, 0)], None, 0));
    (rig, chunks[1])
}

#[test]
fn among_many_tables_a_small_copy_waits_for_a_streamed_change_or_the_last_copy() {
    let (mut rig, _) = one_of_many_copied();
    rig.transaction(&[]);
    assert_eq!(outline(&mut rig), "");
    rig.transaction(&[insert((2, 2, 0))]);
    assert_eq!(outline(&mut rig), "2, seal 2 at 2 over 1");

    let (mut rig, last) = one_of_many_copied();
    rig.give(chunk(last, &[], None, 0));
    assert_eq!(outline(&mut rig), "1, seal 2 at 0 over 1");
}
