//! A daemon with an in-memory cache of one table, kept in step with MySQL.
//!
//! ```sh
//! MYSQL_URL=mysql://cdc:secret@127.0.0.1:3306 cargo run -p plimsoll-embed --example cache -- shop.products
//! ```
//!
//! Type a key, with spaces between its columns, to see that row as it is in MySQL at that moment. The cache
//! keeps nothing on disk: after a restart the job fills it again.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};

use plimsoll_embed::{
    BatchId, Commit, Error, ErrorKind, Event, Guarantee, Holdings, Job, MemoryStore, Part, ReadBack,
    Readiness, Result, Row, Run, Settings, Sink, SinkInfo, Table, Value,
};
use tokio::io::{AsyncBufReadExt, BufReader};

/// One copy of the table.
struct Rows {
    table: Arc<Table>,
    /// Each row's bytes, by its key's columns as text.
    by_key: HashMap<Vec<String>, Vec<u8>>,
}

#[derive(Default)]
struct Contents {
    /// The whole table, which readers see.
    served: Option<Rows>,
    /// The copy under way, which takes its place once it is complete.
    copying: Option<Rows>,
}

#[derive(Default)]
struct Cache {
    contents: Arc<RwLock<Contents>>,
    /// The last batch committed.
    held: Option<BatchId>,
    /// The batch under way, which readers must not see yet.
    pending: Vec<Part>,
}

impl Sink for Cache {
    fn info(&self) -> SinkInfo {
        SinkInfo::new("cache", Guarantee::Atomic).volatile().reads_back(ReadBack::Rows)
    }

    async fn open(&mut self, _: &Run) -> Result<Option<BatchId>> {
        self.pending.clear();
        Ok(self.held)
    }

    /// With this, a migration that cannot be applied in place costs only its differences.
    async fn read_back(&mut self, mut holdings: Holdings) -> Result<Holdings> {
        let contents = self.contents.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(Rows { table, by_key }) = &contents.served {
            by_key.values().try_for_each(|bytes| holdings.add(table, stored(bytes)))?;
        }
        Ok(holdings)
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        self.pending.push(part.clone());
        Ok(())
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        let mut contents = self.contents.write().unwrap_or_else(PoisonError::into_inner);
        for part in self.pending.drain(..) {
            part.events().try_for_each(|event| contents.apply(event))?;
        }
        self.held = Some(commit.id());
        Ok(())
    }
}

impl Contents {
    fn apply(&mut self, event: Event<'_>) -> Result<()> {
        let refuse = |why| Err(Error::new(ErrorKind::Sink, why));
        match (event, self.copying.as_mut().or(self.served.as_mut())) {
            (Event::Schema(table), Some(rows)) if table.name != rows.table.name => {
                return refuse(format!("the cache holds one table, and {} is a second", table.name));
            }
            (Event::Schema(table), _) if table.is_keyless() => {
                return refuse(format!("{} has no key to look rows up by", table.name));
            }
            (Event::Schema(table) | Event::Recopy(table), _) => {
                self.copying = Some(Rows { table: Arc::clone(table), by_key: HashMap::new() });
            }
            (Event::Copied(_), _) => self.served = self.copying.take(),
            (Event::Drop(_), _) => *self = Self::default(),
            (Event::Truncate(_), Some(rows)) => rows.by_key.clear(),
            (Event::Change(change), Some(rows)) => {
                if let Some(row) = change.before {
                    rows.by_key.remove(&key(change.table, row));
                }
                rows.by_key
                    .extend(change.after.map(|row| (key(change.table, row), row.as_bytes().to_owned())));
            }
            (Event::Reshape(reshape), Some(rows)) => {
                rows.table = Arc::clone(reshape.after());
                for bytes in rows.by_key.values_mut() {
                    reshape.apply(stored(&std::mem::take(bytes)), bytes);
                }
            }
            (other, _) => return refuse(format!("the cache cannot apply {other:?}")),
        }
        Ok(())
    }

    fn show(&self, key: &[String]) -> Option<String> {
        let rows = self.served.as_ref()?;
        let cells = rows.table.columns.iter().zip(stored(rows.by_key.get(key)?).values());
        Some(
            cells
                .map(|(column, value)| format!("{}={}", column.name, text(value)))
                .collect::<Vec<_>>()
                .join(" "),
        )
    }
}

fn stored(bytes: &[u8]) -> Row<'_> {
    Row::from_bytes(bytes).expect("the cache holds rows")
}

fn key(table: &Table, row: Row<'_>) -> Vec<String> {
    table.key.columns.iter().filter_map(|&column| row.get(column)).map(text).collect()
}

fn text(value: Value<'_>) -> String {
    match value {
        Value::Text(text) => text.to_owned(),
        Value::Int(number) => number.to_string(),
        Value::UInt(number) => number.to_string(),
        other => format!("{other:?}"),
    }
}

#[tokio::main]
async fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let url = std::env::var("MYSQL_URL").map_err(|_| "set MYSQL_URL to mysql://user:password@host:port")?;
    let table = std::env::args().nth(1).ok_or("name a table, such as shop.products")?;

    let cache = Cache::default();
    let contents = Arc::clone(&cache.contents);
    let job = Job::new(Settings::new(url, [&table])).start(MemoryStore::default(), cache)?;

    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        if job.readiness(&table) != Readiness::Live {
            eprintln!("{table} is not live, so the cache may be wrong: waiting");
        }
        // Read-your-writes: whatever MySQL had committed when the line was typed is in the cache after this.
        job.catch_up().await?;
        let key: Vec<String> = line.split_whitespace().map(String::from).collect();
        let row = contents.read().unwrap_or_else(PoisonError::into_inner).show(&key);
        println!("{}", row.as_deref().unwrap_or("no such row"));
    }
    Ok(job.stop().await?)
}
