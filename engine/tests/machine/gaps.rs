//! A gap in the log, where the tables may have changed with no events.

use plimsoll_engine::machine::{Input, Limits, Stage};
use plimsoll_engine::{Error, ErrorKind, ReadBack};

use crate::fixture::*;
use crate::rig::Rig;
use crate::source::Source;

fn gap(rig: &mut Rig) -> Input {
    rig.streamed += 1;
    let Input::Catalog(catalog) = catalog(1, rig.streamed) else { unreachable!() };
    Input::Gap { to: at(rig.streamed), error: Error::new(ErrorKind::Source, "a crash"), catalog }
}

#[test]
fn a_table_whose_shape_has_changed_is_not_read_by_the_old_one() {
    let mut rig = Rig::following(&Source::of(KEYED.rotated(), &[1]));
    rig.restart_with(|start| start.read_back = ReadBack::Rows);
    let input = gap(&mut rig);
    rig.give(input);
    assert_eq!((rig.told(), rig.saved_stage(0)), (String::new(), Some(Stage::Unread)));
    assert!(rig.saved.as_ref().unwrap().progress.tables[&0].is_withheld);
}

fn following(read_back: ReadBack, is_volatile: bool) -> Rig {
    let mut rig = Rig::following(&Source::of(KEYED, &[1]));
    rig.restart_with(|start| {
        start.read_back = read_back;
        start.is_volatile = is_volatile;
    });
    rig.transaction(&[insert((2, 2, 0))]);
    rig
}

#[test]
fn one_batch_passes_it_and_has_the_tables_verified() {
    let mut rig = following(ReadBack::Rows, false);
    let gap = gap(&mut rig);
    rig.give(gap);
    assert!(rig.machine.is_spent());
    assert_eq!(rig.told(), "insert t0 2.2.0");
    let progress = &rig.saved.as_ref().unwrap().progress;
    assert_eq!((progress.cursor.position, progress.tables[&0].is_being_verified), (at(2), true));
    rig.restart();
    assert_eq!(rig.serve(&Source::of(KEYED, &[3])), "checked read t0 3.3.0 at 2, verified t0 at 2");
}

#[test]
fn a_sink_that_cannot_be_read_back_stops_before_it_unless_it_is_volatile() {
    let mut rig = following(ReadBack::Nothing, false);
    let input = gap(&mut rig);
    assert_eq!(rig.machine.handle(input).unwrap_err().cause(), "a crash");
    assert_eq!(rig.told(), "insert t0 2.2.0");
    assert_eq!(rig.saved.as_ref().unwrap().progress.cursor.position, at(1));

    let mut rig = following(ReadBack::Nothing, true);
    let input = gap(&mut rig);
    rig.give(input);
    assert_eq!(rig.told(), "insert t0 2.2.0, recopy t0");
}

#[test]
fn a_table_in_mid_copy_is_copied_again() {
    let (mut rig, [low, _]) = Rig::reading(Limits::default());
    rig.give(chunk(low, &[(1, 1, 0)], None, 0));
    rig.commit_all();
    rig.restart_with(|start| start.read_back = ReadBack::Rows);
    let input = gap(&mut rig);
    rig.give(input);
    assert_eq!((rig.told(), rig.saved_stage(0)), ("recopy t0".into(), Some(Stage::Unread)));
}
