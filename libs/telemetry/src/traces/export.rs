//! Sending spans to the collector.
//!
//! An ended span goes into a bounded queue, which a thread of its own empties. A span that finds the queue full is
//! dropped, so a collector that is slow or down never holds up a message.

use std::sync::OnceLock;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, SpanData, SpanExporter};
use prometheus::IntCounter;
use reqwest::{Certificate, Identity};
use tracing::{info, warn};

use super::environment::{self, Collector, SetupError};
use crate::metrics::counter;

/// How long a process that is stopping waits for its last spans to be sent.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// It is set only while traces are on.
pub(crate) static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// Keeps spans flowing to the collector. Dropping it sends the last ones.
pub struct Exporting(SdkTracerProvider);

impl Drop for Exporting {
    fn drop(&mut self) {
        if let Err(error) = self.0.shutdown_with_timeout(FLUSH_TIMEOUT) {
            warn!(%error, "the last spans may not have reached the collector");
        }
    }
}

/// Turns traces on, if the environment names a collector. A process calls this once.
///
/// `service` and `pod` name the source of the spans, unless the environment does. Bad variables are logged and leave
/// traces off. They do not stop the hub, since a platform may set them for every pod.
#[must_use]
pub fn start(service: &'static str, pod: String) -> Option<Exporting> {
    let exporter = match exporter() {
        Ok(exporter) => exporter?,
        Err(error) => {
            tracing::error!(%error, "traces are off");
            return None;
        }
    };
    let provider = SdkTracerProvider::builder().with_resource(resource(service, pod));
    let provider = provider.with_sampler(environment::sampler(variable));
    let provider = provider.with_batch_exporter(Counted::new(exporter)).build();
    TRACER.get_or_init(|| provider.tracer("waystation"));
    info!("exporting traces");
    Some(Exporting(provider))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn exporter() -> Result<Option<opentelemetry_otlp::SpanExporter>, SetupError> {
    let Some(collector) = environment::collector(variable)? else { return Ok(None) };
    // A blocking client cannot be made on a thread that runs async tasks.
    let client = std::thread::scope(|scope| scope.spawn(|| client(&collector)).join());
    let client = client.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    let builder = opentelemetry_otlp::SpanExporter::builder().with_http();
    Ok(Some(builder.with_http_client(client).with_timeout(collector.timeout).build()?))
}

/// Like a delivery, an export follows no redirect and ignores `HTTP_PROXY`.
fn client(collector: &Collector) -> reqwest::Result<reqwest::blocking::Client> {
    let mut builder = reqwest::blocking::Client::builder()
        .timeout(collector.timeout)
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy();
    if let Some(pem) = &collector.authorities {
        builder = builder.tls_certs_only(Certificate::from_pem_bundle(pem)?);
    }
    if let Some(pem) = &collector.identity {
        builder = builder.identity(Identity::from_pem(pem)?);
    }
    builder.build()
}

/// What the environment says of this process, and the hub's own values for what it leaves out.
fn resource(service: &'static str, pod: String) -> Resource {
    let defaults = [
        KeyValue::new("service.name", service),
        KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
        KeyValue::new("service.instance.id", pod),
    ];
    Resource::builder().with_attributes(defaults).with_attributes(environment::resource_attributes(variable)).build()
}

/// An exporter that counts its spans, and logs its failures.
#[derive(Debug)]
struct Counted {
    exporter: opentelemetry_otlp::SpanExporter,
    exported: IntCounter,
    failed: IntCounter,
}

impl Counted {
    fn new(exporter: opentelemetry_otlp::SpanExporter) -> Self {
        let spans = counter("trace_spans_total", "Spans that were sent to the collector.", &["result"]);
        Self {
            exporter,
            exported: spans.with_label_values(&["exported"]),
            failed: spans.with_label_values(&["failed"]),
        }
    }
}

impl SpanExporter for Counted {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let spans = batch.len() as u64;
        let result = self.exporter.export(batch).await;
        match &result {
            Ok(()) => self.exported.inc_by(spans),
            Err(error) => {
                self.failed.inc_by(spans);
                warn!(%error, spans, "the collector did not take some spans");
            }
        }
        result
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.exporter.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
