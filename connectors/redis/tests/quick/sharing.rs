//! Tables whose keys could collide.

use plimsoll_engine::Op;
use plimsoll_engine::machine::Body;
use plimsoll_kit::{Captured, Destination, Merge, Route, Routes, Target};
use plimsoll_redis::{Options, Redis};
use plimsoll_tests::RedisServer;

use super::hand::{Hand, copy, event, keys, rows};
use super::keys::table;
use crate::support::{ask, leftovers, tell};

fn routed(redis: &RedisServer, route: Route) -> Target {
    let mut target = Target::new(redis.url());
    target.routes = Routes::new(None, vec![route]).unwrap();
    target
}

fn shards(redis: &RedisServer) -> Target {
    routed(redis, Route::new("d.*", "t").unwrap().merge(Merge::Column))
}

#[tokio::test]
async fn shards_that_share_keys_never_take_each_others() {
    for step_keys in [1, 100] {
        let redis = RedisServer::start(&[]);
        let mut hand = Hand::new(shards(&redis), 1, step_keys).await;
        hand.commit(copy("a", [1, 2, 3]).into_iter().chain(copy("b", [4]))).await.unwrap();
        for (id, before) in [(1, None), (9, Some(rows("a", Op::Insert, [9])))] {
            let error =
                hand.commit(before.into_iter().chain([rows("b", Op::Insert, [id])])).await.unwrap_err();
            assert!(error.cause().ends_with(&format!("\"t:{id}\" holds a row of d.a")), "{error}");
            assert_eq!(hand.open().await, Ok(1));
        }
        // Rows move from one shard to the other, in a batch and during a new copy.
        hand.commit([rows("a", Op::Delete, [1]), rows("b", Op::Insert, [1]), event("a", Body::Recopy)])
            .await
            .unwrap();
        hand.commit([rows("b", Op::Insert, [2])].into_iter().chain(copy("a", [5]))).await.unwrap();
        assert_eq!(keys(&redis), "t:1 t:2 t:4 t:5");
        hand.commit([event("b", Body::Drop)]).await.unwrap();
        assert_eq!(keys(&redis), "t:5");
    }
}

#[tokio::test]
async fn shards_that_collide_within_one_batch_are_rejected_before_its_commit() {
    for step_keys in [1, 100] {
        let redis = RedisServer::start(&[]);
        let mut hand = Hand::new(shards(&redis), 1, step_keys).await;
        let wanted = "rejects the row of d.b with the key [2]: the key \"t:2\" holds a row of d.a";
        let error = hand.commit(copy("a", [1, 2]).into_iter().chain(copy("b", [2]))).await.unwrap_err();
        assert!(error.cause().ends_with(wanted), "{error}");
        assert_eq!((hand.open().await, &*keys(&redis)), (Ok(0), ""));

        hand.commit(copy("b", []).into_iter().chain(copy("a", [1, 2]))).await.unwrap();
        hand.commit([event("a", Body::Recopy), event("a", Body::Schema)]).await.unwrap();
        let (again, taken) = (|| rows("a", Op::Read, [2]), || rows("b", Op::Insert, [2]));
        for batch in [vec![again(), taken()], vec![again(), event("a", Body::Copied), taken()]] {
            let error = hand.commit(batch).await.unwrap_err();
            assert!(error.cause().ends_with(wanted), "{error}");
            assert_eq!(hand.open().await, Ok(2));
        }
        hand.commit([again(), event("a", Body::Truncate), taken()]).await.unwrap();
        assert_eq!((&*keys(&redis), &*ask::<String>(&redis, "HGET t:2 _origin")), ("t:2", "d.b"));
    }
}

#[tokio::test]
async fn a_table_gets_the_keys_of_one_that_its_batch_drops() {
    for step_keys in [1, 100] {
        let redis = RedisServer::start(&[]);
        let [old, mut new] = ["d.a", "d.b"].map(|from| routed(&redis, Route::new(from, "t").unwrap()));
        let mut captured = Captured::new("mysql://source".into(), None, vec!["d.b".into()], Vec::new());
        captured.drop_removed = vec!["d.a".into()];
        new.captured = Some(captured);
        Hand::new(old, 1, step_keys).await.commit(copy("a", [1, 2])).await.unwrap();
        let report = Redis::new(new.clone(), Options::default()).unwrap().check(Some(1), &[table("b")]).await;
        assert_eq!(report.problems, []);

        let mut hand = Hand::new(new, 1, step_keys).await;
        let batch = || [event("a", Body::Drop)].into_iter().chain(copy("b", [2, 3]));
        tell(&redis, "SET t:9 mine");
        let error = hand.commit(batch()).await.unwrap_err();
        assert!(error.cause().contains("has the key \"t:9\""), "{error}");
        tell(&redis, "DEL t:9");
        hand.open().await.unwrap();
        hand.commit(batch()).await.unwrap();
        assert_eq!((&*keys(&redis), leftovers(&redis)), ("t:2 t:3", Vec::new()));
    }
}
