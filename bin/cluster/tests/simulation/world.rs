//! One run: a minute of faults and changes, then calm, and then the checks of where every job is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use madsim::runtime::{Handle, NodeHandle, Runtime};
use madsim::time::{Instant, sleep};
use plimsoll_cluster::{Clock, Job, Keyring, Member, Memory, MemorySession, Node, STATE, Tree, WATCHED};
use plimsoll_engine::{Error, ErrorKind, Result};
use serde_json::Value;

use crate::ensemble::{Bug, Link};
use crate::jobs::{Counters, DOOMED};
use crate::keys::{Acls, KeySet, Ring, key_of, unsealed};

const NODES: usize = 3;
const STEPS: usize = 60;
const RECOVER_WITHIN: Duration = Duration::from_secs(20);

pub fn below(limit: u64) -> u64 {
    madsim::rand::random::<u64>() % limit
}

/// A random time up to this.
pub fn millis(most: u64) -> Duration {
    Duration::from_millis(1 + below(most))
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    pub violation: Option<String>,
    pub reached: BTreeSet<&'static str>,
    counted: u64,
}

/// Jobs are named by their ids.
#[derive(Default)]
pub struct State {
    pub cut: [bool; NODES],
    pub is_calm: bool,
    pub epochs: BTreeSet<(String, u64)>,
    /// The greatest count whose write has returned, on which node, and when.
    pub counts: BTreeMap<String, (u64, String, Instant)>,
    /// Where each pinned job first ran.
    pub homes: BTreeMap<String, String>,
    /// The pinned jobs that have something on some node's disk.
    pub folders: BTreeSet<String>,
    pub acls: Acls,
    /// How often the token has been replaced.
    token: u64,
    rings: [Ring; NODES],
    is_locked_out: [bool; NODES],
    logged_out: BTreeSet<String>,
    nodes: [Option<Node>; NODES],
    outcome: Outcome,
}

pub struct World {
    pub memory: Memory,
    pub server: NodeHandle,
    pub bug: Option<Bug>,
    observer: MemorySession,
    state: Mutex<State>,
}

struct Simulated;

impl Clock for Simulated {
    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        sleep(duration).boxed()
    }

    fn random(&self) -> u64 {
        madsim::rand::random()
    }
}

pub fn run(seed: u64, bug: Option<Bug>) -> Outcome {
    let run = move || {
        Runtime::with_seed_and_config(seed, Default::default()).block_on(async {
            let memory = Memory::new([]);
            let server = Handle::current().create_node().build();
            let world =
                Arc::new(World { observer: memory.session(), memory, server, bug, state: Mutex::default() });
            world.state().token = below(2);
            world.storm().await;
            world.state().is_calm = true;
            sleep(RECOVER_WITHIN).await;
            world.check_assignments();
            world.check_keys();
            let mut state = world.state();
            state.nodes = Default::default();
            Outcome {
                counted: state.counts.values().map(|(count, ..)| count).sum(),
                ..std::mem::take(&mut state.outcome)
            }
        })
    };
    // A thread's hash seeds are drawn once, so each run needs its own.
    std::thread::spawn(run).join().unwrap()
}

impl World {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn check(&self, holds: bool, otherwise: &str) {
        if !holds {
            self.state().outcome.violation.get_or_insert(otherwise.to_owned());
        }
    }

    pub fn reach(&self, what: &'static str) {
        self.state().outcome.reached.insert(what);
    }

    pub fn children(&self, path: &str) -> Vec<String> {
        self.observer.children(path).now_or_never().unwrap().unwrap()
    }

    /// The watched records of one kind, as the tree has them.
    pub fn records(&self, kind: &str) -> BTreeMap<String, Value> {
        let record = |name: &String| {
            let entry = self.observer.get(&format!("{WATCHED}/{name}")).now_or_never()?.ok()??;
            Some((
                name.strip_prefix(kind)?.to_owned(),
                unsealed(serde_json::from_slice(&entry.data).unwrap_or_default()),
            ))
        };
        self.children(WATCHED).iter().filter(|name| name.starts_with(kind)).filter_map(record).collect()
    }

    pub fn key_in_force(&self) -> String {
        self.records("key").get("").and_then(|key| key["name"].as_str()).unwrap_or_default().to_owned()
    }

    fn has_newest_token(&self, index: usize) -> bool {
        let state = self.state();
        state.rings[index].own() == key_of(state.token)
    }

    /// With the token that it had, unless `takes_newest`.
    fn start(self: &Arc<Self>, index: usize, takes_newest: bool) -> NodeHandle {
        let ring = {
            let mut state = self.state();
            let own = if takes_newest { key_of(state.token) } else { state.rings[index].own().to_owned() };
            state.rings[index] = state.rings[index].restart(own);
            state.is_locked_out[index] = false;
            state.rings[index].clone()
        };
        let world = Arc::clone(self);
        let machine = Handle::current().create_node().build();
        let member = Member { id: index.to_string(), process: madsim::rand::random(), ..Member::default() };
        let node = Node::new(member, Arc::new(Simulated), Arc::new(ring.clone()));
        self.state().nodes[index] = Some(node.clone());
        machine.spawn(async move {
            let link = Link(Arc::clone(&world), index, ring.clone());
            let host = Counters(Arc::clone(&world), node.clone());
            let outcome = node.run(&link, &host, Duration::from_secs(2), std::future::pending()).await;
            let is_refused = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Config);
            let lacks_key = !ring.all().contains(&world.key_in_force());
            world.check(is_refused && lacks_key, &format!("a node has ended: {outcome:?}"));
            world.reach("a node locked out");
            world.state().is_locked_out[index] = true;
        });
        machine
    }

    /// At its end every node is back, but for one that may stay dead.
    async fn storm(self: &Arc<Self>) {
        let handle = Handle::current();
        let mut machines = [0, 1, 2].map(|index| Some(self.start(index, true)));
        for step in 0..STEPS + NODES {
            sleep(millis(2000)).await;
            let (index, choice) =
                if step < STEPS { (below(3) as usize, below(20)) } else { (step - STEPS, 4) };
            if step < STEPS && below(15) == 0 && (0..NODES).all(|index| self.has_newest_token(index)) {
                self.state().token += 1;
            }
            let is_locked_out = self.state().is_locked_out[index];
            if (is_locked_out || step >= STEPS || below(6) == 0)
                && !self.has_newest_token(index)
                && let Some(machine) = &machines[index]
            {
                handle.kill(machine.id());
                machines[index] = Some(self.start(index, true));
            }
            match (choice, &machines[index]) {
                (0, Some(machine)) => {
                    handle.kill(machine.id());
                    machines[index] = None;
                }
                (1, Some(machine)) => handle.pause(machine.id()),
                (2, _) => self.state().cut[index] = true,
                (3, _) if below(3) == 0 => self.state().cut = [true; NODES],
                (3..=7, machine) => {
                    self.state().cut[index] = false;
                    match machine {
                        Some(machine) => handle.resume(machine.id()),
                        None if step == STEPS => self.state().nodes[index] = None,
                        None => machines[index] = Some(self.start(index, step >= STEPS || below(2) == 0)),
                    }
                }
                (_, Some(machine)) => {
                    let node = self.state().nodes[index].clone().unwrap();
                    drop(machine.spawn(operate(Arc::clone(self), node)))
                }
                _ => {}
            }
        }
    }

    fn check_keys(&self) {
        let newest = key_of(self.state().token);
        let nodes = self.state().nodes.clone();
        self.check(self.key_in_force() == newest, "the newest key is not in force");
        let is_sealed = |job: &Value| job["key"].as_str().unwrap_or_default() == newest;
        self.check(self.records("job:").values().all(is_sealed), "a job is sealed with an earlier key");
        // A node that died with two keys has given both to what it last created, and would mend that if it came back.
        let may_be_wider = nodes[0].is_none() && !self.state().rings[0].all().iter().eq([&newest]);
        let is_narrow = |acl: &KeySet| acl.contains(&newest) && acl.len() == 1;
        let are_narrow = self.state().acls.0.values().all(is_narrow);
        self.check(are_narrow || may_be_wider, "an entry lets an earlier key in");
        for (index, node) in nodes.iter().enumerate() {
            let Some(node) = node else { continue };
            let has_forgotten = self.state().rings[index].earlier().is_empty();
            self.check(has_forgotten, "a node still has an earlier key");
            let knows_logouts = node.cluster().borrow().logged_out.is_superset(&self.state().logged_out);
            self.check(knows_logouts, "a node takes a login that was ended");
        }
    }

    fn check_assignments(&self) {
        let (jobs, drained, deleted) = (self.records("job:"), self.records("drain:"), self.records("gone:"));
        let alive = Vec::from_iter(self.state().nodes.iter().flatten().map(|node| node.member().id.clone()));
        let is_any_open = alive.iter().any(|node| !drained.contains_key(node));
        let mut homes = BTreeMap::new();
        for (name, job) in &jobs {
            let (id, node) = (job["id"].as_str().unwrap(), job["node"].as_str().unwrap_or("none").to_owned());
            let is_stuck = job["pinned"] == true && !job["node"].is_null();
            if !alive.contains(&node) && (is_stuck || !is_any_open) {
                continue;
            }
            let is_fresh =
                |(_, by, at): &(u64, String, Instant)| *by == node && at.elapsed() < Duration::from_secs(2);
            let runs = self.state().counts.get(id).is_some_and(is_fresh);
            if job["config"] == DOOMED && job["paused"] == false {
                self.check(job["failure"]["cause"] == DOOMED, &format!("{name} has not failed"));
                self.reach("a job failed");
            } else if job["paused"] == true {
                self.check(!runs, &format!("{name} runs though it is paused"));
            } else {
                self.check(runs, &format!("{name} does not run: {job}"));
            }
            if !is_stuck && is_any_open {
                self.check(!drained.contains_key(&node), &format!("{name} is on a drained node"));
                let home = homes.entry(job["source"].to_string()).or_insert(node.clone());
                self.check(*home == node, &format!("{name} is apart from its source's jobs"));
            }
        }
        let is_excused = |id: &String| {
            jobs.values().any(|job| job["id"] == **id)
                || deleted
                    .get(id)
                    .and_then(|deleted| deleted["node"].as_str())
                    .is_some_and(|node| !alive.iter().any(|own| own == node))
        };
        let folders = self.state().folders.clone();
        self.check(
            self.children(STATE).iter().chain(&folders).all(is_excused),
            "a deleted job has left state",
        );
    }
}

/// One call of an operator, which may fail.
async fn operate(world: Arc<World>, node: Node) -> Result<()> {
    let name = &format!("job{}", below(6));
    let change = |change: fn(&mut Job)| {
        node.update(name, move |job| {
            change(job);
            job.restart();
            Ok::<_, Error>(())
        })
    };
    match below(13) {
        0..=4 => {
            let config = if below(8) == 0 { DOOMED } else { "" }.to_owned();
            let job = Job { config, source: below(3).to_string(), pinned: below(4) == 0, ..Job::default() };
            node.create(name, job).await.map(drop)
        }
        5 => node.delete(name).await.map(drop),
        6 => change(|job| job.paused = true).await.map(drop),
        7 | 8 => change(|job| job.paused = false).await.map(drop),
        9 => node.rebalance().await,
        10 => node.log_out(name, |_| false).await.map(|()| world.state().logged_out.extend([name.clone()])),
        _ => node.drain(&below(3).to_string(), below(2) == 0).await,
    }
}
