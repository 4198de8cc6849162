//! The binlog connection: checks each event, keeps the position, and sends transactions on in packets.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use mysql_async::BinlogStreamRequest;
use mysql_async::binlog::BinlogChecksumAlg::BINLOG_CHECKSUM_ALG_CRC32 as CRC32;
use mysql_async::binlog::events::Event;
use plimsoll_engine::source::{Cursor, LogEvent};
use plimsoll_engine::{Error, ErrorKind, Position, Result, Transaction};
use tokio::sync::mpsc;

use super::assemble::{Assembler, Work, spill_error};
use super::{RawRows, kind};
use crate::ddl::{Change, RawAlter, Rules};
use crate::selection::Selection;
use crate::server::{Server, split_file_name};
use crate::task::Task;

type Packet = Vec<LogEvent<RawRows, RawAlter>>;

const DOING: &str = "reading the binlog";
const PACKET_BYTES: usize = 128 << 10;
const PACKETS_AHEAD: usize = 8;
/// Asks for a heartbeat every two seconds, under both its names, and for MariaDB's own GTID events.
const SET_UP: &str = "SET @master_heartbeat_period = 2000000000, @source_heartbeat_period = 2000000000, @mariadb_slave_capability = 4";
/// The header flag of an event that the server made up for this connection.
const ARTIFICIAL: u16 = 0x20;
/// The note that tells a file from a later one of the same name, as after a binlog reset.
const STAMP: &str = "stamp";

pub(crate) fn open(
    server: Arc<Server>,
    selection: Arc<Selection>,
    spill_dir: PathBuf,
    from: Cursor,
) -> BoxStream<'static, Result<Packet>> {
    server.reaches(from.position);
    server.binlog_in_doubt.send_replace(true);
    let (packets, receiver) = mpsc::channel(PACKETS_AHEAD);
    let assembler = Assembler::new(Rules::new(&server, selection), spill_dir);
    let outlet = Outlet { packets, packet: Vec::new(), size_bytes: 0, sent_at: Instant::now() };
    let mut dump = Dump {
        server,
        assembler,
        outlet,
        boundary: from.position,
        cursor: from,
        described: false,
        inflated: false,
    };
    let task = Task::spawn(async move {
        let outcome = dump.run().await;
        dump.outlet.flush().await;
        outcome
    });
    futures::stream::unfold(Some((receiver, task)), async |state| {
        let (mut receiver, task) = state?;
        match receiver.recv().await {
            Some(packet) => Some((Ok(packet), Some((receiver, task)))),
            None => Some((Err(task.join().await.err()?), None)),
        }
    })
    .boxed()
}

/// One binlog dump, as the server calls it.
struct Dump {
    server: Arc<Server>,
    assembler: Assembler,
    outlet: Outlet,
    /// The end of the last event.
    cursor: Cursor,
    /// The end of the last whole transaction, for messages.
    boundary: Position,
    /// Whether a format description has come. Before it, the client cannot tell where an event's checksum begins.
    described: bool,
    /// Whether the events come from inside a compressed transaction, and so have no checksum or position.
    inflated: bool,
}

impl Dump {
    async fn run(&mut self) -> Result<()> {
        let Position { file, offset, .. } = self.cursor.position;
        if offset > u32::MAX.into() {
            let cause = format!(
                "{} is past 4 GiB, where no stream can begin",
                self.server.origin.spell(self.cursor.position)
            );
            return Err(Error::new(ErrorKind::Source, cause).needing_new_copy());
        }
        let mut link = self.server.pool.take().await?;
        link.run(DOING, SET_UP).await?;
        let explain = link.explainer(DOING);
        let file = self.server.origin.file_name(file);
        // The server ends a stream when another comes with the same id, so each draws its own.
        let server_id = getrandom::u32().expect("the system has a source of randomness") | 1 << 31;
        let request = BinlogStreamRequest::new(server_id).with_filename(file.as_bytes()).with_pos(offset);
        let mut events = link.conn.get_binlog_stream(request).await.map_err(&explain)?;
        loop {
            let event = match events.next().now_or_never() {
                Some(event) => event,
                None => {
                    self.outlet.flush().await;
                    events.next().await
                }
            };
            let Some(event) = event.transpose().map_err(&explain)? else { return Ok(()) };
            let taken = self.take(&event).await;
            taken.map_err(|error| {
                error.context(format_args!("at {}", self.server.origin.spell(self.boundary)))
            })?;
        }
    }

    async fn take(&mut self, event: &Event) -> Result<()> {
        let header = event.header();
        let kind = header.event_type_raw();
        self.described |= kind == kind::FORMAT_DESCRIPTION;
        if !self.described {
            return Ok(());
        }
        self.inflated &= header.log_pos() == 0;
        if !self.inflated {
            verify(event)?;
        }
        match kind {
            kind::HEARTBEAT | kind::HEARTBEAT_V2 => {}
            kind::ROTATE => self.rotate(event.data())?,
            _ => {
                if kind == kind::FORMAT_DESCRIPTION {
                    self.check_stamp(header.timestamp())?;
                }
                if header.log_pos() != 0 && header.flags_raw() & ARTIFICIAL == 0 {
                    // The header's position wraps at 4 GiB.
                    let offset = &mut self.cursor.position.offset;
                    *offset += u64::from(header.log_pos().wrapping_sub(*offset as u32));
                }
                self.inflated |= kind == kind::TRANSACTION_PAYLOAD;
                match self.assembler.take(event)? {
                    Some(work) => {
                        self.inflated = false;
                        self.outlet
                            .send(Transaction::new(self.cursor.position, header.timestamp().into()), work)
                            .await?;
                        self.boundary = self.cursor.position;
                        return Ok(());
                    }
                    None if self.assembler.is_between_transactions() => {
                        self.boundary = self.cursor.position;
                        self.outlet.push(LogEvent::Advance(self.cursor.position), 0).await;
                        if kind == kind::FORMAT_DESCRIPTION {
                            // The stamp goes first, so that no checkpoint is made without it.
                            self.outlet.flush().await;
                            self.server.binlog_in_doubt.send_replace(false);
                        }
                    }
                    None => {}
                }
            }
        }
        self.outlet.keep_alive().await;
        Ok(())
    }

    fn rotate(&mut self, data: &[u8]) -> Result<()> {
        let name = String::from_utf8_lossy(data.get(8..).unwrap_or_default());
        let current = self.cursor.position.file;
        match split_file_name(&name) {
            // The server announces a new file twice: at the end of the old one, and as it opens it.
            Some((log_name, file)) if log_name == self.server.origin.log_name && file == current => Ok(()),
            Some((log_name, file))
                if log_name == self.server.origin.log_name
                    && file == current + 1
                    && self.assembler.is_between_transactions() =>
            {
                self.cursor.position = Position::new(file, 4);
                self.cursor.note(STAMP.into(), None);
                Ok(())
            }
            _ => Err(Error::new(
                ErrorKind::Source,
                format!("the binlog goes on in {name}, which does not follow"),
            )
            .needing_new_copy()),
        }
    }

    /// A file is known by the time at which it was begun.
    fn check_stamp(&mut self, stamp: u32) -> Result<()> {
        let stamp: Arc<str> = stamp.to_string().into();
        if self.cursor.notes.get(STAMP).is_some_and(|known| *known != stamp) {
            let cause = "this binlog file is not the one that the job was reading: the binlog was reset, or this is another server";
            return Err(Error::new(ErrorKind::Source, cause).needing_new_copy());
        }
        self.cursor.note(STAMP.into(), Some(Arc::clone(&stamp)));
        self.outlet.packet.push(LogEvent::Note(STAMP.into(), Some(stamp)));
        Ok(())
    }
}

fn verify(event: &Event) -> Result<()> {
    let is_summed = event.footer().get_checksum_alg() == Ok(Some(CRC32));
    if is_summed && event.checksum() != Some(event.calc_checksum(CRC32).to_le_bytes()) {
        return Err(Error::new(ErrorKind::Source, "a binlog event fails its checksum").with_remedy(
            "start the job again; if it fails at the same place, the server's binlog file is damaged",
        ));
    }
    Ok(())
}

/// Fills packets, and waits when the driver has enough of them.
struct Outlet {
    packets: mpsc::Sender<Packet>,
    packet: Packet,
    size_bytes: usize,
    sent_at: Instant,
}

impl Outlet {
    async fn send(&mut self, transaction: Transaction, work: Work) -> Result<()> {
        self.push(LogEvent::Begin(transaction), 0).await;
        self.packet.extend(work.ddl.into_iter().map(|change| match change {
            Change::Ddl(ddl) => LogEvent::Ddl(ddl),
            Change::Alter(name, alter) => LogEvent::Alter(name, alter),
        }));
        for rows in work.rows.drain().map_err(spill_error)? {
            let rows = rows.map_err(spill_error)?;
            let size_bytes = rows.body.len();
            self.push(LogEvent::Rows(Arc::clone(&rows.map.name), rows), size_bytes).await;
        }
        self.push(LogEvent::Commit, 0).await;
        Ok(())
    }

    async fn push(&mut self, event: LogEvent<RawRows, RawAlter>, size_bytes: usize) {
        self.packet.push(event);
        self.size_bytes += size_bytes + size_of::<LogEvent<RawRows, RawAlter>>();
        if self.size_bytes >= PACKET_BYTES {
            self.flush().await;
        }
    }

    async fn flush(&mut self) {
        if !self.packet.is_empty() {
            self.send_packet().await;
        }
    }

    /// Shows that the connection lives, while it is idle or a long transaction is being read.
    async fn keep_alive(&mut self) {
        if self.sent_at.elapsed() > Duration::from_secs(1) {
            self.send_packet().await;
        }
    }

    async fn send_packet(&mut self) {
        self.size_bytes = 0;
        // Once the receiver is gone, this task is being aborted.
        drop(self.packets.send(std::mem::take(&mut self.packet)).await);
        self.sent_at = Instant::now();
    }
}
