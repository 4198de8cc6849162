//! Several tables in one index, and whose an index is.

use plimsoll_tests::{Job, OpenSearch, Server, assert_same_rows};
use serde_json::json;

use crate::support::{assert_catches_up, assert_holds, create, job, rows};

pub fn route(from: &str, to: &str) -> String {
    format!("[[sink.route]]\nfrom = \"{from}\"\nto = \"{to}\"\n")
}

fn named(name: &str, job: Job) -> Job {
    job.edit("[snapshot]", &format!("name = \"{name}\"\n[snapshot]"));
    job
}

/// Each origin ends in `DATABASE.t`.
#[track_caller]
pub fn assert_merges(index: &str, origins: &[&str]) {
    let mut wanted = Vec::new();
    for origin in origins {
        for mut row in Server::shared().rows(origin.rsplit('/').next().unwrap().trim_end_matches(".t"), "t") {
            row.insert("_origin".to_owned(), json!(origin));
            row.sort_keys();
            wanted.push(row);
        }
    }
    assert_same_rows(index, &rows(OpenSearch::shared(), index), &wanted);
}

#[test]
fn what_befalls_one_shard_leaves_the_others_alone() {
    ["east_1", "east_2", "west_1"].into_iter().for_each(|database| create(database, 4));
    let jobs = ["east", "west"].map(|name| named(name, job(&format!("{name}_*.*"), &route("*.t", "orders"))));
    let step = |sql: &str, origins: &[&str]| {
        Server::shared().run(sql);
        for running in jobs.each_ref().map(|job| job.start("sync", &["--until-caught-up"])) {
            running.wait().ok();
        }
        assert_merges("orders", origins);
    };
    let all = ["east/east_1.t", "east/east_2.t", "west/west_1.t"];
    step("DO 0", &all);
    OpenSearch::shared().call("GET", "/orders/_doc/east%2Feast_2.t:3", json!(null));
    step(
        "ALTER TABLE east_1.t CHANGE n m VARCHAR(20), ADD tier INT DEFAULT 3; UPDATE east_2.t SET n = 'x'",
        &all,
    );
    step("ALTER TABLE west_1.t CHANGE n m VARCHAR(20), ADD tier INT DEFAULT 3; TRUNCATE east_2.t", &all);
    step("ALTER TABLE west_1.t MODIFY tier TEXT; INSERT INTO west_1.t VALUES (9, 'a', 'gold')", &all);
    for (tier, count) in [("gold", 1), ("3", 8)] {
        let query = json!({"query": {"match": {"tier": tier}}});
        assert_eq!(OpenSearch::shared().call("POST", "/orders/_count", query)["count"], count);
    }
    step("DROP TABLE east_1.t; INSERT INTO east_2.t VALUES (1, 'back')", &all[1..]);
    jobs.iter().for_each(|job| drop(job.run("verify", &[]).ok()));
}

#[test]
fn shards_with_ids_of_their_own_may_pass_a_row_on_but_not_share_it() {
    ["ids_1", "ids_2"].into_iter().for_each(|database| create(database, 2));
    let (server, job) = (Server::shared(), job("ids_*.*", &(route("*.t", "ids") + "origin = \"column\"")));
    server.run("UPDATE ids_2.t SET id = id + 10");
    job.sync().ok();
    server.run("BEGIN; INSERT INTO ids_2.t VALUES (1, 'moved'); DELETE FROM ids_1.t WHERE id = 1; COMMIT");
    job.sync().ok();
    assert_merges("ids", &["ids_1.t", "ids_2.t"]);

    server.run("INSERT INTO ids_2.t VALUES (2, 'twin')");
    job.sync().fails(1, &["ids_2.t", "[2]", "ids_1.t has that key too"]);
    server.run("DELETE FROM ids_2.t WHERE id = 2");
    job.run("resync", &["ids_2.t"]).ok();
    job.sync().ok();
    assert_merges("ids", &["ids_1.t", "ids_2.t"]);
}

#[test]
fn a_job_takes_anothers_index_only_when_told_to() {
    create("owned", 3);
    let (old, new) = (job("owned.*", ""), job("owned.*", "existing = \"refuse\""));
    let mut running = old.start("sync", &[]);
    running.wait_until("the copy", |_| old.status()["tables"][0]["state"] == "live");
    assert!(new.run("check", &[]).stdout.contains("holds owned.t for another job"));
    new.sync().fails(1, &["owned.t", "holds owned.t for another job", "existing"]);
    named("far", job("owned.*", "existing = \"replace\""))
        .sync()
        .fails(1, &["far/owned.t and owned.t of the job", "do not merge"]);

    Server::shared().run("SET sql_log_bin = 0; DELETE FROM owned.t WHERE id = 1");
    new.edit("refuse", "replace");
    new.run("resync", &[]).ok();
    assert_catches_up(&new, "owned");
    running.wait().fails(1, &["another job has taken over the rows of owned.t"]);
}

#[test]
fn a_table_moves_with_a_resync() {
    ["move_1", "move_2"].into_iter().for_each(|database| create(database, 3));
    let (search, job) = (OpenSearch::shared(), job("move_1.*", &route("move_1.t", "first")));
    job.sync().ok();
    job.edit("first", "second");
    job.sync().fails(1, &["routes for move_1.t", "resync"]);
    job.run("resync", &["move_1.t"]).ok();
    job.sync().ok();
    assert_holds(search, "second", "move_1", "t");
    assert_eq!(rows(search, "first").len(), 0);

    // Its ids change as another shard joins it.
    job.edit("move_1.", "move_*.");
    job.run("resync", &["move_1.t"]).ok();
    job.sync().ok();
    assert_merges("second", &["move_1.t", "move_2.t"]);
    crate::support::job("move_2.*", &route("move_2.t", "first")).sync().ok();
}

#[test]
fn a_removed_table_that_a_shard_has_joined_is_dropped_alone() {
    ["joined_1", "joined_2"].into_iter().for_each(|database| create(database, 3));
    let job = job("joined_1.*", &route("joined_1.t", "joined"));
    job.sync().ok();
    job.edit("joined_1.*", "joined_2.*");
    job.edit("joined_1.t", "joined_*.t");
    job.sync().ok();
    assert_eq!(rows(OpenSearch::shared(), "joined").len(), 6);
    job.edit("tables =", "drop_removed = [\"joined_1.t\"]\ntables =");
    job.sync().ok();
    assert_merges("joined", &["joined_2.t"]);
}

#[test]
fn another_tools_documents_are_replaced_once_every_shard_is_copied() {
    ["mixed_1", "mixed_2"].into_iter().for_each(|database| create(database, 3));
    OpenSearch::shared().call("POST", "/mixed/_doc?routing=x", json!({"id": 1}));
    job("mixed_*.*", &format!("existing = \"replace\"\n{}", route("*.t", "mixed"))).sync().ok();
    assert_merges("mixed", &["mixed_1.t", "mixed_2.t"]);
}
