//! Writes schemas and changes as lines of JSON.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use plimsoll_engine::{
    Change, Event, Filling, Op, Part, Reshape, Result, Row, Run, Table, TableName, Transaction, Value,
};

use crate::rows::{PIECE_BYTES, RowFormat, json, spell, unwritable};

#[derive(Debug)]
struct TableFormat {
    table: Arc<Table>,
    /// `","table":"shop.t"`, which follows the op's name.
    lead: Vec<u8>,
    rows: RowFormat,
}

impl TableFormat {
    fn new(table: &Arc<Table>) -> Arc<Self> {
        let mut lead = b"\",\"table\":".to_vec();
        json(&table.name.to_string(), &mut lead);
        Arc::new(Self { table: Arc::clone(table), lead, rows: RowFormat::new(table) })
    }
}

/// Writes a run's parts. It keeps what successive lines share.
#[derive(Debug)]
pub(crate) struct Lines {
    run: Run,
    formats: HashMap<TableName, Arc<TableFormat>>,
    last_format: Option<Arc<TableFormat>>,
    trail: Trail,
    /// The tables of which consumers may hold rows from before the next schema.
    outdated: HashSet<TableName>,
}

impl Lines {
    pub(crate) fn new(run: Run) -> Self {
        Self {
            run,
            formats: HashMap::new(),
            last_format: None,
            trail: Trail::default(),
            outdated: HashSet::new(),
        }
    }

    /// Takes note of the tables that the file has. An earlier run may have been told that any of them is to be copied again.
    pub(crate) fn resume(&mut self, tables: &[Arc<Table>]) {
        self.outdated.extend(tables.iter().map(|table| table.name.clone()));
    }

    /// Gives the part's lines to `take`, some at a time.
    pub(crate) fn write(&mut self, part: &Part, mut take: impl FnMut(Vec<u8>)) -> Result<()> {
        let fresh = || Vec::with_capacity((2 * part.size_bytes()).min(PIECE_BYTES + PIECE_BYTES / 8));
        let out = &mut fresh();
        for event in part.events() {
            match event {
                Event::Change(change) => self.change(&change, out, &mut take)?,
                Event::Schema(table) => {
                    if self.outdated.remove(&table.name) {
                        bare("truncate", table, out);
                        out.push(b'\n');
                    }
                    schema(table, std::iter::empty(), out)?;
                }
                Event::Inherit(table) => inherited_schema(table, out)?,
                Event::Reshape(reshape) => reshaped_schema(reshape, out)?,
                Event::Truncate(table) => bare("truncate", table, out),
                // Consumers keep their rows until the new copy begins.
                Event::Recopy(table) => {
                    self.outdated.insert(table.name.clone());
                    continue;
                }
                Event::Drop(table) => {
                    self.formats.remove(&table.name);
                    self.outdated.remove(&table.name);
                    bare("drop", table, out);
                }
                // The format has no line for it, and a strict consumer refuses an `op` that it does not know.
                Event::Copied(_) => continue,
                other => return Err(unwritable(&other)),
            }
            out.push(b'\n');
            if out.len() >= PIECE_BYTES {
                take(std::mem::replace(out, fresh()));
            }
        }
        take(std::mem::take(out));
        Ok(())
    }

    fn change(
        &mut self,
        change: &Change<'_>,
        out: &mut Vec<u8>,
        take: &mut impl FnMut(Vec<u8>),
    ) -> Result<()> {
        let is_current = |format: &Arc<TableFormat>| Arc::ptr_eq(&format.table, change.table);
        let format = match &mut self.last_format {
            Some(format) if is_current(format) => format,
            last => {
                if !self.formats.get(&change.table.name).is_some_and(is_current) {
                    self.formats.insert(change.table.name.clone(), TableFormat::new(change.table));
                }
                last.insert(Arc::clone(&self.formats[&change.table.name]))
            }
        };
        match change.op {
            Op::Read => out.extend_from_slice(b"{\"op\":\"read"),
            Op::Insert => out.extend_from_slice(b"{\"op\":\"insert"),
            Op::Update => out.extend_from_slice(b"{\"op\":\"update"),
            Op::Delete => out.extend_from_slice(b"{\"op\":\"delete"),
            other => return Err(unwritable(&other)),
        }
        out.extend_from_slice(&format.lead);
        let mut write = |row: Row<'_>, out: &mut Vec<u8>| match row.as_bytes().len() {
            ..=PIECE_BYTES => format.rows.write(row, out),
            _ => format.rows.write_in_pieces(row, out, take),
        };
        if let Some(before) = change.before {
            out.extend_from_slice(b",\"before\":");
            write(before, out)?;
        }
        if let Some(after) = change.after {
            out.extend_from_slice(b",\"after\":");
            write(after, out)?;
        }
        if let Some(transaction) = change.transaction {
            out.extend_from_slice(self.trail.of(transaction, &self.run)?);
        }
        out.push(b'}');
        Ok(())
    }
}

/// `,"position":...,"time":...` for the last transaction. The next one mostly differs only in its offset.
#[derive(Debug, Default)]
pub struct Trail {
    transaction: Option<Transaction>,
    text: Vec<u8>,
    /// Where the offset begins in `text`, and what follows it.
    offset_at: usize,
    after_offset: String,
}

impl Trail {
    /// The text for `transaction`.
    pub fn of(&mut self, transaction: Transaction, run: &Run) -> Result<&[u8]> {
        let last = self.transaction.replace(transaction);
        if last == Some(transaction) {
            return Ok(&self.text);
        }
        if last.is_none_or(|last| last.end.file != transaction.end.file) {
            self.text = b",\"position\":".to_vec();
            json(&run.spell(transaction.end), &mut self.text);
            self.offset_at = memchr::memrchr(b':', &self.text).expect("a position has an offset") + 1;
        }
        if last.is_none_or(|last| last.unix_seconds != transaction.unix_seconds) {
            let time = jiff::Timestamp::from_second(transaction.unix_seconds as i64)
                .map_err(|_| unwritable(&transaction))?;
            self.after_offset = format!("\",\"time\":\"{time}\"");
        }
        self.text.truncate(self.offset_at);
        self.text.extend_from_slice(itoa::Buffer::new().format(transaction.end.offset).as_bytes());
        self.text.extend_from_slice(self.after_offset.as_bytes());
        Ok(&self.text)
    }
}

/// Begins a line about `table`.
fn begin(op: &str, table: &Table, out: &mut Vec<u8>) {
    out.extend(format!("{{\"op\":\"{op}\",\"table\":").bytes());
    json(&table.name.to_string(), out);
}

fn bare(op: &str, table: &Table, out: &mut Vec<u8>) {
    begin(op, table, out);
    out.push(b'}');
}

/// Appends the `schema` line of a table whose rows consumers have from elsewhere. A column with no `was` would be NULL in those.
pub fn inherited_schema(table: &Table, out: &mut Vec<u8>) -> Result<()> {
    schema(table, (0..table.columns.len()).map(|place| (table, Filling::Was(place))), out)
}

/// Appends the `schema` line for a change of shape. A provisional one keeps each value that it can, even if that may not fit.
pub fn reshaped_schema(reshape: &Reshape, out: &mut Vec<u8>) -> Result<()> {
    let converting = reshape.converting();
    schema(reshape.after(), converting.columns().map(|filling| (&**reshape.before(), filling)), out)?;
    if reshape.is_provisional() {
        out.pop();
        out.extend_from_slice(b",\"provisional\":true}");
    }
    Ok(())
}

/// Appends a `schema` line with no line end. After a change of shape, `origins` has for each column the old shape and
/// what the rows held take from it.
pub fn schema<'a>(
    table: &Table,
    mut origins: impl Iterator<Item = (&'a Table, Filling<'a>)>,
    out: &mut Vec<u8>,
) -> Result<()> {
    begin("schema", table, out);
    out.extend_from_slice(b",\"key\":");
    json(&Vec::from_iter(table.key.columns.iter().map(|&column| &table.columns[column].name)), out);
    out.extend_from_slice(b",\"columns\":[");
    for (place, column) in table.columns.iter().enumerate() {
        out.extend_from_slice(if place == 0 { b"{\"name\":" } else { b",{\"name\":" });
        json(&column.name, out);
        out.extend_from_slice(b",\"type\":");
        json(&column.sql_type, out);
        match origins.next() {
            None | Some((_, Filling::Fill(Value::Null))) => {}
            Some((before, Filling::Was(was))) => {
                out.extend_from_slice(b",\"was\":");
                json(&before.columns[was].name, out);
            }
            Some((_, Filling::Fill(value))) => {
                out.extend_from_slice(b",\"fill\":");
                spell(value, out)?;
            }
            Some((_, other)) => return Err(unwritable(&other)),
        }
        out.push(b'}');
    }
    out.extend_from_slice(b"]}");
    Ok(())
}
