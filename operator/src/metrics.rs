//! The operator's metrics. The queue gauges come from here, so they are right when no dispatcher runs.

use std::collections::HashSet;
use std::sync::LazyLock;
use std::time::Duration;

use prometheus::{HistogramVec, IntCounterVec, IntGaugeVec};
use waystation_queue::metrics::{self, Dropped, REQUEST_BUCKETS, counter, gauge, histogram};
use waystation_queue::{ENDPOINT, Role};

use crate::admin::api::{HubStatus, QueueUse};
use crate::reconcile::Outcome;
use crate::reconcile::provision::DELETED;
use crate::resources::Finding;

static RECONCILES: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("reconciles_total", "Times that a resource was reconciled.", &["kind", "result"]));
static DURATION: LazyLock<HistogramVec> = LazyLock::new(|| {
    histogram(
        "reconcile_duration_seconds",
        "How long a pass over all resources took.",
        &["kind", "result"],
        &REQUEST_BUCKETS,
    )
});
static PODS: LazyLock<IntGaugeVec> = LazyLock::new(|| gauge("pods", "Live pods, as seen through NATS.", &["role"]));
static QUEUES: LazyLock<[IntGaugeVec; 4]> = LazyLock::new(|| {
    [
        ("queue_messages", "Messages in a queue."),
        ("queue_bytes", "Bytes that a queue uses."),
        ("queue_capacity_bytes", "Bytes that a queue may use."),
        ("queue_oldest_age_seconds", "How long a queue's first message has been in it."),
    ]
    .map(|(name, help)| gauge(name, help, &["destination", "queue"]))
});

/// `outcome` is missing if the whole pass failed.
pub(crate) fn reconciled(outcome: Option<&Outcome>, destinations: usize, took: Duration) {
    let stalled = |finding: &&Finding| finding.reason.is_stalled();
    let failed = outcome
        .map_or([destinations, 1], |o| [o.findings.values().filter(stalled).count(), stalled(&&o.settings).into()]);
    for ((kind, all), failed) in [("Destination", destinations), ("DispatchSettings", 1)].into_iter().zip(failed) {
        for (result, count) in [("success", all.saturating_sub(failed)), ("error", failed)] {
            RECONCILES.with_label_values(&[kind, result]).inc_by(count as u64);
            let duration = DURATION.with_label_values(&[kind, result]);
            if count > 0 {
                duration.observe(took.as_secs_f64());
            }
        }
    }
}

/// The gauges of a leading operator. They go away when it is dropped.
pub(crate) struct Gauges {
    shown: HashSet<(String, &'static str)>,
}

impl Gauges {
    pub(crate) fn new() -> Self {
        metrics::dropped(DELETED, Dropped::Purged, 0);
        Self { shown: HashSet::new() }
    }

    pub(crate) fn show(&mut self, status: &HubStatus) {
        let held = &status.endpoint_queue;
        let (messages, bytes, capacity_bytes, oldest_age_seconds) =
            (held.held, held.bytes, held.capacity_bytes, held.oldest_age_seconds);
        let endpoint = (ENDPOINT, "endpoint", QueueUse { messages, bytes, capacity_bytes, oldest_age_seconds });
        let queues = status
            .destinations
            .iter()
            .flat_map(|d| d.queues.iter().map(|(queue, used)| (&*d.id, queue.label(), *used)));
        let mut shown = HashSet::new();
        for (id, queue, used) in queues.chain([endpoint]) {
            let values = [used.messages, used.bytes, used.capacity_bytes, used.oldest_age_seconds.unwrap_or(0)];
            QUEUES
                .iter()
                .zip(values)
                .for_each(|(gauge, value)| gauge.with_label_values(&[id, queue]).set(value as i64));
            shown.insert((id.to_owned(), queue));
        }
        shown.difference(&self.shown).for_each(|(id, _)| metrics::introduce(id));
        for (id, queue) in self.shown.difference(&shown) {
            QUEUES.iter().for_each(|gauge| _ = gauge.remove_label_values(&[id, *queue]));
            if !status.destinations.iter().any(|destination| destination.id == *id) {
                metrics::forget(id);
            }
        }
        self.shown = shown;
        for role in [Role::Ingest, Role::Dispatcher] {
            PODS.with_label_values(&[role.label()])
                .set(status.pods.iter().filter(|pod| pod.role == role).count() as i64);
        }
    }
}

impl Drop for Gauges {
    fn drop(&mut self) {
        QUEUES.iter().chain([&*PODS]).for_each(IntGaugeVec::reset);
    }
}
