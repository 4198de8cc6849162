//! Who is let in: a client with the token, or a browser that has shown it.
//!
//! The cookie is a time, a random number and a signature by the token. So every node takes it, and a new token ends every
//! login. One that is ended sooner is listed in the tree.

use std::time::{Duration, SystemTime};

use axum::extract::{Form, FromRequest, Request};
use axum::http::{HeaderMap, HeaderName, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Redirect, Response};
use plimsoll_job::monitor::Token;
use serde::Deserialize;
use subtle::ConstantTimeEq;

use super::request::Text;
use super::{Api, ApiError, ApiResult, Shared};
use crate::keys::sign;

const LOGIN_PAGE: &str = include_str!("../../console/login.html");
const LOGIN_LASTS: Duration = Duration::from_secs(12 * 3600);
/// It allows for clocks that differ.
const BRIEF_LOGIN_LASTS: Duration = Duration::from_secs(300);
const COOKIE: &str = "plimsoll=";
const ATTRIBUTES: &str = "Path=/; HttpOnly; SameSite=Strict";
/// No other site can make a browser send it, not even one on another port of this host.
const CONSOLE_HEADER: &str = "x-plimsoll-console";

fn now_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

fn signature(token: &Token, text: &str) -> String {
    hex::encode(sign(token.reveal().as_bytes(), text))
}

/// A login is `UNTIL.NUMBER`.
fn ends_before(login: &str, seconds: u64) -> bool {
    login.split_once('.').and_then(|(until, _)| until.parse::<u64>().ok()).is_none_or(|until| until < seconds)
}

/// Lets this node into one whose release had no keys, without showing the token. This release takes no such cookie.
pub(super) fn brief_login(token: &Token) -> HeaderMap {
    let until = now_seconds() + BRIEF_LOGIN_LASTS.as_secs();
    let cookie = format!("{COOKIE}{until}.{}", signature(token, &format!("console until {until}")));
    HeaderMap::from_iter([
        (header::COOKIE, cookie.parse().expect("it is ASCII")),
        (HeaderName::from_static(CONSOLE_HEADER), 1.into()),
    ])
}

impl Api {
    /// A standalone node's is good only there, since no other would hear of its end.
    fn cookie(&self, login: &str) -> String {
        let scope = if self.jobs.is_clustered { "cluster" } else { &self.jobs.node.member().id };
        format!("{login}.{}", signature(&self.token, &format!("console login {login} at {scope}")))
    }

    /// Those that a request has a true cookie for, and that have not run out.
    fn logins(&self, headers: &HeaderMap) -> Vec<String> {
        let lines =
            headers.get_all(header::COOKIE).iter().filter_map(|line| str::from_utf8(line.as_bytes()).ok());
        let login = |cookie: &str| {
            let given = cookie.trim().strip_prefix(COOKIE)?;
            let (login, _) = given.rsplit_once('.')?;
            let is_true = bool::from(self.cookie(login).as_bytes().ct_eq(given.as_bytes()));
            (is_true && !ends_before(login, now_seconds())).then(|| login.to_owned())
        };
        lines.flat_map(|line| line.split(';')).filter_map(login).collect()
    }

    async fn has_logged_in(&self, headers: &HeaderMap) -> Result<bool, ApiError> {
        for login in self.logins(headers) {
            if !self.jobs.node.is_logged_out(&login).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

pub(super) async fn guard(api: Shared, request: Request, next: Next) -> ApiResult {
    let headers = request.headers();
    if !api.token.admits(headers) {
        if !api.has_logged_in(headers).await? {
            if request.uri().path() == "/" {
                return Ok((StatusCode::UNAUTHORIZED, Html(LOGIN_PAGE)).into_response());
            }
            let remedy = "send the token of --token-file as `Authorization: Bearer TOKEN`";
            let refusal = ApiError::new(StatusCode::UNAUTHORIZED, "the token is missing or wrong", remedy);
            return Ok(([(header::WWW_AUTHENTICATE, "Bearer")], refusal).into_response());
        }
        if request.method() != Method::GET && !headers.contains_key(CONSOLE_HEADER) {
            let remedy = "send the token, or the header `X-Plimsoll-Console: 1`";
            return Err(ApiError::new(StatusCode::FORBIDDEN, "a cookie alone changes nothing", remedy));
        }
    }
    Ok(next.run(request).await)
}

pub(super) async fn login_page() -> Html<&'static str> {
    Html(LOGIN_PAGE)
}

pub(super) async fn login(api: Shared, headers: HeaderMap, Text(body): Text) -> Response {
    #[derive(Deserialize)]
    struct Login {
        token: String,
    }
    let mut request = Request::new(body.into());
    *request.method_mut() = Method::POST;
    *request.headers_mut() = headers;
    if !Form::<Login>::from_request(request, &()).await.is_ok_and(|login| api.token.is(login.token.trim())) {
        return (StatusCode::UNAUTHORIZED, Html(LOGIN_PAGE.replace(" hidden>", ">"))).into_response();
    }
    let seconds = LOGIN_LASTS.as_secs();
    let cookie = api.cookie(&format!("{}.{:016x}", now_seconds() + seconds, crate::random()));
    ([(header::SET_COOKIE, format!("{COOKIE}{cookie}; Max-Age={seconds}; {ATTRIBUTES}"))], Redirect::to("/"))
        .into_response()
}

/// If the login cannot be ended, the browser keeps its cookie, so that its user can try again.
pub(super) async fn logout(api: Shared, headers: HeaderMap) -> ApiResult {
    // Another node's clock may be behind.
    let long_ago = now_seconds().saturating_sub(LOGIN_LASTS.as_secs());
    for login in api.logins(&headers) {
        let ended = api.jobs.node.log_out(&login, |other| ends_before(other, long_ago)).await;
        ended.map_err(|error| error.context("you are still logged in"))?;
    }
    let forget = format!("{COOKIE}; Max-Age=0; {ATTRIBUTES}");
    Ok((StatusCode::NO_CONTENT, [(header::SET_COOKIE, forget)]).into_response())
}
