//! The time from a commit at the source until it is durable in the sink.
//!
//! The clock starts when the writer has the server's acknowledgement. An observer reads the sink's file as it grows.
//! Once it has seen the line that makes a change final, it calls `fdatasync` on the file itself, and the clock stops
//! when that returns. For Plimsoll that line is the batch's `commit`, so every `fdatasync` that Plimsoll makes before
//! writing it is counted, and the observer's stands for the one after. Debezium has no such line and its harness does
//! not sync, so there it is the change's own, and only the observer's `fdatasync` is counted.
//!
//! The observer does not read while it syncs, so the figure is an upper bound.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::inotify;

use super::{Bench, blame};
use crate::Result;
use crate::arguments::Contender;
use crate::delivery::Orders;
use crate::figures::{Lag, Spread};
use crate::job::{Job, Task};
use crate::statistics::{median, percentile};
use crate::tail::Tail;
use crate::writers::{self, Committed};

const PER_SECOND: u32 = 1000;
const MEASURED: Duration = Duration::from_secs(10);

/// When each row, by its key, could first be read and when it was durable.
type Arrivals = HashMap<u32, (Instant, Instant)>;

pub fn measure(bench: &mut Bench) -> Result<()> {
    bench.source.load("live", 2, super::COPY_SQL);
    bench.source.settle();
    bench.figures.fsync = Some(fsync(bench)?);
    for _ in 0..bench.arguments.runs {
        for contender in [Contender::Plimsoll, Contender::Debezium] {
            if bench.has(contender) {
                let lag = blame("Lag", contender, || once(bench, contender))?;
                let Spread { median_ms, p99_ms } = lag.durable;
                bench
                    .say(&format!("Lag, {}: median {median_ms:.2} ms, p99 {p99_ms:.2} ms", contender.name()));
                bench.figures.lags.entry(contender).or_default().push(lag);
            }
        }
    }
    Ok(())
}

/// Row 0 is there from the start, and shows that the job is up.
fn id(number: u32) -> u32 {
    number + 1
}

fn insert(number: u32) -> String {
    format!(
        "INSERT INTO live.orders SELECT {}, customer_id, status, total, quantity, weight, placed_at, ships_on, email, \
         note FROM live.orders WHERE id = 0",
        id(number)
    )
}

fn once(bench: &Bench, contender: Contender) -> Result<Lag> {
    // A JVM is given time to compile.
    let warm_up = Duration::from_secs(if contender == Contender::Plimsoll { 1 } else { 15 });
    bench.source.server.run("DELETE FROM live.orders WHERE id > 0");
    bench.source.settle();
    let job = Job::new(bench, contender, "live")?;
    let process = job.start(Task::Follow)?;
    let mut tail = Tail::new(&job.output, 0);
    process.until("its first row", || tail.find_row())?;

    let observer = Observer::new(&job)?;
    let (from, committed, arrivals) = thread::scope(|scope| -> Result<_> {
        let observing = scope.spawn(|| observer.observe(tail));
        let (from, committed) = writers::during(&bench.source.server, PER_SECOND, insert, || {
            thread::sleep(warm_up);
            let from = Instant::now();
            thread::sleep(MEASURED);
            from
        });
        let arrived = || observer.arrived.load(Ordering::Relaxed) >= committed.len();
        let caught_up = process.until("the last row", || Ok(arrived() || observing.is_finished()));
        observer.stop()?;
        let arrivals = observing.join().expect("the observer failed")?;
        caught_up.map(|_| (from, committed, arrivals))
    })?;
    drop(process);
    job.check(0, &Orders::default(), &bench.source.orders("live"))?;

    let measured: Vec<&Committed> = committed.iter().filter(|commit| commit.sent >= from).collect();
    // The server may ship a commit before it acknowledges it, which counts as no lag.
    let since = |commit: &Committed, then: Instant| then.saturating_duration_since(commit.acknowledged);
    Ok(Lag {
        visible: spread(measured.iter().map(|commit| since(commit, arrivals[&id(commit.number)].0))),
        durable: spread(measured.iter().map(|commit| since(commit, arrivals[&id(commit.number)].1))),
        source_commit: spread(measured.iter().map(|commit| commit.acknowledged - commit.sent)),
        rate: writers::rate(&committed, from, from + MEASURED),
    })
}

struct Observer {
    file: File,
    has_commit_lines: bool,
    /// Polling would take a share of the cores, and add its own delay.
    notifications: OwnedFd,
    watch: i32,
    arrived: AtomicUsize,
    stopped: AtomicBool,
}

impl Observer {
    fn new(job: &Job) -> Result<Self> {
        let notifications = inotify::init(inotify::CreateFlags::CLOEXEC)?;
        Ok(Self {
            file: File::open(&job.output)?,
            has_commit_lines: job.contender == Contender::Plimsoll,
            watch: inotify::add_watch(&notifications, &job.output, inotify::WatchFlags::MODIFY)?,
            notifications,
            arrived: AtomicUsize::new(0),
            stopped: AtomicBool::new(false),
        })
    }

    fn observe(&self, mut tail: Tail) -> Result<Arrivals> {
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut notifications = inotify::Reader::new(&self.notifications, &mut buffer);
        let mut arrivals = Arrivals::new();
        let mut ids = Vec::new();
        let mut final_count = 0;
        while !self.stopped.load(Ordering::SeqCst) {
            tail.find(|line| {
                ids.extend(line.id()?);
                if line.is_commit() || !self.has_commit_lines {
                    final_count = ids.len();
                }
                Ok(false)
            })?;
            if final_count == 0 {
                notifications.next()?;
                continue;
            }
            let visible = Instant::now();
            self.file.sync_data()?;
            let durable = Instant::now();
            arrivals.extend(ids.drain(..std::mem::take(&mut final_count)).map(|id| (id, (visible, durable))));
            self.arrived.store(arrivals.len(), Ordering::Relaxed);
        }
        Ok(arrivals)
    }

    fn stop(&self) -> Result<()> {
        self.stopped.store(true, Ordering::SeqCst);
        // That is itself a notification, so the observer wakes.
        Ok(inotify::remove_watch(&self.notifications, self.watch)?)
    }
}

/// What the disk takes to make one more line durable.
fn fsync(bench: &Bench) -> Result<Spread> {
    let mut file = File::create(bench.new_folder("fsync")?.join("lines"))?;
    let mut times = Vec::new();
    for _ in 0..1000 {
        let start = Instant::now();
        file.write_all(&[b'\n'; 400])?;
        file.sync_data()?;
        times.push(start.elapsed());
    }
    Ok(spread(times.into_iter()))
}

fn spread(times: impl Iterator<Item = Duration>) -> Spread {
    let ms: Vec<f64> = times.map(|time| time.as_secs_f64() * 1000.0).collect();
    Spread { median_ms: median(ms.iter().copied()), p99_ms: percentile(ms, 99) }
}
