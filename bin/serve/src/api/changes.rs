//! Creates, changes and deletes jobs. Each change is durable before it is answered.

use axum::Json;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use plimsoll_cluster::{Job, Request, RequestKind};
use plimsoll_job::config::{Config, SinkChoice, secrets};
use serde::Deserialize;
use serde_json::json;

use super::request::{Name, Text};
use super::views::tag;
use super::{Api, ApiError, ApiResult, Shared};

pub(super) async fn put(api: Shared, Name(name): Name, headers: HeaderMap, Text(text): Text) -> ApiResult {
    let node = &api.jobs.node;
    let must_be_new = headers.get(header::IF_NONE_MATCH).is_some_and(|tag| tag == "*");
    api.wait_for_cluster_state().await?;
    let expected = headers.get(header::IF_MATCH);
    if expected.is_none()
        && node.job(&name).await.is_none()
        && let Some(job) = node.create(&name, api.define(&name, &text, None)?).await?
    {
        return api.detail(StatusCode::CREATED, &name, &job).await;
    }
    if must_be_new {
        let cause = format!("there is a job named {name} already");
        return Err(ApiError::new(StatusCode::PRECONDITION_FAILED, cause, "choose another name"));
    }
    let change = |job: &mut Job| {
        if expected.is_some_and(|expected| expected != "*" && *expected != tag(job)) {
            let cause = "the job's config has changed since it was read";
            let remedy = "read it again, and redo the change";
            return Err(ApiError::new(StatusCode::PRECONDITION_FAILED, cause, remedy));
        }
        let Job { config, source, .. } = api.define(&name, &text, Some(job))?;
        if !secrets::is_same(&config, &job.config) {
            job.config = config;
            job.source = source;
            job.restart();
        }
        Ok::<_, ApiError>(())
    };
    let job = node.update(&name, change).await?.ok_or_else(|| ApiError::no_job(&name))?;
    api.detail(StatusCode::OK, &name, &job).await
}

fn changelog(config: &Config) -> Option<&std::path::Path> {
    if let SinkChoice::Jsonl(path) = &config.sink { Some(path) } else { None }
}

impl Api {
    /// With its masks filled from `old`.
    pub(super) fn read_config(
        &self,
        name: &str,
        text: &str,
        old: Option<&Job>,
    ) -> Result<(String, Config), ApiError> {
        // First as it was sent, so that an error gives that text's line.
        let sent = self.jobs.config(name, text)?;
        // Its password would be in a file's name, and in every message about that file.
        if old.is_none() && changelog(&sent).is_some_and(|path| path.to_string_lossy().contains("://")) {
            let remedy =
                "give a file's name, such as \"changes.jsonl\", or another kind of sink with a `url`";
            return Err(ApiError::new(StatusCode::BAD_REQUEST, "sink.path is a URL", remedy));
        }
        let text = secrets::unmask(text, old.map(|old| &*old.config))?;
        let config = self.jobs.config(name, &text)?;
        Ok((text, config))
    }

    /// Checks all of a config that needs no server.
    fn define(&self, name: &str, text: &str, old: Option<&Job>) -> Result<Job, ApiError> {
        let (text, config) = self.read_config(name, text, old)?;
        config.job()?.check_settings()?;
        let account = config.source()?.account()?;
        let can_move = config.can_move()?;
        if let Some(old) = old {
            let old = Config::stored(&old.config, &self.jobs.folders.of(name))?;
            for (key, differs) in [
                ("state_dir", old.state_dir != config.state_dir),
                ("sink.kind", old.sink_kind != config.sink_kind),
                ("sink.path", changelog(&old) != changelog(&config)),
            ] {
                if differs {
                    let cause =
                        format!("{key} cannot change, since the job would lose what it has delivered");
                    return Err(ApiError::new(
                        StatusCode::CONFLICT,
                        cause,
                        "make a new job, or delete this one first",
                    ));
                }
            }
        }
        Ok(Job {
            config: text,
            source: account.rsplit('@').next().unwrap_or_default().to_lowercase(),
            sink: config.sink_kind.to_owned(),
            pinned: !(self.jobs.is_clustered && can_move),
            ..Job::default()
        })
    }

    async fn change(&self, name: &str, change: impl Fn(&mut Job)) -> ApiResult {
        let change = |job: &mut Job| {
            change(job);
            Ok::<_, ApiError>(())
        };
        let job = self.jobs.node.update(name, change).await?.ok_or_else(|| ApiError::no_job(name))?;
        self.detail(StatusCode::ACCEPTED, name, &job).await
    }

    async fn ask(&self, name: &str, kind: RequestKind, body: &str) -> ApiResult {
        #[derive(Default, Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Body {
            tables: Option<Vec<String>>,
        }
        let refuse = |why: &dyn std::fmt::Display| {
            let or_all = if kind == RequestKind::Park { "" } else { ", or no body for every table" };
            ApiError::new(
                StatusCode::BAD_REQUEST,
                why,
                format_args!(r#"send {{"tables": ["DB.TABLE"]}}{or_all}"#),
            )
        };
        let Body { tables } = match body.trim_start_matches('\u{feff}').trim() {
            "" => Body::default(),
            body => serde_json::from_str(body).map_err(|why| refuse(&why))?,
        };
        if tables.as_ref().map_or(kind == RequestKind::Park, Vec::is_empty) {
            return Err(refuse(&"the body names no table"));
        }
        let tables = tables.unwrap_or_default();
        let job = self.job(name).await?;
        if !tables.is_empty() {
            let status =
                self.status_of(name, &job).await.and_then(|mut answer| answer.remove(name)).ok_or_else(
                    || {
                        let cause = "the job's node does not answer, so its tables are not known";
                        ApiError::new(
                            StatusCode::SERVICE_UNAVAILABLE,
                            cause,
                            "try again once the job is on a live node",
                        )
                    },
                )?;
            // The sink may have rejected a table's very first batch, and then only the error knows of it.
            let advised = job.failure.as_ref().and_then(|error| error.advice()?.table());
            let is_known =
                |name: &str| advised == Some(name) || status.tables.iter().any(|own| own.table == name);
            if let Some(unknown) = tables.iter().find(|name| !is_known(name)) {
                return Err(refuse(&format_args!("the job has no table named {unknown}")));
            }
        }
        let request = Request { number: crate::random(), kind, tables };
        self.change(name, |job| {
            // It does all that an earlier request would, and is the way past one that cannot be carried out.
            if kind == RequestKind::Resync && request.tables.is_empty() {
                job.requests.clear();
            }
            job.requests.push(request.clone());
            job.restart();
        })
        .await
    }
}

pub(super) async fn delete(api: Shared, Name(name): Name) -> ApiResult {
    let job = api.jobs.node.delete(&name).await?.ok_or_else(|| ApiError::no_job(&name))?;
    let mut removed = vec!["its config", "its checkpoints", "its recording"];
    let kept = match &*job.sink {
        "mirror" => {
            removed.push("its mirror");
            None
        }
        "jsonl" => Some(format!("its changelog, in retired/{name}-{} in its node's folder", job.id)),
        sink => Some(format!("all that it wrote to {sink}")),
    };
    Ok(Json(json!({ "removed": removed, "kept": Vec::from_iter(kept) })).into_response())
}

pub(super) async fn pause(api: Shared, Name(name): Name) -> ApiResult {
    let pause = |job: &mut Job| {
        if !job.paused {
            job.paused = true;
            job.revision += 1;
        }
    };
    api.change(&name, pause).await
}

pub(super) async fn resume(api: Shared, Name(name): Name) -> ApiResult {
    let resume = |job: &mut Job| {
        if std::mem::take(&mut job.paused) || job.failure.is_some() {
            job.restart();
        }
    };
    api.change(&name, resume).await
}

pub(super) async fn resync(api: Shared, Name(name): Name, Text(body): Text) -> ApiResult {
    api.ask(&name, RequestKind::Resync, &body).await
}

pub(super) async fn repair(api: Shared, Name(name): Name, Text(body): Text) -> ApiResult {
    api.ask(&name, RequestKind::Repair, &body).await
}

pub(super) async fn park(api: Shared, Name(name): Name, Text(body): Text) -> ApiResult {
    api.ask(&name, RequestKind::Park, &body).await
}

/// The run that was started with them ends, and may commit their start as it does.
pub(super) async fn cancel(api: Shared, Name(name): Name) -> ApiResult {
    let cancel = |job: &mut Job| {
        if !std::mem::take(&mut job.requests).is_empty() {
            job.restart();
        }
    };
    api.change(&name, cancel).await
}
