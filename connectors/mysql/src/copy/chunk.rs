//! Finds where chunks end, and reads them. Each is one plain SELECT: one short snapshot, and no lock.

use mysql_async::prelude::Queryable;
use plimsoll_engine::source::{Bound, Changes, ChangesWriter, KeyRange, Packed, RowWriter};
use plimsoll_engine::{Error, ErrorKind, Op, Result, Row, Value};

use super::order::sort_keys;
use super::query::{in_key_order, rows_in, select_list};
use super::select::push_row;
use crate::server::Link;
use crate::types::{Kind, Layout};

/// How many chunks are cut by arithmetic before the keys are looked at again.
const DENSE_CUTS: usize = 64;
/// After this many rows a chunk's buffer gets its likely size, so that it is not copied again as it grows.
const SAMPLE_ROWS: usize = 256;

/// Walks the index for one chunk. If its keys are dense integers, the next chunks are cut by arithmetic.
pub(crate) async fn cut(
    link: &mut Link,
    layout: &Layout,
    range: &KeyRange,
    rows: usize,
) -> Result<Vec<Bound>> {
    let key = &layout.table.key;
    let source = rows_in(layout, range)?;
    let list = select_list(layout, key.columns.iter().copied());
    let mut keys = Packed::default();
    let sql = format!("SELECT {list} {source} {} LIMIT 1 OFFSET {rows}", in_key_order(layout));
    select(link, layout, &sql, |found| {
        keys.push_with(|out| push_row(layout, key.columns.iter().copied(), found, &mut RowWriter::new(out)))
    })
    .await?;

    let walked = keys.iter().next().and_then(|key| Row::from_bytes(key)?.get(0));
    let walked = walked.and_then(|value| value.as_i64().map(i128::from).or(value.as_u64().map(i128::from)));
    if let ([column], [], Some(walked)) = (&key.columns[..], &key.descending[..], walked)
        && let Kind::Int { unsigned, .. } = layout.fields[*column].kind
        && let (Some(first), Some(last)) = link
            .row::<(Option<i128>, Option<i128>)>(
                "finding a chunk's end",
                &format!("SELECT MIN({list}), MAX({list}) {source}"),
            )
            .await?
        && walked - first <= 2 * rows as i128
    {
        for number in (walked..=last).step_by(rows).skip(1).take(DENSE_CUTS) {
            let value = if unsigned { Value::UInt(number as u64) } else { Value::Int(number as i64) };
            keys.push_with(|out| RowWriter::new(out).push(value));
        }
    }
    bounds(link, layout, &keys).await
}

/// The first rows of `range` that fit, and the key of the next one if there is any.
pub(crate) async fn read(
    link: &mut Link,
    layout: &Layout,
    range: &KeyRange,
    rows: usize,
    size_bytes: usize,
) -> Result<(Changes, Option<Bound>)> {
    let columns = 0..layout.fields.len();
    let list = select_list(layout, columns.clone());
    let sql =
        format!("SELECT {list} {} {} LIMIT {}", rows_in(layout, range)?, in_key_order(layout), rows + 1);
    let mut chunk = ChangesWriter::default();
    let mut rest = Packed::default();
    select(link, layout, &sql, |found| {
        if chunk.count() < rows && chunk.size_bytes() < size_bytes {
            if chunk.count() == SAMPLE_ROWS {
                chunk.reserve_to(
                    (chunk.size_bytes() / SAMPLE_ROWS * 9 / 8).saturating_mul(rows).min(size_bytes),
                );
            }
            chunk.start(Op::Read);
            chunk.image(|row| push_row(layout, columns.clone(), found, row))?;
        } else if rest.is_empty() {
            let mut next = Vec::new();
            push_row(layout, columns.clone(), found, &mut RowWriter::new(&mut next))?;
            rest.push_with(|out| {
                Row::from_bytes(&next).expect("it was just written").project(&layout.table.key.columns, out)
            });
        }
        Ok(())
    })
    .await?;
    let chunk = chunk.finish();
    check_uuid_order(link, layout, range, &chunk).await?;
    Ok((chunk, bounds(link, layout, &rest).await?.pop()))
}

/// MariaDB has two orders for UUIDs, and the catalog does not say which one a table was made with.
async fn check_uuid_order(link: &mut Link, layout: &Layout, range: &KeyRange, chunk: &Changes) -> Result<()> {
    let key = &layout.table.key.columns;
    if !key.iter().any(|&column| layout.fields[column].kind == Kind::Uuid) {
        return Ok(());
    }
    let mut keys = Packed::default();
    chunk.iter().flat_map(|record| record.after).for_each(|row| keys.push_with(|out| row.project(key, out)));
    let sorted = sort_keys(Some(link), layout, &keys).await?;
    if sorted.iter().is_sorted() && sorted.iter().all(|sort| range.contains(sort)) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Source, format!("{} sorts its UUID key in an older order", layout.table.name))
        .with_remedy("rebuild it with ALTER TABLE ... FORCE on MariaDB 10.11.5 or later, and copy afresh"))
}

async fn bounds(link: &mut Link, layout: &Layout, keys: &Packed) -> Result<Vec<Bound>> {
    let sorted = sort_keys(Some(link), layout, keys).await?;
    Ok(keys
        .iter()
        .zip(sorted.iter())
        .map(|(key, sort)| Bound { sort: sort.to_vec(), key: key.to_vec() })
        .collect())
}

/// Streams a query's rows into `take`.
async fn select(
    link: &mut Link,
    layout: &Layout,
    sql: &str,
    mut take: impl FnMut(&mysql_async::Row) -> Result<()>,
) -> Result<()> {
    let doing = format!("copying {}", layout.table.name);
    let explain = link.explainer(&doing);
    let client = link.conn.client().map_err(&explain)?;
    let statement = client.prep(sql).await.map_err(&explain)?;
    let mut result = client.exec_iter(&statement, ()).await.map_err(&explain)?;
    while let Some(found) = result.next().await.map_err(&explain)? {
        take(&found)?;
    }
    drop(result);
    client.close(statement).await.map_err(explain)
}
