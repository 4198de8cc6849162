//! The Kafka Connect types that Debezium gives MySQL's, and their schemas. A key's bytes choose its partition, so each
//! attribute stands where Connect's converter puts it.

use plimsoll_engine::{Column, DataType, GeometryKind, ValueKind};
use plimsoll_kit::ORIGIN_COLUMN;

use super::encoding::{Encoding, Temporal, ZeroDate};
use super::quoted;
use crate::Decimals;

pub(super) struct ConnectType {
    pub(super) encoding: Encoding,
    /// The attributes that go before `optional`, and those that go after it.
    kind: String,
    logical: String,
}

fn logical(name: &str, parameters: &[(&str, String)]) -> String {
    let pairs = Vec::from_iter(parameters.iter().map(|(key, value)| format!(r#""{key}":{}"#, quoted(value))));
    let parameters =
        if pairs.is_empty() { String::new() } else { format!(r#","parameters":{{{}}}"#, pairs.join(",")) };
    format!(r#","name":"{name}","version":1{parameters}"#)
}

impl ConnectType {
    pub(super) fn of(column: &Column, decimals: Decimals) -> Self {
        let new =
            |encoding, kind: &str, logical| Self { encoding, kind: format!(r#""type":"{kind}""#), logical };
        let bare = |kind| new(Encoding::Connect, kind, String::new());
        let debezium = |name: &str, parameters: &[_]| logical(&format!("io.debezium.{name}"), parameters);
        let zero = if column.nullable { ZeroDate::Null } else { ZeroDate::Epoch };
        let time = |temporal, kind, name| new(Encoding::Temporal(temporal, zero), kind, debezium(name, &[]));
        let labelled = |name, labels: &[String]| {
            let allowed = Vec::from_iter(labels.iter().map(|label| label.replace(',', "\\,"))).join(",");
            new(Encoding::Connect, "string", debezium(name, &[("allowed", allowed)]))
        };
        match column.data_type() {
            // An unsigned integer needs one more bit, and none has over 64.
            DataType::Integer { bits, is_unsigned } => match bits + u32::from(is_unsigned) {
                ..=8 => bare("int8"),
                9..=16 => bare("int16"),
                17..=32 => bare("int32"),
                _ => bare("int64"),
            },
            DataType::Float => bare("float"),
            DataType::Double => bare("double"),
            DataType::Bit(..=1) => new(Encoding::Boolean, "boolean", String::new()),
            DataType::Bit(bits) => {
                let length = [("length", bits.to_string())];
                new(Encoding::Bits(bits.div_ceil(8) as usize), "bytes", debezium("data.Bits", &length))
            }
            DataType::Decimal { precision, scale } if decimals == Decimals::Precise => {
                let parameters =
                    [("scale", scale.to_string()), ("connect.decimal.precision", precision.to_string())];
                let logical = logical("org.apache.kafka.connect.data.Decimal", &parameters);
                new(Encoding::Unscaled { scale: scale as usize }, "bytes", logical)
            }
            DataType::Json => new(Encoding::Connect, "string", debezium("data.Json", &[])),
            DataType::Enum(labels) => labelled("data.Enum", &labels),
            DataType::Set(labels) => labelled("data.EnumSet", &labels),
            DataType::Year => new(Encoding::Connect, "int32", debezium("time.Year", &[])),
            DataType::Date => time(Temporal::Days, "int32", "time.Date"),
            DataType::Time(_) => time(Temporal::Span, "int64", "time.MicroTime"),
            DataType::DateTime(..=3) => time(Temporal::Milliseconds, "int64", "time.Timestamp"),
            DataType::DateTime(_) => time(Temporal::Microseconds, "int64", "time.MicroTimestamp"),
            DataType::Timestamp(_) => time(Temporal::Zoned, "string", "time.ZonedTimestamp"),
            DataType::Vector(_) => Self {
                encoding: Encoding::Vector,
                kind: r#""type":"array","items":{"type":"float","optional":false}"#.to_owned(),
                logical: debezium("data.FloatVector", &[]),
            },
            DataType::Geometry(kind) => Self::spatial(kind == GeometryKind::Point),
            other if other.value_kind() == ValueKind::Bytes => bare("bytes"),
            _ => bare("string"),
        }
    }

    fn spatial(is_point: bool) -> Self {
        let mut fields = vec![plain("bytes", is_point, "wkb"), plain("int32", true, "srid")];
        if is_point {
            fields.splice(..0, ["x", "y"].map(|axis| plain("double", false, axis)));
        } else {
            let text = r#"{"type":"string","optional":false}"#;
            fields.push(format!(
                r#"{{"type":"map","keys":{text},"values":{text},"optional":true,"field":"extensions"}}"#
            ));
        }
        let (name, version, doc) =
            if is_point { ("Point", 1, "Geometry (POINT)") } else { ("Geometry", 2, "Geometry") };
        Self {
            encoding: Encoding::Geometry { is_point },
            kind: structure(&fields),
            logical: format!(
                r#","name":"io.debezium.data.geometry.{name}","version":{version},"doc":"{doc}""#
            ),
        }
    }

    pub(super) fn field(&self, column: &Column, is_optional: bool) -> String {
        let Self { kind, logical, .. } = self;
        format!(r#"{{{kind},"optional":{is_optional}{logical},"field":{}}}"#, quoted(&column.name))
    }
}

pub(super) fn plain(kind: &str, is_optional: bool, name: &str) -> String {
    format!(r#"{{"type":"{kind}","optional":{is_optional},"field":"{name}"}}"#)
}

fn structure(fields: &[String]) -> String {
    format!(r#""type":"struct","fields":[{}]"#, fields.join(","))
}

pub(super) fn key(name: &str, fields: &[String]) -> String {
    format!(r#"{{{},"optional":false,"name":{}}}"#, structure(fields), quoted(&format!("{name}.Key")))
}

pub(super) fn envelope(name: &str, before: &[String], after: &[String], is_merged: bool) -> String {
    let row_name = quoted(&format!("{name}.Value"));
    let image = |field, fields| {
        format!(r#"{{{},"optional":true,"name":{row_name},"field":"{field}"}}"#, structure(fields))
    };
    let counts = ["total_order", "data_collection_order"].map(|name| plain("int64", false, name));
    let block = structure(&[&[plain("string", false, "id")], &counts[..]].concat());
    let mut fields = vec![
        image("before", before),
        image("after", after),
        format!(
            r#"{{{},"optional":false,"name":"io.debezium.connector.mysql.Source","version":1,"field":"source"}}"#,
            source(is_merged)
        ),
        format!(r#"{{{block},"optional":true,"name":"event.block","version":1,"field":"transaction"}}"#),
        plain("string", false, "op"),
    ];
    fields.extend(["ts_ms", "ts_us", "ts_ns"].map(|name| plain("int64", true, name)));
    format!(
        r#"{{{},"optional":false,"name":{},"version":2}}"#,
        structure(&fields),
        quoted(&format!("{name}.Envelope"))
    )
}

fn source(is_merged: bool) -> String {
    let allowed = "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental";
    let snapshot = logical("io.debezium.data.Enum", &[("allowed", allowed.to_owned())]);
    let mut fields = vec![
        plain("string", false, "version"),
        plain("string", false, "connector"),
        plain("string", false, "name"),
        plain("int64", false, "ts_ms"),
        format!(r#"{{"type":"string","optional":true{snapshot},"default":"false","field":"snapshot"}}"#),
        plain("string", false, "db"),
        plain("string", true, "sequence"),
        plain("int64", true, "ts_us"),
        plain("int64", true, "ts_ns"),
        plain("string", true, "table"),
        plain("int64", false, "server_id"),
        plain("string", true, "gtid"),
        plain("string", false, "file"),
        plain("int64", false, "pos"),
        plain("int32", false, "row"),
        plain("int64", true, "thread"),
        plain("string", true, "query"),
    ];
    fields.extend(is_merged.then(|| plain("string", false, ORIGIN_COLUMN)));
    structure(&fields)
}
