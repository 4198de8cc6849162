//! `verify`, `--repair`, and indexes that another tool has loaded.

use plimsoll_tests::{OpenSearch, Server};
use serde_json::json;

use crate::support::{assert_catches_up, assert_holds, create, job};

#[test]
fn documents_that_were_changed_by_hand_are_found_and_repaired() {
    create("hand", 1500);
    let (search, job) = (OpenSearch::shared(), job("hand.*", ""));
    let mut running = job.start("sync", &[]);
    running.wait_until("the copy", |_| job.status()["tables"][0]["state"] == "live");
    job.run("verify", &[]).ok();

    search.call("POST", "/hand.t/_update/1", json!({"doc": {"n": "edited"}}));
    search.call("POST", "/hand.t/_update/2", json!({"doc": {"id": 3}}));
    search.call("PUT", "/hand.t/_doc/4", json!({"id": 4, "n": 4}));
    search.call("PUT", "/hand.t/_doc/5?version_type=external&version=6000000000000000000", json!({"id": 5}));
    search.call("DELETE", "/hand.t/_doc/6", json!(null));
    search.call("DELETE", "/hand.t/_doc/7?version_type=external&version=7000000000000000000", json!(null));
    search.call("PUT", "/hand.t/_doc/9000", json!({"id": 9000, "n": "stray"}));
    let verified = job.run("verify", &["--json"]);
    let found = verified.stdout.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let mut found =
        Vec::from_iter(found.filter_map(|line| Some(format!("{} {}", line.get("key")?, line["kind"]))));
    found.sort();
    let wanted = r#"[1] "different",[2] "different",[4] "different",[5] "different",[6] "missing",[7] "missing",[9000] "stray""#;
    assert_eq!((verified.code, &*found.join(",")), (Some(3), wanted), "{verified:?}");

    job.run("verify", &["--repair"]).ok();
    assert_holds(search, "hand.t", "hand", "t");
    job.run("verify", &[]).ok();
}

#[test]
fn an_index_that_another_tool_loaded_is_adopted() {
    create("adopt", 4);
    let (server, search) = (Server::shared(), OpenSearch::shared());
    search.call("PUT", "/adopt-v1", json!({"aliases": {"adopt.t": {}}}));
    for (id, n) in [(1, "1"), (2, "2"), (3, "wrong"), (8, "stray")] {
        search.call("PUT", &format!("/adopt.t/_doc/{id}"), json!({"id": id, "n": n}));
    }
    job("adopt.*", "").sync().fails(1, &["documents that this job did not write", "adopt"]);

    let job = job("adopt.*", "existing = \"adopt\"");
    job.run("verify", &["--repair"]).ok();
    assert_holds(search, "adopt-v1", "adopt", "t");
    assert_eq!(search.call("GET", "/adopt.t/_doc/1", json!(null))["_version"], 1);

    // What was right as it stood is the job's from now on.
    job.edit("existing = \"adopt\"", "");
    for sql in ["ALTER TABLE adopt.t ADD m INT DEFAULT 2", "TRUNCATE adopt.t"] {
        server.run(sql);
        assert_catches_up(&job, "adopt");
    }
}

#[test]
fn documents_under_other_ids_cannot_be_adopted_but_a_copy_replaces_them() {
    create("random", 2);
    OpenSearch::shared().call("POST", "/random.t/_doc", json!({"id": 1, "n": "1"}));
    let job = job("random.*", "existing = \"adopt\"");
    job.run("verify", &["--repair"]).fails(1, &["is not stored under the id", "resync", "every table"]);
    job.run("resync", &[]).ok();
    assert_catches_up(&job, "random");
}

#[test]
fn large_documents_are_read_in_short_pages() {
    create("wide", 40);
    let (server, job) = (Server::shared(), job("wide.*", ""));
    server.run("ALTER TABLE wide.t ADD body LONGBLOB; UPDATE wide.t SET body = REPEAT('x', 700000)");
    job.sync().ok();
    server.run("ALTER TABLE wide.t CHANGE n m VARCHAR(20)");
    job.sync().ok();
    job.run("verify", &[]).ok();
}
