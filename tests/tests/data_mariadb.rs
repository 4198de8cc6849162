//! The types and hidden columns that only MariaDB has.

use plimsoll_tests::key_order::{Port, key_tables};
use plimsoll_tests::round_trip::{database, fill, round_trip};
use plimsoll_tests::{Job, Server};
use rand::prelude::*;

/// UUIDs of every version and variant, and addresses with every pattern of zero groups.
fn addresses() -> Vec<(String, Vec<String>)> {
    let mut random = SmallRng::seed_from_u64(2);
    let mut uuids = vec![0, u128::MAX, 1 << 120];
    for version in [0x00, 0x01, 0x10, 0x4f, 0x5f, 0x60, 0x7a, 0x80, 0xff] {
        for variant in [0x00, 0x01, 0x7f, 0x80, 0x81, 0xbf, 0xc0, 0xff] {
            let mut bytes: [u8; 16] = random.random();
            bytes[6] = version;
            bytes[8] = variant;
            uuids.push(u128::from_be_bytes(bytes));
        }
    }
    let mut inet6 = vec!["'::ffff:192.0.2.1'".to_owned(), "'::ffff:0:0'".to_owned(), "'::1'".to_owned()];
    for zeros in 0..256 {
        let group = |index| {
            if zeros >> index & 1 == 1 { 0 } else { *[1, 0xab, 0xff00, 0xffff].choose(&mut random).unwrap() }
        };
        inet6.push(format!(
            "x'{}'",
            (0..8).map(group).map(|group| format!("{group:04x}")).collect::<String>()
        ));
    }
    let inet4 = ["0.0.0.0", "9.0.0.1", "10.0.0.0", "10.0.0.32", "128.0.0.1", "255.255.255.255"];
    vec![
        ("UUID".to_owned(), uuids.iter().map(|uuid| format!("'{uuid:032x}'")).collect()),
        ("INET6".to_owned(), inet6),
        ("INET4".to_owned(), inet4.map(|address| format!("'{address}'")).into()),
    ]
}

#[test]
fn addresses_are_their_text() {
    let mut connection = database("addresses");
    fill(&mut connection, "t", &addresses());
    let log = round_trip(&mut connection, "addresses");
    let row = &log.tables["addresses.t"]["[1000000]"];
    assert_eq!([&row["c0"], &row["c1"]], ["00000000-0000-0000-0000-000000000000", "::ffff:192.0.2.1"]);
}

#[test]
fn addresses_sort_as_their_index() {
    let mut connection = database("address_keys");
    for (kind, values) in addresses() {
        key_tables(&mut connection, &kind, &kind, "k", &values[..values.len().min(75)]);
    }
    Port::open("address_keys").assert_exact(&mut connection);
}

#[test]
fn the_hash_of_a_long_unique_index_is_passed_over() {
    let mut connection = database("hashed");
    connection.run(
        "CREATE TABLE t (a TEXT NOT NULL UNIQUE, id INT NOT NULL, b BLOB, n INT, UNIQUE (b, n), UNIQUE (id), \
           KEY (n) USING HASH, UNIQUE (n) USING HASH); \
         INSERT INTO t VALUES ('a', 1, 'b', 1), ('c', 2, NULL, 2)",
    );
    assert_eq!(round_trip(&mut connection, "hashed").schemas["hashed.t"]["key"][0], "id");
}

#[test]
fn decimals_may_have_38_places() {
    let mut connection = database("fine");
    let values = ["-1e-38", "0.12345678901234567890123456789012345678"].map(String::from);
    fill(&mut connection, "t", &[("DECIMAL(65,38)".to_owned(), values.into())]);
    round_trip(&mut connection, "fine");
}

#[test]
fn compressed_columns_are_their_plain_values() {
    let mut connection = database("packed");
    let values = ["''", "'é'", "REPEAT('é', 120)", "CONCAT(SHA2(1, 512), 'é')"].map(String::from);
    let kinds =
        ["VARCHAR(254)", "VARCHAR(255)", "VARBINARY(254)", "VARBINARY(255)", "TINYTEXT", "MEDIUMBLOB"];
    let mut columns = Vec::from(kinds.map(|kind| (format!("{kind} COMPRESSED"), values.to_vec())));
    columns[..2].iter_mut().for_each(|(kind, _)| *kind += " CHARSET latin1");
    fill(&mut connection, "bare", &columns);
    connection.run("SET column_compression_zlib_wrap = ON");
    fill(&mut connection, "wrapped", &columns);
    assert_eq!(
        round_trip(&mut connection, "packed").schemas["packed.bare"]["columns"][5]["type"],
        "tinytext"
    );
}

#[test]
fn a_system_versioned_table_is_its_current_rows() {
    let server = Server::shared();
    let mut connection = database("aged");
    let period = "PERIOD FOR SYSTEM_TIME (since, until)";
    let tables = [
        ("plain", "id INT PRIMARY KEY, n INT, s TEXT UNIQUE".to_owned()),
        ("keyless", "id INT, n INT WITHOUT SYSTEM VERSIONING, s TEXT".to_owned()),
        (
            "named",
            format!(
                "id INT PRIMARY KEY, since TIMESTAMP(6) AS ROW START, until TIMESTAMP(6) AS ROW END, n INT, s TEXT, {period}"
            ),
        ),
    ];
    for (table, columns) in &tables {
        connection.run(&format!(
            "CREATE TABLE {table} ({columns}) WITH SYSTEM VERSIONING; \
             INSERT INTO {table} (id, n) VALUES (1, 1), (2, 2), (3, 3), (4, 4); UPDATE {table} SET n = 0 WHERE id = 1"
        ));
    }
    let job = Job::jsonl(&server.url(), "aged", 2);
    job.sync().ok();
    for (table, _) in &tables {
        connection.run(&format!(
            "UPDATE {table} SET n = n + 1; UPDATE {table} SET s = id; DELETE FROM {table} WHERE id = 2; \
             REPLACE INTO {table} (id, n) VALUES (3, 9); UPDATE {table} SET id = 7 WHERE id = 4; \
             DELETE HISTORY FROM {table}; INSERT INTO {table} (id) VALUES (2)"
        ));
    }
    let ended = job.sync();
    assert!(ended.code == Some(0) && !ended.stderr.contains("again"), "{}", ended.stderr);
    job.changelog().assert_equals(server, "aged");

    connection.run(
        "SET system_versioning_alter_history = KEEP; ALTER TABLE plain ADD m INT; UPDATE plain SET m = 1; \
         ALTER TABLE plain DROP SYSTEM VERSIONING; DELETE FROM plain WHERE id = 1",
    );
    job.sync().ok();
    job.changelog().assert_equals(server, "aged");
    assert_eq!(job.changelog().ops.get("truncate"), None);

    connection.run(&format!(
        "CREATE TABLE ids (since BIGINT UNSIGNED AS ROW START, until BIGINT UNSIGNED AS ROW END, n INT, {period}) \
         WITH SYSTEM VERSIONING"
    ));
    Job::jsonl(&server.url(), "aged", 2).sync().fails(1, &["aged.ids", "versioned by transaction ids"]);
}

#[test]
fn older_storage_forms_are_refused_unless_their_columns_are_excluded() {
    let server = Server::start(&["--mysql56-temporal-format=OFF"]);
    let mut connection = server.connect();
    let kinds =
        ["TIME", "DATETIME", "TIMESTAMP"].map(|kind| (0..=6).map(move |digits| format!("{kind}({digits})")));
    let columns: String = kinds
        .into_iter()
        .flatten()
        .enumerate()
        .map(|(index, kind)| format!("c{index} {kind} NULL DEFAULT '2020-01-02 03:04:05', "))
        .collect();
    connection.run(&format!(
        "CREATE DATABASE dated; USE dated; CREATE TABLE t (id INT PRIMARY KEY, c YEAR(2), {columns} n INT)"
    ));
    let job = Job::jsonl(&server.url(), "dated", 3);
    job.sync().fails(
        1,
        &["the column c", "year(2)", "not supported", "`exclude` in [columns]", "exclude = [\"dated.t\"]"],
    );
    job.edit("[snapshot]", "[columns]\nexclude = [\"dated.t.c*\"]\n[snapshot]");
    job.sync().ok();
    connection.run("INSERT INTO t (id, c, n) VALUES (1, 1, 7), (2, 2, 8)");
    job.sync().ok();
    assert_eq!(job.changelog().tables["dated.t"]["[2]"]["n"], 8);
}
