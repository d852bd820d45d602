//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::sync::Mutex;

use crate::api::Services;
use crate::network::Bound;
use crate::platform::{Meter, blocking, finished, spawn};

const FOLD_INTERVAL: Duration = Duration::from_secs(5);

pub struct Status {
    meter: Arc<Meter>,
    services: Arc<Services>,
    /// Scrapes take turns, so that many at once cannot crowd out clients.
    scraping: Arc<Mutex<()>>,
    /// Logs are recovered and have caught up once, declared topics exist, and the node is not stopping.
    pub ready: AtomicBool,
}

impl Status {
    pub fn new(meter: Arc<Meter>, services: Arc<Services>) -> Self {
        Self { meter, services, scraping: Arc::default(), ready: AtomicBool::new(false) }
    }
}

/// Serves until the runtime stops.
pub fn serve(bound: Bound, status: &Arc<Status>) {
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness));
    for socket in bound.sockets {
        tokio::spawn(axum::serve(socket, routes.clone().with_state(status.clone())).into_future());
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

async fn metrics(State(status): State<Arc<Status>>) -> impl IntoResponse {
    // A client that hangs up leaves the queue. Once the work has begun, its own task keeps the turn to the end.
    let turn = status.scraping.clone().lock_owned().await;
    let text = finished(spawn(async move {
        let _turn = turn;
        status.services.scrape().await
    }));
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text.await)
}

async fn readiness(State(status): State<Arc<Status>>) -> impl IntoResponse {
    match status.ready.load(Ordering::Relaxed) {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "starting, catching up or stopping\n"),
    }
}
