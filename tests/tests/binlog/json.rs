//! Random edits of JSON documents, which MySQL 8 logs as steps. Each update's before-image is logged whole, so the
//! changelog's reader checks every result byte for byte, and not only the last.

use plimsoll_tests::support::assert_catches_up;
use plimsoll_tests::{Job, Server};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::{events, is_mysql_8};

const KEYS: [&str; 12] = [
    "a",
    "b",
    "aa",
    "list",
    "é",
    "\"a b\"",
    "\"\"",
    "\"a.b[0]\"",
    r#""q\\"\\\\""#,
    r#""\\t\\u0001""#,
    "$_1",
    "\"1\"",
];
const VALUES: [&str; 16] = [
    "1",
    "-70000",
    "18446744073709551615",
    "1.50",
    "-12345678901234567890.123456789",
    "1e100",
    "2e0",
    "NULL",
    "TRUE",
    "'é\\n'",
    "REPEAT('y', 200)",
    "TIMESTAMP '2026-01-02 03:04:05.5'",
    "x'00ff'",
    "JSON_ARRAY()",
    "JSON_ARRAY(1, 70000, JSON_OBJECT('a', 0.10), 'x')",
    "JSON_OBJECT('b', JSON_ARRAY(1, 2), 'aa', JSON_OBJECT('a', 1))",
];

fn path(rng: &mut SmallRng, indexes: &[&str]) -> String {
    let mut path = ["$", "$.list", "$.list[2]", "$.a"].choose(rng).unwrap().to_string();
    for _ in 0..[1, 1, 1, 2].choose(rng).copied().unwrap() {
        path += &match rng.random_bool(if path.ends_with("list") { 0.1 } else { 0.8 }) {
            true => format!(".{}", KEYS.choose(rng).unwrap()),
            false => format!("[{}]", indexes.choose(rng).unwrap()),
        };
    }
    path
}

fn edit(rng: &mut SmallRng, column: &str, indexes: &[&str], values: &[&str]) -> String {
    (0..rng.random_range(1..4)).fold(column.to_owned(), |inner, _| {
        let path = path(rng, indexes);
        let value = values.choose(rng).unwrap();
        // Servers with no `last` do not all take an empty key either.
        let path = if indexes.contains(&"last") { path } else { path.replace(".\"\"", ".a") };
        match rng.random_range(0..5) {
            0 => format!("JSON_REMOVE({inner}, '{path}')"),
            1 => format!("JSON_REPLACE({inner}, '{path}', {value})"),
            _ => format!("JSON_SET({inner}, '{path}', {value})"),
        }
    })
}

#[test]
fn partial_updates_give_what_whole_images_would() {
    let server = Server::shared();
    let mut connection = server.connect();
    let mut rng = SmallRng::seed_from_u64(0);
    let has_steps = is_mysql_8(server);
    // One document is large enough for offsets of four bytes. With nine JSON columns, their bits take two bytes.
    let document =
        |pad| format!("JSON_OBJECT('pad', REPEAT('x', {pad}), 'a', {}, 'list', {})", VALUES[15], VALUES[14]);
    let others: String = (0..7).map(|index| format!("other{index} JSON, ")).collect();
    connection.run(&format!(
        "CREATE DATABASE partial; USE partial; CREATE TABLE t (id INT PRIMARY KEY, j JSON, {others} n INT, k JSON); \
         INSERT INTO t (id, j, other3, k) VALUES (1, {0}, '[1]', {0}), (2, {0}, NULL, NULL), (3, {1}, '{{}}', {0})",
        document(900),
        document(70_000)
    ));
    let mut indexes = vec!["0", "1", "2", "9"];
    let mut values = VALUES.to_vec();
    values.retain(|value| !server.is_mariadb || !value.starts_with("x'"));
    if has_steps {
        indexes.extend(["last", "last-1", "last - 9"]);
        connection.run(
            "CREATE INDEX hidden ON t ((CAST(other3->'$[*]' AS UNSIGNED ARRAY))); \
             SET binlog_row_value_options = PARTIAL_JSON",
        );
    }
    let job = Job::jsonl(&server.url(), "partial", 2);
    job.sync().ok();
    connection.run("BEGIN");
    for step in 0..if has_steps { 900 } else { 60 } {
        let [j, k] = ["j", "k"].map(|column| edit(&mut rng, column, &indexes, &values));
        let rows = if step % 40 == 0 { "TRUE" } else { "id < 3" };
        let set = [format!("j = {j}"), format!("k = {k}"), format!("j = {j}, k = {k}")];
        connection.run(&format!("UPDATE t SET n = {step}, {} WHERE {rows}", set.choose(&mut rng).unwrap()));
        if step % 30 == 29 {
            connection.run(&format!("UPDATE t SET j = {} WHERE id < 3", document(900)));
        }
    }
    connection.run("COMMIT");
    assert_catches_up(&job, server, "partial");
    let in_steps = events(server).1.iter().filter(|(kind, _)| kind == "Update_rows_partial").count();
    assert_eq!(in_steps > 300, has_steps, "{in_steps}");
}
