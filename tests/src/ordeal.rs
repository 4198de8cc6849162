//! What every sink must come through: concurrent writers, DDL, 20 SIGKILLs of the job and a restart of the sink.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rustix::process::Signal;

use crate::{Job, Server, wait_for};

const KILLS: usize = 20;
const ROWS: u32 = 3000;
const DUPLICATE: u16 = 1062;
const DEADLOCK: u16 = 1213;

/// Two tables, `accounts (id, badge UNIQUE, balance, note)` and `lines (region, code, amount)`.
#[derive(Debug)]
pub struct Ordeal<'a> {
    server: &'a Server,
    database: &'a str,
    kills: usize,
    commits: AtomicU64,
    is_over: AtomicBool,
}

impl<'a> Ordeal<'a> {
    /// Makes the database and fills its tables.
    pub fn new(server: &'a Server, database: &'a str) -> Self {
        let rows = |row: fn(u32) -> String| Vec::from_iter((0..ROWS).map(row)).join(",");
        server.run(&format!(
            "CREATE DATABASE {database}; USE {database}; \
             CREATE TABLE accounts (id INT PRIMARY KEY, badge INT NOT NULL, balance BIGINT NOT NULL, note VARCHAR(40), \
                UNIQUE KEY badge (badge)); \
             CREATE TABLE `lines` (region TINYINT, code VARCHAR(20), amount DECIMAL(12,2), PRIMARY KEY (region, code)); \
             INSERT INTO accounts VALUES {}; INSERT INTO `lines` VALUES {}",
            rows(|n| format!("({},{n},100,'é {n}')", 2 * n)),
            rows(|n| format!("({},'c:{n}',{n}.25)", n % 3)),
        ));
        Self { server, database, kills: KILLS, commits: AtomicU64::new(0), is_over: AtomicBool::new(false) }
    }

    /// Kills the job this often, which is at least three times.
    #[must_use]
    pub fn kills(self, kills: usize) -> Self {
        assert!(kills >= 3, "each ALTER needs a run of its own");
        Self { kills, ..self }
    }

    /// Runs `job`, whose chunks should be small, and leaves it caught up and stopped. `restart_sink` is called once, while it runs.
    pub fn run(&self, job: &Job, restart_sink: impl FnOnce()) {
        self.while_writing(|| self.kill_often(job, restart_sink));
        job.sync().ok();
    }

    /// Does `work` while two clients write to the tables.
    pub fn while_writing<T>(&self, work: impl FnOnce() -> T) -> T {
        self.is_over.store(false, Relaxed);
        std::thread::scope(|scope| {
            let _ending = Ending(&self.is_over);
            (0..2).for_each(|seed| drop(scope.spawn(move || self.write(seed))));
            work()
        })
    }

    fn kill_often(&self, job: &Job, restart_sink: impl FnOnce()) {
        let mut restart_sink = Some(restart_sink);
        let mut rng = SmallRng::seed_from_u64(7);
        let position = || job.status()["position"].clone();
        for kill in 0..self.kills {
            let mut running = job.start("sync", &[]);
            running.wait_until("its start", |running| {
                ["starting a new copy", "resuming after"].iter().any(|words| running.said().contains(words))
            });
            let alter = |change| self.server.run(&format!("ALTER TABLE {}.{change}", self.database));
            match kill {
                _ if kill == self.kills / 3 => alter("accounts ADD tier VARCHAR(9) NOT NULL DEFAULT 'basic'"),
                _ if kill == self.kills * 2 / 3 => alter("`lines` MODIFY amount DECIMAL(14,3)"),
                _ => {}
            }
            if let Some(restart) = restart_sink.take_if(|_| kill == self.kills / 2) {
                restart();
                // The job must come through by itself. Its status may be a second old, so it has to move twice.
                for _ in 0..2 {
                    let before = position();
                    running.wait_until("a commit after the restart", |_| position() != before);
                }
            }
            let commits = self.commits.load(Relaxed);
            wait_for("the writers", || (self.commits.load(Relaxed) > commits + 10).then_some(()));
            std::thread::sleep(Duration::from_millis(rng.random_range(0..300)));
            running.signal(Signal::KILL);
            let ended = running.wait();
            assert_eq!(ended.code, None, "it ended by itself: {}", ended.stderr);
        }
    }

    fn write(&self, seed: u64) {
        let mut connection = self.server.connect();
        let mut rng = SmallRng::seed_from_u64(seed);
        connection.run(&format!("USE {}", self.database));
        while !self.is_over.load(Relaxed) {
            let statements = Vec::from_iter((0..rng.random_range(1..4)).map(|_| statement(&mut rng)));
            match connection.try_run(&format!("BEGIN; {}; COMMIT", statements.join("; "))) {
                Ok(()) => drop(self.commits.fetch_add(1, Relaxed)),
                Err(mysql_async::Error::Server(error)) if [DUPLICATE, DEADLOCK].contains(&error.code) => {
                    connection.run("ROLLBACK");
                }
                Err(error) => panic!("{error} in {statements:?}"),
            }
            std::thread::sleep(Duration::from_millis(8));
        }
    }
}

fn statement(rng: &mut SmallRng) -> String {
    let [a, b] = [(); 2].map(|()| rng.random_range(0..2 * ROWS));
    let n = rng.random_range(0..ROWS);
    match rng.random_range(0..8) {
        0 => format!("INSERT IGNORE INTO accounts (id, badge, balance) VALUES ({a}, {b}, 0)"),
        1 => format!("DELETE FROM accounts WHERE id = {a}"),
        2 => format!("UPDATE accounts SET id = {b} WHERE id = {a}"),
        // Two rows trade their unique values.
        3 => format!(
            "UPDATE accounts SET badge = -1 - badge WHERE badge = {n}; UPDATE accounts SET badge = {n} WHERE badge = {n} + 1; \
             UPDATE accounts SET badge = {n} + 1 WHERE badge = -1 - {n}"
        ),
        4 => format!(
            "UPDATE accounts SET balance = balance + 1, note = IF({n} % 2, NULL, 'n\"{n}') WHERE id BETWEEN {a} AND {a} + 9"
        ),
        5 => format!(
            "UPDATE `lines` SET code = UPPER(code), amount = amount + 1 WHERE region = {} AND code = 'c:{n}'",
            n % 3
        ),
        6 => format!("DELETE FROM `lines` WHERE region = {} AND code = 'c:{n}'", n % 3),
        _ => format!("REPLACE INTO `lines` VALUES ({}, 'c:{n}', {a})", n % 3),
    }
}

/// Ends the writers also when a check fails.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
