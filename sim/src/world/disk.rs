//! Storage that outlives a process, with durable and pending state. madsim's own disk never loses a write.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use madsim::runtime::NodeHandle;
use plimsoll_engine::{Error, ErrorKind, Result};
use tokio::sync::oneshot;

use super::clock::{between, sleep};
use crate::lock;
use crate::witness::{Situation, Witness};

/// A simulated system that holds a `T`: a database, a file, a cache server.
///
/// A write travels, takes effect, and only later is durable. It goes on after its process has died. It may fail, land
/// and yet report failure, or be lost in a power cut before it returns.
pub struct Disk<T> {
    contents: Arc<Mutex<Contents<T>>>,
    pub(super) faults: Arc<Mutex<Faults>>,
    node: NodeHandle,
    witness: Arc<Witness>,
}

struct Contents<T> {
    current: T,
    /// What a power cut leaves, while that differs.
    durable: Option<T>,
    power_cuts: u64,
}

#[derive(Default)]
pub(super) struct Faults {
    pub(super) next: Option<WriteFault>,
    pub(super) full_until: Option<Instant>,
    pub(super) slow_until: Option<Instant>,
    /// How many processes have been started.
    pub(super) processes: usize,
    /// Whether it is inside the process, so that no write outlives that.
    pub(super) is_local: bool,
}

pub(super) enum WriteFault {
    Fail,
    LoseReply,
    /// The write travels for so long, and this is called as it sets out.
    Late(Duration, Box<dyn FnOnce() + Send>),
}

impl<T> Clone for Disk<T> {
    fn clone(&self) -> Self {
        let Self { contents, faults, node, witness } = self;
        Self {
            contents: Arc::clone(contents),
            faults: Arc::clone(faults),
            node: node.clone(),
            witness: Arc::clone(witness),
        }
    }
}

impl<T> std::fmt::Debug for Disk<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Disk").finish_non_exhaustive()
    }
}

pub(super) const FULL: &str = "the disk is full";

fn outage(what: &str) -> Error {
    Error::new(ErrorKind::Outage, what)
}

impl<T: Clone + Default + Send + 'static> Disk<T> {
    pub(super) fn new(node: NodeHandle, witness: Arc<Witness>) -> Self {
        let contents = Contents { current: T::default(), durable: None, power_cuts: 0 };
        Self { contents: Arc::new(Mutex::new(contents)), faults: Arc::default(), node, witness }
    }

    pub(super) fn witness(&self) -> Arc<Witness> {
        Arc::clone(&self.witness)
    }

    /// Runs `change` as one atomic step, and returns once it is durable. If `change` fails, it must have changed
    /// nothing.
    pub async fn write<R: Send + 'static>(
        &self,
        change: impl FnOnce(&mut T) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let disk = self.clone();
        let (reply, answer) = oneshot::channel();
        let (mut fault, processes, is_slow) = {
            let mut faults = lock(&self.faults);
            (
                faults.next.take(),
                faults.processes,
                faults.slow_until.is_some_and(|until| Instant::now() < until),
            )
        };
        let mut travel = if is_slow { between(20, 200) } else { between(0, 1) };
        if let Some(WriteFault::Late(late, sets_out)) =
            fault.take_if(|fault| matches!(fault, WriteFault::Late(..)))
        {
            travel = late;
            sets_out();
        }
        self.node.spawn(async move {
            sleep(travel).await;
            let (is_late, is_local) = {
                let faults = lock(&disk.faults);
                (faults.processes > processes, faults.is_local)
            };
            if is_late && is_local {
                return;
            }
            disk.witness.count_if(is_late, Situation::WriteAfterRestart);
            drop(reply.send(match fault {
                Some(WriteFault::Fail) => Err(outage("a write failed")),
                Some(WriteFault::LoseReply) => {
                    disk.land(change).await.and(Err(outage("a write's answer was lost")))
                }
                _ => disk.land(change).await,
            }));
        });
        answer.await.map_err(|_| outage("the run has ended"))?
    }

    /// Looks at the contents, including writes that are not durable yet.
    pub fn read<R>(&self, look: impl FnOnce(&T) -> R) -> R {
        look(&lock(&self.contents).current)
    }

    /// Changes the contents at once and for good, as an operator would.
    pub fn tamper(&self, change: impl Fn(&mut T)) {
        let Contents { current, durable, .. } = &mut *lock(&self.contents);
        durable.iter_mut().chain([current]).for_each(change);
    }

    async fn land<R>(&self, change: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        if lock(&self.faults).full_until.is_some_and(|until| Instant::now() < until) {
            return Err(Error::new(ErrorKind::State, FULL));
        }
        let (result, power_cuts) = {
            let Contents { current, durable, power_cuts } = &mut *lock(&self.contents);
            durable.get_or_insert_with(|| current.clone());
            (change(current), *power_cuts)
        };
        sleep(between(0, 2)).await;
        let mut contents = lock(&self.contents);
        if contents.power_cuts != power_cuts {
            self.witness.count(Situation::UnsyncedLost);
            return Err(outage("the power failed"));
        }
        contents.durable = None;
        result
    }

    pub(super) fn cut_power(&self) {
        let mut contents = lock(&self.contents);
        contents.power_cuts += 1;
        if let Some(durable) = contents.durable.take() {
            contents.current = durable;
        }
    }

    /// Looks at what a power cut would leave.
    pub(super) fn read_durable<R>(&self, look: impl FnOnce(&T) -> R) -> R {
        let contents = lock(&self.contents);
        look(contents.durable.as_ref().unwrap_or(&contents.current))
    }
}
