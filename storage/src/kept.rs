//! The database of the rows that foreign keys may change. It is apart from the checkpoints, since the job can build it again.

use std::fs;
use std::path::{Path, PathBuf};

use plimsoll_engine::{Error, ErrorKind, KeptStore, Result, Writes};
use rocksdb::{DB, DBCompressionType, Options, Range, ReadOptions, WriteBatch, WriteOptions};

use crate::db::{failed, file_options};

pub(crate) const FOLDER: &str = "kept";
/// Fewer bytes that are cleared stay on the disk until some later compaction.
const RECLAIMED_MIN_BYTES: u64 = 16 << 20;

/// A [`KeptStore`] in a state folder.
#[derive(Debug)]
pub struct RocksKept {
    rocks: DB,
    state_dir: PathBuf,
}

impl RocksKept {
    /// Opens it, or makes it if it is missing or damaged.
    pub fn open(state_dir: &Path) -> Result<Self> {
        let (path, mut options) = (state_dir.join(FOLDER), Options::default());
        options.create_if_missing(true);
        options.set_compression_type(DBCompressionType::Lz4);
        options.set_write_buffer_size(16 << 20);
        options.set_compaction_readahead_size(256 << 10);
        options.set_block_based_table_factory(&file_options());
        options.set_max_open_files(256);
        options.set_log_level(rocksdb::LogLevel::Warn);
        options.set_keep_log_file_num(2);
        let open = || {
            // RocksDB leaves its files' modes to the umask.
            plimsoll_private::create_folder(&path).map_err(|why| failed(state_dir, why))?;
            Ok::<_, Error>(DB::open(&options, &path))
        };
        let opened = match open()? {
            Err(why) if why.kind() == rocksdb::ErrorKind::Corruption => {
                fs::remove_dir_all(&path).map_err(|why| failed(state_dir, why))?;
                open()?
            }
            Err(why) if why.as_ref().contains("lock hold by current process") => {
                return Err(Error::new(
                    ErrorKind::Outage,
                    "an earlier run of the job still has its kept rows",
                ));
            }
            opened => opened,
        };
        Ok(Self { rocks: opened.map_err(|why| failed(state_dir, why))?, state_dir: state_dir.to_owned() })
    }

    fn failed(&self, why: &rocksdb::Error) -> Error {
        let error = failed(&self.state_dir, why);
        match why.kind() {
            rocksdb::ErrorKind::Corruption => Error::new(ErrorKind::State, error.cause())
                .with_remedy("remove the folder `kept` from the state folder, and the job builds it again"),
            _ => error,
        }
    }

    fn apply(&self, batch: WriteBatch) -> Result<()> {
        self.rocks.write_opt(batch, &WriteOptions::default()).map_err(|why| self.failed(&why))
    }
}

impl KeptStore for RocksKept {
    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.rocks.get(key).map_err(|why| self.failed(&why))
    }

    fn scan(&mut self, from: &[u8], to: &[u8], visit: &mut dyn FnMut(&[u8], &[u8]) -> bool) -> Result<()> {
        let mut options = ReadOptions::default();
        // Without it, a search would walk over every deleted entry that follows.
        options.set_iterate_upper_bound(to);
        let mut entries = self.rocks.raw_iterator_opt(options);
        entries.seek(from);
        while entries.item().is_some_and(|(key, value)| visit(key, value)) {
            entries.next();
        }
        entries.status().map_err(|why| self.failed(&why))
    }

    fn write(&mut self, writes: &mut Writes<'_>) -> Result<()> {
        let mut batch = WriteBatch::default();
        for (key, value) in writes {
            match value {
                Some(value) => batch.put(key, value),
                None => batch.delete(key),
            }
        }
        self.apply(batch)
    }

    fn clear(&mut self, from: &[u8], to: &[u8]) -> Result<()> {
        let mut batch = WriteBatch::default();
        batch.delete_range(from, to);
        self.apply(batch)?;
        // After all is cleared, there may never be another compaction.
        if from.is_empty()
            || self.rocks.get_approximate_sizes(&[Range::new(from, to)])[0] >= RECLAIMED_MIN_BYTES
        {
            self.rocks.compact_range(Some(from), Some(to));
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        self.rocks.flush_wal(true).map_err(|why| self.failed(&why))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(store: &mut RocksKept, from: &[u8], to: &[u8]) -> Vec<u8> {
        let mut found = Vec::new();
        let mut visit = |key: &[u8], _: &[u8]| {
            found.extend(key);
            true
        };
        store.scan(from, to, &mut visit).unwrap();
        found
    }

    #[test]
    fn it_outlasts_its_run_and_is_made_anew_when_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = RocksKept::open(folder.path()).unwrap();
        store.write(&mut b"abcdef".chunks(1).map(|key| (key, Some(key))).chain([(&b"a"[..], None)])).unwrap();
        store.clear(b"c", b"e").and_then(|()| store.sync()).unwrap();
        assert_eq!(RocksKept::open(folder.path()).unwrap_err().kind(), ErrorKind::Outage);
        drop(store);

        let mut store = RocksKept::open(folder.path()).unwrap();
        assert_eq!(
            (keys(&mut store, b"", b"f"), store.get(b"f").unwrap()),
            (b"be".to_vec(), Some(b"f".to_vec()))
        );
        drop(store);
        fs::write(folder.path().join(FOLDER).join("CURRENT"), "damaged").unwrap();
        assert_eq!(keys(&mut RocksKept::open(folder.path()).unwrap(), b"", b"z"), b"");
    }
}
