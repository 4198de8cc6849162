//! What the sink will never take, and the way out.

use plimsoll_tests::{OpenSearch, Server};
use serde_json::json;

use crate::support::{assert_catches_up, assert_holds, create, job};

#[test]
fn a_row_that_does_not_fit_the_mapping_is_rejected_and_leaves_a_part_of_a_batch() {
    let (server, search) = (Server::shared(), OpenSearch::shared());
    let template = json!({"mappings": {"properties": {"n": {"type": "integer"}}}});
    search.call(
        "PUT",
        "/_index_template/typed",
        json!({"index_patterns": ["conflict.t"], "template": template}),
    );
    create("conflict", 3);
    let job = job("conflict.*", "");
    assert_catches_up(&job, "conflict");
    server.run("UPDATE conflict.t SET n = 'seven' WHERE id = 2");
    job.sync()
        .fails(1, &["conflict.t", "the key [2]", "failed to parse field [n] of type [integer]", "park"]);
    job.run("verify", &[]).fails(1, &["a part of a batch"]);

    server.run("UPDATE conflict.t SET n = 7 WHERE id = 2");
    job.run("resync", &["conflict.t"]).ok();
    assert_catches_up(&job, "conflict");
}

#[test]
fn a_table_with_no_key_is_refused_until_it_has_one() {
    create("keyless", 2);
    let (server, job) = (Server::shared(), job("keyless.*", ""));
    server.run("CREATE TABLE keyless.log (n INT); INSERT INTO keyless.log VALUES (1)");
    assert!(job.run("check", &[]).stdout.contains("keyless.log: it has no key"));
    job.follow_remedy(&["keyless.log: it has no key"], "park");
    job.sync().ok();
    assert_holds(OpenSearch::shared(), "keyless.t", "keyless", "t");
    server.run("ALTER TABLE keyless.log ADD PRIMARY KEY (n)");
    job.run("resync", &["keyless.log"]).ok();
    assert_catches_up(&job, "keyless");
}

#[test]
fn names_that_become_one_index_are_refused() {
    create("twins", 2);
    Server::shared().run("CREATE TABLE twins.T (id INT PRIMARY KEY); INSERT INTO twins.T VALUES (1)");
    let job = job("twins.*", "");
    assert!(job.run("check", &[]).stdout.contains("would both go to the index twins.t"));
    job.sync().fails(1, &["twins.t and twins.T would both go to the index twins.t", "route"]);
    // The holder may have written there, so it keeps the index until it has been copied elsewhere.
    job.edit("kind = ", "route = [{from = \"twins.T\", to = \"apart\"}]\nkind = ");
    job.sync().fails(1, &["twins.t and twins.T would both go to the index twins.t"]);
    job.edit("from = \"twins.T\", to = \"apart\"", "from = \"twins.t\", to = \"lower\"");
    job.sync().ok();
    assert_holds(OpenSearch::shared(), "lower", "twins", "t");
    assert_holds(OpenSearch::shared(), "twins.t", "twins", "T");
}

#[test]
fn check_finds_an_index_that_could_lose_data() {
    create("unfit", 1);
    let (search, job) = (OpenSearch::shared(), job("unfit.*", ""));
    assert!(job.run("check", &[]).ok().contains("OpenSearch 3."));
    for (index, code, words) in [
        (json!({"settings": {"gc_deletes": "5s"}}), 0, "forgets a deleted document after 5s"),
        (json!({"settings": {"final_pipeline": "embed"}}), 0, "has the ingest pipeline \"embed\""),
        (json!({"settings": {"translog.durability": "async"}}), 1, "before they are durable"),
        (json!({"mappings": {"_source": {"excludes": ["n"]}}}), 1, "the whole _source"),
        (json!({"mappings": {"properties": {"_plimsoll": {"type": "text"}}}}), 1, "not a plain keyword"),
    ] {
        search.call("PUT", "/unfit.t", index);
        let checked = job.run("check", &[]);
        assert!(checked.code == Some(code) && checked.stdout.contains(words), "{checked:?}");
        if code != 0 {
            job.sync().fails(1, &[words]);
        }
        search.call("DELETE", "/unfit.t", json!(null));
    }
    assert_catches_up(&job, "unfit");
}

#[test]
fn an_alias_that_hides_documents_is_refused() {
    create("tenant", 1);
    let (search, job) = (OpenSearch::shared(), job("tenant.*", "existing = \"replace\""));
    search.call("PUT", "/tenants/_doc/other", json!({"tenant": 2}));
    for alias in [json!({"filter": {"term": {"tenant": 1}}}), json!({"routing": "1"})] {
        search.call("PUT", "/tenants/_alias/tenant.t", alias);
        assert!(job.run("check", &[]).stdout.contains("an alias with a filter or routing"));
        job.sync().fails(1, &["the index tenants", "an alias with a filter or routing"]);
    }
    assert_eq!(json!(search.documents("tenants")), json!([["other", {"tenant": 2}]]));
}
