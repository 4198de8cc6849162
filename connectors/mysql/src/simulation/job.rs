//! Stands in for the engine: calls the connector as a job does, keeps checkpoints, and shows everything to the oracle.

use std::cell::Cell;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use plimsoll_engine::source::{self, Connect, Cursor, LogEvent, Origin, ReadLog, ReadSchemas, Target};
use plimsoll_engine::{Column, Error, ErrorKind, Position, Row, Table, TableName, UniqueIndex};
use rand::Rng;
use rand::seq::IndexedRandom;
use tokio::time::{sleep, timeout};

use super::encode::file_name;
use super::node::Node;
use super::oracle::{self, Boundary, Held, ProofCheck, StreamCheck, Verdict};
use super::queries;
use super::transaction::{CAPTURED, Effect};
use super::world::{State, Trouble, World};
use crate::binlog::RowEvent;
use crate::ddl::RawAlter;
use crate::server::Connector;
use crate::{MySqlSource, Relays, Settings};

/// A call or a stream that is silent for this long counts as an outage.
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
    held: Held,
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

/// A `start`, and the position that it stands for on this node.
struct Takeover {
    start: String,
    node: usize,
    position: Position,
}

/// Where a run is.
#[derive(Clone, Copy)]
struct Run<'a> {
    world: &'a World,
    source: &'a MySqlSource,
    node: usize,
    /// How many crashes and resets there had been when it began.
    pasts: usize,
}

pub(super) struct Job {
    world: World,
    name: usize,
    pub(super) uses_relay: bool,
    checkpoint: Option<Checkpoint>,
    /// The node that its last run reached.
    node: usize,
}

impl Job {
    pub(super) fn new(world: &World, name: usize, uses_relay: bool) -> Self {
        Self { world: world.clone(), name, uses_relay, checkpoint: None, node: 0 }
    }

    /// Runs until the faults have ended, it has every transaction, and all of them are proved visible.
    pub(super) async fn run(&mut self, relays: &Relays) -> Verdict {
        let world = self.world.clone();
        // A source outlasts an outage, as it does in the engine.
        let mut kept = None;
        loop {
            world.pause(if world.strikes(Trouble::SlowJob, 0.3) { 30_000 } else { 1000 }).await;
            let pasts = world.state().pasts.len();
            let takeover = self.checkpoint.is_none().then(|| choose_start(&mut world.state())).flatten();
            let source = kept.take().filter(|_| self.checkpoint.is_some()).unwrap_or_else(|| {
                let mut settings = settings();
                settings.relays = self.uses_relay.then(|| relays.clone());
                settings.start =
                    takeover.as_ref().map_or("copy", |takeover| &takeover.start).parse().unwrap();
                MySqlSource::through(connector(&world), &settings).unwrap()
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
        let run = Run { world: &world, source, node: self.node, pasts };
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
            Err(end) = run.probe(&proved) => Err(end),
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
        let Run { world, source, node, pasts } = run;
        let mut stream = source.stream(cursor.clone());
        let position = cursor.position;
        let mut check =
            self.checkpoint.as_ref().map(|it| StreamCheck { node, pasts, position, held: it.held.clone() });
        let mut open = None;
        loop {
            for event in in_time(async { stream.next().await.expect("a stream ends with an error") }).await? {
                let Some((position, boundary)) = gather(event, &mut open, &mut cursor, source, table)? else {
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
                    let held = check.held.clone();
                    self.checkpoint =
                        Some(Checkpoint { origin: origin.clone(), cursor: cursor.clone(), node, held });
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
        let cursor = in_time(self.source.locate(&checkpoint.origin, &checkpoint.cursor)).await?;
        if checkpoint.node != self.node {
            let mut state = self.world.state();
            let Node { entries, settings, .. } = &state.nodes[self.node];
            if entries
                .iter()
                .any(|entry| entry.is_unfinished() && checkpoint.held.contains(&entry.transaction.id))
            {
                return Err(End::Failure("it is located before all that it has is visible".to_owned()));
            }
            let has_same_id = settings.server_id == state.nodes[checkpoint.node].settings.server_id;
            state.reach(if has_same_id {
                "a job moves to a node with the same id"
            } else {
                "a job moves to another server"
            });
        }
        Ok(cursor)
    }

    async fn begin(&self, takeover: Option<Takeover>) -> Result<Cursor, End> {
        let Some(Takeover { start, node, position }) = takeover else {
            return Ok(Cursor::at(in_time(self.source.end()).await?));
        };
        let cursor = in_time(self.source.takeover()).await?.expect("it has a start");
        if node != self.node || !self.is_undisturbed() {
            return Err(End::Dropped);
        }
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
        let held = oracle::held_at(&self.world.state().nodes[self.node].entries, position);
        let check = StreamCheck { node: self.node, pasts: self.pasts, position, held };
        if self.is_undisturbed() { Ok(check) } else { Err(End::Dropped) }
    }

    /// Asks for the binlog's end, for proofs and for high marks, as a job that copies does.
    async fn probe(&self, proved: &Cell<Position>) -> Result<Infallible, End> {
        let Self { world, source, node, .. } = *self;
        let server = source.server();
        let mut proofs = ProofCheck::default();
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

/// Takes an event of the stream, and gives the boundary that it reaches. `open` is the transaction that has begun.
fn gather(
    event: LogEvent<RowEvent, RawAlter>,
    open: &mut Option<(Position, Vec<Effect>)>,
    cursor: &mut Cursor,
    source: &MySqlSource,
    table: &Table,
) -> Result<Option<(Position, Boundary)>, End> {
    use source::Effect::{Replace, Truncate};
    match (event, &mut *open) {
        (LogEvent::Note(key, value), _) => cursor.note(key, value),
        (LogEvent::Begin(transaction), None) => *open = Some((transaction.end, Vec::new())),
        (LogEvent::Rows(name, rows), Some((_, effects))) if *name == table.name => {
            for record in source.decode(table, &rows)?.iter() {
                effects.push(Effect::Row(record.op, record.images().map(image).collect()));
            }
        }
        (LogEvent::Ddl(ddl), Some((_, effects))) => effects.push(match (ddl.target, ddl.effect) {
            (Target::Table(name), Truncate) if name == table.name => Effect::Truncate,
            (Target::All, Replace(_)) => Effect::Reread,
            other => return Err(End::Failure(format!("no server has run {other:?}"))),
        }),
        (LogEvent::Commit, Some(_)) => {
            return Ok(open.take().map(|(end, effects)| (end, Boundary::Commit(effects))));
        }
        (LogEvent::Advance(position), None) => return Ok(Some((position, Boundary::Advance))),
        (LogEvent::Gap(position, _), None) => return Ok(Some((position, Boundary::Gap))),
        (event, _) => return Err(End::Failure(format!("{event:?} is out of place"))),
    }
    Ok(None)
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

/// One of the forms of `start`, for a transaction that the primary's binlog has since its last loss. `None` is for a copy.
fn choose_start(state: &mut State) -> Option<Takeover> {
    let State { nodes, random, .. } = state;
    let node = nodes.last()?;
    let whole = node.entries.rsplit(|entry| !entry.is_in_binlog()).next()?;
    let entry = whole.choose(random).filter(|entry| entry.start.file >= node.files[0].number)?;
    let unix_seconds = entry.unix_micros / 1_000_000;
    let (start, position) = match random.random_range(0..5) {
        0 => ("now".to_owned(), node.entries.last()?.end),
        1 => (format!("{}:{}", file_name(entry.start.file), entry.start.offset), entry.start),
        2 if node.settings.has_gtids
            && !node.entries.iter().any(|it| it.end <= entry.end && it.is_unfinished()) =>
        {
            (format!("{},", queries::position(node, |other| other.end <= entry.end)), entry.end)
        }
        // A replica's transactions have the times of their origin, in another order.
        3 if node.index == 0
            && whole.len() == node.entries.len()
            && unix_seconds > node.files[0].created_at.into() =>
        {
            let first = whole.iter().find(|other| other.unix_micros / 1_000_000 == unix_seconds)?;
            (jiff::Timestamp::from_second(unix_seconds as i64).ok()?.to_string(), first.start)
        }
        _ => return None,
    };
    Some(Takeover { start, node: node.index, position })
}
