//! Decides whether two tables may share a target: a table, an index, a topic or a set of keys.

use std::fmt::Display;

use plimsoll_engine::{Result, TableName};

use super::refusal;
use crate::{Existing, Place};

/// One table of one job, as the owner of some rows in a target.
#[derive(Clone, Copy, Debug)]
pub struct Owner<'a> {
    /// The job.
    pub job: u64,
    /// The table's name in that job's source.
    pub table: &'a TableName,
    /// Where that job's routes send it.
    pub place: &'a Place,
}

/// How an existing owner of a target relates to a table that is about to be copied there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    /// An earlier copy of that table, in the same job.
    Same,
    /// Another shard. The rows of the two are told apart by their origins.
    Shard,
    /// A table of the same origin in another job. That job must be fenced out, and its rows are taken over.
    Rival,
}

impl Owner<'_> {
    /// Fails unless this table may go to `target`, where `other` has rows.
    pub fn relation_to(
        &self,
        other: &Owner<'_>,
        target: impl Display,
        existing: Existing,
    ) -> Result<Relation> {
        let (is_same_job, origin) = (self.job == other.job, &other.place.origin);
        if is_same_job && self.table == other.table {
            return Ok(Relation::Same);
        }
        if !is_same_job && self.place.origin == *origin {
            let cause = format!("{target} holds {origin} for another job, {:016x}", other.job);
            existing.check_may_take(cause, "give each source a `name` and a route that merges")?;
            return Ok(Relation::Rival);
        }
        if self.place.merge.is_some() && self.place.merge == other.place.merge {
            return Ok(Relation::Shard);
        }
        let whose = if is_same_job { String::new() } else { format!(" of the job {:016x}", other.job) };
        let cause = format!(
            "{} and {origin}{whose} would both go to {target}, but do not merge in the same way",
            self.place.origin
        );
        let lead = format!(
            "route them apart, give both routes the same `to` and `origin` to merge them, \
             name {} in its job's `drop_removed` if it is not captured any more",
            other.table
        );
        Err(refusal(cause).with_parking_of(self.table, lead))
    }
}

impl Existing {
    /// Fails with `cause` unless rows that the job did not write may be taken over. `other_way` is a remedy that leaves them alone.
    pub fn check_may_take(self, cause: impl Display, other_way: impl Display) -> Result<()> {
        if self != Self::Refuse {
            return Ok(());
        }
        Err(refusal(cause).with_remedy(format_args!(
            "{other_way}, or set existing = \"replace\" in [sink] to take it over"
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Merge, Route, Routes};

    #[test]
    fn only_shards_share_a_target_and_only_the_same_table_is_taken_over() {
        let [one, two] = ["one", "two"].map(|database| TableName::new(database, "orders"));
        let relation = |(job, table, merge), own_merge, existing| {
            let place = |name, merge: Option<Merge>| {
                let route = Route::new("*.*", "{database}.{table}").unwrap();
                Routes::new(None, Vec::from_iter(merge.map(|merge| route.merge(merge)))).unwrap().place(name)
            };
            let own = Owner { job: 1, table: &one, place: &place(&one, own_merge) };
            own.relation_to(&Owner { job, table, place: &place(table, merge) }, "orders", existing).ok()
        };
        let (key, column) = (Some(Merge::Key), Some(Merge::Column));
        assert_eq!(relation((1, &one, None), key, Existing::Refuse), Some(Relation::Same));
        assert_eq!(relation((2, &two, key), key, Existing::Refuse), Some(Relation::Shard));
        assert_eq!(relation((2, &one, key), key, Existing::Refuse), None);
        assert_eq!(relation((2, &one, key), key, Existing::Replace), Some(Relation::Rival));
        for (other, own) in [(None, None), (key, None), (None, key), (column, key)] {
            assert_eq!(relation((1, &two, other), own, Existing::Replace), None);
        }
    }
}
