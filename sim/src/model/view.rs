//! What a SELECT sees of one table, which may no longer have the schema that the SELECT was written for.

use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use plimsoll_engine::source::{Bound, Changes, ChangesWriter, KeyRange, Record};
use plimsoll_engine::{Error, ErrorKind, Op, Position, Result, Row, Table};

use super::{Database, Image, TableData};

pub(super) struct View<'a> {
    table: &'a TableData,
    sees: Box<dyn Fn(usize) -> bool + 'a>,
    keys: Range<usize>,
    /// Whether the schema is another. The answers are then well-formed, and wrong.
    pub(super) is_garbled: bool,
}

impl<'a> View<'a> {
    pub(super) fn at(
        database: &'a Database,
        schema: &Table,
        range: &KeyRange,
        now: SystemTime,
    ) -> Result<Self> {
        Self::new(database, schema, range, Box::new(move |entry| database.shows(entry, now)))
    }

    pub(super) fn new(
        database: &'a Database,
        schema: &Table,
        range: &KeyRange,
        sees: Box<dyn Fn(usize) -> bool + 'a>,
    ) -> Result<Self> {
        let refusal = || Error::new(ErrorKind::Source, format!("a SELECT does not fit {}", schema.name));
        let table = &database.tables[database.number(&schema.name).ok_or_else(refusal)?];
        let own = table.schema_version_by(&sees).schema.as_deref().ok_or_else(refusal)?;
        let all = table.versions.len();
        let rank =
            |bound: &Option<Bound>, open| bound.as_ref().map_or(Some(open), |bound| table.rank(&bound.key));
        match rank(&range.from, 0).zip(rank(&range.to, all)).filter(|_| own == schema) {
            Some((from, to)) => Ok(Self { table, sees, keys: from..to, is_garbled: false }),
            None if database.entries.len().is_multiple_of(2) => Err(refusal()),
            None => Ok(Self { table, sees, keys: 0..all, is_garbled: true }),
        }
    }

    fn rows(&self) -> impl Iterator<Item = &'a Arc<Image>> {
        self.keys.clone().filter_map(|key| self.table.row_by(key, &self.sees))
    }

    fn bound(&self, image: &Image) -> Bound {
        match self.is_garbled {
            true => Bound { sort: vec![image.record.key ^ 5], key: b"garbage".to_vec() },
            false => Bound { sort: vec![image.record.key], key: image.identity.clone() },
        }
    }

    pub(super) fn cuts(&self, rows: usize) -> Vec<Bound> {
        self.rows().step_by(rows).skip(1).take(3).map(|image| self.bound(image)).collect()
    }

    /// The rows in pieces of bounded size, each with the key of the row after it.
    pub(super) fn pages(
        &self,
        rows: usize,
        size_bytes: usize,
    ) -> impl Iterator<Item = (Changes, Option<Bound>)> {
        let mut images = self.rows().peekable();
        std::iter::from_fn(move || {
            images.peek()?;
            let mut page = ChangesWriter::default();
            while let Some(image) = images.next_if(|_| page.count() < rows && page.size_bytes() < size_bytes)
            {
                page.push(Record { op: Op::Read, before: None, after: Row::from_bytes(&image.bytes) });
            }
            Some((page.finish(), images.peek().map(|image| self.bound(image))))
        })
    }

    /// The last entry that changed the range, and whether any change to it is still hidden.
    pub(super) fn changes(&self) -> (Option<usize>, bool) {
        let last = self.keys.clone().filter_map(|key| Some(self.table.versions[key].last()?.0));
        (last.clone().max(), last.into_iter().any(|entry| !(self.sees)(entry)))
    }
}

/// Opens a snapshot of a whole table. Returns whether that worked, its position if the server reports one, and its
/// pages, each within a limit of rows and of bytes.
pub(super) fn snapshot(
    database: &Database,
    schema: &Table,
    (rows, size_bytes): (usize, usize),
    now: SystemTime,
) -> Result<(bool, Option<Position>, Vec<Changes>)> {
    // It stands for a lock that another session holds.
    if now.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|time| time.subsec_micros().is_multiple_of(7)) {
        return Ok((false, None, Vec::new()));
    }
    let visible = database
        .binlog()
        .items
        .iter()
        .take_while(|item| item.entry.is_none_or(|entry| database.shows(entry, now)));
    let rank = visible.last().filter(|_| database.setup.snapshot_positions);
    let view = match rank {
        Some(item) => View::new(
            database,
            schema,
            &KeyRange::default(),
            Box::new(|entry| item.executed.contains(entry)),
        )?,
        None => View::at(database, schema, &KeyRange::default(), now)?,
    };
    Ok((true, rank.map(|item| item.end), view.pages(rows, size_bytes).map(|(page, _)| page).collect()))
}
