//! The source port over the simulated replica. It takes the same separate steps as the real one, so that the
//! database can move on between them.

use std::hash::Hash;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures::stream::BoxStream;
use plimsoll_engine::run::Clock;
use plimsoll_engine::source::{
    Bound, Catalog, Changes, ChangesWriter, Chunk, Cursor, Described, Effect, KeyRange, Origin, Packed,
    Pages, Proof, Record, Scope, Source, Window,
};
use plimsoll_engine::{Op, Position, Result, Row, Table, TableName};

use super::binlog::Packet;
use super::database::{Image, TableData};
use super::{Database, Replica};
use crate::lock;
use crate::witness::{Situation, Witness};

/// The way to the replica.
pub trait Transport: Send + Sync + 'static {
    /// Runs `query` on the replica, giving it the time there.
    fn call<T: Send + Sync + 'static>(
        &self,
        query: impl FnOnce(&Replica, SystemTime) -> T + Send + Sync + 'static,
    ) -> impl Future<Output = Result<T>> + Send;

    /// The binlog from `from` on.
    fn dump(&self, from: Position) -> BoxStream<'static, Result<Packet>>;

    /// Drops every connection, as a new run does.
    fn reset(&self) {}
}

/// A replica in the same process, in real time.
#[derive(Debug)]
pub struct Direct(pub Arc<Replica>);

impl Transport for Direct {
    async fn call<T>(&self, query: impl FnOnce(&Replica, SystemTime) -> T + Send) -> Result<T> {
        Ok(query(&self.0, SystemTime::now()))
    }

    fn dump(&self, from: Position) -> BoxStream<'static, Result<Packet>> {
        Arc::clone(&self.0).dump(TokioClock, from)
    }
}

/// Real time.
#[derive(Clone, Copy, Debug)]
pub struct TokioClock;

impl Clock for TokioClock {
    fn now(&self) -> SystemTime {
        SystemTime::now()
    }

    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send {
        tokio::time::sleep(duration)
    }

    fn random(&self) -> u64 {
        std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
    }
}

/// A [`Source`] over a [`Transport`].
#[derive(Debug)]
pub struct ModelSource<T> {
    transport: T,
    witness: Arc<Witness>,
    run: Mutex<RunNotes>,
}

/// What one run has asked, from which some rare situations show.
#[derive(Debug, Default)]
struct RunNotes {
    catalogs: usize,
    /// The table and first key of each chunk.
    chunks: Vec<(TableName, Option<Bound>)>,
    last_answered: usize,
}

impl<T: Transport> ModelSource<T> {
    /// A source that nobody watches.
    pub fn new(transport: T) -> Self {
        Self::watched(transport, Arc::default())
    }

    pub(crate) fn watched(transport: T, witness: Arc<Witness>) -> Self {
        Self { transport, witness, run: Mutex::default() }
    }

    async fn ask<A: Hash + Send + Sync + 'static>(
        &self,
        query: impl FnOnce(&Database, SystemTime) -> A + Send + Sync + 'static,
    ) -> Result<A> {
        let (answer, now) =
            self.transport.call(|replica, now| (query(&replica.database(), now), now)).await?;
        self.witness.trace(&(&answer, now));
        Ok(answer)
    }
}

/// A SELECT on one table at one moment.
struct View<'a> {
    database: &'a Database,
    table: &'a TableData,
    now: SystemTime,
}

impl<'a> View<'a> {
    fn new(database: &'a Database, name: &TableName, now: SystemTime) -> Self {
        let table = database.tables.iter().find(|table| table.schema.name == *name);
        Self { database, table: table.expect("the engine asks only about tables of the catalog"), now }
    }

    fn keys(&self, range: &KeyRange) -> Range<usize> {
        let place =
            |bound: &Option<Bound>, open| bound.as_ref().map_or(open, |bound| self.table.place(&bound.key));
        place(&range.from, 0)..place(&range.to, self.table.versions.len())
    }

    fn rows(&self, range: &KeyRange) -> impl Iterator<Item = &'a Image> {
        let is_visible = |entry: usize| self.database.log[entry].visible_at <= self.now;
        self.keys(range).filter_map(move |key| Some(&self.table.images[self.table.row_by(key, is_visible)?]))
    }

    /// The last entry that changed the range, and whether any change to it is still hidden.
    fn changes(&self, range: &KeyRange) -> (Option<usize>, bool) {
        let last = self.keys(range).filter_map(|key| Some(self.table.versions[key].last()?.0));
        (last.clone().max(), last.into_iter().any(|entry| self.database.log[entry].visible_at > self.now))
    }
}

fn bound(image: &Image) -> Bound {
    Bound { sort: vec![image.record.key], key: image.identity.clone() }
}

impl<T: Transport> Source for ModelSource<T> {
    type Rows = Changes;
    type Alter = ();

    async fn connect(&self) -> Result<Origin> {
        self.transport.reset();
        *lock(&self.run) = RunNotes::default();
        self.ask(|_, _| ()).await?;
        Ok(Origin {
            server: "simulated".to_owned(),
            log_name: "binlog".to_owned(),
            selection: "all".to_owned(),
        })
    }

    fn captures(&self, _: &TableName) -> bool {
        true
    }

    async fn check_patterns(&self) -> Result<()> {
        Ok(())
    }

    async fn takeover(&self) -> Result<Option<Cursor>> {
        Ok(None)
    }

    async fn locate(&self, _: &Origin, cursor: &Cursor) -> Result<Cursor> {
        Ok(cursor.clone())
    }

    async fn interpret(&self, _: &Arc<Table>, (): ()) -> Result<Effect> {
        unreachable!("the model logs no such statement")
    }

    async fn scan(&self, _: &Table, _: usize, _: usize) -> Result<(Window, Pages)> {
        unreachable!("the model's tables have keys")
    }

    async fn prepare(&self, _: &Arc<Table>) -> Result<()> {
        Ok(())
    }

    async fn end(&self) -> Result<Position> {
        self.ask(|database, _| database.end()).await
    }

    async fn prove(&self) -> Result<Proof> {
        let end = self.end().await?;
        self.ask(move |database, now| {
            let hidden = (0..database.log.len()).filter(|&entry| database.log[entry].visible_at > now);
            let (anonymous, named) = match database.gtids {
                true => (0, hidden.map(|entry| entry.to_string()).collect()),
                false => (hidden.count() as u64, Vec::new()),
            };
            Proof::from_unfinished(end, anonymous, named, !database.unordered)
        })
        .await
    }

    fn stream(&self, from: Cursor) -> BoxStream<'static, Result<Packet>> {
        self.transport.dump(from.position)
    }

    fn decode(&self, _: &Table, rows: &Changes) -> Result<Changes> {
        self.witness.trace(rows);
        Ok(rows.clone())
    }

    async fn sort_keys(&self, table: &Table, keys: Packed) -> Result<Packed> {
        let name = table.name.clone();
        self.ask(move |database, now| {
            let (table, mut sorted) = (View::new(database, &name, now).table, Packed::default());
            keys.iter().for_each(|key| sorted.push_with(|out| out.push(table.place(key) as u8)));
            sorted
        })
        .await
    }

    async fn describe(&self, scope: &Scope) -> Result<Catalog> {
        let again = std::mem::replace(&mut lock(&self.run).catalogs, 1) > 0;
        self.witness.count_if(again, Situation::CatalogReadAgain);
        let scope = scope.clone();
        let tables = self.ask(move |database, now| {
            let schemas = database
                .tables
                .iter()
                .filter(|table| scope.contains(&table.schema.name))
                .map(|table| table.schema_by(|entry| database.log[entry].visible_at <= now));
            schemas.map(|table| Described { table, estimated_rows: 0, estimated_row_bytes: 0 }).collect()
        });
        Ok(Catalog { tables: tables.await?, refused: Vec::new(), high: self.end().await? })
    }

    async fn cut(&self, table: &Table, range: &KeyRange, rows: usize) -> Result<Vec<Bound>> {
        let (name, range) = (table.name.clone(), range.clone());
        let cuts = move |database: &Database, now| {
            View::new(database, &name, now).rows(&range).step_by(rows).skip(1).take(3).map(bound).collect()
        };
        self.ask(cuts).await
    }

    async fn read(&self, table: &Table, range: &KeyRange, rows: usize, size_bytes: usize) -> Result<Chunk> {
        let serial = {
            let (mut run, start) = (lock(&self.run), (table.name.clone(), range.from.clone()));
            self.witness.count_if(run.chunks.contains(&start), Situation::ChunkReadAgain);
            run.chunks.push(start);
            run.chunks.len()
        };
        let (name, own_range) = (table.name.clone(), range.clone());
        let select = self.ask(move |database, now| {
            let (view, mut chunk) = (View::new(database, &name, now), ChangesWriter::default());
            let rest = view.rows(&own_range).find(|image| {
                let fits = chunk.count() < rows && chunk.size_bytes() < size_bytes;
                if fits {
                    chunk.push(Record { op: Op::Read, before: None, after: Row::from_bytes(&image.bytes) });
                }
                !fits
            });
            (chunk.finish(), rest.map(bound), view.changes(&own_range))
        });
        let (rows, rest, (last_change, hidden)) = select.await?;
        let (name, own_range) = (table.name.clone(), range.clone());
        let high = self.ask(move |database, now| {
            (database.end(), View::new(database, &name, now).changes(&own_range).0)
        });
        let (high, later_change) = high.await?;

        let overtaken = std::mem::replace(&mut lock(&self.run).last_answered, serial) > serial;
        self.witness.count_if(overtaken, Situation::ChunksReordered);
        self.witness.count_if(hidden, Situation::HiddenFromSelect);
        self.witness.count_if(later_change != last_change, Situation::ChangeInWindow);
        self.witness.count_if(rest.is_some(), Situation::ChunkEndedEarly);
        self.witness.count_if(rows.is_empty() && *range == KeyRange::default(), Situation::EmptyTable);
        Ok(Chunk { rows, rest, high })
    }
}
