//! Writes a relay's segments, finds their end after a crash, and removes the oldest.
//!
//! Nothing is synced. What a power cut takes from the end is fetched again, and readers notice a gap anywhere else.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use plimsoll_engine::Position;

use super::segment::{self, Chain, HEAD_BYTES, Head, Segment};
use crate::binlog::dump::FIRST_OFFSET;
use crate::binlog::event::Event;
use crate::binlog::offset::{Precision, Reached};

/// The log loses at most this share of itself at a time.
const SEGMENTS_MIN: u64 = 16;
/// A reader begins by going through the start of one.
const SEGMENT_MAX_BYTES: u64 = 16 << 20;
const PENDING_MAX_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Extent {
    pub(super) start: Position,
    pub(super) size_bytes: u64,
}

/// What can be read.
#[derive(Clone, Debug, Default)]
pub(super) struct Index {
    pub(super) extents: VecDeque<Extent>,
    pub(super) end: Position,
}

impl Index {
    pub(super) fn size_bytes(&self) -> u64 {
        self.extents.iter().map(|extent| extent.size_bytes).sum()
    }

    /// The oldest start after which the log has at most `size_bytes`, or else the newest.
    pub(super) fn start_within(&self, size_bytes: u64) -> Option<Position> {
        let mut newer_bytes = 0;
        let within = self.extents.iter().rev().take_while(|extent| {
            newer_bytes += extent.size_bytes;
            newer_bytes <= size_bytes
        });
        within.last().or(self.extents.back()).map(|extent| extent.start)
    }
}

/// Digests of whose events a log holds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Identity {
    /// Of the server's id and its binlog's name. Format 1 has only this.
    pub(super) binlog: u32,
    /// Of what tells nodes with one id apart.
    pub(super) node: u32,
}

pub(super) struct Log {
    folder: PathBuf,
    max_bytes: u64,
    identity: Identity,
    pub(super) index: Index,
    /// The newest segment, and the format description of its binlog file.
    newest: Option<(File, Event)>,
    chain: Chain,
    pending: Vec<u8>,
    /// That of the index's end.
    precision: Precision,
    _lock: File,
}

impl Log {
    /// Another server's segments are removed. Fails as [`ErrorKind::WouldBlock`] while another writer has the folder.
    pub(super) fn open(folder: &Path, max_bytes: u64, identity: Identity) -> io::Result<Self> {
        // It holds every row that the server logs.
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let lock = File::create(folder.join("lock"))?;
        lock.try_lock()?;
        let mut extents = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if let Some(start) = entry.file_name().to_str().and_then(segment::start_of) {
                extents.push(Extent { start, size_bytes: entry.metadata()?.len() });
            }
        }
        extents.sort_by_key(|extent| extent.start);
        let folder = folder.to_owned();
        let index = Index { extents: extents.into(), ..Index::default() };
        let mut log = Self {
            folder,
            max_bytes,
            identity,
            index,
            newest: None,
            chain: Chain::default(),
            pending: Vec::new(),
            precision: Precision::default(),
            _lock: lock,
        };
        while let Some(&last) = log.index.extents.back() {
            match log.recover(last) {
                Err(error) if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof) => {
                    let path = segment::path(&log.folder, last.start);
                    tracing::info!("removing {} from the end of its relay log: {error}", path.display());
                    fs::remove_file(path)?;
                    log.index.extents.pop_back();
                }
                outcome => return outcome.map(|()| log),
            }
        }
        Ok(log)
    }

    /// Cuts the newest segment back to the last position from which a dump can go on.
    fn recover(&mut self, Extent { start, size_bytes }: Extent) -> io::Result<()> {
        let mut segment = Segment::open(&self.folder, start)?;
        let node = if segment.chain.is_format_1 { 0 } else { self.identity.node };
        if segment.head.identity != self.identity.binlog ^ node {
            return Err(io::Error::new(ErrorKind::InvalidData, "it is from another server"));
        }
        let first = segment.next(size_bytes)?;
        let description = segment.decode(&first)?;
        let mut next = Ok(first);
        let mut whole = None;
        while let Ok(entry) = next {
            if entry.end.is_exact() {
                whole = Some((segment.read_bytes, entry.end.position, segment.chain));
            }
            next = segment.next(size_bytes);
        }
        let (whole_bytes, end, chain) = whole.ok_or_else(|| {
            io::Error::new(ErrorKind::InvalidData, "it is inside an unfinished transaction")
        })?;
        let file = File::options().append(true).open(segment::path(&self.folder, start))?;
        file.set_len(whole_bytes)?;
        self.last().size_bytes = whole_bytes;
        self.index.end = end;
        self.chain = chain;
        self.newest = Some((file, description));
        Ok(())
    }

    /// When the binlog file in which the log ends was created.
    pub(super) fn created_at(&self) -> Option<u32> {
        self.newest.as_ref()?.1.file_created_at()
    }

    /// Takes a dump's next event, which ends at `end`. The first must be a format description.
    pub(super) fn append(&mut self, event: Event, end: Reached) -> io::Result<()> {
        if self.newest.is_none() {
            return self.begin(event, end.position, end);
        }
        if end.position.file != self.index.end.file {
            return self.begin(event, Position::new(end.position.file, FIRST_OFFSET), end);
        }
        let before = Reached { position: self.index.end, precision: self.precision };
        let is_full = self.last().size_bytes >= SEGMENT_MAX_BYTES.min(self.max_bytes / SEGMENTS_MIN)
            && self.last().start < before.position
            && before.precision != Precision::Inflating;
        if let Some((_, description)) = self.newest.as_ref().filter(|_| is_full) {
            self.begin(description.clone(), before.position, before)?;
        }
        self.push(&event, end)
    }

    fn begin(&mut self, description: Event, start: Position, end: Reached) -> io::Result<()> {
        self.write()?;
        let path = segment::path(&self.folder, start);
        let file = File::options().append(true).create_new(true).mode(0o600).open(path)?;
        Head { identity: self.identity.binlog ^ self.identity.node, after: self.index.end }
            .write(&mut self.pending)?;
        self.index.extents.push_back(Extent { start, size_bytes: HEAD_BYTES });
        self.newest = Some((file, description.clone()));
        self.chain = Chain::default();
        self.push(&description, end)
    }

    fn push(&mut self, event: &Event, end: Reached) -> io::Result<()> {
        let before_bytes = self.pending.len();
        segment::encode(event, end, &mut self.chain, &mut self.pending)?;
        self.last().size_bytes += (self.pending.len() - before_bytes) as u64;
        self.index.end = end.position;
        self.precision = end.precision;
        if self.pending.len() >= PENDING_MAX_BYTES { self.write() } else { Ok(()) }
    }

    fn write(&mut self) -> io::Result<()> {
        self.newest.iter_mut().try_for_each(|(file, _)| file.write_all(&self.pending))?;
        self.pending.clear();
        self.pending.shrink_to(2 * PENDING_MAX_BYTES);
        Ok(())
    }

    /// Makes the files agree with the index, and brings them within their size.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.write()?;
        while self.index.size_bytes() > self.max_bytes && self.index.extents.len() > 1 {
            self.remove_oldest()?;
        }
        Ok(())
    }

    /// Removes the segments that begin at or before `position`.
    pub(super) fn remove_through(&mut self, position: Position) -> io::Result<()> {
        while self.index.extents.front().is_some_and(|oldest| oldest.start <= position) {
            self.remove_oldest()?;
        }
        if self.index.extents.is_empty() {
            self.newest = None;
            self.pending = Vec::new();
            self.index.end = Position::default();
        }
        Ok(())
    }

    fn remove_oldest(&mut self) -> io::Result<()> {
        let oldest = self.index.extents.pop_front().expect("the log has a segment");
        match fs::remove_file(segment::path(&self.folder, oldest.start)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    fn last(&mut self) -> &mut Extent {
        self.index.extents.back_mut().expect("the log has a segment")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::binlog::kind;

    /// Opens a copy of a fixture's one segment.
    fn open(fixture: &str) -> (Log, tempfile::TempDir) {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(fixture);
        let file = fs::read_dir(&source).unwrap().next().unwrap().unwrap();
        let folder = tempfile::tempdir().unwrap();
        fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
        let start = segment::start_of(file.file_name().to_str().unwrap()).unwrap();
        let Segment { head, chain, .. } = Segment::open(&source, start).unwrap();
        let identity = Identity { binlog: head.identity, node: if chain.is_format_1 { 7 } else { 0 } };
        (Log::open(folder.path(), 1 << 20, identity).unwrap(), folder)
    }

    fn events(log: &Log) -> Vec<(Event, Reached)> {
        let mut events = Vec::new();
        for &Extent { start, size_bytes } in &log.index.extents {
            let mut segment = Segment::open(&log.folder, start).unwrap();
            while segment.read_bytes < size_bytes {
                let entry = segment.next(size_bytes).unwrap();
                events.push((segment.decode(&entry).unwrap(), entry.end));
            }
        }
        events
    }

    fn inserted(log: &Log) -> Vec<(Precision, i32)> {
        let is_insert =
            |event: &Event| matches!(event.header().event_type_raw(), kind::WRITE_ROWS | kind::WRITE_ROWS_V1);
        let inserts = events(log).into_iter().filter(|(event, _)| is_insert(event));
        inserts
            .map(|(event, end)| (end.precision, i32::from_le_bytes(*event.data().last_chunk().unwrap())))
            .collect()
    }

    /// One row is inserted plainly, and one in a compressed transaction.
    #[test]
    fn format_1_is_read_and_continued() {
        let (mut log, _folder) = open("v1/service/relays/0fc21090c7cb6a49");
        assert_eq!(inserted(&log), [(Precision::Exact, 2), (Precision::Inflating, 3)]);
        let before = events(&log);
        let (event, end) = before[1].clone();
        log.append(event, end).and_then(|()| log.flush()).unwrap();
        assert_eq!(events(&log).len(), before.len() + 1);
    }

    #[test]
    fn a_log_of_mariadb_11_is_kept_only_in_format_2() {
        assert_eq!(inserted(&open("v1/relay-mariadb-11").0), []);
        assert_eq!(
            inserted(&open("v2/relay-mariadb-11").0),
            [(Precision::AtLeast, 2), (Precision::AtLeast, 3)]
        );
    }
}
