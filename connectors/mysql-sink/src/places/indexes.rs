//! Builds and drops a table's secondary indexes. No row depends on one, so an index that the server refuses only gives a warning.

use plimsoll_engine::{ErrorKind, Result, TableName};
use plimsoll_mysql_client::quote as sql;

use super::{Desk, Holding};
use crate::schema::IndexChanges;

impl Desk {
    /// A merged table has the indexes of all its shards.
    pub(super) async fn index(&mut self, holding: Holding, others: &[Holding]) -> Result<()> {
        let (home, target) = (self.home(&holding), &holding.target);
        if let Some(found) = self.describe(&home).await?.filter(|found| !holding.is_replaced_by(found)) {
            let others = if holding.is_shared() { others } else { &[] };
            let indexes = [&holding].into_iter().chain(others).flat_map(|shard| &shard.indexes);
            let IndexChanges { plain, special, unfit } = IndexChanges::new(&found, indexes, &self.dialect);
            for name in unfit.iter().filter(|_| !holding.is_lax) {
                tracing::warn!(
                    "{target} goes without the index {name}, which its columns there do not allow"
                );
            }
            // Together they take one pass over the rows.
            let is_done =
                plain.len() > 1 && self.try_index(&home, target, &plain.join(", ")).await?.is_none();
            for clause in plain.iter().filter(|_| !is_done).chain(&special) {
                if let Some(refusal) = self.try_index(&home, target, clause).await? {
                    tracing::warn!("{target} goes without {clause}: {refusal}");
                }
            }
        }
        self.save(&Holding { needs_indexing: false, ..holding }).await
    }

    /// Returns why the server has refused, if it has.
    async fn try_index(
        &mut self,
        home: &TableName,
        target: &TableName,
        clauses: &str,
    ) -> Result<Option<String>> {
        let sql = format!("ALTER TABLE {} {clauses}", sql::table(home));
        match self.link.define(&format!("indexing {target}"), &sql).await {
            Err(error) if error.kind() == ErrorKind::Sink => Ok(Some(error.cause().to_owned())),
            outcome => outcome.map(|()| None),
        }
    }
}
