//! Traces, as an OTLP collector and a receiver see them.
#![cfg(test)]

use std::io::Read;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use prost::Message;
use serde_json::json;
use waystation_e2e::{Authority, Hub, HubBuilder, Received, Receiver, Reply, assert_mentions, destination, eventually};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const SENDERS_SPAN: &str = "b7ad6b7169203331";
const TRACEPARENT: (&str, &str) = ("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01");

fn exporting_to(collector: &Receiver) -> HubBuilder {
    Hub::builder().env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url()).env("OTEL_BSP_SCHEDULE_DELAY", "50")
}

/// A span, and the attributes of the process that sent it.
struct Exported {
    resource: Vec<KeyValue>,
    span: Span,
}

fn protobuf(request: &Received) -> Vec<u8> {
    if request.header("content-encoding") != Some("gzip") {
        return request.body.to_vec();
    }
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(&request.body[..]).read_to_end(&mut bytes).unwrap();
    bytes
}

/// Every span that the collector has been sent, in the order in which they started.
fn spans(collector: &Receiver) -> Vec<Exported> {
    let mut exported = Vec::new();
    for request in collector.requests() {
        for group in ExportTraceServiceRequest::decode(&protobuf(&request)[..]).unwrap().resource_spans {
            let resource = group.resource.unwrap().attributes;
            let spans = group.scope_spans.into_iter().flat_map(|scope| scope.spans);
            exported.extend(spans.map(|span| Exported { resource: resource.clone(), span }));
        }
    }
    exported.sort_by_key(|exported| exported.span.start_time_unix_nano);
    exported
}

async fn wait_for_spans<const N: usize>(collector: &Receiver) -> [Exported; N] {
    eventually(&format!("the collector has {N} spans"), async || spans(collector).try_into().ok()).await
}

fn attribute(attributes: &[KeyValue], key: &str) -> String {
    let found = attributes.iter().find(|attribute| attribute.key == key);
    match found.and_then(|attribute| attribute.value.clone()?.value) {
        Some(Value::StringValue(text)) => text,
        Some(Value::IntValue(number)) => number.to_string(),
        other => panic!("{key} is {other:?}"),
    }
}

#[tokio::test]
async fn one_trace_leads_from_the_sender_through_a_retry_to_the_receiver_and_has_no_credential() {
    let collector = Receiver::start().await;
    let billing = Receiver::answering(|request| match request.attempt() {
        1 => Reply::status(500).body("hunter2-answer"),
        _ => Reply::ok(),
    })
    .await;
    let url = format!("http://user:hunter2-login@{}/hunter2-hook?key=hunter2-query", billing.address());
    let hub = exporting_to(&collector).separate(1, 1).start(&[destination("billing", json!({"url": url}))]).await;

    let headers = [TRACEPARENT, ("tracestate", "shop=1"), ("x-api-key", "hunter2-header")];
    let id = hub.sender().post_to("/hunter2-path?token=hunter2-token", &headers, "hunter2-body").await.id();
    billing.wait_for(1).await;
    eventually("the message is retried", async || {
        hub.cli(&["retry", "billing"]).await.success();
        billing.count() == 2
    })
    .await;

    let [accept, first, second] = wait_for_spans(&collector).await;
    assert_eq!(attribute(&accept.resource, "service.name"), "waystation-ingest");
    assert_eq!(accept.span.kind(), SpanKind::Server);
    assert_eq!(hex::encode(&accept.span.trace_id), TRACE);
    assert_eq!(hex::encode(&accept.span.parent_span_id), SENDERS_SPAN);
    assert_eq!(attribute(&accept.span.attributes, "waystation.message.id"), id);
    assert_eq!(attribute(&accept.span.attributes, "http.response.status_code"), "202");
    assert_eq!(attribute(&accept.span.attributes, "http.request.method"), "POST");
    assert_eq!(attribute(&first.span.attributes, "error.type"), "500");
    assert_eq!(attribute(&second.span.attributes, "http.request.resend_count"), "1");
    assert!(second.span.attributes.iter().all(|attribute| attribute.key != "error.type"));

    let expected = [(first, "500", StatusCode::Error), (second, "200", StatusCode::Unset)];
    for ((Exported { resource, span }, status, code), request) in expected.into_iter().zip(billing.requests()) {
        assert_eq!(attribute(&resource, "service.name"), "waystation-dispatcher");
        assert_eq!(span.name, "deliver billing");
        assert_eq!(hex::encode(&span.trace_id), TRACE);
        assert_eq!(span.parent_span_id, accept.span.span_id);
        assert_eq!(attribute(&span.attributes, "waystation.attempt"), request.attempt().to_string());
        assert_eq!(attribute(&span.attributes, "http.response.status_code"), status);
        assert_eq!(attribute(&span.attributes, "http.request.method"), "POST");
        assert_eq!(attribute(&span.attributes, "server.address"), billing.address().ip().to_string());
        assert_eq!(attribute(&span.attributes, "server.port"), billing.address().port().to_string());
        assert_eq!(span.status.unwrap().code(), code);
        assert_eq!(request.header_values("traceparent"), [format!("00-{TRACE}-{}-01", hex::encode(&span.span_id))]);
        assert_eq!(request.header("tracestate"), Some("shop=1"));
    }
    for export in collector.requests() {
        assert_eq!(export.target, "/v1/traces");
        assert!(!export.text().contains("hunter2"), "{}", export.text());
    }
}

#[tokio::test]
async fn the_usual_variables_are_obeyed_and_a_stopping_hub_sends_its_last_spans() {
    let authority = Authority::generate();
    let collector = Receiver::start_tls(&authority.issue_for_loopback(), None).await;
    let billing = Receiver::start().await;
    let mut hub = exporting_to(&collector)
        .env("OTEL_BSP_SCHEDULE_DELAY", "3600000")
        .env("OTEL_EXPORTER_OTLP_CERTIFICATE", authority.path())
        .env("OTEL_EXPORTER_OTLP_HEADERS", "x-team=payments")
        .env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
        .env("OTEL_SERVICE_NAME", "hub")
        .env("OTEL_TRACES_SAMPLER", "ParentBased_Always_Off")
        .env("OTEL_TRACES_EXPORTER", "OTLP")
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", "HTTP/PROTOBUF")
        .env("OTEL_RESOURCE_ATTRIBUTES", "service.name=overridden,team=Pay%2C%20Inc")
        .start(&[billing.destination("billing", json!({}))])
        .await;

    hub.sender().post("not sampled").await.accepted();
    hub.sender().post_with(&[TRACEPARENT], "sampled").await.accepted();
    billing.wait_for(2).await;
    assert!(hub.main().stop().await.success());

    for Exported { resource, span } in wait_for_spans::<2>(&collector).await {
        assert_eq!(attribute(&resource, "service.name"), "hub");
        assert_eq!(attribute(&resource, "team"), "Pay, Inc");
        assert_eq!(hex::encode(span.trace_id), TRACE);
    }
    assert_eq!(collector.requests()[0].header("x-team"), Some("payments"));
    assert_eq!(collector.requests()[0].header("content-encoding"), Some("gzip"));
}

#[tokio::test]
async fn a_collector_that_hangs_or_is_down_holds_up_no_message() {
    let collector = Receiver::start().await;
    collector.hang();
    let billing = Receiver::start().await;
    let builder = exporting_to(&collector).env("OTEL_BSP_MAX_QUEUE_SIZE", "16");
    let builder = builder.env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000");
    let mut hub = builder.start(&[billing.destination("billing", json!({}))]).await;

    hub.sender().post("first").await.accepted();
    collector.wait_for(1).await;
    hub.sender().post_many(200, |number| number.to_string()).await;
    billing.wait_for_bodies(0..200).await;
    assert_eq!(collector.count(), 1, "the first export still hangs");

    collector.down().await;
    hub.sender().post("last").await.accepted();
    billing.wait_for_bodies(["last"]).await;
    let failed = async || hub.metrics().await.get("waystation_trace_spans_total", &[("result", "failed")]) > Some(0.0);
    eventually("the lost spans are counted", failed).await;
    assert!(hub.main().stop().await.success());
}

#[tokio::test]
async fn with_traces_off_or_badly_set_the_senders_header_passes_through() {
    let collector = Receiver::start().await;
    let billing = Receiver::start().await;
    let manifests = [billing.destination("billing", json!({}))];
    let plain = Hub::run(&manifests).await;
    let badly_set = exporting_to(&collector).env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc").start(&manifests).await;

    for hub in [&plain, &badly_set] {
        hub.sender().post_with(&[TRACEPARENT], "traced").await.accepted();
        hub.sender().post("untraced").await.accepted();
    }

    for request in billing.wait_for(4).await {
        assert_eq!(request.header("traceparent"), (request.text() == "traced").then_some(TRACEPARENT.1));
    }
    assert_mentions(&badly_set.logs(), &["traces are off", "OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf"]);
}
