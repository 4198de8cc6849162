//! Shows jobs: each one's record, with the status from its node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::Json;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use futures::future::join_all;
use plimsoll_cluster::Job;
use plimsoll_embed::Trace;
use plimsoll_job::config::{Config, secrets};
use plimsoll_job::remedy;
use plimsoll_job::report::{ErrorReport, State};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::peers::ByName;
use super::request::{Name, QueryParams};
use super::{Api, ApiError, ApiResult, Shared};
use crate::hosted::JobStatus;

impl Api {
    pub(super) async fn job(&self, name: &str) -> Result<Arc<Job>, ApiError> {
        self.wait_for_cluster_state().await?;
        self.jobs.node.job(name).await.ok_or_else(|| ApiError::no_job(name))
    }

    /// A node that has never seen its cluster must not say that it has no jobs.
    pub(super) async fn wait_for_cluster_state(&self) -> Result<(), ApiError> {
        Ok(self.jobs.node.wait_until_loaded().await?)
    }

    /// The status of this one job, if its node answers.
    pub(super) async fn status_of(&self, name: &str, job: &Job) -> Option<ByName> {
        self.status(job.node.as_ref()?, Some(name)).await
    }

    /// `answer` is what the job's node gave, if anything.
    fn summary(&self, name: &str, job: &Job, answer: Option<&ByName>) -> Value {
        let status = answer.and_then(|answer| answer.get(name)).filter(|status| status.id == job.id);
        let current = status.filter(|status| status.revision >= job.revision);
        let none = JobStatus::default();
        let JobStatus {
            position,
            lag_seconds,
            copied_rows,
            table_count,
            live_table_count,
            suspended_table_count,
            left_out_table_count,
            ..
        } = status.unwrap_or(&none);
        let state = match current.map(|status| status.state) {
            Some(State::Copying) => "copying",
            Some(State::Following) if *table_count > 0 && suspended_table_count == table_count => "suspended",
            Some(State::Following) => "following",
            Some(State::Retrying) => "retrying",
            Some(State::Stopped) => "paused",
            Some(State::Failed) => "failed",
            Some(_) => "starting",
            None if answer.is_none() && job.node.is_some() => "unreachable",
            None if job.paused && job.node.is_none() => "paused",
            None => "pending",
        };
        let error =
            current.and_then(|status| status.error.clone()).or(job.failure.as_ref().map(ErrorReport::from));
        let node = job.node.as_ref().map(|id| {
            self.jobs.node.cluster().borrow().members.get(id).map_or(id, |member| &member.name).clone()
        });
        json!({
            "name": name,
            "state": state,
            "node": node,
            "pinned": job.pinned,
            "source": job.source,
            "sink": job.sink,
            "position": position,
            "lag_seconds": lag_seconds,
            "copied_rows": copied_rows,
            "table_count": table_count,
            "live_table_count": live_table_count,
            "suspended_table_count": suspended_table_count,
            "left_out_table_count": left_out_table_count,
            "error": error.map(|error| for_api(&error, name)),
        })
    }

    pub(super) async fn detail(&self, status: StatusCode, name: &str, job: &Job) -> ApiResult {
        let answer = self.status_of(name, job).await;
        let mut shown = self.summary(name, job, answer.as_ref());
        let own = answer.and_then(|mut answer| answer.remove(name)).filter(|own| own.id == job.id);
        shown["config"] = secrets::mask(&job.config).into();
        let JobStatus { tables, left_out, waiting, .. } = own.unwrap_or_default();
        let left_out =
            left_out.iter().map(|own| own.format_commands(|command| remedy::for_api(command, name)));
        let requests = job.requests.iter().map(|own| json!({ "kind": own.kind, "tables": own.tables }));
        shown["tables"] = json!(tables);
        shown["left_out"] = json!(Vec::from_iter(left_out));
        shown["requests"] = requests.collect();
        shown["waiting"] = json!(waiting);
        Ok((status, [(header::ETAG, tag(job))], Json(shown)).into_response())
    }
}

/// Names the job's config. It is made of the masked one, so that no password can be tried against it.
pub(super) fn tag(job: &Job) -> String {
    format!("\"{}-{:.16x}\"", job.id, Sha256::digest(secrets::mask(&job.config)))
}

/// The error, with calls of the API in place of the commands in its remedy.
pub(super) fn for_api(error: &ErrorReport, job: &str) -> ErrorReport {
    error.format_commands(|command| remedy::for_api(command, job))
}

pub(super) async fn list(api: Shared) -> ApiResult {
    api.wait_for_cluster_state().await?;
    let jobs = api.jobs.node.cluster().borrow().jobs.clone();
    let nodes = BTreeSet::from_iter(jobs.values().filter_map(|job| job.node.as_ref()));
    let answers = join_all(nodes.iter().map(|node| api.status(node, None))).await;
    let answers = BTreeMap::from_iter(nodes.into_iter().zip(answers));
    let summary = |(name, job): (&String, &Arc<Job>)| {
        api.summary(name, job, job.node.as_ref().and_then(|node| answers[node].as_ref()))
    };
    Ok(Json(json!({ "jobs": Vec::from_iter(jobs.iter().map(summary)) })).into_response())
}

pub(super) async fn one(api: Shared, Name(name): Name) -> ApiResult {
    api.detail(StatusCode::OK, &name, &*api.job(&name).await?).await
}

pub(super) async fn history(api: Shared, Name(name): Name, request: Parts) -> ApiResult {
    let job = api.job(&name).await?;
    if let Some(answer) = api.pass_on(&job, &request, "").await? {
        return Ok(answer);
    }
    let history = api
        .jobs
        .hosted_jobs()
        .get(&name)
        .filter(|hosted| hosted.job.id == job.id)
        .map(|hosted| hosted.history.clone());
    Ok(Json(history.unwrap_or_default()).into_response())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TraceOptions {
    #[serde(default)]
    redact: bool,
}

pub(super) async fn trace(
    api: Shared,
    Name(name): Name,
    QueryParams(options): QueryParams<TraceOptions>,
    request: Parts,
) -> ApiResult {
    let job = api.job(&name).await?;
    if let Some(answer) = api.pass_on(&job, &request, "").await? {
        return Ok(answer);
    }
    let folder = Config::stored(&job.config, &api.jobs.folders.of(&name))?.recording_dir();
    if !folder.exists() || api.jobs.hosted_jobs().get(&name).is_none_or(|hosted| hosted.job.id != job.id) {
        let remedy = "let the job run, with its recorder enabled";
        return Err(ApiError::new(StatusCode::NOT_FOUND, "the job has no recording on its node", remedy));
    }
    let turn = Arc::clone(&api.heavy).acquire_owned().await;
    let bytes = crate::blocking(move || {
        let _turn = turn;
        let trace = Trace::pack(folder)?;
        Ok(if options.redact { trace.redacted()? } else { trace }.as_bytes().to_vec())
    });
    let file = format!("attachment; filename=\"{name}.trace\"");
    Ok(([(header::CONTENT_DISPOSITION, file)], bytes.await?).into_response())
}
