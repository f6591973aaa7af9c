//! Filters that cannot decide, computed field sources, and specs that can never work.

use std::sync::Arc;

use http::HeaderMap;
use serde_json::{Value, json};
use waystation_routing::{Request, Standing};

use super::{DestinationConfig, Settings};
use crate::resource::DestinationSpec;

fn spec(mut fields: Value) -> DestinationSpec {
    if fields["url"].is_null() && fields["serviceRef"].is_null() {
        fields["url"] = "http://receiver.test".into();
    }
    serde_json::from_value(fields).unwrap()
}

fn compile(fields: Value) -> Arc<DestinationConfig> {
    Arc::new(DestinationConfig::compile("ns", "d", &spec(fields), &Settings::default()).unwrap())
}

fn settings(ingest: Value) -> Result<Settings, crate::Invalid> {
    Settings::compile(&serde_json::from_value(json!({"ingest": ingest})).unwrap())
}

fn request<'a>(headers: &'a HeaderMap, body: &'a [u8]) -> Request<'a> {
    Request { method: "POST", headers, target: "/", sender: "", body }
}

/// Every pair of lists of up to two entries, each of which is true, false, missing or failing.
#[test]
fn a_filter_is_undecided_exactly_if_a_failing_entry_could_change_its_outcome() {
    const FAILS: &str = "body.text > 1";
    const ENTRIES: [&str; 4] = ["true", "false", "body.absent > 1", FAILS];
    let lists = Vec::from_iter(ENTRIES.iter().flat_map(|first| ENTRIES.map(|second| [*first, second])));
    let written = |list: &[&str; 2]| list.map(|cel| json!({"cel": cel}));
    let pairs = Vec::from_iter(lists.iter().flat_map(|include| lists.iter().map(move |exclude| (include, exclude))));
    let filter = |&(include, exclude)| compile(json!({"include": written(include), "exclude": written(exclude)}));
    let router = super::router(&Settings::default(), &Vec::from_iter(pairs.iter().map(filter)));

    let headers = HeaderMap::new();
    let fields = router.fields(request(&headers, br#"{"text": "500"}"#));
    let matches = router.route(&fields, &router.ordinary_allowance()).unwrap().matches;

    for (position, (include, exclude)) in pairs.into_iter().enumerate() {
        let is_met = |list: &[&str; 2], if_failing| list.contains(&"true") || (if_failing && list.contains(&FAILS));
        let may_match = is_met(include, true) && !is_met(exclude, false);
        let must_match = is_met(include, false) && !is_met(exclude, true);
        let found = matches.iter().find(|found| found.destination == position);
        let is_matched = found.map(|found| found.standing == Standing::Matched);
        assert_eq!(is_matched, may_match.then_some(must_match), "{include:?} {exclude:?}");
    }
}

fn idempotency_key(source: Value, headers: &[(&str, &str)], body: &[u8]) -> Result<Option<String>, String> {
    let router = super::router(&settings(json!({"idempotencyKey": [source]})).unwrap(), &[]);
    let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
    let fields = router.fields(request(&headers, body));
    fields.idempotency_key().map(|key| key.map(String::from)).map_err(|failure| failure.cause)
}

#[test]
fn a_computed_source_gives_a_text_or_nothing() {
    let key = |cel: &str, headers, body: &str| idempotency_key(json!({"cel": cel}), headers, body.as_bytes());
    let of_event = "ce.source + ' ' + ce.id";
    let binary = [("ce-specversion", "1.0"), ("ce-source", "/shop"), ("ce-id", "7")];
    let structured = r#"{"specversion": "1.0", "source": "/shop", "id": "7"}"#;
    assert_eq!(key(of_event, &binary, ""), Ok(Some("/shop 7".into())));
    assert_eq!(key(of_event, &[], structured), Ok(Some("/shop 7".into())));
    assert_eq!(key("body.n", &[], r#"{"n": 25000000000000000001}"#), Ok(Some("25000000000000000001".into())));
    for nothing in [of_event, "body.n", "body.?absent", "''"] {
        assert_eq!(key(nothing, &[], r#"{"n": null}"#), Ok(None), "{nothing}");
    }
    let body = json!({"list": Vec::from_iter(0..2000), "long": "x".repeat(5000)}).to_string();
    for (cel, cause) in [("body.list", "a list"), ("body.long", "4 KiB"), ("body.list.all(n, n >= 0)", "1000 steps")] {
        assert!(key(cel, &[], &body).unwrap_err().contains(cause), "{cel}");
    }
}

#[test]
fn a_key_that_lost_bytes_is_no_key_so_that_two_messages_never_share_it() {
    for (source, body) in [
        (json!({"json": "/id"}), &b"{\"id\": \"a\xe9\"}"[..]),
        (json!({"form": "id"}), b"id=a%E9"),
        (json!({"xml": "id"}), b"<id>a\xe9</id>"),
        (json!({"cel": "body.id"}), br#"{"id": "a\ud83d"}"#),
    ] {
        assert!(idempotency_key(source.clone(), &[], body).is_err(), "{source}");
    }
}

#[test]
fn a_computed_source_that_can_never_work_is_refused() {
    for (ingest, error) in [
        (json!({"idempotencyKey": [{"cel": "ce.id +"}]}), "idempotencyKey[0].cel: is not valid CEL"),
        (json!({"idempotencyKey": [{"cel": "path.trimm()"}]}), "did you mean `trim`?"),
        (json!({"idempotencyKey": [{"cel": "[path]"}]}), "gives a list, and must give a text"),
        (json!({"idempotencyKey": [{"cel": "path", "json": "/a"}]}), "give exactly one"),
        (json!({"company": [{"cel": "application"}]}), "company[0].cel: cannot read company or application"),
    ] {
        let found = settings(ingest).unwrap_err().to_string();
        assert!(found.contains(error), "{found}");
    }
}

#[test]
fn what_can_never_work_is_a_flaw_that_is_new_unless_the_spec_in_force_has_it() {
    let zone = "timestamp(body.at).getHours('Europe/Stokholm')";
    for (fields, field, cause) in [
        (json!({"include": [{"cel": format!("{zone} > 8")}]}), "spec.include[0].cel", "unknown time zone"),
        (json!({"request": {"text": format!("at ${{{zone}}}")}}), "spec.request.text", "unknown time zone"),
        (json!({"request": {"json": {"a": "${body.card.substring(-4)}"}}}), "spec.request.json.a", "out of range"),
        (json!({"headers": {"X-Id": "${body.id}"}}), "spec.headers[\"X-Id\"]", "use request.headers"),
        (json!({"url": "http://h/orders/${body.id}"}), "spec.url", "use request.path"),
        (json!({"url": "http://h/?id=${body.id}"}), "spec.url", "request.query"),
        (json!({"serviceRef": {"name": "a", "path": "/${id}"}}), "spec.serviceRef.path", "use request.path"),
    ] {
        let config = compile(fields.clone());
        let [flaw] = config.flaws() else { panic!("{fields}: {:?}", config.flaws()) };
        assert_eq!(flaw.invalid.field, field);
        assert!(flaw.invalid.cause.contains(cause), "{}", flaw.invalid);
        assert!(!flaw.is_in(&spec(json!({}))));
        assert_eq!(flaw.is_in(&spec(fields)), flaw.text.is_some());
    }
    let sound = json!({
        "url": "http://h/%24{a}/$metadata?$top=1",
        "headers": {"X-Price": "${ per item"},
        "include": [{"cel": "timestamp(body.at).getHours('Europe/Stockholm') > body.at.getHours('+01:00')"}],
    });
    assert_eq!(compile(sound).flaws(), []);
}
