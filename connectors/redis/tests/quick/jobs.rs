//! Whole jobs, through the command.

use plimsoll_tests::{RedisServer, Rereads, Server};

use crate::support::{Wanted, ask, job, leftovers, source, tell};

#[test]
fn keys_follow_a_unique_index_through_changes_and_a_flush() {
    let redis = RedisServer::start(&[]);
    let server = source(
        "shop",
        "CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(20) UNIQUE, note TEXT, raw BLOB); \
         INSERT INTO users VALUES (1, 'a:b', '', x'00ff'), (2, 'a%3Ab', NULL, ''), (3, NULL, 'é', NULL), (4, NULL, 'x', NULL); \
         CREATE TABLE pairs (a VARCHAR(9), b VARCHAR(9), n BIGINT UNSIGNED, PRIMARY KEY (a, b)); \
         INSERT INTO pairs VALUES ('x:y', 'z', 18446744073709551615), ('x', 'y:z', NULL)",
    );
    let tables =
        "format = \"json\"\n[[sink.table]]\nfrom = \"shop.users\"\nkey = \"user:{email}\"\nformat = \"hash\"";
    let job = job("shop", &redis, tables);
    let wanted =
        || Wanted::default().hashes("shop.users", "user:{email}").strings("shop.pairs", "shop:pairs:{a}:{b}");
    job.sync().ok();
    wanted().assert_in(&redis);
    assert!(ask::<bool>(&redis, "EXISTS user:%null,3") && ask::<bool>(&redis, "EXISTS user:a%253Ab"));

    server.run(
        "USE shop; BEGIN; UPDATE users SET email = NULL WHERE id = 1; UPDATE users SET email = 'a:b' WHERE id = 2; \
         UPDATE users SET email = 'a%3Ab', note = NULL WHERE id = 1; UPDATE users SET email = 'c' WHERE id = 3; COMMIT; \
         ALTER TABLE users ADD tier INT NOT NULL DEFAULT 7 FIRST, DROP raw; ALTER TABLE pairs CHANGE n m BIGINT UNSIGNED",
    );
    job.sync().ok();
    wanted().assert_in(&redis);

    let (mut running, wanted) = (job.start("sync", &[]), wanted());
    running.wait_until("its start", |running| running.said().contains("resuming after"));
    tell(&redis, "FLUSHALL");
    running.wait_until("a new copy", |_| wanted.is_in(&redis));
}

#[test]
fn verify_finds_every_kind_of_harm_and_repairs_it() {
    let redis = RedisServer::start(&[]);
    source(
        "harm",
        "CREATE TABLE a (id INT PRIMARY KEY, n INT); INSERT INTO a VALUES (1,1), (2,2), (3,3), (4,4), (5,5), (6,6); \
         CREATE TABLE b (id INT PRIMARY KEY, n INT NOT NULL UNIQUE); INSERT INTO b SELECT * FROM a",
    );
    let job = job("harm", &redis, "[[sink.table]]\nfrom = \"harm.b\"\nkey = \"b:{n}\"\nformat = \"json\"");
    job.sync().ok();
    assert_eq!(job.run("verify", &[]).ok(), "");
    for harm in [
        "DEL harm:a:1 harm:a:3 b:1",
        "HSET harm:a:2 n 9",
        "LPUSH harm:a:3 x",
        "HSET harm:a:4 n 04",
        "HSET harm:a:5 extra 1",
        "HSET harm:a:8 id 8",
        "SET harm:a:9 junk",
        "SET b:2 {\"id\":9,\"n\":2}",
        "SET b:7 {\"id\":3,\"n\":7}",
        "SET b:4 {\"id\":4}",
    ] {
        tell(&redis, harm);
    }
    let found = job.run("verify", &[]);
    assert_eq!(found.code, Some(3), "{found:?}");
    for line in
        ["missing    harm.a:[1]", "different  harm.a:[2]", "stray      harm.a:[8]", "malformed key harm:a:9"]
    {
        assert!(found.stdout.contains(line), "{line} is not in {}", found.stdout);
    }
    job.run("verify", &["--repair"]).fails(1, &["the job did not write it", "existing"]);
    assert_eq!(ask::<String>(&redis, "GET harm:a:9"), "junk");

    job.edit("kind =", "existing = \"replace\"\nkind =");
    job.run("verify", &["--repair"]).ok();
    Wanted::default().hashes("harm.a", "harm:a:{id}").strings("harm.b", "b:{n}").assert_in(&redis);
    assert_eq!((job.run("verify", &[]).ok(), leftovers(&redis)), (String::new(), Vec::new()));
}

#[test]
fn a_removed_table_has_its_keys_until_it_is_dropped() {
    let redis = RedisServer::start(&[]);
    source(
        "handover",
        "CREATE TABLE old (id INT PRIMARY KEY); INSERT INTO old VALUES (1), (2); \
         CREATE TABLE new LIKE old; INSERT INTO new VALUES (2), (3)",
    );
    let job = job("handover", &redis, "key = \"user:{id}\"");
    job.edit("handover.*", "handover.old");
    job.sync().ok();
    job.edit("handover.old", "handover.new");
    let checked = job.run("check", &[]);
    assert!(
        checked.code == Some(1) && checked.stdout.contains("handover.old in `drop_removed`"),
        "{checked:?}"
    );
    job.sync().fails(1, &["handover.old in `drop_removed`"]);
    Wanted::default().hashes("handover.old", "user:{id}").assert_in(&redis);
    job.edit("tables =", "drop_removed = [\"handover.old\"]\ntables =");
    job.run("check", &[]).ok();
    job.sync().ok();
    Wanted::default().hashes("handover.new", "user:{id}").assert_in(&redis);
}

#[test]
fn hashes_that_are_read_again_get_only_differences_through_kills() {
    let redis = RedisServer::start(&[]);
    let rereads = Rereads::new(Server::shared(), "reread", &["keyless"]);
    let job = job("reread", &redis, "");
    job.sync().ok();
    // A key that is written again loses its time to live.
    let untouched =
        ["same", "shorter", "partition", "scale", "unsigned"].map(|table| format!("reread:{table}:99"));
    untouched.iter().for_each(|key| tell(&redis, &format!("EXPIRE {key} 9999")));
    rereads.migrate();
    rereads.sync_through_kills(&job);
    let add =
        |wanted: Wanted, table| wanted.hashes(&format!("reread.{table}"), &format!("reread:{table}:{{id}}"));
    rereads.cases.iter().map(|case| case.table).fold(Wanted::default(), add).assert_in(&redis);
    assert!(untouched.iter().all(|key| ask::<i64>(&redis, &format!("TTL {key}")) > 0));
    assert_eq!(leftovers(&redis), [""; 0]);
}

#[test]
fn a_key_goes_if_its_column_is_retyped_and_loses_the_value() {
    let redis = RedisServer::start(&[]);
    let server = source(
        "retyped",
        "CREATE TABLE t (id INT PRIMARY KEY, code VARCHAR(9) NOT NULL UNIQUE); INSERT INTO t VALUES (1, '1'), (2, 'two'), (3, '03')",
    );
    let job = job("retyped", &redis, "key = \"code:{code}\"");
    job.sync().ok();
    server.run("SET sql_mode = ''; ALTER TABLE retyped.t MODIFY code INT NOT NULL");
    job.sync().ok();
    Wanted::default().hashes("retyped.t", "code:{code}").assert_in(&redis);
}
