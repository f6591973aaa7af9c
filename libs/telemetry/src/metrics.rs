//! The metrics that more than one service counts in, and the means to define others.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex, PoisonError};

use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, Registry};

/// A registry for each metric, by its name. Gathering copies every series of a registry, and a pod can have 600,000.
static REGISTRIES: Mutex<BTreeMap<String, Registry>> = Mutex::new(BTreeMap::new());

/// Gathers one metric at a time, and then those of the process itself.
pub fn gather() -> impl Iterator<Item = MetricFamily> {
    let registries = Vec::from_iter(REGISTRIES.lock().unwrap_or_else(PoisonError::into_inner).values().cloned());
    registries.into_iter().chain([prometheus::default_registry().clone()]).flat_map(|registry| registry.gather())
}

pub(crate) fn register<M: Collector + Clone + 'static>(metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("metric names and labels are valid");
    let mut registries = REGISTRIES.lock().unwrap_or_else(PoisonError::into_inner);
    let registry = registries.entry(metric.desc()[0].fq_name.clone()).or_default();
    registry.register(Box::new(metric.clone())).expect("each metric is defined once");
    metric
}

/// Defines the counter `waystation_<name>`.
pub fn counter(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    register(IntCounterVec::new(Opts::new(name, help).namespace("waystation"), labels))
}

/// Defines the gauge `waystation_<name>`.
pub fn gauge(name: &str, help: &str, labels: &[&str]) -> IntGaugeVec {
    register(IntGaugeVec::new(Opts::new(name, help).namespace("waystation"), labels))
}

/// Defines the histogram `waystation_<name>`.
pub fn histogram(name: &str, help: &str, labels: &[&str], buckets: &[f64]) -> HistogramVec {
    register(HistogramVec::new(HistogramOpts::new(name, help).namespace("waystation").buckets(buckets.into()), labels))
}

/// Bounds for the time that one request takes, in seconds.
pub const REQUEST_BUCKETS: [f64; 14] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

static DROPPED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "dropped_messages_total",
        "Copies that will never be delivered and were not kept.",
        &["destination", "reason"],
    )
});
static FILTER_ERRORS: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("filter_errors_total", "Messages on which a filter could not decide.", &["destination"]));
static QUEUE_FULL: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("ingest_queue_full_total", "Messages refused because this queue was full.", &["destination"])
});

/// Why a copy was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dropped {
    /// The queue was full, and its destination allows dropping.
    QueueFull,
    /// The one attempt for a destination that is not durable failed.
    NotDurable,
    /// NATS did not take the copy for a destination that is not durable, or the message had too many copies.
    NotStored,
    /// The message was given up, and dead letters are not kept.
    GaveUp,
    /// The message was cancelled, and dead letters are not kept.
    Cancelled,
    /// Someone purged it.
    Purged,
    /// Its stream vanished from NATS.
    StreamLost,
    /// It was stored before the filters could be run on it, and then matched nothing.
    Unmatched,
    /// Its Destination has no queues.
    NoQueue,
    /// The filter could not decide on it, and dead letters are not kept.
    FilterFailed,
    /// It was older than `maxAge`, and dead letters are not kept.
    Expired,
    /// Its destination is disabled.
    Disabled,
}

/// The label of each reason, in the order of the variants.
const REASONS: [&str; 12] = [
    "queue_full",
    "not_durable",
    "not_stored",
    "gave_up",
    "cancelled",
    "purged",
    "stream_lost",
    "unmatched",
    "no_queue",
    "filter_failed",
    "expired",
    "disabled",
];

impl Dropped {
    /// The reason's name in metrics and history.
    pub fn label(self) -> &'static str {
        REASONS[self as usize]
    }
}

/// Counts copies that will never be delivered.
pub fn dropped(destination: &str, reason: Dropped, messages: u64) {
    DROPPED.with_label_values(&[destination, reason.label()]).inc_by(messages);
}

/// Counts a message that was refused because this destination's queue was full.
pub fn queue_full(destination: &str) {
    QUEUE_FULL.with_label_values(&[destination]).inc();
}

/// Counts a message on which this destination's filter could not decide.
pub fn filter_error(destination: &str) {
    FILTER_ERRORS.with_label_values(&[destination]).inc();
}

/// Starts a destination's counters at zero, so that Prometheus sees their first increase. That waits for its first
/// message, so an idle destination has none of them.
pub fn introduce(destination: &str) {
    for reason in REASONS {
        DROPPED.with_label_values(&[destination, reason]);
    }
    FILTER_ERRORS.with_label_values(&[destination]);
    QUEUE_FULL.with_label_values(&[destination]);
}

/// Removes the series of a destination that is gone.
pub fn forget(destination: &str) {
    for reason in REASONS {
        _ = DROPPED.remove_label_values(&[destination, reason]);
    }
    _ = FILTER_ERRORS.remove_label_values(&[destination]);
    _ = QUEUE_FULL.remove_label_values(&[destination]);
}
