//! The table of the API's routes.

use axum::http::Method;
use serde_json::{Value, json};

use super::openapi::{self, Access, Route};
use super::{access, changes, check, nodes, views};

const ACCEPTED: &str = "It is stored, and will be carried out.";
const ALL_BY_DEFAULT: &str = "With no body, or no `tables` in it, every table. A failed job starts again.";

pub(super) fn all() -> Vec<Route> {
    [own_routes(), job_routes(), job_commands(), node_routes()].into_iter().flatten().collect()
}

/// About the node that is called, and the login to it.
fn own_routes() -> Vec<Route> {
    let form =
        json!({ "type": "object", "required": ["token"], "properties": { "token": { "type": "string" } } });
    vec![
        Route::new(Method::GET, "/healthz", nodes::health)
            .summary("health", "Whether this node is in touch with its cluster")
            .access(Access::Public)
            .without_errors()
            .response(200, text("text/plain"), "It is.")
            .response(503, text("text/plain"), "It is not."),
        Route::new(Method::GET, "/login", access::login_page)
            .summary("loginPage", "The console's login page")
            .access(Access::Public)
            .response(200, text("text/html"), "The page."),
        Route::new(Method::POST, "/login", access::login)
            .summary("login", "Exchange the token for a cookie that lasts 12 hours")
            .access(Access::Public)
            .body(json!({ "required": true, "content": content("application/x-www-form-urlencoded", form) }))
            .response(303, Value::Null, "To the console, with the cookie.")
            .response(401, text("text/html"), "The login page again."),
        Route::new(Method::POST, "/logout", access::logout)
            .summary("logout", "End the cookie's login, on every node")
            .response(204, Value::Null, "Done."),
        Route::new(Method::GET, "/metrics", nodes::metrics)
            .summary("metrics", "Prometheus metrics of this node and the jobs on it")
            .response(200, text("text/plain"), "The metrics."),
        Route::new(Method::GET, "/api/openapi.json", openapi::serve)
            .summary("openapi", "This document")
            .response(200, content("application/json", json!({ "type": "object" })), "The document."),
    ]
}

fn job_routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "/api/jobs", views::list)
            .summary("listJobs", "List the jobs")
            .response(200, list("jobs", "JobSummary"), "By name."),
        Route::new(Method::GET, "/api/jobs/{name}", views::one)
            .summary("getJob", "One job, with its config and tables")
            .response(200, object("Job"), "The job."),
        Route::new(Method::PUT, "/api/jobs/{name}", changes::put)
            .summary("putJob", "Create or change a job")
            .description("A change of the state folder, or of what the sink is, is refused with 409.")
            .parameter(
                "header",
                "If-Match",
                json!({ "type": "string" }),
                "The ETag of an earlier answer about the job. It refuses with 412 if the config has changed since.",
            )
            .parameter(
                "header",
                "If-None-Match",
                json!({ "type": "string", "enum": ["*"] }),
                "`*` refuses with 412 if the job exists.",
            )
            .body(config_body())
            .response(200, object("Job"), "It was there. A changed config restarts it, unless it is paused.")
            .response(201, object("Job"), "It is new."),
        Route::new(Method::DELETE, "/api/jobs/{name}", changes::delete)
            .summary("deleteJob", "Delete a job")
            .description("A job that is later given the same name is a new job.")
            .response(200, object("Deleted"), "What is removed, and what stays."),
        Route::new(Method::GET, "/api/jobs/{name}/history", views::history)
            .summary("getHistory", "A job's recent lag and throughput")
            .access(Access::TokenOrPeer)
            .response(200, object("History"), "The samples."),
        Route::new(Method::GET, "/api/jobs/{name}/trace", views::trace)
            .summary("getTrace", "Download a job's recording, for `plimsoll replay`")
            .access(Access::TokenOrPeer)
            .parameter(
                "query",
                "redact",
                json!({ "type": "boolean", "default": false }),
                "Leave out every key and value.",
            )
            .response(200, json!({ "application/octet-stream": {} }), "The trace."),
        Route::new(Method::POST, "/api/check", check::check)
            .summary("checkConfig", "List all that would stop a job with this config, and change nothing")
            .access(Access::TokenOrPeer)
            .parameter(
                "query",
                "job",
                json!({ "type": "string" }),
                "The job that the config is meant for, whose secrets fill the masks.",
            )
            .body(config_body())
            .response(200, object("Check"), "What was found."),
    ]
}

/// Each answers with the job, once the command is stored.
fn job_commands() -> Vec<Route> {
    let tables = |required: bool| json!({ "required": required, "content": object("Tables") });
    let commands = [
        Route::new(Method::POST, "/api/jobs/{name}/pause", changes::pause)
            .summary("pauseJob", "Stop a job until it is resumed"),
        Route::new(Method::POST, "/api/jobs/{name}/resume", changes::resume)
            .summary("resumeJob", "Start a paused or failed job again"),
        Route::new(Method::POST, "/api/jobs/{name}/resync", changes::resync)
            .summary("resyncJob", "Copy tables again")
            .description(ALL_BY_DEFAULT)
            .body(tables(false)),
        Route::new(Method::POST, "/api/jobs/{name}/repair", changes::repair)
            .summary("repairJob", "Compare tables with the sink, and deliver the rows that differ")
            .description(ALL_BY_DEFAULT)
            .body(tables(false)),
        Route::new(Method::POST, "/api/jobs/{name}/park", changes::park)
            .summary("parkTables", "Suspend tables until they are resynced, while the others flow")
            .description("A failed job starts again.")
            .body(tables(true)),
        Route::new(Method::POST, "/api/jobs/{name}/cancel", changes::cancel)
            .summary("cancelRequests", "Withdraw every resync, repair and park that the job has not begun")
            .description(
                "If there was any, a failed job starts again. One that a running job is just beginning may still be \
                 carried out.",
            ),
    ];
    commands.map(|route| route.response(202, object("Job"), ACCEPTED)).into()
}

fn node_routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "/api/workers", nodes::list)
            .summary("listWorkers", "List the nodes")
            .response(200, list("workers", "Worker"), "By name."),
        Route::new(Method::POST, "/api/workers/{name}/drain", nodes::drain)
            .summary("drainWorker", "Move a node's jobs to other nodes, except those pinned to it")
            .response(202, object("Worker"), ACCEPTED),
        Route::new(Method::POST, "/api/workers/{name}/undrain", nodes::undrain)
            .summary("undrainWorker", "Let a node be given jobs again")
            .response(202, object("Worker"), ACCEPTED),
        Route::new(Method::POST, "/api/rebalance", nodes::rebalance)
            .summary("rebalance", "Move whole sources until the nodes have about as many jobs each")
            .response(202, list("workers", "Worker"), ACCEPTED),
    ]
}

fn config_body() -> Value {
    json!({
        "required": true,
        "description": "A job's config of at most 256 KiB, whatever the content type. `state_dir` may be left out.",
        "content": text("application/toml"),
    })
}

fn content(media_type: &str, schema: Value) -> Value {
    json!({ media_type: { "schema": schema } })
}

fn text(media_type: &str) -> Value {
    content(media_type, json!({ "type": "string" }))
}

fn reference(schema: &str) -> Value {
    json!({ "$ref": format!("#/components/schemas/{schema}") })
}

/// JSON that follows a schema in `components.json`.
fn object(schema: &str) -> Value {
    content("application/json", reference(schema))
}

/// A JSON object whose one `field` is a list of such objects.
fn list(field: &str, schema: &str) -> Value {
    let items = json!({ "type": "array", "items": reference(schema) });
    content(
        "application/json",
        json!({ "type": "object", "required": [field], "properties": { field: items } }),
    )
}
