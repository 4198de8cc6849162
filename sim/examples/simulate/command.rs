//! Parses the arguments, runs seeds or a plan, and says how to run a failure again.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Instant, SystemTime};

use clap::Parser;
use clap::builder::PossibleValuesParser;
use plimsoll_sim::campaign::{self, Campaign, Plant};
use plimsoll_sim::plan::Plan;
use plimsoll_trace::Tape;

use crate::tally::{self, Block};

/// A campaign of at least this many seeds must reach every rare situation.
const THOROUGH_SEEDS: u64 = 5000;
/// A trace has a snapshot of the machine after each stretch of steps of this size.
const SEGMENT_BYTES: usize = 1 << 20;

/// Runs the real engine against a simulated replica, through faults, and checks every commit.
#[derive(Parser)]
#[command(name = "make sim ARGS=", bin_name = "simulate")]
struct Args {
    /// Run this many seeds, or with --forever so many in a block
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u64).range(1..1 << 62))]
    seeds: u64,
    /// The first of them
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u64).range(..1 << 62))]
    from: u64,
    /// Go on past failures, and print the first line of each in place of shrinking it
    #[arg(long, conflicts_with = "one")]
    keep_going: bool,
    /// Do not shrink a seed that fails: name it, and with --seed print its whole plan
    #[arg(long)]
    no_shrink: bool,
    /// Run blocks of fresh seeds until it is stopped, shrink and save each failure, and add each block to this file
    #[arg(long, value_name = "TALLY", requires = "revision", conflicts_with_all = ["one", "from", "keep_going"])]
    forever: Option<PathBuf>,
    /// What the tally calls the code, such as a commit
    #[arg(long, value_name = "NAME", requires = "forever")]
    revision: Option<String>,
    /// Add up these tallies
    #[arg(long, value_name = "TALLY", num_args = 1.., exclusive = true)]
    sum: Vec<PathBuf>,
    /// Run one seed, and print the hash of its inputs and outputs
    #[arg(long, group = "one", conflicts_with_all = ["seeds", "from"])]
    seed: Option<u64>,
    /// Run a saved plan
    #[arg(long, value_name = "FILE", group = "one", conflicts_with_all = ["seeds", "from"])]
    plan: Option<PathBuf>,
    /// Write a trace of that seed or plan, for `plimsoll replay`
    #[arg(long, value_name = "FILE", requires = "one")]
    trace: Option<PathBuf>,
    /// Plant this bug, which the run should then catch
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(Plant::ALL.map(|(name, _)| name)))]
    plant: Option<String>,
    /// List the bugs that can be planted
    #[arg(long, exclusive = true)]
    list_plants: bool,
    /// How many runs go at once [default: one for each core]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..))]
    threads: Option<u8>,
    /// Where to save the plan and the trace of a failure
    #[arg(long, value_name = "FOLDER", default_value = "target/sim-failures")]
    save_in: PathBuf,
}

pub(crate) fn main() -> ExitCode {
    let args = Args::parse();
    let outcome = match (&args.plan, args.seed) {
        _ if args.list_plants => {
            Plant::ALL.iter().for_each(|(name, _)| println!("{name}"));
            Ok(true)
        }
        (Some(path), _) => args.run_plan(path),
        (None, Some(seed)) => args.run_seed(seed),
        _ if !args.sum.is_empty() => tally::print_sum(&args.sum),
        (None, None) => {
            args.forever.as_ref().map_or_else(|| args.run_campaign(), |path| args.run_forever(path))
        }
    };
    ExitCode::from(outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            2
        },
        |passed| u8::from(!passed),
    ))
}

impl Args {
    fn plant(&self) -> Option<Plant> {
        Plant::ALL.into_iter().find(|(name, _)| self.plant.as_deref() == Some(name)).map(|(_, plant)| plant)
    }

    fn run(&self, plan: &Plan) -> campaign::Outcome {
        campaign::run(plan, self.plant())
    }

    /// Runs a plan, prints its hash, and writes its trace if that is asked for.
    fn run_one(&self, plan: &Plan) -> Result<Option<String>, String> {
        let outcome = self.run(plan);
        println!("trace {:016x}", outcome.trace);
        self.trace.iter().try_for_each(|path| self.write_trace(plan, path))?;
        Ok(outcome.breach)
    }

    /// Runs the plan again, with a recorder.
    fn write_trace(&self, plan: &Plan, path: &Path) -> Result<(), String> {
        let tape = Tape::new(true, SEGMENT_BYTES);
        campaign::record(plan, self.plant(), &tape);
        if tape.segment_count() == 0 {
            println!("There is no trace, since the job made no step.");
            return Ok(());
        }
        let trace = tape.trace(0).map_err(|error| error.to_string())?;
        save("trace", path, trace.as_bytes())?;
        println!("To replay its trace: plimsoll replay {}", path.display());
        Ok(())
    }

    fn command(&self, what: std::fmt::Arguments<'_>) -> String {
        let plant = self.plant.as_ref().map_or(String::new(), |name| format!(" --plant {name}"));
        format!("make sim ARGS=\"{what}{plant}\"")
    }

    fn run_plan(&self, path: &Path) -> Result<bool, String> {
        let text = std::fs::read_to_string(path).map_err(|error| error.to_string());
        let plan = text
            .and_then(|text| Plan::from_text(&text))
            .map_err(|why| format!("cannot read the plan {}: {why}", path.display()))?;
        let Some(breach) = self.run_one(&plan)? else { return Ok(true) };
        println!("FAILED: {breach}");
        if self.trace.is_none() {
            let name = path.with_extension("trace");
            self.write_trace(&plan, &self.save_in.join(name.file_name().unwrap_or_default()))?;
        }
        Ok(false)
    }

    fn run_seed(&self, seed: u64) -> Result<bool, String> {
        let plan = Plan::generate(seed);
        let Some(breach) = self.run_one(&plan)? else { return Ok(true) };
        if self.no_shrink {
            println!("{}\nFAILED: {breach}\n", plan.to_text());
        }
        self.explain(seed)
    }

    fn threads(&self) -> usize {
        self.threads.map_or(std::thread::available_parallelism().map_or(1, usize::from), usize::from)
    }

    /// Each block begins at a random seed, so machines need not agree on who runs which.
    fn run_forever(&self, path: &Path) -> Result<bool, String> {
        loop {
            let from = RandomState::new().hash_one(SystemTime::now()) >> 2;
            let failed = Mutex::new(Vec::new());
            let campaign = Campaign::run(from..from + self.seeds, self.threads(), |plan| {
                let mut outcome = self.run(plan);
                failed
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .extend(outcome.breach.take().map(|_| plan.schedule));
                outcome
            });
            let block = Block {
                format: tally::FORMAT,
                revision: self.revision.clone().unwrap_or_default(),
                from,
                seeds: campaign.runs,
                failed: failed.into_inner().unwrap_or_else(PoisonError::into_inner),
                reached: campaign.reached.iter().map(|(name, runs)| ((*name).to_owned(), *runs)).collect(),
            };
            block.append_to(path)?;
            println!("{} seeds from {from}: {} failed", block.seeds, block.failed.len());
            block.failed.iter().try_for_each(|seed| self.explain(*seed).map(drop))?;
        }
    }

    fn run_campaign(&self) -> Result<bool, String> {
        let threads = self.threads();
        let began = Instant::now();
        let failed = AtomicU64::new(0);
        let campaign = Campaign::run(self.from..self.from + self.seeds, threads, |plan| {
            let mut outcome = self.run(plan);
            if let Some(breach) = outcome.breach.take_if(|_| self.keep_going) {
                println!("seed {} failed: {}", plan.schedule, breach.lines().next().unwrap_or_default());
                failed.fetch_add(1, Relaxed);
            }
            outcome
        });
        if let Some(seed) = campaign.failed {
            return self.explain(seed);
        }
        println!("Runs that reached each rare situation:");
        campaign.reached.iter().for_each(|(name, runs)| println!("{runs:>9}  {name}"));
        let rate = campaign.runs as f64 / began.elapsed().as_secs_f64();
        println!("traces {:016x}\n{rate:.0} runs a second on {threads} threads", campaign.traces);
        let unreached = campaign.unreached();
        if campaign.runs >= THOROUGH_SEEDS && !unreached.is_empty() {
            println!("FAILED: no run reached {}", unreached.join(", or "));
            return Ok(false);
        }
        let failed = failed.into_inner();
        println!("{} passed, {failed} failed", campaign.runs - failed);
        Ok(failed == 0)
    }

    /// Shrinks a failure and saves its plan and its trace.
    fn explain(&self, seed: u64) -> Result<bool, String> {
        println!("seed {seed} failed: {}", self.command(format_args!("--seed {seed}")));
        if self.no_shrink {
            return Ok(false);
        }
        let (plan, breach) = campaign::shrink(seed, |plan| self.run(plan));
        println!("Shrunk to {} steps:\n{}\nFAILED: {breach}\n", plan.steps.len(), plan.to_text());
        let path = self
            .save_in
            .join(self.plant.as_ref().map_or(format!("seed-{seed}.ron"), |name| format!("{name}.ron")));
        save("plan", &path, plan.to_text().as_bytes())?;
        self.write_trace(&plan, &path.with_extension("trace"))?;
        println!("To run it again: {}", self.command(format_args!("--plan {}", path.display())));
        Ok(false)
    }
}

fn save(what: &str, path: &Path, bytes: &[u8]) -> Result<(), String> {
    let saved =
        path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(path, bytes));
    saved.map_err(|error| format!("cannot save the {what} as {}: {error}", path.display()))
}
