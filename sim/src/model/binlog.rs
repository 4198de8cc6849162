//! The replica as its writers and its binlog readers see it.

use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use futures::StreamExt;
use futures::stream::BoxStream;
use plimsoll_engine::run::Clock;
use plimsoll_engine::source::{Changes, ChangesWriter, Ddl, Effect, LogEvent, Record, Target};
use plimsoll_engine::{Error, ErrorKind, Op, Position, Result, Row, Table, Transaction};
use tokio::sync::Notify;

use super::{Database, EntryKind};
use crate::lock;
use crate::plan::{Setup, Statement};

const HEARTBEAT: Duration = Duration::from_secs(2);
/// So that a backlog comes in many packets, as it does from a real server.
const PACKET_ENTRIES: usize = 4;

pub(crate) type Packet = Vec<LogEvent<Changes, ()>>;

/// The simulated server.
#[derive(Debug)]
pub struct Replica {
    database: Mutex<Database>,
    logged: Notify,
}

impl Replica {
    /// What a job that stops at a purged file says.
    pub const PURGED: &str = "the binlog file was purged";

    /// A replica with the tables of `setup`, shaped as `schemas` if there are any.
    pub fn new(setup: &Setup, schemas: &[Arc<Table>]) -> Arc<Self> {
        Arc::new(Self { database: Mutex::new(Database::new(setup, schemas)), logged: Notify::new() })
    }

    pub(crate) fn database(&self) -> MutexGuard<'_, Database> {
        lock(&self.database)
    }

    /// Logs a transaction now, which a SELECT sees from `visible_at` on.
    pub fn write(&self, statements: &[(u8, Statement)], visible_at: SystemTime) {
        self.database().write(statements, visible_at);
        self.logged.notify_waiters();
    }

    /// Changes a table's schema.
    pub fn alter(&self, table: u8, now: SystemTime) {
        self.database().alter(table, now);
        self.logged.notify_waiters();
    }

    /// Begins a new binlog file.
    pub fn rotate(&self) {
        self.database().rotate();
        self.logged.notify_waiters();
    }

    /// Recovers from a crash: whatever was logged is committed, and a new file begins.
    pub fn recover(&self, now: SystemTime) {
        self.database().log.iter_mut().for_each(|entry| entry.visible_at = entry.visible_at.min(now));
        self.rotate();
    }

    /// The binlog from `from` on, with heartbeats.
    pub fn dump(
        self: Arc<Self>,
        clock: impl Clock + Copy,
        from: Position,
    ) -> BoxStream<'static, Result<Packet>> {
        let next = 1 + self.database().entry_at(from).expect("a stream begins at a transaction boundary");
        futures::stream::try_unfold((self, next), move |(replica, next)| async move {
            let packet = replica.packet(clock, next).await?;
            let entries = packet
                .iter()
                .filter(|event| matches!(event, LogEvent::Commit | LogEvent::Advance(_)))
                .count();
            Ok(Some((packet, (replica, next + entries))))
        })
        .boxed()
    }

    async fn packet(&self, clock: impl Clock, next: usize) -> Result<Packet> {
        let mut logged = pin!(self.logged.notified());
        logged.as_mut().enable();
        let packet = events(&self.database(), next)?;
        if !packet.is_empty() {
            return Ok(packet);
        }
        tokio::select! {
            biased;
            () = logged => {}
            () = clock.sleep(HEARTBEAT) => {}
        }
        events(&self.database(), next)
    }
}

fn events(database: &Database, next: usize) -> Result<Packet> {
    if database.log[next - 1].end.file < database.first_file {
        return Err(Error::new(ErrorKind::Source, Replica::PURGED));
    }
    let mut events = Vec::new();
    for entry in database.log[next..].iter().take(PACKET_ENTRIES) {
        let begin = LogEvent::Begin(Transaction::new(entry.end, 0));
        match &entry.kind {
            EntryKind::Rotation => events.push(LogEvent::Advance(entry.end)),
            EntryKind::Alter(table) => {
                let target = Target::Table(database.tables[*table].schema.name.clone());
                events.extend([
                    begin,
                    LogEvent::Ddl(Ddl { effect: Effect::Replace("ALTER TABLE".to_owned()), target }),
                    LogEvent::Commit,
                ]);
            }
            EntryKind::Transaction(statements) => {
                events.push(begin);
                for (table, edits) in statements {
                    let (table, mut changes) = (&database.tables[*table], ChangesWriter::default());
                    for edit in edits {
                        let [before, after] =
                            [edit.0, edit.1].map(|image| Row::from_bytes(&table.images[image?].bytes));
                        let op = before.map_or(Op::Insert, |_| after.map_or(Op::Delete, |_| Op::Update));
                        changes.push(Record { op, before, after });
                    }
                    events.push(LogEvent::Rows(Arc::new(table.schema.name.clone()), changes.finish()));
                }
                events.push(LogEvent::Commit);
            }
        }
    }
    Ok(events)
}
