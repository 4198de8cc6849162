//! One binlog connection for all of an account's jobs.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use plimsoll_tests::proxy::{Fault, Proxy};
use plimsoll_tests::support::purge;
use plimsoll_tests::{Ordeal, PASSWORD, Server, Service, wait_for};

use crate::{JSONL, shop};

fn segments(service: &Service) -> Vec<PathBuf> {
    let folder = fs::read_dir(service.path("relays")).unwrap().next().unwrap().unwrap().path();
    let files = fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    let mut segments =
        Vec::from_iter(files.filter(|file| file.extension().is_some_and(|end| end == "relay")));
    segments.sort();
    segments
}

fn wait_for_one_connection(server: &Server, service: &Service, readers: usize) {
    wait_for("one binlog connection", || {
        let is_shared = service.metric("plimsoll_relay_readers") == Some(readers as f64);
        (is_shared && server.binlog_connections() == 1).then_some(())
    });
}

fn pause(service: &Service, name: &str) {
    service.post(name, "pause", "");
    service.wait_for_state(name, "paused");
}

/// A row of 100 KB for each id.
fn write_bulk(server: &Server, ids: std::ops::Range<u32>) {
    let mut connection = server.connect();
    ids.for_each(|id| {
        connection.run(&format!("REPLACE INTO shop.a VALUES ({id}, REPEAT(SHA2({id}, 256), 1600))"))
    });
}

/// One transaction, with a row of 500 bytes for each id.
fn write_transaction(server: &Server, ids: std::ops::Range<u32>) {
    let rows = Vec::from_iter(ids.map(|id| format!("({id}, REPEAT('x', 500))")));
    server.run(&format!("INSERT INTO shop.a VALUES {}", rows.join(", ")));
}

#[test]
fn a_job_that_comes_back_to_the_log_gets_each_row_once() {
    let server = Server::start(&[]);
    let service = Service::start(&["--relay-mib", "1"]);
    shop(&server, "shop");
    for name in ["quick", "slow"] {
        service.put(name, &Service::config(&server.url(), "shop", JSONL));
        service.wait_until_exact(name, &server, "shop");
    }
    // The log's segments then begin inside transactions, and between them.
    let mut next = 10;
    for rows in [50, 300, 1100] {
        pause(&service, "slow");
        for _ in 0..3300 / rows {
            write_transaction(&server, next..next + rows);
            next += rows;
        }
        service.wait_until_caught_up("quick", &server);
        service.post("slow", "resume", "");
        service.wait_until_exact("slow", &server, "shop");
        wait_for_one_connection(&server, &service, 2);
    }
    service.wait_until_exact("quick", &server, "shop");

    write_transaction(&server, next..next + 5000);
    service.wait_until_exact("quick", &server, "shop");
    wait_for("a log within its size", || {
        let sizes = segments(&service).into_iter().map(|file| file.metadata().map_or(0, |file| file.len()));
        (sizes.sum::<u64>() <= 1 << 20).then_some(())
    });
}

#[test]
fn a_connection_that_is_cut_inside_a_transaction_repeats_no_row() {
    let server = Server::start(&[]);
    let service = Service::start(&["--relay-mib", "8"]);
    shop(&server, "shop");
    let proxy = Proxy::to(&server);
    for name in ["live", "paused"] {
        service.put(name, &Service::config(&proxy.url(), "shop", JSONL));
        service.wait_until_exact(name, &server, "shop");
    }
    pause(&service, "paused");
    proxy.break_after(3 << 19, Fault::Cut);
    write_transaction(&server, 10..5000);
    service.wait_until_exact("live", &server, "shop");
    assert!(proxy.has_broken());
    // The log is whole, too.
    purge(&server);
    service.post("paused", "resume", "");
    service.wait_until_exact("paused", &server, "shop");
}

#[test]
fn an_event_that_the_log_skips_or_repeats_is_never_delivered() {
    let server = Server::start(&[]);
    let service = Service::start(&[]);
    shop(&server, "shop");
    for name in ["quick", "slow"] {
        service.put(name, &Service::config(&server.url(), "shop", JSONL));
        service.wait_until_exact(name, &server, "shop");
    }
    // Two row events of one size follow each other. One takes the other's place, so each has a sound checksum.
    let spoil = |ids| {
        pause(&service, "slow");
        write_transaction(&server, ids);
        service.wait_until_exact("quick", &server, "shop");
        let newest = segments(&service).pop().unwrap();
        let mut bytes = fs::read(&newest).unwrap();
        let mut frames = Vec::new();
        let mut start = 35;
        while let Some(size) = bytes[start..].first_chunk() {
            let end = start + 17 + u32::from_le_bytes(*size) as usize;
            frames.push(std::mem::replace(&mut start, end)..end);
        }
        let pair = frames.windows(2).rfind(|pair| pair[0].len() > 4000 && pair[0].len() == pair[1].len());
        bytes.copy_within(pair.unwrap()[0].clone(), pair.unwrap()[1].start);
        fs::File::options().write(true).open(newest).unwrap().write_all(&bytes).unwrap();
    };

    spoil(100..200);
    service.post("slow", "resume", "");
    service.wait_until_exact("slow", &server, "shop");
    assert!(service.log().contains("missing or repeated"), "{}", service.log());
    wait_for_one_connection(&server, &service, 2);

    // Now the source cannot make up for it.
    spoil(200..300);
    purge(&server);
    service.post("slow", "resume", "");
    assert!(service.wait_for_state("slow", "failed")["error"].to_string().contains("purged"));
}

#[test]
fn jobs_share_one_connection_through_rotations_odd_transactions_and_a_restart_of_the_server() {
    let mut server = Server::start(&[]);
    let service = Service::start(&[]);
    let names = Vec::from_iter((0..8).map(|number| format!("job{number}")));
    let ordeal = Ordeal::new(&server, "busy");
    ordeal.while_writing(|| {
        for (name, sink) in names.iter().zip([JSONL, ""].iter().cycle()) {
            service.put(
                name,
                &Service::config(&server.url(), "busy", &format!("[snapshot]\nchunk_rows = 500\n{sink}")),
            );
            server.run("FLUSH BINARY LOGS");
        }
        wait_for_one_connection(&server, &service, names.len());
    });
    server
        .run("XA START 'x'; UPDATE busy.accounts SET balance = 7 WHERE id < 99; XA END 'x'; XA PREPARE 'x'");
    server.run(
        "SET @n = 1 /*!80020 , binlog_transaction_compression = ON */; UPDATE busy.lines SET amount = amount + @n",
    );
    service.wait_until_caught_up("job0", &server);
    // It has to find the prepared transaction again.
    pause(&service, "job0");
    server.restart_with(&[]);
    server.run(
        "XA COMMIT 'x'; ALTER TABLE busy.accounts ADD tier INT DEFAULT 3; DELETE FROM busy.lines LIMIT 5",
    );
    service.post("job0", "resume", "");
    names.iter().for_each(|name| service.wait_until_exact(name, &server, "busy"));
    wait_for_one_connection(&server, &service, names.len());
}

#[test]
fn a_slow_job_outlives_the_retention_or_goes_back_to_the_source() {
    let server = Server::start(&[]);
    let mut service = Service::start(&["--relay-mib", "2"]);
    shop(&server, "shop");
    for name in ["quick", "slow"] {
        service.put(name, &Service::config(&server.url(), "shop", JSONL));
        service.wait_until_exact(name, &server, "shop");
    }
    let resume = |service: &Service| {
        service.post("slow", "resume", "");
        service.wait_until_exact("slow", &server, "shop");
        assert_eq!(service.job("slow")["copied_rows"], 6, "it was copied again");
        wait_for_one_connection(&server, service, 2);
    };

    // Only the relay has its position, also after a crash that tears the log's end.
    pause(&service, "slow");
    write_bulk(&server, 10..15);
    purge(&server);
    server.run("UPDATE shop.b SET note = 'after the purge'");
    service.wait_until_exact("quick", &server, "shop");
    service.kill();
    let newest = fs::File::options().write(true).open(segments(&service).pop().unwrap()).unwrap();
    newest.set_len(newest.metadata().unwrap().len() - 9).unwrap();
    service.launch();
    resume(&service);

    // Only the source has.
    pause(&service, "slow");
    write_bulk(&server, 20..70);
    service.wait_until_exact("quick", &server, "shop");
    assert!(segments(&service).iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() <= 2 << 20);
    resume(&service);

    // The relay's copy is damaged.
    pause(&service, "slow");
    write_bulk(&server, 70..78);
    service.wait_until_exact("quick", &server, "shop");
    let damaged = segments(&service).into_iter().nth_back(2).unwrap();
    let mut bytes = fs::read(&damaged).unwrap();
    bytes[50_000] ^= 1;
    fs::write(damaged, bytes).unwrap();
    resume(&service);

    // Neither has.
    pause(&service, "slow");
    write_bulk(&server, 100..130);
    service.wait_until_exact("quick", &server, "shop");
    purge(&server);
    service.post("slow", "resume", "");
    let error = service.wait_for_state("slow", "failed")["error"].to_string();
    assert!(error.contains("purged") && error.contains("/repair"), "{error}");
    service.post("slow", "repair", "");
    service.wait_until_exact("slow", &server, "shop");
}

#[test]
fn a_binlog_that_is_reset_stops_its_jobs_though_the_relay_has_their_positions() {
    let server = Server::start(&[]);
    let mut service = Service::start(&[]);
    shop(&server, "shop");
    let reset = |then: &str| {
        // The new file must not have the old one's second.
        std::thread::sleep(std::time::Duration::from_secs(1));
        let statement = |sql: &str| server.connect().try_run(&format!("{sql}; {then}"));
        statement("RESET BINARY LOGS AND GTIDS").or_else(|_| statement("RESET MASTER")).unwrap();
    };
    let recover = |service: &Service| {
        service.post("job", "resume", "");
        service.wait_for_state("job", "failed");
        service.post("job", "resync", "");
        service.wait_until_exact("job", &server, "shop");
    };
    service.put("job", &Service::config(&server.url(), "shop", ""));
    service.wait_until_exact("job", &server, "shop");

    // The relay's connection lives on, in the deleted file.
    reset("DO 0");
    recover(&service);

    service.stop().ok();
    reset("DELETE FROM shop.a WHERE id = 1");
    write_bulk(&server, 10..12);
    service.launch();
    recover(&service);

    // It is led from there into the new binlog's second file.
    pause(&service, "job");
    reset("DELETE FROM shop.a WHERE id = 2; FLUSH BINARY LOGS; DELETE FROM shop.a WHERE id = 3");
    recover(&service);
    wait_for_one_connection(&server, &service, 1);
}

#[test]
fn the_relay_of_a_paused_job_takes_its_new_password() {
    let mut server = Server::start(&[]);
    let service = Service::start(&[]);
    shop(&server, "shop");
    service.put("job", &Service::config(&server.url(), "shop", ""));
    service.wait_until_exact("job", &server, "shop");
    pause(&service, "job");
    server.run("ALTER USER cdc@'%' IDENTIFIED BY 'another'");
    service.put("job", &Service::config(&server.url().replace(PASSWORD, "another"), "shop", ""));
    server.restart_with(&[]);
    wait_for_one_connection(&server, &service, 0);
}

#[test]
fn a_tail_that_the_log_has_and_the_server_has_lost_is_repaired() {
    let mut server = Server::start(&["--sync-binlog=0"]);
    let service = Service::start(&[]);
    shop(&server, "shop");
    // Each of these leaves an idle connection, which the crash breaks.
    let others = ["a", "b", "c", "d", "e", "f"];
    for name in others.into_iter().chain(["job"]) {
        service.put(name, &Service::config(&server.url(), "shop", JSONL));
        service.wait_until_exact(name, &server, "shop");
    }
    others.into_iter().for_each(|name| pause(&service, name));
    let last = server.connect().query::<mysql_async::Row>("SHOW BINARY LOGS").pop().unwrap();
    let (file, size_bytes): (String, u64) = (last.get(0).unwrap(), last.get(1).unwrap());
    server.run("DELETE FROM shop.a WHERE id = 1");
    service.wait_until_exact("job", &server, "shop");
    pause(&service, "job");
    server.kill();
    let file = fs::File::options().write(true).open(server.folder.join("data").join(file));
    file.unwrap().set_len(size_bytes).unwrap();
    server.launch();

    let before = service.log().len();
    for name in ["job", "a"] {
        service.post(name, "resume", "");
        let compared = format!("job{{name={name}}}: shop.a is compared");
        wait_for("the repair", || service.log().contains(&compared).then_some(()));
        service.wait_until_exact(name, &server, "shop");
    }
    let log = service.log();
    assert!(log[before..].matches("trying again").count() <= 2, "{log}");
}
