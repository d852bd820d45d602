//! The node's HTTP endpoints: `/metrics` for Prometheus, `/healthz` for liveness and `/readyz` for readiness.
//!
//! They only read. The number of connections is bounded and scrapes run one at a time, so HTTP clients cannot
//! take much away from Kafka clients.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use hyper::server::conn::http1::Builder;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Mutex;

use crate::broker::Monitor;
use crate::network::BoundListener;
use crate::platform::{AbortOnDrop, Meter, blocking, join_task, spawn};

/// The most connections that one listening socket keeps open.
const MAX_CONNECTIONS: usize = 16;
const MAX_HEADER_BYTES: usize = 64 << 10;
/// How often histogram samples are folded into their buckets. Without that, they pile up between scrapes.
const FOLD_INTERVAL: Duration = Duration::from_secs(5);

/// The header in which `/readyz` says whether the node's settings name other nodes, for `ottla health`.
pub const PEERS_HEADER: &str = "ottla-has-peers";

/// What the HTTP handlers share.
pub struct HttpState {
    meter: Arc<Meter>,
    monitor: Arc<Monitor>,
    has_peers: bool,
    /// Held during a scrape, so that many scrapes at once cannot crowd out Kafka clients.
    scraping: Arc<Mutex<()>>,
}

impl HttpState {
    pub fn new(meter: Arc<Meter>, monitor: Arc<Monitor>, has_peers: bool) -> Self {
        Self { meter, monitor, has_peers, scraping: Arc::default() }
    }
}

/// Starts the tasks that serve HTTP on `bound`. They run until the runtime stops.
pub fn serve(bound: BoundListener, status: &Arc<HttpState>) {
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(liveness))
        .route("/readyz", get(readiness));
    for socket in bound.sockets {
        tokio::spawn(accept(socket, routes.clone().with_state(status.clone())));
    }
    let meter = status.meter.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(FOLD_INTERVAL).await;
            let meter = meter.clone();
            blocking(move || meter.fold_samples()).await;
        }
    });
}

/// Accepts and serves connections. At [`MAX_CONNECTIONS`], the oldest connection is closed to make room for a
/// new one, so that stalled connections cannot keep a health check out.
async fn accept(socket: TcpListener, routes: Router) {
    let mut open = VecDeque::<AbortOnDrop<()>>::new();
    loop {
        let Ok((stream, _)) = socket.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|task| !task.0.is_finished());
        if open.len() == MAX_CONNECTIONS {
            open.pop_front();
        }
        let service = TowerToHyperService::new(routes.clone());
        let serving =
            Builder::new().max_buf_size(MAX_HEADER_BYTES).serve_connection(TokioIo::new(stream), service);
        open.push_back(AbortOnDrop(spawn(async { drop(serving.await) })));
    }
}

async fn metrics(State(status): State<Arc<HttpState>>) -> impl IntoResponse {
    // A client that hangs up while it waits for the lock costs nothing more. A scrape that has begun cannot
    // be cancelled, so it runs in a task of its own, which holds the lock until the scrape is done.
    let guard = status.scraping.clone().lock_owned().await;
    let text = join_task(spawn(async move {
        let _guard = guard;
        status.monitor.clone().scrape().await
    }));
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text.await)
}

/// Always succeeds, because a restart mends none of the problems that the body can name.
async fn liveness(State(status): State<Arc<HttpState>>) -> String {
    match status.monitor.health.problem() {
        None => "ok\n".into(),
        Some(problem) => format!("alive, but {}\n", problem.text),
    }
}

async fn readiness(State(status): State<Arc<HttpState>>) -> impl IntoResponse {
    let (code, body) = match status.monitor.health.problem() {
        None => (StatusCode::OK, "ready\n".into()),
        Some(problem) if problem.is_ready => (StatusCode::OK, format!("ready, but {}\n", problem.text)),
        Some(problem) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {}\n", problem.text)),
    };
    (code, [(PEERS_HEADER, status.has_peers.to_string())], body)
}
