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
    BatchId, Change, Commit, Error, ErrorKind, Event, Guarantee, Job, MemoryStore, Part, Readiness, Result,
    Row, Run, Settings, Sink, SinkInfo, Value,
};
use tokio::io::{AsyncBufReadExt, BufReader};

/// Each row as text, by its key's columns.
type Rows = HashMap<Vec<String>, String>;

#[derive(Default)]
struct Cache {
    rows: Arc<RwLock<Rows>>,
    /// The last batch committed.
    held: Option<BatchId>,
    /// The batch under way, which readers must not see yet. `None` removes a row.
    pending: Vec<(Vec<String>, Option<String>)>,
}

impl Sink for Cache {
    fn info(&self) -> SinkInfo {
        SinkInfo::new("cache", Guarantee::Atomic).volatile()
    }

    async fn open(&mut self, _: &Run) -> Result<Option<BatchId>> {
        self.pending.clear();
        Ok(self.held)
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        for event in part.events() {
            match event {
                Event::Schema(_) => {}
                Event::Change(change) => {
                    self.pending.extend(change.before.map(|row| (key(&change, row), None)));
                    self.pending
                        .extend(change.after.map(|row| (key(&change, row), Some(show(&change, row)))));
                }
                other => {
                    return Err(Error::new(ErrorKind::Sink, format!("the cache cannot apply {other:?}")));
                }
            }
        }
        Ok(())
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        let mut rows = self.rows.write().unwrap_or_else(PoisonError::into_inner);
        for (key, row) in self.pending.drain(..) {
            match row {
                Some(row) => rows.insert(key, row),
                None => rows.remove(&key),
            };
        }
        self.held = Some(commit.id());
        Ok(())
    }
}

fn key(change: &Change<'_>, row: Row<'_>) -> Vec<String> {
    change.table.key.columns.iter().filter_map(|&column| row.get(column)).map(text).collect()
}

fn show(change: &Change<'_>, row: Row<'_>) -> String {
    let cells = change.table.columns.iter().zip(row.values());
    cells.map(|(column, value)| format!("{}={}", column.name, text(value))).collect::<Vec<_>>().join(" ")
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
    let rows = Arc::clone(&cache.rows);
    let job = Job::new(Settings::new(url, [&table])).start(MemoryStore::default(), cache)?;

    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        if job.readiness(&table) != Readiness::Live {
            eprintln!("{table} is not copied yet, so a miss would mean nothing: waiting");
        }
        // Read-your-writes: whatever MySQL had committed when the line was typed is in the cache after this.
        job.catch_up().await?;
        let key: Vec<String> = line.split_whitespace().map(String::from).collect();
        let rows = rows.read().unwrap_or_else(PoisonError::into_inner);
        println!("{}", rows.get(&key).map_or("no such row", String::as_str));
    }
    Ok(job.stop().await?)
}
