//! Ingest's metrics.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus::{Histogram, IntCounter};
use waystation_queue::metrics::{REQUEST_BUCKETS, counter, histogram};

use crate::answer::RESULTS;

/// The series of one result. They are looked up once, since every request counts in them.
struct Series {
    result: &'static str,
    messages: IntCounter,
    bytes: IntCounter,
    duration: Histogram,
}

static SERIES: LazyLock<[Series; RESULTS.len()]> = LazyLock::new(|| {
    let messages = counter("ingest_messages_total", "Requests, by how they ended.", &["result"]);
    let bytes = counter("ingest_bytes_total", "Bytes of the bodies that arrived whole.", &["result"]);
    let duration =
        histogram("ingest_duration_seconds", "From a request's headers to its answer.", &["result"], &REQUEST_BUCKETS);
    RESULTS.map(|result| Series {
        result,
        messages: messages.with_label_values(&[result]),
        bytes: bytes.with_label_values(&[result]),
        duration: duration.with_label_values(&[result]),
    })
});

/// Starts every series at zero.
pub(crate) fn introduce() {
    LazyLock::force(&SERIES);
}

pub(crate) fn record(result: &str, body: usize, took: Duration) {
    if let Some(Series { messages, bytes, duration, .. }) = SERIES.iter().find(|series| series.result == result) {
        messages.inc();
        bytes.inc_by(body as u64);
        duration.observe(took.as_secs_f64());
    }
}
