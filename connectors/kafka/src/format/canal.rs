//! Canal's flat JSON, with one row in each record.

use plimsoll_engine::{DataType, Op, Row, Table, ValueKind};
use plimsoll_kit::{Merge, ORIGIN_COLUMN};

use super::fields::Fields;
use super::{Buffer, Derived, Reason, RowChange, number, origin_field, quoted, unknown};
use crate::state::Target;

const VARCHAR: i32 = 12;

pub(super) struct Canal {
    pub(super) rows: Fields,
    /// The stretches between the values that differ from record to record.
    database: String,
    types: String,
    key_names: String,
    table: String,
    /// Each field's name in quotes, and its JDBC type.
    codes: Vec<(String, i32)>,
    codes_json: String,
    /// The unsigned columns, each with the value from which Canal gives it a wider type, and that type.
    widenings: Vec<(usize, u64, i32)>,
    /// The table as a statement names it.
    sql_name: String,
    /// The `data` of a truncate record, which says whose rows go if the table is merged.
    truncated: String,
}

impl Canal {
    pub(super) fn new(target: &Target, table: &Table) -> Self {
        let origin = origin_field(target);
        let mut types = Vec::new();
        let mut codes = Vec::new();
        let mut widenings = Vec::new();
        for (index, column) in table.columns.iter().enumerate() {
            let data_type = column.data_type();
            types.push(format!("{}:{}", quoted(&column.name), quoted(&column.sql_type)));
            codes.push((quoted(&column.name), code(&data_type)));
            if let DataType::Integer { bits: bits @ (8 | 16 | 32 | 64), is_unsigned: true } = data_type {
                widenings.push((index, 1 << (bits - 1), integer_code(bits + 1)));
            }
        }
        if let Some((name, _)) = &origin {
            types.push(format!(r#""{name}":"varchar(255)""#));
            codes.push((quoted(name), VARCHAR));
        }
        let mut key = Vec::from_iter(table.key_columns().map(|column| quoted(&column.name)));
        key.extend((target.place.merge == Some(Merge::Key)).then(|| quoted(ORIGIN_COLUMN)));
        let key = if table.is_keyless() { "null".to_owned() } else { format!("[{}]", key.join(",")) };
        let [database, name] = [&table.name.database, &table.name.table];
        let origin = origin.map(|(name, origin)| format!(r#"[{{"{name}":{}}}]"#, quoted(&origin)));
        Self {
            rows: Fields::new(target, table),
            database: format!(r#","database":{},"es":"#, quoted(database)),
            types: format!(r#","isDdl":false,"mysqlType":{{{}}},"old":"#, types.join(",")),
            key_names: format!(r#","pkNames":{key},"sql":"","sqlType":"#),
            table: format!(r#","table":{},"ts":"#, quoted(name)),
            codes_json: codes_json(&codes),
            codes,
            widenings,
            sql_name: [database, name].map(|name| format!("`{}`", name.replace('`', "``"))).join("."),
            truncated: origin.unwrap_or_else(|| "null".to_owned()),
        }
    }

    pub(super) fn change(&self, change: &RowChange<'_>, buffer: &mut Buffer) -> Result<(), Reason> {
        let (kind, row) = match (change.op, change.before, change.after) {
            (Op::Read | Op::Insert, _, Some(row)) => ("INSERT", row),
            (Op::Update, _, Some(row)) => ("UPDATE", row),
            (Op::Delete, Some(row), _) => ("DELETE", row),
            (other, ..) => return Err(unknown(&other)),
        };
        let source_ms =
            change.transaction.map_or(buffer.now_ms, |transaction| transaction.unix_seconds * 1000);
        self.begin(row, source_ms, buffer)?;
        let out = &mut buffer.value;
        match change.before.zip(change.after) {
            Some((before, after)) => {
                out.push(b'[');
                self.rows.write_changed(before, after, out)?;
                out.push(b']');
            }
            None => out.extend_from_slice(b"null"),
        }
        self.end(kind, row, buffer);
        Ok(())
    }

    pub(super) fn derived(&self, change: Derived<'_>, buffer: &mut Buffer) -> Result<(), Reason> {
        match change {
            Derived::Delete { row, types } => {
                buffer.value.extend(format!(r#"{{"data":[{row}]"#).bytes());
                self.source(buffer.now_ms, buffer);
                buffer.value.extend(format!(r#","isDdl":false,{types}"#).bytes());
                self.finish("DELETE", buffer);
            }
            Derived::Update { after, changed, .. } => {
                self.begin(after, buffer.now_ms, buffer)?;
                buffer.value.extend(format!("[{changed}]").bytes());
                self.end("UPDATE", after, buffer);
            }
        }
        Ok(())
    }

    /// Writes a row's record up to the value of `old`.
    #[inline]
    fn begin(&self, row: Row<'_>, source_ms: u64, buffer: &mut Buffer) -> Result<(), Reason> {
        buffer.value.extend_from_slice(br#"{"data":["#);
        self.rows.write(row, &mut buffer.value)?;
        buffer.value.push(b']');
        self.source(source_ms, buffer);
        buffer.value.extend_from_slice(self.types.as_bytes());
        Ok(())
    }

    #[inline]
    fn end(&self, kind: &str, row: Row<'_>, buffer: &mut Buffer) {
        buffer.value.extend_from_slice(self.key_names.as_bytes());
        self.codes(row, &mut buffer.value);
        self.finish(kind, buffer);
    }

    pub(super) fn truncate(&self, is_drop: bool, buffer: &mut Buffer) {
        let (kind, verb) = if is_drop { ("ERASE", "DROP") } else { ("TRUNCATE", "TRUNCATE") };
        buffer.value.extend(format!(r#"{{"data":{}"#, self.truncated).bytes());
        self.source(buffer.now_ms, buffer);
        let sql = quoted(&format!("{verb} TABLE {}", self.sql_name));
        buffer.value.extend(
            format!(r#","isDdl":true,"mysqlType":null,"old":null,"pkNames":null,"sql":{sql},"sqlType":null"#)
                .bytes(),
        );
        self.finish(kind, buffer);
    }

    fn source(&self, source_ms: u64, Buffer { value: out, batch, .. }: &mut Buffer) {
        out.extend_from_slice(self.database.as_bytes());
        number(source_ms, out);
        out.extend_from_slice(br#","gtid":"","id":"#);
        number(*batch, out);
    }

    fn codes(&self, row: Row<'_>, out: &mut Vec<u8>) {
        let mut widened = None;
        for &(column, least, code) in &self.widenings {
            if row.get(column).and_then(|value| value.as_u64()) >= Some(least) {
                widened.get_or_insert_with(|| self.codes.clone())[column].1 = code;
            }
        }
        match widened {
            Some(codes) => out.extend_from_slice(codes_json(&codes).as_bytes()),
            None => out.extend_from_slice(self.codes_json.as_bytes()),
        }
    }

    fn finish(&self, kind: &str, Buffer { value: out, now_ms, .. }: &mut Buffer) {
        out.extend_from_slice(self.table.as_bytes());
        number(*now_ms, out);
        for piece in [r#","type":""#, kind, "\"}"] {
            out.extend_from_slice(piece.as_bytes());
        }
    }
}

fn codes_json(codes: &[(String, i32)]) -> String {
    format!("{{{}}}", Vec::from_iter(codes.iter().map(|(name, code)| format!("{name}:{code}"))).join(","))
}

/// The constant in `java.sql.Types`.
fn code(data_type: &DataType) -> i32 {
    match data_type {
        DataType::Integer { bits, .. } => integer_code(*bits),
        DataType::Enum(_) => 4,
        DataType::Decimal { .. } => 3,
        DataType::Float => 7,
        DataType::Double => 8,
        DataType::Bit(_) | DataType::Set(_) => -7,
        DataType::Date => 91,
        DataType::Time(_) => 92,
        DataType::DateTime(_) | DataType::Timestamp(_) => 93,
        DataType::Char(_) => 1,
        DataType::Text(_) => 2005,
        other if other.value_kind() == ValueKind::Bytes => 2004,
        _ => VARCHAR,
    }
}

/// The constant of the narrowest type that holds a signed integer of so many bits.
fn integer_code(bits: u32) -> i32 {
    match bits {
        ..=8 => -6,
        9..=16 => 5,
        17..=32 => 4,
        33..=64 => -5,
        _ => 3,
    }
}
