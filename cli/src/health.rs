//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use http::{StatusCode, header};
use prometheus::{TEXT_FORMAT, TextEncoder};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;
use waystation_telemetry::metrics::gather;

/// What a process says about itself.
pub(crate) trait Health: Send + Sync + 'static {
    /// Whether it could do its work without a restart. This never depends on NATS, which a restart would not fix.
    fn is_alive(&self) -> bool;
    /// Whether it can do its work now.
    fn is_ready(&self) -> bool;
}

/// Serves until the handle is dropped.
pub(crate) fn serve(listener: TcpListener, health: Arc<dyn Health>) -> AbortOnDropHandle<()> {
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(liveness))
        .route("/readyz", get(readiness))
        .with_state(health);
    AbortOnDropHandle::new(tokio::spawn(async move { _ = axum::serve(listener, routes).await }))
}

async fn metrics() -> impl IntoResponse {
    let parts = gather().map(|family| TextEncoder::new().encode_to_string(&[family]));
    ([(header::CONTENT_TYPE, TEXT_FORMAT)], Body::from_stream(futures::stream::iter(parts)))
}

async fn liveness(State(health): State<Arc<dyn Health>>) -> impl IntoResponse {
    if health.is_alive() { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "a task has died\n") }
}

async fn readiness(State(health): State<Arc<dyn Health>>) -> impl IntoResponse {
    if health.is_ready() { (StatusCode::OK, "ready\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
}
