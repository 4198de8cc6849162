//! Tables whose rows may lack a cascade that the server has skipped, or a write that it has not logged.

use plimsoll_engine::machine::{Input, Interest, Limits, Unconfirmed};
use plimsoll_engine::source::Effect;
use plimsoll_engine::{ReadBack, Rewrite, Transaction};

use crate::fixture::*;
use crate::rig::Rig;

/// What the next checkpoint says of the table, whether that took a batch, and what the sink is told.
fn set(rig: &mut Rig, least: Unconfirmed) -> (Unconfirmed, bool, String) {
    let batch = rig.saved.as_ref().unwrap().batch;
    rig.give(Input::Unconfirmed(0, least));
    let told = rig.told();
    let saved = rig.saved.as_ref().unwrap();
    (saved.progress.tables[&0].unconfirmed, saved.batch != batch, told)
}

#[test]
fn the_mark_only_rises_until_it_is_cleared_and_clearing_the_highest_costs_a_copy() {
    use Unconfirmed::{KeptRows, Nothing, Sink};
    let mut rig = Rig::live(Limits::default(), Rewrite::Key);
    for (least, saved, is_news, told) in [
        (KeptRows, KeptRows, true, ""),
        (KeptRows, KeptRows, false, ""),
        (Nothing, Nothing, true, ""),
        (Sink, Sink, true, ""),
        (KeptRows, Sink, false, ""),
        (Nothing, Nothing, true, "recopy t0"),
    ] {
        assert_eq!(set(&mut rig, least), (saved, is_news, told.to_owned()), "{least:?}");
    }
}

#[test]
#[should_panic(expected = "the stream never goes back")]
fn only_a_server_that_skips_cascades_has_transactions_that_stand_still() {
    Rig::live(Limits::default(), Rewrite::Key).give(Input::Begin(Transaction::new(at(0), 0)));
}

#[test]
fn rows_are_not_decoded_between_an_unlogged_write_and_the_next_run() {
    let mut rig = Rig::live(Limits::default(), Rewrite::Key);
    rig.restart_with(|start| start.read_back = ReadBack::Rows);
    rig.begin();
    rig.give(ddl(table(0), Effect::UnloggedWrite("a statement".to_owned())));
    assert_eq!(rig.machine.interest(&name(0)), Interest::Mention(0));
    assert!(rig.machine.wants_stream(), "the run ends only between transactions");
    rig.give(Input::Commit);
    assert!(!rig.machine.wants_stream());
}

#[test]
fn a_verification_takes_no_note_of_an_unlogged_write() {
    let mut rig = Rig::live(Limits::default(), Rewrite::Key);
    rig.restart_with(|start| {
        start.read_back = ReadBack::Rows;
        start.only_compares = true;
        start.to_verify = vec![0];
    });
    rig.statement(table(0), Effect::UnloggedWrite("a statement".to_owned()));
    assert!(!rig.machine.progress().tables[&0].is_unsettled);
}
