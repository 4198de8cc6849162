//! Searches after a column has changed its type.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, mpsc};

use plimsoll_tests::{OpenSearch, Server};
use serde_json::{Value, json};

use crate::support::gateway::{self, Request};
use crate::support::{assert_catches_up, create, job, job_into};

pub fn found(index: &str, query: Value) -> Value {
    let search = OpenSearch::shared();
    search.call("POST", &format!("/{index}/_refresh"), json!(null));
    search.call("POST", &format!("/{index}/_count"), json!({"query": query}))["count"].take()
}

/// The indexes of a database, hidden ones too.
fn indexes(database: &str) -> Vec<Value> {
    let all = OpenSearch::shared().call("GET", &format!("/{database}.*?expand_wildcards=all"), json!(null));
    all.as_object().unwrap().values().cloned().collect()
}

#[test]
fn searches_find_the_rows_after_every_kind_of_change() {
    let (server, search, job) = (Server::shared(), OpenSearch::shared(), job("kinds.*", ""));
    server.run(
        "CREATE DATABASE kinds; USE kinds; CREATE TABLE t (id INT PRIMARY KEY, n INT UNSIGNED, `a.b` INT); \
         INSERT INTO t VALUES (1, 1, 1), (2, 2, 2)",
    );
    let mappings = json!({"_meta": {"team": "shop"}, "properties": {"note": {"type": "keyword"}}});
    let aliases = json!({"first_kind": {"filter": {"term": {"id": 1}}}});
    search.call(
        "PUT",
        "/kinds.t",
        json!({"settings": {"number_of_shards": 2}, "mappings": mappings, "aliases": aliases}),
    );
    job.sync().ok();
    for (change, query) in [
        (
            "ALTER TABLE t MODIFY n BIGINT UNSIGNED; UPDATE t SET n = ~0 WHERE id = 1",
            json!({"term": {"n": u64::MAX}}),
        ),
        (
            "ALTER TABLE t MODIFY n TEXT; UPDATE t SET n = 'red fox' WHERE id = 1",
            json!({"match": {"n": "fox"}}),
        ),
        (
            "ALTER TABLE t DROP n; ALTER TABLE t ADD n DATETIME DEFAULT '2020-01-02'; UPDATE t SET n = NULL WHERE id = 2",
            json!({"range": {"n": {"gte": "2020-01-01T23:00:00Z", "lt": "2020-01-02T01:00:00Z"}}}),
        ),
        (
            "ALTER TABLE t CHANGE n `a.b` DATETIME, CHANGE `a.b` n INT",
            json!({"range": {"n": {"gte": 2, "lt": 10}}}),
        ),
        ("ALTER TABLE t MODIFY `a.b` BLOB", json!({"term": {"n": 1}})),
        (
            "DROP TABLE t; CREATE TABLE t (id INT PRIMARY KEY, n DECIMAL(3,2)); INSERT INTO t VALUES (1, 0.25), (2, 0.75)",
            json!({"range": {"n": {"gt": 0.5}}}),
        ),
    ] {
        server.run(&format!("USE kinds; {change}"));
        assert_catches_up(&job, "kinds");
        assert_eq!(found("kinds.t", query), 1, "{change}");
    }
    job.run("verify", &[]).ok();

    let [index] = &indexes("kinds")[..] else { panic!("{:?}", indexes("kinds")) };
    assert_eq!(index["settings"]["index"]["number_of_shards"], "2");
    assert_eq!(index["mappings"]["_meta"]["team"], "shop");
    assert_eq!(index["mappings"]["properties"]["note"], json!({"type": "keyword"}));
    assert_eq!(
        [found("first_kind", json!({"match_all": {}})), found("kinds.*", json!({"match_all": {}}))],
        [1, 2]
    );
}

#[test]
fn the_shards_of_two_jobs_are_all_found_while_they_differ() {
    let server = Server::shared();
    let [one, two] = ["half_1", "half_2"].map(|database| {
        create(database, 10);
        let route = format!("[[sink.route]]\nfrom = \"{database}.*\"\nto = \"halves\"\norigin = \"key\"");
        server.run(&format!("ALTER TABLE {database}.t MODIFY n INT"));
        let job = job(&format!("{database}.*"), &route);
        job.sync().ok();
        job
    });
    let mut running = two.start("sync", &[]);
    running.wait_until("its start", |running| running.said().contains("resuming after"));
    server.run("ALTER TABLE half_1.t MODIFY n TEXT; UPDATE half_1.t SET n = 'red fox' WHERE id = 1");
    one.sync().ok();
    server.run("INSERT INTO half_2.t VALUES (11, 11)");
    running.wait_until("the other shard's row", |_| found("halves", json!({"match": {"n": "11"}})) == 1);
    assert_eq!(
        [found("halves", json!({"match": {"n": "fox"}})), found("halves", json!({"match": {"n": 7}}))],
        [1, 2]
    );

    server.run("DELETE FROM half_1.t WHERE id = 1; ALTER TABLE half_1.t MODIFY n INT");
    one.sync().ok();
    assert_eq!(found("halves", json!({"range": {"n": {"gte": 9}}})), 5);
}

/// Kills a job as it asks for its swap, which reaches the server just before or just after the next run's request to
/// take the rebuild back. Returns the status of the swap.
fn crash_at_swap(database: &str, is_swap_first: bool) -> u16 {
    create(database, 3);
    let ((arrive, arrived), (answer, answered), held) = (mpsc::channel(), mpsc::channel(), Mutex::new(None));
    let removals = AtomicUsize::new(0);
    let url = gateway::start(move |request| {
        let number = request.body.contains("remove_index").then(|| removals.fetch_add(1, Ordering::SeqCst));
        let swap = || {
            let swap: Request = held.lock().unwrap().take().unwrap();
            answer.send(swap.pass_on().0).unwrap();
        };
        match number {
            Some(0) => {
                *held.lock().unwrap() = Some(request);
                arrive.send(()).unwrap();
                loop {
                    std::thread::park();
                }
            }
            Some(1) if is_swap_first => (swap(), request.pass_on()).1,
            Some(1) => (request.pass_on(), swap()).0,
            _ => request.pass_on(),
        }
    });
    let (server, job, index) =
        (Server::shared(), job_into(&url, &format!("{database}.*"), ""), format!("{database}.t"));
    job.sync().ok();
    server.run(&format!("UPDATE {index} SET n = 5 WHERE id = 1; ALTER TABLE {index} MODIFY n INT"));
    job.start("sync", &[]).wait_until("the swap", |_| arrived.try_recv().is_ok());
    assert_eq!(found(&index, json!({"match_all": {}})), 3);

    server.run(&format!("INSERT INTO {index} VALUES (10, 10)"));
    assert_catches_up(&job, database);
    assert_eq!(found(&index, json!({"range": {"n": {"gte": 3}}})), 3);
    assert_eq!(indexes(database).len(), 1);
    answered.try_recv().unwrap()
}

#[test]
fn a_killed_runs_late_swap_loses_nothing() {
    assert_eq!([crash_at_swap("sooner", true), crash_at_swap("later", false)], [200, 404]);
}

#[test]
fn a_field_that_no_longer_suits_its_table_is_changed_at_the_next_start() {
    create("odd", 10);
    let (server, job) = (Server::shared(), job("odd.*", "[[sink.route]]\nfrom = \"odd.*\"\nto = \"odds\""));
    server.run("USE odd; CREATE TABLE u (id INT PRIMARY KEY, n INT); INSERT INTO u VALUES (1, 9), (2, 10)");
    job.sync().ok();
    server.run("DROP TABLE odd.t");
    job.sync().ok();
    job.sync().ok();
    assert_eq!(found("odds", json!({"range": {"n": {"gte": 9}}})), 2);
}
