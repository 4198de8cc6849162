//! Running jobs that are measured, and judged without holding their rows.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use plimsoll_tests::{Job, Running, Server, built};
use rustix::process::Signal;

const RESIDENT_MAX_BYTES: u64 = 256 << 20;
/// It only keeps a hung test from hanging the run.
const PATIENCE: Duration = Duration::from_secs(3600);

pub fn scaled(full: u64) -> u64 {
    full * std::env::var("PLIMSOLL_HEAVY_PERCENT").map_or(100, |percent| percent.parse().unwrap()) / 100
}

/// A server that does not wait for its disk. It goes with its test, and its gigabytes with it.
pub fn server() -> Server {
    Server::start(&["--innodb-flush-log-at-trx-commit=0", "--sync-binlog=0", "--innodb-doublewrite=0"])
}

/// A job for each sink, with the default settings.
pub fn jobs(server: &Server, database: &str) -> [Job; 2] {
    [Job::jsonl(&server.url(), database, 8192), Job::mirror(&server.url(), database, 8192)]
}

/// The file and offset at which the binlog ends.
pub fn end(server: &Server) -> (String, u64) {
    let last = server.connect().query::<mysql_async::Row>("SHOW BINARY LOGS").pop().unwrap();
    (last.get(0).unwrap(), last.get(1).unwrap())
}

/// The file and offset at which the sink is exact, if every table is copied.
pub fn position(job: &Job) -> Option<(String, u64)> {
    let status = job.status();
    let (file, offset) =
        status["position"].as_str().filter(|_| status["state"] == "following")?.split_once(':')?;
    Some((file.to_owned(), offset.parse().unwrap()))
}

pub fn catch_up(running: &mut Running, job: &Job, server: &Server) {
    let end = Some(end(server));
    let begun = Instant::now();
    while position(job) < end {
        running.wait_until("it has caught up", |_| true);
        assert!(begun.elapsed() < PATIENCE, "{}", running.said());
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// A number from one of the process's files under `/proc`.
pub fn measure(running: &Running, file: &str, label: &str) -> u64 {
    let text = fs::read_to_string(format!("/proc/{}/{file}", running.id())).unwrap();
    text.split_once(label).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

/// Stops the job, and fails if it has ever had more resident than the bound and a few of its largest rows.
#[track_caller]
pub fn assert_stayed_small(running: Running, job: &Job, what: &str, row_bytes: u64) {
    let peak_bytes = measure(&running, "status", "VmHWM:") << 10;
    let sink = if job.has_changelog() { "changelog" } else { "mirror" };
    println!("{what}, {sink}: at most {} MiB resident", peak_bytes >> 20);
    running.signal(Signal::TERM);
    running.wait().ok();
    assert!(peak_bytes < RESIDENT_MAX_BYTES + 4 * row_bytes, "{what}, {sink}: {} MiB", peak_bytes >> 20);
}

/// Compares the count and a checksum of a table's rows with the server's. Its columns are `id` and `body`, its rows
/// were only ever inserted, and `body` needs no escapes.
#[track_caller]
pub fn assert_holds(job: &Job, server: &Server, table: &str) {
    let sum = |lines: &mut dyn Read, mark: &str| {
        let lines = BufReader::with_capacity(1 << 20, lines).lines().map(Result::unwrap);
        lines.filter(|line| line[..line.len().min(80)].contains(mark)).fold((0, 0), |(rows, sum), line| {
            let (id, rest) = line.split_once("{\"id\":").unwrap().1.split_once(",\"body\":\"").unwrap();
            let crc = crc32fast::hash([id, rest.split_once('"').unwrap().0].concat().as_bytes());
            (rows + 1, sum + u64::from(crc))
        })
    };
    let found = if job.has_changelog() {
        sum(&mut File::open(job.path("changes.jsonl")).unwrap(), &format!("\"{table}\",\"after\""))
    } else {
        let mut export = Command::new(built("plimsoll"));
        let mut export =
            export.arg("export").arg(job.path("job.toml")).arg(table).stdout(Stdio::piped()).spawn().unwrap();
        let found = sum(export.stdout.as_mut().unwrap(), "");
        assert!(export.wait().unwrap().success());
        found
    };
    let sql = format!("SELECT COUNT(*), SUM(CRC32(CONCAT(id, body))) FROM {table}");
    assert_eq!([found], server.connect().query::<(u64, u64)>(&sql)[..], "{table}");
}
