//! Each form of `start`, for a sink that already has the history.

use plimsoll_tests::support::{create, purge};
use plimsoll_tests::xa::prepare;
use plimsoll_tests::{Job, Server, wait_for};

use crate::{end, executed, odd_gtids, with_gtids};

fn job(server: &Server, start: &str) -> Job {
    let job = Job::jsonl(&server.url(), "shop", 2);
    job.edit("tables =", &format!("start = \"{start}\"\ntables ="));
    job
}

/// Catches up, and gives the key of each row that has been delivered.
fn inserted(job: &Job) -> Vec<u64> {
    job.sync().ok();
    let log = job.changelog();
    assert_eq!(log.ops.get("read"), None);
    // Without `was`, a consumer would make each value NULL in the rows that it has from elsewhere.
    assert_eq!(log.schemas["shop.t"]["columns"][0]["was"], "id");
    let mut ids: Vec<_> = log.tables["shop.t"].values().map(|row| row["id"].as_u64().unwrap()).collect();
    ids.sort();
    ids
}

/// Waits for the server's next second, and gives it.
fn next_second(server: &Server) -> String {
    let sql = "SELECT DATE_FORMAT(UTC_TIMESTAMP() + INTERVAL 2 HOUR, '%Y-%m-%dT%T+02:00')";
    let now = || server.connect().query::<String>(sql).remove(0);
    let before = now();
    wait_for("the next second", || Some(now()).filter(|now| *now != before))
}

#[test]
fn a_job_takes_over_at_its_start_or_refuses_it() {
    let server = with_gtids(&[]);
    let insert = |id: usize| format!("INSERT INTO shop.t VALUES ({id}, 0, '')");
    let position = || Some(end(&server)).map(|(file, offset)| format!("{file}:{offset}")).unwrap();
    let positions = || [next_second(&server), position(), executed(&server)];
    let before_ddl = positions();
    create(&server, "shop", 5);
    server.run("ALTER TABLE shop.t ADD KEY (n)");
    for (index, odd) in odd_gtids(&server).into_iter().enumerate() {
        server.run(&format!("{odd}; {}", insert(10 + index)));
    }
    server.run(&format!("FLUSH BINARY LOGS; {}", insert(20)));
    prepare(&server, "'x'", &insert(21));
    let starts = positions();
    let (file, offset) = end(&server);
    let now = job(&server, "now");
    assert_eq!(inserted(&now), [0; 0]);
    server.run(&format!("{}; XA COMMIT 'x'; FLUSH BINARY LOGS; {}", insert(22), insert(23)));
    let jobs: Vec<_> = starts.iter().map(|start| job(&server, start)).chain([now]).collect();
    jobs.iter().for_each(|job| assert_eq!(inserted(job), [21, 22, 23]));
    assert_eq!(inserted(&job(&server, &format!("{file}:4"))), [20, 21, 22, 23]);
    // Once a job has begun, it goes on from where it is.
    server.run(&insert(24));
    jobs.iter().for_each(|job| assert_eq!(inserted(job), [21, 22, 23, 24]));

    let (ahead, foreign) = match server.is_mariadb {
        true => ("0-1-9999".to_owned(), "aaaaaaaa-0000-0000-0000-000000000000:2"),
        false => (format!("{},bbbbbbbb-0000-0000-0000-000000000000:1", executed(&server)), "0-1-2"),
    };
    let mut refused = vec![
        (format!("{file}:{}", offset + 1), "no transaction boundary"),
        (format!("{file}:9999999"), "past that file's end"),
        ("binlog.000099:4".to_owned(), "past the binlog's end"),
        ("other.000001:4".to_owned(), "named binlog"),
        (ahead, "lacks the transaction"),
        (foreign.to_owned(), "not in the form"),
        ("2999-01-01T00:00:00Z".to_owned(), "yet to come"),
    ];
    refused.extend(before_ddl.map(|start| (start, "DDL has changed shop.t")));
    let assert_refused = |(start, words): (String, &str)| {
        let job = job(&server, &start);
        job.sync().fails(1, &[words]);
        assert_eq!(job.output(), b"", "{start}");
    };
    refused.into_iter().for_each(assert_refused);
    purge(&server);
    starts.into_iter().map(|start| (start, "purged")).for_each(assert_refused);
    job(&server, "2026-01-02 03:04:05").sync().fails(2, &["no time zone"]);
}
