//! A source with its hidden columns taken out of every schema and row.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use plimsoll_engine::source::{
    Bound, Catalog, Changes, Chunk, Cursor, Effect, KeyRange, Origin, Packed, Packet, Pages, Proof, Scope,
    Source, Window,
};
use plimsoll_engine::{Position, Result, Table, TableName};

use super::rules::Rules;
use super::screen::Screen;

pub(crate) struct Screened<S> {
    source: S,
    rules: Arc<Rules>,
    /// For each prepared table that has a hidden column.
    screens: RwLock<HashMap<TableName, Arc<Screen>>>,
}

impl Rules {
    /// The engine's form of a table that the catalog shows.
    pub(crate) fn show(&self, whole: &Arc<Table>) -> Result<Arc<Table>> {
        self.check_table(whole)?;
        Screen::new(Arc::clone(whole), self).map(|screen| screen.shown)
    }
}

impl<S> Screened<S> {
    pub(crate) fn new(source: S, rules: Rules) -> Self {
        Self { source, rules: Arc::new(rules), screens: RwLock::default() }
    }

    fn screen(&self, table: &Table) -> Option<Arc<Screen>> {
        if self.rules.is_empty() {
            return None;
        }
        self.screens.read().unwrap_or_else(PoisonError::into_inner).get(&table.name).cloned()
    }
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

impl<S: Source> Source for Screened<S> {
    type Rows = S::Rows;
    type Alter = S::Alter;

    async fn connect(&self) -> Result<Origin> {
        let mut origin = self.source.connect().await?;
        if !self.rules.is_empty() {
            origin.selection += &format!(" hiding {}", self.rules.canonical());
        }
        Ok(origin)
    }

    fn captures(&self, name: &TableName) -> bool {
        self.source.captures(name)
    }

    async fn check_patterns(&self) -> Result<()> {
        self.source.check_patterns().await?;
        if self.rules.is_empty() {
            return Ok(());
        }
        let Catalog { tables, refused, .. } = self.source.describe(&Scope::AllBut([].into())).await?;
        let tables = Vec::from_iter(tables.into_iter().map(|described| described.table));
        let unread = Vec::from_iter(refused.into_iter().map(|(name, _)| name));
        self.rules.unmatched(&tables, &unread).into_iter().next().map_or(Ok(()), Err)
    }

    async fn takeover(&self) -> Result<Option<Cursor>> {
        self.source.takeover().await
    }

    async fn locate(&self, origin: &Origin, cursor: &Cursor) -> Result<Cursor> {
        self.source.locate(origin, cursor).await
    }

    async fn prepare(&self, table: &Arc<Table>) -> Result<()> {
        let screen = Screen::behind(table, &self.rules)?;
        self.source.prepare(&screen.whole).await?;
        let mut screens = self.screens.write().unwrap_or_else(PoisonError::into_inner);
        match screen.is_clear() {
            true => screens.remove(&table.name),
            false => screens.insert(table.name.clone(), Arc::new(screen)),
        };
        Ok(())
    }

    async fn end(&self) -> Result<Position> {
        self.source.end().await
    }

    async fn prove(&self) -> Result<Proof> {
        self.source.prove().await
    }

    fn stream(&self, from: Cursor) -> BoxStream<'static, Result<Packet<Self>>> {
        self.source.stream(from)
    }

    fn decode(&self, table: &Table, rows: &Self::Rows) -> Result<Changes> {
        let screen = self.screen(table);
        self.source.decode(whole(&screen, table), rows).map(|changes| shown(&screen, changes, &self.rules))
    }

    /// The raw event has every column, so none is recorded of a table that hides any.
    fn exhibit(&self, table: &Table, rows: &Self::Rows) -> Vec<u8> {
        self.screen(table).map_or_else(|| self.source.exhibit(table, rows), |_| Vec::new())
    }

    async fn interpret(&self, table: &Arc<Table>, alter: Self::Alter) -> Result<Effect> {
        let screen = Screen::behind(table, &self.rules)?;
        match self.source.interpret(&screen.whole, alter).await? {
            Effect::Reshape(reshape) if !self.rules.is_empty() => screen.reshape(&reshape, &self.rules),
            // The table is about to be described afresh, when nothing will be known of the columns that it had.
            effect if !screen.is_clear() => {
                let catalog = self.source.describe(&Scope::Only([table.name.clone()].into())).await?;
                catalog.tables.iter().try_for_each(|now| screen.check_successor(&now.table, &self.rules))?;
                Ok(effect)
            }
            effect => Ok(effect),
        }
    }

    async fn sort_keys(&self, table: &Table, keys: Packed) -> Result<Packed> {
        self.source.sort_keys(whole(&self.screen(table), table), keys).await
    }

    async fn describe(&self, scope: &Scope) -> Result<Catalog> {
        let mut catalog = self.source.describe(scope).await?;
        catalog.tables.retain_mut(|described| match self.rules.show(&described.table) {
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

    async fn cut(&self, table: &Table, range: &KeyRange, rows: usize) -> Result<Vec<Bound>> {
        self.source.cut(whole(&self.screen(table), table), range, rows).await
    }

    async fn read(&self, table: &Table, range: &KeyRange, rows: usize, size_bytes: usize) -> Result<Chunk> {
        let screen = self.screen(table);
        let chunk = self.source.read(whole(&screen, table), range, rows, size_bytes).await?;
        Ok(Chunk { rows: shown(&screen, chunk.rows, &self.rules), ..chunk })
    }

    async fn scan(&self, table: &Table, rows: usize, size_bytes: usize) -> Result<(Window, Pages)> {
        let (screen, rules) = (self.screen(table), Arc::clone(&self.rules));
        let (window, pages) = self.source.scan(whole(&screen, table), rows, size_bytes).await?;
        Ok((window, pages.map_ok(move |page| shown(&screen, page, &rules)).boxed()))
    }
}
