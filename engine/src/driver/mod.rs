//! Runs the machine against the ports. Retries, back-pressure and recovery live here and nowhere else.
//!
//! There is one way to recover. Any outage ends the run, and the next run starts as if after a crash.

mod ancestors;
mod calls;
mod commit;
mod feed;
mod follow;
mod handle;
mod journal;
mod lag;
mod load;
mod pace;
mod park;
mod recorded;
mod recover;
mod repair;
mod requests;
mod resume;
mod saved_tables;
mod shared;
mod status;
mod waits;

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use handle::Handle;
pub use journal::{has_committed, saved_job, saved_progress, stored_job};
pub use repair::Repair;
pub use requests::{RequestKind, Requested, TableSelection};
pub use resume::Resync;
pub use status::{Phase, Readiness, Status, TableStatus};
use tokio::sync::mpsc;

use self::commit::Saver;
use self::follow::Follower;
use self::handle::Ending;
use self::load::Load;
use self::recorded::{RecordedMachine, RecordedSink};
use self::recover::{Owner, Recovered};
use self::shared::Shared;
use self::waits::Timer;
use crate::kept::{CascadeExpander, NextRunNeeds};
use crate::machine::{Limits, Machine};
use crate::run::{Activity, Clock, Listener, Recorder, TableFilter};
use crate::source::{Cursor, Source};
use crate::{Backoff, Error, ErrorKind, Guarantee, OnSchemaChange, Result, Sink, SinkInfo, Store, TableName};

/// How many outputs may wait for the store, and as many again for the sink.
const QUEUE_LENGTH: usize = 8;
/// How many batches' worth of bytes may.
const QUEUE_BATCHES: usize = 4;
const LARGE_BATCH_FACTOR: usize = 16;
const RETRY_DELAY_MIN: Duration = Duration::from_millis(100);
const RETRY_DELAY_MAX: Duration = Duration::from_secs(10);

/// How a job runs.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The bounds on what it holds.
    pub limits: Limits,
    /// How long an outage may last before the job gives up. With `None` it never does.
    pub retry_for: Option<Duration>,
    /// The most rows that the copy reads in a second, over all its readers.
    pub rows_per_second: Option<NonZeroU64>,
    /// What it does about DDL that is not understood.
    pub on_schema_change: OnSchemaChange,
    /// Tables to copy again as it starts.
    pub resync: Option<Resync>,
    /// Tables to suspend as it starts, each as `database.table`.
    pub park: Vec<String>,
    /// The tables that the sink drops once the patterns do not match them. It keeps the rows of any other.
    pub drop_removed: TableFilter,
    /// Tables to compare and correct as it starts.
    pub repair: Option<Repair>,
    /// Whether it copies nothing, and ends once those are compared. It is then run on a copy of a job's store, into a sink
    /// that reads the real one back and keeps nothing. So it cannot start again, and any outage ends it.
    pub only_compares: bool,
    /// Is told what a comparison finds.
    pub listener: Option<Listener>,
    /// Is told of each step.
    pub recorder: Option<Arc<dyn Recorder>>,
}

impl Options {
    /// Under a rate limit, the readers' chunks together hold about a second's rows.
    fn effective_limits(&self) -> Limits {
        let rate =
            self.rows_per_second.map_or(usize::MAX, |rate| rate.get().try_into().unwrap_or(usize::MAX));
        let readers = self.limits.readers.min(rate);
        Limits { readers, chunk_rows: self.limits.chunk_rows.min(rate / readers), ..self.limits }
    }

    fn limits_for(&self, sink: &SinkInfo) -> Limits {
        let factor = if sink.large_batches { LARGE_BATCH_FACTOR } else { 1 };
        Limits { batch_bytes: self.limits.batch_bytes.saturating_mul(factor), ..self.effective_limits() }
    }
}

/// Makes a job. It runs while the returned future is polled, and the handle watches and stops it.
pub fn job<So: Source, St: Store, Si: Sink, C: Clock>(
    source: So,
    store: St,
    sink: Si,
    clock: C,
    options: Options,
) -> (Handle, impl Future<Output = ()> + Send + 'static) {
    let clock = Arc::new(clock);
    let shared = Arc::new(Shared::new(Arc::clone(&clock), &options));
    let handle = Handle(Arc::clone(&shared));
    let ending = Ending(Arc::clone(&shared));
    let sink = RecordedSink::new(sink, Arc::clone(&shared));
    let source = Arc::new(source);
    let mut job = Job {
        owner: Owner::new(clock.random()),
        source,
        store,
        sink,
        clock,
        options,
        shared,
        needs: NextRunNeeds::default(),
    };
    (handle, async move {
        let clock = Arc::clone(&job.clock);
        let shared = Arc::clone(&job.shared);
        let outcome = tokio::select! {
            biased;
            outcome = Box::pin(job.run_with_retries()) => outcome,
            never = Timer { clock: &*clock, waits: &shared.waits }.keep_watch() => match never {},
        };
        let closed = job.sink.close().await;
        // Whoever waits for the end may then open the same store and sink again.
        drop(job);
        ending.finish(outcome.and(closed));
    })
}

struct Job<So, St, Si, C> {
    source: Arc<So>,
    store: St,
    sink: Si,
    clock: Arc<C>,
    options: Options,
    shared: Arc<Shared>,
    owner: Owner,
    needs: NextRunNeeds,
}

impl<So: Source, St: Store, Si: Sink, C: Clock> Job<So, St, Si, C> {
    async fn run_with_retries(&mut self) -> Result<()> {
        let mut outage_began: Option<Instant> = None;
        let mut backoff = Backoff::new(RETRY_DELAY_MIN, RETRY_DELAY_MAX);
        loop {
            let error = match self.run().await {
                outcome if self.options.only_compares => return outcome,
                Err(error) if error.kind() == ErrorKind::Outage => error,
                Ok(()) if !self.shared.is_stop_asked() => continue,
                outcome => return outcome,
            };
            let now = self.clock.instant();
            if outage_began.take_if(|_| self.shared.made_headway()).is_some() {
                backoff.reset();
            }
            let since = *outage_began.get_or_insert(now);
            let lasted = now.duration_since(since);
            if self.options.retry_for.is_some_and(|limit| lasted >= limit) {
                return Err(error.context(format_args!("gave up after {} s", lasted.as_secs())));
            }
            let pause = backoff.next_jittered_delay(self.clock.random());
            tracing::warn!("{}; trying again in {:.1} s", error.cause(), pause.as_secs_f64());
            self.shared.record(Activity::Outage(&error));
            self.shared.retrying(error);
            tokio::select! {
                biased;
                () = self.shared.stop_asked() => return Ok(()),
                () = self.clock.sleep(pause) => {}
            }
        }
    }

    /// One run: from recovery until a stop, an error, or a need that only a new run can meet.
    async fn run(&mut self) -> Result<()> {
        let Self { source, store, sink, clock, options, shared, owner, needs } = self;
        if !shared.is_resync_pending() {
            options.resync = None;
            options.park.clear();
            options.repair = None;
        }
        let options = &*options;
        let info = sink.info();
        let Recovered { run, start, journal } = tokio::select! {
            biased;
            () = shared.stop_asked() => return Ok(()),
            recovered = recover::recover(source, store, sink, &**clock, shared, (owner, &needs.ancestors), options) => recovered?,
        };
        let limits = options.limits_for(&info);
        shared.record(Activity::Begin(&start, limits, &info));
        shared.set_repair_waits(start.takeover && options.repair.is_some());
        let to_verify = start.to_verify.clone();
        let mut machine = RecordedMachine::new(Machine::new(start, limits), shared);
        let captures = |name: &TableName| source.captures(name);
        let match_key =
            |collation: &str, text: &str, out: &mut Vec<u8>| source.match_key(collation, text, out);
        let mut expander = CascadeExpander::new(&captures, &match_key, needs, limits, options.only_compares);
        expander.plan_rechecks(&machine, needs);
        expander.open(&machine, &to_verify, || store.kept())?;
        let ports = (&**source, &mut *store, &mut *sink, &**clock);
        let comparer = tokio::select! {
            biased;
            () = shared.stop_asked() => return Ok(()),
            comparer = repair::read_back((&mut machine, &mut expander), ports, &run, options, shared) => comparer?,
        };
        let [to_saver, to_sink] =
            [(); 2].map(|()| Load::new(options.limits.batch_bytes.saturating_mul(QUEUE_BATCHES)));
        // A verification saves its checkpoints in a copy of the store, so the job still needs the log that it has read.
        let acknowledge = |oldest: &Cursor| {
            if !options.only_compares {
                source.acknowledge(oldest);
            }
        };
        let saver = Saver {
            journal,
            saves_parts: info.guarantee == Guarantee::Convergent,
            comparer,
            shared,
            acknowledge: &acknowledge,
            load: to_sink,
        };
        let (to_save, saving) = mpsc::channel(QUEUE_LENGTH);
        let (to_deliver, delivering) = mpsc::channel(QUEUE_LENGTH);
        let (to_confirm, confirming) = mpsc::unbounded_channel();
        let follower = Follower::new(
            (machine, expander),
            &**source,
            &**clock,
            options,
            shared,
            &run,
            (to_save, to_saver),
            confirming,
        );
        // The follower's own error is kept back until the whole transactions before it are committed.
        let (outcome, (), ()) = tokio::try_join!(
            async { Ok::<_, Error>(follower.run(needs, info.commit_interval).await) },
            saver.run(store, &**clock, saving, to_deliver),
            commit::deliver(sink, Timer { clock: &**clock, waits: &shared.waits }, delivering, to_confirm),
        )?;
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sink_that_asks_gets_large_batches() {
        let options = Options::default();
        let sink = SinkInfo::new("any", Guarantee::Atomic);
        assert_eq!(options.limits_for(&sink).batch_bytes, 4 << 20);
        assert_eq!(options.limits_for(&sink.large_batches()).batch_bytes, 64 << 20);
    }
}
