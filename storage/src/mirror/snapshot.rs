//! Reads the mirror as of one commit, from any process, also while the job runs.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use plimsoll_engine::{BatchId, Error, ErrorKind, Holdings, Result, Row, Table, TableName};
use rocksdb::{DB, DEFAULT_COLUMN_FAMILY_NAME, Options};

use super::records::{Generation, Head, Mirrored, Overlay};
use crate::db::{self, Reader};
use crate::{StateFolder, keys};

const OPEN_TRIES: u32 = 50;
/// How often to try when no job is seen to run.
const IDLE_TRIES: u32 = 5;
const OPEN_PAUSE: Duration = Duration::from_millis(50);

/// The mirror's rows at one commit. Later commits do not show in it.
///
/// A table that is being copied again shows as it was when that began, until the new copy is complete.
#[derive(Debug)]
pub struct Snapshot {
    reader: Reader,
    head: Head,
    tables: BTreeMap<TableName, Mirrored>,
}

impl Snapshot {
    /// Whether a job has ever opened the state folder at `path`.
    pub fn exists(path: &Path) -> bool {
        db::location(path).join("CURRENT").exists()
    }

    /// Opens the mirror in the state folder at `path`, without locking it or writing to it.
    pub fn open(path: &Path) -> Result<Self> {
        if !Self::exists(path) {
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
        let rocks = DB::open_cf_for_read_only(
            &options,
            db::location(path),
            [DEFAULT_COLUMN_FAMILY_NAME, keys::STATE_FAMILY],
            false,
        )
        .map_err(|why| db::failed(path, why))?;
        let reader = Reader { rocks, folder: path.to_owned() };
        reader.check_format()?;
        let head = Head::load(&reader)?;
        let tables = reader.records::<Mirrored>(keys::TABLES)?.into_iter();
        let tables = tables.map(|mirrored| (mirrored.current.table.name.clone(), mirrored)).collect();
        Ok(Self { reader, head, tables })
    }

    /// Shows each table that is being copied again as far as its new copy has got, in place of its old rows. All
    /// that the snapshot then shows is exact at its commit.
    #[must_use]
    #[doc(hidden)]
    pub fn without_outdated(mut self) -> Self {
        self.tables.values_mut().for_each(|mirrored| mirrored.outdated = None);
        self
    }

    /// The last batch that it shows, if any.
    pub fn batch(&self) -> Result<Option<BatchId>> {
        Ok(self.head.batch)
    }

    /// Every entry of the folder's [`Store`](plimsoll_engine::Store), whichever sink it serves.
    #[doc(hidden)]
    pub fn stored(&self) -> Result<Vec<(String, Vec<u8>)>> {
        let mut entries = Vec::new();
        self.reader.scan(keys::STORED, |key, value| {
            entries.push((String::from_utf8_lossy(key).into_owned(), value.to_owned()));
            Ok::<_, Error>(())
        })?;
        Ok(entries)
    }

    /// The mirrored tables.
    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.tables.values().map(|mirrored| &*shown(mirrored).table)
    }

    /// Whether it shows every row of `table`, one of [`tables`](Self::tables).
    pub fn is_complete(&self, table: &Table) -> bool {
        shown(self.find(table)).is_complete
    }

    /// Whether it shows `table`, one of [`tables`](Self::tables), as it was before the copy that is under way.
    pub fn is_outdated(&self, table: &Table) -> bool {
        self.find(table).outdated.is_some()
    }

    /// Visits each row of `table`, one of [`tables`](Self::tables).
    pub fn rows<E: From<Error>>(
        &self,
        table: &Table,
        mut visit: impl FnMut(Row<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let is_overlaid = self.head.overlay == Overlay::Committed;
        shown(self.find(table))
            .scan(&self.reader, is_overlaid, |row, count| (0..count).try_for_each(|_| visit(row)))
    }

    /// Tells `holdings` the rows of the tables that it wants.
    #[doc(hidden)]
    pub fn read_back(&self, mut holdings: Holdings) -> Result<Holdings> {
        for table in self.tables() {
            if holdings.wants(&table.name) {
                self.rows(table, |row| holdings.add(table, row))?;
            }
        }
        Ok(holdings)
    }

    fn find(&self, table: &Table) -> &Mirrored {
        self.tables.get(&table.name).expect("the table is one of the snapshot's")
    }
}

fn shown(mirrored: &Mirrored) -> &Generation {
    mirrored.outdated.as_ref().unwrap_or(&mirrored.current)
}
