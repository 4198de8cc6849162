//! Applies a partial JSON update, which the binlog holds as steps from the old document to the new.
//!
//! The result is a binary document like any other, so one printer formats both. Values that no step touches keep
//! their bytes.

use std::borrow::Cow;

use crate::reader::{DecodeError, Reader};

const REPLACE: u8 = 0;
const INSERT: u8 = 1;
const REMOVE: u8 = 2;
/// The server refuses documents deeper than 100.
const DEPTH_MAX: usize = 150;

/// A member of an array has an empty key.
type Member<'a> = (Cow<'a, [u8]>, Node<'a>);

enum Node<'a> {
    /// A type, and just the bytes of that value.
    Stored(u8, &'a [u8]),
    Opened {
        is_object: bool,
        members: Vec<Member<'a>>,
    },
}

enum Leg {
    Key(Vec<u8>),
    Index(usize),
    FromLast(usize),
}

pub(super) fn apply(document: &[u8], steps: &[u8]) -> Result<Vec<u8>, DecodeError> {
    if steps.is_empty() {
        return Ok(document.to_vec());
    }
    let mut root = Node::document(document)?;
    let mut reader = Reader(steps);
    while !reader.0.is_empty() {
        let operation = reader.byte()?;
        let path = legs(packed_bytes(&mut reader)?)?;
        let (last, route) =
            path.split_last().filter(|_| path.len() <= DEPTH_MAX).ok_or(DecodeError::Malformed)?;
        let mut node = &mut root;
        for leg in route {
            let (members, ordinal) = node.find(leg)?;
            node = &mut members[ordinal.map_err(|_| DecodeError::Malformed)?].1;
        }
        let mut value = || Node::document(packed_bytes(&mut reader)?);
        match (operation, node.find(last)?, last) {
            (REPLACE, (members, Ok(ordinal)), _) => members[ordinal].1 = value()?,
            (REMOVE, (members, Ok(ordinal)), _) => drop(members.remove(ordinal)),
            (INSERT, (members, Err(ordinal)), Leg::Key(key)) => {
                members.insert(ordinal, (key.clone().into(), value()?))
            }
            (INSERT, (members, Ok(ordinal) | Err(ordinal)), Leg::Index(_) | Leg::FromLast(_)) => {
                members.insert(ordinal, (Cow::default(), value()?));
            }
            _ => return Err(DecodeError::Malformed),
        }
    }
    let mut out = vec![root.kind()];
    root.write(&mut out);
    Ok(out)
}

fn packed_bytes<'a>(reader: &mut Reader<'a>) -> Result<&'a [u8], DecodeError> {
    reader.packed().and_then(|length| reader.take(length))
}

fn is_inlined(kind: u8, width: usize) -> bool {
    matches!(kind, 4..=6) || matches!(kind, 7 | 8) && width == 4
}

impl<'a> Node<'a> {
    fn document(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        let (&kind, data) = bytes.split_first().ok_or(DecodeError::Malformed)?;
        Self::stored(kind, data)
    }

    /// The value with which `data` begins.
    fn stored(kind: u8, data: &'a [u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader(data);
        let length = match kind {
            0..=3 => reader.take(2 << (kind & 1)).and_then(|count| reader.le(count.len()))? as usize,
            4 => 1,
            5 | 6 => 2,
            7 | 8 => 4,
            9..=11 => 8,
            12 | 15 => {
                // An opaque value's length follows its SQL type. Each byte of a length gives seven bits.
                reader.take(usize::from(kind == 15))?;
                let last = reader
                    .0
                    .iter()
                    .take(5)
                    .position(|byte| byte & 0x80 == 0)
                    .ok_or(DecodeError::Malformed)?;
                let length =
                    reader.take(last + 1)?.iter().rfold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7f));
                data.len() - reader.0.len() + length
            }
            _ => return Err(DecodeError::Malformed),
        };
        Ok(Self::Stored(kind, Reader(data).take(length)?))
    }

    /// The container's members, and where `leg` is among them or else would be put.
    fn find(&mut self, leg: &Leg) -> Result<(&mut Vec<Member<'a>>, Result<usize, usize>), DecodeError> {
        if let Self::Stored(kind @ 0..=3, data) = *self {
            *self = Self::Opened { is_object: kind < 2, members: members(kind < 2, 2 << (kind & 1), data)? };
        }
        let Self::Opened { is_object, members } = self else { return Err(DecodeError::Malformed) };
        let ordinal = match (*is_object, leg) {
            // The server keeps keys in order of length, and then of bytes.
            (true, Leg::Key(key)) => {
                members.binary_search_by(|(known, _)| (known.len(), &**known).cmp(&(key.len(), key)))
            }
            (false, &Leg::Index(index)) => (index < members.len()).then_some(index).ok_or(members.len()),
            (false, &Leg::FromLast(back)) => members.len().checked_sub(back.saturating_add(1)).ok_or(0),
            _ => return Err(DecodeError::Malformed),
        };
        Ok((members, ordinal))
    }

    /// An opened container is written in the large form, with counts and offsets of four bytes.
    fn kind(&self) -> u8 {
        match self {
            Self::Stored(kind, _) => *kind,
            Self::Opened { is_object: true, .. } => 1,
            Self::Opened { is_object: false, .. } => 3,
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        let (keyed, members) = match self {
            Self::Stored(_, data) => return out.extend_from_slice(data),
            Self::Opened { is_object, members } => (if *is_object { &members[..] } else { &[] }, members),
        };
        let start = out.len();
        let point_here = |out: &mut Vec<u8>, slot: usize| {
            let offset = (out.len() - start) as u32;
            out[slot..slot + 4].copy_from_slice(&offset.to_le_bytes());
        };
        let key_slots = start + 8;
        let value_slots = start + 8 + 6 * keyed.len();
        out.extend((members.len() as u32).to_le_bytes());
        out.resize(value_slots + 5 * members.len(), 0);
        for ((key, _), slot) in keyed.iter().zip((key_slots..).step_by(6)) {
            point_here(out, slot);
            out[slot + 4..slot + 6].copy_from_slice(&(key.len() as u16).to_le_bytes());
            out.extend_from_slice(key);
        }
        for ((_, node), slot) in members.iter().zip((value_slots..).step_by(5)) {
            out[slot] = node.kind();
            match node {
                Self::Stored(kind, data) if is_inlined(*kind, 4) => {
                    out[slot + 1..][..data.len()].copy_from_slice(data)
                }
                _ => {
                    point_here(out, slot + 1);
                    node.write(out);
                }
            }
        }
        point_here(out, start + 4);
    }
}

/// `width` is the size of the container's counts and offsets.
fn members(is_object: bool, width: usize, data: &[u8]) -> Result<Vec<Member<'_>>, DecodeError> {
    let at = |offset: u64| data.get(offset as usize..).ok_or(DecodeError::Malformed);
    let mut values = Reader(data);
    let count = values.le(width)? as usize;
    values.take(width)?;
    let mut keys = Reader(values.take(if is_object { count * (width + 2) } else { 0 })?);
    // Parts are found by offset, so a damaged document could name the same bytes over and over.
    let mut spare_bytes = data.len();
    let member = |_| {
        let key = if is_object { Reader(at(keys.le(width)?)?).take(keys.le(2)? as usize)? } else { &[] };
        let kind = values.byte()?;
        let slot = values.take(width)?;
        let node =
            Node::stored(kind, if is_inlined(kind, width) { slot } else { at(Reader(slot).le(width)?)? })?;
        if let Node::Stored(_, value) = node {
            spare_bytes = spare_bytes.checked_sub(key.len() + value.len()).ok_or(DecodeError::Malformed)?;
        }
        Ok((key.into(), node))
    };
    (0..count).map(member).collect()
}

/// Reads a path as the server writes it, such as `$.a."b c"[2][last-1]`.
fn legs(path: &[u8]) -> Result<Vec<Leg>, DecodeError> {
    let mut rest =
        str::from_utf8(path).ok().and_then(|path| path.strip_prefix('$')).ok_or(DecodeError::Malformed)?;
    let mut legs = Vec::new();
    while !rest.is_empty() {
        legs.push(leg(&mut rest).ok_or(DecodeError::Malformed)?);
    }
    Ok(legs)
}

fn leg(rest: &mut &str) -> Option<Leg> {
    if let Some(quoted) = rest.strip_prefix(".\"") {
        let mut letters = quoted.chars();
        let mut key = String::new();
        loop {
            key.push(match letters.next()? {
                '"' => break,
                '\\' => unescape(&mut letters)?,
                letter => letter,
            });
        }
        *rest = letters.as_str();
        return Some(Leg::Key(key.into_bytes()));
    }
    if let Some(bare) = rest.strip_prefix('.') {
        let key;
        (key, *rest) = bare.split_at(bare.find(['.', '[']).unwrap_or(bare.len()));
        return (!key.contains('\\')).then(|| Leg::Key(key.into()));
    }
    let index;
    (index, *rest) = rest.strip_prefix('[')?.split_once(']')?;
    Some(match index.strip_prefix("last") {
        None => Leg::Index(index.parse().ok()?),
        Some("") => Leg::FromLast(0),
        Some(back) => Leg::FromLast(back.strip_prefix('-')?.parse().ok()?),
    })
}

fn unescape(letters: &mut std::str::Chars<'_>) -> Option<char> {
    Some(match letters.next()? {
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'u' => char::from_u32(u32::from_str_radix(&letters.take(4).collect::<String>(), 16).ok()?)?,
        letter @ ('"' | '\\' | '/') => letter,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::format::json;

    /// `{"k": [true, "\n", 1.0, -12.5]}`, of which the last is a decimal.
    const DOCUMENT: &[u8] = b"\0\x01\0\x2c\0\x0b\0\x01\0\x02\x0c\0k\x04\0\x20\0\
        \x04\x01\0\x0c\x10\0\x0b\x12\0\x0f\x1a\0\x01\n\0\0\0\0\0\0\xf0\x3f\xf6\x04\x03\x01\x73\xfa";
    const STEPS: &[u8] = b"\x02\x06$.k[0]\x01\x08$.\"a\\tb\"\x03\x05\x07\0\x01\x03$.z\x02\x04\0\
        \0\x0b$.k[last-1]\x03\x0c\x01x\x01\x06$.k[9]\x05\x07\xff\xff\xff\xff";

    fn printed(document: &[u8], steps: &[u8]) -> Result<String, DecodeError> {
        let mut out = Vec::new();
        json::write(&apply(document, steps)?, false, &mut out)?;
        Ok(String::from_utf8(out).expect("it was checked"))
    }

    #[test]
    fn steps_keep_the_order_of_keys_and_the_types_of_values() {
        let wanted = r#"{"k": ["\n", "x", -12.5, -1], "z": null, "a\tb": 7}"#;
        assert_eq!(printed(DOCUMENT, STEPS).as_deref(), Ok(wanted));
    }

    #[test]
    fn a_step_that_does_not_fit_the_document_is_refused() {
        for steps in
            [&b"\x02\x03$.a"[..], b"\x02\x06$.k[4]", b"\x02\x04$[0]", b"\x01\x03$.k\x02\x04\0", b"\x02\x01$"]
        {
            assert_eq!(printed(DOCUMENT, steps), Err(DecodeError::Malformed));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(3000))]

        #[test]
        fn damage_gives_text_or_an_error(edits in vec((0..DOCUMENT.len() + STEPS.len(), any::<u8>()), 1..4)) {
            let mut bytes = [DOCUMENT, STEPS].concat();
            edits.into_iter().for_each(|(ordinal, byte)| bytes[ordinal] = byte);
            drop(printed(&bytes[..DOCUMENT.len()], &bytes[DOCUMENT.len()..]));
        }
    }
}
