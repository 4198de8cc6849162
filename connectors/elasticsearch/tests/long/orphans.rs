//! Tables that were dropped while the sink was out of step with the job.

use plimsoll_tests::{OpenSearch, Server};
use serde_json::json;

use super::merging::{assert_merges, route};
use crate::support::{assert_catches_up, create, job, rows};

/// The backup has the job's record, and the indexes too, which get new uuids.
#[test]
fn dropped_tables_go_and_parked_ones_stay_when_the_indexes_are_restored_too() {
    let name = "backup";
    let (server, search) = (Server::shared(), OpenSearch::shared());
    (1..=3).for_each(|shard| create(&format!("{name}_{shard}"), 3));
    server.run(&format!(
        "USE {name}_1; CREATE TABLE u LIKE t; INSERT INTO u SELECT * FROM t; \
         CREATE TABLE kept LIKE t; INSERT INTO kept SELECT * FROM t"
    ));
    let state = format!("{name}-state");
    let job = job(&format!("{name}_*.*"), &format!("state_index = \"{state}\"\n{}", route("*.t", name)));
    job.sync().ok();
    let backup = search.documents(&state);
    let restores = ["backup", "backup_1.u"].map(|index| search.snapshot(index));
    for n in 0..3 {
        server.run(&format!("UPDATE {name}_1.t SET n = {n}"));
        job.sync().ok();
    }
    restores.iter().for_each(|restore| restore());
    for (id, record) in backup {
        search.call("PUT", &format!("/{state}/_doc/{id}"), record.into());
    }
    server.run(&format!("DROP TABLE {name}_1.u, {name}_2.t"));
    job.edit("tables =", "exclude = [\"*.kept\"]\ntables =");
    job.run("resync", &[]).ok();
    job.run("park", &[&format!("{name}_3.t")]).ok();
    job.sync().ok();
    assert_merges(name, &[&format!("{name}_1.t"), &format!("{name}_3.t")]);
    assert_eq!(rows(search, &format!("{name}_1.u")).len(), 0);
    assert_eq!(rows(search, &format!("{name}_1.kept")).len(), 3);

    server.run(&format!("DROP TABLE {name}_3.t"));
    job.run("resync", &[&format!("{name}_3.t")]).ok();
    job.sync().ok();
    assert_merges(name, &[&format!("{name}_1.t")]);
    job.run("verify", &[]).ok();
}

#[test]
fn a_drop_takes_only_the_jobs_own_documents_from_a_restored_index() {
    create("partly", 2);
    let (server, search) = (Server::shared(), OpenSearch::shared());
    search.call("PUT", "/partly.t/_doc/1", json!({"id": 1, "n": "1"}));
    let job = job("partly.*", "existing = \"adopt\"");
    job.run("verify", &["--repair"]).ok();
    search.snapshot("partly.t")();
    job.run("park", &["partly.t"]).ok();
    server.run("DROP TABLE partly.t");
    let synced = job.sync();
    assert!(synced.code == Some(0) && synced.stderr.contains("has left the index partly.t"), "{synced:?}");
    assert_eq!(Vec::from_iter(search.documents("partly.t").into_iter().map(|(id, _)| id)), ["1"]);
}

#[test]
fn an_old_record_takes_only_the_jobs_own_documents() {
    create("reused", 2);
    let (server, search) = (Server::shared(), OpenSearch::shared());
    server.run("USE reused; CREATE TABLE u LIKE t; INSERT INTO u SELECT * FROM t");
    let job = job("reused.*", "state_index = \"reused\"\nexisting = \"replace\"");
    job.sync().ok();
    let backup = search.documents("reused");
    for n in 0..3 {
        server.run(&format!("UPDATE reused.t SET n = {n}"));
        job.sync().ok();
    }
    for (id, record) in backup {
        search.call("PUT", &format!("/reused/_doc/{id}"), record.into());
    }
    server.run("DROP TABLE reused.u");
    search.call("PUT", "/reused.u/_doc/theirs", json!({"n": "theirs"}));
    job.run("resync", &[]).ok();
    let synced = job.sync();
    assert!(synced.code == Some(0) && synced.stderr.contains("has left the index reused.u"), "{synced:?}");
    assert_eq!(Vec::from_iter(search.documents("reused.u").into_iter().map(|(id, _)| id)), ["theirs"]);
}

#[test]
fn the_indexes_that_a_lost_record_listed_are_named() {
    create("unlisted", 2);
    let job = job("unlisted.*", "state_index = \"unlisted\"");
    assert_catches_up(&job, "unlisted");
    OpenSearch::shared().call("DELETE", "/unlisted", json!(null));
    job.run("resync", &[]).ok();
    let synced = job.sync();
    assert!(synced.stderr.contains("lacks a table that it wrote to the index unlisted.t"), "{synced:?}");
}
