//! Writes the line for a change to a row.

use plimsoll_engine::{Op, Result, Row, Table};

use super::{PIECE_BYTES, RowFormat, unwritable, write};

/// Writes the lines for one table's changes.
#[derive(Debug)]
pub struct ChangeFormat {
    /// `","table":"shop.t"`, which follows the op's name.
    lead: Vec<u8>,
    rows: RowFormat,
}

impl ChangeFormat {
    /// The format for changes to `table`.
    pub fn new(table: &Table) -> Self {
        let mut lead = b"\",\"table\":".to_vec();
        write(&table.name.to_string(), &mut lead);
        Self { lead, rows: RowFormat::new(table) }
    }

    /// Appends a line's `op`, `table`, `before` and `after`, and leaves it open. If there is a `take`, `out` is given to that after
    /// each piece of a long value, so that the whole is never held.
    #[inline]
    pub fn begin(
        &self,
        op: Op,
        before: Option<Row<'_>>,
        after: Option<Row<'_>>,
        out: &mut Vec<u8>,
        mut take: Option<&mut dyn FnMut(Vec<u8>)>,
    ) -> Result<()> {
        match op {
            Op::Read => out.extend_from_slice(b"{\"op\":\"read"),
            Op::Insert => out.extend_from_slice(b"{\"op\":\"insert"),
            Op::Update => out.extend_from_slice(b"{\"op\":\"update"),
            Op::Delete => out.extend_from_slice(b"{\"op\":\"delete"),
            other => return Err(unwritable(&other)),
        }
        out.extend_from_slice(&self.lead);
        let mut write = |row: Row<'_>, out: &mut Vec<u8>| match &mut take {
            Some(take) if row.as_bytes().len() > PIECE_BYTES => self.rows.write_in_pieces(row, out, take),
            _ => self.rows.write(row, out),
        };
        if let Some(before) = before {
            out.extend_from_slice(b",\"before\":");
            write(before, out)?;
        }
        if let Some(after) = after {
            out.extend_from_slice(b",\"after\":");
            write(after, out)?;
        }
        Ok(())
    }
}
