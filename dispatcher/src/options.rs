//! What a dispatcher pod is started with.

use std::time::Duration;

/// The flags of one dispatcher pod. It does not implement `Debug`, since the proxy's URL may hold a password.
#[derive(Clone)]
pub struct Options {
    /// The most bytes that all bodies in memory may take.
    pub memory: usize,
    /// After this time no new request uses a connection, so that traffic follows a name to its new address.
    pub connection_lifetime: Duration,
    /// The HTTP proxy for deliveries.
    pub proxy: Option<url::Url>,
    /// Whether to log every attempt.
    pub delivery_log: bool,
    /// How long a stopping pod waits for its requests.
    pub shutdown_timeout: Duration,
}

/// The log target of the delivery log, whose lines are never rate-limited.
pub const DELIVERY_LOG: &str = "waystation::delivery";
