//! Manifests, as JSON values.

use serde::Deserialize;
use serde_json::{Value, json};

/// The hub's DispatchSettings: `spec` over small queues of a fixed size.
///
/// `errorRetry` is set, so that a rejected message stays where a test can look at it. `"errorRetry": null` in `spec`
/// brings back the early retries of a hub that sets nothing.
pub fn settings(spec: Value) -> Value {
    let base = json!({
        "errorRetry": "6h",
        "endpointQueueSize": "32Mi",
        "storage": {"queue": "32Mi", "retry": "16Mi", "deadLetters": "16Mi"},
    });
    resource("DispatchSettings", "default", merge(base, spec))
}

/// Like [`settings`], with no sizes set, so that every queue is elastic.
pub fn elastic_settings(spec: Value) -> Value {
    resource("DispatchSettings", "default", merge(json!({"errorRetry": "6h"}), spec))
}

/// A Destination with this name and spec.
pub fn destination(name: &str, spec: Value) -> Value {
    resource("Destination", name, spec)
}

/// An entry of `tenants` that gets everyone's messages and may reach loopback, with `more` laid over it.
pub fn tenant(namespace: &str, more: Value) -> Value {
    let entry =
        json!({"namespace": namespace, "senders": ["*"], "whenFull": "Drop", "egress": {"allow": ["127.0.0.0/8"]}});
    merge(entry, more)
}

/// A Secret that the hub may use, with one entry whose key is `value`.
pub fn secret(name: &str, value: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "labels": {"waystation.dev/secret": "true"}},
        "stringData": {"value": value},
    })
}

fn resource(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "waystation.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Lays `over` on `base`, object by object.
pub fn merge(base: Value, over: Value) -> Value {
    match (base, over) {
        (Value::Object(mut base), Value::Object(over)) => {
            for (name, value) in over {
                let merged = merge(base.remove(&name).unwrap_or_default(), value);
                base.insert(name, merged);
            }
            Value::Object(base)
        }
        (_, over) => over,
    }
}

/// Writes manifests as one YAML stream.
pub fn to_yaml(manifests: &[Value]) -> String {
    manifests.iter().map(|manifest| format!("---\n{}", serde_yaml::to_string(manifest).expect("YAML"))).collect()
}

/// Reads a YAML stream, and leaves out its empty documents.
pub fn from_yaml(text: &str) -> Vec<Value> {
    serde_yaml::Deserializer::from_str(text)
        .map(|document| Value::deserialize(document).unwrap_or_else(|error| panic!("bad YAML ({error}):\n{text}")))
        .filter(|document| !document.is_null())
        .collect()
}
