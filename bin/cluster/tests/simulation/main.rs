//! Three nodes under madsim, through crashes, pauses, partitions, an upgrade, new tokens and changes by an operator.
//!
//! `PLIMSOLL_SEEDS=FROM..TO` runs other seeds.

#![cfg(madsim)]
#![allow(clippy::unwrap_used, reason = "these are tests")]

mod ensemble;
mod jobs;
mod keys;
mod world;

use std::collections::BTreeSet;

use self::ensemble::Bug;
use self::world::run;

#[test]
fn jobs_keep_their_state_and_run_again_after_any_faults() {
    let seeds = std::env::var("PLIMSOLL_SEEDS").unwrap_or("0..200".to_owned());
    let (from, to) = seeds.split_once("..").unwrap();
    let mut reached = BTreeSet::new();
    for seed in from.parse().unwrap()..to.parse().unwrap() {
        let outcome = run(seed, None);
        assert_eq!(outcome.violation, None, "with PLIMSOLL_SEEDS={seed}..{}", seed + 1);
        reached.extend(outcome.reached);
    }
    let rare = [
        "a claim by the wrong node",
        "a claim over an intent",
        "a fenced write",
        "a job failed",
        "a job erased",
        "a job sealed again",
        "a node locked out",
        "a stale read",
    ];
    assert_eq!(reached, rare.into());
}

#[test]
fn a_run_is_the_same_each_time() {
    assert_eq!(run(1, None), run(1, None));
}

#[test]
fn each_planted_bug_is_found() {
    for (bug, words) in [
        (Bug::SkipsChecks, "under its owner"),
        (Bug::TearsCommits, "torn"),
        (Bug::KeepsSessions, "does not run"),
        (Bug::HidesInterruptions, "does not run"),
        (Bug::RestrictsOnlyParents, "an earlier key"),
        (Bug::ReadsBehindItsCommits, ""),
    ] {
        assert!(
            (0..200).any(|seed| run(seed, Some(bug)).violation.is_some_and(|found| found.contains(words))),
            "{bug:?}"
        );
    }
}
