//! Reading the catalog, which may be ahead of the stream.

use std::sync::Arc;

use plimsoll_engine::Event;
use plimsoll_engine::machine::{Input, Interest, Limits, Output, Request, Stage};
use plimsoll_engine::source::{Action, Catalog, Effect, ForeignKey, Scope, Target};

use crate::fixture::*;
use crate::rig::Rig;
use crate::source::Source;

fn describing() -> Rig {
    let mut rig = Rig::new(Limits::default());
    rig.prove_for(survey());
    rig
}

fn all_but(tables: &[usize]) -> Request {
    Request::Describe(Scope::AllBut(tables.iter().copied().map(name).collect()))
}

/// A catalog that has table 0, and refuses table 1.
fn refusing(high: usize) -> Input {
    Input::Catalog(Catalog {
        tables: vec![KEYED.described(0)],
        refused: vec![(name(1), denied())],
        high: at(high),
        ..Catalog::default()
    })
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
fn a_job_with_no_table_yet_still_records_where_it_stands() {
    let mut rig = describing();
    rig.give(catalog(0, 0));
    let outputs = rig.outputs();
    assert!(matches!(&outputs[..], [Output::Seal { checkpoint, .. }] if checkpoint.progress.is_live()));
    rig.restart();
    assert_eq!(rig.requests(), []);
}

#[test]
fn ddl_in_the_catalogs_window_has_that_table_alone_read_again() {
    for effect in [Effect::CreateIfAbsent, Effect::Drop, replace()] {
        for reply_first in [true, false] {
            let mut rig = describing();
            reply_first.then(|| rig.give(catalog(2, 1)));
            rig.statement(table(0), effect.clone());
            (!reply_first).then(|| rig.give(catalog(2, 1)));
            assert_eq!((rig.told(), rig.saved_stage(0)), ("schema t1".into(), Some(Stage::Unread)));
            rig.prove();
            assert_eq!(rig.machine.poll_request(), Some(describe(&[0])));
            assert!(matches!(&rig.requests()[..], [Request::Cut { table, .. }] if table.name == name(1)));
        }
    }
}

#[test]
fn ddl_between_the_high_mark_and_the_reply_counts_too() {
    let mut rig = describing();
    rig.statement(table(0), replace());
    rig.give(catalog(1, 0));
    assert_eq!(rig.told(), "");
    rig.prove_for(describe(&[0]));
}

#[test]
fn ddl_on_a_whole_database_in_the_window_has_all_read_again() {
    for (target, effect) in [(database(), Effect::Drop), (database(), replace()), (Target::All, replace())] {
        let mut rig = describing();
        rig.statement(target, effect);
        rig.give(catalog(1, 1));
        assert_eq!((rig.told(), rig.machine.progress().surveyed), ("".into(), false));
        rig.prove_for(survey());
    }
}

#[test]
fn a_truncate_in_the_window_changes_no_schema() {
    let mut rig = describing();
    rig.statement(table(0), Effect::Truncate);
    rig.give(catalog(1, 1));
    assert_eq!(rig.told(), "schema t0");
}

#[test]
fn ddl_that_the_stream_shows_during_a_read_spoils_it_though_it_was_visible_before() {
    let mut rig = Rig::new(Limits::default());
    rig.requests();
    rig.give(proof(1, 0, &[]));
    assert_eq!(rig.requests(), [survey()]);
    rig.begin();
    (0..2).for_each(|number| rig.give(ddl(table(number), replace())));
    rig.give(Input::Commit);
    rig.give(catalog(2, 1));
    assert_eq!((rig.told(), rig.requests()), (String::new(), vec![describe(&[0, 1])]));
    rig.give(catalog(2, 1));
    assert_eq!(rig.told(), "schema t0, schema t1");
}

#[test]
fn ddl_on_a_parent_in_the_window_has_its_child_read_again() {
    let mut child = KEYED.described(0);
    Arc::make_mut(&mut child.table).foreign_keys.push(ForeignKey {
        name: "parent".to_owned(),
        columns: vec![1],
        parent: name(1),
        parent_columns: vec!["key".to_owned()],
        on_delete: Action::Cascade,
        on_update: Action::None,
        has_dependents: false,
    });
    let mut rig = describing();
    rig.statement(table(1), replace());
    rig.give(Input::Catalog(Catalog {
        tables: vec![child, KEYED.described(1)],
        high: at(1),
        ..Catalog::default()
    }));
    assert_eq!(rig.told(), "");
    rig.prove_for(describe(&[0, 1]));
}

#[test]
fn a_table_that_comes_and_goes_makes_no_batch_before_the_first_read() {
    let mut rig = describing();
    rig.statement(table(0), Effect::CreateIfAbsent);
    rig.statement(table(0), Effect::Drop);
    assert_eq!(rig.outputs(), []);
}

#[test]
fn a_table_made_in_the_window_is_not_taken_for_absent() {
    let mut rig = describing();
    rig.statement(table(0), Effect::CreateIfAbsent);
    rig.give(catalog(0, 1));
    assert_eq!(rig.serve(&Source::of(KEYED, &[1])), "schema t0, read t0 1.1.0, copied t0");
}

#[test]
fn a_table_outside_the_reads_scope_is_not_taken_for_absent() {
    let mut rig = Rig::following(&Source::default());
    rig.statement(table(0), Effect::CreateIfAbsent);
    rig.requests();
    rig.give(proof(2, 0, &[]));
    assert_eq!(rig.requests(), [describe(&[0])]);
    rig.statement(table(1), Effect::CreateIfAbsent);
    rig.give(catalog(0, 2));
    assert_eq!(rig.requests(), [describe(&[1])]);
}

#[test]
fn a_table_that_is_gone_by_the_time_it_is_read_is_dropped() {
    let mut rig = Rig::following(&Source::of(KEYED, &[1]));
    rig.statement(table(0), replace());
    assert_eq!((rig.serve(&Source::default()), rig.saved_stage(0)), ("recopy t0, drop t0".into(), None));
}

#[test]
fn a_refused_table_stops_the_job_at_the_high_mark() {
    let mut rig = describing();
    rig.give(refusing(1));
    rig.begin();
    assert_eq!(rig.machine.handle(Input::Commit), Err(denied()));
    assert_eq!((rig.told(), rig.saved), ("".into(), None));
}

#[test]
fn a_refused_table_with_ddl_in_the_window_is_read_again() {
    let mut rig = describing();
    rig.give(refusing(1));
    rig.statement(table(1), Effect::Drop);
    assert_eq!((rig.told(), rig.saved_stage(1)), ("schema t0".into(), Some(Stage::Unread)));
    assert_eq!((rig.serve(&Source::of(KEYED, &[])), rig.saved_stage(1)), ("copied t0".into(), None));
}

#[test]
fn a_statement_that_names_no_table_has_the_catalog_searched_for_new_ones() {
    let source = Source::of(KEYED, &[1]);
    let mut rig = Rig::following(&source);
    rig.statement(Target::Database("other".to_owned()), replace());
    assert_eq!(rig.told(), "");
    rig.restart();
    rig.prove_for(all_but(&[0]));
    rig.pending.push(all_but(&[0]));
    assert_eq!(rig.serve(&source.with(1, KEYED, &[2])), "schema t1, read t1 2.2.0, copied t1");
}

#[test]
fn a_search_that_left_a_table_out_does_not_cover_a_new_one_of_that_name() {
    let mut rig = Rig::following(&Source::of(KEYED, &[1]));
    rig.restart_with(|start| start.progress.surveyed = false);
    assert_eq!(rig.requests(), [Request::Prove]);
    rig.give(proof(2, 0, &[]));
    rig.pending = rig.requests();
    assert_eq!(rig.pending, [all_but(&[0])]);
    rig.statement(table(0), Effect::Drop);
    rig.statement(database(), replace());
    assert_eq!(rig.serve(&Source::of(KEYED, &[2])), "drop t0, schema t0, read t0 2.2.0, copied t0");
}
