//! Writes binlog events as each server does. It shares no code and no constant with the reader.

use std::collections::BTreeMap;
use std::io::Write as _;

use plimsoll_engine::Op;

use super::ddl::Ddl;
use super::dialect::Dialect;
use super::node::Settings;
use super::transaction::{Body, CAPTURED, Flaw, Form, Gtid, Step, Transaction, Write, tag};

pub(super) const QUERY: u8 = 2;
pub(super) const STOP: u8 = 3;
pub(super) const ROTATE: u8 = 4;
const INTVAR: u8 = 5;
pub(super) const DESCRIPTION: u8 = 15;
pub(super) const XID: u8 = 16;
const BEGIN_LOAD: u8 = 17;
const EXECUTE_LOAD: u8 = 18;
pub(super) const TABLE_MAP: u8 = 19;
pub(super) const ROWS_V1: u8 = 23;
const INCIDENT: u8 = 26;
pub(super) const HEARTBEAT: u8 = 27;
const ROWS_QUERY: u8 = 29;
pub(super) const ROWS_V2: u8 = 30;
pub(super) const GTID: u8 = 33;
pub(super) const ANONYMOUS_GTID: u8 = 34;
const PREVIOUS_GTIDS: u8 = 35;
const XA_PREPARE: u8 = 38;
pub(super) const PAYLOAD: u8 = 40;
pub(super) const TAGGED_GTID: u8 = 42;
/// Neither MySQL nor MariaDB has it.
const FOREIGN: u8 = 100;
pub(super) const ANNOTATION: u8 = 160;
const CHECKPOINT: u8 = 161;
const MARIADB_GTID: u8 = 162;
const GTID_LIST: u8 = 163;
const DEFLATED_QUERY: u8 = 165;
pub(super) const DEFLATED_ROWS: u8 = 166;

const NO_DATABASE: u16 = 0x08;
pub(super) const ARTIFICIAL: u16 = 0x20;
const IGNORABLE: u16 = 0x80;
pub(super) const HEADER_BYTES: usize = 19;
const THREAD: u32 = 7;

/// The flags of a row event.
const ENDS_STATEMENT: u8 = 0x01;
const NO_CHECKS: u8 = 0x02;
const LOGS_CASCADES: u8 = 0x10;
/// That of a table map whose statement uses a parent table.
const HAS_PARENT: u8 = 0x02;
/// In both of MariaDB's sets of extra flags.
const STARTS_ALTER: u8 = 0x02;

/// An event that has no position yet.
#[derive(Clone, Debug)]
pub(super) struct Event {
    pub(super) kind: u8,
    pub(super) flags: u16,
    pub(super) body: Vec<u8>,
    /// Whether its header will say where it ends.
    pub(super) has_position: bool,
    /// How much more the file holds of it. Only an event that no dump sends may have any.
    padding_bytes: u64,
}

/// The server on which an event was first logged, and when.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stamp {
    pub(super) server_id: u32,
    pub(super) unix_seconds: u32,
}

impl Event {
    pub(super) fn new(kind: u8, flags: u16, parts: &[&[u8]]) -> Self {
        Self { kind, flags, body: parts.concat(), has_position: true, padding_bytes: 0 }
    }

    pub(super) fn size_bytes(&self, has_checksum: bool) -> u64 {
        (HEADER_BYTES + self.body.len() + 4 * usize::from(self.ends_in_checksum(has_checksum))) as u64
            + self.padding_bytes
    }

    fn ends_in_checksum(&self, has_checksum: bool) -> bool {
        has_checksum || self.kind == DESCRIPTION
    }

    pub(super) fn bytes(&self, stamp: Stamp, end: u64, has_checksum: bool) -> Vec<u8> {
        let size_bytes = self.size_bytes(has_checksum) as u32;
        let end = if self.has_position { end as u32 } else { 0 };
        let [time, server, size, end] =
            [stamp.unix_seconds, stamp.server_id, size_bytes, end].map(u32::to_le_bytes);
        let mut bytes =
            [&time[..], &[self.kind], &server, &size, &end, &self.flags.to_le_bytes(), &self.body].concat();
        if self.ends_in_checksum(has_checksum) {
            bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        }
        bytes
    }
}

/// What the header of this event gives as its size.
pub(super) fn size_bytes(event: &[u8]) -> u64 {
    u32::from_le_bytes(*event[9..].first_chunk().unwrap()).into()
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

/// The protocol's integer of one to nine bytes.
pub(super) fn packed(number: usize) -> Vec<u8> {
    let [low, middle, high, ..] = number.to_le_bytes();
    match number {
        ..251 => vec![low],
        251..0x1_0000 => vec![0xfc, low, middle],
        0x1_0000..0x100_0000 => vec![0xfd, low, middle, high],
        _ => [&[0xfe][..], &(number as u64).to_le_bytes()].concat(),
    }
}

/// The integer of MySQL's newer formats, of up to eight bytes. Its lowest bits give its size.
fn varying(number: u64) -> Vec<u8> {
    let size_bytes = (u64::BITS - number.leading_zeros()).div_ceil(7).max(1);
    ((number << size_bytes) | ((1 << (size_bytes - 1)) - 1)).to_le_bytes()[..size_bytes as usize].to_vec()
}

fn counted_tag(domain: u32) -> Vec<u8> {
    [varying(tag(domain).len() as u64), tag(domain).into_bytes()].concat()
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
    pub(super) fn description(&self, started_at: u32, has_checksums: bool) -> Event {
        let mut version = self.version.as_bytes().to_vec();
        version.resize(50, 0);
        let mut sizes = unhex(self.fixed_sizes);
        if self.is_mariadb() {
            sizes.resize(160, 0);
            sizes.extend([4, 19, 4, 0, 13, 8, 8, 8, 10, 10, 10]);
        }
        let crc32 = [has_checksums.into()];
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
        let has_tags = series.keys().any(|(domain, _)| *domain > 0);
        let count = series.len() as u64;
        // The format's number stands at both ends of the count.
        let mut body = if has_tags { 1 << 56 | count << 8 | 1 } else { count }.to_le_bytes().to_vec();
        let mut series = Vec::from_iter(series);
        series.sort_by_key(|&((domain, server_id), _)| (server_id, domain));
        for ((domain, server_id), runs) in series {
            body.extend([server_id as u8; 16]);
            body.extend(has_tags.then(|| counted_tag(domain)).into_iter().flatten());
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
        Settings { compresses, has_checksums, .. }: Settings,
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
        // The transaction's size counts the event that gives it.
        let rest_bytes: u64 = events.iter().map(|event| event.size_bytes(has_checksums)).sum();
        let mut gtid = self.mysql_gtid(transaction, unix_micros, rest_bytes);
        for _ in 0..2 {
            gtid = self.mysql_gtid(transaction, unix_micros, rest_bytes + gtid.size_bytes(has_checksums));
        }
        events.insert(0, gtid);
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
            Body::RolledBack(steps) => ("BEGIN".to_owned(), steps.clone(), vec![self.query("ROLLBACK")]),
            Body::Flawed(Flaw::Incident, _) => return vec![Event::new(INCIDENT, 0, &[&[1, 0, 4], b"lost"])],
            Body::Flawed(flaw, write) => {
                ("BEGIN".to_owned(), Vec::new(), [self.flawed(*flaw, write, compresses), commit].concat())
            }
            Body::XaPrepare(xid, steps) => (xa("START", xid), steps.clone(), prepare(false, xid)),
            Body::XaOnePhase(_, steps) if self.is_mariadb() => (String::new(), steps.clone(), commit),
            Body::XaOnePhase(xid, steps) => (xa("START", xid), steps.clone(), prepare(true, xid)),
            Body::XaCommit(xid) => return vec![self.query(&xa("COMMIT", xid))],
            Body::XaRollback(xid) => return vec![self.query(&xa("ROLLBACK", xid))],
            Body::Ddl(ddl) => return vec![self.ddl(*ddl, compresses)],
        };
        let mut events = Vec::from_iter((!self.is_mariadb()).then(|| self.query(&begin)));
        events.extend(steps.iter().flat_map(|step| self.step(step, compresses)));
        events.extend(end);
        events
    }

    fn step(&self, step: &Step, compresses: bool) -> Vec<Event> {
        // MySQL lists the databases that a statement has reached.
        let reached =
            |database: char| if self.is_mariadb() { Vec::new() } else { vec![12, 1, database as u8, 0] };
        let file_id = [1, 0, 0, 0];
        match *step {
            Step::Write(ref write) => self.write(write, compresses),
            Step::Statement(database) => {
                let sql = format!("INSERT INTO {database}.t (v) VALUES ('a')");
                let insert_id = Event::new(INTVAR, 0, &[&[2], &[1; 8]]);
                vec![insert_id, self.statement(&sql, 0, &reached(database), compresses)]
            }
            Step::Load(database) => {
                let sql = format!("LOAD DATA INFILE '' INTO TABLE {database}.t");
                let mut load =
                    Event { kind: EXECUTE_LOAD, ..self.statement(&sql, 0, &reached(database), false) };
                // Its fixed part goes on with the file, where the text names that, and what to do with duplicates.
                load.body.splice(13..13, [&file_id[..], &[9, 0, 0, 0, 24, 0, 0, 0, 0]].concat());
                vec![Event::new(BEGIN_LOAD, 0, &[&file_id, b"1\ta\n"]), load]
            }
            Step::Cascade { ref ids, cascade, statement } => {
                // A statement of several tables has a map for each way to the table.
                let mut events = vec![self.table_map(CAPTURED, HAS_PARENT, 2000); 1 + ids.start as usize % 2];
                for (op, new, flags) in [(cascade, "b", NO_CHECKS), (statement, "c", 0)] {
                    let write = Write::new(CAPTURED, op, ids.clone(), 1);
                    let values = ["a", new].map(str::to_owned);
                    for id in ids.clone() {
                        let flags = if flags == 0 && id + 1 == ids.end { ENDS_STATEMENT } else { flags };
                        events.push(self.row(&write, id, &values[..write.values().len()], flags, compresses));
                    }
                }
                events
            }
            Step::Ignorable => vec![Event::new(FOREIGN, IGNORABLE, &[b"any"])],
            Step::Savepoint(name) => vec![self.query(&format!("SAVEPOINT `{name}`"))],
            Step::RollbackTo(name) => vec![self.query(&format!("ROLLBACK TO `{name}`"))],
        }
    }

    fn flawed(&self, flaw: Flaw, write: &Write, compresses: bool) -> Vec<Event> {
        let row =
            |write: &Write| self.row(write, write.ids.start, &write.values(), ENDS_STATEMENT, compresses);
        match flaw {
            Flaw::Incident => unreachable!("it stands alone"),
            Flaw::UnknownEvent => vec![Event::new(FOREIGN, 0, &[b"any"])],
            Flaw::NoTableMap => vec![row(&Write { database: 'z', ..write.clone() })],
            Flaw::OtherColumns => vec![self.table_map(CAPTURED, 0, 3000), row(write)],
            Flaw::RivalSavepoints => {
                let write = Step::Write(write.clone());
                let steps = [Step::Savepoint("é"), write, Step::Savepoint("ß"), Step::RollbackTo("e")];
                steps.iter().flat_map(|step| self.step(step, compresses)).collect()
            }
        }
    }

    fn query(&self, sql: &str) -> Event {
        self.statement(sql, NO_DATABASE, &[], false)
    }

    fn ddl(&self, ddl: Ddl, compresses: bool) -> Event {
        let variables: &[u8] = match ddl {
            Ddl::StartAlter(_) => &[130, STARTS_ALTER],
            // The XID of atomic DDL.
            _ if self.is_mysql_8() => &[17, 0, 0, 0, 0, 0, 0, 0, 0],
            _ => &[],
        };
        self.statement(&ddl.sql(), 0, variables, compresses)
    }

    fn statement(&self, sql: &str, flags: u16, own_variables: &[u8], compresses: bool) -> Event {
        // The default collation of utf8mb4.
        let collation: &[u8] = if self.is_mysql_8() { &[18, 255, 0] } else { &[] };
        let variables = [&unhex(self.variables), own_variables, collation].concat();
        // Its duration, the length of its database's name and its error are all 0.
        let fixed = [&THREAD.to_le_bytes()[..], &[0; 7], &(variables.len() as u16).to_le_bytes()].concat();
        let (kind, text) = match compresses && self.is_mariadb() {
            true => (DEFLATED_QUERY, deflate(sql.as_bytes())),
            false => (QUERY, sql.into()),
        };
        Event::new(kind, flags, &[&fixed, &variables, &[0], &text])
    }

    fn write(&self, write: &Write, compresses: bool) -> Vec<Event> {
        let mut events = Vec::new();
        if self.is_mariadb() {
            let annotation = Event::new(ANNOTATION, 0, &[write.sql().as_bytes()]);
            events.push(Event { padding_bytes: write.comment_bytes as u64, ..annotation });
        } else if write.comment_bytes > 0 {
            let sql = format!("{} #{}", write.sql(), "-".repeat(write.comment_bytes));
            events.push(Event::new(ROWS_QUERY, IGNORABLE, &[&[sql.len() as u8], sql.as_bytes()]));
        }
        events.push(self.table_map(write.database, 0, 2000));
        for id in write.ids.clone() {
            let flags = if id + 1 == write.ids.end { ENDS_STATEMENT } else { 0 };
            events.push(self.row(write, id, &write.values(), flags, compresses));
        }
        events
    }

    fn table_map(&self, database: char, flags: u8, length: u16) -> Event {
        let names = [1, database as u8, 0, 1, b't', 0];
        // An INT and a VARBINARY, neither nullable. MySQL 8 adds their signs and character sets.
        let columns = [&[2, 3, 15, 2][..], &length.to_le_bytes(), &[0]].concat();
        let more: &[u8] = if self.is_mysql_8() { &[1, 1, 0, 2, 1, 63] } else { &[] };
        Event::new(TABLE_MAP, 0, &[&table_id(database), &[1 | flags, 0], &names, &columns, more])
    }

    /// The event for one of the write's rows, with the text in each image.
    fn row(&self, write: &Write, id: i32, values: &[String], flags: u8, compresses: bool) -> Event {
        let mut present = Vec::new();
        let mut images = Vec::new();
        for (index, value) in values.iter().enumerate() {
            // A minimal image has the key before, and what has changed after.
            let columns = if write.is_partial() { 1 << index } else { 0b11 };
            present.push(if self.is_mariadb() { columns } else { 0xfc | columns });
            images.push(if self.is_mysql_8() { 0 } else { 0xfc });
            if columns & 1 != 0 {
                images.extend(id.to_le_bytes());
            }
            if columns & 2 != 0 {
                images.extend([&(value.len() as u16).to_le_bytes(), value.as_bytes()].concat());
            }
        }
        let logs_cascades = self.logs_cascades() && write.form != Form::WithoutCascades;
        let flags = flags | if logs_cascades { LOGS_CASCADES } else { 0 };
        let head = [&table_id(write.database)[..], &[flags, 0]].concat();
        let op = [Op::Insert, Op::Update, Op::Delete].iter().position(|op| *op == write.op).unwrap() as u8;
        match (self.is_mariadb(), compresses) {
            (false, _) => Event::new(ROWS_V2 + op, 0, &[&head, &[2, 0, 2], &present, &images]),
            (true, false) => Event::new(ROWS_V1 + op, 0, &[&head, &[2], &present, &images]),
            (true, true) => Event::new(DEFLATED_ROWS + op, 0, &[&head, &[2], &present, &deflate(&images)]),
        }
    }

    fn mariadb_gtid(&self, transaction: &Transaction) -> Event {
        let Gtid { domain, number, .. } = transaction.gtid.expect("MariaDB gives every transaction one");
        let undoes = |steps: &[Step]| steps.iter().any(|step| matches!(step, Step::RollbackTo(_)));
        let (flags, xid) = match &transaction.body {
            Body::NonTransactional(_) | Body::RolledBack(_) | Body::Flawed(..) => (0x08, None),
            Body::Plain(steps) | Body::XaOnePhase(_, steps) => {
                (if undoes(steps) { 0x08 } else { 0x0c }, None)
            }
            Body::XaPrepare(xid, _) => (0x4c, Some(*xid)),
            Body::XaCommit(xid) | Body::XaRollback(xid) => (0x8d, Some(*xid)),
            Body::Ddl(_) => (0x29, None),
        };
        let mut body = [&number.to_le_bytes()[..], &domain.to_le_bytes(), &[flags]].concat();
        body.extend(xid.into_iter().flat_map(|xid| [1, 0, 0, 0, 1, 0, xid]));
        // More flags say which of a count of engines and a thread follow.
        let engines = matches!(transaction.body, Body::XaPrepare(..)).then_some(0xff);
        let thread = self.is_mariadb_11().then_some(THREAD.to_le_bytes());
        let alter = if matches!(transaction.body, Body::Ddl(Ddl::StartAlter(_))) { STARTS_ALTER } else { 0 };
        let more_flags = engines.map_or(0, |_| 0x01) | alter | thread.map_or(0, |_| 0x10);
        body.extend((more_flags != 0).then_some(more_flags));
        body.extend(engines.into_iter().chain(thread.into_iter().flatten()));
        body.resize(body.len().max(19), 0);
        Event::new(MARIADB_GTID, NO_DATABASE, &[&body])
    }

    fn mysql_gtid(&self, transaction: &Transaction, unix_micros: u64, size_bytes: u64) -> Event {
        let is_statement = matches!(transaction.body, Body::XaCommit(_) | Body::XaRollback(_) | Body::Ddl(_));
        let [major, minor, patch] = <[u16; 3]>::from(self.number).map(u32::from);
        let version = major * 10_000 + minor * 100 + patch;
        let (kind, server_id, number) = match transaction.gtid {
            Some(Gtid { domain: 0, server_id, number }) => (GTID, server_id, number),
            None => (ANONYMOUS_GTID, 0, 0),
            Some(Gtid { domain, server_id, number }) => {
                // Each field follows its number. A signed one is doubled, and 4 and 5 are the logical clock.
                let fields = [
                    (0, varying(is_statement.into())),
                    (1, varying(server_id.into()).repeat(16)),
                    (2, varying(2 * number)),
                    (3, counted_tag(domain)),
                    (4, varying(0)),
                    (5, varying(0)),
                    (6, varying(unix_micros)),
                    (8, varying(size_bytes)),
                    (9, varying(version.into())),
                ];
                let fields = fields.map(|(field, value)| [varying(field), value].concat()).concat();
                // The format's version, the size, and the last field that a reader must know.
                let head = [1, 3 + fields.len() as u64, 0].map(varying).concat();
                return Event::new(TAGGED_GTID, 0, &[&head, &fields]);
            }
        };
        let logical_clock = [&[2][..], &[0; 16]].concat();
        let parts =
            [&[is_statement.into()][..], &[server_id as u8; 16], &number.to_le_bytes(), &logical_clock];
        let mut event = Event::new(kind, 0, &parts);
        if self.is_mysql_8() {
            event.body.extend(&unix_micros.to_le_bytes()[..7]);
            event.body.extend(packed(size_bytes as usize));
            event.body.extend(version.to_le_bytes());
        }
        event
    }
}

fn table_id(database: char) -> [u8; 6] {
    [database as u8, 0, 0, 0, 0, 0]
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
    let stamp = Stamp { server_id, unix_seconds };
    let inner = Vec::from_iter(events.iter().map(|event| event.bytes(stamp, 0, false))).concat();
    let compressed =
        if inner.len() < 1 << 20 { zstd::bulk::compress(&inner, 3).unwrap() } else { stored(&inner) };
    let field = |number: u8, value| [&[number, packed(value).len() as u8], &packed(value)[..]].concat();
    Event::new(
        PAYLOAD,
        0,
        &[&field(2, 0), &field(3, inner.len()), &field(1, compressed.len()), &[0], &compressed],
    )
}

/// The frame that zstd makes of bytes which it cannot shrink.
fn stored(bytes: &[u8]) -> Vec<u8> {
    const BLOCK_BYTES: usize = 128 << 10;
    let mut frame = vec![0x28, 0xb5, 0x2f, 0xfd, 0, 0x58];
    for (index, block) in bytes.chunks(BLOCK_BYTES).enumerate() {
        let is_last = index + 1 == bytes.len().div_ceil(BLOCK_BYTES);
        frame.extend(&(block.len() << 3 | usize::from(is_last)).to_le_bytes()[..3]);
        frame.extend(block);
    }
    frame
}
