//! A column's type, worked out from the text that declares it.

use super::conversion::ValueKind;

/// What a column holds. See [`Column::data_type`](crate::Column::data_type).
///
/// ```
/// # use plimsoll_engine::{Column, DataType};
/// let price = Column::new("price", "decimal(9,4)", false);
/// assert_eq!(price.data_type(), DataType::Decimal { precision: 9, scale: 4 });
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DataType {
    /// An integer.
    Integer {
        /// 8, 16, 24, 32 or 64.
        bits: u32,
        /// Whether it has no sign.
        is_unsigned: bool,
    },
    /// An exact number. See [`Value::as_decimal`](crate::Value::as_decimal).
    Decimal {
        /// How many digits it has in all.
        precision: u32,
        /// How many of those follow the point.
        scale: u32,
    },
    /// A floating-point number of 32 bits.
    Float,
    /// A floating-point number of 64 bits.
    Double,
    /// This many bits, at most 64.
    Bit(u32),
    /// Text of at most this many characters, which the source pads with spaces where it stores it.
    Char(u32),
    /// Text of at most this many characters.
    VarChar(u32),
    /// Long text, of at most this many bytes in the source's character set.
    Text(u32),
    /// Exactly this many bytes.
    Binary(u32),
    /// At most this many bytes.
    VarBinary(u32),
    /// A long binary string, of at most this many bytes.
    Blob(u32),
    /// One of these labels, or the empty text for a label that the source did not accept.
    Enum(Vec<String>),
    /// Any of these labels, joined by commas.
    Set(Vec<String>),
    /// A JSON document, as text.
    Json,
    /// A date. See [`Value::as_date`](crate::Value::as_date).
    Date,
    /// A time of day or a duration, with this many fractional digits. See [`Value::as_time`](crate::Value::as_time).
    Time(u32),
    /// A date and time in no zone, with this many fractional digits. See
    /// [`Value::as_datetime`](crate::Value::as_datetime).
    DateTime(u32),
    /// A date and time in UTC, with this many fractional digits.
    Timestamp(u32),
    /// A year, or 0.
    Year,
    /// A UUID, as text.
    Uuid,
    /// An IPv4 address, as text.
    Inet4,
    /// An IPv6 address, as text.
    Inet6,
    /// A geometry: its SRID in four bytes, the lowest first, and then its WKB.
    Geometry(GeometryKind),
    /// Floats of 32 bits, each with its lowest byte first. The number is the most that it has, if that is declared.
    Vector(Option<u32>),
    /// Any other type. Its values are text.
    Other,
}

/// Which geometries a column takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GeometryKind {
    /// All of those below.
    Any,
    /// Points.
    Point,
    /// Lines.
    LineString,
    /// Polygons.
    Polygon,
    /// Sets of points.
    MultiPoint,
    /// Sets of lines.
    MultiLineString,
    /// Sets of polygons.
    MultiPolygon,
    /// Sets of any geometries.
    Collection,
}

impl DataType {
    /// Which [`Value`](crate::Value) the column's cells are.
    pub fn value_kind(&self) -> ValueKind {
        match self {
            Self::Integer { is_unsigned: false, .. } => ValueKind::Int,
            Self::Integer { is_unsigned: true, .. } | Self::Bit(_) | Self::Year => ValueKind::UInt,
            Self::Float => ValueKind::Float,
            Self::Double => ValueKind::Double,
            Self::Binary(_) | Self::VarBinary(_) | Self::Blob(_) | Self::Geometry(_) | Self::Vector(_) => {
                ValueKind::Bytes
            }
            _ => ValueKind::Text,
        }
    }
}

/// A type as `SHOW COLUMNS` gives it, taken apart. It keeps the details that only matter in MySQL's own DDL.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeclaredType {
    /// Its first word.
    pub name: String,
    /// The numbers in its brackets.
    pub sizes: Vec<u32>,
    /// The texts in its brackets.
    pub labels: Vec<String>,
    /// Whether it says `unsigned`.
    pub is_unsigned: bool,
    /// Whether it says `zerofill`.
    pub is_zerofill: bool,
}

impl DeclaredType {
    /// `None` if its brackets hold anything but numbers and quoted texts.
    pub fn parse(text: &str) -> Option<Self> {
        let (name, mut rest) = text.split_at(text.find(['(', ' ']).unwrap_or(text.len()));
        let mut declared = Self { name: name.to_owned(), ..Self::default() };
        while let Some(argument) = rest.strip_prefix(['(', ',']) {
            if let Some(quoted) = argument.strip_prefix('\'') {
                let (label, after) = split_label(quoted)?;
                declared.labels.push(label);
                rest = after;
            } else {
                let (size, after) = argument.split_at(argument.find([',', ')'])?);
                declared.sizes.push(size.parse().ok()?);
                rest = after;
            }
        }
        declared.is_unsigned = rest.contains(" unsigned");
        declared.is_zerofill = rest.contains(" zerofill");
        Some(declared)
    }

    /// What a column of this type holds. A size that is left out has the server's default.
    pub fn data_type(&self) -> DataType {
        let size = self.sizes.first().copied();
        let integer = |bits| DataType::Integer { bits, is_unsigned: self.is_unsigned };
        match &*self.name {
            "tinyint" => integer(8),
            "smallint" => integer(16),
            "mediumint" => integer(24),
            "int" => integer(32),
            "bigint" => integer(64),
            "decimal" => DataType::Decimal {
                precision: size.unwrap_or(10),
                scale: self.sizes.get(1).copied().unwrap_or(0),
            },
            "float" => DataType::Float,
            "double" => DataType::Double,
            "bit" => DataType::Bit(size.unwrap_or(1)),
            "char" => DataType::Char(size.unwrap_or(1)),
            "varchar" => DataType::VarChar(size.unwrap_or(0xffff)),
            "tinytext" => DataType::Text(0xff),
            "text" => DataType::Text(0xffff),
            "mediumtext" => DataType::Text(0xff_ffff),
            "longtext" => DataType::Text(u32::MAX),
            "binary" => DataType::Binary(size.unwrap_or(1)),
            "varbinary" => DataType::VarBinary(size.unwrap_or(0xffff)),
            "tinyblob" => DataType::Blob(0xff),
            "blob" => DataType::Blob(0xffff),
            "mediumblob" => DataType::Blob(0xff_ffff),
            "longblob" => DataType::Blob(u32::MAX),
            "enum" => DataType::Enum(self.labels.clone()),
            "set" => DataType::Set(self.labels.clone()),
            "json" => DataType::Json,
            "date" => DataType::Date,
            "time" => DataType::Time(size.unwrap_or(0)),
            "datetime" => DataType::DateTime(size.unwrap_or(0)),
            "timestamp" => DataType::Timestamp(size.unwrap_or(0)),
            "year" => DataType::Year,
            "uuid" => DataType::Uuid,
            "inet4" => DataType::Inet4,
            "inet6" => DataType::Inet6,
            "geometry" => DataType::Geometry(GeometryKind::Any),
            "point" => DataType::Geometry(GeometryKind::Point),
            "linestring" => DataType::Geometry(GeometryKind::LineString),
            "polygon" => DataType::Geometry(GeometryKind::Polygon),
            "multipoint" => DataType::Geometry(GeometryKind::MultiPoint),
            "multilinestring" => DataType::Geometry(GeometryKind::MultiLineString),
            "multipolygon" => DataType::Geometry(GeometryKind::MultiPolygon),
            "geometrycollection" | "geomcollection" => DataType::Geometry(GeometryKind::Collection),
            "vector" => DataType::Vector(size),
            _ => DataType::Other,
        }
    }
}

/// Splits off a label whose opening quote is gone.
fn split_label(text: &str) -> Option<(String, &str)> {
    let mut label = String::new();
    let mut chars = text.chars();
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Column;

    fn data_type(text: &str) -> DataType {
        Column::new("c", text, true).data_type()
    }

    #[test]
    fn types_are_read_as_both_servers_write_them() {
        assert_eq!(data_type("int(6) unsigned zerofill"), DataType::Integer { bits: 32, is_unsigned: true });
        assert_eq!(data_type("mediumint"), DataType::Integer { bits: 24, is_unsigned: false });
        assert_eq!(data_type("decimal(9,4) unsigned"), DataType::Decimal { precision: 9, scale: 4 });
        assert_eq!(data_type("double(9,2)"), DataType::Double);
        assert_eq!(data_type("datetime"), DataType::DateTime(0));
        assert_eq!(data_type("time(2) /* mariadb-5.3 */"), DataType::Time(2));
        assert_eq!(data_type("geomcollection"), data_type("geometrycollection"));
    }

    #[test]
    fn labels_stay_text() {
        let declared = DeclaredType::parse(r"enum('','it''s','a,b) unsigned','\\\n')").unwrap();
        assert_eq!(declared.labels, ["", "it's", "a,b) unsigned", "\\\n"]);
        assert!(!declared.is_unsigned);
    }

    #[test]
    fn what_is_not_understood_is_another_type() {
        for text in ["", "xml", "int(x)", "enum('a", "enum(x'ff')", "int, DROP c"] {
            assert_eq!(data_type(text), DataType::Other, "{text}");
        }
    }
}
