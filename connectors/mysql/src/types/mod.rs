//! What each column of a table is, and how its raw values become cells.

mod charset;
mod kind;
mod labels;
mod registry;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) use charset::Charset;
pub(crate) use kind::Kind;
pub(crate) use labels::Labels;
use plimsoll_engine::source::RowWriter;
use plimsoll_engine::{Error, ErrorKind, Table};
pub(crate) use registry::Registry;
use serde::{Deserialize, Serialize};

use crate::copy::Collation;
use crate::format::address;
use crate::reader::DecodeError;

/// A table's schema, ready for decoding.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub(crate) table: Arc<Table>,
    pub(crate) fields: Vec<Field>,
    #[serde(skip)]
    pub(crate) has_foreign_keys: bool,
    /// As in the table's notes.
    #[serde(default)]
    pub(crate) row_end: Option<usize>,
    /// Set once a row has had a label that was not known. The next run then looks the labels up again.
    missed_label: AtomicBool,
    /// Whether they were looked up for that reason, and none was found.
    searched_in_vain: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Field {
    pub(crate) kind: Kind,
    /// For text.
    pub(crate) charset: Option<Arc<Charset>>,
    /// For text in the key.
    #[serde(skip)]
    pub(crate) collation: Option<Arc<Collation>>,
    pub(crate) in_key: bool,
    /// How many characters or bytes of it the key holds, if not all.
    pub(crate) prefix: Option<usize>,
    /// MariaDB can store a negative zero, and logs it so, but a SELECT gives it no sign.
    pub(crate) unsigned_zero: bool,
    /// MySQL 5.7 prints a whole double in a JSON document as an integer.
    pub(crate) bare_doubles: bool,
    /// Whether nobody gets its values. They are then not read, and its cells are NULL.
    #[serde(default)]
    pub(crate) is_excluded: bool,
}

impl Layout {
    /// Says which column could not be read, and why.
    pub(crate) fn explain(&self, column: usize, flaw: &DecodeError) -> Error {
        let name = self.table.columns.get(column).map_or("(hidden)", |column| &column.name);
        let table = &self.table.name;
        let error = |kind, what| Error::new(kind, format!("the column {name} of {table} holds {what}"));
        match flaw {
            DecodeError::Malformed => error(ErrorKind::Source, "a value that cannot be decoded")
                .with_new_copy_of(table, "to go on,"),
            DecodeError::NotText => error(ErrorKind::Source, "bytes that are not text in its character set")
                .with_new_copy_of(table, "correct the value, then"),
            DecodeError::AmbiguousKey => {
                error(ErrorKind::Source, "a key value whose text is also that of another value")
                    .with_new_copy_of(table, "correct the value, then")
            }
            DecodeError::UnknownLabel => {
                self.missed_label.store(true, Ordering::Relaxed);
                let kind = if self.searched_in_vain { ErrorKind::Source } else { ErrorKind::Outage };
                error(kind, "a label that the catalog shows with a `?`, and that no row was found to have")
                    .with_remedy("insert a row with each such label, then start the job again")
            }
        }
    }
}

impl Field {
    /// A field outside the key, with nothing yet that only the server knows.
    pub(crate) fn new(kind: Kind) -> Self {
        Self {
            kind,
            charset: None,
            collation: None,
            in_key: false,
            prefix: None,
            unsigned_zero: false,
            bare_doubles: false,
            is_excluded: false,
        }
    }

    /// A FLOAT or DOUBLE as a SELECT gives it.
    #[inline]
    pub(crate) fn real<T: Default + PartialEq>(&self, number: T) -> T {
        if self.unsigned_zero && number == T::default() { T::default() } else { number }
    }

    /// Appends a value that the server stores as a string, whether a SELECT or the binlog gave it.
    #[inline]
    pub(crate) fn push_string(&self, raw: &[u8], row: &mut RowWriter<'_>) -> Result<(), DecodeError> {
        match (&self.kind, &self.charset) {
            (kind, Some(charset)) => row.text_with(|out| {
                let start = out.len();
                charset.decode(raw, self.in_key, out)?;
                if matches!(kind, Kind::Char(_)) {
                    let padding = out[start..].iter().rev().take_while(|&&byte| byte == b' ').count();
                    out.truncate(out.len() - padding);
                }
                Ok(())
            })?,
            // The binlog leaves out trailing zero bytes.
            (Kind::Binary(length), _) => row.bytes_with(|out| {
                out.extend_from_slice(raw);
                out.resize(out.len() + length.checked_sub(raw.len()).ok_or(DecodeError::Malformed)?, 0);
                Ok(())
            })?,
            (Kind::Uuid, _) => {
                row.text_with(|out| padded(raw).map(|bytes| address::write_uuid(bytes, out)))?
            }
            (Kind::Inet4, _) => {
                row.text_with(|out| padded(raw).map(|bytes| address::write_inet4(bytes, out)))?
            }
            (Kind::Inet6, _) => {
                row.text_with(|out| padded(raw).map(|bytes| address::write_inet6(bytes, out)))?
            }
            _ => row.bytes_with(|out| out.extend_from_slice(raw)),
        }
        Ok(())
    }
}

fn padded<const N: usize>(raw: &[u8]) -> Result<[u8; N], DecodeError> {
    let mut bytes = [0; N];
    bytes.get_mut(..raw.len()).ok_or(DecodeError::Malformed)?.copy_from_slice(raw);
    Ok(bytes)
}

#[cfg(any(test, feature = "fuzz"))]
impl Layout {
    /// The layout of a table with columns of these types. Text has a form of Unicode after its type and a `/`.
    pub(crate) fn of(sql_types: &[&str]) -> Self {
        use plimsoll_engine::{Column, TableName, UniqueIndex};

        let columns = sql_types.iter().map(|&sql_type| Column::new("c", sql_type, true)).collect();
        let table = Table::new(TableName::new("d", "t"), columns, UniqueIndex::new("PRIMARY", vec![0]));
        let field = |sql_type: &&str| {
            let (sql_type, charset) = sql_type.split_once('/').unwrap_or((sql_type, ""));
            let kind = Kind::parse(sql_type).expect("the type is supported");
            Field { charset: Charset::unicode(charset).map(Arc::new), ..Field::new(kind) }
        };
        let fields = sql_types.iter().map(field).collect();
        Self {
            table: Arc::new(table),
            fields,
            has_foreign_keys: false,
            row_end: None,
            missed_label: AtomicBool::new(false),
            searched_in_vain: false,
        }
    }
}
