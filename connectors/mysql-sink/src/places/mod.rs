//! Keeps the records of whose rows are where, and brings the tables into line with them.

mod claim;
mod fence;
mod follow;
mod holding;
mod indexes;
mod locks;
mod records;
mod reshape;
mod review;
mod settle;
mod watch;

use std::collections::HashMap;
use std::sync::Arc;

use plimsoll_engine::{Error, Result, TableName};
use sha2::{Digest, Sha256};

pub(crate) use self::claim::meeting;
pub(crate) use self::fence::Fence;
pub(crate) use self::follow::missing;
pub(crate) use self::holding::{Holding, Stage};
pub(crate) use self::watch::{Fit, altered};
use crate::rows::Postponed;
use crate::schema::{Found, Layout, describe};
use crate::server::{Dialect, Link};
use crate::settings::Settings;

/// One connection, as one job uses it.
#[derive(Debug)]
pub(crate) struct Desk {
    pub(crate) link: Link,
    pub(crate) settings: Arc<Settings>,
    pub(crate) dialect: Dialect,
    /// The tables that are being repaired.
    pub(crate) doubted: HashMap<TableName, Postponed>,
    /// The job's id, as the records have it.
    job: String,
    /// Whether the job reads this very server.
    is_source: bool,
    /// The places that no other job may claim or alter for now.
    locked: Vec<String>,
    /// Holds those locks, on a server that has no named ones.
    row_locker: Option<Link>,
    /// Tables of the state database that are dropped after the next commit.
    garbage: Vec<String>,
    /// Whether the records may call for DDL.
    is_due: bool,
}

impl Desk {
    pub(crate) async fn connect(settings: &Arc<Settings>, job: u64) -> Result<Self> {
        let mut link = settings.dialer.dial().await?;
        let dialect = Dialect::read(&mut link).await?;
        let (settings, job) = (Arc::clone(settings), format!("{job:016x}"));
        Ok(Self {
            link,
            settings,
            dialect,
            doubted: HashMap::new(),
            job,
            is_source: false,
            locked: Vec::new(),
            row_locker: None,
            garbage: Vec::new(),
            is_due: true,
        })
    }

    pub(crate) fn is_due(&self) -> bool {
        self.is_due
    }

    pub(crate) async fn describe(&mut self, name: &TableName) -> Result<Option<Found>> {
        describe(&mut self.link, name).await
    }

    /// The layouts of these holdings, each by itself. One that is changing shape has two.
    fn layouts<'a>(&self, holdings: impl IntoIterator<Item = &'a Holding>) -> Result<Vec<Layout>> {
        let shapes = holdings
            .into_iter()
            .flat_map(|holding| holding.shapes().map(|table| (table, holding.place.merge)));
        shapes.map(|(table, merge)| Layout::of(table, merge, &self.dialect)).collect()
    }
}

/// Stands for a name in an index, where no collation can take it for another.
fn digest(parts: &[&str]) -> String {
    format!("{:x}", Sha256::digest(serde_json::to_vec(parts).expect("text is plain data")))
}

fn name_digest(name: &TableName) -> String {
    digest(&[&name.database, &name.table])
}

/// Shows the way out of an error that has no remedy yet, since it is about this table.
fn about(name: &TableName) -> impl Fn(Error) -> Error {
    move |error| match error.remedy() {
        Some(_) => error,
        None => error.with_parking_of(name, "correct that in the source or the sink"),
    }
}
