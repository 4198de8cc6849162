//! A recording packed into one file.

use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use plimsoll_engine::{Error, ErrorKind, Result};

use crate::format::{self, Records};
use crate::record;

/// A recording, packed. Its bytes are the file that `plimsoll trace` writes and `plimsoll replay` reads.
#[derive(Clone, PartialEq, Eq)]
pub struct Trace(Vec<u8>);

impl Trace {
    /// Packs the [`Recording`](crate::Recording) in `folder`, while its job runs or after that has ended.
    pub fn pack(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let segments = match record::read_segments(folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            segments => segments.map_err(|why| cannot_read(folder, &why))?,
        };
        Self::from_segments(segments).map_err(|error| error.context(folder.display()))
    }

    /// Reads a trace file, and checks that it is whole.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut bytes = Vec::new();
        let io = |why| cannot_read(path, &why);
        let named = |error: Error| error.context(path.display());
        let mut file = File::open(path).map_err(io)?;
        // A file of another kind may be of any size.
        (&mut file).take(format::HEAD_BYTES as u64).read_to_end(&mut bytes).map_err(io)?;
        format::body(&bytes).map_err(named)?;
        file.read_to_end(&mut bytes).map_err(io)?;
        Self::from_bytes(bytes).map_err(named)
    }

    /// Takes a trace file's bytes, and checks that they are whole.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        let bytes = bytes.into();
        let mut frames = GzDecoder::new(format::body(&bytes)?);
        let mut next = || format::read_frame(&mut frames).map_err(format::unreadable);
        next()?.ok_or_else(|| format::damaged("it has no steps"))?;
        while next()?.is_some() {}
        if !frames.into_inner().is_empty() {
            return Err(format::damaged("something follows its end"));
        }
        Ok(Self(bytes))
    }

    /// The file's bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Keeps each segment up to its first frame that is torn. The next segment's count of records shows any loss.
    pub(crate) fn from_segments(segments: impl IntoIterator<Item = Vec<u8>>) -> Result<Self> {
        let mut packer = Packer::new();
        let mut is_empty = true;
        for segment in segments {
            let is_torn = segment.len() < format::HEAD_BYTES || segment[0] == 0;
            let mut frames = if is_torn { &[][..] } else { format::body(&segment)? };
            while let Ok(Some(frame)) = format::read_frame(&mut frames) {
                packer.push(&frame);
                is_empty = false;
            }
        }
        if is_empty {
            return Err(Error::new(ErrorKind::State, "nothing has been recorded")
                .with_remedy("run the job first, with its recorder on"));
        }
        Ok(packer.finish())
    }

    pub(crate) fn records(&self) -> Records<impl Read> {
        Records::new(BufReader::new(GzDecoder::new(&self.0[format::HEAD_BYTES..])))
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Trace({} bytes)", self.0.len())
    }
}

fn cannot_read(path: &Path, why: &io::Error) -> Error {
    Error::new(ErrorKind::State, format!("cannot read {}: {why}", path.display()))
        .with_remedy("check the path and its permissions")
}

pub(crate) struct Packer(GzEncoder<Vec<u8>>);

impl Packer {
    pub(crate) fn new() -> Self {
        Self(GzEncoder::new(format::head(), Compression::fast()))
    }

    pub(crate) fn push(&mut self, frame: &[u8]) {
        self.0.write_all(frame).expect("a vector takes any bytes");
    }

    pub(crate) fn finish(self) -> Trace {
        Trace(self.0.finish().expect("a vector takes any bytes"))
    }
}
