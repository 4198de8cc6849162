//! The SQL for a range of keys. Key values appear only as digits or in hexadecimal.

use plimsoll_engine::source::{Bound, KeyRange};
use plimsoll_engine::{Result, Row, Value};

use super::order::indexed;
use super::overflow::decoys;
use crate::reader::DecodeError;
use crate::sql;
use crate::types::{Field, Kind, Layout};

/// What to select for these columns, so that they come in the form that the binlog has.
pub(super) fn select_list(layout: &Layout, columns: impl Iterator<Item = usize>) -> String {
    let expressions = columns.map(|column| {
        let name = sql::name(&layout.table.columns[column].name);
        match layout.fields[column].kind {
            _ if layout.fields[column].is_excluded => "NULL".to_owned(),
            Kind::Enum(_) | Kind::Set(_) => format!("CAST({name} AS UNSIGNED)"),
            Kind::Uuid | Kind::Inet4 | Kind::Inet6 => format!("CAST({name} AS BINARY)"),
            _ => name,
        }
    });
    expressions.collect::<Vec<_>>().join(", ")
}

/// `FROM ... WHERE ...` for the rows of `range`.
pub(super) fn rows_in(layout: &Layout, range: &KeyRange) -> Result<String> {
    let side = |bound: &Option<Bound>, side| {
        bound.as_ref().map_or(Ok("TRUE".to_owned()), |bound| beside(layout, bound, side))
    };
    let table = sql::table(&layout.table.name);
    let index = sql::name(&layout.table.key.name);
    let (from, to) = (side(&range.from, Side::From)?, side(&range.to, Side::Before)?);
    Ok(format!("FROM {table} FORCE INDEX ({index}) WHERE ({from}) AND ({to}){}", decoys(layout, range)))
}

pub(super) fn in_key_order(layout: &Layout) -> String {
    let key = &layout.table.key;
    let parts = key.columns.iter().map(|column| {
        let direction = if key.descending.contains(column) { " DESC" } else { "" };
        format!("{}{direction}", key_part(layout, *column))
    });
    format!("ORDER BY {}", parts.collect::<Vec<_>>().join(", "))
}

/// What the key holds of a column.
fn key_part(layout: &Layout, column: usize) -> String {
    let name = sql::name(&layout.table.columns[column].name);
    match layout.fields[column].prefix {
        Some(length) => format!("LEFT({name}, {length})"),
        None => name,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    From,
    Before,
}

/// Written out column by column, since the server does not use an index for a comparison of rows.
fn beside(layout: &Layout, bound: &Bound, side: Side) -> Result<String> {
    let key = &layout.table.key;
    let row =
        Row::from_bytes(&bound.key).ok_or_else(|| layout.explain(key.columns[0], &DecodeError::Malformed))?;
    let mut cases = Vec::new();
    let mut equal = String::new();
    for (part, (&column, value)) in key.columns.iter().zip(row.values()).enumerate() {
        let test = |operator| {
            condition(layout, column, operator, value)
                .ok_or_else(|| layout.explain(column, &DecodeError::Malformed))
        };
        let upward = (side == Side::From) != key.descending.contains(&column);
        let inclusive = side == Side::From && part + 1 == key.columns.len();
        let operator = match (upward, inclusive) {
            (true, true) => ">=",
            (true, false) => ">",
            (false, true) => "<=",
            (false, false) => "<",
        };
        cases.push(format!("{equal}{}", test(operator)?));
        equal += &format!("{} AND ", test("=")?);
    }
    Ok(cases.join(" OR "))
}

/// Compares one part of the key. Where a search of the index could miss rows, it is written so as to allow none.
fn condition(layout: &Layout, column: usize, operator: &str, value: Value<'_>) -> Option<String> {
    let field = &layout.fields[column];
    let described = &layout.table.columns[column];
    let name = sql::name(&described.name);
    let value = indexed(field, value);
    // To search FLOAT(M,D), the server first rounds the bound and clamps it to M digits.
    if matches!(field.kind, Kind::Float | Kind::Double) && described.sql_type.contains(',') {
        return compare(&format!("{name} * 1e0"), field, operator, value);
    }
    let exact = compare(&key_part(layout, column), field, operator, value)?;
    // Bytes sort as their prefixes do, so these follow from the exact test, and let the index be searched.
    Some(match (field.prefix, value, operator) {
        (Some(_), Value::Bytes(bytes), "<") => format!("{exact} AND {name} < {}", sql::bytes(bytes)),
        (Some(_), Value::Bytes(bytes), "=" | ">" | ">=") => {
            format!("{exact} AND {name} >= {}", sql::bytes(bytes))
        }
        _ => exact,
    })
}

fn compare(name: &str, field: &Field, operator: &str, value: Value<'_>) -> Option<String> {
    let literal = match (&field.kind, value) {
        (_, Value::Int(number)) => number.to_string(),
        (_, Value::UInt(number)) => number.to_string(),
        (_, Value::Float(number)) => format!("{:e}", f64::from(number)),
        (_, Value::Double(number)) => format!("{number:e}"),
        (_, Value::Bytes(bytes)) => sql::bytes(bytes),
        // The server uses an index on an ENUM for equality only.
        (Kind::Enum(labels), Value::Text(text)) => {
            let bound = labels.number(text)?;
            let passing = (0..=labels.len() as u64).filter(|number| {
                operator.contains(['<', '=', '>'][(number.cmp(&bound) as isize + 1) as usize])
            });
            let list = passing.map(|number| format!("{name} = {number} OR ")).collect::<String>();
            return Some(format!("({list}FALSE)"));
        }
        (Kind::Set(labels), Value::Text(text)) => {
            return Some(format!("CAST({name} AS UNSIGNED) {operator} {}", labels.bits(text)?));
        }
        (kind, Value::Text(text)) => match &field.collation {
            Some(collation) => collation.literal(text),
            None if !text.bytes().all(|byte| byte.is_ascii_hexdigit() || b"-:. ".contains(&byte)) => {
                return None;
            }
            None if matches!(kind, Kind::Decimal { .. }) => text.to_owned(),
            None => format!("'{text}'"),
        },
        _ => return None,
    };
    Some(format!("{name} {operator} {literal}"))
}
