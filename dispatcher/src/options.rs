//! What a dispatcher pod is started with.

use std::time::Duration;

use crate::NoProxy;

/// The flags of one dispatcher pod. It does not implement `Debug`, since the proxy's URL may hold a password.
#[derive(Clone)]
pub struct Options {
    /// The most bytes that all bodies in memory may take.
    pub memory: usize,
    /// After this time no new request uses a connection, so that traffic follows a name to its new address.
    pub connection_lifetime: Duration,
    /// The HTTP proxy for deliveries.
    pub proxy: Option<url::Url>,
    /// The hosts that skip the proxy.
    pub no_proxy: NoProxy,
    /// Whether to log every attempt.
    pub delivery_log: bool,
    /// How long a stopping pod waits for its requests.
    pub shutdown_timeout: Duration,
}

impl Options {
    /// The proxy through which this URL is reached, if any.
    pub(crate) fn proxy_for(&self, url: &url::Url) -> Option<&url::Url> {
        self.proxy.as_ref().filter(|_| !self.no_proxy.covers(url))
    }
}

/// The log target of the delivery log, whose lines are never rate-limited.
pub const DELIVERY_LOG: &str = "waystation::delivery";
