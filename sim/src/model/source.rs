//! The source port over the simulated replica. It takes the same separate steps as the real one, so that the
//! database can move on between them.

use std::hash::Hash;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use futures::StreamExt;
use futures::stream::BoxStream;
use plimsoll_columns::lineage::{Definition, Lineage, ReadLineage};
use plimsoll_engine::machine::Progress;
use plimsoll_engine::source::{
    Bound, Catalog, Changes, Chunk, Connect, Cursor, Described, Effect, FollowCascades, KeyRange, Origin,
    Packed, Pages, Proof, ReadLog, ReadSchemas, ReadTables, Scope, Window,
};
use plimsoll_engine::{Error, ErrorKind, Position, Reshape, Result, Table, TableName};

use super::calls::{Pace, RunCalls};
use super::replica::check_server;
use super::view::View;
use super::{Alter, Database, Dump, Executed, LoggedRows, Packet, Replica, Slot, Transport, shapes};
use crate::lock;
use crate::plan::Refuser;
use crate::witness::{Situation, Witness};

const IGNORED_KEYS: &str = "ignored keys";

/// What a job's config says about its source.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The tables that its patterns leave out.
    pub excluded: Vec<TableName>,
    /// Whether a new job takes over at the start of the binlog.
    pub takeover: bool,
    pub(crate) pace: Option<Pace>,
    pub(crate) has_locks: bool,
    /// While this is set, another session has every table locked.
    pub is_locked: Arc<AtomicBool>,
    /// Whether the first server says that it may skip cascades.
    pub skips_cascades: bool,
    /// Whether it follows no foreign key of the schemas that a job has stored, as a server that logs cascades does not.
    pub ignores_stored_keys: bool,
    /// Whether it wants the job's last progress even after a start over, and whether there is known to be some.
    pub needs_history: bool,
    pub(crate) has_history: bool,
    /// Checks the job's acknowledgements against its streams.
    pub(crate) slot: Option<Arc<Slot>>,
    /// The epoch that the process has claimed last.
    pub(crate) epoch: Arc<AtomicU64>,
}

/// A [`Source`] over a [`Transport`].
#[derive(Debug)]
pub struct ModelSource<T>(Arc<Link<T>>);

#[derive(Debug)]
struct Link<T> {
    transport: T,
    settings: Settings,
    witness: Arc<Witness>,
    calls: Mutex<RunCalls>,
    gives_lineage: AtomicBool,
}

impl<T: Transport> ModelSource<T> {
    /// A source of every table, which nobody watches.
    pub fn new(transport: T) -> Self {
        Self::with_settings(transport, Settings::default())
    }

    /// The same, with these settings.
    pub fn with_settings(transport: T, settings: Settings) -> Self {
        Self::watched(transport, settings, Arc::default())
    }

    pub(crate) fn watched(transport: T, settings: Settings, witness: Arc<Witness>) -> Self {
        Self(Arc::new(Link {
            transport,
            settings,
            witness,
            calls: Mutex::default(),
            gives_lineage: false.into(),
        }))
    }
}

fn refusal(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Source, cause)
}

fn refused(table: &Table) -> Error {
    refusal(format_args!("{}{}", table.name, Replica::REFUSED))
}

impl<T: Transport> Link<T> {
    async fn ask<A: Hash + Send + Sync + 'static>(
        &self,
        query: impl FnOnce(&Database, SystemTime) -> Result<A> + Send + Sync + 'static,
    ) -> Result<A> {
        let server = lock(&self.calls).server;
        let call = self.transport.call(move |replica, now| {
            let database = replica.database();
            (check_server(&database, server).and_then(|()| query(&database, now)), now)
        });
        let (answer, now) = call.await?;
        self.witness.trace(&(&answer, now));
        answer
    }

    /// The shape, if it is the one that was prepared last.
    fn prepared(&self, table: &Table) -> Result<Arc<Table>> {
        let prepared = lock(&self.calls).prepared.get(&table.name).filter(|own| ***own == *table).cloned();
        prepared.ok_or_else(|| refusal(format_args!("{} is not prepared in this shape", table.name)))
    }

    async fn select<A: Hash + Send + Sync + 'static>(
        &self,
        table: &Table,
        range: &KeyRange,
        look: impl FnOnce(&View<'_>) -> A + Send + Sync + 'static,
    ) -> Result<A> {
        let table = self.prepared(table)?;
        let range = range.clone();
        let select = self.ask(move |database, now| {
            Ok(View::at(database, &table, &range, now).map(|view| (look(&view), view.is_garbled)))
        });
        let (answer, is_garbled) =
            select.await?.inspect_err(|_| self.witness.count(Situation::StaleRefused))?;
        self.witness.count_if(is_garbled, Situation::StaleGarbage);
        Ok(answer)
    }

    /// Whether the next SELECT finds its table locked. In a world that has locks, two in a row of every seven do.
    async fn meets_lock(&self) -> Result<bool> {
        let turn = {
            let mut calls = lock(&self.calls);
            calls.selects += 1;
            calls.selects
        };
        let is_locked = self.settings.has_locks && turn % 7 >= 5 || self.settings.is_locked.load(Relaxed);
        self.witness.count_if(is_locked, Situation::SelectLocked);
        if is_locked { self.ask(|_, _| Ok(true)).await } else { Ok(false) }
    }

    /// The tables that this run hears nothing of.
    fn unfollowed(&self) -> Vec<TableName> {
        let followed = &lock(&self.calls).followed;
        self.settings.excluded.iter().filter(|name| !followed.contains(name)).cloned().collect()
    }

    fn count_rows(&self, rows: &Changes) {
        lock(&self.calls).count_rows(rows.len(), self.settings.pace, &self.witness);
    }
}

impl<T: Transport> Connect for ModelSource<T> {
    async fn connect(&self) -> Result<Origin> {
        self.0.transport.reset();
        *lock(&self.0.calls) = RunCalls::default();
        let server = self.0.transport.call(|replica, _| replica.database().server()).await?;
        lock(&self.0.calls).server = server;
        let selection = self.0.settings.excluded.iter().map(|name| format!("{name}\n")).collect();
        // The model's servers share their rows, so a takeover on a later one meets what the first has skipped.
        let may_skip_cascades = self.0.settings.skips_cascades && (server == 0 || self.0.settings.takeover);
        Ok(Origin { server: server.to_string(), log_name: "binlog".to_owned(), selection, may_skip_cascades })
    }

    async fn check_patterns(&self) -> Result<()> {
        Ok(())
    }

    async fn takeover(&self) -> Result<Option<Cursor>> {
        if !self.0.settings.takeover {
            return Ok(None);
        }
        self.0.ask(|database, _| Ok(Some(Cursor::at(database.binlog().items[0].end)))).await
    }

    async fn locate(&self, origin: &Origin, cursor: &Cursor) -> Result<Cursor> {
        if origin.server == lock(&self.0.calls).server.to_string() {
            return Ok(cursor.clone());
        }
        let executed = Executed::noted(cursor).ok_or_else(|| refusal(Replica::STRANGER))?;
        let located = self.0.ask(move |database, _| {
            let binlog = database.binlog();
            if !binlog.last().executed.covers(&executed) {
                return Err(refusal(Replica::LACKING));
            }
            let item =
                &binlog.items[binlog.items.partition_point(|item| executed.covers(&item.executed)) - 1];
            Ok((item.end, item.executed != executed))
        });
        let (position, is_reordered) = located.await?;
        self.0.witness.count_if(is_reordered, Situation::FailoverReordered);
        Ok(Cursor { position, ..cursor.clone() })
    }

    fn needs_history(&self) -> bool {
        self.0.settings.needs_history
    }

    async fn resume(&self, earlier: Option<&Progress>, cursor: Cursor, skips: bool) -> Result<Cursor> {
        let Link { settings, witness, calls, .. } = &*self.0;
        if settings.needs_history && settings.has_history && earlier.is_none() {
            return Err(witness.breach("the source is not given the job's last progress"));
        }
        let same_server = earlier.filter(|earlier| earlier.origin.server == lock(calls).server.to_string());
        if !skips && same_server.is_some_and(|earlier| earlier.cursor != cursor) {
            return Err(witness.breach("the source is not told that the job skips some of the binlog"));
        }
        Ok(cursor)
    }
}

impl<T: Transport> ReadLog for ModelSource<T> {
    type Rows = LoggedRows;
    type Alter = Alter;

    async fn end(&self) -> Result<Position> {
        self.0.ask(|database, _| Ok(database.end())).await
    }

    async fn prove(&self) -> Result<Proof> {
        let end = self.end().await?;
        let proof = self.0.ask(move |database, now| {
            let hidden = database.binlog().entries().filter(|&entry| !database.shows(entry, now));
            let (anonymous, named) = match database.setup.gtids {
                true => (0, hidden.map(|entry| entry.to_string()).collect()),
                false => (hidden.count() as u64, Vec::new()),
            };
            Ok(Proof::from_unfinished(end, anonymous, named, !database.setup.unordered))
        });
        proof.await
    }

    fn stream(&self, from: Cursor) -> BoxStream<'static, Result<Packet>> {
        let excluded = self.0.unfollowed();
        let server = lock(&self.0.calls).server;
        if let Some(slot) = &self.0.settings.slot {
            slot.note_stream(server, self.0.settings.epoch.load(Relaxed), from.position);
        }
        self.0.transport.dump(Dump {
            server,
            from,
            excluded,
            gives_lineage: self.0.gives_lineage.load(Relaxed),
        })
    }

    fn acknowledge(&self, oldest: &Cursor) {
        let server = lock(&self.0.calls).server;
        if let Some(slot) = &self.0.settings.slot {
            slot.acknowledge(server, self.0.settings.epoch.load(Relaxed), oldest.position);
        }
    }

    fn decode(&self, table: &Table, rows: &LoggedRows) -> Result<Changes> {
        self.0.witness.trace(&rows.changes);
        let is_own = self.0.prepared(table)? == rows.schema;
        is_own
            .then(|| rows.changes.clone())
            .ok_or_else(|| refusal(format_args!("rows were logged {}", Replica::MISFIT)))
    }

    async fn interpret(&self, table: &Arc<Table>, alter: Alter) -> Result<Effect> {
        self.0.ask(|_, _| Ok(())).await?;
        (*table == alter.before)
            .then_some(alter.effect)
            .ok_or_else(|| refusal(format_args!("an ALTER ran {}", Replica::MISFIT)))
    }
}

impl<T: Transport> ReadSchemas for ModelSource<T> {
    fn captures(&self, name: &TableName) -> bool {
        !self.0.settings.excluded.contains(name)
    }

    async fn describe(&self, scope: &Scope) -> Result<Catalog> {
        let turn = {
            let catalogs = &mut lock(&self.0.calls).catalogs;
            std::mem::replace(catalogs, *catalogs + 1)
        };
        self.0.witness.count_if(turn > 0, Situation::CatalogReadAgain);
        let scope = scope.clone();
        let excluded = self.0.unfollowed();
        let is_locked = self.0.settings.is_locked.load(Relaxed);
        let read = self.0.ask(move |database, now| {
            let mut catalog = Catalog::default();
            let mut is_stale = false;
            let is_wanted = |name| scope.contains(name) && !excluded.contains(name);
            for own in database.tables.iter().filter(|table| is_wanted(&table.base.name)) {
                let schema = own.schema_version_by(|entry| database.shows(entry, now)).schema.clone();
                is_stale |= schema != own.schema;
                // Every third read finds each table locked. As on a real server, those that are refused come first.
                let is_deferred = is_locked
                    || database.setup.paged_catalog && (turn % 3 == 1 || !catalog.tables.is_empty());
                match schema {
                    Some(table) if shapes::is_refused_by(&table, Refuser::Catalog) => {
                        catalog.refused.push((table.name.clone(), refused(&table)))
                    }
                    Some(table) if is_deferred && !shapes::is_refused(&table) => {
                        catalog.deferred.push(table.name.clone())
                    }
                    Some(table) => {
                        catalog.tables.push(Described { table, estimated_rows: 0, estimated_row_bytes: 0 })
                    }
                    None => {}
                }
            }
            catalog.deferred.sort();
            Ok((catalog, is_stale))
        });
        let (catalog, is_stale) = read.await?;
        self.0.witness.count_if(is_stale, Situation::HiddenFromCatalog);
        self.0.witness.count_if(!catalog.deferred.is_empty(), Situation::CatalogDeferred);
        Ok(Catalog { high: self.end().await?, ..catalog })
    }

    async fn prepare(&self, table: &Arc<Table>) -> Result<()> {
        if shapes::is_refused(table) {
            return Err(refused(table));
        }
        lock(&self.0.calls).prepared.insert(table.name.clone(), Arc::clone(table));
        Ok(())
    }

    fn keep_only(&self, needed: &dyn Fn(&TableName) -> bool) {
        lock(&self.0.calls).prepared.retain(|name, _| needed(name));
    }

    fn bridge(&self, old: &Arc<Table>, new: &Arc<Table>) -> Option<Reshape> {
        shapes::bridge(old, new)
    }
}

impl<T: Transport> ReadTables for ModelSource<T> {
    async fn cut(&self, table: &Table, range: &KeyRange, rows: usize) -> Result<Option<Vec<Bound>>> {
        if self.0.meets_lock().await? {
            return Ok(None);
        }
        self.0.select(table, range, move |view| Some(view.cuts(rows))).await
    }

    async fn read(
        &self,
        table: &Table,
        range: &KeyRange,
        rows: usize,
        size_bytes: usize,
    ) -> Result<Option<Chunk>> {
        if self.0.meets_lock().await? {
            return Ok(None);
        }
        let Link { witness, calls, .. } = &*self.0;
        let serial = {
            let mut calls = lock(calls);
            let start = (table.name.clone(), range.from.clone());
            witness.count_if(calls.chunks.contains(&start), Situation::ChunkReadAgain);
            calls.chunks.push(start);
            calls.chunks.len()
        };
        let look =
            move |view: &View<'_>| (view.pages(rows, size_bytes).next().unwrap_or_default(), view.changes());
        let ((rows, rest), (last_change, hidden)) = self.0.select(table, range, look).await?;
        let own = table.clone();
        let own_range = range.clone();
        let is_last = range.to.is_none() && rest.is_none();
        let high = self.0.ask(move |database, now| {
            if let Some(number) = database.number(&own.name).filter(|_| is_last) {
                database.tables[number].was_read_to_end.store(true, Relaxed);
            }
            Ok((
                database.end(),
                View::at(database, &own, &own_range, now).ok().and_then(|view| view.changes().0),
            ))
        });
        let (high, later_change) = high.await?;

        self.0.count_rows(&rows);
        let overtaken = std::mem::replace(&mut lock(calls).last_answered, serial) > serial;
        witness.count_if(overtaken, Situation::ChunksReordered);
        witness.count_if(hidden, Situation::HiddenFromSelect);
        witness.count_if(later_change != last_change, Situation::ChangeInWindow);
        witness.count_if(rest.is_some(), Situation::ChunkEndedEarly);
        witness.count_if(rows.is_empty() && *range == KeyRange::default(), Situation::EmptyTable);
        Ok(Some(Chunk { rows, rest, high }))
    }

    async fn open_snapshot(&self, table: &Table, rows: usize, size_bytes: usize) -> Result<(Window, Pages)> {
        let link = Arc::clone(&self.0);
        let table = self.0.prepared(table)?;
        link.witness.count_if(lock(&link.calls).snapshots.contains(&table.name), Situation::SnapshotRetried);
        lock(&link.calls).snapshots.push(table.name.clone());
        let snapshot = link.ask(move |database, now| {
            Ok((super::view::snapshot(database, &table, (rows, size_bytes), now)?, database.end()))
        });
        let ((opened, position, pages), end) = snapshot.await?;
        link.witness.count_if(position.is_some_and(|position| position < end), Situation::SnapshotAtPosition);
        link.witness.count_if(!opened, Situation::SnapshotNotOpened);
        let high = match position {
            Some(position) => position,
            None => self.end().await?,
        };
        let pages = futures::stream::iter(pages).enumerate().then(move |(number, page)| {
            let link = Arc::clone(&link);
            async move {
                let unfinished = link.witness.count_on_drop(number > 0, Situation::SnapshotCutShort);
                link.ask(|_, _| Ok(())).await?;
                unfinished.cancel();
                link.count_rows(&page);
                Ok(page)
            }
        });
        Ok((Window { opened, low: position.unwrap_or_default(), high }, pages.boxed()))
    }

    async fn sort_keys(&self, table: &Table, keys: Packed) -> Result<Packed> {
        let table = self.0.prepared(table)?;
        let sorted = self.0.ask(move |database, _| {
            let table = database.number(&table.name).ok_or_else(|| refusal("no table has such a name"))?;
            // In a verification, a cascade may reach a row that only the sink has.
            let sort_key = |key| {
                database.tables[table]
                    .rank(key)
                    .map_or_else(|| [&[u8::MAX], key].concat(), |rank| vec![rank as u8])
            };
            Ok(Vec::from_iter(keys.iter().map(sort_key)).iter().map(Vec::as_slice).collect())
        });
        sorted.await
    }
}

impl<T: Transport> FollowCascades for ModelSource<T> {
    /// It keeps the keys that it ignores in a note.
    async fn refresh(&self, table: &Arc<Table>) -> Result<Arc<Table>> {
        let mut table = Arc::clone(table);
        if let Some(keys) = table.notes.get(IGNORED_KEYS) {
            let keys = serde_json::from_str(keys).expect("the model wrote them");
            Arc::make_mut(&mut table).notes.remove(IGNORED_KEYS);
            Arc::make_mut(&mut table).foreign_keys = keys;
        }
        if self.0.settings.ignores_stored_keys && !table.foreign_keys.is_empty() {
            let Table { notes, foreign_keys, .. } = Arc::make_mut(&mut table);
            let keys = serde_json::to_string(&std::mem::take(foreign_keys)).expect("they are plain data");
            notes.insert(IGNORED_KEYS.to_owned(), keys);
        }
        Ok(table)
    }

    fn follow(&self, ancestors: &[TableName]) {
        lock(&self.0.calls).followed = ancestors.to_vec();
    }

    fn may_cascade(&self, rows: &LoggedRows) -> bool {
        rows.may_cascade
    }

    /// Only the server knows every other text.
    fn match_key(&self, _: &str, text: &str, out: &mut Vec<u8>) -> bool {
        let is_known = text.ends_with(['0', '2', '4', '6', '8']);
        out.extend(text.to_lowercase().bytes().filter(|_| is_known));
        is_known
    }

    async fn match_keys(&self, _: &str, texts: Packed) -> Result<Packed> {
        self.0.witness.count(Situation::MatchedByServer);
        let keys = Vec::from_iter(texts.iter().map(<[u8]>::to_ascii_lowercase));
        self.0.ask(move |_, _| Ok(keys.iter().map(Vec::as_slice).collect())).await
    }
}

impl<T: Transport> ReadLineage for ModelSource<T> {
    fn definitions(table: &Table) -> Vec<Definition> {
        super::lineage::definitions(table)
    }

    fn giving_lineage(self) -> Self {
        self.0.gives_lineage.store(true, Relaxed);
        self
    }

    async fn lineage(&self, from: &Cursor, to: Position, take: impl FnMut(Lineage) + Send) -> Result<()> {
        let executed = Executed::noted(from).unwrap_or_default();
        let from = from.position;
        let search = self.0.ask(move |database, _| {
            let binlog = database.binlog();
            let is_new = |entry| !executed.contains(entry);
            let items = binlog.items.iter().enumerate();
            let items =
                items.filter(|(_, item)| from < item.end && item.end <= to && item.entry.is_some_and(is_new));
            let found = Vec::from_iter(items.filter_map(|(index, _)| database.lineage_at(index)));
            Ok((from.file >= binlog.first_file).then_some(found))
        });
        let found = search.await?;
        self.0.witness.count_if(found.is_none(), Situation::LineagePurged);
        let found = found.ok_or_else(|| refusal(Replica::PURGED))?;
        self.0.witness.count_if(!found.is_empty(), Situation::LineageSearched);
        found.into_iter().for_each(take);
        Ok(())
    }

    /// It reads every column all the same.
    async fn prepare_without(&self, table: &Arc<Table>, _: &[usize]) -> Result<()> {
        self.prepare(table).await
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
