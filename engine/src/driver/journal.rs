//! What a job keeps in its store, and under which keys.
//!
//! | Key | Value |
//! |---|---|
//! | `job` | The format version, the job's id, and the kind of sink. |
//! | `owner` | The process that began the newest run. |
//! | `confirmed` | The number of a batch that the sink is known to have committed. |
//! | `checkpoint/N` | The checkpoint of batch N, from the confirmed one on. |
//! | `table/ID/N` | That table as of batch N, or null once it is gone. It is written only by a batch that changes it. |
//! | `part/N/I` | Part I of batch N, for a sink that is not atomic. |
//! | `history` | The last progress of a job that has started over, for a source that needs it. |
//! | `waived` | The tables that such a sink was allowed to leave out, each with the last batch for which it was, and why. |
//!
//! Parts are postcard, with their schemas [`named`](crate::machine::named), and the rest is JSON.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::saved_tables::SavedTables;
use crate::machine::{Checkpoint, Progress};
use crate::source::Cursor;
use crate::{BatchId, Error, ErrorKind, Part, Result, Store, StoreWrite};

/// The version of everything above, rows and sort keys included. Version 1 lacks some fields, whose defaults are right for it.
/// Before version 3, a part does not flag the halves of a split update.
pub(super) const FORMAT: u32 = 3;

pub(super) const JOB: &str = "job";
pub(super) const OWNER: &str = "owner";
pub(super) const CONFIRMED: &str = "confirmed";
pub(super) const HISTORY: &str = "history";
pub(super) const WAIVED: &str = "waived";
pub(super) const CHECKPOINTS: &str = "checkpoint/";
pub(super) const TABLES: &str = "table/";
pub(super) const PARTS: &str = "part/";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct JobRecord {
    pub(super) format: u32,
    pub(super) job: u64,
    pub(super) sink: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Saved {
    pub(super) checkpoint: Arc<Checkpoint>,
    /// How many parts of the batch are in the store.
    pub(super) parts: usize,
    /// How many tables the job has, so that a missing one is noticed.
    pub(super) tables: usize,
}

pub(super) fn checkpoint_key(number: u64) -> String {
    format!("{CHECKPOINTS}{number}")
}

fn part_key(number: u64, index: usize) -> String {
    format!("{PARTS}{number}/{index}")
}

pub(super) fn entry(key: impl Into<String>, value: &impl Serialize) -> (String, Option<Vec<u8>>) {
    (key.into(), Some(serde_json::to_vec(value).expect("records are plain data")))
}

pub(super) fn damaged(key: &str, why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::State, format!("the job's state is damaged at `{key}`: {why}")).needing_new_copy()
}

pub(super) async fn load<T: DeserializeOwned>(store: &mut impl Store, key: &str) -> Result<Option<T>> {
    store.get(key).await?.map(|value| parse(key, &value)).transpose()
}

fn parse<T: DeserializeOwned>(key: &str, value: &[u8]) -> Result<T> {
    serde_json::from_slice(value).map_err(|why| damaged(key, why))
}

/// The batch and progress in a store's entry, if that is a checkpoint, without its tables. It is for checkers.
pub fn saved_progress(key: &str, value: &[u8]) -> Option<(BatchId, Progress)> {
    let saved: Saved = key.starts_with(CHECKPOINTS).then(|| parse(key, value).ok())??;
    Some((saved.checkpoint.batch, saved.checkpoint.progress.clone()))
}

/// The job's id, if this entry of a store has it.
pub fn saved_job(key: &str, value: &[u8]) -> Option<u64> {
    (key == JOB).then(|| parse::<JobRecord>(key, value).ok())?.map(|record| record.job)
}

/// The job's id, if it has one yet.
pub async fn stored_job(store: &mut impl Store) -> Result<Option<u64>> {
    Ok(load_job(store).await?.map(|record| record.job))
}

/// Whether the store knows of a batch that the sink has committed.
pub async fn has_committed(store: &mut impl Store) -> Result<bool> {
    Ok(load_job(store).await?.is_some()
        && load::<u64>(store, CONFIRMED).await?.is_some_and(|number| number > 0))
}

/// Reads the format version by itself first, since another version's record may have any shape.
pub(super) async fn load_job(store: &mut impl Store) -> Result<Option<JobRecord>> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let Some(Versioned { format }) = load(store, JOB).await? else { return Ok(None) };
    Error::check_format("the job's state", format.into(), 1..=FORMAT.into())?;
    load(store, JOB).await
}

pub(super) async fn load_part(store: &mut impl Store, number: u64, index: usize) -> Result<Part> {
    let key = part_key(number, index);
    let value = store.get(&key).await?.ok_or_else(|| damaged(&key, "it is missing"))?;
    postcard::from_bytes(&value).map_err(|why| damaged(&key, why))
}

/// Writes a run's checkpoints, and removes those that no recovery can need.
#[derive(Debug)]
pub(super) struct Journal {
    epoch: u64,
    tables: SavedTables,
    confirmed: u64,
    /// The cursor of each checkpoint that this run has saved and not removed, by its batch.
    cursors: BTreeMap<u64, Cursor>,
    /// The number and part count of each batch whose parts the store holds.
    batches: Vec<(u64, usize)>,
    /// The number of the batch under way, and how many of its parts are saved.
    next: (u64, usize),
}

impl Journal {
    /// Continues from a store that holds the checkpoint of batch `held` alone, or none if that is 0.
    pub(super) fn new(epoch: u64, held: u64, tables: SavedTables) -> Self {
        Self {
            epoch,
            tables,
            confirmed: held,
            cursors: BTreeMap::new(),
            batches: Vec::new(),
            next: (held + 1, 0),
        }
    }

    /// The last batch that the store knows the sink to have committed.
    pub(super) fn confirmed(&self) -> u64 {
        self.confirmed
    }

    /// The cursor of the oldest checkpoint that recovery may use, once the last write has landed. That is the confirmed batch's:
    /// recovery refuses a sink that holds an earlier one, or starts over from the log's end.
    ///
    /// It is `None` while that checkpoint is an earlier run's, whose position may belong to another server.
    pub(super) fn oldest_cursor(&self) -> Option<&Cursor> {
        self.cursors.get(&self.confirmed)
    }

    pub(super) fn part(&mut self, part: &Part) -> StoreWrite {
        let value = postcard::to_stdvec(part).expect("parts are plain data");
        let (number, index) = self.next;
        self.next.1 += 1;
        StoreWrite { epoch: self.epoch, entries: vec![(part_key(number, index), Some(value))], batch: None }
    }

    /// Returns the write that saves a new batch's checkpoint, and how many parts were saved before it.
    pub(super) fn seal(&mut self, checkpoint: &Arc<Checkpoint>, confirmed: u64) -> (StoreWrite, usize) {
        let (number, parts) = std::mem::replace(&mut self.next, (checkpoint.batch.number + 1, 0));
        assert_eq!(number, checkpoint.batch.number, "batches are sealed in order");
        let mut write = self.save(checkpoint, parts, confirmed);
        write.batch = Some(number);
        self.batches.push((number, parts));
        (write, parts)
    }

    pub(super) fn amend(&mut self, checkpoint: &Arc<Checkpoint>) -> StoreWrite {
        self.save(checkpoint, 0, checkpoint.batch.number)
    }

    fn save(&mut self, checkpoint: &Arc<Checkpoint>, parts: usize, confirmed: u64) -> StoreWrite {
        let tables = checkpoint.progress.tables.len();
        let saved = Saved { checkpoint: Arc::new(checkpoint.without_tables()), parts, tables };
        let mut entries = vec![entry(checkpoint_key(checkpoint.batch.number), &saved)];
        self.tables.save(checkpoint, confirmed, &mut entries);
        if confirmed != self.confirmed {
            entries.push(entry(CONFIRMED, &confirmed));
        }
        entries.extend((self.confirmed..confirmed).map(|number| (checkpoint_key(number), None)));
        for (number, parts) in self.batches.extract_if(.., |(number, _)| *number <= confirmed) {
            entries.extend((0..parts).map(|index| (part_key(number, index), None)));
        }
        self.confirmed = confirmed;
        self.cursors.insert(checkpoint.batch.number, checkpoint.progress.cursor.clone());
        self.cursors.retain(|&number, _| number >= confirmed);
        StoreWrite { epoch: self.epoch, entries, batch: None }
    }
}
