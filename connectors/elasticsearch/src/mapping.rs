//! The fields that an index is given for a table. Those that somebody else has mapped stay as they are.

use plimsoll_engine::{Column, DataType, Result, ValueKind};
use plimsoll_kit::ORIGIN_COLUMN;
use plimsoll_kit::sink::refusal;
use reqwest::Method;
use serde_json::{Map, Value, json};

use crate::client::{Client, path};
use crate::codec::Codec;
use crate::index::Index;
use crate::names::MARK_FIELD;

/// The first is the one in which the server prints dates.
const DATE_FORMATS: &str =
    "strict_date_optional_time||yyyy-MM-dd HH:mm:ss[.SSSSSS][.SSSSS][.SSSS][.SSS][.SS][.S]||epoch_millis";
/// A term has at most 32766 bytes.
const TERM_MAX_CHARS: usize = 8191;
const AUTHOR: &str = "plimsoll";

/// The type of the field for a column.
pub(crate) fn type_for(column: &Column) -> &'static str {
    match column.data_type() {
        DataType::Integer { bits: 64, is_unsigned: true } | DataType::Bit(64) => "unsigned_long",
        DataType::Integer { .. } | DataType::Bit(_) | DataType::Year => "long",
        DataType::Float => "float",
        DataType::Double | DataType::Decimal { .. } => "double",
        DataType::Date | DataType::DateTime(_) | DataType::Timestamp(_) => "date",
        DataType::Time(_) | DataType::Enum(_) | DataType::Set(_) => "keyword",
        DataType::Uuid | DataType::Inet4 | DataType::Inet6 => "keyword",
        other if other.value_kind() == ValueKind::Bytes => "binary",
        _ => "text",
    }
}

/// No value fails in it. One that cannot be searched, as a zero date, is in `_source` all the same.
fn field_of(kind: &str) -> Value {
    let mut field = match kind {
        "binary" => json!({}),
        "date" => json!({"format": DATE_FORMATS, "ignore_malformed": true}),
        "keyword" => json!({"ignore_above": TERM_MAX_CHARS}),
        "text" => json!({"fields": {"keyword": {"type": "keyword", "ignore_above": 256}}}),
        _ => json!({"ignore_malformed": true}),
    };
    field["type"] = json!(kind);
    field["meta"] = json!({"by": AUTHOR});
    field
}

/// The type of a field, if this sink has mapped it.
pub(crate) fn own_type<'a>(mappings: &'a Value, field: &str) -> Option<&'a str> {
    find(mappings, field).1.filter(|found| found["meta"]["by"] == AUTHOR)?["type"].as_str()
}

/// Gives a field that has an [`own_type`] another. It keeps the subfields and copies that users have added.
pub(crate) fn retype(mappings: &mut Value, field: &str, kind: &str) {
    let node = match mappings["properties"].get(field) {
        Some(_) => &mut mappings["properties"][field],
        None => field.split('.').fold(mappings, |node, part| &mut node["properties"][part]),
    };
    let old = std::mem::replace(node, field_of(kind));
    let is_added = |(name, _): &(&String, &Value)| *name != "keyword" || old["type"] != "text";
    for (name, subfield) in old["fields"].as_object().into_iter().flatten().filter(is_added) {
        node["fields"][name] = subfield.clone();
    }
    if let Some(targets) = old.get("copy_to") {
        node["copy_to"] = targets.clone();
    }
}

/// Whether the objects on the way to `field` leave it to this sink, and its mapping if it has one.
fn find<'a>(mappings: &'a Value, field: &str) -> (bool, Option<&'a Value>) {
    let mut is_open = mappings["dynamic_templates"].as_array().is_none_or(Vec::is_empty);
    let mut node = mappings;
    for part in field.split('.') {
        is_open &= [Value::Null, json!(true), json!("true")].contains(&node["dynamic"])
            && node["enabled"] != false
            && [Value::Null, json!("object")].contains(&node["type"]);
        node = &node["properties"][part];
    }
    (is_open, Some(node).filter(|node| !node.is_null()).or_else(|| mappings["properties"].get(field)))
}

/// The fields that an index lacks for a table.
pub(crate) fn missing(index: &Index, codec: &Codec) -> Result<Map<String, Value>> {
    let mut missing = Map::new();
    let name = &codec.table.name;
    for own in [MARK_FIELD].into_iter().chain(codec.place.merge.map(|_| ORIGIN_COLUMN)) {
        let is_exact = |field: &Value| {
            field["type"] == "keyword"
                && ["index", "normalizer", "ignore_above", "null_value"]
                    .iter()
                    .all(|key| field[key].is_null())
        };
        match find(&index.mappings, own).1 {
            None => drop(missing.insert(own.to_owned(), json!({"type": "keyword"}))),
            Some(field) if is_exact(field) => {}
            Some(_) => {
                let cause = format!("in the index {}, the field {own} is not a plain keyword", index.name);
                return Err(refusal(cause)
                    .with_parking_of(name, "send the table to an index where it is one, or is not mapped"));
            }
        }
    }
    for (field, column) in codec.fields.iter().zip(&codec.table.columns) {
        if find(&index.mappings, field) == (true, None) {
            missing.insert(field.clone(), field_of(type_for(column)));
        }
    }
    Ok(missing)
}

/// Adds the fields that the index lacks.
pub(crate) async fn extend(client: &Client, index: &Index, codec: &Codec) -> Result<()> {
    let missing = missing(index, codec)?;
    if missing.is_empty() {
        return Ok(());
    }
    let name = &codec.table.name;
    let reply =
        client.call(Method::PUT, &path(&index.name, "/_mapping"), &json!({"properties": missing})).await?;
    let Err(error) = reply.parse::<Value>() else { return Ok(()) };
    let error = error.context(format_args!("mapping the columns of {name}"));
    match Index::find(client, &index.name).await? {
        Some(now) if now.mappings != index.mappings => {
            Err(client
                .outage(format_args!("the mapping of {} changed while it was being extended", index.name)))
        }
        _ if reply.status == 400 => Err(error.with_parking_of(name, "change the index's settings")),
        _ => Err(error),
    }
}
