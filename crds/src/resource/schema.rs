//! The schemas of the kinds that users write: as the API server has them, and as an editor needs them.

use kube::CustomResourceExt;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::{Destination, DispatchSettings, Login, RouteTestSpec};

/// The `apiVersion` of every kind.
pub const API_VERSION: &str = "waystation.dev/v1alpha1";

const KINDS: [&str; 3] = ["Destination", "DispatchSettings", "RouteTest"];

/// Every CustomResourceDefinition that the hub needs.
pub fn all_definitions() -> Vec<Value> {
    definitions().into_iter().chain([json!(Login::crd())]).collect()
}

/// The CustomResourceDefinitions of the two resources that users write.
pub fn definitions() -> [Value; 2] {
    let mut destination = json!(Destination::crd());
    let dispatcher = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/dispatcher/properties";
    // A pod has one lease, so this parameter cannot differ between its destinations.
    if let Some(Value::Object(parameters)) = destination.pointer_mut(dispatcher) {
        parameters.remove("restartPeriod");
    }
    [destination, json!(DispatchSettings::crd())]
}

/// The schema of a kind's `spec`, which is null if the hub has no such kind.
pub fn spec_schema(kind: &str) -> Value {
    if kind == "RouteTest" {
        let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
        let mut schema = settings.into_generator().into_root_schema_for::<RouteTestSpec>();
        schema.remove("$schema");
        return schema.to_value();
    }
    let definition = definitions().into_iter().find(|definition| definition["spec"]["names"]["kind"] == kind);
    definition.unwrap_or_default()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"].clone()
}

/// A JSON Schema for any document in a file of manifests. It says nothing about other groups' kinds.
pub fn json_schema() -> Value {
    let has = |field: &str, value: &str| json!({"properties": {field: {"const": value}}, "required": [field]});
    let of_kind = |kind| {
        let fields = json!({
            "apiVersion": {"const": API_VERSION},
            "kind": {},
            "metadata": {"type": "object", "required": ["name"]},
            "spec": for_editors(spec_schema(kind)),
            "status": {},
        });
        let resource =
            json!({"properties": fields, "required": ["apiVersion", "metadata"], "additionalProperties": false});
        json!({"if": has("kind", kind), "then": resource})
    };
    let has_known_kind =
        json!({"if": has("apiVersion", API_VERSION), "then": {"properties": {"kind": {"enum": KINDS}}}});
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Waystation's manifests",
        "allOf": Vec::from_iter(KINDS.map(of_kind).into_iter().chain([has_known_kind])),
    })
}

/// Refuses unknown fields, and leaves out what only Kubernetes understands.
fn for_editors(mut schema: Value) -> Value {
    let Some(keywords) = schema.as_object_mut() else { return schema };
    keywords.retain(|name, value| match name.as_str() {
        "format" => value == "date-time",
        name => !name.starts_with("x-kubernetes-") && name != "nullable" && name != "default",
    });
    if let Some(Value::Object(fields)) = keywords.get_mut("properties") {
        for field in fields.values_mut() {
            *field = for_editors(field.take());
        }
        keywords.insert("additionalProperties".into(), false.into());
    }
    for name in ["items", "additionalProperties"] {
        if let Some(inner) = keywords.get_mut(name) {
            *inner = for_editors(inner.take());
        }
    }
    schema
}
