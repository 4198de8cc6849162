//! What the service refuses.

use std::io::Write;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use plimsoll_tests::{Answer, PASSWORD, Server, Service, TOKEN};

use crate::shop;

#[test]
fn all_but_health_and_login_needs_the_token() {
    let service = Service::start(&[]);
    let wrong = format!("Bearer {TOKEN}x");
    for path in ["/", "/console/main.js", "/metrics", "/api/jobs", "/peer/1/figures", "/nothing"] {
        for headers in [&[][..], &[("Authorization", &*wrong)], &[("Cookie", "plimsoll=99999999999.00")]] {
            assert_eq!(service.send("GET", path, headers, b"").status, 401, "{path}");
        }
    }
    assert_eq!(["/healthz", "/login"].map(|path| service.send("GET", path, &[], b"").status), [200; 2]);

    let form = [("Content-Type", "application/x-www-form-urlencoded")];
    assert_eq!(service.send("POST", "/login", &form, b"token=wrong").status, 401);
    let login = service.send("POST", "/login", &form, format!("token={TOKEN}").as_bytes());
    let cookie = ("Cookie", login.header("set-cookie").unwrap().split(';').next().unwrap());
    service.send("GET", "/api/jobs", &[cookie], b"").expect(200);
    service.send("POST", "/api/rebalance", &[cookie], b"").fails(403, &["cookie"]);
    service.send("POST", "/api/rebalance", &[cookie, ("X-Plimsoll-Console", "1")], b"").expect(202);
}

#[test]
fn a_config_reaches_only_what_the_operator_allows() {
    let variables = [("ALLOWED", PASSWORD), ("OTHER", PASSWORD)];
    let server = Server::shared();
    let service = Service::start_with(&["--allow-env", "ALLOWED"], &variables);
    shop(server, "confined");
    let config = |more: &str| Service::config(&server.url(), "confined", more);
    let (outside, token) = (service.token_file().with_file_name("outside"), service.token_file());
    for (config, words) in [
        (config("").replace("\"state\"", &format!("{outside:?}")), "outside the job's own folder"),
        (config("[sink]\nkind = 'jsonl'\npath = '../../../outside'"), "outside the job's own folder"),
        (config(&format!("tls = {{ ca = {token:?} }}")), "not allowed"),
        (
            config(&format!(
                "[sink]\nkind = 'redis'\nurl = 'redis://127.0.0.1:1'\ntls = {{ ca = {token:?} }}"
            )),
            "not allowed",
        ),
        (config("[sink]\nkind = 'redis'\nurl = 'redis://:${OTHER}@127.0.0.1:1'"), "OTHER"),
        (config("").replace(PASSWORD, "${OTHER}"), "OTHER"),
        (config("").replace("cdc:", "${ALLOWED}:"), "takes none"),
        (config(&format!("[monitor]\nwebhook = 'http://{}'", service.address)), "monitor.webhook"),
        (config("tabels = []"), "line 5"),
        (format!("# one\n# two\n{}", config("tabels = []").replace(PASSWORD, "***")), "line 7"),
        (config(&format!("[sink]\nkind = 'redis'\nurl = 'redis://{PASSWORD}@127.0.0.1:1'")), "no password"),
        (format!("columns = [[], [], '{PASSWORD}']\n{}", config("")), "must be a table"),
        (config("retry_seconds = 18446744073709551615"), "line 5"),
        (config("").replace("\"state\"", "\"a\\u0000b\""), "control character"),
        (config("").replace("confined.*", &format!("a.{}", "?".repeat(200_000))), "4 KiB"),
        (
            config("").replace("confined.*", &format!("a.{}b{}", "{a,".repeat(900), "}".repeat(900))),
            "pattern",
        ),
        (config("").replace("confined.*", "confined"), "pattern"),
        (config("").replace(PASSWORD, "***"), "mask"),
    ] {
        service.call("PUT", "/api/jobs/a", &config).fails(400, &[words]);
        let answer = service.call("POST", "/api/check", &config);
        answer.fails(400, &[words]);
    }
    assert!(!outside.exists() && service.jobs().is_empty());

    // It is saved as an editor on Windows would.
    let allowed = config(&format!("# {PASSWORD}\n")).replace(&format!(":{PASSWORD}"), ":${ALLOWED}");
    service
        .put("a", &format!("\u{feff}{}", allowed.replace('\n', "\r\n").replace("state_dir = \"state\"", "")));
    service.wait_until_exact("a", server, "confined");
    assert!(!service.call("GET", "/metrics", "").text().is_empty() && !service.log().contains(PASSWORD));
    for folder in ["service", "jobs", "relays"] {
        assert_eq!(service.path(folder).metadata().unwrap().permissions().mode() & 0o077, 0, "{folder}");
    }
}

#[test]
fn bad_names_and_large_bodies_are_refused() {
    let service = Service::start(&[]);
    let config = Service::config(&Server::shared().url(), "none", "");
    for name in ["..", "%2e%2e%2fx", "a%2Fb", ".hidden", "a%20b", "%C3%A9", "%FF", "a%00", &"a".repeat(65)] {
        service.call("PUT", &format!("/api/jobs/{name}"), &config).fails(400, &["name"]);
    }
    service
        .call("PUT", "/api/jobs/a", &format!("{config}#{}", "x".repeat(256 << 10)))
        .fails(413, &["256 KiB"]);
    let bearer = format!("Bearer {TOKEN}");
    service.send("PUT", "/api/jobs/a", &[("Authorization", &bearer)], b"\xff\xfes\0").fails(400, &["UTF-8"]);
    // The answer does not wait for the body.
    let mut stream = TcpStream::connect(&service.address).unwrap();
    write!(
        stream,
        "PUT /api/jobs/a HTTP/1.1\r\nAuthorization: {bearer}\r\nContent-Length: 9000000000\r\n\r\n"
    )
    .unwrap();
    Answer::read(&mut stream).unwrap().fails(413, &["256 KiB"]);
    assert!(service.jobs().is_empty());
}

#[test]
fn a_flag_may_lead_through_a_parent_folder() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("side")).unwrap();
    let service = Service::start(&["--allow-files", folder.path().join("side/..").to_str().unwrap()]);
    let ca = folder.path().canonicalize().unwrap().join("ca.pem");
    let config = Service::config(&Server::shared().url(), "none", &format!("tls = {{ ca = {ca:?} }}"));
    service.call("PUT", "/api/jobs/a", &config).fails(400, &["No such file"]);
}

#[test]
fn a_node_does_not_start_on_a_folder_in_use_or_with_a_bad_token() {
    let service = Service::start(&[]);
    service.spawn("127.0.0.1:0").wait().fails(1, &["in use"]);
    service.spawn(&service.address).wait().fails(75, &["cannot listen"]);
    for token in ["", "\n", "two words"] {
        std::fs::write(service.token_file(), token).unwrap();
        service.spawn("127.0.0.1:0").wait().fails(2, &["token"]);
    }
}
