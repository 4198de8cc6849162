//! A proof must name or count every transaction before its end that a SELECT cannot see yet.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use plimsoll_engine::source::{Connect, Proof, ReadLog};
use plimsoll_mysql::{MySqlSource, Settings};
use plimsoll_tests::Server;

const WRITERS: usize = 4;
/// The test proves nothing unless it has caught this many proofs with a transaction in the gap.
const CAUGHT_MIN: usize = 200;

/// Each transaction of the workload, in the binlog's order.
struct Logged {
    end: u64,
    gtid: String,
    writer: usize,
    /// The value to which it raises its writer's counter.
    count: u64,
}

/// Takes proofs beside writers, each followed by a SELECT, and judges them against the binlog afterwards.
pub fn assert_covers_the_invisible(server: &Server, gtids: bool) {
    server.run(
        "CREATE DATABASE gap; CREATE TABLE gap.t (id INT PRIMARY KEY, n INT); \
         INSERT INTO gap.t VALUES (0, 0), (1, 0), (2, 0), (3, 0)",
    );
    let deadline = Instant::now() + Duration::from_secs(180);
    let mut caught = 0;
    for ordered in [true, false] {
        server.run(&format!("SET GLOBAL binlog_order_commits = {ordered}"));
        while caught < CAUGHT_MIN {
            assert!(Instant::now() < deadline, "only {caught} proofs met a transaction in the gap");
            server.run("UPDATE gap.t SET n = 0; FLUSH BINARY LOGS");
            let samples = sample(server);
            let logged = logged(server, samples[0].0.end.file);
            caught += samples.iter().filter(|(proof, seen)| judge(proof, seen, &logged, gtids)).count();
        }
        caught = 0;
    }
    server.run("SET GLOBAL binlog_order_commits = ON");
}

fn sample(server: &Server) -> Vec<(Proof, Vec<u64>)> {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let source = MySqlSource::new(&Settings::new(server.url(), ["gap.*"])).unwrap();
    runtime.block_on(source.connect()).unwrap();
    let done = &AtomicBool::new(false);
    let mut reader = server.connect();
    std::thread::scope(|scope| {
        for writer in 0..WRITERS {
            scope.spawn(move || {
                let mut connection = server.connect();
                connection.run("SET binlog_rows_query_log_events = ON");
                for count in (1..=500).take_while(|_| !done.load(Relaxed)) {
                    connection.run(&format!("UPDATE gap.t SET n = {count} WHERE id = {writer}"));
                }
            });
        }
        let mut take =
            || (runtime.block_on(source.prove()).unwrap(), reader.query("SELECT n FROM gap.t ORDER BY id"));
        let samples = (0..400).map(|_| take()).collect();
        done.store(true, Relaxed);
        samples
    })
}

fn logged(server: &Server, file: u32) -> Vec<Logged> {
    let sql = format!("SHOW BINLOG EVENTS IN 'binlog.{file:06}'");
    let mut logged = Vec::new();
    let mut gtid = String::new();
    let mut change = (0, 0);
    for (_, _, kind, _, end, info) in server.connect().query::<(String, u64, String, u64, u64, String)>(&sql)
    {
        let words: Vec<_> = info.split(' ').collect();
        match (&*kind, &words[..]) {
            ("Gtid", _) => gtid = info.split('\'').nth(1).unwrap().to_owned(),
            ("Rows_query", [.., count, "WHERE", "id", "=", writer]) => {
                change = (writer.parse().unwrap(), count.parse().unwrap());
            }
            ("Xid", _) => logged.push(Logged { end, gtid: gtid.clone(), writer: change.0, count: change.1 }),
            _ => {}
        }
    }
    logged
}

/// Returns whether the proof's end covered a transaction that the SELECT after it missed.
fn judge(proof: &Proof, seen: &[u64], logged: &[Logged], gtids: bool) -> bool {
    let newest_first = logged.iter().rev().filter(|transaction| transaction.end <= proof.end.offset);
    let mut caught = false;
    for (index, transaction) in (0..).zip(newest_first) {
        if seen[transaction.writer] < transaction.count {
            let is_named = |named: &String| named.split('#').next() == Some(&transaction.gtid);
            let covered = if gtids { proof.named.iter().any(is_named) } else { index < proof.unnamed };
            assert!(covered, "{proof:?} passes the transaction that ends at {}", transaction.end);
            caught = true;
        }
    }
    caught
}
