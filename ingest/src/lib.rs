//! HTTP in. A request is admitted within limits (`server`, `body`), its sender is verified (`senders`), its headers
//! are made ready to forward (`headers`, [`via`]), and it is routed, stored and answered (`accept`, `answer`).

mod accept;
mod answer;
mod body;
mod cors;
mod headers;
mod metrics;
mod senders;
mod server;
pub mod via;

use std::time::Duration;

pub use headers::end_to_end;
pub use server::serve;

/// The limits of one ingest pod.
#[derive(Clone, Debug)]
pub struct Options {
    pub max_connections: usize,
    /// The bytes of all bodies being received or stored.
    pub memory: usize,
    /// How long a body may take to arrive.
    pub request_timeout: Duration,
    /// How long the pod goes on accepting after it is told to stop, while load balancers learn of it.
    pub shutdown_delay: Duration,
}
