//! Opens the database, checks its format, and reads and writes it durably.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use plimsoll_engine::machine::Limits;
use plimsoll_engine::{Error, ErrorKind, Result, StoreWrite};
use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, ColumnFamily, DB, DBCompressionType, DBRawIterator,
    DEFAULT_COLUMN_FAMILY_NAME, Options, ReadOptions, WriteBatch, WriteOptions,
};
use serde::de::DeserializeOwned;

use crate::mirror::Head;
use crate::{StateFolder, keys};

pub(crate) fn failed(folder: &Path, why: impl Display) -> Error {
    let why = why.to_string();
    let error =
        Error::new(ErrorKind::State, format!("cannot use the state folder {}: {why}", folder.display()));
    if ["No space left", "quota exceeded", "File too large"].iter().any(|sign| why.contains(sign)) {
        error.with_remedy("make room, then start the job again: it resumes after its last commit")
    } else if why.starts_with("Corruption") {
        error.with_new_copy("put the folder back from a backup, or")
    } else {
        error.with_remedy("check the path, its permissions and its disk, then start the job again")
    }
}

pub(crate) fn location(folder: &Path) -> PathBuf {
    folder.join("rocksdb")
}

/// A job's memory, in bytes. Each database takes its shares of that.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Memory(pub(crate) usize);

impl Default for Memory {
    fn default() -> Self {
        Self(Limits::MEMORY_BYTES)
    }
}

impl Memory {
    /// A column family has up to two.
    pub(crate) fn write_buffer_bytes(self) -> usize {
        self.0 / 16
    }
}

/// Filters and indexes are read in pieces through a small cache, so that memory does not grow with the database.
pub(crate) fn file_options(memory: Memory) -> BlockBasedOptions {
    let mut options = BlockBasedOptions::default();
    options.set_block_cache(&Cache::new_lru_cache(memory.0 / 32));
    options.set_block_size(16 << 10);
    options.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
    options.set_partition_filters(true);
    options
}

pub(crate) fn with_filters(mut options: BlockBasedOptions) -> BlockBasedOptions {
    options.set_bloom_filter(10.0, false);
    options
}

/// A database, open for writing or not.
#[derive(Debug)]
pub(crate) struct Reader {
    pub(crate) rocks: DB,
    pub(crate) folder: PathBuf,
}

impl Reader {
    pub(crate) fn failed(&self, why: impl Display) -> Error {
        failed(&self.folder, why)
    }

    /// The column family of all but the mirror's rows.
    pub(crate) fn state(&self) -> &ColumnFamily {
        self.family(keys::FORMAT)
    }

    fn family(&self, key: &[u8]) -> &ColumnFamily {
        let name = if keys::is_state(key) { keys::STATE_FAMILY } else { DEFAULT_COLUMN_FAMILY_NAME };
        self.rocks.cf_handle(name).expect("both column families are open")
    }

    pub(crate) fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.rocks.get_cf(self.family(key), key).map_err(|why| self.failed(why))
    }

    /// The JSON value under `key`.
    pub(crate) fn record<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        self.get(key)?.map(|text| self.parse(&text)).transpose()
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self, text: &[u8]) -> Result<T> {
        serde_json::from_slice(text).map_err(|why| self.damaged(why))
    }

    pub(crate) fn damaged(&self, why: impl Display) -> Error {
        self.failed(format_args!("Corruption: {why}"))
    }

    /// An iterator, yet to be placed, over the entries whose keys begin with `prefix`.
    pub(crate) fn entries(&self, prefix: &[u8]) -> DBRawIterator<'_> {
        let mut options = ReadOptions::default();
        options.set_iterate_range(rocksdb::PrefixRange(prefix));
        options.fill_cache(false);
        self.rocks.raw_iterator_cf_opt(self.family(prefix), options)
    }

    /// The JSON values of the keys that begin with `prefix`.
    pub(crate) fn records<T: DeserializeOwned>(&self, prefix: &[u8]) -> Result<Vec<T>> {
        let mut records = Vec::new();
        self.scan(prefix, |_, value| self.parse(value).map(|record| records.push(record)))?;
        Ok(records)
    }

    /// Visits the entries whose keys begin with `prefix`, in order, giving the rest of each key.
    pub(crate) fn scan<E: From<Error>>(
        &self,
        prefix: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut entries = self.entries(prefix);
        entries.seek_to_first();
        while let Some((key, value)) = entries.item() {
            visit(&key[prefix.len()..], value)?;
            entries.next();
        }
        Ok(entries.status().map_err(|why| self.failed(why))?)
    }

    /// Whether the database has been set up. Fails if that was in a format that this release does not read.
    pub(crate) fn check_format(&self) -> Result<bool> {
        let Some(format) = self.record::<u64>(keys::FORMAT)? else { return Ok(false) };
        let what = format!("the state folder {}", self.folder.display());
        Error::check_format(what, format, keys::FORMAT_VERSION..=keys::FORMAT_VERSION)?;
        Ok(true)
    }
}

/// The database of a running job.
#[derive(Debug)]
pub(crate) struct Db {
    pub(crate) reader: Reader,
    /// Held from an epoch's check until its write has landed.
    epoch: Mutex<u64>,
    /// With a mirror, the checkpoints that wait for their batch's commit, by its number.
    staged: Option<Mutex<BTreeMap<u64, StoreWrite>>>,
    /// Dropped last, so that the lock outlasts the database.
    pub(crate) folder: StateFolder,
}

impl Db {
    pub(crate) fn open(folder: StateFolder, with_mirror: bool) -> Result<Arc<Self>> {
        let mut options = Options::default();
        options.create_if_missing(true);
        options.create_missing_column_families(true);
        options.set_atomic_flush(true);
        // The default depends on how the library was built, and every build must read what any other wrote.
        options.set_compression_type(DBCompressionType::Lz4);
        options.set_write_buffer_size(if with_mirror { folder.memory.write_buffer_bytes() } else { 2 << 20 });
        // A compaction that has fallen behind reads dozens of files at once, each through a buffer of this size.
        options.set_compaction_readahead_size(256 << 10);
        // Each row of a keyless table is looked up before it is written, and mostly is not there.
        options.set_block_based_table_factory(&with_filters(file_options(folder.memory)));
        options.set_max_open_files(256);
        options.set_log_level(rocksdb::LogLevel::Warn);
        options.set_keep_log_file_num(2);
        let mut state = options.clone();
        state.set_write_buffer_size(2 << 20);
        let families = [(DEFAULT_COLUMN_FAMILY_NAME, options.clone()), (keys::STATE_FAMILY, state)];
        // RocksDB leaves its files' modes to the umask.
        plimsoll_private::create_folder(&location(&folder.path)).map_err(|why| failed(&folder.path, why))?;
        let rocks = DB::open_cf_with_opts(&options, location(&folder.path), families)
            .map_err(|why| failed(&folder.path, why))?;
        let reader = Reader { rocks, folder: folder.path.clone() };
        let is_set_up = reader.check_format()?;
        let epoch = Mutex::new(reader.record(keys::EPOCH)?.unwrap_or(0));
        let db = Self { reader, epoch, staged: with_mirror.then(Mutex::default), folder };
        if !is_set_up {
            let mut batch = WriteBatch::default();
            batch.put_cf(db.reader.state(), keys::FORMAT, keys::FORMAT_VERSION.to_string());
            Head::default().advance(&db.reader, &mut batch);
            db.write(batch)?;
        }
        Ok(Arc::new(db))
    }

    pub(crate) fn staged(&self) -> Option<MutexGuard<'_, BTreeMap<u64, StoreWrite>>> {
        self.staged.as_ref().map(|staged| staged.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn is_claimed(&self) -> bool {
        *self.epoch.lock().unwrap_or_else(PoisonError::into_inner) > 0
    }

    pub(crate) fn claim(&self) -> Result<u64> {
        let mut epoch = self.epoch.lock().unwrap_or_else(PoisonError::into_inner);
        *epoch += 1;
        let mut batch = WriteBatch::default();
        batch.put_cf(self.reader.state(), keys::EPOCH, epoch.to_string());
        self.write(batch).map(|()| *epoch)
    }

    /// Makes `write` and `batch` durable as one, unless a newer epoch has been claimed.
    pub(crate) fn commit(&self, write: &StoreWrite, mut batch: WriteBatch) -> Result<()> {
        let epoch = self.epoch.lock().unwrap_or_else(PoisonError::into_inner);
        write.check_epoch(*epoch)?;
        for (key, value) in &write.entries {
            match value {
                Some(value) => batch.put_cf(self.reader.state(), keys::stored(key), value),
                None => batch.delete_cf(self.reader.state(), keys::stored(key)),
            }
        }
        self.write(batch)
    }

    pub(crate) fn write(&self, batch: WriteBatch) -> Result<()> {
        let mut options = WriteOptions::default();
        options.set_sync(true);
        options.set_memtable_insert_hint_per_batch(true);
        self.reader.rocks.write_opt(batch, &options).map_err(|why| self.reader.failed(why))
    }

    /// Runs `work` where it may block.
    pub(crate) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let db = Arc::clone(self);
        tokio::task::spawn_blocking(move || work(&db)).await.map_err(|why| self.reader.failed(why))?
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Snapshot;

    #[test]
    fn a_later_layout_is_refused_by_its_number() {
        let path = std::env::temp_dir().join(format!("plimsoll-layout-{}", std::process::id()));
        let open = || Db::open(StateFolder::lock(&path)?, true);
        open().map(|db| db.reader.rocks.put_cf(db.reader.state(), keys::FORMAT, "2").unwrap()).unwrap();
        let errors = [open().unwrap_err(), Snapshot::open(&path).unwrap_err()];
        std::fs::remove_dir_all(&path).unwrap();
        for error in errors {
            assert!(error.cause().ends_with("has format 2, and this release reads format 1"), "{error}");
        }
    }
}
