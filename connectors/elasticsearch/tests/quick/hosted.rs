//! The documented rules of servers that cannot be run here, imitated by a proxy.

use plimsoll_tests::{OpenSearch, Server};
use serde_json::{Value, json};

use super::types::found;
use crate::support::gateway::{self, Request};
use crate::support::{assert_catches_up, create, job_into};

fn refusal(status: u16, kind: &str, reason: &str) -> (u16, String) {
    (status, json!({"error": {"type": kind, "reason": reason}}).to_string())
}

/// It takes few settings, and shows no others: not even an index's uuid.
fn serverless(request: Request) -> (u16, String) {
    let is_public = |key: &str| ["index.hidden", "index.blocks.write"].contains(&key);
    let body: Value = serde_json::from_str(&request.body).unwrap_or_default();
    let settings = if request.path.ends_with("/_settings") { &body } else { &body["settings"] };
    if let Some(key) = settings.as_object().and_then(|all| all.keys().find(|key| !is_public(key))) {
        let reason = format!("Settings [{key}] are not available when running in serverless mode");
        return refusal(400, "illegal_argument_exception", &reason);
    }
    let (status, answer) = request.pass_on();
    if !request.path.contains("flat_settings") {
        return (status, answer);
    }
    let mut indexes: Value = serde_json::from_str(&answer).unwrap();
    for settings in
        indexes.as_object_mut().unwrap().values_mut().filter_map(|index| index.get_mut("settings"))
    {
        settings.as_object_mut().unwrap().retain(|key, _| is_public(key));
    }
    (status, indexes.to_string())
}

#[test]
fn elastic_serverless_is_followed_and_a_replaced_index_is_noticed() {
    create("cloud", 3);
    let (search, job) = (
        OpenSearch::shared(),
        job_into(&gateway::start(serverless), "cloud.*", "state_index = \"cloud-state\""),
    );
    job.run("check", &[]).ok();
    assert_catches_up(&job, "cloud");
    Server::shared().run("ALTER TABLE cloud.t MODIFY n INT; INSERT INTO cloud.t VALUES (10, 10)");
    assert_catches_up(&job, "cloud");
    assert_eq!(found("cloud.t", json!({"range": {"n": {"gte": 3}}})), 2);
    job.run("verify", &[]).ok();

    search.call("DELETE", "/cloud.t-*", json!(null));
    search.call("PUT", "/cloud.t", json!(null));
    job.sync().fails(1, &["the index cloud.t", "was deleted or replaced"]);
}

/// OpenSearch takes a request that names no index for one about all, unless a cluster permission covers it.
fn documented_role(request: Request) -> (u16, String) {
    let first = request.path[1..].split(['/', '?']).next().unwrap();
    let is_covered = ["", "_bulk", "_mget", "_aliases"].contains(&first) || request.path == "/_search/scroll";
    match is_covered || ["role.t", "plimsoll-state", "Plimsoll-"].iter().any(|lead| first.starts_with(lead)) {
        true => request.pass_on(),
        false => refusal(403, "security_exception", &format!("no permissions for {}", request.path)),
    }
}

#[test]
fn no_request_is_about_indexes_that_are_not_the_jobs() {
    create("role", 3);
    let job = job_into(&gateway::start(documented_role), "role.*", "");
    job.run("check", &[]).ok();
    assert_catches_up(&job, "role");
    Server::shared().run("DELETE FROM role.t WHERE id = 1; ALTER TABLE role.t MODIFY n INT");
    assert_catches_up(&job, "role");
    job.run("verify", &[]).ok();
}
