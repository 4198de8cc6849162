//! What a replay is shown of the machine.

use plimsoll_engine::Rewrite;
use plimsoll_engine::machine::Limits;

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
