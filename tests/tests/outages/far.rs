//! What would stall a job whose server is far away or busy. Round trips are counted, not timed.

use std::time::Duration;

use plimsoll_tests::proxy::Proxy;
use plimsoll_tests::support::{create, wait_for_line, wait_for_state};
use plimsoll_tests::{Job, Server};
use rustix::process::Signal;

/// It has a server of its own, since writes by other tests would cost round trips.
#[test]
fn schemas_are_read_many_to_a_round_trip() {
    let server = &Server::start(&[]);
    let tables = Vec::from_iter((0..300).map(|n| format!("CREATE TABLE far.t{n} (id INT PRIMARY KEY)")));
    server.run(&format!("CREATE DATABASE far; {}", tables.join("; ")));
    let proxy = Proxy::to(server);
    let said = Job::jsonl(&proxy.url(), "far", 1000).run("check", &[]).ok();
    let round_trips = proxy.take_round_trips();
    assert!(said.contains("tables    300") && round_trips < 150, "{round_trips} round trips: {said}");
}

#[test]
fn many_databases_and_plain_names_take_few_round_trips() {
    let server = &Server::start(&[]);
    let each = |text: &str| Vec::from_iter((0..150).map(|n| text.replace('#', &n.to_string())));
    server.run(&each("CREATE DATABASE tenant_#; CREATE TABLE tenant_#.t (id INT PRIMARY KEY)").join("; "));
    let proxy = Proxy::to(server);
    let job = Job::jsonl(&proxy.url(), "tenants", 1000);
    job.edit("\"tenants.*\"", &each("\"tenant_#.t\"").join(", "));
    let said = job.run("check", &[]).ok();
    let round_trips = proxy.take_round_trips();
    assert!(said.contains("tables    150") && round_trips < 150, "{round_trips} round trips: {said}");
}

#[test]
fn a_table_that_is_locked_in_mid_copy_holds_up_no_other() {
    let server = Server::start(&[]);
    create(&server, "midway", 100);
    server.run("USE midway; CREATE TABLE z LIKE t; INSERT INTO z VALUES (1, 1, 'in z')");
    let job = Job::jsonl(&server.url(), "midway", 2);
    job.edit("[snapshot]", "[snapshot]\nrows_per_second = 20");
    let mut running = job.start("sync", &[]);
    wait_for_line(&mut running, &job, "\"read\"");
    let mut holder = server.connect();
    holder.run("LOCK TABLES midway.t WRITE");
    wait_for_line(&mut running, &job, "in z");
    assert_eq!(job.status()["state"], "copying");
    holder.run("UPDATE midway.t SET n = n + 1; UNLOCK TABLES");
    wait_for_state(&mut running, &job, "following");
    running.signal(Signal::TERM);
    running.wait().ok();
    job.sync().ok();
    job.assert_equals(&server, "midway");
}

#[test]
fn a_locked_table_holds_up_no_other() {
    let server = Server::start(&[]);
    create(&server, "locked", 3);
    server.run("USE locked; CREATE TABLE a LIKE t; CREATE TABLE z LIKE t; INSERT INTO a VALUES (1, 1, 'in a'); INSERT INTO z VALUES (1, 1, 'in z')");
    let mut holder = server.connect();
    holder.run("LOCK TABLES locked.t WRITE");
    let job = Job::jsonl(&server.url(), "locked", 1000);
    let mut running = job.start("sync", &[]);
    wait_for_line(&mut running, &job, "in a");
    wait_for_line(&mut running, &job, "in z");
    assert_ne!(job.status()["state"], "following");
    holder.run("UPDATE locked.t SET note = 'in t' WHERE id = 2; UNLOCK TABLES");
    wait_for_line(&mut running, &job, "in t");
    running.signal(Signal::TERM);
    running.wait().ok();
    job.sync().ok();
    job.assert_equals(&server, "locked");
}

#[test]
fn changes_to_a_text_key_in_mid_copy_take_few_round_trips() {
    let server = Server::start(&[]);
    create(&server, "aside", 200);
    let insert = |lead: &str| {
        format!("INSERT INTO words.t SELECT CONCAT('{lead}', a.id, ' ', b.id), '' FROM aside.t a, aside.t b")
    };
    server.run(&format!(
        "CREATE DATABASE words; CREATE TABLE words.t (word VARCHAR(20) PRIMARY KEY, note VARCHAR(9)) CHARSET utf8mb4; {} LIMIT 2000",
        insert("m")
    ));
    let proxy = Proxy::to(&server);
    proxy.slow_down(Duration::from_millis(20));
    let job = Job::jsonl(&proxy.url(), "words", 2);
    let mut running = job.start("sync", &[]);
    wait_for_line(&mut running, &job, "\"read\"");
    // The lock keeps the copy where it is, so that the trips counted are the stream's.
    let mut holder = server.connect();
    holder.run("LOCK TABLES words.t WRITE, aside.t a READ, aside.t b READ");
    proxy.slow_down(Duration::ZERO);
    // Keys of ASCII are weighed here, and others by the server. Asking for 500 at a time would take 80 trips.
    for (index, lead) in ["a", "ä_"].into_iter().enumerate() {
        proxy.take_round_trips();
        holder.run(&format!("{}; INSERT INTO words.t VALUES ('{lead}', 'end {index}')", insert(lead)));
        wait_for_line(&mut running, &job, &format!("end {index}"));
        let round_trips = proxy.take_round_trips();
        assert!(round_trips < 70, "40,000 keys like {lead} took {round_trips} round trips");
    }
    assert_eq!(job.status()["state"], "copying");
    holder.run("UNLOCK TABLES");
    running.signal(Signal::TERM);
    running.wait().ok();
    job.edit("chunk_rows = 2", "chunk_rows = 8192");
    job.sync().ok();
    job.assert_equals(&server, "words");
}
