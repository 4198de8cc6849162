//! Reading the catalog, and stopping at a schema change.

use plimsoll_engine::machine::{Input, Interest, Limits, Output, Request};
use plimsoll_engine::source::{Ddl, Target};
use plimsoll_engine::{Event, Op, Rewrite};

use crate::fixture::*;

fn ddl(target: Target) -> Input {
    Input::Ddl(Ddl { verb: "ALTER TABLE".to_owned(), target })
}

fn describing() -> Rig {
    let mut rig = Rig::new(Limits::default());
    rig.requests();
    rig.give(proof(0, 0, &[]));
    assert_eq!(rig.requests(), [Request::Describe]);
    rig
}

#[test]
fn the_catalog_is_adopted_at_its_high_mark() {
    let mut rig = describing();
    rig.give(catalog(2, 1));
    rig.give(Input::Tick);
    assert_eq!((rig.machine.interest(&name(0)), rig.outputs()), (Ok(Interest::None), vec![]));
    assert!(!rig.machine.is_settled() && !rig.machine.is_committing());
    rig.transaction(&[insert((1, 1, 0))]);
    let outputs = rig.outputs();
    let [Output::Part(part), Output::Seal { checkpoint, .. }] = &outputs[..] else { panic!("{outputs:?}") };
    assert_eq!(part.events().filter(|event| matches!(event, Event::Schema(_))).count(), 2);
    assert_eq!((checkpoint.progress.cursor.position, checkpoint.progress.tables), (at(1), 2));
}

#[test]
fn ddl_in_the_catalogs_window_has_it_read_again() {
    for reply_first in [true, false] {
        let mut rig = describing();
        reply_first.then(|| rig.give(catalog(1, 1)));
        rig.begin();
        rig.give(ddl(Target::Table(name(0))));
        rig.give(Input::Commit);
        (!reply_first).then(|| rig.give(catalog(1, 1)));
        assert_eq!((rig.requests(), rig.outputs()), (vec![Request::Prove], vec![]));
        rig.give(proof(1, 0, &[]));
        assert_eq!(rig.requests(), [Request::Describe]);
    }
}

#[test]
fn ddl_on_a_captured_table_stops_the_job_after_the_transactions_before_it() {
    for (target, table) in [
        (Target::Table(name(0)), "d.t0"),
        (Target::TableIfAbsent(name(1)), "d.t1"),
        (Target::Database("d".to_owned()), "d.t0"),
    ] {
        let mut rig = Rig::live(Limits::default(), Rewrite::Key);
        rig.transaction(&[insert((1, 1, 0))]);
        rig.begin();
        feed(&mut rig.machine, 0, &[insert((2, 2, 0))]);
        let error = rig.machine.handle(ddl(target)).unwrap_err();
        assert_eq!(
            error.cause(),
            format!("ALTER TABLE touches the captured table {table}, and schema changes are not followed")
        );
        assert_eq!(rig.commit_all(), [(Op::Insert, insert((1, 1, 0)))]);
        assert_eq!(rig.machine.progress().cursor.position, at(1));
    }
}

#[test]
fn ddl_that_changes_nothing_captured_is_passed_over() {
    let mut rig = Rig::live(Limits::default(), Rewrite::Key);
    rig.begin();
    rig.give(ddl(Target::TableIfAbsent(name(0))));
    rig.give(ddl(Target::Database("other".to_owned())));
    rig.give(Input::Commit);
    assert_eq!(rig.machine.progress().cursor.position, at(1));
}

#[test]
fn rows_of_a_table_that_the_catalog_lacked_stop_the_job() {
    let rig = Rig::live(Limits::default(), Rewrite::Key);
    assert!(rig.machine.interest(&name(1)).unwrap_err().cause().starts_with("the binlog changes d.t1"));
}
