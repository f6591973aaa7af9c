//! Ingest's metrics.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus::{Histogram, IntCounter};
use waystation_queue::metrics::{REQUEST_BUCKETS, counter, histogram};

use crate::answer::RESULTS;

static SERIES: LazyLock<[(IntCounter, IntCounter, Histogram); RESULTS.len()]> = LazyLock::new(|| {
    let messages = counter("ingest_messages_total", "Requests, by how they ended.", &["result"]);
    let bytes = counter("ingest_bytes_total", "Bytes of the bodies that arrived whole.", &["result"]);
    let duration =
        histogram("ingest_duration_seconds", "From a request's headers to its answer.", &["result"], &REQUEST_BUCKETS);
    RESULTS.map(|r| (messages.with_label_values(&[r]), bytes.with_label_values(&[r]), duration.with_label_values(&[r])))
});

pub(crate) fn introduce() {
    LazyLock::force(&SERIES);
}

pub(crate) fn record(result: &str, body: usize, took: Duration) {
    if let Some((_, (messages, bytes, duration))) = RESULTS.iter().zip(&*SERIES).find(|(name, _)| **name == result) {
        messages.inc();
        bytes.inc_by(body as u64);
        duration.observe(took.as_secs_f64());
    }
}
