//! How what would happen differs from what a case expects. Each difference names its field in the case.

use serde_json::Value;
use waystation_api::{Explanation, PlannedRequest};
use waystation_crds::Invalid;
use waystation_crds::resource::ExpectedRequest;
use waystation_crds::text::shorten;

use super::case::Case;

/// How much of a value is quoted.
const MAX_QUOTED_BYTES: usize = 500;

pub(super) fn differences(case: &Case<'_>, explanation: &Explanation) -> Vec<Invalid> {
    let Explanation { outcome, refused_with, discarded, destinations, .. } = explanation;
    match (case.refused_with, *refused_with) {
        (None, None) => {}
        (Some(expected), Some(status)) if expected == status => return Vec::new(),
        (Some(expected), _) => {
            return vec![Invalid::new("expect.refusedWith", format!("is {expected}, but {outcome}"))];
        }
        (None, Some(_)) => return vec![Invalid::new("request", outcome)],
    }
    let mut found =
        Vec::from_iter(explanation.failures().map(|failure| Invalid::new("request", format!("fails for {failure}"))));
    for verdict in destinations {
        let id = verdict.id.as_str();
        let gets_it = verdict.matches && !discarded;
        let why = if *discarded { outcome } else { &verdict.rule };
        let is_expected = case.destinations.as_ref().map(|ids| ids.contains(id));
        if is_expected.is_some_and(|is_expected| is_expected != gets_it) {
            let verb = if gets_it { "gets it too" } else { "does not get it" };
            found.push(Invalid::new("expect.destinations", format!("{id} {verb}: {why}")));
        }
        for (_, written, expected) in case.requests.iter().filter(|(of, ..)| *of == id) {
            let field = format!("expect.requests.{written}");
            match &verdict.request {
                Some(request) if gets_it => {
                    let senders_body = String::from_utf8_lossy(case.request.body.as_deref().unwrap_or_default());
                    let mut comparison = Comparison(&mut found);
                    comparison.request(&field, expected, request, request.body.as_deref().unwrap_or(&senders_body));
                }
                // The failure of its template, or its absence from the destinations, has been noted.
                _ if gets_it || is_expected == Some(true) => {}
                _ => found.push(Invalid::new(field, format!("{id} does not get it: {why}"))),
            }
        }
    }
    found
}

/// The differences that have been found so far.
struct Comparison<'a>(&'a mut Vec<Invalid>);

impl Comparison<'_> {
    fn differs(&mut self, field: &str, expected: Option<&Value>, actual: Option<&Value>) {
        let [expected, actual] = [expected, actual].map(|value| {
            value.map_or("none".into(), |value| shorten(&value.to_string(), MAX_QUOTED_BYTES).into_owned())
        });
        self.0.push(Invalid::new(field, format!("expected {expected}, got {actual}")));
    }

    fn text(&mut self, field: &str, expected: Option<&str>, actual: Option<&str>) {
        if expected != actual {
            self.differs(field, expected.map(Value::from).as_ref(), actual.map(Value::from).as_ref());
        }
    }

    fn request(&mut self, field: &str, expected: &ExpectedRequest, actual: &PlannedRequest, body: &str) {
        let method = expected.method.as_deref().map(str::to_ascii_uppercase);
        for (name, expected, actual) in [
            ("method", &method, actual.method.as_str()),
            ("url", &expected.url, &actual.url),
            ("text", &expected.text, body),
        ] {
            if let Some(expected) = expected {
                self.text(&format!("{field}.{name}"), Some(expected), Some(actual));
            }
        }
        let header = |wanted: &str| {
            let lines = actual.headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case(wanted));
            lines.map(|(_, value)| value.clone()).reduce(|all, next| format!("{all}, {next}"))
        };
        for (name, value) in &expected.headers {
            self.text(&format!("{field}.headers.{name}"), Some(value), header(name).as_deref());
        }
        for (position, name) in expected.without_headers.iter().enumerate() {
            self.text(&format!("{field}.withoutHeaders[{position}]"), None, header(name).as_deref());
        }
        let Some(json) = &expected.json else { return };
        match serde_json::from_str(body) {
            Ok(actual) => self.json(&format!("{field}.json"), json, Some(&actual)),
            Err(error) => self.0.push(Invalid::new(format!("{field}.json"), format!("the body is not JSON: {error}"))),
        }
    }

    fn json(&mut self, field: &str, expected: &Value, actual: Option<&Value>) {
        match (expected, actual) {
            (Value::Null, None) => {}
            (Value::Object(members), Some(Value::Object(actual))) => {
                for (name, member) in members {
                    self.json(&format!("{field}.{name}"), member, actual.get(name));
                }
            }
            (Value::Array(items), Some(Value::Array(actual))) if items.len() == actual.len() => {
                for (position, (item, actual)) in items.iter().zip(actual).enumerate() {
                    self.json(&format!("{field}[{position}]"), item, Some(actual));
                }
            }
            // 120 and 120.0 are one number. Two whole numbers are compared exactly, however long they are.
            (Value::Number(one), Some(Value::Number(other)))
                if (one.is_f64() || other.is_f64()) && one.as_f64() == other.as_f64() => {}
            _ if Some(expected) == actual => {}
            _ => self.differs(field, Some(expected), actual),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn compared(expected: Value, actual: Value) -> Vec<String> {
        let mut found = Vec::new();
        Comparison(&mut found).json("json", &expected, Some(&actual));
        found.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn only_the_named_members_are_compared() {
        assert!(
            compared(json!({"a": [{"b": 120}], "gone": null}), json!({"a": [{"b": 120.0, "c": 1}], "d": 2})).is_empty()
        );
        assert_eq!(
            compared(json!({"a": [{"b": 1}]}), json!({"a": [{"b": "1"}]})),
            [r#"json.a[0].b: expected 1, got "1""#]
        );
        assert_eq!(
            compared(json!({"a": 1, "b": null}), json!({"b": 2})),
            ["json.a: expected 1, got none", "json.b: expected null, got 2"]
        );
        assert_eq!(compared(json!([1]), json!([1, 2])), ["json: expected [1], got [1,2]"]);
        assert_eq!(compared(json!(9_007_199_254_740_993_u64), json!(9_007_199_254_740_992_u64)).len(), 1);
    }
}
