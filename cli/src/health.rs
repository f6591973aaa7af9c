//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use http::{StatusCode, header};
use prometheus::{TEXT_FORMAT, TextEncoder};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

/// Serves until the handle is dropped. Health never depends on NATS, since restarting a pod would not mend that.
pub(crate) fn serve(
    listener: TcpListener,
    is_ready: impl Fn() -> bool + Send + Sync + 'static,
) -> AbortOnDropHandle<()> {
    let is_ready = Arc::new(is_ready);
    let ready = move || {
        std::future::ready(if is_ready() {
            (StatusCode::OK, "ready\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
        })
    };
    let metrics = async || {
        let text = TextEncoder::new().encode_to_string(&prometheus::gather());
        text.map(|text| ([(header::CONTENT_TYPE, TEXT_FORMAT)], text)).or(Err(StatusCode::INTERNAL_SERVER_ERROR))
    };
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready));
    AbortOnDropHandle::new(tokio::spawn(async move { _ = axum::serve(listener, routes).await }))
}
