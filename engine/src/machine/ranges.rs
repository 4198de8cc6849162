//! A set of key ranges.

use serde::{Deserialize, Serialize};

use crate::source::KeyRange;

/// Key ranges in order, none of which touch. There are few: about one for each chunk in flight.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ranges(Vec<KeyRange>);

impl Ranges {
    /// The ranges, in order.
    pub fn iter(&self) -> impl Iterator<Item = &KeyRange> {
        self.0.iter()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut KeyRange> {
        self.0.iter_mut()
    }

    /// Whether the key with this sort key lies in one of them.
    pub fn contains(&self, sort: &[u8]) -> bool {
        self.0.iter().any(|range| range.contains(sort))
    }

    /// Whether they cover the whole key space.
    pub(crate) fn is_everything(&self) -> bool {
        self.0 == [KeyRange::default()]
    }

    /// Adds a range that overlaps none of them.
    pub(crate) fn insert(&mut self, new: KeyRange) {
        fn start(range: &KeyRange) -> Option<&[u8]> {
            range.from.as_ref().map(|from| &*from.sort)
        }
        let index = self.0.partition_point(|range| start(range).cmp(&start(&new)).is_lt());
        self.0.insert(index, new);
        self.0.dedup_by(|upper, lower| {
            let ends = lower.to.as_ref().zip(upper.from.as_ref());
            let (end, start) = ends.expect("no key is copied twice");
            assert!(end.sort <= start.sort, "no key is copied twice");
            let touching = end.sort == start.sort;
            if touching {
                lower.to = upper.to.take();
            }
            touching
        });
    }

    /// The rest of the key space, in order.
    pub(crate) fn gaps(&self) -> Vec<KeyRange> {
        let mut gaps = Vec::new();
        let mut from = None;
        for range in &self.0 {
            if range.from.is_some() {
                gaps.push(KeyRange { from, to: range.from.clone() });
            }
            from = range.to.clone();
        }
        if from.is_some() || self.0.is_empty() {
            gaps.push(KeyRange { from, to: None });
        }
        gaps
    }
}
