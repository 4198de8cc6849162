//! The error for a row that a sink will never take.

use std::fmt::Display;

use plimsoll_engine::{Error, ErrorKind, Row, Table, Value};

const VALUE_MAX_CHARS: usize = 100;

/// Names the table, the row's key and the `reason`, and shows the way out. `system` is a name such as "Kafka".
pub fn rejected(system: &str, table: &Table, row: Row<'_>, reason: impl Display) -> Error {
    let key =
        Vec::from_iter(table.key.columns.iter().filter_map(|&column| row.get(column)).map(format_value));
    let which = match table.is_keyless() {
        true => format!("a row of {}, which has no key", table.name),
        false => format!("the row of {} with the key [{}]", table.name, key.join(",")),
    };
    Error::new(ErrorKind::Sink, format!("{system} rejects {which}: {reason}"))
        .with_parking_of(&table.name, "make the sink accept that row")
}

fn format_value(value: Value<'_>) -> String {
    let whole = match value {
        Value::Int(number) => number.to_string(),
        Value::UInt(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Double(number) => number.to_string(),
        Value::Text(text) => format!("{text:?}"),
        Value::Bytes(bytes) => format!("0x{}", hex::encode(bytes)),
        _ => "null".to_owned(),
    };
    match whole.char_indices().nth(VALUE_MAX_CHARS) {
        Some((end, _)) => format!("{}...", &whole[..end]),
        None => whole,
    }
}
