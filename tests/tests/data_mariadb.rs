//! The types and hidden columns that only MariaDB has.

#[path = "data/support/port.rs"]
mod port;
#[path = "data/support/round_trip.rs"]
mod round_trip;

use plimsoll_tests::{Job, Server};
use port::{Port, key_tables};
use rand::prelude::*;
use round_trip::{database, fill, round_trip};

/// UUIDs of every version and variant, and addresses with every pattern of zero groups.
fn addresses() -> Vec<(String, Vec<String>)> {
    let mut random = SmallRng::seed_from_u64(2);
    let mut uuids = vec![0, u128::MAX, 1 << 120];
    for version in [0x00, 0x01, 0x10, 0x4f, 0x5f, 0x60, 0x7a, 0x80, 0xff] {
        for variant in [0x00, 0x01, 0x7f, 0x80, 0x81, 0xbf, 0xc0, 0xff] {
            let mut bytes: [u8; 16] = random.random();
            (bytes[6], bytes[8]) = (version, variant);
            uuids.push(u128::from_be_bytes(bytes));
        }
    }
    let mut inet6 = vec!["'::ffff:192.0.2.1'".to_owned(), "'::ffff:0:0'".to_owned(), "'::1'".to_owned()];
    for zeros in 0..256 {
        let group = |place| {
            if zeros >> place & 1 == 1 { 0 } else { *[1, 0xab, 0xff00, 0xffff].choose(&mut random).unwrap() }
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
fn other_storage_forms_are_refused() {
    for (name, kind, word) in [("packed", "TEXT COMPRESSED", "COMPRESSED"), ("short", "YEAR(2)", "year(2)")] {
        database(name).run(&format!("CREATE TABLE t (id INT PRIMARY KEY, c {kind})"));
        Job::jsonl(&Server::shared().url(), name, 3)
            .sync()
            .fails(1, &["the column c", word, "not supported"]);
    }
}
