//! Column types, as `SHOW COLUMNS` writes them.

use std::fmt;

use crate::rows::quoted;

pub(super) const INTEGERS: [&str; 5] = ["tinyint", "smallint", "mediumint", "int", "bigint"];
pub(super) const TEXTS: [&str; 4] = ["tinytext", "text", "mediumtext", "longtext"];
pub(super) const BLOBS: [&str; 4] = ["tinyblob", "blob", "mediumblob", "longblob"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Integer,
    Year,
    Bit,
    Real,
    Decimal,
    Date,
    Time,
    /// DATETIME and TIMESTAMP.
    Moment,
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
        let family = match name {
            _ if INTEGERS.contains(&name) => Family::Integer,
            _ if TEXTS.contains(&name) => Family::Text,
            _ if BLOBS.contains(&name) => Family::Bytes,
            "char" | "varchar" => Family::Text,
            "binary" | "varbinary" => Family::Bytes,
            "year" => Family::Year,
            "bit" => Family::Bit,
            "float" | "double" => Family::Real,
            "decimal" => Family::Decimal,
            "date" => Family::Date,
            "time" => Family::Time,
            "datetime" | "timestamp" => Family::Moment,
            "enum" => Family::Enum,
            "set" => Family::Set,
            "json" => Family::Json,
            "geometry" | "point" | "linestring" | "polygon" | "multipoint" | "multilinestring"
            | "multipolygon" | "geometrycollection" => Family::Geometry,
            "geomcollection" => return Self::new("geometrycollection", sizes),
            "vector" => Family::Vector,
            "uuid" | "inet4" | "inet6" => Family::Address,
            _ => Family::Unknown,
        };
        let (name, sizes) = (name.to_owned(), sizes.to_vec());
        Self { family, name, sizes, labels: Vec::new(), is_unsigned: false, is_zerofill: false }
    }

    /// Only what is understood goes back into a statement, so a type of [`Family::Unknown`] never does.
    pub(crate) fn parse(text: &str) -> Self {
        let (name, mut rest) = text.split_at(text.find(['(', ' ']).unwrap_or(text.len()));
        let mut found = Self::new(name, &[]);
        while let Some(after) = rest.strip_prefix(['(', ',']) {
            if let Some((label, after)) = after.strip_prefix('\'').and_then(label) {
                found.labels.push(label);
                rest = after;
            } else if let Some((Ok(size), end)) =
                after.find([',', ')']).map(|end| (after[..end].parse(), end))
            {
                found.sizes.push(size);
                rest = &after[end..];
            } else {
                return Self::new("", &[]);
            }
        }
        (found.is_unsigned, found.is_zerofill) = (rest.contains(" unsigned"), rest.contains(" zerofill"));
        found
    }

    pub(crate) fn size(&self, place: usize) -> u32 {
        self.sizes.get(place).copied().unwrap_or(0)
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

/// Splits off a label whose opening quote is gone.
fn label(text: &str) -> Option<(String, &str)> {
    let (mut label, mut chars) = (String::new(), text.chars());
    loop {
        label.push(match chars.next()? {
            '\'' if chars.as_str().starts_with('\'') => chars.next()?,
            '\'' => return Some((label, chars.as_str())),
            '\\' => match chars.next()? {
                '0' => '\0',
                'n' => '\n',
                'r' => '\r',
                other => other,
            },
            other => other,
        });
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
