//! The dispatcher's metrics. Gauges come from a destination's owner alone. Counters stay until it is deleted.

use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use prometheus::{Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec};
use waystation_message::DeadReason;
use waystation_telemetry::metrics::{REQUEST_BUCKETS, counter, gauge, histogram, introduce};

use crate::schedule::{Outcome, Schedule};

/// The labels of the reasons for a rebuild, in the order of `watchdog::Rebuild`.
pub(crate) const RESTART_REASONS: [&str; 4] = ["recycled", "failures", "stalled", "panicked"];
const DEAD_REASONS: [DeadReason; 5] =
    [DeadReason::GaveUp, DeadReason::Cancelled, DeadReason::Unreadable, DeadReason::FilterFailed, DeadReason::Expired];
const LAG_BUCKETS: [f64; 17] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 15.0, 60.0, 300.0, 1800.0, 7200.0, 86400.0, 604800.0,
];

static ATTEMPTS: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("delivery_attempts_total", "Attempts to deliver a message.", &["destination", "result"]));
static BATCHES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("delivery_batches_total", "Requests of destinations that have `batch`.", &["destination", "result"])
});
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

pub(crate) static CONNECTIONS: LazyLock<IntGauge> = LazyLock::new(|| {
    let help = "Connections to receivers that count toward the pod's limit, busy or idle.";
    gauge("delivery_connections", help, &[]).with_label_values::<&str>(&[])
});

/// Counts a batch's request. Its outcome is the best that any of its messages has had.
pub(crate) fn batch(destination: &str, outcome: Outcome) {
    BATCHES.with_label_values(&[destination, outcome.label()]).inc();
}

/// One worker's series. Its gauges are removed when it is dropped.
pub(crate) struct Meters {
    id: String,
    /// The count of the attempts for each outcome, once the destination has had a message.
    attempts: OnceLock<[IntCounter; 3]>,
    /// A histogram is many series, so each waits for its first value.
    durations: [OnceLock<Histogram>; 3],
    lag: OnceLock<Histogram>,
    in_flight: IntGauge,
    online: IntGauge,
    /// The series appears only once the number is known.
    blocked_keys: Option<IntGauge>,
}

impl Meters {
    pub(crate) fn new(id: &str) -> Self {
        Self {
            id: id.into(),
            attempts: OnceLock::new(),
            durations: Default::default(),
            lag: OnceLock::new(),
            in_flight: IN_FLIGHT.with_label_values(&[id]),
            online: ONLINE.with_label_values(&[id]),
            blocked_keys: None,
        }
    }

    /// Starts the destination's counters at zero, so that Prometheus sees their first increase. That waits for its first
    /// message, so an idle destination has none of them. Returns those of the attempts.
    pub(crate) fn introduce(&self) -> &[IntCounter; 3] {
        self.attempts.get_or_init(|| {
            let id = self.id.as_str();
            introduce(id);
            introduce_restarts(id);
            for reason in DEAD_REASONS {
                DEAD_LETTERS.with_label_values(&[id, reason.label()]);
            }
            Outcome::LABELS.map(|result| ATTEMPTS.with_label_values(&[id, result]))
        })
    }

    /// Counts an attempt. `lag` is the time since its message was accepted.
    pub(crate) fn attempt(&self, outcome: Outcome, took: Duration, lag: Duration) {
        self.introduce()[outcome.label_index()].inc();
        self.durations[outcome.label_index()]
            .get_or_init(|| DURATION.with_label_values(&[&self.id, Outcome::LABELS[outcome.label_index()]]))
            .observe(took.as_secs_f64());
        if outcome == Outcome::Success {
            self.lag.get_or_init(|| LAG.with_label_values(&[&self.id])).observe(lag.as_secs_f64());
        }
    }

    /// Brings the gauges up to date.
    pub(crate) fn show(&mut self, schedule: &Schedule, requests_in_flight: usize) {
        self.in_flight.set(requests_in_flight as i64);
        // A disabled destination is not probed, and has an alert of its own.
        self.online.set((schedule.is_online() || schedule.is_disabled()).into());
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
        _ = BATCHES.remove_label_values(&[id, result]);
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
