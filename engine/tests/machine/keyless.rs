//! Tables with no key, which are copied in one snapshot.

use plimsoll_engine::machine::{Input, Interest, Limits, Mask, Output, Refusable, Request, Stage};
use plimsoll_engine::source::{Effect, Window};
use plimsoll_engine::{Error, Row};

use crate::fixture::*;
use crate::rig::Rig;
use crate::source::Source;

fn open_snapshot(table: usize, missed: u32) -> Request {
    Request::OpenSnapshot { table: KEYLESS.described(table).table, missed }
}

fn page(keys: &[u8]) -> Input {
    Input::Page(Some(KEYLESS.reads(&Vec::from_iter(keys.iter().map(|&key| (key, key, 0))))))
}

/// A machine that has committed the schemas of `source`.
fn knowing(source: &Source, limits: Limits) -> Rig {
    let mut rig = Rig::new(limits);
    rig.prove_for(survey());
    rig.give(source.answer(&survey(), 0));
    rig.commit_all();
    rig
}

/// A machine that has asked for a snapshot of its one table.
fn opening(limits: Limits) -> Rig {
    let mut rig = knowing(&Source::of(KEYLESS, &[]), limits);
    assert_eq!(rig.requests(), [open_snapshot(0, 0)]);
    rig
}

fn write(rig: &mut Rig) {
    rig.transaction_on(0, KEYLESS, &[insert((1, 1, 0))]);
}

/// The requests other than one for a proof, which is left pending.
fn asked(rig: &mut Rig) -> Vec<Request> {
    let (proofs, others) = rig.requests().into_iter().partition(|request| *request == Request::Prove);
    rig.pending.extend::<Vec<_>>(proofs);
    others
}

#[test]
fn a_quiet_table_goes_out_as_one_batch_while_the_stream_stands_still() {
    let mut rig = opening(Limits::default());
    assert_eq!((rig.machine.wants_stream(), rig.machine.snapshot_table()), (false, Some(0)));
    rig.give(window(0, 1));
    assert_eq!((rig.machine.wants_stream(), asked(&mut rig)), (true, vec![]));
    assert_eq!(rig.machine.interest(&name(0)), Interest::Mention(0));
    rig.give(Input::Advance(at(1)));
    for answer in [page(&[1, 1]), page(&[2]), Input::Page(None)] {
        assert_eq!(
            (rig.machine.wants_stream(), asked(&mut rig), rig.told()),
            (false, vec![Request::Page], "".into())
        );
        rig.give(answer);
    }
    assert_eq!(rig.told(), "read t0 1.1.0, read t0 1.1.0, read t0 2.2.0, copied t0");
    assert_eq!((rig.machine.wants_stream(), rig.machine.snapshot_table()), (true, None));
    rig.restart();
    assert_eq!((rig.machine.progress().copied_rows, rig.requests()), (3, vec![]));
}

#[test]
fn a_snapshot_with_a_change_in_its_window_is_tried_again_at_its_high_mark() {
    let mut rig = opening(Limits::default());
    rig.give(window(0, 2));
    write(&mut rig);
    assert_eq!(asked(&mut rig), []);
    rig.statement(table(1), Effect::Drop);
    assert_eq!((rig.machine.snapshot_table(), asked(&mut rig)), (None, vec![open_snapshot(0, 1)]));
}

#[test]
fn a_change_that_is_streamed_but_not_proved_visible_spoils_a_snapshot() {
    let mut rig = knowing(&Source::of(KEYLESS, &[]), Limits::default());
    write(&mut rig);
    assert_eq!(asked(&mut rig), [open_snapshot(0, 0)]);
    // This proof came after the snapshot was asked for, so it may be of a later moment.
    rig.give(proof(1, 0, &[]));
    rig.give(window(0, 1));
    assert_eq!(asked(&mut rig), [open_snapshot(0, 1)]);
    rig.give(window(0, 1));
    assert_eq!(asked(&mut rig), [Request::Page]);
}

#[test]
fn a_snapshot_whose_position_the_server_reports_needs_no_quiet() {
    let mut rig = opening(Limits::default());
    rig.give(window(2, 2));
    (0..2).for_each(|_| write(&mut rig));
    assert_eq!((rig.machine.wants_stream(), asked(&mut rig)), (false, vec![Request::Page]));
}

#[test]
fn a_snapshot_is_not_judged_inside_a_transaction() {
    let mut rig = knowing(&Source::of(KEYLESS, &[]), Limits::default());
    rig.begin();
    assert_eq!(asked(&mut rig), [open_snapshot(0, 0)]);
    rig.give(window(0, 0));
    assert_eq!(asked(&mut rig), []);
    feed(&mut rig.machine, 0, KEYLESS, &[insert((1, 1, 0))]);
    rig.give(Input::Commit);
    assert_eq!(asked(&mut rig), [open_snapshot(0, 1)]);
}

#[test]
fn a_table_whose_snapshot_cannot_be_opened_lets_the_next_one_try() {
    let mut rig = knowing(&Source::of(KEYLESS, &[]).with(1, KEYLESS, &[]), Limits::default());
    for (table, missed) in [(0, 0), (1, 0), (0, 1), (1, 1), (0, 2)] {
        assert_eq!(
            (asked(&mut rig), rig.machine.snapshot_table()),
            (vec![open_snapshot(table, missed)], Some(table))
        );
        rig.give(Input::Window(Window { opened: false, low: at(0), high: at(0) }));
    }
}

#[test]
fn ddl_ends_a_snapshot_and_explains_its_refusal() {
    for answer in [window(0, 1), refusal(Refusable::OpenSnapshot, 1)] {
        for crash in [false, true] {
            for (effect, after, told, later) in [
                (KEYLESS.rotation(0), KEYLESS.rotated(), "reshape t0", "read t0 2.2.0, copied t0"),
                (Effect::Truncate, KEYLESS, "copied t0", ""),
                (Effect::Drop, KEYLESS, "drop t0", ""),
                (replace(), KEYED, "", "schema t0, read t0 2.2.0, copied t0"),
            ] {
                let mut rig = opening(Limits::default());
                rig.give(answer.clone());
                rig.statement(table(0), effect);
                assert_eq!((rig.machine.snapshot_table(), &*rig.told()), (None, told));
                crash.then(|| rig.restart());
                assert_eq!(rig.serve(&Source::of(after, &[2])), later);
            }
        }
    }
}

#[test]
fn no_snapshot_is_opened_until_a_reshape_is_visible() {
    for was_open in [false, true] {
        let mut rig = knowing(&Source::of(KEYLESS, &[]), Limits::default());
        if was_open {
            assert_eq!(rig.requests(), [open_snapshot(0, 0)]);
            rig.give(window(0, 1));
        }
        rig.statement(table(0), KEYLESS.rotation(0));
        rig.commit_all();
        rig.prove_for(Request::OpenSnapshot { table: KEYLESS.rotated().described(0).table, missed: 0 });
    }
}

#[test]
fn no_snapshot_is_opened_until_the_start_of_the_run_is_visible() {
    let mut rig = knowing(&Source::of(KEYLESS, &[]), Limits::default());
    rig.restart();
    rig.prove_for(open_snapshot(0, 0));
}

#[test]
fn a_snapshot_that_waits_for_a_proof_holds_no_chunk_up() {
    let mut rig = knowing(&Source::of(KEYLESS, &[]).with(1, KEYED, &[]), Limits::default());
    rig.statement(table(0), KEYLESS.rotation(0));
    rig.commit_all();
    assert!(matches!(asked(&mut rig)[..], [Request::Cut { copy, .. }] if copy.table == 1));
}

#[test]
fn ddl_on_a_table_that_waits_leaves_the_snapshot_and_the_queue_be() {
    let source = Source::of(KEYLESS, &[]).with(1, KEYLESS, &[]).with(2, KEYLESS, &[2]);
    let mut rig = knowing(&source, Limits::default());
    assert_eq!(asked(&mut rig), [open_snapshot(0, 0)]);
    rig.give(window(0, 1));
    rig.statement(table(1), Effect::Drop);
    assert_eq!(asked(&mut rig), [Request::Page]);
    rig.give(Input::Page(None));
    assert_eq!(rig.serve(&source), "drop t1, copied t0, read t2 2.2.0, copied t2");
}

#[test]
fn any_other_refusal_stops_the_job_at_its_high_mark() {
    let mut rig = opening(Limits::default());
    rig.give(refusal(Refusable::OpenSnapshot, 1));
    rig.begin();
    assert_eq!(rig.machine.handle(Input::Commit), Err(denied()));
}

#[test]
fn a_mask_is_shown_a_refusal_that_waits() {
    struct Errors(Vec<Error>);

    impl Mask for Errors {
        fn row(&mut self, _: Row<'_>, _: &[usize], _: &mut Vec<u8>) {}

        fn error(&mut self, error: &mut Error) {
            self.0.push(error.clone());
        }

        fn is_for_rows_only(&self) -> bool {
            false
        }
    }

    let mut rig = opening(Limits::default());
    rig.give(refusal(Refusable::OpenSnapshot, 1));
    let mut errors = Errors(Vec::new());
    rig.machine.mask(&mut errors);
    assert_eq!(errors.0, [denied()]);
}

#[test]
fn a_large_snapshot_goes_ahead_in_parts_and_is_read_again_after_a_crash() {
    let mut rig = opening(Limits { part_bytes: 1, ..Limits::default() });
    rig.give(window(0, 0));
    assert_eq!(asked(&mut rig), [Request::Page]);
    rig.give(page(&[1]));
    assert_eq!(asked(&mut rig), []);
    assert!(matches!(rig.outputs()[..], [Output::Part(_)]));
    assert_eq!(asked(&mut rig), [Request::Page]);
    assert_eq!((rig.told(), rig.saved_stage(0)), ("".into(), Some(Stage::Uncopied)));
    rig.restart();
    assert_eq!(rig.serve(&Source::of(KEYLESS, &[1, 2])), "read t0 1.1.0, read t0 2.2.0, copied t0");
}

#[test]
fn no_snapshot_is_opened_while_output_waits() {
    let mut rig = Rig::new(Limits { part_bytes: 1, ..Limits::default() });
    rig.prove_for(survey());
    rig.give(Source::of(KEYLESS, &[]).answer(&survey(), 0));
    assert_eq!(
        (rig.requests(), rig.told(), rig.requests()),
        (vec![], "schema t0".into(), vec![open_snapshot(0, 0)])
    );
}

#[test]
fn another_tables_chunk_waits_until_the_snapshot_has_gone_out() {
    let source = Source::of(KEYLESS, &[]).with(1, KEYED, &[5]);
    let mut rig = knowing(&source, Limits::default());
    let cut = rig.requests().pop().unwrap();
    rig.give(source.answer(&cut, 0));
    let (id, _) = rig.read();
    rig.give(window(0, 0));
    assert_eq!(asked(&mut rig), [Request::Page]);
    rig.give(page(&[1]));
    rig.give(chunk(id, &[(5, 5, 0)], None, 0));
    assert_eq!((rig.told(), asked(&mut rig)), ("".into(), vec![Request::Page]));
    rig.give(Input::Page(None));
    assert_eq!(rig.told(), "read t0 1.1.0, copied t0, read t1 5.5.0, copied t1");
}

#[test]
fn no_update_of_a_table_with_no_key_is_split() {
    let mut rig = Rig::following(&Source::of(KEYLESS, &[1]));
    rig.transaction_on(0, KEYLESS, &[update((1, 1, 0), (2, 2, 0))]);
    assert_eq!(rig.told(), "update t0 2.2.0");
}
