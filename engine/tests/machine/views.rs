//! What a replay is shown of the machine.

use plimsoll_engine::machine::{Limits, Mask, Request};
use plimsoll_engine::{Rewrite, Row};

use crate::fixture::*;
use crate::rig::Rig;

#[test]
fn a_view_has_the_batches_and_the_rewrite() {
    let mut rig = Rig::live(Limits::default(), Rewrite::AllUnique);
    let confirmed = rig.saved.as_ref().unwrap().batch.number;
    rig.transaction(&[insert((1, 1, 1))]);
    rig.outputs();
    let view = rig.machine.view();
    assert_eq!(
        (view.confirmed, view.batch.number, view.rewrite),
        (confirmed, confirmed + 2, &Rewrite::AllUnique)
    );
}

#[test]
fn a_view_of_a_copy_has_its_tail_and_its_overlays() {
    let (mut rig, _) = Rig::reading(Limits::default());
    rig.transaction(&[insert((1, 1, 1)), insert((2, 2, 2)), insert((3, 3, 3))]);
    let copy = rig.machine.copy_views().next().unwrap();
    assert_eq!(Vec::from_iter(copy.chunks.iter().map(|chunk| chunk.overlaid)), [Some(3), Some(0)]);
    assert_eq!((copy.floor, 3 * copy.counted_tail_bytes()), (at(0), 2 * copy.tail_bytes));
}

/// What a mask has been shown.
#[derive(Default)]
struct Shown {
    watched: Vec<Vec<usize>>,
    texts: Vec<String>,
}

impl Mask for Shown {
    fn row(&mut self, row: Row<'_>, watched: &[usize], out: &mut Vec<u8>) {
        self.watched.push(watched.to_vec());
        out.extend(row.as_bytes());
    }

    fn text(&mut self, text: &mut String) {
        self.texts.push(text.clone());
    }
}

#[test]
fn a_mask_is_shown_a_chunk_with_its_key_and_a_proof_that_waits() {
    let (mut rig, [low, _]) = Rig::reading(Limits::default());
    let mut shown = Shown::default();
    rig.machine.mask_input(&mut chunk(low, &[(1, 1, 1)], None, 0), &mut shown);
    assert_eq!(shown.watched, [[0]]);
    rig.transaction(&[]);
    assert_eq!(rig.requests(), [Request::Prove]);
    rig.give(proof(1, 0, &["a GTID"]));
    rig.machine.mask(&mut shown);
    assert_eq!(shown.texts, ["a GTID"]);
}
