//! The job's stream: sends each committed transaction on, with the notes that its cursor needs.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::BoxStream;
use plimsoll_engine::source::{Cursor, Ddl, Effect, Target};
use plimsoll_engine::{Error, Position, Result, Transaction};

use super::assemble::{Group, Phase, Work};
use super::crash::Crashes;
use super::dump::AtEnd;
use super::executed::Executed;
use super::fingerprint::Fingerprints;
use super::gtid::Gtid;
use super::outlet::{Outlet, Packet};
use super::prepared::Prepared;
use super::swaps::Swaps;
use super::walk::{Step, Walk, stamp_of};
use super::{Binlog, kind, node, notes, stop};
use crate::ddl::Change;
use crate::ddl::lineage::Lineage;
use crate::task::{Task, hand_over};

const CHORES_EVERY: Duration = Duration::from_secs(1);
/// While events come with no wait, the clock is read once in so many.
const EVENTS_PER_LOOK: u8 = 64;

impl Binlog {
    pub(crate) fn stream(self, from: Cursor) -> BoxStream<'static, Result<Packet>> {
        self.server.reaches(from.position);
        self.server.binlog_in_doubt.send_replace(true);
        let ((mut outlet, receiver), server) = (Outlet::new(), Arc::clone(&self.server));
        let task = Task::spawn(async move {
            let outcome = async { Stream::new(self, from, &mut outlet)?.run().await }.await;
            outlet.flush().await;
            outcome
        });
        futures::stream::unfold(Some((receiver, task, server)), async |state| {
            let (mut receiver, task, server) = state?;
            match receiver.recv().await {
                Some(mut packet) => {
                    if receiver.capacity() <= 1 {
                        hand_over();
                    }
                    // Each packet may cost a round trip for its sort keys, so all that came during the last go as one.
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
    outlet: &'a mut Outlet,
    /// The last boundary that was sent.
    sent: Option<Position>,
    crashes: Crashes,
    executed: Executed,
    fingerprints: Fingerprints,
    prepared: Prepared,
    swaps: Swaps,
    /// While the job already has transactions that lie ahead, the end of the last of them.
    ahead: Option<Position>,
}

impl<'a> Stream<'a> {
    fn new(binlog: Binlog, from: Cursor, outlet: &'a mut Outlet) -> Result<Self> {
        let (executed, prepared) = (Executed::new(notes::read_gtids(&from)?), Prepared::new(&binlog, &from)?);
        Ok(Self {
            ahead: notes::read_position(&from, notes::AHEAD)?,
            sent: None,
            crashes: Crashes::new(&from),
            swaps: Swaps::new(&from),
            binlog,
            from,
            outlet,
            executed,
            fingerprints: Fingerprints::default(),
            prepared,
        })
    }

    async fn run(mut self) -> Result<()> {
        self.executed.learn(&self.binlog.server).await?;
        if let Some(node) = node(&self.binlog.server) {
            self.fingerprints.look_back(&self.binlog, &self.from, self.outlet).await;
            self.outlet.note(notes::NODE.into(), Some(Arc::clone(node)));
        }
        // The first boundary has these notes, and so must pass the gap that the old ones show.
        let (mut missed, (key, value)) =
            (self.binlog.server.find_missed(&self.from).await?, self.binlog.server.logging.note());
        if missed.is_some() {
            self.executed.forget(self.outlet);
        }
        self.outlet.note(key.into(), Some(value.into()));
        self.crashes.note_setting(&self.binlog, self.outlet);
        let mut walk = Walk::open(&self.binlog, self.from.position, AtEnd::Wait).await?;
        let (mut chores_done_at, mut events_to_look) = (Instant::now(), 0);
        loop {
            let polled = walk.poll_next(&mut Context::from_waker(Waker::noop()), |gtid| self.is_new(gtid));
            let step = match polled {
                Poll::Ready(step) => step,
                Poll::Pending => {
                    events_to_look = 0;
                    self.outlet.flush().await;
                    walk.next(|gtid| self.is_new(gtid)).await
                }
            };
            match step {
                Ok(Step::Alive) => {}
                Ok(Step::Between(event)) if event.header().event_type_raw() == kind::STOP => {
                    self.crashes.take_shutdown()
                }
                Ok(Step::Between(event)) => {
                    let gap =
                        self.crashes.take(&self.binlog, (&event, walk.boundary.file), self.outlet).await?;
                    self.advance(walk.boundary, stamp_of(&event), missed.take().or(gap)).await?;
                }
                Ok(Step::Transaction(start, group)) => self.send(start, walk.boundary, group).await?,
                Err(error) => {
                    let next = self.crashes.pass_cut(&self.binlog, error).await?;
                    // The server may give the GTIDs that it has lost out again.
                    self.executed.forget(self.outlet);
                    walk = Walk::open(&self.binlog, next, AtEnd::Wait).await?;
                }
            }
            events_to_look = u8::checked_sub(events_to_look, 1).unwrap_or(EVENTS_PER_LOOK);
            if events_to_look == EVENTS_PER_LOOK && chores_done_at.elapsed() > CHORES_EVERY {
                if let Some(sent) = self.sent.filter(|sent| *sent == walk.boundary)
                    && self.crashes.note_setting(&self.binlog, self.outlet)
                {
                    self.outlet.advance(sent, None).await;
                }
                self.outlet.keep_alive().await;
                self.executed.learn(&self.binlog.server).await?;
                self.prepared.explain_strangers(walk.boundary, self.outlet).await?;
                chores_done_at = Instant::now();
            }
        }
    }

    fn is_new(&self, gtid: Option<&Gtid>) -> bool {
        self.ahead.is_none() || gtid.is_none_or(|gtid| !self.executed.set.contains(gtid))
    }

    async fn advance(&mut self, position: Position, stamp: Option<u32>, gap: Option<Error>) -> Result<()> {
        if let Some(stamp) = stamp {
            let stamp: Arc<str> = stamp.to_string().into();
            let known =
                self.from.notes.get(notes::STAMP).filter(|_| position.file == self.from.position.file);
            if known.is_some_and(|known| *known != stamp) {
                let name = self.binlog.server.origin.file_name(position.file);
                return stop(format_args!(
                    "{name} is not the file that the job was reading: the binlog was reset, or this is another server"
                ));
            }
            self.outlet.note(notes::STAMP.into(), Some(stamp));
        }
        self.reach(position);
        self.outlet.advance(position, gap).await;
        if stamp.is_some() {
            // The stamp goes first, so that no checkpoint is made without it.
            self.outlet.flush().await;
            self.binlog.server.binlog_in_doubt.send_replace(false);
        }
        Ok(())
    }

    async fn send(&mut self, start: Position, end: Position, group: Group) -> Result<()> {
        let is_new = self.is_new(group.gtid.as_ref());
        if is_new && let Some((key, value)) = self.fingerprints.note(&group) {
            self.outlet.note(key, Some(value));
        }
        if group.may_rename {
            self.prepared.take_rename(start, self.outlet);
        }
        let mut work = match group.xa {
            None => group.work,
            Some((Phase::Prepare, xid)) => {
                self.prepared.hold(xid, start, is_new.then_some(group.work), self.outlet)?;
                Work::default()
            }
            Some((Phase::Commit, xid)) if is_new => {
                self.prepared.commit(&xid, start, self.outlet).await?.unwrap_or_else(recopy)
            }
            Some((_, xid)) => {
                self.prepared.end(&xid, self.outlet);
                Work::default()
            }
        };
        if work.has_unlogged_cascades && self.binlog.rules.selection.expects_logged_cascades {
            return Err(self.binlog.unlogged_cascades.meet());
        }
        if let Some(step) = group.swap {
            Box::pin(self.swaps.take(&self.binlog, (start, step), &mut work, self.outlet)).await?;
        }
        // Replicas reorder only transactions that do not conflict. A replica's own may, and the later one has won.
        if self.ahead.is_some() && group.server_id == self.binlog.server.id && !work.is_empty() {
            work = recopy("this server made a change that the job lacks, before others that the job has");
        }

        for statement in group.lineage.iter().filter(|_| is_new) {
            let lineage = Box::pin(statement.read(&self.binlog.server, start)).await?;
            let text = serde_json::to_string(&lineage).expect("a lineage is plain data");
            self.outlet.note(Lineage::NOTE.into(), Some(text.into()));
        }
        self.executed.take(group.gtid.as_ref(), self.outlet);
        self.reach(end);
        self.outlet.send(Transaction::new(end, group.unix_seconds.into()), work, &self.binlog).await
    }

    /// Call before each boundary is sent.
    fn reach(&mut self, position: Position) {
        self.sent = Some(position);
        self.executed.reach(position, self.outlet);
        if self.ahead.take_if(|ahead| *ahead <= position).is_some() {
            self.outlet.note(notes::AHEAD.into(), None);
        }
        // An XA COMMIT that is shown as empty is in no tail, so a proof must not stop short of one.
        if self.ahead.is_none() {
            self.binlog.server.ledger().reach(position);
        }
    }
}

fn recopy(reason: &str) -> Work {
    let ddl = Ddl { target: Target::All, effect: Effect::Replace(reason.to_owned()) };
    Work { ddl: vec![Change::Ddl(ddl)], ..Work::default() }
}
