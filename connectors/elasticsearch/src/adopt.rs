//! What documents must be like for a job to take them over with no copy.

use std::sync::Arc;

use plimsoll_engine::Result;
use plimsoll_kit::ORIGIN_COLUMN;
use plimsoll_kit::sink::{blocking, finding, refusal};
use serde_json::json;

use crate::client::Client;
use crate::codec::Codec;
use crate::record::TargetIndex;
use crate::scan::{self, Hit, Scan};

/// Fails unless a change to a row would reach its document. A delete that finds none looks like one that is sent again.
pub(crate) async fn check(client: &Client, target: &TargetIndex, codec: Codec) -> Result<()> {
    let codec = Arc::new(codec);
    let table = &codec.table.name;
    let index = &target.name;
    // A shard can adopt only documents that say whose they are.
    let unowned = json!({"bool": {"must_not": scan::has(ORIGIN_COLUMN)}});
    if target.place.merge.is_some() && target.has_unmarked && scan::count(client, index, &unowned).await? > 0
    {
        let cause = format!("{table} cannot be merged into {index}, where documents have no {ORIGIN_COLUMN}");
        let remedy = "give them one, or copy afresh with a new state folder and existing = \"replace\"";
        return Err(finding(cause, remedy));
    }
    let mut scan = Scan::start(client, index, target, target.rows(), true).await?;
    while let Some(hits) = scan.next().await? {
        let codec = Arc::clone(&codec);
        let unreachable = blocking(move || Ok(hits.into_iter().find(|hit| !codec.is_found_by_key(hit))));
        if let Some(Hit { id, .. }) = unreachable.await? {
            let cause = format!(
                "{table} cannot start without a copy: the document {id:?} in the index {index} is not stored \
                 under the id that its key fields give, or has a routing"
            );
            // The job has committed no table yet, so none can be named.
            return Err(refusal(cause)
                .with_resync("run", ", which has every table copied and such documents replaced"));
        }
    }
    Ok(())
}
