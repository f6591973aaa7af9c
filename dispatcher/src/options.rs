//! What a dispatcher pod is started with.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use http::StatusCode;

use crate::NoProxy;

/// The flags of one dispatcher pod. It does not implement `Debug`, since the proxy's URL may hold a password.
#[derive(Clone)]
pub struct Options {
    /// The most bytes that all bodies in memory may take.
    pub memory: usize,
    /// The most connections to receivers, busy or idle.
    pub max_connections: usize,
    /// After this time no new request uses a connection, so that traffic follows a name to its new address.
    pub connection_lifetime: Duration,
    /// The HTTP proxy for deliveries.
    pub proxy: ProxySettings,
    /// Where AWS's STS is, in place of each region's own.
    pub sts_url: Option<url::Url>,
    /// Whether to log every attempt.
    pub delivery_log: bool,
    /// How long a stopping pod waits for its requests.
    pub shutdown_timeout: Duration,
    /// What answers every delivery in place of the network. Only a simulation sets it.
    pub stand_in: Option<StandIn>,
}

/// Answers a request that has this URL and body.
pub type StandIn = Arc<dyn Fn(&url::Url, Bytes) -> BoxFuture<'static, StatusCode> + Send + Sync>;

/// Which HTTP proxy is used, and for what.
#[derive(Clone, Default)]
pub struct ProxySettings {
    /// The proxy, if there is one.
    pub url: Option<url::Url>,
    /// The hosts that skip it.
    pub exceptions: NoProxy,
}

impl ProxySettings {
    /// The proxy through which this URL is reached, if any.
    pub(crate) fn for_url(&self, url: &url::Url) -> Option<&url::Url> {
        self.url.as_ref().filter(|_| !self.exceptions.covers(url))
    }
}

/// The log target of the delivery log, whose lines are never rate-limited.
pub const DELIVERY_LOG: &str = "waystation::delivery";
