//! The operator's metrics. The queue gauges come from here, so they are right when no dispatcher runs.

use std::collections::HashSet;
use std::sync::LazyLock;
use std::time::Duration;

use prometheus::{HistogramVec, IntCounterVec, IntGaugeVec};
use waystation_api::{HubStatus, PoolStatus, QueueUse, Severity, Trouble};
use waystation_message::{ENDPOINT, Queue, Role};
use waystation_telemetry::GaugeTable;
use waystation_telemetry::metrics::{self, Dropped, REQUEST_BUCKETS, counter, gauge, histogram};

/// Stands for the destination in the count of what was purged with it, since its own series go away.
pub const DELETED: &str = "_deleted";

/// Stands for the destination in a trouble of the whole hub.
const WHOLE_HUB: &str = "_hub";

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
static TROUBLE: LazyLock<GaugeTable> =
    LazyLock::new(|| GaugeTable::new("trouble", "1 while status shows this trouble.", ["destination", "kind"]));
static INFO: LazyLock<GaugeTable> = LazyLock::new(|| {
    let help = "1 for each Destination, with its namespace.";
    GaugeTable::new("destination_info", help, ["destination", "destination_namespace"])
});
static POOL: LazyLock<[IntGaugeVec; 2]> = LazyLock::new(|| {
    [
        gauge("storage_pool_bytes", "Bytes that the hub may use in NATS.", &[]),
        gauge("storage_pool_used_bytes", "Bytes of the pool that streams have reserved.", &[]),
    ]
});
static QUEUES: LazyLock<[GaugeTable; 4]> = LazyLock::new(|| {
    [
        ("queue_messages", "Messages in a queue."),
        ("queue_bytes", "Bytes that a queue uses."),
        ("queue_capacity_bytes", "Bytes that a queue may use."),
        ("queue_oldest_age_seconds", "How long a queue's first message has been in it."),
    ]
    .map(|(name, help)| GaugeTable::new(name, help, ["destination", "queue"]))
});

/// Counts one pass over `all` resources of a kind, of which `failed` could not be put in force.
pub(crate) fn reconciled(kind: &str, all: usize, failed: usize, took: Duration) {
    for (result, count) in [("success", all.saturating_sub(failed)), ("error", failed)] {
        RECONCILES.with_label_values(&[kind, result]).inc_by(count as u64);
        let duration = DURATION.with_label_values(&[kind, result]);
        if count > 0 {
            duration.observe(took.as_secs_f64());
        }
    }
}

/// A pool whose size is not known has no series.
fn show_pool(pool: Option<PoolStatus>) {
    let [size, used] = &*POOL;
    match pool {
        Some(pool) => {
            size.with_label_values::<&str>(&[]).set(pool.bytes as i64);
            used.with_label_values::<&str>(&[]).set(pool.used_bytes as i64);
        }
        None => {
            size.reset();
            used.reset();
        }
    }
}

/// The gauges of a leading operator. They go away when it is dropped.
pub(crate) struct Gauges {
    destinations: HashSet<String>,
}

impl Gauges {
    pub(crate) fn new() -> Self {
        metrics::dropped(DELETED, Dropped::Purged, 0);
        metrics::introduce(ENDPOINT);
        Self { destinations: HashSet::new() }
    }

    pub(crate) fn show(&mut self, status: &HubStatus) {
        show_pool(status.pool);
        show_queues(status);
        crate::history::show(status.history.as_ref());
        for role in [Role::Ingest, Role::Dispatcher] {
            let pods = status.pods.iter().filter(|pod| pod.role == role).count();
            PODS.with_label_values(&[role.label()]).set(pods as i64);
        }

        let destinations: HashSet<_> = status.destinations.iter().map(|destination| destination.id.clone()).collect();
        for destination in &status.destinations {
            if destination.queues.values().any(|used| used.messages > 0) {
                metrics::introduce(&destination.id);
            }
        }
        for gone in self.destinations.difference(&destinations) {
            metrics::forget(gone);
        }
        self.destinations = destinations;
    }
}

/// Shows the namespace of each value that the label `destination` takes. Each pair is an id and a namespace.
pub(crate) fn show_namespaces<'a>(namespaces: impl Iterator<Item = (&'a str, &'a str)>) {
    INFO.show(namespaces.map(|(id, namespace)| ([id.into(), namespace.into()], 1)));
}

pub(crate) fn show_troubles(status: &HubStatus) {
    let troubles = status.troubles.iter().filter(|trouble| trouble.severity != Severity::Note);
    let labels = |trouble: &Trouble| [trouble.destination.as_deref().unwrap_or(WHOLE_HUB).into(), trouble.kind.clone()];
    TROUBLE.show(troubles.map(|trouble| (labels(trouble), 1)));
}

/// A queue whose length is not known has no series.
fn show_queues(status: &HubStatus) {
    let mut uses = Vec::from_iter(status.endpoint_queue.queue_use().map(|used| (ENDPOINT, "endpoint", used)));
    for destination in &status.destinations {
        uses.extend(destination.queues.iter().map(|(queue, used)| (&*destination.id, queue.label(), *used)));
    }
    let row = |&(id, queue, _): &(&str, &str, QueueUse), value| ([id.into(), queue.into()], value);
    let [messages, bytes, capacity, age] = &*QUEUES;
    messages.show(uses.iter().map(|queue| row(queue, queue.2.messages)));
    bytes.show(uses.iter().map(|queue| row(queue, queue.2.bytes)));
    // Most retry queues and dead letters are empty, and then have neither a capacity nor an age.
    uses.retain(|(_, queue, used)| used.messages > 0 || ![Queue::Retry.label(), Queue::Dead.label()].contains(queue));
    capacity.show(uses.iter().map(|queue| row(queue, queue.2.capacity_bytes)));
    age.show(uses.iter().map(|queue| row(queue, queue.2.oldest_age_seconds.unwrap_or(0))));
}

impl Drop for Gauges {
    fn drop(&mut self) {
        crate::history::show(None);
        for gauge in POOL.iter().chain([&*PODS]) {
            gauge.reset();
        }
        for table in QUEUES.iter().chain([&*TROUBLE, &*INFO]) {
            table.show([]);
        }
    }
}
