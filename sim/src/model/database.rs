//! The tables and every transaction on them. A transaction is *logged* at one time and *visible* at a later one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use plimsoll_columns::lineage::TableOperation;
use plimsoll_engine::source::{Ddl, Effect};
use plimsoll_engine::{Position, Table, TableName};

use super::binlog::Binlog;
use super::cells::{self, Record};
use super::table::{Edit, Lock, TableData};
use super::{links, secrets};
use crate::plan::{Definition, Setup, Statement};

/// A promoted replica may have logged this many of the last transactions in another order.
const SHUFFLED_ENTRIES: usize = 12;

/// An ALTER TABLE as the binlog holds it.
#[derive(Clone, Debug)]
pub struct Alter {
    /// The schema under which it ran.
    pub(crate) before: Arc<Table>,
    pub(crate) effect: Effect,
}

/// What the binlog shows of one statement.
#[derive(Debug)]
pub(crate) enum Action {
    /// A table's number, its schema then, and its changes.
    Rows(usize, Arc<Table>, Vec<Edit>, Logging),
    Alter(Alter),
    Ddl(Ddl),
    /// Nothing but that the server has crashed, and may have changed any rows.
    Gap,
}

/// How row changes came about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Logging {
    Checked,
    /// With foreign key checks off.
    Unchecked,
    /// By a cascade at this depth, which is not logged.
    Cascade(usize),
    /// They are logged, though a cascade has already made them.
    Repeated,
}

/// A transaction.
#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) actions: Vec<Action>,
    /// Where it moves columns.
    pub(super) lineage: Vec<TableOperation>,
    pub(crate) logged_at: Instant,
    pub(crate) visible_at: SystemTime,
    locks: Vec<(usize, Lock)>,
}

impl Entry {
    pub(crate) fn is_gap(&self) -> bool {
        matches!(self.actions[..], [Action::Gap])
    }

    pub(crate) fn has_cascade(&self) -> bool {
        self.actions.iter().any(|action| matches!(action, Action::Rows(.., Logging::Cascade(_))))
    }

    fn conflicts(&self, other: &Self) -> bool {
        self.locks.iter().any(|&(table, own)| {
            let mut others = other.locks.iter().filter(|(other, _)| *other == table);
            others.any(|&(_, lock)| lock == own || lock == Lock::Table || own == Lock::Table)
        })
    }
}

#[derive(Debug)]
pub(crate) struct Database {
    pub(crate) tables: Vec<TableData>,
    numbers: BTreeMap<TableName, usize>,
    /// Every transaction, also those that a failover lost. The first stands for the rows at the start.
    pub(crate) entries: Vec<Entry>,
    /// The binlog of each server so far. The last is the one that clients reach.
    pub(crate) servers: Vec<Binlog>,
    pub(crate) setup: Setup,
    /// Whether the schemas are the model's own, so that DDL may change their keys.
    pub(super) has_own_schemas: bool,
    pub(super) statements: u32,
    /// The transactions in which a cascade was left undone.
    pub(super) skips: Vec<usize>,
    /// Whether the job may have had no way to see some DDL. It may then refuse a table for a column that it cannot tell from a hidden one.
    pub(crate) may_hide_ddl: bool,
}

impl Database {
    /// With no `schemas`, the tables are the default ones.
    pub(super) fn new(setup: &Setup, schemas: &[Arc<Table>]) -> Self {
        let count = if schemas.is_empty() { setup.tables.len() } else { schemas.len() };
        let tables = setup.tables.iter().cycle().take(count).enumerate().map(|(number, own)| {
            let (base, keys) = match schemas.get(number) {
                Some(schema) => (Arc::clone(schema), own.keys),
                None if setup.links.is_empty() => (
                    cells::shaped(&cells::default_table(number, own.text_key, own.keyless), own.shape),
                    own.keys,
                ),
                None => links::table(setup, number),
            };
            let base = if setup.hides_columns { secrets::added_to(&base) } else { base };
            let mut table = TableData::new(base, keys);
            let keys = (0..keys).filter(|key| key % 4 < own.filled);
            let records: Vec<_> =
                keys.map(|key| Record { key, upper: key % 2 == 1, seat: key, version: 0 }).collect();
            table.replace(0, (!own.absent).then(|| Arc::clone(&table.base)), &records);
            table.locks.clear();
            table
        });
        let tables: Vec<_> = tables.collect();
        Self {
            numbers: tables
                .iter()
                .enumerate()
                .map(|(number, table)| (table.base.name.clone(), number))
                .collect(),
            tables,
            entries: vec![Entry {
                actions: Vec::new(),
                lineage: Vec::new(),
                logged_at: Instant::now(),
                visible_at: SystemTime::UNIX_EPOCH,
                locks: Vec::new(),
            }],
            servers: vec![Binlog::new(1, 10)],
            setup: setup.clone(),
            has_own_schemas: schemas.is_empty(),
            statements: 0,
            skips: Vec::new(),
            may_hide_ddl: false,
        }
    }

    /// Whether the tables were made with foreign keys.
    pub(crate) fn is_linked(&self) -> bool {
        !self.setup.links.is_empty()
    }

    /// Whether the job may come to keep rows: for cascades, or to copy a table with no key.
    #[cfg(madsim)]
    pub(crate) fn may_keep_rows(&self) -> bool {
        self.is_linked() || self.setup.tables.iter().any(|table| table.keyless)
    }

    pub(crate) fn number(&self, name: &TableName) -> Option<usize> {
        self.numbers.get(name).copied()
    }

    /// The table that a plan means by this number.
    pub(crate) fn nth(&self, table: u8) -> usize {
        usize::from(table) % self.tables.len()
    }

    /// The names of the tables whose bits are set.
    pub(crate) fn names(&self, bits: u8) -> Vec<TableName> {
        let chosen = self.tables.iter().zip(0..u8::BITS).filter(|(_, bit)| bits >> bit & 1 == 1);
        chosen.map(|(table, _)| table.base.name.clone()).collect()
    }

    /// The rows of a table that a takeover finds in the sink, in the order of their bytes.
    pub(crate) fn first_rows(&self, number: usize) -> Vec<&[u8]> {
        let table = &self.tables[number];
        let keys =
            (0..table.versions.len()).filter(|_| !self.names(self.setup.excluded).contains(&table.base.name));
        let mut rows: Vec<_> =
            keys.filter_map(|key| Some(&*table.row_by(key, |entry| entry == 0)?.shown)).collect();
        rows.sort_unstable();
        rows
    }

    /// Whether a crash has lost DDL on the table from the binlog.
    pub(crate) fn has_lost_ddl(&self, number: usize) -> bool {
        self.tables[number]
            .schema_versions
            .iter()
            .any(|schema_version| self.entries[schema_version.entry].is_gap())
    }

    pub(crate) fn has_lost_any_ddl(&self) -> bool {
        (0..self.tables.len()).any(|number| self.has_lost_ddl(number))
    }

    /// Whether the column rules may refuse a table.
    pub(crate) fn may_refuse_columns(&self) -> bool {
        self.setup.hides_columns && (self.may_hide_ddl || self.has_lost_any_ddl())
    }

    /// Whether the table has ever had a foreign key.
    pub(crate) fn was_child(&self, number: usize) -> bool {
        self.tables[number]
            .schema_versions
            .iter()
            .flat_map(|schema_version| &schema_version.schema)
            .any(|schema| !schema.foreign_keys.is_empty())
    }

    /// Whether a cascade was left undone in one of the `chosen` transactions.
    pub(crate) fn has_skipped(&self, chosen: impl Fn(usize) -> bool) -> bool {
        self.skips.iter().copied().any(chosen)
    }

    pub(crate) fn server(&self) -> usize {
        self.servers.len() - 1
    }

    pub(crate) fn binlog(&self) -> &Binlog {
        &self.servers[self.server()]
    }

    pub(crate) fn binlog_mut(&mut self) -> &mut Binlog {
        self.servers.last_mut().expect("there is always a server")
    }

    pub(crate) fn end(&self) -> Position {
        self.binlog().last().end
    }

    /// Whether a SELECT sees the transaction.
    pub(crate) fn shows(&self, entry: usize, now: SystemTime) -> bool {
        self.entries[entry].visible_at <= now && self.binlog().last().executed.contains(entry)
    }

    pub(super) fn write(&mut self, statements: &[(u8, Statement)], visible_at: SystemTime) {
        let actions =
            statements.iter().flat_map(|&(table, statement)| self.execute(self.nth(table), statement));
        let actions = actions.collect();
        self.commit(actions, visible_at);
    }

    /// Runs statements whose events are lost.
    pub(super) fn write_unlogged(
        &mut self,
        statements: &[(u8, Statement)],
        ddl: Option<(u8, Definition)>,
        visible_at: SystemTime,
    ) {
        statements.iter().for_each(|&(table, statement)| drop(self.execute(self.nth(table), statement)));
        ddl.into_iter().for_each(|(table, change)| drop(self.actions(self.nth(table), change)));
        self.lock_all();
        self.commit(vec![Action::Gap], visible_at);
    }

    /// Logs the open transaction. Locks make it visible after those that it conflicts with.
    pub(super) fn commit(&mut self, actions: Vec<Action>, visible_at: SystemTime) {
        let tables = self.tables.iter_mut().enumerate();
        let locks = tables.flat_map(|(number, table)| table.locks.drain(..).map(move |lock| (number, lock)));
        let mut entry = Entry {
            actions,
            lineage: Vec::new(),
            logged_at: Instant::now(),
            visible_at,
            locks: locks.collect(),
        };
        for earlier in &self.entries {
            if earlier.visible_at > entry.visible_at && (!self.setup.unordered || earlier.conflicts(&entry)) {
                entry.visible_at = earlier.visible_at;
            }
        }
        let number = self.entries.len();
        self.entries.push(entry);
        self.binlog_mut().append(number);
    }

    pub(super) fn reveal(&mut self, now: SystemTime) {
        self.entries.iter_mut().for_each(|entry| entry.visible_at = entry.visible_at.min(now));
    }

    /// Promotes a replica that lacks the last `lost` transactions. `shuffle` decides its positions and its order.
    pub(super) fn fail_over(&mut self, shuffle: u8, lost: u8) {
        let mut order: Vec<_> = self.binlog().entries().collect();
        order.truncate(order.len().saturating_sub(lost.into()));
        let mut dice = u32::from(shuffle);
        let recent = order.len().saturating_sub(SHUFFLED_ENTRIES) + 1..order.len();
        for rank in recent.rev().cycle().take(3 * SHUFFLED_ENTRIES) {
            dice = dice.wrapping_mul(1_103_515_245).wrapping_add(12_345);
            if dice >> 16 & 3 > 0 && !self.entries[order[rank - 1]].conflicts(&self.entries[order[rank]]) {
                order.swap(rank - 1, rank);
            }
        }
        let mut binlog = Binlog::new(1 + u32::from(shuffle % 2) * 20, 7 + u64::from(shuffle % 7));
        for (rank, entry) in order.into_iter().enumerate() {
            if rank % 40 == usize::from(shuffle % 40) {
                binlog.rotate();
            }
            binlog.append(entry);
        }
        self.tables.iter_mut().for_each(|table| table.rewind(|entry| binlog.last().executed.contains(entry)));
        self.servers.push(binlog);
    }
}
