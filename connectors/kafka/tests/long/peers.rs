//! The formats beside the real Debezium, and read by a real Flink SQL job.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use plimsoll_tests::{Broker, PASSWORD, Running, Server};
use serde_json::Value;

use crate::support::{Audience, CANAL, Consumer, DEBEZIUM, OWN, Record, WRAPPED, job, scene};

static PEERS: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../benches/peers");
    let arguments = "--batch-mode --quiet --projects common,debezium,flink-sql package";
    let built =
        Command::new("mvn").args(arguments.split(' ')).current_dir(&folder).output().expect("mvn can be run");
    assert!(built.status.success(), "{built:?}");
    folder
});

pub fn java(peer: &str, flags: &[&str]) -> Command {
    let mut command = Command::new("java");
    command.args([
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-Duser.timezone=UTC",
        "-Dfile.encoding=UTF-8",
    ]);
    command.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn").args(flags);
    command.arg("-jar").arg(PEERS.join(peer).join("target/peer.jar"));
    command
}

/// Each type, with two values. A third row has NULL in each.
const TYPES: &[(&str, &str, &str)] = &[
    ("TINYINT", "-128", "127"),
    ("TINYINT UNSIGNED", "0", "255"),
    ("SMALLINT", "-32768", "32767"),
    ("SMALLINT UNSIGNED", "0", "65535"),
    ("MEDIUMINT", "-8388608", "8388607"),
    ("MEDIUMINT UNSIGNED", "0", "16777215"),
    ("INT", "-2147483648", "2147483647"),
    ("INT UNSIGNED", "0", "4294967295"),
    ("BIGINT", "-9223372036854775808", "9223372036854775807"),
    ("BIGINT UNSIGNED", "0", "9223372036854775807"),
    ("TINYINT(1)", "0", "1"),
    ("BIT(1)", "0", "1"),
    ("BIT(10)", "513", "1023"),
    ("BIT(64)", "9223372036854775809", "18446744073709551615"),
    ("FLOAT", "-1.5", "0.1"),
    ("DOUBLE", "-1e300", "0.1"),
    ("DECIMAL(9,4)", "-0.05", "12345.6789"),
    ("DECIMAL(10,0)", "0", "128"),
    ("DECIMAL(65,30)", "-99999999999999999999999999999999999.999999999999999999999999999999", "1"),
    ("CHAR(5)", "''", "'é'"),
    ("VARCHAR(40)", "'a\"b\\\\c\\n'", "'😀 日本'"),
    ("VARCHAR(9) CHARACTER SET latin1", "'é'", "''"),
    ("TINYTEXT", "'t'", "''"),
    ("TEXT", "'t'", "''"),
    ("MEDIUMTEXT", "'t'", "''"),
    ("LONGTEXT", "'t'", "''"),
    ("BINARY(3)", "0x00ff01", "0x61"),
    ("VARBINARY(9)", "0x00ff", "''"),
    ("TINYBLOB", "0x00ff", "''"),
    ("BLOB", "0x00ff", "''"),
    ("MEDIUMBLOB", "0x00ff", "''"),
    ("LONGBLOB", "0x00ff", "''"),
    ("JSON", "'{\"a\": [1, \"é\", null]}'", "'7'"),
    ("ENUM('a','b c')", "'a'", "'b c'"),
    ("SET('a','b','c')", "''", "'a,c'"),
    ("YEAR", "1901", "2155"),
    ("DATE", "'1969-12-31'", "'9999-12-31'"),
    ("DATE", "'0000-00-00'", "'2024-02-29'"),
    ("TIME", "'00:00:00'", "'838:59:59'"),
    ("TIME(6)", "'-12:00:00.000001'", "'23:59:59.999999'"),
    ("DATETIME", "'1969-12-31 23:59:59'", "'9999-12-31 23:59:59'"),
    ("DATETIME", "'0000-00-00 00:00:00'", "'2024-02-29 01:02:03'"),
    ("DATETIME(3)", "'1969-12-31 23:59:59.250'", "'2024-02-29 01:02:03.004'"),
    ("DATETIME(6)", "'1969-12-31 23:59:59.000001'", "'2024-02-29 01:02:03.000004'"),
    ("TIMESTAMP NULL", "'1970-01-01 00:00:01'", "'2038-01-19 03:14:07'"),
    ("TIMESTAMP(3) NULL", "'2024-02-29 01:02:03.000'", "'2024-02-29 01:02:03.120'"),
    ("TIMESTAMP(6) NULL", "'2024-02-29 01:02:03.000004'", "'2024-02-29 01:02:03.500000'"),
    ("POINT", "POINT(1.5, -2)", "ST_GeomFromText('POINT(3 4)', 3857)"),
    ("GEOMETRY", "POINT(1, 2)", "ST_GeomFromText('LINESTRING(0 0, 1 1)', 3857)"),
    ("LINESTRING", "ST_GeomFromText('LINESTRING(0 0, 1 1)')", "NULL"),
    ("POLYGON", "ST_GeomFromText('POLYGON((0 0, 1 1, 1 0, 0 0))')", "NULL"),
    ("MULTIPOINT", "MULTIPOINT(POINT(0, 0), POINT(1, 2))", "NULL"),
    ("MULTILINESTRING", "ST_GeomFromText('MULTILINESTRING((0 0, 1 1))')", "NULL"),
    ("MULTIPOLYGON", "ST_GeomFromText('MULTIPOLYGON(((0 0, 1 1, 1 0, 0 0)))')", "NULL"),
    ("GEOMETRYCOLLECTION", "GEOMETRYCOLLECTION(POINT(1, 2))", "NULL"),
];

/// The fields that tell when, where and by what a record was made.
const OWN_FIELDS: [&str; 9] =
    ["version", "ts_ms", "ts_us", "ts_ns", "server_id", "file", "pos", "row", "thread"];

#[test]
fn every_type_reads_back_from_every_format() {
    let columns =
        String::from_iter(TYPES.iter().enumerate().map(|(place, (kind, ..))| format!(", c{place} {kind}")));
    let [low, high] =
        [0, 1].map(|side| Vec::from_iter(TYPES.iter().map(|kind| [kind.1, kind.2][side])).join(","));
    let sql = format!(
        "SET sql_mode = '', time_zone = '+00:00'; CREATE TABLE t (id INT PRIMARY KEY{columns}); \
         INSERT INTO t VALUES (1, {low}), (2, {high}); INSERT INTO t (id) VALUES (3); \
         CREATE TABLE bag (a DATE NOT NULL, b DATETIME(2) NOT NULL, c TIMESTAMP(3) NOT NULL DEFAULT 0, d DATE, e YEAR, f ENUM('a')); \
         INSERT INTO bag VALUES (0, 0, 0, '2024-00-01', 0, 'none'), ('1970-01-01', '1970-01-01', 0, NULL, 0, 'none')"
    );
    let audience = Audience::new("typed", &sql, &[OWN, DEBEZIUM, WRAPPED, CANAL]);
    audience.each("verify", &[], 0);
    let sent = audience.run("ALTER TABLE t ADD tier INT DEFAULT 5; ALTER TABLE bag ADD tier INT DEFAULT 5; DELETE FROM bag LIMIT 1");
    assert_eq!(sent[1..], ["1 d, 5 u", "1 d, 5 u", "1 DELETE, 5 UPDATE"]);
    audience.assert_exact();
}

#[test]
fn records_with_schemas_equal_debeziums() {
    compare("wrapped", true, "precise");
}

#[test]
fn records_with_no_schemas_equal_debeziums() {
    compare("bare", false, "string");
}

fn compare(database: &str, has_schemas: bool, decimals: &str) {
    let (server, broker) = (Server::shared(), Broker::shared());
    let columns =
        String::from_iter(TYPES.iter().enumerate().map(|(place, (kind, ..))| format!(", c{place} {kind}")));
    let rows = |first: u32| {
        let [low, high] =
            [TYPES.iter().map(|kind| kind.1).collect::<Vec<_>>(), TYPES.iter().map(|kind| kind.2).collect()];
        format!(
            "USE {database}; SET sql_mode = '', time_zone = '+00:00'; \
             INSERT INTO orders VALUES ({first}, 'a', {}), ({first} + 1, 'é\"😀\u{1f}', {}); \
             INSERT INTO orders (id, code) VALUES ({first} + 2, '')",
            low.join(","),
            high.join(",")
        )
    };
    server.run(&format!(
        "CREATE DATABASE {database}; CREATE TABLE {database}.orders (id INT, code VARCHAR(9){columns}, PRIMARY KEY (code, id)); {}",
        rows(1)
    ));
    // The topics and so the schemas must have the same names, so each tool has a broker of its own.
    let (other, topic) = (Broker::start(), format!("peer.{database}.orders"));
    let (ours, theirs) = (Consumer::new(broker), Consumer::new(&other));
    theirs.create(&topic, 7, &[]);
    let keys = format!(
        "format = \"debezium\"\nprefix = \"peer\"\npartitions = 7\nschemas = {has_schemas}\ndecimals = \"{decimals}\""
    );
    let job = job(server, &broker.url(), database, &keys);
    job.sync().ok();

    let settings = format!(
        "topic.prefix=peer\nconverter.schemas.enable={has_schemas}\nheader.converter.schemas.enable=false\n\
         tombstones.on.delete=true\ndecimal.handling.mode={decimals}\ndatabase.server.id={}\n",
        5400 + u32::from(has_schemas)
    );
    std::fs::write(job.path("peer.properties"), settings).unwrap();
    let mut command = java("debezium", &[&format!("-Dkafka={}", other.address())]);
    command
        .args([&server.port.to_string(), "cdc", database, "12"])
        .arg(PEERS.join("debezium/settings.properties"));
    let mut debezium =
        Running::start(command.arg("peer.properties").env("MYSQL_PWD", PASSWORD).current_dir(job.path("")));
    debezium.wait_until("Debezium's copy", |_| job.path("state/offsets").exists());
    server.run(&format!(
        "{}; UPDATE orders SET c0 = 1, c19 = 'new' WHERE id = 1; UPDATE orders SET id = 20 WHERE id = 2; DELETE FROM orders WHERE id = 12",
        rows(11)
    ));
    debezium.wait().ok();
    job.sync().ok();

    let [ours, theirs] = [ours, theirs].map(|consumer| {
        let mut records = consumer.read(&topic);
        records.sort_by_key(|record| record.key.clone());
        records
    });
    assert_eq!((ours.len(), theirs.len()), (12, 12));
    let mut differences = BTreeMap::new();
    for (own, other) in ours.iter().zip(&theirs) {
        let outline = |record: &Record| serde_json::json!([record.key, record.partition, record.headers]);
        differ("outline", &outline(own), &outline(other), &mut differences);
        differ("", &as_debezium_copies(own.value.clone()), &other.value, &mut differences);
    }
    assert!(differences.is_empty(), "{}", Vec::from_iter(differences.into_values()).join("\n"));

    // A job that moves over deletes what Debezium has sent, and sends its own copy.
    let heir =
        crate::support::job(server, &other.url(), database, &format!("{keys}\nexisting = \"replace\""));
    heir.sync().ok();
    let folds = [&other, broker].map(|broker| {
        let mut records = Consumer::new(broker).read(&topic);
        for record in &mut records {
            trim_timestamps(&mut record.value);
            respace_json(&mut record.value);
        }
        crate::support::Fold::of(&records)
    });
    assert_eq!(folds[0].tables(), folds[1].tables());
    heir.run("verify", &[]).ok();
}

/// Debezium gives a TIMESTAMP its column's digits when it streams a row, but drops the last zeros when it copies one.
fn as_debezium_copies(mut value: Value) -> Value {
    if value.get("payload").unwrap_or(&value)["op"] == "r" {
        trim_timestamps(&mut value);
    }
    value
}

fn trim_timestamps(value: &mut Value) {
    let lead = if value.get("payload").is_some() { "/payload" } else { "" };
    for (place, _) in TYPES.iter().enumerate().filter(|(_, (kind, ..))| kind.starts_with("TIMESTAMP(")) {
        for image in ["before", "after"] {
            if let Some(Value::String(time)) = value.pointer_mut(&format!("{lead}/{image}/c{place}"))
                && time.contains('.')
            {
                *time = format!("{}Z", time.trim_end_matches(['Z', '0']).trim_end_matches('.'));
            }
        }
    }
}

/// Notes the first difference at each path.
fn differ(path: &str, ours: &Value, theirs: &Value, found: &mut BTreeMap<String, String>) {
    let (parent, name) = path.rsplit_once('/').unwrap_or_default();
    let is_own =
        ["", "/source"].contains(&parent.trim_start_matches("/payload")) && OWN_FIELDS.contains(&name);
    let parsed = |value: &Value| serde_json::from_str::<Value>(value.as_str()?).ok();
    let is_json = || {
        name.strip_prefix('c')
            .and_then(|place| place.parse::<usize>().ok())
            .is_some_and(|place| TYPES[place].0 == "JSON")
    };
    let agree = match (ours, theirs) {
        (Value::Object(ours), Value::Object(theirs)) if ours.keys().eq(theirs.keys()) => {
            return ours
                .iter()
                .for_each(|(key, own)| differ(&format!("{path}/{key}"), own, &theirs[key], found));
        }
        (Value::Array(ours), Value::Array(theirs)) if ours.len() == theirs.len() => {
            let pairs = ours.iter().zip(theirs).enumerate();
            return pairs
                .for_each(|(place, (own, other))| differ(&format!("{path}/{place}"), own, other, found));
        }
        _ if is_own => name == "thread" || std::mem::discriminant(ours) == std::mem::discriminant(theirs),
        // Debezium also marks the first and the last row of a copy.
        _ if name == "snapshot" => (ours == "false") == (theirs == "false"),
        // Debezium prints a document in one way when it copies it, and in another when it streams it.
        _ if is_json() => parsed(ours) == parsed(theirs),
        _ => ours == theirs,
    };
    if !agree {
        found.entry(path.to_owned()).or_insert_with(|| format!("{path}: ours {ours}, Debezium's {theirs}"));
    }
}

#[test]
fn flink_sql_arrives_at_the_sources_table_from_each_format() {
    let values = |range: std::ops::Range<u32>| {
        let row = |n| format!("({n}, 'é\"{n}', {n}.25 - 40, '2024-02-29 01:02:03.004' + INTERVAL {n} HOUR)");
        format!("INSERT INTO orders VALUES {}", Vec::from_iter(range.map(row)).join(","))
    };
    let table =
        "CREATE TABLE orders (id INT PRIMARY KEY, note VARCHAR(20), amount DECIMAL(9,2), made DATETIME(3))";
    let keys = |prefix: &str, keys: &str| format!("prefix = \"{prefix}\"\npartitions = 3\n{keys}");
    let (server, _, canal) =
        scene("flink", &format!("{table}; {}", values(0..300)), &keys("canal", "format = \"canal\""));
    let broker = Broker::shared();
    let jobs = [
        canal,
        job(server, &broker.url(), "flink", &keys("bare", "format = \"debezium\"\ndecimals = \"string\"")),
        job(
            server,
            &broker.url(),
            "flink",
            &keys("wrapped", "format = \"debezium\"\ndecimals = \"string\"\nschemas = true"),
        ),
    ];
    jobs.iter().for_each(|job| drop(job.sync().ok()));
    server.run(&format!(
        "USE flink; {}; UPDATE orders SET note = NULL WHERE id % 3 = 0; UPDATE orders SET note = 'back', amount = amount * 2 WHERE id % 5 = 0; \
         UPDATE orders SET id = id + 1000 WHERE id % 7 = 0; DELETE FROM orders WHERE id % 11 = 0",
        values(300..400)
    ));
    jobs.iter().for_each(|job| drop(job.sync().ok()));

    let sources = [
        ("canal", "TIMESTAMP(3)", "made", "'canal-json'"),
        ("bare", "BIGINT", "TO_TIMESTAMP_LTZ(made, 3)", "'debezium-json'"),
        (
            "wrapped",
            "BIGINT",
            "TO_TIMESTAMP_LTZ(made, 3)",
            "'debezium-json', 'debezium-json.schema-include' = 'true'",
        ),
    ];
    let (mut command, mut queries) = (java("flink-sql", &[]), Vec::new());
    for (name, made_type, made, format) in sources {
        command.arg(format!(
            "CREATE TABLE {name} (id INT, note STRING, amount DECIMAL(9,2), made {made_type}) WITH ('connector' = 'kafka', \
             'topic' = '{name}.flink.orders', 'properties.bootstrap.servers' = '{}', 'properties.isolation.level' = 'read_committed', \
             'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset', 'format' = {format})",
            broker.address()
        ));
        let cells = format!("CAST(id AS STRING), note, CAST(amount AS STRING), CAST({made} AS STRING)");
        queries.push(format!("SELECT CONCAT_WS('|', '{name}', {cells}) FROM {name}"));
    }
    let mut held = BTreeMap::new();
    for line in Running::start(command.arg(queries.join(" UNION ALL ")))
        .wait()
        .ok()
        .lines()
        .filter(|line| *line != "+I\tOK")
    {
        let (kind, row) = line.split_once('\t').unwrap();
        match kind.starts_with('+') {
            true => assert!(held.insert(row.to_owned(), ()).is_none(), "{line} came twice"),
            false => assert!(held.remove(row).is_some(), "{line} was not held"),
        }
    }
    let rows =
        server.connect().query::<String>("SELECT CONCAT_WS('|', id, note, amount, made) FROM flink.orders");
    let mut wanted = Vec::from_iter(
        sources.iter().flat_map(|(name, ..)| rows.iter().map(move |row| format!("{name}|{row}"))),
    );
    wanted.sort();
    assert_eq!(Vec::from_iter(held.into_keys()), wanted);
}

/// Debezium spaces a JSON value one way when it copies a row, and another when it streams one.
fn respace_json(value: &mut Value) {
    let lead = if value.get("payload").is_some() { "/payload" } else { "" };
    for (place, _) in TYPES.iter().enumerate().filter(|(_, (kind, ..))| *kind == "JSON") {
        for image in ["before", "after"] {
            if let Some(Value::String(text)) = value.pointer_mut(&format!("{lead}/{image}/c{place}")) {
                *text = serde_json::from_str::<Value>(text).unwrap().to_string();
            }
        }
    }
}
