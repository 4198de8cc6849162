//! How soon Plimsoll writes its first row, and what it uses when there is none to write.

use std::thread;
use std::time::{Duration, Instant};

use super::{Bench, blame};
use crate::arguments::{Contender, FULL_ROWS};
use crate::delivery::Orders;
use crate::figures::Starts;
use crate::job::{Job, Task};
use crate::process::Process;
use crate::tail::Tail;
use crate::{Result, source};

/// The server begins a new file at 1 GiB, a little after this.
const LATE_BYTES: u64 = 1_000_000_000;
/// The kernel reports CPU time in hundredths of a second, so this resolves 0.1% of a core.
const IDLE: Duration = Duration::from_secs(10);

pub fn starts(bench: &mut Bench) -> Result<()> {
    bench.source.rotate();
    for binlog_bytes in [0, LATE_BYTES * u64::from(bench.arguments.rows) / u64::from(FULL_ROWS)] {
        while let missing_bytes @ 1.. = binlog_bytes.saturating_sub(bench.source.binlog()?.1) {
            let megabytes = missing_bytes.div_ceil(1_000_000) as u32;
            bench.source.load("other", megabytes, include_str!("../../sql/filler.sql"));
        }
        let mut starts = Starts { binlog_bytes: bench.source.binlog()?.1, ..Starts::default() };
        for _ in 0..bench.arguments.runs {
            blame("Start", Contender::Plimsoll, || once(bench, &mut starts))?;
        }
        bench.say(&format!(
            "Start, {} MB into the binlog: {:.3?} s",
            binlog_bytes / 1_000_000,
            starts.medians()
        ));
        bench.figures.starts.push(starts);
    }
    Ok(())
}

/// One job is started, killed in its copy, restarted, killed while it follows, and restarted.
fn once(bench: &Bench, starts: &mut Starts) -> Result<()> {
    let job = Job::new(bench, Contender::Plimsoll, "shop")?;
    let catch_up = Task::Copy { rows: 0 };
    let write = || bench.source.server.run(&source::update("shop", 0));
    bench.source.settle();

    let process = job.start(Task::Follow)?;
    let mut tail = Tail::new(&job.output, 0);
    starts.new.push(process.until("its first row", || tail.find_row())?);
    process.until("its first commit", || tail.find_commit())?;
    drop(process);

    // A small table may be wholly copied by now, and there must still be a row to wait for.
    write();
    let process = restart(&job, tail, catch_up, &mut starts.killed_copying)?;
    process.finish()?;

    let mut tail = Tail::new(&job.output, job.output_bytes());
    let process = job.start(Task::Follow)?;
    write();
    process.until("a change", || tail.find_row())?;
    process.until("its commit", || tail.find_commit())?;
    drop(process);

    write();
    restart(&job, tail, catch_up, &mut starts.killed_following)?.finish()?;
    job.check(0, &Orders::default(), &bench.source.orders("shop"))
}

/// Starts a killed job whose output has been read up to a commit line, and notes the seconds to its first new row.
fn restart(job: &Job, mut tail: Tail, task: Task, seconds: &mut Vec<f64>) -> Result<Process> {
    let mut committed_bytes = tail.offset;
    while tail.find_commit()? {
        committed_bytes = tail.offset;
    }
    // Rows after the last commit line are the killed process's, until the new one has cut them off.
    let killed_bytes = job.output_bytes();
    let mut is_cut = killed_bytes == committed_bytes;
    let mut tail = Tail::new(&job.output, committed_bytes);
    let process = job.start(task)?;
    seconds.push(process.until("its first row", || {
        is_cut |= job.output_bytes() != killed_bytes;
        Ok(is_cut && tail.find_row()?)
    })?);
    Ok(process)
}

pub fn idle(bench: &mut Bench) -> Result<()> {
    bench.source.load("quiet", 1000, super::COPY_SQL);
    bench.source.settle();
    let job = Job::new(bench, Contender::Plimsoll, "quiet")?;
    let percentages = blame("Idle", job.contender, || {
        job.start(Task::Copy { rows: 1000 })?.finish()?;
        let mut tail = Tail::new(&job.output, job.output_bytes());
        let process = job.start(Task::Follow)?;
        // A change before and one after show that it was following all the while.
        let mut change = || {
            bench.source.server.run(&source::update("quiet", 0));
            process.until("a change", || tail.find_row())?;
            process.until("its commit", || tail.find_commit())
        };
        change()?;
        let percentages =
            (0..bench.arguments.runs).map(|_| percent_of_a_core(&process)).collect::<Result<_>>()?;
        change()?;
        job.check(0, &Orders::default(), &bench.source.orders("quiet"))?;
        Ok(percentages)
    })?;
    bench.figures.idle = percentages;
    bench.say(&format!("Idle: {:.1?}% of a core", bench.figures.idle));
    Ok(())
}

fn percent_of_a_core(process: &Process) -> Result<f64> {
    let start = Instant::now();
    let before = process.cpu_seconds()?;
    thread::sleep(IDLE);
    Ok((process.cpu_seconds()? - before) / start.elapsed().as_secs_f64() * 100.0)
}
