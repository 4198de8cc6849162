//! Cuts what is left of a table into chunks, a little ahead of the readers.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::source::{Bound, KeyRange};

/// The uncopied ranges that no reader has yet.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Splitter {
    /// Ranges of unknown size.
    uncut: VecDeque<KeyRange>,
    /// The range that the source is cutting.
    cutting: Option<KeyRange>,
    /// Ranges that held about one chunk when they were cut.
    ready: VecDeque<KeyRange>,
}

impl Splitter {
    pub(crate) fn new(uncopied: Vec<KeyRange>) -> Self {
        Self { uncut: uncopied.into(), cutting: None, ready: VecDeque::new() }
    }

    /// The next range to have cut, unless each reader has a chunk waiting.
    pub(crate) fn poll_cut(&mut self, readers: usize) -> Option<KeyRange> {
        if self.cutting.is_some() || self.ready.len() >= readers {
            return None;
        }
        self.cutting = self.uncut.pop_front();
        self.cutting.clone()
    }

    /// Takes the source's answer. `None` if the bounds do not rise within the range.
    pub(crate) fn take_cuts(&mut self, bounds: Vec<Bound>) -> Option<()> {
        let mut rest = self.cutting.take().expect("cuts were asked for");
        if bounds.is_empty() {
            self.ready.push_back(rest);
            return Some(());
        }
        for bound in bounds {
            let (chunk, above) = rest.split(bound)?;
            self.ready.push_back(chunk);
            rest = above;
        }
        self.put_back(rest);
        Some(())
    }

    /// Takes note that there will be no answer.
    pub(crate) fn cancel_cut(&mut self) {
        let range = self.cutting.take().expect("cuts were asked for");
        self.put_back(range);
    }

    pub(crate) fn next_chunk(&mut self) -> Option<KeyRange> {
        self.ready.pop_front()
    }

    /// Returns a range that is still to be copied. It goes first, so that the copied ranges join up soon.
    pub(crate) fn put_back(&mut self, range: KeyRange) {
        self.uncut.push_front(range);
    }

    pub(crate) fn ranges_mut(&mut self) -> impl Iterator<Item = &mut KeyRange> {
        self.uncut.iter_mut().chain(&mut self.cutting).chain(&mut self.ready)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.uncut.is_empty() && self.cutting.is_none() && self.ready.is_empty()
    }
}
