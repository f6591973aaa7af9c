//! The function that answers each route.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::routing::{MethodRouter, on};
use axum::{Extension, Router, middleware};
use tokio::net::TcpListener;
use waystation_api::Route;
use waystation_operator::Hub;
use waystation_operator::kubernetes::Scope;

use crate::access::{self, Callers, Identity, SignIn, authorize, guard};
use crate::error::ApiError;
use crate::{backup, cancel, charts, enable, history, inspect, ping, purge, replay, retry, routing, status};

/// Serves the admin API on loopback, until the future is dropped.
pub async fn serve(listener: TcpListener, hub: Arc<Hub>, callers: Callers) -> std::io::Result<()> {
    let port = listener.local_addr()?.port();
    let routes = routes(hub).layer(middleware::from_fn_with_state((callers, port), guard));
    axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>()).await
}

/// Serves it to callers who sign in. `policy` names the admission policy that vouches for logins.
pub async fn serve_signed_in(listener: TcpListener, hub: Arc<Hub>, scope: Scope, policy: String) {
    let sign_in = SignIn::new(scope, policy, routes(hub.clone()));
    tokio::join!(sign_in.serve(listener), sign_in.keep_up(&hub), sign_in.sweep());
}

/// The routes, for a caller in this process who has every right.
pub fn routes_of_owner(hub: Arc<Hub>) -> Router {
    routes(hub).layer(Extension(Identity::Owner("the local user")))
}

/// Every route checks its caller's rights. It fails for a request that has no [`Identity`].
fn routes(hub: Arc<Hub>) -> Router {
    let checked = |route| handler(route).route_layer(middleware::from_fn_with_state((hub.clone(), route), authorize));
    Route::ALL
        .iter()
        .fold(Router::new(), |routes, &route| routes.route(route.path(), checked(route)))
        .fallback(async || ApiError::new(404, "the admin API has no such route"))
        .with_state(hub)
}

fn handler(route: Route) -> MethodRouter<Arc<Hub>> {
    let method = route.method().try_into().expect("every route has a standard method");
    match route {
        Route::Me => on(method, access::me),
        Route::Status => on(method, status::status),
        Route::Chart => on(method, charts::chart),
        Route::Rates => on(method, charts::rates),
        Route::Explain => on(method, routing::route),
        Route::Destination => on(method, routing::destination),
        Route::Messages => on(method, inspect::messages),
        Route::Message => on(method, inspect::show),
        Route::Retry => on(method, retry::retry),
        Route::RetryMessages => on(method, retry::retry_messages),
        Route::Ping => on(method, ping::ping),
        Route::Enable => on(method, enable::enable),
        Route::Replay => on(method, replay::replay),
        Route::Cancel => on(method, cancel::cancel),
        Route::Purge => on(method, purge::purge),
        Route::Resend => on(method, history::resend),
        Route::History => on(method, history::settings),
        Route::Search => on(method, history::search),
        Route::Story => on(method, history::story),
        Route::Content => on(method, history::content),
        Route::Catalog => on(method, backup::catalog),
        Route::Backup => on(method, backup::step),
        Route::RestoreProgress => on(method, backup::progress),
        Route::Restore => on(method, backup::restore),
        Route::ForgetRestore => on(method, backup::start_over),
    }
}
