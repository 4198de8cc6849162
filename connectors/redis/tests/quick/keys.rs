//! Which templates and servers are refused.

use std::sync::Arc;

use plimsoll_engine::{Column, ErrorKind, Table, TableName, UniqueIndex};
use plimsoll_kit::{Destination, Report, Route, Routes, Target};
use plimsoll_redis::Redis;
use plimsoll_tests::RedisServer;
use serde_json::{Value, json};

use crate::support::tell;

/// `d.NAME (id, email UNIQUE, note)`.
pub fn table(name: &str) -> Arc<Table> {
    let columns = [("id", "int", false), ("email", "varchar(9)", true), ("note", "text", true)];
    let columns = columns.map(|(name, sql_type, nullable)| Column::new(name, sql_type, nullable)).into();
    let mut table = Table::new(TableName::new("d", name), columns, UniqueIndex::new("PRIMARY", vec![0]));
    table.unique.push(UniqueIndex::new("email", vec![1]));
    Arc::new(table)
}

async fn check(target: Target, options: Value, tables: &[Arc<Table>]) -> Report {
    Redis::new(target, serde_json::from_value(options).unwrap()).unwrap().check(None, tables).await
}

#[track_caller]
fn assert_says(found: &[plimsoll_engine::Error], words: &[&str]) {
    let fits =
        found.iter().zip(words).all(|(error, word)| error.cause().contains(word) && error.remedy().is_some());
    assert!(fits && found.len() == words.len(), "wanted {words:?}, got {found:#?}");
}

#[test]
fn bad_settings_are_refused_before_any_connection() {
    let new = |url: &str, options| Redis::new(Target::new(url), serde_json::from_value(options).unwrap());
    for key in ["", "user", "user:{", "user:}{id}", "{}", "{@id}", "{@place}:{{id}}"] {
        assert_eq!(
            new("redis://localhost", json!({"key": key})).unwrap_err().kind(),
            ErrorKind::Config,
            "{key}"
        );
    }
    assert!(new("redis://localhost", json!({"step_keys": 0})).is_err());
    assert!(new("redis://localhost/cache", json!({})).is_err());
    assert!(!format!("{:?}", new("rediss://u:secret@localhost/3", json!({})).unwrap()).contains("secret"));
}

#[tokio::test]
async fn no_two_rows_can_share_a_key() {
    let (redis, tables) = (RedisServer::start(&[]), [table("a"), table("b")]);
    for (a, b, problems) in [
        ("a:{id}", "b:{email}", &[][..]),
        ("a:{id}", "a:{note}:{id}", &[]),
        ("a:x{id}", "a:y{id}", &[]),
        ("{{a}}:{id}.x", "{{a}}:{id}.y", &[]),
        ("a:{id}", "a:{email}", &["could collide"]),
        ("a:{id}", "a:x{id}", &["could collide"]),
        ("a:x:{id}", "a:{email}:{id}", &["could collide"]),
        ("a:{note}", "b:{id}-{email}", &["no unique index", "no colon"]),
        ("a:{absent}", "{email}:job", &["no column", "_plimsoll:"]),
    ] {
        let options = json!({"key": b, "table": [{"from": "d.a", "key": a}]});
        assert_says(&check(Target::new(redis.url()), options, &tables).await.problems, problems);
    }

    let mut merged = Target::new(redis.url());
    merged.routes = Routes::new(None, vec![Route::new("d.*", "all").unwrap()]).unwrap();
    assert_says(&check(merged.clone(), json!({}), &tables).await.problems, &[]);
    assert_says(
        &check(merged, json!({"key": "all:{id}"}), &tables[..1]).await.problems,
        &["lacks its origin"],
    );

    let mut keyless = Table::clone(&tables[0]);
    keyless.key.columns.clear();
    assert_says(
        &check(Target::new(redis.url()), json!({}), &[keyless.into()]).await.problems,
        &["d.a has no key"],
    );
}

#[tokio::test]
async fn check_flags_what_could_lose_rows() {
    let redis = RedisServer::start(&[]);
    for (command, problems, warnings) in [
        ("SET d:a:count 1", &[][..], &["no append-only file"][..]),
        ("CONFIG SET appendonly yes", &[], &["appendfsync everysec"]),
        ("CONFIG SET appendfsync always", &[], &[]),
        ("CONFIG SET maxmemory-policy volatile-lru maxmemory 1gb", &[], &["volatile-lru"]),
        ("CONFIG SET maxmemory-policy allkeys-lru", &["allkeys-lru"], &[]),
        ("CONFIG SET maxmemory 0", &[], &["allkeys-lru"]),
        ("LPUSH d:a:7 x", &["\"d:a:7\""], &["allkeys-lru"]),
        ("ACL SETUSER default -unlink", &["denies the user unlink"], &[]),
    ] {
        tell(&redis, command);
        let report = check(Target::new(redis.url()), json!({}), &[table("a")]).await;
        assert_says(&report.problems, problems);
        assert_says(&report.warnings, warnings);
    }
}
