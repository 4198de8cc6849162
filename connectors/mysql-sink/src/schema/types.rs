//! Column types, with the details that MySQL's DDL needs.

use std::fmt;

use plimsoll_engine::source::DeclaredType;
use plimsoll_engine::{Column, DataType};

use crate::rows::quoted;

pub(super) const INTEGERS: [&str; 5] = ["tinyint", "smallint", "mediumint", "int", "bigint"];
pub(super) const TEXTS: [&str; 4] = ["tinytext", "text", "mediumtext", "longtext"];
pub(super) const BLOBS: [&str; 4] = ["tinyblob", "blob", "mediumblob", "longblob"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Integer,
    Year,
    Bit,
    /// FLOAT and DOUBLE.
    Float,
    Decimal,
    Date,
    Time,
    /// DATETIME and TIMESTAMP.
    DateTime,
    Text,
    Bytes,
    Enum,
    Set,
    Json,
    Geometry,
    Vector,
    /// MariaDB's UUID, INET4 and INET6.
    Address,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Type {
    pub(crate) family: Family,
    pub(crate) name: String,
    pub(crate) sizes: Vec<u32>,
    pub(crate) labels: Vec<String>,
    pub(crate) is_unsigned: bool,
    pub(crate) is_zerofill: bool,
}

impl Type {
    pub(super) fn new(name: &str, sizes: &[u32]) -> Self {
        DeclaredType { name: name.to_owned(), sizes: sizes.to_vec(), ..DeclaredType::default() }.into()
    }

    /// A column's type in the source.
    pub(crate) fn of(column: &Column) -> Self {
        Self::parse(&column.sql_type)
    }

    /// Only what is understood goes back into a statement, so a type of [`Family::Unknown`] never does.
    pub(super) fn parse(text: &str) -> Self {
        DeclaredType::parse(text).unwrap_or_default().into()
    }

    pub(crate) fn size(&self, position: usize) -> u32 {
        self.sizes.get(position).copied().unwrap_or(0)
    }

    /// The least and the greatest value of an integer or a BIT.
    pub(super) fn range(&self) -> Option<(i128, i128)> {
        let bits = if self.family == Family::Bit { self.size(0) } else { 8 * self.integer_bytes()? };
        let is_signed = self.family == Family::Integer && !self.is_unsigned;
        Some(if is_signed { (-(1 << (bits - 1)), (1 << (bits - 1)) - 1) } else { (0, (1 << bits) - 1) })
    }

    pub(super) fn integer_bytes(&self) -> Option<u32> {
        INTEGERS.iter().position(|name| *name == self.name).map(|rank| [1, 2, 3, 4, 8][rank])
    }

    /// Whether the two store the same values. Servers differ in whether they show an integer's width.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        (&self.name, &self.labels, self.is_unsigned) == (&other.name, &other.labels, other.is_unsigned)
            && (matches!(self.family, Family::Integer | Family::Year) || self.sizes == other.sizes)
    }

    /// Whether it is a string with no declared length, of which an index can hold only the start.
    pub(crate) fn is_long(&self) -> bool {
        match self.family {
            Family::Text | Family::Bytes => self.sizes.is_empty(),
            family => matches!(family, Family::Json | Family::Geometry | Family::Vector),
        }
    }

    /// The most characters that a value's text has, unless it [is long](Self::is_long).
    pub(super) fn text_chars(&self) -> u32 {
        let lengths = self.labels.iter().map(|label| label.chars().count() as u32);
        match self.family {
            Family::Text => self.size(0),
            Family::Enum => lengths.max().unwrap_or(0),
            Family::Set => lengths.map(|length| length + 1).sum(),
            // A DECIMAL with its sign and its point is the longest.
            _ => 68,
        }
    }
}

impl From<DeclaredType> for Type {
    fn from(declared: DeclaredType) -> Self {
        let family = match declared.data_type() {
            DataType::Integer { .. } => Family::Integer,
            DataType::Char(_) | DataType::VarChar(_) | DataType::Text(_) => Family::Text,
            DataType::Binary(_) | DataType::VarBinary(_) | DataType::Blob(_) => Family::Bytes,
            DataType::Year => Family::Year,
            DataType::Bit(_) => Family::Bit,
            DataType::Float | DataType::Double => Family::Float,
            DataType::Decimal { .. } => Family::Decimal,
            DataType::Date => Family::Date,
            DataType::Time(_) => Family::Time,
            DataType::DateTime(_) | DataType::Timestamp(_) => Family::DateTime,
            DataType::Enum(_) => Family::Enum,
            DataType::Set(_) => Family::Set,
            DataType::Json => Family::Json,
            DataType::Geometry(_) => Family::Geometry,
            DataType::Vector(_) => Family::Vector,
            DataType::Uuid | DataType::Inet4 | DataType::Inet6 => Family::Address,
            _ => Family::Unknown,
        };
        let DeclaredType { name, sizes, labels, is_unsigned, is_zerofill } = declared;
        // Only MySQL 8 knows the short name.
        let name = if name == "geomcollection" { "geometrycollection".to_owned() } else { name };
        Self { family, name, sizes, labels, is_unsigned, is_zerofill }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        let labels = self.labels.iter().map(|label| quoted(label));
        let details = Vec::from_iter(self.sizes.iter().map(u32::to_string).chain(labels));
        if !details.is_empty() {
            write!(f, "({})", details.join(","))?;
        }
        let words = [(self.is_unsigned, " unsigned"), (self.is_zerofill, " zerofill")];
        words.iter().filter(|(is_set, _)| *is_set).try_for_each(|(_, word)| f.write_str(word))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_is_written_as_it_was_read() {
        for text in
            ["int(6) unsigned zerofill", "decimal(9,4)", "datetime", r"enum('x,y','o''k',') unsigned','a\\')"]
        {
            assert_eq!(Type::parse(text).to_string(), text);
        }
        assert_eq!(Type::parse(r"set('a\n','')").labels, ["a\n", ""]);
    }

    #[test]
    fn what_is_not_understood_is_not_kept() {
        for text in ["xml", "int(x)", "enum('a", "enum(x'ff')"] {
            assert_eq!(Type::parse(text).family, Family::Unknown, "{text}");
        }
        assert_eq!(Type::parse("int, DROP c").family, Family::Unknown);
    }
}
