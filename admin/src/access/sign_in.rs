//! Serving signed-in callers.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::response::{IntoResponse, Response};
use http::{Request, Uri};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tower_service::Service;
use tracing::warn;
use waystation_api::TARGET_HEADER;
use waystation_operator::Hub;
use waystation_operator::kubernetes::Scope;

use super::caller::Identity;
use super::logins::Logins;
use super::rbac::Rbac;
use crate::error::ApiError;

/// The most connections. Further ones wait until one has closed.
const MAX_CONNECTIONS: usize = 512;
/// A connection is closed when it has not brought a whole head of a request for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEAD_BYTES: usize = 32 << 10;
/// How often the policy is checked, and old logins are deleted.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);
/// An install puts the policy in place a moment after the operator, so a shorter fault is not a trouble.
const FAULT_GRACE: Duration = Duration::from_secs(4);

/// The way in for callers who sign in.
pub(crate) struct SignIn {
    logins: Arc<Logins>,
    rbac: Arc<Rbac>,
    routes: Router,
}

impl SignIn {
    /// `policy` is the name of the admission policy, and of its binding.
    pub(crate) fn new(scope: Scope, policy: String, routes: Router) -> Arc<Self> {
        Arc::new(Self { logins: Logins::new(scope.clone(), policy).into(), rbac: Rbac::new(scope), routes })
    }

    /// Serves until the future is dropped.
    pub(crate) async fn serve(self: &Arc<Self>, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            while connections.try_join_next().is_some() {}
            if connections.len() >= MAX_CONNECTIONS {
                connections.join_next().await;
            }
            let Ok((socket, _)) = listener.accept().await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            _ = socket.set_nodelay(true);
            let sign_in = self.clone();
            let service = service_fn(move |request| {
                let sign_in = sign_in.clone();
                async move { Ok::<_, Infallible>(sign_in.answer(request).await.into_response()) }
            });
            let mut server = http1::Builder::new();
            server.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
            connections.spawn(server.serve_connection(TokioIo::new(socket), service));
        }
    }

    async fn answer(&self, mut request: Request<Incoming>) -> Result<Response, ApiError> {
        let user = self.rbac.user(self.logins.authenticate(request.headers()).await?);
        if let Some(target) = request.headers().get(TARGET_HEADER) {
            let target = Uri::try_from(target.as_bytes());
            *request.uri_mut() = target.map_err(|error| ApiError::new(400, format!("{TARGET_HEADER}: {error}")))?;
        }
        request.extensions_mut().insert(Identity::SignedIn(user, self.logins.clone()));
        let Ok(response) = self.routes.clone().call(request).await;
        Ok(response)
    }

    /// Keeps status up to date on whether sign-in works.
    pub(crate) async fn keep_up(&self, hub: &Hub) {
        let mut last_good = Instant::now();
        loop {
            match self.logins.policy.in_force_since().await {
                Ok(_) => {
                    last_good = Instant::now();
                    hub.set_sign_in_fault(None);
                }
                Err(off) if last_good.elapsed() > UPKEEP_INTERVAL + FAULT_GRACE => {
                    hub.set_sign_in_fault(Some(off.to_string()));
                }
                Err(_) => {}
            }
            sleep(UPKEEP_INTERVAL).await;
        }
    }

    /// Deletes old logins. It has a loop of its own, since a flood of them can make it slow.
    pub(crate) async fn sweep(&self) {
        loop {
            sleep(UPKEEP_INTERVAL).await;
            if let Err(error) = self.logins.sweep().await {
                warn!(%error, "cannot delete old logins");
            }
        }
    }
}
