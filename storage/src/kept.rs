//! The database of the rows that foreign keys may change. It is apart from the checkpoints, since the job can build it again.

use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::{fmt, fs};

use plimsoll_engine::source::Packed;
use plimsoll_engine::{Error, ErrorKind, KEPT_ROWS, KeptStore, Result, Writes};
use rocksdb::{
    ColumnFamily, DB, DBCompactionStyle, DBCompressionType, DEFAULT_COLUMN_FAMILY_NAME,
    IngestExternalFileOptions, Options, Range, ReadOptions, SstFileWriter, WriteBatch,
};
use tokio::sync::oneshot;

use crate::db::{Memory, failed, file_options};

pub(crate) const FOLDER: &str = "kept";
/// Fewer bytes that are cleared stay on the disk until some later compaction.
const RECLAIMED_MIN_BYTES: u64 = 16 << 20;

/// By themselves, a copy's rows make files that do not overlap, and are never rewritten.
const ROWS_FAMILY: &str = "rows";
/// A smaller load is not worth files of its own.
const INGESTED_MIN_BYTES: usize = 4 << 20;
/// A load takes four, with the writes around it.
const CALLS_AHEAD: usize = 4;

/// Work for the writer's thread. It is given the outcome of the writes so far.
type Call = Box<dyn FnOnce(&Database, &mut Result<()>) + Send>;

/// A [`KeptStore`] in a state folder. It writes on a thread of its own, beside the job.
#[derive(Debug)]
pub struct RocksKept {
    database: Arc<Database>,
    writer: Option<(mpsc::SyncSender<Call>, JoinHandle<()>)>,
    /// Whether that thread is known to be idle.
    is_settled: bool,
}

struct Database {
    rocks: DB,
    /// Those of the files that a load makes.
    ingested: Options,
    state_dir: PathBuf,
}

impl fmt::Debug for Database {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rocks.fmt(out)
    }
}

impl RocksKept {
    /// Opens it, or makes it if it is missing or damaged.
    pub fn open(state_dir: &Path) -> Result<Self> {
        Self::within(state_dir, Memory::default())
    }

    pub(crate) fn within(state_dir: &Path, memory: Memory) -> Result<Self> {
        let (path, mut options) = (state_dir.join(FOLDER), Options::default());
        options.create_if_missing(true);
        options.create_missing_column_families(true);
        options.set_compression_type(DBCompressionType::None);
        options.set_write_buffer_size(memory.write_buffer_bytes() * 3 / 4);
        options.set_max_total_wal_size(128 << 20);
        options.set_recycle_log_file_num(4);
        options.set_level_zero_file_num_compaction_trigger(8);
        options.set_compaction_readahead_size(256 << 10);
        options.set_block_based_table_factory(&file_options(memory));
        options.set_max_open_files(256);
        options.set_log_level(rocksdb::LogLevel::Warn);
        options.set_keep_log_file_num(2);
        let ingested = options.clone();
        // Index entries come in no order, so that each new file overlaps all others.
        let mut others = options.clone();
        others.set_compaction_style(DBCompactionStyle::Universal);
        others.set_level_zero_file_num_compaction_trigger(16);
        others.set_level_zero_slowdown_writes_trigger(32);
        others.set_level_zero_stop_writes_trigger(48);
        options.set_bottommost_compression_type(DBCompressionType::Lz4);
        let open = || {
            // RocksDB leaves its files' modes to the umask.
            plimsoll_private::create_folder(&path).map_err(|why| failed(state_dir, why))?;
            let families = [(DEFAULT_COLUMN_FAMILY_NAME, others.clone()), (ROWS_FAMILY, options.clone())];
            Ok::<_, Error>(DB::open_cf_with_opts(&options, &path, families))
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
        let rocks = opened.map_err(|why| failed(state_dir, why))?;
        let database = Arc::new(Database { rocks, ingested, state_dir: state_dir.to_owned() });
        let ((calls, to_call), own) = (mpsc::sync_channel::<Call>(CALLS_AHEAD), Arc::clone(&database));
        let thread = std::thread::spawn(move || {
            let mut outcome = Ok(());
            to_call.into_iter().for_each(|work| work(&own, &mut outcome));
        });
        Ok(Self { database, writer: Some((calls, thread)), is_settled: true })
    }

    /// Has the writer's thread do `work` after all that it was given before.
    fn pass(&mut self, work: impl FnOnce(&Database, &mut Result<()>) + Send + 'static) {
        self.is_settled = false;
        if let Some((calls, _)) = &self.writer {
            // If the thread is gone, so is the reply that the next read or sync waits for.
            drop(calls.send(Box::new(work)));
        }
    }

    /// The database, once it has every change so far.
    fn settled(&mut self) -> Result<&Database> {
        if !self.is_settled {
            let (reply, answer) = mpsc::channel();
            self.pass(move |_, outcome| drop(reply.send(outcome.clone())));
            answer.recv().map_err(|why| failed(&self.database.state_dir, why))??;
            self.is_settled = true;
        }
        Ok(&self.database)
    }

    /// Has the writer's thread make a change, unless an earlier one has failed.
    fn change(&mut self, work: impl FnOnce(&Database) -> Result<()> + Send + 'static) {
        self.pass(|database, outcome| {
            if outcome.is_ok() {
                *outcome = work(database);
            }
        });
    }

    fn apply(&mut self, batch: WriteBatch) {
        self.change(|database| database.rocks.write(batch).map_err(|why| database.failed(&why)));
    }
}

impl Database {
    /// The column family of the other keys, and that of the rows.
    fn families(&self) -> [&ColumnFamily; 2] {
        [DEFAULT_COLUMN_FAMILY_NAME, ROWS_FAMILY]
            .map(|name| self.rocks.cf_handle(name).expect("both column families are open"))
    }

    fn family(&self, key: &[u8]) -> &ColumnFamily {
        self.families()[place(key)]
    }

    /// Adds these entries of one column family as a file, which takes a third of the work of a write.
    fn ingest(&self, place: usize, keys: &Packed, values: &Packed) -> Result<()> {
        let path = self.state_dir.join(FOLDER).join("load");
        // A crash may have left it linked to a file that is in use.
        if path.exists() {
            fs::remove_file(&path).map_err(|why| failed(&self.state_dir, why))?;
        }
        let ingest = || {
            let mut file = SstFileWriter::create(&self.ingested);
            file.open(&path)?;
            keys.iter().zip(values.iter()).try_for_each(|(key, value)| file.put(key, value))?;
            file.finish()?;
            // The file is durable at once, and must not be so before the earlier writes.
            self.rocks.flush_wal(true)?;
            let mut options = IngestExternalFileOptions::default();
            options.set_move_files(true);
            self.rocks.ingest_external_file_cf_opts(self.families()[place], &options, vec![&path])
        };
        ingest().map_err(|why| self.failed(&why))
    }

    fn failed(&self, why: &rocksdb::Error) -> Error {
        let error = failed(&self.state_dir, why);
        match why.kind() {
            rocksdb::ErrorKind::Corruption => Error::new(ErrorKind::State, error.cause())
                .with_remedy("remove the folder `kept` from the state folder, and the job builds it again"),
            _ => error,
        }
    }
}

fn place(key: &[u8]) -> usize {
    key.starts_with(&[KEPT_ROWS]).into()
}

/// The next run can open it at once.
impl Drop for RocksKept {
    fn drop(&mut self) {
        if let Some((calls, thread)) = self.writer.take() {
            drop(calls);
            drop(thread.join());
        }
    }
}

impl KeptStore for RocksKept {
    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let database = self.settled()?;
        database.rocks.get_cf(database.family(key), key).map_err(|why| database.failed(&why))
    }

    fn scan(&mut self, from: &[u8], to: &[u8], visit: &mut dyn FnMut(&[u8], &[u8]) -> bool) -> Result<()> {
        let (database, mut options) = (self.settled()?, ReadOptions::default());
        // Without it, a search would walk over every deleted entry that follows.
        options.set_iterate_upper_bound(to);
        let mut entries = database.rocks.raw_iterator_cf_opt(database.family(from), options);
        entries.seek(from);
        while entries.item().is_some_and(|(key, value)| visit(key, value)) {
            entries.next();
        }
        entries.status().map_err(|why| database.failed(&why))
    }

    /// A write that fails is reported by the next read or sync.
    fn write(&mut self, writes: &mut Writes<'_>) -> Result<()> {
        let writes = Vec::from_iter(writes);
        let size_bytes =
            writes.iter().map(|(key, value)| 16 + key.len() + value.map_or(0, <[u8]>::len)).sum();
        let (mut batch, families) = (WriteBatch::with_capacity_bytes(size_bytes), self.database.families());
        for (key, value) in writes {
            match value {
                Some(value) => batch.put_cf(families[place(key)], key, value),
                None => batch.delete_cf(families[place(key)], key),
            }
        }
        self.apply(batch);
        Ok(())
    }

    fn load(&mut self, entries: &[(&[u8], &[u8])]) -> Result<()> {
        if entries.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() < INGESTED_MIN_BYTES {
            return self.write(&mut entries.iter().map(|&(key, value)| (key, Some(value))));
        }
        for part in entries.chunk_by(|(key, _), (next, _)| place(key) == place(next)) {
            let (place, mut keys, mut values) = (place(part[0].0), Packed::default(), Packed::default());
            values.reserve(part.iter().map(|(_, value)| value.len()).sum());
            for (key, value) in part {
                keys.push_with(|out| out.extend_from_slice(key));
                values.push_with(|out| out.extend_from_slice(value));
            }
            self.change(move |database| database.ingest(place, &keys, &values));
        }
        Ok(())
    }

    fn clear(&mut self, from: &[u8], to: &[u8]) -> Result<()> {
        let mut batch = WriteBatch::default();
        self.database.families().into_iter().for_each(|family| batch.delete_range_cf(family, from, to));
        self.apply(batch);
        let database = self.settled()?;
        for family in database.families() {
            let size_bytes = database.rocks.get_approximate_sizes_cf(family, &[Range::new(from, to)])[0];
            // After all is cleared, there may never be another compaction.
            if from.is_empty() || size_bytes >= RECLAIMED_MIN_BYTES {
                database.rocks.compact_range_cf(family, Some(from), Some(to));
            }
        }
        Ok(())
    }

    fn sync(&mut self) -> Pin<Box<dyn Future<Output = Result<()>> + Send>> {
        let ((reply, answer), state_dir) = (oneshot::channel(), self.database.state_dir.clone());
        self.pass(|database, outcome| {
            if outcome.is_ok() {
                *outcome = database.rocks.flush_wal(true).map_err(|why| database.failed(&why));
            }
            drop(reply.send(outcome.clone()));
        });
        Box::pin(async move { answer.await.map_err(|why| failed(&state_dir, why))? })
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
    fn a_large_load_comes_between_the_writes_around_it() {
        let (folder, value) = (tempfile::tempdir().unwrap(), vec![7; INGESTED_MIN_BYTES]);
        let mut store = RocksKept::open(folder.path()).unwrap();
        store.write(&mut [(&b"ra"[..], None), (b"i", Some(&b"old"[..]))].into_iter()).unwrap();
        store.load(&[(b"i", b"new"), (b"ra", &value), (b"rb", b"")]).unwrap();
        store.write(&mut [(&b"rb"[..], None)].into_iter()).unwrap();
        drop(store);

        let mut store = RocksKept::open(folder.path()).unwrap();
        let found = [&b"i"[..], b"ra", b"rb"].map(|key| store.get(key).unwrap());
        assert!(found == [Some(b"new".to_vec()), Some(value), None]);
    }

    #[test]
    fn it_outlasts_its_run_and_is_made_anew_when_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = RocksKept::open(folder.path()).unwrap();
        store.write(&mut b"abcdef".chunks(1).map(|key| (key, Some(key))).chain([(&b"a"[..], None)])).unwrap();
        store.clear(b"c", b"e").unwrap();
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
