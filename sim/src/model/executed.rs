//! A set of transactions, which stands for a GTID set.

use std::sync::Arc;

use plimsoll_engine::source::Cursor;

/// The transactions, by their indexes in the database's history. A server may log them in another order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Executed(Vec<u64>);

impl Executed {
    /// The name of the cursor's note that holds the set.
    const NOTE: &str = "executed";
    /// A note that comes and goes, as that of a prepared transaction does. It is there while the set's size is odd.
    const ODD_NOTE: &str = "odd";

    pub(crate) fn contains(&self, entry: usize) -> bool {
        self.0.get(entry / 64).is_some_and(|word| word >> (entry % 64) & 1 == 1)
    }

    pub(crate) fn insert(&mut self, entry: usize) {
        self.0.resize(self.0.len().max(entry / 64 + 1), 0);
        self.0[entry / 64] |= 1 << (entry % 64);
    }

    pub(crate) fn covers(&self, other: &Self) -> bool {
        other.0.len() <= self.0.len() && self.0.iter().zip(&other.0).all(|(own, other)| other & !own == 0)
    }

    /// Those that `other` has too.
    pub(crate) fn within(&self, other: &Self) -> Self {
        let mut words: Vec<_> = self.0.iter().zip(&other.0).map(|(own, other)| own & other).collect();
        while words.pop_if(|word| *word == 0).is_some() {}
        Self(words)
    }

    /// The notes that a cursor has just after these transactions, and those that it lacks.
    pub(crate) fn notes(&self) -> [(&'static str, Option<Arc<str>>); 2] {
        let words = Vec::from_iter(self.0.iter().map(|word| format!("{word:x}")));
        let is_odd = self.0.iter().map(|word| word.count_ones()).sum::<u32>() % 2 == 1;
        [(Self::NOTE, Some(words.join(" ").into())), (Self::ODD_NOTE, is_odd.then(|| "yes".into()))]
    }

    pub(crate) fn noted(cursor: &Cursor) -> Option<Self> {
        let words = cursor.notes.get(Self::NOTE)?.split(' ').map(|word| u64::from_str_radix(word, 16).ok());
        words.collect::<Option<_>>().map(Self)
    }
}
