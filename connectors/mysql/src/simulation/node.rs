//! One simulated server: its binlog files, and what has become of each transaction.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use plimsoll_engine::Position;

use super::dialect::Dialect;
use super::encode::{self, Event, Stamp};
use super::transaction::{Body, Effect, Gtid, Transaction, effects, unlogged_write};

pub(super) const FIRST_OFFSET: u64 = 4;

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) dialect: &'static Dialect,
    pub(super) server_id: u32,
    pub(super) has_gtids: bool,
    pub(super) orders_commits: bool,
    /// Whether a crash leaves every transaction in the binlog.
    pub(super) is_synced: bool,
    pub(super) compresses: bool,
    /// It applies from the next file on.
    pub(super) has_checksums: bool,
}

/// A binlog file. A dump holds it open, also once it has been deleted.
#[derive(Debug)]
pub(super) struct File {
    pub(super) number: u32,
    pub(super) created_at: u32,
    pub(super) has_checksums: bool,
    contents: Mutex<Contents>,
}

#[derive(Debug)]
pub(super) struct Contents {
    /// By where they begin. The last may be cut short.
    pub(super) events: BTreeMap<u64, Vec<u8>>,
    pub(super) size_bytes: u64,
}

impl File {
    pub(super) fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap()
    }

    pub(super) fn truncate(&self, size_bytes: u64) {
        let mut contents = self.contents();
        contents.events.retain(|start, _| *start < size_bytes);
        contents.size_bytes = size_bytes;
    }
}

/// A transaction on one server.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) transaction: Arc<Transaction>,
    /// For one that is not in the binlog, both are where the binlog goes on without it.
    pub(super) start: Position,
    pub(super) end: Position,
    pub(super) unix_micros: u64,
    pub(super) state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// It is in the binlog, and no SELECT sees it yet.
    Logged,
    /// The same, for an `XA COMMIT` that MariaDB's snapshot position has passed.
    Ordered,
    Visible,
    /// The tables have it, and a reset or a crash has taken it from the binlog.
    Unlogged,
    /// A crash has taken it from both.
    Undone,
}

impl Entry {
    pub(super) fn is_in_binlog(&self) -> bool {
        !matches!(self.state, State::Unlogged | State::Undone)
    }

    pub(super) fn is_unfinished(&self) -> bool {
        matches!(self.state, State::Logged | State::Ordered)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub(super) index: usize,
    pub(super) settings: Settings,
    /// Those that are retained, oldest first.
    pub(super) files: Vec<Arc<File>>,
    /// Every transaction that it has ever had, in order.
    pub(super) entries: Vec<Entry>,
    /// The XA transaction that MySQL 5.7 shows, though its commit is not logged yet.
    pub(super) shown_early: Option<u8>,
    /// Whether the last transaction was logged with checksums.
    had_checksums: bool,
    pub(super) is_up: bool,
    /// A connection lasts no longer than the start in which it was made.
    pub(super) starts: u32,
}

impl Node {
    pub(super) fn new(index: usize, settings: Settings, unix_seconds: u32) -> Self {
        let mut node = Self {
            index,
            settings,
            files: Vec::new(),
            entries: Vec::new(),
            shown_early: None,
            had_checksums: settings.has_checksums,
            is_up: false,
            starts: 0,
        };
        node.start(unix_seconds);
        node
    }

    /// What tells it from any other node.
    pub(super) fn instance(&self) -> String {
        format!("node{} 3306 {}", self.index, self.settings.server_id)
    }

    pub(super) fn live_file(&self) -> &Arc<File> {
        self.files.last().expect("a server has a file")
    }

    pub(super) fn end(&self) -> Position {
        Position::new(self.live_file().number, self.live_file().contents().size_bytes)
    }

    /// Those of the transactions in its binlog, purged or not, that `counts`.
    pub(super) fn gtids(&self, counts: impl Fn(&Entry) -> bool) -> impl Iterator<Item = Gtid> {
        let entries = self.entries.iter().filter(move |entry| entry.is_in_binlog() && counts(entry));
        entries.filter_map(|entry| entry.transaction.gtid)
    }

    /// The XA transactions that are prepared once those entries have ended for which `has_ended` holds.
    pub(super) fn prepared(&self, has_ended: impl Fn(&Entry) -> bool) -> BTreeMap<u8, &Entry> {
        let mut prepared = BTreeMap::new();
        for entry in self.entries.iter().filter(|entry| entry.state != State::Undone) {
            match entry.transaction.body {
                Body::XaPrepare(xid, _) => prepared.insert(xid, entry),
                Body::XaCommit(xid) | Body::XaRollback(xid) if has_ended(entry) => prepared.remove(&xid),
                _ => None,
            };
        }
        prepared
    }

    /// Makes a transaction of its own, which is yet to be logged.
    pub(super) fn run(&self, id: usize, body: Body, domain: u32, unix_seconds: u32) -> Arc<Transaction> {
        let Settings { dialect, server_id, has_gtids, .. } = self.settings;
        let domain = if dialect.is_mysql_5() { 0 } else { domain };
        let is_of_series =
            |gtid: &Gtid| gtid.domain == domain && (dialect.is_mariadb() || gtid.server_id == server_id);
        let last = self.gtids(|_| true).filter(is_of_series).map(|gtid| gtid.number).max();
        let gtid = has_gtids.then(|| Gtid { domain, server_id, number: last.unwrap_or(0) + 1 });
        let effects = match &body {
            Body::Plain(steps) | Body::XaOnePhase(_, steps) => effects(steps, dialect),
            Body::XaCommit(xid) => match &self.prepared(|_| true)[xid].transaction.body {
                Body::XaPrepare(_, steps) => effects(steps, dialect),
                other => unreachable!("{other:?}"),
            },
            Body::RolledBack(steps) => Vec::from_iter(unlogged_write(steps, dialect)),
            Body::Ddl(ddl) => Vec::from_iter(ddl.effect()),
            Body::Flawed(..) => vec![Effect::Unknown],
            Body::NonTransactional(_) | Body::XaPrepare(..) | Body::XaRollback(_) => Vec::new(),
        };
        Arc::new(Transaction { id, gtid, node: self.index, server_id, unix_seconds, body, effects })
    }

    pub(super) fn log(&mut self, transaction: Arc<Transaction>, unix_micros: u64) {
        let start = self.end();
        let stamp = Stamp { server_id: transaction.server_id, unix_seconds: transaction.unix_seconds };
        // MariaDB 11 writes the first transaction after a change of that setting anew, and so gives all its positions.
        let is_rewritten = self.had_checksums != self.settings.has_checksums;
        self.had_checksums = self.settings.has_checksums;
        for mut event in self.settings.dialect.transaction(&transaction, unix_micros, self.settings) {
            event.has_position |= is_rewritten;
            self.append(&event, stamp);
        }
        self.entries.push(Entry { transaction, start, end: self.end(), unix_micros, state: State::Logged });
    }

    /// Takes the entry with this id one step towards being visible, and with it those that must come first.
    pub(super) fn finish(&mut self, id: usize) {
        let Some(last) = self.entries.iter().position(|entry| entry.transaction.id == id) else { return };
        if self.entries[last].state == State::Ordered {
            self.entries[last].state = State::Visible;
        }
        let first = if self.settings.orders_commits { 0 } else { last };
        for entry in self.entries[first..=last].iter_mut().filter(|entry| entry.state == State::Logged) {
            let is_late =
                self.settings.dialect.is_mariadb() && matches!(entry.transaction.body, Body::XaCommit(_));
            entry.state = if is_late { State::Ordered } else { State::Visible };
        }
    }

    pub(super) fn finish_all(&mut self) {
        self.entries
            .iter_mut()
            .filter(|entry| entry.is_unfinished())
            .for_each(|entry| entry.state = State::Visible);
    }

    pub(super) fn rotate(&mut self, unix_seconds: u32) {
        let number = self.live_file().number + 1;
        self.append(&encode::rotate(number, FIRST_OFFSET, 0), self.stamp(unix_seconds));
        self.begin_file(number, unix_seconds, false);
    }

    /// Deletes the files before this one, up to the first that a dump is reading.
    pub(super) fn purge_before(&mut self, number: u32) {
        while self.files[0].number < number && Arc::strong_count(&self.files[0]) == 1 {
            self.files.remove(0);
        }
    }

    pub(super) fn reset(&mut self, unix_seconds: u32) {
        self.files.clear();
        for entry in &mut self.entries {
            entry.start = Position::default();
            entry.end = Position::default();
            entry.state = if entry.state == State::Undone { State::Undone } else { State::Unlogged };
        }
        self.begin_file(1, unix_seconds, true);
    }

    pub(super) fn shut_down(&mut self, unix_seconds: u32) {
        self.append(&Event::new(encode::STOP, 0, &[]), self.stamp(unix_seconds));
        self.kill();
    }

    pub(super) fn kill(&mut self) {
        self.finish_all();
        self.shown_early = None;
        self.is_up = false;
    }

    /// Cuts the last file short, as a crash does. The transactions that are not whole get the state `lost`.
    pub(super) fn lose_tail(&mut self, size_bytes: u64, lost: State) {
        let file = self.live_file().number;
        self.live_file().truncate(size_bytes);
        for entry in self.entries.iter_mut().filter(|entry| entry.end > Position::new(file, size_bytes)) {
            entry.start = Position::new(file + 1, 0);
            entry.end = entry.start;
            entry.state = lost;
        }
    }

    pub(super) fn start(&mut self, unix_seconds: u32) {
        self.begin_file(self.files.last().map_or(1, |file| file.number + 1), unix_seconds, true);
        self.is_up = true;
        self.starts += 1;
    }

    pub(super) fn stamp(&self, unix_seconds: u32) -> Stamp {
        Stamp { server_id: self.settings.server_id, unix_seconds }
    }

    fn begin_file(&mut self, number: u32, created_at: u32, is_start: bool) {
        let contents = Mutex::new(Contents { events: BTreeMap::new(), size_bytes: FIRST_OFFSET });
        let Settings { dialect, has_checksums, .. } = self.settings;
        self.files.push(Arc::new(File { number, created_at, has_checksums, contents }));
        let mut head = vec![
            dialect.description(if is_start { created_at } else { 0 }, has_checksums),
            dialect.gtids_before(self.gtids(|_| true)),
        ];
        if dialect.is_mariadb() {
            head.extend((!is_start).then(|| encode::checkpoint(number - 1)));
            head.push(encode::checkpoint(number));
        }
        head.iter().for_each(|event| self.append(event, self.stamp(created_at)));
    }

    fn append(&self, event: &Event, stamp: Stamp) {
        let file = self.live_file();
        let mut contents = file.contents();
        let start = contents.size_bytes;
        let end = start + event.size_bytes(file.has_checksums);
        contents.size_bytes = end;
        contents.events.insert(start, event.bytes(stamp, end, file.has_checksums));
    }
}
