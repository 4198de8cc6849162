//! Stands in for the engine: calls the connector as a job does, keeps checkpoints, and shows everything to the oracle.

use std::cell::Cell;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::StreamExt;
use plimsoll_columns::lineage::{Lineage, ReadLineage};
use plimsoll_engine::source::{
    self, Connect, Cursor, FollowCascades, LogEvent, Origin, ReadLog, ReadSchemas, Target,
};
use plimsoll_engine::{Column, Error, ErrorKind, Position, Row, Table, TableName, UniqueIndex};
use tokio::time::{sleep, timeout};

use super::node::{Entry, Node};
use super::oracle::{self, Boundary, Held, Options, ProofCheck, Sink, StreamCheck, Verdict};
use super::start::{self, Takeover};
use super::transaction::{CAPTURED, Effect};
use super::world::{Trouble, World};
use crate::binlog::RowEvent;
use crate::ddl::RawAlter;
use crate::server::Connector;
use crate::{MySqlSource, Relays, Settings, decode_reproduction};

/// A call or a stream that is silent for this long counts as an outage. The search for a position may take longer, as in the
/// engine.
const SILENCE_MAX: Duration = Duration::from_secs(20);

pub(super) fn settings() -> Settings {
    Settings::new("mysql://cdc@simulated?ssl-mode=disabled", [format!("{CAPTURED}.t")])
}

pub(super) fn connector(world: &World) -> Connector {
    Connector { network: Arc::new(world.clone()), ..settings().connector().unwrap() }
}

struct Checkpoint {
    origin: Origin,
    cursor: Cursor,
    node: usize,
    sink: Sink,
}

/// Why a run has ended.
enum End {
    Error(Error),
    Failure(String),
    /// The job has died, or the oracle cannot tell where it began.
    Dropped,
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

/// Where a run is.
#[derive(Clone, Copy)]
struct Run<'a> {
    world: &'a World,
    source: &'a MySqlSource,
    node: usize,
    /// How many crashes and resets there had been when it began.
    pasts: usize,
    options: Options,
}

pub(super) struct Job {
    world: World,
    name: usize,
    pub(super) uses_relay: bool,
    pub(super) options: Options,
    /// The `start` of its next run, if that is not to be drawn.
    pub(super) takeover: Option<Takeover>,
    checkpoint: Option<Checkpoint>,
    /// The node that its last run reached.
    node: usize,
}

impl Job {
    pub(super) fn new(world: &World, name: usize, uses_relay: bool) -> Self {
        let options = Options { gives_lineage: world.chance(0.3), trusts_swaps: world.chance(0.8) };
        Self { world: world.clone(), name, uses_relay, options, takeover: None, checkpoint: None, node: 0 }
    }

    /// Runs until the faults have ended, it has every transaction, and all of them are proved visible.
    pub(super) async fn run(&mut self, relays: &Relays) -> Verdict {
        let world = self.world.clone();
        // A source outlasts an outage, as it does in the engine.
        let mut kept = None;
        loop {
            world.pause(if world.strikes(Trouble::SlowJob, 0.3) { 30_000 } else { 1000 }).await;
            let pasts = world.state().pasts.len();
            let takeover = self
                .takeover
                .take()
                .or_else(|| self.checkpoint.is_none().then(|| start::choose(&mut world.state()))?);
            let source = kept.take().filter(|_| self.checkpoint.is_some()).unwrap_or_else(|| {
                let mut settings = settings();
                settings.relays = self.uses_relay.then(|| relays.clone());
                settings.start =
                    takeover.as_ref().map_or("copy", |takeover| &takeover.start).parse().unwrap();
                if self.options.trusts_swaps {
                    settings.trust_swaps = settings.tables.clone();
                }
                let source = MySqlSource::through(connector(&world), &settings).unwrap();
                if self.options.gives_lineage { source.giving_lineage() } else { source }
            });
            let end = tokio::select! {
                biased;
                () = world.wait_for(Trouble::JobCrash, 4) => End::Dropped,
                outcome = self.run_once(&source, pasts, takeover) => match outcome {
                    Ok(()) => return Ok(()),
                    Err(end) => end,
                },
            };
            match end {
                End::Dropped => self.say("dies"),
                End::Failure(why) => return Err(format!("job {}: {why}", self.name)),
                End::Error(error) => {
                    self.take_error(&error)?;
                    kept = Some(source);
                }
            }
        }
    }

    fn say(&self, line: impl std::fmt::Display) {
        self.world.state().say(format_args!("job {} {line}", self.name));
    }

    /// After a stop that has a reason, an operator starts the job afresh.
    fn take_error(&mut self, error: &Error) -> Verdict {
        let cause = error.cause();
        // The relay's folder is another in each run of a seed.
        let words = Vec::from_iter(cause.split(' ').filter_map(|word| word.rsplit('/').next()));
        self.say(format_args!("ends: {}", words.join(" ")));
        let mut state = self.world.state();
        for situation in super::ERRORS.into_iter().filter(|words| cause.contains(words)) {
            state.reach(situation);
        }
        if error.kind() == ErrorKind::Outage {
            return Ok(());
        }
        let has_reason = match self.checkpoint.take() {
            Some(Checkpoint { sink, .. }) if oracle::is_before_flaw(&state, self.node, &sink.held, cause) => {
                true
            }
            None if oracle::is_before_flaw(&state, self.node, &Held::new(), cause) => true,
            Some(Checkpoint { node, cursor, .. }) => {
                let is_young = crate::binlog::read_gtids(&cursor).unwrap().is_empty();
                oracle::may_stop(&state, self.node, node, cursor.position, is_young)
            }
            // Its start may have become unreachable, or have been meant for another node.
            None => {
                state.nodes.len() > 1
                    || !state.pasts.is_empty()
                    || oracle::may_stop(&state, 0, 0, Position::new(1, 0), true)
            }
        };
        let has_panicked = cause.contains("panicked");
        if has_reason && !has_panicked {
            Ok(())
        } else {
            Err(format!("job {} stops with no reason: {cause}", self.name))
        }
    }

    async fn run_once(
        &mut self,
        source: &MySqlSource,
        pasts: usize,
        takeover: Option<Takeover>,
    ) -> Result<(), End> {
        let world = self.world.clone();
        let origin = in_time(source.connect()).await?;
        let instance = Arc::clone(&source.server().pool.instance);
        self.node = world.state().nodes.iter().position(|node| node.instance() == *instance).unwrap();
        let run = Run { world: &world, source, node: self.node, pasts, options: self.options };
        let cursor = match &self.checkpoint {
            Some(checkpoint) => run.locate(checkpoint).await?,
            None => run.begin(takeover).await?,
        };
        let cursor = source.resume(None, cursor, false).await?;
        self.say(format_args!(
            "streams from node {} at {:?} with {:?}",
            run.node, cursor.position, cursor.notes
        ));
        let columns = vec![Column::new("id", "int", false), Column::new("v", "varbinary(2000)", false)];
        let name = TableName::new(CAPTURED.to_string(), "t");
        let table = Arc::new(Table::new(name, columns, UniqueIndex::new("PRIMARY", vec![0])));
        in_time(source.prepare(&table)).await?;
        let from = cursor.clone();
        let held = self.checkpoint.as_ref().map(|it| it.sink.held.clone()).unwrap_or_default();
        let proved = Cell::default();
        let streamed = Cell::new(Position::default());
        let is_done = async {
            loop {
                sleep(Duration::from_millis(500)).await;
                let mut state = world.state();
                let last = state.primary().entries.last().map(|entry| entry.end);
                if state.is_calm
                    && state.primary().index == run.node
                    && last <= Some(streamed.get().min(proved.get()))
                {
                    break;
                }
            }
        };
        tokio::select! {
            biased;
            Err(end) = self.follow(run, origin, cursor, &table, &streamed) => Err(end),
            Err(end) = run.probe(ProofCheck::new(from.position, held.clone()), &proved) => Err(end),
            Err(end) = run.look_ahead(&from, &held) => Err(end),
            () = is_done => Ok(()),
        }
    }

    async fn follow(
        &mut self,
        run: Run<'_>,
        origin: Origin,
        mut cursor: Cursor,
        table: &Table,
        streamed: &Cell<Position>,
    ) -> Result<Infallible, End> {
        let Run { world, source, node, pasts, options } = run;
        let mut stream = source.stream(cursor.clone());
        let position = cursor.position;
        let mut check = self.checkpoint.as_ref().map(|it| {
            // Positions mean nothing on another node, so a job that moves forgets what it has followed.
            let followed = if it.node == node { it.sink.followed.clone() } else { Held::new() };
            StreamCheck {
                node,
                pasts,
                options,
                position,
                sink: Sink { held: it.sink.held.clone(), followed },
            }
        });
        let mut gathered = Gathered::default();
        loop {
            // As after a packet for which the engine has asked the server for sort keys.
            source.server().holds_stream.store(world.chance(0.2), Relaxed);
            for event in in_time(async { stream.next().await.expect("a stream ends with an error") }).await? {
                let Some((position, boundary)) = gathered.take(event, &mut cursor, source, table)? else {
                    continue;
                };
                let check = match &mut check {
                    Some(check) => check,
                    none => none.insert(run.copy_at(cursor.position)?),
                };
                check.take(&mut world.state(), position, &boundary).map_err(End::Failure)?;
                cursor.position = position;
                streamed.set(position);
                if self.checkpoint.is_none() || world.state().is_calm || world.chance(0.4) {
                    let sink = check.sink.clone();
                    self.checkpoint =
                        Some(Checkpoint { origin: origin.clone(), cursor: cursor.clone(), node, sink });
                }
            }
            if world.strikes(Trouble::SlowJob, 0.1) {
                world.pause(15_000).await;
            }
        }
    }
}

impl Run<'_> {
    /// Whether the server has neither crashed nor been reset since the run began.
    fn is_undisturbed(&self) -> bool {
        self.world.state().pasts.len() == self.pasts
    }

    async fn locate(&self, checkpoint: &Checkpoint) -> Result<Cursor, End> {
        let is_invisible =
            |entry: &Entry| entry.is_unfinished() && checkpoint.sink.held.contains(&entry.transaction.id);
        let must_wait = self.world.state().nodes[self.node].entries.iter().any(is_invisible);
        let cursor = self.source.locate(&checkpoint.origin, &checkpoint.cursor).await?;
        if checkpoint.node != self.node {
            let mut state = self.world.state();
            let Node { entries, settings, .. } = &state.nodes[self.node];
            if entries.iter().any(is_invisible) {
                return Err(End::Failure("it is located before all that it has is visible".to_owned()));
            }
            let has_same_id = settings.server_id == state.nodes[checkpoint.node].settings.server_id;
            if must_wait && settings.dialect.is_mariadb() {
                state.reach("a job waits for a slow replica");
            }
            state.reach(if has_same_id {
                "a job moves to a node with the same id"
            } else {
                "a job moves to another server"
            });
        }
        Ok(cursor)
    }

    async fn begin(&self, takeover: Option<Takeover>) -> Result<Cursor, End> {
        let Some(Takeover { start, node, wanted }) = takeover else {
            return Ok(Cursor::at(in_time(self.source.end()).await?));
        };
        let (cursor, position) = match (self.source.takeover().await, wanted) {
            (Err(error), Err(words)) if error.cause().contains(words) => {
                self.world.state().reach("a start is refused");
                return Err(End::Dropped);
            }
            (Err(error), _) => return Err(error.into()),
            _ if node != self.node || !self.is_undisturbed() => return Err(End::Dropped),
            (Ok(_), Err(words)) => {
                return Err(End::Failure(format!("the start {start} is taken, though: {words}")));
            }
            (Ok(cursor), Ok(position)) => (cursor.expect("it has a start"), position),
        };
        let mut state = self.world.state();
        let [found, wanted] =
            [cursor.position, position].map(|at| oracle::held_at(&state.nodes[node].entries, at));
        if found != wanted && !(start == "now" && found.is_superset(&wanted)) {
            return Err(End::Failure(format!(
                "the start {start} is found at {:?}, not at {position:?}",
                cursor.position
            )));
        }
        state.reach("a takeover");
        Ok(cursor)
    }

    /// The sink of a new job has all that lies before its first position.
    fn copy_at(&self, position: Position) -> Result<StreamCheck, End> {
        let Self { node, pasts, options, .. } = *self;
        let held = oracle::held_at(&self.world.state().nodes[node].entries, position);
        let check =
            StreamCheck { node, pasts, options, position, sink: Sink { held, followed: Held::new() } };
        if self.is_undisturbed() { Ok(check) } else { Err(End::Dropped) }
    }

    /// Reads the lineage of the DDL that the stream has yet to give, as a job with hidden columns does.
    async fn look_ahead(&self, from: &Cursor, held: &Held) -> Result<(), End> {
        if !self.options.gives_lineage {
            return Ok(());
        }
        let to = in_time(self.source.end()).await?;
        let mut found = Vec::new();
        let outcome = in_time(self.source.lineage(from, to, |lineage| found.push(lineage))).await;
        let mut state = self.world.state();
        // Unlike the stream, it does not go past a file that a crash has cut short.
        let may_lack_part =
            oracle::may_have_gap(&state) || from.position.file < state.nodes[self.node].files[0].number;
        match outcome {
            Err(error) if error.kind() == ErrorKind::Source && may_lack_part => Ok(()),
            Err(error) => Err(error.into()),
            Ok(()) if state.pasts.len() > self.pasts => Ok(()),
            Ok(()) => oracle::check_lineage(&mut state, self.node, from.position..to, held, &found)
                .map_err(End::Failure),
        }
    }

    /// Asks for the binlog's end, for proofs and for high marks, as a job that copies does.
    async fn probe(&self, mut proofs: ProofCheck, proved: &Cell<Position>) -> Result<Infallible, End> {
        let Self { world, source, node, .. } = *self;
        let server = source.server();
        server.wait_until_binlog_is_confirmed().await;
        loop {
            in_time(source.end()).await?;
            for _ in 0..2 {
                let proof = in_time(source.prove()).await?;
                // A position in a binlog that has since been reset says nothing of the new one.
                if !world.state().reached.contains("a reset") || self.is_undisturbed() {
                    proofs.take(&mut world.state(), node, proof).map_err(End::Failure)?;
                } else {
                    proofs.proved = proof.end;
                }
                proved.set(proofs.proved);
                world.pause(2000).await;
            }

            let mut link = in_time(server.pool.take()).await?;
            let seen = world.state().nodes[node].entries.len();
            let early = world.state().nodes[node].shown_early;
            let mark = in_time(server.high_mark(&mut link)).await?;
            server.pool.put(link);
            if self.is_undisturbed() {
                let mut state = world.state();
                oracle::check_high_mark(&state.nodes[node], seen, early, mark).map_err(End::Failure)?;
                early.into_iter().for_each(|_| state.reach("a high mark waits for an XA COMMIT"));
            }
        }
    }
}

/// What a stream has given since its last boundary.
#[derive(Default)]
struct Gathered {
    lineage: Vec<Lineage>,
    /// The transaction that has begun, and where it ends.
    open: Option<(Position, Vec<Effect>)>,
}

impl Gathered {
    /// Takes an event of the stream, and gives the boundary that it reaches.
    fn take(
        &mut self,
        event: LogEvent<RowEvent, RawAlter>,
        cursor: &mut Cursor,
        source: &MySqlSource,
        table: &Table,
    ) -> Result<Option<(Position, Boundary)>, End> {
        use source::Effect::{Replace, Truncate, UnloggedWrite};
        match (event, &mut self.open) {
            (LogEvent::Note(key, Some(text)), None) if *key == *Lineage::NOTE => {
                self.lineage.push(serde_json::from_str(&text).unwrap());
            }
            (LogEvent::Note(key, value), _) => cursor.note(key, value),
            (LogEvent::Begin(transaction), None) => self.open = Some((transaction.end, Vec::new())),
            (LogEvent::Rows(name, rows), Some((_, effects))) if *name == table.name => {
                effects.extend(decode(source, table, &rows, cursor)?);
            }
            (LogEvent::Alter(name, alter), Some((_, effects))) if name == table.name => {
                let text = alter.text().map(|text| Effect::Alter(String::from_utf8_lossy(text).into_owned()));
                effects.extend(text.or(alter.checks_swap().then_some(Effect::CheckSwap)));
            }
            (LogEvent::Ddl(ddl), Some((_, effects))) => effects.push(match (ddl.target, ddl.effect) {
                (Target::Table(name), Truncate) if name == table.name => Effect::Truncate,
                (Target::Table(name), Replace(_)) if name == table.name => Effect::Replace,
                (Target::All, Replace(_)) => Effect::Reread,
                (Target::Database(name), UnloggedWrite(_)) if name == table.name.database => {
                    Effect::UnloggedWrite
                }
                (Target::All, UnloggedWrite(_)) => Effect::UnloggedWrite,
                other => return Err(End::Failure(format!("no server has run {other:?}"))),
            }),
            (LogEvent::Commit, Some(_)) => {
                let Self { lineage, open } = std::mem::take(self);
                return Ok(open.map(|(end, effects)| (end, Boundary::Commit(effects, lineage))));
            }
            (LogEvent::Advance(position), None) => return Ok(Some((position, Boundary::Advance))),
            (LogEvent::Gap(position, _), None) => return Ok(Some((position, Boundary::Gap))),
            (event, _) => return Err(End::Failure(format!("{event:?} is out of place"))),
        }
        Ok(None)
    }
}

/// What an event of one row does.
fn decode(source: &MySqlSource, table: &Table, rows: &RowEvent, cursor: &Cursor) -> Result<Vec<Effect>, End> {
    let fail = |why: &str| Err(End::Failure(why.to_owned()));
    if source.why_partial(rows).is_some() {
        return match source.decode(table, rows) {
            Ok(_) => fail("a row that lacks values is decoded"),
            Err(_) => Ok(vec![Effect::PartialRow]),
        };
    }
    let changes = source.decode(table, rows)?;
    let mut effects = Vec::from_iter(
        changes.iter().map(|record| Effect::Row(record.op, record.images().map(image).collect())),
    );
    let is_sampled = matches!(&effects[..], [Effect::Row(_, images)] if images[0].0 % 16 == 0);
    if is_sampled && decode_reproduction(&source.reproduction(table, rows)) != Ok(Ok(1)) {
        return fail("the reproduction of a row does not give it");
    }
    if source.may_cascade(rows) {
        if source.server().logs_cascades && !cursor.notes.contains_key("foreign keys") {
            return fail("a row's cascades are not logged, and the job does not follow foreign keys");
        }
        effects.push(Effect::MayCascade);
    }
    Ok(effects)
}

async fn in_time<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(SILENCE_MAX, call)
        .await
        .unwrap_or_else(|_| Err(Error::new(ErrorKind::Outage, "the source is silent")))
}

fn image(row: Row<'_>) -> (i64, String) {
    let id = row.get(0).and_then(|id| id.as_i64()).unwrap();
    (id, String::from_utf8_lossy(row.get(1).and_then(|value| value.as_bytes()).unwrap()).into_owned())
}
