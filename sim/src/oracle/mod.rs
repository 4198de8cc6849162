//! Checks the guarantee from outside the engine, against the source's whole history.
//!
//! It reads what a checkpoint *claims* (a position and key ranges), and works out from the history alone what the
//! sink must then hold. It never compares sort keys, and never merges.

mod batch;
mod claim;
#[cfg(madsim)]
mod comparison;
mod intent;
mod parking;
mod rare;
mod reread;
mod shadow;
mod spacing;
mod span;
mod watched;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

pub(crate) use claim::{differ, show_row};
#[cfg(madsim)]
pub(crate) use comparison::{Comparison, Rows};
pub(crate) use intent::{Asked, Intent};
use plimsoll_engine::{BatchId, Commit, Guarantee, Part, Result, SinkInfo, Table, TableName};
pub(crate) use watched::Watched;

use self::batch::Batch;
use self::claim::Claim;
use crate::model::{Executed, Replica};
use crate::witness::{Situation, Witness};
use crate::{Contents, Subject, lock};

#[derive(Debug)]
pub(crate) struct Oracle {
    replica: Arc<Replica>,
    pub(crate) witness: Arc<Witness>,
    ledger: Mutex<Ledger>,
}

#[derive(Debug, Default)]
struct Ledger {
    /// Every batch that any run has offered for commit, by epoch and number.
    offered: BTreeMap<(u64, u64), (Arc<Claim>, Vec<Part>)>,
    /// What the sink held at a batch once it had been harmed, for the runs from an epoch on.
    harmed: Vec<(BatchId, u64, Arc<Claim>)>,
    /// Each table that a run of some epoch allowed the sink to leave out of a batch.
    waivers: Vec<(u64, BatchId, TableName)>,
    moment: Moment,
    /// What the run of each epoch was asked to do.
    intents: BTreeMap<u64, Intent>,
    /// Whether a sink that names no batch has the first rows, for a takeover.
    is_preloaded: bool,
    /// Whether a run may have found its kept rows gone.
    has_lost_kept: bool,
}

/// A table's schema, and its rows in the order of their bytes.
pub(crate) type HeldTable = (Arc<Table>, Vec<Vec<u8>>);

/// The source's transactions at one moment.
#[derive(Clone, Debug)]
pub(crate) struct Logged {
    server: usize,
    executed: Executed,
}

/// What the sink had promised when a call on it began.
#[derive(Clone, Copy, Debug, Default)]
struct Moment {
    /// The last batch that it acknowledged, or said that it held.
    promised: Option<BatchId>,
    /// The greatest epoch whose `open` has returned, and the greatest that has called it.
    opened: u64,
    opening: u64,
}

fn name(batch: Option<BatchId>) -> String {
    batch.map_or("no batch".to_owned(), |batch| format!("batch {} of epoch {}", batch.number, batch.epoch))
}

impl Oracle {
    pub(crate) fn new(replica: Arc<Replica>, witness: Arc<Witness>) -> Arc<Self> {
        Arc::new(Self { replica, witness, ledger: Mutex::default() })
    }

    fn moment(&self) -> Moment {
        lock(&self.ledger).moment
    }

    #[cfg(madsim)]
    pub(crate) fn set_preloaded(&self, is_preloaded: bool) {
        lock(&self.ledger).is_preloaded = is_preloaded;
    }

    #[cfg(madsim)]
    pub(crate) fn note_kept_lost(&self) {
        lock(&self.ledger).has_lost_kept = true;
    }

    /// Whether the sink has vouched for any batch.
    #[cfg(madsim)]
    pub(crate) fn has_batch(&self) -> bool {
        self.moment().promised.is_some()
    }

    /// Whether the last such batch says that some table needs a recheck.
    #[cfg(madsim)]
    pub(crate) fn awaits_recheck(&self) -> bool {
        let claim = self.moment().promised.and_then(|batch| self.claim(batch).ok());
        claim.is_some_and(|claim| !claim.to_recheck.is_empty())
    }

    pub(crate) fn logged(&self) -> Logged {
        let database = self.replica.database();
        Logged { server: database.server(), executed: database.binlog().last().executed.clone() }
    }

    fn opening(&self, epoch: u64, intent: &Intent) -> Moment {
        let Ledger { moment, intents, .. } = &mut *lock(&self.ledger);
        intents.insert(epoch, intent.clone());
        moment.opening = moment.opening.max(epoch);
        *moment
    }

    fn opened(&self, before: Moment, epoch: u64, held: Option<BatchId>, info: &SinkInfo) -> Result<()> {
        self.witness.tell(format!("the run of epoch {epoch} opened the sink, which held {}", name(held)));
        let number = |batch: Option<BatchId>| batch.map_or(0, |batch| batch.number);
        if info.volatile {
            self.witness.count_if(held.is_none() && before.promised.is_some(), Situation::Refilled);
        } else if number(held) < number(before.promised) {
            let promised = name(before.promised);
            let held = name(held);
            return Err(self.witness.breach(format_args!(
                "the sink acknowledged {promised}, and now holds {held}: a commit must be durable before it returns"
            )));
        }
        self.witness.count_if(number(held) > number(before.promised), Situation::CommitUnacknowledged);
        let moment = &mut lock(&self.ledger).moment;
        if epoch >= moment.opened {
            moment.opened = epoch;
            moment.promised = held;
        }
        Ok(())
    }

    /// Takes note of a run that opened the sink unwatched.
    pub(crate) fn rival_opened(&self, epoch: u64) {
        let moment = &mut lock(&self.ledger).moment;
        moment.opened = epoch;
        moment.opening = epoch;
    }

    /// Checks a batch by itself, before the sink has a say.
    fn offer(&self, commit: &Commit, parts: Vec<Part>, info: &SinkInfo) -> Result<()> {
        let id = commit.id();
        let checkpoint = commit.checkpoint();
        let breach =
            |what| self.witness.breach(format_args!("the engine's {} is wrong: {what}", name(Some(id))));
        if let Some((_, earlier)) = lock(&self.ledger).offered.get(&(id.epoch, id.number)) {
            self.witness.count(Situation::BatchResent);
            return if *earlier == parts {
                Ok(())
            } else {
                Err(breach("it was sent again with other rows".to_owned()))
            };
        }
        let previous = checkpoint.previous.map(|previous| self.found(previous, id.epoch)).transpose()?;
        let database = self.replica.database();
        let is_first = checkpoint.previous.is_none_or(|previous| previous.epoch != id.epoch);
        let mut intent =
            lock(&self.ledger).intents.get(&id.epoch).filter(|_| is_first).cloned().unwrap_or_default();
        for (epoch, batch, table) in &lock(&self.ledger).waivers {
            let applies = *epoch <= id.epoch && Some(*batch) == checkpoint.previous;
            intent.waived.extend(database.number(table).filter(|_| applies));
        }
        let was_asked = |number: &usize| {
            lock(&self.ledger)
                .intents
                .values()
                .flat_map(|intent| &intent.resync)
                .any(|asked| asked.has(*number))
        };
        intent.may_resync = intent.waived.iter().copied().filter(was_asked).collect();
        let previous = previous.as_deref();
        let witness = &*self.witness;
        let mut claim = Claim::new(&database, checkpoint, previous).map_err(breach)?;
        let has_lost_kept = lock(&self.ledger).has_lost_kept;
        let batch = Batch {
            database: &database,
            previous,
            parts: &parts,
            intent,
            sink: info,
            has_lost_kept,
            witness,
        };
        batch
            .check(&mut claim)
            .and_then(|()| claim.verify(&database, &checkpoint.progress))
            .map_err(breach)?;
        lock(&self.ledger).offered.insert((id.epoch, id.number), (Arc::new(claim), parts));
        Ok(())
    }

    fn waived(&self, epoch: u64, batch: BatchId, tables: &[TableName]) {
        lock(&self.ledger).waivers.extend(tables.iter().map(|table| (epoch, batch, table.clone())));
    }

    fn acknowledged(&self, before: Moment, epoch: u64, id: BatchId, is_shared: bool) -> Result<()> {
        if is_shared && epoch < before.opened {
            return Err(self.witness.breach(format_args!(
                "the sink let the run of epoch {epoch} commit after epoch {} had opened it: `open` must record its \
                 epoch durably, and `commit` must check it in the same atomic step",
                before.opened
            )));
        }
        let moment = &mut lock(&self.ledger).moment;
        if epoch >= moment.opened {
            moment.promised = Some(id);
        }
        Ok(())
    }

    fn claim(&self, id: BatchId) -> Result<Arc<Claim>> {
        let claim =
            lock(&self.ledger).offered.get(&(id.epoch, id.number)).map(|(claim, _)| Arc::clone(claim));
        claim.ok_or_else(|| {
            self.witness.breach(format_args!("the sink names {}, which it was never given", name(Some(id))))
        })
    }

    /// The schema and the rows of each table that the sink holds at a batch, by its name.
    pub(crate) fn tables_at(&self, id: BatchId) -> Result<BTreeMap<String, HeldTable>> {
        let claim = self.claim(id)?;
        let held = claim.shadows.iter().flatten().map(|shadow| {
            let rows = shadow.rows.iter().map(|row| row.bytes.clone()).collect();
            (shadow.schema.name.to_string(), (Arc::clone(&shadow.schema), rows))
        });
        Ok(held.collect())
    }

    /// The same as [`claim`](Self::claim), with the harms that a run of this epoch finds.
    fn found(&self, id: BatchId, epoch: u64) -> Result<Arc<Claim>> {
        let is_found = |(batch, from, _): &&(BatchId, u64, _)| *batch == id && *from <= epoch;
        let harmed = lock(&self.ledger).harmed.iter().rfind(is_found).map(|(.., claim)| Arc::clone(claim));
        harmed.map_or_else(|| self.claim(id), Ok)
    }

    /// The guarantee itself: the sink holds what the source held, as of the batch that it names.
    pub(crate) async fn check_contents(&self, subject: &impl Subject, when: &str) -> Result<Option<BatchId>> {
        let mut contents = Contents::default();
        let held = subject.read_back(&mut contents).await;
        let held = held.map_err(|error| {
            self.witness.breach(format_args!("the sink cannot be read back {when}: {error}"))
        })?;
        let claim = held.map(|held| self.found(held, u64::MAX)).transpose()?;
        let is_preloaded = lock(&self.ledger).is_preloaded;
        let database = self.replica.database();
        let wanted = |number: usize, holds_any: bool| match &claim {
            Some(claim) => claim.rows(number, holds_any),
            None if is_preloaded => database.first_rows(number),
            None => Vec::new(),
        };
        claim::compare(&database, claim.as_deref(), &contents, wanted).map_err(|difference| {
            self.witness.breach(format_args!("{when}, the sink names {}, but {difference}", name(held)))
        })?;
        Ok(held)
    }

    /// Whether readers of this sink may check it now. One that is not atomic may be in the middle of a batch, unless
    /// the run that has just committed is still the only one.
    fn is_checkable(&self, info: &SinkInfo, committed_by: Option<u64>) -> bool {
        info.guarantee == Guarantee::Atomic || committed_by == Some(self.moment().opening)
    }

    /// Fails unless `schemas` are those that the batches up to `held` gave the sink.
    fn check_schemas(&self, held: Option<BatchId>, schemas: &[Arc<Table>]) -> Result<()> {
        let claim = held.map(|held| self.claim(held)).transpose()?;
        if claim.map_or(schemas.is_empty(), |claim| claim.has_schemas(schemas)) {
            return Ok(());
        }
        Err(self
            .witness
            .breach(format_args!("`resume` was given other schemas than those of {}", name(held))))
    }

    /// Fails unless `held` has every table whole that is not `excluded`, as of `since` or later. With `or_earlier`,
    /// a batch before it may, since DDL can have begun another copy meanwhile.
    pub(crate) fn check_current(
        &self,
        held: Option<BatchId>,
        since: &Logged,
        excluded: &[TableName],
        or_earlier: bool,
    ) -> Result<()> {
        let mut batch = held;
        // A harm may have come since the job had caught up, but none outlasts the run.
        let epoch = if or_earlier { 0 } else { u64::MAX };
        while let Some(claim) = batch.map(|batch| self.found(batch, epoch)).transpose()? {
            let database = self.replica.database();
            // A write during a recheck hides the rows that it reaches from that, and may have its cascade skipped too.
            let is_busy =
                database.has_skipped(|_| true) && database.binlog().last().executed != since.executed;
            let may_be_wrong = |number| is_busy && claim.to_recheck.contains(&number);
            let is_whole = database.servers[since.server..].iter().any(|binlog| {
                let kept = since.executed.within(&binlog.last().executed);
                let mut later = binlog.items.iter().filter(|item| item.executed.covers(&kept));
                later.any(|item| claim.is_whole_at(&database, &item.executed, excluded, may_be_wrong))
            });
            if is_whole {
                return Ok(());
            }
            batch = claim.previous.filter(|_| or_earlier);
        }
        Err(self.witness.breach(format_args!(
            "the job says that it has caught up, but {} lacks earlier writes",
            name(held)
        )))
    }

    /// Fails unless the transaction after `position`, as a job's status prints it, replaces the table.
    #[cfg(madsim)]
    pub(crate) fn check_stopped_at_ddl(&self, position: Option<&str>, table: &TableName) -> Result<()> {
        let database = self.replica.database();
        let format_position =
            |end: plimsoll_engine::Position| format!("binlog.{:06}:{}", end.file, end.offset);
        let pairs = database.servers.iter().flat_map(|binlog| binlog.items.windows(2));
        let next = pairs
            .filter(|pair| Some(&*format_position(pair[0].end)) == position)
            .filter_map(|pair| pair[1].entry);

        // A child is also read again for what befalls its parents.
        let is_child = database.number(table).is_some_and(|number| database.was_child(number));
        if is_child
            || next.flat_map(|entry| &database.entries[entry].actions).any(|action| {
                span::fate(action, table) == span::Fate::Replaced || span::is_unlogged_write(action, table)
            })
        {
            return Ok(());
        }
        Err(self.witness.breach(format_args!(
            "the job stopped for DDL on {table}, but {position:?} is not just before any"
        )))
    }
}
