//! What the pods of the previous release can read.
//!
//! While one of them is live, the operator publishes no spec that has anything more. So a new field, or a new value of
//! one, needs no code here. `previous_release.yaml` is replaced after each release.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::resource::{DestinationSpec, SettingsSpec};

static SCHEMAS: LazyLock<Value> =
    LazyLock::new(|| serde_yaml::from_str(include_str!("previous_release.yaml")).expect("the schemas are valid YAML"));

/// The first field of a Destination that the previous release cannot read, if it has one.
pub fn unknown_in_destination(spec: &DestinationSpec) -> Option<String> {
    // The previous release takes a `*` here for a part of the name, and would send the headers on.
    let has_wildcard = spec.request.iter().flat_map(|request| &request.remove_headers).any(|name| name.ends_with('*'));
    let wildcard = has_wildcard.then(|| "a `*` in spec.request.removeHeaders".into());
    wildcard.or_else(|| unknown_in(&json!(spec), "Destination"))
}

/// The first field of the settings that the previous release cannot read, if they have one.
pub fn unknown_in_settings(spec: &SettingsSpec) -> Option<String> {
    unknown_in(&json!(spec), "DispatchSettings")
}

fn unknown_in(spec: &Value, kind: &str) -> Option<String> {
    // The previous release compiles a call of a function that it lacks, and its filter then turns every message down.
    let function = spec.to_string().contains("xml(").then(|| "the function xml".into());
    function.or_else(|| first_unknown(spec, &SCHEMAS[kind], "spec"))
}

/// `schema` is null for a field that the previous release does not have.
fn first_unknown(value: &Value, schema: &Value, path: &str) -> Option<String> {
    if schema.is_null() {
        return Some(path.into());
    }
    match (value, &schema["enum"], &schema["properties"]) {
        (Value::String(_), Value::Array(allowed), _) => (!allowed.contains(value)).then(|| path.into()),
        (Value::Array(items), ..) if schema["items"].is_object() => {
            let mut numbered = items.iter().enumerate();
            numbered.find_map(|(index, item)| first_unknown(item, &schema["items"], &format!("{path}[{index}]")))
        }
        (Value::Object(fields), _, known @ Value::Object(_)) => {
            fields.iter().find_map(|(name, field)| first_unknown(field, &known[name], &format!("{path}.{name}")))
        }
        (Value::Object(entries), ..) if schema["additionalProperties"].is_object() => entries
            .iter()
            .find_map(|(name, entry)| first_unknown(entry, &schema["additionalProperties"], &format!("{path}.{name}"))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_field_or_a_new_value_is_found_wherever_it_stands() {
        let unknown = |spec| first_unknown(&spec, &SCHEMAS["DispatchSettings"], "spec");
        for (spec, field) in [
            (json!({"later": false}), "spec.later"),
            (json!({"storage": {"whenFull": "Later"}}), "spec.storage.whenFull"),
            (
                json!({"ingest": {"senders": [{"scheme": "Bearer"}, {"scheme": "Later"}]}}),
                "spec.ingest.senders[1].scheme",
            ),
            (json!({"history": {"fields": {"order": {"later": "x"}}}}), "spec.history.fields.order.later"),
        ] {
            assert_eq!(unknown(spec).as_deref(), Some(field));
        }
    }

    #[test]
    fn a_filter_that_the_previous_release_would_misjudge_is_found() {
        let spec = serde_yaml::from_str(r#"{url: 'http://h', include: [{cel: "xml('Kind') == 'a'"}]}"#).unwrap();
        assert_eq!(unknown_in_destination(&spec).as_deref(), Some("the function xml"));
    }

    /// A field that is not set must be left out of the config, or the previous release could read no spec at all.
    #[test]
    fn specs_that_use_nothing_new_can_be_read() {
        let destination = "{url: 'http://h', headers: {X-A: b}, request: {json: {any: [1]}}, include: [{cel: 'true'}]}";
        assert_eq!(unknown_in_destination(&serde_yaml::from_str(destination).unwrap()), None);
        let settings = "{tenants: [{namespace: a}], ingest: {senders: [{name: s, scheme: None}]}, egress: {deny: []}}";
        assert_eq!(unknown_in_settings(&serde_yaml::from_str(settings).unwrap()), None);
    }
}
