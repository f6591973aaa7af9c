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
    fn any_value_arrives_whole_and_adds_no_member(value in any_json(), words in AWKWARD) {
        let template = json!({"kept": "${body.value}", "text": "\"${body.words}\\", "quoted": "=${[body.value]}"});
        let expected = json!({"kept": value, "text": format!("\"{words}\\"), "quoted": format!("={}", json!([value]))});
        prop_assert_eq!(document(&template, &json!({"value": value, "words": words})), expected);
    }
}
