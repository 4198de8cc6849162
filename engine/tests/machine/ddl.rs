//! Each effect of DDL on a table at each point of its copy, and the choice to stop instead.

use std::sync::Arc;

use plimsoll_engine::machine::{Input, Interest, Limits, Request, Stage};
use plimsoll_engine::source::{Effect, Target};
use plimsoll_engine::{ErrorKind, Filling, OnSchemaChange, Reshape, Rewrite, Table};

use self::Situation::*;
use crate::fixture::*;
use crate::rig::Rig;
use crate::source::Source;

/// Where table 0, with keys 1 and 11, stands when the statement comes.
#[derive(Clone, Copy, Debug)]
enum Situation {
    Unknown,
    /// It is listed, and its schema is being read.
    Unread,
    /// It was live, and its schema is being read for a new copy.
    Recopying,
    Waiting,
    /// Both of its chunks are being read.
    Reading,
    /// Its first chunk is copied, and its second is being read.
    HalfCopied,
    Live,
}

fn rig_at(situation: Situation, on_schema_change: OnSchemaChange) -> Rig {
    let source =
        if let Unknown | Unread = situation { Source::default() } else { Source::of(KEYED, &[1, 11]) };
    let mut rig = match situation {
        Unknown | Unread | Recopying | Live => Rig::following(&source),
        Waiting | Reading | HalfCopied => Rig::with_tables(1, Limits::default(), Rewrite::Key),
    };
    rig.restart_with(|start| {
        start.on_schema_change = on_schema_change;
        start.resynced = matches!(situation, Recopying).then(|| vec![0]);
    });
    match situation {
        Unknown | Waiting | Live => {}
        Unread | Recopying => {
            rig.statement(table(0), Effect::CreateIfAbsent);
            rig.prove_for(describe(&[0]));
            rig.pending.push(describe(&[0]));
        }
        Reading | HalfCopied => {
            assert_eq!(rig.machine.poll_request(), Some(Request::Prove));
            rig.give(proof(0, 0, &[]));
            rig.cut(&[10]);
            let low = rig.machine.poll_request().unwrap();
            rig.cut(&[]);
            rig.pending = rig.requests();
            match situation {
                Reading => rig.pending.push(low),
                _ => rig.give(source.answer(&low, 0)),
            }
        }
    }
    rig.told();
    rig
}

/// Checks what the sink is told at the statement, the stage that is saved with it, and what the sink is told from
/// then on. The requests under way see `after`. A crash at the statement must make no difference.
fn check(effect: &Effect, after: &Source, cases: &[(Situation, &str, Option<Stage>, &str)]) {
    for &(situation, told, stage, later) in cases {
        for crash in [false, true] {
            let mut rig = rig_at(situation, OnSchemaChange::Recopy);
            rig.statement(table(0), effect.clone());
            assert_eq!((&*rig.told(), rig.saved_stage(0)), (told, stage), "{situation:?}");
            crash.then(|| rig.restart());
            assert_eq!(rig.serve(after), later, "{situation:?}, crash {crash}");
            assert!(rig.saved.unwrap().progress.is_live(), "{situation:?}, crash {crash}");
        }
    }
}

const UNREAD: Option<Stage> = Some(Stage::Unread);
const UNCOPIED: Option<Stage> = Some(Stage::Uncopied);
const LIVE: Option<Stage> = Some(Stage::Live);

const FROM_CATALOG: &str = "schema t0, read t0 1.1.0, read t0 11.11.0, copied t0";
const BOTH_ROWS: &str = "read t0 1.1.0, read t0 11.11.0, copied t0";
const LAST_ROW: &str = "read t0 11.11.0, copied t0";

#[test]
fn create_if_absent_adds_an_unknown_table_and_leaves_any_other_be() {
    let cases = [
        (Unknown, "", UNREAD, FROM_CATALOG),
        (Unread, "", UNREAD, FROM_CATALOG),
        (Recopying, "", UNREAD, FROM_CATALOG),
        (Waiting, "", UNCOPIED, BOTH_ROWS),
        (Reading, "", UNCOPIED, BOTH_ROWS),
        (HalfCopied, "", UNCOPIED, LAST_ROW),
        (Live, "", LIVE, ""),
    ];
    check(&Effect::CreateIfAbsent, &Source::of(KEYED, &[1, 11]), &cases);
}

/// A table with no schema in force cannot be reshaped: the driver has it replaced.
#[test]
fn a_reshape_keeps_what_is_copied_and_reads_the_rest_in_the_new_shape() {
    let cases = [
        (Waiting, "reshape t0", UNCOPIED, BOTH_ROWS),
        (Reading, "reshape t0", UNCOPIED, BOTH_ROWS),
        (HalfCopied, "reshape t0", UNCOPIED, LAST_ROW),
        (Live, "reshape t0", LIVE, ""),
    ];
    check(&KEYED.rotation(0), &Source::of(KEYED.rotated(), &[1, 11]), &cases);
    for situation in [Unknown, Unread, Recopying] {
        assert_eq!(rig_at(situation, OnSchemaChange::Recopy).machine.schema(&name(0)), None);
    }
}

#[test]
fn a_truncate_ends_the_copy() {
    let cases = [
        (Unread, "", UNREAD, "schema t0, copied t0"),
        (Recopying, "", UNREAD, "schema t0, copied t0"),
        (Waiting, "copied t0", LIVE, ""),
        (Reading, "copied t0", LIVE, ""),
        (HalfCopied, "truncate t0, copied t0", LIVE, ""),
        (Live, "truncate t0", LIVE, ""),
    ];
    // The chunks under way may have been read before the statement.
    check(&Effect::Truncate, &Source::of(KEYED, &[1, 11]), &cases[2..]);
    check(&Effect::Truncate, &Source::of(KEYED, &[]), &cases);
    check(&Effect::Truncate, &Source::default(), &[(Unknown, "", None, "")]);
}

#[test]
fn a_drop_reaches_a_sink_that_was_given_the_schema() {
    let cases = [
        (Unknown, "", None, ""),
        (Unread, "", None, ""),
        (Recopying, "drop t0", None, ""),
        (Waiting, "drop t0", None, ""),
        (Reading, "drop t0", None, ""),
        (HalfCopied, "drop t0", None, ""),
        (Live, "drop t0", None, ""),
    ];
    check(&Effect::Drop, &Source::default(), &cases);
}

#[test]
fn a_replace_copies_the_table_again_from_the_catalog() {
    let later = "schema t0, read t0 2.2.0, read t0 12.12.0, copied t0";
    let cases = [
        (Unknown, "", UNREAD, later),
        (Unread, "", UNREAD, later),
        (Recopying, "", UNREAD, later),
        (Waiting, "", UNREAD, later),
        (Reading, "", UNREAD, later),
        (HalfCopied, "recopy t0", UNREAD, later),
        (Live, "recopy t0", UNREAD, later),
    ];
    check(&replace(), &Source::of(KEYED.rotated(), &[2, 12]), &cases);
    check(&replace(), &Source::of(KEYLESS, &[2, 12]), &cases);
}

#[test]
fn updates_are_split_by_the_keys_new_index_after_a_reshape() {
    for situation in [HalfCopied, Live] {
        let mut rig = rig_at(situation, OnSchemaChange::Recopy);
        rig.statement(table(0), KEYED.rotation(0));
        rig.transaction_on(0, KEYED.rotated(), &[update((1, 1, 0), (1, 1, 5)), update((1, 1, 5), (2, 1, 5))]);
        assert_eq!(rig.told(), "reshape t0, update t0 1.1.5, delete t0 1.1.5, insert t0 2.1.5");
    }
}

#[test]
fn a_reshape_that_no_sink_could_notice_is_only_saved() {
    let mut rig = rig_at(Live, OnSchemaChange::Recopy);
    let before = KEYED.described(0).table;
    let mut after = Table::clone(&before);
    after.notes.insert("index".to_owned(), "by_value".to_owned());
    let reshape = Reshape::new(before, Arc::new(after.clone()), [0, 1, 2].map(Filling::Was), Vec::new());
    rig.statement(table(0), Effect::Reshape(Arc::new(reshape)));
    assert_eq!(rig.told(), "");
    rig.restart();
    assert_eq!(**rig.machine.schema(&name(0)).unwrap(), after);
}

#[test]
fn other_tables_stream_while_one_is_copied_again() {
    let mut rig = Rig::following(&Source::of(KEYED, &[1]).with(1, KEYED, &[1]));
    rig.statement(table(0), replace());
    [0, 1].into_iter().for_each(|table| rig.transaction_on(table, KEYED, &[insert((2, 2, 0))]));
    assert_eq!(rig.told(), "recopy t0, insert t1 2.2.0");
}

#[test]
fn a_table_whose_copy_is_called_off_gives_up_its_turn() {
    for (effect, told) in [(Effect::Drop, "drop t0"), (Effect::Truncate, "copied t0")] {
        let mut rig = Rig::with_tables(2, Limits::default(), Rewrite::Key);
        rig.statement(table(0), effect);
        assert_eq!(
            rig.serve(&Source::default().with(1, KEYED, &[2])),
            format!("{told}, read t1 2.2.0, copied t1")
        );
    }
}

#[test]
fn a_statement_on_a_database_touches_its_tables_and_no_others() {
    let source = Source::of(KEYED, &[1]).with(1, KEYED, &[]);
    for (target, effect, told) in [
        (database(), Effect::Drop, "drop t0, drop t1"),
        (database(), replace(), "recopy t0, recopy t1"),
        (Target::All, replace(), "recopy t0, recopy t1"),
        (Target::Database("other".to_owned()), Effect::Drop, ""),
    ] {
        let mut rig = Rig::following(&source);
        rig.statement(target, effect.clone());
        assert_eq!((&*rig.told(), rig.requests().is_empty()), (told, effect == Effect::Drop));
    }
}

#[test]
fn a_checkpoint_made_during_ddl_has_the_tables_from_before_it() {
    let mut rig = Rig::following(&Source::of(KEYED, &[]).with(1, KEYED, &[]));
    rig.transaction(&[insert((1, 1, 0))]);
    let before = rig.machine.progress();
    rig.begin();
    rig.give(ddl(table(0), Effect::Drop));
    rig.give(ddl(database(), replace()));
    assert_eq!((&*rig.told(), &rig.saved.as_ref().unwrap().progress), ("insert t0 1.1.0", &before));
    rig.give(Input::Commit);
    assert_eq!((&*rig.told(), rig.saved_stage(0), rig.saved_stage(1)), ("drop t0, recopy t1", None, UNREAD));
}

#[test]
fn a_job_that_stops_at_ddl_commits_the_transactions_before_it() {
    for situation in [HalfCopied, Live] {
        for target in [table(0), database(), Target::All] {
            let mut rig = rig_at(situation, OnSchemaChange::Stop);
            rig.transaction(&[insert((2, 2, 0))]);
            rig.begin();
            feed(&mut rig.machine, 0, KEYED, &[insert((3, 3, 0))]);
            let error = rig.machine.handle(ddl(target, replace())).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Source);
            assert_eq!(
                error.to_string(),
                "d.t0 would have to be copied again, and on_schema_change is \"stop\": ALTER TABLE changes the type \
                 of value; to go on, run `plimsoll resync CONFIG d.t0`, which has it copied again"
            );
            assert_eq!(rig.told(), "insert t0 2.2.0");
            assert_eq!(rig.saved.unwrap().progress.cursor.position, at(1));
        }
    }
}

#[test]
fn a_job_does_not_stop_for_a_table_of_which_the_sink_has_no_rows() {
    for situation in [Unknown, Unread, Recopying, Waiting, Reading] {
        let mut rig = rig_at(situation, OnSchemaChange::Stop);
        rig.statement(table(0), replace());
        assert_eq!(rig.machine.interest(&name(0)), Interest::None);
        assert_eq!(rig.serve(&Source::of(KEYED, &[1, 11])), FROM_CATALOG, "{situation:?}");
    }
}

#[test]
fn a_job_does_not_stop_for_ddl_that_is_understood() {
    let mut rig = rig_at(Live, OnSchemaChange::Stop);
    for effect in [Effect::CreateIfAbsent, KEYED.rotation(0), Effect::Truncate, Effect::Drop] {
        rig.statement(table(0), effect);
    }
    assert_eq!(rig.told(), "reshape t0, truncate t0, drop t0");
}
