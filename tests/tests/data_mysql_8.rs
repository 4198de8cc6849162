//! The hidden columns of MySQL 8.0.30 and later.

use plimsoll_tests::round_trip::{database, round_trip};
use plimsoll_tests::{Job, Server};

#[test]
fn the_columns_behind_functional_indexes_are_passed_over() {
    let mut connection = database("functional");
    connection.run(
        r#"CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(20), j JSON, g INT AS (id * 2) VIRTUAL,
             KEY ((LOWER(s))), UNIQUE KEY ((id / 3), (id * 1e0)), KEY ((CAST(j->'$.n' AS UNSIGNED ARRAY))),
             KEY ((CAST(j->'$.s' AS CHAR(9) ARRAY))), KEY ((CAST(j->'$.n' AS DECIMAL(9,2) ARRAY))),
             KEY ((CAST(j->'$.t' AS TIME(2) ARRAY))));
           ALTER TABLE t ADD COLUMN later INT;
           INSERT INTO t (id, s, j, later) VALUES (1, 'Ab', '{"n": [1, 2], "s": ["a"]}', 5), (2, NULL, NULL, NULL)"#,
    );
    assert_eq!(round_trip(&mut connection, "functional").tables["functional.t"]["[1000001]"]["later"], 5);
}

#[test]
fn a_generated_invisible_key_is_the_key() {
    let server = Server::shared();
    let mut connection = database("implicit");
    connection.run(
        "SET sql_generate_invisible_primary_key = ON; CREATE TABLE t (a INT); INSERT INTO t VALUES (1), (1)",
    );
    let job = Job::jsonl(&server.url(), "implicit", 3);
    job.sync().ok();
    connection.run("DELETE FROM t LIMIT 1");
    job.sync().ok();
    job.changelog().assert_equals(server, "implicit");
    assert_eq!(job.changelog().schemas["implicit.t"]["key"][0], "my_row_id");
}
