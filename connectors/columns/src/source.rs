//! A source with its hidden columns taken out of every schema and row.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, RwLock};
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use plimsoll_engine::machine::Progress;
use plimsoll_engine::run::Clock;
use plimsoll_engine::source::{
    Bound, Catalog, Changes, Chunk, Connect, Cursor, Effect, FollowCascades, ForeignKey, KeyRange, LogEvent,
    Origin, Packed, Packet, Pages, Proof, ReadLog, ReadSchemas, ReadTables, Scope, Window,
};
use plimsoll_engine::{Error, ErrorKind, Position, Reshape, Result, Table, TableName};
use tokio::sync::watch;

use crate::history::{History, outdates};
use crate::lineage::{Lineage, ReadLineage};
use crate::rules::Rules;
use crate::screen::{Screen, unpack};

/// How long the part of the binlog that a job skips is searched for DDL. After that, the tables are judged as they are.
const SEARCH_MAX: Duration = Duration::from_secs(120);
/// How long a read waits for the stream, which may stand still, before it looks at the binlog itself.
const STREAM_WAIT_MAX: Duration = Duration::from_secs(10);
/// How long the skipped part gets to become visible before the tables are judged, and how often the source is asked.
const PROOF_WAIT_MAX: Duration = Duration::from_secs(10);
const PROOF_PAUSE: Duration = Duration::from_millis(20);
/// Ends a selection whose table patterns the first release may have matched otherwise: by bytes, and with no empty choice.
/// A job that it stored thus has new patterns, and chooses its tables again.
const BY_CHARACTERS: &str = " by characters";

/// A source with its hidden columns taken out.
pub struct Screened<S, C> {
    source: Arc<S>,
    clock: C,
    rules: Arc<Rules>,
    /// For each prepared table that has a hidden column.
    screens: RwLock<HashMap<TableName, Arc<Screen>>>,
    /// The foreign keys of the tables that this run has prepared.
    foreign_keys: Mutex<HashMap<TableName, Vec<ForeignKey>>>,
    history: Arc<Mutex<History>>,
    /// How far the history has followed the binlog.
    reached: watch::Sender<Position>,
    /// The patterns as they are written, and whether the job has run with just those.
    patterns: OnceLock<String>,
    has_run_with_patterns: AtomicBool,
}

pub(crate) fn needs_characters(selection: &str) -> bool {
    !selection.is_ascii() || ["?", "[!", "[^", "{,", ",,", ",}"].iter().any(|sign| selection.contains(sign))
}

fn lock(history: &Mutex<History>) -> MutexGuard<'_, History> {
    history.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<S: ReadLineage, C: Clock> Screened<S, C> {
    /// Hides what `rules` say. With none, it changes nothing.
    pub fn new(source: S, rules: Arc<Rules>, clock: C) -> Self {
        Self {
            source: Arc::new(if rules.is_empty() { source } else { source.giving_lineage() }),
            clock,
            history: Arc::new(Mutex::new(History::new(Arc::clone(&rules)))),
            rules,
            screens: RwLock::default(),
            foreign_keys: Mutex::default(),
            reached: watch::Sender::default(),
            patterns: OnceLock::new(),
            has_run_with_patterns: AtomicBool::new(false),
        }
    }

    fn screen(&self, table: &Table) -> Option<Arc<Screen>> {
        if self.rules.is_empty() {
            return None;
        }
        self.screens.read().unwrap_or_else(PoisonError::into_inner).get(&table.name).cloned()
    }

    async fn within<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = work => Some(done),
            () = self.clock.sleep(limit) => None,
        }
    }

    /// Follows the DDL that the job skips on its way to `to`, or if that cannot be read, looks for what it may have done.
    async fn skip(&self, earlier: &Progress, to: Position) -> Result<()> {
        let search = async {
            let from = self.source.locate(&earlier.origin, &earlier.cursor).await?;
            let follow =
                |lineage| drop(lock(&self.history).follow(&lineage, |name| self.source.captures(name)));
            self.source.lineage(&from, to, follow).await
        };
        match self.within(SEARCH_MAX, search).await {
            Some(Err(error)) if error.kind() == ErrorKind::Outage => Err(error),
            Some(Ok(())) => Ok(()),
            _ => {
                self.within(PROOF_WAIT_MAX, self.await_visible(to)).await.transpose()?;
                let catalog = self.source.describe_whole(&Scope::AllBut([].into())).await?;
                lock(&self.history).bridge(&catalog.tables)
            }
        }
    }

    /// Waits until the catalog shows all that was logged up to `to`. A busy server with no GTIDs may never prove that.
    async fn await_visible(&self, to: Position) -> Result<()> {
        let mut awaited = self.source.prove().await?;
        while awaited.end < to || awaited.unnamed > 0 || !awaited.named.is_empty() {
            self.clock.sleep(PROOF_PAUSE).await;
            let mut later = self.source.prove().await?;
            if awaited.end >= to {
                later.unnamed = later.unnamed.min(awaited.unnamed);
                later.named.retain(|gtid| awaited.named.contains(gtid));
            }
            awaited = later;
        }
        Ok(())
    }

    /// Fails if DDL before `high` has moved the table's columns. A SELECT goes by names, so it may then have read hidden
    /// values. The engine would discard them at that DDL, but only after it has recorded them.
    async fn confirm(&self, table: &Table, high: Position) -> Result<()> {
        let mut reached = self.reached.subscribe();
        let mut is_outdated = false;
        if self.within(STREAM_WAIT_MAX, reached.wait_for(|reached| *reached >= high)).await.is_none() {
            let from = Cursor::at(*reached.borrow());
            self.source
                .lineage(&from, high, |lineage| is_outdated |= outdates(&lineage, &table.name))
                .await?;
        }
        if is_outdated || !lock(&self.history).is_current(table) {
            let cause = format!("{} was changed while it was being read", table.name);
            return Err(Error::new(ErrorKind::Source, cause).with_new_copy_of(&table.name, "to go on,"));
        }
        Ok(())
    }
}

/// Cuts a packet before each lineage. The engine takes a packet only when it is done with the last, so the history is
/// never ahead of the statement that the engine is at.
fn split<R, A>(mut packet: Vec<LogEvent<R, A>>) -> Vec<Vec<LogEvent<R, A>>> {
    let mut parts = Vec::new();
    while let Some(at) =
        packet.iter().rposition(|event| matches!(event, LogEvent::Note(key, _) if **key == *Lineage::NOTE))
    {
        parts.push(packet.split_off(at));
    }
    parts.extend((parts.is_empty() || !packet.is_empty()).then_some(packet));
    parts.reverse();
    parts
}

fn whole<'a>(screen: &'a Option<Arc<Screen>>, table: &'a Table) -> &'a Table {
    screen.as_ref().map_or(table, |screen| &screen.whole)
}

fn shown(screen: &Option<Arc<Screen>>, changes: Changes, rules: &Rules) -> Changes {
    match screen {
        Some(screen) => screen.changes(&changes, rules),
        None => changes,
    }
}

impl<S: ReadLineage, C: Clock> Connect for Screened<S, C> {
    async fn connect(&self) -> Result<Origin> {
        let mut origin = self.source.connect().await?;
        let ending = if needs_characters(&origin.selection) { BY_CHARACTERS } else { "" };
        if !self.rules.is_empty() {
            origin.selection += &format!(" hiding {}", self.rules.canonical());
        }
        self.patterns.get_or_init(|| origin.selection.clone());
        origin.selection += ending;
        Ok(origin)
    }

    async fn check_patterns(&self) -> Result<()> {
        if self.has_run_with_patterns.load(Relaxed) {
            return Ok(());
        }
        self.source.check_patterns().await?;
        if self.rules.is_empty() {
            return Ok(());
        }
        let Catalog { tables, refused, .. } = self.source.describe_whole(&Scope::AllBut([].into())).await?;
        let tables = Vec::from_iter(tables.into_iter().map(|described| described.table));
        let unread = Vec::from_iter(refused.into_iter().map(|(name, _)| name));
        lock(&self.history).unmatched(tables, &unread).map_or(Ok(()), Err)
    }

    async fn takeover(&self) -> Result<Option<Cursor>> {
        self.source.takeover().await
    }

    async fn locate(&self, origin: &Origin, cursor: &Cursor) -> Result<Cursor> {
        self.source.locate(origin, cursor).await
    }

    fn needs_history(&self) -> bool {
        !self.rules.is_empty() || self.source.needs_history()
    }

    async fn resume(&self, earlier: Option<&Progress>, mut cursor: Cursor, skips: bool) -> Result<Cursor> {
        let is_same = earlier.is_some_and(|earlier| self.patterns.get() == Some(&earlier.origin.selection));
        self.has_run_with_patterns.store(is_same && !skips, Relaxed);
        *lock(&self.history) = History::new(Arc::clone(&self.rules));
        if let Some(earlier) = earlier.filter(|_| !self.rules.is_empty()) {
            lock(&self.history).load(&earlier.cursor, &earlier.schemas())?;
            if skips {
                self.skip(earlier, cursor.position).await?;
            }
        }
        lock(&self.history).save(&mut cursor);
        self.reached.send_replace(cursor.position);
        self.source.resume(earlier, cursor, skips).await
    }
}

impl<S: ReadLineage, C: Clock> ReadLog for Screened<S, C> {
    type Rows = S::Rows;
    type Alter = S::Alter;

    async fn end(&self) -> Result<Position> {
        self.source.end().await
    }

    async fn prove(&self) -> Result<Proof> {
        self.source.prove().await
    }

    fn stream(&self, from: Cursor) -> BoxStream<'static, Result<Packet<Self>>> {
        let packets = self.source.stream(from);
        if self.rules.is_empty() {
            return packets;
        }
        let source = Arc::clone(&self.source);
        let history = Arc::clone(&self.history);
        let reached = self.reached.clone();
        let follow = move |mut packet: Packet<Self>| {
            if let Some(LogEvent::Note(key, Some(text))) = packet.first()
                && **key == *Lineage::NOTE
            {
                let lineage = serde_json::from_str(text).expect("the source has just written it");
                let notes = lock(&history).follow(&lineage, |name| source.captures(name));
                packet.splice(..1, notes.into_iter().map(|(key, value)| LogEvent::Note(key, value)));
            }
            let end = packet.iter().rev().find_map(|event| match event {
                LogEvent::Begin(transaction) => Some(transaction.end),
                LogEvent::Advance(position) | LogEvent::Gap(position, _) => Some(*position),
                _ => None,
            });
            end.map(|end| reached.send_replace(end));
            packet
        };
        packets.map_ok(|packet| stream::iter(split(packet)).map(Ok)).try_flatten().map_ok(follow).boxed()
    }

    fn acknowledge(&self, oldest: &Cursor) {
        self.source.acknowledge(oldest);
    }

    fn decode(&self, table: &Table, rows: &Self::Rows) -> Result<Changes> {
        let screen = self.screen(table);
        self.source.decode(whole(&screen, table), rows).map(|changes| shown(&screen, changes, &self.rules))
    }

    fn why_partial(&self, rows: &Self::Rows) -> Option<String> {
        self.source.why_partial(rows)
    }

    /// The raw event has every column, so none is recorded of a table that hides any.
    fn reproduction(&self, table: &Table, rows: &Self::Rows) -> Vec<u8> {
        self.screen(table).map_or_else(|| self.source.reproduction(table, rows), |_| Vec::new())
    }

    async fn interpret(&self, table: &Arc<Table>, alter: Self::Alter) -> Result<Effect> {
        let screen = Screen::behind(table, &self.rules)?;
        match self.source.interpret(&screen.whole, alter).await? {
            Effect::Reshape(reshape) if !self.rules.is_empty() => {
                Ok(lock(&self.history).reshape(&screen, &reshape))
            }
            effect => Ok(effect),
        }
    }
}

impl<S: ReadLineage, C: Clock> ReadSchemas for Screened<S, C> {
    fn captures(&self, name: &TableName) -> bool {
        self.source.captures(name)
    }

    async fn describe(&self, scope: &Scope) -> Result<Catalog> {
        let mut catalog = self.source.describe(scope).await?;
        if self.rules.is_empty() {
            return Ok(catalog);
        }
        let mut history = lock(&self.history);
        catalog.tables.retain_mut(|described| match history.show(&described.table, catalog.high) {
            Ok(shown) => {
                described.table = shown;
                true
            }
            Err(error) => {
                catalog.refused.push((described.table.name.clone(), error));
                false
            }
        });
        Ok(catalog)
    }

    async fn prepare(&self, table: &Arc<Table>) -> Result<()> {
        let screen = Screen::behind(table, &self.rules)?;
        self.source.prepare_without(&screen.whole, &screen.excluded()).await?;
        if self.rules.is_empty() {
            return Ok(());
        }
        lock(&self.history).give(table);
        let mut screens = self.screens.write().unwrap_or_else(PoisonError::into_inner);
        match screen.is_clear() {
            true => screens.remove(&table.name),
            false => screens.insert(table.name.clone(), Arc::new(screen)),
        };
        // A parent may be prepared before its child or after it.
        let mut all = self.foreign_keys.lock().unwrap_or_else(PoisonError::into_inner);
        all.insert(table.name.clone(), table.foreign_keys.clone());
        let check = |child: &TableName, key: &ForeignKey| {
            screens.get(&key.parent).map_or(Ok(()), |parent| parent.check_referenced(child, key))
        };
        table.foreign_keys.iter().try_for_each(|key| check(&table.name, key))?;
        if screens.contains_key(&table.name) {
            for (child, keys) in &*all {
                keys.iter().filter(|key| key.parent == table.name).try_for_each(|key| check(child, key))?;
            }
        }
        Ok(())
    }

    fn keep_only(&self, needed: &dyn Fn(&TableName) -> bool) {
        self.source.keep_only(needed);
        self.screens.write().unwrap_or_else(PoisonError::into_inner).retain(|name, _| needed(name));
        self.foreign_keys.lock().unwrap_or_else(PoisonError::into_inner).retain(|name, _| needed(name));
    }

    /// It goes by the columns that are shown, which are all that the sink has.
    fn bridge(&self, old: &Arc<Table>, new: &Arc<Table>) -> Option<Reshape> {
        let screen = Screen::behind(new, &self.rules).ok()?;
        self.source.bridge_masking(old, new, |column| screen.masks(column))
    }
}

impl<S: ReadLineage, C: Clock> ReadTables for Screened<S, C> {
    async fn cut(&self, table: &Table, range: &KeyRange, rows: usize) -> Result<Option<Vec<Bound>>> {
        let screen = self.screen(table);
        let bounds = self.source.cut(whole(&screen, table), range, rows).await?;
        if screen.is_some() && bounds.as_ref().is_some_and(|bounds| !bounds.is_empty()) {
            self.confirm(table, self.source.end().await?).await?;
        }
        Ok(bounds)
    }

    async fn read(
        &self,
        table: &Table,
        range: &KeyRange,
        rows: usize,
        size_bytes: usize,
    ) -> Result<Option<Chunk>> {
        let screen = self.screen(table);
        let Some(chunk) = self.source.read(whole(&screen, table), range, rows, size_bytes).await? else {
            return Ok(None);
        };
        if !self.rules.is_empty() {
            self.confirm(table, chunk.high).await?;
        }
        Ok(Some(Chunk { rows: shown(&screen, chunk.rows, &self.rules), ..chunk }))
    }

    async fn open_snapshot(&self, table: &Table, rows: usize, size_bytes: usize) -> Result<(Window, Pages)> {
        let screen = self.screen(table);
        let rules = Arc::clone(&self.rules);
        let (window, pages) = self.source.open_snapshot(whole(&screen, table), rows, size_bytes).await?;
        Ok((window, pages.map_ok(move |page| shown(&screen, page, &rules)).boxed()))
    }

    async fn sort_keys(&self, table: &Table, keys: Packed) -> Result<Packed> {
        self.source.sort_keys(whole(&self.screen(table), table), keys).await
    }
}

impl<S: ReadLineage, C: Clock> FollowCascades for Screened<S, C> {
    async fn refresh(&self, table: &Arc<Table>) -> Result<Arc<Table>> {
        let (old, marks) = unpack(table)?;
        let new = self.source.refresh(&old).await?;
        // The sink has none of an ancestor's columns, so other rules may hide others.
        if self.captures(&table.name) {
            if new == old {
                return Ok(Arc::clone(table));
            }
            Screen::behind(table, &self.rules)?;
        }
        Ok(Screen::new(new, &marks, &self.rules)?.shown)
    }

    fn follow(&self, ancestors: &[TableName]) {
        self.screens.write().unwrap_or_else(PoisonError::into_inner).clear();
        self.foreign_keys.lock().unwrap_or_else(PoisonError::into_inner).clear();
        self.source.follow(ancestors);
    }

    fn may_cascade(&self, rows: &Self::Rows) -> bool {
        self.source.may_cascade(rows)
    }

    fn match_key(&self, collation: &str, text: &str, out: &mut Vec<u8>) -> bool {
        self.source.match_key(collation, text, out)
    }

    async fn match_keys(&self, collation: &str, texts: Packed) -> Result<Packed> {
        self.source.match_keys(collation, texts).await
    }
}
