//! The person who runs the job: keeps its config, judges why it stopped, and does what its message says.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use plimsoll_columns::Columns;
use plimsoll_engine::run::{Options, TableFilter};
use plimsoll_engine::source::Effect;
use plimsoll_engine::{Error, OnSchemaChange, Repair, Result, TableName};

use super::process::Process;
use super::requests::{Request, Requests};
use super::{Contained, World, disk};
use crate::model::{Action, EXCLUDED, MASK_KEY, MASKED, Pace, Replica, Settings, is_refused};
use crate::oracle::{Asked, Intent};
use crate::plan::{Birth, Definition, Setup};
use crate::witness::Situation;
use crate::{Subject, lock};

#[derive(Default)]
pub(super) struct Config {
    excluded: u8,
    has_ever_excluded: bool,
    /// A bit for each table that is to be dropped if it is left out.
    dropped: u8,
    pub(super) takeover: bool,
    pub(super) requests: Requests,
    /// Whether the column patterns cover every name that a hidden column can get, and allow every other column.
    has_wide_patterns: bool,
    /// Whether the store has ever known of a committed batch.
    has_history: bool,
    /// Whether files that a checkpoint may need have been purged.
    pub(super) harshly_purged: bool,
}

impl Config {
    pub(super) fn new(setup: &Setup) -> Self {
        Self {
            excluded: setup.excluded,
            has_ever_excluded: setup.excluded != 0,
            takeover: setup.takeover,
            ..Self::default()
        }
    }
}

impl<T: Contained, U: Subject> World<T, U> {
    pub(super) fn excluded(&self) -> Vec<TableName> {
        let bits = lock(&self.config).excluded;
        self.server.replica.database().names(bits)
    }

    pub(super) fn has_history(&self) -> bool {
        let has_history = &mut lock(&self.config).has_history;
        *has_history |= self
            .store
            .read_durable(|stored| stored.entries.get("confirmed").is_some_and(|number| **number != *b"0"));
        *has_history
    }

    /// What the next process is started with.
    pub(super) fn arguments(&self) -> (Settings, Options, Intent) {
        let next = lock(&self.processes).started + 1;
        let has_history = self.has_history();
        let excluded = self.excluded();
        let config = lock(&self.config);
        let requested = config.requests.merged_for(next, &self.server.replica.database());
        let mut intent = config.requests.intent_for(next, config.takeover, &self.witness);
        let limits = self.limits;
        let rate = usize::from(self.setup.rows_per_second);
        // Each reader may be a chunk ahead, and a snapshot a page. Kept rows are read beside the copy.
        let keeps_rows = self.server.replica.database().may_keep_rows();
        let burst_rows = (2 * rate).min((limits.readers + 1) * limits.chunk_rows) << usize::from(keeps_rows);
        let dropped = self.server.replica.database().names(config.dropped);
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
            resync: requested.to_resync(),
            park: requested.to_park(),
            repair: requested.to_repair().map(|repair| match repair {
                // Only an embedding program asks for this.
                Repair::Tables(names)
                    if names.len() == self.setup.tables.len() && !next.is_multiple_of(3) =>
                {
                    Repair::All
                }
                repair => repair,
            }),
            ..Options::default()
        };
        let pace = (rate > 0).then_some(Pace { rows_per_second: rate, burst_rows });
        let settings = Settings {
            excluded,
            takeover: config.takeover,
            pace,
            has_locks: self.setup.table_locks,
            is_locked: Arc::default(),
            skips_cascades: self.setup.skips_cascades,
            ignores_stored_keys: false,
            needs_history: self.setup.needs_history,
            has_history,
            slot: Some(Arc::clone(&self.slot)),
            epoch: Arc::default(),
        };
        (settings, options, intent)
    }

    /// Nobody changes the config of a takeover that is under way: the sink's rows would not fit it.
    pub(super) fn is_taking_over(&self) -> bool {
        lock(&self.config).takeover && !self.oracle.has_batch()
    }

    pub(super) fn columns(&self) -> Columns {
        let mut columns = Columns::default();
        if self.setup.hides_columns {
            let is_wide = lock(&self.config).has_wide_patterns;
            let pattern = |name| if is_wide { format!("sim.*.{name}*") } else { format!("sim.t?.{name}") };
            columns.exclude.push(pattern(EXCLUDED));
            columns.mask.push(pattern(MASKED));
            columns.allow.extend(is_wide.then(|| "sim.*.*".to_owned()));
            MASK_KEY.clone_into(&mut columns.mask_key);
        }
        columns
    }

    pub(super) fn asked(&self, table: Option<u8>) -> Asked {
        table.map_or(Asked::All, |table| Asked::Tables(vec![self.server.replica.database().nth(table)]))
    }

    pub(super) fn exclude(self: &Arc<Self>, tables: u8) {
        if !self.is_taking_over() {
            lock(&self.config).excluded = tables;
            lock(&self.config).has_ever_excluded |= tables != 0;
            self.kill_all();
        }
    }

    pub(super) fn drop_removed(self: &Arc<Self>, tables: u8) {
        lock(&self.config).dropped = tables;
        self.kill_all();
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
        } else if self.is_column_refusal(error) && !lock(&self.config).has_wide_patterns {
            self.kill_all();
            lock(&self.config).has_wide_patterns = true;
            Some(Situation::StoppedAtColumn)
        } else if self.is_unmatched_pattern(error) {
            self.provide_columns();
            Some(Situation::StoppedAtPattern)
        } else if says("since the job's `start`") && self.is_taking_over() && self.has_ddl() {
            self.copy_afresh();
            Some(Situation::TakeoverRefused)
        } else if says(Replica::PURGED) && harshly_purged {
            self.copy_afresh();
            Some(Situation::StoppedAtPurge)
        } else if says(Replica::GAP) && !self.can_compare() && self.is_volatile.get() == Some(&false) {
            self.copy_afresh();
            Some(Situation::StoppedAtGap)
        } else if says(Replica::MISFIT) && self.server.replica.database().has_lost_any_ddl() {
            // Logged DDL has since hidden it from the catalog.
            self.request(Request::Resync(Asked::All));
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

    /// Whether the column rules refuse a table, and have a right to.
    pub(super) fn is_column_refusal(&self, error: &Error) -> bool {
        let causes = [
            "has no column that",
            "the binlog does not tell whether",
            "by a change that the job could not follow",
        ];
        causes.iter().any(|cause| error.cause().contains(cause))
            && self.server.replica.database().may_refuse_columns()
    }

    /// Whether a column pattern matches nothing, in a run in which that can be so.
    pub(super) fn is_unmatched_pattern(&self, error: &Error) -> bool {
        let may_lack_tables = self.has_ddl()
            || self.server.replica.database().has_lost_any_ddl()
            || self.setup.tables.iter().any(|table| table.absent);
        error.cause().contains("matches no column of a captured table")
            && (may_lack_tables || lock(&self.config).has_ever_excluded)
    }

    /// Gives the column patterns something to match: the first table, as it was made.
    fn provide_columns(self: &Arc<Self>) {
        if self.is_taking_over() {
            self.copy_afresh();
        }
        self.kill_all();
        lock(&self.config).excluded &= !1;
        for change in [Definition::Drop, Definition::Create(Birth::Plain, 3)] {
            self.server.replica.define(0, change, SystemTime::now());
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
        self.request(Request::Resync(Asked::Tables(vec![table])));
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

    fn has_lost_transactions(&self) -> bool {
        let database = self.server.replica.database();
        database.binlog().entries().count() + 1 < database.entries.len()
    }

    fn copy_afresh(self: &Arc<Self>) {
        if !self.is_taking_over() {
            let skips_gap = self.setup.skips_gaps && self.can_compare() && self.oracle.has_batch();
            return self.request(if skips_gap { Request::SkipGap } else { Request::Resync(Asked::All) });
        }
        self.kill_all();
        lock(&self.config).takeover = false;
        self.oracle.set_preloaded(false);
        self.subject.wipe();
    }
}
