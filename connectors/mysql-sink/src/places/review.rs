//! Takes from a batch's checkpoint what no event tells: that a repair has begun or ended, and which secondary indexes a table has.

use std::collections::HashMap;
use std::sync::Arc;

use plimsoll_engine::Result;
use plimsoll_engine::machine::{self, Entry, TableList};

use super::holding::MARKED;
use super::{Desk, Holding, Stage};
use crate::schema::secondary_indexes;

const TABLES_A_QUERY: usize = 500;

impl Desk {
    /// Brings the records into line with the tables that differ from those of the `last` batch.
    pub(crate) async fn review(&mut self, tables: &TableList, last: &TableList) -> Result<()> {
        if Arc::ptr_eq(tables, last) {
            return Ok(());
        }
        let changed =
            tables.iter().filter(|(id, entry)| last.get(id) != Some(entry)).map(|(_, entry)| &**entry);
        let changed = Vec::from_iter(
            changed.filter(|entry| entry.stage == machine::Stage::Live || entry.is_being_verified),
        );
        for some in changed.chunks(TABLES_A_QUERY) {
            let entries: HashMap<_, _> = some.iter().map(|entry| (&entry.name, *entry)).collect();
            let names = Vec::from_iter(entries.keys().copied());
            for holding in self.holdings_of_all(&names).await? {
                if holding.is_current() && holding.stage != Stage::Ousted {
                    let reviewed = self.reviewed(holding.clone(), entries[holding.name()]);
                    if reviewed != holding {
                        self.save(&reviewed).await?;
                    }
                }
            }
        }
        Ok(())
    }

    fn reviewed(&self, mut holding: Holding, entry: &Entry) -> Holding {
        holding.is_reread = entry.is_withheld && !holding.id.ends_with(MARKED);
        if holding.reshape.is_some() {
            holding.is_lax |= entry.is_being_verified;
        } else if holding.is_lax && !entry.is_being_verified {
            holding.is_lax = false;
            holding.former.get_or_insert_with(|| Arc::clone(&holding.table));
        }
        if let Some(table) =
            entry.schema().filter(|_| entry.stage == machine::Stage::Live && !entry.is_withheld)
        {
            let indexes = if self.settings.secondary_indexes { secondary_indexes(table) } else { Vec::new() };
            holding.needs_indexing |= indexes != holding.indexes;
            holding.indexes = indexes;
        }
        holding
    }
}
