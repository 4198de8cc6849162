//! The changelog's exact text, which users' scripts rely on.

use plimsoll_tests::round_trip::database;
use plimsoll_tests::{Job, Server};

#[test]
fn whole_lines() {
    // Positions are exact only where no other test writes. Its settings would each change a careless SELECT.
    let flags = [
        "--default-time-zone=+05:45",
        "--sql-mode=PAD_CHAR_TO_FULL_LENGTH,ANSI_QUOTES",
        "--skip-performance-schema",
    ];
    let server = Server::start(&flags);
    let mut connection = server.connect();
    let mut end_after = |sql: &str| {
        connection.run(sql);
        let logs = connection.query::<mysql_async::Row>("SHOW BINARY LOGS").pop().unwrap();
        format!("{}:{}", logs.get::<String, _>(0).unwrap(), logs.get::<u64, _>(1).unwrap())
    };
    let copied = end_after(
        "CREATE DATABASE shop; CREATE TABLE shop.t (k CHAR(3) PRIMARY KEY, at TIMESTAMP(2) NULL); \
         SET time_zone = '-08:00'; INSERT INTO shop.t VALUES ('a', '2024-11-03 01:30:00.25')",
    );
    let job = Job::jsonl(&server.url(), "shop", 3);
    job.sync().ok();
    let batch = job.changelog().batch;
    let updated = end_after("SET timestamp = 1767323045; UPDATE shop.t SET at = NULL");
    job.sync().ok();

    let row = r#"{"k":"a","at":"2024-11-03 09:30:00.25"}"#;
    let wanted = [
        r#"{"op":"schema","table":"shop.t","key":["k"],"columns":[{"name":"k","type":"char(3)"},{"name":"at","type":"timestamp(2)"}]}"#.to_owned(),
        format!(r#"{{"op":"read","table":"shop.t","after":{row}}}"#),
        format!(r#"{{"op":"update","table":"shop.t","before":{row},"after":{{"k":"a","at":null}},"position":"{updated}","time":"2026-01-02T03:04:05Z"}}"#),
    ];
    let output = String::from_utf8(job.output()).unwrap();
    let (commits, others): (Vec<_>, Vec<_>) =
        output.lines().partition(|line| line.starts_with(r#"{"op":"commit""#));
    assert_eq!(others, wanted);
    for (batch, position) in [(batch, copied), (batch + 1, updated)] {
        // A commit line goes on with fields by which the sink recognises its file.
        let start = format!(r#"{{"op":"commit","batch":{batch},"position":"{position}""#);
        assert!(commits[batch as usize - 1].starts_with(&start), "{start} in {output}");
    }
}

#[test]
fn each_type() {
    let cases = [
        ("TINYINT(1)", "-128", "-128"),
        ("MEDIUMINT", "-1", "-1"),
        ("INT(6) ZEROFILL", "42", "42"),
        ("BIGINT", "-9223372036854775808", "-9223372036854775808"),
        ("BIGINT UNSIGNED", "18446744073709551615", "18446744073709551615"),
        ("YEAR", "0", "0"),
        ("BIT(64)", "0x8000000000000001", "9223372036854775809"),
        ("FLOAT", "1.2345678", "1.2345678"),
        ("DOUBLE", "0.1e0 + 0.2e0", "0.30000000000000004"),
        ("DECIMAL(9,4)", "-0.05", r#""-0.0500""#),
        ("DECIMAL(9,2) ZEROFILL", "0.5", r#""0.50""#),
        ("DATE", "'0042-02-31'", r#""0042-02-31""#),
        ("DATETIME(6)", "0", r#""0000-00-00 00:00:00.000000""#),
        ("TIMESTAMP(3)", "0", r#""0000-00-00 00:00:00.000""#),
        ("TIME(1)", "'-00:00:01.1'", r#""-00:00:01.1""#),
        ("TIME", "'838:59:59'", r#""838:59:59""#),
        ("CHAR(9) CHARSET utf16", "'a😀  '", r#""a😀""#),
        ("VARCHAR(9) CHARSET latin1", "'€ÿœ '", r#""€ÿœ ""#),
        ("TEXT CHARSET gbk", r#"'数据"\n'"#, r#""数据\"\n""#),
        ("ENUM('x,y','o''k')", "2", r#""o'k""#),
        ("SET('a','b','c')", "5", r#""a,c""#),
        ("JSON", r#"'{"a": [1, null]}'"#, r#""{\"a\": [1, null]}""#),
        ("JSON", "'null'", r#""null""#),
        ("JSON", "NULL", "null"),
        ("BINARY(4)", "x'AB'", r#""qwAAAA==""#),
        ("BLOB", "x'00FF'", r#""AP8=""#),
        ("POINT", "POINT(1, 2)", r#""AAAAAAEBAAAAAAAAAAAA8D8AAAAAAAAAQA==""#),
    ];
    let mut columns = String::new();
    let mut values = String::new();
    let mut wanted = String::new();
    for (index, (kind, value, json)) in cases.iter().enumerate() {
        columns += &format!(", c{index} {kind} NULL");
        values += &format!(", {value}");
        wanted += &format!(r#","c{index}":{json}"#);
    }
    let mut connection = database("spelled");
    connection
        .run(&format!("CREATE TABLE t (id INT PRIMARY KEY{columns}); INSERT INTO t VALUES (1{values})"));
    let job = Job::jsonl(&Server::shared().url(), "spelled", 3);
    job.sync().ok();
    connection.run(&format!("INSERT INTO t VALUES (2{values})"));
    job.sync().ok();
    let output = String::from_utf8(job.output()).unwrap();
    for (op, id) in [("read", 1), ("insert", 2)] {
        let start = format!(r#"{{"op":"{op}","table":"spelled.t","after":{{"id":{id}{wanted}}}"#);
        assert!(output.contains(&start), "{start} in {output}");
    }
}
