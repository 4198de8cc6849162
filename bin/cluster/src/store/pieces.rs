//! Keeps a value of any size as entries that each fit a commit.
//!
//! They are named `STEM:0`, `STEM:1` and so on. All but the last are full, so a value is whole once its last piece is there.

use std::collections::BTreeSet;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use plimsoll_engine::Result;

use crate::{Op, Persistence, Tree};

const PIECE_BYTES: usize = 128 << 10;

pub(super) fn stem_of(key: &str) -> String {
    utf8_percent_encode(key, NON_ALPHANUMERIC).to_string()
}

/// The key whose first piece has this name.
pub(super) fn key_of(name: &str) -> Option<String> {
    let stem = name.strip_suffix(":0")?;
    let key = percent_decode_str(stem).decode_utf8_lossy();
    (stem_of(&key) == stem).then(|| key.into_owned())
}

pub(super) enum Value {
    Missing,
    Partial,
    Whole(Vec<u8>),
}

pub(super) async fn read(tree: &dyn Tree, store: &str, stem: &str) -> Result<Value> {
    let mut value = Vec::new();
    loop {
        let Some(piece) = tree.get(&format!("{store}/{stem}:{}", value.len() / PIECE_BYTES)).await? else {
            return Ok(if value.is_empty() { Value::Missing } else { Value::Partial });
        };
        value.extend(&piece.data);
        if piece.data.len() != PIECE_BYTES {
            return Ok(Value::Whole(value));
        }
    }
}

/// The operations that set or remove a value, given the `names` that the store has, which it brings up to date. A value that
/// is removed loses its last piece first.
pub(super) fn write(store: &str, names: &mut BTreeSet<String>, stem: &str, value: Option<&[u8]>) -> Vec<Op> {
    let prefix = format!("{stem}:");
    let count = value.map_or(0, |value| value.len() / PIECE_BYTES + 1);
    let old = names.range(prefix.clone()..).map_while(|name| name.strip_prefix(&prefix)?.parse().ok());
    let surplus = BTreeSet::<usize>::from_iter(old.filter(|&index| index >= count));
    let mut ops = Vec::new();
    for index in surplus.into_iter().rev() {
        names.remove(&format!("{prefix}{index}"));
        ops.push(Op::Delete(format!("{store}/{prefix}{index}"), None));
    }
    let mut pieces = value.unwrap_or_default().chunks(PIECE_BYTES);
    for index in 0..count {
        let path = format!("{store}/{prefix}{index}");
        let data = pieces.next().unwrap_or_default().to_vec();
        let is_new = names.insert(format!("{prefix}{index}"));
        ops.push(if is_new {
            Op::Create(path, data, Persistence::Persistent)
        } else {
            Op::Set(path, data, None)
        });
    }
    ops
}
