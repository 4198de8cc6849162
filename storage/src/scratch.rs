//! A database that lasts for one comparison, so that memory does not grow with the tables.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use plimsoll_engine::{Result, Scratch};
use rocksdb::{DB, DBCompressionType, Options, WriteOptions};
use tempfile::TempDir;

use crate::db::{failed, file_options, with_filters};

const PREFIX: &str = "scratch-";
const OWNER: &str = "owner";

/// A [`Scratch`] in a folder of its own, which is removed with it. One that a killed process left is removed by the next.
pub struct RocksScratch {
    rocks: DB,
    unlogged: WriteOptions,
    state_dir: PathBuf,
    _folder: TempDir,
    _owner: File,
}

impl RocksScratch {
    /// Makes one inside the state folder at `path`, which need not be locked.
    pub fn new(path: &Path) -> Result<Self> {
        let io = |why| failed(path, why);
        for entry in fs::read_dir(path).map_err(io)?.flatten() {
            let is_left = || File::open(entry.path().join(OWNER)).is_ok_and(|owner| owner.try_lock().is_ok());
            if entry.file_name().to_string_lossy().starts_with(PREFIX) && is_left() {
                drop(fs::remove_dir_all(entry.path()));
            }
        }
        let private = Permissions::from_mode(0o700);
        let folder =
            tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(path).map_err(io)?;
        // It gets its name only once it is locked.
        let draft = folder.path().join("draft");
        let owner = File::create(&draft).map_err(io)?;
        owner.lock().and_then(|()| fs::rename(draft, folder.path().join(OWNER))).map_err(io)?;

        let mut options = Options::default();
        let mut unlogged = WriteOptions::default();
        options.create_if_missing(true);
        options.set_compression_type(DBCompressionType::Lz4);
        options.set_write_buffer_size(16 << 20);
        options.set_block_based_table_factory(&with_filters(file_options(Default::default())));
        options.set_max_open_files(256);
        unlogged.disable_wal(true);
        let rocks = DB::open(&options, folder.path().join("rocksdb")).map_err(|why| failed(path, why))?;
        Ok(Self { rocks, unlogged, state_dir: path.to_owned(), _folder: folder, _owner: owner })
    }
}

impl std::fmt::Debug for RocksScratch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RocksScratch").field("state_dir", &self.state_dir).finish_non_exhaustive()
    }
}

impl Scratch for RocksScratch {
    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.rocks.get(key).map_err(|why| failed(&self.state_dir, why))
    }

    fn set(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        match value {
            Some(value) => self.rocks.put_opt(key, value, &self.unlogged),
            None => self.rocks.delete_opt(key, &self.unlogged),
        }
        .map_err(|why| failed(&self.state_dir, why))
    }

    fn scan(&mut self, from: &[u8], visit: &mut dyn FnMut(&[u8], &[u8]) -> bool) -> Result<()> {
        let mut entries = self.rocks.raw_iterator();
        entries.seek(from);
        while entries.item().is_some_and(|(key, value)| visit(key, value)) {
            entries.next();
        }
        entries.status().map_err(|why| failed(&self.state_dir, why))
    }
}
