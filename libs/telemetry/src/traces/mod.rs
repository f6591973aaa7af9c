//! OpenTelemetry traces: a span for each request to ingest, and one for each attempt.
//!
//! Ingest writes its span into the `traceparent` header that is stored with the message. The dispatcher reads it from
//! there, so a trace needs nothing more in NATS, and pods with and without traces can run side by side.
//!
//! Until [`start`] has found a collector in the environment, every span here is empty and does nothing.

mod environment;
mod export;
mod propagation;
mod spans;

pub use export::{Exporting, start};
pub use spans::{AttemptSpan, IngestSpan};
