//! The system under test, as the kit sees it.

use std::collections::BTreeMap;
use std::fmt;

use plimsoll_engine::source::{Packed, RowWriter};
use plimsoll_engine::{BatchId, Result, Sink, Value};

/// The system behind a sink, such as a database or a file. It outlives the sinks that connect to it.
pub trait Subject: Send + Sync + 'static {
    /// The sink under test.
    type Sink: Sink;

    /// A sink as a newly started process would make it. A crash drops it without closing it.
    fn connect(&self) -> Result<Self::Sink>;

    /// Adds every row that a reader sees to `contents`, and returns the name of the last batch committed. Both
    /// must be of one moment. Of a table that is being copied again, add the rows of the copy under way, not the old
    /// ones that the sink may go on serving. Between a `Recopy` and the next `Schema`, add all the old rows or none.
    fn read_back(&self, contents: &mut Contents) -> impl Future<Output = Result<Option<BatchId>>> + Send;

    /// Whether two processes can reach the system, so that the sink must fence. A cache inside the process need
    /// not.
    fn is_shared(&self) -> bool {
        true
    }

    /// Loses every row and the batch's name. It is called only if the sink declares itself volatile, or has no batch.
    fn wipe(&self) {}

    /// Whether its sink has a [`probe`](Sink::probe), so that an idle job must notice a wipe with no restart.
    fn is_probed(&self) -> bool {
        false
    }
}

/// The rows read back from a [`Subject`].
#[derive(Debug, Default)]
pub struct Contents(pub(crate) BTreeMap<String, Packed>);

impl Contents {
    /// Adds a row of the table named `database.table`, with its values as the sink was given them.
    pub fn add<'a>(&mut self, table: &str, values: impl IntoIterator<Item = Value<'a>>) {
        self.rows(table).push_with(|out| {
            let mut row = RowWriter::new(out);
            values.into_iter().for_each(|value| row.push(value));
        });
    }

    /// Adds a row that the sink kept as [`Row::as_bytes`](plimsoll_engine::Row::as_bytes) gave it.
    pub fn add_bytes(&mut self, table: &str, row: &[u8]) {
        self.rows(table).push_with(|out| out.extend_from_slice(row));
    }

    /// A table's rows, in the order of their bytes.
    pub(crate) fn sorted_rows(&self, table: &str) -> Vec<&[u8]> {
        let mut rows = Vec::from_iter(self.0.get(table).into_iter().flat_map(Packed::iter));
        rows.sort_unstable();
        rows
    }

    fn rows(&mut self, table: &str) -> &mut Packed {
        if !self.0.contains_key(table) {
            self.0.insert(table.to_owned(), Packed::default());
        }
        self.0.get_mut(table).expect("it was just added")
    }
}

/// What went wrong, what led to it, and how to run it again. `Debug` prints the same, so a test can return it.
#[derive(Clone, PartialEq, Eq)]
pub struct Failure(pub(crate) String);

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Failure {}

/// The seeds to run: the one in `PLIMSOLL_SEED` if that is set, else the first `count`.
pub(crate) fn seeds(count: u64) -> Result<std::ops::Range<u64>, Failure> {
    let Ok(text) = std::env::var("PLIMSOLL_SEED") else { return Ok(0..count) };
    let seed: u32 =
        text.trim().parse().map_err(|_| Failure(format!("PLIMSOLL_SEED is {text:?}, not a seed")))?;
    Ok(seed.into()..u64::from(seed) + 1)
}
