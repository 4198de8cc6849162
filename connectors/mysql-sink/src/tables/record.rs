//! The record of one copy of one source table. It is stored as JSON.

use std::sync::Arc;

use plimsoll_engine::{Reshape, Result, Table, TableName};
use plimsoll_kit::{ORIGIN_COLUMN, Place, sink};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::rows::quoted;
use crate::schema::{Index, Layout, SinkTable};
use crate::server::Dialect;

/// Ends the id of a copy whose table was made with a [mark](TableCopy::mark). An adopted table has none.
pub(super) const MARKED: &str = "_m";

/// A source table has at most one that takes its changes, and one more whose rows are still served.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TableCopy {
    /// The job, the epoch and a serial number. It is also the name of the shadow, the table that the copy begins in.
    pub(crate) id: String,
    pub(crate) stage: CopyStep,
    /// The shape that its rows have.
    pub(crate) table: Arc<Table>,
    pub(crate) place: Place,
    /// The table that readers know.
    pub(crate) target: TableName,
    /// A change that is committed, and that the rows may not have had yet.
    pub(crate) reshape: Option<Reshape>,
    /// A shape that the rows had, whose columns and indexes the table may not have lost yet.
    pub(crate) former: Option<Arc<Table>>,
    /// How many changes of shape the rows have had.
    pub(crate) reshapes: u64,
    /// Whether the rows have changed shape during a repair that has not ended, and so may break their table's constraints.
    #[serde(rename = "is_lax", default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_lenient: bool,
    /// Whether the table was adopted, and its source is being read again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_reread: bool,
    /// The source's secondary indexes, once the copy is complete.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) indexes: Vec<Index>,
    /// Whether the table may lack some of those, or still have former ones.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) needs_indexing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CopyStep {
    /// The rows are in the shadow, while readers keep older ones.
    #[serde(rename = "filling")]
    Copying,
    /// They are in the shadow, and are to be shown.
    #[serde(rename = "filled")]
    Copied,
    /// They may have been renamed into the target, and have if the shadow is gone.
    Swapping,
    /// They are in the target.
    Live,
    /// They are in the target, until a new copy replaces them.
    Stale,
    /// They are in the target, and are to be removed.
    Dropped,
    /// They have been removed from a merged table, which may still have columns for them.
    #[serde(rename = "gone")]
    RowsDeleted,
    /// Another job has taken them over.
    #[serde(rename = "ousted")]
    TakenOver,
}

impl TableCopy {
    pub(super) fn new(id: String, stage: CopyStep, table: &Table, place: Place, target: TableName) -> Self {
        Self {
            id,
            stage,
            table: bare(table),
            place,
            target,
            reshape: None,
            former: None,
            reshapes: 0,
            is_lenient: false,
            is_reread: false,
            indexes: Vec::new(),
            needs_indexing: false,
        }
    }

    pub(super) fn job(&self) -> &str {
        self.id.split('_').next().unwrap_or_default()
    }

    pub(crate) fn name(&self) -> &TableName {
        &self.table.name
    }

    /// The comment by which its table is told from any other that comes to have the target's name. It outlasts a dump.
    pub(super) fn mark(&self) -> String {
        format!("plimsoll {} {:.16}", self.job(), name_digest(&self.target))
    }

    /// Whether the target is surely the table that it was. A merged one may have been made by another job.
    pub(super) fn is_own(&self, target: &SinkTable) -> bool {
        target.comment.contains(&self.mark())
            || self.place.merge.is_some()
                && (target.has_origin() || target.comment.contains(&name_digest(&self.target)[..16]))
    }

    /// Whether its rows are about to go, and the target is surely somebody else's table by now.
    pub(super) fn is_replaced_by(&self, target: &SinkTable) -> bool {
        matches!(self.stage, CopyStep::Stale | CopyStep::Dropped)
            && self.id.ends_with(MARKED)
            && !self.is_own(target)
    }

    /// Whether the source table's changes come here.
    pub(crate) fn is_current(&self) -> bool {
        !matches!(self.stage, CopyStep::Stale | CopyStep::Dropped | CopyStep::RowsDeleted)
    }

    pub(crate) fn is_in_shadow(&self) -> bool {
        matches!(self.stage, CopyStep::Copying | CopyStep::Copied | CopyStep::Swapping)
    }

    /// Whether its rows lie where those of others may.
    pub(super) fn is_shared(&self) -> bool {
        self.place.merge.is_some() && !self.is_in_shadow()
    }

    /// Whether the target may have its rows.
    pub(super) fn is_in_target(&self) -> bool {
        matches!(self.stage, CopyStep::Swapping | CopyStep::Live | CopyStep::Stale | CopyStep::Dropped)
    }

    /// Whether it calls for work after the commit.
    pub(super) fn has_pending_ddl(&self) -> bool {
        matches!(
            self.stage,
            CopyStep::Copied | CopyStep::Swapping | CopyStep::Dropped | CopyStep::RowsDeleted
        ) || self.reshape.is_some()
            || self.former.is_some()
            || self.needs_indexing
    }

    /// What the sink layer calls its stage, unless its rows are on their way out. A write to one that was taken over fails later.
    pub(crate) fn layer_stage(&self) -> Option<sink::CopyState> {
        match self.stage {
            CopyStep::Copying => Some(sink::CopyState::Copying),
            CopyStep::Copied | CopyStep::Swapping | CopyStep::Live | CopyStep::TakenOver => {
                Some(sink::CopyState::Live)
            }
            CopyStep::Stale => Some(sink::CopyState::Stale),
            CopyStep::Dropped | CopyStep::RowsDeleted => None,
        }
    }

    /// The WHERE clause that picks its rows out of a merged table, after a space. Otherwise it is empty.
    pub(crate) fn where_own(&self) -> String {
        let clause = |_| format!(" WHERE {ORIGIN_COLUMN} = {}", quoted(&self.place.origin));
        self.place.merge.map(clause).unwrap_or_default()
    }

    pub(super) fn begin_reshape(&mut self, reshape: &Reshape) {
        let (before, after) = (bare(reshape.before()), bare(reshape.after()));
        let conversions =
            (0..after.columns.len()).filter_map(|column| reshape.conversion(column).copied()).collect();
        let bare = Reshape::new(before, after, reshape.columns(), reshape.made_signed().to_vec());
        self.reshape = Some(if reshape.is_provisional() { bare.provisional(conversions) } else { bare });
        self.is_lenient |= reshape.is_provisional();
    }
}

/// The layouts of these copies, each by itself. One that is changing shape has two.
pub(super) fn layouts<'a>(
    copies: impl IntoIterator<Item = &'a TableCopy>,
    dialect: &Dialect,
) -> Result<Vec<Layout>> {
    let shapes = |copy: &'a TableCopy| {
        let tables = [&copy.table].into_iter().chain(copy.reshape.as_ref().map(Reshape::after));
        tables.map(|table| Layout::of(table, copy.place.merge, dialect))
    };
    copies.into_iter().flat_map(shapes).collect()
}

/// Stands for a name in an index, where no collation can take it for another.
pub(super) fn digest(parts: &[&str]) -> String {
    format!("{:x}", Sha256::digest(serde_json::to_vec(parts).expect("text is plain data")))
}

pub(super) fn name_digest(name: &TableName) -> String {
    digest(&[&name.database, &name.table])
}

/// The source's notes are not for a sink, and name the columns that are excluded.
fn bare(table: &Table) -> Arc<Table> {
    let mut table = table.clone();
    table.notes.clear();
    table.foreign_keys.clear();
    Arc::new(table)
}

#[cfg(test)]
mod tests {
    use plimsoll_engine::{Filling, Value};

    use super::*;

    #[test]
    fn a_record_of_the_first_format_is_read_and_written_alike() {
        let stored = include_str!("../../tests/fixtures/holding-1.json").trim();
        let copy: TableCopy = serde_json::from_str(stored).expect("it is a record");
        assert_eq!((copy.job(), copy.stage), ("00000000000000ff", CopyStep::Live));
        let fillings = Vec::from_iter(copy.reshape.iter().flat_map(Reshape::columns));
        assert_eq!(fillings, [Filling::Was(0), Filling::Fill(Value::Int(7))]);
        assert_eq!(serde_json::to_string(&copy).expect("it is plain data"), stored);
    }
}
