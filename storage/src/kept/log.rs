//! The kept rows' log: a file for each segment, in which each record follows its length and its CRC-32.
//!
//! RocksDB's own log would not do, since it can only be replayed whole, and into a memtable.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use bytes::{Buf, Bytes};

#[derive(Debug)]
pub(super) struct Appender {
    folder: PathBuf,
    segment: Option<(u64, File)>,
    is_synced: bool,
}

impl Appender {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, segment: None, is_synced: true }
    }

    pub(super) fn append(&mut self, segment: u64, record: &[u8]) -> io::Result<()> {
        if self.segment.as_ref().is_none_or(|(own, _)| *own != segment) {
            self.sync()?;
            let path = self.folder.join(segment.to_string());
            self.segment =
                Some((segment, plimsoll_private::file_options().append(true).create(true).open(path)?));
            File::open(&self.folder)?.sync_all()?;
        }
        self.is_synced = false;
        let (_, file) = self.segment.as_mut().expect("it was just opened");
        let header =
            [&(record.len() as u64).to_be_bytes()[..], &crc32fast::hash(record).to_be_bytes()].concat();
        file.write_all(&header)?;
        file.write_all(record)
    }

    pub(super) fn sync(&mut self) -> io::Result<()> {
        let is_synced = std::mem::replace(&mut self.is_synced, true);
        self.segment.iter().filter(|_| !is_synced).try_for_each(|(_, file)| file.sync_data())
    }
}

pub(super) fn segments(folder: &Path) -> io::Result<Vec<u64>> {
    let mut segments = Vec::new();
    for entry in fs::read_dir(folder)? {
        segments.extend(entry?.file_name().to_str().and_then(|name| name.parse::<u64>().ok()));
    }
    segments.sort_unstable();
    Ok(segments)
}

pub(super) fn records(folder: &Path, segment: u64) -> io::Result<Vec<Bytes>> {
    let mut rest = Bytes::from(fs::read(folder.join(segment.to_string()))?);
    let next = || {
        let (length, checksum) = (usize::try_from(rest.try_get_u64().ok()?).ok()?, rest.try_get_u32().ok()?);
        (crc32fast::hash(rest.get(..length)?) == checksum).then(|| rest.split_to(length))
    };
    Ok(std::iter::from_fn(next).collect())
}

pub(super) fn trim(folder: &Path, segment: u64) -> io::Result<()> {
    let mut spent = segments(folder)?.into_iter().filter(|own| *own < segment);
    spent.try_for_each(|own| fs::remove_file(folder.join(own.to_string())))
}
