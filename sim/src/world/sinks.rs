//! The simulated sinks: one that commits a batch in one write, and one that writes a few rows at a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_engine::{
    BatchId, Change, Commit, Error, ErrorKind, Event, Guarantee, Holdings, Part, ReadBack, Reshape, Result,
    Rewrite, Row, Run, Sink, SinkInfo, Table, TableName,
};

use super::Disk;
use super::clock::{between, sleep};
use super::layered::{OwnSink, Records};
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
    /// What a backend under the sink layer stores with each batch.
    pub(super) records: Records,
    /// What a wipe may take it back to.
    backup: Option<Backup>,
    /// Whether it has been taken back to that once. The backup is then kept, as a snapshot that nobody renews is.
    is_backup_kept: bool,
    /// Whether it has had no commit since then.
    pub(super) is_restored: bool,
    /// Whether a change replaces whatever is held under its key, as a skipped cascade may need. Otherwise one that does not fit shows.
    goes_by_key: bool,
}

type Tables = BTreeMap<Arc<TableName>, Arc<Rows>>;

#[derive(Clone)]
struct Backup {
    batch: BatchId,
    opened: u64,
    tables: Tables,
    records: Records,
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
            records: self.records.clone(),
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

    fn apply(&mut self, edit: Edit) {
        match edit {
            Edit::Change(table, before, after) => {
                let goes_by_key = self.goes_by_key && !table.is_keyless();
                let rows = self.rows(&table.name);
                let key = |row: &[u8]| {
                    let mut key = Vec::new();
                    Row::from_bytes(row)
                        .expect("it was stored as a row")
                        .project(&table.key.columns, &mut key);
                    key
                };
                for image in before.iter().chain(&after).filter(|_| goes_by_key) {
                    rows.retain(|row| key(row) != key(image));
                }
                if let Some(place) = before.and_then(|before| rows.iter().position(|row| *row == before)) {
                    rows.swap_remove(place);
                }
                rows.extend(after);
            }
            Edit::Reshape(reshape) => {
                for row in self.rows(&reshape.before().name) {
                    let mut bytes = Vec::new();
                    reshape.apply(Row::from_bytes(row).expect("it was stored as a row"), &mut bytes);
                    *row = bytes.into();
                }
            }
            Edit::Clear(name) => drop(self.tables.remove(&name)),
            Edit::Nothing => {}
        }
    }

    fn start_over(&mut self) {
        self.held = None;
        self.tables.clear();
        self.is_restored = false;
    }
}

/// What one event does to the rows.
pub(super) enum Edit {
    Change(Arc<Table>, Option<Arc<[u8]>>, Option<Arc<[u8]>>),
    Reshape(Box<Reshape>),
    Clear(TableName),
    Nothing,
}

impl From<Change<'_>> for Edit {
    fn from(change: Change<'_>) -> Self {
        let [before, after] = [change.before, change.after].map(|row| row.map(|row| row.as_bytes().into()));
        Self::Change(Arc::clone(change.table), before, after)
    }
}

impl From<Event<'_>> for Edit {
    fn from(event: Event<'_>) -> Self {
        match event {
            Event::Change(change) => change.into(),
            Event::Reshape(reshape) => Self::Reshape(Box::new(reshape.clone())),
            Event::Truncate(table) | Event::Recopy(table) | Event::Drop(table) => {
                Self::Clear(table.name.clone())
            }
            _ => Self::Nothing,
        }
    }
}

pub(crate) struct OwnSubject {
    is_shared: bool,
    is_layered: bool,
    pub(super) disk: Disk<Mirrored>,
    info: SinkInfo,
}

impl OwnSubject {
    pub(crate) fn new(disk: Disk<Mirrored>, setup: &Setup) -> Self {
        disk.tamper(|mirrored| mirrored.goes_by_key = setup.skips_cascades);
        let info = match setup.sink {
            SinkKind::Atomic => SinkInfo::new("simulated", Guarantee::Atomic),
            SinkKind::Convergent => SinkInfo::new("simulated", Guarantee::Convergent),
            SinkKind::Volatile | SinkKind::InProcess => {
                SinkInfo::new("simulated", Guarantee::Atomic).volatile()
            }
        };
        let info = if setup.large_batches { info.large_batches() } else { info };
        let info = info.reads_back(if setup.write_only { ReadBack::Nothing } else { ReadBack::Rows });
        let info = info.commit_interval(Duration::from_millis(setup.commit_interval_ms.into()));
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
            is_layered: setup.layered,
            disk,
            info: info.rewrite(if setup.rewrite_unique { Rewrite::AllUnique } else { Rewrite::Key }),
        }
    }
}

impl Subject for OwnSubject {
    type Sink = OwnSink;

    fn connect(&self) -> Result<OwnSink> {
        Ok(OwnSink::new(self.disk.clone(), self.info.clone(), self.is_layered))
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
                // A server may lose a job's batch and rows, and keep its records.
                records: match &backup {
                    Some(backup) => backup.records.clone(),
                    None if self.is_shared => std::mem::take(&mut mirrored.records),
                    None => Records::new(),
                },
                backup,
                is_backup_kept: held.is_some(),
                is_restored: held.is_some(),
                goes_by_key: mirrored.goes_by_key,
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
    pending: Vec<Edit>,
    /// How many events of the batch it has been given, if it is not atomic.
    written: usize,
    waived: Vec<TableName>,
}

impl SimSink {
    pub(super) fn new(disk: Disk<Mirrored>, info: SinkInfo) -> Self {
        Self { disk, info, run: None, held: None, pending: Vec::new(), written: 0, waived: Vec::new() }
    }

    /// Fences older runs, and returns what it holds. Unless it `starts_over` by itself, it leaves that to its caller.
    pub(super) async fn fence(&mut self, run: &Run, starts_over: bool) -> Result<(Option<BatchId>, Records)> {
        self.pending.clear();
        self.written = 0;
        let run = self.run.insert(run.clone()).clone();
        let witness = self.disk.witness();
        let fence = move |mirrored: &mut Mirrored| {
            run.check_epoch(mirrored.epoch)?;
            if starts_over && mirrored.held.is_some_and(|held| run.may_start_over(held)) {
                witness.count(Situation::StartedOver);
                mirrored.start_over();
            }
            mirrored.epoch = run.epoch();
            mirrored.opened = run.epoch();
            Ok((mirrored.held, mirrored.records.clone()))
        };
        self.disk.write(fence).await.inspect(|(held, _)| self.held = *held)
    }

    /// One write that an older run cannot make.
    async fn fenced(&self, change: impl FnOnce(&mut Mirrored) -> Result<()> + Send + 'static) -> Result<()> {
        let run = self.run.clone().expect("a sink is opened first");
        self.disk.write(move |mirrored| mirrored.check_open(&run).and_then(|()| change(mirrored))).await
    }

    pub(super) async fn edit(&mut self, mut edits: Vec<Edit>) -> Result<()> {
        if self.info.guarantee != Guarantee::Convergent {
            self.pending.append(&mut edits);
        }
        while !edits.is_empty() {
            let some = Vec::from_iter(edits.drain(..edits.len().min(EVENTS_PER_WRITE)));
            let (first, waived) = (self.written, self.waived.clone());
            self.written += some.len();
            self.fenced(move |mirrored| {
                for (number, edit) in (first..).zip(some) {
                    if number >= mirrored.applied {
                        if !matches!(&edit, Edit::Change(table, ..) if waived.contains(&table.name)) {
                            mirrored.apply(edit);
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

    /// Stores the batch `id` and the `records`, if `check` accepts the batch that is held. With no batch, it starts over.
    pub(super) async fn store(
        &mut self,
        id: Option<BatchId>,
        records: Records,
        check: impl FnOnce(Option<BatchId>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.written = 0;
        self.held = id;
        let pending = std::mem::take(&mut self.pending);
        self.fenced(move |mirrored| {
            check(mirrored.held)?;
            pending.into_iter().for_each(|edit| mirrored.apply(edit));
            mirrored.held = id;
            mirrored.records = records;
            mirrored.applied = 0;
            mirrored.is_restored = false;
            match id {
                None => mirrored.start_over(),
                Some(id) if id.number % 5 == 0 && !mirrored.is_backup_kept => mirrored.back_up(false),
                Some(_) => {}
            }
            Ok(())
        })
        .await
    }
}

impl Sink for SimSink {
    fn info(&self) -> SinkInfo {
        self.info.clone()
    }

    async fn open(&mut self, run: &Run) -> Result<Option<BatchId>> {
        Ok(self.fence(run, true).await?.0)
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
        self.edit(part.events().map(Edit::from).collect()).await
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        let commit = commit.clone();
        self.store(Some(commit.id()), Records::new(), move |held| commit.check_follows(held)).await
    }
}
