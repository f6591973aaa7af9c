//! The two kinds of span.
//!
//! Their attributes are ids, names and numbers. A path, a URL, a header, a body or an answer could hold a credential,
//! so none is ever put in a span, although the conventions for HTTP ask for `url.path` and `url.full`.

use std::time::Duration;

use http::{Extensions, HeaderMap, HeaderValue, Method, Request, StatusCode};
use opentelemetry::trace::{Link, Span as _, SpanContext, SpanKind, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::Span;
use url::Url;
use uuid::Uuid;
use waystation_message::Envelope;

use super::export::TRACER;
use super::propagation::{TRACEPARENT, extract, inject};

/// An attempt joins its message's trace until the message is this old. Backends have closed the trace soon after.
const JOINS_FOR: Duration = Duration::from_mins(1);

const MESSAGE_ID: &str = "waystation.message.id";
const RESULT: &str = "waystation.result";
const STATUS_CODE: &str = "http.response.status_code";
const ERROR_TYPE: &str = "error.type";

/// The conventions name only the standard methods, so that a sender cannot make up values without end.
fn method_attribute(method: &Method) -> KeyValue {
    let standard = ["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "QUERY", "TRACE"];
    KeyValue::new("http.request.method", standard.into_iter().find(|name| method == name).unwrap_or("_OTHER"))
}

/// One request to ingest, from its headers to its answer. It continues the sender's trace.
pub struct IngestSpan(Option<Box<Span>>);

impl IngestSpan {
    /// Starts the span, and leaves its identity in the request's extensions for [`Self::pass_on`].
    pub fn start<B>(request: &mut Request<B>) -> Self {
        let Some(tracer) = TRACER.get() else { return Self(None) };
        let attributes = [method_attribute(request.method()), KeyValue::new("url.scheme", "http")];
        let builder = tracer.span_builder("accept").with_kind(SpanKind::Server).with_attributes(attributes);
        let span = builder.start_with_context(tracer, &extract(request.headers()));
        request.extensions_mut().insert(span.span_context().clone());
        Self(Some(Box::new(span)))
    }

    /// Writes a request's span into the headers that are stored with its message.
    pub fn pass_on(of_request: &Extensions, stored: &mut HeaderMap) {
        if let Some(span) = of_request.get::<SpanContext>() {
            inject(span, stored);
        }
    }

    /// Ends the span. `message` is the id of an accepted message, and `result` is the label that the metrics use.
    pub fn end(self, message: Option<Uuid>, result: &'static str, status: StatusCode) {
        let Some(mut span) = self.0 else { return };
        span.set_attributes(message.map(|id| KeyValue::new(MESSAGE_ID, id.to_string())));
        span.set_attribute(KeyValue::new(RESULT, result));
        span.set_attribute(KeyValue::new(STATUS_CODE, i64::from(status.as_u16())));
        // By OpenTelemetry's conventions, a 4xx is the client's error and not the server's.
        if status.is_server_error() {
            span.set_attribute(KeyValue::new(ERROR_TYPE, status.as_str().to_owned()));
            span.set_status(Status::error(result));
        }
    }
}

/// One attempt to deliver a message. If it is dropped before [`Self::end`], it ends with no result.
pub struct AttemptSpan(Option<Box<Attempting>>);

struct Attempting {
    span: Span,
    stored_traceparent: Option<HeaderValue>,
}

impl AttemptSpan {
    /// Starts the span of a message's `number`th attempt. `age` is the time since the message was accepted.
    pub fn start(destination: &str, envelope: &Envelope, number: u32, age: Duration) -> Self {
        match TRACER.get() {
            Some(tracer) => Self(Some(Box::new(Attempting::start(tracer, destination, envelope, number, age)))),
            None => Self(None),
        }
    }

    /// Names the host and the port of the destination's URL. The caller gives none if the URL is a secret.
    pub fn set_server(&mut self, url: Option<&Url>) {
        let Some((attempting, url)) = self.0.as_mut().zip(url) else { return };
        let address = url.host_str().map(|host| host.trim_matches(['[', ']']).to_owned());
        attempting.span.set_attributes(address.map(|address| KeyValue::new("server.address", address)));
        let port = url.port_or_known_default();
        attempting.span.set_attributes(port.map(|port| KeyValue::new("server.port", i64::from(port))));
    }

    /// Names the request's method, which the destination's template may have chosen.
    pub fn set_method(&mut self, method: &Method) {
        if let Some(attempting) = &mut self.0 {
            attempting.span.set_attribute(method_attribute(method));
        }
    }

    /// Writes the span into the request's headers, unless the destination's template has set or removed `traceparent`.
    pub fn pass_on(&self, headers: &mut HeaderMap) {
        if let Some(attempting) = &self.0
            && headers.get(TRACEPARENT) == attempting.stored_traceparent.as_ref()
        {
            inject(attempting.span.span_context(), headers);
        }
    }

    /// Ends the span. `result` is the label that the metrics use, and `status` is that of the answer, if one came.
    pub fn end(self, result: &'static str, status: Option<u16>) {
        let Some(mut attempting) = self.0 else { return };
        let span = &mut attempting.span;
        span.set_attribute(KeyValue::new(RESULT, result));
        span.set_attributes(status.map(|status| KeyValue::new(STATUS_CODE, i64::from(status))));
        if result != "success" {
            span.set_attribute(KeyValue::new(ERROR_TYPE, status.map_or(result.into(), |status| status.to_string())));
            span.set_status(Status::error(result));
        }
    }
}

impl Attempting {
    fn start(
        tracer: &impl Tracer<Span = Span>,
        destination: &str,
        envelope: &Envelope,
        number: u32,
        age: Duration,
    ) -> Self {
        let mut attributes = vec![
            KeyValue::new(MESSAGE_ID, envelope.id.to_string()),
            KeyValue::new("waystation.destination", destination.to_owned()),
            KeyValue::new("waystation.attempt", i64::from(number)),
        ];
        if number > 1 {
            attributes.push(KeyValue::new("http.request.resend_count", i64::from(number - 1)));
        }
        if !envelope.sender().is_empty() {
            attributes.push(KeyValue::new("waystation.sender", envelope.sender().to_owned()));
        }
        let name = format!("deliver {destination}");
        let mut builder = tracer.span_builder(name).with_kind(SpanKind::Client).with_attributes(attributes);

        let headers = envelope.headers();
        let mut parent = extract(&headers);
        if age >= JOINS_FOR && parent.has_active_span() {
            builder = builder.with_links(vec![Link::with_context(parent.span().span_context().clone())]);
            parent = Context::new();
        }
        let span = tracer.build_with_context(builder, &parent);
        Self { span, stored_traceparent: headers.get(TRACEPARENT).cloned() }
    }
}

#[cfg(test)]
mod tests {
    use opentelemetry::trace::TracerProvider;
    use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData};
    use waystation_message::{Message, Timestamp};

    use super::*;

    const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
    const INGEST: &str = "b7ad6b7169203331";

    fn stored() -> HeaderMap {
        let lines = [("traceparent", format!("00-{TRACE}-{INGEST}-01")), ("tracestate", "vendor=1".into())];
        lines.into_iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    /// The span of an attempt at this age, and what it makes of a request's headers.
    fn attempt(age: Duration, mut request: HeaderMap) -> (SpanData, HeaderMap) {
        let envelope = Envelope::new(&Message {
            id: Uuid::nil(),
            accepted: Timestamp(0),
            sender: "",
            idempotency_key: "",
            target: "/",
            headers: &stored(),
            body: b"",
        });
        let provider = SdkTracerProvider::builder().build();
        let attempting = Attempting::start(&provider.tracer("test"), "billing", &envelope, 1, age);
        let data = attempting.span.exported_data().unwrap();
        AttemptSpan(Some(Box::new(attempting))).pass_on(&mut request);
        (data, request)
    }

    #[test]
    fn an_attempt_is_a_child_for_a_minute() {
        let (span, sent) = attempt(Duration::from_secs(59), stored());
        assert_eq!(span.parent_span_id.to_string(), INGEST);
        assert!(span.links.is_empty());
        assert_eq!(sent["traceparent"], format!("00-{TRACE}-{}-01", span.span_context.span_id()));
        assert_eq!(sent["tracestate"], "vendor=1");
    }

    #[test]
    fn a_later_attempt_starts_a_trace_with_a_link() {
        let (span, sent) = attempt(Duration::from_secs(60), stored());
        let own = &span.span_context;
        assert_ne!(own.trace_id().to_string(), TRACE);
        assert_eq!(span.parent_span_id, opentelemetry::SpanId::INVALID);
        assert_eq!(span.links[0].span_context.trace_id().to_string(), TRACE);
        assert_eq!(span.links[0].span_context.span_id().to_string(), INGEST);
        assert_eq!(sent["traceparent"], format!("00-{}-{}-01", own.trace_id(), own.span_id()));
        assert!(!sent.contains_key("tracestate"));
    }

    #[test]
    fn a_header_that_a_template_has_removed_stays_away() {
        assert!(attempt(Duration::ZERO, HeaderMap::new()).1.is_empty());
    }
}
