//! Takes requests apart, and formats every error in one way.

use std::fmt::Display;
use std::time::Duration;

use axum::Json;
use axum::body::{Bytes, HttpBody, to_bytes};
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use plimsoll_embed::{Error, ErrorKind, Result};
use plimsoll_job::report::ErrorReport;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::timeout;

const NAME_MAX_BYTES: usize = 64;
pub(super) const BODY_MAX_BYTES: usize = 256 << 10;
const BODY_WITHIN: Duration = Duration::from_secs(10);
/// A client that is cut off while it sends may never see the answer, so this much of a body that is refused is let in.
const DISCARD_MAX_BYTES: usize = 4 << 20;
const DISCARD_WITHIN: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(super) struct ApiError(StatusCode, ErrorReport);

impl ApiError {
    pub(super) fn new(status: StatusCode, cause: impl Display, remedy: impl Display) -> Self {
        Self(status, ErrorReport { cause: cause.to_string(), remedy: Some(Box::new(remedy.into())) })
    }

    pub(super) fn no_job(name: &str) -> Self {
        Self::new(
            StatusCode::NOT_FOUND,
            format_args!("there is no job named {name}"),
            "GET /api/jobs lists them",
        )
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Config => StatusCode::BAD_REQUEST,
            ErrorKind::Outage => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, (&error).into())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1.format_commands(ToString::to_string) }))).into_response()
    }
}

/// A name is used as it is for a folder, a ZooKeeper node and a URL's path.
pub(crate) fn check_name(name: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if name.len() <= NAME_MAX_BYTES && name.starts_with(char::is_alphanumeric) && name.bytes().all(is_allowed)
    {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Config, "the name is not valid").with_remedy(format_args!(
        "use up to {NAME_MAX_BYTES} ASCII letters, digits, dots, dashes and underscores, and begin with a letter or a digit"
    )))
}

/// The valid name in a route's path.
pub(super) struct Name(pub(super) String);

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let name =
            Path::<String>::from_request_parts(parts, state).await.map(|path| path.0).unwrap_or_default();
        check_name(&name)?;
        Ok(Self(name))
    }
}

/// A route's query.
pub(super) struct QueryParams<T>(pub(super) T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for QueryParams<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let refuse =
            |why| ApiError::new(StatusCode::BAD_REQUEST, why, "/api/openapi.json lists the parameters");
        Query::try_from_uri(&parts.uri).map(|query| Self(query.0)).map_err(refuse)
    }
}

/// A body within the limit.
pub(super) struct Text(pub(super) String);

impl<S: Send + Sync> FromRequest<S> for Text {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let text = String::from_utf8(read_body(request, BODY_MAX_BYTES).await?.into());
        text.map(Self)
            .map_err(|_| ApiError::new(StatusCode::BAD_REQUEST, "the body is not UTF-8", "save it as UTF-8"))
    }
}

pub(super) async fn read_body(request: Request, max_bytes: usize) -> Result<Bytes, ApiError> {
    let too_large =
        || ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "the body is larger than 256 KiB", "send less");
    let waits = request.headers().contains_key(header::EXPECT);
    let stated_bytes = request.body().size_hint().lower();
    if stated_bytes > max_bytes as u64 {
        if !waits && stated_bytes <= DISCARD_MAX_BYTES as u64 {
            drop(timeout(DISCARD_WITHIN, to_bytes(request.into_body(), DISCARD_MAX_BYTES)).await);
        }
        return Err(too_large());
    }
    let slow =
        |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body took more than 10 s", "send it again");
    let bytes = timeout(BODY_WITHIN, to_bytes(request.into_body(), max_bytes)).await.map_err(slow)?;
    bytes.map_err(|_| too_large())
}
