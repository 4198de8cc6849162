//! Writes the `schema` line that describes a table.

use plimsoll_engine::{Filling, Reshape, Result, Table, Value};

use super::{unwritable, write, write_value};

/// Appends `{"op":...,"table":...`, which begins any line about `table`.
pub fn begin_line(op: &str, table: &Table, out: &mut Vec<u8>) {
    out.extend(format!("{{\"op\":\"{op}\",\"table\":").bytes());
    write(&table.name.to_string(), out);
}

/// Appends the `schema` line of a table that has no rows yet, with no line end.
pub fn write_schema(table: &Table, out: &mut Vec<u8>) -> Result<()> {
    schema_line(table, std::iter::empty(), out)
}

/// Appends the `schema` line of a table whose rows consumers have from elsewhere. A column with no `was` would be NULL in those.
pub fn write_inherited_schema(table: &Table, out: &mut Vec<u8>) -> Result<()> {
    schema_line(table, (0..table.columns.len()).map(|index| (table, Filling::Was(index))), out)
}

/// Appends the `schema` line for a change of shape. A provisional one keeps each value that it can, even if that may not fit.
pub fn write_reshaped_schema(reshape: &Reshape, out: &mut Vec<u8>) -> Result<()> {
    let converting = reshape.converting();
    schema_line(reshape.after(), converting.columns().map(|filling| (&**reshape.before(), filling)), out)?;
    if reshape.is_provisional() {
        out.pop();
        out.extend_from_slice(b",\"provisional\":true}");
    }
    Ok(())
}

/// After a change of shape, `origins` has for each column the old shape and
/// what the rows held take from it.
fn schema_line<'a>(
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
    out.extend_from_slice(b"]}");
    Ok(())
}
