//! How a job's memory is shared out.

use plimsoll_engine::Rewrite;
use plimsoll_engine::machine::{Input, Limits, Request};
use plimsoll_engine::source::{Catalog, Described};

use crate::fixture::*;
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

#[test]
fn fewer_chunks_are_read_at_once_where_rows_are_large() {
    let mut rig = Rig::new(Limits::default());
    rig.prove_for(survey());
    let tables = vec![Described { estimated_row_bytes: 4 << 20, ..KEYED.described(0) }];
    rig.give(Input::Catalog(Catalog { tables, high: at(0), ..Catalog::default() }));
    rig.commit_all();
    rig.cut(&[2, 4, 6, 8]);
    assert_eq!(rig.requests().iter().filter(|request| matches!(request, Request::Read { .. })).count(), 2);
}

#[test]
fn a_tail_outlasts_many_changes_of_few_rows_but_not_of_many() {
    let (mut rig, _) = Rig::reading(Limits { tail_bytes: 700, ..Limits::default() });
    let state =
        |rig: &Rig| rig.machine.copy_views().next().map(|copy| (copy.floor > at(0), copy.chunks[1].overlaid));
    for value in 0..50 {
        rig.transaction(&[11, 12].map(|key| update((key, key, value), (key, key, value + 1))));
    }
    assert_eq!(state(&rig), Some((false, Some(2))));
    rig.transaction(&Vec::from_iter((20..99).map(|key| insert((key, key, 0)))));
    assert_eq!(state(&rig), Some((true, None)));
}
