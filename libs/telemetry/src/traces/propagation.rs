//! A span's identity in the W3C headers `traceparent` and `tracestate`.

use std::collections::HashMap;

use http::{HeaderMap, HeaderName, HeaderValue};
use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanContext, TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;

pub(crate) const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");

/// The longest `tracestate` that is carried on. The standard asks for at least this much.
const MAX_STATE_BYTES: usize = 512;

/// The span that these headers name, as a parent. It is empty if they name no valid one.
pub(crate) fn extract(headers: &HeaderMap) -> Context {
    let mut fields = HashMap::new();
    for name in [TRACEPARENT, TRACESTATE] {
        // Several lines of `tracestate` make one list. Several lines of `traceparent` make an invalid value.
        let lines: Vec<&str> = headers.get_all(&name).iter().filter_map(|line| line.to_str().ok()).collect();
        let value = lines.join(",");
        if value.len() <= MAX_STATE_BYTES {
            fields.insert(name.as_str().to_owned(), value);
        }
    }
    TraceContextPropagator::new().extract_with_context(&Context::new(), &fields)
}

/// Makes the headers name this span, in place of any other.
pub(crate) fn inject(span: &SpanContext, headers: &mut HeaderMap) {
    let mut fields = HashMap::new();
    TraceContextPropagator::new().inject_context(&Context::new().with_remote_span_context(span.clone()), &mut fields);
    for (name, value) in fields {
        let Ok(name) = HeaderName::try_from(name) else { continue };
        match HeaderValue::try_from(value) {
            Ok(value) if !value.is_empty() => headers.insert(name, value),
            _ => headers.remove(name),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

    fn headers(lines: &[(HeaderName, &str)]) -> HeaderMap {
        lines.iter().map(|(name, value)| (name.clone(), value.parse().unwrap())).collect()
    }

    fn carried_on(lines: &[(HeaderName, &str)]) -> HeaderMap {
        let mut next = headers(&[(TRACESTATE, "stale=1")]);
        inject(extract(&headers(lines)).span().span_context(), &mut next);
        next
    }

    #[test]
    fn the_lines_of_a_state_are_joined_and_one_that_is_too_long_is_dropped() {
        let split = [(TRACEPARENT, PARENT), (TRACESTATE, "a=1"), (TRACESTATE, "b=2")];
        assert_eq!(carried_on(&split), headers(&[(TRACEPARENT, PARENT), (TRACESTATE, "a=1,b=2")]));

        let long = format!("a={0},b={0},c={0}", "x".repeat(200));
        assert_eq!(carried_on(&[(TRACEPARENT, PARENT), (TRACESTATE, &long)]), headers(&[(TRACEPARENT, PARENT)]));
    }

    #[test]
    fn a_bad_or_repeated_parent_is_no_parent() {
        let zeros = "00-00000000000000000000000000000000-b7ad6b7169203331-01";
        for lines in
            [&[(TRACEPARENT, "nonsense")][..], &[(TRACEPARENT, zeros)], &[(TRACEPARENT, PARENT), (TRACEPARENT, PARENT)]]
        {
            assert!(!extract(&headers(lines)).span().span_context().is_valid(), "{lines:?}");
        }
    }
}
