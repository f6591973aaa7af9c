//! What the services tell a monitoring system: Prometheus [`metrics`], and OpenTelemetry [`traces`].

mod gauge_table;
pub mod metrics;
pub mod traces;

pub use gauge_table::GaugeTable;
