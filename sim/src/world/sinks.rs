//! The simulated sinks: one that commits a batch in one write, and one that writes a few rows at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_engine::{
    BatchId, Commit, Error, ErrorKind, Event, Guarantee, Holdings, Part, ReadBack, Result, Rewrite, Row, Run,
    Sink, SinkInfo, TableName,
};

use super::Disk;
use super::clock::{between, sleep};
use crate::model::Replica;
use crate::oracle::Rows;
use crate::plan::{Setup, SinkKind};
use crate::witness::Situation;
use crate::{Contents, Subject};

const EVENTS_PER_WRITE: usize = 4;

#[derive(Clone, Default)]
pub(crate) struct Mirrored {
    epoch: u64,
    /// The run that opened it last, as far as its data goes: a restore takes this back.
    opened: u64,
    held: Option<BatchId>,
    /// How many events of the next batch it has applied. A batch that is sent again is the same, so a sink that is not
    /// atomic skips that many.
    applied: usize,
    tables: Tables,
    /// What a wipe may take it back to.
    backup: Option<Backup>,
    /// Whether it has been taken back to that once. The backup is then kept, as a snapshot that nobody renews is.
    is_backup_kept: bool,
    /// Whether it has had no commit since then.
    pub(super) is_restored: bool,
}

type Tables = BTreeMap<Arc<TableName>, Arc<Rows>>;

#[derive(Clone)]
struct Backup {
    batch: BatchId,
    opened: u64,
    tables: Tables,
    is_harmed: bool,
}

impl Mirrored {
    /// The batch that it holds, unless it also holds some of the next.
    pub(super) fn batch(&self) -> Option<BatchId> {
        self.held.filter(|_| self.applied == 0)
    }

    /// Whether it holds just that batch, and the run of that epoch was the last to open it.
    pub(super) fn is_at(&self, epoch: u64, held: BatchId) -> bool {
        (self.epoch, self.opened) == (epoch, epoch) && self.batch() == Some(held)
    }

    /// Gives a table these rows behind the job's back. Now and then a backup is taken after that.
    pub(super) fn harm(&mut self, name: &TableName, rows: &Rows) {
        self.rows(name).clone_from(rows);
        if self.held.is_some_and(|held| held.number % 4 == 0) {
            self.back_up(true);
        }
    }

    fn back_up(&mut self, is_harmed: bool) {
        self.backup = self.held.map(|batch| Backup {
            batch,
            opened: self.opened,
            tables: self.tables.clone(),
            is_harmed,
        });
    }

    /// After a restore from before any harm, its batch, and the first epoch that can find it so.
    pub(super) fn unharmed(&self) -> Option<(BatchId, u64)> {
        let backup = self.backup.as_ref().filter(|backup| self.is_restored && !backup.is_harmed)?;
        Some((backup.batch, self.epoch + 1))
    }

    fn check_open(&self, run: &Run) -> Result<()> {
        run.check_epoch(self.epoch)?;
        let restored = || Error::new(ErrorKind::Outage, "the sink has gone back to before it was opened");
        (self.opened == run.epoch()).then_some(()).ok_or_else(restored)
    }

    pub(super) fn read_back(&self, mut holdings: Holdings) -> Result<Holdings> {
        for table in Vec::from_iter(holdings.tables().cloned()) {
            for row in self.tables.get(&table.name).into_iter().flat_map(|rows| rows.iter()) {
                holdings.add(&table, Row::from_bytes(row).expect("it was stored as a row"))?;
            }
        }
        Ok(holdings)
    }

    pub(super) fn rows(&mut self, name: &TableName) -> &mut Rows {
        if !self.tables.contains_key(name) {
            self.tables.insert(Arc::new(name.clone()), Arc::default());
        }
        Arc::make_mut(self.tables.get_mut(name).expect("it was just added"))
    }

    fn apply(&mut self, event: Event<'_>) {
        match event {
            Event::Change(change) => {
                let rows = self.rows(&change.table.name);
                if let Some(place) =
                    change.before.and_then(|before| rows.iter().position(|row| **row == *before.as_bytes()))
                {
                    rows.swap_remove(place);
                }
                rows.extend(change.after.map(|row| row.as_bytes().into()));
            }
            Event::Reshape(reshape) => {
                for row in self.rows(&reshape.before().name) {
                    let mut bytes = Vec::new();
                    reshape.apply(Row::from_bytes(row).expect("it was stored as a row"), &mut bytes);
                    *row = bytes.into();
                }
            }
            Event::Truncate(table) | Event::Recopy(table) | Event::Drop(table) => {
                drop(self.tables.remove(&table.name))
            }
            _ => {}
        }
    }
}

pub(crate) struct OwnSubject {
    is_shared: bool,
    pub(super) disk: Disk<Mirrored>,
    info: SinkInfo,
}

impl OwnSubject {
    pub(crate) fn new(disk: Disk<Mirrored>, setup: &Setup) -> Self {
        let info = match setup.sink {
            SinkKind::Atomic => SinkInfo::new("simulated", Guarantee::Atomic),
            SinkKind::Convergent => SinkInfo::new("simulated", Guarantee::Convergent),
            SinkKind::Volatile | SinkKind::InProcess => {
                SinkInfo::new("simulated", Guarantee::Atomic).volatile()
            }
        };
        let info = if setup.large_batches { info.large_batches() } else { info };
        let info = info.reads_back(if setup.write_only { ReadBack::Nothing } else { ReadBack::Rows });
        if setup.takeover && !info.volatile {
            let replica = Replica::new(setup, &[]);
            let database = replica.database();
            for (number, table) in database.tables.iter().enumerate() {
                let rows: Rows = database.first_rows(number).into_iter().map(Arc::from).collect();
                disk.tamper(|mirrored| mirrored.rows(&table.base.name).clone_from(&rows));
            }
        }
        Self {
            is_shared: setup.sink != SinkKind::InProcess,
            disk,
            info: info.rewrite(if setup.rewrite_unique { Rewrite::AllUnique } else { Rewrite::Key }),
        }
    }
}

impl Subject for OwnSubject {
    type Sink = SimSink;

    fn connect(&self) -> Result<SimSink> {
        Ok(SimSink {
            disk: self.disk.clone(),
            info: self.info.clone(),
            run: None,
            held: None,
            pending: Vec::new(),
            written: 0,
            waived: Vec::new(),
        })
    }

    async fn read_back(&self, contents: &mut Contents) -> Result<Option<BatchId>> {
        Ok(self.disk.read(|mirrored| {
            for (name, rows) in &mirrored.tables {
                let name = name.to_string();
                rows.iter().for_each(|row| contents.add_bytes(&name, row));
            }
            mirrored.held
        }))
    }

    fn is_shared(&self) -> bool {
        self.is_shared
    }

    fn is_probed(&self) -> bool {
        true
    }

    fn wipe(&self) {
        let kept = |epoch| if self.is_shared { epoch } else { 0 };
        let (restores, witness) = (self.is_shared && self.info.volatile, self.disk.witness());
        self.disk.tamper(|mirrored| {
            let backup = mirrored.backup.take().filter(|backup| restores && backup.batch.number % 2 == 0);
            let (held, tables) = backup.clone().map(|backup| (backup.batch, backup.tables)).unzip();
            let number = |batch: Option<BatchId>| batch.map(|batch| batch.number);
            let is_ahead = mirrored.held.is_some() && number(held) > number(mirrored.held);
            witness.count_if(is_ahead, Situation::BackupAhead);
            *mirrored = Mirrored {
                epoch: kept(mirrored.epoch),
                opened: backup.as_ref().map_or(mirrored.opened, |backup| backup.opened),
                held,
                tables: tables.unwrap_or_default(),
                backup,
                is_backup_kept: held.is_some(),
                is_restored: held.is_some(),
                applied: 0,
            };
        });
    }
}

pub(crate) struct SimSink {
    disk: Disk<Mirrored>,
    info: SinkInfo,
    run: Option<Run>,
    /// The batch that it last found or committed.
    held: Option<BatchId>,
    pending: Vec<Part>,
    /// How many events of the batch it has been given, if it is not atomic.
    written: usize,
    waived: Vec<TableName>,
}

impl SimSink {
    /// One write that an older run cannot make.
    async fn fenced(&self, change: impl FnOnce(&mut Mirrored) -> Result<()> + Send + 'static) -> Result<()> {
        let run = self.run.clone().expect("a sink is opened first");
        self.disk.write(move |mirrored| mirrored.check_open(&run).and_then(|()| change(mirrored))).await
    }
}

impl Sink for SimSink {
    fn info(&self) -> SinkInfo {
        self.info.clone()
    }

    async fn open(&mut self, run: &Run) -> Result<Option<BatchId>> {
        (self.pending, self.written) = (Vec::new(), 0);
        let run = self.run.insert(run.clone()).clone();
        let witness = self.disk.witness();
        let fence = move |mirrored: &mut Mirrored| {
            run.check_epoch(mirrored.epoch)?;
            if mirrored.held.is_some_and(|held| run.may_start_over(held)) {
                witness.count(Situation::StartedOver);
                (mirrored.held, mirrored.tables, mirrored.is_restored) = Default::default();
            }
            (mirrored.epoch, mirrored.opened) = (run.epoch(), run.epoch());
            Ok(mirrored.held)
        };
        self.disk.write(fence).await.inspect(|held| self.held = *held)
    }

    async fn read_back(&mut self, holdings: Holdings) -> Result<Holdings> {
        let epoch = self.run.as_ref().map(Run::epoch);
        let is_same = |mirrored: &Mirrored| mirrored.batch() == self.held && Some(mirrored.opened) == epoch;
        let holdings = self.disk.read(|mirrored| match is_same(mirrored) {
            true => mirrored.read_back(holdings),
            false => Err(Error::new(ErrorKind::Outage, "the sink has changed since it was opened")),
        });
        sleep(between(0, 3)).await;
        holdings
    }

    fn waive(&mut self, tables: &[TableName]) {
        self.waived = tables.to_vec();
    }

    async fn probe(&mut self) -> Result<()> {
        if self.disk.read(|mirrored| mirrored.held) == self.held {
            return Ok(());
        }
        self.disk.witness().count_if(self.info.volatile, Situation::LossProbed);
        Err(Error::new(ErrorKind::Outage, "the sink has lost its last batch"))
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        if self.info.guarantee != Guarantee::Convergent {
            self.pending.push(part.clone());
            return Ok(());
        }
        let (first, count) = (self.written, part.events().count());
        self.written += count;
        for start in (0..count).step_by(EVENTS_PER_WRITE) {
            let (part, waived) = (part.clone(), self.waived.clone());
            self.fenced(move |mirrored| {
                for (number, event) in (first..).zip(part.events()).skip(start).take(EVENTS_PER_WRITE) {
                    if number >= mirrored.applied {
                        if !matches!(event, Event::Change(change) if waived.contains(&change.table.name)) {
                            mirrored.apply(event);
                        }
                        mirrored.applied = number + 1;
                    }
                }
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        self.written = 0;
        self.held = Some(commit.id());
        let (commit, pending) = (commit.clone(), std::mem::take(&mut self.pending));
        self.fenced(move |mirrored| {
            commit.check_follows(mirrored.held)?;
            pending.iter().flat_map(Part::events).for_each(|event| mirrored.apply(event));
            (mirrored.held, mirrored.applied, mirrored.is_restored) = (Some(commit.id()), 0, false);
            if commit.id().number % 5 == 0 && !mirrored.is_backup_kept {
                mirrored.back_up(false);
            }
            Ok(())
        })
        .await
    }
}
