//! How the rows of one table are written into one of the sink's.

use std::sync::Arc;

use plimsoll_engine::source::RawValue;
use plimsoll_engine::{Result, Row, Table, TableName, UniqueIndex, Value};
use plimsoll_kit::ORIGIN_COLUMN;
use plimsoll_mysql_client::quote as sql;

use super::literal::push_text;
use super::{Postponed, Style, quoted};
use crate::schema::{Family, Field, SinkTable, Type};
use crate::server::Dialect;
use crate::tables::TableCopy;

#[derive(Debug)]
pub(super) struct Writer {
    pub(super) table: Arc<Table>,
    /// The table that readers know, which may not yet be the one that is written to.
    pub(super) target: TableName,
    pub(super) insert: String,
    /// It is followed by conditions, and a closing bracket.
    pub(super) delete: String,
    pub(super) packet_bytes: usize,
    /// Whether a repair is under way, so that a row in the way of a new one may be deleted.
    ///
    /// The source never has two rows that clash, so such a row is wrong, and the repair will delete or replace it. But the
    /// stream does not wait for that, and only the server can tell which values are equal.
    pub(super) is_repairing: bool,
    /// It is there during any repair, but only a table with no key puts rows in it.
    pub(super) postponed: Option<Postponed>,
    /// The literal for a merged row's origin.
    origin: Option<String>,
    columns: Vec<SinkColumn>,
    has_negative_zero: bool,
}

#[derive(Debug)]
struct SinkColumn {
    /// Quoted.
    name: String,
    kind: Type,
    style: Style,
    is_generated: bool,
    /// Whether values that are equal here are so in the source.
    compares_as_source: bool,
}

impl Writer {
    /// Writes to the table `found`, which has the rows of `copy`.
    pub(super) fn new(
        table: &Arc<Table>,
        copy: &TableCopy,
        found: &SinkTable,
        dialect: &Dialect,
        postponed: Option<Postponed>,
    ) -> Result<Self> {
        // With no key, a later correction could not tell the deleted row from an equal one that is right.
        let is_repairing = postponed.is_some() && !table.is_keyless();
        let fields = found.unaltered_fields(table, &copy.place, dialect)?;
        let columns = Vec::from_iter(table.columns.iter().zip(fields).map(|(column, field)| SinkColumn {
            name: sql::name(&field.name),
            kind: field.kind.clone(),
            style: Style::of(&Type::of(column), &field.kind),
            is_generated: found.is_generated(&field.name),
            compares_as_source: field.collation == Field::of(column, dialect).collation,
        }));
        let origin = copy.place.merge.map(|_| quoted(&copy.place.origin));
        let names = columns.iter().filter(|column| !column.is_generated).map(|column| &*column.name);
        let names = Vec::from_iter(names.chain(origin.as_ref().map(|_| ORIGIN_COLUMN))).join(",");
        let own =
            origin.as_ref().map(|origin| format!("{ORIGIN_COLUMN} = {origin} AND ")).unwrap_or_default();
        let mut delete = format!("DELETE FROM {} WHERE {own}", sql::table(&found.name));
        match table.key.columns[..] {
            [column] if !is_repairing => delete += &format!("{} IN (", columns[column].name),
            _ => delete.push('('),
        }
        Ok(Self {
            table: Arc::clone(table),
            target: copy.target.clone(),
            insert: format!("INSERT INTO {} ({names}) VALUES ", sql::table(&found.name)),
            delete,
            packet_bytes: dialect.packet_bytes,
            is_repairing,
            postponed,
            origin,
            columns,
            has_negative_zero: !dialect.is_mariadb,
        })
    }

    /// Appends the row's values in brackets, and returns how many warnings they are bound to cause.
    #[inline]
    pub(super) fn push_values(&self, row: Row<'_>, out: &mut Vec<u8>) -> usize {
        let mut warnings = 0;
        out.push(b'(');
        for (column, value) in
            self.columns.iter().zip(row.raw_values()).filter(|(column, _)| !column.is_generated)
        {
            warnings += usize::from(column.style.push(value, out));
            out.push(b',');
        }
        match &self.origin {
            Some(origin) => out.extend_from_slice(origin.as_bytes()),
            None => drop(out.pop_if(|last| *last == b',')),
        }
        out.push(b')');
        warnings
    }

    /// What stands between two results of [`push_condition`](Self::push_condition).
    pub(super) fn separator(&self) -> &'static [u8] {
        if self.table.key.columns.len() == 1 && !self.is_repairing { b"," } else { b" OR " }
    }

    /// Appends what finds the row.
    pub(super) fn push_condition(&self, row: Row<'_>, out: &mut Vec<u8>) {
        let key = &self.table.key.columns;
        let values = self.columns.iter().zip(row.raw_values()).enumerate();
        let wanted = values.filter(|(position, _)| key.is_empty() || key.contains(position));
        for (count, (_, (column, value))) in wanted.enumerate() {
            out.extend_from_slice(if count == 0 { b"" } else { b" AND " });
            match key.len() {
                0 => self.push_identical(column, value, out),
                1 if !self.is_repairing => column.push_key(value, out),
                _ => column.push_equal(value, out),
            }
            // The row may have given way to one whose key is equal only by the collation.
            if self.is_repairing && column.kind.family == Family::Text {
                out.extend_from_slice(b" AND ");
                self.push_identical(column, value, out);
            }
        }
    }

    /// Appends what finds the rows that this one would clash with in the source.
    pub(super) fn push_clashes(&self, row: Row<'_>, out: &mut Vec<u8>) {
        let key = &self.table.key;
        let values = Vec::from_iter(row.raw_values());
        let adds_to_key = |index: &&UniqueIndex| {
            !index.prefixes.is_empty() || !key.columns.iter().all(|column| index.columns.contains(column))
        };
        for (count, index) in
            [key].into_iter().chain(self.table.unique.iter().filter(adds_to_key)).enumerate()
        {
            out.extend_from_slice(if count == 0 { b"TRUE" } else { b" OR TRUE" });
            for position in &index.columns {
                let column = &self.columns[*position];
                let value = values[*position];
                out.extend_from_slice(b" AND ");
                match index.prefixes.get(position) {
                    _ if matches!(value, RawValue::Other(Value::Null)) => out.extend_from_slice(b"FALSE"),
                    _ if !column.compares_as_source => self.push_identical(column, value, out),
                    Some(length) => {
                        out.extend_from_slice(format!("LEFT({}, {length}) = LEFT(", column.name).as_bytes());
                        column.push_key(value, out);
                        out.extend_from_slice(format!(", {length})").as_bytes());
                    }
                    None => column.push_equal(value, out),
                }
            }
        }
    }

    /// In a table with no key, `=` is too loose: it would take `a` for `A`, or `0` for `-0`.
    fn push_identical(&self, column: &SinkColumn, value: RawValue<'_>, out: &mut Vec<u8>) {
        let name = &column.name;
        let mut say = |text: String| out.extend_from_slice(text.as_bytes());
        match (column.kind.family, value) {
            (_, RawValue::Other(Value::Null)) => say(format!("{name} IS NULL")),
            (Family::Text | Family::Enum | Family::Set | Family::Json, RawValue::Text(text)) => {
                say(format!("CAST(CONVERT({name} USING utf8mb4) AS BINARY) = "));
                push_text(text, out);
                // An index can serve this one.
                if column.kind.family == Family::Text && !column.kind.is_long() {
                    out.extend_from_slice(b" AND ");
                    column.push_equal(value, out);
                }
            }
            (Family::Geometry | Family::Vector, _) => {
                say(format!("CAST({name} AS BINARY) = "));
                Style::Plain.push(value, out);
            }
            (Family::Float, RawValue::Other(real)) => {
                let literal = Style::Plain.format(real).0;
                say(format!("{name} * 1e0 = {literal}"));
                if self.has_negative_zero {
                    say(format!(" AND (CONCAT({name} * 1e0) LIKE '-%') = {}", literal.starts_with('-')));
                }
            }
            _ => column.push_equal(value, out),
        }
    }
}

impl SinkColumn {
    fn push_equal(&self, value: RawValue<'_>, out: &mut Vec<u8>) {
        out.extend_from_slice(self.name.as_bytes());
        out.push(b'=');
        self.push_key(value, out);
    }

    fn push_key(&self, value: RawValue<'_>, out: &mut Vec<u8>) {
        let style = if matches!(self.style, Style::Bounded(_)) { Style::Plain } else { self.style };
        style.push(value, out);
    }
}
