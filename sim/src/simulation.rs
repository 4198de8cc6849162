//! The kit with which users run their own sinks through the simulator.

use std::sync::Arc;

use plimsoll_engine::Table;

use crate::campaign::{Campaign, shrink};
use crate::plan::{Plan, Setup};
use crate::{Disk, Failure, Subject, world};

/// Runs the real engine into a sink through every simulated fault, and checks each commit.
///
/// The sink must be deterministic: it keeps its data on the [`Disk`] that it is given, and uses no thread, socket
/// or file of its own.
#[derive(Clone, Debug)]
pub struct Simulation {
    seeds: u64,
    tables: Vec<Arc<Table>>,
    rows_only: bool,
}

impl Default for Simulation {
    fn default() -> Self {
        Self::new()
    }
}

impl Simulation {
    /// 1,000 seeds, on up to three tables of the form `sim.tN (k, seat UNIQUE, version)`.
    pub fn new() -> Self {
        Self { seeds: 1000, tables: Vec::new(), rows_only: false }
    }

    /// Runs this many seeds. `PLIMSOLL_SEED` in the environment runs that one alone.
    #[must_use]
    pub fn seeds(mut self, count: u64) -> Self {
        self.seeds = count;
        self
    }

    /// Runs on these tables. Values follow each column's type. A column in an index must have room for 100 values.
    #[must_use]
    pub fn tables(mut self, tables: impl IntoIterator<Item = Table>) -> Self {
        self.tables = tables.into_iter().map(Arc::new).collect();
        self
    }

    /// Leaves out DDL, resyncs, takeovers and tables with no key, for a sink that refuses those.
    #[must_use]
    pub fn rows_only(mut self) -> Self {
        self.rows_only = true;
        self
    }

    /// Checks a subject on a new, empty disk for each seed. A failure is shrunk to a few steps.
    pub fn check<T, U>(&self, subject: impl Fn(Disk<T>) -> U + Sync) -> Result<(), Failure>
    where
        T: Clone + Default + Send + 'static,
        U: Subject,
    {
        let fit = |plan: &Plan| {
            let mut plan =
                if self.rows_only { plan.clone().rows_only() } else { plan.clone().with_plain_tables() };
            // A subject begins empty, and so matches the source for a takeover only if that is empty too.
            let takeover = plan.setup.takeover;
            plan.setup.tables.iter_mut().filter(|_| takeover).for_each(|table| table.filled = 0);
            plan
        };
        let run =
            |plan: &Plan| world::run(&fit(plan), &self.tables, None, None, &|disk, _: &Setup| subject(disk));
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let Some(seed) = Campaign::run(crate::subject::seeds(self.seeds)?, threads, run).failed else {
            return Ok(());
        };
        let (plan, breach) = shrink(seed, run);
        let again = format!("To run this seed alone, set PLIMSOLL_SEED={seed}.");
        Err(Failure(format!(
            "seed {seed}: {breach}\n\nThe smallest plan found:\n{}\n{again}",
            fit(&plan).to_text()
        )))
    }
}
