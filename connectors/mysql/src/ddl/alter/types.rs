//! Turns a type as a statement writes it into the type and collation that the catalog would show.

use plimsoll_engine::Column;

use super::clauses::{Definition, Literal, WrittenType};
use super::dialect::{charset_of, extends_ascii};
use super::{Attempt, Context, expect, give_up, not_understood};
use crate::types::Kind;

/// Each integer type, and its display widths when signed and when not.
const INTEGERS: [(&str, [usize; 2]); 5] = [
    ("tinyint", [4, 3]),
    ("smallint", [6, 5]),
    ("mediumint", [9, 8]),
    ("int", [11, 10]),
    ("bigint", [20, 20]),
];

/// Outside strict mode, the server makes TEXT of a VARCHAR with more bytes.
pub(super) const VARCHAR_MAX_BYTES: usize = 65_532;

impl Context<'_> {
    /// The column as the catalog would show it, in a table with this default collation.
    pub(super) fn column(&self, definition: &Definition, inherited: Option<&str>) -> Attempt<(Column, Kind)> {
        let Definition { name, written, .. } = definition;
        let is_text =
            matches!(&*written.base, "char" | "varchar" | "enum" | "set") || written.base.ends_with("text");
        let charset = written.charset.as_deref();
        let collation = written.collation.as_deref();
        expect(is_text || (charset, collation, written.is_binary) == (None, None, false))?;
        let collation =
            is_text.then(|| self.collation(charset, collation, written.is_binary, inherited)).transpose()?;
        let collation = collation.filter(|collation| collation != "binary");
        let sql_type = match &*written.base {
            "enum" | "set" => self.labelled(written, collation.as_deref())?,
            base if is_text || base.ends_with("binary") || base.ends_with("blob") => {
                self.string(written, collation.as_deref())?
            }
            _ => self.other(written),
        };
        let Some((kind, sql_type)) = sql_type.and_then(|sql_type| Some((Kind::parse(&sql_type)?, sql_type)))
        else {
            return give_up(format!("gives {name} a type that is not understood"));
        };
        let nullable = match (definition.nullable, &kind) {
            (Some(true), _) if definition.auto_increment => return Err(not_understood()),
            (Some(said), _) => said,
            (None, Kind::Timestamp(_)) => self.session.explicit_timestamps.ok_or_else(not_understood)?,
            (None, _) => !definition.auto_increment,
        };
        let mut column = Column::new(name, sql_type, nullable);
        column.collation = collation;
        Ok((column, kind))
    }

    fn is_mysql_from(&self, version: (u16, u16, u16)) -> bool {
        !self.session.is_mariadb() && self.dialect.version >= version
    }

    fn other(&self, written: &WrittenType) -> Option<String> {
        let base = &*written.base;
        let numbers = &written.numbers[..];
        let shows_widths = !self.is_mysql_from((8, 0, 19));
        let integer = INTEGERS.iter().find(|(name, _)| *name == base);
        let plain = match (base, numbers) {
            _ if integer.is_some() => {
                let width = numbers
                    .first()
                    .filter(|width| **width > 0)
                    .unwrap_or(&integer?.1[usize::from(written.unsigned)]);
                let is_flag = (base, *width, written.unsigned) == ("tinyint", 1, false);
                if shows_widths || written.zerofill || is_flag {
                    format!("{base}({width})")
                } else {
                    base.to_owned()
                }
            }
            ("decimal", []) => "decimal(10,0)".to_owned(),
            ("decimal", [precision @ (1..)]) => format!("decimal({precision},0)"),
            ("decimal" | "float" | "double", [precision @ (1..), scale @ 0..=30]) => {
                format!("{base}({precision},{scale})")
            }
            ("float" | "double", []) | ("float", [0..=24]) => base.to_owned(),
            ("float", [25..=53]) => "double".to_owned(),
            _ if written.unsigned => return None,
            ("bit", []) => "bit(1)".to_owned(),
            ("year", [] | [4]) => if shows_widths { "year(4)" } else { "year" }.to_owned(),
            ("time" | "datetime" | "timestamp", [0]) => base.to_owned(),
            ("bit" | "time" | "datetime" | "timestamp" | "vector", [size @ (1..)]) => {
                format!("{base}({size})")
            }
            ("geometrycollection", []) if self.is_mysql_from((8, 0, 0)) => "geomcollection".to_owned(),
            ("vector", _) | (_, [_, ..]) => return None,
            (_, []) => base.to_owned(),
        };
        let suffix = |word, is_set| if is_set { word } else { "" };
        Some(plain + suffix(" unsigned", written.unsigned) + suffix(" zerofill", written.zerofill))
    }

    /// A type of text, or of bytes if there is no collation.
    fn string(&self, written: &WrittenType, collation: Option<&str>) -> Attempt<Option<String>> {
        let (fixed, large) = if collation.is_some() { ("char", "text") } else { ("binary", "blob") };
        let char_bytes = self.char_max_bytes(collation)?;
        Ok(match (&*written.base, &written.numbers[..]) {
            ("char" | "binary", []) => Some(format!("{fixed}(1)")),
            ("char" | "binary", [length @ 0..=255]) => Some(format!("{fixed}({length})")),
            ("varchar" | "varbinary", [length]) if length * char_bytes <= VARCHAR_MAX_BYTES => {
                Some(format!("var{fixed}({length})"))
            }
            ("text" | "blob", [length @ (1..)]) => {
                let sizes = [("tiny", 1 << 8), ("", 1 << 16), ("medium", 1 << 24)];
                let size = sizes
                    .iter()
                    .find(|(_, limit)| length * char_bytes < *limit)
                    .map_or("long", |size| size.0);
                Some(format!("{size}{large}"))
            }
            (base, []) => {
                base.strip_suffix("text").or(base.strip_suffix("blob")).map(|size| format!("{size}{large}"))
            }
            _ => None,
        })
    }

    fn labelled(&self, written: &WrittenType, collation: Option<&str>) -> Attempt<Option<String>> {
        let Some(charset) = collation.map(charset_of) else { return Ok(None) };
        let mut shown = Vec::new();
        for literal in &written.labels {
            let Some(label) = self.label(literal, charset)? else { return Ok(None) };
            let escapes = [("\\", "\\\\"), ("'", "''"), ("\0", "\\0"), ("\n", "\\n"), ("\r", "\\r")];
            shown.push(escapes.iter().fold(label, |label, (raw, escaped)| label.replace(raw, escaped)));
        }
        Ok(Some(format!("{}('{}')", written.base, shown.join("','"))).filter(|_| !shown.is_empty()))
    }

    /// `None` for a label that the catalog may show otherwise.
    fn label(&self, literal: &Literal, charset: &str) -> Attempt<Option<String>> {
        let Literal::Text(bytes, None) = literal else { return Ok(None) };
        // Labels skip the connection's character set on some servers, and not on others.
        let is_direct = self.session.client == self.session.connection
            || self.charset_numbered(self.session.client)?
                == self.charset_numbered(self.session.connection)?
            || bytes.is_ascii() && extends_ascii(self.charset_numbered(self.session.connection)?);
        let label = self
            .text(literal, charset)?
            .filter(|label| is_direct && label.chars().all(|char| char <= '\u{ffff}'));
        Ok(label.map(|label| label.trim_end_matches(' ').to_owned()))
    }
}
