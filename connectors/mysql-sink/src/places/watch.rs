//! Notices what is done to a job's tables behind its back. No write need fail for that: the server rounds some values with
//! no warning, and a quiet table gets no writes.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use plimsoll_engine::{Error, Result, Table, TableName};

use super::{Desk, Holding, Stage, missing};
use crate::rows::{Writer, quoted};
use crate::schema::definition;

/// A writer, which is right for as long as the table that it writes to has this definition.
#[derive(Debug)]
pub(crate) struct Fit {
    pub(crate) writer: Arc<Writer>,
    home: TableName,
    definition: Vec<u8>,
}

impl Desk {
    /// Fails unless the sink's table holds the values of `table`. It takes no lock that a read-only server refuses.
    pub(crate) async fn check_fit(&mut self, table: &Arc<Table>) -> Result<()> {
        let holding = self.current(&table.name).await?;
        self.writer(table, &holding).await.map(drop)
    }

    /// The same, before a write. The answer stays true until the transaction ends.
    pub(crate) async fn fit(&mut self, table: &Arc<Table>) -> Result<Fit> {
        let (name, holding) = (&table.name, self.current(&table.name).await?);
        let home = self.home(&holding);
        let definition = definition(&mut self.link, &home).await?.ok_or_else(|| missing(&home, name))?;
        Ok(Fit { writer: Arc::new(self.writer(table, &holding).await?), home, definition })
    }

    async fn writer(&mut self, table: &Arc<Table>, holding: &Holding) -> Result<Writer> {
        let (name, home) = (&table.name, self.home(holding));
        let found = self.describe(&home).await?.ok_or_else(|| missing(&home, name))?;
        Writer::new(
            table,
            (&holding.place, &holding.target),
            (&home, &found),
            &self.dialect,
            self.doubted.contains_key(name),
        )
        .map_err(|why| altered(why, &home, name))
    }

    /// Whether a fit from an earlier transaction is right in this one too. It takes one round trip.
    pub(crate) async fn still_fits(&mut self, fit: &Fit) -> Result<bool> {
        Ok(definition(&mut self.link, &fit.home).await?.is_some_and(|now| now == fit.definition))
    }

    /// Fails if a table is gone, unless it is parked or being copied again. Call it between batches.
    pub(crate) async fn check_all_in_place(&mut self) -> Result<()> {
        let mut live = self.own_holdings().await?;
        live.retain(|holding| holding.stage == Stage::Live);
        if !live.is_empty() {
            let databases = BTreeSet::from_iter(live.iter().map(|holding| quoted(&holding.target.database)));
            let sql = format!(
                "SELECT table_schema, table_name FROM information_schema.tables WHERE table_schema IN ({})",
                Vec::from_iter(databases).join(",")
            );
            let listed: Vec<(String, String)> = self.link.rows("listing the job's tables", &sql).await?;
            let listed: HashSet<_> =
                listed.iter().map(|(database, table)| TableName::new(database, table)).collect();
            // The list takes no locks, so it may miss a table that is being altered.
            for holding in live.iter().filter(|holding| !listed.contains(&holding.target)) {
                self.describe(&holding.target)
                    .await?
                    .ok_or_else(|| missing(&holding.target, holding.name()))?;
            }
        }
        self.link.commit().await
    }
}

/// Putting a column back does not bring back what it has rounded.
pub(crate) fn altered(why: Error, home: &TableName, name: &TableName) -> Error {
    why.context(format_args!("{home} cannot hold the rows of {name}")).with_new_copy_of(
        name,
        "it may have lost values, so put it back as it was and then run `plimsoll verify CONFIG --repair`, or",
    )
}
