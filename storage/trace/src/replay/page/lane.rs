//! What is drawn of one table: its chunks and its changes.

use std::collections::BTreeMap;

use plimsoll_engine::source::{Changes, Record};
use plimsoll_engine::{Row, Table, TableName};
use serde::Serialize;

use super::axis::X;
use super::keys::{KeyId, Keys, Read};
use crate::replay::chunks::{Chunk, Turn};
use crate::replay::words;

/// A whole row is cut to this many characters.
const ROW_CHARS: usize = 300;

/// What a change does to one key. `model.js` has the same list.
#[derive(Clone, Copy, Debug)]
enum Deed {
    Insert,
    Update,
    Delete,
    MoveAway,
    MoveHere,
    Unknown,
}

/// What becomes of a change. `model.js` has the same list.
#[derive(Clone, Copy, Debug)]
pub(super) enum Fate {
    Emitted,
    Tail,
    Overlaid,
    Undecoded,
    Correction,
}

#[derive(Debug, Serialize)]
pub(super) struct Lane {
    name: String,
    table: String,
    #[serde(skip)]
    pub(super) met: Keys,
    keys: String,
    chunks: Vec<Window>,
    changes: Columns,
}

/// One chunk.
#[derive(Debug, Default, Serialize)]
struct Window {
    number: u64,
    from: Option<KeyId>,
    to: Option<KeyId>,
    low: X,
    /// Whether it was asked for before the trace begins, so that `low` is only where the trace meets it.
    inherited: bool,
    high: Option<X>,
    /// Where it was merged or discarded.
    end: Option<X>,
    discarded: Option<&'static str>,
    rows: Option<usize>,
    #[serde(skip)]
    read: Vec<KeyId>,
    /// The keys that its SELECT found, as runs: the first, and the one after the last.
    found: Vec<[KeyId; 2]>,
}

/// The changes, with a list for each field, since there may be millions.
#[derive(Debug, Default, Serialize)]
struct Columns {
    x: Vec<X>,
    key: Vec<Option<KeyId>>,
    deed: Vec<u8>,
    fate: Vec<u8>,
    /// The rows before and after, by the change's index, where the trace has them whole.
    rows: BTreeMap<usize, [Option<String>; 2]>,
}

impl Lane {
    pub(super) fn new(name: &TableName) -> Self {
        Self {
            name: name.to_string(),
            table: name.table.clone(),
            met: Keys::default(),
            keys: String::new(),
            chunks: Vec::new(),
            changes: Columns::default(),
        }
    }

    /// `x` is at the chunk's low mark, its high mark or its end, as the turn has it.
    pub(super) fn turn(&mut self, turn: Turn, chunk: &Chunk, x: X, rows: Option<&Changes>) {
        let [from, to] = [&chunk.range.from, &chunk.range.to]
            .map(|bound| bound.as_ref().map(|bound| self.met.of_bound(&chunk.table, bound)));
        if turn == Turn::Asked {
            let inherited = chunk.low.is_none();
            self.chunks.push(Window { number: chunk.number, from, low: x, inherited, ..Window::default() });
        }
        let Some(window) = self.chunks.iter_mut().rfind(|window| window.number == chunk.number) else {
            return;
        };
        window.to = to;
        window.rows = chunk.read.map(|(rows, _)| rows);
        match turn {
            Turn::Asked => {}
            Turn::Read => {
                let rows = rows.into_iter().flat_map(Changes::iter).filter_map(|record| record.after);
                window.read = rows.map(|row| self.met.of_row(&chunk.table, row, None)).collect();
                window.high = Some(x);
            }
            Turn::Merged => window.end = Some(x),
            Turn::Discarded(why) => {
                window.end = Some(x);
                window.discarded = Some(why);
            }
        }
    }

    /// Adds a change, or two if it moves a row to another key. `route` gives each image's sort key and fate, in order.
    /// Its rows are kept while there is room.
    pub(super) fn change<'a>(
        &mut self,
        x: X,
        (table, record): (&Table, Record<'_>),
        mut route: impl FnMut() -> (Option<&'a [u8]>, Fate),
        room_bytes: &mut usize,
    ) {
        let images = [record.before, record.after];
        let placed = images.map(|image| {
            let row = image?;
            let (sort, fate) = route();
            Some(((!table.is_keyless()).then(|| self.met.of_row(table, row, sort)), fate))
        });
        let deeds = match placed {
            [Some((old, _)), Some((new, _))] if old == new => [None, Some(Deed::Update)],
            [Some(_), Some(_)] => [Some(Deed::MoveAway), Some(Deed::MoveHere)],
            _ => [Some(Deed::Delete), Some(Deed::Insert)],
        };
        for (deed, (key, fate)) in deeds.into_iter().zip(placed).filter_map(|(deed, placed)| deed.zip(placed))
        {
            if *room_bytes > 0 {
                let rows = images.map(|image| image.map(|row| shortened(table, row)));
                *room_bytes = room_bytes.saturating_sub(rows.iter().flatten().map(String::len).sum());
                self.changes.rows.insert(self.changes.x.len(), rows);
            }
            self.push(x, key, deed, fate);
        }
    }

    /// Adds a row event that was passed over.
    pub(super) fn undecoded(&mut self, x: X) {
        self.push(x, None, Deed::Unknown, Fate::Undecoded);
    }

    fn push(&mut self, x: X, key: Option<KeyId>, deed: Deed, fate: Fate) {
        self.changes.x.push(x);
        self.changes.key.push(key);
        self.changes.deed.push(deed as u8);
        self.changes.fate.push(fate as u8);
    }

    /// Puts every moment and key at its index in the page, and gives the keys' indexes.
    pub(super) fn finish(&mut self, xs: &[X]) -> Vec<KeyId> {
        let reads =
            self.chunks.iter().map(|window| Read { from: window.from, to: window.to, rows: &window.read });
        let indexes;
        (self.keys, indexes) = std::mem::take(&mut self.met).finish(reads);
        for window in &mut self.chunks {
            [&mut window.low]
                .into_iter()
                .chain(&mut window.high)
                .chain(&mut window.end)
                .for_each(|x| *x = xs[*x]);
            window.from.iter_mut().chain(&mut window.to).for_each(|key| *key = indexes[*key]);
            for key in window.read.drain(..).map(|key| indexes[key]) {
                match window.found.last_mut() {
                    Some([_, end]) if *end == key => *end += 1,
                    _ => window.found.push([key, key + 1]),
                }
            }
        }
        self.changes.x.iter_mut().for_each(|x| *x = xs[*x]);
        self.changes.key.iter_mut().flatten().for_each(|key| *key = indexes[*key]);
        indexes
    }
}

fn shortened(table: &Table, row: Row<'_>) -> String {
    let row = words::row(table, row);
    match row.char_indices().nth(ROW_CHARS) {
        Some((end, _)) => format!("{}…", &row[..end]),
        None => row,
    }
}
