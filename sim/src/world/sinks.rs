//! The simulated sinks: one that commits a batch in one write, and one that writes a few rows at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_engine::{
    BatchId, Commit, Event, Guarantee, Part, Result, Rewrite, Run, Sink, SinkInfo, TableName,
};

use super::Disk;
use crate::plan::{Setup, SinkKind};
use crate::{Contents, Subject};

const ROWS_PER_WRITE: usize = 4;

/// A table's name, and the cells of a key.
type Key = (Arc<str>, Arc<[u8]>);
/// A row to set, or with `None` to remove.
type Write = (Key, Option<Arc<[u8]>>);

#[derive(Clone, Default)]
pub(crate) struct Mirrored {
    epoch: u64,
    held: Option<BatchId>,
    rows: BTreeMap<Key, Arc<[u8]>>,
}

impl Mirrored {
    fn apply(&mut self, writes: Vec<Write>) {
        for (key, row) in writes {
            match row {
                Some(row) => self.rows.insert(key, row),
                None => self.rows.remove(&key),
            };
        }
    }
}

pub(crate) struct OwnSubject {
    is_shared: bool,
    disk: Disk<Mirrored>,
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
            pending: Vec::new(),
            names: BTreeMap::new(),
        })
    }

    async fn read_back(&self, contents: &mut Contents) -> Result<Option<BatchId>> {
        Ok(self.disk.read(|mirrored| {
            mirrored.rows.iter().for_each(|((table, _), row)| contents.add_bytes(table, row));
            mirrored.held
        }))
    }

    fn is_shared(&self) -> bool {
        self.is_shared
    }

    fn wipe(&self) {
        let kept = |epoch| if self.is_shared { epoch } else { 0 };
        self.disk
            .tamper(|mirrored| *mirrored = Mirrored { epoch: kept(mirrored.epoch), ..Mirrored::default() });
    }
}

pub(crate) struct SimSink {
    disk: Disk<Mirrored>,
    info: SinkInfo,
    run: Option<Run>,
    pending: Vec<Write>,
    names: BTreeMap<TableName, Arc<str>>,
}

impl SimSink {
    /// One write that an older run cannot make.
    async fn fenced(&self, change: impl FnOnce(&mut Mirrored) -> Result<()> + Send + 'static) -> Result<()> {
        let run = self.run.clone().expect("a sink is opened first");
        self.disk.write(move |mirrored| run.check_epoch(mirrored.epoch).and_then(|()| change(mirrored))).await
    }
}

impl Sink for SimSink {
    fn info(&self) -> SinkInfo {
        self.info.clone()
    }

    async fn open(&mut self, run: &Run) -> Result<Option<BatchId>> {
        self.pending.clear();
        let run = self.run.insert(run.clone()).clone();
        let fence = move |mirrored: &mut Mirrored| {
            run.check_epoch(mirrored.epoch)?;
            mirrored.epoch = run.epoch();
            Ok(mirrored.held)
        };
        self.disk.write(fence).await
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        for event in part.events() {
            let Event::Change(change) = event else { continue };
            let (name, mut key) = (&change.table.name, Vec::new());
            if !self.names.contains_key(name) {
                self.names.insert(name.clone(), name.to_string().into());
            }
            change
                .after
                .or(change.before)
                .expect("a change has an image")
                .project(&change.table.key.columns, &mut key);
            self.pending.push((
                (Arc::clone(&self.names[name]), key.into()),
                change.after.map(|row| row.as_bytes().into()),
            ));
        }
        while self.info.guarantee == Guarantee::Convergent && !self.pending.is_empty() {
            let some = self.pending.drain(..ROWS_PER_WRITE.min(self.pending.len())).collect();
            self.fenced(|mirrored| {
                mirrored.apply(some);
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        let (commit, pending) = (commit.clone(), std::mem::take(&mut self.pending));
        self.fenced(move |mirrored| {
            commit.check_follows(mirrored.held)?;
            mirrored.apply(pending);
            mirrored.held = Some(commit.id());
            Ok(())
        })
        .await
    }
}
