//! The database of the rows that foreign keys may change. It is apart from the checkpoints, since the job can build it again.

mod log;
mod sorted;
mod worker;

use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::{fmt, fs, io, thread};

use bytes::Bytes;
use plimsoll_engine::{Durable, Edits, Error, ErrorKind, KEPT_INDEXES, KEPT_ROWS, KeptStore, Result};
use rocksdb::{
    ColumnFamily, DB, DBCompactionStyle, DBCompressionType, DEFAULT_COLUMN_FAMILY_NAME,
    IngestExternalFileOptions, Options, Range, ReadOptions, SstFileWriter, WriteBatch,
};

use self::log::Appender;
use self::sorted::Gathered;
use self::worker::Worker;
use crate::db::{Memory, failed, file_options, with_filters};

pub(crate) const FOLDER: &str = "kept";
/// The folder of the log, within that one.
const SEGMENTS: &str = "segments";
/// Fewer bytes that are cleared stay on the disk until some later compaction.
const RECLAIMED_MIN_BYTES: u64 = 16 << 20;

/// The column families. By themselves, a copy's rows make files that do not overlap, and are never rewritten.
const FAMILIES: [&str; 3] = [DEFAULT_COLUMN_FAMILY_NAME, "indexes", "rows"];
/// Fewer changes to one of them are not worth a file of their own.
const INGESTED_MIN: usize = 4096;
/// So many go with one large write, so that a second one waits.
const CALLS_MAX: usize = 3;
/// The records of one large write fit.
const APPENDS_MAX: usize = 64;

/// A [`KeptStore`] in a state folder. The map and the log are each written by a thread of its own.
#[derive(Debug)]
pub struct RocksKept {
    database: Arc<Database>,
    writer: Worker<Arc<Database>>,
    /// Whether that thread is known to be idle.
    is_settled: bool,
    appender: Worker<Appender>,
}

struct Database {
    rocks: DB,
    /// Those of each column family's ingested files.
    ingested: [Options; 3],
    state_dir: PathBuf,
}

impl fmt::Debug for Database {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rocks.fmt(out)
    }
}

/// Those of each column family.
fn options(memory: Memory) -> [Options; 3] {
    let (mut others, files) = (Options::default(), file_options(memory));
    others.create_if_missing(true);
    others.create_missing_column_families(true);
    others.set_compression_type(DBCompressionType::None);
    others.set_write_buffer_size(memory.write_buffer_bytes() / 2);
    others.set_max_total_wal_size(64 << 20);
    // A long compaction must not hold up those that keep the writes going.
    others.set_max_background_jobs(4);
    others.set_compaction_readahead_size(256 << 10);
    others.set_block_based_table_factory(&files);
    others.set_max_open_files(256);
    // Shards would hold a few files each, and open them again and again.
    others.set_table_cache_num_shard_bits(0);
    others.set_log_level(rocksdb::LogLevel::Warn);
    others.set_keep_log_file_num(2);
    let mut indexes = others.clone();
    indexes.set_level_zero_file_num_compaction_trigger(24);
    indexes.set_level_zero_slowdown_writes_trigger(48);
    indexes.set_level_zero_stop_writes_trigger(64);
    let mut rows = indexes.clone();
    // Each new file of indexes overlaps all others.
    indexes.set_compaction_style(DBCompactionStyle::Universal);
    rows.set_block_based_table_factory(&with_filters(files));
    [others, indexes, rows]
}

impl RocksKept {
    /// Opens it, or makes it if it is missing or damaged.
    pub fn open(state_dir: &Path) -> Result<Self> {
        Self::within(state_dir, Memory::default())
    }

    pub(crate) fn within(state_dir: &Path, memory: Memory) -> Result<Self> {
        let (path, ingested) = (state_dir.join(FOLDER), options(memory));
        let mut options = ingested.clone();
        options[place(&[KEPT_ROWS])].set_bottommost_compression_type(DBCompressionType::Lz4);
        let open = || {
            // RocksDB leaves its files' modes to the umask.
            plimsoll_private::create_folder(&path.join(SEGMENTS)).map_err(|why| failed(state_dir, why))?;
            Ok::<_, Error>(DB::open_cf_with_opts(
                &options[0],
                &path,
                FAMILIES.into_iter().zip(options.clone()),
            ))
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
        Ok(Self {
            writer: Worker::start(Arc::clone(&database), CALLS_MAX),
            is_settled: true,
            appender: Worker::start(Appender::new(database.segments()), APPENDS_MAX),
            database,
        })
    }

    /// The database, once it has every change so far.
    fn settled(&mut self) -> Result<&Database> {
        if !self.is_settled {
            self.writer.barrier()()?;
            self.is_settled = true;
        }
        Ok(&self.database)
    }

    /// Has the map changed once the log so far is durable. A failure is reported by the next read or sync.
    fn change(&mut self, change: impl FnOnce(&Database) -> Result<()> + Send + 'static) {
        self.change_log(Appender::sync);
        let logged = self.appender.barrier();
        self.is_settled = false;
        self.writer.change(move |database| logged().and_then(|()| change(database)));
    }

    fn change_log(&self, change: impl FnOnce(&mut Appender) -> io::Result<()> + Send + 'static) {
        let database = Arc::clone(&self.database);
        self.appender
            .change(move |appender| change(appender).map_err(|why| failed(&database.state_dir, why)));
    }

    fn read_log<T>(&mut self, read: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
        self.appender.barrier()()?;
        let database = self.settled()?;
        read(&database.segments()).map_err(|why| failed(&database.state_dir, why))
    }
}

impl Database {
    fn segments(&self) -> PathBuf {
        self.state_dir.join(FOLDER).join(SEGMENTS)
    }

    fn sync(&self) -> Result<()> {
        self.rocks.flush_wal(true).map_err(|why| self.failed(&why))
    }

    fn families(&self) -> [&ColumnFamily; 3] {
        FAMILIES.map(|name| self.rocks.cf_handle(name).expect("each column family is open"))
    }

    fn family(&self, key: &[u8]) -> &ColumnFamily {
        self.families()[place(key)]
    }

    fn write(&self, edits: &Edits) -> Result<()> {
        let mut by_family: [Gathered<'_>; 3] = Default::default();
        edits.iter().for_each(|edit| by_family[place(edit.0)].push(edit));
        let mut batch = WriteBatch::default();
        let (large, small): (Vec<_>, Vec<_>) =
            by_family.into_iter().enumerate().partition(|(_, edits)| edits.len() >= INGESTED_MIN);
        for (family, edits) in small {
            let family = self.families()[family];
            edits.iter().for_each(|(key, value)| match value {
                Some(value) => batch.put_cf(family, key, value),
                None => batch.delete_cf(family, key),
            });
        }
        self.rocks.write(batch).map_err(|why| self.failed(&why))?;
        // Each mostly waits for the disk.
        thread::scope(|scope| {
            let ingest = |(family, edits)| scope.spawn(move || self.ingest(family, edits));
            Vec::from_iter(large.into_iter().map(ingest))
                .into_iter()
                .try_for_each(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
        })
    }

    /// Adds the changes to one column family as a file, which spares them the log, the memtable and its flush.
    fn ingest(&self, family: usize, edits: Gathered<'_>) -> Result<()> {
        let path = self.state_dir.join(FOLDER).join(FAMILIES[family]);
        // A crash may have left it linked to a file that is in use.
        if path.exists() {
            fs::remove_file(&path).map_err(|why| failed(&self.state_dir, why))?;
        }
        let ingest = || {
            let mut file = SstFileWriter::create(&self.ingested[family]);
            file.open(&path)?;
            edits.visit_sorted(|(key, value)| match value {
                Some(value) => file.put(key, value),
                None => file.delete(key),
            })?;
            file.finish()?;
            // The file is durable at once, and must not be so before the earlier writes.
            self.rocks.flush_wal(true)?;
            let mut options = IngestExternalFileOptions::default();
            options.set_move_files(true);
            self.rocks.ingest_external_file_cf_opts(self.families()[family], &options, vec![&path])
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

/// The place of a key's column family.
fn place(key: &[u8]) -> usize {
    match key.first() {
        Some(&KEPT_INDEXES) => 1,
        Some(&KEPT_ROWS) => 2,
        _ => 0,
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
        // Most scans of rows are a copy's, which reads each block once.
        options.fill_cache(from.first() != Some(&KEPT_ROWS));
        let mut entries = database.rocks.raw_iterator_cf_opt(database.family(from), options);
        entries.seek(from);
        while entries.item().is_some_and(|(key, value)| visit(key, value)) {
            entries.next();
        }
        entries.status().map_err(|why| database.failed(&why))
    }

    fn write(&mut self, edits: Edits) -> Result<()> {
        self.change(move |database| database.write(&edits));
        Ok(())
    }

    fn clear(&mut self, from: &[u8], to: &[u8]) -> Result<()> {
        let mut batch = WriteBatch::default();
        self.database.families().into_iter().for_each(|family| batch.delete_range_cf(family, from, to));
        self.change(|database| database.rocks.write(batch).map_err(|why| database.failed(&why)));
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

    fn append(&mut self, segment: u64, record: Bytes) -> Result<()> {
        self.change_log(move |appender| appender.append(segment, &record));
        Ok(())
    }

    fn segments(&mut self) -> Result<Vec<u64>> {
        self.read_log(log::segments)
    }

    fn records(&mut self, segment: u64) -> Result<Vec<Bytes>> {
        self.read_log(|folder| log::records(folder, segment))
    }

    fn trim(&mut self, segment: u64) -> Result<()> {
        self.change(move |database| {
            database.sync()?;
            log::trim(&database.segments(), segment).map_err(|why| failed(&database.state_dir, why))
        });
        Ok(())
    }

    fn sync(&mut self, what: Durable) -> Pin<Box<dyn Future<Output = Result<()>> + Send>> {
        match what {
            Durable::Log => {
                self.change_log(Appender::sync);
                Box::pin(self.appender.finished())
            }
            Durable::All => {
                self.change(Database::sync);
                Box::pin(self.writer.finished())
            }
        }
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
    fn a_large_write_comes_between_those_around_it() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = RocksKept::open(folder.path()).unwrap();
        let old = Some(&b"old"[..]);
        store.write(Edits::from_iter([(&b"ra"[..], None), (b"rc", old), (b"i", old)])).unwrap();
        let again = [(&b"rb"[..], old), (b"ra", old), (b"i", None)].repeat(INGESTED_MIN);
        let last = [(&b"i"[..], Some(&b""[..])), (b"ra", Some(b"new")), (b"rc", None)];
        store.write(again.into_iter().chain(last).collect()).unwrap();
        store.write(Edits::from_iter([(&b"rb"[..], None)])).unwrap();
        drop(store);

        let mut store = RocksKept::open(folder.path()).unwrap();
        let found = [&b"i"[..], b"ra", b"rb", b"rc"].map(|key| store.get(key).unwrap());
        assert_eq!(found, [Some(Vec::new()), Some(b"new".to_vec()), None, None]);
    }

    #[test]
    fn a_segment_ends_before_its_first_damaged_record() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = RocksKept::open(folder.path()).unwrap();
        for (segment, record) in [(8, "spent"), (9, "one"), (9, "two"), (10, "three"), (10, "four")] {
            store.append(segment, record.into()).unwrap();
        }
        store.trim(9).unwrap();
        assert_eq!(store.segments().unwrap(), [9, 10]);
        assert_eq!(store.records(9).unwrap(), ["one", "two"]);

        let path = store.database.segments().join("10");
        let whole = fs::read(&path).unwrap();
        let torn = &whole[..whole.len() - 1];
        for damaged in [torn, &[torn, b"?"].concat()] {
            fs::write(&path, damaged).unwrap();
            assert_eq!(store.records(10).unwrap(), ["three"]);
        }
    }

    #[test]
    fn it_outlasts_its_run_and_is_made_anew_when_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = RocksKept::open(folder.path()).unwrap();
        store
            .write(b"abcdef".chunks(1).map(|key| (key, Some(key))).chain([(&b"a"[..], None)]).collect())
            .unwrap();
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
