//! The admin API. It has no login: it listens on loopback only, so reaching it takes a port-forward, which
//! Kubernetes RBAC guards.

pub mod api;
mod change;
mod inspect;

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::Request;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use http::{HeaderMap, StatusCode, header};
use tokio::net::TcpListener;
use waystation_crds::DestinationId;
use waystation_queue::{ENDPOINT, Entry, Error, Queues, Snapshot};

use crate::Hub;
use crate::reconcile::plan::id_of;
use api::{GUARD_HEADER, Problem};

/// The log target of each change, whose lines are never rate-limited.
pub const AUDIT_LOG: &str = "waystation::admin";

type Answer<T> = Result<Json<T>, Problem>;

pub async fn serve(listener: TcpListener, hub: Arc<Hub>) -> std::io::Result<()> {
    let routes = Router::new()
        .route("/v1/status", get(inspect::status))
        .route("/v1/destinations/{id}/messages", get(inspect::messages))
        .route("/v1/destinations/{id}/messages/{message}", get(inspect::show))
        .route("/v1/destinations/{id}/retry", post(change::retry))
        .route("/v1/destinations/{id}/replay", post(change::replay))
        .route("/v1/destinations/{id}/cancel", post(change::cancel))
        .route("/v1/destinations/{id}/purge", post(change::purge))
        .fallback(async || refuse(404, "the admin API has no such route"))
        .layer(middleware::from_fn(guard))
        .with_state(hub);
    axum::serve(listener, routes).await
}

async fn guard(request: Request, next: Next) -> Response {
    match check_caller(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(cause) => refuse(403, cause).into_response(),
    }
}

/// A page in the user's browser can reach loopback too. It cannot send the guard header without a preflight, which
/// is never granted, and a page that has rebound its own name to loopback still sends that name as `Host`.
fn check_caller(headers: &HeaderMap) -> Result<(), &'static str> {
    let host = headers.get(header::HOST).and_then(|host| http::uri::Authority::try_from(host.as_bytes()).ok());
    let is_loopback = |host: &str| {
        host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    if headers.contains_key(header::ORIGIN) {
        Err("web pages may not call the admin API")
    } else if !host.is_some_and(|host| is_loopback(host.host())) {
        Err("the Host header must be localhost or a loopback address")
    } else if !headers.contains_key(GUARD_HEADER) {
        Err("the header `Waystation-Admin: 1` is required")
    } else {
        Ok(())
    }
}

fn refuse(status: u16, detail: impl Into<String>) -> Problem {
    Problem { status, detail: detail.into() }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        refuse(503, error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (status, [(header::CONTENT_TYPE, "application/problem+json")], Json(self)).into_response()
    }
}

/// The queues that an id in a request stands for.
struct Subject {
    id: String,
    queues: Queues,
    /// Missing for orphaned queues and the endpoint queue.
    entry: Option<Entry>,
    snapshot: Snapshot,
}

impl Subject {
    async fn find(hub: &Hub, id: &str) -> Result<Self, Problem> {
        let snapshot = Snapshot::load(&hub.nats).await?.map(|(snapshot, _)| snapshot).unwrap_or_default();
        if id == ENDPOINT {
            return Ok(Self { id: id.into(), queues: Queues::endpoint(&hub.nats), entry: None, snapshot });
        }
        let wanted = DestinationId::new(id).ok();
        let mut known: Vec<_> =
            snapshot.destinations.iter().filter_map(|entry| Some((id_of(entry)?, Some(entry.clone())))).collect();
        let place = |known: &[(DestinationId, _)]| known.iter().position(|(id, _)| Some(id) == wanted.as_ref());
        if place(&known).is_none() {
            for holder in hub.layout.list().await?.values().filter_map(|info| info.holder()) {
                if !known.iter().any(|(id, _)| *id == holder.id) {
                    known.push((holder.id, None));
                }
            }
        }
        let place = place(&known).ok_or_else(|| Problem::unknown_id(id, known.iter().map(|(id, _)| id.as_str())))?;
        let (id, entry) = known.swap_remove(place);
        Ok(Self { id: id.to_string(), queues: Queues::of(&hub.nats, &id), entry, snapshot })
    }
}
