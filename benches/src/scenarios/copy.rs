//! A first copy of the table.

use std::time::{Duration, Instant};

use super::{Bench, blame};
use crate::arguments::Contender;
use crate::delivery::Orders;
use crate::figures::{Timed, Work};
use crate::job::{Job, Task};
use crate::{Result, source, writers};

const BUSY_PER_SECOND: u32 = 2000;

/// Gives each contender's last job. With no `work` to record it as, each copies once.
pub fn plain(
    bench: &mut Bench,
    work: Option<Work>,
    database: &'static str,
    contenders: &[Contender],
) -> Result<Vec<Job>> {
    let orders = bench.source.orders(database);
    let mut jobs = Vec::new();
    // Contenders take turns, so that a slow period of the machine falls on them all.
    for _ in 0..work.map_or(1, |_| bench.arguments.runs) {
        jobs.clear();
        for &contender in contenders {
            let job = Job::new(bench, contender, database)?;
            let timed = blame(&work.unwrap_or(Work::Copy).name(), contender, || once(bench, &job, &orders))?;
            match work {
                Some(work) => bench.record(work, contender, timed),
                None => bench.say(&format!("{} has copied the table", contender.name())),
            }
            jobs.push(job);
        }
    }
    Ok(jobs)
}

pub fn mirror(bench: &mut Bench) -> Result<()> {
    let orders = bench.source.orders("shop");
    for _ in 0..bench.arguments.runs {
        let job = Job::mirror(bench, "shop")?;
        let timed = blame(&Work::Mirror.name(), job.contender, || once(bench, &job, &orders))?;
        bench.record(Work::Mirror, job.contender, timed);
    }
    Ok(())
}

fn once(bench: &Bench, job: &Job, orders: &Orders) -> Result<Timed> {
    let task = Task::Copy { rows: orders.ids().len() };
    bench.source.settle();
    let timed = bench.time(job, task)?;
    job.check(0, &Orders::default(), orders)?;
    Ok(timed)
}

/// A copy while rows all over the table are updated, one in each transaction.
pub fn busy(bench: &mut Bench) -> Result<()> {
    let ids = bench.source.orders("shop").ids();
    let task = Task::Copy { rows: ids.len() };
    let scattered =
        |number: u32| source::update("shop", ids[number.wrapping_mul(0x9e37_79b1) as usize % ids.len()]);
    for _ in 0..bench.arguments.runs {
        let job = Job::new(bench, Contender::Plimsoll, "shop")?;
        bench.source.settle();
        let ((from, timed, to), committed) =
            writers::during(&bench.source.server, BUSY_PER_SECOND, scattered, || {
                // The writers reach their pace first.
                std::thread::sleep(Duration::from_millis(500));
                (Instant::now(), bench.time(&job, task), Instant::now())
            });
        let timed = blame(&Work::Busy.name(), job.contender, || {
            let timed = timed?;
            // The copy is exact as of some moment in the writing. The rest of that brings it to one that is known.
            job.start(task)?.finish()?;
            job.check(0, &Orders::default(), &bench.source.orders("shop"))?;
            Ok(timed)
        })?;
        bench.record(Work::Busy, job.contender, timed);
        bench.figures.busy_rates.push(writers::rate(&committed, from, to));
    }
    Ok(())
}
