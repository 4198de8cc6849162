//! Writes schemas and changes as lines of JSON.

use std::collections::HashMap;
use std::sync::Arc;

use base64::engine::general_purpose::STANDARD;
use base64::{Engine, encoded_len};
use plimsoll_engine::{
    Change, Error, ErrorKind, Event, Filling, Op, Part, Result, Row, Run, Table, TableName, Transaction,
    Value,
};
use serde::Serialize;

/// Writes one table's rows as JSON objects, spelled as in the changelog.
#[derive(Clone, Debug)]
pub struct RowFormat {
    /// What goes before each value: `{"id":`, `,"name":`.
    leads: Vec<Vec<u8>>,
}

impl RowFormat {
    /// The format for rows of `table`.
    pub fn new(table: &Table) -> Self {
        let leads = table.columns.iter().enumerate().map(|(place, column)| {
            let mut lead = vec![if place == 0 { b'{' } else { b',' }];
            json(&column.name, &mut lead);
            lead.push(b':');
            lead
        });
        Self { leads: leads.collect() }
    }

    /// Appends `row` as an object, with no line end.
    pub fn write(&self, row: Row<'_>, out: &mut Vec<u8>) -> Result<()> {
        for (lead, value) in self.leads.iter().zip(row.values()) {
            out.extend_from_slice(lead);
            spell(value, out)?;
        }
        out.push(b'}');
        Ok(())
    }
}

#[inline]
fn spell(value: Value<'_>, out: &mut Vec<u8>) -> Result<()> {
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Int(number) => json(&number, out),
        Value::UInt(number) => json(&number, out),
        Value::Float(number) if number.is_finite() => json(&number, out),
        Value::Double(number) if number.is_finite() => json(&number, out),
        Value::Text(text) => json(text, out),
        Value::Bytes(bytes) => {
            let start = out.len() + 1;
            out.resize(start + encoded_len(bytes.len(), true).expect("a value fits in memory") + 1, b'"');
            STANDARD.encode_slice(bytes, &mut out[start..]).expect("there is room");
        }
        other => return Err(unwritable(&other)),
    }
    Ok(())
}

#[inline]
pub(crate) fn json(value: &(impl Serialize + ?Sized), out: &mut Vec<u8>) {
    serde_json::to_writer(out, value).expect("plain data goes into a vector");
}

fn unwritable(what: &impl std::fmt::Debug) -> Error {
    Error::new(ErrorKind::Sink, format!("the changelog has no form for {what:?}"))
}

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
    pub(crate) run: Run,
    formats: HashMap<TableName, Arc<TableFormat>>,
    last_format: Option<Arc<TableFormat>>,
    last_transaction: Option<Transaction>,
    /// `,"position":...,"time":...` for that transaction.
    trail: Vec<u8>,
}

impl Lines {
    pub(crate) fn new(run: Run) -> Self {
        Self { run, formats: HashMap::new(), last_format: None, last_transaction: None, trail: Vec::new() }
    }

    /// Appends the part's lines to `out`, calling `drain` whenever that has grown large.
    pub(crate) fn write(
        &mut self,
        part: &Part,
        out: &mut Vec<u8>,
        mut drain: impl FnMut(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        for event in part.events() {
            match event {
                Event::Change(change) => self.change(&change, out)?,
                Event::Schema(table) => schema(table, std::iter::empty(), out)?,
                Event::Reshape(reshape) => {
                    let origins = reshape.columns().map(|filling| (&**reshape.before(), filling));
                    schema(reshape.after(), origins, out)?;
                }
                Event::Truncate(table) | Event::Recopy(table) => bare("truncate", table, out),
                Event::Drop(table) => {
                    self.formats.remove(&table.name);
                    bare("drop", table, out);
                }
                // The format has no line for it, and a strict consumer refuses an `op` that it does not know.
                Event::Copied(_) => continue,
                other => return Err(unwritable(&other)),
            }
            out.push(b'\n');
            if out.len() >= 256 << 10 {
                drain(out)?;
            }
        }
        Ok(())
    }

    fn change(&mut self, change: &Change<'_>, out: &mut Vec<u8>) -> Result<()> {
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
        out.extend_from_slice(match change.op {
            Op::Read => b"{\"op\":\"read",
            Op::Insert => b"{\"op\":\"insert",
            Op::Update => b"{\"op\":\"update",
            Op::Delete => b"{\"op\":\"delete",
            other => return Err(unwritable(&other)),
        });
        out.extend_from_slice(&format.lead);
        for (lead, image) in [(&b",\"before\":"[..], change.before), (b",\"after\":", change.after)] {
            if let Some(image) = image {
                out.extend_from_slice(lead);
                format.rows.write(image, out)?;
            }
        }
        if change.transaction != self.last_transaction {
            self.last_transaction = change.transaction;
            self.trail.clear();
            if let Some(transaction) = change.transaction {
                let time = jiff::Timestamp::from_second(transaction.unix_seconds as i64)
                    .map_err(|_| unwritable(&transaction))?;
                self.trail.extend_from_slice(b",\"position\":");
                json(&self.run.spell(transaction.end), &mut self.trail);
                self.trail.extend_from_slice(b",\"time\":");
                json(&format_args!("{time}"), &mut self.trail);
            }
        }
        out.extend_from_slice(&self.trail);
        out.push(b'}');
        Ok(())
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

/// After a change of shape, `origins` has for each column the old shape and what the rows held take from it.
fn schema<'a>(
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
