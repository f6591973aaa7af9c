//! The console's routes, and what every request passes through.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, DefaultBodyLimit, Request, State};
use axum::middleware::{self, Next};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use axum::routing::{MethodRouter, get, post};
use http::{HeaderName, HeaderValue, StatusCode, header};
use tokio::net::TcpListener;
use waystation_api::{CallError, Client};

use crate::access::{self, Access, SECURITY_HEADERS};
use crate::offers::Offers;
use crate::pages::{action, destination, message, messages, overview, resend, route};
use crate::recent::Recent;
use crate::state::{Admits, Console};
use crate::view::frame::{self, Page};

/// The largest form, which is that of a pasted request. Once in base64, it still fits in a call to the admin API.
const MAX_FORM_BYTES: usize = 1 << 20;

/// How long a page waits for the hub. The hub gives up on NATS sooner than this.
const PAGE_TIMEOUT: Duration = Duration::from_secs(15);

/// How a console is set up.
pub struct Options {
    /// No action is offered or served.
    pub read_only: bool,
    /// Is given a new address whenever the last one has been used.
    pub announce: Box<dyn Fn(&str) + Send + Sync>,
    /// The [`Server::session`] of an earlier console, whose browsers are to stay signed in.
    pub session: Option<String>,
    /// A check that every connection must pass as well.
    pub admits: Option<Admits>,
}

/// A console that has its address, and is ready to serve.
pub struct Server {
    listener: TcpListener,
    console: Arc<Console>,
}

impl Server {
    /// A console on this listener, which must be on loopback.
    pub fn new(listener: TcpListener, admin: Client, options: Options) -> io::Result<Self> {
        let console = Console {
            admin: admin.within(PAGE_TIMEOUT),
            patient_admin: admin,
            access: Access::new(listener.local_addr()?, options.session, options.announce),
            admits: options.admits,
            jobs: Recent::default(),
            trials: Recent::default(),
            offers: Offers::new(options.read_only),
        };
        Ok(Self { listener, console: Arc::new(console) })
    }

    /// The URL that signs one browser in.
    pub fn address(&self) -> String {
        self.console.access.address()
    }

    /// The secret that signed-in browsers have.
    pub fn session(&self) -> &str {
        self.console.access.session()
    }

    /// Serves until the future is dropped.
    pub async fn serve(self) -> io::Result<()> {
        axum::serve(self.listener, routes(self.console).into_make_service_with_connect_info::<SocketAddr>()).await
    }
}

fn routes(console: Arc<Console>) -> Router {
    let mut pages = Router::new()
        .route("/", get(overview::show))
        .route("/destination", get(destination::show))
        .route("/messages", get(messages::show))
        .route("/message", get(message::show))
        .route("/message/body", get(message::download))
        .route("/route", get(route::show).post(route::submit));
    if !console.offers.read_only {
        pages = pages
            .route("/resend", get(resend::show))
            .route("/actions", post(action::create))
            .route("/actions/{id}", get(action::show))
            .route("/actions/{id}/confirm", post(action::confirm))
            .route("/actions/{id}/stop", post(action::stop));
    }
    pages
        .fallback(async || Page::from(CallError::NotFound("the console has no such page".into())))
        .layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
        .layer(middleware::from_fn_with_state(console.clone(), require_session))
        // The page that asks a browser to sign in needs these, and they hold nothing of the hub.
        .route("/console.css", asset("text/css; charset=utf-8", include_str!("../assets/console.css")))
        .route("/console.js", asset("text/javascript; charset=utf-8", include_str!("../assets/console.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("../assets/icon.svg")))
        .layer(middleware::from_fn_with_state(console.clone(), guard_and_frame))
        .with_state(console)
}

fn asset(content_type: &'static str, content: &'static str) -> MethodRouter<Arc<Console>> {
    get(async move || ([(header::CONTENT_TYPE, content_type)], content))
}

async fn guard_and_frame(State(console): State<Arc<Console>>, request: Request, next: Next) -> Response {
    let mut response = match access::check_origin(request.method(), request.headers()) {
        Ok(()) => {
            let is_signed_in = console.access.is_signed_in(request.headers());
            let response = next.run(request).await;
            let me = (is_signed_in && response.status() != StatusCode::FORBIDDEN).then(|| console.offers.me());
            frame::around(response, &me.unwrap_or_default(), console.offers.read_only).await
        }
        Err(cause) => (StatusCode::FORBIDDEN, cause).into_response(),
    };
    for (name, value) in SECURITY_HEADERS {
        response.headers_mut().insert(HeaderName::from_static(name), HeaderValue::from_static(value));
    }
    response
}

async fn require_session(
    State(console): State<Arc<Console>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    let access = &console.access;
    if let Some(admits) = console.admits
        && !admits(peer, access.port()).await
    {
        return (StatusCode::FORBIDDEN, "only the user who started this hub, and root, may use its console")
            .into_response();
    }
    let token = request.uri().query().and_then(|query| query.strip_prefix("token="));
    // The redirect takes the token out of the address bar and the browser's history.
    if let Some(cookie) = token.and_then(|token| access.sign_in(token)) {
        let cookies = AppendHeaders([(header::SET_COOKIE, cookie), (header::SET_COOKIE, access.remember(""))]);
        return (cookies, Redirect::to(access.remembered(request.headers()).as_deref().unwrap_or("/"))).into_response();
    }
    if !access.is_signed_in(request.headers()) {
        let opens_a_page = request.headers().get("sec-fetch-dest").is_some_and(|dest| dest == "document");
        let wanted = (opens_a_page && token.is_none() && request.method() == http::Method::GET).then(|| request.uri());
        let cookie = wanted.map(|uri| (header::SET_COOKIE, access.remember(&uri.to_string())));
        return (AppendHeaders(cookie), Page::signed_out()).into_response();
    }
    if token.is_some() {
        return Redirect::to("/").into_response();
    }
    console.offers.refresh(&console.admin).await;
    next.run(request).await
}
