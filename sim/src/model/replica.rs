//! The replica as its writers and its binlog readers see it.

use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use futures::StreamExt;
use futures::stream::BoxStream;
use plimsoll_columns::lineage::Lineage;
use plimsoll_engine::run::Clock;
use plimsoll_engine::source::{Changes, ChangesWriter, Cursor, Ddl, LogEvent, Record, Target};
use plimsoll_engine::{Error, ErrorKind, Op, Result, Row, Table, TableName, Transaction};
use tokio::sync::Notify;

use super::{Action, Alter, Database, Executed, Logging};
use crate::lock;
use crate::plan::{Definition, Setup, Statement};

const HEARTBEAT: Duration = Duration::from_secs(2);
/// So that a backlog comes in many packets, as it does from a real server.
const PACKET_ITEMS: usize = 4;

/// Some steps of the model's binlog.
pub type Packet = Vec<LogEvent<LoggedRows, Alter>>;

/// Row changes as the binlog holds them.
#[derive(Clone, Debug)]
pub struct LoggedRows {
    /// The schema under which they were logged.
    pub(crate) schema: Arc<Table>,
    pub(crate) changes: Changes,
    pub(crate) may_cascade: bool,
}

/// Which stream a job asks for.
#[derive(Clone, Debug)]
pub struct Dump {
    pub(crate) server: usize,
    pub(crate) from: Cursor,
    pub(crate) excluded: Vec<TableName>,
    pub(crate) gives_lineage: bool,
}

/// The simulated server.
#[derive(Debug)]
pub struct Replica {
    database: Mutex<Database>,
    logged: Notify,
}

impl Replica {
    /// What a job that stops at a purged file says.
    pub const PURGED: &str = "the binlog file was purged";
    /// What it says after a table's name, if it cannot follow that table.
    pub const REFUSED: &str = " cannot be followed";
    /// What it says of another server, with no GTIDs to go by.
    pub const STRANGER: &str = "this is another server";
    /// What it says of a server that is behind the sink.
    pub const LACKING: &str = "the server lacks transactions that the job has delivered";
    /// What it says of events that do not fit the schema in force.
    pub const MISFIT: &str = "under another schema";
    /// What it says at a crash that it cannot make up for.
    pub const GAP: &str = "the server may have lost the end of its binlog";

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

    /// The same for DDL.
    pub fn define(&self, table: u8, change: Definition, visible_at: SystemTime) {
        self.database().define(table, change, visible_at);
        self.logged.notify_waiters();
    }

    /// Begins a new binlog file.
    pub fn rotate(&self) {
        self.database().binlog_mut().rotate();
        self.logged.notify_waiters();
    }

    /// Recovers from a crash: whatever was logged is committed, and a new file begins.
    pub fn recover(&self, now: SystemTime) {
        self.database().reveal(now);
        self.rotate();
    }

    /// The same, for a crash that has lost the events of these statements.
    pub fn lose_tail(&self, statements: &[(u8, Statement)], ddl: Option<(u8, Definition)>, now: SystemTime) {
        self.database().write_unlogged(statements, ddl, now);
        self.recover(now);
    }

    /// Gives way to another server, as [`PlanStep::Failover`](crate::plan::PlanStep::Failover) says.
    pub fn fail_over(&self, shuffle: u8, lost: u8, now: SystemTime) {
        let mut database = self.database();
        database.reveal(now);
        database.fail_over(shuffle, lost);
    }

    /// The binlog, with heartbeats.
    pub fn dump(self: Arc<Self>, clock: impl Clock, dump: Dump) -> BoxStream<'static, Result<Packet>> {
        let reader = Reader::new(&self.database(), dump);
        futures::stream::try_unfold((self, clock, reader), |(replica, clock, mut reader)| async move {
            let packet = replica.packet(&clock, &mut reader).await?;
            Ok(Some((packet, (replica, clock, reader))))
        })
        .boxed()
    }

    async fn packet(&self, clock: &impl Clock, reader: &mut Reader) -> Result<Packet> {
        let mut logged = pin!(self.logged.notified());
        logged.as_mut().enable();
        let packet = reader.read(&self.database())?;
        if !packet.is_empty() {
            return Ok(packet);
        }
        tokio::select! {
            biased;
            () = logged => {}
            () = clock.sleep(HEARTBEAT) => {}
        }
        reader.read(&self.database())
    }
}

pub(super) fn check_server(database: &Database, server: usize) -> Result<()> {
    let moved = || Error::new(ErrorKind::Outage, "the connection reached another server");
    (database.server() == server).then_some(()).ok_or_else(moved)
}

struct Reader {
    dump: Dump,
    next: usize,
    /// What the job has, which after a failover may be more than lies before `next`.
    executed: Executed,
    has_begun: bool,
}

impl Reader {
    fn new(database: &Database, dump: Dump) -> Self {
        let binlog = &database.servers[dump.server];
        let noted = Executed::noted(&dump.from);
        let index = binlog.index_of(dump.from.position).expect("a stream begins at a transaction boundary");

        Self {
            dump,
            next: index + 1,
            has_begun: false,
            executed: noted.unwrap_or_else(|| binlog.items[index].executed.clone()),
        }
    }

    fn read(&mut self, database: &Database) -> Result<Packet> {
        check_server(database, self.dump.server)?;
        let binlog = database.binlog();
        let mut events = Vec::new();
        if binlog.items[self.next - 1].end.file < binlog.first_file {
            return Err(Error::new(ErrorKind::Source, Replica::PURGED));
        }
        let note = |executed: &Executed| {
            let notes = database.setup.gtids.then(|| executed.notes()).into_iter().flatten();
            notes.map(|(name, value)| LogEvent::Note(name.into(), value))
        };
        if !std::mem::replace(&mut self.has_begun, true) {
            events.extend(note(&self.executed));
            events.push(LogEvent::Advance(self.dump.from.position));
        }
        for item in binlog.items[self.next..].iter().take(PACKET_ITEMS) {
            self.next += 1;
            let Some(entry) = item.entry else {
                events.push(LogEvent::Advance(item.end));
                continue;
            };
            if database.entries[entry].is_gap() && !self.executed.contains(entry) {
                self.executed.insert(entry);
                events.extend(note(&self.executed));
                events.push(LogEvent::Gap(item.end, Error::new(ErrorKind::Source, Replica::GAP).into()));
                continue;
            }
            if self.dump.gives_lineage && !self.executed.contains(entry) {
                let text = database
                    .lineage_at(self.next - 1)
                    .map(|lineage| serde_json::to_string(&lineage).expect("it is plain data"));
                events.extend(text.map(|text| LogEvent::Note(Lineage::NOTE.into(), Some(text.into()))));
            }
            events.push(LogEvent::Begin(Transaction::new(item.end, 0)));
            if !self.executed.contains(entry) {
                self.executed.insert(entry);
                events.extend(note(&self.executed));
                events.extend(database.entries[entry].actions.iter().filter_map(|action| self.event(action)));
            }
            events.push(LogEvent::Commit);
        }
        Ok(events)
    }

    fn event(&self, action: &Action) -> Option<LogEvent<LoggedRows, Alter>> {
        let captured = |name: &TableName| (!self.dump.excluded.contains(name)).then(|| name.clone());
        Some(match action {
            Action::Rows(.., Logging::Cascade(_)) => return None,
            Action::Rows(_, schema, edits, logging) => {
                let name = captured(&schema.name)?;
                let mut changes = ChangesWriter::default();
                for edit in edits {
                    let [before, after] =
                        [&edit.0, &edit.1].map(|image| Row::from_bytes(&image.as_ref()?.bytes));
                    let op = before.map_or(Op::Insert, |_| after.map_or(Op::Delete, |_| Op::Update));
                    changes.push(Record { op, before, after });
                }
                LogEvent::Rows(
                    Arc::new(name),
                    LoggedRows {
                        schema: Arc::clone(schema),
                        changes: changes.finish(),
                        may_cascade: *logging != Logging::Unchecked && edits[0].0.is_some(),
                    },
                )
            }
            Action::Alter(alter) => LogEvent::Alter(captured(&alter.before.name)?, alter.clone()),
            Action::Ddl(Ddl { target: Target::Table(name), .. }) if captured(name).is_none() => return None,
            Action::Ddl(ddl) => LogEvent::Ddl(ddl.clone()),
            Action::Gap => return None,
        })
    }
}
