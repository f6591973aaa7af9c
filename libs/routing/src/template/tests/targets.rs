//! Paths and queries.

use percent_encoding::percent_decode_str;
use proptest::prelude::*;
use serde_json::json;

use super::*;

fn forwarded(strip_prefix: Option<&str>) -> TemplateSource<'_> {
    TemplateSource { path: Some(PathSource::Forwarded { strip_prefix }), ..TemplateSource::default() }
}

/// The path and the query of the request.
fn target(case: &Case<'_>, source: TemplateSource<'_>) -> Result<String, String> {
    Ok(case.render(source)?.url[url::Position::BeforePath..].to_owned())
}

fn with_id(source: &str, id: &Value) -> Result<String, String> {
    target(&with_body(&json!({"id": id}).to_string()), path(source))
}

#[test]
fn a_path_is_appended_with_one_slash() {
    for (url, source, expected) in [
        ("http://h/v1", "/items", "/v1/items"),
        ("http://h/v1/", "/items/", "/v1/items/"),
        ("http://h", "items", "/items"),
        ("http://h/v1?key=k", "/a b/é/%2F:run", "/v1/a%20b/%C3%A9/%2F:run?key=k"),
        ("http://h/v1", "", "/v1"),
    ] {
        assert_eq!(target(&Case { url, ..Case::default() }, path(source)).as_deref(), Ok(expected));
    }
}

#[test]
fn a_value_is_one_segment() {
    assert_eq!(with_id("/items/${body.id}", &json!("a/b c?d#é%")).unwrap(), "/v1/items/a%2Fb%20c%3Fd%23%C3%A9%25");
    assert_eq!(with_id("/items/${body.id}.json", &json!(7)).unwrap(), "/v1/items/7.json");
    assert_eq!(with_id("/a${body.id}", &json!("")).unwrap(), "/v1/a");
    assert_eq!(with_id("/${body.id}", &json!("...")).unwrap(), "/v1/...");
}

#[test]
fn a_value_that_would_name_another_resource_is_an_error() {
    for id in [".", "..", "%2e%2E", "%252e.", "../admin", "a\\..", "..;x"] {
        assert!(with_id("/items/${body.id}", &json!(id)).unwrap_err().contains("`..` segment"), "{id}");
    }
    assert!(with_id("/${body.id}${body.id}", &json!(".")).unwrap_err().contains("`..` segment"));
    for (id, cause) in [(json!(""), "is empty"), (json!(null), "null"), (json!([1]), "a list")] {
        assert!(with_id("/items/${body.id}", &id).unwrap_err().contains(cause), "{id}");
    }
    assert!(with_id("/items/${body.?other}/parts", &json!(1)).unwrap_err().contains("is empty"));
}

#[test]
fn a_path_that_can_never_work_is_refused() {
    for (source, cause) in [
        (path("/a/../${id}"), "path: has a `.` or `..` segment"),
        (path("/a/%2E"), "path: has a `.` or `..` segment"),
        (path("/a?b=${id}"), "put parameters in `query`"),
        (path("/a%${id}"), "write `%25`"),
        (path("/a\n"), "control character"),
        (path("https://other.test/"), "cannot be a whole URL"),
        (path("/${headers}"), "path: `${headers}` gives a map"),
        (forwarded(Some("otel")), "stripPrefix: must start with /"),
        (forwarded(Some("/${sender}")), "stripPrefix: cannot have an expression"),
        (TemplateSource { query: vec![("${id}", "")], ..TemplateSource::default() }, "needs a fixed name"),
    ] {
        let refusal = refusal(source);
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_forwarded_path_loses_only_whole_segments_of_its_prefix() {
    for (prefix, posted_to, expected) in [
        (None, "/a/b%2Fc?x=1+2&y&x=%26", "/v1/a/b%2Fc?x=1+2&y&x=%26"),
        (Some("/otel"), "/otel/traces", "/v1/traces"),
        (Some("/otel/"), "/otel/", "/v1/"),
        (Some("/otel"), "/otel?a=1", "/v1?a=1"),
        (Some("/otel"), "/otelx/traces", "/v1/otelx/traces"),
        (Some("/a/é"), "/a/%C3%A9/b", "/v1/b"),
        (Some("/a/b"), "/a", "/v1/a"),
        (None, "//other.test/a\\b", "/v1//other.test/a%5Cb"),
    ] {
        assert_eq!(target(&Case { target: posted_to, ..Case::default() }, forwarded(prefix)).as_deref(), Ok(expected));
    }
    for posted_to in ["/..", "/a/./b", "/%2e%2e/admin", "/a%2F..%2Fb", "/..%5Cb", "/..;/admin"] {
        let failure = target(&Case { target: posted_to, ..Case::default() }, forwarded(None)).unwrap_err();
        assert!(failure.starts_with("forwardPath: the message's path has a `.` or `..` segment"), "{posted_to}");
    }
}

#[test]
fn the_urls_own_query_wins_and_then_the_templates() {
    let case = Case { url: "http://h/?key=own", target: "/?%6Bey=1&KEY=2&a=1;key=3&from=me&b=4", ..Case::default() };
    let query = vec![("key", "template"), ("from", "${sender} & co"), ("note", "${query.?note}")];
    let source = TemplateSource { query, ..forwarded(None) };
    assert_eq!(target(&case, source).unwrap(), "/?key=own&from=shop%20%26%20co&b=4");
}

/// Text that is rich in what URLs give a meaning to.
const AWKWARD: &str = r"([./\\?#%;:@&=+ \t\n]|\.\.|%2[eEfF5]|%5[cC]|key|\PC){0,8}";

/// Asserts that the URL, as a receiver parses it again, is still under [`BASE`] and has that URL's own `key`.
fn assert_stays_inside(url: &Url) {
    let sent: http::Uri = url.as_str().parse().unwrap();
    assert_eq!(sent.authority().unwrap(), "api.example.test");
    let decoded = percent_decode_str(sent.path()).decode_utf8_lossy();
    assert!(decoded == "/v1" || decoded.starts_with("/v1/"), "{url}");
    assert!(!decoded.split(['/', '\\']).any(|segment| segment == ".."), "{url}");
    assert_eq!(Vec::from_iter(url.query_pairs().filter(|(name, _)| name == "key")), [("key".into(), "own".into())]);
    assert_eq!(url.fragment(), None);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_value_arrives_as_one_segment_and_one_parameter_or_is_an_error(id in AWKWARD) {
        let case = Case { url: &format!("{BASE}?key=own"), body: &json!(id).to_string(), ..Case::default() };
        match case.render(TemplateSource { query: vec![("id", "${body}")], ..path("/items/${body}/parts") }) {
            Ok(Rendered { url, .. }) => {
                assert_stays_inside(&url);
                let segments = url.path_segments().unwrap().map(|segment| percent_decode_str(segment).decode_utf8_lossy());
                prop_assert_eq!(Vec::from_iter(segments), ["v1", "items", &id, "parts"]);
                prop_assert_eq!(Vec::from_iter(url.query_pairs().skip(1)), [("id".into(), id.as_str().into())]);
            }
            Err(failure) => prop_assert!(id.is_empty() || id.contains('.') || id.contains('%'), "{failure}"),
        }
    }

    #[test]
    fn no_forwarded_target_leaves_the_url(path in AWKWARD, query in AWKWARD) {
        let case = Case { url: &format!("{BASE}?key=own"), target: &format!("/otel/{path}?{query}"), ..Case::default() };
        match case.render(forwarded(Some("/otel"))) {
            Ok(Rendered { url, .. }) => assert_stays_inside(&url),
            Err(failure) => prop_assert!(path.contains('.') || path.contains('%'), "{failure}"),
        }
    }
}

#[test]
fn no_lenient_receiver_can_read_a_senders_value_as_the_whole_collection_or_as_the_urls_own_parameter() {
    let by_id = TemplateSource { path: Some(PathSource::Text("/items/${body.id}")), ..TemplateSource::default() };
    assert!(with_body(r#"{"id":"/"}"#).render(by_id).err().unwrap().contains("nothing but slashes"));

    let forwarding =
        TemplateSource { path: Some(PathSource::Forwarded { strip_prefix: None }), ..TemplateSource::default() };
    let case = Case { url: "http://h/?a_b=own", target: "/?a.b=1&a_b[]=2&%20a_b=3&c=4", ..Case::default() };
    assert_eq!(case.render(forwarding).unwrap().url.query(), Some("a_b=own&c=4"));
}
