//! Turns a column's bytes into UTF-8 exactly as the server does.
//!
//! MySQL's legacy character sets differ from the standard ones of the same names in a few places each, and from
//! one server to the next. So their tables are read from the server, not taken from a library.

use std::collections::HashMap;

use plimsoll_engine::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use simdutf8::basic::from_utf8;

use crate::reader::DecodeError;
use crate::server::Link;
use crate::sql;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Charset {
    name: String,
    /// The most bytes that a character takes.
    pub(crate) max_bytes: usize,
    form: Form,
}

#[derive(Debug, Serialize, Deserialize)]
enum Form {
    Utf8,
    Utf16 {
        big_endian: bool,
    },
    Utf32,
    /// By the big-endian number that a character's bytes make.
    Table {
        single: Box<[Option<Letter>]>,
        longer: HashMap<u32, Letter>,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Letter {
    char: char,
    /// Whether the server turns the character back into the same bytes.
    round_trips: bool,
}

/// GB 18030 numbers the characters beyond U+FFFF in order, from this code on.
const GB18030_ASTRAL: [u8; 4] = [0x90, 0x30, 0x81, 0x30];

impl Charset {
    pub(super) async fn load(link: &mut Link, name: &str) -> Result<Self> {
        if let Some(charset) = Self::unicode(name) {
            return Ok(charset);
        }
        let (max_bytes, form) = load_table(link, name).await?;
        Ok(Self { name: name.to_owned(), max_bytes, form })
    }

    /// The forms of Unicode, which need no table.
    pub(super) fn unicode(name: &str) -> Option<Self> {
        let (max_bytes, form) = match name {
            "utf8mb4" => (4, Form::Utf8),
            "utf8mb3" | "utf8" => (3, Form::Utf8),
            "ucs2" => (2, Form::Utf16 { big_endian: true }),
            "utf16" | "utf16le" => (4, Form::Utf16 { big_endian: name == "utf16" }),
            "utf32" => (4, Form::Utf32),
            _ => return None,
        };
        Some(Self { name: name.to_owned(), max_bytes, form })
    }

    /// Whether it has characters beyond U+FFFF.
    pub(super) fn is_wide(&self) -> bool {
        self.max_bytes == 4
    }

    /// Appends `raw` as UTF-8. With `in_key`, refuses a character that other bytes would also give.
    #[inline]
    pub(crate) fn decode(&self, raw: &[u8], in_key: bool, out: &mut Vec<u8>) -> Result<(), DecodeError> {
        if !matches!(self.form, Form::Utf8) || !raw.is_ascii() {
            return self.convert(raw, in_key, out);
        }
        out.extend_from_slice(raw);
        Ok(())
    }

    fn convert(&self, mut raw: &[u8], in_key: bool, out: &mut Vec<u8>) -> Result<(), DecodeError> {
        let mut push = |char: char| out.extend_from_slice(char.encode_utf8(&mut [0; 4]).as_bytes());
        match &self.form {
            Form::Utf8 => out.extend_from_slice(from_utf8(raw).map_err(|_| DecodeError::NotText)?.as_bytes()),
            Form::Utf16 { big_endian } => {
                let (units, []) = raw.as_chunks() else { return Err(DecodeError::NotText) };
                let read = if *big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
                for char in char::decode_utf16(units.iter().copied().map(read)) {
                    push(char.map_err(|_| DecodeError::NotText)?);
                }
            }
            Form::Utf32 => {
                let (units, []) = raw.as_chunks() else { return Err(DecodeError::NotText) };
                for unit in units {
                    push(char::from_u32(u32::from_be_bytes(*unit)).ok_or(DecodeError::NotText)?);
                }
            }
            Form::Table { single, longer } => {
                while let Some(&first) = raw.first() {
                    let code = |length| {
                        Some(raw.get(..length)?.iter().fold(0, |code, &byte| code << 8 | u32::from(byte)))
                    };
                    let (length, letter) = (single[usize::from(first)].map(|letter| (1, letter)))
                        .or_else(|| {
                            (2..=self.max_bytes)
                                .find_map(|length| Some((length, *longer.get(&code(length)?)?)))
                        })
                        .or_else(|| Some((4, gb18030_astral(raw).filter(|_| self.name == "gb18030")?)))
                        .ok_or(DecodeError::NotText)?;
                    if in_key && !letter.round_trips {
                        return Err(DecodeError::AmbiguousKey);
                    }
                    push(letter.char);
                    raw = &raw[length..];
                }
            }
        }
        Ok(())
    }
}

fn gb18030_astral(raw: &[u8]) -> Option<Letter> {
    let digits = raw.first_chunk::<4>()?.iter().zip(GB18030_ASTRAL).zip([84, 10, 126, 10]);
    let mut index = 0;
    for ((byte, first), base) in digits {
        index = index * base + u32::from(byte.checked_sub(first).filter(|digit| u32::from(*digit) < base)?);
    }
    Some(Letter { char: char::from_u32(0x10000 + index)?, round_trips: true })
}

/// Has the server convert every byte sequence that could be a character.
async fn load_table(link: &mut Link, name: &str) -> Result<(usize, Form)> {
    let doing = &format!("reading the character set {name}");
    let sql = format!(
        "SELECT maxlen FROM information_schema.character_sets WHERE character_set_name = CONVERT({} USING utf8)",
        sql::text(name)
    );
    let max_bytes: usize = link.row(doing, &sql).await?;
    // Each run of codes is its first, the step from there to number n, and how many there are.
    let mut runs: Vec<(u32, &str, u32)> = vec![(0, "n", 256)];
    let double = (0x8000, "n", 0x8000);
    match (max_bytes, name) {
        (1, _) => {}
        (2, _) => runs.push(double),
        (3, "ujis" | "eucjpms") => runs.extend([double, (0x8f_8000, "n", 0x8000)]),
        (4, "gb18030") => {
            let step = "(n DIV 12600 << 24) + (n DIV 1260 % 10 << 16) + (n DIV 10 % 126 << 8) + n % 10";
            runs.extend([double, (0x8130_8130, step, 50400)]);
        }
        _ => {
            return Err(Error::new(ErrorKind::Source, format!("the character set {name} is not supported"))
                .with_remedy("convert the column to utf8mb4, or exclude its table"));
        }
    }
    let hexits = (0..16).map(|hexit| format!("SELECT {hexit} h")).collect::<Vec<_>>().join(" UNION ALL ");
    let mut single = Box::<[_]>::from([None; 256]);
    let mut longer = HashMap::new();
    for (first, step, count) in runs {
        let (sum, from) = match count {
            256 => ("a.h * 16 + b.h", format!("({hexits}) a, ({hexits}) b")),
            _ => (
                "a.h * 4096 + b.h * 256 + c.h * 16 + d.h",
                format!("({hexits}) a, ({hexits}) b, ({hexits}) c, ({hexits}) d"),
            ),
        };
        let charset = sql::name(name);
        let sql = format!(
            "SELECT c, CONVERT(CHAR(c USING {charset}) USING utf8mb4), \
             HEX(CONVERT(CONVERT(CHAR(c USING {charset}) USING utf8mb4) USING {charset})) = HEX(CHAR(c)) \
             FROM (SELECT {first} + {step} c FROM (SELECT {sum} n FROM {from}) n WHERE n < {count}) c \
             WHERE HEX(CHAR(c USING {charset})) = HEX(CHAR(c)) AND CHAR_LENGTH(CHAR(c USING {charset})) = 1"
        );
        for (code, text, round_trips) in link.rows::<(u32, Vec<u8>, bool)>(doing, &sql).await? {
            let Some(char) = str::from_utf8(&text).ok().and_then(|text| text.parse().ok()) else { continue };
            // The server gives `?` for a code that Unicode lacks, which would lose the value without a word.
            if char == '?' && code != u32::from(b'?') {
                continue;
            }
            match single.get_mut(code as usize) {
                Some(slot) => *slot = Some(Letter { char, round_trips }),
                None => drop(longer.insert(code, Letter { char, round_trips })),
            }
        }
    }
    Ok((max_bytes, Form::Table { single, longer }))
}
