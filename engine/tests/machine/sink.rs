//! A sink that checks each event against what it holds, and each checkpoint against the source.

use std::collections::BTreeMap;

use plimsoll_engine::machine::{Progress, Stage};
use plimsoll_engine::{Event, Op, Table};

use crate::fixture::*;
use crate::source::{Contents, Source};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Filling,
    Complete,
    /// It was told to forget its rows, and has no new schema yet.
    Forgotten,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sink(BTreeMap<usize, (Phase, Contents)>);

impl Sink {
    pub fn apply(&mut self, event: Event<'_>) {
        match event {
            Event::Schema(table) => {
                let empty = Contents { shape: Shape::of(table), rows: Vec::new() };
                let old = self.0.insert(number(&table.name), (Phase::Filling, empty));
                assert!(old.is_none_or(|(phase, old)| phase != Phase::Complete && old.rows.is_empty()));
            }
            Event::Change(change) => {
                let (phase, Contents { shape, rows }) = self.open(change.table);
                let (before, after) = edit_of(&change);
                assert!(change.op != Op::Read || *phase == Phase::Filling, "a row was copied after the copy");
                let keeps_key = before.zip(after).is_none_or(|(before, after)| before.0 == after.0);
                assert!(keeps_key || shape.keyless, "an update changed the key");
                if let Some(before) = before {
                    rows.remove(rows.binary_search(&before).expect("a wrong before-image"));
                }
                if let Some(after) = after {
                    assert!(shape.keyless || rows.iter().all(|row| row.0 != after.0), "a row came twice");
                    rows.insert(rows.partition_point(|row| *row < after), after);
                }
            }
            Event::Copied(table) => {
                assert_eq!(std::mem::replace(&mut self.open(table).0, Phase::Complete), Phase::Filling);
            }
            Event::Reshape(reshape) => self.open(reshape.before()).1.shape = Shape::of(reshape.after()),
            Event::Truncate(table) => self.open(table).1.rows.clear(),
            Event::Recopy(table) => {
                let (phase, contents) = self.open(table);
                *phase = Phase::Forgotten;
                contents.rows = Vec::new();
            }
            Event::Drop(table) => assert!(self.0.remove(&number(&table.name)).is_some()),
            other => panic!("{other:?}"),
        }
    }

    /// The guarantee: the sink holds what the source held at `progress`, on the ranges copied.
    pub fn assert_exact(&self, source: &Source, progress: &Progress) {
        let given = progress.schemas().into_iter().map(|table| (number(&table.name), Shape::of(&table)));
        let held = self.0.iter().map(|(&table, (_, held))| (table, held.shape));
        assert_eq!(BTreeMap::from_iter(held), BTreeMap::from_iter(given));
        let lists_all = source.0.keys().all(|&table| stage(progress, table).is_some());
        assert!(lists_all || !progress.surveyed, "a table was overlooked at {progress:?}");
        for (id, entry) in progress.tables.iter().filter(|(_, entry)| entry.described.is_some()) {
            let table = number(&entry.name);
            let (phase, held) = &self.0[&table];
            let wanted = match (entry.stage, progress.copying.get(id)) {
                (Stage::Live, _) => source.0[&table].rows.clone(),
                (Stage::Uncopied, Some(copied)) => {
                    copied.ranges.iter().flat_map(|range| source.0[&table].rows_in(range)).collect()
                }
                _ => Vec::new(),
            };
            assert_eq!(held.rows, wanted, "at {progress:?}");
            assert_eq!(*phase == Phase::Complete, entry.stage == Stage::Live);
            assert!(
                entry.stage == Stage::Unread || Shape::of(entry.schema().unwrap()) == source.0[&table].shape
            );
        }
    }

    fn open(&mut self, table: &Table) -> &mut (Phase, Contents) {
        let held = self.0.get_mut(&number(&table.name)).expect("a schema comes first");
        assert!(held.0 != Phase::Forgotten && held.1.shape == Shape::of(table), "the sink has this schema");
        held
    }
}
