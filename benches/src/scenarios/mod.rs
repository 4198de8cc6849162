//! The scenarios, in an order that lets them share one table.

mod backlog;
mod copy;
mod lag;
mod sinks;
mod start;

use std::cell::Cell;
use std::path::PathBuf;
use std::time::Instant;

use crate::Result;
use crate::arguments::{Arguments, Contender, Scenario};
use crate::figures::{Figures, System, Timed, Work};
use crate::job::{Job, Sink, Task};
use crate::programs::Programs;
use crate::source::Source;
use crate::tail::Tail;

const COPY_SQL: &str = include_str!("../../sql/copy.sql");
const STREAM_SQL: &str = include_str!("../../sql/stream.sql");

#[derive(Debug)]
pub struct Bench {
    pub arguments: Arguments,
    pub programs: Programs,
    pub source: Source,
    pub figures: Figures,
    folders: Cell<u32>,
    started: Instant,
}

impl Bench {
    pub fn start(arguments: Arguments) -> Result<Self> {
        let started = Instant::now();
        let programs = Programs::find(&arguments)?;
        let source = Source::start(if arguments.scenarios.contains(&Scenario::Tenfold) { 6 } else { 2 })?;
        Ok(Self { arguments, programs, source, figures: Figures::default(), folders: Cell::new(0), started })
    }

    pub fn run(&mut self) -> Result<()> {
        use Scenario::*;
        let rows = self.arguments.rows;
        if self
            .arguments
            .scenarios
            .iter()
            .any(|&scenario| self.wants(scenario) && ![Lag, Idle, Tenfold].contains(&scenario))
        {
            self.load("shop", rows, COPY_SQL);
        }
        self.copies_and_backlogs()?;
        if self.wants(Busy) {
            copy::busy(self)?;
        }
        if self.wants(Lag) {
            lag::measure(self)?;
        }
        if self.wants(Start) {
            start::starts(self)?;
        }
        if self.wants(Idle) {
            start::idle(self)?;
        }
        let systems = [System::Kafka, System::MySql, System::Postgres, System::Redis, System::Search];
        for (scenario, system) in [Kafka, Mysql, Postgres, Redis, Opensearch].into_iter().zip(systems) {
            if self.wants(scenario) {
                sinks::measure(self, system)?;
            }
        }
        if self.wants(Tenfold) {
            self.source.server.run("SET sql_log_bin = 0; DROP DATABASE IF EXISTS shop");
            self.load("tenfold", rows * 10, COPY_SQL);
            let jobs = copy::plain(self, Some(Work::TenfoldCopy), "tenfold", &[Contender::Plimsoll])?;
            backlog::measure(self, Work::TenfoldStream, &jobs, rows * 10, STREAM_SQL)?;
        }
        self.say("done");
        Ok(())
    }

    fn copies_and_backlogs(&mut self) -> Result<()> {
        use Scenario::*;
        let rows = self.arguments.rows;
        let contenders = self.arguments.contenders.clone();
        // A backlog is met by jobs that have copied the table, whether or not that is measured.
        let mut jobs = Vec::new();
        if self.wants(Copy) || self.wants(Stream) || self.wants(Single) {
            jobs = copy::plain(self, self.wants(Copy).then_some(Work::Copy), "shop", &contenders)?;
        }
        if self.wants(Mirror) {
            copy::mirror(self)?;
        }
        if self.wants(Collated) {
            self.load("collated", rows, include_str!("../../sql/collated.sql"));
            copy::plain(self, Some(Work::Collated), "collated", &[Contender::Plimsoll])?;
            self.source.server.run("SET sql_log_bin = 0; DROP DATABASE collated");
        }
        if self.wants(Cascading) {
            self.load("cascading", rows, &[COPY_SQL, include_str!("../../sql/cascading.sql")].concat());
            let jobs = copy::plain(self, Some(Work::CascadingCopy), "cascading", &[Contender::Plimsoll])?;
            backlog::measure(self, Work::CascadingStream, &jobs, rows, STREAM_SQL)?;
            self.source.server.run("SET sql_log_bin = 0; DROP DATABASE cascading");
        }
        if self.wants(Stream) {
            backlog::measure(self, Work::Stream, &jobs, rows, STREAM_SQL)?;
        }
        if self.wants(Single) {
            backlog::measure(self, Work::Single, &jobs, rows, include_str!("../../sql/single.sql"))?;
        }
        Ok(())
    }

    /// Whether the scenario is chosen, and a contender that it is for.
    fn wants(&self, scenario: Scenario) -> bool {
        let has_contender = match scenario {
            Scenario::Copy | Scenario::Stream | Scenario::Single => true,
            Scenario::Mysql => self.has(Contender::Plimsoll) || self.has(Contender::Floors),
            Scenario::Lag | Scenario::Kafka => self.has(Contender::Plimsoll) || self.has(Contender::Debezium),
            _ => self.has(Contender::Plimsoll),
        };
        has_contender && self.arguments.scenarios.contains(&scenario)
    }

    pub fn has(&self, contender: Contender) -> bool {
        self.arguments.contenders.contains(&contender)
    }

    /// An empty folder beside the server's data, which goes with it.
    pub fn new_folder(&self, name: &str) -> Result<PathBuf> {
        let number = self.folders.replace(self.folders.get() + 1);
        let folder = std::path::absolute(self.source.server.folder.join(format!("{name}-{number}")))?;
        std::fs::create_dir(&folder)?;
        Ok(folder)
    }

    fn load(&self, database: &str, rows: u32, script: &str) {
        self.say(&format!("loading {database}"));
        self.source.load(database, rows, script);
    }

    fn say(&self, what: &str) {
        let seconds = self.started.elapsed().as_secs();
        eprintln!("[{:2}:{:02}] {what}", seconds / 60, seconds % 60);
    }

    /// Runs a job until it ends by itself.
    fn time(&self, job: &Job, task: Task) -> Result<Timed> {
        let (Task::Copy { rows: records } | Task::Backlog { changes: records, .. }) = task else {
            return Err("a job that follows has no end to time".into());
        };
        let mut tail = Tail::new(&job.output, job.output_bytes());
        let server_cpu_before = self.source.cpu_seconds()?;
        let process = job.start(task)?;
        let first_seconds = match job.contender {
            _ if job.sink != Sink::File => f64::NAN,
            Contender::Floors => process.until("its first byte", || Ok(job.output_bytes() > 0))?,
            _ => process.until("its first row", || tail.find_row())?,
        };
        let usage = process.finish()?;
        let server_cpu_seconds = self.source.cpu_seconds()? - server_cpu_before;
        Ok(Timed { records, usage, from_first_seconds: usage.seconds - first_seconds, server_cpu_seconds })
    }

    fn record(&mut self, work: Work, contender: Contender, timed: Timed) {
        let name = work.contender_name(contender);
        let usage = timed.usage;
        self.say(&format!(
            "{}, {name}: {:.2} s, {:.2} s of CPU, {:.0} MiB",
            work.name(),
            usage.seconds,
            usage.cpu_seconds,
            usage.peak_mib
        ));
        self.figures.timed.entry((work, contender)).or_default().push(timed);
    }
}

/// Says whose failure it is.
fn blame<T>(what: &str, contender: Contender, attempt: impl FnOnce() -> Result<T>) -> Result<T> {
    attempt().map_err(|error| format!("{what}, {}: {error}", contender.name()).into())
}
