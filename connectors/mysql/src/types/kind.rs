//! Column types, as `SHOW COLUMNS` writes them.

use serde::{Deserialize, Serialize};

use super::Labels;
use crate::sql::{self, Mode, Token};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Int {
        bytes: u8,
        unsigned: bool,
    },
    Year,
    /// With its number of bits.
    Bit(u8),
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    /// These three with their number of fractional digits.
    Time(u8),
    DateTime(u8),
    Timestamp(u8),
    /// These four with their length.
    Char(usize),
    VarChar(usize),
    Binary(usize),
    VarBinary(usize),
    /// These two with the size of their length.
    Text(u8),
    Blob(u8),
    Enum(Labels),
    Set(Labels),
    Json,
    Geometry,
    Vector,
    Uuid,
    Inet4,
    Inet6,
}

impl Kind {
    /// `None` for a type that is not known to be decoded exactly.
    pub(crate) fn parse(sql_type: &str) -> Option<Self> {
        let mut tokens = sql::tokens(sql_type.as_bytes(), Mode::default());
        let Token::Word(name) = tokens.next()? else { return None };
        let mut numbers = Vec::<usize>::new();
        let mut labels = Vec::new();
        let mut unsigned = false;
        for token in tokens {
            match token {
                Token::Symbol(b'(' | b',' | b')') => {}
                Token::Text(label) => labels.push(String::from_utf8(label).ok()?),
                _ if token.is("unsigned") || token.is("zerofill") => unsigned = true,
                Token::Word(number) => numbers.push(str::from_utf8(number).ok()?.parse().ok()?),
                _ => return None,
            }
        }
        // A comment marks a storage format of its own, such as MariaDB's old temporal one.
        if labels.is_empty() && sql_type.contains("/*") {
            return None;
        }
        let small = |index: usize, max: u8| {
            u8::try_from(*numbers.get(index).unwrap_or(&0)).ok().filter(|n| *n <= max)
        };
        let int = |bytes| Self::Int { bytes, unsigned };
        Some(match str::from_utf8(name).ok()? {
            "tinyint" => int(1),
            "smallint" => int(2),
            "mediumint" => int(3),
            "int" => int(4),
            "bigint" => int(8),
            "year" if numbers.first() != Some(&2) => Self::Year,
            "bit" => Self::Bit(small(0, 64)?),
            "float" => Self::Float,
            "double" => Self::Double,
            "decimal" => Self::Decimal { precision: small(0, 65)?, scale: small(1, 38)? },
            "date" => Self::Date,
            "time" => Self::Time(small(0, 6)?),
            "datetime" => Self::DateTime(small(0, 6)?),
            "timestamp" => Self::Timestamp(small(0, 6)?),
            "char" => Self::Char(*numbers.first()?),
            "varchar" => Self::VarChar(*numbers.first()?),
            "binary" => Self::Binary(*numbers.first()?),
            "varbinary" => Self::VarBinary(*numbers.first()?),
            "tinytext" => Self::Text(1),
            "text" => Self::Text(2),
            "mediumtext" => Self::Text(3),
            "longtext" => Self::Text(4),
            "tinyblob" => Self::Blob(1),
            "blob" => Self::Blob(2),
            "mediumblob" => Self::Blob(3),
            "longblob" => Self::Blob(4),
            "enum" => Self::Enum(Labels::new(labels)),
            "set" => Self::Set(Labels::new(labels)),
            "json" => Self::Json,
            "geometry" | "point" | "linestring" | "polygon" | "multipoint" | "multilinestring"
            | "multipolygon" | "geometrycollection" | "geomcollection" => Self::Geometry,
            "vector" => Self::Vector,
            "uuid" => Self::Uuid,
            "inet4" => Self::Inet4,
            "inet6" => Self::Inet6,
            _ => return None,
        })
    }

    pub(crate) fn is_text(&self) -> bool {
        matches!(self, Self::Char(_) | Self::VarChar(_) | Self::Text(_))
    }

    /// Whether the server stores it as a string of bytes, and gives a SELECT the same bytes.
    pub(crate) fn is_string(&self) -> bool {
        self.is_text()
            || matches!(
                self,
                Self::Binary(_) | Self::VarBinary(_) | Self::Blob(_) | Self::Geometry | Self::Vector
            )
            || matches!(self, Self::Uuid | Self::Inet4 | Self::Inet6)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_are_read_as_both_servers_write_them() {
        assert_eq!(Kind::parse("int(6) unsigned zerofill"), Some(Kind::Int { bytes: 4, unsigned: true }));
        assert_eq!(Kind::parse("decimal(9,4)"), Some(Kind::Decimal { precision: 9, scale: 4 }));
        assert_eq!(Kind::parse("datetime"), Some(Kind::DateTime(0)));
        let labels = Labels::new(["x,y", "o'k", "/*)", "a\\\n"].map(String::from).into());
        assert_eq!(Kind::parse(r"enum('x,y','o''k','/*)','a\\\n')"), Some(Kind::Enum(labels)));
    }

    #[test]
    fn other_storage_formats_are_not_guessed_at() {
        for sql_type in
            ["time(2) /* mariadb-5.3 */", "text /*M!100301 COMPRESSED*/", "year(2)", "enum(x'ff')", "xml"]
        {
            assert_eq!(Kind::parse(sql_type), None, "{sql_type}");
        }
    }
}
