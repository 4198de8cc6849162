//! Sorts one column family's edits, to make a file of them.
//!
//! They are too many for the processor's cache, so a key that is read out of order costs more than all else that is done with it. But
//! keys begin alike, and mostly end soon after. So each edit carries its key's next bytes as a number, and the key is seldom read.

use std::ops::Range;

use plimsoll_engine::Edit;

const NUMBER_BYTES: usize = 16;

#[derive(Default)]
pub(super) struct Gathered<'a> {
    keys: Vec<u8>,
    entries: Vec<Entry<'a>>,
}

struct Entry<'a> {
    /// The bytes after those that all keys share, filled up with zeros.
    number: u128,
    /// Its place in the keys, which also tells the order of the edits.
    key: Range<usize>,
    value: Option<&'a [u8]>,
}

impl<'a> Gathered<'a> {
    pub(super) fn push(&mut self, (key, value): Edit<'a>) {
        let start = self.keys.len();
        self.keys.extend_from_slice(key);
        self.entries.push(Entry { number: 0, key: start..self.keys.len(), value });
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// The edits, in the order in which they were pushed.
    pub(super) fn iter(&self) -> impl Iterator<Item = Edit<'_>> {
        self.entries.iter().map(|entry| (&self.keys[entry.key.clone()], entry.value))
    }

    /// Visits the last edit of each key, in the keys' order.
    pub(super) fn visit_sorted<E>(self, mut visit: impl FnMut(Edit<'_>) -> Result<(), E>) -> Result<(), E> {
        let Self { keys, mut entries } = self;
        let key = |entry: &Entry<'_>| &keys[entry.key.clone()];
        let shared = entries.iter().map(key).reduce(|shared, key| match key.starts_with(shared) {
            true => shared,
            false => &shared[..shared.iter().zip(key).take_while(|(own, other)| own == other).count()],
        });
        let shared = shared.unwrap_or_default();
        for entry in &mut entries {
            let rest = &key(entry)[shared.len()..];
            let size_bytes = rest.len().min(NUMBER_BYTES);
            let mut number = [0; NUMBER_BYTES];
            number[..size_bytes].copy_from_slice(&rest[..size_bytes]);
            entry.number = u128::from_be_bytes(number);
        }
        entries.sort_unstable_by(|a, b| {
            a.number.cmp(&b.number).then_with(|| (key(a), a.key.start).cmp(&(key(b), b.key.start)))
        });
        let mut short_key = [shared, &[0; NUMBER_BYTES]].concat();
        for same in entries.chunk_by(|a, b| a.number == b.number && key(a) == key(b)) {
            let last = &same[same.len() - 1];
            short_key[shared.len()..].copy_from_slice(&last.number.to_be_bytes());
            visit((short_key.get(..last.key.len()).unwrap_or_else(|| key(last)), last.value))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn the_last_edit_of_each_key_comes_in_order_whatever_its_length() {
        let keys = Vec::from_iter((0..2 * NUMBER_BYTES).rev().flat_map(|zeros| {
            [&[][..], &[7], &[255, 1]].map(|end| [b"same", &vec![0; zeros][..], end].concat())
        }));
        let values = [Some(&b"old"[..]), None, Some(b"new"), Some(b""), None];
        let edits =
            Vec::from_iter(keys.iter().chain(&keys).map(|key| &**key).zip(values.into_iter().cycle()));
        let mut gathered = Gathered::default();
        edits.iter().for_each(|edit| gathered.push(*edit));
        assert!(gathered.iter().eq(edits.iter().copied()));

        let mut wanted = BTreeMap::from_iter(edits).into_iter();
        gathered.visit_sorted(|edit| if Some(edit) == wanted.next() { Ok(()) } else { Err(()) }).unwrap();
        assert_eq!(wanted.next(), None);
    }
}
