//! Reads the mirror as of one commit, from any process, also while the job runs.

use std::path::Path;
use std::time::Duration;

use plimsoll_engine::{BatchId, Error, ErrorKind, Result, Row, Table};
use rocksdb::{DB, Options};

use crate::db::{self, Reader};
use crate::{StateFolder, keys};

const OPEN_TRIES: u32 = 50;
/// How often to try when no job is seen to run.
const IDLE_TRIES: u32 = 5;
const OPEN_PAUSE: Duration = Duration::from_millis(50);

/// The mirror's rows at one commit. Later commits do not show in it.
#[derive(Debug)]
pub struct Snapshot {
    reader: Reader,
    tables: Vec<(u32, Table)>,
}

impl Snapshot {
    /// Opens the mirror in the state folder at `path`, without locking it or writing to it.
    pub fn open(path: &Path) -> Result<Self> {
        if !db::location(path).join("CURRENT").exists() {
            return Err(Error::new(
                ErrorKind::State,
                format!("the state folder {} holds no mirror yet", path.display()),
            )
            .with_remedy("run the job first"));
        }
        // A job may remove a file between two steps of the opening, also one that starts or ends meanwhile.
        for tried in 1..OPEN_TRIES {
            match Self::try_open(path) {
                Err(_) if tried < IDLE_TRIES || StateFolder::is_locked(path) => {
                    std::thread::sleep(OPEN_PAUSE)
                }
                opened => return opened,
            }
        }
        Self::try_open(path)
    }

    fn try_open(path: &Path) -> Result<Self> {
        let mut options = Options::default();
        // Every file is opened now, so that the job can remove it without harm.
        options.set_max_open_files(-1);
        let rocks = DB::open_for_read_only(&options, db::location(path), false)
            .map_err(|why| db::failed(path, why))?;
        let reader = Reader { rocks, folder: path.to_owned() };
        // RocksDB passes over a log that has just been removed. The commits in it are then missing, and with them
        // the removal of an older batch's name.
        if !reader.check_format()? || held(&reader)?.len() != 1 {
            return Err(reader.damaged("the mirror lacks some of its batches"));
        }
        let snapshot = Self { tables: tables(&reader)?, reader };
        // A later log may also have removed the checkpoint of the last batch that shows.
        snapshot.tables().take(1).try_for_each(|table| snapshot.is_complete(table).map(drop))?;
        Ok(snapshot)
    }

    /// The last batch that it shows, if any.
    pub fn batch(&self) -> Result<Option<BatchId>> {
        Ok(held(&self.reader)?.pop().flatten())
    }

    /// The mirrored tables.
    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.tables.iter().map(|(_, table)| table)
    }

    /// Whether every row of `table`, one of [`tables`](Self::tables), had been copied by this commit.
    pub fn is_complete(&self, table: &Table) -> Result<bool> {
        Ok(self.reader.get(&keys::copied(self.id(table)))?.is_some())
    }

    /// Visits each row of `table`, one of [`tables`](Self::tables).
    pub fn rows<E: From<Error>>(
        &self,
        table: &Table,
        mut visit: impl FnMut(Row<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.reader.scan(&keys::rows(self.id(table)), |_, value| {
            visit(Row::from_bytes(value).ok_or_else(|| self.reader.damaged("a row is malformed"))?)
        })
    }

    fn id(&self, table: &Table) -> u32 {
        self.tables
            .iter()
            .find(|(_, own)| own.name == table.name)
            .expect("the table is one of the snapshot's")
            .0
    }
}

/// Every batch name in the database. A whole mirror has exactly one, which is `None` before its first commit.
pub(crate) fn held(reader: &Reader) -> Result<Vec<Option<BatchId>>> {
    let mut names = Vec::new();
    reader.scan(keys::HELD, |_, name| {
        names.push((!name.is_empty()).then(|| String::from_utf8_lossy(name).parse()).transpose()?);
        Ok::<_, Error>(())
    })?;
    Ok(names)
}

pub(crate) fn tables(reader: &Reader) -> Result<Vec<(u32, Table)>> {
    let mut tables = Vec::new();
    reader.scan(keys::TABLES, |id, schema| {
        let id = id.try_into().map_err(|why| reader.damaged(why))?;
        tables.push((
            u32::from_be_bytes(id),
            serde_json::from_slice(schema).map_err(|why| reader.damaged(why))?,
        ));
        Ok::<_, Error>(())
    })?;
    Ok(tables)
}
