//! A run of changes to one table, in one buffer.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::row::{LENGTH_BYTES, Row, RowWriter, take_with_length, with_length};

/// Stands in place of [`Op::Insert`] when that and the delete just before it are the halves of one update.
const SECOND_HALF: u8 = 4;

/// What happened to a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Op {
    /// The row was copied. The sink does not hold it.
    Read = 0,
    /// The row was inserted. The sink does not hold it.
    Insert = 1,
    /// The row that the sink holds was changed. Its key stays the same.
    Update = 2,
    /// The row that the sink holds was deleted.
    Delete = 3,
}

/// One change within [`Changes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// What happened.
    pub op: Op,
    /// The old image, for an update or a delete.
    pub before: Option<Row<'a>>,
    /// The new image, for anything but a delete.
    pub after: Option<Row<'a>>,
}

impl<'a> Record<'a> {
    /// The old image and then the new, as far as there are any.
    #[inline]
    pub fn images(self) -> impl Iterator<Item = Row<'a>> {
        self.before.into_iter().chain(self.after)
    }
}

/// Changes to one table, in order. Cloning shares the buffer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Changes {
    data: Bytes,
    count: usize,
}

impl Changes {
    /// How many changes there are.
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The memory that they take.
    pub fn size_bytes(&self) -> usize {
        self.data.len()
    }

    /// Whether `other` is a clone of these.
    pub fn shares_with(&self, other: &Self) -> bool {
        std::ptr::eq(&*self.data, &*other.data)
    }

    /// Whether any clone of them is alive.
    pub fn is_shared(&self) -> bool {
        !self.is_empty() && !self.data.is_unique()
    }

    /// Takes the first `count` of them off.
    pub(crate) fn split_to(&mut self, count: usize) -> Self {
        if count == self.count {
            return std::mem::take(self);
        }
        let image_bytes =
            |record: Record<'_>| record.images().map(|row| LENGTH_BYTES + row.0.len()).sum::<usize>();
        let size_bytes = self.iter().take(count).map(|record| 1 + image_bytes(record)).sum();
        self.count -= count;
        Self { data: self.data.split_to(size_bytes), count }
    }

    /// The changes, in order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Record<'_>> {
        let mut rest = &self.data[..];
        std::iter::from_fn(move || take_record(&mut rest))
    }

    /// The same. With each half of an update that was split comes the row of the other half.
    #[inline]
    pub(crate) fn with_other_halves(&self) -> impl Iterator<Item = (Record<'_>, Option<Row<'_>>)> {
        let mut rest = &self.data[..];
        let mut first_half = None;
        std::iter::from_fn(move || {
            let record = take_record(&mut rest)?;
            let [SECOND_HALF, next @ ..] = rest else { return Some((record, first_half.take())) };
            first_half = record.before;
            Some((record, take_with_length(&mut &*next).map(Row)))
        })
    }
}

#[inline]
fn take_record<'a>(rest: &mut &'a [u8]) -> Option<Record<'a>> {
    let op =
        [Op::Read, Op::Insert, Op::Update, Op::Delete, Op::Insert][usize::from(*rest.split_off_first()?)];
    let mut image = || Row(take_with_length(rest).expect("a change holds its images"));
    let before = matches!(op, Op::Update | Op::Delete).then(&mut image);
    let after = (op != Op::Delete).then(image);
    Some(Record { op, before, after })
}

/// Builds [`Changes`]: for each change, [`start`](Self::start) and then one [`image`](Self::image), or two for
/// an update.
#[derive(Debug, Default)]
pub struct ChangesWriter {
    data: Vec<u8>,
    count: usize,
}

impl ChangesWriter {
    /// A writer with room for `size_bytes`.
    pub fn with_capacity(size_bytes: usize) -> Self {
        Self { data: Vec::with_capacity(size_bytes), count: 0 }
    }

    /// Makes room for `size_bytes` in all.
    pub fn reserve_to(&mut self, size_bytes: usize) {
        self.data.reserve_exact(size_bytes.saturating_sub(self.data.len()));
    }

    /// Begins a change.
    #[inline]
    pub fn start(&mut self, op: Op) {
        self.data.push(op as u8);
        self.count += 1;
    }

    /// Begins a change. If it `is_half` of a split update, the delete must come just before the insert.
    pub(crate) fn start_half(&mut self, op: Op, is_half: bool) {
        self.data.push(if is_half && op == Op::Insert { SECOND_HALF } else { op as u8 });
        self.count += 1;
    }

    /// Appends the image whose cells `write` pushes.
    #[inline]
    pub fn image<T>(&mut self, write: impl FnOnce(&mut RowWriter<'_>) -> T) -> T {
        with_length(&mut self.data, |out| write(&mut RowWriter::new(out)))
    }

    /// Appends the image whose bytes `write` appends.
    #[inline]
    pub fn raw_image(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        with_length(&mut self.data, write);
    }

    /// Appends a whole change.
    pub fn push(&mut self, record: Record<'_>) {
        self.push_half(record, false);
    }

    /// Appends a whole change, as [`start_half`](Self::start_half) begins one.
    pub(crate) fn push_half(&mut self, record: Record<'_>, is_half: bool) {
        self.start_half(record.op, is_half);
        for image in record.images() {
            self.raw_image(|out| out.extend_from_slice(image.as_bytes()));
        }
    }

    /// How many changes have been begun.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The memory written so far.
    pub fn size_bytes(&self) -> usize {
        self.data.len()
    }

    /// The changes written.
    pub fn finish(self) -> Changes {
        Changes { data: self.data.into(), count: self.count }
    }
}
