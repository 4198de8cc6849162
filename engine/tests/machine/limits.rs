//! How a job's memory is shared out.

use plimsoll_engine::Rewrite;
use plimsoll_engine::machine::Limits;

use crate::fixture::insert;
use crate::rig::Rig;

#[test]
fn the_default_memory_gives_the_default_limits() {
    assert_eq!(Limits::default().within(Limits::MEMORY_BYTES), Limits::default());
}

#[test]
fn less_memory_or_more_readers_give_each_less() {
    let sizes = |readers, memory_mib: usize| {
        let limits = Limits { readers, ..Limits::default() }.within(memory_mib << 20);
        assert_eq!(limits.readers, readers);
        [limits.chunk_bytes, limits.tail_bytes, limits.batch_bytes].map(|size_bytes| size_bytes >> 10)
    };
    assert_eq!(sizes(1, 64), [1024, 4096, 1024]);
    assert_eq!(sizes(16, 256), [1024, 4096, 4096]);
    assert_eq!(sizes(4, 1024), [4096, 65_536, 16_384]);
}

#[test]
fn narrow_rows_count_for_more_than_their_bytes() {
    let mut rig = Rig::live(Limits { batch_bytes: 6000, ..Limits::default() }, Rewrite::Key);
    for key in [201, 202] {
        rig.transaction(&[insert((key, key, 0))]);
        rig.outputs();
    }
    rig.transaction(&Vec::from_iter((0..50).map(|key| insert((key, key, 0)))));
    assert!(!rig.machine.has_output(), "two batches are unconfirmed");
    rig.transaction(&Vec::from_iter((50..150).map(|key| insert((key, key, 0)))));
    assert!(rig.machine.has_output() && rig.machine.buffered_bytes() < 5000);
}
