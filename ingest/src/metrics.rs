//! Ingest's metrics.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus::{Histogram, IntCounter, IntGauge};
use waystation_telemetry::metrics::{REQUEST_BUCKETS, counter, gauge, histogram};

use crate::answer::RESULTS;

/// The series of one result. They are looked up once, since every request counts in them.
struct Series {
    result: &'static str,
    messages: IntCounter,
    bytes: IntCounter,
    duration: Histogram,
}

static SERIES: LazyLock<[Series; RESULTS.len()]> = LazyLock::new(|| {
    let messages =
        counter("ingest_messages_total", "Requests and the items of split ones, by how they ended.", &["result"]);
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

pub(crate) static COPIES_IN_FLIGHT: LazyLock<IntGauge> = LazyLock::new(|| {
    gauge("ingest_copies_in_flight", "Copies of the messages that are being stored.", &[])
        .with_label_values::<&str>(&[])
});

/// Starts every series at zero.
pub(crate) fn introduce() {
    LazyLock::force(&SERIES);
    LazyLock::force(&COPIES_IN_FLIGHT);
}

fn series(result: &str) -> Option<&'static Series> {
    SERIES.iter().find(|series| series.result == result)
}

pub(crate) fn count_message(result: &str) {
    if let Some(series) = series(result) {
        series.messages.inc();
    }
}

pub(crate) fn measure_request(result: &str, body: usize, took: Duration) {
    if let Some(Series { bytes, duration, .. }) = series(result) {
        bytes.inc_by(body as u64);
        duration.observe(took.as_secs_f64());
    }
}
