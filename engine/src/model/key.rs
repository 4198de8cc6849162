//! Keys as the machine sees them: opaque bytes that sort as the server's index does.

use serde::{Deserialize, Serialize};

/// Many short byte strings in one buffer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Packed {
    data: Vec<u8>,
    ends: Vec<usize>,
}

impl Packed {
    /// Adds the string that `write` appends.
    pub fn push_with<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let result = write(&mut self.data);
        self.ends.push(self.data.len());
        result
    }

    /// How many strings there are.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The strings, in order.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        self.ends.iter().map(move |&end| &self.data[std::mem::replace(&mut start, end)..end])
    }
}

impl<'a> FromIterator<&'a [u8]> for Packed {
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(strings: I) -> Self {
        let mut packed = Self::default();
        strings.into_iter().for_each(|string| packed.push_with(|out| out.extend_from_slice(string)));
        packed
    }
}

/// A key at which two ranges meet. It belongs to the upper one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Bound {
    /// The sort key, which is all that the machine compares.
    pub sort: Vec<u8>,
    /// The key's values as a row, from which the source writes its query.
    pub key: Vec<u8>,
}

/// The keys from `from` up to but not including `to`. A missing bound is the end of the key space.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KeyRange {
    /// The first key in the range.
    pub from: Option<Bound>,
    /// The first key after the range.
    pub to: Option<Bound>,
}

impl KeyRange {
    /// Whether the key with this sort key lies in the range.
    pub fn contains(&self, sort: &[u8]) -> bool {
        self.from.as_ref().is_none_or(|from| *from.sort <= *sort)
            && self.to.as_ref().is_none_or(|to| *sort < *to.sort)
    }

    /// Whether `bounds` rise strictly inside the range.
    pub fn is_cut_by(&self, bounds: &[Bound]) -> bool {
        let all = self.from.iter().chain(bounds).chain(&self.to);
        all.is_sorted_by(|lower, upper| lower.sort < upper.sort)
    }

    /// The parts below and from `bound`, or `None` unless it lies strictly inside.
    pub(crate) fn split(&self, bound: Bound) -> Option<(Self, Self)> {
        let inside =
            self.contains(&bound.sort) && self.from.as_ref().is_none_or(|from| from.sort != bound.sort);
        inside.then(|| {
            let below = Self { from: self.from.clone(), to: Some(bound.clone()) };
            (below, Self { from: Some(bound), to: self.to.clone() })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_must_rise_strictly_inside_their_range() {
        let bound = |sort: u8| Bound { sort: vec![sort], key: Vec::new() };
        let range = KeyRange { from: Some(bound(2)), to: Some(bound(6)) };
        let is_cut_by = |sorts: &[u8]| range.is_cut_by(&Vec::from_iter(sorts.iter().copied().map(bound)));
        assert!(is_cut_by(&[]) && is_cut_by(&[3, 5]));
        assert!(![&[2][..], &[6], &[1], &[7], &[4, 4], &[5, 3]].into_iter().any(is_cut_by));
    }
}
