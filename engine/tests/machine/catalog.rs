//! Reading the catalog, and stopping at a schema change.

use plimsoll_engine::machine::{Input, Interest, Limits, Machine, Output, Request, Start};
use plimsoll_engine::source::{Effect, Scope, Target};
use plimsoll_engine::{BatchId, Event, OnSchemaChange, Op, Rewrite};

use crate::fixture::*;

fn describing() -> Rig {
    let mut rig = Rig::new(Limits::default());
    rig.requests();
    rig.give(proof(0, 0, &[]));
    assert_eq!(rig.requests(), [survey()]);
    rig
}

#[test]
fn the_catalog_is_adopted_at_its_high_mark() {
    let mut rig = describing();
    rig.give(catalog(2, 1));
    rig.give(Input::Tick);
    assert_eq!((rig.machine.interest(&name(0)), rig.outputs()), (Interest::None, vec![]));
    assert!(!rig.machine.is_settled() && !rig.machine.is_committing());
    rig.transaction(&[insert((1, 1, 0))]);
    let outputs = rig.outputs();
    let [Output::Part(part), Output::Seal { checkpoint, .. }] = &outputs[..] else { panic!("{outputs:?}") };
    assert_eq!(part.events().filter(|event| matches!(event, Event::Schema(_))).count(), 2);
    assert_eq!((checkpoint.progress.cursor.position, checkpoint.progress.tables.len()), (at(1), 2));
}

#[test]
fn ddl_in_the_catalogs_window_has_it_read_again() {
    for reply_first in [true, false] {
        let mut rig = describing();
        reply_first.then(|| rig.give(catalog(1, 1)));
        rig.begin();
        rig.give(ddl(Target::Table(name(0)), replace()));
        rig.give(Input::Commit);
        (!reply_first).then(|| rig.give(catalog(1, 1)));
        assert_eq!(rig.requests(), [Request::Prove]);
        assert!(
            matches!(&rig.outputs()[..], [Output::Seal { checkpoint, .. }] if checkpoint.progress.schemas().is_empty())
        );
        rig.give(proof(1, 0, &[]));
        assert_eq!(rig.requests(), [Request::Describe(Scope::Only([name(0)].into()))]);
    }
}

#[test]
fn a_job_that_stops_at_ddl_commits_the_transactions_before_it() {
    for target in [Target::Table(name(0)), Target::Database("d".to_owned()), Target::All] {
        let mut rig = Rig::live(Limits::default(), Rewrite::Key);
        let start = Start::new(1, 2, Some(BatchId::new(1, 1, 2)), rig.machine.progress());
        rig.machine =
            Machine::new(Start { on_schema_change: OnSchemaChange::Stop, ..start }, Limits::default());
        rig.transaction(&[insert((1, 1, 0))]);
        rig.begin();
        feed(&mut rig.machine, 0, &[insert((2, 2, 0))]);
        let error = rig.machine.handle(ddl(target, replace())).unwrap_err();
        assert!(error.cause().starts_with("d.t0 would have to be copied again"));
        assert_eq!(rig.commit_all(), [(Op::Insert, insert((1, 1, 0)))]);
        assert_eq!(rig.machine.progress().cursor.position, at(1));
    }
}

#[test]
fn ddl_that_changes_nothing_captured_is_passed_over() {
    let mut rig = Rig::live(Limits::default(), Rewrite::Key);
    rig.commit_all();
    rig.begin();
    rig.give(ddl(Target::Table(name(0)), Effect::CreateIfAbsent));
    rig.give(ddl(Target::Database("other".to_owned()), Effect::Drop));
    rig.give(Input::Commit);
    assert_eq!(rig.machine.progress().cursor.position, at(1));
    assert_eq!((rig.requests(), rig.outputs()), (vec![], vec![]));
}

#[test]
fn rows_of_a_table_that_the_catalog_lacked_have_it_read() {
    let mut rig = Rig::live(Limits::default(), Rewrite::Key);
    assert_eq!(rig.machine.interest(&name(1)), Interest::Unlisted);
    rig.begin();
    feed(&mut rig.machine, 1, &[insert((1, 1, 0))]);
    rig.give(Input::Commit);
    assert_eq!(rig.requests(), [Request::Prove]);
    rig.give(proof(1, 0, &[]));
    assert_eq!(rig.requests(), [Request::Describe(Scope::Only([name(1)].into()))]);
}
