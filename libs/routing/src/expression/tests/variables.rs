//! What the variables hold.

use proptest::prelude::*;

use super::{assert_true, first_result, result};
use crate::body::limits::MAX_BODY_VALUES;

#[test]
fn headers_are_looked_up_in_any_letter_case() {
    let sources = [
        "headers['X-Event'] == 'Push' && headers['x-event'] == 'Push' && headers.Topic == 'a'",
        "'X-EVENT' in headers && has(headers.TOPIC) && !('X-Other' in headers)",
        "headers[?'X-Event'].value() == 'Push' && headers.?Topic.hasValue()",
        "['X-Event', 'Topic'].all(name, name in headers && headers[name] != '')",
        "headers[body.Name] == 'a' && !has(body.name) && !('Page' in query)",
    ];
    assert_true(&[("x-event", "Push"), ("topic", "a")], r#"{"Name": "TOPIC"}"#, &sources);
}

#[test]
fn a_form_gives_its_fields_and_the_json_that_it_carries() {
    assert_true(&[], "a=1+2&a=3&b%5B%5D=%C3%A9&c\n", &["form == {'a': '1 2', 'b[]': 'é', 'c': ''} && body == null"]);
    for form in [
        "payload=%7B%22ref%22%3A%22main%22%7D",
        "token=t&data=%EF%BB%BF%7B%22ref%22%3A+%22main%22%7D",
        "payload=text&data=%7B%22ref%22%3A%22main%22%7D",
        "data=%7B%7D&payload=%7B%22ref%22%3A%22main%22%7D",
    ] {
        assert_true(&[], form, &["body.ref == 'main' && size(form) > 0 && method == 'POST'"]);
    }
    for other in [r#"{"url":"/?a=1&payload=1"}"#, r#"["a=1"]"#, "<a b='c'/>", "plain text = prose", ""] {
        assert_true(&[], other, &["form == {} && body != 1"]);
    }
}

#[test]
fn a_cloud_event_has_the_same_attributes_in_both_modes() {
    let expected = ["ce == {'specversion': '1.0', 'type': 'order', 'subject': 'a \"é\"', 'rank': '5', \
                     'datacontenttype': 'text/plain'}"];
    let binary = [
        ("ce-specversion", "1.0"),
        ("Ce-Type", "\"order\""),
        ("ce-subject", "a%20%22%C3%A9%22"),
        ("ce-rank", "5"),
        ("content-type", "text/plain"),
    ];
    assert_true(&binary, "", &expected);
    assert_true(&binary, r#"{"specversion": "0.3"}"#, &expected);
    let structured = r#"{"specversion": "1.0", "type": "order", "subject": "a \"é\"", "rank": 5, "time": null,
                         "datacontenttype": "text/plain", "data": "hello"}"#;
    assert_true(&[], structured, &expected);
    assert_true(&[("content-type", "Application/CloudEvents+json"), ("ce-specversion", "0.3")], structured, &expected);
    assert_true(&[("ce-type", "order")], r#"{"type": "order"}"#, &["ce == {}"]);
}

#[test]
fn an_odd_value_does_not_hide_the_others() {
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    for (odd, source) in [
        (r#""hi \ud83d""#, r"body.odd == 'hi \ufffd'"),
        (r#""\ude00\ud83d\n\ud83d\ude00""#, r"body.odd == '\ufffd\ufffd\n😀'"),
        (r#"{"\ud83d": "\u0000"}"#, r"body.odd == {'\ufffd': '\u0000'}"),
        ("1e999", "math.isInf(body.odd)"),
        ("-123456789012345678901234567890", "body.odd < -1e29"),
        (&deep, "size(body.odd) == 1"),
    ] {
        let body = format!(r#"{{"odd": {odd}, "\udead": 1, "kind": "order"}}"#);
        assert_true(&[], &body, &["body.kind == 'order'", "size(body) == 3", source]);
    }
}

#[test]
fn a_member_with_too_many_values_fails_only_the_expressions_that_read_it() {
    let body = format!(r#"{{"many": [{}0], "kind": "order"}}"#, "0,".repeat(MAX_BODY_VALUES));
    assert_eq!(first_result(&["body['kind'] == 'order'", "size(body.many) > 0"], &[], &body), Ok(true));
    assert!(result("size(body.many) > 0 || true", &body).unwrap_err().cause.contains("250,000 values"));
}

fn json_value() -> impl Strategy<Value = serde_json::Value> {
    let text = "[a\"\\\\é,:\\]} ]{0,4}";
    let scalar = prop_oneof![
        any::<Option<bool>>().prop_map(serde_json::Value::from),
        any::<i32>().prop_map(serde_json::Value::from),
        any::<i16>().prop_map(|number| (f64::from(number) / 8.0).into()),
        text.prop_map(serde_json::Value::from),
    ];
    scalar.prop_recursive(3, 12, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(serde_json::Value::from),
            prop::collection::vec((text, inner), 0..3).prop_map(serde_json::Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_body_equals_the_same_json_written_as_a_literal(value in json_value()) {
        for body in [value.to_string(), format!(" {value:#}\n")] {
            prop_assert_eq!(result(&format!("body == {value}"), &body), Ok(true));
        }
    }
}
