//! Whatever a simulated job goes through, its recording replays with no alarm.
#![cfg(madsim)]
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use plimsoll_sim::campaign;
use plimsoll_sim::plan::{Definition, Plan, PlanStep, Statement, TableSetup};
use plimsoll_trace::{Tape, Trace};

const SEEDS: u64 = 300;

/// Replays the trace, looks at a step of it, and returns how many steps it has.
fn replay(trace: &Trace, seed: u64, form: &str) -> u64 {
    let replay = trace.replay().unwrap_or_else(|error| panic!("seed {seed}, {form}: {error}"));
    assert!(replay.is_sound(), "seed {seed}, {form}:\n{replay}");
    if let Some(step) = (seed * 7919).checked_rem(replay.steps()) {
        trace.state_at(step + 1).unwrap_or_else(|error| panic!("seed {seed}, {form}: {error}"));
    }
    replay.steps()
}

/// Whether the trace tells the story of the first table's first key. It may decline only for want of such a key.
fn tells_story(trace: &Trace, plan: &Plan, form: &str) -> bool {
    let key = if plan.setup.tables[0].text_key { r#""a00""# } else { "0" };
    let excuses = ["has no table named", "has no key", "has 2 columns"];
    let story = trace.story("sim.t0", &format!("[{key}]")).or_else(|error| {
        let is_composite = plan.setup.tables[0].shape.composite_key && plan.setup.links.is_empty();
        let has_region = is_composite && error.cause().contains("has 2 columns");
        if has_region { trace.story("sim.t0", &format!("[0, {key}]")) } else { Err(error) }
    });
    let story = story.inspect_err(|error| {
        let is_excused = excuses.iter().any(|excuse| error.cause().contains(excuse));
        assert!(is_excused, "seed {}, {form}: {error}", plan.schedule);
    });
    story.is_ok()
}

fn check(has_whole_rows: bool) {
    let mut stories = 0;
    let mut shortened = 0;
    // Each form gets even and odd seeds of its own.
    for seed in (0..SEEDS).filter(|seed| (seed / 2 % 2 == 0) == has_whole_rows) {
        let plan = Plan::generate(seed);
        let tape = Tape::new(has_whole_rows, 500 << (seed / 4 % 4));
        let outcome = campaign::record(&plan, None, &tape);
        assert_eq!(outcome, campaign::run(&plan, None), "the recorder changes the run of seed {seed}");
        let lost = (1 + seed as usize * 31) % tape.segment_count();
        let whole = tape.trace(0).unwrap();
        let rest = tape.trace(lost).unwrap();
        let steps = replay(&whole, seed, "whole");
        let left = replay(&rest, seed, "without its start");
        shortened += u64::from(left < steps);
        let (plain, steps) = if seed % 3 == 0 { (&rest, left) } else { (&whole, steps) };
        let redacted = plain.redacted().unwrap();
        assert_eq!(replay(&redacted, seed, "redacted"), steps, "seed {seed}");
        for (trace, form) in [(&whole, "whole"), (&rest, "without its start"), (&redacted, "redacted")] {
            stories += u64::from(tells_story(trace, &plan, form));
        }
    }
    assert!(stories > SEEDS && shortened > SEEDS / 3, "{stories} stories, and {shortened} traces shortened");
}

#[test]
fn traces_with_whole_rows_replay() {
    check(true);
}

#[test]
fn traces_with_digests_replay() {
    check(false);
}

/// A SELECT that runs into DDL may give garbage, which the machine drops at once, even inside a transaction.
#[test]
fn a_garbled_chunk_is_not_taken_for_a_merged_one() {
    let table = TableSetup {
        text_key: false,
        keys: 48,
        filled: 4,
        keyless: false,
        absent: false,
        shape: Default::default(),
    };
    let write = PlanStep::Write { statements: vec![(0, Statement::Update(0, 9)); 3], hidden: 0, then: 0 };
    let alter = PlanStep::Ddl { table: 0, change: Definition::AddColumn(0), hidden: 0 };
    let mut plan = Plan::generate(0);
    let setup = &mut plan.setup;
    setup.tables = vec![table];
    setup.chunk_rows = 1;
    setup.readers = 4;
    setup.rows_per_second = 0;
    for schedule in 0..60 {
        plan.schedule = schedule;
        plan.steps = vec![PlanStep::Wait(50 + schedule as u16 / 2)];
        plan.steps.extend(vec![write.clone(); 5].into_iter().chain([alter.clone()]));
        let tape = Tape::new(true, 1 << 20);
        assert_eq!(campaign::record(&plan, None, &tape).breach, None);
        replay(&tape.trace(0).unwrap(), schedule, "garbled");
    }
}
