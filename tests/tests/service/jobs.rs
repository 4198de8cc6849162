//! A job's life, through the API of one node.

use plimsoll_tests::{Changelog, Ordeal, PASSWORD, Server, Service, TOKEN, replay, wait_for};
use serde_json::{Value, json};

use crate::{JSONL, shop};

fn copied_rows(job: &Value) -> u64 {
    job["copied_rows"].as_u64().unwrap()
}

#[test]
fn a_job_is_created_changed_paused_resynced_and_deleted() {
    let server = Server::shared();
    let mut service = Service::start(&[]);
    shop(server, "life");
    let config = Service::config(&server.url(), "life", JSONL).replace("life.*", "life.a");
    assert_eq!(service.call("PUT", "/api/jobs/life", &config).expect(201)["sink"], "jsonl");
    service.wait_until_caught_up("life", server);
    // The config comes back masked, and can be sent again so.
    let shown = service.job("life")["config"].as_str().unwrap().to_owned();
    assert_eq!(service.call("PUT", "/api/jobs/life", &shown).expect(200)["state"], "following");
    let read = service.call("GET", "/api/jobs/life", "");
    let bearer = format!("Bearer {TOKEN}");
    let if_unchanged = [("Authorization", &*bearer), ("If-Match", read.header("etag").unwrap())];
    service
        .send("PUT", "/api/jobs/life", &if_unchanged, shown.replace("life.a", "life.*").as_bytes())
        .expect(200);
    service.send("PUT", "/api/jobs/life", &if_unchanged, shown.as_bytes()).fails(412, &["has changed"]);
    service.wait_for_job("life", |job| job["live_table_count"] == 2);
    service.wait_until_exact("life", server, "life");
    service.call("PUT", "/api/jobs/life", &config.replace("changes", "other")).fails(409, &["sink.path"]);

    service.post("life", "pause", "");
    service.wait_for_state("life", "paused");
    let changelog = service.path("jobs/life/changes.jsonl");
    let before = std::fs::read(&changelog).unwrap();
    server.run("INSERT INTO life.a VALUES (4, 'while paused')");
    service.post("life", "resync", r#"{"tables": ["life.b"]}"#);
    service.kill();
    service.launch();
    service.wait_for_state("life", "paused");
    assert_eq!(std::fs::read(&changelog).unwrap(), before);
    service.post("life", "resume", "");
    service.wait_for_job("life", |job| copied_rows(job) == 9);
    service.wait_until_exact("life", server, "life");
    service.stop().ok();
    service.launch();
    server.run("DELETE FROM life.a WHERE id = 1");
    service.wait_until_exact("life", server, "life");
    assert_eq!(copied_rows(&service.job("life")), 9, "the resync was done again");

    let trace = service.path("life.trace");
    std::fs::write(&trace, service.call("GET", "/api/jobs/life/trace?redact=true", "").body).unwrap();
    replay(&trace, &[]).ok();

    let kept =
        service.call("DELETE", "/api/jobs/life", "").expect(200)["kept"][0].as_str().unwrap().to_owned();
    service.call("GET", "/api/jobs/life", "").fails(404, &["life"]);
    service.put("life", &Service::config(&server.url(), "life", ""));
    service.wait_until_exact("life", server, "life");
    let retired = service.path(kept.split(' ').find(|word| word.starts_with("retired/")).unwrap());
    wait_for("its state to go", || (std::fs::read_dir(&retired).ok()?.count() == 1).then_some(()));
    Changelog::fold(&std::fs::read(retired.join("changes.jsonl")).unwrap(), |_, _| {})
        .assert_equals(server, "life");
}

#[test]
fn a_job_that_fails_stops_or_is_retried_and_the_others_flow() {
    let server = Server::shared();
    let mut service = Service::start(&[]);
    ["steady", "strict"].iter().for_each(|database| shop(server, database));
    service.put("steady", &Service::config(&server.url(), "steady", ""));
    service.put("strict", &Service::config(&server.url(), "strict", "on_schema_change = 'stop'"));
    service.put("denied", &Service::config(&server.url().replace(PASSWORD, "wrong"), "steady", ""));
    service.put("down", &Service::config(&format!("mysql://cdc@{}", crate::free_address()), "steady", ""));
    assert!(service.wait_for_state("denied", "failed")["error"]["cause"].to_string().contains("denied"));
    assert!(service.wait_for_state("down", "retrying")["error"]["cause"].is_string());
    service.wait_until_exact("strict", server, "strict");

    server.run(
        "ALTER TABLE strict.a ADD made CHAR(36) DEFAULT 'x', MODIFY note VARBINARY(9), DROP PRIMARY KEY",
    );
    let error = service.wait_for_state("strict", "failed")["error"].clone();
    assert!(error["remedy"].as_str().unwrap().contains("POST /api/jobs/strict/resync"), "{error}");
    service.kill();
    service.launch();
    assert_eq!(service.wait_for_state("strict", "failed")["error"], error);
    server.run("UPDATE steady.a SET note = 'later'");
    service.wait_until_exact("steady", server, "steady");

    service.call("POST", "/api/jobs/strict/resync", r#"{"tables": ["strict.c"]}"#).fails(400, &["strict.c"]);
    service.call("POST", "/api/jobs/strict/resync", r#"{"tables": []}"#).fails(400, &["no table"]);
    service
        .call("POST", "/api/jobs/strict/resync", r#"{"table": "strict.a"}"#)
        .fails(400, &["unknown field"]);
    service.post("strict", "resync", r#"{"tables": ["strict.a"]}"#);
    service.wait_until_exact("strict", server, "strict");
    service.put("denied", &Service::config(&server.url(), "steady", ""));
    service.wait_until_exact("denied", server, "steady");
}

#[test]
fn a_job_for_which_there_are_too_few_files_waits() {
    let server = Server::shared();
    let mut service = Service::prepare(&[], &[]);
    shop(server, "crowded");
    service.open_files = Some(270);
    service.launch();
    service.put("first", &Service::config(&server.url(), "crowded", ""));
    service.wait_until_exact("first", server, "crowded");
    service.put("second", &Service::config(&server.url(), "crowded", ""));
    assert!(service.wait_for_state("second", "retrying")["error"]["cause"].to_string().contains("270 files"));
    service.post("first", "pause", "");
    service.wait_until_exact("second", server, "crowded");
}

#[test]
fn tables_are_parked_and_repaired() {
    let server = Server::shared();
    let service = Service::start(&[]);
    shop(server, "mend");
    service.put("mend", &Service::config(&server.url(), "mend", ""));
    service.wait_until_exact("mend", server, "mend");
    server.run("SET sql_log_bin = 0; UPDATE mend.a SET note = 'unlogged' WHERE id = 2");
    assert_eq!(service.command("verify", "mend", &[]).code, Some(3));
    service.post("mend", "repair", &json!({ "tables": ["mend.a"] }).to_string());
    service.wait_until_exact("mend", server, "mend");

    service.post("mend", "park", r#"{"tables": ["mend.b"]}"#);
    service.wait_for_job("mend", |job| {
        job["tables"].as_array().unwrap().iter().any(|own| own["state"] == "suspended")
    });
    server.run("DELETE FROM mend.b WHERE id = 1");
    service.post("mend", "resync", "");
    service.wait_until_exact("mend", server, "mend");
}

#[test]
fn jobs_stay_exact_through_kills_of_their_node() {
    let server = Server::shared();
    let mut service = Service::start(&[]);
    let ordeal = Ordeal::new(server, "killed");
    let slow = "[snapshot]\nchunk_rows = 50\nrows_per_second = 1500\n";
    service.put("mirror", &Service::config(&server.url(), "killed", slow));
    service.put("log", &Service::config(&server.url(), "killed", &format!("{slow}{JSONL}")));
    ordeal.while_writing(|| {
        for _ in 0..5 {
            let before =
                service.wait_for_job("log", |job| job["state"] == "copying" || job["state"] == "following");
            service.wait_for_job("log", |job| job["position"] != before["position"]);
            service.kill();
            service.launch();
        }
    });
    ["mirror", "log"].iter().for_each(|name| service.wait_until_exact(name, server, "killed"));
}

#[test]
fn check_lists_the_tables_and_the_problems() {
    let server = Server::shared();
    let service = Service::start(&[]);
    shop(server, "checked");
    let config = Service::config(&server.url(), "checked", "");
    let found = service.call("POST", "/api/check", &config).expect(200);
    assert_eq!(
        (&found["ok"], &found["tables"][1]),
        (&json!(true), &json!({ "database": "checked", "table": "b" }))
    );
    let found = service.call("POST", "/api/check", &config.replace("checked.*", "checked.c")).expect(200);
    assert!(
        found["ok"] == false && found["problems"][0]["cause"].to_string().contains("checked.c"),
        "{found}"
    );
    assert_eq!(service.jobs(), [] as [Value; 0]);
}

/// Each route is called, and each field that it must have is looked for.
#[test]
fn the_description_is_true_of_every_route() {
    fn assert_fits(value: &Value, schema: &Value, document: &Value) {
        if let Some(pointer) = schema["$ref"].as_str() {
            return assert_fits(value, document.pointer(&pointer[1..]).unwrap(), document);
        }
        let each = |key: &str| schema[key].as_array().into_iter().flatten();
        each("allOf").for_each(|part| assert_fits(value, part, document));
        assert!(schema["enum"].is_null() || each("enum").any(|known| known == value), "{value}");
        for key in each("required").map(|key| key.as_str().unwrap()) {
            assert_fits(
                value.get(key).unwrap_or_else(|| panic!("{value} lacks {key}")),
                &schema["properties"][key],
                document,
            );
        }
        value.as_array().into_iter().flatten().for_each(|item| assert_fits(item, &schema["items"], document));
    }

    let server = Server::shared();
    let service = Service::start(&["--node", "x"]);
    shop(server, "described");
    let document = service.get("/api/openapi.json");
    let config = Service::config(&server.url(), "described", "");
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap().iter().filter(|(key, _)| *key != "parameters")
        {
            service.put("x", &config);
            service.post("x", "resume", "");
            service.wait_for_job("x", |job| job["table_count"] == 2);
            let takes_config = operation["requestBody"]["content"].get("application/toml").is_some();
            let body = if takes_config { &config } else { r#"{"tables": ["described.a"]}"# };
            let method = method.to_uppercase();
            let path = path.replace("{name}", "x");
            if operation["security"] != json!([]) {
                service.send(&method, &path, &[], b"").fails(401, &["token"]);
            }
            let answer = service.call(&method, &path, if method == "GET" { "" } else { body });
            let described = &operation["responses"][answer.status.to_string()];
            assert!(described.is_object(), "{method} {path} gave {}: {}", answer.status, answer.text());
            if let Some(json) = described["content"].get("application/json") {
                assert_fits(&answer.json(), &json["schema"], &document);
            }
        }
    }
}
