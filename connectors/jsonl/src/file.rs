//! The changelog file: appends batches, makes them durable, and cuts off one that was not committed.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use plimsoll_engine::{BatchId, Commit, Error, ErrorKind, Result, Run};

use crate::commits::{self, Damage, Extent};

const SEND_BYTES: u64 = 512 << 10;

/// An open changelog. It holds the file's lock, which fences other processes.
#[derive(Debug)]
pub(crate) struct Changelog {
    output: Output,
    run: Run,
    held: Option<BatchId>,
    committed: Extent,
}

#[derive(Debug)]
struct Output {
    path: PathBuf,
    file: File,
    written: Extent,
    /// Whether the job has accepted the file as its own, and nobody else has touched it. Only then is it cut.
    owned: bool,
    /// How much of it has been sent on its way to the disk.
    sent_bytes: u64,
}

fn failed(path: &Path, error: &io::Error) -> Error {
    let remedy = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => {
            "make room, then start the job again: it resumes after the last commit line"
        }
        _ => "check the path, its permissions and its disk, then start the job again",
    };
    Error::new(ErrorKind::Sink, format!("cannot write the changelog {}: {error}", path.display()))
        .with_remedy(remedy)
}

fn edited(path: &Path, how: &str) -> Error {
    Error::new(
        ErrorKind::Sink,
        format!("the changelog {} was edited, or is not this job's: {how}", path.display()),
    )
    .with_resync("put the file back as it was, or move it away and run", " to write a new one")
}

fn refuse<T>(path: &Path, what: &str, remedy: &str) -> Result<T> {
    Err(Error::new(ErrorKind::Sink, format!("the changelog {} {what}", path.display())).with_remedy(remedy))
}

fn check_regular(path: &Path) -> Result<()> {
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        let remedy = "give the path of a file: exactly-once delivery has to read it back";
        return refuse(path, "is not a regular file", remedy);
    }
    Ok(())
}

fn committed(path: &Path, file: &File) -> Result<(Option<BatchId>, Extent)> {
    commits::committed(file).or_else(|damage| match damage {
        Damage::Io(error) => Err(failed(path, &error)),
        Damage::Edited(how) => Err(edited(path, how)),
        Damage::Foreign => refuse(
            path,
            "would replace a file that is not a changelog",
            "move that file away, or give the sink another path",
        ),
        Damage::Format(error) => Err(error.context(format_args!("cannot read {}", path.display()))),
    })
}

pub(crate) fn last_batch(path: &Path) -> Result<Option<BatchId>> {
    check_regular(path)?;
    match File::open(path) {
        Ok(file) => Ok(committed(path, &file)?.0),
        Err(error) if [io::ErrorKind::NotFound, io::ErrorKind::NotADirectory].contains(&error.kind()) => {
            Ok(None)
        }
        Err(error) => Err(failed(path, &error)),
    }
}

impl Changelog {
    pub(crate) fn open(path: &Path, run: Run) -> Result<Self> {
        let io = |error| failed(path, &error);
        check_regular(path)?;
        let absolute = std::path::absolute(path).map_err(io)?;
        let folder = absolute.parent().unwrap_or(&absolute);
        plimsoll_private::create_folder(folder).map_err(io)?;
        // A file that exists keeps its mode and group, which may have been set for a consumer.
        let file = plimsoll_private::file_options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)
            .map_err(io)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                return refuse(path, "is in use by another job", "give each job a file of its own");
            }
            Err(TryLockError::Error(error)) => return Err(io(error)),
        }
        let (held, committed) = committed(path, &file)?;
        // A process that was killed may have written its last commit line without making it durable.
        file.sync_data().and_then(|()| File::open(folder)?.sync_all()).map_err(io)?;
        let output = Output {
            path: path.to_owned(),
            file,
            written: committed.clone(),
            owned: false,
            sent_bytes: committed.length,
        };
        Ok(Self { output, run, held, committed })
    }

    pub(crate) fn held(&self) -> Option<BatchId> {
        self.held
    }

    pub(crate) fn accept(&mut self) -> Result<()> {
        self.output.owned = true;
        self.output.cut(self.committed.length)
    }

    /// Appends whole lines to the batch under way.
    pub(crate) fn write(&mut self, lines: &[u8]) -> Result<()> {
        self.output.append(lines).map(|()| self.output.begin_sync())
    }

    pub(crate) fn commit(&mut self, commit: &Commit) -> Result<()> {
        commit.check_follows(self.held)?;
        // Otherwise a power cut could keep the commit line and lose rows before it.
        self.output.sync()?;
        let position = self.run.spell(commit.position());
        self.output.append(&commits::commit_line(commit.id(), &position, &self.output.written))?;
        // Readers may have seen the line by now, so it is not taken back even if the rest fails.
        (self.held, self.committed) = (Some(commit.id()), self.output.written.clone());
        self.output.sync()
    }

    /// Leaves the file ending on a commit line.
    pub(crate) fn close(self) -> Result<()> {
        self.output.cut(self.committed.length)
    }
}

/// Closing the file would leave it locked while a process that another thread is starting still has a copy of its descriptor.
impl Drop for Output {
    fn drop(&mut self) {
        drop(self.file.unlock());
    }
}

impl Output {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.check_untouched().inspect_err(|_| self.owned = false)?;
        self.file.write_all_at(bytes, self.written.length).map_err(|error| failed(&self.path, &error))?;
        self.written.add(bytes);
        Ok(())
    }

    /// Has the disk write while the rest of the batch is encoded. Given this advice, Linux starts to write the range, and
    /// keeps those pages since they are busy. It is only advice, and [`Self::sync`] reports any error.
    fn begin_sync(&mut self) {
        let unsent_bytes = self.written.length - self.sent_bytes;
        if unsent_bytes >= SEND_BYTES {
            #[cfg(target_os = "linux")]
            let _ = rustix::fs::fadvise(
                &self.file,
                self.sent_bytes,
                unsent_bytes.try_into().ok(),
                rustix::fs::Advice::DontNeed,
            );
            self.sent_bytes = self.written.length;
        }
    }

    fn sync(&mut self) -> Result<()> {
        self.sent_bytes = self.written.length;
        self.file.sync_data().map_err(|error| failed(&self.path, &error))
    }

    fn cut(&self, length: u64) -> Result<()> {
        let cut = || {
            if self.owned && self.file.metadata()?.len() > length {
                self.file.set_len(length)
            } else {
                Ok(())
            }
        };
        cut().map_err(|error| failed(&self.path, &error))
    }

    /// Fails unless the path still names this file, at the length that was written.
    fn check_untouched(&self) -> Result<()> {
        let own = self.file.metadata().map_err(|error| failed(&self.path, &error))?;
        if !fs::metadata(&self.path).is_ok_and(|named| (named.dev(), named.ino()) == (own.dev(), own.ino())) {
            return Err(edited(&self.path, "it was removed or replaced while the job ran"));
        }
        if own.len() != self.written.length {
            return Err(edited(&self.path, "its length was changed while the job ran"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_its_descriptor_does_not_keep_a_closed_changelog_locked() {
        let folder = tempfile::tempdir().unwrap();
        let open =
            || Changelog::open(&folder.path().join("changes.jsonl"), Run::new(1, 1, Default::default()));
        let changelog = open().unwrap();
        let _inherited = changelog.output.file.try_clone().unwrap();
        assert!(open().is_err());
        changelog.close().unwrap();
        open().unwrap();
    }
}
