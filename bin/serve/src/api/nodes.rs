//! The nodes: their list, their draining, and this one's health and metrics.

use std::collections::BTreeSet;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use plimsoll_job::monitor::{self, Metrics, NodeFigures};
use serde::Serialize;
use serde_json::json;

use super::request::Name;
use super::{Api, ApiError, ApiResult, Shared};

#[derive(Serialize)]
struct Worker {
    name: String,
    id: String,
    address: String,
    alive: bool,
    master: bool,
    draining: bool,
    jobs: usize,
}

impl Api {
    /// A node that is away is among them while it has a job.
    fn workers(&self) -> Vec<Worker> {
        let cluster = self.jobs.node.cluster();
        let cluster = cluster.borrow();
        let assigned = cluster.jobs.values().filter_map(|job| job.node.as_ref());
        let worker = |id: &String| {
            let member = cluster.members.get(id);
            Worker {
                name: member.map_or(id, |member| &member.name).clone(),
                id: id.clone(),
                address: member.map(|member| member.address.clone()).unwrap_or_default(),
                alive: member.is_some(),
                master: cluster.master.as_ref() == Some(id),
                draining: cluster.drained.contains(id),
                jobs: assigned.clone().filter(|node| *node == id).count(),
            }
        };
        let mut workers = Vec::from_iter(
            BTreeSet::from_iter(cluster.members.keys().chain(assigned.clone())).into_iter().map(worker),
        );
        workers.sort_by(|one, other| one.name.cmp(&other.name));
        workers
    }

    async fn drain(&self, name: &str, draining: bool) -> ApiResult {
        self.wait_for_cluster_state().await?;
        let mut named = self.workers().into_iter().filter(|worker| worker.name == name || worker.id == name);
        let (Some(worker), None) = (named.next(), named.next()) else {
            let cause = format!("there is no one node named {name}");
            return Err(ApiError::new(
                StatusCode::NOT_FOUND,
                cause,
                "give its id, which GET /api/workers lists",
            ));
        };
        self.jobs.node.drain(&worker.id, draining).await?;
        Ok((StatusCode::ACCEPTED, Json(Worker { draining, ..worker })).into_response())
    }
}

pub(super) async fn list(api: Shared) -> ApiResult {
    api.wait_for_cluster_state().await?;
    Ok(Json(json!({ "workers": api.workers() })).into_response())
}

pub(super) async fn drain(api: Shared, Name(name): Name) -> ApiResult {
    api.drain(&name, true).await
}

pub(super) async fn undrain(api: Shared, Name(name): Name) -> ApiResult {
    api.drain(&name, false).await
}

pub(super) async fn rebalance(api: Shared) -> ApiResult {
    api.jobs.node.rebalance().await?;
    Ok((StatusCode::ACCEPTED, Json(json!({ "workers": api.workers() }))).into_response())
}

pub(super) async fn health(api: Shared) -> Response {
    monitor::health(api.jobs.node.cluster().borrow().is_connected())
}

pub(super) async fn metrics(api: Shared) -> Metrics {
    let mut metrics = Metrics::default();
    let jobs = &api.jobs;
    jobs.hosted_jobs().iter().for_each(|(name, hosted)| metrics.job(name, &hosted.report, hosted.lag_limit));
    jobs.relays.status().iter().for_each(|relay| metrics.relay(relay));
    jobs.webhook.iter().for_each(|webhook| metrics.webhook(webhook));
    let cluster = jobs.node.cluster();
    let id = &jobs.node.member().id;
    let cluster = cluster.borrow();
    metrics.node(&NodeFigures {
        is_connected: cluster.is_connected(),
        is_master: cluster.master.as_ref() == Some(id),
        is_draining: cluster.drained.contains(id),
        workers: cluster.members.len(),
        jobs: cluster.jobs.len(),
        unassigned_jobs: cluster
            .jobs
            .values()
            .filter(|job| !job.paused && !cluster.is_on_live_node(job))
            .count(),
    });
    metrics
}
