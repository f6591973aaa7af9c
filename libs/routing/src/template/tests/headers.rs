//! The headers that are set, removed and kept.

use http::HeaderName;

use super::*;

fn names(headers: &HeaderMap) -> Vec<&str> {
    let mut names: Vec<_> = headers.keys().map(HeaderName::as_str).collect();
    names.sort_unstable();
    names
}

#[test]
fn a_header_replaces_the_senders_and_may_be_in_any_script() {
    let case =
        Case { headers: &[("x-kind", "a"), ("x-kind", "b")], body: r#"{"kind": " Malmö 語 "}"#, ..Case::default() };
    let headers = case.render(header("x-kind", "${body.kind}")).unwrap().headers;
    assert_eq!(Vec::from_iter(headers.get_all("x-kind").iter().map(HeaderValue::as_bytes)), ["Malmö 語".as_bytes()]);
    assert!(case.render(header("x-kind", "${body.?absent}")).unwrap().headers.is_empty());
}

#[test]
fn a_control_character_is_an_error() {
    let cause = "header: has a control character, such as a line break";
    for body in [r#""a\r\nX-Admin: 1""#, r#""a\u0000""#, r#""a\tb""#, r#""a\u0085""#] {
        assert_eq!(with_body(body).render(header("x-kind", "${body}")).err().unwrap(), cause, "{body}");
    }
    assert_eq!(refusal(header("x-kind", "${sender}\n")), cause);
}

#[test]
fn a_new_body_loses_what_described_the_old_one() {
    let outdated = [
        "content-encoding",
        "content-md5",
        "content-digest",
        "digest",
        "signature-input",
        "stripe-signature",
        "webhook-signature",
        "x-hub-signature-256",
        "x-shopify-hmac-sha256",
    ];
    let kept = ["content-type", "traceparent", "x-design"];
    let headers: Vec<_> = outdated.iter().chain(&kept).map(|name| (*name, "old")).collect();
    let case = Case { headers: &headers, ..Case::default() };

    let replaced = case.render(text("new")).unwrap().headers;
    assert_eq!(names(&replaced), kept);
    assert_eq!(replaced["content-type"], "text/plain; charset=utf-8");
    assert_eq!(case.render(json(&Value::Bool(true))).unwrap().headers["content-type"], "application/json");
    let typed = TemplateSource { body: Some(BodySource::Text("a,b")), ..header("content-type", "text/csv") };
    assert_eq!(case.render(typed).unwrap().headers["content-type"], "text/csv");
    assert_eq!(case.render(path("/a")).unwrap().headers.len(), headers.len());
}
