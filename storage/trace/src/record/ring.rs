//! The ring: a folder of numbered segments, of which the oldest are removed to keep it within its size.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use plimsoll_engine::run::Recorder;
use plimsoll_private as private;

use super::{SegmentStore, Writer};
use crate::format;
use crate::stand_in::{Secret, new_secret};

const EXTENSION: &str = "segment";
const SECRET: &str = "secret";
/// The ring loses about this share of itself at a time.
const SEGMENTS: u64 = 8;
/// A segment counts as at least a block of the disk, which also bounds how many there are.
const BLOCK_BYTES: u64 = 4096;

/// Where and how a job is recorded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recording {
    folder: PathBuf,
    max_bytes: u64,
    has_whole_rows: bool,
}

impl Recording {
    /// A ring of 64 MiB in `folder`, which is made if need be. It keeps keys, and digests of the rows.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), max_bytes: 64 << 20, has_whole_rows: false }
    }

    /// The most that the ring takes. The newest segment is always kept, so the job's state and one step must fit twice.
    #[must_use]
    pub fn max_bytes(mut self, size_bytes: u64) -> Self {
        self.max_bytes = size_bytes;
        self
    }

    /// Whether it keeps whole rows, which can then be [played into a sink](crate::Trace::play_into).
    #[must_use]
    pub fn whole_rows(mut self, keeps: bool) -> Self {
        self.has_whole_rows = keeps;
        self
    }

    /// The recorder for one start of a job.
    #[doc(hidden)]
    pub fn recorder(&self) -> Arc<dyn Recorder> {
        let ring = Ring { recording: self.clone(), segments: VecDeque::new(), total_bytes: 0, file: None };
        let segment_bytes = usize::try_from(self.max_bytes / SEGMENTS).unwrap_or(usize::MAX / 2);
        Arc::new(Writer::new(ring, new_secret()[0], self.has_whole_rows, segment_bytes))
    }
}

#[derive(Debug)]
struct Ring {
    recording: Recording,
    /// Each segment's path and size, oldest first.
    segments: VecDeque<(PathBuf, u64)>,
    total_bytes: u64,
    file: Option<File>,
}

impl SegmentStore for Ring {
    fn begin(&mut self) -> io::Result<Secret> {
        let folder = &self.recording.folder;
        private::create_folder(folder)?;
        let secret = secret(folder)?;
        let older = list(folder)?;
        let path =
            folder.join(format!("{:010}.{EXTENSION}", older.last().map_or(1, |(number, _)| number + 1)));
        self.segments.clear();
        for (_, path) in older {
            private::close(&path);
            let size_bytes = fs::metadata(&path)?.len() + BLOCK_BYTES;
            self.segments.push_back((path, size_bytes));
        }
        self.file = Some(private::file_options().write(true).create_new(true).open(&path)?);
        self.segments.push_back((path, BLOCK_BYTES));
        self.total_bytes = self.segments.iter().map(|(_, size_bytes)| size_bytes).sum();
        self.append(&format::head()).map(|()| secret)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.segments.back_mut().expect("a segment has been begun").1 += bytes.len() as u64;
        self.total_bytes += bytes.len() as u64;
        while self.total_bytes > self.recording.max_bytes
            && self.segments.len() > 1
            && let Some((path, size_bytes)) = self.segments.pop_front()
        {
            self.total_bytes -= size_bytes;
            fs::remove_file(path)?;
        }
        self.file.as_mut().expect("a segment has been begun").write_all(bytes)
    }
}

/// The folder's secret. One that is missing or torn is replaced.
fn secret(folder: &Path) -> io::Result<Secret> {
    let path = folder.join(SECRET);
    if let Some(secret) = fs::read(&path).ok().and_then(|text| serde_json::from_slice(&text).ok()) {
        return Ok(secret);
    }
    let secret = new_secret();
    let file = private::file_options().write(true).create(true).truncate(true).open(path)?;
    serde_json::to_writer(file, &secret)?;
    Ok(secret)
}

fn list(folder: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let mut segments = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let number = path
            .file_name()
            .and_then(|name| name.to_str()?.strip_suffix(EXTENSION)?.strip_suffix('.')?.parse().ok());
        segments.extend(number.map(|number| (number, path)));
    }
    segments.sort();
    Ok(segments)
}

/// Each segment's bytes, oldest first. The newest is read first, since a running job removes the oldest.
pub(crate) fn read_segments(folder: &Path) -> io::Result<Vec<Vec<u8>>> {
    let mut segments = Vec::new();
    for (_, path) in list(folder)?.into_iter().rev() {
        match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => break,
            bytes => segments.push(bytes?),
        }
    }
    segments.reverse();
    Ok(segments)
}
