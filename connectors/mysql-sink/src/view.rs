//! Reads a job's rows back from one snapshot, each value as the source would give it.

use std::sync::Arc;

use mysql_async::prelude::Queryable;
use plimsoll_engine::source::{Packed, RowWriter};
use plimsoll_engine::{BatchId, Holdings, Result, Table, Value};
use plimsoll_kit::View;
use plimsoll_kit::sink::blocking;
use plimsoll_mysql_client::quote as sql;

use crate::rows::row;
use crate::schema::{Family, Type};
use crate::server::{Link, if_exists, needs_resync, with_some_remedy};
use crate::settings::Settings;
use crate::tables::Catalog;

const PAGE_BYTES: usize = 1 << 20;
const OPENING: &str = "opening a snapshot";

/// A snapshot of one job's tables. DDL on them waits until it has been read or dropped.
#[derive(Debug)]
pub struct MySqlView {
    catalog: Catalog,
    batch: Option<BatchId>,
}

impl MySqlView {
    pub(crate) async fn open(settings: &Arc<Settings>, job: u64) -> Result<Self> {
        let mut catalog = Catalog::connect(settings, job).await?;
        let sql = "COMMIT; SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; \
            START TRANSACTION WITH CONSISTENT SNAPSHOT";
        catalog.link.run(OPENING, sql).await?;
        let batch = catalog.job_record(false).await?.batch;
        // A snapshot does not cover DDL, but a table that it has touched cannot have any.
        for copy in catalog.copies().await?.iter().filter(|copy| copy.is_current()) {
            let sql = format!("SELECT 1 FROM {} LIMIT 0", sql::table(&catalog.location(copy)));
            if_exists(catalog.link.run(OPENING, sql).await)?;
        }
        Ok(Self { catalog, batch })
    }

    /// The query for a table's rows. There is none if a re-read could not correct them: the source's expression for a
    /// generated column may have changed, and an adopted table has its own.
    async fn select(&mut self, table: &Table) -> Result<Option<String>> {
        let copy = self.catalog.readable_copy(&table.name).await?;
        let location = match self.catalog.is_swapped_in(&copy).await? {
            true => copy.target.clone(),
            false => self.catalog.location(&copy),
        };
        let found = self.catalog.describe_existing(&location, &table.name).await?;
        if copy.is_reread && found.has_generated() {
            return Ok(None);
        }
        let fields = found.unaltered_fields(table, &copy.place, &self.catalog.dialect)?;
        let expressions = fields.iter().map(|field| match (field.kind.family, sql::name(&field.name)) {
            // The text of a FLOAT is rounded, and that of a DOUBLE is not.
            (Family::Float, name) => format!("{name} * 1e0"),
            (Family::Bit, name) => format!("CAST({name} AS UNSIGNED)"),
            (_, name) => name,
        });
        let expressions = Vec::from_iter(expressions).join(",");
        Ok(Some(format!("SELECT {expressions} FROM {}{}", sql::table(&location), copy.where_own())))
    }

    async fn read(&mut self, table: &Arc<Table>, mut holdings: Holdings) -> Result<Holdings> {
        let Some(sql) = self.select(table).await? else {
            holdings.give_up(&table.name, "the sink works out some of its columns by itself");
            return Ok(holdings);
        };
        let doing = &format!("reading back {}", table.name);
        let kinds = Arc::new(Vec::from_iter(table.columns.iter().map(Type::of)));
        let Link { conn, endpoint } = &mut self.catalog.link;
        let id = conn.id();
        let mut result = endpoint.watch(id, doing, conn.query_iter(sql)).await?;
        loop {
            let next_page = async {
                let mut page = Vec::new();
                let mut size_bytes = 0;
                while size_bytes < PAGE_BYTES
                    && let Some(row) = result.next().await?
                {
                    size_bytes += (0..row.len())
                        .map(|position| {
                            size_of::<mysql_async::Value>() + cell(&row, position).map_or(0, <[u8]>::len)
                        })
                        .sum::<usize>();
                    page.push(row);
                }
                Ok(page)
            };
            let page = endpoint.watch(id, doing, next_page).await?;
            if page.is_empty() {
                return Ok(holdings);
            }
            let (table, kinds) = (Arc::clone(table), Arc::clone(&kinds));
            holdings = blocking(move || add(&page, &table, &kinds, &mut holdings).map(|()| holdings)).await?;
        }
    }
}

impl View for MySqlView {
    fn batch(&self) -> Option<BatchId> {
        self.batch
    }

    fn is_snapshot(&self) -> bool {
        true
    }

    async fn read_back(mut self, mut holdings: Holdings) -> Result<Holdings> {
        for table in Vec::from_iter(holdings.tables().cloned()) {
            holdings = self.read(&table, holdings).await.map_err(with_some_remedy)?;
        }
        self.catalog.link.commit().await.map(|()| holdings)
    }
}

fn cell(row: &mysql_async::Row, position: usize) -> Option<&[u8]> {
    match row.as_ref(position)? {
        mysql_async::Value::Bytes(bytes) => Some(bytes),
        _ => None,
    }
}

fn add(page: &[mysql_async::Row], table: &Table, kinds: &[Type], holdings: &mut Holdings) -> Result<()> {
    let mut rows = Packed::default();
    for row in page {
        let odd = rows.push_with(|out| {
            let mut out = RowWriter::new(out);
            (0..kinds.len()).find(|&position| push(cell(row, position), &kinds[position], &mut out).is_none())
        });
        if let Some(position) = odd {
            let cause = format!(
                "the sink has a value that {}.{} could not have",
                table.name, table.columns[position].name
            );
            return Err(needs_resync(&table.name, cause));
        }
    }
    rows.iter().try_for_each(|bytes| holdings.add(table, row(bytes)))
}

/// `kind` is the source's type. The sink's may be wider.
fn push(raw: Option<&[u8]>, kind: &Type, out: &mut RowWriter<'_>) -> Option<()> {
    let Some(raw) = raw else {
        out.push(Value::Null);
        return Some(());
    };
    let text = || str::from_utf8(raw).ok();
    let json;
    out.push(match kind.family {
        Family::Bytes | Family::Geometry | Family::Vector => Value::Bytes(raw),
        Family::Integer | Family::Year | Family::Bit => {
            // A shard that is being read again may have numbers of its old sign.
            let digits = with_scale(text()?, 0);
            let signed = digits.parse().ok().map(Value::Int);
            let unsigned = digits.parse().ok().map(Value::UInt);
            if kind.family == Family::Integer && !kind.is_unsigned {
                signed.or(unsigned)?
            } else {
                unsigned.or(signed)?
            }
        }
        Family::Float if kind.name == "float" => Value::Float(text()?.parse::<f64>().ok()? as f32),
        Family::Float => Value::Double(text()?.parse().ok()?),
        Family::Decimal => {
            let zeros = raw.windows(2).take_while(|pair| pair[0] == b'0' && pair[1].is_ascii_digit()).count();
            Value::Text(with_scale(&text()?[zeros..], kind.size(1)))
        }
        Family::Time | Family::DateTime => Value::Text(with_scale(text()?, kind.size(0))),
        // MySQL 5.7 leaves these two unescaped.
        Family::Json => {
            json = text()?.replace('\n', "\\n").replace('\u{1f}', "\\u001f");
            Value::Text(&json)
        }
        _ => Value::Text(text()?),
    });
    Some(())
}

/// Drops the zeros that a column with more fractional digits has added.
fn with_scale(text: &str, scale: u32) -> &str {
    let Some(point) = text.find('.') else { return text };
    match text.split_at_checked(point + 1 + scale as usize) {
        Some((kept, rest)) if rest.bytes().all(|digit| digit == b'0') => kept.trim_end_matches('.'),
        _ => text,
    }
}
