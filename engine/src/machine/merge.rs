//! Lays the changes since a chunk's low mark over its rows.
//!
//! The SELECT saw some moment between the low and the high mark. Once the stream has passed the high mark, a key
//! that changed since the low mark has its last image, and any other is as the SELECT saw it. So the result is
//! exact at the stream's position, whichever moment that was.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::mask::Mask;
use super::tail::Image;
use crate::source::{Changes, ChangesWriter, KeyRange, Record};
use crate::{Op, Row};

/// The last image of each key in a chunk's range that has changed since its low mark.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Overlay {
    by_identity: BTreeMap<Vec<u8>, Arc<Image>>,
    size_bytes: usize,
    /// The size of the largest image that it has had.
    #[serde(default)]
    largest_bytes: usize,
}

impl Overlay {
    pub(super) fn lay(&mut self, image: &Arc<Image>) {
        self.size_bytes += image.size_bytes();
        self.largest_bytes = self.largest_bytes.max(image.size_bytes());
        if let Some(older) = self.by_identity.insert(image.identity.clone(), Arc::clone(image)) {
            self.size_bytes -= older.size_bytes();
        }
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// Whether it is over the limit, not counting one row.
    pub(super) fn exceeds(&self, limit_bytes: usize) -> bool {
        self.size_bytes > limit_bytes + self.largest_bytes
    }

    /// The chunk may have ended before the range that was asked for.
    pub(super) fn narrow(&mut self, range: &KeyRange) {
        self.by_identity.retain(|_, image| range.contains(&image.sort));
        self.size_bytes = self.by_identity.values().map(|image| image.size_bytes()).sum();
    }

    pub(super) fn keys(&self) -> usize {
        self.by_identity.len()
    }

    pub(super) fn mask(&mut self, watched: &[usize], mask: &mut impl Mask) {
        for mut image in std::mem::take(&mut self.by_identity).into_values() {
            image.mask(watched, mask);
            self.by_identity.insert(image.identity.clone(), image);
        }
    }

    /// The rows of `range` now, given the `rows` that the SELECT found in it.
    pub(super) fn merge(mut self, rows: Changes, range: &KeyRange, key: &[usize]) -> Changes {
        self.narrow(range);
        if self.by_identity.is_empty() {
            return rows;
        }
        let mut out = ChangesWriter::with_capacity(rows.size_bytes());
        let mut emit = |row: Option<&[u8]>| {
            if let Some(row) = row {
                out.push(Record { op: Op::Read, before: None, after: Some(Row(row)) });
            }
        };
        let mut identity = Vec::new();
        for row in rows.iter().filter_map(|record| record.after) {
            identity.clear();
            row.project(key, &mut identity);
            match self.by_identity.remove(&identity) {
                Some(image) => emit(image.row.as_deref()),
                None => emit(Some(row.as_bytes())),
            }
        }
        // The order must not depend on the keys' own bytes, which a redacted recording lacks.
        let mut new = Vec::from_iter(self.by_identity.values().filter(|image| image.row.is_some()));
        new.sort_by_key(|image| &image.sort);
        new.into_iter().for_each(|image| emit(image.row.as_deref()));
        out.finish()
    }
}
