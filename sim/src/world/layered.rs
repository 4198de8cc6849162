//! The simulated sinks as backends under the sink layer, and a check of the records that its planner has them keep.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;

use plimsoll_engine::machine;
use plimsoll_engine::{
    BatchId, Commit, Committing, Error, ErrorKind, Holdings, Part, Result, Run, Sink, SinkInfo, Table,
    TableName,
};
use plimsoll_kit::sink::{Backend, Batch, Contents, CopyState, LayeredSink, Operation, StoredTable};
use plimsoll_kit::{Place, Routes};

use super::Disk;
use super::sinks::{Edit, Mirrored, SimSink};
use crate::witness::Situation;

pub(super) type Records = BTreeMap<TableName, (CopyState, Place)>;

pub(crate) struct SimBackend {
    sink: SimSink,
    disk: Disk<Mirrored>,
    /// As the open batch leaves them.
    records: Records,
}

impl SimBackend {
    fn set_stage(&mut self, name: &TableName, stage: CopyState) {
        self.records.get_mut(name).into_iter().for_each(|(own, _)| *own = stage);
    }
}

impl Backend for SimBackend {
    type Config = (Disk<Mirrored>, SinkInfo);

    async fn open(config: &Arc<Self::Config>, run: &Run) -> Result<(Self, Contents)> {
        let disk = config.0.clone();
        let info = config.1.clone();
        let mut sink = SimSink::new(disk.clone(), info);
        let (batch, records) = sink.fence(run, false).await?;
        let tables =
            records.clone().into_iter().map(|(name, (stage, place))| StoredTable::new(name, stage, place));
        Ok((Self { sink, disk, records }, Contents::new(batch, tables)))
    }

    async fn apply(&mut self, operation: Operation<'_>) -> Result<()> {
        let name = operation.table_name();
        let edit = match operation {
            Operation::Write(rows) => return self.sink.edit(rows.changes().map(Edit::from).collect()).await,
            Operation::Create(_, place) | Operation::Adopt(_, place) => {
                self.records.insert(name.clone(), (CopyState::Copying, place.clone()));
                Edit::Nothing
            }
            Operation::Publish(_) => {
                self.set_stage(name, CopyState::Live);
                Edit::Nothing
            }
            Operation::Alter(reshape) => Edit::Reshape(Box::new(reshape.clone())),
            Operation::Clear(_) => Edit::Clear(name.clone()),
            // The oracle knows only the rows that are current.
            Operation::Retire(_) => {
                self.set_stage(name, CopyState::Stale);
                Edit::Clear(name.clone())
            }
            Operation::Discard(_) | Operation::DiscardLeftover(_) => {
                let is_leftover = matches!(operation, Operation::DiscardLeftover(_));
                self.disk.witness().count_if(is_leftover, Situation::LeftoverDiscarded);
                self.records.remove(name);
                Edit::Clear(name.clone())
            }
        };
        self.sink.edit(vec![edit]).await
    }

    async fn commit(&mut self, batch: &Batch<'_>) -> Result<()> {
        self.disk.witness().count_if(batch.id.is_none(), Situation::StartedOver);
        let previous = batch.previous;
        let check = move |held| match held == previous {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::Outage, "the sink holds another batch than the last")),
        };
        self.sink.store(batch.id, self.records.clone(), check).await
    }

    async fn probe(&mut self) -> Result<()> {
        self.sink.probe().await
    }

    async fn read_back(&mut self, holdings: Holdings) -> Result<Holdings> {
        self.sink.read_back(holdings).await
    }

    fn waive(&mut self, tables: &[TableName]) {
        self.sink.waive(tables);
    }

    fn spawn(work: Pin<Box<dyn Future<Output = ()> + Send>>) -> Result<()> {
        madsim::task::spawn(work);
        Ok(())
    }
}

/// A simulated sink, as either kind that a user may write.
pub(crate) enum OwnSink {
    Plain(SimSink),
    Layered { sink: LayeredSink<SimBackend>, disk: Disk<Mirrored>, run: Option<Run> },
}

impl OwnSink {
    pub(super) fn new(disk: Disk<Mirrored>, info: SinkInfo, is_layered: bool) -> Self {
        if !is_layered {
            return Self::Plain(SimSink::new(disk, info));
        }
        let sink = LayeredSink::new(Arc::new((disk.clone(), info.clone())), Routes::default(), info);
        Self::Layered { sink, disk, run: None }
    }
}

/// What is wrong with the records that were stored with `commit`, if anything.
fn fault(records: &Records, commit: &Commit, run: &Run) -> Option<String> {
    let progress = &commit.checkpoint().progress;
    let stage = |name| records.get(name).map(|(stage, _)| *stage);
    for entry in progress.tables.values() {
        if entry.stage == machine::Stage::Live && stage(&entry.name) != Some(CopyState::Live) {
            return Some(format!("{} is copied, but not published", entry.name));
        }
        if entry.is_at_rest() && stage(&entry.name).is_some_and(|stage| stage != CopyState::Stale) {
            return Some(format!("{} gets no changes, but is not retired", entry.name));
        }
    }
    let is_listed = |name: &TableName| progress.tables.values().any(|entry| entry.name == *name);
    let mut leftovers =
        records.keys().filter(|name| progress.is_live() && !is_listed(name) && run.may_drop(name));
    leftovers.next().map(|name| format!("{name} is gone from the job, but not discarded"))
}

macro_rules! either {
    ($own:expr, $sink:ident => $call:expr) => {
        match $own {
            OwnSink::Plain($sink) => $call,
            OwnSink::Layered { sink: $sink, .. } => $call,
        }
    };
}

impl Sink for OwnSink {
    fn info(&self) -> SinkInfo {
        either!(self, sink => sink.info())
    }

    async fn open(&mut self, run: &Run) -> Result<Option<BatchId>> {
        if let Self::Layered { run: own, .. } = self {
            *own = Some(run.clone());
        }
        either!(self, sink => sink.open(run).await)
    }

    async fn resume(&mut self, tables: &[Arc<Table>]) -> Result<()> {
        either!(self, sink => sink.resume(tables).await)
    }

    async fn read_back(&mut self, holdings: Holdings) -> Result<Holdings> {
        either!(self, sink => sink.read_back(holdings).await)
    }

    fn waive(&mut self, tables: &[TableName]) {
        either!(self, sink => sink.waive(tables));
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        either!(self, sink => sink.write(part).await)
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        either!(self, sink => sink.commit(commit).await)
    }

    async fn begin_commit(&mut self, commit: &Commit) -> Result<Option<Committing>> {
        let Self::Layered { sink, disk, run } = self else { return self.commit(commit).await.map(|()| None) };
        let committing = sink.begin_commit(commit).await?.expect("the layer does not wait for a commit");
        let disk = disk.clone();
        let commit = commit.clone();
        let run = run.clone().expect("a sink is opened first");
        Ok(Some(Box::pin(async move {
            committing.await?;
            let is_held = |mirrored: &Mirrored| mirrored.batch() == Some(commit.id());
            let fault =
                disk.read(|mirrored| fault(&mirrored.records, &commit, &run).filter(|_| is_held(mirrored)));
            fault.map_or(Ok(()), |fault| {
                Err(disk.witness().breach(format_args!("in the sink layer, {fault}")))
            })
        })))
    }

    async fn probe(&mut self) -> Result<()> {
        either!(self, sink => sink.probe().await)
    }

    async fn close(&mut self) -> Result<()> {
        either!(self, sink => sink.close().await)
    }
}
