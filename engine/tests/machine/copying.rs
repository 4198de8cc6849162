//! Splitting, routing and merging.

use plimsoll_engine::machine::{Input, Interest, Limits, Machine, Output, Request, Stage, Start};
use plimsoll_engine::source::Packed;
use plimsoll_engine::{Op, Rewrite};

use crate::fixture::*;
use crate::rig::Rig;

#[test]
fn a_chunk_waits_for_its_high_mark_and_takes_the_last_image_of_each_key() {
    let (mut rig, [low, _]) = Rig::reading(Limits::default());
    rig.transaction(&[update((1, 1, 0), (1, 1, 1)), delete((2, 2, 0))]);
    rig.give(chunk(low, &[(1, 1, 0), (2, 2, 0), (3, 3, 0)], None, 2));
    assert_eq!(rig.copied(), []);
    rig.transaction(&[update((1, 1, 1), (1, 1, 2)), insert((4, 4, 0)), insert((11, 11, 0))]);
    assert_eq!(rig.copied(), [(1, 1, 2), (3, 3, 0), (4, 4, 0)]);
    let progress = rig.machine.progress();
    assert_eq!((progress.copied_rows, progress.copying[&0].rows, progress.is_live()), (3, 3, false));
}

#[test]
fn chunks_are_merged_in_the_order_in_which_they_were_begun() {
    let (mut rig, [low, high]) = Rig::reading(Limits::default());
    rig.give(chunk(high, &[(11, 11, 0)], None, 0));
    assert_eq!(rig.copied(), []);
    rig.give(chunk(low, &[(1, 1, 0)], None, 0));
    assert_eq!(rig.copied(), [(1, 1, 0), (11, 11, 0)]);
}

#[test]
fn a_chunk_is_not_merged_inside_a_transaction() {
    let (mut rig, [low, _]) = Rig::reading(Limits::default());
    rig.begin();
    feed(&mut rig.machine, 0, KEYED, &[update((1, 1, 0), (1, 1, 1))]);
    rig.give(chunk(low, &[(1, 1, 0), (2, 2, 0)], None, 0));
    assert_eq!(rig.copied(), []);
    feed(&mut rig.machine, 0, KEYED, &[update((2, 2, 0), (2, 2, 1))]);
    rig.give(Input::Commit);
    assert_eq!(rig.copied(), [(1, 1, 1), (2, 2, 1)]);
}

#[test]
fn a_key_that_moves_between_a_copied_and_an_uncopied_range_is_split() {
    let (mut rig, [low, high]) = Rig::reading(Limits::default());
    rig.give(chunk(low, &[(1, 1, 0)], None, 0));
    assert_eq!(rig.copied(), [(1, 1, 0)]);
    rig.transaction(&[update((1, 1, 0), (10, 1, 0)), update((12, 2, 0), (9, 2, 0))]);
    assert_eq!(rig.commit_all(), [(Op::Delete, delete((1, 1, 0))), (Op::Insert, insert((9, 2, 0)))]);
    rig.give(chunk(high, &[(12, 2, 0)], None, 0));
    assert_eq!(rig.copied(), [(10, 1, 0)]);
    assert!(rig.machine.progress().is_live());
    assert_eq!(rig.requests(), []);
}

#[test]
fn a_change_of_a_unique_value_is_split_for_a_sink_that_asks() {
    let moved = update((1, 1, 0), (1, 2, 0));
    let plain = update((1, 2, 0), (1, 2, 1));
    let whole = vec![(Op::Update, moved), (Op::Update, plain)];
    let split = vec![(Op::Delete, delete((1, 1, 0))), (Op::Insert, insert((1, 2, 0))), (Op::Update, plain)];
    for (rewrite, wanted) in [
        (Rewrite::Key, &whole),
        (Rewrite::Indexes(vec!["other".to_owned()]), &whole),
        (Rewrite::Indexes(vec!["by_seat".to_owned()]), &split),
        (Rewrite::AllUnique, &split),
    ] {
        let mut rig = Rig::live(Limits::default(), rewrite);
        rig.transaction(&[moved, plain]);
        assert_eq!(rig.commit_all(), *wanted);
    }
}

#[test]
fn a_chunk_that_ends_early_leaves_the_rest_to_be_cut_again() {
    let (mut rig, [low, high]) = Rig::reading(Limits::default());
    rig.give(chunk(low, &[], None, 0));
    rig.transaction(&[insert((14, 14, 0)), insert((15, 15, 0))]);
    rig.give(chunk(high, &[(10, 10, 0)], Some(15), 1));
    assert_eq!(rig.copied(), [(10, 10, 0), (14, 14, 0)]);
    assert_eq!(rig.machine.poll_request(), Some(Request::Prove));
    assert_eq!(rig.cut(&[]), range(Some(15), None));
    let (rest, _) = rig.read();
    rig.give(chunk(rest, &[], None, 1));
    assert_eq!(rig.copied(), [(15, 15, 0)]);
}

#[test]
fn bounds_out_of_order_stop_the_job() {
    for keys in [[5, 5], [5, 4]] {
        let mut rig = Rig::with_tables(1, Limits::default(), Rewrite::Key);
        let [Request::Cut { copy, .. }] = rig.requests()[..] else { panic!("no cut") };
        let error = rig.machine.handle(Input::Cuts { copy, bounds: keys.map(bound).into() }).unwrap_err();
        assert_eq!(error.cause(), "the server's index on d.t0 does not sort keys as their sort keys say");
    }
    let (mut rig, [low, _]) = Rig::reading(Limits::default());
    let error = rig.machine.handle(chunk(low, &[], Some(10), 0)).unwrap_err();
    assert_eq!(error.cause(), "the server's index on d.t0 does not sort keys as their sort keys say");
}

#[test]
fn chunks_shrink_to_fit_wide_rows() {
    // A row of the fixture takes 32 bytes.
    let (mut rig, [low, _]) = Rig::reading(Limits { chunk_bytes: 640, ..Limits::default() });
    rig.give(chunk(low, &[(1, 1, 0), (2, 2, 0)], Some(3), 0));
    rig.commit_all();
    let copy = low.copy;
    let table = KEYED.described(0).table;
    assert_eq!(rig.requests(), [Request::Cut { copy, table, range: range(Some(3), Some(10)), rows: 15 }]);
}

#[test]
fn readers_and_waiting_chunks_are_bounded() {
    let mut rig = Rig::with_tables(1, Limits { readers: 3, ..Limits::default() }, Rewrite::Key);
    rig.cut(&[1, 2, 3, 4, 5, 6, 7, 8, 9]);
    for _ in 0..2 {
        let reads = [(); 3].map(|()| rig.read().0);
        assert_eq!(rig.requests(), []);
        reads.into_iter().for_each(|id| rig.give(chunk(id, &[], None, 1)));
    }
    assert_eq!(rig.requests(), []);
    rig.transaction(&[]);
    let requests = rig.requests();
    assert!(matches!(
        requests[..],
        [
            Request::Prove,
            Request::Read { .. },
            Request::Read { .. },
            Request::Read { .. },
            Request::Cut { .. }
        ]
    ));
}

#[test]
fn no_chunk_is_read_while_output_waits() {
    let mut rig =
        Rig::with_tables(1, Limits { readers: 1, part_bytes: 1, ..Limits::default() }, Rewrite::Key);
    rig.cut(&[5, 10]);
    let (id, _) = rig.read();
    rig.give(chunk(id, &[(1, 1, 0)], None, 0));
    assert_eq!(rig.requests(), []);
    assert_eq!(rig.copied(), [(1, 1, 0)]);
    assert_eq!(rig.read().1, range(Some(5), Some(10)));
}

#[test]
fn a_chunk_with_too_many_changes_in_its_window_is_read_again() {
    let (mut rig, [low, _]) = Rig::reading(Limits { tail_bytes: 3 * IMAGE_BYTES, ..Limits::default() });
    rig.transaction(&[1, 2, 3, 4, 5].map(|key| insert((key, key, 0))));
    assert_eq!(rig.machine.buffered_bytes(), 0);
    rig.give(chunk(low, &[(1, 1, 0)], None, 1));
    assert_eq!(rig.copied(), []);
    rig.prove();
    assert_eq!(rig.cut(&[]), range(None, Some(10)));
}

#[test]
fn a_row_over_the_limit_that_keeps_changing_does_not_hold_its_chunk_up() {
    let (mut rig, [low, _]) = Rig::reading(Limits { tail_bytes: IMAGE_BYTES / 2, ..Limits::default() });
    for version in 0..9 {
        rig.transaction(&[update((1, 1, version), (1, 1, version + 1))]);
    }
    rig.give(chunk(low, &[(1, 1, 0)], None, 9));
    assert_eq!(rig.copied(), [(1, 1, 9)]);
}

/// What the tail counts for one row of the fixture.
const IMAGE_BYTES: usize = 80 + 8 + 9 + 27;

#[test]
fn a_tail_and_an_overlay_may_be_filled_to_their_limit() {
    let (mut rig, [low, high]) = Rig::reading(Limits { tail_bytes: 3 * IMAGE_BYTES, ..Limits::default() });
    rig.transaction(&[insert((1, 1, 0)), update((1, 1, 0), (1, 1, 1)), insert((2, 2, 0))]);
    assert_eq!(rig.machine.buffered_bytes(), (3 + 2) * IMAGE_BYTES);
    assert_eq!(rig.requests(), [Request::Prove]);
    rig.give(proof(1, 0, &[]));
    assert_eq!(rig.machine.buffered_bytes(), 2 * IMAGE_BYTES);
    rig.transaction(&[insert((3, 3, 0))]);
    rig.give(chunk(high, &[(10, 10, 0)], None, 9));
    assert_eq!(rig.machine.buffered_bytes(), (1 + 3) * IMAGE_BYTES + 32);
    rig.give(chunk(low, &[], None, 2));
    assert_eq!(rig.copied(), [(1, 1, 1), (2, 2, 0), (3, 3, 0)]);
}

#[test]
fn tables_take_turns_and_only_a_table_in_mid_copy_needs_sort_keys() {
    let mut rig = Rig::with_tables(3, Limits { readers: 1, ..Limits::default() }, Rewrite::Key);
    rig.cut(&[]);
    let (id, _) = rig.read();
    assert_eq!(rig.requests(), []);
    rig.give(chunk(id, &[], None, 0));
    assert_eq!(rig.cut(&[]), range(None, None));
    let interests = [0, 1, 2].map(|table| rig.machine.interest(&name(table)));
    assert!(matches!(interests, [Interest::Rows(0, _), Interest::RowsAndKeys(1, _), Interest::Mention(2)]));
    assert_eq!(
        [0, 1, 2].map(|table| stage(&rig.machine.progress(), table)),
        [Stage::Live, Stage::Uncopied, Stage::Uncopied].map(Some)
    );
}

#[test]
fn a_restart_copies_only_the_gaps() {
    let mut rig = Rig::with_tables(1, Limits::default(), Rewrite::Key);
    rig.cut(&[10, 20, 30, 40]);
    let reads = [(); 4].map(|()| rig.read().0);
    let rests = [Some(5), None, Some(25), None];
    reads.into_iter().zip(rests).for_each(|(id, rest)| rig.give(chunk(id, &[(15, 1, 0)], rest, 0)));
    let Some(Output::Seal { checkpoint, .. }) = rig.outputs().pop() else { panic!("no batch") };

    let start = Start::new(1, 2, Some(checkpoint.batch), checkpoint.progress.clone());
    rig.machine = Machine::new(start, Limits::default());
    assert_eq!(rig.machine.progress(), checkpoint.progress);
    rig.prove();
    rig.cut(&[]);
    let gaps = [(); 3].map(|()| {
        let (_, gap) = rig.read();
        if gap.to.is_some() {
            rig.cut(&[]);
        }
        gap
    });
    assert_eq!(gaps, [range(Some(5), Some(10)), range(Some(25), Some(30)), range(Some(40), None)]);
}

#[test]
fn the_next_table_begins_once_every_chunk_before_it_has_a_reader() {
    let mut rig = Rig::with_tables(2, Limits::default(), Rewrite::Key);
    rig.cut(&[]);
    assert_eq!(rig.read().0.copy.table, 0);
    assert!(matches!(rig.requests()[..], [Request::Cut { copy, .. }] if copy.table == 1));
}

#[test]
fn packed_keys_come_back_as_they_went_in() {
    let keys: [&[u8]; 3] = [b"ab", b"", b"c"];
    let packed = Packed::from_iter(keys);
    assert_eq!((packed.len(), packed.is_empty(), Packed::default().is_empty()), (3, false, true));
    assert!(packed.iter().eq(keys));
}

#[test]
fn rows_that_are_larger_than_a_chunk_are_read_fewer_at_a_time() {
    let reads = |chunk_bytes| {
        let mut rig = Rig::with_tables(1, Limits { chunk_bytes, ..Limits::default() }, Rewrite::Key);
        rig.cut(&[1, 2, 3, 4, 5, 6, 7, 8, 9]);
        let (id, _) = rig.read();
        rig.give(chunk(id, &[(0, 0, 0)], None, 0));
        rig.commit_all();
        rig.requests().iter().filter(|request| matches!(request, Request::Read { .. })).count()
    };
    assert_eq!([reads(1 << 20), reads(1)], [4, 1]);
}

#[test]
fn few_chunks_are_read_until_one_has_shown_the_size_of_the_rows() {
    let mut rig = Rig::with_tables(1, Limits { readers: 8, ..Limits::default() }, Rewrite::Key);
    rig.cut(&Vec::from_iter(1..20));
    let reads = |rig: &mut Rig| {
        Vec::from_iter(rig.requests().into_iter().filter_map(|request| match request {
            Request::Read { id, .. } => Some(id),
            _ => None,
        }))
    };
    let first = reads(&mut rig);
    rig.give(chunk(first[0], &[(0, 0, 0)], None, 0));
    rig.commit_all();
    assert_eq!([first.len(), reads(&mut rig).len()], [4, 5]);
}

#[test]
fn one_of_very_many_tables_is_committed_with_others_or_at_the_next_tick() {
    let mut rig = Rig::with_tables(250, Limits { readers: 1, ..Limits::default() }, Rewrite::Key);
    rig.cut(&[]);
    let (id, _) = rig.read();
    rig.commit_all();
    rig.give(chunk(id, &[], None, 0));
    assert!(rig.machine.is_committing() && !rig.machine.has_output());
    rig.give(Input::Tick);
    assert!(rig.machine.has_output());
}
