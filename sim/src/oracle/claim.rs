//! What the sink must hold at a checkpoint, and the comparison with what it does hold.

use plimsoll_engine::Row;
use plimsoll_engine::machine::{Progress, Stage};
use plimsoll_engine::source::Bound;

use crate::Contents;
use crate::model::{Database, ImageId};

/// For each table and key, its row.
pub(super) type Rows = Vec<Vec<Option<ImageId>>>;

#[derive(Debug)]
pub(super) struct Claim {
    /// The binlog entry that the checkpoint stands after.
    pub(super) entry: usize,
    /// For each table and key, whether it is copied.
    pub(super) copied: Vec<Vec<bool>>,
    pub(super) rows: Rows,
}

impl Claim {
    pub(super) fn new(database: &Database, progress: &Progress) -> Result<Self, String> {
        let position = progress.cursor.position;
        let entry =
            database.entry_at(position).ok_or_else(|| format!("{position:?} is no transaction boundary"))?;
        let copied = database.tables.iter().map(|table| {
            let listed = progress.tables.iter().find(|(_, entry)| entry.name == table.schema.name);
            let place =
                |bound: &Option<Bound>, open| bound.as_ref().map_or(open, |bound| table.place(&bound.key));
            let Some(copied) = listed.and_then(|(id, _)| progress.copying.get(id)) else {
                return vec![
                    listed.is_some_and(|(_, entry)| entry.stage == Stage::Live);
                    table.versions.len()
                ];
            };
            let ranges: Vec<_> = copied
                .ranges
                .iter()
                .map(|range| place(&range.from, 0)..place(&range.to, usize::MAX))
                .collect();
            (0..table.versions.len()).map(|key| ranges.iter().any(|range| range.contains(&key))).collect()
        });
        let copied: Vec<_> = copied.collect();
        Ok(Self { entry, rows: rows_at(database, entry, &copied), copied })
    }

    /// Whether these are all the source's rows, as of the entry `since` or a later one.
    pub(super) fn is_whole_since(&self, database: &Database, since: usize) -> bool {
        let all: Vec<_> = self.copied.iter().map(|keys| vec![true; keys.len()]).collect();
        (since..database.log.len()).any(|entry| rows_at(database, entry, &all) == self.rows)
    }

    /// Whether a schema change follows, and these are still the source's rows just before it.
    #[cfg(madsim)]
    pub(super) fn holds_until_ddl(&self, database: &Database) -> bool {
        let alter =
            database.tables.iter().flat_map(|table| &table.alters).filter(|entry| **entry > self.entry).min();
        alter.is_some_and(|&alter| rows_at(database, alter, &self.copied) == self.rows)
    }
}

fn rows_at(database: &Database, entry: usize, copied: &[Vec<bool>]) -> Rows {
    let tables = database.tables.iter().zip(copied).map(|(table, copied)| {
        copied
            .iter()
            .enumerate()
            .map(|(key, copied)| table.row_by(key, |by| by <= entry).filter(|_| *copied))
            .collect()
    });
    tables.collect()
}

pub(super) fn show(row: &[u8]) -> String {
    Row::from_bytes(row).map_or("bytes that are no row".to_owned(), |row| format!("{row:?}"))
}

/// Says how `contents` differs from `claim`, or from nothing if there is none.
pub(super) fn compare(database: &Database, claim: Option<&Claim>, contents: &Contents) -> Result<(), String> {
    if let Some(name) =
        contents.0.keys().find(|name| database.tables.iter().all(|table| table.name != **name))
    {
        return Err(format!("it holds rows of {name}, which the source does not have"));
    }
    for (number, table) in database.tables.iter().enumerate() {
        let mut wanted = claim.map_or(Vec::new(), |claim| claim.rows[number].clone());
        for row in contents.0.get(&table.name).into_iter().flat_map(|rows| rows.iter()) {
            let is_wanted = |image: &mut Option<ImageId>| {
                image.take_if(|image| *table.images[*image].bytes == *row).is_some()
            };
            if wanted.iter_mut().any(is_wanted) {
                continue;
            }
            let key = table.find(row).map(|image| usize::from(table.images[image].record.key));
            let source = match key.map(|key| {
                claim.filter(|claim| claim.copied[number][key]).map(|claim| claim.rows[number][key])
            }) {
                None => "the source never had such a row".to_owned(),
                Some(None) => "that key is not copied by then".to_owned(),
                Some(Some(None)) => "the source has no row with that key there".to_owned(),
                Some(Some(Some(image))) => {
                    format!("the source has {} there, once", show(&table.images[image].bytes))
                }
            };
            return Err(format!("{} holds {}, and {source}", table.name, show(row)));
        }
        if let Some(image) = wanted.into_iter().flatten().next() {
            return Err(format!("{} lacks {}", table.name, show(&table.images[image].bytes)));
        }
    }
    Ok(())
}
