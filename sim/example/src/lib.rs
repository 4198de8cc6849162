//! A sink for a key-value server that has transactions, written twice: once right, and once plausibly wrong.
//! `tests/simulate.rs` runs both through the simulator.
#![cfg(madsim)]

use std::collections::BTreeMap;

use plimsoll_engine::{
    BatchId, Commit, Error, ErrorKind, Event, Guarantee, Part, Result, Run, Sink, SinkInfo,
};
use plimsoll_sim::{Contents, Disk, Subject};

/// A table's name, and the cells of a key.
type Key = (String, Vec<u8>);

/// What the server stores. Each [`Disk::write`] is one of its transactions.
#[derive(Clone, Debug, Default)]
pub struct Stored {
    epoch: u64,
    batch: Option<BatchId>,
    rows: BTreeMap<Key, Vec<u8>>,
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
            stored.rows.iter().for_each(|((table, _), row)| contents.add_bytes(table, row));
            stored.batch
        }))
    }
}

/// The sink.
#[derive(Debug)]
pub struct KeyValueSink {
    server: Server,
    run: Option<Run>,
    /// Rows to set, or with `None` to remove.
    pending: Vec<(Key, Option<Vec<u8>>)>,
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
        for event in part.events() {
            match event {
                Event::Schema(_) => {}
                Event::Change(change) => {
                    let mut key = Vec::new();
                    change
                        .after
                        .or(change.before)
                        .inspect(|row| row.project(&change.table.key.columns, &mut key));
                    let row = change.after.map(|row| row.as_bytes().to_vec());
                    self.pending.push(((change.table.name.to_string(), key), row));
                }
                other => return Err(Error::new(ErrorKind::Sink, format!("cannot apply {other:?}"))),
            }
        }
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
        let (commit, pending) = (commit.clone(), std::mem::take(&mut self.pending));
        let transaction = move |stored: &mut Stored| {
            run.check_epoch(stored.epoch)?;
            commit.check_follows(stored.batch)?;
            for (key, row) in pending {
                match row {
                    Some(row) => stored.rows.insert(key, row),
                    None => stored.rows.remove(&key),
                };
            }
            if with_name {
                stored.batch = Some(commit.id());
            }
            Ok(())
        };
        self.server.0.write(transaction).await
    }
}
