//! Lists all that would stop a job with some config, and changes nothing.

use std::collections::BTreeSet;

use axum::Json;
use axum::http::request::Parts;
use axum::response::IntoResponse;
use plimsoll_embed::Error;
use plimsoll_job::read_only;
use serde::Deserialize;
use serde_json::json;

use super::request::{QueryParams, Text, check_name};
use super::views::for_api;
use super::{ApiResult, Shared};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CheckOptions {
    job: Option<String>,
}

pub(super) async fn check(
    api: Shared,
    QueryParams(CheckOptions { job }): QueryParams<CheckOptions>,
    request: Parts,
    Text(text): Text,
) -> ApiResult {
    let name = job.as_deref().unwrap_or("NAME");
    let mut stored = None;
    if job.is_some() {
        check_name(name)?;
        stored = api.jobs.node.job(name).await;
    }
    if let Some(job) = stored.as_ref().filter(|job| job.pinned)
        && let Some(answer) = api.pass_on(job, &request, &text).await?
    {
        return Ok(answer);
    }
    let (_, config) = api.read_config(name, &text, stored.as_deref())?;
    let _turn = api.heavy.acquire().await;
    // With it, the sink does not take the job's own tables for another's.
    let job_id = match &stored {
        None => None,
        Some(job) if job.pinned => {
            let config = config.clone();
            crate::blocking(move || read_only::job_id(&config)).await?
        }
        Some(job) => plimsoll_engine::run::stored_job(&mut api.jobs.node.store(name, &job.id)).await?,
    };
    let (findings, sink) = plimsoll_job::check::servers(&config, job_id).await?;
    let names = findings.schemas.iter().map(|table| &table.name).chain(&findings.refused);
    let listed = |errors: &[Error]| Vec::from_iter(errors.iter().map(|error| for_api(&error.into(), name)));
    let table = |name: &plimsoll_embed::TableName| json!({ "database": name.database, "table": name.table });
    let found = json!({
        "ok": findings.problems.is_empty(),
        "server": findings.version,
        "sink": sink,
        "tables": Vec::from_iter(BTreeSet::from_iter(names).into_iter().map(table)),
        "kept_bytes": findings.kept_bytes,
        "problems": listed(&findings.problems),
        "warnings": listed(&findings.warnings),
    });
    Ok(Json(found).into_response())
}
