//! The narrowest column that holds the values of two others exactly.

use super::types::{BLOBS, INTEGERS, TEXTS};
use super::{Family, Field, Type};
use crate::server::Dialect;

const INTEGER_DIGITS: [u32; 5] = [3, 5, 8, 10, 20];
const DECIMAL_MAX_DIGITS: u32 = 65;
const TIER_BYTES: [u64; 3] = [0xff, 0xffff, 0xff_ffff];
const VARYING_MAX_BYTES: u64 = 16_000;

/// `None` if there is no such column. Two types with nothing else in common meet as text, or as its bytes.
pub(super) fn join(one: &Field, other: &Field, dialect: &Dialect) -> Option<Field> {
    let collation = match (&one.collation, &other.collation) {
        (Some(one), Some(other)) if one != other => Some(dialect.finer_collation(&[one, other])),
        (one, other) => one.clone().or(other.clone()),
    };
    let mut joined = Field { collation, is_nullable: one.is_nullable || other.is_nullable, ..one.clone() };
    joined.kind = match same_family(&one.kind, &other.kind) {
        Some(kind) if one.collation == other.collation || !kind.is_long() => kind,
        _ if is_binary(&one.kind) && has_exact_bytes(other)
            || is_binary(&other.kind) && has_exact_bytes(one) =>
        {
            joined.collation = None;
            string([one, other], None, dialect)
        }
        _ if [one, other].iter().all(|field| has_exact_text(&field.kind)) => {
            // Digits and signs need a character set that has them, and JSON one that has everything.
            if [one, other].iter().any(|field| field.collation.as_deref().is_none_or(|name| name == "binary"))
            {
                let names = Vec::from_iter(joined.collation.as_deref().into_iter().chain(["utf8mb4_bin"]));
                let is_wide = names[0].starts_with("utf8mb4_");
                joined.collation =
                    Some(if is_wide { names[0].to_owned() } else { dialect.finer_collation(&names) });
            }
            string([one, other], joined.collation.as_deref(), dialect)
        }
        _ => return None,
    };
    Some(joined)
}

/// Whether `column` holds every value of `wanted` as it is, or else warns.
pub(super) fn covers(column: &Field, wanted: &Field, dialect: &Dialect) -> bool {
    let collation = wanted.collation.clone().map(|own| column.collation.clone().unwrap_or(own));
    let wanted = Field { collation, ..wanted.clone() };
    join(column, &wanted, dialect).is_some_and(|joined| joined.kind.is_like(&column.kind))
}

fn is_binary(kind: &Type) -> bool {
    matches!(kind.family, Family::Bytes | Family::Vector)
}

fn has_exact_text(kind: &Type) -> bool {
    !is_binary(kind) && !matches!(kind.family, Family::Bit | Family::Geometry | Family::Unknown)
}

/// Text is written and read back as UTF-8, and ALTER keeps the bytes that it has.
fn has_exact_bytes(field: &Field) -> bool {
    let is_utf8 = |name: &String| name.starts_with("utf8") || name.starts_with("ascii_");
    is_binary(&field.kind) || has_exact_text(&field.kind) && field.collation.as_ref().is_none_or(is_utf8)
}

fn same_family(one: &Type, other: &Type) -> Option<Type> {
    let longest = [one.size(0).max(other.size(0))];
    let longest = &longest[..usize::from(longest[0] > 0)];
    match (one.family, other.family) {
        _ if one.is_like(other) => Some(one.clone()),
        (Family::Integer, Family::Integer) => integer(one, other).or_else(|| decimal(one, other)),
        (Family::Integer | Family::Decimal, Family::Integer | Family::Decimal) => decimal(one, other),
        (Family::Bit, Family::Integer | Family::Decimal) => {
            let name = if one.size(0) < 8 { "tinyint" } else { "bigint" };
            same_family(
                &Type { is_unsigned: one.size(0) == 64 || other.is_unsigned, ..Type::new(name, &[]) },
                other,
            )
        }
        (Family::Integer | Family::Decimal, Family::Bit) => same_family(other, one),
        (family, another) if family != another => None,
        (Family::Float, _) => Some(Type::new("double", &[])),
        (Family::Geometry, _) => Some(Type::new("geometry", &[])),
        (Family::DateTime, _) if one.name != other.name => Some(Type::new("datetime", longest)),
        (Family::Bit | Family::Time | Family::DateTime, _) => Some(Type::new(&one.name, longest)),
        (Family::Text, _) if one.name == "char" && other.name == "char" => Some(Type::new("char", longest)),
        (Family::Enum, _) => {
            let mut joined = one.clone();
            joined.labels.extend(other.labels.iter().filter(|label| !one.labels.contains(label)).cloned());
            Some(joined).filter(|joined| !super::layout::has_case_duplicates(&joined.labels))
        }
        // The order of its labels shows in a SET's text.
        (Family::Set, _) if one.labels.starts_with(&other.labels) => Some(one.clone()),
        (Family::Set, _) if other.labels.starts_with(&one.labels) => Some(other.clone()),
        _ => None,
    }
}

fn rank(integer: &Type) -> usize {
    INTEGERS.iter().position(|name| *name == integer.name).expect("it is an integer")
}

fn integer(one: &Type, other: &Type) -> Option<Type> {
    let is_unsigned = one.is_unsigned && other.is_unsigned;
    let needed = |kind: &Type| rank(kind) + usize::from(kind.is_unsigned && !is_unsigned);
    INTEGERS.get(needed(one).max(needed(other))).map(|name| Type { is_unsigned, ..Type::new(name, &[]) })
}

fn decimal(one: &Type, other: &Type) -> Option<Type> {
    let digits = |kind: &Type| match kind.family {
        Family::Integer => (INTEGER_DIGITS[rank(kind)], 0),
        _ => (kind.size(0).saturating_sub(kind.size(1)), kind.size(1)),
    };
    let (whole, scale) = (digits(one).0.max(digits(other).0), digits(one).1.max(digits(other).1));
    let is_unsigned = one.is_unsigned && other.is_unsigned;
    (whole + scale <= DECIMAL_MAX_DIGITS)
        .then(|| Type { is_unsigned, ..Type::new("decimal", &[whole + scale, scale]) })
}

/// A text in this collation, or with none a binary string.
fn string(fields: [&Field; 2], collation: Option<&str>, dialect: &Dialect) -> Type {
    let (varying, tiers) = if collation.is_some() { ("varchar", TEXTS) } else { ("varbinary", BLOBS) };
    let char_bytes = u64::from(dialect.char_bytes(collation));
    let length = |kind: &Type| match collation {
        _ if is_binary(kind) => kind.size(0),
        Some(_) => kind.text_chars(),
        None => kind.text_chars() * 4,
    };
    let bytes = |field: &Field| match tiers.iter().position(|name| *name == field.kind.name) {
        Some(tier) => {
            let growth = if field.collation.as_deref() == collation { 1 } else { char_bytes };
            TIER_BYTES.get(tier).map_or(u64::MAX, |bytes| bytes * growth)
        }
        None if field.kind.is_long() => u64::MAX,
        None => u64::from(length(&field.kind)) * char_bytes,
    };
    let most_bytes = bytes(fields[0]).max(bytes(fields[1]));
    let longest = fields.map(|field| length(&field.kind));
    let longest = longest[0].max(longest[1]);
    let is_declared = fields.iter().any(|field| {
        field.kind.name == varying && field.kind.size(0) == longest && field.collation.as_deref() == collation
    });
    if fields.iter().all(|field| !field.kind.is_long()) && (is_declared || most_bytes <= VARYING_MAX_BYTES) {
        return Type::new(varying, &[longest]);
    }
    Type::new(tiers[TIER_BYTES.iter().take_while(|bytes| **bytes < most_bytes).count()], &[])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Text has its collation after a `/`.
    fn field(text: &str) -> Field {
        let (kind, collation) =
            text.split_once('/').map_or((text, None), |(kind, name)| (kind, Some(name.into())));
        Field { name: "c".into(), kind: Type::parse(kind), collation, is_nullable: true }
    }

    #[test]
    fn two_columns_meet_in_one_that_covers_both() {
        let collations = [("latin1_bin", 1), ("utf8mb4_bin", 4), ("utf8mb4_general_ci", 4)];
        let collations = collations.map(|(name, bytes)| (name.to_owned(), bytes)).into();
        let dialect = Dialect { collations, ..Dialect::default() };
        for (one, other, wanted) in [
            ("int", "bigint", "bigint"),
            ("int unsigned", "smallint", "bigint"),
            ("bigint unsigned", "tinyint", "decimal(20,0)"),
            ("decimal(9,2)", "decimal(6,4)", "decimal(11,4)"),
            ("float", "double(9,2)", "double"),
            ("timestamp(3)", "datetime", "datetime(3)"),
            ("char(4)/latin1_bin", "varchar(2)/utf8mb4_general_ci", "varchar(4)/utf8mb4_bin"),
            ("text/latin1_bin", "text/utf8mb4_bin", "mediumtext/utf8mb4_bin"),
            ("text/utf8mb4_bin", "varchar(9)/utf8mb4_bin", "text/utf8mb4_bin"),
            ("binary(4)", "binary(6)", "varbinary(6)"),
            ("binary(16)", "char(36)/utf8mb4_bin", "varbinary(144)"),
            ("bit(1)", "tinyint", "tinyint"),
            ("float", "decimal(9,2)", "varchar(68)/utf8mb4_bin"),
            ("enum('a')/latin1_bin", "enum('a','b')/latin1_bin", "enum('a','b')/latin1_bin"),
            ("set('a','b')/latin1_bin", "set('b','a')/latin1_bin", "varchar(4)/latin1_bin"),
            ("int", "varchar(9)/utf8mb4_general_ci", "varchar(68)/utf8mb4_general_ci"),
            ("json", "text/latin1_bin", "longtext/utf8mb4_bin"),
        ] {
            let (one, other, wanted) = (field(one), field(other), field(wanted));
            for (one, other) in [(&one, &other), (&other, &one)] {
                assert_eq!(join(one, other, &dialect).as_ref(), Some(&wanted), "{one:?} {other:?}");
                assert!(covers(&wanted, one, &dialect), "{wanted:?} {one:?}");
            }
        }
        assert_eq!(join(&field("blob"), &field("text/latin1_bin"), &dialect), None);
        for (column, wanted) in
            [("float", "double"), ("time", "time(2)"), ("char(9)/latin1_bin", "varchar(9)/latin1_bin")]
        {
            assert!(!covers(&field(column), &field(wanted), &dialect), "{column}");
        }
    }
}
