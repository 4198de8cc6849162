//! Runs the shipped connector against simulated servers, which send real binlog bytes. A seed fixes everything.
//!
//! It runs on one thread, on tokio's paused clock, behind the connector's [network port](crate::server::network).
//!
//! | Modules | Job |
//! |---|---|
//! | [`transaction`], [`ddl`], [`node`] | What a server has done. |
//! | [`dialect`], [`encode`], [`dump`], [`queries`], [`network`] | What it tells the connector. [`recorded`] holds its dumps against real ones. |
//! | [`world`], [`workload`], [`client`], [`start`], [`process`] | What a seed makes happen. |
//! | [`job`], [`oracle`] | The connector's caller, and the checks. |
//! | [`regressions`] | Stories of the bugs that seeds have found. |

mod client;
mod ddl;
mod dialect;
mod dump;
mod encode;
mod job;
mod network;
mod node;
mod oracle;
mod process;
mod queries;
mod recorded;
mod regressions;
mod start;
mod transaction;
mod workload;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::Duration;

use self::oracle::Verdict;
use self::workload::Workload;
use self::world::{Plant, World};

const SEEDS: Range<u64> = 0..200;
/// In simulated time, from the end of the faults.
const CATCH_UP_WITHIN: Duration = Duration::from_secs(200);

/// A campaign of at least as many as [`SEEDS`] fails unless it has come to each of these situations,
const SITUATIONS: [&str; 18] = [
    "a boundary past 4 GiB",
    "a file without checksums",
    "a gap",
    "a gap takes back what was delivered",
    "a high mark waits for an XA COMMIT",
    "a job moves to a node with the same id",
    "a job moves to another server",
    "a job waits for a slow replica",
    "a proof beside an XA COMMIT under way",
    "a relay cannot use its disk",
    "a replica's own change is overtaken",
    "a start is refused",
    "a swap is trusted",
    "a table is swapped under an XA transaction",
    "a takeover",
    "a transaction that the job has comes again",
    "an XA COMMIT has lost its rows",
    "lineage is read ahead",
];
/// and has seen a run end with each of these errors.
const ERRORS: [&str; 15] = [
    "cannot be found for sure",
    "cannot read the relay log",
    "differs from its schema",
    "fails its checksum",
    "fallen off the relay log",
    "first log file name",
    "is malformed",
    "is not the file that the job was reading",
    "it was reset, or this is another server",
    "lacks the transaction",
    "led to two servers",
    "logged an incident",
    "the relay was interrupted",
    "which is not known",
    "whose cascades are not logged",
];

struct Outcome {
    verdict: Verdict,
    reached: Vec<&'static str>,
    trace: Vec<String>,
}

/// Runs `story` in the world of this seed.
fn simulate(seed: u64, plant: Option<Plant>, story: impl AsyncFnOnce(&World, &Path) -> Verdict) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let world = runtime.block_on(async { World::new(seed, plant) });
    let whole = AssertUnwindSafe(|| runtime.block_on(story(&world, folder.path())));
    let verdict = catch_unwind(whole).unwrap_or(Err("it panics".to_owned()));
    let mut state = world.state();
    Outcome {
        verdict: state.verdict.clone().and(verdict),
        reached: state.reached.iter().copied().collect(),
        trace: std::mem::take(&mut state.trace),
    }
}

fn run(seed: u64, plant: Option<Plant>) -> Outcome {
    simulate(seed, plant, async |world, folder| {
        let deadline = async {
            Workload::new(world).run().await;
            tokio::time::sleep(CATCH_UP_WITHIN).await;
        };
        tokio::select! {
            biased;
            () = deadline => Err("the jobs do not catch up".to_owned()),
            verdict = process::run(world, folder) => verdict,
        }
    })
}

/// `PLIMSOLL_SEEDS=7..8` runs other seeds, and prints the trace if there is only one.
#[test]
fn every_transaction_arrives_once_and_no_proof_claims_too_much() {
    let seeds = std::env::var("PLIMSOLL_SEEDS").map_or(SEEDS, |seeds| {
        let (first, end) = seeds.split_once("..").expect("PLIMSOLL_SEEDS is a range");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let count = seeds.end - seeds.start;
    let mut counts =
        BTreeMap::from_iter(SITUATIONS.into_iter().chain(ERRORS).map(|situation| (situation, 0)));
    let mut failures = Vec::new();
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        let (sender, outcomes) = std::sync::mpsc::channel();
        for (first, sender) in std::iter::repeat_n(sender, threads).enumerate() {
            let own = seeds.clone().skip(first).step_by(threads);
            scope.spawn(move || own.for_each(|seed| sender.send((seed, run(seed, None))).unwrap()));
        }
        for (seed, Outcome { verdict, reached, trace }) in outcomes {
            if count == 1 {
                println!("{}", trace.join("\n"));
            }
            reached.into_iter().for_each(|situation| *counts.entry(situation).or_default() += 1);
            failures
                .extend(verdict.err().map(|why| format!("PLIMSOLL_SEEDS={seed}..{}: {why:.300}", seed + 1)));
        }
    });
    println!("{counts:#?}");
    assert!(failures.is_empty(), "{} of {count} seeds fail:\n{}", failures.len(), failures.join("\n"));
    counts.retain(|_, runs| *runs == 0);
    assert!(counts.is_empty() || count < SEEDS.end, "never reached: {:?}", counts.keys());
}

#[test]
fn a_seed_gives_the_same_run_each_time() {
    for seed in 0..5 {
        assert_eq!(run(seed, None).trace, run(seed, None).trace, "seed {seed}");
    }
}

#[test]
fn a_server_that_lies_is_caught() {
    for (plant, words) in [
        (Plant::HiddenCommits, "which is invisible"),
        (Plant::FalseSync, "the sink and the server disagree"),
        (Plant::DivergedReplica, " gives ["),
    ] {
        let is_caught = SEEDS
            .into_iter()
            .any(|seed| run(seed, Some(plant)).verdict.is_err_and(|why| why.contains(words)));
        assert!(is_caught, "{plant:?}");
    }
}
