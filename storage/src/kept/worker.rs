//! A thread that makes changes in order, beside the job.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use plimsoll_engine::{Error, ErrorKind, Result};
use tokio::sync::oneshot;

/// It is given the thread's state, and the outcome of the changes so far.
type Call<State> = Box<dyn FnOnce(&mut State, &mut Result<()>) + Send>;

#[derive(Debug)]
pub(super) struct Worker<State>(Option<(mpsc::SyncSender<Call<State>>, JoinHandle<()>)>);

fn gone<Why>(_: Why) -> Error {
    Error::new(ErrorKind::State, "the thread that writes the kept rows has ended")
}

impl<State: Send + 'static> Worker<State> {
    /// A caller waits once so many calls are queued.
    pub(super) fn start(mut state: State, calls_max: usize) -> Self {
        let (calls, queue) = mpsc::sync_channel::<Call<State>>(calls_max);
        let thread = thread::spawn(move || {
            let mut outcome = Ok(());
            queue.into_iter().for_each(|call| call(&mut state, &mut outcome));
        });
        Self(Some((calls, thread)))
    }

    fn pass(&self, call: impl FnOnce(&mut State, &mut Result<()>) + Send + 'static) {
        if let Some((calls, _)) = &self.0 {
            // If the thread is gone, so is the reply that the next read or sync waits for.
            drop(calls.send(Box::new(call)));
        }
    }

    /// Queues a change, which is made unless an earlier one has failed.
    pub(super) fn change(&self, change: impl FnOnce(&mut State) -> Result<()> + Send + 'static) {
        self.pass(|state, outcome| {
            if outcome.is_ok() {
                *outcome = change(state);
            }
        });
    }

    /// A function that blocks until the changes so far are made.
    pub(super) fn barrier(&self) -> impl FnOnce() -> Result<()> + use<State> {
        let (reply, answer) = mpsc::channel();
        self.pass(move |_, outcome| drop(reply.send(outcome.clone())));
        move || answer.recv().map_err(gone)?
    }

    /// The same as a future.
    pub(super) fn finished(&self) -> impl Future<Output = Result<()>> + use<State> {
        let (reply, answer) = oneshot::channel();
        self.pass(|_, outcome| drop(reply.send(outcome.clone())));
        async { answer.await.map_err(gone)? }
    }
}

/// The next run can open the files at once.
impl<State> Drop for Worker<State> {
    fn drop(&mut self) {
        if let Some((calls, thread)) = self.0.take() {
            drop(calls);
            drop(thread.join());
        }
    }
}
