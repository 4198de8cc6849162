//! Half an hour of writes, DDL, dropped tables and lost connections leaves memory and open files flat.

use std::fs;
use std::time::{Duration, Instant};

use plimsoll_tests::Running;

use crate::support::{assert_stayed_small, catch_up, jobs, measure, scaled, server};

const SAMPLES: u32 = 30;
/// What the allocator and the store's buffers may still take once they are warm.
const SLACK_KIB: u64 = 16 << 10;
const SLACK_FILES: u64 = 8;

/// Resident KiB that no file backs, and open files.
fn sample(running: &Running) -> [u64; 2] {
    let files = fs::read_dir(format!("/proc/{}/fd", running.id())).unwrap().count();
    [measure(running, "status", "RssAnon:"), files as u64]
}

#[test]
fn memory_and_open_files_stay_flat() {
    let server = server();
    let mut connection = server.connect();
    let columns = String::from_iter((0..20).map(|n| format!(", column_{n} VARCHAR(20)")));
    let rows = Vec::from_iter((0..200).map(|id| format!("({id}, 0, '')"))).join(", ");
    connection.run(&format!(
        "CREATE DATABASE soak; USE soak; CREATE TABLE t (id INT PRIMARY KEY, n INT, note TEXT); INSERT INTO t VALUES {rows}"
    ));
    let jobs = jobs(&server, "soak");
    let mut running = jobs.each_ref().map(|job| job.start("sync", &[]));
    let begun = Instant::now();
    let between = Duration::from_secs(scaled(1800)) / SAMPLES;
    let mut samples = Vec::new();
    let mut round = 10;
    for due in 1..=SAMPLES {
        while begun.elapsed() < between * due {
            round += 1;
            connection.run(&format!(
                "CREATE TABLE c{round} (id INT PRIMARY KEY{columns}); INSERT INTO c{round} (id) SELECT id FROM t LIMIT 10; \
                 UPDATE t SET n = n + 1, note = REPEAT('x', id); DROP TABLE IF EXISTS c{}",
                round - 10
            ));
            if round % 50 == 0 {
                connection.run(
                    ["ALTER TABLE t DROP extra", "ALTER TABLE t ADD extra INT"][round as usize / 50 % 2],
                );
            }
            std::thread::sleep(Duration::from_millis(200));
        }
        running.iter_mut().zip(&jobs).for_each(|(running, job)| catch_up(running, job, &server));
        samples.push(running.each_ref().map(sample));
        let dumps = "SELECT id FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'";
        connection.query::<u64>(dumps).iter().for_each(|id| connection.run(&format!("KILL {id}")));
    }
    println!("{} tables were made and dropped", round - 20);
    for (index, (running, job)) in running.into_iter().zip(&jobs).enumerate() {
        let series = Vec::from_iter(samples.iter().map(|both| both[index]));
        println!("KiB and open files: {series:?}");
        let (warm, last) = (&series[..series.len() / 2], &series[series.len() / 2..]);
        for (figure, slack) in [SLACK_KIB, SLACK_FILES].into_iter().enumerate() {
            let most = |part: &[[u64; 2]]| part.iter().map(|sample| sample[figure]).max().unwrap();
            assert!(most(last) <= most(warm) + slack, "it grew from {} to {}", most(warm), most(last));
        }
        assert_stayed_small(running, job, "the soak", 0);
        job.assert_equals(&server, "soak");
    }
}
