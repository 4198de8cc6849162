//! The job's stream: sends each committed transaction to the engine, with the notes that its cursor needs.
//!
//! It runs on a task of its own, so that reading and decoding overlap with the engine's work. Every transaction is sent, with no
//! changes if it has none for the job, so that the cursor moves on. A note takes effect at the next boundary that is sent, so notes
//! go before the transaction that they describe.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use plimsoll_columns::lineage::Lineage;
use plimsoll_engine::source::{Cursor, Ddl, Effect, Target};
use plimsoll_engine::{Error, Position, Result, Transaction};
use tokio::time::Instant;

use super::assemble::{CapturedChanges, EventGroup, XaPhase};
use super::crash::CrashDetector;
use super::dump::AtEnd;
use super::executed::ExecutedGtids;
use super::fingerprint::Fingerprints;
use super::gtid::Gtid;
use super::prepared::PreparedTransactions;
use super::sender::{Packet, PacketSender};
use super::swaps::TrustedSwaps;
use super::transactions::{LogItem, TransactionReader};
use super::{Binlog, kind, node, notes, unfollowable};
use crate::ddl::Change;
use crate::task::{Task, release_woken_task};

/// How often the stream sends a keep-alive, notes an unsafe sync setting, and looks up any GTID set or XA transactions that it does
/// not know yet.
const UPKEEP_EVERY: Duration = Duration::from_secs(1);
/// While events come with no wait, the clock is read only once for this many.
const EVENTS_PER_CLOCK_READ: u8 = 64;

impl Binlog {
    /// Starts the stream's task. Dropping the result ends it.
    pub(crate) fn stream(self, from: Cursor) -> BoxStream<'static, Result<Packet>> {
        self.server.reaches(from.position);
        self.server.is_binlog_unconfirmed.send_replace(true);
        let (mut sender, receiver) = PacketSender::new();
        let server = Arc::clone(&self.server);
        let task = Task::spawn(async move {
            let outcome = async { Stream::new(self, from, &mut sender)?.run().await }.await;
            sender.flush().await;
            outcome
        });
        futures::stream::unfold(Some((receiver, task, server)), async |state| {
            let (mut receiver, task, server) = state?;
            match receiver.recv().await {
                Some(mut packet) => {
                    if receiver.capacity() <= 1 {
                        release_woken_task();
                    }
                    // The last packet made the engine ask the server for sort keys. Join the packets that came meanwhile, so that
                    // one query serves them all.
                    if server.holds_stream.swap(false, Relaxed) {
                        (0..receiver.len())
                            .flat_map(|_| receiver.try_recv())
                            .for_each(|next| packet.extend(next));
                    }
                    Some((Ok(packet), Some((receiver, task, server))))
                }
                None => Some((Err(task.join().await.err()?), None)),
            }
        })
        .boxed()
    }
}

struct Stream<'a> {
    binlog: Binlog,
    from: Cursor,
    sender: &'a mut PacketSender,
    /// The last boundary that was sent.
    sent: Option<Position>,
    crashes: CrashDetector,
    executed: ExecutedGtids,
    fingerprints: Fingerprints,
    prepared: PreparedTransactions,
    swaps: TrustedSwaps,
    /// After a failover, the new server's binlog may have transactions in another order, so that some which the job has delivered
    /// lie ahead of its cursor. They are sent with no changes. This is where the last of them ends, and is `None` once the stream
    /// has passed it.
    delivered_until: Option<Position>,
}

impl<'a> Stream<'a> {
    fn new(binlog: Binlog, from: Cursor, sender: &'a mut PacketSender) -> Result<Self> {
        let executed = ExecutedGtids::new(notes::read_gtids(&from)?);
        let prepared = PreparedTransactions::new(&binlog, &from)?;
        Ok(Self {
            delivered_until: notes::read_position(&from, notes::DELIVERED_UNTIL)?,
            sent: None,
            crashes: CrashDetector::new(&from),
            swaps: TrustedSwaps::new(&from, &binlog.rules, sender),
            binlog,
            from,
            sender,
            executed,
            fingerprints: Fingerprints::default(),
            prepared,
        })
    }

    async fn run(mut self) -> Result<()> {
        self.executed.read_if_unknown(&self.binlog.server).await?;
        if let Some(node) = node(&self.binlog.server) {
            self.fingerprints.look_back(&self.binlog, &self.from, self.sender).await;
            self.sender.note(notes::NODE.into(), Some(Arc::clone(node)));
        }
        // The saved notes may show that the server has applied changes without logging them. The first boundary overwrites those
        // notes, so it must also report that gap.
        let mut missed = self.binlog.server.find_missed(&self.from).await?;
        let (key, value) = self.binlog.server.logging.note();
        if missed.is_some() {
            self.executed.reset(self.sender);
        }
        self.sender.note(key.into(), Some(value.into()));
        self.crashes.note_setting(&self.binlog, self.sender);
        let mut reader = TransactionReader::open(&self.binlog, self.from.position, AtEnd::Wait).await?;
        let mut upkeep_done_at = Instant::now();
        let mut events_to_clock_read = 0;
        loop {
            // Fill the packet while events are ready, and send it before waiting for more.
            let polled = reader.poll_next(&mut Context::from_waker(Waker::noop()), |gtid| self.is_new(gtid));
            let item = match polled {
                Poll::Ready(item) => item,
                Poll::Pending => {
                    events_to_clock_read = 0;
                    self.sender.flush().await;
                    reader.next(|gtid| self.is_new(gtid)).await
                }
            };
            match item {
                Ok(LogItem::KeepAlive) => {}
                Ok(LogItem::Between(event)) if event.header().event_type_raw() == kind::STOP => {
                    self.crashes.take_shutdown()
                }
                Ok(LogItem::Between(event)) => {
                    let gap =
                        self.crashes.take(&self.binlog, (&event, reader.boundary.file), self.sender).await?;
                    self.advance(reader.boundary, event.file_created_at(), missed.take().or(gap)).await?;
                }
                Ok(LogItem::Transaction(start, group)) => self.send(start, reader.boundary, group).await?,
                Err(error) => {
                    // If a crash has cut this file short, go on in the next. Any other error ends the stream.
                    let next = self.crashes.skip_truncated_file(&self.binlog, error).await?;
                    // The server may reuse the GTIDs of the transactions that it has lost.
                    self.executed.reset(self.sender);
                    reader = TransactionReader::open(&self.binlog, next, AtEnd::Wait).await?;
                }
            }
            events_to_clock_read = u8::checked_sub(events_to_clock_read, 1).unwrap_or(EVENTS_PER_CLOCK_READ);
            if events_to_clock_read == EVENTS_PER_CLOCK_READ && upkeep_done_at.elapsed() > UPKEEP_EVERY {
                // A new note needs a boundary to take effect, so send the last one again.
                if let Some(sent) = self.sent.filter(|sent| *sent == reader.boundary)
                    && self.crashes.note_setting(&self.binlog, self.sender)
                {
                    self.sender.advance(sent, None).await;
                }
                self.sender.keep_alive().await;
                self.executed.read_if_unknown(&self.binlog.server).await?;
                self.prepared.resolve_unknown(reader.boundary, self.sender).await?;
                upkeep_done_at = Instant::now();
            }
        }
    }

    /// Whether the job has yet to deliver the transaction with this GTID.
    fn is_new(&self, gtid: Option<&Gtid>) -> bool {
        self.delivered_until.is_none() || gtid.is_none_or(|gtid| !self.executed.set.contains(gtid))
    }

    /// Sends a boundary that ends no transaction, with `gap` if changes may be missing before it. `created_at` is set at a file's
    /// first event. Fails if the file in which the run began has another creation time than the cursor noted.
    async fn advance(
        &mut self,
        position: Position,
        created_at: Option<u32>,
        gap: Option<Error>,
    ) -> Result<()> {
        if let Some(created_at) = created_at {
            let created_at: Arc<str> = created_at.to_string().into();
            let known = self
                .from
                .notes
                .get(notes::FILE_CREATED_AT)
                .filter(|_| position.file == self.from.position.file);
            if known.is_some_and(|known| *known != created_at) {
                let name = self.binlog.server.origin.file_name(position.file);
                return unfollowable(format_args!(
                    "{name} is not the file that the job was reading: the binlog was reset, or this is another server"
                ));
            }
            self.sender.note(notes::FILE_CREATED_AT.into(), Some(created_at));
        }
        if gap.is_some() {
            self.prepared.take_gap(position, self.sender);
            self.swaps.forget_all(self.sender);
        }
        self.reach(position);
        self.sender.advance(position, gap).await;
        if created_at.is_some() {
            // Calls that return positions wait until the binlog is confirmed. Send the note first, so that no checkpoint lacks it.
            self.sender.flush().await;
            self.binlog.server.is_binlog_unconfirmed.send_replace(false);
        }
        Ok(())
    }

    /// Sends the transaction that lies from `start` to `end`. An XA transaction's changes go with its commit.
    async fn send(&mut self, start: Position, end: Position, group: EventGroup) -> Result<()> {
        let is_new = self.is_new(group.gtid.as_ref());
        if is_new && let Some((key, value)) = self.fingerprints.note(&group) {
            self.sender.note(key, Some(value));
        }
        if group.may_rename {
            self.prepared.take_rename(start, self.sender);
        }
        let mut captured = match group.xa {
            None => group.captured,
            Some((XaPhase::Prepare, xid)) => {
                self.prepared.hold(xid, start, is_new.then_some(group.captured), self.sender)?;
                CapturedChanges::default()
            }
            Some((XaPhase::Commit, xid)) if is_new => {
                self.prepared.commit(&xid, start, self.sender).await?.unwrap_or_else(recopy)
            }
            Some((_, xid)) => {
                self.prepared.end(&xid, self.sender);
                CapturedChanges::default()
            }
        };
        if captured.has_unlogged_cascades && self.binlog.rules.selection.expects_logged_cascades {
            return Err(self.binlog.unlogged_cascades.record());
        }
        if let Some(step) = group.swap {
            Box::pin(self.swaps.take(&self.binlog, (start, step), &mut captured, self.sender)).await?;
        }
        // The job has already delivered transactions that come after this one. That is safe if this one was replicated, since a
        // replica reorders only transactions that do not conflict. But one that was run on this server may conflict, and would then
        // overwrite a later change in the sink.
        if self.delivered_until.is_some() && group.server_id == self.binlog.server.id && !captured.is_empty()
        {
            captured = recopy("this server made a change that the job lacks, before others that the job has");
        }

        for statement in group.lineage.iter().filter(|_| is_new) {
            let lineage = Box::pin(statement.read(&self.binlog.server, start)).await?;
            let text = serde_json::to_string(&lineage).expect("a lineage is plain data");
            self.sender.note(Lineage::NOTE.into(), Some(text.into()));
        }
        self.executed.add(group.gtid.as_ref(), self.sender);
        self.reach(end);
        self.sender.send(Transaction::new(end, group.unix_seconds.into()), captured, &self.binlog).await
    }

    /// Updates the notes that depend on the position. Call it before each boundary is sent.
    fn reach(&mut self, position: Position) {
        self.sent = Some(position);
        self.executed.save_if_exact(position, self.sender);
        if self.delivered_until.take_if(|delivered_until| *delivered_until <= position).is_some() {
            self.sender.note(notes::DELIVERED_UNTIL.into(), None);
        }
        // On MariaDB, this position limits a snapshot's low mark while `XA RECOVER` lists any transaction. Do not move it before
        // `delivered_until`: an XA COMMIT that is sent with no changes cannot correct a chunk that was read too early to see it.
        if self.delivered_until.is_none() {
            self.binlog.server.xa_state().reach(position);
        }
    }
}

/// A schema change that makes the engine read every table again. It is sent instead of changes that are unknown or unsafe.
fn recopy(reason: &str) -> CapturedChanges {
    let ddl = Ddl { target: Target::All, effect: Effect::Replace(reason.to_owned()) };
    CapturedChanges { ddl: vec![Change::Ddl(ddl)], ..CapturedChanges::default() }
}
