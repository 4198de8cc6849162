//! Three nodes on a real ZooKeeper, and the faults that they must come through.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;

use crate::{Service, ZooKeeper};

const PATIENCE: Duration = Duration::from_secs(90);

/// The nodes are named by their numbers.
#[derive(Debug)]
pub struct Cluster {
    /// In the order of their names, `0` to `2`.
    pub nodes: Vec<Service>,
    /// Their ZooKeeper.
    pub zookeeper: ZooKeeper,
}

impl Cluster {
    /// Starts it, with these extra flags on each node.
    pub fn start(flags: &[&str]) -> Self {
        let zookeeper = ZooKeeper::start();
        let start =
            |name| Service::start(&[&["--zookeeper", &zookeeper.address, "--node", name], flags].concat());
        Self { nodes: ["0", "1", "2"].map(start).into(), zookeeper }
    }

    /// The number of a job's node.
    pub fn node_of(&self, job: &str) -> usize {
        let number = |job: &Value| job["node"].as_str()?.parse().ok();
        number(&self.nodes[0].wait_for_job(job, |job| number(job).is_some())).unwrap()
    }

    /// The number of the master.
    pub fn master(&self) -> usize {
        crate::wait_for("a master", || {
            let workers = self.nodes[0].get("/api/workers");
            let master =
                workers["workers"].as_array().unwrap().iter().find(|worker| worker["master"] == true)?;
            master["name"].as_str().unwrap().parse().ok()
        })
    }

    /// Moves the jobs that can move to the node with this `number`.
    pub fn gather_on(&self, number: usize) {
        let others = || (0..self.nodes.len()).filter(|&other| other != number);
        let ask = |verb| {
            others().for_each(|other| {
                drop(self.nodes[0].call("POST", &format!("/api/workers/{other}/{verb}"), "").expect(202))
            })
        };
        ask("drain");
        let name = number.to_string();
        self.wait_until(0, "the drain", |jobs| {
            jobs.iter().all(|job| job["pinned"] == true || job["node"] == name)
        });
        ask("undrain");
    }

    fn wait_until(&self, asked: usize, what: &str, mut check: impl FnMut(&[Value]) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let jobs = self.nodes[asked].jobs();
            if check(&jobs) {
                return;
            }
            let logs = || Vec::from_iter(self.nodes.iter().map(Service::log)).join("\n----\n");
            assert!(Instant::now() < deadline, "gave up waiting for {what}: {jobs:#?}\n{}", logs());
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Waits until each job has committed since this was called, on a node other than `lost`. Its source must be busy. A
    /// figure may be a second old, so each position has to move twice.
    pub fn wait_until_flowing(&self, lost: Option<usize>) {
        let asked = lost.map_or(0, |lost| (lost + 1) % 3);
        let mut seen = BTreeMap::<String, Vec<Value>>::new();
        self.wait_until(asked, "every job to flow", |jobs| {
            let is_flowing = |job: &&Value| {
                let positions = seen.entry(job["name"].to_string()).or_default();
                let is_running = job["state"] == "following" || job["state"] == "copying";
                if is_running && positions.last() != Some(&job["position"]) {
                    positions.push(job["position"].clone());
                }
                is_running && positions.len() > 2
                    || lost.is_some() && job["pinned"] == true && job["state"] == "unreachable"
            };
            jobs.iter().filter(is_flowing).count() == jobs.len()
        });
    }

    /// Injects each fault into a node with all the jobs that can move. Returns how long they took to flow again after each.
    pub fn go_through_faults(&mut self) -> Vec<(&'static str, Duration)> {
        let mut times = Vec::new();
        for fault in
            ["SIGKILL of a worker", "SIGKILL of the master", "SIGSTOP of a worker", "restart of ZooKeeper"]
        {
            let number = (self.master() + usize::from(!fault.contains("master"))) % 3;
            self.gather_on(number);
            self.wait_until_flowing(None);
            let since = Instant::now();
            let mut lost = Some(number);
            match &fault[..7] {
                "SIGKILL" => self.nodes[number].kill(),
                "SIGSTOP" => self.nodes[number].process().signal(Signal::STOP),
                _ => {
                    self.zookeeper.kill();
                    self.zookeeper.launch();
                    lost = None;
                }
            }
            self.wait_until_flowing(lost);
            times.push((fault, since.elapsed()));
            match &fault[..7] {
                "SIGKILL" => self.nodes[number].launch(),
                "SIGSTOP" => {
                    let since = Instant::now();
                    self.nodes[number].process().signal(Signal::CONT);
                    self.wait_until((number + 1) % 3, "its return", |_| {
                        self.nodes[number].log().contains("session has expired")
                    });
                    self.wait_until_flowing(None);
                    times.push(("SIGCONT of that worker", since.elapsed()));
                }
                _ => {}
            }
            crate::wait_for("all three nodes", || {
                let workers = self.nodes[0].get("/api/workers");
                (workers["workers"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .filter(|worker| worker["alive"] == true)
                    .count()
                    == 3)
                    .then_some(())
            });
        }
        times
    }
}
