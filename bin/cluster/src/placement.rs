//! Decides where jobs go. All the jobs of a source go to one node, its home, so that its binlog is read once.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{ClusterState, Job};

/// A job's name, the job, and the id of the node that it should go to.
pub(crate) type Move = (String, Arc<Job>, String);

fn is_stuck(job: &Job) -> bool {
    job.pinned && job.node.is_some()
}

/// A source's home is the open node with most of its pinned jobs, then with most of its jobs, then with the fewest jobs.
/// Sources leave an open home only to `rebalance`, since a move leaves the relay log behind.
pub(crate) fn plan(cluster: &ClusterState, rebalance: bool) -> Vec<Move> {
    let open = cluster.members.keys().filter(|id| !cluster.drained.contains(*id));
    let mut loads: BTreeMap<&str, usize> = open.map(|id| (id.as_str(), 0)).collect();
    if loads.is_empty() {
        return Vec::new();
    }
    let mut sources: BTreeMap<&str, Vec<(&String, &Arc<Job>)>> = BTreeMap::new();
    for (name, job) in &cluster.jobs {
        sources.entry(&job.source).or_default().push((name, job));
        job.node.as_deref().and_then(|node| loads.get_mut(node)).into_iter().for_each(|load| *load += 1);
    }
    let mut sources = Vec::from_iter(sources.into_values());
    sources.sort_by_key(|jobs| Reverse(jobs.len()));
    let mut moves = Vec::new();
    for jobs in sources {
        let rank = |(&node, &load): (&&str, &usize)| {
            let here = jobs.iter().filter(|(_, job)| job.node.as_deref() == Some(node));
            (here.clone().filter(|(_, job)| job.pinned).count(), here.count(), Reverse(load))
        };
        let best = loads.iter().rev().max_by_key(|&entry| rank(entry)).expect("a node is open");
        let (&lightest, &least) = loads.iter().min_by_key(|(_, load)| **load).expect("a node is open");
        let is_better = rebalance && rank(best).0 == 0 && least + jobs.len() < *best.1;
        let home = if is_better { lightest } else { *best.0 };
        for (name, job) in jobs {
            if !is_stuck(job) && job.node.as_deref() != Some(home) {
                job.node
                    .as_deref()
                    .and_then(|node| loads.get_mut(node))
                    .into_iter()
                    .for_each(|load| *load -= 1);
                loads.entry(home).and_modify(|load| *load += 1);
                moves.push((name.clone(), Arc::clone(job), home.to_owned()));
            }
        }
    }
    moves
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Member;

    /// Each job is its source's letter and its node's digit or `-`, with `!` if it is pinned. Gives each one's node after.
    fn placed(alive: &str, drained: &str, jobs: &str, rebalance: bool) -> String {
        let mut cluster = ClusterState::default();
        cluster.members.extend(alive.chars().map(|id| (id.to_string(), Member::default())));
        cluster.drained.extend(drained.chars().map(String::from));
        for (number, job) in jobs.split(' ').enumerate() {
            let node = Some(job[1..2].to_owned()).filter(|node| node != "-");
            let job = Job { source: job[..1].to_owned(), node, pinned: job.ends_with('!'), ..Job::default() };
            cluster.jobs.insert(number.to_string(), Arc::new(job));
        }
        for (name, job, node) in plan(&cluster, rebalance) {
            cluster.jobs.insert(name, Arc::new(Job { node: Some(node), ..Job::clone(&job) }));
        }
        assert!(plan(&cluster, false).is_empty(), "the plan does not settle");
        cluster.jobs.values().map(|job| job.node.as_deref().unwrap_or("-")).collect()
    }

    #[test]
    fn a_sources_jobs_stay_together_and_new_sources_spread() {
        assert_eq!(placed("123", "", "a- a- b- c- c-", false), "11322");
        assert_eq!(placed("123", "", "a2 a2 a- a3 a-!", false), "22222");
        assert_eq!(placed("12", "", "a1 a1 a2!", false), "222");
    }

    #[test]
    fn jobs_leave_a_dead_or_drained_node_unless_they_are_pinned() {
        assert_eq!(placed("23", "", "a1 a1 a1! b2", false), "3312");
        assert_eq!(placed("12", "1", "a1 a1!", false), "21");
        assert_eq!(placed("1", "1", "a1 b-", false), "1-");
    }

    #[test]
    fn only_a_rebalance_fills_an_empty_node() {
        assert_eq!(placed("12", "", "a1 a1 b1 b1", false), "1111");
        assert_eq!(placed("12", "", "a1 a1 b1 b1", true), "2211");
        assert_eq!(placed("12", "", "a1! a1 b1! b1", true), "1111");
    }
}
