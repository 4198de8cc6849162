//! The commands that one script applies, as `lua/commands.lua` reads them: MessagePack arrays of strings.

use std::sync::Arc;

use plimsoll_engine::source::Packed;
use plimsoll_engine::{Error, OwnedRow, Result, Row, Value};
use plimsoll_kit::rejected;

use crate::Format;
use crate::codec::Codec;

const ARRAY_32: u8 = 0xdd;

/// A command that carries no row. `lua/commands.lua` says what each does.
#[derive(Clone, Copy)]
pub(crate) struct Command(&'static str);

/// Steps are stored, and other jobs may finish them, so these names are part of the format.
impl Command {
    pub(crate) const REMOVE: Self = Self("remove");
    pub(crate) const REMOVE_STALE: Self = Self("remove_stale");
    pub(crate) const MARK_LIVE: Self = Self("keep");
    pub(crate) const MARK_STALE: Self = Self("doubt");
    pub(crate) const MARK_ALL_STALE: Self = Self("pour");
    pub(crate) const SWEEP: Self = Self("sweep");
}

/// Appends one command.
pub(crate) fn pack<'a>(items: impl IntoIterator<Item = &'a [u8]>, out: &mut Vec<u8>) {
    let mut array = Array::new(out);
    items.into_iter().for_each(|item| array.push(item));
}

struct Array<'a> {
    out: &'a mut Vec<u8>,
    count_at: usize,
    count: u32,
}

impl<'a> Array<'a> {
    fn new(out: &'a mut Vec<u8>) -> Self {
        out.extend_from_slice(&[ARRAY_32, 0, 0, 0, 0]);
        Self { count_at: out.len() - 4, out, count: 0 }
    }

    fn push(&mut self, item: &[u8]) {
        // A longer one is in a row that is rejected.
        let length = u32::try_from(item.len()).unwrap_or(u32::MAX).to_be_bytes();
        match length {
            [0, 0, 0, short @ ..32] => self.out.push(0xa0 | short),
            [0, 0, 0, short] => self.out.extend_from_slice(&[0xd9, short]),
            [a, b, c, d] => self.out.extend_from_slice(&[0xdb, a, b, c, d]),
        }
        self.out.extend_from_slice(item);
        self.count += 1;
        self.out[self.count_at..][..4].copy_from_slice(&self.count.to_be_bytes());
    }
}

/// How much a step holds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size {
    pub(crate) keys: usize,
    pub(crate) bytes: usize,
}

#[derive(Default)]
pub(crate) struct Step {
    bytes: Vec<u8>,
    keys: usize,
    /// That of the last command's table.
    header: Vec<u8>,
    /// The key's values of each row that is written, for the error if it is rejected.
    written: Packed,
    /// Their codecs, each with the number of its first row.
    codecs: Vec<(usize, Arc<Codec>)>,
    buffer: Vec<u8>,
}

impl Step {
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn size(&self) -> Size {
        Size { keys: self.keys, bytes: self.bytes.len() }
    }

    /// Adds a command on the table that has this header.
    pub(crate) fn add(&mut self, header: &[u8], command: Command, key: Option<&[u8]>) {
        self.begin_command(header);
        pack([command.0.as_bytes()].into_iter().chain(key), &mut self.bytes);
    }

    /// Returns the bytes that the row takes.
    pub(crate) fn write(&mut self, codec: &Arc<Codec>, key: &[u8], row: Row<'_>) -> Result<usize> {
        if self.codecs.last().is_none_or(|(_, last)| !Arc::ptr_eq(last, codec)) {
            self.codecs.push((self.written.len(), Arc::clone(codec)));
        }
        self.written.push_with(|out| row.project(&codec.table.key.columns, out));
        let start = self.bytes.len();
        self.add_row(["hash", "string"], codec, key, row).map(|()| self.bytes.len() - start)
    }

    /// Removes the key only if it holds this row.
    pub(crate) fn remove_if_held(&mut self, codec: &Codec, key: &[u8], row: Row<'_>) -> Result<()> {
        self.add_row(["remove_hash", "remove_string"], codec, key, row)
    }

    /// The error for the row that was written with this number.
    pub(crate) fn rejection(&self, number: usize, reason: String) -> Error {
        const WRITTEN: &str = "the script rejects only a row of the step that it was given";
        let (_, codec) = self.codecs.iter().rfind(|(first, _)| *first <= number).expect(WRITTEN);
        let key = self.written.iter().nth(number).and_then(Row::from_bytes).expect(WRITTEN);
        let value = |column| key.get(codec.table.key.columns.iter().position(|own| *own == column)?);
        let row = OwnedRow::from_iter(
            (0..codec.table.columns.len()).map(|column| value(column).unwrap_or(Value::Null)),
        );
        rejected("Redis", &codec.table, row.as_row(), reason)
    }

    fn add_row(&mut self, [hash, json]: [&str; 2], codec: &Codec, key: &[u8], row: Row<'_>) -> Result<()> {
        self.begin_command(&codec.header);
        let mut array = Array::new(&mut self.bytes);
        array.push(if codec.layout.format == Format::Hash { hash } else { json }.as_bytes());
        array.push(key);
        codec.encode(row, &mut self.buffer, |item| array.push(item))
    }

    fn begin_command(&mut self, header: &[u8]) {
        self.keys += 1;
        if self.header != header {
            self.bytes.extend_from_slice(header);
            header.clone_into(&mut self.header);
        }
    }
}
