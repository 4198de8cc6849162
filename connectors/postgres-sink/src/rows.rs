//! Deletes, inserts and reads the rows of one table.

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures::{SinkExt, TryStreamExt};
use plimsoll_engine::source::RowWriter;
use plimsoll_engine::{DataType, Error, ErrorKind, Holdings, Result, Row, Table, Value};
use plimsoll_kit::rejected;
use tokio_postgres::types::{ToSql, Type};

use crate::connection::{Connection, failed};
use crate::records::{Record, TableCopy};
use crate::tables::{Layout, join};
use crate::values::{decode, encode};

/// The server takes one piece while the next is encoded.
const PIECE_BYTES: usize = 64 << 10;

/// A source table's rows in the sink. Nobody can alter their table until the transaction ends.
pub(crate) struct TableRows {
    table: Arc<Table>,
    types: Vec<DataType>,
    /// The table that they are in, and its layout.
    home: String,
    found: Layout,
    copy: TableCopy,
}

impl TableRows {
    /// Fails unless the sink still has the table as the job left it, or wider.
    pub(crate) async fn open(
        connection: &Connection,
        table: &Arc<Table>,
        record: Option<&Record>,
    ) -> Result<Self> {
        let name = &table.name;
        let Some((home, copy)) = record.map(Record::newest) else {
            return Err(Error::new(
                ErrorKind::Sink,
                format!("another job has taken over the rows of {name}"),
            )
            .with_parking_of(name, "leave this job stopped, exclude that table"));
        };
        let harmed = |why| {
            Error::new(ErrorKind::Sink, format!("{home} cannot hold the rows of {name}: {why}"))
                .with_new_copy_of(name, "to go on,")
        };
        connection.describe(home).await?.ok_or_else(|| harmed("it is gone".to_owned()))?;
        connection.run(&format!("LOCK {home} IN ACCESS SHARE MODE")).await?;
        let found = connection.describe(home).await?.unwrap_or_default();
        let copy = TableCopy { layout: Layout::of(table, copy.place.merge), ..copy.clone() };
        found.check_holds(&copy.layout).map_err(harmed)?;
        let types = table.columns.iter().map(|column| column.data_type()).collect();
        Ok(Self { table: Arc::clone(table), types, home: home.to_owned(), found, copy })
    }

    /// Deletes so many of each row, and returns how many of them were not there.
    pub(crate) async fn delete(&self, connection: &Connection, rows: &[(Row<'_>, u64)]) -> Result<u64> {
        let (Self { table, home, copy, .. }, own_rows) = (self, self.copy.own_rows());
        let columns = if table.is_keyless() {
            Vec::from_iter(0..table.columns.len())
        } else {
            table.key.columns.clone()
        };
        let text = |row: Row<'_>, column: usize| {
            let mut text = Vec::new();
            encode(row.get(column).filter(|value| *value != Value::Null)?, &self.types[column], &mut text);
            String::from_utf8(text).ok()
        };
        let mut arrays = Vec::from_iter(
            columns.iter().map(|&column| Vec::from_iter(rows.iter().map(|(row, _)| text(*row, column)))),
        );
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
                "DELETE FROM {home} t USING {from} WHERE ({held}) = ({given}) AND {own_rows} RETURNING 1"
            ),
            true => format!(
                "DELETE FROM {home} d USING (SELECT t.tableoid part, t.ctid id, g.wanted::bigint, \
                 row_number() OVER (PARTITION BY g.ordinal) FROM {home} t JOIN {from} ON ROW({held})::text = ROW({given})::text \
                 WHERE {own_rows}) m WHERE d.tableoid = m.part AND d.ctid = m.id AND m.row_number <= m.wanted RETURNING 1"
            ),
        };
        connection.check_unreferenced(home).await?;
        let sql = format!("WITH deleted AS ({sql}) SELECT count(*) FROM deleted");
        let parameters =
            Vec::from_iter(arrays.iter().map(|array| (array as &(dyn ToSql + Sync), Type::TEXT_ARRAY)));
        let deleted = connection
            .client
            .query_typed(&sql, &parameters)
            .await
            .map_err(failed(format!("deleting from {home}")))?;
        Ok(rows
            .iter()
            .map(|(_, count)| count)
            .sum::<u64>()
            .saturating_sub(deleted[0].get::<_, i64>(0) as u64))
    }

    pub(crate) async fn insert(&self, connection: &Connection, rows: &[Row<'_>]) -> Result<()> {
        let copy = async {
            let sql = format!("COPY {} ({}) FROM STDIN", self.home, self.copy.layout.names());
            let mut sink = pin!(connection.client.copy_in::<_, Bytes>(&sql).await?);
            let (mut piece, mut text) = (Vec::new(), Vec::new());
            for row in rows {
                self.push_line(*row, &mut text, &mut piece);
                if piece.len() >= PIECE_BYTES {
                    sink.feed(std::mem::replace(&mut piece, Vec::with_capacity(2 * PIECE_BYTES)).into())
                        .await?;
                }
            }
            sink.feed(piece.into()).await?;
            sink.finish().await
        };
        copy.await.map(drop).map_err(|error| {
            // The context names the line, as in `COPY orders, line 7`.
            let refusal = error
                .as_db_error()
                .filter(|refusal| ["22", "23", "54"].contains(&&refusal.code().code()[..2]));
            let line = || {
                refusal?.where_()?.split(", line ").nth(1)?.split([',', ':']).next()?.parse::<usize>().ok()
            };
            match refusal.zip(line().and_then(|line| rows.get(line.checked_sub(1)?))) {
                Some((refusal, row)) => rejected("PostgreSQL", &self.table, *row, refusal.message()),
                None => failed(format!("writing to {}", self.home))(error),
            }
        })
    }

    /// Appends a row in the text format of COPY. `text` is room for one value.
    fn push_line(&self, row: Row<'_>, text: &mut Vec<u8>, out: &mut Vec<u8>) {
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
            out.push(b'\t');
        }
        out.pop();
        out.push(b'\n');
    }

    pub(crate) async fn read(&self, connection: &Connection, holdings: &mut Holdings) -> Result<()> {
        let texts = self.copy.layout.columns.iter().map(|(name, _)| format!("{name}::text"));
        let sql = format!("SELECT {} FROM {} WHERE {}", join(texts), self.home, self.copy.own_rows());
        let (doing, mut bytes) = (format!("reading back {}", self.table.name), Vec::new());
        let mut rows = pin!(connection.client.query_raw(&sql, [""; 0]).await.map_err(failed(&doing))?);
        while let Some(row) = rows.try_next().await.map_err(failed(&doing))? {
            bytes.clear();
            let mut out = RowWriter::new(&mut bytes);
            for (column, source) in self.types.iter().enumerate() {
                match row.get(column) {
                    Some(text) => decode(text, source, &mut out),
                    None => out.push(Value::Null),
                }
            }
            holdings.add(&self.table, Row::from_bytes(&bytes).expect("it was just written"))?;
        }
        Ok(())
    }
}
