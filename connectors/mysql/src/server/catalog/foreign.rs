//! Says which of a table's foreign keys the engine must follow.

use std::sync::Arc;

use plimsoll_engine::source::ForeignKey;
use plimsoll_engine::{ErrorKind, Result, Table, TableName};

use super::table::foreign_keys;
use crate::ddl::{ForeignKeys, Notes, fold_case};
use crate::selection::Selection;
use crate::server::Server;

impl Server {
    /// The table with those of the keys in its notes whose cascades are neither logged nor accepted.
    pub(crate) fn with_followed_keys(&self, mut table: Arc<Table>, selection: &Selection) -> Arc<Table> {
        let Some(Notes { foreign_keys: Some(keys), generated, .. }) = Notes::of(&table) else { return table };
        let stored = |name: String| if self.lower_case_names { fold_case(&name) } else { name };
        let complete = |key: ForeignKey| ForeignKey {
            has_dependents: generated
                .iter()
                .flat_map(|it| &it.inputs)
                .any(|input| key.columns.contains(input)),
            parent: TableName::new(stored(key.parent.database), stored(key.parent.table)),
            ..key
        };
        let followed =
            keys.cascading.into_iter().filter(|key| selection.follows_cascade(&table.name, &key.name));
        let followed = Vec::from_iter(followed.map(complete));
        if followed != table.foreign_keys {
            Arc::make_mut(&mut table).foreign_keys = followed;
        }
        table
    }

    /// Lists the foreign keys in the notes of a table that was stored without them.
    ///
    /// The catalog may be ahead of that schema. That does no harm: a table that gains a key to follow is read again, and so is
    /// one that drops a key which is not listed.
    pub(crate) async fn with_listed_keys(&self, table: &Arc<Table>) -> Result<Arc<Table>> {
        let mut table = Arc::clone(table);
        let is_unlisted = |notes: &Notes| notes.has_foreign_keys && notes.foreign_keys.is_none();
        let Some(mut notes) = Notes::of(&table).filter(is_unlisted) else { return Ok(table) };
        let mut link = self.pool.take().await?;
        match foreign_keys(&mut link, &table).await {
            Ok(keys) => {
                notes.foreign_keys = Some(ForeignKeys { is_unsure: true, ..keys });
                notes.attach(Arc::make_mut(&mut table));
            }
            // The stream will show that it is gone.
            Err(error)
                if error.kind() == ErrorKind::Source
                    && super::list_named(&mut link, [&table.name]).await?.is_empty() => {}
            Err(error) => return Err(error),
        }
        self.pool.put(link);
        Ok(table)
    }
}
