//! Fills packets, and waits when the driver has enough of them.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use plimsoll_engine::source::LogEvent;
use plimsoll_engine::{Error, Position, Result, Transaction};
use tokio::sync::mpsc;

use super::assemble::Work;
use super::spool::spill_error;
use super::touched::Touched;
use super::{Arrival, Binlog};
use crate::ddl::{Change, RawAlter};
use crate::task::hand_over;

type Entry = LogEvent<Arrival, RawAlter>;
pub(super) type Packet = Vec<Entry>;

const PACKET_BYTES: usize = 256 << 10;
const PACKETS_AHEAD: usize = 8;

pub(super) struct Outlet {
    packets: mpsc::Sender<Packet>,
    packet: Packet,
    size_bytes: usize,
    sent_at: Instant,
}

impl Outlet {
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

    pub(super) async fn send(&mut self, transaction: Transaction, work: Work, binlog: &Binlog) -> Result<()> {
        self.push(LogEvent::Begin(transaction), 0).await;
        self.packet.extend(work.ddl.into_iter().map(|change| match change {
            Change::Ddl(ddl) => LogEvent::Ddl(ddl),
            Change::Alter(name, alter) => LogEvent::Alter(name, alter),
        }));
        let mut touched = None;
        for rows in work.rows.drain().map_err(spill_error)? {
            let rows = rows.map_err(spill_error)?;
            touched = rows.suspect.map(|suspect| {
                let same = touched.take().filter(|_| !suspect.is_first);
                same.unwrap_or_else(|| Arc::new(Mutex::new(Touched::new(&binlog.spill_dir))))
            });
            let rows = Arrival::new(rows, &binlog.registry, touched.clone());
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
            hand_over();
        }
    }

    pub(super) async fn flush(&mut self) {
        if !self.packet.is_empty() {
            self.send_packet().await;
        }
    }

    /// Shows that the connection lives, while it is idle or much is being read.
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
            // Large rows do not queue up behind one another. The driver asks for this packet only when the sink has had those.
            drop(self.packets.send(Vec::new()).await);
            drop(self.packets.reserve_many(PACKETS_AHEAD).await);
        }
        self.sent_at = Instant::now();
    }
}
