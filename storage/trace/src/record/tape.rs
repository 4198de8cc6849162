//! A recording in memory, for the simulator and for tests.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use plimsoll_engine::Result;
use plimsoll_engine::run::Recorder;

use super::{SegmentStore, Writer};
use crate::stand_in::Secret;
use crate::{Trace, format};

/// Each segment, with its writer.
type Segments = Vec<(u64, Vec<u8>)>;

/// Records any number of processes, in memory and with nothing random.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct Tape {
    segments: Arc<Mutex<Segments>>,
    writers: Arc<Mutex<u64>>,
    has_whole_rows: bool,
    segment_bytes: usize,
}

impl Tape {
    /// A tape that takes a snapshot after each `segment_bytes` of steps.
    pub fn new(has_whole_rows: bool, segment_bytes: usize) -> Self {
        Self { segments: Arc::default(), writers: Arc::default(), has_whole_rows, segment_bytes }
    }

    /// The recorder for one more process.
    pub fn recorder(&self) -> Arc<dyn Recorder> {
        let mut writers = self.writers.lock().unwrap_or_else(PoisonError::into_inner);
        *writers += 1;
        let track = Track { tape: self.clone(), writer: *writers, index: 0 };
        Arc::new(Writer::new(track, *writers, self.has_whole_rows, self.segment_bytes))
    }

    /// How many segments there are.
    pub fn segment_count(&self) -> usize {
        self.segments().len()
    }

    /// All but the first `lost` segments, as a ring would keep them, with one process after another.
    pub fn trace(&self, lost: usize) -> Result<Trace> {
        let mut segments = self.segments().clone();
        segments.sort_by_key(|(writer, _)| *writer);
        Trace::from_segments(segments.into_iter().skip(lost).map(|(_, bytes)| bytes))
    }

    fn segments(&self) -> MutexGuard<'_, Segments> {
        self.segments.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug)]
struct Track {
    tape: Tape,
    writer: u64,
    /// That of the open segment.
    index: usize,
}

impl SegmentStore for Track {
    fn begin(&mut self) -> io::Result<Secret> {
        let mut segments = self.tape.segments();
        self.index = segments.len();
        segments.push((self.writer, format::head()));
        Ok([1; 4])
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.tape.segments()[self.index].1.extend_from_slice(bytes);
        Ok(())
    }
}
