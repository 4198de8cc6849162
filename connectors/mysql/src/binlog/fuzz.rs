//! Runs the row decoder and the JSON printer on arbitrary bytes, with no server, for the fuzzer and the
//! benchmarks. Each panics on a wrong result.

use std::sync::Arc;

use plimsoll_engine::Row;
use serde::de::IgnoredAny;

use super::rows::RawRows;
use super::table_map::{Encoding, TableMap, TableMaps};
use super::{decode, inflate, json_diff, kind};
use crate::format::json;
use crate::selection::Selection;
use crate::types::Layout;

/// A text column has its character set after its type.
const COLUMNS: [(&str, Encoding); 32] = [
    ("mediumint", Encoding::Int(3)),
    ("bigint unsigned", Encoding::Int(8)),
    ("year", Encoding::Year),
    ("bit(3)", Encoding::Bit(3)),
    ("bit(64)", Encoding::Bit(64)),
    ("float", Encoding::Float),
    ("double", Encoding::Double),
    ("decimal(12,10)", Encoding::Decimal { precision: 12, scale: 10 }),
    ("decimal(65,0)", Encoding::Decimal { precision: 65, scale: 0 }),
    ("date", Encoding::Date),
    ("time", Encoding::Time(0)),
    ("time(1)", Encoding::Time(1)),
    ("time(4)", Encoding::Time(4)),
    ("time(6)", Encoding::Time(6)),
    ("datetime", Encoding::DateTime(0)),
    ("datetime(3)", Encoding::DateTime(3)),
    ("timestamp", Encoding::Timestamp(0)),
    ("timestamp(5)", Encoding::Timestamp(5)),
    ("binary(2)", Encoding::Fixed(2)),
    ("tinyblob", Encoding::Blob(1)),
    ("longblob", Encoding::Blob(4)),
    ("char(2)/utf8mb4", Encoding::Fixed(8)),
    ("varchar(99)/utf16", Encoding::Varying(396)),
    ("tinytext/utf32", Encoding::Blob(1)),
    ("enum('a','?')", Encoding::Enum(1)),
    ("set('','b')", Encoding::Set(1)),
    ("json", Encoding::Json(4)),
    ("json", Encoding::Json(4)),
    ("point", Encoding::Geometry(4)),
    ("uuid", Encoding::Fixed(16)),
    ("inet4", Encoding::Fixed(4)),
    ("inet6", Encoding::Fixed(16)),
];

const KINDS: [u8; 8] = [
    kind::WRITE_ROWS,
    kind::UPDATE_ROWS,
    kind::DELETE_ROWS,
    kind::PARTIAL_UPDATE_ROWS,
    kind::WRITE_ROWS_V1,
    kind::UPDATE_ROWS_V1,
    kind::MARIADB_COMPRESSED_ROWS_FIRST,
    kind::MARIADB_COMPRESSED_ROWS_LAST,
];

/// Takes a byte that chooses the event's type, the number of columns and whether a sound header is put first; three
/// that choose the columns; and the event. That is also read as a table map. Returns how many rows it held.
pub fn rows(input: &[u8]) -> usize {
    let Some(([choices, picks @ ..], event)) = input.split_first_chunk::<4>() else { return 0 };
    let selection = Selection::new(&["*.*".to_owned()], &[]).expect("the pattern is sound");
    drop(TableMaps::new(false).take(event, &selection));

    let picks = &picks[..1 + usize::from(choices >> 4) % 3];
    let (sql_types, encodings): (Vec<_>, Vec<_>) =
        picks.iter().map(|&pick| COLUMNS[usize::from(pick) % COLUMNS.len()]).unzip();
    let layout = Layout::of(&sql_types);
    let kind = KINDS[usize::from(choices & 7)];
    let mut body = Vec::new();
    if choices & 8 == 0 {
        let is_old =
            [kind::WRITE_ROWS_V1, kind::UPDATE_ROWS_V1, kind::MARIADB_COMPRESSED_ROWS_FIRST].contains(&kind);
        body.extend([0; 8].iter().chain(if is_old { &[][..] } else { &[2, 0] }));
        body.extend([encodings.len() as u8, 0xff]);
        body.extend((super::rows::images(kind) == 2).then_some(0xff));
    }
    body.extend(event);
    let (kind, body) = inflate::rows(kind, &body).unwrap_or((kind, body));
    let name = Arc::new(layout.table.name.clone());
    let map = Arc::new(TableMap { name, columns: Some(encodings), may_end_in_row_id: false });
    let Ok(changes) = decode(&layout, &RawRows { map, kind, body: body.into(), maybe_stale: None }) else {
        return 0;
    };
    for image in changes.iter().flat_map(|record| [record.before, record.after]).flatten() {
        let width = Row::from_bytes(image.as_bytes()).map(|row| row.values().count());
        assert_eq!(width, Some(sql_types.len()), "a decoded row is whole");
    }
    changes.iter().count()
}

/// Decodes one event of inserts each time that it is called. The columns have these types, and this table map.
#[cfg(feature = "fuzz")]
pub fn decoder(
    sql_types: &[&str],
    map: &[u8],
    inserts: Vec<u8>,
) -> impl Fn() -> plimsoll_engine::source::Changes + use<> {
    let mut maps = TableMaps::new(false);
    let layout = Layout::of(sql_types);
    let selection = Selection::new(&["*.*".to_owned()], &[]).expect("the pattern is sound");
    maps.take(map, &selection).expect("the table map is sound");
    let map =
        maps.find(&inserts).ok().and_then(|mapped| mapped.map.clone()).expect("the event is of that table");
    let rows = RawRows { map, kind: kind::WRITE_ROWS, body: inserts.into(), maybe_stale: None };
    move || decode(&layout, &rows).expect("the event is sound")
}

/// Takes a byte that counts the bytes of a partial update, a binary document, and that update. Returns whether the
/// result was printed.
pub fn document(input: &[u8]) -> bool {
    let Some((&count, rest)) = input.split_first() else { return false };
    let (old, steps) = rest.split_at(rest.len().saturating_sub(count.into()));
    let mut text = Vec::new();
    let printed =
        json_diff::apply(old, steps).and_then(|new| json::write(&new, old.len() % 2 == 0, &mut text));
    if printed.is_ok() {
        let parsed = serde_json::from_slice::<IgnoredAny>(&text);
        assert!(parsed.is_ok(), "{} is not JSON", String::from_utf8_lossy(&text));
    }
    printed.is_ok()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn sound_input_reaches_the_decoder_and_the_printer() {
        assert_eq!(rows(b"\0\0\0\0\0\x01\x02\x03\x01"), 2);
        assert!(document(b"\0\x04\x01"));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::with_cases(10_000)
        })]

        #[test]
        fn any_bytes_give_whole_rows_or_an_error(
            head in any::<[u8; 4]>(),
            bytes in vec(prop_oneof![Just(0), 0..4u8, any::<u8>()], 0..24),
        ) {
            rows(&[&head[..], &bytes].concat());
        }

        #[test]
        fn any_bytes_give_json_or_an_error(
            steps in prop_oneof![Just(0), 0..12u8],
            bytes in vec(prop_oneof![0..16u8, any::<u8>()], 0..40),
        ) {
            document(&[&[steps], &bytes[..]].concat());
        }
    }
}
