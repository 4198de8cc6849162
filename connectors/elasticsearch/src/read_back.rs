//! Reads a job's documents back as rows, for a comparison with the source.

use std::sync::Arc;

use plimsoll_engine::{BatchId, Error, ErrorKind, Holdings, Result, Row};
use plimsoll_kit::{Existing, View};
use tokio::task::spawn_blocking;

use crate::destination::Cluster;
use crate::layout::Layout;
use crate::names::MARK_FIELD;
use crate::pipeline::interrupted;
use crate::record::{self, Entry, Record};
use crate::scan::{Hit, Scan};
use crate::state::Revision;
use crate::sweep::scope;

/// What an [`Elasticsearch`](crate::Elasticsearch) cluster holds of one job.
#[derive(Debug)]
pub struct ElasticsearchView {
    cluster: Arc<Cluster>,
    job: u64,
    found: Option<(Record, Revision)>,
}

impl ElasticsearchView {
    pub(crate) async fn open(cluster: Arc<Cluster>, job: u64) -> Result<Self> {
        let found = cluster.load(&record::id(job)).await?;
        Ok(Self { cluster, job, found })
    }
}

impl View for ElasticsearchView {
    fn batch(&self) -> Option<BatchId> {
        self.found.as_ref()?.0.batch
    }

    fn is_snapshot(&self) -> bool {
        false
    }

    async fn read_back(self, holdings: Holdings) -> Result<Holdings> {
        let Self { cluster, job, found: Some((record, revision)) } = self else { return Ok(holdings) };
        let unfinished = || {
            Error::new(ErrorKind::Outage, "the sink holds a part of a batch, so it cannot be compared now")
                .with_remedy("run the job until it has committed that batch, then try again")
        };
        if record.is_partial {
            return Err(unfinished());
        }
        let holdings = read(&cluster, job, &record, holdings).await?;
        match cluster.load::<Record>(&record::id(job)).await? {
            Some((_, now)) if now == revision => Ok(holdings),
            _ => Err(unfinished()),
        }
    }
}

pub(crate) async fn read(
    cluster: &Cluster,
    job: u64,
    record: &Record,
    mut holdings: Holdings,
) -> Result<Holdings> {
    for table in Vec::from_iter(holdings.tables().cloned()) {
        let Some(Entry { name, mark, site, .. }) =
            record.tables.iter().find(|entry| entry.name == table.name)
        else {
            continue;
        };
        cluster.routes.place(name).check_unmoved(&site.place, name)?;
        let index = site.index(cluster).await?.ok_or_else(|| site.lost(name))?;
        if !cluster.owners(&site.uuid).await?.0.iter().any(|owner| owner.is(job, name)) {
            return Err(site.taken(name));
        }
        let layout = Arc::new(Layout::new(&table, &site.place, mark)?);
        let takes_unmarked = site.has_unmarked || cluster.existing != Existing::Refuse;
        let mut scan = Scan::start(&cluster.client, &index.name, site, scope(site), true).await?;
        let mut strangers = 0;
        while let Some(hits) = scan.next().await? {
            let layout = Arc::clone(&layout);
            let adding =
                spawn_blocking(move || add(&layout, hits, &mut holdings).map(|misfits| (holdings, misfits)));
            let misfits;
            (holdings, misfits) = adding.await.map_err(interrupted)??;
            // No correction could reach such a document, since corrections go by key.
            if let Some(hit) = misfits.iter().find(|hit| {
                takes_unmarked || hit.source().is_some_and(|source| source.contains_key(MARK_FIELD))
            }) {
                let cause = format!(
                    "the document {:?} in the index {} is not stored under the id that a key of {name} gives",
                    hit.id, index.name
                );
                return Err(
                    Error::new(ErrorKind::Sink, cause).with_new_copy_of(name, "delete such documents, or")
                );
            }
            strangers += misfits.len();
        }
        if strangers > 0 {
            tracing::warn!(
                "{strangers} documents in the index {} are not rows of {name}, and are left out",
                site.name
            );
        }
    }
    Ok(holdings)
}

/// Returns the documents that stand for no row.
fn add(layout: &Layout, hits: Vec<Hit>, holdings: &mut Holdings) -> Result<Vec<Hit>> {
    let mut misfits = Vec::new();
    for hit in hits {
        let row = layout.read(&hit.id, &hit.source().unwrap_or_default()).filter(|_| hit.routing.is_none());
        match row.as_deref().and_then(Row::from_bytes) {
            Some(row) => holdings.add(&layout.table, row)?,
            None => misfits.push(hit),
        }
    }
    Ok(misfits)
}
