//! Reads a job's rows back from one snapshot.

use std::collections::HashMap;

use plimsoll_engine::{Holdings, Result};
use plimsoll_kit::View;
use plimsoll_kit::sink::outage;
use plimsoll_kit::sink::staging::Database;

use crate::catalog::Record;
use crate::destination::Settings;
use crate::rows::TableRows;

/// One job's tables as of its last batch. DDL on them waits until it has been read or dropped.
pub(crate) async fn open(settings: &Settings, job: u64) -> Result<View> {
    let staging = settings.connect(job, "plimsoll verify").await?;
    let catalog = &staging.database;
    let (_, batch) = catalog.head(job).await?;
    // A table that is rewritten looks empty to an earlier snapshot, so the locks come first.
    let mut begin = "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY".to_owned();
    let records = catalog.records_of(job, "TRUE").await?;
    for (location, _) in records.iter().map(Record::newest) {
        if catalog.find(location).await?.is_some() {
            begin += &format!("; LOCK {location} IN ACCESS SHARE MODE");
        }
    }
    catalog.connection.run(&begin).await?;
    // Another job's takeover changes the records too.
    if catalog.head(job).await?.1 != batch || catalog.records_of(job, "TRUE").await? != records {
        return Err(outage("the job's tables have changed while they were being locked"));
    }
    let records: HashMap<_, _> = records.into_iter().map(|own| (own.name.clone(), own)).collect();
    Ok(View::new(batch, true, async move |mut holdings: Holdings| {
        for table in Vec::from_iter(holdings.tables().cloned()) {
            let rows = TableRows::new(&table, staging.open(&table, records.get(&table.name)).await?);
            rows.read(&staging.database.connection, &mut holdings).await?;
        }
        Ok(holdings)
    }))
}
