//! The person who runs the job: keeps its config, judges why it stopped, and does what its message says.

use std::num::NonZeroU64;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use plimsoll_engine::run::{Options, TableFilter};
use plimsoll_engine::source::Effect;
use plimsoll_engine::{Error, OnSchemaChange, Repair, Result, TableName};

use super::process::Process;
use super::{Contained, World, disk};
use crate::model::{Action, Pace, Replica, Settings, is_refused};
use crate::oracle::{Asked, Intent};
use crate::plan::{Definition, Harm, Setup};
use crate::witness::Situation;
use crate::{Subject, lock};

#[derive(Default)]
pub(super) struct Config {
    excluded: u8,
    /// A bit for each table that is to be dropped if it is left out.
    dropped: u8,
    pub(super) takeover: bool,
    /// The resync to start each process with until one has committed it, and the first process that was.
    resync: Option<(Asked, usize)>,
    /// A resync that only this one process is started with.
    resync_once: Option<(Asked, usize)>,
    /// A table to park, with the first and the last process to ask.
    park: Option<(usize, RangeInclusive<usize>)>,
    ever_parked: Vec<usize>,
    /// The same for a repair.
    repair: Option<(Asked, usize)>,
    /// Whether that is from the binlog's end.
    skips_gaps: bool,
    /// What it is to find in the sink.
    harms: Vec<(u8, Harm)>,
    /// Whether the store has ever known of a committed batch.
    has_history: bool,
    /// Whether files that a checkpoint may need have been purged.
    pub(super) harshly_purged: bool,
}

impl Config {
    pub(super) fn new(setup: &Setup) -> Self {
        Self { excluded: setup.excluded, takeover: setup.takeover, ..Self::default() }
    }
}

impl<T: Contained, U: Subject> World<T, U> {
    pub(super) fn excluded(&self) -> Vec<TableName> {
        let bits = lock(&self.config).excluded;
        self.server.replica.database().names(bits)
    }

    /// What the next process is started with.
    pub(super) fn arguments(&self) -> (Settings, Options, Intent) {
        let next = lock(&self.processes).started + 1;
        lock(&self.config).has_history |= self
            .store
            .read_durable(|stored| stored.entries.get("confirmed").is_some_and(|number| **number != *b"0"));
        let excluded = self.excluded();
        let config = lock(&self.config);
        let park = config.park.as_ref().filter(|(_, asked)| asked.contains(&next)).map(|(table, _)| *table);
        let parked = park.map(|table| self.server.replica.database().tables[table].name.clone());
        let once = config.resync_once.iter().filter(|(_, only)| *only == next);
        let asked = once.chain(&config.resync).fold(None, |all, (asked, _)| Some(asked.clone().and(all)));
        let limits = self.limits;
        let rate = usize::from(self.setup.rows_per_second);
        // Each reader may be a chunk ahead, and a snapshot a page. Kept rows are read beside the copy.
        let keeps_rows = self.server.replica.database().may_keep_rows();
        let burst_rows = (2 * rate).min((limits.readers + 1) * limits.chunk_rows) << usize::from(keeps_rows);
        let resync = asked.as_ref().map(|asked| asked.to_option(&self.server.replica.database()));
        let dropped = self.server.replica.database().names(config.dropped);
        let mut intent = Intent::new(asked, config.takeover);
        intent.drop_removed.clone_from(&dropped);
        let options = Options {
            drop_removed: TableFilter::new(move |name| dropped.contains(name)),
            limits,
            retry_for: None,
            rows_per_second: NonZeroU64::new(rate as u64),
            on_schema_change: if self.setup.stop_at_ddl {
                OnSchemaChange::Stop
            } else {
                OnSchemaChange::Recopy
            },
            resync,
            park: parked.into_iter().collect(),
            repair: config.repair.as_ref().map(|(asked, _)| match config.skips_gaps {
                true => Repair::AllFromEnd,
                false => asked.to_repair(&self.server.replica.database()),
            }),
            ..Options::default()
        };
        let pace = (rate > 0).then_some(Pace { rows_per_second: rate, burst_rows });
        intent.may_skip_gap = config.skips_gaps;
        intent.park = park;
        intent.may_park = config.ever_parked.clone();
        let settings = Settings {
            excluded,
            takeover: config.takeover,
            pace,
            has_locks: self.setup.table_locks,
            skips_cascades: self.setup.skips_cascades,
            needs_history: self.setup.needs_history,
            has_history: config.has_history,
            slot: Some(Arc::clone(&self.slot)),
            epoch: Arc::default(),
        };
        (settings, options, intent)
    }

    /// Nobody changes the config of a takeover that is under way: the sink's rows would not fit it.
    fn is_taking_over(&self) -> bool {
        lock(&self.config).takeover && !self.oracle.has_batch()
    }

    pub(super) fn resync(self: &Arc<Self>, table: Option<u8>) {
        if !self.is_taking_over() {
            self.ask_resync(self.asked(table));
        }
    }

    pub(super) fn resync_once(self: &Arc<Self>, table: Option<u8>) {
        if !self.is_taking_over() {
            self.kill_all();
            let asked = self.asked(table);
            let next = lock(&self.processes).started + 1;
            lock(&self.config).resync_once = Some((asked, next));
        }
    }

    pub(super) fn park(self: &Arc<Self>, table: u8, insists: bool) {
        if self.is_taking_over() {
            return;
        }
        self.kill_all();
        let next = lock(&self.processes).started + 1;
        let table = self.server.replica.database().nth(table);
        let config = &mut *lock(&self.config);
        config.park = Some((table, next..=if insists { usize::MAX } else { next }));
        config.ever_parked.push(table);
    }

    /// Has a job that takes over compare every table at once, as for rows that another tool has loaded.
    pub(super) fn adopt(&self) {
        let config = &mut *lock(&self.config);
        if config.takeover && self.setup.skips_gaps && self.can_compare() {
            config.repair = Some((Asked::All, 1));
            config.skips_gaps = true;
        }
    }

    pub(super) fn repair(self: &Arc<Self>, table: Option<u8>, harms: &[(u8, Harm)]) {
        if self.can_compare() && !self.is_taking_over() {
            self.ask_repair(self.asked(table));
            lock(&self.config).harms.extend(harms);
        }
    }

    pub(super) fn asked(&self, table: Option<u8>) -> Asked {
        table.map_or(Asked::All, |table| Asked::Tables(vec![self.server.replica.database().nth(table)]))
    }

    /// The harms that are due, if process `number` is alone. Each process from that one on is then bound to repair them. A table may
    /// also be read back only for its kept rows, and gets none.
    pub(super) fn take_harms(&self, number: usize) -> Vec<(u8, Harm)> {
        let alive = lock(&self.processes).alive.clone();
        // Only the first run of a process takes up its repair.
        let is_alone =
            matches!(&alive[..], [own] if own.number == number && own.handle.status().resync_pending);
        let Config { repair, harms, .. } = &mut *lock(&self.config);
        let Some((asked, first)) = repair.as_mut().filter(|_| is_alone && !harms.is_empty()) else {
            return Vec::new();
        };
        *first = number;
        harms.retain(|(table, _)| asked.has(self.server.replica.database().nth(*table)));
        std::mem::take(harms)
    }

    pub(super) fn exclude(self: &Arc<Self>, tables: u8) {
        if !self.is_taking_over() {
            lock(&self.config).excluded = tables;
            self.kill_all();
        }
    }

    pub(super) fn drop_removed(self: &Arc<Self>, tables: u8) {
        lock(&self.config).dropped = tables;
        self.kill_all();
    }

    fn ask_resync(self: &Arc<Self>, asked: Asked) {
        self.kill_all();
        lock(&self.config).park.take_if(|(table, _)| asked.has(*table));
        let next = lock(&self.processes).started + 1;
        let resync = &mut lock(&self.config).resync;
        *resync = Some((asked.and(resync.take().map(|(earlier, _)| earlier)), next));
    }

    fn ask_repair(self: &Arc<Self>, asked: Asked) {
        self.kill_all();
        let next = lock(&self.processes).started + 1;
        let repair = &mut lock(&self.config).repair;
        *repair = Some((asked.and(repair.take().map(|(earlier, _)| earlier)), next));
    }

    /// Forgets the resync or the repair once a process that was started with it says that it is committed.
    pub(super) fn note_resync(&self, process: &Process) {
        let is_done = !process.handle.status().resync_pending;
        lock(&self.config).park.take_if(|(_, asked)| is_done && asked.contains(&process.number));
        let is_done = |(_, first): &mut (_, usize)| is_done && process.number >= *first;
        let config = &mut *lock(&self.config);
        config.resync.take_if(is_done);
        if config.repair.take_if(is_done).is_some() {
            config.skips_gaps = false;
            config.harms = Vec::new();
        }
    }

    pub(super) fn is_fenced(&self, process: &Process) -> bool {
        self.store.read(|stored| stored.epoch) > process.epoch.load(Relaxed)
    }

    /// A job may stop by itself only for a reason that the plan gave it.
    pub(super) fn judge(self: &Arc<Self>, process: &Process, error: &Error) {
        let says = |words| error.cause().contains(words);
        let servers = self.server.replica.database().servers.len();
        let harshly_purged = lock(&self.config).harshly_purged;
        let situation = if says(disk::FULL) {
            Some(Situation::DiskFull)
        } else if self.is_fenced(process) {
            // A run that has been fenced may see anything.
            return;
        } else if let Some(table) =
            self.named(error, " would have to be copied again").filter(|_| self.setup.stop_at_ddl)
        {
            self.go_past_ddl(process, table).ok().map(|()| Situation::StoppedAtDdl)
        } else if let Some(table) =
            self.named(error, Replica::REFUSED).filter(|table| self.was_refused(*table, process))
        {
            self.server.replica.define(table as u8, Definition::Rewrite, SystemTime::now());
            Some(Situation::StoppedAtRefusal)
        } else if says("since the job's `start`") && self.is_taking_over() && self.has_ddl() {
            self.copy_afresh();
            Some(Situation::TakeoverRefused)
        } else if says(Replica::PURGED) && harshly_purged {
            self.copy_afresh();
            Some(Situation::StoppedAtPurge)
        } else if says(Replica::GAP) && !self.can_compare() && self.is_volatile.get() == Some(&false) {
            self.copy_afresh();
            Some(Situation::StoppedAtGap)
        } else if says(Replica::MISFIT) && self.has_lost_ddl() {
            // Logged DDL has since hidden it from the catalog.
            self.ask_resync(Asked::All);
            Some(Situation::StoppedAtGap)
        } else if says(Replica::LACKING) && self.has_lost_transactions() {
            self.copy_afresh();
            Some(Situation::StoppedAtLackingServer)
        } else if says(Replica::STRANGER) && servers > 1 {
            self.copy_afresh();
            Some(Situation::StoppedAtStranger)
        } else {
            None
        };
        match situation {
            Some(situation) => self.witness.count(situation),
            None => drop(
                self.witness
                    .breach(format_args!("the job stopped for no reason that the plan gave it: {error}")),
            ),
        }
    }

    /// The table whose name comes before `words` in the error.
    fn named(&self, error: &Error, words: &str) -> Option<usize> {
        let (before, _) = error.cause().split_once(words)?;
        self.server.replica.database().tables.iter().position(|table| before.ends_with(&table.name))
    }

    fn go_past_ddl(self: &Arc<Self>, process: &Process, table: usize) -> Result<()> {
        let name = self.server.replica.database().tables[table].base.name.clone();

        self.oracle.check_stopped_at_ddl(process.handle.status().position.as_deref(), &name)?;
        self.ask_resync(Asked::Tables(vec![table]));
        Ok(())
    }

    /// Whether the catalog could have refused the table at some time in the process's life.
    fn was_refused(&self, table: usize, process: &Process) -> bool {
        let database = self.server.replica.database();
        let table = &database.tables[table];
        let at_start = database.servers.iter().map(|binlog| {
            table.schema_version_by(|entry| entry < process.since && binlog.last().executed.contains(entry))
        });
        let mut schema_versions = at_start.chain(
            table.schema_versions.iter().filter(|schema_version| schema_version.entry >= process.since),
        );
        schema_versions.any(|schema_version| schema_version.schema.as_deref().is_some_and(is_refused))
    }

    fn has_ddl(&self) -> bool {
        self.server.replica.database().entries.iter().flat_map(|entry| &entry.actions).any(|action| {
            match action {
                Action::Rows(..) | Action::Gap => false,
                Action::Alter(_) => true,
                Action::Ddl(ddl) => ddl.effect != Effect::CreateIfAbsent,
            }
        })
    }

    pub(super) fn has_lost_ddl(&self) -> bool {
        let database = self.server.replica.database();
        (0..database.tables.len()).any(|number| database.has_lost_ddl(number))
    }

    fn has_lost_transactions(&self) -> bool {
        let database = self.server.replica.database();
        database.binlog().entries().count() + 1 < database.entries.len()
    }

    fn copy_afresh(self: &Arc<Self>) {
        if !self.is_taking_over() {
            if !self.setup.skips_gaps || !self.can_compare() || !self.oracle.has_batch() {
                return self.ask_resync(Asked::All);
            }
            self.ask_repair(Asked::All);
            lock(&self.config).skips_gaps = true;
            return;
        }
        self.kill_all();
        lock(&self.config).takeover = false;
        self.oracle.set_preloaded(false);
        self.subject.wipe();
    }
}
