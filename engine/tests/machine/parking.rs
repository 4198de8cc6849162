//! A table that is suspended while the others flow.

use plimsoll_engine::Rewrite;
use plimsoll_engine::machine::{Limits, Stage, Start};
use plimsoll_engine::source::Effect;

use crate::fixture::*;
use crate::rig::Rig;
use crate::source::Source;

fn two_tables() -> Source {
    Source::of(KEYED, &[1]).with(1, KEYED, &[2])
}

/// A machine whose table 1 was live and is parked.
fn parked() -> Rig {
    let mut rig = Rig::following(&two_tables());
    rig.restart_with(|start| start.parked = vec![name(1)]);
    assert_eq!((rig.told(), rig.saved_stage(1)), ("recopy t1".into(), Some(Stage::Unread)));
    rig
}

fn resync(rig: &mut Rig) -> String {
    rig.restart_with(|start| start.resynced = Some(vec![1]));
    rig.serve(&two_tables())
}

#[test]
fn a_parked_table_is_neither_read_nor_streamed_until_it_is_resynced() {
    for crash in [false, true] {
        let mut rig = parked();
        crash.then(|| rig.restart());
        rig.transaction_on(1, KEYED, &[insert((4, 4, 0))]);
        rig.transaction(&[insert((3, 3, 0))]);
        assert_eq!(rig.serve(&two_tables()), "insert t0 3.3.0");
        assert!(rig.machine.progress().is_live());
        assert_eq!(resync(&mut rig), "schema t1, read t1 2.2.0, copied t1");
    }
}

#[test]
fn no_ddl_wakes_it() {
    let mut rig = parked();
    for (effect, told) in
        [(Effect::Truncate, ""), (replace(), ""), (Effect::Drop, "drop t1"), (Effect::CreateIfAbsent, "")]
    {
        rig.statement(table(1), effect);
        assert_eq!(rig.serve(&two_tables()), told);
    }
    assert_eq!(resync(&mut rig), "schema t1, read t1 2.2.0, copied t1");
}

#[test]
fn a_table_can_be_parked_before_the_first_batch() {
    let start = Start { parked: vec![name(1)], ..first_start(at(0), Rewrite::Key) };
    let mut rig = Rig::starting(start, Limits::default());
    assert_eq!(rig.serve(&two_tables()), "schema t0, read t0 1.1.0, copied t0");
}

#[test]
fn a_batch_shows_that_a_table_which_was_never_read_has_gone() {
    for is_logged in [false, true] {
        let source = Source::of(KEYED, &[1]);
        let start = first_start(at(0), Rewrite::Key);
        let mut rig = Rig::starting(Start { parked: vec![name(1)], ..start }, Limits::default());
        rig.serve(&source);
        rig.restart_with(|start| start.resynced = Some(vec![0]));
        assert_eq!((rig.told(), rig.saved_stage(1)), (String::new(), Some(Stage::Unread)));
        let batch = rig.saved.as_ref().unwrap().batch.number;
        match is_logged {
            true => rig.statement(table(1), Effect::Drop),
            false => assert_eq!(rig.serve(&source), ""),
        }
        assert_eq!((rig.told(), rig.saved_stage(1)), (String::new(), None));
        assert_eq!(rig.saved.as_ref().unwrap().batch.number, batch + 1);
    }
}
