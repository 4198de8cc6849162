//! Commits transactions at a steady rate.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use plimsoll_tests::Server;

/// A commit waits for the disk twice, and beside a copy for a core too, so the rate takes many at once.
const CONNECTIONS: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Committed {
    pub number: u32,
    pub sent: Instant,
    pub acknowledged: Instant,
}

/// Runs `statement(0)`, `statement(1)` and so on, `per_second` of them a second, while `meanwhile` runs.
///
/// Each is due at a fixed time, so a slow one does not lower the rate. Those already sent are awaited.
pub fn during<T>(
    server: &Server,
    per_second: u32,
    statement: impl Fn(u32) -> String + Sync,
    meanwhile: impl FnOnce() -> T,
) -> (T, Vec<Committed>) {
    let connections: Vec<_> = (0..CONNECTIONS).map(|_| server.connect()).collect();
    let next = AtomicU32::new(0);
    let stopped = AtomicBool::new(false);
    let start = Instant::now();
    let write = |mut connection: plimsoll_tests::Connection| {
        let mut committed = Vec::new();
        while !stopped.load(Ordering::Relaxed) {
            let number = next.fetch_add(1, Ordering::Relaxed);
            let sql = statement(number);
            thread::sleep((Duration::from_secs(number.into()) / per_second).saturating_sub(start.elapsed()));
            let sent = Instant::now();
            connection.run(&sql);
            committed.push(Committed { number, sent, acknowledged: Instant::now() });
        }
        committed
    };
    thread::scope(|scope| {
        let writers: Vec<_> =
            connections.into_iter().map(|connection| scope.spawn(|| write(connection))).collect();
        let outcome = {
            let _stop = Stop(&stopped);
            meanwhile()
        };
        (outcome, writers.into_iter().flat_map(|writer| writer.join().expect("a writer failed")).collect())
    })
}

/// Stops the writers after a panic too.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// The commits a second that were achieved between two moments.
pub fn rate(committed: &[Committed], from: Instant, to: Instant) -> f64 {
    let within = committed.iter().filter(|commit| (from..to).contains(&commit.acknowledged));
    within.count() as f64 / (to - from).as_secs_f64()
}
