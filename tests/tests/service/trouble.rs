//! A job that delivers nothing must not look well.

use std::time::{Duration, Instant};

use plimsoll_tests::{Job, Server, Service, TOKEN, wait_for};
use serde_json::Value;

use crate::browser::Browser;
use crate::cluster::{assert_copied, into_mysql, server_with_sink};
use crate::monitoring::{Hook, get};
use crate::shop;

fn start_with_hook() -> (Service, Hook) {
    let hook = Hook::start();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &hook.url).unwrap();
    (Service::start(&["--webhook-file", file.path().to_str().unwrap()]), hook)
}

fn says(job: &Value, words: &str) -> bool {
    job["error"]["cause"].as_str().is_some_and(|cause| cause.contains(words))
}

#[test]
fn a_sink_that_hangs_or_keeps_failing_shows_as_retrying_until_it_takes_the_rows() {
    let server = server_with_sink();
    let (service, hook) = start_with_hook();
    let address = crate::free_address();
    shop(&server, "shop");
    service.put("served", &into_mysql(&server, "shop", "served", "retry_seconds = 3"));
    let job = Job::new(&into_mysql(&server, "shop", "synced", &format!("[monitor]\nlisten = '{address}'")));
    let mut running = job.start("sync", &[]);
    running.wait_until("its copy", |_| job.status()["state"] == "following");
    service.wait_until_caught_up("served", &server);

    let mut locker = server.connect();
    locker.run("BEGIN; SELECT * FROM served.a FOR UPDATE; SELECT * FROM synced.a FOR UPDATE");
    server.run("UPDATE shop.a SET note = 'held up'");
    let shown = || [service.job("served"), job.status()];
    let deadline = Instant::now() + Duration::from_secs(50);
    while !shown().iter().all(|job| job["state"] == "retrying" && says(job, "the sink has not answered")) {
        assert!(Instant::now() < deadline, "the sink's own timeout is near: {:?}", shown());
        std::thread::sleep(Duration::from_millis(200));
    }
    assert_eq!(hook.next("stopped")["reason"], "outage");

    // Each try now connects, and fails in its write. The service's runs give up, and are started again.
    let writers = "SELECT id FROM information_schema.processlist WHERE user = 'sink' AND info LIKE 'DELETE%'";
    let mut killer = server.connect();
    wait_for("two runs to give up", || {
        for id in killer.query::<u64>(writers) {
            drop(killer.try_run(&format!("KILL {id}")));
        }
        for _ in 0..4 {
            assert!(shown().iter().all(|job| job["state"] == "retrying" && says(job, "")), "{:?}", shown());
            assert_eq!(get(&address, "/healthz").unwrap().status, 503);
            assert_eq!(
                service.metric("plimsoll_job_state{job_name=\"served\",state=\"retrying\"}"),
                Some(1.0)
            );
            std::thread::sleep(Duration::from_millis(200));
        }
        (service.log().matches("gave up").count() >= 2).then_some(())
    });

    locker.run("ROLLBACK");
    hook.next("resumed");
    wait_for("both to follow", || {
        shown().iter().all(|job| job["state"] == "following" && job["error"].is_null()).then_some(())
    });
    assert_eq!(get(&address, "/healthz").unwrap().status, 200);
    ["served", "synced"].iter().for_each(|copy| assert_copied(&server, "shop", copy));
}

#[test]
fn suspended_tables_show_in_the_api_the_console_the_metrics_and_the_webhook() {
    let server = Server::shared();
    let (service, hook) = start_with_hook();
    let mut browser = Browser::start();
    shop(server, "held");
    service.put("held", &Service::config(&server.url(), "held", ""));
    service.wait_until_caught_up("held", server);
    browser.open(&format!("http://{}/", service.address));
    browser.enter("#token", TOKEN);
    browser.click("Log in");

    service.post("held", "park", r#"{"tables": ["held.b"]}"#);
    service.wait_for_job("held", |job| job["state"] == "following" && job["suspended_table_count"] == 1);
    assert_eq!(hook.next("suspended")["suspended_table_count"], 1);
    browser.sees("1 table suspended");

    service.post("held", "park", r#"{"tables": ["held.a"]}"#);
    let job = service.wait_for_state("held", "suspended");
    assert!(job["error"]["remedy"].as_str().unwrap().contains("POST /api/jobs/held/resync"), "{job}");
    assert_eq!(service.metric("plimsoll_job_state{job_name=\"held\",state=\"suspended\"}"), Some(1.0));
    assert_eq!(hook.next("suspended")["suspended_table_count"], 2);
    browser.click("held");
    browser.sees("every table is suspended");
    browser.until("!document.querySelector('.following')");

    service.post("held", "resync", r#"{"tables": ["held.a", "held.b"]}"#);
    hook.next("unsuspended");
    service.wait_until_exact("held", server, "held");
    assert!(service.job("held")["error"].is_null());
}

#[test]
fn sync_with_every_table_suspended_is_not_healthy() {
    let server = Server::shared();
    let address = crate::free_address();
    shop(server, "idle");
    let job = Job::new(&Service::config(&server.url(), "idle", &format!("[monitor]\nlisten = '{address}'")));
    job.sync().ok();
    job.run("park", &["idle.a", "idle.b"]).ok();
    let mut running = job.start("sync", &[]);
    running.wait_until("it has parked them", |_| job.status()["park"].is_null());
    let status = job.status();
    assert!(status["state"] == "suspended" && says(&status, "every table is suspended"), "{status}");
    assert!(job.run("status", &[]).ok().contains("2 of 2 tables"));
    assert_eq!(get(&address, "/healthz").unwrap().status, 503);
}

#[test]
fn a_table_that_is_left_out_shows_everywhere_until_it_is_taken_up() {
    let server = Server::start(&[]);
    let (service, hook) = start_with_hook();
    let mut browser = Browser::start();
    shop(&server, "odd");
    let config = Service::config(&server.url(), "odd", "");
    let job = Job::new(&config);
    let metric = "plimsoll_job_tables{job_name=\"odd\",state=\"left_out\"}";
    service.put("odd", &config);
    service.wait_until_caught_up("odd", &server);
    job.sync().ok();
    assert_eq!(service.metric(metric), Some(0.0));

    server.run("CREATE TABLE odd.c (id INT PRIMARY KEY) ENGINE = MEMORY; INSERT INTO odd.c VALUES (1); DELETE FROM odd.a");
    let is_told = |shown: &Value| {
        let own = &shown["left_out"][0];
        own["table"] == "odd.c" && own["cause"].as_str().is_some_and(|cause| cause.contains("MEMORY"))
    };
    job.sync().fails(1, &["has caught up, but has left out odd.c", "MEMORY"]);
    assert!(is_told(&job.status()) && job.status()["state"] == "stopped" && job.export("odd.a").is_empty());
    assert!(job.run("status", &[]).ok().contains("odd.c  left out: "));
    job.run("resync", &["odd.c"]).fails(2, &["odd.c is left out"]);
    assert!(is_told(&hook.next("left_out")));
    service.wait_for_job("odd", |job| {
        is_told(job) && job["left_out_table_count"] == 1 && job["state"] == "following"
    });
    assert_eq!(service.metric(metric), Some(1.0));
    browser.open(&format!("http://{}/", service.address));
    browser.enter("#token", TOKEN);
    browser.click("Log in");
    browser.sees("1 table left out");
    browser.click("odd");
    browser.sees("odd.c is left out: ");

    server.run("ALTER TABLE odd.c ENGINE = InnoDB");
    hook.next("none_left_out");
    service.wait_until_exact("odd", &server, "odd");
    job.sync().ok();
    job.assert_equals(&server, "odd");
}
