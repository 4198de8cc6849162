//! What all the tasks of one run share: the servers, the clock, the random numbers and the trace.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::dialect::DIALECTS;
use super::node::{Entry, Node, Settings};
use super::oracle::Verdict;

const EPOCH_SECONDS: u64 = 1_700_000_000;

/// A fault that no reader could survive. The checks must catch each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Plant {
    /// The server says that every transaction is visible.
    HiddenCommits,
    /// It says that it syncs each commit, and does not.
    FalseSync,
    /// A replica logs other rows under a GTID than its primary did.
    DivergedReplica,
}

/// The kinds of trouble. Each seed draws its own subset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trouble {
    Xa,
    /// ALTERs, and the swaps of an online schema change tool.
    Ddl,
    /// Writes are logged as statements, or with minimal images.
    Unlogged,
    /// MySQL 9.6 logs stale images, or leaves cascades out.
    Cascades,
    /// A transaction cannot be followed.
    Flaw,
    /// A file of MariaDB grows past 4 GiB.
    HugeFile,
    /// Checksums are turned off and on.
    Checksums,
    /// A job is given a `start` that it must refuse.
    WrongStart,
    Rotation,
    Purge,
    Restart,
    Crash,
    Reset,
    Failover,
    /// Connections are cut, or fall silent.
    Cut,
    /// A bit of an event changes on its way.
    Flip,
    JobCrash,
    SlowJob,
    /// The process of the jobs and their relay dies, and its machine may lose power.
    ProcessCrash,
    /// A relay's segment is damaged while it is in use.
    Damage,
    /// A relay cannot open its folder.
    BadDisk,
}

#[derive(Clone)]
pub(super) struct World(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    /// Wakes the dumps.
    changed: Notify,
}

/// A node just before a crash or a reset. A stream may still be giving these entries.
pub(super) struct Past {
    pub(super) node: usize,
    pub(super) entries: Vec<Entry>,
    pub(super) is_reset: bool,
}

pub(super) struct State {
    pub(super) random: SmallRng,
    began: Instant,
    pub(super) plant: Option<Plant>,
    pub(super) troubles: BTreeSet<Trouble>,
    /// New connections reach the last.
    pub(super) nodes: Vec<Node>,
    pub(super) pasts: Vec<Past>,
    /// For a story: a bit is flipped in the next dump from this file.
    pub(super) flips_in: Option<u32>,
    /// No transaction becomes visible before this, as while a server waits for a semi-synchronous replica.
    pub(super) stalled_until: Instant,
    /// The first failure of a check that no job waits for.
    pub(super) verdict: Verdict,
    /// Whether the workload and the faults have ended.
    pub(super) is_calm: bool,
    /// The named situations that the run has come to.
    pub(super) reached: BTreeSet<&'static str>,
    pub(super) trace: Vec<String>,
}

impl World {
    pub(super) fn new(seed: u64, plant: Option<Plant>) -> Self {
        use Trouble::*;
        let mut random = SmallRng::seed_from_u64(seed);
        let dialect = &DIALECTS[seed as usize % DIALECTS.len()];
        let settings = Settings {
            dialect,
            server_id: 1,
            has_gtids: dialect.is_mariadb() || random.random_bool(0.65),
            orders_commits: dialect.is_mariadb() || random.random_bool(0.7),
            is_synced: random.random_bool(0.6),
            compresses: random.random_bool(0.2),
            has_checksums: true,
        };
        let common = [Xa, Rotation, Restart, Crash, Failover, Cut, JobCrash, SlowJob, ProcessCrash]
            .map(|it| (it, 0.6));
        // These excuse a job that stops, so most seeds must do without them.
        let rare = [(Purge, 0.3), (Reset, 0.12), (Flip, 0.05), (Damage, 0.2), (Flaw, 0.25)];
        let kinds = [
            (Ddl, 0.6),
            (Unlogged, 0.4),
            (Cascades, 0.7),
            (HugeFile, 0.3),
            (Checksums, 0.3),
            (WrongStart, 0.5),
            (BadDisk, 0.15),
        ];
        let troubles =
            common.into_iter().chain(rare).chain(kinds).filter(|(_, share)| random.random_bool(*share));
        let mut troubles = BTreeSet::from_iter(troubles.map(|(trouble, _)| trouble));
        // Only a checksum shows a flipped bit.
        if troubles.contains(&Flip) {
            troubles.remove(&Checksums);
        }
        let mut state = State {
            troubles,
            random,
            began: Instant::now(),
            plant,
            nodes: vec![Node::new(0, settings, EPOCH_SECONDS as u32)],
            pasts: Vec::new(),
            flips_in: None,
            stalled_until: Instant::now(),
            verdict: Ok(()),
            is_calm: false,
            reached: BTreeSet::new(),
            trace: Vec::new(),
        };
        let Settings { has_gtids, orders_commits, is_synced, compresses, .. } = settings;
        let troubles = state.troubles.clone();
        state.say(format_args!(
            "{}, GTIDs {has_gtids}, ordered {orders_commits}, synced {is_synced}, compressed {compresses}, {troubles:?}",
            dialect.name
        ));
        Self(Arc::new(Shared { state: Mutex::new(state), changed: Notify::new() }))
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes a server, and wakes its dumps.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        self.0.changed.notify_waiters();
        change(&mut self.state())
    }

    pub(super) async fn changed(&self) {
        self.0.changed.notified().await;
    }

    pub(super) fn chance(&self, share: f64) -> bool {
        self.state().chance(share)
    }

    pub(super) fn strikes(&self, trouble: Trouble, share: f64) -> bool {
        self.state().strikes(trouble, share)
    }

    /// Waits for up to `max_millis`. Each order of magnitude is about as likely as any other.
    pub(super) async fn pause(&self, max_millis: u64) {
        let millis = {
            let random = &mut self.state().random;
            let max_millis = max_millis >> random.random_range(0..=max_millis.ilog2());
            random.random_range(0..=max_millis)
        };
        match millis {
            0 => tokio::task::yield_now().await,
            _ => tokio::time::sleep(Duration::from_millis(millis)).await,
        }
    }

    /// Returns when the trouble strikes, which is about once in `seconds`, or never.
    pub(super) async fn wait_for(&self, trouble: Trouble, seconds: u64) {
        let millis = self.state().random.random_range(0..2000 * seconds);
        tokio::time::sleep(Duration::from_millis(millis)).await;
        if !self.strikes(trouble, 1.0) {
            std::future::pending().await
        }
    }
}

impl State {
    pub(super) fn primary(&mut self) -> &mut Node {
        self.nodes.last_mut().expect("there is a server")
    }

    pub(super) fn unix_micros(&self) -> u64 {
        EPOCH_SECONDS * 1_000_000 + self.began.elapsed().as_micros() as u64
    }

    pub(super) fn unix_seconds(&self) -> u32 {
        (self.unix_micros() / 1_000_000) as u32
    }

    pub(super) fn chance(&mut self, share: f64) -> bool {
        self.random.random_bool(share)
    }

    pub(super) fn strikes(&mut self, trouble: Trouble, share: f64) -> bool {
        !self.is_calm && self.troubles.contains(&trouble) && self.chance(share)
    }

    pub(super) fn say(&mut self, line: impl Display) {
        self.trace.push(format!("{:8.3} {line}", self.began.elapsed().as_secs_f64()));
    }

    pub(super) fn keep(&mut self, verdict: Verdict) {
        if self.verdict.is_ok() {
            self.verdict = verdict;
        }
    }

    pub(super) fn reach(&mut self, situation: &'static str) {
        if self.reached.insert(situation) {
            self.say(format_args!("reached: {situation}"));
        }
    }
}
