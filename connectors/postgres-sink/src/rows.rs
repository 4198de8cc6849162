//! Deletes, inserts and reads the rows of one table.

use std::pin::pin;
use std::sync::Arc;

use bytes::{BufMut, Bytes, BytesMut};
use futures::{SinkExt, TryStreamExt};
use plimsoll_engine::source::RowWriter;
use plimsoll_engine::{DataType, Holdings, Result, Row, Table, Value};
use plimsoll_kit::rejected;
use plimsoll_kit::sink::staging::Opened;
use plimsoll_kit::sink::{NetTable, lacks_rows};
use tokio_postgres::types::{ToSql, Type};

use crate::catalog::{Catalog, TableCopy, condition};
use crate::connection::{Connection, failed};
use crate::layout::{Layout, join};
use crate::values::{decode, encode, to_text};

/// The server takes one piece while the next is encoded.
const PIECE_BYTES: usize = 64 << 10;

/// A source table's rows in the sink. Nobody can alter their table until the transaction ends.
pub(crate) struct TableRows {
    table: Arc<Table>,
    types: Vec<DataType>,
    /// The table that they are in, and its layout.
    location: String,
    found: Layout,
    copy: TableCopy,
}

impl TableRows {
    pub(crate) fn new(table: &Arc<Table>, Opened { location, found, copy }: Opened<Layout>) -> Self {
        let types = table.columns.iter().map(|column| column.data_type()).collect();
        Self { table: Arc::clone(table), types, location, found, copy }
    }

    /// During a repair a row may be missing, and a key that is to be inserted may be there.
    pub(crate) async fn delete(&self, catalog: &Catalog, changes: &NetTable) -> Result<()> {
        let Self { table, location, copy, .. } = self;
        let in_the_way = changes.inserted().take_while(|_| changes.is_repairing() && !table.is_keyless());
        let rows = Vec::from_iter(changes.deleted().chain(in_the_way.map(|row| (row, 1))));
        if rows.is_empty() {
            return Ok(());
        }
        let own_rows = condition(copy.own_rows());
        let columns = match table.is_keyless() {
            true => Vec::from_iter(0..table.columns.len()),
            false => table.key.columns.clone(),
        };
        let texts = |&column: &usize| {
            Vec::from_iter(rows.iter().map(|(row, _)| to_text(row.get(column)?, &self.types[column])))
        };
        let mut arrays = Vec::from_iter(columns.iter().map(texts));
        arrays.push(rows.iter().map(|(_, count)| Some(count.to_string())).collect());

        // A column that has become text for another shard may have one value in several forms.
        let typed = Vec::from_iter(columns.iter().map(|&column| {
            let (name, own) = &copy.layout.columns[column];
            (name, self.found.type_of(name).filter(|found| *found != "text").unwrap_or(own))
        }));
        let held = join(typed.iter().map(|(name, kind)| format!("t.{name}::{kind}")));
        let given = join(typed.iter().zip(0..).map(|((_, kind), at)| format!("g.c{at}::{kind}")));
        let from = format!(
            "unnest({}) WITH ORDINALITY g ({}, wanted, ordinal)",
            join((1..=arrays.len()).map(|number| format!("${number}"))),
            join((0..columns.len()).map(|at| format!("c{at}"))),
        );
        // Rows are compared as text, in which NULLs are equal, and JSON can be.
        let sql = match table.is_keyless() {
            false => format!(
                "DELETE FROM {location} t USING {from} WHERE ({held}) = ({given}) AND {own_rows} RETURNING 1"
            ),
            true => format!(
                "DELETE FROM {location} d USING (SELECT t.tableoid part, t.ctid id, g.wanted::bigint, \
                 row_number() OVER (PARTITION BY g.ordinal) FROM {location} t JOIN {from} ON ROW({held})::text = ROW({given})::text \
                 WHERE {own_rows}) m WHERE d.tableoid = m.part AND d.ctid = m.id AND m.row_number <= m.wanted RETURNING 1"
            ),
        };
        catalog.check_unreferenced(location).await?;
        let sql = format!("WITH deleted AS ({sql}) SELECT count(*) FROM deleted");
        let parameters =
            Vec::from_iter(arrays.iter().map(|array| (array as &(dyn ToSql + Sync), Type::TEXT_ARRAY)));
        let deleted = catalog.connection.client.query_typed(&sql, &parameters).await;
        let deleted: i64 = deleted.map_err(failed(format!("deleting from {location}")))?[0].get(0);
        let is_whole =
            changes.is_repairing() || rows.iter().map(|(_, count)| count).sum::<u64>() <= deleted as u64;
        let cause = || format!("the sink lacks a row of {} that the job has given it", table.name);
        is_whole.then_some(()).ok_or_else(|| lacks_rows(&table.name, cause()))
    }

    pub(crate) async fn insert(&self, connection: &Connection, changes: &NetTable) -> Result<()> {
        if changes.inserted().next().is_none() {
            return Ok(());
        }
        let copy = async {
            let sql = format!("COPY {} ({}) FROM STDIN", self.location, self.copy.layout.names());
            let mut sink = pin!(connection.client.copy_in::<_, Bytes>(&sql).await?);
            let mut piece = BytesMut::new();
            let mut text = Vec::new();
            for row in changes.inserted() {
                self.push_line(row, &mut text, &mut piece);
                if piece.len() >= PIECE_BYTES {
                    sink.feed(piece.split().freeze()).await?;
                }
            }
            sink.feed(piece.freeze()).await?;
            sink.finish().await
        };
        copy.await.map(drop).map_err(|error| {
            // The context names the line, as in `COPY orders, line 7`.
            let rejection = error.as_db_error().and_then(|refused| {
                let is_about_data = ["22", "23", "54"].contains(&&refused.code().code()[..2]);
                let context = refused.where_().filter(|_| is_about_data)?;
                let line: usize = context.split(", line ").nth(1)?.split([',', ':']).next()?.parse().ok()?;
                let row = changes.inserted().nth(line.checked_sub(1)?)?;
                Some(rejected("PostgreSQL", &self.table, row, refused.message()))
            });
            rejection.unwrap_or_else(|| failed(format!("writing to {}", self.location))(error))
        })
    }

    /// Appends a row in the text format of COPY. `text` is room for one value.
    fn push_line(&self, row: Row<'_>, text: &mut Vec<u8>, out: &mut BytesMut) {
        let origin = self.copy.place.merge.map(|_| (Value::Text(&self.copy.place.origin), &DataType::Other));
        for (value, source) in row.values().zip(&self.types).chain(origin) {
            if value == Value::Null {
                out.extend_from_slice(b"\\N\t");
                continue;
            }
            text.clear();
            encode(value, source, text);
            let mut rest = &**text;
            while let Some(at) = rest.iter().position(|byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r')) {
                out.extend_from_slice(&rest[..at]);
                out.extend(rest[at].escape_ascii());
                rest = &rest[at + 1..];
            }
            out.extend_from_slice(rest);
            out.put_u8(b'\t');
        }
        *out.last_mut().expect("a row has a value") = b'\n';
    }

    pub(crate) async fn read(&self, connection: &Connection, holdings: &mut Holdings) -> Result<()> {
        let texts = self.copy.layout.columns.iter().map(|(name, _)| format!("{name}::text"));
        let own_rows = condition(self.copy.own_rows());
        let sql = format!("SELECT {} FROM {} WHERE {own_rows}", join(texts), self.location);
        let doing = format!("reading back {}", self.table.name);
        let mut rows = pin!(connection.client.query_raw(&sql, [""; 0]).await.map_err(failed(&doing))?);
        while let Some(row) = rows.try_next().await.map_err(failed(&doing))? {
            let mut bytes = Vec::new();
            for (column, source) in self.types.iter().enumerate() {
                decode(row.get(column), source, &mut RowWriter::new(&mut bytes));
            }
            holdings.add(&self.table, Row::from_bytes(&bytes).expect("it was just written"))?;
        }
        Ok(())
    }
}
