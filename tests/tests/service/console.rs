//! The console, tried in a browser as a new user would.

use plimsoll_tests::{Ordeal, PASSWORD, Server, Service, TOKEN, replay, wait_for};

use crate::browser::Browser;
use crate::cluster::{assert_copied, server_with_sink};
use crate::{JSONL, shop};

const MARKUP: &str = "<img src=x onerror=alert(1)>\"'[*";

#[test]
fn a_job_is_registered_watched_mended_and_deleted() {
    let server = Server::start(&[]);
    let service = Service::start(&["--node", "node-1"]);
    let mut browser = Browser::start();
    let ordeal = Ordeal::new(&server, "shop");
    server.run(&format!("CREATE DATABASE odd; CREATE TABLE odd.`{MARKUP}` (id INT PRIMARY KEY)"));
    browser.open(&format!("http://{}/", service.address));
    browser.enter("#token", "wrong");
    browser.click("Log in");
    browser.sees("That is not the token.");
    browser.enter("#token", TOKEN);
    browser.click("Log in");
    browser.sees("There is no job yet.");

    browser.click("New job");
    let address = format!("127.0.0.1:{}", server.port);
    for (name, value) in [("name", "orders"), ("address", &address), ("user", "cdc"), ("password", "wrong")] {
        browser.enter(&format!("[name={name}]"), value);
    }
    browser.click("List tables");
    browser.sees("Access denied");
    browser.enter("[name=password]", PASSWORD);
    browser.click("List tables");
    ["shop.accounts", "shop.lines"].iter().for_each(|table| browser.click(table));
    browser.enter("[name=kind]", "jsonl");
    browser.enter("[name=source]", "[snapshot]\nrows_per_second = 200");
    browser.click("Check");
    browser.sees("tables: 2");
    browser.photograph("form");
    ordeal.while_writing(|| {
        browser.click("Register");
        browser.sees("of about");
        browser.until("[...document.querySelectorAll('path')].filter((line) => line.getAttribute('d').split('L').length > 3).length === 3");
        browser.photograph("job");
    });
    browser.click("Pause");
    browser.sees("paused");
    browser.click("Trace");
    wait_for("the download", || browser.download("orders.trace").exists().then_some(()));
    replay(&browser.download("orders.trace"), &[]).ok();
    browser.click("Edit");
    browser.until("document.querySelector('textarea').value.includes(':***@')");
    let config = browser.evaluate("document.querySelector('textarea').value");
    browser.enter("textarea", &config.as_str().unwrap().replace("= 200", "= 200000"));
    browser.click("Save");
    browser.click("Resume");
    service.wait_until_exact("orders", &server, "shop");

    browser.click("New job");
    for (name, value) in [("name", "orders"), ("address", &address), ("user", "cdc"), ("password", PASSWORD)]
    {
        browser.enter(&format!("[name={name}]"), value);
    }
    browser.enter("[name=source]", "on_schema_change = 'stop'");
    browser.click("List tables");
    browser.click(&format!("odd.{MARKUP}"));
    browser.click("Register");
    browser.sees("there is a job named orders already");
    browser.enter("[name=name]", "odd");
    browser.click("Register");
    browser.sees("following");
    browser.sees(MARKUP);
    server.run(&format!("ALTER TABLE odd.`{MARKUP}` DROP PRIMARY KEY, MODIFY id CHAR(3)"));
    browser.sees("Remedy:");
    browser.until(
        "document.querySelector('.note').innerText.includes('onerror') && !document.querySelector('img')",
    );
    browser.photograph("error");
    browser.click("Jobs");
    browser.sees("1 failed");
    browser.sees("2 of 2");
    browser.until("!document.querySelector('img')");
    browser.photograph("jobs");
    browser.click("odd");
    browser.click("Resync");
    browser.sees("following");
    browser.click("Delete");
    browser.sees("1 following");
    assert_eq!(service.jobs().len(), 1);

    browser.click("Workers");
    browser.click("Drain");
    browser.sees("draining");
    browser.photograph("workers");
    browser.click("Log out");
    browser.sees("The service's token");
    browser.open(&format!("http://{}/#/workers", service.address));
    browser.sees("The service's token");
}

#[test]
fn no_password_is_shown_or_kept_for_another_sink_and_a_logout_ends_the_cookie() {
    let server = server_with_sink();
    let service = Service::start(&[]);
    let mut browser = Browser::start();
    shop(&server, "shop");
    browser.open(&format!("http://{}/", service.address));
    browser.enter("#token", TOKEN);
    browser.click("Log in");
    let address = format!("127.0.0.1:{}", server.port);
    let begin = |browser: &mut Browser, name: &str| {
        browser.click("New job");
        let source = [("name", name), ("address", &address), ("user", "cdc"), ("password", PASSWORD)];
        for (name, value) in source.into_iter().chain([("patterns", "shop.*"), ("kind", "mysql")]) {
            browser.enter(&format!("[name={name}]"), value);
        }
    };
    let assert_hidden = |browser: &mut Browser, text: &str| {
        let shown = browser.evaluate(
            "document.body.innerText + [...document.querySelectorAll('input:not([type=password]), textarea')]\
             .filter((own) => own.checkVisibility()).map((own) => own.value)",
        );
        assert!(!shown.as_str().unwrap().contains(text), "{shown}");
    };

    begin(&mut browser, "changed");
    let url = format!("mysql://sink:{PASSWORD}@{address}");
    for length in "mysql://sink:".len() + 1..=url.len() {
        browser.enter("[name=target]", &url[..length]);
        assert_hidden(&mut browser, &url[..length]);
    }
    browser.enter("[name=kind]", "jsonl");
    assert_hidden(&mut browser, PASSWORD);
    browser.click("Register");
    browser.sees("following");
    assert!(service.job("changed")["config"].as_str().unwrap().contains("path = \"changes.jsonl\""));
    let mistaken = Service::config(&server.url(), "shop", &JSONL.replace("changes.jsonl", &url));
    service.call("PUT", "/api/jobs/mistaken", &mistaken).fails(400, &["sink.path is a URL"]);

    begin(&mut browser, "fields");
    let url = format!("mysql://{address}");
    let route = "route = [{ from = 'shop.*', to = 'copy.{table}' }]";
    for (name, value) in
        [("target", &*url), ("sink-user", "sink"), ("sink-password", "w@r:o/n$&g"), ("sink", route)]
    {
        browser.enter(&format!("[name={name}]"), value);
    }
    browser.until("document.querySelector('[name=target]').type === 'text'");
    assert_hidden(&mut browser, "w@r:o");
    browser.photograph("sink");
    browser.click("Register");
    browser.sees("Access denied");
    browser.click("Edit");
    browser.until("document.querySelector('textarea').value.includes('sink:***@')");
    browser.enter("[name=sink-password]", PASSWORD);
    assert_hidden(&mut browser, PASSWORD);
    browser.photograph("edit");
    browser.click("Save");
    service.wait_until_caught_up("fields", &server);
    assert_copied(&server, "shop", "copy");

    let cookie = browser.cookie();
    let status = || service.send("GET", "/api/jobs", &[("Cookie", &cookie)], b"").status;
    assert_eq!(status(), 200);
    browser.click("Log out");
    browser.sees("The service's token");
    assert_eq!(status(), 401);
}
