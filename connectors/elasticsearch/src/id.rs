//! A document's id: its row's key as text, so that people can look it up.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use plimsoll_engine::source::RowWriter;
use plimsoll_engine::{Result, Value, ValueKind};
use plimsoll_kit::json::write_value;

use crate::names::digest;

const ID_MAX_BYTES: usize = 512;
const HASHED: &str = "sha256:";

/// The id for these values. Keys of the same kinds have the same id only if they are equal.
pub(crate) fn join(parts: &[Value<'_>]) -> Result<String> {
    let mut id = String::new();
    for (position, part) in parts.iter().enumerate() {
        id.extend((position > 0).then_some(':'));
        match part {
            Value::Text(text) if parts.len() > 1 => id += &text.replace('%', "%25").replace(':', "%3A"),
            Value::Text(text) => id += text,
            _ => {
                let mut json = Vec::new();
                write_value(*part, &mut json)?;
                id += String::from_utf8_lossy(&json).trim_matches('"');
            }
        }
    }
    let fits = (1..=ID_MAX_BYTES).contains(&id.len()) && !id.starts_with(HASHED);
    Ok(if fits { id } else { format!("{HASHED}{}", digest(&id)) })
}

/// A row of the values that `id` may have been joined from, unless it is a hash.
pub(crate) fn split(id: &str, kinds: &[ValueKind]) -> Option<Vec<u8>> {
    let parts = match kinds.len() {
        1 => vec![Cow::from(id)],
        _ => id.split(':').map(|part| part.replace("%3A", ":").replace("%25", "%").into()).collect(),
    };
    if id.starts_with(HASHED) || parts.len() != kinds.len() {
        return None;
    }
    let mut row = Vec::new();
    for (part, kind) in parts.iter().zip(kinds) {
        match kind {
            ValueKind::Bytes => RowWriter::new(&mut row).push(Value::Bytes(&STANDARD.decode(&**part).ok()?)),
            _ => RowWriter::new(&mut row).push(kind.parse(part.as_bytes())?),
        }
    }
    Some(row)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use plimsoll_engine::Row;

    use super::*;

    #[test]
    fn ids_are_readable() {
        let parts = [Value::Int(-7), Value::Text("a:b%"), Value::Bytes(&[255, 0]), Value::Double(0.5)];
        assert_eq!(join(&parts).unwrap(), "-7:a%3Ab%25:/wA=:0.5");
        assert_eq!(join(&parts[1..2]).unwrap(), "a:b%");
        let row = split(
            "-7:a%3Ab%25:/wA=:0.5",
            &[ValueKind::Int, ValueKind::Text, ValueKind::Bytes, ValueKind::Double],
        )
        .unwrap();
        assert!(Row::from_bytes(&row).unwrap().values().eq(parts));
    }

    #[test]
    fn distinct_keys_have_distinct_ids() {
        let (long, hashed) = ("é".repeat(300), join(&[Value::Text("")]).unwrap());
        let texts = [
            "",
            ":",
            "%",
            "%3A",
            "%253A",
            "a",
            "a:",
            ":a",
            "sha256",
            &long,
            &long[2..],
            &hashed,
            &hashed[7..],
        ];
        let singles = BTreeSet::from_iter(texts.map(|text| join(&[Value::Text(text)]).unwrap()));
        let pairs =
            texts.iter().flat_map(|a| texts.map(|b| join(&[Value::Text(a), Value::Text(b)]).unwrap()));
        let pairs = BTreeSet::from_iter(pairs);
        assert_eq!((singles.len(), pairs.len()), (texts.len(), texts.len().pow(2)));
        assert!(singles.iter().chain(&pairs).all(|id| (1..=ID_MAX_BYTES).contains(&id.len())));
    }
}
