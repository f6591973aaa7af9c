//! What an ingest pod's flags set.

use std::time::Duration;

/// The limits of one ingest pod.
#[derive(Clone, Debug)]
pub struct Options {
    /// The most connections from senders.
    pub max_connections: usize,
    /// The most copies being stored at one time. It must be at least 4.
    pub max_copies: usize,
    /// The bytes of all bodies being received or stored.
    pub memory: usize,
    /// How long a body may take to arrive.
    pub request_timeout: Duration,
    /// How long a connection is kept between requests.
    pub idle_timeout: Duration,
    /// Whether nothing is accepted while the settings list no sender.
    pub requires_senders: bool,
    /// How long the pod goes on accepting after it is told to stop, while load balancers learn of it.
    pub shutdown_delay: Duration,
}

impl Options {
    /// One sender may hold half of this, which is four copies for each of the default 4,096 connections.
    pub const DEFAULT_MAX_COPIES: u32 = 32_768;
}
