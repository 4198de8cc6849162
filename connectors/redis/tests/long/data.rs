//! Types, names, shards, and keys that were there before.

use plimsoll_tests::RedisServer;

use crate::support::{Wanted, ask, connect, job, leftovers, read, source, tell};

#[test]
fn every_type_and_any_name_is_exact() {
    let odd = "`o:d*d%[`";
    let server = source(
        "kinds",
        &format!(
            "SET sql_mode = ''; CREATE TABLE {odd} (id VARCHAR(40) COLLATE utf8mb4_bin PRIMARY KEY, `a\"'\\{{}}` TINYINT, \
                u BIGINT UNSIGNED, i BIGINT, y YEAR, b BIT(64), f FLOAT, d DOUBLE, m DECIMAL(30,9), day DATE, at DATETIME(6), \
                stamp TIMESTAMP(3) NULL, span TIME(2), e ENUM('x','y'), s SET('p','q'), j JSON, t TEXT, \
                raw VARBINARY(300), raw_shape GEOMETRY); \
             INSERT INTO {odd} VALUES ('a:b\\r\\n\\0 *é%', -128, 18446744073709551615, -9223372036854775808, 2155, \
                18446744073709551615, 0.1, -1.7976931348623157e308, -0.05, '0000-00-00', '2024-02-29 01:02:03.000004', \
                '2030-01-01 00:00:00.5', '-838:59:59', 'y', 'p,q', '{{\"k\": [1, null]}}', 'null\\0\"😀', x'{}', POINT(1, 2)); \
             INSERT INTO {odd} (id, t, raw) VALUES ('', '', ''), ('%null', NULL, NULL); \
             CREATE TABLE wide (id INT PRIMARY KEY, {}); INSERT INTO wide (id) VALUES (1); \
             CREATE TABLE blobs (raw VARBINARY(9) PRIMARY KEY); INSERT INTO blobs VALUES (x'ff3a00')",
            String::from_iter((0..=255).map(|byte| format!("{byte:02x}"))),
            Vec::from_iter((0..900).map(|n| format!("c{n} TINYINT DEFAULT 1"))).join(","),
        ),
    );
    let servers =
        [("hash", Wanted::hashes as fn(_, _, _) -> _, "/zoA"), ("json", Wanted::strings, "\"/zoA\"")];
    let jobs = servers.map(|(format, add, blob)| {
        let redis = RedisServer::start(&[]);
        (job("kinds", &redis, &format!("format = \"{format}\"")), redis, add, blob)
    });
    for sql in ["DO 0", &format!("ALTER TABLE kinds.{odd} ADD n INT NOT NULL DEFAULT 3 FIRST")] {
        server.run(&format!("SET sql_mode = ''; {sql}"));
        for (job, redis, add, blob) in &jobs {
            job.sync().ok();
            let wanted = add(Wanted::default(), "kinds.o:d*d%[", "kinds:o%3Ad*d%25[:{id}");
            let mut wanted = add(wanted, "kinds.wide", "kinds:wide:{id}");
            wanted.0.insert(r"kinds:blobs:\xff%3A\x00".into(), [("raw".into(), (*blob).into())].into());
            wanted.assert_in(redis);
            assert_eq!(job.run("verify", &[]).ok(), "");
        }
    }
}

#[test]
fn keys_that_another_tool_loaded_are_adopted_only_on_request() {
    let redis = RedisServer::start(&[]);
    source(
        "loaded",
        "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1,1), (2,2), (3,NULL), (4,4)",
    );
    for command in
        ["HSET t:1 id 1 n 1", "HSET t:3 id 3 n 9 x 1", "SET t:4 {}", "HSET t:5 id 5", "HSET t:count n 4"]
    {
        tell(&redis, command);
    }
    let (job, before) = (job("loaded", &redis, "key = \"t:{id}\""), read(&mut connect(&redis)));
    job.sync().fails(1, &["the job did not write it", "existing"]);
    assert_eq!(read(&mut connect(&redis)), before);

    job.edit("kind =", "existing = \"adopt\"\nkind =");
    job.run("verify", &["--repair"]).ok();
    assert_eq!(ask::<u64>(&redis, "DEL t:count"), 1);
    let wanted = Wanted::default().hashes("loaded.t", "t:{id}");
    wanted.assert_in(&redis);
    tell(&redis, "FLUSHALL");
    job.sync().ok();
    wanted.assert_in(&redis);
}

#[test]
fn a_table_moves_to_other_keys_only_by_a_resync() {
    let redis = RedisServer::start(&[]);
    let server = source(
        "moved",
        "CREATE TABLE t (id INT PRIMARY KEY, code INT NOT NULL UNIQUE); INSERT INTO t VALUES (1,2), (2,3), (3,4)",
    );
    let job = job("moved", &redis, "key = \"t:{id}\"");
    job.sync().ok();
    job.edit("{id}", "{code}");
    server.run("DELETE FROM moved.t WHERE id = 3");
    job.sync().fails(1, &["key or format for moved.t", "resync"]);
    job.run("resync", &["moved.t"]).ok();
    job.sync().ok();
    Wanted::default().hashes("moved.t", "t:{code}").assert_in(&redis);

    server.run("ALTER TABLE moved.t CHANGE code tag INT NOT NULL");
    job.sync().fails(1, &["no column \"code\""]);
    job.edit("{code}", "{tag}");
    job.sync().ok();
    Wanted::default().hashes("moved.t", "t:{tag}").assert_in(&redis);

    server.run("ALTER TABLE moved.t DROP INDEX code; INSERT INTO moved.t VALUES (7, 2)");
    job.sync().fails(1, &["cover no unique index"]);
    job.edit("t:{tag}", "u:{@key}");
    job.run("resync", &["moved.t"]).ok();
    job.sync().ok();
    Wanted::default().hashes("moved.t", "u:{id}").assert_in(&redis);
    assert_eq!(leftovers(&redis), [""; 0]);
}

#[test]
fn a_repair_keeps_a_row_that_took_a_strays_key() {
    let redis = RedisServer::start(&[]);
    let server = source(
        "late",
        "CREATE TABLE t (id INT PRIMARY KEY, n INT NOT NULL UNIQUE); INSERT INTO t VALUES (1,1)",
    );
    let job = job("late", &redis, "key = \"t:{n}\"\nexisting = \"replace\"");
    job.sync().ok();
    for harm in ["HSET t:2 id 9 n 2", "SET t:3 junk", "DEL t:1"] {
        tell(&redis, harm);
    }
    server.run("INSERT INTO late.t VALUES (2,2), (3,3)");
    job.run("verify", &["--repair"]).ok();
    Wanted::default().hashes("late.t", "t:{n}").assert_in(&redis);
}

#[test]
fn a_malformed_key_stops_a_reshape_and_is_repaired_across_it() {
    let redis = RedisServer::start(&[]);
    let server = source(
        "malformed_rows",
        "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1,1), (2,2), (3,3); \
         CREATE TABLE u (id VARCHAR(20) PRIMARY KEY); INSERT INTO u VALUES ('malformed key x'), ('y')",
    );
    let job = job("malformed_rows", &redis, "");
    job.sync().ok();
    tell(&redis, "HSET malformed_rows:t:2 extra 1");
    tell(&redis, "HSET malformed_rows:t:3 extra 1");
    server.run(
        "USE malformed_rows; ALTER TABLE t ADD tier INT NOT NULL DEFAULT 7 FIRST; DELETE FROM t WHERE id = 3; \
         DELETE FROM u WHERE id < 'y'",
    );
    job.sync().fails(1, &["malformed_rows.t changes shape", "\"malformed_rows:t:", "--repair"]);
    job.run("verify", &["--repair"]).ok();
    Wanted::default()
        .hashes("malformed_rows.t", "malformed_rows:t:{id}")
        .hashes("malformed_rows.u", "malformed_rows:u:{id}")
        .assert_in(&redis);
    assert_eq!(leftovers(&redis), [""; 0]);
}

#[test]
fn readers_see_each_transaction_whole_in_a_long_batch() {
    let redis = RedisServer::start(&[]);
    let rows = Vec::from_iter((0..7).map(|id| format!("({id}, 0)"))).join(",");
    let server =
        source("whole", &format!("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES {rows}"));
    let job = job("whole", &redis, "step_keys = 10");
    job.sync().ok();
    server.run(&"UPDATE whole.t SET n = n + 1;".repeat(500));
    let (_running, mut reader) = (job.start("sync", &[]), connect(&redis));
    plimsoll_tests::wait_for("the last transaction", || {
        let counts = Vec::from_iter(read(&mut reader).into_values().map(|row| row["n"].clone()));
        assert_eq!(counts, vec![counts[0].clone(); 7]);
        (counts[0] == "500").then_some(())
    });
}
