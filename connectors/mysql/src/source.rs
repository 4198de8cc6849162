//! The source port, over one server.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError, RwLock};

use futures::stream::BoxStream;
use plimsoll_columns::lineage::{Definition, Lineage, ReadLineage};
use plimsoll_engine::machine::Progress;
use plimsoll_engine::source::{
    Bound, Catalog, Changes, Chunk, Connect, Cursor, Effect, FollowCascades, KeyRange, Origin, Packed,
    Packet, Pages, Proof, ReadLog, ReadSchemas, ReadTables, Scope, Window,
};
use plimsoll_engine::{Error, Filling, Position, Reshape, Result, Table, TableName};

use crate::binlog::{self, Binlog, RowEvent, UnloggedCascades};
use crate::ddl::{Interpreter, RawAlter, Rules};
use crate::selection::Selection;
use crate::server::{Connector, Link, Server, unless_locked};
use crate::task::Task;
use crate::types::Registry;
use crate::{Relay, Settings, Start, copy};

const LARGE_ROW_BYTES: usize = 4 << 20;

/// A MySQL or MariaDB server as a job's source. It runs on tokio.
pub struct MySqlSource {
    connector: Connector,
    relay: Option<Relay>,
    pub(crate) selection: Arc<Selection>,
    /// The same as the current run has it, with its ancestors and what it expects of cascades.
    followed: RwLock<Arc<Selection>>,
    unlogged_cascades: Arc<UnloggedCascades>,
    spill_dir: PathBuf,
    accept_crashes: Arc<[String]>,
    accept_binlog_filter: bool,
    start: Start,
    registry: Arc<Registry>,
    interpreter: Interpreter,
    gives_lineage: bool,
    /// The server as the current run found it.
    server: RwLock<Option<Arc<Server>>>,
}

impl std::fmt::Debug for MySqlSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MySqlSource").field("tables", &self.selection.canonical()).finish_non_exhaustive()
    }
}

impl MySqlSource {
    /// Checks the settings. It does not connect yet, though its relay does.
    pub fn new(settings: &Settings) -> Result<Self> {
        Self::through(settings.connector()?, settings)
    }

    pub(crate) fn through(connector: Connector, settings: &Settings) -> Result<Self> {
        let selection = Arc::new(
            Selection::new(&settings.tables, &settings.exclude)?
                .ignoring(&settings.ignore_statements_on, &settings.accept_cascades)?
                .trusting_swaps(&settings.trust_swaps)?,
        );
        let relay = settings.relays.as_ref().map(|relays| relays.keep_through(connector.clone(), settings));
        Ok(Self {
            connector,
            followed: RwLock::new(Arc::clone(&selection)),
            selection,
            unlogged_cascades: Arc::default(),
            relay: relay.transpose()?,
            spill_dir: settings.spill_dir.clone().unwrap_or_else(std::env::temp_dir),
            accept_crashes: settings.accept_crashes.iter().map(|file| file.trim().to_owned()).collect(),
            accept_binlog_filter: settings.accept_binlog_filter,
            start: settings.start.clone(),
            registry: Arc::default(),
            interpreter: Interpreter::default(),
            gives_lineage: false,
            server: RwLock::default(),
        })
    }

    /// What is left to do after a trusted swap, which should have given the table this schema.
    async fn check_swap(&self, table: &Arc<Table>) -> Result<Effect> {
        let catalog = self.describe(&Scope::Only([table.name.clone()].into())).await?;
        let why = match catalog.tables.first() {
            // A child's key stays with the table that is set aside.
            _ if self.registry.is_parent(&table.name) => "cascades come from it",
            Some(found) if found.table.acts_like(table) => {
                let same = || Arc::clone(table);
                let columns = (0..table.columns.len()).map(Filling::Was);
                return Ok(Effect::Reshape(Arc::new(Reshape::new(same(), same(), columns, Vec::new()))));
            }
            _ => "the catalog does not show it as the working table's ALTER would leave it",
        };
        Ok(Effect::Replace(format!("its swap is not trusted, since {why}")))
    }

    fn binlog(&self) -> Binlog {
        let server = self.server();
        Binlog {
            rules: Rules::new(&server, self.followed(), self.gives_lineage),
            server,
            registry: Arc::clone(&self.registry),
            spill_dir: self.spill_dir.clone(),
            accept_crashes: Arc::clone(&self.accept_crashes),
            unlogged_cascades: Arc::clone(&self.unlogged_cascades),
        }
    }

    fn followed(&self) -> Arc<Selection> {
        Arc::clone(&self.followed.read().unwrap_or_else(PoisonError::into_inner))
    }

    fn edit_followed(&self, edit: impl FnOnce(&mut Selection)) {
        edit(Arc::make_mut(&mut self.followed.write().unwrap_or_else(PoisonError::into_inner)));
    }

    /// Connects, and lists each reason why the server cannot be followed exactly.
    pub(crate) async fn survey(&self) -> Result<Vec<Error>> {
        let (server, mut problems) =
            Server::connect(self.connector.clone(), self.selection.canonical(), self.relay.clone()).await?;
        problems.extend(server.filter.check(&self.selection, self.accept_binlog_filter));
        let mut link = server.pool.take().await?;
        self.registry.meet(&mut link).await?;
        server.pool.put(link);
        self.follow(&[]);
        self.edit_followed(|selection| selection.expects_logged_cascades = server.logs_cascades);
        *self.server.write().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(server));
        Ok(problems)
    }

    pub(crate) fn server(&self) -> Arc<Server> {
        self.server
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
            .expect("a run begins by connecting")
    }
}

/// Runs `$work` with a connection in `$link`, and keeps the connection if that succeeds.
macro_rules! linked {
    ($server:expr, $link:ident => $work:expr) => {{
        let mut own: Link = $server.pool.take().await?;
        let $link = &mut own;
        let result = $work;
        $server.pool.put(own);
        Result::<_>::Ok(result)
    }};
}

impl Connect for MySqlSource {
    async fn connect(&self) -> Result<Origin> {
        self.survey().await?.into_iter().next().map_or_else(|| Ok(self.server().origin.clone()), Err)
    }

    async fn check_patterns(&self) -> Result<()> {
        let server = self.server();
        let problems = linked!(server, link => server.check_patterns(link, &self.selection).await?)?;
        problems.into_iter().next().map_or(Ok(()), Err)
    }

    async fn takeover(&self) -> Result<Option<Cursor>> {
        self.binlog().takeover(&self.start).await
    }

    async fn locate(&self, origin: &Origin, cursor: &Cursor) -> Result<Cursor> {
        self.binlog().locate(origin, cursor).await
    }

    async fn resume(&self, _: Option<&Progress>, mut cursor: Cursor, _: bool) -> Result<Cursor> {
        if self.unlogged_cascades.save_and_check(&mut cursor) {
            self.edit_followed(|selection| selection.expects_logged_cascades = false);
        }
        Ok(cursor)
    }
}

impl ReadLog for MySqlSource {
    type Rows = RowEvent;
    type Alter = RawAlter;

    async fn end(&self) -> Result<Position> {
        let server = self.server();
        server.wait_until_binlog_is_confirmed().await;
        server.checked_end().await
    }

    async fn prove(&self) -> Result<Proof> {
        let server = self.server();
        server.wait_until_binlog_is_confirmed().await;
        linked!(server, link => server.prove(link).await?)
    }

    fn stream(&self, from: Cursor) -> BoxStream<'static, Result<Packet<Self>>> {
        self.binlog().stream(from)
    }

    fn decode(&self, table: &Table, rows: &RowEvent) -> Result<Changes> {
        rows.changes(&self.registry.layout(table))
    }

    fn why_partial(&self, rows: &RowEvent) -> Option<String> {
        rows.why_partial(&self.registry)
    }

    fn reproduction(&self, table: &Table, rows: &RowEvent) -> Vec<u8> {
        binlog::reproduction::reproduction(&self.registry.layout(table), &rows.raw)
    }

    async fn interpret(&self, table: &Arc<Table>, alter: RawAlter) -> Result<Effect> {
        if alter.checks_swap() {
            return self.check_swap(table).await;
        }
        let server = self.server();
        let effect = self.interpreter.interpret(&server, table, alter).await?;
        let Effect::Reshape(reshape) = &effect else { return Ok(effect) };
        let after = server.with_followed_keys(Arc::clone(reshape.after()), &self.followed());
        let followed =
            Reshape::new(Arc::clone(table), after, reshape.columns(), reshape.made_signed().to_vec());
        Ok(Effect::Reshape(Arc::new(followed.made_by(reshape.statement()))))
    }
}

impl ReadSchemas for MySqlSource {
    fn captures(&self, name: &TableName) -> bool {
        self.selection.captures(name)
    }

    async fn describe(&self, scope: &Scope) -> Result<Catalog> {
        let server = self.server();
        linked!(server, link => {
            let mut catalog = server.describe(link, &self.followed(), scope).await?;
            for described in &mut catalog.tables {
                self.registry.note_formats(link, &mut described.table).await?;
            }
            catalog
        })
    }

    async fn prepare(&self, table: &Arc<Table>) -> Result<()> {
        self.prepare_without(table, &[]).await
    }

    fn keep_only(&self, needed: &dyn Fn(&TableName) -> bool) {
        self.registry.keep_only(needed);
    }

    fn bridge(&self, old: &Arc<Table>, new: &Arc<Table>) -> Option<Reshape> {
        self.bridge_masking(old, new, |_| false)
    }
}

impl ReadLineage for MySqlSource {
    fn definitions(table: &Table) -> Vec<Definition> {
        crate::ddl::lineage::definitions(table)
    }

    fn giving_lineage(self) -> Self {
        Self { gives_lineage: true, ..self }
    }

    async fn lineage(&self, from: &Cursor, to: Position, take: impl FnMut(Lineage) + Send) -> Result<()> {
        self.binlog().lineage(from, to, take).await
    }

    /// The excluded cells are NULL.
    async fn prepare_without(&self, table: &Arc<Table>, excluded: &[usize]) -> Result<()> {
        let server = self.server();
        let mut link = server.pool.take().await?;
        self.registry.prepare(&mut link, table, excluded).await?;
        server.pool.put(link);
        Ok(())
    }

    fn bridge_masking(
        &self,
        old: &Arc<Table>,
        new: &Arc<Table>,
        is_masked: impl Fn(&str) -> bool,
    ) -> Option<Reshape> {
        let mut defaults = self.server().defaults.of(&new.name);
        defaults.retain(|column, _| !is_masked(column));
        crate::bridge::bridge(old, new, &defaults)
    }
}

impl ReadTables for MySqlSource {
    async fn cut(&self, table: &Table, range: &KeyRange, rows: usize) -> Result<Option<Vec<Bound>>> {
        let server = self.server();
        let layout = self.registry.layout_to_read(table)?;
        let _turn = server.turn_to_read().await;
        let mut link = server.pool.take_as(true).await?;
        let bounds = unless_locked(copy::cut(&mut link, &layout, range, rows).await)?;
        server.pool.put(link);
        Ok(bounds)
    }

    async fn read(
        &self,
        table: &Table,
        range: &KeyRange,
        rows: usize,
        size_bytes: usize,
    ) -> Result<Option<Chunk>> {
        let server = self.server();
        let layout = self.registry.layout_to_read(table)?;
        let range = range.clone();
        // Each reader decodes on a task of its own, beside the machine.
        let reader = Task::spawn(async move {
            let _turn = server.turn_to_read().await;
            let mut link = server.pool.take_as(true).await?;
            let chunk = match unless_locked(copy::read(&mut link, &layout, &range, rows, size_bytes).await)? {
                Some((rows, rest)) => Some(Chunk { rows, rest, high: server.high_mark(&mut link).await? }),
                None => None,
            };
            // A connection's buffer stays as large as the largest row that it has read.
            if chunk.as_ref().is_none_or(|chunk| chunk.rows.size_bytes() < size_bytes + LARGE_ROW_BYTES) {
                server.pool.put(link);
            }
            Ok(chunk)
        });
        reader.join().await
    }

    async fn open_snapshot(&self, table: &Table, rows: usize, size_bytes: usize) -> Result<(Window, Pages)> {
        let server = self.server();
        let layout = self.registry.layout_to_read(table)?;
        server.wait_until_binlog_is_confirmed().await;
        copy::open_snapshot(server, layout, rows, size_bytes).await
    }

    async fn sort_keys(&self, table: &Table, keys: Packed) -> Result<Packed> {
        let server = self.server();
        let layout = self.registry.layout(table);
        if !copy::needs_server(&layout, &keys) {
            return copy::sort_keys(None, &layout, &keys).await;
        }
        server.holds_stream.store(true, Relaxed);
        linked!(server, link => copy::sort_keys(Some(link), &layout, &keys).await?)
    }
}

impl FollowCascades for MySqlSource {
    async fn refresh(&self, table: &Arc<Table>) -> Result<Arc<Table>> {
        let server = self.server();
        Ok(server.with_followed_keys(server.with_listed_keys(table).await?, &self.followed()))
    }

    fn follow(&self, ancestors: &[TableName]) {
        self.edit_followed(|selection| selection.follow(ancestors));
    }

    fn may_cascade(&self, rows: &RowEvent) -> bool {
        rows.may_cascade(|| self.server().can_log_cascades)
    }

    fn match_key(&self, collation: &str, text: &str, out: &mut Vec<u8>) -> bool {
        self.registry.matchers.push(collation, text, out)
    }

    async fn match_keys(&self, collation: &str, texts: Packed) -> Result<Packed> {
        let server = self.server();
        linked!(server, link => self.registry.matchers.ask(link, collation, &texts).await?)
    }
}
