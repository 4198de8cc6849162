//! Reads a job's documents back as rows, for a comparison with the source.

use std::sync::Arc;

use plimsoll_engine::{Holdings, Result};
use plimsoll_kit::View;
use plimsoll_kit::sink::{blocking, outage, refusal};

use crate::codec::Codec;
use crate::destination::Cluster;
use crate::names::MARK_FIELD;
use crate::owners;
use crate::record::{JobRecord, TableRecord};
use crate::scan::{Hit, Scan};

/// What the cluster holds of one job.
pub(crate) async fn view(cluster: Arc<Cluster>, job: u64) -> Result<View> {
    let record = JobRecord::load(&cluster.state, job).await?;
    Ok(View::new(record.value.batch, false, async move |holdings| {
        if !record.value.is_partial {
            let holdings = read(&cluster, job, &record.value, holdings).await?;
            if JobRecord::load(&cluster.state, job).await?.revision == record.revision {
                return Ok(holdings);
            }
        }
        Err(outage("the sink holds a part of a batch, so it cannot be compared now")
            .with_remedy("run the job until it has committed that batch, then try again"))
    }))
}

pub(crate) async fn read(
    cluster: &Cluster,
    job: u64,
    record: &JobRecord,
    mut holdings: Holdings,
) -> Result<Holdings> {
    for table in Vec::from_iter(holdings.tables().cloned()) {
        let found = record.tables.iter().find(|own| own.name == table.name);
        let Some(TableRecord { name, mark, target, .. }) = found else { continue };
        let index = &owners::find_owned(cluster, job, name, target).await?.name;
        let codec = Arc::new(Codec::new(&table, &target.place, mark)?);
        let is_own = |hit: &&Hit| {
            target.owns_unmarked(cluster.existing)
                || hit.source().is_some_and(|source| source.contains_key(MARK_FIELD))
        };
        let mut scan = Scan::start(&cluster.client, index, target, target.rows(), true).await?;
        let mut left_out = 0;
        while let Some(mut hits) = scan.next().await? {
            let codec = Arc::clone(&codec);
            (holdings, hits) = blocking(move || add(&codec, holdings, hits)).await?;
            // No correction could reach such a document, since corrections go by key.
            if let Some(Hit { id, .. }) = hits.iter().find(is_own) {
                let cause = format!(
                    "the document {id:?} in the index {index} is not stored under the id that a key of {name} gives"
                );
                return Err(refusal(cause).with_new_copy_of(name, "delete such documents, or"));
            }
            left_out += hits.len();
        }
        if left_out > 0 {
            tracing::warn!(
                "{left_out} documents in the index {} are not rows of {name}, and are left out",
                target.name
            );
        }
    }
    Ok(holdings)
}

/// Adds the documents that stand for rows, and returns the others.
fn add(codec: &Codec, mut holdings: Holdings, hits: Vec<Hit>) -> Result<(Holdings, Vec<Hit>)> {
    let mut others = Vec::new();
    for hit in hits {
        let row = codec.read(&hit.id, &hit.source().unwrap_or_default()).filter(|_| hit.routing.is_none());
        match row {
            Some(row) => holdings.add(&codec.table, row.as_row())?,
            None => others.push(hit),
        }
    }
    Ok((holdings, others))
}
