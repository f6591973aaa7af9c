//! The dispatcher, which delivers stored messages to their destinations.
//!
//! | Module | Job |
//! |---|---|
//! | `ownership` | Claims this pod's share of the destinations, and runs a worker for each |
//! | `worker` | Carries out one destination's schedule, in NATS and over HTTP |
//! | `schedule` | Makes every decision of a worker, with no I/O: retries, ordering and the circuit breaker |
//! | `http` | Makes one request |
//! | `release` | Releases held messages from the endpoint queue |
//!
//! The other modules are small things that the worker and the releaser share.

mod budget;
mod clock;
mod http;
mod metrics;
mod no_proxy;
mod options;
mod ownership;
mod pod;
mod recent;
mod release;
mod reporter;
mod schedule;
mod slots;
mod watchdog;
mod worker;

pub use no_proxy::{InvalidNoProxy, NoProxy};
pub use options::{DELIVERY_LOG, Options, ProxySettings, StandIn};
pub use ownership::run;

pub use self::http::{Preview, PreviewError, fetch_document, preview};
