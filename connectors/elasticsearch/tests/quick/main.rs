//! The most telling cases, against a real OpenSearch.
#![allow(clippy::unwrap_used, reason = "these are tests")]

mod hosted;
#[path = "../support/mod.rs"]
mod support;
mod types;

use plimsoll_tests::{OpenSearch, Removals, Server, check_cascades};
use serde_json::json;

use crate::support::{assert_catches_up, assert_holds, create, job, rows};

#[test]
fn it_keeps_the_contract() {
    support::contract::check(1, false);
}

#[test]
fn documents_follow_changes_and_are_repaired() {
    create("shop", 5);
    let (server, search, job) = (Server::shared(), OpenSearch::shared(), job("shop.*", ""));
    assert_catches_up(&job, "shop");
    server.run(
        "USE shop; UPDATE t SET id = 9 WHERE id = 1; ALTER TABLE t CHANGE n m VARCHAR(20), ADD n INT DEFAULT 7; \
         DELETE FROM t WHERE id = 2",
    );
    assert_catches_up(&job, "shop");

    search.call("POST", "/shop.t/_update/3", json!({"doc": {"n": 8}}));
    let verified = job.run("verify", &[]);
    assert!(
        verified.code == Some(3) && verified.stdout.contains("n is 7 in the source and 8"),
        "{verified:?}"
    );
    job.run("verify", &["--repair"]).ok();
    assert_holds(search, "shop.t", "shop", "t");

    search.call("DELETE", "/shop.t-*", json!(null));
    job.sync().fails(1, &["the index shop.t", "was deleted", "resync"]);
}

#[test]
fn removed_tables_stay_until_they_are_dropped() {
    let search = OpenSearch::shared();
    Removals {
        server: Server::shared(),
        database: "removed",
        job: &job("removed.*", ""),
        rows: &|table| rows(search, &format!("removed.{table}")),
        delete: &|table| drop(search.call("DELETE", &format!("/removed.{table}"), json!(null))),
    }
    .check();
}

#[test]
fn tables_that_are_read_again_get_only_differences() {
    let left_out =
        ["shorter", "required", "document", "unique", "token", "digits", "folded", "retyped", "dropped"];
    support::check_rereads("reread", &left_out, |_, job| drop(job.sync().ok()));
}

#[test]
fn cascades_arrive() {
    let (search, job) = (OpenSearch::shared(), job("cascading.*", ""));
    check_cascades(Server::shared(), "cascading", &job, &|table| rows(search, &format!("cascading.{table}")));
}
