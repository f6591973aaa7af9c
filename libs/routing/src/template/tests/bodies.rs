//! JSON bodies.

use proptest::prelude::*;
use serde_json::json;

use super::*;

fn document(template: &Value, body: &Value) -> Value {
    serde_json::from_str(&new_body(json(template), &body.to_string()).unwrap()).unwrap()
}

#[test]
fn a_string_that_is_exactly_one_expression_keeps_its_type() {
    let body = json!({"id": 7, "lines": [{"n": 1.5}], "big": u64::MAX, "none": null});
    let template = json!({
        "id": "${body.id}", "text": "Order ${body.id}", "spaced": " ${body.id}", "lines": "${body.lines}",
        "big": "${body.big}", "none": "${body.none}", "fixed": [1, true, null, {}], "at": "${acceptedAt}",
    });
    let expected = json!({
        "id": 7, "text": "Order 7", "spaced": " 7", "lines": [{"n": 1.5}],
        "big": u64::MAX, "none": null, "fixed": [1, true, null, {}], "at": "2030-03-17T17:46:40.25Z",
    });
    assert_eq!(document(&template, &body), expected);
    assert_eq!(document(&json!("${body.lines}"), &body), body["lines"]);
}

#[test]
fn an_empty_optional_is_left_out() {
    let template = json!({"a": "${body.?x}", "b": ["${body.?x}", "${body.?n}", "${[body.?x, 2]}"], "c": "${body.?x}"});
    assert_eq!(new_body(json(&template), r#"{"n": 1}"#).unwrap(), r#"{"b":[1,[2]]}"#);
    assert!(new_body(json(&json!("${body.?x}")), "{}").unwrap_err().ends_with("an optional with no value"));
}

#[test]
fn a_name_from_the_message_cannot_repeat_a_fixed_one() {
    let template = json!({"${body}": 1, "role": "guest"});
    assert_eq!(document(&template, &json!("a\"")), json!({"a\"": 1, "role": "guest"}));
    assert_eq!(new_body(json(&template), r#""role""#).unwrap_err(), "json.role: has the same name as another member");
}

#[test]
fn an_error_names_the_member() {
    assert!(refusal(json(&json!({"a": [0, {"b": "${bdy}"}]}))).starts_with("json.a[1].b: `${bdy}` reads `bdy`"));
    assert!(new_body(json(&json!({"a": ["${body.x}"]})), "{}").unwrap_err().starts_with("json.a[0]: `${body.x}`"));
}

#[test]
fn a_calculation_that_may_have_rounded_an_integer_fails() {
    let body = r#"{"wei": 25000000000000000001, "id": 9007199254740993}"#;
    for template in ["${body.wei + 1}", "${[-body.wei]}", "${math.floor(body.id)}", "No. ${double(body.id)}"] {
        assert!(new_body(json(&json!(template)), body).unwrap_err().ends_with("too large to be exact"), "{template}");
    }
    assert_eq!(new_body(json(&json!("${body.wei / 1e18}")), body).unwrap(), "25.0");
}

#[test]
fn no_function_changes_a_long_number_unseen() {
    let body = r#"{"wei": 25000000000000000001, "id": 9007199254740993.0, "sum": 90071992547409.93}"#;
    for template in ["${int(body.id)}", "${uint(body.id)}", "${'%x'.format([body.wei])}", "${'%X'.format([body.wei])}"]
    {
        assert!(new_body(json(&json!(template)), body).unwrap_err().ends_with("too large to be exact"), "{template}");
    }
    let template = json!(["${body.sum}", "${int(body.sum)}", "${'%s %x'.format([body.sum > 0, 255])}"]);
    assert_eq!(new_body(json(&template), body).unwrap(), r#"[90071992547409.93,90071992547409,"true ff"]"#);
}

/// Text that is rich in what JSON and templates give a meaning to.
const AWKWARD: &str = r#"(["\\/{}\[\]:,$\x00-\x1f\x7f\u{2028}]|\$\{id\}|\PC){0,12}"#;

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        any::<i32>().prop_map(|eighths| Value::from(f64::from(eighths) / 8.0)),
        AWKWARD.prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 16, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((AWKWARD, inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_long_number_arrives_as_it_was_written(number in "-?[1-9]([0-9]{0,60}|\\.[0-9]{15,30}|e[1-9][0-9]{2})") {
        let body = format!(r#"{{"n":{number}}}"#);
        let template = json!(["${body.n}", "${body}", "No. ${body.n}", "${string(body.n)}", "${body.?n.orValue(0)}"]);
        let expected = format!(r#"[{number},{body},"No. {number}","{number}",{number}]"#);
        prop_assert_eq!(new_body(json(&template), &body), Ok(expected));
    }

    #[test]
    fn any_value_arrives_whole_and_adds_no_member(value in any_json(), words in AWKWARD) {
        let template = json!({"kept": "${body.value}", "text": "\"${body.words}\\", "quoted": "=${[body.value]}"});
        let expected = json!({"kept": value, "text": format!("\"{words}\\"), "quoted": format!("={}", json!([value]))});
        prop_assert_eq!(document(&template, &json!({"value": value, "words": words})), expected);
    }
}
