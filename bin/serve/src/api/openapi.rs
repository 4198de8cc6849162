//! A route with its description. The router and the OpenAPI document are made from the same routes, so they agree.
//!
//! The schemas that routes refer to are in `components.json`.

use std::sync::Arc;

use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodFilter, MethodRouter, on};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::{Api, Shared};

/// Who may call a route.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Public,
    /// A client with the token, or with a login's cookie.
    Token,
    /// The same, or another node that passes such a client's call on.
    TokenOrPeer,
}

pub(super) struct Route {
    method: Method,
    path: &'static str,
    handler: MethodRouter<Arc<Api>>,
    access: Access,
    /// OpenAPI's "operation object".
    operation: Value,
}

impl Route {
    /// A route that needs the token, and may answer with an error.
    pub(super) fn new<T: 'static>(
        method: Method,
        path: &'static str,
        handler: impl Handler<T, Arc<Api>>,
    ) -> Self {
        let filter = MethodFilter::try_from(method.clone()).expect("the method is a standard one");
        let operation = json!({ "responses": { "default": { "$ref": "#/components/responses/Error" } } });
        Self { method, path, handler: on(filter, handler), access: Access::Token, operation }
    }

    /// Gives it the `id` that generated clients name it by, and says what it does.
    pub(super) fn summary(mut self, id: &str, summary: &str) -> Self {
        self.operation["operationId"] = id.into();
        self.operation["summary"] = summary.into();
        self
    }

    pub(super) fn description(mut self, description: &str) -> Self {
        self.operation["description"] = description.into();
        self
    }

    pub(super) fn access(self, access: Access) -> Self {
        Self { access, ..self }
    }

    /// Adds an optional parameter. Its `location` is "query" or "header".
    pub(super) fn parameter(mut self, location: &str, name: &str, schema: Value, description: &str) -> Self {
        let mut parameters = self.operation["parameters"].as_array().cloned().unwrap_or_default();
        parameters
            .push(json!({ "name": name, "in": location, "description": description, "schema": schema }));
        self.operation["parameters"] = parameters.into();
        self
    }

    pub(super) fn body(mut self, body: Value) -> Self {
        self.operation["requestBody"] = body;
        self
    }

    /// Adds a response. `content` is null for one with no body.
    pub(super) fn response(mut self, status: u16, content: Value, description: &str) -> Self {
        let response = &mut self.operation["responses"][status.to_string()];
        response["description"] = description.into();
        if !content.is_null() {
            response["content"] = content;
        }
        self
    }

    /// Says that it gives only the responses that are added after this.
    pub(super) fn without_errors(mut self) -> Self {
        self.operation["responses"] = json!({});
        self
    }
}

/// A router of the routes with this `access`. The caller enforces it.
pub(super) fn router(routes: &[Route], access: Access) -> Router<Arc<Api>> {
    let chosen = routes.iter().filter(|route| route.access == access);
    chosen.fold(Router::new(), |router, route| router.route(route.path, route.handler.clone()))
}

pub(super) fn document(routes: &[Route]) -> Value {
    let mut paths = json!({});
    for route in routes {
        let path = &mut paths[route.path];
        if route.path.contains("{name}") {
            path["parameters"] = json!([{ "$ref": "#/components/parameters/Name" }]);
        }
        let operation = &mut path[route.method.as_str().to_lowercase()];
        operation.clone_from(&route.operation);
        if route.access == Access::Public {
            operation["security"] = json!([]);
        }
    }
    let components: Value = serde_json::from_str(include_str!("components.json")).expect("it is JSON");
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Plimsoll",
            "version": "1",
            "description": "The API of `plimsoll serve`. Any node of a cluster answers it. Later releases may add fields and states.",
        },
        "security": [{ "token": [] }, { "cookie": [] }],
        "paths": paths,
        "components": components,
    })
}

pub(super) async fn serve(api: Shared) -> Json<Value> {
    Json(api.openapi.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_route_is_described_and_every_reference_resolves() {
        let routes = crate::api::routes::all();
        let ids = routes.iter().map(|route| route.operation["operationId"].as_str().unwrap());
        assert_eq!(std::collections::BTreeSet::from_iter(ids).len(), routes.len());
        let document = document(&routes);
        let text = document.to_string();
        let references = Vec::from_iter(text.split("\"$ref\":\"#").skip(1));
        assert!(references.len() > routes.len());
        for rest in references {
            let (pointer, _) = rest.split_once('"').unwrap();
            assert!(document.pointer(pointer).is_some(), "{pointer}");
        }
    }
}
