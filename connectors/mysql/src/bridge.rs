//! Brings the rows that a sink holds into the shape that a table has when it is read again, so that only differences follow.
//!
//! Nothing here need be what the server did, since each row is compared afterwards. A good guess only saves corrections.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use plimsoll_engine::source::{Conversion, RowWriter, ValueKind};
use plimsoll_engine::{Column, Filling, Reshape, Row, Table, Value};

use crate::sql::{self, Mode, Token};
use crate::types::Kind;

/// A column with its type understood.
struct Typed<'a> {
    column: &'a Column,
    kind: Kind,
}

/// `None` if the key is another, or if a table with none shares no column with its old self. `defaults` are those of the
/// new columns, as the server prints them.
pub(crate) fn bridge(
    old: &Arc<Table>,
    new: &Arc<Table>,
    defaults: &HashMap<String, String>,
) -> Option<Reshape> {
    let (before, after) = (typed(old)?, typed(new)?);
    let mut kept = Vec::new();
    let mut placeholders = Vec::new();
    let mut conversions = Vec::new();
    for (index, to) in after.iter().enumerate() {
        match defaults.get(&to.column.name).and_then(|text| to.constant(text)) {
            Some(default) => RowWriter::new(&mut placeholders).push(default),
            None => to.push_placeholder(&mut RowWriter::new(&mut placeholders)),
        }
        let name = to.column.name.to_lowercase();
        let namesake = old.column(&to.column.name).or_else(|| {
            let is_free = |old: &Column| new.column(&old.name).is_none();
            old.columns.iter().position(|old| is_free(old) && old.name.to_lowercase() == name)
        });
        let Some((was, from)) = namesake.map(|was| (was, &before[was])) else {
            kept.push(None);
            continue;
        };
        let conversion = Conversion { index, was, from: from.variant(), into: to.variant() };
        let fits = to.holds(from) && (to.column.nullable || !from.column.nullable);
        // A key that no longer fits is deleted by the repair.
        let is_kept = fits || new.key.columns.contains(&index) && to.identifies_like(from);
        kept.push(is_kept.then_some(was));
        conversions.extend(
            (to.is_made_from(from) && (!is_kept || conversion.from != conversion.into)).then_some(conversion),
        );
    }
    let has_same_key =
        new.key.columns.iter().map(|&index| kept[index]).eq(old.key.columns.iter().copied().map(Some));
    if !has_same_key || kept.iter().all(Option::is_none) && !conversions.iter().any(Conversion::keeps_values)
    {
        return None;
    }
    let columns = kept.iter().zip(Row::from_bytes(&placeholders)?.values());
    let columns = columns.map(|(was, placeholder)| was.map_or(Filling::Fill(placeholder), Filling::Was));
    Some(Reshape::new(Arc::clone(old), Arc::clone(new), columns, Vec::new()).provisional(conversions))
}

fn typed(table: &Table) -> Option<Vec<Typed<'_>>> {
    table.columns.iter().map(|column| Some(Typed { column, kind: Kind::parse(&column.sql_type)? })).collect()
}

impl Typed<'_> {
    fn variant(&self) -> ValueKind {
        match self.kind {
            Kind::Int { unsigned: false, .. } => ValueKind::Int,
            Kind::Int { .. } | Kind::Year | Kind::Bit(_) => ValueKind::UInt,
            Kind::Float => ValueKind::Float,
            Kind::Double => ValueKind::Double,
            Kind::Binary(_) | Kind::VarBinary(_) | Kind::Blob(_) | Kind::Geometry | Kind::Vector => {
                ValueKind::Bytes
            }
            _ => ValueKind::Text,
        }
    }

    fn range(&self) -> Option<RangeInclusive<i128>> {
        match self.kind {
            Kind::Int { bytes, unsigned: false } => {
                Some(-(1 << (8 * bytes - 1))..=(1 << (8 * bytes - 1)) - 1)
            }
            Kind::Int { bytes, .. } => Some(0..=(1 << (8 * bytes)) - 1),
            Kind::Bit(bits) => Some(0..=(1 << bits) - 1),
            _ => None,
        }
    }

    /// The most characters or bytes that a string has.
    fn length(&self) -> Option<u64> {
        match self.kind {
            Kind::Char(length) | Kind::VarChar(length) | Kind::Binary(length) | Kind::VarBinary(length) => {
                Some(length as u64)
            }
            Kind::Text(size) | Kind::Blob(size) => Some((1 << (8 * size)) - 1),
            _ => None,
        }
    }

    fn labels(&self) -> Vec<Vec<u8>> {
        let tokens = sql::tokens(self.column.sql_type.as_bytes(), Mode::default());
        tokens.filter_map(|token| if let Token::Text(label) = token { Some(label) } else { None }).collect()
    }

    /// Whether each value of `old` but NULL is one of its own, though it may be printed with more digits now.
    fn holds(&self, old: &Self) -> bool {
        let sql_type = &*self.column.sql_type;
        let is_unsigned = |own: &Self| own.column.sql_type.contains(" unsigned");
        if let Some((from, to)) = old.range().zip(self.range()) {
            return to.contains(from.start()) && to.contains(from.end());
        }
        match (&old.kind, &self.kind) {
            _ if old.column.sql_type == sql_type => true,
            (Kind::Year, Kind::Year) => true,
            (Kind::Float, Kind::Float) | (Kind::Double, Kind::Double) | (Kind::Geometry, Kind::Geometry) => {
                ["float", "double", "geometry"].contains(&sql_type)
            }
            (Kind::Decimal { precision, scale }, Kind::Decimal { precision: digits, scale: indexes }) => {
                scale <= indexes
                    && precision + indexes <= digits + scale
                    && (is_unsigned(old) || !is_unsigned(self))
            }
            (Kind::Time(from), Kind::Time(to))
            | (Kind::DateTime(from) | Kind::Timestamp(from), Kind::DateTime(to))
            | (Kind::Timestamp(from), Kind::Timestamp(to)) => from <= to,
            (Kind::Enum(_), Kind::Enum(_)) | (Kind::Set(_), Kind::Set(_)) => {
                let labels = self.labels();
                old.labels().iter().all(|label| labels.contains(label))
            }
            (_, Kind::Binary(_)) => false,
            // Its limit is in bytes, and a character may take four.
            (Kind::Char(length) | Kind::VarChar(length), Kind::Text(1)) => 4 * length <= 255,
            _ => {
                old.variant() == self.variant()
                    && old.length().zip(self.length()).is_some_and(|(from, to)| from <= to)
            }
        }
    }

    /// Whether a value that both can hold is the same key in each.
    fn identifies_like(&self, old: &Self) -> bool {
        let is_padded = matches!(self.kind, Kind::Binary(_));
        old.range().and(self.range()).is_some()
            || old.length().and(self.length()).is_some() && old.variant() == self.variant() && !is_padded
    }

    /// Whether a value of `old` may mean something here.
    fn is_made_from(&self, old: &Self) -> bool {
        let is_packed = |own: &Self| matches!(own.kind, Kind::Geometry | Kind::Vector);
        let has_syntax = self.variant() == ValueKind::Text
            && !self.kind.is_text()
            && !matches!(self.kind, Kind::Decimal { .. });
        !is_packed(old) && !is_packed(self) && (!has_syntax || old.variant() == ValueKind::Text)
    }

    /// The value of a default, unless it may be an expression, as MariaDB does not tell.
    fn constant<'t>(&self, text: &'t str) -> Option<Value<'t>> {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_digit() || b"-.: ".contains(&byte));
        let is_label = |text: &str| self.labels().iter().any(|label| label == text.as_bytes());
        let is_valid = match self.kind {
            Kind::Int { unsigned: false, .. } => return text.parse().ok().map(Value::Int),
            Kind::Int { .. } | Kind::Year => return text.parse().ok().map(Value::UInt),
            Kind::Bit(_) => {
                return u64::from_str_radix(text.strip_prefix("b'")?.strip_suffix('\'')?, 2)
                    .ok()
                    .map(Value::UInt);
            }
            Kind::Float => return text.parse().ok().filter(|_| is_plain).map(Value::Float),
            Kind::Double => return text.parse().ok().filter(|_| is_plain).map(Value::Double),
            Kind::Decimal { .. } => is_plain && !self.column.sql_type.contains("zerofill"),
            Kind::Date | Kind::Time(_) | Kind::DateTime(_) | Kind::Timestamp(_) => is_plain,
            Kind::Char(length) | Kind::VarChar(length) => {
                !text.ends_with(')') && text.chars().count() <= length
            }
            Kind::Enum(_) => is_label(text),
            Kind::Set(_) => text.split_terminator(',').all(is_label),
            _ => false,
        };
        is_valid.then_some(Value::Text(text))
    }

    /// Appends a value that the column takes under any `sql_mode`.
    fn push_placeholder(&self, out: &mut RowWriter<'_>) {
        let with_digits = |whole: &str, digits: u8| match digits {
            0 => whole.to_owned(),
            _ => format!("{whole}.{}", "0".repeat(digits.into())),
        };
        let text = || match self.kind {
            Kind::Decimal { scale, .. } => with_digits("0", scale),
            Kind::Date => "1970-01-01".to_owned(),
            Kind::Time(digits) => with_digits("00:00:00", digits),
            Kind::DateTime(digits) | Kind::Timestamp(digits) => with_digits("1970-01-01 00:00:01", digits),
            Kind::Enum(_) => {
                String::from_utf8_lossy(self.labels().first().map_or(&[], |label| label)).into_owned()
            }
            Kind::Json => "null".to_owned(),
            Kind::Uuid => "00000000-0000-0000-0000-000000000000".to_owned(),
            Kind::Inet4 => "0.0.0.0".to_owned(),
            Kind::Inet6 => "::".to_owned(),
            _ => String::new(),
        };
        let bytes = || match self.kind {
            Kind::Binary(length) => vec![0; length],
            Kind::Geometry => [vec![0; 4], shape(&self.column.sql_type)].concat(),
            Kind::Vector => {
                let dimensions = self.column.sql_type.trim_matches(|char: char| !char.is_ascii_digit());
                vec![0; 4 * dimensions.parse().unwrap_or(1)]
            }
            _ => Vec::new(),
        };
        match self.variant() {
            _ if self.column.nullable => out.push(Value::Null),
            ValueKind::Int => out.push(Value::Int(0)),
            ValueKind::UInt => out.push(Value::UInt(0)),
            ValueKind::Float => out.push(Value::Float(0.0)),
            ValueKind::Double => out.push(Value::Double(0.0)),
            ValueKind::Text => out.push(Value::Text(&text())),
            ValueKind::Bytes => out.push(Value::Bytes(&bytes())),
        }
    }
}

/// The least shape of this type, at the origin, as well-known binary.
fn shape(sql_type: &str) -> Vec<u8> {
    let points = |count: u32| [&count.to_le_bytes()[..], &vec![0; 16 * count as usize]].concat();
    let one = |part: Vec<u8>| [&1u32.to_le_bytes()[..], &part].concat();
    let (code, body): (u32, _) = match sql_type {
        "linestring" => (2, points(2)),
        "polygon" => (3, one(points(4))),
        "multipoint" => (4, one(shape("point"))),
        "multilinestring" => (5, one(shape("linestring"))),
        "multipolygon" => (6, one(shape("polygon"))),
        "geometrycollection" | "geomcollection" => (7, one(shape("point"))),
        _ => (1, vec![0; 16]),
    };
    [&[1][..], &code.to_le_bytes(), &body].concat()
}

#[cfg(test)]
mod tests {
    use plimsoll_engine::{TableName, UniqueIndex};

    use super::*;

    /// Each column is a name and a type, with `?` in front if it is nullable.
    fn table(columns: &[(&str, &str)], key: &[usize]) -> Arc<Table> {
        let column = |(name, sql_type): &(&str, &str)| {
            Column::new(*name, sql_type.trim_start_matches('?'), sql_type.starts_with('?'))
        };
        let columns = columns.iter().map(column).collect();
        let key = UniqueIndex::new("PRIMARY", key.to_vec());
        Arc::new(Table::new(TableName::new("d", "t"), columns, key))
    }

    fn bridge(old: &Arc<Table>, new: &Arc<Table>) -> Option<Reshape> {
        super::bridge(old, new, &HashMap::new())
    }

    #[test]
    fn a_new_column_gets_its_default_if_that_is_a_constant() {
        for (sql_type, default, wanted) in [
            ("?int", "-7", Value::Int(-7)),
            ("bit(3)", "b'101'", Value::UInt(5)),
            ("decimal(4,2)", "1.50", Value::Text("1.50")),
            ("varchar(9)", "basic", Value::Text("basic")),
            ("varchar(36)", "uuid()", Value::Text("")),
            ("?datetime", "CURRENT_TIMESTAMP", Value::Null),
        ] {
            let (old, new) = (table(&[("id", "int")], &[0]), table(&[("id", "int"), ("v", sql_type)], &[0]));
            let reshape = super::bridge(&old, &new, &[("v".to_owned(), default.to_owned())].into()).unwrap();
            assert_eq!(reshape.columns().last(), Some(Filling::Fill(wanted)), "{sql_type}");
        }
    }

    fn applied(reshape: &Reshape, values: &[Value<'_>]) -> String {
        let (mut old, mut new) = (Vec::new(), Vec::new());
        values.iter().for_each(|value| RowWriter::new(&mut old).push(*value));
        reshape.apply(Row::from_bytes(&old).unwrap(), &mut new);
        format!("{:?}", Row::from_bytes(&new).unwrap())
    }

    #[test]
    fn a_value_stays_where_it_fits_and_is_converted_only_on_request() {
        use Value::{Bytes, Double, Float, Int, Null, Text, UInt};
        for (from, to, value, plain, converted) in [
            ("decimal(8,2)", "decimal(9,3)", Text("1.50"), Text("1.50"), Text("1.50")),
            ("decimal(8,2)", "decimal(8,3)", Text("1.50"), Text("0.000"), Text("1.50")),
            (
                "timestamp",
                "datetime(3)",
                Text("2030-01-01 00:00:00"),
                Text("2030-01-01 00:00:00"),
                Text("2030-01-01 00:00:00"),
            ),
            ("int unsigned", "bigint", UInt(5), UInt(5), Int(5)),
            ("int", "bigint unsigned", Int(5), UInt(0), UInt(5)),
            ("int", "varchar(9)", Int(-5), Text(""), Text("-5")),
            ("varchar(9)", "?int", Text("12"), Null, Int(12)),
            ("varchar(9)", "int", Text("twelve"), Int(0), Int(0)),
            ("varchar(9)", "varchar(3)", Text("abc"), Text(""), Text("abc")),
            ("varchar(9)", "text", Text("abc"), Text("abc"), Text("abc")),
            ("varchar(9)", "blob", Text("abc"), Bytes(b""), Bytes(b"abc")),
            ("float", "double", Float(0.1), Double(0.0), Double(0.1f32.into())),
            ("?int", "int", Int(5), Int(0), Int(5)),
            ("enum('a','b')", "enum('c','b','a')", Text("b"), Text("b"), Text("b")),
            ("int", "enum('c','b')", Int(5), Text("c"), Text("c")),
            ("int", "time(2)", Int(5), Text("00:00:00.00"), Text("00:00:00.00")),
        ] {
            let (old, new) =
                (table(&[("id", "int"), ("v", from)], &[0]), table(&[("V", to), ("id", "int")], &[1]));
            let reshape = bridge(&old, &new).unwrap();
            assert!(reshape.is_provisional() && reshape.converting().keeps_keys());
            for (reshape, wanted) in [(&reshape, plain), (&reshape.converting(), converted)] {
                assert_eq!(
                    applied(reshape, &[Int(1), value]),
                    format!("{:?}", [wanted, Int(1)]),
                    "{from} to {to}"
                );
            }
        }
    }

    #[test]
    fn a_key_may_change_its_size_and_sign_but_not_its_kind_or_columns() {
        let keyed = |sql_type| table(&[("id", sql_type), ("n", "int")], &[0]);
        let unsigned = bridge(&keyed("int"), &keyed("bigint unsigned")).unwrap();
        assert!(unsigned.keeps_rows() && !unsigned.converting().keeps_keys());
        assert_eq!(applied(&unsigned.converting(), &[Value::Int(5), Value::Int(6)]), "[UInt(5), Int(6)]");
        assert_eq!(applied(&unsigned.converting(), &[Value::Int(-5), Value::Int(6)]), "[Int(-5), Int(6)]");
        assert!(bridge(&keyed("varchar(255)"), &keyed("varchar(191)")).is_some());
        assert!(bridge(&keyed("datetime"), &keyed("datetime(6)")).is_some());
        assert_eq!(bridge(&keyed("int"), &keyed("varchar(9)")), None);
        for key in [&[][..], &[1], &[0, 1]] {
            assert_eq!(bridge(&keyed("int"), &table(&[("id", "int"), ("n", "int")], key)), None);
        }
    }

    #[test]
    fn a_table_with_no_key_needs_a_column_in_common() {
        let old = table(&[("a", "int")], &[]);
        let wider = bridge(&old, &table(&[("a", "int"), ("b", "?int")], &[])).unwrap();
        assert_eq!(applied(&wider, &[Value::Int(1)]), "[Int(1), Null]");
        assert_eq!(bridge(&old, &table(&[("b", "int")], &[])), None);
    }
}
