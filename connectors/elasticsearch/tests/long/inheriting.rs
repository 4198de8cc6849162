//! Jobs that start with no copy.

use plimsoll_tests::{Job, OpenSearch, Server};
use serde_json::json;

use super::merging::{assert_merges, route};
use crate::support::{assert_catches_up, create, job};

fn job_without_copy(pattern: &str, sink: &str) -> Job {
    let job = job(pattern, &format!("existing = \"replace\"\n{sink}"));
    job.edit("tables =", "start = \"now\"\ntables =");
    job
}

fn change(database: &str) {
    Server::shared()
        .run(&format!("USE {database}; UPDATE t SET n = 'x' WHERE id = 1; DELETE FROM t WHERE id = 2"));
}

#[test]
fn documents_under_their_keys_are_inherited() {
    create("kept", 3);
    let (search, job) = (OpenSearch::shared(), job_without_copy("kept.*", ""));
    for id in 1..=3 {
        search.call("PUT", &format!("/kept.t/_doc/{id}"), json!({"id": id, "n": id.to_string()}));
    }
    job.sync().ok();
    change("kept");
    assert_catches_up(&job, "kept");
    assert_eq!(search.call("GET", "/kept.t/_doc/3", json!(null))["_version"], 1);
}

#[test]
fn documents_that_no_change_would_reach_are_refused_until_a_copy_replaces_them() {
    let search = OpenSearch::shared();
    for (database, id) in [("unfit_a", "abc"), ("unfit_b", "7"), ("unfit_c", "2?routing=x")] {
        create(database, 2);
        let (job, index) = (job_without_copy(&format!("{database}.*"), ""), format!("{database}.t"));
        search.call("PUT", &format!("/{index}/_doc/1"), json!({"id": 1, "n": "1"}));
        search.call("PUT", &format!("/{index}/_doc/{id}"), json!({"id": 2, "n": "2"}));
        for _ in 0..2 {
            job.sync().fails(1, &[&index, "is not stored under the id", "resync"]);
        }
        job.run("resync", &[]).ok();
        change(database);
        assert_catches_up(&job, database);
    }
}

#[test]
fn another_jobs_shards_are_inherited_only_with_the_same_origin_mode() {
    ["mode_1", "mode_2"].into_iter().for_each(|database| create(database, 3));
    let route = route("*.t", "modes");
    job("mode_*.*", &route).sync().ok();
    let same = job_without_copy("mode_*.*", &route);
    same.sync().ok();
    change("mode_1");
    same.sync().ok();
    assert_merges("modes", &["mode_1.t", "mode_2.t"]);

    create("lone", 3);
    let route = route.replace("modes", "lone");
    job("lone.*", &route).sync().ok();
    let other = job_without_copy("lone.*", &(route + "origin = \"column\""));
    other.sync().fails(1, &["the document \"lone.t:", "is not stored under the id"]);
}
