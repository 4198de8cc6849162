//! Binary JSON, which only MySQL has.

use plimsoll_tests::round_trip::{database, fill, round_trip};
use rand::prelude::*;

fn assert_documents(name: &str, documents: Vec<String>) {
    let mut connection = database(name);
    fill(&mut connection, "t", &[("JSON".to_owned(), documents)]);
    round_trip(&mut connection, name);
}

#[test]
fn json_doubles_of_every_size() {
    let mut random = SmallRng::seed_from_u64(3);
    let mut doubles = vec![0.0, -0.0, f64::MAX, f64::MIN_POSITIVE, 5e-324, 1e23, 9007199254740993.0];
    doubles.extend((0..20_000).map(|_| f64::from_bits(random.random())).filter(|double| double.is_finite()));
    doubles.extend((-1074..1024).map(|power| 2f64.powf(power.into())));
    // The choice of an exponent depends on both the size and the number of digits.
    for exponent in -40..40 {
        for digits in 0..17 {
            for sign in [1.0, -1.0] {
                let mantissa: f64 = sign * random.random_range(1.0..10.0);
                doubles.push(format!("{mantissa:.digits$}e{exponent}").parse().unwrap());
            }
        }
    }
    let array = |doubles: &[f64]| {
        format!(
            "JSON_ARRAY({})",
            doubles.iter().map(|double| format!("{double:e}")).collect::<Vec<_>>().join(",")
        )
    };
    assert_documents("doubles", doubles.chunks(10).map(array).collect());
}

#[test]
fn json_scalars_of_every_type() {
    let scalars = "NULL|TRUE|FALSE|0|-1|32767|32768|-32769|65535|65536|2147483648|-2147483649|4294967296|\
        -9223372036854775808|18446744073709551615|CAST(7 AS UNSIGNED)|CAST(70000 AS UNSIGNED)|0.0|-0.050|1.|\
        CAST(-12.5 AS DECIMAL(12,4))|CAST(0 AS DECIMAL(65,30))|CAST(5 AS DECIMAL(30,0))|CAST(-0.5 AS DECIMAL(1,1))|\
        -0.001 * 0|ROUND(-0.001, 1)|1 / 3|1 / 3 / 3 / 3 / 3 / 3 / 3 / 3 / 3 / 3|99999999999999999999999999999999999.5|\
        DATE'2020-02-29'|DATE'0000-00-00'|DATE'0042-02-31'|TIMESTAMP'2020-02-29 01:02:03'|FROM_UNIXTIME(1.5)|\
        TIME'-30:00:00.5'|TIME'838:59:59'|TIME'-00:00:00.000001'|/*!80022 CAST( */ 2020 /*!80022 AS YEAR) */|/*!80017 CAST( */ 1.1 /*!80017 AS FLOAT) */|\
        x''|x'00FF'|b'101'|REPEAT(x'ab', 56)|REPEAT(x'ab', 57)|REPEAT(x'ab', 58)|REPEAT(x'ab', 114)|\
        REPEAT(x'ab', 115)|REPEAT(x'ab', 70000)|CAST('a' AS BINARY(3))|POINT(1, 2)|''|'é中😀\u{2028}\u{7f}/'|\
        REPEAT('x', 127)|REPEAT('x', 128)|REPEAT('x', 16384)|JSON_ARRAY()|JSON_OBJECT()";
    let ascii = hex::encode(Vec::from_iter(0..128_u8));
    let escapes = format!("_utf8mb4 x'{ascii}'");
    let mut documents = vec![format!("JSON_OBJECT({escapes}, 1, '', 2, 'b', 3, 'é', 4, 'aa', 5)")];
    for scalar in scalars.split('|').chain([&*escapes]) {
        // A container over 64 KiB has wider offsets, and holds more kinds of number inline.
        documents.extend([
            format!("JSON_EXTRACT(JSON_ARRAY({scalar}), '$[0]')"),
            format!("JSON_OBJECT('k', {scalar}, 'l', JSON_ARRAY({scalar}))"),
            format!("JSON_OBJECT('k', {scalar}, 'l', JSON_ARRAY({scalar}, REPEAT('x', 66000)))"),
        ]);
    }
    documents.push(format!("'{}{}'", "[".repeat(100), "]".repeat(100)));
    documents.push(format!("'[{}0]'", "false,-1,".repeat(40_000)));
    assert_documents("scalars", documents);
}

#[test]
fn json_made_from_columns_or_edited_in_place() {
    let mut connection = database("edited");
    connection.run(
        r#"CREATE TABLE t (id INT PRIMARY KEY, j JSON NOT NULL, b BIT(9), y YEAR, ts TIMESTAMP(3), bl BLOB,
             bi BINARY(2), vb VARBINARY(2), e ENUM('a'), d DECIMAL(9,2) ZEROFILL);
           INSERT INTO t VALUES (1, '1', 257, 2020, '2020-01-01 00:00:00.5', 'a', 'b', 'c', 'a', 1.5);
           UPDATE t SET j = JSON_ARRAY(b, y, ts, bl, bi, vb, e, d);
           INSERT INTO t (id) VALUES (2);
           INSERT INTO t (id, j) VALUES (3, '{"a": "a rather long value", "bb": "drop me", "ccc": [1, "two", 70000]}');
           UPDATE t SET j = JSON_SET(j, '$.a', 's', '$.ccc[1]', 7) WHERE id = 3;
           UPDATE t SET j = JSON_REMOVE(j, '$.bb') WHERE id = 3"#,
    );
    let log = round_trip(&mut connection, "edited");
    assert_eq!(log.tables["edited.t"]["[1000003]"]["j"], r#"{"a": "s", "ccc": [1, 7, 70000]}"#);
}
