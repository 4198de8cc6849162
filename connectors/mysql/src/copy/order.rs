//! Sort keys: bytes that compare as the server's index compares keys. Checkpoints hold them, so their form is
//! part of the state format.

use std::net::{Ipv4Addr, Ipv6Addr};

use plimsoll_engine::source::Packed;
use plimsoll_engine::{Result, Row, Value};

use crate::reader::DecodeError;
use crate::server::Link;
use crate::types::{Field, Kind, Layout};

/// Whether any of the keys has text for which [`sort_keys`] needs a connection.
pub(crate) fn needs_server(layout: &Layout, keys: &Packed) -> bool {
    layout.table.key.columns.iter().enumerate().any(|(part, &column)| {
        let mut texts = keys.iter().filter_map(|key| Row::from_bytes(key)?.get(part)?.as_str());
        layout.fields[column]
            .collation
            .as_ref()
            .is_some_and(|collation| texts.any(|text| !collation.knows(text)))
    })
}

/// The sort key of each of `keys`, which are rows of the key's columns.
pub(crate) async fn sort_keys(mut link: Option<&mut Link>, layout: &Layout, keys: &Packed) -> Result<Packed> {
    let index = &layout.table.key;
    let rows = keys.iter().map(|key| {
        Row::from_bytes(key).ok_or_else(|| layout.explain(index.columns[0], &DecodeError::Malformed))
    });
    let rows = rows.collect::<Result<Vec<_>>>()?;

    // For each collated column, the distinct texts that only the server can sort, in order, and their sort keys.
    let mut collated = Vec::new();
    for (part, &column) in index.columns.iter().enumerate() {
        let field = &layout.fields[column];
        collated.push(match field.collation.as_ref().zip(link.as_deref_mut()) {
            Some((collation, link)) => {
                let mut texts: Vec<&str> =
                    rows.iter().filter_map(|row| indexed(field, row.get(part)?).as_str()).collect();
                texts.retain(|text| !collation.knows(text));
                texts.sort_unstable();
                texts.dedup();
                Some((collation.sort_keys(link, &texts).await?, texts))
            }
            None => None,
        });
    }

    let mut sorted = Packed::default();
    for row in rows {
        sorted.push_with(|out| {
            for ((&column, collated), value) in index.columns.iter().zip(&collated).zip(row.values()) {
                let start = out.len();
                let value = indexed(&layout.fields[column], value);
                let pushed = match (&layout.fields[column].collation, value) {
                    (Some(collation), Value::Text(text)) if collation.push_known(text, out) => Some(()),
                    (Some(_), Value::Text(text)) => collated.as_ref().and_then(|(keys, texts)| {
                        texts.binary_search(&text).ok().map(|at| out.extend(&keys[at]))
                    }),
                    _ => push_plain(&layout.fields[column].kind, value, out),
                };
                pushed.ok_or_else(|| layout.explain(column, &DecodeError::Malformed))?;
                if index.descending.contains(&column) {
                    out[start..].iter_mut().for_each(|byte| *byte = !*byte);
                }
            }
            Ok(())
        })?;
    }
    Ok(sorted)
}

/// As much of `value` as the index holds. Whole values sort differently, as when `ß` counts as `ss`.
pub(super) fn indexed<'a>(field: &Field, value: Value<'a>) -> Value<'a> {
    match (field.prefix, value) {
        (Some(length), Value::Bytes(bytes)) => Value::Bytes(&bytes[..length.min(bytes.len())]),
        (Some(length), Value::Text(text)) => {
            Value::Text(text.char_indices().nth(length).map_or(text, |(end, _)| &text[..end]))
        }
        _ => value,
    }
}

/// Appends the sort key of a value that has no collation.
fn push_plain(kind: &Kind, value: Value<'_>, out: &mut Vec<u8>) -> Option<()> {
    let signed = |number: i64| (number as u64 ^ 1 << 63).to_be_bytes();
    match (kind, value) {
        (_, Value::Int(number)) => out.extend(signed(number)),
        (_, Value::UInt(number)) => out.extend(number.to_be_bytes()),
        (_, Value::Float(number)) => out.extend(signed(float_rank(number.into()))),
        (_, Value::Double(number)) => out.extend(signed(float_rank(number))),
        (_, Value::Bytes(bytes)) => push_terminated(bytes, out),
        (Kind::Enum(labels), Value::Text(text)) => out.extend(labels.number(text)?.to_be_bytes()),
        (Kind::Set(labels), Value::Text(text)) => out.extend(labels.bits(text)?.to_be_bytes()),
        (Kind::Date | Kind::DateTime(_) | Kind::Timestamp(_), Value::Text(text)) => out.extend(text.bytes()),
        (Kind::Decimal { .. } | Kind::Time(_), Value::Text(text)) => push_fixed_point(text, out),
        (Kind::Uuid, Value::Text(text)) => {
            out.extend(uuid_as_stored(uuid::Uuid::try_parse(text).ok()?.into_bytes()))
        }
        (Kind::Inet4, Value::Text(text)) => out.extend(text.parse::<Ipv4Addr>().ok()?.octets()),
        (Kind::Inet6, Value::Text(text)) => out.extend(text.parse::<Ipv6Addr>().ok()?.octets()),
        _ => return None,
    }
    Some(())
}

/// Zero and negative zero are one key.
fn float_rank(number: f64) -> i64 {
    let size = number.abs().to_bits() as i64;
    if number < 0.0 { -size } else { size }
}

/// For signed text in which all but the first group of digits has a fixed width, so that longer is larger.
fn push_fixed_point(text: &str, out: &mut Vec<u8>) {
    let (flip, size) = text.strip_prefix('-').map_or((0, text), |size| (0xff, size));
    out.push(!flip);
    out.extend([size.len() as u8].into_iter().chain(size.bytes()).map(|byte| byte ^ flip));
}

/// MariaDB stores a standard UUID of versions 1 to 5 with its five groups in reverse order.
fn uuid_as_stored(bytes: [u8; 16]) -> Vec<u8> {
    match (bytes[6], bytes[8]) {
        (0x01..0x60, 0x80..) => {
            [&bytes[10..], &bytes[8..10], &bytes[6..8], &bytes[4..6], &bytes[..4]].concat()
        }
        _ => bytes.to_vec(),
    }
}

/// Appends bytes so that a shorter string sorts first whatever follows it.
pub(super) fn push_terminated(bytes: &[u8], out: &mut Vec<u8>) {
    for &byte in bytes {
        out.push(byte);
        if byte == 0 {
            out.push(0xff);
        }
    }
    out.extend([0, 0]);
}
