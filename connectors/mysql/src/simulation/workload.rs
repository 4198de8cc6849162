//! What happens to the servers during a run: transactions, and faults among them.

use std::sync::Arc;
use std::time::Duration;

use rand::Rng;
use rand::seq::{IndexedRandom, IteratorRandom};
use tokio::time::{Instant, sleep, sleep_until};

use super::client::Client;
use super::node::{self, Entry, Node, Settings};
use super::transaction::{Body, CAPTURED, Step, Transaction};
use super::world::{Past, Plant, State, Trouble, World};

const STEPS: usize = 70;
/// A server begins a new file after the transaction that takes one to this size.
const FILE_MAX_BYTES: u64 = 1 << 30;
const INVISIBLE_MAX_MILLIS: u64 = 3000;
/// A file is known by the second of its creation, so a binlog that replaces another begins in a later one.
const SECOND: Duration = Duration::from_secs(1);

pub(super) struct Workload {
    world: World,
    transactions: usize,
    client: Client,
    /// How many of MariaDB's domains it writes in, or with how many of MySQL's tags.
    domains: u32,
}

impl Workload {
    pub(super) fn new(world: &World) -> Self {
        let domains = world.state().random.random_range(1..=2);
        Self { world: world.clone(), transactions: 0, client: Client::default(), domains }
    }

    pub(super) async fn run(mut self) {
        let world = self.world.clone();
        for _ in 0..STEPS {
            world.pause(2000).await;
            if world.strikes(Trouble::Rotation, 0.08) {
                world.change(rotate);
            } else if world.strikes(Trouble::Checksums, 0.06) {
                world.change(switch_checksums);
            } else if world.strikes(Trouble::HugeFile, 0.03) {
                world.change(|state| self.load(state));
            } else if world.strikes(Trouble::Purge, 0.05) {
                world.change(purge);
            } else if world.strikes(Trouble::Restart, 0.015) {
                world.change(shut_down);
                self.start_again().await;
            } else if world.strikes(Trouble::Crash, 0.025) {
                world.change(|state| self.crash(state));
                self.start_again().await;
            } else if world.strikes(Trouble::Reset, 0.025) {
                sleep(SECOND).await;
                world.change(reset);
            } else if world.strikes(Trouble::Failover, 0.02) {
                self.fail_over().await;
            } else {
                self.commit().await;
            }
        }
        // A dump that waits in a file which a reset has deleted goes on only when the next file begins.
        if world.state().reached.contains("a reset") {
            world.change(rotate);
        }
        // MariaDB's proofs wait for a prepared transaction if the last that the binlog has of its id is a commit.
        world.change(|state| {
            let prepared = state.primary().prepared(|_| true).into_iter();
            for xid in Vec::from_iter(prepared.filter(|(_, entry)| !entry.is_in_binlog()).map(|(xid, _)| xid))
            {
                self.log(state, Body::XaRollback(xid), 0);
            }
        });
        // The last transaction shows whether a job has caught up.
        world.change(|state| {
            let write = self.client.write(state, CAPTURED);
            self.log(state, Body::Plain(vec![Step::Write(write)]), 0);
            state.is_calm = true;
        });
    }

    async fn commit(&mut self) {
        let world = self.world.clone();
        let body = self.client.body(&mut world.state());
        let is_mysql_5 = world.state().primary().settings.dialect.is_mysql_5();
        if let (Body::XaCommit(xid), true) = (&body, is_mysql_5 && world.chance(0.5)) {
            world.state().primary().shown_early = Some(*xid);
            world.pause(INVISIBLE_MAX_MILLIS).await;
        }
        world.change(|state| {
            // Servers keep the order only within a domain, so what must stay in order is in the first.
            let domain =
                if matches!(body, Body::Plain(_)) { state.random.random_range(0..self.domains) } else { 0 };
            state.primary().shown_early = None;
            self.log(state, body, domain);
        });
    }

    /// Takes a file of MariaDB past 4 GiB. Nearly all of that is the text of statements, which no dump sends.
    fn load(&mut self, state: &mut State) {
        if state.primary().settings.dialect.is_mariadb() {
            for count in [1, 4] {
                let body = self.client.long_statements(state, count, 900 << 20);
                self.log(state, body, 0);
            }
        }
    }

    /// Logs a transaction on the primary, where it becomes visible a while later.
    fn log(&mut self, state: &mut State, body: Body, domain: u32) {
        let transaction = self.transaction(state, body, domain);
        self.apply(state, transaction);
    }

    fn transaction(&mut self, state: &mut State, body: Body, domain: u32) -> Arc<Transaction> {
        self.transactions += 1;
        let unix_seconds = state.unix_seconds();
        state.primary().run(self.transactions, body, domain, unix_seconds)
    }

    fn apply(&self, state: &mut State, transaction: Arc<Transaction>) {
        let unix_micros = state.unix_micros();
        let node = state.primary();
        node.log(Arc::clone(&transaction), unix_micros);
        let index = node.index;
        let end = node.end();
        let Transaction { id, gtid, body, .. } = &*transaction;
        state.say(format_args!("node {index} logs {id} up to {end:?}: {gtid:?} {body:?}"));
        if end.offset >= FILE_MAX_BYTES {
            rotate(state);
        }
        let world = self.world.clone();
        tokio::spawn(async move {
            for _ in 0..2 {
                world.pause(INVISIBLE_MAX_MILLIS).await;
                let stalled_until = world.state().stalled_until;
                sleep_until(stalled_until).await;
                world.state().nodes[index].finish(transaction.id);
            }
        });
    }

    fn crash(&mut self, state: &mut State) {
        remember(state, false);
        let Settings { dialect, is_synced, .. } = state.primary().settings;
        let end = state.primary().end();
        let in_file = state.primary().entries.iter().rev().take_while(|entry| entry.start.file == end.file);
        let mut at_risk =
            Vec::from_iter(in_file.filter(|entry| !is_synced && entry.is_in_binlog()).take(5).cloned());
        if at_risk.is_empty() {
            // One that was being written, and that no dump has sent.
            let body = Body::Plain(self.client.steps(state));
            self.log(state, body, 0);
            at_risk.extend(state.primary().entries.last().cloned());
        }
        let Entry { start, end, .. } = *at_risk.choose(&mut state.random).unwrap();
        // MySQL's recovery cuts the file back to a whole transaction, and MariaDB's leaves it.
        let starts = Vec::from_iter(state.primary().live_file().contents().events.keys().copied());
        let size_bytes = match state.random.random_range(0..4) {
            0 => end.offset,
            1 if dialect.is_mariadb() => state.random.random_range(start.offset..end.offset),
            2 if dialect.is_mariadb() => {
                let within = starts.into_iter().filter(|offset| (start.offset..end.offset).contains(offset));
                within.choose(&mut state.random).unwrap()
            }
            _ => start.offset,
        };
        let lost = if is_synced || state.chance(0.5) { node::State::Undone } else { node::State::Unlogged };
        state.primary().lose_tail(size_bytes, lost);
        state.primary().kill();
        state.say(format_args!(
            "the server crashes, and cuts its file to {size_bytes} bytes: the rest is {lost:?}"
        ));
        if !is_synced {
            state.reach("a crash without syncs");
        } else if state.reached.contains("syncs are turned on") {
            state.reach("a crash after syncs were turned on");
        }
        if ![start.offset, end.offset].contains(&size_bytes) {
            state.reach("a torn file");
        }
    }

    async fn start_again(&self) {
        self.world.pause(4000).await;
        self.world.change(|state| {
            let unix_seconds = state.unix_seconds();
            // Only a job that has seen a server go without syncs can know that it did.
            if !state.primary().settings.is_synced && state.nodes.len() == 1 && state.chance(0.3) {
                state.primary().settings.is_synced = true;
                state.reach("syncs are turned on");
            }
            state.primary().start(unix_seconds);
            let is_synced = state.primary().settings.is_synced;
            state.say(format_args!("the server starts, synced {is_synced}"));
        });
    }

    async fn fail_over(&mut self) {
        let world = self.world.clone();
        // A server that has lost transactions gives their GTIDs out again, and its replicas part from it.
        if ["a reset", "a crash without syncs"].iter().any(|loss| world.state().reached.contains(loss)) {
            return;
        }
        let old = world.state().primary().index;
        // The old primary may go on answering those who are connected.
        let lingers = world.chance(0.3);
        if !lingers {
            world.change(|state| state.nodes[old].kill());
        }
        sleep(SECOND).await;
        world.change(|state| self.promote(state));
        tokio::spawn(async move {
            world.pause(20_000).await;
            world.change(|state| state.nodes[old].kill());
        });
    }

    /// Makes a replica of the primary, with other files and another order, and puts it in its place.
    fn promote(&mut self, state: &mut State) {
        let mut settings = state.primary().settings;
        let is_mariadb = settings.dialect.is_mariadb();
        let entries = state.primary().entries.iter().filter(|entry| entry.is_in_binlog());
        let mut transactions = Vec::from_iter(entries.map(|entry| Arc::clone(&entry.transaction)));
        let index = state.nodes.len();
        state.say(format_args!("node {index} is promoted"));
        if is_mariadb && state.chance(0.3) {
            state.reach("a replica with the same id");
        } else {
            settings.server_id = index as u32 + 1;
        }
        if state.chance(0.25) {
            transactions.truncate(transactions.len().saturating_sub(state.random.random_range(1..4)));
            state.reach("a replica that is behind");
        }
        let is_plain = |transaction: &Transaction| matches!(transaction.body, Body::Plain(_));
        for later in (1..transactions.len()).chain((1..transactions.len()).rev()) {
            let [one, other] = [&transactions[later - 1], &transactions[later]];
            let is_free =
                !is_mariadb || one.gtid.map(|gtid| gtid.domain) != other.gtid.map(|gtid| gtid.domain);
            if is_free && is_plain(one) && is_plain(other) && state.chance(0.4) {
                transactions.swap(later - 1, later);
            }
        }

        let node = Node::new(index, settings, state.unix_seconds());
        state.nodes.push(node);
        let is_slow = state.chance(if is_mariadb { 0.6 } else { 0.25 });
        let count = transactions.len();
        for (number, mut transaction) in transactions.into_iter().enumerate() {
            if state.chance(0.08) {
                rotate(state);
            }
            if count - number < 8 && state.chance(0.03) {
                // Its domain is one in which nothing is replicated.
                let body = Body::Plain(self.client.steps(state));
                self.log(state, body, 2 + index as u32);
            }
            if state.plant == Some(Plant::DivergedReplica) && is_plain(&transaction) {
                let body = Body::Plain(self.client.steps(state));
                transaction =
                    Arc::new(Transaction { body, effects: transaction.effects.clone(), ..*transaction });
            }
            if !(is_slow && is_mariadb && is_plain(&transaction) && count - number < 8) {
                state.primary().finish_all();
            }
            self.apply(state, transaction);
        }
        if is_slow && !is_mariadb {
            state.reach("a replica that is behind");
        } else if is_slow {
            state.stalled_until = Instant::now() + SECOND * state.random.random_range(0..8);
        } else {
            state.primary().finish_all();
        }
    }
}

pub(super) fn remember(state: &mut State, is_reset: bool) {
    let past = Past { node: state.primary().index, entries: state.primary().entries.clone(), is_reset };
    state.pasts.push(past);
}

pub(super) fn rotate(state: &mut State) {
    let unix_seconds = state.unix_seconds();
    state.primary().rotate(unix_seconds);
    state.say("the binlog rotates");
}

fn switch_checksums(state: &mut State) {
    state.primary().settings.has_checksums ^= true;
    state.say("checksums are switched");
    state.reach("a file without checksums");
    rotate(state);
}

fn purge(state: &mut State) {
    let last = state.primary().end().file;
    let number = state.random.random_range(1..=last);
    state.primary().purge_before(number);
    let oldest = state.primary().files[0].number;
    state.say(format_args!("the binlog is purged up to file {oldest}"));
}

fn shut_down(state: &mut State) {
    let unix_seconds = state.unix_seconds();
    state.primary().shut_down(unix_seconds);
    state.say("the server shuts down");
}

pub(super) fn reset(state: &mut State) {
    remember(state, true);
    let unix_seconds = state.unix_seconds();
    state.primary().reset(unix_seconds);
    state.say("the binlog is reset");
    state.reach("a reset");
}
