//! Tells a comparison what readers find under the tables' keys.
//!
//! A key that holds no row, or a second one with the same primary key, is given as a **placeholder**: a row of NULLs that has
//! the Redis key in place of its own. The source never has that, so it is found stray, and the real row missing.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use plimsoll_engine::{BatchId, Holdings, OwnedRow, Result, Row, Table, Value};
use plimsoll_kit::View;
use plimsoll_kit::sink::{blocking, outage};

use crate::connection::Connection;
use crate::layout::escape;
use crate::ledger;
use crate::options::Config;
use crate::registry::Registry;
use crate::search::{Found, Search};
use crate::server::Server;

const PLACEHOLDER: &str = "malformed key ";

fn placeholder(table: &Table, key: &[u8]) -> OwnedRow {
    let mut text = PLACEHOLDER.as_bytes().to_vec();
    for chunk in key.utf8_chunks() {
        escape(chunk.valid().as_bytes(), b"%", &mut text);
        escape(chunk.invalid(), chunk.invalid(), &mut text);
    }
    let text = String::from_utf8_lossy(&text);
    let mut values = vec![Value::Null; table.columns.len()];
    values[table.key.columns[0]] = Value::Text(&text);
    values.into_iter().collect()
}

/// The Redis key that this row names, if it is a placeholder. Only its key tells, since a reshape may fill its other columns.
pub(crate) fn key_of_placeholder(table: &Table, row: Row<'_>) -> Option<Vec<u8>> {
    Some(percent_decode_str(row.get(table.key.columns[0])?.as_str()?.strip_prefix(PLACEHOLDER)?).collect())
}

/// Adds a page to `holdings`, and notes in it which keys hold rows.
pub(crate) async fn add_page(mut holdings: Holdings, mut page: Vec<Found>) -> Result<(Holdings, Vec<Found>)> {
    blocking(move || {
        let mut buffer = Vec::new();
        for Found { codec, key, stored, holds_row, .. } in &mut page {
            let table = &codec.table;
            if let Some(row) = codec.decode(key, stored, &mut buffer)
                && holdings.get(table, row)?.is_none_or(|held| held == row.as_bytes())
            {
                *holds_row = true;
                holdings.add(table, row)?;
            } else {
                holdings.add(table, placeholder(table, key).as_row())?;
            }
        }
        Ok((holdings, page))
    })
    .await
}

/// What a server holds of one job.
pub(crate) async fn view(config: Arc<Config>, job: u64) -> Result<View> {
    let connection = config.endpoint.connect().await?;
    Server::read(&connection).await?;
    let (held, _) = ledger::peek(&connection, job).await?;
    Ok(View::new(held, false, async move |mut holdings: Holdings| {
        check_unchanged(&connection, job, held).await?;
        let registry = Registry::read(&connection, job, config.existing).await?;
        let mut search = Search::new(registry.codecs(holdings.tables(), &config)?, Vec::new());
        while let Some(page) = search.next(&connection).await? {
            (holdings, _) = add_page(holdings, page).await?;
        }
        check_unchanged(&connection, job, held).await.map(|()| holdings)
    }))
}

async fn check_unchanged(connection: &Connection, job: u64, held: Option<BatchId>) -> Result<()> {
    if ledger::peek(connection, job).await? == (held, true) {
        return Ok(());
    }
    let cause = format!("Redis at {} is in the middle of a batch, or was just emptied", connection.server);
    Err(outage(cause).with_remedy("run the job until it has caught up, and verify again"))
}
