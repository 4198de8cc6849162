//! Calls on the source that run beside the stream, each within a deadline.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::Options;
use super::feed::{Question, ddl};
use super::lag::LagProbe;
use super::pace::Pace;
use super::waits::{BRIEF, Doing, LONG, Timer};
use crate::kept::{Unmatched, ancestors_of};
use crate::machine::{Input, Machine, Refusable, Request, TableList, disorder};
use crate::run::Clock;
use crate::source::{Catalog, Effect, Packed, Pages, Scope, Source};
use crate::{Error, ErrorKind, Position, Reshape, Result, Table, TableName};

/// Keeps a copy under heavy writes from asking for proofs as fast as the server can answer.
const PROOF_PAUSE: Duration = Duration::from_millis(10);
/// The stream stands still for this long before a table with no key is tried again, so that what it has shown of
/// that table becomes visible.
const SNAPSHOT_PAUSE: Duration = Duration::from_millis(20);

pub(super) enum Reply {
    Input(Input),
    /// An input that comes with the rest of the snapshot.
    Snapshot(Input, Pages),
    /// Cuts, and their high mark.
    Cuts(Input, Position),
    SortKeys(Packed),
    MatchKeys(Unmatched, Packed),
    /// The catalog names parents that the source does not stream in this run, so it may have missed their DDL.
    Unfollowed(BTreeSet<TableName>),
    /// An input that the stream has waited for.
    StreamInput(Input),
    End(LagProbe, Position),
}

pub(super) struct SourceCalls<'a, S, C> {
    source: &'a S,
    timer: Timer<'a, C>,
    options: &'a Options,
    running: FuturesUnordered<BoxFuture<'a, Result<Reply>>>,
    proof_pause: Duration,
    pace: Pace,
    /// Whether a call waits for as long as its table is locked.
    is_patient: bool,
    /// Whether cuts get a high mark. A chunk from the source has a later one anyway, but one from kept rows has none.
    pub(super) marks_cuts: bool,
    /// The open snapshot, between its pages.
    pub(super) pages: Option<Pages>,
}

impl<'a, S: Source, C: Clock> SourceCalls<'a, S, C> {
    pub(super) fn new(source: &'a S, timer: Timer<'a, C>, options: &'a Options) -> Self {
        Self {
            source,
            timer,
            options,
            running: FuturesUnordered::new(),
            marks_cuts: false,
            proof_pause: Duration::ZERO,
            pace: Pace::new(options.rows_per_second),
            is_patient: false,
            pages: None,
        }
    }

    /// Another set of calls, for the cascade expander's fills or rechecks, which shares this one's limit on rows. Those have no other
    /// table to turn to when one is locked.
    pub(super) fn sibling(&self) -> Self {
        Self { pace: self.pace.clone(), is_patient: true, ..Self::new(self.source, self.timer, self.options) }
    }

    /// Has `input` come as the next reply.
    pub(super) fn answer(&mut self, input: Input) {
        self.running.push(std::future::ready(Ok(Reply::Input(input))).boxed());
    }

    /// The next reply, or `None` at once if no call is running. It may be dropped at any time.
    pub(super) async fn next(&mut self) -> Option<Result<Reply>> {
        self.running.next().await
    }

    /// The same for a [`sibling`](Self::sibling), which only proves and reads.
    pub(super) async fn next_input(&mut self) -> Option<Result<Input>> {
        Some(self.next().await?.map(|reply| match reply {
            Reply::Input(input) => input,
            Reply::Snapshot(input, pages) => {
                self.pages = Some(pages);
                input
            }
            _ => unreachable!("it has asked for nothing else"),
        }))
    }

    pub(super) fn request(&mut self, request: Request, machine: &Machine) {
        let Self { source, timer: Timer { clock, .. }, options, is_patient, .. } = *self;
        let limits = options.effective_limits();
        let pace = self.pace.clone();
        match request {
            Request::Prove => {
                let pause = std::mem::replace(&mut self.proof_pause, PROOF_PAUSE);
                self.start(BRIEF, "proving what is visible", async move {
                    if !pause.is_zero() {
                        clock.sleep(pause).await;
                    }
                    Ok(Reply::Input(Input::Proof(source.prove().await?)))
                });
            }
            Request::Describe(scope) => {
                let in_force = machine.unchecked().clone();
                let (tables, ancestors, _) = machine.table_lists();
                let tables = Arc::clone(tables);
                let ancestors = Arc::clone(ancestors);
                // Only this prepares new tables, so those that are gone are forgotten here.
                let listed =
                    BTreeSet::from_iter(tables.values().chain(ancestors.values()).map(|entry| &entry.name));
                source.keep_only(&|name| listed.contains(name));
                // A verification cannot begin again.
                let needs_parents = !options.only_compares;
                self.start(LONG, "reading the catalog", async move {
                    let mut catalog = describe(source, &scope, &in_force).await?;
                    let unfollowed = unfollowed(source, &catalog, &tables, &ancestors);
                    if needs_parents && !unfollowed.is_empty() {
                        return Ok(Reply::Unfollowed(unfollowed));
                    }
                    catalog.bridges = bridges(source, &catalog, &tables);
                    Ok(Reply::Input(Input::Catalog(catalog)))
                });
            }
            Request::Cut { copy, table, range, rows } => {
                let marks_cuts = self.marks_cuts;
                self.read_table(
                    format!("finding a chunk's end in {}", table.name),
                    Refusable::Cut(copy),
                    async move {
                        let Some(bounds) = unlocked(is_patient, || source.cut(&table, &range, rows)).await?
                        else {
                            return Ok(Reply::Input(Input::Locked(Refusable::Cut(copy))));
                        };
                        if !range.is_cut_by(&bounds) {
                            return Err(disorder(&table));
                        }
                        let cuts = Input::Cuts { copy, bounds };
                        Ok(if marks_cuts {
                            Reply::Cuts(cuts, source.end().await?)
                        } else {
                            Reply::Input(cuts)
                        })
                    },
                );
            }
            Request::Read { id, table, range, rows } => {
                self.read_table(
                    format!("reading a chunk of {}", table.name),
                    Refusable::Read(id),
                    async move {
                        let read = || source.read(&table, &range, rows, limits.chunk_bytes);
                        let Some(chunk) = unlocked(is_patient, read).await.transpose() else {
                            return Ok(Reply::Input(Input::Locked(Refusable::Read(id))));
                        };
                        // The source may have read a whole chunk before it refused it.
                        pace.rest(clock, chunk.as_ref().map_or(rows, |chunk| chunk.rows.len())).await;
                        Ok(Reply::Input(Input::Chunk { id, chunk: chunk? }))
                    },
                );
            }
            Request::OpenSnapshot { table, missed } => self.open_snapshot(table, missed),
            Request::Page => {
                let mut pages = self.pages.take().expect("a snapshot is open");
                self.start(LONG, "reading a table with no key", async move {
                    let page = pages.next().await.transpose()?;
                    pace.rest(clock, page.as_ref().map_or(0, |page| page.len())).await;
                    Ok(Reply::Snapshot(Input::Page(page), pages))
                });
            }
        }
    }

    pub(super) fn ask(&mut self, question: Question<S>) {
        let source = self.source;
        match question {
            Question::SortKeys(table, keys) => self.start(BRIEF, "fetching sort keys", async move {
                source.sort_keys(&table, keys).await.map(Reply::SortKeys)
            }),
            Question::MatchKeys(asked) => self.start(BRIEF, "fetching match keys", async move {
                let keys = source.match_keys(&asked.collation, asked.texts.clone()).await?;
                Ok(Reply::MatchKeys(asked, keys))
            }),
            Question::Effect(table, alter) => {
                self.start(LONG, format!("following an ALTER TABLE on {}", table.name), async move {
                    let mut effect = source.interpret(&table, alter).await?;
                    if let Effect::Reshape(reshape) = &effect
                        && let Some(error) = refusal(source.prepare(reshape.after()).await)?
                    {
                        effect = Effect::Replace(error.cause().to_owned());
                    }
                    Ok(Reply::StreamInput(ddl(table.name.clone(), effect)))
                })
            }
            Question::Gap(to, error, scope) => self.start(LONG, "reading the catalog", async move {
                Ok(Reply::StreamInput(Input::Gap {
                    to,
                    error: *error,
                    catalog: source.describe_whole(&scope).await?,
                }))
            }),
        }
    }

    pub(super) fn end(&mut self, probe: LagProbe) {
        let source = self.source;
        self.start(
            BRIEF,
            "reading the binlog's end",
            async move { Ok(Reply::End(probe, source.end().await?)) },
        );
    }

    fn open_snapshot(&mut self, table: Arc<Table>, missed: u32) {
        let source = self.source;
        let clock = self.timer.clock;
        let limits = self.options.effective_limits();
        self.read_table(
            format!("opening a snapshot of {}", table.name),
            Refusable::OpenSnapshot,
            async move {
                if missed > 0 {
                    clock.sleep(SNAPSHOT_PAUSE).await;
                }
                let (window, pages) =
                    source.open_snapshot(&table, limits.chunk_rows, limits.chunk_bytes).await?;
                Ok(Reply::Snapshot(Input::Window(window), pages))
            },
        );
    }

    /// Starts a call on a table that DDL ahead of the stream may have changed. The machine judges its failure.
    fn read_table(
        &mut self,
        doing: impl Into<Doing>,
        of: Refusable,
        call: impl Future<Output = Result<Reply>> + Send + 'a,
    ) {
        let source = self.source;
        self.start(LONG, doing, async move {
            match call.await {
                Err(error) if error.kind() == ErrorKind::Source => {
                    Ok(Reply::Input(Input::Refused { of, error, high: source.end().await? }))
                }
                outcome => outcome,
            }
        });
    }

    fn start(
        &mut self,
        deadline: Duration,
        doing: impl Into<Doing>,
        call: impl Future<Output = Result<Reply>> + Send + 'a,
    ) {
        self.running.push(self.timer.within(deadline, doing.into(), call).boxed());
    }
}

/// Makes a call, and if it `is_patient` makes it again while its table is locked.
async fn unlocked<T, Call: Future<Output = Result<Option<T>>>>(
    is_patient: bool,
    call: impl Fn() -> Call,
) -> Result<Option<T>> {
    loop {
        match call().await? {
            None if is_patient => {}
            answer => return Ok(answer),
        }
    }
}

/// Reads the catalog and prepares its tables, but for those with a schema `in_force`. One that cannot be prepared is
/// refused like any other.
async fn describe(source: &impl Source, scope: &Scope, in_force: &BTreeSet<TableName>) -> Result<Catalog> {
    let mut catalog = source.describe(scope).await?;
    for described in std::mem::take(&mut catalog.tables) {
        let is_in_force = in_force.contains(&described.table.name);
        match if is_in_force { None } else { refusal(source.prepare(&described.table).await)? } {
            None => catalog.tables.push(described),
            Some(error) => {
                catalog.refused.push((described.table.name.clone(), error));
                catalog.high = source.end().await?;
            }
        }
    }
    Ok(catalog)
}

fn unfollowed(
    source: &impl Source,
    catalog: &Catalog,
    tables: &TableList,
    ancestors: &TableList,
) -> BTreeSet<TableName> {
    let parked =
        BTreeSet::from_iter(tables.values().filter(|entry| entry.is_suspended).map(|entry| &entry.name));
    let known = BTreeSet::from_iter(ancestors.values().map(|entry| &entry.name));
    let is_followed =
        |name: &TableName| known.contains(name) || source.captures(name) && !parked.contains(name);
    ancestors_of(catalog.tables.iter().map(|described| &described.table), is_followed, |_| None)
}

fn bridges(source: &impl Source, catalog: &Catalog, tables: &TableList) -> Vec<Arc<Reshape>> {
    let held = tables.values().filter(|entry| entry.is_being_verified && entry.in_force().is_none());
    let held = BTreeMap::from_iter(held.filter_map(|entry| Some((&entry.name, entry.schema()?))));
    let bridge =
        |new: &Arc<Table>| source.bridge(held.get(&new.name).filter(|old| !old.looks_like(new))?, new);
    catalog.tables.iter().filter_map(|described| bridge(&described.table)).map(Arc::new).collect()
}

/// Tells the source's refusal from errors that end the run.
fn refusal(outcome: Result<()>) -> Result<Option<Error>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Source => Ok(Some(error)),
        outcome => outcome.map(|()| None),
    }
}
