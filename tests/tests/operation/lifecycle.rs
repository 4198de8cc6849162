//! Signals, outages, `status`, and what a job asks of its server.

use std::fs;

use plimsoll_tests::support::{assert_catches_up, copied, create, wait_for_line, wait_for_state};
use plimsoll_tests::{Job, Server, wait_for};
use rustix::process::Signal;
use serde_json::json;

#[test]
fn a_signal_ends_the_job_on_a_commit_line() {
    let server = Server::shared();
    create(server, "signals", 20_000);
    let job = Job::jsonl(&server.url(), "signals", 1);
    let mut copied = 0;
    for signal in [Signal::INT, Signal::TERM] {
        let mut running = job.start("sync", &[]);
        wait_for_line(&mut running, &job, &format!("\"row {}\"", copied + 1));
        running.signal(signal);
        running.wait().ok();
        let rows = &job.changelog().tables["signals.t"];
        copied = rows.values().map(|row| row["id"].as_u64().unwrap()).max().unwrap();
        let status = job.status();
        assert_eq!((&status["state"], &status["copied_rows"]), (&json!("stopped"), &json!(rows.len())));
        assert_eq!(status["tables"][0]["state"], "copying");
    }
    job.edit("chunk_rows = 1", "chunk_rows = 5000");
    for (signal, n) in [(Signal::INT, -1), (Signal::TERM, -2)] {
        let mut running = job.start("sync", &[]);
        wait_for_state(&mut running, &job, "following");
        server.run(&format!("UPDATE signals.t SET n = {n} WHERE id = 1"));
        wait_for_line(&mut running, &job, &format!("\"n\":{n}"));
        running.signal(signal);
        running.wait().ok();
    }
    job.changelog().assert_equals(server, "signals");
}

#[test]
fn status_tells_how_the_job_stands() {
    let server = Server::shared();
    create(server, "standing", 5);
    let job = Job::mirror(&server.url(), "standing", 2);
    let expect = |state: &str, running: bool, words: &[&str]| {
        let (status, text) = (job.status(), job.run("status", &[]).ok());
        assert_eq!((&status["state"], &status["running"]), (&json!(state), &json!(running)));
        assert_eq!((status["next"].is_null(), text.contains("plimsoll sync ")), (running, !running));
        assert!(words.iter().all(|word| text.contains(word)), "{text}");
    };
    expect("new", false, &["not started yet"]);
    job.run("export", &["standing.t"]).fails(1, &["no mirror yet"]);
    assert!(!job.path("state").exists());

    for (signal, state, words) in
        [(Signal::TERM, "stopped", "stopped\n"), (Signal::KILL, "killed", "SIGKILL")]
    {
        let mut running = job.start("sync", &[]);
        running.wait_until("a lag", |_| {
            let status = job.status();
            status["state"] == "following" && status["lag_seconds"].is_number()
        });
        expect(
            "following",
            true,
            &["following the binlog", "binlog.0", "lag ", "5 rows", "standing.t  live"],
        );
        running.signal(signal);
        drop(running.wait());
        expect(state, false, &[words, "binlog.0", "standing.t  live"]);
    }
    job.run("export", &["standing.u"]).fails(2, &["standing.u"]);
    server.run("ALTER TABLE standing.t ENGINE = MyISAM");
    job.sync().fails(1, &["MyISAM"]);
    expect("failed", false, &["MyISAM", "ENGINE = InnoDB"]);
    assert!(job.status()["error"]["cause"].as_str().unwrap().contains("standing.t"));
}

fn kill_connections(server: &Server, condition: &str) -> usize {
    let mut connection = server.connect();
    let sql = format!("SELECT id FROM information_schema.processlist WHERE user = 'cdc' AND {condition}");
    // A connection may end by itself first.
    connection
        .query::<u64>(&sql)
        .iter()
        .filter(|id| connection.try_run(&format!("KILL {id}")).is_ok())
        .count()
}

#[test]
fn a_job_rides_out_outages_and_only_ever_reads() {
    let mut server = Server::start(&["--general-log", "--general-log-file=general.log"]);
    create(&server, "shop", 3000);
    let job = Job::jsonl(&server.url(), "shop", 2);

    // The first outage comes before the first commit, but after the server was reached.
    let mut locker = server.connect();
    locker.run("LOCK TABLES shop.t WRITE");
    let mut running = job.start("sync", &[]);
    running
        .wait_until("a wait for the lock", |_| kill_connections(&server, "state LIKE '%metadata lock%'") > 0);
    running.wait_until("a retry", |running| running.said().contains("trying again"));
    running.wait_until("another wait", |_| kill_connections(&server, "state LIKE '%metadata lock%'") > 0);
    drop(locker);

    wait_for_line(&mut running, &job, "\"read\"");
    for round in 1..=4 {
        server.run(&format!("UPDATE shop.t SET n = n + 1 WHERE id % 100 = {round}"));
        if round % 2 == 0 {
            wait_for("a connection", || (kill_connections(&server, "TRUE") > 0).then_some(()));
        } else {
            if round == 3 {
                server.run("SHUTDOWN");
                wait_for("the shutdown", || (!server.folder.join("socket").exists()).then_some(()));
            }
            server.kill();
            wait_for_state(&mut running, &job, "retrying");
            server.launch();
        }
        server.run(&format!("INSERT INTO shop.t VALUES (-{round}, 0, 'round {round}')"));
        wait_for_line(&mut running, &job, &format!("round {round}"));
    }
    wait_for_state(&mut running, &job, "following");
    running.signal(Signal::TERM);
    running.wait().ok();
    job.changelog().assert_equals(&server, "shop");
    assert_only_reads(&String::from_utf8_lossy(&fs::read(server.folder.join("data/general.log")).unwrap()));

    let job = copied(&server, "patience");
    job.edit("tables =", "retry_seconds = 1\ntables =");
    let mut running = job.start("sync", &[]);
    wait_for_state(&mut running, &job, "following");
    server.kill();
    running.wait().fails(75, &["gave up after", "server is up"]);
    server.launch();
    server.run("UPDATE patience.t SET n = 0");
    assert_catches_up(&job, &server, "patience");
}

/// Looks at every statement of the account `cdc` in a general log.
fn assert_only_reads(log: &str) {
    let mut accounts = std::collections::HashMap::new();
    let mut statements = 0;
    for line in log.lines() {
        let mut fields = line.split('\t').skip(1).filter(|field| !field.is_empty());
        let Some((id, command)) = fields.next().and_then(|field| field.trim().split_once(' ')) else {
            continue;
        };
        let text = fields.next().unwrap_or_default().trim().to_uppercase();
        if command == "Connect" {
            accounts.insert(id, text.starts_with("CDC@"));
        } else if ["Query", "Prepare", "Execute"].contains(&command) && accounts.get(id) == Some(&true) {
            let reads = ["SELECT ", "(SELECT ", "SHOW ", "SET ", "XA RECOVER"]
                .iter()
                .any(|verb| text.starts_with(verb));
            let locks = ["LOCK", "FOR UPDATE", "FOR SHARE", " INTO ", "SET GLOBAL"]
                .iter()
                .any(|sign| text.replace("LOCK_WAIT_TIMEOUT", "").contains(sign));
            assert!(reads && !locks, "{line}");
            statements += 1;
        }
    }
    assert!(statements > 1500, "the log shows only {statements} statements");
}
