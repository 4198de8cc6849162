//! Parses the arguments, runs seeds or a plan, and says how to run a failure again.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use plimsoll_sim::campaign::{self, Campaign, Plant};
use plimsoll_sim::plan::Plan;

/// A campaign of at least this many seeds must reach every rare situation.
const THOROUGH_SEEDS: u64 = 1000;

/// Runs the real engine against a simulated replica, through faults, and checks every commit.
#[derive(Parser)]
#[command(name = "make sim ARGS=", bin_name = "simulate")]
struct Args {
    /// Run this many seeds
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u64).range(1..1 << 62))]
    seeds: u64,
    /// The first of them
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u64).range(..1 << 62))]
    from: u64,
    /// Run one seed, and print the hash of its inputs and outputs
    #[arg(long, conflicts_with_all = ["seeds", "from", "plan"])]
    seed: Option<u64>,
    /// Run a saved plan
    #[arg(long, value_name = "FILE", conflicts_with_all = ["seeds", "from"])]
    plan: Option<PathBuf>,
    /// Plant this bug, which the run should then catch
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(Plant::ALL.map(|(name, _)| name)))]
    plant: Option<String>,
    /// List the bugs that can be planted
    #[arg(long, exclusive = true)]
    list_plants: bool,
    /// How many runs go at once [default: one for each core]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..))]
    threads: Option<u8>,
    /// Where to save the plan of a failure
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
        (None, None) => args.run_campaign(),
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
    fn run(&self, plan: &Plan) -> campaign::Outcome {
        let plant = Plant::ALL.into_iter().find(|(name, _)| self.plant.as_deref() == Some(name));
        campaign::run(plan, plant.map(|(_, plant)| plant))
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
        let outcome = self.run(&plan);
        println!("trace {:016x}", outcome.trace);
        outcome.breach.iter().for_each(|breach| println!("FAILED: {breach}"));
        Ok(outcome.breach.is_none())
    }

    fn run_seed(&self, seed: u64) -> Result<bool, String> {
        let outcome = self.run(&Plan::generate(seed));
        println!("trace {:016x}", outcome.trace);
        outcome.breach.map_or(Ok(true), |_| self.explain(seed))
    }

    fn run_campaign(&self) -> Result<bool, String> {
        let threads =
            self.threads.map_or(std::thread::available_parallelism().map_or(1, usize::from), usize::from);
        let began = Instant::now();
        let campaign = Campaign::run(self.from..self.from + self.seeds, threads, |plan| self.run(plan));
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
        println!("{} passed, 0 failed", campaign.runs);
        Ok(true)
    }

    /// Shrinks a failure and saves its plan.
    fn explain(&self, seed: u64) -> Result<bool, String> {
        println!("seed {seed} failed: {}", self.command(format_args!("--seed {seed}")));
        let (plan, breach) = campaign::shrink(seed, |plan| self.run(plan));
        println!("Shrunk to {} steps:\n{}\nFAILED: {breach}\n", plan.steps.len(), plan.to_text());
        let path = self
            .save_in
            .join(self.plant.as_ref().map_or(format!("seed-{seed}.ron"), |name| format!("{name}.ron")));
        let saved =
            std::fs::create_dir_all(&self.save_in).and_then(|()| std::fs::write(&path, plan.to_text()));
        saved.map_err(|error| format!("cannot save the plan as {}: {error}", path.display()))?;
        println!("To run it again: {}", self.command(format_args!("--plan {}", path.display())));
        Ok(false)
    }
}
