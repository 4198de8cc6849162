//! Serves routes over HTTP/1, with bounds on what slow clients can hold.

use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

/// Also how long a connection may be idle.
const HEAD_WITHIN: Duration = Duration::from_secs(10);
const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(250);

/// With `connections_max`, clients cannot use up the file descriptors that jobs need.
pub async fn serve(listener: TcpListener, routes: Router, connections_max: usize) {
    let mut connections = JoinSet::new();
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_WITHIN);
    loop {
        if connections.len() >= connections_max {
            connections.join_next().await;
        }
        match listener.accept().await {
            Ok((stream, _)) => {
                connections.spawn(
                    http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes.clone())),
                );
            }
            Err(_) => tokio::time::sleep(ACCEPT_AGAIN_AFTER).await,
        }
    }
}
