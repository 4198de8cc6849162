//! The routes. `openapi.json` describes them.

mod access;
mod changes;
mod check;
mod console;
mod nodes;
mod peers;
mod request;
mod views;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::middleware::{from_fn_with_state, map_response};
use axum::routing::{get, post};
use plimsoll_embed::Result;
use plimsoll_job::monitor::Token;
use tokio::sync::Semaphore;

use self::request::Refusal;
pub(crate) use self::request::check_name;
use crate::host::Jobs;
use crate::keys::{Cipher, Key};

/// A trace is packed in memory, and a check opens connections of its own.
const HEAVY_CALLS_AT_ONCE: usize = 4;

struct Api {
    jobs: Arc<Jobs>,
    token: Token,
    /// For calls between nodes.
    cipher: Cipher,
    client: reqwest::Client,
    heavy: Arc<Semaphore>,
}

type Shared = axum::extract::State<Arc<Api>>;
type Answer = Result<axum::response::Response, Refusal>;

pub(crate) fn routes(jobs: Arc<Jobs>, token: Token, key: Key) -> Result<Router> {
    let api = Arc::new(Api {
        jobs,
        token,
        cipher: key.cipher("peers"),
        client: peers::client()?,
        heavy: Arc::new(Semaphore::new(HEAVY_CALLS_AT_ONCE)),
    });
    let listed = |status, cause| Refusal::new(status, cause, "/api/openapi.json lists the routes");
    let for_peers = Router::new()
        .route("/api/jobs/{name}/history", get(views::history))
        .route("/api/jobs/{name}/trace", get(views::trace))
        .route("/api/check", post(check::check))
        .route(peers::FIGURES, get(peers::own_figures));
    let guarded = console::routes()
        .merge(for_peers.clone())
        .route("/logout", post(access::logout))
        .route("/metrics", get(nodes::metrics))
        .route("/api/jobs", get(views::list))
        .route("/api/jobs/{name}", get(views::one).put(changes::put).delete(changes::delete))
        .route("/api/jobs/{name}/pause", post(changes::pause))
        .route("/api/jobs/{name}/resume", post(changes::resume))
        .route("/api/jobs/{name}/resync", post(changes::resync))
        .route("/api/jobs/{name}/repair", post(changes::repair))
        .route("/api/jobs/{name}/park", post(changes::park))
        .route("/api/jobs/{name}/cancel", post(changes::cancel))
        .route("/api/workers", get(nodes::list))
        .route("/api/workers/{name}/drain", post(nodes::drain))
        .route("/api/workers/{name}/undrain", post(nodes::undrain))
        .route("/api/rebalance", post(nodes::rebalance))
        .method_not_allowed_fallback(async move || {
            listed(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method")
        })
        .fallback(async move || listed(StatusCode::NOT_FOUND, "there is no such route"))
        .layer(from_fn_with_state(Arc::clone(&api), access::guard));
    let for_peers = for_peers.with_state(Arc::clone(&api));
    Ok(guarded
        .route(peers::SEALED, post(async move |api, request| peers::answer(api, for_peers, request).await))
        .route("/healthz", get(nodes::health))
        .route("/login", get(access::login_page).post(access::login))
        .layer(map_response(console::harden))
        .with_state(api))
}
