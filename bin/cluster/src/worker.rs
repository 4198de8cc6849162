//! Runs the jobs that are assigned to this node: tries again after an outage, and leaves a job stopped after any other failure.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use plimsoll_engine::{Backoff, Error, ErrorKind, Result};
use tokio::sync::{oneshot, watch};

use crate::node::RETRY_AFTER;
use crate::records::{self, DELETED, DeletedJob, watched_path};
use crate::{Host, Job, Node, Op};

const LONGEST_PAUSE: Duration = Duration::from_secs(8);

#[derive(Clone)]
enum Assignment {
    Here(Arc<Job>),
    Elsewhere,
    /// The node is stopping.
    Later,
}

enum Done {
    Supervising(String),
    Erasing(String),
}

/// Returns once `stop` has completed and every job has stopped.
pub(crate) async fn work(node: &Node, host: &dyn Host, stop: impl Future<Output = ()>) {
    let mut cluster = node.cluster();
    let mut stop = pin!(stop);
    let me = Some(&node.member.id);
    let mut tasks: FuturesUnordered<BoxFuture<'_, Done>> = FuturesUnordered::new();
    let mut supervised = BTreeMap::<String, (Arc<Job>, watch::Sender<Assignment>)>::new();
    let mut erasing = BTreeSet::new();
    loop {
        {
            let cluster = cluster.borrow_and_update();
            for (name, (last_seen, assignment)) in &mut supervised {
                match cluster.jobs.get(name).filter(|job| job.node.as_ref() == me && job.id == last_seen.id) {
                    Some(job) if Arc::ptr_eq(job, last_seen) => {}
                    Some(job) => {
                        *last_seen = Arc::clone(job);
                        assignment.send_replace(Assignment::Here(Arc::clone(job)));
                    }
                    None => drop(assignment.send_replace(Assignment::Elsewhere)),
                }
            }
            for (name, job) in cluster.jobs.iter().filter(|(_, job)| job.node.as_ref() == me) {
                if !supervised.contains_key(name) {
                    let (assignment, receiver) = watch::channel(Assignment::Here(Arc::clone(job)));
                    supervised.insert(name.clone(), (Arc::clone(job), assignment));
                    tasks.push(supervise(node, host, name.clone(), Arc::clone(job), receiver).boxed());
                }
            }
            for (id, deleted) in cluster.deleted.iter().filter(|(_, deleted)| deleted.node.as_ref() == me) {
                let is_supervised = supervised.get(&deleted.name).is_some_and(|(job, _)| job.id == *id);
                if !is_supervised && erasing.insert(id.clone()) {
                    tasks.push(erase(node, host, deleted.name.clone(), id.clone()).boxed());
                }
            }
        }
        tokio::select! {
            biased;
            () = &mut stop => break,
            Some(done) = tasks.next() => match done {
                Done::Supervising(name) => drop(supervised.remove(&name)),
                Done::Erasing(id) => drop(erasing.remove(&id)),
            },
            () = node.change(&cluster) => {}
        }
    }
    supervised.values().for_each(|(_, assignment)| drop(assignment.send_replace(Assignment::Later)));
    while tasks.next().await.is_some() {}
}

/// Looks after one job for as long as it is this node's.
async fn supervise(
    node: &Node,
    host: &dyn Host,
    name: String,
    mut job: Arc<Job>,
    mut assignment: watch::Receiver<Assignment>,
) -> Done {
    let mut backoff = Backoff::new(RETRY_AFTER, LONGEST_PAUSE);
    let has_left = loop {
        host.hold(&name, &job).await;
        let revision = job.revision;
        let superseded = async {
            drop(
                assignment
                    .wait_for(
                        |assignment| !matches!(assignment, Assignment::Here(job) if job.revision == revision),
                    )
                    .await,
            );
        };
        if job.paused || job.failure.is_some() {
            superseded.await;
        } else {
            attempt(node, host, &name, &job, superseded, &mut backoff).await;
        }
        match assignment.borrow().clone() {
            Assignment::Here(next) => job = next,
            assignment => break matches!(assignment, Assignment::Elsewhere),
        }
    };
    host.release(&name);
    if has_left && !job.pinned {
        host.erase(&name, &job.id).await.unwrap_or_else(|error| tracing::warn!("{error}"));
    }
    Done::Supervising(name)
}

/// Runs the job, and returns when it is time to look at its record again.
async fn attempt(
    node: &Node,
    host: &dyn Host,
    name: &str,
    job: &Arc<Job>,
    superseded: impl Future<Output = ()>,
    backoff: &mut Backoff,
) {
    let (stop, stopped) = oneshot::channel::<()>();
    let mut superseded = pin!(superseded);
    let mut run = host.run(name, job, stopped);
    let outcome = tokio::select! {
        biased;
        () = &mut superseded => {
            drop(stop);
            backoff.reset();
            return drop(run.await);
        }
        outcome = &mut run => outcome,
    };
    match outcome {
        Err(error) if !matches!(error.kind(), ErrorKind::Outage | ErrorKind::Stopped) => {
            tokio::select! {
                biased;
                () = &mut superseded => return,
                () = record_failure(node, name, job, &error) => {}
            }
            host.hold(name, &Arc::new(Job { failure: Some(error), ..Job::clone(job) })).await;
            superseded.await;
        }
        _ => {
            let delay = backoff.next_jittered_delay(node.clock.random());
            tokio::select! {
                biased;
                () = superseded => {}
                () = node.clock.sleep(delay) => {}
            }
        }
    }
}

/// A run that has been replaced may fail in any way, and that says nothing of the job.
async fn record_failure(node: &Node, name: &str, failed: &Job, error: &Error) {
    let note = |job: &mut Job| {
        if (&job.id, job.revision) == (&failed.id, failed.revision) {
            job.failure = Some(error.clone());
        }
        Ok::<_, Error>(())
    };
    while node.update(name, note).await.is_err_and(|error| error.kind() == ErrorKind::Outage) {
        node.clock.sleep(RETRY_AFTER).await;
    }
}

async fn erase(node: &Node, host: &dyn Host, name: String, id: String) -> Done {
    let erased: Result<()> = async {
        host.erase(&name, &id).await?;
        let tree = node.tree().await?;
        let deleted = records::encode(&DeletedJob { name, node: None });
        tree.commit(vec![Op::Set(watched_path(DELETED, &id), deleted, None)]).await?;
        node.refresh(&*tree, &format!("{DELETED}{id}")).await
    }
    .await;
    if let Err(error) = erased {
        tracing::warn!("cannot erase a deleted job: {error}");
        node.clock.sleep(LONGEST_PAUSE).await;
    }
    Done::Erasing(id)
}
