//! `plimsoll sync`: wires a job up, watches it, and stops it on a signal.

use std::time::{Duration, Instant};

use plimsoll_embed::{Error, ErrorKind, Handle, Job, Phase, Result};
use plimsoll_jsonl::JsonLines;
use plimsoll_storage::StateFolder;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::config::{Config, SinkChoice};
use crate::progress::Progress;
use crate::report::{Report, State};

const DRAW_EVERY: Duration = Duration::from_millis(100);
const SAVE_EVERY: Duration = Duration::from_secs(1);
/// The signal for a file past its size limit. With it handled, the write fails as on a full disk.
const SIGXFSZ: i32 = 25;

pub(crate) fn run(config: &Config, until_caught_up: bool) -> Result<()> {
    let job = config.job()?;
    let no_runtime = |error| Error::new(ErrorKind::State, format!("cannot set the process up: {error}"));
    let runtime = tokio::runtime::Runtime::new().map_err(no_runtime)?;
    let outcome = runtime.block_on(async {
        let mut signals = Signals::new().map_err(no_runtime)?;
        // The lock is held until the last report is saved.
        let folder = StateFolder::lock(&config.state_dir)?;
        let mut watch = Watch {
            config,
            report: Report::load(&config.state_dir),
            progress: Progress::new(),
            saved_at: None,
        };
        // Opening the database can take a while, and the last run's outcome no longer holds.
        (watch.report.state, watch.report.error) = (State::Starting, None);
        watch.report.save(&config.state_dir);
        let outcome = match start(job, config, folder.clone()) {
            Ok((handle, never_connected)) => {
                watch.until_ended(&handle, never_connected, &mut signals, until_caught_up).await
            }
            Err(error) => Err(error),
        };
        watch.finish(outcome)
    });
    // After a second signal, a write may still be stuck on its disk.
    runtime.shutdown_background();
    outcome
}

/// Also returns a check of whether the job has never reached its server.
fn start(job: Job, config: &Config, folder: StateFolder) -> Result<(Handle, Box<dyn Fn() -> bool>)> {
    match &config.sink {
        SinkChoice::Mirror => {
            let (store, mirror) = folder.mirror()?;
            let own = store.clone();
            Ok((job.start(store, mirror)?, Box::new(move || !own.is_claimed())))
        }
        SinkChoice::Jsonl(path) => {
            let store = folder.store()?;
            let own = store.clone();
            Ok((job.start(store, JsonLines::new(path))?, Box::new(move || !own.is_claimed())))
        }
    }
}

struct Signals {
    interrupt: Signal,
    terminate: Signal,
}

impl Signals {
    fn new() -> std::io::Result<Self> {
        drop(signal(SignalKind::from_raw(SIGXFSZ))?);
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())? })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}

struct Watch<'a> {
    config: &'a Config,
    report: Report,
    progress: Progress,
    saved_at: Option<Instant>,
}

impl Watch<'_> {
    async fn until_ended(
        &mut self,
        handle: &Handle,
        never_connected: impl Fn() -> bool,
        signals: &mut Signals,
        until_caught_up: bool,
    ) -> Result<()> {
        let outcome = tokio::select! {
            outcome = handle.catch_up(), if until_caught_up => outcome,
            outcome = handle.wait() => outcome,
            error = self.keep_reporting(handle, never_connected) => Err(error),
            () = signals.next() => {
                tracing::info!("stopping after the batch under way; a second signal stops at once, and loses nothing");
                Ok(())
            }
        };
        let stopped = tokio::select! {
            stopped = handle.stop() => stopped,
            () = signals.next() => Ok(()),
        };
        self.look(handle);
        outcome.and(stopped)
    }

    /// Ends only for a job that has never reached its server. That is more likely a wrong address than an outage,
    /// so it is not waited out.
    async fn keep_reporting(&mut self, handle: &Handle, never_connected: impl Fn() -> bool) -> Error {
        loop {
            if let Some(error) = self.look(handle).filter(|_| never_connected()) {
                return error;
            }
            // Once there is no bar to draw, an idle job need not wake so often.
            tokio::time::sleep(if self.report.state == State::Following { SAVE_EVERY } else { DRAW_EVERY })
                .await;
        }
    }

    /// Shows and saves the job's status. Returns the outage that it is waiting out, if any.
    fn look(&mut self, handle: &Handle) -> Option<Error> {
        let (status, before) = (handle.status(), self.report.state);
        self.report.update(&status);
        self.progress.show(&self.report, &status);
        if before != self.report.state || self.saved_at.is_none_or(|then| then.elapsed() >= SAVE_EVERY) {
            self.report.save(&self.config.state_dir);
            self.saved_at = Some(Instant::now());
        }
        status.error.filter(|_| status.phase == Phase::Retrying)
    }

    fn finish(mut self, outcome: Result<()>) -> Result<()> {
        match &outcome {
            Ok(()) => (self.report.state, self.report.error) = (State::Stopped, None),
            Err(error) => self.report.fail(error),
        }
        self.report.save(&self.config.state_dir);
        self.progress.finish(&self.report);
        outcome
    }
}
