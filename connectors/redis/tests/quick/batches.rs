//! Batches made by hand, which meet what Redis does not roll back.

use plimsoll_engine::machine::Body;
use plimsoll_engine::{ErrorKind, Op, Sink};
use plimsoll_kit::{Existing, Target};
use plimsoll_tests::RedisServer;

use super::hand::{Hand, copy, event, keys, rows};
use crate::support::{leftovers, tell};

#[tokio::test]
async fn a_batch_that_cannot_be_applied_leaves_no_trace() {
    for step_keys in [2, 100] {
        let redis = RedisServer::start(&[]);
        let mut hand = Hand::new(Target::new(redis.url()), 1, step_keys).await;
        hand.commit(copy("a", [1])).await.unwrap();
        let batch = || [rows("a", Op::Delete, [1]), rows("a", Op::Insert, 2..6)];

        tell(&redis, "LPUSH d:a:5 mine");
        let error = hand.commit(batch()).await.unwrap_err();
        assert!(error.cause().contains("rejects the row of d.a with the key [5]"), "{error}");
        assert_eq!(leftovers(&redis), [""; 0]);
        assert_eq!((hand.open().await, &*keys(&redis)), (Ok(1), "d:a:1 d:a:5"));

        tell(&redis, "DEL d:a:5");
        tell(&redis, "CONFIG SET maxmemory 1");
        let error = hand.commit(batch()).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Outage && error.cause().contains("OOM"), "{error}");
        assert_eq!((hand.open().await, &*keys(&redis)), (Ok(1), "d:a:1"));

        hand.commit([event("a", Body::Truncate)]).await.unwrap();
        assert_eq!((&*keys(&redis), leftovers(&redis)), ("", Vec::new()));
    }
}

#[tokio::test]
async fn a_batch_that_fails_half_way_is_finished() {
    for step_keys in [2, 100] {
        let redis = RedisServer::start(&[]);
        let mut hand = Hand::new(Target::new(redis.url()), 1, step_keys).await;
        hand.commit(copy("a", [1])).await.unwrap();
        tell(&redis, "ACL SETUSER default -srem");
        let error = hand.commit([rows("a", Op::Insert, 2..5), rows("a", Op::Delete, [1])]).await.unwrap_err();
        assert!(error.remedy().unwrap().contains("allow the user"), "{error}");
        tell(&redis, "ACL SETUSER default +srem");

        // Somebody takes a key between the commit and the rest of its batch.
        tell(&redis, "SET d:a:4 mine");
        assert!(hand.open().await.unwrap_err().cause().contains("cannot finish a committed batch"));
        tell(&redis, "RENAME d:a:4 mine");
        assert_eq!((hand.open().await, &*keys(&redis)), (Ok(2), "d:a:2 d:a:3 d:a:4 mine"));
        assert_eq!(leftovers(&redis), [""; 0]);
    }
}

#[tokio::test]
async fn a_run_that_ends_drops_only_its_own_staged_steps() {
    let redis = RedisServer::start(&[]);
    let mut old = Hand::new(Target::new(redis.url()), 1, 2).await;
    let mut new = Hand::new(Target::new(redis.url()), 1, 2).await;
    new.open().await.unwrap();
    new.write(copy("a", 1..6)).await.unwrap();
    old.sink.close().await.unwrap();
    new.commit([]).await.unwrap();

    new.write([rows("a", Op::Insert, 6..12)]).await.unwrap();
    assert_eq!(leftovers(&redis), ["_plimsoll:steps:0000000000000001"]);
    new.sink.close().await.unwrap();
    assert_eq!((&*keys(&redis), leftovers(&redis)), ("d:a:1 d:a:2 d:a:3 d:a:4 d:a:5", Vec::new()));
}

#[tokio::test]
async fn another_jobs_batch_of_a_later_version_is_not_applied() {
    let redis = RedisServer::start(&[]);
    tell(&redis, "HSET _plimsoll:job:later version 2 at 0 table 0");
    tell(&redis, "SADD _plimsoll:unfinished later");
    tell(&redis, "RPUSH _plimsoll:steps:later unknown");
    let error = Hand::new(Target::new(redis.url()), 1, 100).await.commit(copy("a", [1])).await.unwrap_err();
    assert!(error.cause().contains("has format 2, and this release reads format 1"), "{error}");
}

#[tokio::test]
async fn old_rows_are_served_until_the_new_copy_is_whole() {
    let redis = RedisServer::start(&[]);
    let mut hand = Hand::new(Target::new(redis.url()), 1, 2).await;
    hand.commit(copy("a", 1..6)).await.unwrap();
    for id in [6, 2] {
        hand.commit([event("a", Body::Recopy), event("a", Body::Schema), rows("a", Op::Read, [id])])
            .await
            .unwrap();
        assert_eq!(keys(&redis), "d:a:1 d:a:2 d:a:3 d:a:4 d:a:5 d:a:6");
    }
    hand.commit([event("a", Body::Copied)]).await.unwrap();
    assert_eq!((&*keys(&redis), leftovers(&redis)), ("d:a:2", Vec::new()));
}

#[tokio::test]
async fn another_job_takes_a_table_over_only_if_told_to() {
    let redis = RedisServer::start(&[]);
    let mut target = Target::new(redis.url());
    let (mut old, mut new) =
        (Hand::new(target.clone(), 1, 100).await, Hand::new(target.clone(), 2, 100).await);
    // Both have looked before either commits.
    new.write(copy("a", [3])).await.unwrap();
    old.commit(copy("a", [1, 2]).into_iter().chain(copy("b", [1]))).await.unwrap();
    let error = new.commit([]).await.unwrap_err();
    assert!(error.cause().contains("of d.a in another job, 0000000000000001"), "{error}");

    target.existing = Existing::Replace;
    Hand::new(target, 3, 100).await.commit(copy("a", [2, 3])).await.unwrap();
    assert_eq!(old.commit([rows("a", Op::Delete, [2])]).await.unwrap_err().kind(), ErrorKind::Outage);
    old.open().await.unwrap();
    assert!(
        old.commit([rows("a", Op::Delete, [2])])
            .await
            .unwrap_err()
            .cause()
            .contains("another job has taken it over")
    );
    old.open().await.unwrap();
    old.commit([event("a", Body::Drop), rows("b", Op::Insert, [2])]).await.unwrap();
    assert_eq!(keys(&redis), "d:a:2 d:a:3 d:b:1 d:b:2");
}

#[tokio::test]
async fn version_1_is_read_and_a_later_one_is_refused() {
    let redis = RedisServer::start(&[]);
    let record = concat!(
        r#"{"version":1,"job":"0000000000000001","name":{"database":"d","table":"a"},"layout":{"place":{"database":"d","#,
        r#""table":"a","is_routed":false,"origin":"d.a","merge":null},"format":"hash","segments":[{"before":"d","#,
        r#""column":null,"after":""},{"before":"a","column":null,"after":""},{"before":"","column":0,"after":""}]},"#,
        r#""former":[]}"#
    );
    tell(&redis, &format!("HSET _plimsoll:tables 0000000000000001:d.a {record}"));
    tell(
        &redis,
        "HSET _plimsoll:job:0000000000000001 version 1 epoch 1 batch 0000000000000001-1-7 at 0 table 0",
    );
    tell(&redis, "HSET d:a:1 id 1");
    tell(&redis, "SADD _plimsoll:live:0000000000000001:d.a d:a:1");
    tell(&redis, "SADD _plimsoll:unfinished 0000000000000001");
    // The step makes every key stale, writes key 2, marks key 1 as live and key 4 as stale, and sweeps.
    for command in ["HSET d:a:3 id 3", "HSET d:a:4 id 4", "SADD _plimsoll:live:0000000000000001:d.a d:a:3"] {
        tell(&redis, command);
    }
    let step = b"\x94\xa5table\xa3d.a\xa10\xa0\x91\xa4pour\x94\xa4hash\xa5d:a:2\xa2id\xa12\
        \x92\xa4keep\xa5d:a:1\x92\xa5doubt\xa5d:a:4\x91\xa5sweep";
    let staging = redis::Cmd::rpush("_plimsoll:steps:0000000000000001", &step[..]);
    staging.exec(&mut crate::support::connect(&redis)).unwrap();

    let mut hand = Hand::new(Target::new(redis.url()), 1, 100).await;
    assert_eq!((hand.open().await, &*keys(&redis)), (Ok(7), "d:a:1 d:a:2"));
    hand.commit([event("a", Body::Truncate)]).await.unwrap();
    assert_eq!(keys(&redis), "");
    for later in ["_plimsoll:tables 2:d.b {\"version\":2}", "_plimsoll:job:0000000000000001 version 3"] {
        tell(&redis, &format!("HSET {later}"));
        let version = later.trim_end_matches('}').chars().last().unwrap();
        assert!(hand.open().await.unwrap_err().cause().contains(&format!("has format {version}")));
    }
}
