//! Looks for what would stop a job, and changes no document or setting.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_engine::{Error, ErrorKind, Result, Table};
use plimsoll_kit::Report;
use reqwest::Method;
use serde_json::Value;

use crate::destination::Cluster;
use crate::index::Index;
use crate::layout::Layout;
use crate::owners::Owner;
use crate::record::{self, Entry, Record, Stage};
use crate::{mapping, names};

pub(crate) async fn run(cluster: &Cluster, job: Option<u64>, tables: &[Arc<Table>]) -> Report {
    let mut report = Report::default();
    let outcome = check_all(cluster, job, tables, &mut report).await;
    report.problems.extend(outcome.err());
    report.warnings.dedup();
    report
}

async fn check_all(
    cluster: &Cluster,
    job: Option<u64>,
    tables: &[Arc<Table>],
    report: &mut Report,
) -> Result<()> {
    let (client, doing) = (&cluster.client, "give its version");
    let about = client.ask(Method::GET, "/", &Value::Null, doing).await?;
    let number = about["version"]["number"].as_str().ok_or_else(|| client.strange(doing))?;
    let (product, least) = match about["version"]["distribution"] == "opensearch" {
        true => ("OpenSearch", [2, 8]),
        false => ("Elasticsearch", [7, 10]),
    };
    report.version = Some(format!("{product} {number}"));
    if number.split('.').map_while(|part| part.parse::<u32>().ok()).lt(least) {
        let remedy = format!("use {product} {}.{} or later", least[0], least[1]);
        report
            .problems
            .push(Error::new(ErrorKind::Sink, format!("{product} {number} is too old")).with_remedy(remedy));
    }
    let record = match job {
        Some(job) => cluster.load::<Record>(&record::id(job)).await?.map(|(record, _)| record),
        None => None,
    };
    let (entries, mut firsts) = (record.unwrap_or_default().tables, BTreeMap::new());
    for table in tables {
        let place = cluster.routes.place(&table.name);
        let owner = Owner { job: job.unwrap_or_default(), epoch: 0, table: table.name.clone(), place };
        let entry = entries.iter().find(|entry| entry.name == table.name && entry.stage != Stage::Stale);
        match check_table(cluster, table, (owner, entry), &mut firsts, &mut report.warnings).await {
            Err(error) if error.kind() == ErrorKind::Outage => return Err(error),
            outcome => report.problems.extend(outcome.err()),
        }
    }
    Ok(())
}

/// `firsts` has the first table so far that goes to each index.
async fn check_table(
    cluster: &Cluster,
    table: &Arc<Table>,
    (owner, entry): (Owner, Option<&Entry>),
    firsts: &mut BTreeMap<String, Owner>,
    warnings: &mut Vec<Error>,
) -> Result<()> {
    let (name, place) = (&table.name, &owner.place);
    let (layout, index_name) =
        (Layout::new(table, place, "")?, names::index(place, name, &cluster.options.state_index)?);
    let first = firsts.entry(index_name.clone()).or_insert_with(|| owner.clone());
    if first.table != *name {
        owner.check_shares(first, &index_name)?;
    }
    if let Some(Entry { site, .. }) = entry {
        place.check_unmoved(&site.place, name)?;
        site.index(cluster).await?.ok_or_else(|| site.lost(name))?;
    }
    let Some(index) = Index::find(&cluster.client, &index_name).await? else { return Ok(()) };
    index.check_fit(name)?;
    mapping::missing(&index, &layout, place)?;
    warnings.extend(index.risks());
    let (owners, _) = cluster.owners(&index.uuid).await?;
    match entry {
        Some(entry) if !owners.iter().any(|own| own.is(owner.job, name)) => Err(entry.site.taken(name)),
        _ => cluster.check_claim(&index, &owners, &owner, &[]).await,
    }
}
