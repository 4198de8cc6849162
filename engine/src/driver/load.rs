//! Bounds the bytes on their way to the sink. A queue's length alone would let large rows pile up.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::Notify;

use crate::Part;

pub(super) struct Load {
    held_bytes: AtomicUsize,
    limit_bytes: usize,
    freed: Notify,
}

/// One part's bytes, until this is dropped.
pub(super) struct Share(Arc<Load>, usize);

impl Load {
    pub(super) fn new(limit_bytes: usize) -> Arc<Self> {
        Arc::new(Self { held_bytes: AtomicUsize::new(0), limit_bytes, freed: Notify::new() })
    }

    pub(super) fn add(self: &Arc<Self>, part: &Part) -> Share {
        let size_bytes = part.size_bytes();
        self.held_bytes.fetch_add(size_bytes, Relaxed);
        Share(Arc::clone(self), size_bytes)
    }

    pub(super) fn has_room(&self) -> bool {
        self.held_bytes.load(Relaxed) <= self.limit_bytes
    }

    pub(super) async fn room(&self) {
        loop {
            let mut freed = pin!(self.freed.notified());
            freed.as_mut().enable();
            if self.has_room() {
                return;
            }
            freed.await;
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.held_bytes.fetch_sub(self.1, Relaxed);
        self.0.freed.notify_waiters();
    }
}
