//! Runs hundreds of jobs of one real server on one node, and prints what that takes. It fails unless all end exact.

mod usage;

use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use plimsoll_tests::{Cluster, PASSWORD, Server, Service, assert_same_rows};
use serde_json::Value;

use self::usage::Usage;

const ROWS: usize = 1000;
const MEASURE_FOR: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Layout {
    /// One node, with half the jobs into mirrors and half into changelogs.
    Alone,
    /// Three nodes on ZooKeeper, with every job into MySQL. Then each fault strikes the node that has them all.
    Cluster,
}

#[derive(Parser)]
struct Arguments {
    /// Each has a database of its own, with one table of 1,000 rows.
    #[arg(long, default_value_t = 300)]
    jobs: usize,
    /// Single-row transactions a second, spread over all the jobs.
    #[arg(long, default_value_t = 300)]
    rate: u32,
    #[arg(long, value_enum, default_value = "alone")]
    layout: Layout,
}

fn main() {
    let arguments = Arguments::parse();
    let jobs = arguments.jobs;
    // The source keeps its stock limit of 151 connections.
    let source = Server::start(&[]);
    let rows = Vec::from_iter((0..ROWS).map(|id| format!("({id}, 0, 'note {id}')"))).join(",");
    let mut connection = source.connect();
    for job in 0..jobs {
        connection.run(&format!(
            "CREATE DATABASE d{job}; CREATE TABLE d{job}.t (id INT PRIMARY KEY, n INT, note TEXT); \
             INSERT INTO d{job}.t VALUES {rows}"
        ));
    }
    match arguments.layout {
        Layout::Alone => alone(&source, &arguments),
        Layout::Cluster => clustered(&source, &arguments),
    }
    println!("all {jobs} jobs are exact");
}

fn alone(source: &Server, arguments: &Arguments) {
    let mut node = Service::start(&[]);
    let sink = |job: usize| ["", "[sink]\nkind = 'jsonl'\npath = 'changes.jsonl'"][job % 2].to_owned();
    register(&node, source, arguments, sink);
    measure(&node, source, arguments);
    while_writing(source, arguments, || {
        node.kill();
        let since = Instant::now();
        node.launch();
        wait_until_following(&node, |job| job["lag_seconds"].as_f64() < Some(3.0));
        println!("restart after SIGKILL, until all keep up: {:.1} s", since.elapsed().as_secs_f64());
    });
    (0..arguments.jobs).for_each(|job| node.wait_until_exact(&format!("d{job}"), source, &format!("d{job}")));
}

fn clustered(source: &Server, arguments: &Arguments) {
    let sink = Server::start(&["--max-connections=20000", "--skip-log-bin"]);
    let mut cluster = Cluster::start(&[]);
    sink.run(&format!("CREATE USER sink@'%' IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON *.* TO sink@'%'"));
    let url = sink.url().replace("cdc:", "sink:") + "?ssl-mode=disabled";
    register(&cluster.nodes[0], source, arguments, |_| format!("[sink]\nkind = 'mysql'\nurl = '{url}'"));
    let figure = |cluster: &Cluster, name: &str| -> f64 {
        let all = cluster.zookeeper.ask("mntr").expect("ZooKeeper answers");
        all.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).expect("it has that figure")
    };
    let before = figure(&cluster, "zk_cnt_updatelatency");
    measure(&cluster.nodes[cluster.node_of("d0")], source, arguments);
    println!(
        "ZooKeeper: {} entries, {:.0} KiB, {:.0} writes a second while busy",
        figure(&cluster, "zk_znode_count"),
        figure(&cluster, "zk_approximate_data_size") / 1024.0,
        (figure(&cluster, "zk_cnt_updatelatency") - before) / MEASURE_FOR.as_secs_f64(),
    );
    println!("connections to the sink: {}", connections(&sink, "sink"));
    for (fault, time) in while_writing(source, arguments, || cluster.go_through_faults()) {
        println!("{fault}, until all flow: {:.1} s", time.as_secs_f64());
    }
    for database in (0..arguments.jobs).map(|job| format!("d{job}")) {
        cluster.nodes[0].wait_until_caught_up(&database, source);
        assert_same_rows(&database, &sink.rows(&database, "t"), &source.rows(&database, "t"));
    }
}

fn register(node: &Service, source: &Server, arguments: &Arguments, sink: impl Fn(usize) -> String) {
    let since = Instant::now();
    for job in 0..arguments.jobs {
        let url = source.url() + "?ssl-mode=disabled";
        node.put(&format!("d{job}"), &Service::config(&url, &format!("d{job}"), &sink(job)));
    }
    wait_until_following(node, |_| true);
    println!("registering and copying: {:.1} s", since.elapsed().as_secs_f64());
}

fn wait_until_following(node: &Service, check: impl Fn(&Value) -> bool) {
    while let Some(job) = node.jobs().iter().find(|job| job["state"] != "following" || !check(job)) {
        assert_ne!(job["state"], "failed", "{job}");
        sleep(Duration::from_millis(250));
    }
}

fn connections(server: &Server, user: &str) -> u64 {
    server
        .connect()
        .query(&format!("SELECT COUNT(*) FROM information_schema.processlist WHERE user = '{user}'"))[0]
}

fn measure(node: &Service, source: &Server, arguments: &Arguments) {
    let report = |label: &str| {
        let usage = Usage::over(node.process().id(), MEASURE_FOR);
        let lags = node.jobs().into_iter().filter_map(|job| job["lag_seconds"].as_f64());
        println!(
            "{label}: {usage}, worst lag {:.1} s, {} binlog and {} connections in all",
            lags.fold(0.0, f64::max),
            source.binlog_connections(),
            connections(source, "cdc"),
        );
    };
    sleep(Duration::from_secs(5));
    report("idle");
    while_writing(source, arguments, || report("busy"));
}

fn while_writing<T: Send>(source: &Server, arguments: &Arguments, work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let work = scope.spawn(work);
        let mut connection = source.connect();
        let since = Instant::now();
        let mut count = 0;
        while !work.is_finished() {
            let job = count % arguments.jobs;
            let id = count / arguments.jobs % ROWS;
            connection.run(&format!("UPDATE d{job}.t SET n = n + 1 WHERE id = {id}"));
            count += 1;
            sleep((Duration::from_secs(count as u64) / arguments.rate).saturating_sub(since.elapsed()));
        }
        println!(
            "  ({:.0} transactions a second were written)",
            count as f64 / since.elapsed().as_secs_f64()
        );
        work.join().expect("the measurement succeeds")
    })
}
