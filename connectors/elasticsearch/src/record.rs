//! What the cluster keeps of one job.
//!
//! The tables and the counters change only together with the batch, so a batch that is sent again meets what it met
//! the first time, and gives each document the same version and mark.

use plimsoll_engine::{BatchId, Error, Result, TableName};
use plimsoll_kit::sink::{CopyState, refusal};
use plimsoll_kit::{Existing, ORIGIN_COLUMN, Place};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::client::Client;
use crate::index::Index;
use crate::names::MARK_FIELD;
use crate::scan::{except, has, term};
use crate::state::{Document, StateIndex};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct JobRecord {
    /// The newest run that has opened the sink.
    pub(crate) epoch: u64,
    pub(crate) batch: Option<BatchId>,
    /// Whether some of the next batch may have been applied.
    pub(crate) is_partial: bool,
    /// That of the next batch's first change or other operation.
    pub(crate) version: u64,
    /// The run that began the job, or began it again. Marks are made from this and the next.
    pub(crate) first_epoch: u64,
    /// How many operations there have been other than writes.
    pub(crate) generation: u64,
    pub(crate) tables: Vec<TableRecord>,
    /// Where the next batch has begun a table. The routes may be others by the time that it is sent again.
    pub(crate) begun: Vec<(TableName, TargetIndex)>,
    /// The indexes, by uuid, that a table has left and may still own.
    #[serde(rename = "left")]
    pub(crate) vacated: Vec<(TableName, String)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TableRecord {
    pub(crate) name: TableName,
    pub(crate) stage: CopyState,
    /// What its current documents bear. Until it is live, those with another mark are of an earlier copy.
    pub(crate) mark: String,
    #[serde(rename = "site")]
    pub(crate) target: TargetIndex,
    /// Where earlier routes sent it, which is emptied once it is copied.
    pub(crate) former: Vec<TargetIndex>,
}

/// Where a table's documents are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TargetIndex {
    pub(crate) place: Place,
    /// The index, or an alias that the user has given it.
    pub(crate) name: String,
    pub(crate) uuid: String,
    /// Whether documents with no mark were taken over, and may still be there.
    pub(crate) has_unmarked: bool,
    /// Whether replicas copy the primary's segments, and so lag behind a refresh.
    pub(crate) has_late_replicas: bool,
}

/// What each of a job's marks begins with.
pub(crate) fn mark_prefix(job: u64) -> String {
    format!("{job:016x}-")
}

/// Matches the documents that bear one of them.
pub(crate) fn written_by(job: u64) -> Value {
    json!({"prefix": {MARK_FIELD: mark_prefix(job)}})
}

impl JobRecord {
    pub(crate) async fn load(state: &StateIndex, job: u64) -> Result<Document<Self>> {
        state.load(format!("job-{job:016x}")).await
    }
}

impl TableRecord {
    pub(crate) fn targets(&self) -> impl Iterator<Item = &TargetIndex> {
        self.former.iter().chain([&self.target])
    }

    /// Whether it may have documents in the index with this uuid.
    pub(crate) fn uses(&self, uuid: &str) -> bool {
        self.targets().any(|target| target.uuid == uuid)
    }
}

impl TargetIndex {
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.uuid == other.uuid && self.place == other.place
    }

    /// Describes the index, unless it is gone.
    pub(crate) async fn find(&self, client: &Client) -> Result<Option<Index>> {
        Ok(Index::find(client, &self.name).await?.filter(|index| index.uuid == self.uuid))
    }

    /// The error for an index that is gone.
    pub(crate) fn lost(&self, table: &TableName) -> Error {
        let cause = format!("the index {}, which held {table}, was deleted or replaced", self.name);
        refusal(cause).with_new_copy_of(table, "to fill it again,")
    }

    /// Whether the job may rewrite and delete documents with no mark.
    pub(crate) fn owns_unmarked(&self, existing: Existing) -> bool {
        self.has_unmarked || existing != Existing::Refuse
    }

    /// Matches what readers take for the table's rows.
    pub(crate) fn rows(&self) -> Value {
        if self.place.merge.is_some() {
            term(ORIGIN_COLUMN, &self.place.origin)
        } else {
            json!({"match_all": {}})
        }
    }

    /// Matches those that the job owns, and that do not bear `mark`.
    pub(crate) fn rows_without(&self, mark: &str, existing: Existing) -> Value {
        let marked = (!self.owns_unmarked(existing)).then(|| has(MARK_FIELD));
        except([self.rows()].into_iter().chain(marked).collect(), term(MARK_FIELD, mark))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::owners::Claim;
    use crate::state::decode;

    #[test]
    fn format_1_is_read_and_written_as_it_was() {
        let [job, index]: [Value; 2] = serde_json::from_str(include_str!("../tests/format-1.json")).unwrap();
        let record: JobRecord = decode("job", &job).unwrap();
        assert_eq!((record.batch, record.tables[0].stage), (Some(BatchId::new(255, 2, 7)), CopyState::Live));
        assert_eq!(json!(record), job["record"]);
        assert_eq!(json!(decode::<Vec<Claim>>("index", &index).unwrap()), index["record"]);
    }

    #[test]
    fn a_later_format_is_refused() {
        let error = decode::<JobRecord>("job", &json!({"format": 2, "record": 5})).unwrap_err();
        assert_eq!(error.cause(), "the sink's record job has format 2, and this release reads format 1");
    }
}
