//! Tells a comparison what readers find under the tables' keys.
//!
//! A key that holds no row, or a second one with the same primary key, is given as a **placeholder**: a row of NULLs that has
//! the Redis key in place of its own. The source never has that, so it is found stray, and the real row missing.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use plimsoll_engine::source::RowWriter;
use plimsoll_engine::{BatchId, Error, ErrorKind, Holdings, Result, Row, Table, Value};
use plimsoll_kit::View;
use plimsoll_kit::sink::blocking;

use crate::connection::Connection;
use crate::layout::escape;
use crate::ledger;
use crate::options::Config;
use crate::registry::Registry;
use crate::search::{Found, Search};

const PLACEHOLDER: &str = "malformed key ";

fn placeholder(table: &Table, key: &[u8]) -> Vec<u8> {
    let mut text = PLACEHOLDER.as_bytes().to_vec();
    for chunk in key.utf8_chunks() {
        escape(chunk.valid().as_bytes(), b"%", &mut text);
        escape(chunk.invalid(), chunk.invalid(), &mut text);
    }
    let text = String::from_utf8_lossy(&text);
    let mut values = vec![Value::Null; table.columns.len()];
    values[table.key.columns[0]] = Value::Text(&text);
    let mut row = Vec::new();
    values.into_iter().for_each(|value| RowWriter::new(&mut row).push(value));
    row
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
                holdings.add(table, Row::from_bytes(&placeholder(table, key)).expect("it is a row"))?;
            }
        }
        Ok((holdings, page))
    })
    .await
}

/// What a server holds of one job.
#[derive(Debug)]
pub struct RedisView {
    pub(crate) connection: Connection,
    pub(crate) config: Arc<Config>,
    pub(crate) job: u64,
    pub(crate) held: Option<BatchId>,
}

impl RedisView {
    async fn check_unchanged(&self) -> Result<()> {
        if ledger::peek(&self.connection, self.job).await? == (self.held, true) {
            return Ok(());
        }
        let cause =
            format!("Redis at {} is in the middle of a batch, or was just emptied", self.connection.server);
        Err(Error::new(ErrorKind::Outage, cause)
            .with_remedy("run the job until it has caught up, and verify again"))
    }
}

impl View for RedisView {
    fn batch(&self) -> Option<BatchId> {
        self.held
    }

    fn is_snapshot(&self) -> bool {
        false
    }

    async fn read_back(self, mut holdings: Holdings) -> Result<Holdings> {
        self.check_unchanged().await?;
        let registry = Registry::read(&self.connection, self.job, self.config.existing).await?;
        let mut search = Search::new(registry.codecs(holdings.tables(), &self.config)?, Vec::new());
        while let Some(page) = search.next(&self.connection).await? {
            (holdings, _) = add_page(holdings, page).await?;
        }
        self.check_unchanged().await.map(|()| holdings)
    }
}
