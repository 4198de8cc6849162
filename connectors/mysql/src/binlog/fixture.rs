//! Events that no server in a test can be made to log, built by hand.

use std::sync::Arc;

use plimsoll_engine::{Result, UniqueIndex};

use super::assemble::{Assembler, CapturedChanges, EventGroup};
use super::event::{Event, Format};
use super::{decode, kind};
use crate::ddl::Rules;
use crate::selection::Selection;
use crate::server::Flavor;
use crate::types::Layout;

pub(super) fn event_at(kind: u8, flags: u16, end: u32, body: &[u8]) -> Event {
    let size = 19 + body.len() as u32;
    let bytes = [
        &[0; 4][..],
        &[kind],
        &[1, 0, 0, 0],
        &size.to_le_bytes(),
        &end.to_le_bytes(),
        &flags.to_le_bytes(),
        body,
    ];
    Format::default().read(bytes.concat().into(), false).expect("it is whole")
}

fn event(kind: u8, body: &[u8]) -> Event {
    event_at(kind, 0, 0, body)
}

/// MariaDB's GTID event, with its flags and what follows them.
fn begin_with(rest: &[u8]) -> Event {
    event(kind::MARIADB_GTID, &[b"\x01\0\0\0\0\0\0\0\0\0\0\0", rest].concat())
}

fn begin() -> Event {
    begin_with(&[0; 7])
}

/// A transaction that inserts 7 into `d.t (INT)`. With `extra`, a BIGINT follows, which is nullable or not.
fn insert(extra: Option<bool>) -> Vec<Event> {
    let (columns, row): (&[u8], &[u8]) = match extra {
        None => (b"\x01\x03\0\x01", b"\x01\xff\0\x07\0\0\0"),
        Some(false) => (b"\x02\x03\x08\0\x01", b"\x02\xff\0\x07\0\0\0\x09\0\0\0\0\0\0\0"),
        Some(true) => (b"\x02\x03\x08\0\x03", b"\x02\xff\0\x07\0\0\0\x09\0\0\0\0\0\0\0"),
    };
    vec![
        begin(),
        event(kind::TABLE_MAP, &[b"\x05\0\0\0\0\0\x01\0\x01d\0\x01t\0", columns].concat()),
        event(kind::WRITE_ROWS, &[b"\x05\0\0\0\0\0\x01\0\x02\0", row].concat()),
        event(kind::XID, &[0; 8]),
    ]
}

fn query(text: &str) -> Event {
    event(kind::QUERY, &[&[0; 8][..], b"\x01\0\0\0\0d\0", text.as_bytes()].concat())
}

fn rules() -> Rules {
    Rules::of(Arc::new(Selection::new(&["d.*".to_owned()], &[]).expect("it is valid")))
}

fn assembler(rules: Rules) -> Assembler {
    Assembler::new(rules, std::env::temp_dir(), false)
}

fn groups(mut assembler: Assembler, events: &[Event]) -> Result<Vec<EventGroup>> {
    events.iter().filter_map(|event| assembler.take(event, |_| true).transpose()).collect()
}

/// The one group that these events make.
fn group(assembler: Assembler, events: &[Event]) -> EventGroup {
    let [group] = groups(assembler, events).expect("they can be followed").try_into().expect("there is one");
    group
}

fn assemble(events: &[Event], is_aliyun: bool) -> Result<Vec<CapturedChanges>> {
    let groups = groups(Assembler::new(rules(), std::env::temp_dir(), is_aliyun), events)?;
    Ok(groups.into_iter().map(|group| group.captured).collect())
}

/// The values that these events insert.
fn inserted(events: &[Event], is_aliyun: bool, key: &[usize]) -> Result<Vec<i64>> {
    let mut layout = Layout::of(&["int"]);
    Arc::make_mut(&mut layout.table).key = UniqueIndex::new("PRIMARY", key.to_vec());
    let mut values = Vec::new();
    for rows in assemble(events, is_aliyun)?
        .into_iter()
        .flat_map(|captured| captured.rows.drain().expect("it is in memory"))
    {
        for record in decode(&layout, &rows.expect("it is in memory"))?.iter() {
            values.extend(record.images().flat_map(|row| row.values()).filter_map(|value| value.as_i64()));
        }
    }
    Ok(values)
}

#[test]
fn auroras_own_events_are_skipped_only_because_they_say_so() {
    for (kind, index) in [100, 101].into_iter().flat_map(|kind| (0..5).map(move |index| (kind, index))) {
        let mut events = insert(None);
        events.insert(index, event_at(kind, 0x80, 0, &[0xff; 40]));
        assert_eq!(inserted(&events, false, &[0]), Ok(vec![7]));
        events[index] = event(kind, &[0xff; 40]);
        let error = inserted(&events, false, &[0]).unwrap_err();
        assert_eq!(error.cause(), format!("the binlog has an event of type {kind}, which is not known"));
    }
}

#[test]
fn aliyuns_hidden_key_is_skipped_only_there_and_only_on_a_table_with_no_key() {
    assert_eq!(inserted(&insert(Some(false)), true, &[]), Ok(vec![7]));
    assert_eq!(inserted(&insert(None), true, &[]), Ok(vec![7]));
    for (is_nullable, is_aliyun, key) in [(false, false, &[][..]), (false, true, &[0]), (true, true, &[])] {
        let error = inserted(&insert(Some(is_nullable)), is_aliyun, key).unwrap_err();
        assert!(error.cause().contains("it has 2 columns, not 1"), "{error}");
    }
}

#[test]
fn a_transaction_with_no_end_is_dropped_only_where_the_server_started_again() {
    let torn = |created: u8| {
        let mut description = vec![0; 57];
        description[0] = 4;
        description[52] = created;
        description[56] = 19;
        [&insert(None)[..3], &[event(kind::FORMAT_DESCRIPTION, &description)], &insert(None)].concat()
    };
    assert_eq!(inserted(&torn(1), false, &[0]), Ok(vec![7]));
    assert_eq!(
        inserted(&torn(0), false, &[0]).unwrap_err().cause(),
        "a transaction in the binlog has no end"
    );
}

#[test]
fn an_incident_stops_the_job() {
    let error = assemble(&[event(kind::INCIDENT, &[1, 0, 0])], false).unwrap_err();
    assert!(error.cause().contains("incident"), "{error}");
}

#[test]
fn rows_outside_a_transaction_stop_the_job() {
    let error = assemble(&insert(None)[1..], false).unwrap_err();
    assert_eq!(error.cause(), "the binlog has an event outside any transaction");
}

#[test]
fn mariadbs_fingerprint_goes_by_the_rows_and_not_by_table_ids_or_events() {
    let fingerprint = |flavor, kind, id: u8, rows: &[&[u8]]| {
        let map =
            event(kind::TABLE_MAP, &[&[id][..], b"\0\0\0\0\0\x01\0\x01e\0\x01t\0\x01\x03\0\x01"].concat());
        let rows =
            rows.iter().map(|rows| event(kind, &[&[id][..], b"\0\0\0\0\0\x01\0\x01\xff", rows].concat()));
        let events =
            Vec::from_iter([begin(), map].into_iter().chain(rows).chain([event(kind::XID, &[0; 8])]));
        group(assembler(Rules { flavor, ..rules() }), &events).fingerprint.0
    };
    let (one, two) = (&b"\0\x01\0\0\0"[..], &b"\0\x02\0\0\0"[..]);
    for kind in [kind::WRITE_ROWS_V1, kind::MARIADB_COMPRESSED_ROWS_FIRST] {
        let of = |id, rows| fingerprint(Flavor::MariaDb, kind, id, rows);
        let (one, two) = ([one], [two]);
        assert_eq!(of(5, &one), of(6, &one));
        assert_ne!(of(5, &one), of(5, &two));
    }
    let of = |flavor, rows: &[&[u8]]| fingerprint(flavor, kind::WRITE_ROWS_V1, 5, rows);
    assert_eq!(of(Flavor::MariaDb, &[one, two]), of(Flavor::MariaDb, &[&[one, two].concat()]));
    assert_eq!(of(Flavor::MySql, &[one]), None);
}

#[test]
fn only_a_delete_or_an_update_outside_the_system_tables_may_have_cascaded_unlogged() {
    for (database, kind, wanted) in
        [("d", kind::DELETE_ROWS, true), ("d", kind::WRITE_ROWS, false), ("mysql", kind::DELETE_ROWS, false)]
    {
        let name = [&[database.len() as u8], database.as_bytes()].concat();
        let events = [
            begin(),
            event(kind::TABLE_MAP, &[b"\x05\0\0\0\0\0\x01\0", &*name, b"\0\x01t\0\x01\x03\0\x01"].concat()),
            event(kind, b"\x05\0\0\0\0\0\x01\0\x02\0\x01\xff\0\x07\0\0\0"),
            event(kind::XID, &[0; 8]),
        ];
        let mut assembler = assembler(rules());
        assembler.can_log_cascades = true;
        assert_eq!(group(assembler, &events).captured.has_unlogged_cascades, wanted, "{database} {kind}");
    }
}

#[test]
fn a_statement_may_rename_only_if_it_says_so_of_a_captured_table_and_gives_lineage_only_if_asked() {
    for (text, may_rename) in
        [("RENAME TABLE t TO u", true), ("RENAME TABLE e.t TO e.u", false), ("DROP TABLE t", false)]
    {
        for gives_lineage in [false, true] {
            let group =
                group(assembler(Rules { gives_lineage, ..rules() }), &[begin_with(&[1]), query(text)]);
            assert_eq!((group.may_rename, !group.lineage.is_empty()), (may_rename, gives_lineage), "{text}");
        }
    }
}

#[test]
fn a_savepoint_that_is_not_known_stops_the_job_only_if_rows_hang_on_it() {
    let mut events = insert(None);
    events.insert(1, query("ROLLBACK TO `a`"));
    assert_eq!(inserted(&events, false, &[0]), Ok(vec![7]));
    events.insert(4, query("ROLLBACK TO `a`"));
    assert!(inserted(&events, false, &[0]).unwrap_err().cause().contains("savepoint"));
}

/// The byte after the flags says which phase of an ALTER it is, unless a commit id or an XID comes first.
#[test]
fn only_the_start_and_the_undoing_of_an_alter_in_two_phases_are_passed_over() {
    for (flags, is_wanted) in [
        (&[1, 2][..], false),
        (&[1, 8], false),
        (&[1, 4], true),
        (&[3, 4, 4, 4, 4, 4, 4, 4, 4, 2], false),
        (&[3, 2, 2, 2, 2, 2, 2, 2, 2, 4], true),
        (&[129, 2], true),
    ] {
        let group = group(assembler(rules()), &[begin_with(flags), query("ALTER TABLE t ADD c INT")]);
        assert_eq!(!group.captured.is_empty(), is_wanted, "{flags:?}");
    }
}

#[test]
fn a_commit_has_a_time_only_where_mysql_logs_one() {
    for (later_fields, unix_micros) in [(&[][..], None), (&[9, 0, 0, 0, 0, 0, 0], Some(9))] {
        let begin = event(kind::ANONYMOUS_GTID, &[&[0; 25][..], &[2], &[0; 16], later_fields].concat());
        assert_eq!(group(assembler(rules()), &[begin, query("DROP TABLE t")]).unix_micros, unix_micros);
    }
}
