//! Every type of MySQL, and the values and names that PostgreSQL does not have.

use super::tables::{assert_verified, job};
use crate::support::SERVER;

/// Each type, two values of it, the type that it gets, and how PostgreSQL prints those values.
const CASES: [[&str; 6]; 29] = [
    ["TINYINT", "-128", "127", "smallint", "-128", "127"],
    ["SMALLINT UNSIGNED", "0", "65535", "integer", "0", "65535"],
    ["MEDIUMINT", "-8388608", "1", "integer", "-8388608", "1"],
    ["INT(6) UNSIGNED ZEROFILL", "7", "4294967295", "bigint", "7", "4294967295"],
    ["BIGINT", "-9223372036854775808", "0", "bigint", "-9223372036854775808", "0"],
    ["BIGINT UNSIGNED", "0", "18446744073709551615", "numeric(20,0)", "0", "18446744073709551615"],
    [
        "DECIMAL(65,30)",
        "0",
        "-1.5",
        "numeric(65,30)",
        "0.000000000000000000000000000000",
        "-1.500000000000000000000000000000",
    ],
    ["DECIMAL(5,1) ZEROFILL", "0.5", "12", "numeric(5,1)", "0.5", "12.0"],
    ["FLOAT", "1e-45", "16777216", "real", "1e-45", "1.6777216e+07"],
    [
        "DOUBLE",
        "0.1e0 + 0.2e0",
        "-1.7976931348623157e308",
        "double precision",
        "0.30000000000000004",
        "-1.7976931348623157e+308",
    ],
    ["BIT(1)", "0", "1", "smallint", "0", "1"],
    ["BIT(64)", "1", "~0", "numeric(20,0)", "1", "18446744073709551615"],
    ["YEAR", "0", "2155", "smallint", "0", "2155"],
    ["DATE", "'0000-00-00'", "'0001-01-01'", "date", "-infinity", "0001-01-01"],
    [
        "DATETIME",
        "'0000-00-00'",
        "'9999-12-31 23:59:59'",
        "timestamp without time zone",
        "-infinity",
        "9999-12-31 23:59:59",
    ],
    [
        "DATETIME(4)",
        "'0000-00-00'",
        "'2024-02-29 00:00:00.12'",
        "timestamp without time zone",
        "-infinity",
        "2024-02-29 00:00:00.12",
    ],
    [
        "TIMESTAMP(6) NULL",
        "0",
        "'2038-01-19 03:14:07.999999'",
        "timestamp with time zone",
        "-infinity",
        "2038-01-19 03:14:07.999999+00",
    ],
    ["TIME(2)", "'-00:00:00.5'", "'838:59:59'", "interval", "-00:00:00.5", "838:59:59"],
    ["CHAR(4)", "''", "'é '", "text", "", "é"],
    ["VARCHAR(9)", r"'\\N\t\r'", r"'\\.'", "text", "\\N\t\r", "\\."],
    ["TEXT", r"'a\0b'", "'\u{fdd0}\u{fdd1}😀'", "text", "a\u{fdd0}b", "\u{fdd1}\u{fdd0}\u{fdd1}\u{fdd1}😀"],
    ["VARCHAR(9) CHARSET latin1", "'ÿ'", "'{\"},'", "text", "ÿ", "{\"},"],
    ["ENUM('a','it''s')", "'a'", "2", "text", "a", "it's"],
    ["SET('a','b')", "''", "'b,a'", "text", "", "a,b"],
    ["JSON", r#"'{"a": "\\u0000"}'"#, "'[1.0, null]'", "json", r#"{"a": "\u0000"}"#, "[1.0, null]"],
    ["BINARY(2)", "''", "x'5c0a'", "bytea", r"\x0000", r"\x5c0a"],
    ["BLOB", "''", "x'ff00'", "bytea", r"\x", r"\xff00"],
    ["LONGTEXT", "'NULL'", "'\"'", "text", "NULL", "\""],
    [
        "POINT",
        "POINT(0, 0)",
        "POINT(0, 2)",
        "bytea",
        r"\x00000000010100000000000000000000000000000000000000",
        r"\x00000000010100000000000000000000000000000000000040",
    ],
];

#[test]
fn every_type_is_copied_streamed_deleted_and_read_back() {
    let (job, run) = job("types");
    let list = |part: &dyn Fn(usize, &[&str; 6]) -> String| {
        Vec::from_iter(CASES.iter().enumerate().map(|(at, case)| part(at, case))).join(",")
    };
    let columns = list(&|at, case| format!("c{at} {}", case[0]));
    let [first, second] = [1, 2].map(|which| list(&|_, case| case[which].to_owned()));
    run(&format!(
        "CREATE TABLE keyed (id INT PRIMARY KEY, {columns}); CREATE TABLE bag (id INT, {columns}); \
         INSERT INTO keyed VALUES (1, {first}), (4, {second}); INSERT INTO keyed (id) VALUES (3); INSERT INTO bag SELECT * FROM keyed"
    ));
    assert_verified(&job);
    run(
        "UPDATE keyed SET id = 2 WHERE id = 4; DELETE FROM bag; INSERT INTO bag SELECT * FROM keyed; INSERT INTO bag SELECT * FROM keyed",
    );
    assert_verified(&job);
    run("DELETE FROM bag ORDER BY id LIMIT 5");
    assert_verified(&job);
    assert_eq!(SERVER.run("SELECT id, num_nonnulls(c0, c24) FROM types.bag"), "3|0");

    let is_mariadb = plimsoll_tests::Server::shared().is_mariadb;
    for (at, [source, _, _, kind, first, second]) in CASES.into_iter().enumerate() {
        let sql = format!(
            "SET extra_float_digits = 1; SET IntervalStyle = postgres; SET bytea_output = hex; \
             SELECT format_type(atttypid, atttypmod), string_agg(c{at}::text, '|' ORDER BY id), '.' FROM types.keyed, pg_attribute \
             WHERE attrelid = keyed.tableoid AND attname = 'c{at}' GROUP BY 1"
        );
        let kind = if is_mariadb && source == "JSON" { "text" } else { kind };
        assert_eq!(SERVER.run(&sql), format!("{kind}|{first}|{second}|."), "{source}");
    }
}

#[test]
fn a_date_that_no_calendar_has_is_rejected_by_its_key() {
    let (job, run) = job("dates");
    run(
        "CREATE TABLE t (id INT PRIMARY KEY, day DATE); INSERT INTO t VALUES (1, '2024-01-01'), (2, '2024-00-15')",
    );
    job.sync().fails(1, &["PostgreSQL rejects the row of dates.t with the key [2]", "2024-00-15", "park"]);
    job.run("park", &["dates.t"]).ok();
    job.sync().ok();
    run("UPDATE t SET day = '2024-01-15' WHERE id = 2");
    job.run("resync", &["dates.t"]).ok();
    assert_verified(&job);
    assert_eq!(SERVER.run("SELECT day FROM dates.t ORDER BY id"), "2024-01-01\n2024-01-15");
}

#[test]
fn names_stay_text_and_apart() {
    let (job, run) = job("names");
    let long = "é".repeat(40);
    run(&format!(
        "CREATE TABLE `a\"; DROP.'$1` (`Key, line 1` VARCHAR(9) PRIMARY KEY, xmin INT, `{long}1` INT, `{long}2` INT); \
         INSERT INTO `a\"; DROP.'$1` VALUES ('a', 1, 2, 3), ('b', 4, 5, 6); CREATE TABLE `{}1` (n INT); CREATE TABLE `{0}2` (n INT)",
        "t".repeat(63)
    ));
    assert_verified(&job);
    run(
        r#"DELETE FROM `a"; DROP.'$1` WHERE xmin = 4; ALTER TABLE `a"; DROP.'$1` ADD `'` VARCHAR(9) DEFAULT '\\''; --'"#,
    );
    assert_verified(&job);
    assert_eq!(SERVER.run(r#"SELECT xmin_, * FROM names."a""; DROP.'$1""#), r"1|a|1|2|3|\'; --");
}
