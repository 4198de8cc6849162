//! An `XA COMMIT` from another connection is logged and becomes visible in an order of its own. A chunk's marks must
//! hold all the same, and a transaction that merely stays prepared must not hold them up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use futures::StreamExt;
use plimsoll_engine::Position;
use plimsoll_engine::source::{Connect, Cursor, KeyRange, ReadLog, ReadSchemas, ReadTables, Scope};
use plimsoll_mysql::{MySqlSource, Settings};
use plimsoll_tests::Server;
use plimsoll_tests::xa::prepare;

use crate::xa::end;

const COMMITS: usize = 1500;

/// Each read's low mark if one was proved, the count that it saw, and its high mark.
async fn read_until(
    source: &MySqlSource,
    ready: impl FnOnce(),
    done: &AtomicBool,
) -> Vec<(Option<Position>, usize, Position)> {
    source.connect().await.unwrap();
    let table = Arc::clone(&source.describe(&Scope::AllBut([].into())).await.unwrap().tables[0].table);
    source.prepare(&table).await.unwrap();
    let stream = source.stream(Cursor::at(source.end().await.unwrap()));
    tokio::spawn(stream.for_each(async |packet| drop(packet.unwrap())));
    while !source.prove().await.unwrap().named.is_empty() {}
    ready();
    let mut reads = Vec::new();
    while !done.load(Relaxed) {
        let proof = source.prove().await.unwrap();
        let chunk = source.read(&table, &KeyRange::default(), 1, 1 << 20).await.unwrap().unwrap();
        let count = chunk.rows.iter().next().unwrap().after.unwrap().get(1).unwrap().as_i64().unwrap();
        let low = (proof.unnamed == 0 && proof.named.is_empty()).then_some(proof.end);
        reads.push((low, count as usize, chunk.high));
    }
    reads
}

#[test]
fn a_read_sees_every_xa_commit_up_to_its_low_mark_and_none_past_its_high_mark() {
    let server = &Server::start(&["--sync-binlog=1"]);
    server.run("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, n INT); INSERT INTO d.t VALUES (1, 0), (2, 0)");
    prepare(server, "'stays'", "UPDATE d.t SET n = 1 WHERE id = 2");
    let source = MySqlSource::new(&Settings::new(server.url(), ["d.*"])).unwrap();
    let done = &AtomicBool::new(false);
    let reads = thread::scope(|scope| {
        let write = || {
            scope.spawn(|| {
                let written = std::panic::catch_unwind(|| {
                    for _ in 0..COMMITS {
                        prepare(server, "'x'", "UPDATE d.t SET n = n + 1 WHERE id = 1");
                        end(server, "COMMIT", "'x'");
                    }
                });
                done.store(true, Relaxed);
                written.unwrap();
            });
        };
        tokio::runtime::Runtime::new().unwrap().block_on(read_until(&source, write, done))
    });

    let file = crate::events(server).0;
    let number = file.rsplit_once('.').unwrap().1.parse().unwrap();
    let events = server.connect().query::<mysql_async::Row>(&format!("SHOW BINLOG EVENTS IN '{file}'"));
    let commits = events.iter().filter(|event| event.get::<String, _>("Info").unwrap().contains("XA COMMIT"));
    let ends: Vec<_> =
        commits.map(|event| Position::new(number, event.get("End_log_pos").unwrap())).collect();
    assert_eq!(ends.len(), COMMITS);
    let up_to = |mark: Position| ends.partition_point(|end| *end <= mark);
    let missed = reads.iter().filter(|(low, count, _)| low.is_some_and(|low| up_to(low) > *count)).count();
    let early = reads.iter().filter(|(_, count, high)| *count > up_to(*high)).count();
    assert_eq!((missed, early), (0, 0), "of {} reads", reads.len());
    assert!(reads.iter().any(|(low, ..)| low.is_some_and(|low| up_to(low) > 0)), "nothing was proved");
}
