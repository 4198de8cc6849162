//! Many runs of the engine into the simulated sinks, and the shrinking of one that fails.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use plimsoll_trace::Tape;
use proptest::strategy::ValueTree;

use crate::lock;
use crate::plan::{Plan, PlanStep};
use crate::witness::SITUATIONS;
use crate::world::{self, OwnSubject};
pub use crate::world::{Outcome, Plant};

/// Dropping a step shifts every later latency, so a smaller plan gets this many schedules in which to fail.
const SCHEDULES: u64 = 24;
/// Bounds the time that shrinking takes.
const SHRINK_TRIES: usize = 1500;

/// Runs one plan into the simulated sink that it names.
pub fn run(plan: &Plan, plant: Option<Plant>) -> Outcome {
    world::run(plan, &[], plant, None, &OwnSubject::new)
}

/// The same run, with the job's processes recorded on `tape`.
pub fn record(plan: &Plan, plant: Option<Plant>, tape: &Tape) -> Outcome {
    world::run(plan, &[], plant, Some(tape), &OwnSubject::new)
}

/// What a range of seeds came to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Campaign {
    /// How many seeds were run.
    pub runs: u64,
    /// Each rare situation, and in how many runs it came about.
    pub reached: Vec<(&'static str, u64)>,
    /// The sum of the runs' hashes, which does not depend on their order.
    pub traces: u64,
    /// The lowest seed that failed. The campaign ends there.
    pub failed: Option<u64>,
}

impl Campaign {
    /// Runs `seeds` on so many threads, with `run` standing for one.
    pub fn run(seeds: Range<u64>, threads: usize, run: impl Fn(&Plan) -> Outcome + Sync) -> Self {
        let reached = SITUATIONS.iter().map(|name| (*name, 0)).collect();
        let campaign = Mutex::new(Self { runs: 0, reached, traces: 0, failed: None });
        let next = AtomicU64::new(seeds.start);
        let end = AtomicU64::new(seeds.end);
        let work = || {
            loop {
                let seed = next.fetch_add(1, Relaxed);
                if seed >= end.load(Relaxed) {
                    break;
                }
                let outcome = run(&Plan::generate(seed));
                let mut campaign = lock(&campaign);
                campaign.runs += 1;
                campaign.traces = campaign.traces.wrapping_add(outcome.trace);
                campaign
                    .reached
                    .iter_mut()
                    .zip(outcome.counts)
                    .for_each(|((_, runs), count)| *runs += count.min(1));
                if outcome.breach.is_some() {
                    campaign.failed = Some(end.fetch_min(seed, Relaxed).min(seed));
                }
            }
        };
        std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
        lock(&campaign).clone()
    }

    /// The rare situations that no run reached.
    pub fn unreached(&self) -> Vec<&'static str> {
        self.reached.iter().filter(|(_, runs)| *runs == 0).map(|(name, _)| *name).collect()
    }
}

/// A small plan that fails as `seed` does, and what goes wrong in it.
pub fn shrink(seed: u64, run: impl Fn(&Plan) -> Outcome) -> (Plan, String) {
    let mut tree = crate::generate::tree(seed);
    let mut smallest = (tree.current(), run(&tree.current()).breach.expect("the seed fails"));
    let fails = |mut plan: Plan, smallest: &mut (Plan, String)| {
        let schedules = [smallest.0.schedule].into_iter().chain(0..SCHEDULES);
        let failing = schedules.into_iter().find_map(|schedule| {
            plan.schedule = schedule;
            run(&plan).breach.map(|breach| (plan.clone(), breach))
        });
        failing.map(|failing| *smallest = failing).is_some()
    };

    let mut moved = tree.simplify();
    for _ in 0..SHRINK_TRIES {
        if !moved {
            break;
        }
        let plan = tree.current();
        let is_same = (&plan.setup, &plan.steps) == (&smallest.0.setup, &smallest.0.steps);
        moved = if is_same || fails(plan, &mut smallest) { tree.simplify() } else { tree.complicate() };
    }
    // proptest tries each step once, and a step may only become needless after a later one has gone.
    loop {
        let before = smallest.0.steps.len();
        for index in (0..before).rev() {
            let mut plan = smallest.0.clone();
            let dropped = plan.steps.remove(index);
            // Many writes matter only for the time that they take.
            if !fails(plan.clone(), &mut smallest)
                && let Some((first, second)) =
                    duration(&dropped).zip(plan.steps.get(index).and_then(duration))
            {
                plan.steps[index] = PlanStep::Wait(first.saturating_add(second));
                fails(plan, &mut smallest);
            }
        }
        if smallest.0.steps.len() == before {
            return smallest;
        }
    }
}

fn duration(step: &PlanStep) -> Option<u16> {
    match *step {
        PlanStep::Write { then: wait, .. } | PlanStep::Wait(wait) => Some(wait),
        _ => None,
    }
}
