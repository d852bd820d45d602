//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;

use crate::network::Bound;
use crate::platform::{Meter, blocking};
use crate::replication::Replicas;

const FOLD_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Status {
    pub meter: Arc<Meter>,
    pub replicas: Arc<Replicas>,
    /// Logs are recovered and have caught up once, and the node is not stopping.
    pub ready: AtomicBool,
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
    let text = blocking(move || {
        let (partitions, offline) = status.replicas.view().health();
        status.meter.gauge("ottla_partitions", "Partitions on this broker.").set(partitions as f64);
        status
            .meter
            .gauge("ottla_offline_partitions", "Partitions out of service after a disk error or damage.")
            .set(offline as f64);
        status.meter.render()
    });
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text.await)
}

async fn readiness(State(status): State<Arc<Status>>) -> impl IntoResponse {
    match status.ready.load(Ordering::Relaxed) {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "starting, catching up or stopping\n"),
    }
}
