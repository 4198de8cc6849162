//! A copy into a sink that is a server, and then a backlog.

use super::{Bench, blame};
use crate::Result;
use crate::arguments::Contender;
use crate::figures::{System, Work};
use crate::job::{Job, Task};
use crate::remote::Remote;

/// Which of the warming copies is Debezium's, counted from 0.
const PEERS_TURN: u32 = 2;

pub fn measure(bench: &mut Bench, system: System) -> Result<()> {
    let rival = match system {
        System::Kafka => Some(Contender::Debezium),
        System::MySql => Some(Contender::Floors),
        System::Postgres | System::Redis | System::Search => None,
    };
    // A figure that is compared with none is taken once, since these take minutes.
    let runs = if rival.is_some() { bench.arguments.runs } else { 1 };
    let mut remote = Remote::start(system)?;
    if system == System::Kafka {
        remote = warm(bench, remote)?;
    }
    let mut is_used = false;
    for run in 1..=runs {
        let orders = bench.source.orders("shop");
        for contender in rival.into_iter().chain([Contender::Plimsoll]) {
            if !bench.has(contender) {
                continue;
            }
            if std::mem::replace(&mut is_used, true) {
                remote = remote.renew(system)?;
            }
            let job = Job::remote(bench, contender, "shop", &remote)?;
            once(bench, Work::CopyInto(system), &job, &remote, Task::Copy { rows: orders.ids().len() })?;
            if run == runs && contender == Contender::Plimsoll {
                bench.load("shop", bench.arguments.rows, include_str!("../../sql/updates.sql"));
                let changes = orders.differences(&bench.source.orders("shop")).count();
                once(bench, Work::UpdatesInto(system), &job, &remote, Task::Backlog { changes, binlog: "" })?;
            }
        }
    }
    Ok(())
}

/// Brings a broker to the speed of one in service. Each contender takes a turn, since each has paths of its own there.
fn warm(bench: &Bench, mut broker: Remote) -> Result<Remote> {
    let rows = bench.source.orders("shop").ids().len();
    for turn in 0..bench.arguments.warming_copies {
        let is_peers_turn = turn == PEERS_TURN && bench.has(Contender::Debezium);
        let contender = if is_peers_turn { Contender::Debezium } else { Contender::Plimsoll };
        bench.time(&Job::remote(bench, contender, "shop", &broker)?, Task::Copy { rows })?;
        broker = broker.renew(System::Kafka)?;
    }
    Ok(broker)
}

fn once(bench: &mut Bench, work: Work, job: &Job, remote: &Remote, task: Task) -> Result<()> {
    bench.source.settle();
    let mut timed = blame(&work.name(), job.contender, || {
        let timed = bench.time(job, task)?;
        remote.check(job, &bench.source.orders("shop")).map(|()| timed)
    })?;
    if job.contender == Contender::Floors {
        // They would be the shell's.
        timed.usage.cpu_seconds = f64::NAN;
        timed.usage.peak_mib = f64::NAN;
    }
    bench.record(work, job.contender, timed);
    Ok(())
}
