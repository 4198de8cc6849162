//! What documents must be like for a job to take them over with no copy.

use std::sync::Arc;

use plimsoll_engine::{Error, ErrorKind, Result};
use plimsoll_kit::ORIGIN_COLUMN;
use serde_json::json;
use tokio::task::spawn_blocking;

use crate::client::Client;
use crate::layout::Layout;
use crate::pipeline::interrupted;
use crate::record::Site;
use crate::scan::{self, Hit, Scan};
use crate::sweep::scope;

/// Fails unless a change to a row would reach its document. A delete that finds none looks like one that is sent again.
pub(crate) async fn check(client: &Client, index: &str, site: &Site, layout: Layout) -> Result<()> {
    let layout = Arc::new(layout);
    let table = &layout.table.name;
    // A shard can inherit only documents that say whose they are.
    let nobodys = json!({"bool": {"must_not": {"exists": {"field": ORIGIN_COLUMN}}}});
    if site.place.merge.is_some() && site.has_unmarked && scan::count(client, index, &nobodys).await? > 0 {
        let cause = format!("{table} cannot be merged into {index}, where documents have no {ORIGIN_COLUMN}");
        return Err(Error::new(ErrorKind::Sink, cause).with_remedy(
            "give them one, or copy afresh with a new state folder and existing = \"replace\"",
        ));
    }
    let mut scan = Scan::start(client, index, site, scope(site), true).await?;
    while let Some(hits) = scan.next().await? {
        let layout = Arc::clone(&layout);
        let is_misfit = move |hit: &Hit| {
            hit.routing.is_some() || !layout.is_id_of(&hit.id, &hit.source().unwrap_or_default())
        };
        let misfit = spawn_blocking(move || hits.into_iter().find(is_misfit));
        if let Some(Hit { id, .. }) = misfit.await.map_err(interrupted)? {
            let cause = format!(
                "{table} cannot start without a copy: the document {id:?} in the index {index} is not stored \
                 under the id that its key fields give, or has a routing"
            );
            // The job has committed no table yet, so none can be named.
            let remedy =
                "run `plimsoll resync CONFIG`, which has every table copied and such documents replaced";
            return Err(Error::new(ErrorKind::Sink, cause).with_remedy(remedy));
        }
    }
    Ok(())
}
