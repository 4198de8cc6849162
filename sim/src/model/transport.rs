//! The way from a source to the replica, and the simplest one.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures::stream::BoxStream;
use plimsoll_engine::Result;
use plimsoll_engine::run::Clock;

use super::{Dump, Packet, Replica};

/// The way to the replica.
pub trait Transport: Send + Sync + 'static {
    /// Runs `query` on the replica, giving it the time there.
    fn call<T: Send + Sync + 'static>(
        &self,
        query: impl FnOnce(&Replica, SystemTime) -> T + Send + Sync + 'static,
    ) -> impl Future<Output = Result<T>> + Send;

    /// The binlog.
    fn dump(&self, dump: Dump) -> BoxStream<'static, Result<Packet>>;

    /// Drops every connection, as a new run does.
    fn reset(&self) {}
}

/// A replica in the same process, in real time.
#[derive(Debug)]
pub struct Direct(pub Arc<Replica>);

impl Transport for Direct {
    async fn call<T>(&self, query: impl FnOnce(&Replica, SystemTime) -> T + Send) -> Result<T> {
        Ok(query(&self.0, SystemTime::now()))
    }

    fn dump(&self, dump: Dump) -> BoxStream<'static, Result<Packet>> {
        Arc::clone(&self.0).dump(TokioClock, dump)
    }
}

/// Real time.
#[derive(Clone, Copy, Debug)]
pub struct TokioClock;

impl Clock for TokioClock {
    fn now(&self) -> SystemTime {
        SystemTime::now()
    }

    fn instant(&self) -> Instant {
        Instant::now()
    }

    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send {
        tokio::time::sleep(duration)
    }

    fn random(&self) -> u64 {
        std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
    }
}
