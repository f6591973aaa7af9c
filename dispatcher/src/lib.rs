//! HTTP out.
//!
//! - `supervisor` claims this pod's share of the destinations (`spread`), and runs a `worker` for each.
//! - A worker is a thin shell around `schedule`, which makes every decision and does no I/O.
//! - `courier` makes one attempt over a connection from `pool` and `dial`, and
//!   `broker` releases the endpoint queue.

mod budget;
mod clock;
mod http;
mod metrics;
mod ownership;
mod pod;
mod recent;
mod release;
mod reporter;
mod schedule;
mod watchdog;
mod worker;

use std::time::Duration;

pub use ownership::run;

/// The settings of one dispatcher pod. Has no `Debug`, since the proxy's URL may hold a password.
#[derive(Clone)]
pub struct Options {
    /// The bytes of all bodies in memory.
    pub memory: usize,
    /// After this no new request uses a connection, so that traffic follows a name to its new address.
    pub connection_lifetime: Duration,
    pub proxy: Option<url::Url>,
    /// Whether to log every attempt.
    pub delivery_log: bool,
    /// How long a stopping pod waits for its requests.
    pub shutdown_timeout: Duration,
}

/// The log target of the delivery log, whose lines are never rate-limited.
pub const DELIVERY_LOG: &str = "waystation::delivery";
