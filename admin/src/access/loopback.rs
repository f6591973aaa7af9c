//! Keeping web pages, and on a machine other users, away from the admin API on loopback.

use std::net::{IpAddr, SocketAddr};

use axum::extract::{ConnectInfo, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, header};
use waystation_api::GUARD_HEADER;

use super::caller::Identity;
use super::local_user;
use crate::error::ApiError;

/// Who may call the admin API, of those that can reach it.
#[derive(Clone, Copy, PartialEq)]
pub enum Callers {
    /// In a pod, only a port-forward reaches loopback, and Kubernetes has checked that.
    Anyone,
    /// On a machine, only the user who runs the hub, and root.
    OwnerAndRoot,
}

/// Every request on loopback passes through this.
pub(crate) async fn guard(
    State((callers, port)): State<(Callers, u16)>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Response {
    if callers == Callers::OwnerAndRoot && !local_user::is_owner_or_root(peer, port).await {
        return ApiError::new(403, "only the user who started this hub, and root, may use its admin API")
            .into_response();
    }
    let name = match callers {
        Callers::Anyone => "a forwarded port",
        Callers::OwnerAndRoot => "the local user",
    };
    request.extensions_mut().insert(Identity::Owner(name));
    match check_caller(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(cause) => ApiError::new(403, cause).into_response(),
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
