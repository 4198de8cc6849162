//! Requests that are cancelled before they begin.

use plimsoll_tests::{Job, Server, Service, TOKEN};
use serde_json::json;

use crate::browser::Browser;
use crate::{JSONL, shop};

#[test]
fn the_command_cancels_the_requests_of_a_stopped_job_and_of_one_that_waits_for_its_source() {
    let mut server = Server::start(&["--sync-binlog=1"]);
    shop(&server, "shop");
    let job = Job::new(&Service::config(&server.url(), "shop", JSONL));
    job.sync().ok();
    let reads = || String::from_utf8(job.output()).unwrap().matches(r#""op":"read""#).count();
    let assert_cancels = |what: &[&str]| {
        let ended = job.run("cancel", &[]);
        assert!(ended.code == Some(0) && what.iter().all(|what| ended.stderr.contains(what)), "{ended:?}");
        assert!(["resync", "park", "repair"].iter().all(|kind| job.status()[kind].is_null()));
    };
    assert_cancels(&["no request is waiting"]);
    job.run("resync", &[]).ok();
    job.run("park", &["shop.b"]).ok();
    std::fs::write(job.path("state/repair-damaged.json"), "{").unwrap();
    assert_cancels(&[
        "the resync of every table is cancelled",
        "the parking of shop.b is cancelled",
        "an unreadable repair",
    ]);

    let mut running = job.start("sync", &[]);
    running.wait_until("its start", |_| job.status()["state"] == "following");
    server.shut_down();
    job.run("resync", &["shop.a"]).ok();
    running.wait_until("it has read the request", |running| running.said().contains("resyncing shop.a"));
    assert_cancels(&["the resync of shop.a is cancelled"]);
    server.launch();
    server.run("DELETE FROM shop.b");
    running.wait_until("the change", |_| String::from_utf8_lossy(&job.output()).contains(r#""op":"delete""#));
    drop(running);
    job.sync().ok();
    job.changelog().assert_equals(&server, "shop");
    assert_eq!(reads(), 6);
}

#[test]
fn the_api_and_the_console_cancel_requests() {
    let server = Server::shared();
    let service = Service::start(&[]);
    let mut browser = Browser::start();
    shop(server, "undone");
    service.put("undone", &Service::config(&server.url(), "undone", ""));
    service.wait_until_caught_up("undone", server);
    service.post("undone", "pause", "");
    service.wait_for_state("undone", "paused");
    service.post("undone", "park", r#"{"tables": ["undone.b"]}"#);
    assert_eq!(service.job("undone")["requests"], json!([{"kind": "park", "tables": ["undone.b"]}]));
    service.post("undone", "cancel", "");
    assert_eq!(service.job("undone")["requests"], json!([]));

    service.post("undone", "resync", "");
    browser.open(&format!("http://{}/", service.address));
    browser.enter("#token", TOKEN);
    browser.click("Log in");
    browser.click("undone");
    browser.sees("Asked for, and not begun: resync every table.");
    browser.click("Cancel requests");
    browser.until("!document.body.innerText.includes('not begun')");
    browser.click("Resume");
    server.run("DELETE FROM undone.b WHERE id = 1");
    service.wait_until_exact("undone", server, "undone");
    assert_eq!(service.job("undone")["copied_rows"], 6);
}
