//! Events of servers that cannot be run in a test, built by hand.

use std::sync::Arc;

use plimsoll_engine::{Result, UniqueIndex};

use super::assemble::{Assembler, CapturedChanges};
use super::event::{Event, Format};
use super::{decode, kind};
use crate::ddl::Rules;
use crate::selection::Selection;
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

fn begin() -> Event {
    event(kind::MARIADB_GTID, b"\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0")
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

fn assemble(events: &[Event], is_aliyun: bool) -> Result<Vec<CapturedChanges>> {
    let rules = Rules::of(Arc::new(Selection::new(&["d.*".to_owned()], &[])?));
    let mut assembler = Assembler::new(rules, std::env::temp_dir(), is_aliyun);
    let groups = events.iter().filter_map(|event| assembler.take(event, |_| true).transpose());
    groups.map(|group| Ok(group?.captured)).collect()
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
