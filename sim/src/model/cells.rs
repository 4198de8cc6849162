//! Gives the model's rows values of each column's own type, so that a workload fits any schema.

use std::sync::Arc;

use plimsoll_engine::source::RowWriter;
use plimsoll_engine::{Column, Table, TableName, UniqueIndex, Value};

use super::{links, secrets};
use crate::plan::Shape;

/// The columns that hold a quarter of the key's rank and of the seat, where those take two. The other column has the remainder.
const REGION: &str = "region";
const AISLE: &str = "aisle";
/// The column that is sometimes long. It may be renamed, to a name that begins like this.
const ESSAY: &str = "essay";
pub(crate) const ESSAY_MAX_BYTES: usize = 900;
const WIDE_COLUMNS: usize = 66;

/// A row as the model sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// Its rank in the index.
    pub key: u8,
    /// Whether a text key is in upper case, which does not change that rank.
    pub upper: bool,
    /// Its value in the unique indexes.
    pub seat: u8,
    /// The statement that last wrote it. The other columns follow from this.
    pub version: u32,
}

/// The table `sim.tN`: a key, a seat with a unique index, and a version. A keyless one has no index.
pub fn default_table(number: usize, text_key: bool, keyless: bool) -> Arc<Table> {
    let columns = [("k", if text_key { "varchar(8)" } else { "int" }), ("seat", "int"), ("version", "int")];
    let columns = columns.map(|(name, sql_type)| Column::new(name, sql_type, false)).into();
    let mut table = Table::new(
        TableName::new("sim", format!("t{number}")),
        columns,
        UniqueIndex::new("PRIMARY", vec![0]),
    );
    match keyless {
        true => table.key = UniqueIndex::new("", Vec::new()),
        false => table.unique.push(UniqueIndex::new("seat", vec![1])),
    }
    Arc::new(table)
}

/// That table in another shape.
pub(super) fn shaped(plain: &Table, shape: Shape) -> Arc<Table> {
    let mut table = plain.clone();
    let mut columns = std::mem::take(&mut table.columns);
    let mut add = |name: &str, sql_type, nullable| {
        columns.push(Column::new(name, sql_type, nullable));
        columns.len() - 1
    };
    if shape.composite_key && !table.is_keyless() {
        table.key.columns.insert(0, add(REGION, "int", false));
    }
    if let Some(index) = table.unique.first_mut().filter(|_| shape.composite_unique) {
        index.columns.push(add(AISLE, "int", true));
    }
    if shape.long_rows {
        add(ESSAY, "text", true);
    }
    for number in (0..WIDE_COLUMNS).filter(|_| shape.wide) {
        add(&format!("c{number}"), "tinyint", true);
    }
    table.columns = columns;
    Arc::new(table)
}

/// Whether the column holds the seat.
pub(super) fn is_seat(table: &Table, column: usize) -> bool {
    !table.key.columns.contains(&column) && table.unique.iter().any(|index| index.columns.contains(&column))
}

/// The row's bytes.
pub fn row(table: &Table, record: Record) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(16 * table.columns.len());
    let mut out = RowWriter::new(&mut bytes);
    // The rows that one statement writes to a table with no key are of two kinds.
    let version = record.version + u32::from(table.is_keyless() && record.key % 3 == 1);
    // A user's own schema may have such a name too, and then still gets a distinct value for each key and seat.
    let part = |first: &str, index: &UniqueIndex, column: &Column, n: u8| {
        let is_split =
            index.columns.len() > 1 && index.columns.iter().any(|&own| table.columns[own].name == first);
        u32::from(if !is_split {
            n
        } else if column.name == first {
            n / 4
        } else {
            n % 4
        })
    };
    for (rank, column) in table.columns.iter().enumerate() {
        if let Some(cell) = links::cell(table, rank, record) {
            match cell {
                Some((n, upper)) => push(column, n, Some(upper), &mut out),
                None => out.push(Value::Null),
            }
        } else if table.key.columns.contains(&rank) {
            push(column, part(REGION, &table.key, column, record.key), Some(record.upper), &mut out);
        } else if column.name == AISLE && column.nullable && record.seat % 8 < 3 {
            // Rows that have NULL in a unique index do not clash, though their other cells there are equal.
            out.push(Value::Null);
        } else if let Some(index) = table.unique.iter().find(|index| index.columns.contains(&rank)) {
            push(column, part(AISLE, index, column, record.seat), Some(false), &mut out);
        } else if column.name.starts_with(ESSAY) && column.sql_type == "text" && version.is_multiple_of(3) {
            let length = 1 + (version as usize * 131 + usize::from(record.key) * 17) % ESSAY_MAX_BYTES;
            out.push(Value::Text(&format!("{version:>length$}")));
        } else if column.nullable && (version as usize + rank).is_multiple_of(5) {
            out.push(Value::Null);
        } else if secrets::is_secret(column) {
            out.push(Value::Text(&format!("{}{version}", secrets::SECRET)));
        } else {
            push(column, version, None, &mut out);
        }
    }
    bytes
}

/// Appends a value made from `n`. `upper` is given for a column of an index, whose values must differ as `n` does.
fn push(column: &Column, n: u32, upper: Option<bool>, out: &mut RowWriter<'_>) {
    let (name, details) = column.sql_type.split_once(['(', ' ']).unwrap_or((&column.sql_type, ""));
    let mut sizes = details.split([',', ')']).map(|size| size.parse::<usize>().ok());
    let first = sizes.next().flatten();
    let second = sizes.next().flatten();
    let fraction = |digits: Option<usize>| {
        digits.filter(|digits| *digits > 0).map_or(String::new(), |digits| format!(".{}", "5".repeat(digits)))
    };
    let date = || format!("20{:02}-{:02}-{:02}", n / 336 % 30, 1 + n / 28 % 12, 1 + n % 28);
    let integer =
        |n: u32| if details.contains("unsigned") { Value::UInt(n.into()) } else { Value::Int(n.into()) };
    let text = match name {
        "tinyint" => return out.push(integer(n % 128)),
        "smallint" | "mediumint" | "int" | "bigint" => return out.push(integer(n)),
        "year" => return out.push(Value::UInt(1901 + u64::from(n % 255))),
        "bit" => return out.push(Value::UInt(u64::from(n) % (1 << first.unwrap_or(1).min(32)))),
        "float" => return out.push(Value::Float(n as f32 + 0.25)),
        "double" => return out.push(Value::Double(f64::from(n) + 0.1)),
        "decimal" => format!(
            "{}{}",
            n % 10u32.pow(first.unwrap_or(10).saturating_sub(second.unwrap_or(0)).min(9) as u32),
            fraction(second)
        ),
        "date" => date(),
        "time" => format!("{:02}:{:02}:00{}", n / 60 % 24, n % 60, fraction(first)),
        "datetime" | "timestamp" => format!("{} 12:34:56{}", date(), fraction(first)),
        "json" => format!("{{\"n\": {n}}}"),
        "enum" | "set" => {
            let labels: Vec<_> = details.split('\'').skip(1).step_by(2).collect();
            labels.get(n as usize % labels.len().max(1)).unwrap_or(&"").to_string()
        }
        "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => match upper {
            Some(upper) => {
                format!("{}{n:02}", char::from(if upper { b'A' } else { b'a' } + (n / 5 % 26) as u8))
            }
            // Text that has tripped up quoting and encoding before.
            None => format!("{n} 'é\"\\\n😀").chars().take(first.unwrap_or(usize::MAX)).collect(),
        },
        _ => {
            let mut bytes = n.to_le_bytes().to_vec();
            bytes.resize(if name == "binary" { first.unwrap_or(1) } else { first.unwrap_or(4).min(4) }, 0);
            return out.push(Value::Bytes(&bytes));
        }
    };
    out.push(Value::Text(&text));
}
