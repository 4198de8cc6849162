//! The REST API and the console: builds the router from the table in [`routes`].

mod access;
mod changes;
mod check;
mod console;
mod nodes;
mod openapi;
mod peers;
mod request;
mod routes;
mod views;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::middleware::{from_fn_with_state, map_response};
use axum::routing::{get, post};
use plimsoll_embed::Result;
use plimsoll_job::monitor::Token;
use tokio::sync::Semaphore;

use self::openapi::Access;
use self::request::ApiError;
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
    openapi: serde_json::Value,
}

type Shared = axum::extract::State<Arc<Api>>;
type ApiResult = Result<axum::response::Response, ApiError>;

pub(crate) fn router(jobs: Arc<Jobs>, token: Token, key: Key) -> Result<Router> {
    let routes = routes::all();
    let api = Arc::new(Api {
        jobs,
        token,
        cipher: key.cipher("peers"),
        client: peers::client()?,
        heavy: Arc::new(Semaphore::new(HEAVY_CALLS_AT_ONCE)),
        openapi: openapi::document(&routes),
    });
    let listed = |status, cause| ApiError::new(status, cause, "/api/openapi.json lists the routes");
    let for_peers =
        openapi::router(&routes, Access::TokenOrPeer).route(peers::STATUS, get(peers::own_status));
    let guarded = console::routes()
        .merge(for_peers.clone())
        .merge(openapi::router(&routes, Access::Token))
        .method_not_allowed_fallback(async move || {
            listed(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method")
        })
        .fallback(async move || listed(StatusCode::NOT_FOUND, "there is no such route"))
        .layer(from_fn_with_state(Arc::clone(&api), access::guard));
    let for_peers = for_peers.with_state(Arc::clone(&api));
    Ok(guarded
        .route(peers::SEALED, post(async move |api, request| peers::answer(api, for_peers, request).await))
        .merge(openapi::router(&routes, Access::Public))
        .layer(map_response(console::harden))
        .with_state(api))
}
