use proptest::prelude::*;

use super::*;
use crate::config::Settings;

/// Compiles the settings whose `ingest` is this YAML. `KEYS` stands for a sender's `secretRefs`.
fn compile(ingest: &str) -> Result<Settings, Invalid> {
    let yaml = format!("ingest: {ingest}").replace("KEYS", "secretRefs: [{name: a, key: b}]");
    Settings::compile(&serde_yaml::from_str(&yaml).unwrap())
}

fn with_sender(fields: &str) -> Result<Settings, Invalid> {
    compile(&format!("{{senders: [{{name: s, {fields}}}]}}"))
}

#[test]
fn a_wrong_sender_is_refused_with_the_field_and_the_cause() {
    for (fields, expected) in [
        ("scheme: None", "path: is needed by the scheme None"),
        ("scheme: None, path: /a, KEYS", "secretRefs: would not be checked"),
        ("scheme: Slack", "secretRefs: must not be empty"),
        ("scheme: None, path: a", "path: must start with /"),
        ("scheme: None, path: /a/../b", "path: has an empty, `.` or `..` segment"),
        ("scheme: None, path: /a//b", "path: has an empty"),
        ("scheme: None, path: /a%2Fb", "path: may have only"),
        ("scheme: None, path: /a/*", "path: may have only"),
        ("scheme: None, path: /a, methods: []", "methods: must not be empty"),
        ("scheme: None, path: /a, methods: [PUT, PUT]", "methods: has PUT twice"),
        ("scheme: Meta, KEYS, path: /a", "verifyTokenRef: is needed by the scheme Meta"),
        ("scheme: Meta, KEYS, verifyTokenRef: {name: a, key: b}", "path: is needed by the scheme Meta"),
        ("scheme: Meta, KEYS, verifyTokenRef: {name: a, key: b}, path: /healthz", "path: is the health check's"),
        ("scheme: Token, KEYS", "token: is needed by the scheme Token"),
        ("scheme: Token, KEYS, token: {header: a, query: b}", "token: give exactly one"),
        ("scheme: Token, KEYS, token: {header: Connection}", "token.header: is a header that proxies"),
        ("scheme: Token, KEYS, token: {query: t}, idempotencyKey: [{query: t}]", "idempotencyKey: reads the token"),
        ("scheme: Basic, KEYS", "username: is needed by the scheme Basic"),
        ("scheme: Basic, KEYS, username: 'a:b'", "username: cannot contain `:`"),
        ("scheme: Slack, KEYS, hmac: {header: a}", "hmac: is only for the scheme HMAC"),
        ("scheme: HMAC, KEYS, hmac: {header: 'a b'}", "hmac.header: is not a header name"),
        ("scheme: HMAC, KEYS, hmac: {header: a, signed: x}", "hmac.signed: must contain {body}"),
        ("scheme: HMAC, KEYS, hmac: {header: a, signed: '{url}{body}'}", "hmac.signed: may have braces only"),
        ("scheme: HMAC, KEYS, hmac: {header: a, signed: '{timestamp}{body}'}", "hmac.timestampHeader: is needed"),
        ("scheme: HMAC, KEYS, hmac: {header: a, timestampHeader: t}", "hmac.signed: must contain {timestamp}"),
        ("scheme: Bearer, KEYS, response: {status: 201}", "response.status: is 201, and must be"),
        ("scheme: Bearer, KEYS, response: {status: 204, body: ok}", "response.body: cannot be sent"),
        ("scheme: Bearer, KEYS, response: {contentType: \"a/b\\nc: d\"}", "response.contentType: is not"),
    ] {
        let error = with_sender(fields).unwrap_err().to_string();
        assert!(error.starts_with(&format!("spec.ingest.senders[0].{expected}")), "{fields}: {error}");
    }
}

#[test]
fn paths_overlap_by_whole_segments() {
    let pair = |one: &str, other: &str| {
        let senders =
            format!("[{{name: one, scheme: Bearer, KEYS, {one}}}, {{name: two, scheme: Bearer, KEYS, {other}}}]");
        compile(&format!("{{senders: {senders}}}")).err().map(|invalid| invalid.to_string())
    };
    let expected = "spec.ingest.senders[1].path: /a/b overlaps /a of the sender one";
    assert_eq!(pair("path: /a", "path: /a/b").as_deref(), Some(expected));
    for (one, other) in
        [("path: /a/b", "path: /a"), ("path: /a", "path: /a/"), ("path: /", "path: /a"), ("path: /", "")]
    {
        assert!(pair(one, other).is_some(), "{one} and {other}");
    }
    for (one, other) in [("path: /a", "path: /ab"), ("path: /a/b", "path: /a/c"), ("path: /a", ""), ("", "")] {
        assert_eq!(pair(one, other), None);
    }
}

#[test]
fn a_senders_own_answer_comes_before_its_providers_and_that_before_the_hubs() {
    let answer = |fields: &str| {
        let settings = compile(&format!("{{response: {{body: hub}}, senders: [{{name: s, KEYS, {fields}}}]}}"));
        let Response { status, body } = settings.unwrap().senders.remove(0).response;
        (status.as_u16(), body.map(|body| body.text))
    };
    assert_eq!(answer("scheme: GitHub"), (202, Some("hub".into())));
    assert_eq!(answer("scheme: GitHub, response: {status: 200}"), (200, None));
    assert_eq!(answer("scheme: Zoom"), (200, None));
    assert_eq!(answer("scheme: Zoom, response: {status: 204}"), (204, Some(String::new())));
    assert_eq!(answer("scheme: Slack, response: {status: 200}"), (200, Some(String::new())));
    assert_eq!(answer("scheme: Slack, response: {body: Queued}"), (200, Some("Queued".into())));
}

fn three_senders() -> Vec<Sender> {
    let senders = "[{name: open, scheme: None, path: /open}, {name: pay, scheme: Stripe, KEYS, path: /in/pay}, \
                   {name: rest, scheme: Bearer, KEYS}]";
    compile(&format!("{{senders: {senders}}}")).unwrap().senders
}

fn owner<'a>(senders: &'a [Sender], path: &str) -> Option<&'a str> {
    senders_at(senders, path).ok().and_then(|mut found| found.next()).map(|sender| sender.name.as_str())
}

#[test]
fn a_path_is_matched_by_whole_segments_and_no_other_spelling_of_it_is_taken() {
    let senders = three_senders();
    for path in ["/open", "/open/", "/open/v1/traces", "/open/a%2Fb", "/open/..a"] {
        assert_eq!(owner(&senders, path), Some("open"), "{path}");
    }
    for path in ["/", "/opened", "/in", "/in/payroll", "/a/open", "/a%20b"] {
        assert_eq!(owner(&senders, path), Some("rest"), "{path}");
    }
    let dotted = ["/open/../in/pay", "/open/%2e%2E/x", "/open/..%2Fx", "/open/%252e%252e/x", "/open/..;/x", "/./open"];
    let respelt = ["/%6Fpen", "//open", "/in%2Fpay", "/in//pay", "/in\\pay", "/in/pay;a"];
    for path in dotted.into_iter().chain(respelt) {
        assert_eq!(owner(&senders, path), None, "{path}");
    }
    assert_eq!(owner(&senders[2..], "/a/../b"), Some("rest"), "a hub with no paths takes any");
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_path_that_is_taken_has_the_same_owner_once_a_url_parser_has_resolved_it(
        path in r"(/(open|in|pay|x|%6fpen|\.|\.\.|%2e%2e|\.%2E|in\\pay|)){1,5}"
    ) {
        let senders = three_senders();
        if let Some(name) = owner(&senders, &path) {
            let resolved = url::Url::parse(&format!("http://hub{path}")).unwrap();
            prop_assert_eq!(owner(&senders, &resolved.path().replace("%6f", "o")), Some(name));
        }
    }
}
