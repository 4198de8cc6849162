//! Bytes that users have stored. These samples never change: a new format gets new ones.

use std::sync::Arc;

use plimsoll_engine::machine::{Body, Item};
use plimsoll_engine::source::{ChangesWriter, Record, RowWriter};
use plimsoll_engine::{
    Column, Filling, Op, Part, Position, Reshape, Row, Table, TableName, Transaction, UniqueIndex, Value,
};

#[test]
fn a_row_of_every_tag_keeps_its_bytes() {
    let cells: [(Value<'_>, &[u8]); 7] = [
        (Value::Null, &[0]),
        (Value::Int(-2), &[1, 254, 255, 255, 255, 255, 255, 255, 255]),
        (Value::UInt(258), &[2, 2, 1, 0, 0, 0, 0, 0, 0]),
        (Value::Float(1.5), &[3, 0, 0, 0xc0, 0x3f]),
        (Value::Double(1.5), &[4, 0, 0, 0, 0, 0, 0, 0xf8, 0x3f]),
        (Value::Text("é"), &[5, 2, 0, 0, 0, 0xc3, 0xa9]),
        (Value::Bytes(&[255]), &[6, 1, 0, 0, 0, 255]),
    ];
    let values = cells.map(|(value, _)| value);
    let stored = cells.map(|(_, bytes)| bytes).concat();
    let row = Row::from_bytes(&stored).unwrap();
    let mut written = Vec::new();
    let mut key = Vec::new();
    assert_eq!(Vec::from_iter(row.values()), values);
    values.into_iter().for_each(|value| RowWriter::new(&mut written).push(value));
    assert_eq!(written, row.as_bytes());
    row.project(&[5, 1], &mut key);
    assert_eq!(key, [cells[5].1, cells[1].1].concat());
}

/// The sample is a store's `part/N/I`, with every kind of item and of change that a sink is given.
#[test]
fn a_saved_part_of_format_1_gives_its_items() {
    let mut word = Column::new("word", "varchar(9)", false);
    word.collation = Some("utf8mb4_bin".to_owned());
    let mut key = UniqueIndex::new("PRIMARY", vec![0]);
    key.descending = vec![0];
    key.prefixes = [(0, 4)].into();
    let mut before = Table::new(TableName::new("shop", "words"), vec![word], key);
    before.unique = vec![UniqueIndex::new("whole", vec![0])];
    before.hidden_columns = 1;
    before.notes.insert("a".to_owned(), "note".to_owned());
    let mut after = before.clone();
    after.columns.push(Column::new("n", "int", true));
    let (before, after) = (Arc::new(before), Arc::new(after));
    let columns = [Filling::Was(0), Filling::Fill(Value::Int(7))];
    let reshape = Reshape::new(Arc::clone(&before), Arc::clone(&after), columns, Vec::new());

    let row = Row::from_bytes(b"\x05\x01\0\0\0w");
    let mut copied = ChangesWriter::default();
    let mut streamed = ChangesWriter::default();
    copied.push(Record { op: Op::Read, before: None, after: row });
    for (op, before, after) in [(Op::Update, row, row), (Op::Delete, row, None), (Op::Insert, None, row)] {
        streamed.push(Record { op, before, after });
    }
    let transaction = Transaction::new(Position::new(2, 911), 1_767_323_045);
    let items = [
        (&before, Body::Schema),
        (&before, Body::Inherit),
        (&before, Body::Rows(None, copied.finish())),
        (&before, Body::Copied),
        (&before, Body::Rows(Some(transaction), streamed.finish())),
        (&after, Body::Reshape(Arc::new(reshape))),
        (&after, Body::Truncate),
        (&after, Body::Recopy),
        (&after, Body::Drop),
    ];
    let part = Part::from_items(items.map(|(table, body)| Item { table: Arc::clone(table), body }).into());
    let saved = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/v1/part")).unwrap();
    assert_eq!(postcard::from_bytes(&saved), Ok(part));
}
