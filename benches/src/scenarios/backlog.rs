//! Catching up with what was written while a job was stopped.

use std::fs;

use super::{Bench, blame};
use crate::arguments::Contender;
use crate::figures::Work;
use crate::job::{Job, Task};
use crate::{Result, source};

/// Runs `script`, and has `jobs` catch up with it once for each run. They must be caught up before, and are after.
pub fn measure(bench: &mut Bench, work: Work, jobs: &[Job], rows: u32, script: &str) -> Result<()> {
    let database = jobs.first().ok_or("there is no contender")?.database;
    begin_streaming(bench, jobs, database)?;
    let offsets = jobs.iter().map(|job| if job.contender == Contender::Floors { Ok(0) } else { job.save() });
    let offsets = offsets.collect::<Result<Vec<u64>>>()?;

    // The backlog gets a binlog file to itself, so that the floor fetches just that.
    let before = bench.source.orders(database);
    bench.source.rotate();
    let (binlog, _) = bench.source.binlog()?;
    bench.say(&format!("writing the backlog: {}", work.name()));
    bench.source.load(database, rows, script);
    bench.source.rotate();
    let after = bench.source.orders(database);
    let task = Task::Backlog { changes: before.differences(&after).count(), binlog: &binlog };

    for _ in 0..bench.arguments.runs {
        for (job, &offset) in jobs.iter().zip(&offsets) {
            let timed = blame(&work.name(), job.contender, || {
                job.rewind(offset)?;
                bench.source.settle();
                let timed = bench.time(job, task)?;
                if job.contender != Contender::Floors {
                    job.check(offset, &before, &after)?;
                } else if fs::read(&job.output)? != fs::read(bench.source.binlog_path(&binlog))? {
                    return Err(format!("its copy of {binlog} is not the server's").into());
                }
                Ok(timed)
            })?;
            bench.record(work, job.contender, timed);
        }
    }
    Ok(())
}

/// Gives each job one change, so that none has the end of its copy still to do in a timed run.
fn begin_streaming(bench: &Bench, jobs: &[Job], database: &str) -> Result<()> {
    bench.source.server.run(&source::update(database, 0));
    for job in jobs.iter().filter(|job| job.contender != Contender::Floors) {
        let task = Task::Backlog { changes: 1, binlog: "" };
        blame("The first change", job.contender, || job.start(task)?.finish())?;
    }
    Ok(())
}
