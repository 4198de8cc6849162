//! Every type of key sorts as its index does, and its ranges hold each row once.

use plimsoll_engine::source::{KeyRange, ReadTables};
use plimsoll_tests::key_order::{Port, key_tables};
use plimsoll_tests::round_trip::database;
use plimsoll_tests::{Job, Server};

/// Each case is a type, how the index names the column, and values with `|` between them.
fn assert_exact(name: &str, cases: &[(&str, &str, &str)]) {
    let mut connection = database(name);
    for (index, (kind, part, values)) in cases.iter().enumerate() {
        let values: Vec<_> = values.split('|').map(String::from).collect();
        key_tables(&mut connection, &format!("t{index}"), kind, part, &values);
    }
    Port::open(name).assert_exact(&mut connection);
}

#[test]
fn numbers() {
    let whole = "-9223372036854775808|-9223372036854775807|-129|-1|0|1|2|3|128|256|9007199254740992|\
        9007199254740993|9223372036854775807|9223372036854775808|18446744073709551614|18446744073709551615";
    let real = "-1e38|-1.1|-1e-40|-0e0|1e-45|0.1|0.3|1.1|1.2345678|16777216|16777218|3.4028234e38";
    let doubles =
        "-1.7976931348623157e308|-5e-324|0|5e-324|0.3e0|0.30000000000000004e0|1e23|1.7976931348623157e308";
    let fixed =
        "-1e30|-100|-99.99|-9|-0.01|0|0.01|0.1|9|10|50000000000000000000000.01|50000000000000000000000.02";
    let integers = ["TINYINT", "SMALLINT UNSIGNED", "MEDIUMINT", "INT ZEROFILL", "BIGINT", "BIGINT UNSIGNED"];
    let mut cases: Vec<_> = integers.map(|kind| (kind, "k", whole)).into();
    cases.extend([
        ("BIT(1)", "k", "0|1"),
        ("BIT(10)", "k", "0|1|48|49|255|256|1023"),
        ("BIT(64)", "k", whole),
        ("YEAR", "k", "0|1901|1970|1999|2000|2001|2069|2155"),
        ("FLOAT", "k", real),
        ("FLOAT(9,3)", "k", real),
        ("DOUBLE", "k", doubles),
        ("DOUBLE(20,4)", "k", real),
        ("DECIMAL(30,2)", "k", fixed),
        ("DECIMAL(2,2)", "k", fixed),
        ("DECIMAL(65,0) ZEROFILL", "k", fixed),
    ]);
    assert_exact("number_keys", &cases);
}

#[test]
fn dates_and_times() {
    let dates = "'0000-00-00'|'0000-00-01'|'0000-01-01'|'0042-02-31'|'0999-12-31'|'2021-00-00'|'2021-00-09'|\
        '2021-02-00'|'2021-02-28 23:59:59.999'|'2021-02-30'|'2021-02-31 01:00:00'|'2021-03-01'|'9999-12-31 23:59:59'";
    let instants =
        "0|'1970-01-01 00:00:01'|'2024-11-03 01:30:00.25'|'2024-11-03 01:30:00.251'|'2038-01-19 03:14:07'";
    let times = "'-838:59:59'|'-100:00:00'|'-99:59:59'|'-00:00:01.1'|'-00:00:01'|'-00:00:00.07'|0|\
        '00:00:00.01'|'09:00:00'|'24:00:00'|'99:59:59'|'100:00:00'|'838:59:59'";
    let cases = [
        ("DATE", "k", dates),
        ("DATETIME", "k", dates),
        ("DATETIME(3)", "k", dates),
        ("TIMESTAMP", "k", instants),
        ("TIMESTAMP(6)", "k", instants),
        ("TIME", "k", times),
        ("TIME(2)", "k", times),
        ("TIME(6)", "k", times),
    ];
    assert_exact("time_keys", &cases);
}

#[test]
fn labels() {
    let members: Vec<_> = (0..64).rev().map(|member| format!("'m{member}'")).collect();
    let wide = format!("SET({})", members.join(","));
    let cases = [
        ("ENUM('zulu','mike','alpha','é')", "k", "'none'|1|2|3|4"),
        ("ENUM('3','0','1','2')", "k", "'none'|1|2|3|4"),
        ("ENUM('b','','a')", "k", "1|2|3"),
        ("SET('z','2','1')", "k", "0|1|2|3|4|5|6|7"),
        (&wide, "k", "''|'m63'|'m1'|'m1,m63'|'m0'|'m0,m63'|'m0,m1'"),
    ];
    assert_exact("label_keys", &cases);
}

const TEXTS: &str = "''|'\\0'|'\\t'|'a'|'a '|'a\\t'|'a\\0'|'a  b'|'a b'|'ab\\t'|'ac '|'B'|'é'|'ßa'|'ssb'|'ssz'|'st'|\
    'sr'|'æb'|'aez'|'cha'|'acha'|'ad'|'_'|'\\''|'\\\\'|'%'|'😀'|'😀😁a'|'中'";
const BYTES: &str = "''|x'00'|x'0000'|x'0001'|x'00ff'|x'01'|x'20'|x'61'|x'6100'|x'610000'|x'6120'|x'616263'|\
    x'616264'|x'6163'|x'ff'|x'ff00'|x'ffffff'";

#[test]
fn strings() {
    let cases = [
        ("BINARY(3)", "k", BYTES),
        ("VARBINARY(3)", "k", BYTES),
        ("CHAR(5)", "k", TEXTS),
        ("VARCHAR(5)", "k", TEXTS),
        ("VARCHAR(700)", "k", TEXTS),
        ("CHAR(5) CHARSET latin1", "k", TEXTS),
        ("CHAR(5) CHARSET utf16", "k", TEXTS),
    ];
    assert_exact("string_keys", &cases);
}

/// Where a letter expands, the order of prefixes is not that of the whole values.
#[test]
fn prefixes() {
    let cases = [
        ("BLOB", "k(2)", BYTES),
        ("BINARY(3)", "k(2)", BYTES),
        ("LONGBLOB", "k(9)", "'b'|REPEAT('a', 400000)|CONCAT(REPEAT('a', 399999), 'b')|REPEAT('c', 400000)"),
        ("TEXT", "k(2)", TEXTS),
        ("TEXT COLLATE utf8mb4_unicode_ci", "k(2)", TEXTS),
        ("VARCHAR(9) COLLATE utf8mb4_czech_ci", "k(2)", TEXTS),
        ("CHAR(9) COLLATE utf8mb4_bin", "k(2)", TEXTS),
        (
            "TEXT COLLATE utf8mb4_german2_ci",
            "k(700)",
            "REPEAT('ß', 700)|CONCAT(REPEAT('ß', 699), 'a')|CONCAT(REPEAT('ß', 699), 'z')",
        ),
        ("LONGTEXT", "k(700)", "'b'|REPEAT('a', 400000)|REPEAT('c', 400000)"),
    ];
    let expands = |kind: &str| kind.contains("_ci");
    let (refused, exact): (Vec<_>, Vec<_>) =
        cases.into_iter().partition(|(kind, ..)| Server::shared().is_mysql_5() && expands(kind));
    assert_exact("prefix_keys", &exact);
    let mut connection = database("expanding_prefixes");
    for (index, (kind, part, _)) in refused.iter().enumerate() {
        connection.run(&format!("CREATE TABLE t{index} (k {kind}, PRIMARY KEY ({part}))"));
    }
    let port = Port::open("expanding_prefixes");
    for table in port.tables() {
        assert!(port.prepare(&table).unwrap_err().cause().contains("keys in the collation utf8mb4_"));
    }
}

#[test]
fn partitioned_tables() {
    let mut connection = database("partitioned_keys");
    // The server files an impossible date under a day of the next month, though it sorts before that month.
    let dates = "0|'2020-00-00'|'2020-02-31'|'2020-06-01'|'2021-00-09'|'2021-02-28'|'2021-02-29'|'2021-02-30 01:00:00'|\
        '2021-02-31 23:00:00'|'2021-03-00'|'2021-03-01'|'2021-03-02'|'2021-03-03'|'2021-03-04'|'2022-01-01'";
    let days = (1..=4).map(|day| format!("PARTITION p{day} VALUES LESS THAN (TO_DAYS('2021-03-0{day}')), "));
    let by_day =
        format!("RANGE (TO_DAYS(k)) ({}PARTITION z VALUES LESS THAN MAXVALUE)", days.collect::<String>());
    let cases = [
        ("t0", "VARCHAR(5)", TEXTS, "KEY (k) PARTITIONS 3"),
        ("t1", "DATE", dates, &by_day),
        ("t2", "DATETIME", dates, &by_day),
        ("t3", "DATE", dates, "HASH (TO_DAYS(k)) PARTITIONS 3"),
    ];
    for (name, kind, values, partitions) in cases {
        key_tables(
            &mut connection,
            name,
            kind,
            "k",
            &values.split('|').map(String::from).collect::<Vec<_>>(),
        );
        (0..3).for_each(|shape| {
            connection.run(&format!("ALTER TABLE {name}_{shape} PARTITION BY {partitions}"))
        });
    }
    let port = Port::open("partitioned_keys");
    port.assert_exact(&mut connection);
    // Longer chunks have such dates inside them, and possible ones at their ends.
    for (table, rows) in port.tables().iter().flat_map(|table| (2..=5).map(move |rows| (table, rows))) {
        assert_eq!(port.check(&mut connection, table, rows), Ok(()), "{} by {rows}", table.name);
    }
}

#[test]
fn a_chunk_is_found_through_the_index() {
    // The server counts the rows that it reads only globally, so no other test may share it.
    let server = Server::start(&["--skip-performance-schema"]);
    let mut connection = server.connect();
    let numbers = (0..3600).map(|number| format!("({number})")).collect::<Vec<_>>().join(", ");
    connection.run(&format!(
        "CREATE DATABASE d; USE d; CREATE TABLE n (i INT PRIMARY KEY); INSERT INTO n VALUES {numbers}"
    ));
    let shapes = [
        ("a BIGINT UNSIGNED, b INT", "a", "i * 1000, 0"),
        ("a INT, b INT", "a, b", "i DIV 2000, i"),
        ("a INT, b INT", "a, b DESC", "i DIV 2000, i"),
        ("a VARCHAR(40), b INT", "a", "MD5(i), 0"),
        ("a CHAR(32) CHARSET latin1, b INT", "a", "MD5(i), 0"),
        ("a INT, b VARCHAR(40) COLLATE utf8mb4_bin", "a, b", "0, MD5(i)"),
        ("a BINARY(16), b INT", "a", "UNHEX(MD5(i)), 0"),
        ("a DATETIME(3), b INT", "a, b", "FROM_UNIXTIME(1e9 + i), i"),
        ("a DECIMAL(20,2), b INT", "a", "i / 4, 0"),
        ("a ENUM('z','y','x'), b INT", "a, b", "1 + i % 3, i"),
    ];
    for (index, (columns, key, values)) in shapes.iter().enumerate() {
        let values = values.replace("MD5(i)", "LEFT(SHA2(i, 256), 32)");
        connection.run(&format!(
            "CREATE TABLE t{index} ({columns}, v INT, PRIMARY KEY ({key})); \
             INSERT INTO t{index} SELECT {values}, 0 FROM n; ANALYZE TABLE t{index}"
        ));
    }
    let mut rows_read = || -> u64 {
        let counters = connection.query::<(String, u64)>("SHOW GLOBAL STATUS LIKE 'Handler_read%'");
        counters.iter().map(|(_, count)| count).sum()
    };
    let port = Port::open_on(&server, "d");
    for table in port.tables() {
        port.prepare(&table).unwrap();
        let cut = |range: &KeyRange, rows| {
            port.runtime.block_on(port.source.cut(&table, range, rows)).unwrap().unwrap().into_iter().next()
        };
        let mut range = KeyRange { from: cut(&KeyRange::default(), 1700), to: None };
        let before = rows_read();
        range.to = cut(&range, 20);
        let chunk = port.runtime.block_on(port.source.read(&table, &range, 40, 1 << 20)).unwrap().unwrap();
        assert_eq!(chunk.rows.iter().count(), 20);
        // Showing the counters reads rows too.
        let [after, again] = [rows_read(), rows_read()];
        let cost = (after - before).saturating_sub(again - after);
        assert!(cost < 200, "{cost} rows were read for 20 of {}", table.name);
    }
}

#[test]
fn names_stay_text() {
    let mut connection = database("names");
    connection.run(
        r#"CREATE TABLE `a``b. 'c' "é" \ ?;--` (id INT, `k``) '?' "中".\` VARCHAR(9) NOT NULL,
             `:e ``?` ENUM('a?','b') NOT NULL, UNIQUE KEY `i``) '.ü?` (`:e ``?`, `k``) '?' "中".\`(4)));
           INSERT INTO `a``b. 'c' "é" \ ?;--` VALUES (1, 'a', 1), (2, '`', 2), (3, '''', 1), (4, '?', 2)"#,
    );
    Port::open("names").assert_exact(&mut connection);
    let job = Job::jsonl(&Server::shared().url(), "names", 2);
    job.sync().ok();
    connection.run(r#"UPDATE `a``b. 'c' "é" \ ?;--` SET id = -id"#);
    job.sync().ok();
    job.changelog().assert_equals(Server::shared(), "names");
}
