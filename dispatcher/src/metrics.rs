//! The dispatcher's metrics. Gauges come from a destination's owner alone. Counters stay until it is deleted.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus::{Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec};
use waystation_queue::DeadReason;
use waystation_queue::metrics::{REQUEST_BUCKETS, counter, gauge, histogram};

use crate::schedule::Outcome;
use crate::watchdog::Rebuild;

const DEAD_REASONS: [DeadReason; 3] = [DeadReason::GaveUp, DeadReason::Cancelled, DeadReason::Unreadable];
const LAG_BUCKETS: [f64; 17] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 15.0, 60.0, 300.0, 1800.0, 7200.0, 86400.0, 604800.0,
];

static ATTEMPTS: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("delivery_attempts_total", "Requests to destinations.", &["destination", "result"]));
static DURATION: LazyLock<HistogramVec> = LazyLock::new(|| {
    histogram("delivery_duration_seconds", "How long requests took.", &["destination", "result"], &REQUEST_BUCKETS)
});
static LAG: LazyLock<HistogramVec> =
    LazyLock::new(|| histogram("delivery_lag_seconds", "From accepted to delivered.", &["destination"], &LAG_BUCKETS));
static DEAD_LETTERS: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("dead_letters_total", "Messages that became dead letters.", &["destination", "reason"]));
pub(crate) static RESTARTS: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("worker_restarts_total", "Times that a worker was rebuilt.", &["destination", "reason"]));
static GAUGES: LazyLock<[IntGaugeVec; 3]> = LazyLock::new(|| {
    [
        gauge("deliveries_in_flight", "Requests under way.", &["destination"]),
        gauge("destination_online", "0 while the destination is offline, and else 1.", &["destination"]),
        gauge("blocked_keys", "Ordering keys that wait behind a rejected message.", &["destination"]),
    ]
});

/// One worker's series.
pub(crate) struct Meters {
    id: String,
    attempts: [(IntCounter, Histogram); 3],
    lag: Histogram,
    pub in_flight: IntGauge,
    pub online: IntGauge,
    pub blocked_keys: IntGauge,
}

impl Meters {
    pub(crate) fn new(id: &str) -> Self {
        introduce_restarts(id);
        DEAD_REASONS.iter().for_each(|dead_reason| _ = DEAD_LETTERS.with_label_values(&[id, dead_reason.label()]));
        let attempts =
            Outcome::LABELS.map(|r| (ATTEMPTS.with_label_values(&[id, r]), DURATION.with_label_values(&[id, r])));
        let [in_flight, online, blocked_keys] = GAUGES.each_ref().map(|gauge| gauge.with_label_values(&[id]));
        Self { id: id.into(), attempts, lag: LAG.with_label_values(&[id]), in_flight, online, blocked_keys }
    }

    pub(crate) fn attempt(&self, outcome: Outcome, took: Duration, lag: Duration) {
        let (count, duration) = &self.attempts[outcome as usize];
        count.inc();
        duration.observe(took.as_secs_f64());
        if outcome == Outcome::Success {
            self.lag.observe(lag.as_secs_f64());
        }
    }
}

impl Drop for Meters {
    fn drop(&mut self) {
        GAUGES.iter().for_each(|gauge| _ = gauge.remove_label_values(&[&self.id]));
    }
}

pub(crate) fn dead_letter(id: &str, dead_reason: DeadReason) {
    DEAD_LETTERS.with_label_values(&[id, dead_reason.label()]).inc();
}

pub(crate) fn introduce_restarts(id: &str) {
    Rebuild::LABELS.iter().for_each(|reason| _ = RESTARTS.with_label_values(&[id, reason]));
}

pub(crate) fn forget(id: &str) {
    for result in Outcome::LABELS {
        _ = (ATTEMPTS.remove_label_values(&[id, result]), DURATION.remove_label_values(&[id, result]));
    }
    Rebuild::LABELS.iter().for_each(|reason| _ = RESTARTS.remove_label_values(&[id, reason]));
    DEAD_REASONS.iter().for_each(|dead_reason| _ = DEAD_LETTERS.remove_label_values(&[id, dead_reason.label()]));
    _ = LAG.remove_label_values(&[id]);
}
