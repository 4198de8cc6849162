//! Edge and random values of every type read the same from the copy, the binlog and the server.

use plimsoll_tests::round_trip::{database, fill, round_trip};
use rand::prelude::*;

type Column = (String, Vec<String>);

/// `edges` has `|` between its values.
fn column(kind: impl Into<String>, edges: &str, mut value: impl FnMut(&mut SmallRng) -> String) -> Column {
    let mut random = SmallRng::seed_from_u64(1);
    let values = edges.split('|').map(String::from).chain(std::iter::repeat_with(|| value(&mut random)));
    (kind.into(), values.take(150).collect())
}

fn assert_exact(name: &str, columns: &[Column]) {
    let mut connection = database(name);
    for (index, columns) in columns.chunks(40).enumerate() {
        fill(&mut connection, &format!("t{index}"), columns);
    }
    round_trip(&mut connection, name);
}

/// Many are zeros, since padding and trimming go wrong on those.
fn digits(random: &mut SmallRng, max: usize) -> String {
    let count = random.random_range(0..=max);
    (0..count).map(|_| char::from(*b"0000001234567899".choose(random).unwrap())).collect()
}

#[test]
fn integers() {
    let mut columns =
        vec![column("YEAR", "0|1901|2155", |random| random.random_range(1901..2156).to_string())];
    for (kind, bits) in [("TINYINT", 8), ("SMALLINT", 16), ("MEDIUMINT", 24), ("INT", 32), ("BIGINT", 64)] {
        // The server clamps these to the type's own ends.
        let edges = "0|1|-1|-99999999999999999999|99999999999999999999";
        columns.push(column(kind, edges, |random| (random.random::<i64>() >> (64 - bits)).to_string()));
        for sign in ["UNSIGNED", "ZEROFILL"] {
            let value = |random: &mut SmallRng| (random.random::<u64>() >> (64 - bits)).to_string();
            columns.push(column(format!("{kind} {sign}"), edges, value));
        }
    }
    for bits in 1..=64 {
        let edges = format!("0|1|{}", u64::MAX >> (64 - bits));
        let value = |random: &mut SmallRng| (random.random::<u64>() >> (64 - bits)).to_string();
        columns.push(column(format!("BIT({bits})"), &edges, value));
    }
    assert_exact("whole_numbers", &columns);
}

#[test]
fn fractions() {
    let edges = "0|-0e0|1e-45|5e-324|-1e-320|16777217|0.1|1e23|3.4028234e38|-1.7976931348623157e308";
    let mut columns = Vec::new();
    for kind in ["FLOAT", "FLOAT ZEROFILL", "FLOAT(12,3)", "DOUBLE", "DOUBLE UNSIGNED", "DOUBLE(30,9)"] {
        for max in [8, 38, 307] {
            columns.push(column(kind, edges, |random| {
                format!("{}e{}", random.random_range(-9.0..9.0), random.random_range(-max..=max))
            }));
        }
    }
    let shapes = (0..=19).flat_map(|whole| [(whole, 19 - whole), (whole, 1), (whole + 1, 0)]);
    for (whole, scale) in shapes.chain([(65, 0), (35, 30), (0, 30), (9, 9), (27, 27)]) {
        let fill = if whole % 7 == 3 && scale < 2 { "ZEROFILL" } else { "" };
        let kind = format!("DECIMAL({}, {scale}) {fill}", whole + scale);
        columns.push(column(kind, "0|'-0.0'|1e70|-1e70|'-1e-40'", |random| {
            format!(
                "'{}0{}.{}0'",
                ["", "-"].choose(random).unwrap(),
                digits(random, whole),
                digits(random, scale)
            )
        }));
    }
    assert_exact("fractions", &columns);
}

#[test]
fn dates_and_times() {
    let clock = |random: &mut SmallRng, hours: u32| {
        let [hour, minute, second] = [hours, 60, 60].map(|limit| random.random_range(0..limit));
        format!("{hour:02}:{minute:02}:{second:02}.{}0", digits(random, 6))
    };
    let date = |random: &mut SmallRng| {
        let [year, month, day] = [10000, 13, 32].map(|limit| random.random_range(0..limit));
        format!("{year:04}-{month:02}-{day:02}")
    };
    let dates = "0|'0000-01-01'|'2021-00-09'|'0042-02-31'|'1582-10-10 00:00:00.000001'|'9999-12-31 23:59:59'|\
        '0000-00-00 01:02:03'|'0000-00-00 00:00:00.5'";
    let mut columns = vec![column("DATE", dates, |random| format!("'{}'", date(random)))];
    for digits in 0..=6 {
        let times = "0|'838:59:59'|'-838:59:59'|'-838:59:58.999999'|'838:59:59.999999'|'-00:00:00.000001'|\
            '-00:00:00.0001'|'-00:00:00.07'|'-00:00:00.1'|'-00:00:01.1'|'-256:00:00.5'|'24:00:00'";
        let instants =
            "0|'1970-01-01 00:00:01'|'1970-01-01 00:00:00.5'|'2038-01-19 03:14:07'|'2000-02-29 23:59:59.9'";
        columns.extend([
            column(format!("TIME({digits})"), times, |random| {
                format!("'{}{}'", ["", "-"].choose(random).unwrap(), clock(random, 839))
            }),
            column(format!("DATETIME({digits})"), dates, |random| {
                format!("'{} {}'", date(random), clock(random, 24))
            }),
            column(format!("TIMESTAMP({digits})"), instants, |random| {
                format!(
                    "FROM_UNIXTIME({}.{:06})",
                    random.random_range(1..i32::MAX),
                    random.random_range(0..1_000_000)
                )
            }),
        ]);
    }
    assert_exact("times", &columns);
}

#[test]
fn strings() {
    let mut columns = Vec::new();
    // A length takes a second byte from 256 bytes on, and CHAR hides two more bits of it in its type.
    let texts = "CHAR(0)|CHAR(1)|CHAR(63)|CHAR(64)|CHAR(128)|CHAR(255)|CHAR(255) CHARSET latin1|CHAR(86) CHARSET utf8mb3|\
        CHAR(9) CHARSET utf32|CHAR(9) CHARSET ucs2|CHAR(9) CHARSET utf16le|VARCHAR(0)|VARCHAR(63)|VARCHAR(64)|\
        VARCHAR(255) CHARSET latin1|VARCHAR(256) CHARSET latin1|TINYTEXT|TEXT|MEDIUMTEXT|LONGTEXT";
    for kind in texts.split('|') {
        columns.push(column(kind, "''|' '|' a '|'a\\0'|'a\\t '|'†'|REPEAT('😀', 255)", |random| {
            let pieces = ["a", " ", "\\0", "\\n", "\\\\", "\"", "é", "中", "😀", "\u{2020}", "\u{7f}"];
            format!(
                "'{}'",
                (0..random.random_range(0..12)).map(|_| *pieces.choose(random).unwrap()).collect::<String>()
            )
        }));
    }
    let bytes = "BINARY(0)|BINARY(1)|BINARY(16)|BINARY(255)|VARBINARY(255)|VARBINARY(256)|TINYBLOB|BLOB|MEDIUMBLOB|LONGBLOB";
    for kind in bytes.split('|') {
        columns.push(column(kind, "''|x'00'|x'20'|x'2000'|x'0020'|REPEAT(x'ff', 70000)", |random| {
            let pieces = ["00", "00", "20", "ff", "80", "61"];
            format!(
                "x'{}'",
                (0..random.random_range(0..20)).map(|_| *pieces.choose(random).unwrap()).collect::<String>()
            )
        }));
    }
    assert_exact("strings", &columns);
}

#[test]
fn geometry() {
    let shapes = [
        ("POINT", "(1 2)"),
        ("LINESTRING", "(0 0, 1.5 -2)"),
        ("POLYGON", "((0 0, 1 0, 1 1, 0 0))"),
        ("MULTIPOINT", "(0 0, 1 1)"),
        ("MULTILINESTRING", "((0 0, 1 1), (2 2, 3 3))"),
        ("MULTIPOLYGON", "(((0 0, 1 0, 1 1, 0 0)))"),
        ("GEOMETRYCOLLECTION", "(POINT(0 0), LINESTRING(0 0, 1 1))"),
    ];
    let mut columns = Vec::new();
    for (kind, text) in shapes {
        let values = [0, 4326].map(|system| format!("ST_GeomFromText('{kind}{text}', {system})"));
        columns.extend([kind, "GEOMETRY"].map(|kind| (kind.to_owned(), values.to_vec())));
    }
    columns.push(("VARCHAR(9) CHARSET latin1".to_owned(), vec!["'é'".to_owned()]));
    assert_exact("shapes", &columns);
}
