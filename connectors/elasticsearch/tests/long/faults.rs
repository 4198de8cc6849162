//! A server that is down or busy, and data that is lost.

use plimsoll_tests::{OpenSearch, Server};
use serde_json::json;

use crate::support::{assert_catches_up, assert_holds, create, job, job_into, rows};

#[test]
fn a_busy_server_is_waited_for() {
    let limits =
        ["thread_pool.write.size=1", "thread_pool.write.queue_size=1", "indexing_pressure.memory.limit=60kb"];
    let (server, search) = (Server::shared(), OpenSearch::start(&limits));
    create("busy", 6000);
    search.call("PUT", "/busy.t", json!({"settings": {"number_of_shards": 4}}));
    let job = job_into(&search.url(), "busy.*", "bulk_bytes = 100000\nbulk_requests = 8");
    job.sync().ok();
    server.run("UPDATE busy.t SET n = 'x'; DELETE FROM busy.t WHERE id % 3 = 0");
    job.sync().ok();
    assert_holds(&search, "busy.t", "busy", "t");
    // The first refuses whole requests, and the second the items for one shard.
    let nodes = search.call("GET", "/_nodes/stats/indexing_pressure,thread_pool", json!(null));
    let node = nodes["nodes"].as_object().unwrap().values().next().unwrap();
    assert!(node["indexing_pressure"]["memory"]["total"]["coordinating_rejections"].as_u64() > Some(0));
    assert!(node["thread_pool"]["write"]["rejected"].as_u64() > Some(0));

    // No wait would let this one in.
    server.run(
        "ALTER TABLE busy.t MODIFY n MEDIUMTEXT; UPDATE busy.t SET n = REPEAT('x', 100000) WHERE id = 4",
    );
    job.sync().fails(1, &["busy.t", "[4]", "more than a request may have", "park"]);
}

#[test]
fn a_full_disk_is_waited_for() {
    create("full", 3);
    let (search, job) = (OpenSearch::shared(), job("full.*", ""));
    let mut running = job.start("sync", &[]);
    running.wait_until("the copy", |_| job.status()["tables"][0]["state"] == "live");
    let block = |is_on| {
        search.call("PUT", "/full.t/_settings", json!({"index.blocks.read_only_allow_delete": is_on}))
    };
    block(true);
    Server::shared().run("UPDATE full.t SET n = 'later'");
    running.wait_until("a refusal", |running| running.said().contains("too busy"));
    block(false);
    running.wait_until("the update", |_| rows(search, "full.t").iter().all(|row| row["n"] == "later"));
}

#[test]
fn a_deleted_index_is_noticed_and_not_made_again_by_the_server() {
    let (server, search) = (Server::shared(), OpenSearch::shared());
    for (database, write) in
        [("gone_a", "DELETE FROM t WHERE id = 1"), ("gone_b", "UPDATE t SET n = 0"), ("gone_c", "DO 0")]
    {
        create(database, 3);
        let (job, index) = (job(&format!("{database}.*"), ""), format!("{database}.t"));
        let mut running = job.start("sync", &[]);
        running.wait_until("the copy", |_| job.status()["tables"][0]["state"] == "live");
        search.call("DELETE", &format!("/{index}"), json!(null));
        server.run(&format!("USE {database}; {write}"));
        running.wait().fails(1, &[&index, "was deleted", "resync"]);
        let indexes = search.call("GET", "/_aliases", json!(null));
        assert!(
            !indexes.as_object().unwrap().keys().any(|name| *name == index || name.starts_with("Plimsoll"))
        );
        assert!(job.run("check", &[]).stdout.contains("was deleted"));

        job.run("resync", &[&index]).ok();
        assert_catches_up(&job, database);
    }
}

#[test]
fn a_job_starts_over_when_its_record_is_old_or_lost() {
    create("again", 4);
    let (server, search, job) =
        (Server::shared(), OpenSearch::shared(), job("again.*", "state_index = \"again\""));
    assert_catches_up(&job, "again");
    let (id, backup) = search.documents("again").into_iter().find(|(id, _)| id.starts_with("job-")).unwrap();
    for n in 0..3 {
        server.run(&format!("UPDATE again.t SET n = {n}"));
        assert_catches_up(&job, "again");
    }
    search.call("PUT", &format!("/again/_doc/{id}"), backup.into());
    server.run("DELETE FROM again.t WHERE id = 1; UPDATE again.t SET n = 'restored'");
    job.sync().fails(1, &["ends at batch"]);
    job.run("resync", &[]).ok();
    assert_catches_up(&job, "again");

    search.call("DELETE", "/again", json!(null));
    server.run("DELETE FROM again.t WHERE id = 2; UPDATE again.t SET n = 'lost'");
    job.sync().fails(1, &["is empty", "resync"]);
    job.run("resync", &[]).ok();
    assert_catches_up(&job, "again");
}

#[test]
fn readers_keep_the_old_documents_until_a_new_copy_is_whole() {
    create("recopy", 600);
    let (server, search, job) = (Server::shared(), OpenSearch::shared(), job("recopy.*", ""));
    assert_catches_up(&job, "recopy");
    search.call("PUT", "/recopy.t/_doc/note", json!({"n": "not the job's"}));
    server.run("SET sql_log_bin = 0; DELETE FROM recopy.t WHERE id <= 100; UPDATE recopy.t SET n = 'new'");
    job.edit("chunk_rows = 200", "chunk_rows = 20\nrows_per_second = 100");
    job.run("resync", &["recopy.t"]).ok();
    job.start("sync", &[]).wait_until("some of the copy", |_| {
        let rows = rows(search, "recopy.t");
        assert!(rows.len() >= 501);
        rows.iter().any(|row| row["n"] == "new")
    });
    // The shape changes while documents of both copies are there.
    server.run("ALTER TABLE recopy.t CHANGE n m VARCHAR(20), ADD n INT DEFAULT 1");
    job.edit("rows_per_second = 100", "");
    job.sync().ok();
    let verified = job.run("verify", &[]);
    search.call("DELETE", "/recopy.t/_doc/note", json!(null));
    assert_holds(search, "recopy.t", "recopy", "t");
    let says_so = verified.stderr.contains("1 documents in the index recopy.t are not rows");
    assert!(verified.code == Some(0) && says_so, "{verified:?}");
}

#[test]
fn an_index_that_is_restored_in_place_is_noticed() {
    create("restored", 3);
    let (search, job) = (OpenSearch::shared(), job("restored.*", ""));
    assert_catches_up(&job, "restored");
    let restore = search.snapshot("restored.t");
    Server::shared().run("DELETE FROM restored.t WHERE id = 1; UPDATE restored.t SET n = 'later'");
    assert_catches_up(&job, "restored");
    restore();
    job.sync().fails(1, &["the index restored.t", "was deleted or replaced", "resync"]);
    job.run("resync", &["restored.t"]).ok();
    assert_catches_up(&job, "restored");
}

#[test]
fn an_index_that_ceases_to_be_durable_stops_the_job() {
    create("lax", 3);
    let (search, job) = (OpenSearch::shared(), job("lax.*", ""));
    assert_catches_up(&job, "lax");
    let set = |durability| search.call("PUT", "/lax.t/_settings", json!({"translog.durability": durability}));
    set("async");
    Server::shared().run("UPDATE lax.t SET n = 'later'");
    job.sync().fails(1, &["the index lax.t", "before they are durable"]);
    job.sync().fails(1, &["the index lax.t", "before they are durable"]);
    set("request");
    assert_catches_up(&job, "lax");
}
