//! Widens columns so that the server can store every row.
//!
//! A row may be longer here than in the source, where a virtual column takes no room and there is no `_origin`. InnoDB moves a
//! value out of a row that is too long for its page only if the column allows more than 255 bytes. And the server limits
//! the declared length of a row, in which a TEXT counts for little.

use super::types::{BLOBS, TEXTS};
use super::{Family, Field, Layout, Type};
use crate::server::Dialect;

const DECLARED_MAX_BYTES: u32 = 0xffff;
/// A column of at most this size always stays in its row.
const SHORT_MAX_BYTES: u32 = 255;
/// So does a value of at most this size, with its length.
const INLINE_BYTES: u32 = 41;
/// What a page and a record need for themselves, of the half page that a record may take.
const RECORD_SPARE_BYTES: u32 = 96;
/// What a TEXT or the like counts for at most.
const POINTER_BYTES: u32 = 12;

impl Layout {
    pub(super) fn fitting_rows(mut self, dialect: &Dialect) -> Self {
        while self.row_bytes(|field| field.record_bytes(dialect)) > record_max_bytes(dialect)
            && let Some(field) = self.longest(dialect, INLINE_BYTES..=SHORT_MAX_BYTES)
        {
            let name = if field.kind.family == Family::Text { "varchar" } else { "varbinary" };
            field.kind =
                Type::new(name, &[SHORT_MAX_BYTES / dialect.char_bytes(field.collation.as_deref()) + 1]);
        }
        while self.row_bytes(|field| field.declared_bytes(dialect)) > DECLARED_MAX_BYTES
            && let Some(field) = self.longest(dialect, POINTER_BYTES..=u32::MAX)
        {
            let tiers = if field.kind.family == Family::Text { TEXTS } else { BLOBS };
            let is_small = field.string_bytes(dialect).is_some_and(|bytes| bytes <= DECLARED_MAX_BYTES);
            field.kind = Type::new(tiers[if is_small { 1 } else { 2 }], &[]);
        }
        self
    }

    /// Whether MySQL surely refuses it under `innodb_strict_mode`, since a row with a value in every column might not fit.
    pub(crate) fn is_too_wide(&self, dialect: &Dialect) -> bool {
        let least = |field: &Field| field.record_bytes(dialect).min(INLINE_BYTES);
        self.row_bytes(least) > record_max_bytes(dialect) + RECORD_SPARE_BYTES
    }

    fn row_bytes(&self, bytes: impl Fn(&Field) -> u32) -> u32 {
        let nullable = self.fields.iter().filter(|field| field.is_nullable).count() as u32;
        self.fields.iter().map(bytes).sum::<u32>() + nullable.div_ceil(8)
    }

    /// Of the strings of such a size that no index has.
    fn longest(&mut self, dialect: &Dialect, bytes: std::ops::RangeInclusive<u32>) -> Option<&mut Field> {
        let Self { fields, indexes } = self;
        let is_free = |field: &&mut Field| {
            field.string_bytes(dialect).is_some_and(|own| bytes.contains(&own))
                && !indexes.iter().any(|index| index.has(&field.name))
        };
        fields.iter_mut().filter(is_free).max_by_key(|field| field.string_bytes(dialect))
    }
}

fn record_max_bytes(dialect: &Dialect) -> u32 {
    (dialect.page_bytes / 2).min(16 << 10).saturating_sub(RECORD_SPARE_BYTES)
}

impl Field {
    /// The most that a string with a declared length takes.
    fn string_bytes(&self, dialect: &Dialect) -> Option<u32> {
        let is_declared = matches!(self.kind.family, Family::Text | Family::Bytes) && !self.kind.is_long();
        is_declared.then(|| self.kind.size(0) * dialect.char_bytes(self.collation.as_deref()))
    }

    /// The most that it takes in a record that is as short as InnoDB can make it.
    fn record_bytes(&self, dialect: &Dialect) -> u32 {
        match self.string_bytes(dialect) {
            Some(bytes @ ..=SHORT_MAX_BYTES) => bytes + 1,

            Some(_) => INLINE_BYTES,
            None if self.kind.is_long() => INLINE_BYTES,
            None => self.declared_bytes(dialect),
        }
    }

    fn declared_bytes(&self, dialect: &Dialect) -> u32 {
        let kind = &self.kind;
        let labels = self.kind.labels.len() as u32;
        let digits = |count: u32| count / 9 * 4 + (count % 9).div_ceil(2);
        let fraction = kind.size(0).div_ceil(2);
        match (kind.family, self.string_bytes(dialect)) {
            (_, Some(bytes)) if kind.name.starts_with("var") => {
                bytes + 1 + u32::from(bytes > SHORT_MAX_BYTES)
            }
            (_, Some(bytes)) => bytes,
            (Family::Integer, _) => kind.integer_bytes().unwrap_or(8),
            (Family::Year, _) => 1,
            (Family::Bit, _) => kind.size(0).div_ceil(8),
            (Family::Float, _) if kind.name == "float" => 4,
            (Family::Float, _) => 8,
            (Family::Decimal, _) => digits(kind.size(0).saturating_sub(kind.size(1))) + digits(kind.size(1)),
            (Family::Date, _) => 3,
            (Family::Time, _) => 3 + fraction,
            (Family::DateTime, _) => 4 + u32::from(kind.name == "datetime") + fraction,
            (Family::Enum, _) => 1 + u32::from(labels > 255),
            (Family::Set, _) if labels > 32 => 8,
            (Family::Set, _) => labels.div_ceil(8),
            (Family::Address, _) if kind.name == "inet4" => 4,
            (Family::Address, _) => 16,
            _ => {
                let tier =
                    [TEXTS, BLOBS].iter().find_map(|tiers| tiers.iter().position(|name| *name == kind.name));
                tier.map_or(POINTER_BYTES, |tier| 9 + tier as u32)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of these columns keep their type.
    fn kept(columns: &[(usize, &str)]) -> usize {
        let collations = [("utf8mb4_bin".to_owned(), 4)].into();
        let dialect = Dialect { collations, page_bytes: 16 << 10, ..Dialect::default() };
        let field = |kind: &str| {
            let collation = kind.contains("char").then(|| "utf8mb4_bin".to_owned());
            Field { name: "c".into(), kind: Type::parse(kind), collation, is_nullable: false }
        };
        let fields = Vec::from_iter(columns.iter().flat_map(|(count, kind)| vec![field(kind); *count]));
        let fitted = Layout { fields: fields.clone(), indexes: Vec::new() }.fitting_rows(&dialect);
        fields.iter().zip(&fitted.fields).filter(|(old, new)| old == new).count()
    }

    #[test]
    fn only_as_many_columns_change_as_must() {
        assert_eq!(kept(&[(33, "varchar(60)")]), 33);
        assert_eq!(kept(&[(40, "varchar(60)")]), 32);
        assert_eq!(kept(&[(1, "varbinary(65529)"), (1, "int")]), 2);
        assert_eq!(kept(&[(1, "varbinary(65530)"), (1, "int")]), 1);
    }
}
