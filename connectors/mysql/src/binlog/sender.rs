//! Sends the stream to the engine in packets. It waits while the queue is full, so a slow sink stops the reading of the binlog.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use plimsoll_engine::source::LogEvent;
use plimsoll_engine::{Error, Position, Result, Transaction};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::assemble::CapturedChanges;
use super::spool::spill_error;
use super::stale_images::TouchedRows;
use super::{Binlog, RowEvent};
use crate::ddl::{Change, RawAlter};
use crate::task::release_woken_task;

type Entry = LogEvent<RowEvent, RawAlter>;
pub(super) type Packet = Vec<Entry>;

const PACKET_BYTES: usize = super::limit(256 << 10, 1 << 10);
const PACKETS_AHEAD: usize = 8;

pub(super) struct PacketSender {
    packets: mpsc::Sender<Packet>,
    packet: Packet,
    size_bytes: usize,
    sent_at: Instant,
}

impl PacketSender {
    pub(super) fn new() -> (Self, mpsc::Receiver<Packet>) {
        let (packets, receiver) = mpsc::channel(PACKETS_AHEAD);
        (Self { packets, packet: Vec::new(), size_bytes: 0, sent_at: Instant::now() }, receiver)
    }

    /// Sets or removes a note of the cursor, as of the next boundary.
    pub(super) fn note(&mut self, key: Arc<str>, value: Option<Arc<str>>) {
        self.size_bytes += size_of::<Entry>() + value.as_ref().map_or(0, |value| value.len());
        self.packet.push(LogEvent::Note(key, value));
    }

    /// Moves on between transactions, past a `gap` if changes may be missing.
    pub(super) async fn advance(&mut self, position: Position, gap: Option<Error>) {
        self.push(gap.map_or(LogEvent::Advance(position), |gap| LogEvent::Gap(position, gap.into())), 0)
            .await;
    }

    pub(super) async fn send(
        &mut self,
        transaction: Transaction,
        captured: CapturedChanges,
        binlog: &Binlog,
    ) -> Result<()> {
        self.push(LogEvent::Begin(transaction), 0).await;
        self.packet.extend(captured.ddl.into_iter().map(|change| match change {
            Change::Ddl(ddl) => LogEvent::Ddl(ddl),
            Change::Alter(name, alter) => LogEvent::Alter(name, alter),
        }));
        let mut touched = None;
        for rows in captured.rows.drain().map_err(spill_error)? {
            let rows = rows.map_err(spill_error)?;
            touched = rows.maybe_stale.map(|maybe_stale| {
                let same = touched.take().filter(|_| !maybe_stale.is_first);
                same.unwrap_or_else(|| Arc::new(Mutex::new(TouchedRows::new(&binlog.spill_dir))))
            });
            let rows = RowEvent::new(rows, &binlog.registry, touched.clone());
            let size_bytes = rows.size_bytes();
            self.push(LogEvent::Rows(Arc::clone(&rows.raw.map.name), rows), size_bytes).await;
        }
        self.push(LogEvent::Commit, 0).await;
        Ok(())
    }

    async fn push(&mut self, entry: Entry, size_bytes: usize) {
        self.packet.push(entry);
        self.size_bytes += size_bytes + size_of::<Entry>();
        if self.size_bytes >= PACKET_BYTES {
            self.flush().await;
            release_woken_task();
        }
    }

    pub(super) async fn flush(&mut self) {
        if !self.packet.is_empty() {
            self.send_packet().await;
        }
    }

    /// Sends a packet, even an empty one, if none has gone for a second. The engine takes a silent stream for dead.
    pub(super) async fn keep_alive(&mut self) {
        if self.sent_at.elapsed() > Duration::from_secs(1) {
            self.send_packet().await;
        }
    }

    async fn send_packet(&mut self) {
        let is_huge = std::mem::take(&mut self.size_bytes) > PACKET_BYTES * PACKETS_AHEAD;
        // Once the receiver is gone, this task is being aborted.
        drop(self.packets.send(std::mem::take(&mut self.packet)).await);
        if is_huge {
            // Keep large rows from piling up: send an empty packet, and wait until the queue is empty. The driver takes that packet
            // only when the sink has had the rows before it.
            drop(self.packets.send(Vec::new()).await);
            drop(self.packets.reserve_many(PACKETS_AHEAD).await);
        }
        self.sent_at = Instant::now();
    }
}
