//! Tests of the simulator itself: it repeats exactly, it catches planted bugs, and saved plans keep their meaning.
#![cfg(madsim)]
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::path::Path;
use std::process::Command;

use plimsoll_sim::campaign::{self, Campaign, Plant};
use plimsoll_sim::plan::Plan;
use plimsoll_trace::Trace;

/// Runs the command line in a process of its own.
fn simulate(args: &str) -> (Option<i32>, String) {
    let program = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples/simulate");
    let output = Command::new(program).args(args.split(' ')).output().unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

fn hash_after(word: &str, output: &str) -> u64 {
    u64::from_str_radix(output.lines().find_map(|line| line.strip_prefix(word)).unwrap(), 16).unwrap()
}

/// The trace that the output says to replay.
fn trace_in(output: &str) -> Trace {
    let path = output.lines().find_map(|line| line.strip_prefix("To replay its trace: plimsoll replay "));
    Trace::read(path.unwrap()).unwrap()
}

#[test]
fn a_trace_is_written_when_asked_for() {
    let (code, output) = simulate(&format!("--seed 2 --trace {}/2.trace", env!("CARGO_TARGET_TMPDIR")));
    let replay = trace_in(&output).replay().unwrap();
    assert!(code == Some(0) && replay.is_sound() && replay.steps() > 100, "{replay}");
    assert_eq!(simulate("--trace 0.trace").0, Some(2));
}

#[test]
fn a_run_is_the_same_in_any_process_alone_or_in_a_batch() {
    let alone: Vec<_> =
        (40..60).map(|seed| hash_after("trace ", &simulate(&format!("--seed {seed}")).1)).collect();
    let here: Vec<_> = (40..60).map(|seed| campaign::run(&Plan::generate(seed), None).trace).collect();
    assert_eq!(alone, here);
    assert!(alone.windows(2).all(|pair| pair[0] != pair[1]));
    let batch = hash_after("traces ", &simulate("--from 40 --seeds 20 --threads 3").1);
    assert_eq!(batch, alone.into_iter().fold(0, u64::wrapping_add));
}

#[test]
fn every_planted_bug_is_caught_within_a_thousand_seeds() {
    for (name, plant) in Plant::ALL {
        assert!(
            Campaign::run(0..1000, 2, |plan| campaign::run(plan, Some(plant))).failed.is_some(),
            "{name}"
        );
    }
}

/// A change to the engine shifts every latency, so a saved plan is tried under many schedules.
fn saved_plan(path: &Path, schedules: u64) -> impl Iterator<Item = Plan> + use<> {
    let plan = Plan::from_text(&std::fs::read_to_string(path).unwrap()).unwrap();
    [plan.schedule].into_iter().chain(0..schedules).map(move |schedule| Plan { schedule, ..plan.clone() })
}

#[test]
fn saved_plans_pass() {
    for file in Path::new("plans").read_dir().unwrap() {
        let path = file.unwrap().path();
        saved_plan(&path, 50)
            .for_each(|plan| assert_eq!(campaign::run(&plan, None).breach, None, "{}", path.display()));
    }
}

#[test]
fn each_planted_bug_has_a_saved_plan_that_catches_it() {
    for (name, plant) in Plant::ALL {
        let mut plans = saved_plan(Path::new(&format!("plans/{name}.ron")), 3000);
        assert!(plans.any(|plan| campaign::run(&plan, Some(plant)).breach.is_some()), "{name}");
    }
}

#[test]
fn a_failure_is_shrunk_and_prints_the_command_that_repeats_it() {
    let (code, output) =
        simulate(&format!("--plant position-low-mark --save-in {}", env!("CARGO_TARGET_TMPDIR")));
    assert_eq!(code, Some(1));
    assert!(output.matches("Write(statements").count() <= 10, "{output}");
    assert_eq!(trace_in(&output).replay().unwrap().divergence(), None);
    let again = output
        .lines()
        .last()
        .unwrap()
        .strip_prefix("To run it again: make sim ARGS=")
        .unwrap()
        .trim_matches('"');
    let (code, repeated) = simulate(&format!("{again} --save-in {}/again", env!("CARGO_TARGET_TMPDIR")));
    assert_eq!((code, trace_in(&repeated)), (Some(1), trace_in(&output)));
    assert_eq!(simulate(again.split(" --plant").next().unwrap()).0, Some(0));
    assert_eq!(simulate("--plan no-such-file").0, Some(2));
}
