//! Writes the line for an event about a whole table.

use plimsoll_engine::{Event, Filling, Result, Table, Value};

use super::{unwritable, write, write_value};

/// Appends the line for any event but a change to a row, with no line end.
pub fn write_event(event: Event<'_>, out: &mut Vec<u8>) -> Result<()> {
    match event {
        Event::Schema(table) => begin_schema(table, std::iter::empty(), out)?,
        // Consumers have the rows from elsewhere, and a column with no `was` would be NULL in those.
        Event::Inherit(table) => {
            begin_schema(table, (0..table.columns.len()).map(|index| (&**table, Filling::Was(index))), out)?
        }
        // A provisional one keeps each value that it can, even if that may not fit.
        Event::Reshape(reshape) => {
            let converting = reshape.converting();
            let origins = converting.columns().map(|filling| (&**reshape.before(), filling));
            begin_schema(reshape.after(), origins, out)?;
            if reshape.is_provisional() {
                out.extend_from_slice(b",\"provisional\":true");
            }
        }
        Event::Copied(table) => begin_line("copied", table, out),
        Event::Truncate(table) => begin_line("truncate", table, out),
        Event::Recopy(table) => begin_line("recopy", table, out),
        Event::Drop(table) => begin_line("drop", table, out),
        other => return Err(unwritable(&other)),
    }
    out.push(b'}');
    Ok(())
}

/// Appends `{"op":...,"table":...`, which begins any line about `table`.
fn begin_line(op: &str, table: &Table, out: &mut Vec<u8>) {
    out.extend(format!("{{\"op\":\"{op}\",\"table\":").bytes());
    write(&table.name.to_string(), out);
}

/// After a change of shape, `origins` has for each column the old shape and
/// what the rows held take from it.
fn begin_schema<'a>(
    table: &Table,
    mut origins: impl Iterator<Item = (&'a Table, Filling<'a>)>,
    out: &mut Vec<u8>,
) -> Result<()> {
    begin_line("schema", table, out);
    out.extend_from_slice(b",\"key\":");
    write(&Vec::from_iter(table.key.columns.iter().map(|&column| &table.columns[column].name)), out);
    out.extend_from_slice(b",\"columns\":[");
    for (index, column) in table.columns.iter().enumerate() {
        out.extend_from_slice(if index == 0 { b"{\"name\":" } else { b",{\"name\":" });
        write(&column.name, out);
        out.extend_from_slice(b",\"type\":");
        write(&column.sql_type, out);
        match origins.next() {
            None | Some((_, Filling::Fill(Value::Null))) => {}
            Some((before, Filling::Was(was))) => {
                out.extend_from_slice(b",\"was\":");
                write(&before.columns[was].name, out);
            }
            Some((_, Filling::Fill(value))) => {
                out.extend_from_slice(b",\"fill\":");
                write_value(value, out)?;
            }
            Some((_, other)) => return Err(unwritable(&other)),
        }
        out.push(b'}');
    }
    out.push(b']');
    Ok(())
}
