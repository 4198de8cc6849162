//! Writers that keep an invariant, and jobs that are killed again and again beside them.
//!
//! Rows come in pairs whose `v` is equal between transactions and unequal within one, and each row's `badge` is
//! unique. So a torn transaction, a lost change or a change applied twice all show.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::kill;
use crate::{Changelog, Job, Row, Server, assert_same_rows, replay};

const PAIRS: u64 = 1000;
const WRITERS: u64 = 3;
const KILLS: usize = 4;
const DUPLICATE: u16 = 1062;
const DEADLOCK: u16 = 1213;

/// A kind of key.
pub struct Shape {
    name: &'static str,
    definition: &'static str,
    columns: &'static [&'static str],
    /// Draws a key, as one SQL literal for each column.
    draw: fn(&mut SmallRng) -> Vec<String>,
}

/// The kinds of key that the crash tests cover.
pub const SHAPES: [Shape; 6] = [
    Shape {
        name: "dense",
        definition: "a INT, PRIMARY KEY (a)",
        columns: &["a"],
        draw: |rng| vec![rng.random_range(-4000..4000).to_string()],
    },
    Shape {
        name: "sparse",
        definition: "a BIGINT UNSIGNED, PRIMARY KEY (a)",
        columns: &["a"],
        draw: |rng| vec![(rng.random::<u64>() >> [0, 24, 44].choose(rng).unwrap()).to_string()],
    },
    Shape {
        name: "text",
        definition: "a VARCHAR(20), PRIMARY KEY (a)",
        columns: &["a"],
        draw: |rng| vec![word(rng, "aAbBéÉzZ_- 9ßø中")],
    },
    Shape {
        name: "bytes",
        definition: "a BINARY(16), PRIMARY KEY (a)",
        columns: &["a"],
        draw: |rng| {
            vec![format!("x'{}'", &format!("{:032x}", rng.random::<u128>())[..2 * rng.random_range(6..=16)])]
        },
    },
    Shape {
        name: "composite",
        definition: "a TINYINT, b VARCHAR(20), PRIMARY KEY (a, b)",
        columns: &["a", "b"],
        draw: |rng| vec![[1, 1, 1, 1, 1, -2, 7].choose(rng).unwrap().to_string(), word(rng, "aAbBcC_1")],
    },
    Shape {
        name: "unique_only",
        definition: "a INT NOT NULL, UNIQUE KEY (a)",
        columns: &["a"],
        draw: |rng| vec![rng.random_range(0..1 << 30).to_string()],
    },
];

fn word(rng: &mut SmallRng, letters: &str) -> String {
    let letters: Vec<char> = letters.chars().collect();
    format!("'{}'", (0..rng.random_range(5..10)).map(|_| letters.choose(rng).unwrap()).collect::<String>())
}

struct Workload<'a> {
    server: &'a Server,
    shape: &'a Shape,
    database: String,
    next_pair: AtomicU64,
    commits: AtomicU64,
    done: AtomicBool,
}

/// Ends the writers also when a check fails.
pub struct Ending<'a>(pub &'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

impl<'a> Workload<'a> {
    fn new(server: &'a Server, shape: &'a Shape, sink: &str) -> Self {
        let database = format!("crash_{sink}_{}", shape.name);
        let load = Self {
            server,
            shape,
            database,
            next_pair: PAIRS.into(),
            commits: AtomicU64::new(0),
            done: AtomicBool::new(false),
        };
        let mut rng = SmallRng::seed_from_u64(0);
        server.run(&format!(
            "CREATE DATABASE {0}; USE {0}; CREATE TABLE t ({1}, pair INT NOT NULL, side INT NOT NULL, \
             v INT NOT NULL DEFAULT 0, badge INT, UNIQUE KEY (badge), KEY (pair, side)); INSERT IGNORE {2}",
            load.database,
            shape.definition,
            load.pairs(&mut rng, 0..PAIRS)
        ));
        load
    }

    fn pairs(&self, rng: &mut SmallRng, pairs: std::ops::Range<u64>) -> String {
        let row =
            |badge| format!("({}, {}, {}, {badge})", (self.shape.draw)(rng).join(", "), badge / 2, badge % 2);
        let rows: Vec<_> = (2 * pairs.start..2 * pairs.end).map(row).collect();
        format!("INTO t ({}, pair, side, badge) VALUES {}", self.shape.columns.join(", "), rows.join(", "))
    }

    fn step(&self, rng: &mut SmallRng) -> String {
        let pair = rng.random_range(0..self.next_pair.load(Relaxed));
        match rng.random_range(0..8) {
            0 => format!("DELETE FROM t WHERE pair = {pair}"),
            1 => {
                let pair = self.next_pair.fetch_add(1, Relaxed);
                format!("INSERT {}", self.pairs(rng, pair..pair + 1))
            }
            2 | 3 => {
                let key = self.shape.columns.iter().zip((self.shape.draw)(rng));
                let key: Vec<_> = key.map(|(column, value)| format!("{column} = {value}")).collect();
                format!("UPDATE t SET {} WHERE pair = {pair} AND side = {}", key.join(", "), pair % 2)
            }
            4 | 5 => format!(
                "UPDATE t SET badge = NULL WHERE badge = {0}; UPDATE t SET badge = {0} WHERE pair = {pair} AND side = 0",
                rng.random_range(0..2 * PAIRS)
            ),
            _ => format!("UPDATE t SET v = v + 1 WHERE pair = {pair}"),
        }
    }

    fn write(&self, seed: u64) {
        let mut rng = SmallRng::seed_from_u64(seed);
        let mut connection = self.server.connect();
        connection.run(&format!("USE {}", self.database));
        while !self.done.load(Relaxed) {
            let bump =
                format!("UPDATE t SET v = v + 1 WHERE pair = {} AND side =", rng.random_range(0..PAIRS));
            let steps: Vec<_> = (0..rng.random_range(1..5)).map(|_| self.step(&mut rng)).collect();
            let end = if rng.random_ratio(1, 20) { "ROLLBACK" } else { "COMMIT" };
            match connection.try_run(&format!("BEGIN; {bump} 0; {}; {bump} 1; {end}", steps.join("; "))) {
                Ok(()) => drop(self.commits.fetch_add(1, Relaxed)),
                Err(mysql_async::Error::Server(error)) if [DUPLICATE, DEADLOCK].contains(&error.code) => {
                    connection.run("ROLLBACK");
                }
                Err(error) => panic!("{error}"),
            }
            // This paces the writers, so that a debug build on a small machine keeps up with them.
            std::thread::sleep(std::time::Duration::from_millis(4));
        }
    }

    fn beside_writers(&self, work: impl FnOnce()) {
        std::thread::scope(|scope| {
            let _ending = Ending(&self.done);
            for seed in 1..=WRITERS {
                scope.spawn(move || self.write(seed));
            }
            work();
        });
    }

    /// Lets the job finish its copy and follow for a while, looking at it meanwhile, and kills it once more.
    fn follow_and_kill(&self, job: &Job, mut look: impl FnMut()) {
        job.edit("chunk_rows = 3\nreaders = 2", "chunk_rows = 100");
        job.sync().ok();
        let mut running = job.start("sync", &[]);
        let before = self.commits.load(Relaxed);
        running.wait_until("more commits", |_| {
            look();
            self.commits.load(Relaxed) > before + 40
        });
        kill(running);
    }
}

/// The invariant, over whichever rows a consumer holds.
#[derive(Default)]
struct Invariant {
    values: HashMap<(i64, i64), i64>,
    badges: HashSet<i64>,
    touched: Vec<i64>,
}

impl Invariant {
    fn apply(&mut self, before: Option<&Row>, after: Option<&Row>) {
        let key = |row: &Row| (row["pair"].as_i64().unwrap(), row["side"].as_i64().unwrap());
        if let Some(row) = before {
            self.values.remove(&key(row));
            self.badges.remove(&row["badge"].as_i64().unwrap_or(-1));
        }
        if let Some(row) = after {
            let earlier = self.values.insert(key(row), row["v"].as_i64().unwrap());
            assert!(earlier.is_none(), "a row is held under two keys: {row:?}");
            assert!(
                row["badge"].as_i64().is_none_or(|badge| self.badges.insert(badge)),
                "a badge held twice: {row:?}"
            );
            self.touched.push(key(row).0);
        }
    }

    fn check(&mut self) {
        for pair in self.touched.drain(..) {
            if let Some((left, right)) = self.values.get(&(pair, 0)).zip(self.values.get(&(pair, 1))) {
                assert_eq!(left, right, "pair {pair} is torn");
            }
        }
    }
}

/// Kills a job that writes JSON Lines, and checks every commit in its changelog.
pub fn crash_into_changelog(server: &Server, shape: &Shape) {
    let load = Workload::new(server, shape, "jsonl");
    let job = Job::jsonl(&server.url(), &load.database, 3);
    job.edit("chunk_rows = 3", "chunk_rows = 3\nreaders = 2");
    let reads = |text: &[u8]| str::from_utf8(text).unwrap().matches(r#"{"op":"read""#).count();
    let mut kept = Vec::new();
    let mut look = || {
        let output = job.output();
        assert!(output.starts_with(&kept), "{}: a committed line was taken back", shape.name);
        kept = Changelog::committed(&output).to_vec();
        reads(&kept)
    };
    let mut copied = 0;
    load.beside_writers(|| {
        for _ in 0..KILLS {
            let mut running = job.start("sync", &[]);
            running.wait_until("more rows are copied", |_| look() > copied + 100);
            kill(running);
            copied = look();
        }
        load.follow_and_kill(&job, || _ = look());
    });
    job.sync().ok();
    assert!(look() > copied, "the kills came after the copy");
    for args in [&[][..], &["--redact"]] {
        let report = replay(&job.trace(args), &[]).ok();
        // The last process may be killed before its first step.
        assert!(
            [KILLS, KILLS + 1].iter().any(|kills| report.contains(&format!("{kills} crashes"))),
            "{report}"
        );
    }

    let mut invariant = Invariant::default();
    let log = Changelog::fold(&job.output(), |_, line| match line["op"] == "commit" {
        true => invariant.check(),
        false => invariant.apply(line["before"].as_object(), line["after"].as_object()),
    });
    log.assert_equals(server, &load.database);
    assert!(["insert", "update", "delete"].iter().all(|op| log.ops.contains_key(*op)), "{:?}", log.ops);
}

/// Kills a job that keeps a mirror, and checks each export, most of them made while it writes.
pub fn crash_into_mirror(server: &Server, shape: &Shape) {
    let load = Workload::new(server, shape, "mirror");
    let job = Job::mirror(&server.url(), &load.database, 3);
    let table = format!("{}.t", load.database);
    job.edit("chunk_rows = 3", "chunk_rows = 3\nreaders = 2");
    let look = || {
        let rows = job.export(&table);
        let mut invariant = Invariant::default();
        rows.iter().for_each(|row| invariant.apply(None, Some(row)));
        invariant.check();
        rows.len()
    };
    load.beside_writers(|| {
        let mut copied = 0;
        for round in 0..KILLS {
            let mut running = job.start("sync", &[]);
            running.wait_until("the table is known", |_| {
                round > 0 || job.run("export", &[&table]).code == Some(0)
            });
            // On a machine that is slow to export, the copy may be over by the last rounds.
            running.wait_until("more rows are copied", |_| {
                look() > copied + 30 || job.status()["state"] == "following"
            });
            kill(running);
            copied = look();
            let exported = job.run("export", &[&table]);
            assert!(
                round > 0 || exported.stderr.contains("not wholly copied"),
                "the kills came after the copy"
            );
        }
        load.follow_and_kill(&job, || _ = look());
    });
    job.sync().ok();
    assert_same_rows(&table, &job.export(&table), &server.rows(&load.database, "t"));
}
