//! Looks for what would stop a job, and changes no document or setting.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_engine::{Error, ErrorKind, Result, Table};
use plimsoll_kit::Report;
use plimsoll_kit::sink::{CopyState, refusal};
use reqwest::Method;
use serde_json::Value;

use crate::codec::Codec;
use crate::destination::Cluster;
use crate::index::Index;
use crate::owners::{self, Claim};
use crate::record::{JobRecord, TableRecord};
use crate::{mapping, names};

pub(crate) async fn run(
    cluster: &Cluster,
    job: Option<u64>,
    tables: &[Arc<Table>],
    report: &mut Report,
) -> Result<()> {
    let reply = cluster.client.call(Method::GET, "/", &Value::Null).await?;
    let about: Value = reply.parse()?;
    let number = about["version"]["number"].as_str().ok_or_else(|| reply.unexpected())?;
    let (product, least) = match about["version"]["distribution"] == "opensearch" {
        true => ("OpenSearch", [2, 8]),
        false => ("Elasticsearch", [7, 10]),
    };
    report.version = Some(format!("{product} {number}"));
    if number.split('.').map_while(|part| part.parse::<u32>().ok()).lt(least) {
        let remedy = format!("use {product} {}.{} or later", least[0], least[1]);
        let problem = refusal(format!("{product} {number} is too old"));
        report.problems.push(problem.with_remedy(remedy));
    }
    let records = match job {
        Some(job) => JobRecord::load(&cluster.state, job).await?.value.tables,
        None => Vec::new(),
    };
    let mut firsts = BTreeMap::new();
    for table in tables {
        let place = cluster.routes.place(&table.name);
        let claim = Claim { job: job.unwrap_or_default(), epoch: 0, table: table.name.clone(), place };
        let record =
            records.iter().find(|record| record.name == table.name && record.stage != CopyState::Stale);
        match check_table(cluster, table, &claim, record, &mut firsts, &mut report.warnings).await {
            Err(error) if error.kind() == ErrorKind::Outage => return Err(error),
            outcome => report.problems.extend(outcome.err()),
        }
    }
    Ok(())
}

/// `firsts` has the first claim so far to each index.
async fn check_table(
    cluster: &Cluster,
    table: &Arc<Table>,
    claim: &Claim,
    record: Option<&TableRecord>,
    firsts: &mut BTreeMap<String, Claim>,
    warnings: &mut Vec<Error>,
) -> Result<()> {
    let codec = Codec::new(table, &claim.place, "")?;
    let name = names::index(&claim.place, &table.name, &cluster.options.state_index)?;
    claim.check_beside(
        firsts.entry(name.clone()).or_insert_with(|| claim.clone()),
        &name,
        cluster.existing,
    )?;
    let index = match record {
        Some(record) => Some(owners::find_owned(cluster, claim.job, &table.name, &record.target).await?),
        None => Index::find(&cluster.client, &name).await?,
    };
    let Some(index) = index else { return Ok(()) };
    index.check_fit(&table.name)?;
    mapping::missing(&index, &codec)?;
    warnings.extend(index.risks());
    claim.check(cluster, &index, &owners::load(cluster, &index.uuid).await?.value, &[]).await
}
