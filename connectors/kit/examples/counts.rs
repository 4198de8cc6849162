//! A backend for the sink layer, whose "server" is a value in memory that keeps only the number of each table's rows.
//!
//! ```sh
//! MYSQL_URL=mysql://cdc:secret@127.0.0.1:3306 cargo run -p plimsoll-kit --example counts -- 'shop.*'
//! ```

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use plimsoll_embed::{
    BatchId, Guarantee, Holdings, Job, MemoryStore, Result, Run, Settings, SinkInfo, TableName,
};
use plimsoll_kit::Routes;
use plimsoll_kit::sink::{
    Backend, Batch, Contents, CopyState, LayeredSink, Operation, StoredTable, record_changed, refusal,
};

#[derive(Clone)]
struct Counted {
    record: StoredTable,
    /// The rows of its newest copy.
    rows: i64,
}

/// What the server stores. Its lock stands for a transaction.
#[derive(Default)]
struct Server {
    epoch: u64,
    batch: Option<BatchId>,
    tables: BTreeMap<TableName, Counted>,
}

fn lock(server: &Mutex<Server>) -> MutexGuard<'_, Server> {
    server.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One run's connection.
struct Counter {
    server: Arc<Mutex<Server>>,
    run: Run,
    held: Option<BatchId>,
    /// As the open batch leaves them.
    tables: BTreeMap<TableName, Counted>,
}

impl Counter {
    /// Locks the server, unless a newer run has opened it or it has lost the last batch.
    fn fenced(&self) -> Result<MutexGuard<'_, Server>> {
        let server = lock(&self.server);
        self.run.check_epoch(server.epoch)?;
        if (server.epoch, server.batch) == (self.run.epoch(), self.held) {
            Ok(server)
        } else {
            Err(record_changed())
        }
    }
}

impl Backend for Counter {
    type Config = Mutex<Server>;

    async fn open(server: &Arc<Mutex<Server>>, run: &Run) -> Result<(Self, Contents)> {
        let mut stored = lock(server);
        run.check_epoch(stored.epoch)?;
        stored.epoch = run.epoch();
        let tables = stored.tables.clone();
        let contents = Contents::new(stored.batch, tables.values().map(|table| table.record.clone()));
        Ok((Self { server: Arc::clone(server), run: run.clone(), held: stored.batch, tables }, contents))
    }

    async fn apply(&mut self, operation: Operation<'_>) -> Result<()> {
        let name = operation.table_name();
        match (operation, self.tables.get_mut(name)) {
            (Operation::Create(_, place), _) => {
                let record = StoredTable::new(name.clone(), CopyState::Copying, place.clone());
                self.tables.insert(name.clone(), Counted { record, rows: 0 });
            }
            (Operation::Adopt(..), _) => {
                return Err(refusal(format!("{name} cannot be counted without a copy")));
            }
            (Operation::Write(rows), Some(table)) => {
                for change in rows.changes() {
                    table.rows += i64::from(change.after.is_some()) - i64::from(change.before.is_some());
                }
            }
            (Operation::Clear(_), Some(table)) => table.rows = 0,
            (Operation::Publish(_), Some(table)) => table.record.stage = CopyState::Live,
            (Operation::Retire(_), Some(table)) => table.record.stage = CopyState::Stale,
            (Operation::Discard(_) | Operation::DiscardLeftover(_), _) => drop(self.tables.remove(name)),
            // A change of shape keeps every row, and only `Retire` comes for a table that the sink does not have.
            (Operation::Alter(_), _) | (_, None) => {}
        }
        Ok(())
    }

    async fn commit(&mut self, batch: &Batch<'_>) -> Result<()> {
        *self.fenced()? = Server { epoch: self.run.epoch(), batch: batch.id, tables: self.tables.clone() };
        self.held = batch.id;
        Ok(())
    }

    async fn probe(&mut self) -> Result<()> {
        self.fenced().map(drop)
    }

    /// Its `SinkInfo` does not offer this, so the job never asks.
    async fn read_back(&mut self, _: Holdings) -> Result<Holdings> {
        Err(refusal("a count does not give the rows back"))
    }
}

#[tokio::main]
async fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let url = std::env::var("MYSQL_URL").map_err(|_| "set MYSQL_URL to mysql://user:password@host:port")?;
    let tables = std::env::args().nth(1).ok_or("name some tables, such as shop.*")?;

    let server = Arc::new(Mutex::new(Server::default()));
    let info = SinkInfo::new("counts", Guarantee::Atomic).volatile();
    let sink = LayeredSink::<Counter>::new(Arc::clone(&server), Routes::default(), info);
    let job = Job::new(Settings::new(url, [tables])).start(MemoryStore::default(), sink)?;
    job.catch_up().await?;
    job.stop().await?;

    for (name, table) in &lock(&server).tables {
        println!("{name} has {} rows", table.rows);
    }
    Ok(())
}
