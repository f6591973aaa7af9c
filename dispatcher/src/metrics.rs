//! The dispatcher's metrics. Gauges come from a destination's owner alone. Counters stay until it is deleted.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus::{Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec};
use waystation_queue::DeadReason;
use waystation_queue::metrics::{REQUEST_BUCKETS, counter, gauge, histogram};

use crate::schedule::{Outcome, Schedule};

/// The labels of the reasons for a rebuild, in the order of `watchdog::Rebuild`.
pub(crate) const RESTART_REASONS: [&str; 4] = ["recycled", "failures", "stalled", "panicked"];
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
static RESTARTS: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("worker_restarts_total", "Times that a worker was rebuilt.", &["destination", "reason"]));
static IN_FLIGHT: LazyLock<IntGaugeVec> =
    LazyLock::new(|| gauge("deliveries_in_flight", "Requests under way.", &["destination"]));
static ONLINE: LazyLock<IntGaugeVec> =
    LazyLock::new(|| gauge("destination_online", "0 while the destination is offline, and else 1.", &["destination"]));
static BLOCKED_KEYS: LazyLock<IntGaugeVec> =
    LazyLock::new(|| gauge("blocked_keys", "Ordering keys that wait behind a rejected message.", &["destination"]));

/// One worker's series. Its gauges are removed when it is dropped.
pub(crate) struct Meters {
    id: String,
    /// The count and the durations of the attempts, for each outcome.
    attempts: [(IntCounter, Histogram); 3],
    lag: Histogram,
    in_flight: IntGauge,
    online: IntGauge,
    /// The series appears only once the number is known.
    blocked_keys: Option<IntGauge>,
}

impl Meters {
    /// Starts a destination's counters at zero, so that Prometheus sees their first increase.
    pub(crate) fn new(id: &str) -> Self {
        introduce_restarts(id);
        for reason in DEAD_REASONS {
            DEAD_LETTERS.with_label_values(&[id, reason.label()]);
        }
        let attempts = Outcome::LABELS
            .map(|result| (ATTEMPTS.with_label_values(&[id, result]), DURATION.with_label_values(&[id, result])));
        Self {
            id: id.into(),
            attempts,
            lag: LAG.with_label_values(&[id]),
            in_flight: IN_FLIGHT.with_label_values(&[id]),
            online: ONLINE.with_label_values(&[id]),
            blocked_keys: None,
        }
    }

    /// Counts an attempt. `lag` is the time since its message was accepted.
    pub(crate) fn attempt(&self, outcome: Outcome, took: Duration, lag: Duration) {
        let (count, duration) = &self.attempts[outcome.label_index()];
        count.inc();
        duration.observe(took.as_secs_f64());
        if outcome == Outcome::Success {
            self.lag.observe(lag.as_secs_f64());
        }
    }

    /// Brings the gauges up to date.
    pub(crate) fn show(&mut self, schedule: &Schedule, requests_in_flight: usize) {
        self.in_flight.set(requests_in_flight as i64);
        self.online.set(schedule.is_online().into());
        if let Some(count) = schedule.blocked_keys() {
            self.blocked_keys.get_or_insert_with(|| BLOCKED_KEYS.with_label_values(&[&self.id])).set(count as i64);
        }
    }
}

impl Drop for Meters {
    fn drop(&mut self) {
        for gauge in [&IN_FLIGHT, &ONLINE, &BLOCKED_KEYS] {
            _ = gauge.remove_label_values(&[&self.id]);
        }
    }
}

/// Counts a dead letter.
pub(crate) fn dead_letter(id: &str, reason: DeadReason) {
    DEAD_LETTERS.with_label_values(&[id, reason.label()]).inc();
}

/// Counts a rebuild.
pub(crate) fn restart(id: &str, reason: &str) {
    RESTARTS.with_label_values(&[id, reason]).inc();
}

/// Starts the counters of rebuilds at zero.
pub(crate) fn introduce_restarts(id: &str) {
    for reason in RESTART_REASONS {
        RESTARTS.with_label_values(&[id, reason]);
    }
}

/// Removes a deleted destination's counters. Removing a series that does not exist does no harm.
pub(crate) fn forget(id: &str) {
    for result in Outcome::LABELS {
        _ = ATTEMPTS.remove_label_values(&[id, result]);
        _ = DURATION.remove_label_values(&[id, result]);
    }
    for reason in RESTART_REASONS {
        _ = RESTARTS.remove_label_values(&[id, reason]);
    }
    for reason in DEAD_REASONS {
        _ = DEAD_LETTERS.remove_label_values(&[id, reason.label()]);
    }
    _ = LAG.remove_label_values(&[id]);
}
