//! Reads a job's rows back from one snapshot, each value as the source would give it.

use std::sync::Arc;

use mysql_async::prelude::Queryable;
use plimsoll_engine::source::RowWriter;
use plimsoll_engine::{Column, DataType, Holdings, Result, Row, Table, Value};
use plimsoll_kit::View;
use plimsoll_kit::sink::{blocking, needs_resync};
use plimsoll_mysql_client::quote as sql;

use crate::schema::Family;
use crate::server::{Link, if_exists};
use crate::settings::Settings;
use crate::tables::Catalog;

const PAGE_BYTES: usize = 1 << 20;
const OPENING: &str = "opening a snapshot";

/// A snapshot of one job's tables. DDL on them waits until it has been read or dropped.
pub(crate) async fn open(settings: &Arc<Settings>, job: u64) -> Result<View> {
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
    Ok(View::new(batch, true, async move |mut holdings: Holdings| {
        for table in Vec::from_iter(holdings.tables().cloned()) {
            match select(&mut catalog, &table).await? {
                Some(sql) => holdings = read(&mut catalog.link, sql, &table, holdings).await?,
                None => holdings.give_up(&table.name, "the sink works out some of its columns by itself"),
            }
        }
        catalog.link.commit().await.map(|()| holdings)
    }))
}

/// The query for a table's rows. There is none if a re-read could not correct them: the source's expression for a
/// generated column may have changed, and an adopted table has its own.
async fn select(catalog: &mut Catalog, table: &Table) -> Result<Option<String>> {
    let copy = catalog.readable_copy(&table.name).await?;
    let location =
        if catalog.is_swapped_in(&copy).await? { copy.target.clone() } else { catalog.location(&copy) };
    let found = catalog.describe_existing(&location, &table.name).await?;
    if copy.is_reread && found.has_generated() {
        return Ok(None);
    }
    let fields = found.unaltered_fields(table, &copy.place, &catalog.dialect)?;
    let expressions = fields.iter().map(|field| match (field.kind.family, sql::name(&field.name)) {
        // The text of a FLOAT is rounded, and that of a DOUBLE is not.
        (Family::Float, name) => format!("{name} * 1e0"),
        (Family::Bit, name) => format!("CAST({name} AS UNSIGNED)"),
        (_, name) => name,
    });
    let expressions = Vec::from_iter(expressions).join(",");
    Ok(Some(format!("SELECT {expressions} FROM {}{}", sql::table(&location), copy.where_own())))
}

async fn read(link: &mut Link, sql: String, table: &Arc<Table>, mut holdings: Holdings) -> Result<Holdings> {
    let doing = &format!("reading back {}", table.name);
    let Link { conn, endpoint } = link;
    let id = conn.id();
    let mut result = endpoint.watch(id, doing, conn.query_iter(sql)).await?;
    loop {
        let next_page = async {
            let mut page = Vec::new();
            let mut size_bytes = 0;
            while size_bytes < PAGE_BYTES
                && let Some(row) = result.next().await?
            {
                let cells = (0..row.len()).filter_map(|position| cell(&row, position));
                size_bytes +=
                    row.len() * size_of::<mysql_async::Value>() + cells.map(<[u8]>::len).sum::<usize>();
                page.push(row);
            }
            Ok(page)
        };
        let page = endpoint.watch(id, doing, next_page).await?;
        if page.is_empty() {
            return Ok(holdings);
        }
        let table = Arc::clone(table);
        holdings = blocking(move || add(&page, &table, &mut holdings).map(|()| holdings)).await?;
    }
}

fn cell(row: &mysql_async::Row, position: usize) -> Option<&[u8]> {
    match row.as_ref(position)? {
        mysql_async::Value::Bytes(bytes) => Some(bytes),
        _ => None,
    }
}

fn add(page: &[mysql_async::Row], table: &Table, holdings: &mut Holdings) -> Result<()> {
    let types = Vec::from_iter(table.columns.iter().map(Column::data_type));
    let mut bytes = Vec::new();
    let mut json = String::new();
    for row in page {
        bytes.clear();
        for (position, Column { name, .. }) in table.columns.iter().enumerate() {
            let value = cell(row, position).map(|raw| parse(raw, &types[position], &mut json));
            let Some(value) = value.unwrap_or(Some(Value::Null)) else {
                let cause = format!("the sink has a value that {}.{name} could not have", table.name);
                return Err(needs_resync(&table.name, cause));
            };
            RowWriter::new(&mut bytes).push(value);
        }
        holdings.add(table, Row::from_bytes(&bytes).expect("it was just written"))?;
    }
    Ok(())
}

/// `source` is the type in the source. The sink's may be wider. `json` is room for a document.
fn parse<'a>(raw: &'a [u8], source: &DataType, json: &'a mut String) -> Option<Value<'a>> {
    let text = || str::from_utf8(raw).ok();
    Some(match (source, source.value_kind()) {
        (_, kind) if kind.is_integer() => kind.parse(with_scale(text()?, 0).as_bytes())?,
        (DataType::Float, _) => Value::Float(text()?.parse::<f64>().ok()? as f32),
        (DataType::Decimal { scale, .. }, _) => {
            let zeros = raw.windows(2).take_while(|pair| pair[0] == b'0' && pair[1].is_ascii_digit()).count();
            Value::Text(with_scale(&text()?[zeros..], *scale))
        }
        (DataType::Time(digits) | DataType::DateTime(digits) | DataType::Timestamp(digits), _) => {
            Value::Text(with_scale(text()?, *digits))
        }
        // MySQL 5.7 leaves these two unescaped.
        (DataType::Json, _) => {
            *json = text()?.replace('\n', "\\n").replace('\u{1f}', "\\u001f");
            Value::Text(json)
        }
        (_, kind) => kind.parse(raw)?,
    })
}

/// Drops the zeros that a column with more fractional digits has added.
fn with_scale(text: &str, scale: u32) -> &str {
    let Some(point) = text.find('.') else { return text };
    match text.split_at_checked(point + 1 + scale as usize) {
        Some((kept, rest)) if rest.bytes().all(|digit| digit == b'0') => kept.trim_end_matches('.'),
        _ => text,
    }
}
