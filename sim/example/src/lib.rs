//! A sink for a key-value server that has transactions, written twice: once right, and once plausibly wrong.
//! `tests/simulate.rs` runs both through the simulator.
#![cfg(madsim)]

use std::collections::BTreeMap;

use plimsoll_engine::{
    BatchId, Commit, Error, ErrorKind, Event, Guarantee, Part, Result, Row, Run, Sink, SinkInfo, Table,
};
use plimsoll_sim::{Contents, Disk, Subject};

/// A table's rows under the cells of their keys. In a table with no key that is the whole row, which may be there
/// several times.
type Rows = BTreeMap<Vec<u8>, (Vec<u8>, usize)>;

/// What the server stores. Each [`Disk::write`] is one of its transactions.
#[derive(Clone, Debug, Default)]
pub struct Stored {
    epoch: u64,
    batch: Option<BatchId>,
    tables: BTreeMap<String, Rows>,
}

impl Stored {
    fn apply(&mut self, event: Event<'_>) -> Result<()> {
        match event {
            Event::Schema(_) | Event::Inherit(_) | Event::Copied(_) => {}
            Event::Change(change) => {
                let rows = self.tables.entry(change.table.name.to_string()).or_default();
                if let Some(key) = change.before.map(|row| key(change.table, row))
                    && let Some((row, count @ 2..)) = rows.remove(&key)
                {
                    rows.insert(key, (row, count - 1));
                }
                change.after.into_iter().for_each(|row| add(rows, change.table, row, 1));
            }
            Event::Reshape(reshape) => {
                let rows = self.tables.entry(reshape.after().name.to_string()).or_default();
                for (old, count) in std::mem::take(rows).into_values() {
                    let mut new = Vec::new();
                    reshape.apply(stored_row(&old)?, &mut new);
                    add(rows, reshape.after(), stored_row(&new)?, count);
                }
            }
            // Nobody reads from this server, so it need not keep the old rows during a recopy.
            Event::Truncate(table) | Event::Recopy(table) | Event::Drop(table) => {
                self.tables.remove(&table.name.to_string());
            }
            other => return Err(Error::new(ErrorKind::Sink, format!("cannot apply {other:?}"))),
        }
        Ok(())
    }
}

fn stored_row(bytes: &[u8]) -> Result<Row<'_>> {
    Row::from_bytes(bytes).ok_or_else(|| Error::new(ErrorKind::Sink, "a stored row is damaged"))
}

fn key(table: &Table, row: Row<'_>) -> Vec<u8> {
    let mut key = if table.is_keyless() { row.as_bytes().to_vec() } else { Vec::new() };
    row.project(&table.key.columns, &mut key);
    key
}

fn add(rows: &mut Rows, table: &Table, row: Row<'_>, count: usize) {
    let stored = rows.entry(key(table, row)).or_default();
    *stored = (row.as_bytes().to_vec(), if table.is_keyless() { stored.1 + count } else { 1 });
}

/// How the sink commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// The rows and the batch's name in one transaction.
    Together,
    /// The rows, and then the name. Upserts can be repeated, so this looks safe. But a crash between the two leaves
    /// rows of a chunk that will be read again, and a row that is deleted meanwhile then stays for ever.
    RowsFirst,
}

/// The server, as the simulator sees it.
#[derive(Clone, Debug)]
pub struct Server(pub Disk<Stored>, pub Style);

impl Subject for Server {
    type Sink = KeyValueSink;

    fn connect(&self) -> Result<KeyValueSink> {
        Ok(KeyValueSink { server: self.clone(), run: None, pending: Vec::new() })
    }

    async fn read_back(&self, contents: &mut Contents) -> Result<Option<BatchId>> {
        Ok(self.0.read(|stored| {
            for (table, rows) in &stored.tables {
                rows.values()
                    .for_each(|(row, count)| (0..*count).for_each(|_| contents.add_bytes(table, row)));
            }
            stored.batch
        }))
    }
}

/// The sink.
#[derive(Debug)]
pub struct KeyValueSink {
    server: Server,
    run: Option<Run>,
    pending: Vec<Part>,
}

impl Sink for KeyValueSink {
    fn info(&self) -> SinkInfo {
        SinkInfo::new("key-value", Guarantee::Atomic)
    }

    async fn open(&mut self, run: &Run) -> Result<Option<BatchId>> {
        self.pending.clear();
        let run = self.run.insert(run.clone()).clone();
        let fence = move |stored: &mut Stored| {
            run.check_epoch(stored.epoch)?;
            stored.epoch = run.epoch();
            Ok(stored.batch)
        };
        self.server.0.write(fence).await
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        self.pending.push(part.clone());
        Ok(())
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        if self.server.1 == Style::RowsFirst {
            self.transact(commit, false).await?;
        }
        self.transact(commit, true).await
    }
}

impl KeyValueSink {
    /// Writes the pending rows in one transaction, with the batch's name or without.
    async fn transact(&mut self, commit: &Commit, with_name: bool) -> Result<()> {
        let run = self.run.clone().expect("a sink is opened first");
        let commit = commit.clone();
        let pending = std::mem::take(&mut self.pending);
        let transaction = move |stored: &mut Stored| {
            run.check_epoch(stored.epoch)?;
            commit.check_follows(stored.batch)?;
            let mut changed = stored.clone();
            pending.iter().flat_map(Part::events).try_for_each(|event| changed.apply(event))?;
            *stored = changed;
            if with_name {
                stored.batch = Some(commit.id());
            }
            Ok(())
        };
        self.server.0.write(transaction).await
    }
}
