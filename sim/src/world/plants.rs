//! Planted bugs, which test the checks. Each is a wrapper around a port: the engine has no hook for any.

use std::sync::{Arc, Mutex};

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use plimsoll_columns::lineage::{Definition, Lineage, ReadLineage};
use plimsoll_engine::machine::Progress;
use plimsoll_engine::source::{
    Bound, Catalog, Changes, Chunk, Connect, Cursor, Ddl, Effect, FollowCascades, KeyRange, LogEvent, Origin,
    Packed, Packet, Pages, Proof, ReadLog, ReadSchemas, ReadTables, Scope, Source, Window,
};
use plimsoll_engine::{
    BatchId, Commit, Committing, Guarantee, Holdings, KeptStore, Op, Part, Position, Reshape, Result, Run,
    Sink, SinkInfo, Store, StoreWrite, Table, TableName,
};

use crate::model::LoggedRows;
use crate::{Contents, Subject, lock};

/// A bug to plant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plant {
    /// The low mark is the binlog's end, as in the textbook recipe.
    PositionLowMark,
    /// The high mark is taken before the SELECT.
    EarlyHighMark,
    /// Changes are routed by the bytes of their keys, not by the index's order.
    ByteOrderKeys,
    /// The stream loses the first row event after each connect.
    LostEvent,
    /// The stream hands over its whole backlog as one packet.
    UnboundedPackets,
    /// The sink commits a batch on top of whatever it holds.
    NoPredecessor,
    /// The sink acknowledges a commit before it is durable.
    EarlyAck,
    /// The sink ignores epochs.
    IgnoreEpochs,
    /// The sink keeps uncommitted rows when it is opened again.
    KeepUncommitted,
    /// A sink that is not atomic says that it delivers exactly once.
    FalseGuarantee,
    /// The store acknowledges a checkpoint before it is durable.
    LazyCheckpoint,
    /// The catalog has no high mark, and so passes for the schemas at the stream's position.
    UnmarkedCatalog,
    /// A snapshot claims to see all that was logged by its high mark.
    LyingWindow,
    /// Every ALTER has its table read again.
    NeedlessRecopy,
    /// After a failover, the stream shows transactions that the job already has.
    ForgetfulFailover,
    /// The sink leaves a table out when it is read back.
    ShortReadBack,
    /// No update is said to cascade.
    DeletesOnly,
    /// Foreign keys match texts by their bytes.
    ByteMatch,
    /// The source does not stream the ancestors that are not captured.
    UnfollowedAncestor,
    /// A crash takes half of the last write to the kept rows, though it was synced.
    TornKeptWrite,
    /// The stream says nothing of a write that was logged without its rows.
    SilentWrite,
    /// A table that is read again in another shape is always copied again.
    NoBridge,
    /// The source acknowledges the binlog's end, which no checkpoint may have reached.
    AcknowledgedEnd,
    /// A child table's chunk that is read again still has the rows that a cascade has since changed.
    RepeatedChunk,
    /// A server that skips cascades is said not to.
    TrustedCascades,
    /// The stream says nothing of where an ALTER moves columns.
    SilentRename,
}

impl Plant {
    /// Each plant, with its name.
    pub const ALL: [(&str, Self); 26] = [
        ("position-low-mark", Self::PositionLowMark),
        ("early-high-mark", Self::EarlyHighMark),
        ("byte-order-keys", Self::ByteOrderKeys),
        ("lost-event", Self::LostEvent),
        ("unbounded-packets", Self::UnboundedPackets),
        ("no-predecessor", Self::NoPredecessor),
        ("early-ack", Self::EarlyAck),
        ("ignore-epochs", Self::IgnoreEpochs),
        ("keep-uncommitted", Self::KeepUncommitted),
        ("false-guarantee", Self::FalseGuarantee),
        ("lazy-checkpoint", Self::LazyCheckpoint),
        ("unmarked-catalog", Self::UnmarkedCatalog),
        ("lying-window", Self::LyingWindow),
        ("needless-recopy", Self::NeedlessRecopy),
        ("forgetful-failover", Self::ForgetfulFailover),
        ("short-read-back", Self::ShortReadBack),
        ("deletes-only", Self::DeletesOnly),
        ("byte-match", Self::ByteMatch),
        ("unfollowed-ancestor", Self::UnfollowedAncestor),
        ("torn-kept-write", Self::TornKeptWrite),
        ("silent-write", Self::SilentWrite),
        ("no-bridge", Self::NoBridge),
        ("acknowledged-end", Self::AcknowledgedEnd),
        ("repeated-chunk", Self::RepeatedChunk),
        ("trusted-cascades", Self::TrustedCascades),
        ("silent-rename", Self::SilentRename),
    ];
}

/// It keeps the run's chunks for [`Plant::RepeatedChunk`].
pub(super) struct PlantedSource<S>(S, Option<Plant>, Mutex<Vec<(Table, KeyRange, Chunk)>>);

impl<S> PlantedSource<S> {
    pub(super) fn new(source: S, plant: Option<Plant>) -> Self {
        Self(source, plant, Mutex::default())
    }

    /// The first chunk that the run has read of this range, with the high mark of the latest.
    fn repeated(&self, table: &Table, range: &KeyRange, latest: Chunk) -> Chunk {
        if self.1 != Some(Plant::RepeatedChunk) || table.foreign_keys.is_empty() {
            return latest;
        }
        let mut chunks = lock(&self.2);
        if let Some((.., first)) =
            chunks.iter().find(|(own, own_range, _)| own == table && own_range == range)
        {
            return Chunk { high: latest.high, ..first.clone() };
        }
        chunks.push((table.clone(), range.clone(), latest.clone()));
        latest
    }

    fn sorted(&self, bound: Bound) -> Bound {
        if self.1 == Some(Plant::ByteOrderKeys) { Bound { sort: bound.key.clone(), ..bound } } else { bound }
    }
}

impl<S: Source<Rows = LoggedRows>> Connect for PlantedSource<S> {
    async fn connect(&self) -> Result<Origin> {
        lock(&self.2).clear();
        let origin = self.0.connect().await?;
        Ok(Origin {
            may_skip_cascades: origin.may_skip_cascades && self.1 != Some(Plant::TrustedCascades),
            ..origin
        })
    }

    async fn check_patterns(&self) -> Result<()> {
        self.0.check_patterns().await
    }

    async fn takeover(&self) -> Result<Option<Cursor>> {
        self.0.takeover().await
    }

    async fn locate(&self, origin: &Origin, cursor: &Cursor) -> Result<Cursor> {
        let found = self.0.locate(origin, cursor).await?;
        let forgets = self.1 == Some(Plant::ForgetfulFailover) && found != *cursor;
        Ok(if forgets { Cursor::at(found.position) } else { found })
    }

    fn needs_history(&self) -> bool {
        self.0.needs_history()
    }

    async fn resume(&self, earlier: Option<&Progress>, cursor: Cursor, skips: bool) -> Result<Cursor> {
        self.0.resume(earlier, cursor, skips).await
    }
}

impl<S: Source<Rows = LoggedRows>> ReadLog for PlantedSource<S> {
    type Rows = S::Rows;
    type Alter = S::Alter;

    async fn end(&self) -> Result<Position> {
        let end = self.0.end().await?;
        if self.1 == Some(Plant::AcknowledgedEnd) {
            self.0.acknowledge(&Cursor::at(end));
        }
        Ok(end)
    }

    async fn prove(&self) -> Result<Proof> {
        if self.1 == Some(Plant::PositionLowMark) {
            return Ok(Proof { end: self.0.end().await?, ..Proof::default() });
        }
        self.0.prove().await
    }

    fn stream(&self, from: Cursor) -> BoxStream<'static, Result<Packet<Self>>> {
        let mut to_lose = self.1 == Some(Plant::LostEvent);
        let is_silent = self.1 == Some(Plant::SilentWrite);
        let hides_renames = self.1 == Some(Plant::SilentRename);
        let packets = self.0.stream(from).map_ok(move |mut events| {
            events.retain(|event| {
                !(hides_renames && matches!(event, LogEvent::Note(key, Some(text)) if **key == *Lineage::NOTE && text.contains("Alter")))
            });
            events.retain(|event| !(matches!(event, LogEvent::Rows(..)) && std::mem::take(&mut to_lose)));
            events.retain(|event| {
                !(is_silent && matches!(event, LogEvent::Ddl(Ddl { effect: Effect::UnloggedWrite(_), .. })))
            });
            events
        });
        if self.1 == Some(Plant::UnboundedPackets) {
            let mut backlog = Vec::new();
            let until_heartbeat = move |events: Vec<_>| match events.is_empty() {
                true => std::mem::take(&mut backlog),
                false => {
                    backlog.extend(events);
                    Vec::new()
                }
            };
            return packets.map_ok(until_heartbeat).boxed();
        }
        packets.boxed()
    }

    fn acknowledge(&self, oldest: &Cursor) {
        self.0.acknowledge(oldest);
    }

    fn decode(&self, table: &Table, rows: &S::Rows) -> Result<Changes> {
        self.0.decode(table, rows)
    }

    async fn interpret(&self, table: &Arc<Table>, alter: S::Alter) -> Result<Effect> {
        let effect = self.0.interpret(table, alter).await?;
        Ok(if self.1 == Some(Plant::NeedlessRecopy) { Effect::Replace("a plant".to_owned()) } else { effect })
    }
}

impl<S: Source<Rows = LoggedRows>> ReadSchemas for PlantedSource<S> {
    fn captures(&self, name: &TableName) -> bool {
        self.0.captures(name)
    }

    async fn describe(&self, scope: &Scope) -> Result<Catalog> {
        let catalog = self.0.describe(scope).await?;
        let high = if self.1 == Some(Plant::UnmarkedCatalog) { Position::default() } else { catalog.high };
        Ok(Catalog { high, ..catalog })
    }

    async fn prepare(&self, table: &Arc<Table>) -> Result<()> {
        self.0.prepare(table).await
    }

    fn keep_only(&self, needed: &dyn Fn(&TableName) -> bool) {
        self.0.keep_only(needed);
    }

    fn bridge(&self, old: &Arc<Table>, new: &Arc<Table>) -> Option<Reshape> {
        self.0.bridge(old, new).filter(|_| self.1 != Some(Plant::NoBridge))
    }
}

impl<S: Source<Rows = LoggedRows>> ReadTables for PlantedSource<S> {
    async fn cut(&self, table: &Table, range: &KeyRange, rows: usize) -> Result<Option<Vec<Bound>>> {
        let bounds = self.0.cut(table, range, rows).await?;
        Ok(bounds.map(|bounds| bounds.into_iter().map(|bound| self.sorted(bound)).collect()))
    }

    async fn read(
        &self,
        table: &Table,
        range: &KeyRange,
        rows: usize,
        size_bytes: usize,
    ) -> Result<Option<Chunk>> {
        let early = if self.1 == Some(Plant::EarlyHighMark) { Some(self.0.end().await?) } else { None };
        let Some(chunk) = self.0.read(table, range, rows, size_bytes).await? else { return Ok(None) };
        let Chunk { rows, rest, high } = self.repeated(table, range, chunk);
        Ok(Some(Chunk { rows, rest: rest.map(|bound| self.sorted(bound)), high: early.unwrap_or(high) }))
    }

    async fn open_snapshot(&self, table: &Table, rows: usize, size_bytes: usize) -> Result<(Window, Pages)> {
        let (window, pages) = self.0.open_snapshot(table, rows, size_bytes).await?;
        let low = if self.1 == Some(Plant::LyingWindow) { window.high } else { window.low };
        Ok((Window { low, ..window }, pages))
    }

    async fn sort_keys(&self, table: &Table, keys: Packed) -> Result<Packed> {
        if self.1 == Some(Plant::ByteOrderKeys) { Ok(keys) } else { self.0.sort_keys(table, keys).await }
    }
}

impl<S: Source<Rows = LoggedRows>> FollowCascades for PlantedSource<S> {
    fn follow(&self, ancestors: &[TableName]) {
        self.0.follow(if self.1 == Some(Plant::UnfollowedAncestor) { &[] } else { ancestors });
    }

    fn may_cascade(&self, rows: &LoggedRows) -> bool {
        let is_overlooked =
            self.1 == Some(Plant::DeletesOnly) && rows.changes.iter().any(|record| record.op == Op::Update);
        self.0.may_cascade(rows) && !is_overlooked
    }

    fn match_key(&self, collation: &str, text: &str, out: &mut Vec<u8>) -> bool {
        if self.1 == Some(Plant::ByteMatch) {
            out.extend(text.bytes());
            return true;
        }
        self.0.match_key(collation, text, out)
    }

    async fn match_keys(&self, collation: &str, texts: Packed) -> Result<Packed> {
        self.0.match_keys(collation, texts).await
    }
}

impl<S: ReadLineage<Rows = LoggedRows>> ReadLineage for PlantedSource<S> {
    fn definitions(table: &Table) -> Vec<Definition> {
        S::definitions(table)
    }

    fn giving_lineage(self) -> Self {
        Self(self.0.giving_lineage(), self.1, self.2)
    }

    async fn lineage(&self, from: &Cursor, to: Position, take: impl FnMut(Lineage) + Send) -> Result<()> {
        self.0.lineage(from, to, take).await
    }

    async fn prepare_without(&self, table: &Arc<Table>, excluded: &[usize]) -> Result<()> {
        self.0.prepare_without(table, excluded).await
    }

    fn bridge_masking(
        &self,
        old: &Arc<Table>,
        new: &Arc<Table>,
        _: impl Fn(&str) -> bool,
    ) -> Option<Reshape> {
        self.bridge(old, new)
    }
}

pub(super) struct PlantedStore<S> {
    pub(super) store: S,
    pub(super) plant: Option<Plant>,
    pub(super) unwritten: Option<StoreWrite>,
}

impl<S: Store> Store for PlantedStore<S> {
    async fn claim(&mut self) -> Result<u64> {
        self.unwritten = None;
        self.store.claim().await
    }

    async fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        self.store.get(key).await
    }

    async fn keys(&mut self, prefix: &str) -> Result<Vec<String>> {
        self.store.keys(prefix).await
    }

    fn kept(&mut self) -> Result<Box<dyn KeptStore>> {
        self.store.kept()
    }

    async fn write(&mut self, write: StoreWrite) -> Result<()> {
        if let Some(unwritten) = self.unwritten.take() {
            self.store.write(unwritten).await?;
        }
        if self.plant == Some(Plant::LazyCheckpoint) && write.batch.is_some() {
            self.unwritten = Some(write);
            return Ok(());
        }
        self.store.write(write).await
    }
}

pub(super) struct PlantedSink<U: Subject> {
    sink: U::Sink,
    subject: Arc<U>,
    plant: Option<Plant>,
    uncommitted: Vec<Part>,
    acknowledged: Option<Commit>,
}

impl<U: Subject> PlantedSink<U> {
    pub(super) fn new(sink: U::Sink, subject: Arc<U>, plant: Option<Plant>) -> Self {
        Self { sink, subject, plant, uncommitted: Vec::new(), acknowledged: None }
    }
}

impl<U: Subject> Sink for PlantedSink<U> {
    fn info(&self) -> SinkInfo {
        let mut info = self.sink.info();
        if self.plant == Some(Plant::FalseGuarantee) && info.guarantee == Guarantee::Convergent {
            info.guarantee = Guarantee::ExactlyOnce;
        }
        info
    }

    async fn open(&mut self, run: &Run) -> Result<Option<BatchId>> {
        let epoch = if self.plant == Some(Plant::IgnoreEpochs) { 1 } else { run.epoch() };
        let held = if epoch == run.epoch() {
            self.sink.open(run).await?
        } else {
            self.sink.open(&Run::new(run.job(), epoch, Origin::default())).await?
        };
        self.acknowledged = None;
        for part in std::mem::take(&mut self.uncommitted) {
            self.sink.write(&part).await?;
        }
        Ok(held)
    }

    async fn resume(&mut self, tables: &[Arc<Table>]) -> Result<()> {
        self.sink.resume(tables).await
    }

    async fn read_back(&mut self, holdings: Holdings) -> Result<Holdings> {
        let mut holdings = self.sink.read_back(holdings).await?;
        let lost = holdings.tables().next().filter(|_| self.plant == Some(Plant::ShortReadBack)).cloned();
        lost.into_iter().for_each(|table| holdings.empty(&table.name));
        Ok(holdings)
    }

    fn waive(&mut self, tables: &[TableName]) {
        self.sink.waive(tables);
    }

    async fn probe(&mut self) -> Result<()> {
        self.sink.probe().await
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        if let Some(commit) = self.acknowledged.take() {
            self.sink.commit(&commit).await?;
        }
        self.uncommitted.extend((self.plant == Some(Plant::KeepUncommitted)).then(|| part.clone()));
        self.sink.write(part).await
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        match self.plant {
            Some(Plant::EarlyAck) => self.acknowledged = Some(commit.clone()),
            Some(Plant::NoPredecessor) => {
                let mut forged = commit.checkpoint().clone();
                forged.previous = self.subject.read_back(&mut Contents::default()).await?;
                self.sink.commit(&Arc::new(forged).into()).await?;
            }
            _ => self.sink.commit(commit).await?,
        }
        self.uncommitted.clear();
        Ok(())
    }

    async fn begin_commit(&mut self, commit: &Commit) -> Result<Option<Committing>> {
        match self.plant {
            Some(_) => self.commit(commit).await.map(|()| None),
            None => self.sink.begin_commit(commit).await,
        }
    }

    async fn close(&mut self) -> Result<()> {
        self.sink.close().await
    }
}
