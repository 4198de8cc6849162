//! Holds a transaction's row events until its commit: in memory, and in a nameless file once they are many.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use plimsoll_engine::{Error, ErrorKind};

use super::rows::RawRows;
use super::stale_images::MaybeStale;
use super::table_map::TableMap;

const MEMORY_MAX_BYTES: usize = super::limit(4 << 20, 1 << 10);
/// In the file, an event follows its table's index in `maps`, its type, whether it may be stale, and its length.
const HEADER_BYTES: usize = 4 + 1 + 1 + 4;

#[derive(Debug, Default)]
pub(super) struct Spool {
    /// The older events, and their tables.
    file: Option<File>,
    file_bytes: u64,
    maps: Vec<Arc<TableMap>>,
    /// The newer events.
    memory: Vec<RawRows>,
    memory_bytes: usize,
}

/// A point to roll back to.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub(super) struct Mark(u64);

pub(super) fn spill_error(error: io::Error) -> Error {
    Error::new(ErrorKind::State, format!("cannot hold a large transaction on disk: {error}"))
        .with_remedy("make room in the state folder, then start the job again")
}

impl Spool {
    pub(super) fn push(&mut self, rows: RawRows, folder: &Path) -> io::Result<()> {
        self.memory_bytes += HEADER_BYTES + rows.body.len();
        self.memory.push(rows);
        if self.memory_bytes > MEMORY_MAX_BYTES {
            self.spill(folder)?;
        }
        Ok(())
    }

    pub(super) fn spill(&mut self, folder: &Path) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(folder)?),
        };
        file.seek(SeekFrom::Start(self.file_bytes))?;
        let mut out = BufWriter::with_capacity(1 << 18, file);
        for RawRows { map, kind, body, maybe_stale } in std::mem::take(&mut self.memory) {
            let index = self.maps.iter().position(|known| Arc::ptr_eq(known, &map)).unwrap_or_else(|| {
                self.maps.push(map);
                self.maps.len() - 1
            });
            let maybe_stale =
                maybe_stale.map_or(0, |it| 1 + 2 * u8::from(it.is_first) + 4 * u8::from(it.is_mapped_twice));
            for field in [
                &(index as u32).to_le_bytes()[..],
                &[kind, maybe_stale],
                &(body.len() as u32).to_le_bytes(),
                &body,
            ] {
                out.write_all(field)?;
            }
        }
        self.file_bytes += std::mem::take(&mut self.memory_bytes) as u64;
        out.flush()
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.memory_bytes + self.memory.capacity() * size_of::<RawRows>()
    }

    pub(super) fn has_file(&self) -> bool {
        self.file.is_some()
    }

    pub(super) fn mark(&self) -> Mark {
        Mark(self.file_bytes + self.memory_bytes as u64)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.mark() == Mark::default()
    }

    /// Forgets the events after `mark`.
    pub(super) fn roll_back(&mut self, mark: Mark) {
        while self.mark() > mark
            && let Some(rows) = self.memory.pop()
        {
            self.memory_bytes -= HEADER_BYTES + rows.body.len();
        }
        self.file_bytes = self.file_bytes.min(mark.0);
    }

    /// The events, in order.
    pub(super) fn drain(self) -> io::Result<impl Iterator<Item = io::Result<RawRows>>> {
        let Self { file, file_bytes, maps, memory, .. } = self;
        let open =
            |mut file: File| file.rewind().map(|()| BufReader::with_capacity(1 << 18, file).take(file_bytes));
        let mut file = file.map(open).transpose()?;
        let spilled = std::iter::from_fn(move || {
            file.as_mut().filter(|file| file.limit() > 0).map(|file| read(file, &maps))
        });
        Ok(spilled.chain(memory.into_iter().map(Ok)))
    }
}

fn read(file: &mut impl Read, maps: &[Arc<TableMap>]) -> io::Result<RawRows> {
    let mut index = [0; 4];
    let mut kind = [0; 2];
    let mut length = [0; 4];
    [&mut index[..], &mut kind, &mut length].into_iter().try_for_each(|field| file.read_exact(field))?;
    let mut body = vec![0; u32::from_le_bytes(length) as usize];
    file.read_exact(&mut body)?;
    let map = maps.get(u32::from_le_bytes(index) as usize).ok_or(io::ErrorKind::InvalidData)?;
    let [kind, bits] = kind;
    let maybe_stale =
        (bits != 0).then_some(MaybeStale { is_first: bits & 2 != 0, is_mapped_twice: bits & 4 != 0 });
    Ok(RawRows { map: Arc::clone(map), kind, body: body.into(), maybe_stale })
}

#[cfg(test)]
mod tests {
    use plimsoll_engine::TableName;
    use proptest::prelude::*;

    use super::*;

    proptest! {
            #![proptest_config(ProptestConfig::with_cases(24))]

            #[test]
            fn a_spool_gives_back_what_was_not_rolled_back(steps in proptest::collection::vec((0..5u8, 0..3usize), 0..24)) {
                let folder = tempfile::tempdir().unwrap();
                let maps = ["a", "b", "c"].map(|name| Arc::new(TableMap { name: Arc::new(TableName::new("d", name)), columns: None, may_end_in_row_id: false }));
            let mut spool = Spool::default();
    let mut wanted = Vec::new();
    let mut marks = Vec::new();
                for (number, (step, table)) in (0u8..).zip(steps) {
                    match step {
                        0 => marks.push((spool.mark(), wanted.len())),
                        1 => {
                            let (mark, count) = marks.pop().unwrap_or_default();
                            spool.roll_back(mark);
                            wanted.truncate(count);
                        }
                        _ => {
                            let length = [1, 9, MEMORY_MAX_BYTES / 2][table];
                            let maybe_stale = (step > 2).then_some(MaybeStale { is_first: step == 3, is_mapped_twice: table == 1 });
                            wanted.push((maps[table].name.clone(), number, length, maybe_stale));
                            spool.push(RawRows { map: maps[table].clone(), kind: number, body: vec![number; length].into(), maybe_stale }, folder.path())?;
                        }
                    }
                }
                let found = spool.drain()?.map(|rows| rows.unwrap()).map(|rows| {
                    assert_eq!((rows.body.first(), rows.body.last()), (Some(&rows.kind), Some(&rows.kind)));
                    (rows.map.name.clone(), rows.kind, rows.body.len(), rows.maybe_stale)
                });
                prop_assert_eq!(found.collect::<Vec<_>>(), wanted);
            }
        }
}
