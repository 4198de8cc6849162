//! Jobs that count in their stores, and check that the store keeps its promises.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use madsim::time::{Instant, sleep};
use plimsoll_cluster::{Host, Job, Node};
use plimsoll_engine::{Error, ErrorKind, Result, Store, StoreWrite};
use tokio::sync::oneshot;

use crate::world::{World, below, millis};

const KEYS: [&str; 3] = ["count", "part/é:0", "part/_intent"];
/// The config of a job that fails for good.
pub const DOOMED: &str = "doomed";

/// What each key holds at a count. Some are past a commit's size, some end where a piece does, and some are absent.
fn entries(epoch: u64, count: u64) -> Vec<(String, Option<Vec<u8>>)> {
    let head = [epoch.to_le_bytes(), count.to_le_bytes()].concat();
    let large = match count % 16 {
        3 => Some(head.repeat(70_000)),
        4 => Some(head.repeat(8192)),
        5 => Some(Vec::new()),
        _ => None,
    };
    KEYS.map(String::from).into_iter().zip([Some(head.clone()), large, Some(head)]).collect()
}

pub struct Counters(pub Arc<World>, pub Node);

impl Counters {
    /// The epoch that wrote the count, and the count.
    async fn read(store: &mut impl Store) -> Result<(u64, u64)> {
        let number = |bytes: &[u8]| u64::from_le_bytes(bytes.try_into().unwrap());
        Ok(store.get(KEYS[0]).await?.map_or((0, 0), |head| (number(&head[..8]), number(&head[8..]))))
    }

    async fn count(&self, name: &str, job: &Job) -> Result<()> {
        let world = &self.0;
        let me = &self.1.member().id;
        if job.pinned {
            let home = world.state().homes.entry(job.id.clone()).or_insert(me.clone()).clone();
            world.check(home == *me, "a pinned job has moved");
        }
        if job.config == DOOMED {
            return Err(Error::new(ErrorKind::Source, DOOMED));
        }
        // A start takes a while, in which the job may be moved.
        sleep(millis(500)).await;
        let mut store = self.1.store(name, &job.id);
        let epoch = store.claim().await.inspect_err(|error| {
            if error.cause().contains("another node") {
                world.reach("a claim by the wrong node");
            }
        })?;
        let is_new = world.state().epochs.insert((job.id.clone(), epoch));
        world.check(is_new, "two runs have one epoch");

        let durable = world.state().counts.get(&job.id).map_or(0, |(count, ..)| *count);
        let (writer, mut count) = Self::read(&mut store).await?;
        let mut found = Vec::new();
        for key in KEYS {
            found.push((key.to_owned(), store.get(key).await?));
        }
        let listed = store.keys("part/").await?.len();
        // What a replaced run has read counts for nothing, and this fails for one.
        let mut write = StoreWrite::default();
        write.epoch = epoch;
        write.entries = vec![("probe".to_owned(), Some(Vec::new()))];
        store.write(write.clone()).await?;
        world.check(count >= durable, "a write is lost");
        let is_whole = found == entries(writer, count)
            && listed == found.iter().flat_map(|(_, value)| value).count() - 1;
        world.check(count == 0 || is_whole, "a write is torn");

        loop {
            sleep(millis(600)).await;
            let (writer, stored) = Self::read(&mut store).await?;
            world.check(
                stored == count || stored == 0 || writer > epoch,
                "the count has changed under its owner",
            );
            count += 1;
            write.entries = entries(epoch, count);
            store.write(write.clone()).await.map_err(|error| {
                if !error.cause().contains("newer run") {
                    return error;
                }
                world.reach("a fenced write");
                if below(2) == 0 {
                    error
                } else {
                    Error::new(ErrorKind::Sink, "a replaced run fails in its own way")
                }
            })?;
            let mut state = world.state();
            if state.counts.get(&job.id).is_none_or(|(known, ..)| *known <= count) {
                state.counts.insert(job.id.clone(), (count, me.clone(), Instant::now()));
            }
        }
    }
}

impl Host for Counters {
    fn hold<'a>(&'a self, _: &'a str, job: &'a Arc<Job>) -> BoxFuture<'a, ()> {
        if job.pinned {
            self.0.state().folders.insert(job.id.clone());
        }
        sleep(millis(20)).boxed()
    }

    fn run<'a>(
        &'a self,
        name: &'a str,
        job: &'a Arc<Job>,
        stop: oneshot::Receiver<()>,
    ) -> BoxFuture<'a, Result<()>> {
        async move {
            tokio::select! {
                biased;
                () = stop.then(|_| sleep(millis(800))) => Ok(()),
                outcome = self.count(name, job) => outcome,
            }
        }
        .boxed()
    }

    fn release(&self, _: &str) {}

    fn erase<'a>(&'a self, _: &'a str, id: &'a str) -> BoxFuture<'a, Result<()>> {
        if self.0.state().folders.remove(id) {
            self.0.reach("a job erased");
            self.0.check(self.0.records("job:").values().all(|job| job["id"] != id), "a live job is erased");
        }
        ready(Ok(())).boxed()
    }
}
