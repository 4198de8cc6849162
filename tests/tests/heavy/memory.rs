//! Memory does not grow with a transaction, a table or a backlog.

use std::fs;
use std::process::Command;
use std::time::Duration;

use plimsoll_tests::{Job, Running, Server, built};

use crate::support::{assert_holds, assert_stayed_small, catch_up, end, jobs, position, scaled, server};

const GIGABYTE: u64 = 1_000_000_000;

/// Makes `big.t` with this key, and `aside.n` with the numbers below 1000.
fn create(server: &Server, key: &str) {
    let numbers = Vec::from_iter((0..1000).map(|n| format!("({n})")));
    server.run(&format!(
        "CREATE DATABASE aside; CREATE TABLE aside.n (n INT PRIMARY KEY); INSERT INTO aside.n VALUES {}; \
         CREATE DATABASE big; CREATE TABLE big.t (id BIGINT NOT NULL {key}, body LONGTEXT CHARACTER SET ascii)",
        numbers.join(", ")
    ));
}

/// Adds about `size_bytes` of rows, a multiple of 1000 bytes each, between `before` and `after`.
fn fill(server: &Server, size_bytes: u64, row_bytes: u64, [before, after]: [&str; 2]) {
    let mut connection = server.connect();
    let first = connection.query::<u64>("SELECT COUNT(*) FROM big.t")[0];
    let step = (4_000_000 / row_bytes).min(1000);
    let repeats = row_bytes / 1000;
    connection.run(before);
    for from in (first..first + size_bytes / row_bytes).step_by(step as usize) {
        connection.run(&format!(
            "INSERT INTO big.t SELECT {from} + n, REPEAT(HEX(RANDOM_BYTES(500)), {repeats}) FROM aside.n WHERE n < {step}"
        ));
    }
    connection.run(after);
}

const AS_ONE: [&str; 2] = ["BEGIN", "COMMIT"];
const AS_MANY: [&str; 2] = ["DO 0", "DO 0"];

fn assert_follows(jobs: impl IntoIterator<Item = Job>, server: &Server, what: &str, row_bytes: u64) {
    for job in jobs {
        let mut running = job.start("sync", &[]);
        catch_up(&mut running, &job, server);
        assert_stayed_small(running, &job, what, row_bytes);
        assert_holds(&job, server, "big.t");
    }
}

fn begun(server: &Server) -> [Job; 2] {
    jobs(server, "big").map(|job| (job.sync().ok(), job).1)
}

#[test]
fn one_transaction_of_2_gb() {
    let server = server();
    create(&server, "PRIMARY KEY");
    let streaming = begun(&server);
    fill(&server, scaled(2 * GIGABYTE), 1000, AS_ONE);
    assert_follows(streaming, &server, "one transaction", 1000);
    assert_follows(jobs(&server, "big"), &server, "a copy of 1 KB rows", 1000);
}

#[test]
fn one_compressed_transaction_of_1_gb() {
    let server = server();
    create(&server, "PRIMARY KEY");
    let streaming = begun(&server);
    let compress = match server.is_mariadb {
        true => "SET GLOBAL log_bin_compress = ON; BEGIN",
        false => "SET binlog_transaction_compression = ON; BEGIN",
    };
    fill(&server, scaled(GIGABYTE), 4000, [compress, "COMMIT"]);
    assert_follows(streaming, &server, "a compressed transaction", 4000);
}

#[test]
fn a_copy_by_64_readers() {
    let server = server();
    create(&server, "PRIMARY KEY");
    fill(&server, scaled(GIGABYTE), 1000, AS_MANY);
    let jobs = jobs(&server, "big");
    jobs.iter().for_each(|job| job.edit("[snapshot]", "[snapshot]\nreaders = 64"));
    assert_follows(jobs, &server, "64 readers", 1000);
}

#[test]
fn a_transaction_with_3_million_savepoints() {
    let server = server();
    create(&server, "PRIMARY KEY");
    let streaming = begun(&server);
    let mut connection = server.connect();
    connection.run("BEGIN; INSERT INTO big.t VALUES (1, 'first')");
    for round in 0..scaled(3000) {
        let point = |n| format!("SAVEPOINT s{round}_x{n}; RELEASE SAVEPOINT s{round}_x{n}");
        connection.run(&Vec::from_iter((0..1000).map(point)).join("; "));
    }
    connection.run("INSERT INTO big.t VALUES (2, 'last'); COMMIT");
    assert_follows(streaming, &server, "savepoints", 0);
}

#[test]
fn a_row_of_100_mb_that_is_copied_and_updated() {
    let server = server();
    let row_bytes = scaled(100_000_000);
    create(&server, "PRIMARY KEY");
    server.run("SET GLOBAL max_allowed_packet = 1 << 30");
    let body = format!("REPEAT(HEX(RANDOM_BYTES(500)), {})", row_bytes / 1000);
    server.connect().run(&format!("INSERT INTO big.t VALUES (1, {body})"));
    for job in jobs(&server, "big") {
        let mut running = job.start("sync", &[]);
        catch_up(&mut running, &job, &server);
        server.connect().run(&format!("UPDATE big.t SET body = {body}"));
        catch_up(&mut running, &job, &server);
        assert_stayed_small(running, &job, "a row of 100 MB", row_bytes);
        job.assert_equals(&server, "big");
    }
}

#[test]
fn a_copy_of_10_mb_rows_by_64_readers() {
    let server = server();
    create(&server, "PRIMARY KEY");
    for id in 0..scaled(100) {
        server.run(&format!("INSERT INTO big.t VALUES ({id}, REPEAT(HEX(RANDOM_BYTES(500)), 10000))"));
    }
    let jobs = jobs(&server, "big");
    jobs.iter().for_each(|job| job.edit("[snapshot]", "[snapshot]\nreaders = 64"));
    assert_follows(jobs, &server, "10 MB rows", 10_000_000);
}

#[test]
fn a_table_of_1_mb_rows() {
    let server = server();
    create(&server, "PRIMARY KEY");
    let streaming = begun(&server);
    fill(&server, scaled(GIGABYTE), 1_000_000, AS_MANY);
    assert_follows(jobs(&server, "big"), &server, "a copy of 1 MB rows", 1_000_000);
    assert_follows(streaming, &server, "a stream of 1 MB rows", 1_000_000);
}

#[test]
fn a_keyless_table_that_is_copied_and_changes_shape() {
    let server = server();
    create(&server, "");
    fill(&server, scaled(GIGABYTE), 1000, AS_MANY);
    for job in jobs(&server, "big") {
        let mut running = job.start("sync", &[]);
        catch_up(&mut running, &job, &server);
        server.run(&format!("ALTER TABLE big.t ADD c{} INT DEFAULT 1", running.id()));
        catch_up(&mut running, &job, &server);
        assert_stayed_small(running, &job, "a keyless table", 1000);
        assert_holds(&job, &server, "big.t");
    }
}

#[test]
fn a_sink_that_stalls_while_it_copies_and_while_it_follows() {
    let server = server();
    let folder = tempfile::tempdir().unwrap();
    let shim = folder.path().join("stall.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/heavy/stall.c");
    assert!(
        Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(&shim).status().unwrap().success()
    );
    create(&server, "PRIMARY KEY");
    fill(&server, scaled(GIGABYTE / 2), 1000, AS_MANY);
    let jobs = jobs(&server, "big");
    let stall = |running: &mut Running, job: &Job| {
        fs::write(job.path("gate"), "").unwrap();
        server.run("INSERT INTO big.t SELECT COUNT(*), '' FROM big.t");
        running.wait_until("the sink hangs", |_| fs::metadata(job.path("gate")).unwrap().len() > 0);
    };
    let mut running = [(&jobs[0], "changes.jsonl"), (&jobs[1], "rocksdb")].map(|(job, path)| {
        let mut command = Command::new(built("plimsoll"));
        command.env("LD_PRELOAD", &shim).env("STALL_GATE", job.path("gate")).env("STALL_PATH", path);
        let mut running = Running::start(command.arg("sync").arg(job.path("job.toml")));
        running.wait_until("the copy begins", |_| job.status()["state"] == "copying");
        stall(&mut running, job);
        running
    });
    for is_copying in [true, false] {
        if !is_copying {
            running.iter_mut().zip(&jobs).for_each(|(running, job)| stall(running, job));
        }
        fill(&server, scaled(GIGABYTE / 2), 1000, AS_MANY);
        // This is time in which a job that did not hold back would read all that waits.
        std::thread::sleep(Duration::from_secs(20));
        for (running, job) in running.iter_mut().zip(&jobs) {
            assert!(position(job) < Some(end(&server)), "the sink did not hang");
            fs::remove_file(job.path("gate")).unwrap();
            catch_up(running, job, &server);
        }
    }
    for (running, job) in running.into_iter().zip(&jobs) {
        assert_stayed_small(running, job, "a stalled sink", 1000);
        assert_holds(job, &server, "big.t");
    }
}
