//! The record of one copy of one source table. It is stored as JSON.

use std::sync::Arc;

use plimsoll_engine::{Reshape, Table, TableName};
use plimsoll_kit::Place;
use serde::{Deserialize, Serialize};

use super::name_digest;
use crate::schema::{Found, Index};

/// Ends the id of a holding whose table was made with a [mark](Holding::mark). An adopted table has none.
pub(super) const MARKED: &str = "_m";

/// A source table has at most one that takes its changes, and one more whose rows are still served.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Holding {
    /// The job, the epoch and a serial number. It is also the name of the shadow, the table that the copy begins in.
    pub(crate) id: String,
    pub(crate) stage: Stage,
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
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_lax: bool,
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
pub(crate) enum Stage {
    /// The rows are in the shadow, while readers keep older ones.
    Filling,
    /// They are in the shadow, and are to be shown.
    Filled,
    /// They may have been renamed into the target, and have if the shadow is gone.
    Swapping,
    /// They are in the target.
    Live,
    /// They are in the target, until a new copy replaces them.
    Stale,
    /// They are in the target, and are to be removed.
    Dropped,
    /// They have been removed from a merged table, which may still have columns for them.
    Gone,
    /// Another job has taken them over.
    Ousted,
}

impl Holding {
    pub(super) fn new(id: String, stage: Stage, table: &Table, place: Place, target: TableName) -> Self {
        let (reshape, former, reshapes, is_lax, is_reread, indexes, needs_indexing) = Default::default();
        Self {
            id,
            stage,
            table: bare(table),
            place,
            target,
            reshape,
            former,
            reshapes,
            is_lax,
            is_reread,
            indexes,
            needs_indexing,
        }
    }

    pub(super) fn job(&self) -> &str {
        self.id.split('_').next().unwrap_or_default()
    }

    pub(super) fn name(&self) -> &TableName {
        &self.table.name
    }

    /// The comment by which its table is told from any other that comes to have the target's name. It outlasts a dump.
    pub(super) fn mark(&self) -> String {
        format!("plimsoll {} {:.16}", self.job(), name_digest(&self.target))
    }

    /// Whether the target is surely the table that it was. A merged one may have been made by another job.
    pub(super) fn is_own(&self, target: &Found) -> bool {
        target.comment.contains(&self.mark())
            || self.place.merge.is_some()
                && (target.has_origin() || target.comment.contains(&name_digest(&self.target)[..16]))
    }

    /// Whether its rows are about to go, and the target is surely somebody else's table by now.
    pub(super) fn is_replaced_by(&self, target: &Found) -> bool {
        matches!(self.stage, Stage::Stale | Stage::Dropped)
            && self.id.ends_with(MARKED)
            && !self.is_own(target)
    }

    /// Whether the source table's changes come here.
    pub(crate) fn is_current(&self) -> bool {
        !matches!(self.stage, Stage::Stale | Stage::Dropped | Stage::Gone)
    }

    pub(crate) fn is_in_shadow(&self) -> bool {
        matches!(self.stage, Stage::Filling | Stage::Filled | Stage::Swapping)
    }

    /// Whether its rows lie where those of others may.
    pub(super) fn is_shared(&self) -> bool {
        self.place.merge.is_some() && !self.is_in_shadow()
    }

    /// Whether the target may have its rows.
    pub(super) fn is_in_target(&self) -> bool {
        matches!(self.stage, Stage::Swapping | Stage::Live | Stage::Stale | Stage::Dropped)
    }

    /// Whether it calls for work after the commit.
    pub(super) fn is_due(&self) -> bool {
        matches!(self.stage, Stage::Filled | Stage::Swapping | Stage::Dropped | Stage::Gone)
            || self.reshape.is_some()
            || self.former.is_some()
            || self.needs_indexing
    }

    pub(super) fn shapes(&self) -> impl Iterator<Item = &Arc<Table>> {
        [&self.table].into_iter().chain(self.reshape.as_ref().map(Reshape::after))
    }

    pub(super) fn begin(&mut self, reshape: &Reshape) {
        let (before, after) = (bare(reshape.before()), bare(reshape.after()));
        let conversions =
            (0..after.columns.len()).filter_map(|place| reshape.conversion(place).copied()).collect();
        let bare = Reshape::new(before, after, reshape.columns(), reshape.made_signed().to_vec());
        self.reshape = Some(if reshape.is_provisional() { bare.provisional(conversions) } else { bare });
        self.is_lax |= reshape.is_provisional();
    }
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
        let holding: Holding = serde_json::from_str(stored).expect("it is a record");
        assert_eq!((holding.job(), holding.stage), ("00000000000000ff", Stage::Live));
        let fillings = Vec::from_iter(holding.reshape.iter().flat_map(Reshape::columns));
        assert_eq!(fillings, [Filling::Was(0), Filling::Fill(Value::Int(7))]);
        assert_eq!(serde_json::to_string(&holding).expect("it is plain data"), stored);
    }
}
