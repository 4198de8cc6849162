//! Writes binlog events as each server does. It shares no code and no constant with the reader.

use std::collections::BTreeMap;
use std::io::Write as _;

use plimsoll_engine::Op;

use super::dialect::Dialect;
use super::transaction::{Body, Gtid, Step, Transaction, Write};

pub(super) const QUERY: u8 = 2;
pub(super) const STOP: u8 = 3;
pub(super) const ROTATE: u8 = 4;
pub(super) const DESCRIPTION: u8 = 15;
pub(super) const XID: u8 = 16;
pub(super) const TABLE_MAP: u8 = 19;
pub(super) const ROWS_V1: u8 = 23;
pub(super) const HEARTBEAT: u8 = 27;
pub(super) const ROWS_V2: u8 = 30;
pub(super) const GTID: u8 = 33;
pub(super) const ANONYMOUS_GTID: u8 = 34;
const PREVIOUS_GTIDS: u8 = 35;
const XA_PREPARE: u8 = 38;
pub(super) const PAYLOAD: u8 = 40;
pub(super) const ANNOTATION: u8 = 160;
const CHECKPOINT: u8 = 161;
const MARIADB_GTID: u8 = 162;
const GTID_LIST: u8 = 163;
pub(super) const DEFLATED_ROWS: u8 = 166;

const NO_DATABASE: u16 = 0x08;
pub(super) const ARTIFICIAL: u16 = 0x20;
const IGNORABLE: u16 = 0x80;
pub(super) const HEADER_BYTES: usize = 19;
const THREAD: u32 = 7;

/// An event that has no position yet.
#[derive(Clone, Debug)]
pub(super) struct Event {
    pub(super) kind: u8,
    pub(super) flags: u16,
    pub(super) body: Vec<u8>,
    /// Whether its header will say where it ends.
    pub(super) has_position: bool,
}

/// The server on which an event was first logged, and when.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stamp {
    pub(super) server_id: u32,
    pub(super) unix_seconds: u32,
}

impl Event {
    pub(super) fn new(kind: u8, flags: u16, parts: &[&[u8]]) -> Self {
        Self { kind, flags, body: parts.concat(), has_position: true }
    }

    /// With its checksum.
    pub(super) fn size_bytes(&self) -> u64 {
        (HEADER_BYTES + self.body.len() + 4) as u64
    }

    pub(super) fn bytes(&self, stamp: Stamp, end: u64, has_checksum: bool) -> Vec<u8> {
        let size_bytes = self.size_bytes() as u32 - if has_checksum { 0 } else { 4 };
        let end = if self.has_position { end as u32 } else { 0 };
        let [time, server, size, end] =
            [stamp.unix_seconds, stamp.server_id, size_bytes, end].map(u32::to_le_bytes);
        let mut bytes =
            [&time[..], &[self.kind], &server, &size, &end, &self.flags.to_le_bytes(), &self.body].concat();
        if has_checksum {
            bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        }
        bytes
    }
}

pub(super) fn file_name(number: u32) -> String {
    format!("binlog.{number:06}")
}

pub(super) fn rotate(file: u32, offset: u64, flags: u16) -> Event {
    Event::new(ROTATE, flags, &[&offset.to_le_bytes(), file_name(file).as_bytes()])
}

pub(super) fn checkpoint(file: u32) -> Event {
    let name = file_name(file);
    Event::new(CHECKPOINT, 0, &[&(name.len() as u32).to_le_bytes(), name.as_bytes()])
}

/// The protocol's integer of one to four bytes.
pub(super) fn packed(number: usize) -> Vec<u8> {
    let [low, middle, high, ..] = number.to_le_bytes();
    match number {
        ..251 => vec![low],
        251..0x1_0000 => vec![0xfc, low, middle],
        _ => vec![0xfd, low, middle, high],
    }
}

/// Each series by its domain and server, with its runs of numbers.
pub(super) fn runs(gtids: impl Iterator<Item = Gtid>) -> BTreeMap<(u32, u32), Vec<[u64; 2]>> {
    let mut series = BTreeMap::<_, Vec<[u64; 2]>>::new();
    for Gtid { domain, server_id, number } in std::collections::BTreeSet::from_iter(gtids) {
        let runs = series.entry((domain, server_id)).or_default();
        match runs.last_mut() {
            Some([_, last]) if *last + 1 == number => *last = number,
            _ => runs.push([number; 2]),
        }
    }
    series
}

fn unhex(text: &str) -> Vec<u8> {
    hex::decode(text).unwrap()
}

impl Dialect {
    /// `started_at` is 0 unless the server created the file as it started.
    pub(super) fn description(&self, started_at: u32) -> Event {
        let mut version = self.version.as_bytes().to_vec();
        version.resize(50, 0);
        let mut sizes = unhex(self.fixed_sizes);
        if self.is_mariadb() {
            sizes.resize(160, 0);
            sizes.extend([4, 19, 4, 0, 13, 8, 8, 8, 10, 10, 10]);
        }
        let crc32 = [1];
        Event::new(
            DESCRIPTION,
            0,
            &[&[4, 0], &version, &started_at.to_le_bytes(), &[HEADER_BYTES as u8], &sizes, &crc32],
        )
    }

    /// The event at a file's head that lists the transactions before it.
    pub(super) fn gtids_before(&self, gtids: impl Iterator<Item = Gtid>) -> Event {
        let series = runs(gtids);
        if self.is_mariadb() {
            let mut body = (series.len() as u32).to_le_bytes().to_vec();
            for ((domain, server_id), runs) in series {
                body.extend([domain, server_id].map(u32::to_le_bytes).concat());
                body.extend(runs[runs.len() - 1][1].to_le_bytes());
            }
            body.resize(body.len().max(6), 0);
            return Event::new(GTID_LIST, 0, &[&body]);
        }
        let mut body = (series.len() as u64).to_le_bytes().to_vec();
        for ((_, server_id), runs) in series {
            body.extend([server_id as u8; 16]);
            body.extend((runs.len() as u64).to_le_bytes());
            body.extend(runs.iter().flat_map(|&[first, last]| [first, last + 1]).flat_map(u64::to_le_bytes));
        }
        Event::new(PREVIOUS_GTIDS, IGNORABLE, &[&body])
    }

    /// The events of a transaction that is logged at `unix_micros`.
    pub(super) fn transaction(
        &self,
        transaction: &Transaction,
        unix_micros: u64,
        compresses: bool,
    ) -> Vec<Event> {
        let mut events = self.statements(&transaction.body, compresses);
        if self.is_mariadb() {
            let last = events.len() - 1;
            events[..last].iter_mut().for_each(|event| event.has_position = !self.is_mariadb_11());
            events.insert(0, self.mariadb_gtid(transaction));
            return events;
        }
        if compresses && self.is_mysql_8() && matches!(transaction.body, Body::Plain(_)) {
            events = vec![payload(&events, transaction)];
        }
        let rest_bytes = events.iter().map(Event::size_bytes).sum();
        events.insert(0, self.mysql_gtid(transaction, unix_micros, rest_bytes));
        events
    }

    fn statements(&self, body: &Body, compresses: bool) -> Vec<Event> {
        let xa = |verb: &str, xid: &u8| format!("XA {verb} X'{xid:02x}',X'',1");
        let prepare = |is_one_phase: bool, xid: &u8| {
            let sizes = [1, 1, 0].map(u32::to_le_bytes).concat();
            let event = Event::new(XA_PREPARE, 0, &[&[is_one_phase.into()], &sizes, &[*xid]]);
            vec![self.query(&xa("END", xid)), event]
        };
        let commit = vec![Event::new(XID, 0, &[&[0; 8]])];
        let (begin, steps, end) = match body {
            Body::Plain(steps) => ("BEGIN".to_owned(), steps.clone(), commit),
            Body::NonTransactional(write) => {
                ("BEGIN".to_owned(), vec![Step::Write(write.clone())], vec![self.query("COMMIT")])
            }
            Body::XaPrepare(xid, steps) => (xa("START", xid), steps.clone(), prepare(false, xid)),
            Body::XaOnePhase(_, steps) if self.is_mariadb() => (String::new(), steps.clone(), commit),
            Body::XaOnePhase(xid, steps) => (xa("START", xid), steps.clone(), prepare(true, xid)),
            Body::XaCommit(xid) => return vec![self.query(&xa("COMMIT", xid))],
            Body::XaRollback(xid) => return vec![self.query(&xa("ROLLBACK", xid))],
            Body::Truncate => return vec![self.statement("TRUNCATE d.t", true)],
        };
        let mut events = Vec::from_iter((!self.is_mariadb()).then(|| self.query(&begin)));
        for step in steps {
            match step {
                Step::Write(write) => events.extend(self.write(&write, compresses)),
                Step::Savepoint(name) => events.push(self.query(&format!("SAVEPOINT `{name}`"))),
                Step::RollbackTo(name) => events.push(self.query(&format!("ROLLBACK TO `{name}`"))),
            }
        }
        events.extend(end);
        events
    }

    fn query(&self, sql: &str) -> Event {
        self.statement(sql, false)
    }

    fn statement(&self, sql: &str, is_ddl: bool) -> Event {
        let mut variables = unhex(self.variables);
        if self.is_mysql_8() {
            // The XID of atomic DDL, and the default collation of utf8mb4.
            variables.extend(is_ddl.then_some([17, 0, 0, 0, 0, 0, 0, 0, 0]).into_iter().flatten());
            variables.extend([18, 255, 0]);
        }
        // Its duration, the length of its database's name and its error are all 0.
        let fixed = [&THREAD.to_le_bytes()[..], &[0; 7], &(variables.len() as u16).to_le_bytes()].concat();
        Event::new(QUERY, if is_ddl { 0 } else { NO_DATABASE }, &[&fixed, &variables, &[0], sql.as_bytes()])
    }

    fn write(&self, write: &Write, compresses: bool) -> Vec<Event> {
        let table_id = &u64::from(write.database).to_le_bytes()[..6];
        let names = [1, write.database as u8, 0, 1, b't', 0];
        // An INT and a VARBINARY(2000), neither nullable. MySQL 8 adds their signs and character sets.
        let columns = [2, 3, 15, 2, 0xd0, 0x07, 0];
        let more: &[u8] = if self.is_mysql_8() { &[1, 1, 0, 2, 1, 63] } else { &[] };
        let mut events =
            Vec::from_iter(self.is_mariadb().then(|| Event::new(ANNOTATION, 0, &[write.sql().as_bytes()])));
        events.push(Event::new(TABLE_MAP, 0, &[table_id, &[1, 0], &names, &columns, more]));

        let values = write.values();
        let op = [Op::Insert, Op::Update, Op::Delete].iter().position(|op| *op == write.op).unwrap() as u8;
        for id in write.ids.clone() {
            let nulls = [if self.is_mysql_8() { 0 } else { 0xfc }];
            let image = |value: &String| {
                [&nulls[..], &id.to_le_bytes(), &(value.len() as u16).to_le_bytes(), value.as_bytes()]
                    .concat()
            };
            let images = Vec::from_iter(values.iter().flat_map(image));
            let ends_statement = u8::from(id + 1 == write.ids.end);
            let logs_cascades = if self.is_mysql_8() && self.number >= (9, 6, 0) { 0x10 } else { 0 };
            let head = [table_id, &[ends_statement | logs_cascades, 0]].concat();
            let present = vec![if self.is_mariadb() { 0b11 } else { 0xff }; values.len()];
            events.push(match (self.is_mariadb(), compresses) {
                (false, _) => Event::new(ROWS_V2 + op, 0, &[&head, &[2, 0, 2], &present, &images]),
                (true, false) => Event::new(ROWS_V1 + op, 0, &[&head, &[2], &present, &images]),
                (true, true) => {
                    Event::new(DEFLATED_ROWS + op, 0, &[&head, &[2], &present, &deflate(&images)])
                }
            });
        }
        events
    }

    fn mariadb_gtid(&self, transaction: &Transaction) -> Event {
        let Gtid { domain, number, .. } = transaction.gtid.expect("MariaDB gives every transaction one");
        let undoes = |steps: &[Step]| steps.iter().any(|step| matches!(step, Step::RollbackTo(_)));
        let (flags, xid) = match &transaction.body {
            Body::NonTransactional(_) => (0x08, None),
            Body::Plain(steps) | Body::XaOnePhase(_, steps) => {
                (if undoes(steps) { 0x08 } else { 0x0c }, None)
            }
            Body::XaPrepare(xid, _) => (0x4c, Some(*xid)),
            Body::XaCommit(xid) | Body::XaRollback(xid) => (0x8d, Some(*xid)),
            Body::Truncate => (0x29, None),
        };
        let mut body = [&number.to_le_bytes()[..], &domain.to_le_bytes(), &[flags]].concat();
        body.extend(xid.into_iter().flat_map(|xid| [1, 0, 0, 0, 1, 0, xid]));
        // More flags say which of a count of engines and a thread follow.
        let engines = matches!(transaction.body, Body::XaPrepare(..)).then_some(0xff);
        let thread = self.is_mariadb_11().then_some(THREAD.to_le_bytes());
        let more_flags = engines.map_or(0, |_| 0x01) | thread.map_or(0, |_| 0x10);
        body.extend((more_flags != 0).then_some(more_flags));
        body.extend(engines.into_iter().chain(thread.into_iter().flatten()));
        body.resize(body.len().max(19), 0);
        Event::new(MARIADB_GTID, NO_DATABASE, &[&body])
    }

    fn mysql_gtid(&self, transaction: &Transaction, unix_micros: u64, rest_bytes: u64) -> Event {
        let (kind, server_id, number) = match transaction.gtid {
            Some(gtid) => (GTID, gtid.server_id, gtid.number),
            None => (ANONYMOUS_GTID, 0, 0),
        };
        let is_statement =
            matches!(transaction.body, Body::XaCommit(_) | Body::XaRollback(_) | Body::Truncate);
        let logical_clock = [&[2][..], &[0; 16]].concat();
        let parts =
            [&[is_statement.into()][..], &[server_id as u8; 16], &number.to_le_bytes(), &logical_clock];
        let mut event = Event::new(kind, 0, &parts);
        if self.is_mysql_8() {
            event.body.extend(&unix_micros.to_le_bytes()[..7]);
            // The transaction's size counts its own bytes.
            let others = (event.size_bytes() + 4 + rest_bytes) as usize;
            let own = (1..=4).find(|own| packed(others + own).len() == *own).unwrap();
            event.body.extend(packed(others + own));
            let [major, minor, patch] = <[u16; 3]>::from(self.number).map(u32::from);
            event.body.extend((major * 10_000 + minor * 100 + patch).to_le_bytes());
        }
        event
    }
}

/// MariaDB's form: the size of the length, the length, and zlib.
fn deflate(bytes: &[u8]) -> Vec<u8> {
    let length = Vec::from_iter(bytes.len().to_be_bytes().into_iter().skip_while(|byte| *byte == 0));
    let head = [&[0x80 | length.len() as u8], &length[..]].concat();
    let mut encoder = flate2::write::ZlibEncoder::new(head, flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// MySQL's form: the method, the two sizes, and zstd.
fn payload(events: &[Event], &Transaction { server_id, unix_seconds, .. }: &Transaction) -> Event {
    let inner = Vec::from_iter(
        events.iter().flat_map(|event| event.bytes(Stamp { server_id, unix_seconds }, 0, false)),
    );
    let compressed = zstd::bulk::compress(&inner, 3).unwrap();
    let field = |number: u8, value| [&[number, packed(value).len() as u8], &packed(value)[..]].concat();
    Event::new(
        PAYLOAD,
        0,
        &[&field(2, 0), &field(3, inner.len()), &field(1, compressed.len()), &[0], &compressed],
    )
}
