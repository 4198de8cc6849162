//! Asks other nodes for what only a job's own node has.
//!
//! A call and its answer are sealed with a key that is made from the token. The call opens only in the process that it is
//! for, and the answer only for that call. No call changes anything, so one that is sent again by a stranger gains nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use plimsoll_cluster::{Job, Member, NO_KEY};
use plimsoll_embed::{Error, ErrorKind, Result};
use plimsoll_job::config::secrets;
use serde::{Deserialize, Serialize};
use tower_service::Service;

use super::request::{BODY_MAX_BYTES, QueryParams, read_body};
use super::{Api, ApiError, ApiResult, Shared, access};
use crate::hosted::JobStatus;

/// These two are for other nodes, and no part of the API.
pub(super) const SEALED: &str = "/peer/2";
pub(super) const STATUS: &str = "/peer/1/figures";
/// A request that has it is not passed on again.
const PASSED_ON: &str = "x-plimsoll-passed-on";
const CALL_MAX_BYTES: usize = BODY_MAX_BYTES + (4 << 10);
const FIGURES_WITHIN: Duration = Duration::from_secs(2);
const ANSWER_WITHIN: Duration = Duration::from_secs(120);

pub(super) type ByName = BTreeMap<String, JobStatus>;

/// A proxy or a redirect would take a call elsewhere.
pub(super) fn client() -> Result<reqwest::Client> {
    let builder = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    let builder = builder.connect_timeout(FIGURES_WITHIN).pool_idle_timeout(Duration::from_secs(5));
    builder
        .build()
        .map_err(|why| Error::new(ErrorKind::State, format!("cannot set an HTTP client up: {why}")))
}

#[derive(Deserialize)]
pub(super) struct Which {
    name: Option<String>,
}

pub(super) async fn own_status(api: Shared, QueryParams(Which { name }): QueryParams<Which>) -> Json<ByName> {
    Json(api.own_status(name.as_deref()))
}

impl Api {
    /// Those of all the node's jobs, or of one with its tables.
    fn own_status(&self, name: Option<&str>) -> ByName {
        let hosted_jobs = self.jobs.hosted_jobs();
        let wanted = hosted_jobs.iter().filter(|(own, _)| name.is_none_or(|name| name == *own));
        wanted.map(|(own, hosted)| (own.clone(), hosted.status(name.is_some()))).collect()
    }

    /// The same of the node with this id, unless it is away or does not answer.
    pub(super) async fn status(&self, node: &str, name: Option<&str>) -> Option<ByName> {
        if node == self.jobs.node.member().id {
            return Some(self.own_status(name));
        }
        let query = name.map(|name| format!("?name={name}")).unwrap_or_default();
        let call = Call { method: Method::GET, path: format!("{STATUS}{query}"), body: String::new() };
        let answer = self.call(&self.member(node)?, call, FIGURES_WITHIN).await.ok()?;
        serde_json::from_slice(answer.status().is_success().then_some(answer.body())?).ok()
    }

    fn member(&self, id: &str) -> Option<Member> {
        self.jobs.node.cluster().borrow().members.get(id).cloned()
    }

    /// The answer of the job's node to this request, unless this node is to answer it. A `body` is a config.
    pub(super) async fn pass_on(
        &self,
        job: &Job,
        request: &Parts,
        body: &str,
    ) -> Result<Option<Response>, ApiError> {
        let elsewhere = job.node.as_ref().filter(|node| **node != self.jobs.node.member().id);
        let Some(node) = elsewhere.filter(|_| !request.headers.contains_key(PASSED_ON)) else {
            return Ok(None);
        };
        let member = self.member(node).ok_or_else(silent)?;
        let path = request.uri.path_and_query().ok_or_else(silent)?;
        let mut call = Call { method: request.method.clone(), path: path.to_string(), body: body.to_owned() };
        if self.cannot_unseal(&member) {
            call.body = secrets::mask(body);
            if !secrets::is_same(&call.body, body) {
                return Ok(None);
            }
        }
        Ok(Some(self.call(&member, call, ANSWER_WITHIN).await?.map(Body::from)))
    }

    /// Whether it runs a release that had no keys, as during an upgrade. No such node can be in a protected tree.
    fn cannot_unseal(&self, member: &Member) -> bool {
        member.key == NO_KEY && self.jobs.node.cluster().borrow().key == NO_KEY
    }

    async fn call(&self, member: &Member, call: Call, within: Duration) -> Result<Reply, ApiError> {
        let url = |path: &str| format!("http://{}{path}", member.address);
        if self.cannot_unseal(member) {
            let request = self.client.request(call.method, url(&call.path)).header(PASSED_ON, 1);
            return send(request.headers(access::brief_login(&self.token)).body(call.body), within).await;
        }
        let text = format!("{} {}\n{}", call.method, call.path, call.body);
        let sealed = self.cipher.seal(&member.process.to_be_bytes(), text.into_bytes());
        let answer = send(self.client.post(url(SEALED)).body(sealed.clone()), within).await?;
        self.cipher.unseal(&sealed, answer.body()).and_then(decode_reply).ok_or_else(silent)
    }
}

fn silent() -> ApiError {
    let remedy = "see GET /api/workers, and check that each node can reach the others' --advertise";
    ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the job's node does not answer", remedy)
}

async fn send(request: reqwest::RequestBuilder, within: Duration) -> Result<Reply, ApiError> {
    let answer = request.timeout(within).send().await.map_err(|_| silent())?;
    if answer.status() == StatusCode::UNAUTHORIZED {
        let remedy = "give every node the same --token-file";
        return Err(ApiError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "the job's node has another token",
            remedy,
        ));
    }
    let head = Head::new(answer.status(), answer.headers());
    head.with(answer.bytes().await.map_err(|_| silent())?).ok_or_else(silent)
}

/// Answers another node's call by `routes`. Only a holder of the key can have sealed it, so it needs no token.
pub(super) async fn answer(api: Shared, mut routes: Router, request: Request) -> ApiResult {
    let sealed = read_body(request, CALL_MAX_BYTES).await?;
    let text = api.cipher.unseal(&api.jobs.node.member().process.to_be_bytes(), &sealed);
    let request = text.and_then(decode_call).ok_or_else(|| {
        let cause = "the call is not sealed for this node";
        let remedy = "give every node the same --token-file";
        ApiError::new(StatusCode::UNAUTHORIZED, cause, remedy)
    })?;
    let Ok(response) = routes.call(request).await;
    let head = Head::new(response.status(), response.headers());
    let mut text = serde_json::to_vec(&head).expect("a head is plain data");
    text.push(b'\n');
    text.extend_from_slice(&to_bytes(response.into_body(), usize::MAX).await.map_err(|_| silent())?);
    Ok(api.cipher.seal(&sealed, text).into_response())
}

fn decode_call(text: Vec<u8>) -> Option<Request> {
    let (line, body) = str::from_utf8(&text).ok()?.split_once('\n')?;
    let (method, path) = line.split_once(' ')?;
    Request::builder().method(method).uri(path).header(PASSED_ON, 1).body(body.to_owned().into()).ok()
}

fn decode_reply(text: Vec<u8>) -> Option<Reply> {
    let end = text.iter().position(|byte| *byte == b'\n')?;
    serde_json::from_slice::<Head>(&text[..end]).ok()?.with(Bytes::from(text).slice(end + 1..))
}

struct Call {
    method: Method,
    path: String,
    body: String,
}

type Reply = Response<Bytes>;

/// What is passed back of an answer, beside its body.
#[derive(Serialize, Deserialize)]
struct Head {
    status: u16,
    headers: Vec<(String, String)>,
}

impl Head {
    fn new(status: StatusCode, headers: &HeaderMap) -> Self {
        let kept = [header::CONTENT_TYPE, header::CONTENT_DISPOSITION].into_iter();
        let kept =
            kept.filter_map(|name| Some((name.to_string(), headers.get(name)?.to_str().ok()?.to_owned())));
        Self { status: status.as_u16(), headers: kept.collect() }
    }

    fn with(self, body: Bytes) -> Option<Reply> {
        let reply = Response::builder().status(self.status);
        self.headers.into_iter().fold(reply, |reply, (name, value)| reply.header(name, value)).body(body).ok()
    }
}
