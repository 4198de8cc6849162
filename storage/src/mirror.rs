//! The mirror: a copy of the captured tables in the state folder's own database.

use std::collections::HashMap;
use std::sync::Arc;

use plimsoll_engine::{
    BatchId, Commit, Error, ErrorKind, Event, Guarantee, Part, Result, Run, Sink, SinkInfo, TableName,
};
use rocksdb::WriteBatch;

use crate::db::Db;
use crate::{keys, snapshot};

/// The default sink. A batch's rows and its checkpoint land in one write. [`Snapshot`](crate::Snapshot) reads it.
pub struct Mirror {
    db: Arc<Db>,
    held: Option<BatchId>,
    pending: Pending,
}

#[derive(Default)]
struct Pending {
    ids: HashMap<TableName, u32>,
    batch: WriteBatch,
}

impl std::fmt::Debug for Mirror {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Mirror").field("held", &self.held).finish_non_exhaustive()
    }
}

impl Mirror {
    pub(crate) fn new(db: Arc<Db>) -> Self {
        Self { db, held: None, pending: Pending::default() }
    }
}

impl Sink for Mirror {
    fn info(&self) -> SinkInfo {
        SinkInfo::new("mirror", Guarantee::Atomic)
    }

    /// The store's new epoch has fenced the mirror too, since they write under one lock.
    async fn open(&mut self, _: &Run) -> Result<Option<BatchId>> {
        let (held, tables) =
            self.db.run(|db| Ok((snapshot::held(&db.reader)?, snapshot::tables(&db.reader)?))).await?;
        let [held] = held[..] else {
            return Err(self.db.reader.damaged("the mirror lacks some of its batches"));
        };
        self.held = held;
        let ids = tables.into_iter().map(|(id, table)| (table.name, id)).collect();
        self.pending = Pending { ids, batch: WriteBatch::default() };
        Ok(held)
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        let (part, mut pending) = (part.clone(), std::mem::take(&mut self.pending));
        self.pending = self.db.run(move |_| pending.add(&part).map(|()| pending)).await?;
        Ok(())
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        commit.check_follows(self.held)?;
        let (id, mut batch) = (commit.id(), std::mem::take(&mut self.pending.batch));
        let checkpoint = self.db.staged().and_then(|mut staged| staged.remove(&id.number));
        let checkpoint = checkpoint.ok_or_else(|| {
            Error::new(ErrorKind::Config, "the mirror needs the store that it was opened with")
        })?;
        batch.delete(keys::held(id.number - 1));
        batch.put(keys::held(id.number), id.to_string());
        self.db.run(move |db| db.commit(&checkpoint, batch)).await?;
        self.held = Some(id);
        Ok(())
    }
}

impl Pending {
    fn add(&mut self, part: &Part) -> Result<()> {
        let (mut key, mut last) = (Vec::new(), None);
        for event in part.events() {
            match event {
                Event::Schema(table) => {
                    let next = self.ids.len() as u32;
                    let id = *self.ids.entry(table.name.clone()).or_insert(next);
                    self.batch
                        .put(keys::table(id), serde_json::to_vec(table).expect("a schema is plain data"));
                }
                Event::Change(change) => {
                    let id = match last {
                        Some((table, id)) if Arc::ptr_eq(table, change.table) => id,
                        _ => *self.ids.get(&change.table.name).expect("a schema comes before its rows"),
                    };
                    last = Some((change.table, id));
                    keys::row(
                        id,
                        change.table,
                        change.after.or(change.before).expect("a change has an image"),
                        &mut key,
                    );
                    match change.after {
                        Some(row) => self.batch.put(&key, row.as_bytes()),
                        None => self.batch.delete(&key),
                    }
                }
                Event::Copied(table) => self.batch.put(keys::copied(self.ids[&table.name]), ""),
                other => {
                    return Err(Error::new(ErrorKind::Sink, format!("the mirror cannot apply {other:?}")));
                }
            }
        }
        Ok(())
    }
}
