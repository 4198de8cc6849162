//! What the job is waiting for, so that a step that gets nowhere is never silent, and none waits for ever.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::run::Clock;
use crate::{Error, ErrorKind, Result};

/// The deadline for a call that reads no table.
pub(super) const BRIEF: Duration = Duration::from_secs(20);
/// The deadline for one that does, and so may wait for a lock or a cold disk.
pub(super) const LONG: Duration = Duration::from_secs(600);
const QUIET_FOR: Duration = Duration::from_secs(30);
const LOOK_EVERY: Duration = Duration::from_secs(4);

pub(super) type Doing = Cow<'static, str>;

/// The steps under way, oldest first.
#[derive(Default)]
pub(super) struct Waits(Mutex<BTreeMap<u64, Waiting>>);

struct Waiting {
    doing: Doing,
    since: Instant,
    is_logged: bool,
}

impl Waiting {
    fn is_long(&self, now: Instant) -> bool {
        now.duration_since(self.since) >= QUIET_FOR
    }
}

/// A step that lasts until this is dropped.
pub(super) struct Wait<'a>(&'a Waits, u64);

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.0.entries().remove(&self.1);
    }
}

impl Waits {
    /// What the oldest step is doing, if that has taken long.
    pub(super) fn longest(&self, now: Instant) -> Option<String> {
        self.entries().values().next().filter(|wait| wait.is_long(now)).map(|wait| wait.doing.to_string())
    }

    fn entries(&self) -> MutexGuard<'_, BTreeMap<u64, Waiting>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Times a job's steps.
pub(super) struct Timer<'a, C> {
    pub(super) clock: &'a C,
    pub(super) waits: &'a Waits,
}

impl<C> Clone for Timer<'_, C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C> Copy for Timer<'_, C> {}

impl<'a, C: Clock> Timer<'a, C> {
    pub(super) fn begin(self, doing: impl Into<Doing>) -> Wait<'a> {
        let mut entries = self.waits.entries();
        let number = entries.last_key_value().map_or(0, |(last, _)| last + 1);
        entries
            .insert(number, Waiting { doing: doing.into(), since: self.clock.instant(), is_logged: false });
        Wait(self.waits, number)
    }

    /// For a call that has deadlines of its own.
    pub(super) async fn watch<T>(self, doing: &'static str, call: impl Future<Output = T>) -> T {
        let _wait = self.begin(doing);
        call.await
    }

    pub(super) async fn within<T>(
        self,
        deadline: Duration,
        doing: impl Into<Doing>,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let doing = doing.into();
        let _wait = self.begin(doing.clone());
        tokio::select! {
            biased;
            result = call => result,
            () = self.clock.sleep(deadline) => {
                Err(Error::new(ErrorKind::Outage, format!("{doing} took more than {} s", deadline.as_secs())))
            }
        }
    }

    /// Logs each step that takes long, once.
    pub(super) async fn keep_watch(self) -> std::convert::Infallible {
        loop {
            self.clock.sleep(LOOK_EVERY).await;
            let now = self.clock.instant();
            let mut last = None;
            for wait in self.waits.entries().values_mut().filter(|wait| wait.is_long(now)) {
                if !std::mem::replace(&mut wait.is_logged, true)
                    && last.replace(wait.doing.clone()).as_ref() != Some(&wait.doing)
                {
                    tracing::warn!("the job has been {} for over {} s", wait.doing, QUIET_FOR.as_secs());
                }
            }
        }
    }
}
