//! A Destination's `request`, which reshapes each message for its receiver.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::parts::{HEADER_NAME, is_default};

/// How a message is turned into a request. In a template, `${…}` is a CEL expression and `$${` is a literal `${`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "!has(self.path) || !has(self.forwardPath) || !self.forwardPath",
        "message": "give only one of path and forwardPath",
    },
    {
        "rule": "!has(self.stripPrefix) || (has(self.forwardPath) && self.forwardPath)",
        "message": "stripPrefix needs forwardPath",
    },
]))]
pub struct RequestSpec {
    /// `POST`, `PUT`, `PATCH` or `DELETE`, or a template that gives one of them. Default: `POST`.
    #[schemars(length(max = 4096))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// A template that is appended to the URL's path, such as `/items/${body.id}`. Each value is percent-encoded as
    /// one segment.
    #[schemars(length(max = 4096))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// When true, the path and the query that the sender used are appended to the URL, in place of `path`.
    /// Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forward_path: Option<bool>,
    /// The segments to take off the start of a forwarded path, such as `/otel`.
    #[schemars(regex(pattern = "^/"), length(max = 4096))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strip_prefix: Option<String>,
    /// Query parameters to add. Each value is a template. A parameter that the URL has keeps the URL's value.
    #[schemars(extend("maxProperties" = 32))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub query: BTreeMap<String, String>,
    /// Headers to set, in place of the sender's. Each value is a template.
    #[schemars(extend("maxProperties" = 32))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: BTreeMap<String, String>,
    /// The only headers of the sender's that go on. A name may end in `*`, and `[]` is none. Default: all, but for those
    /// that a proxy has added about its own hop.
    #[schemars(length(max = 32), inner(regex(pattern = HEADER_NAME), length(max = 256)))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forward_headers: Option<Vec<String>>,
    /// The sender's headers to leave out. A name may end in `*`.
    #[schemars(length(max = 32), inner(regex(pattern = HEADER_NAME), length(max = 256)))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub remove_headers: Vec<String>,
    /// A new JSON body. Each string in it is a template, and one that is exactly one expression keeps the value's type.
    #[schemars(schema_with = "any_json")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub json: Option<Value>,
    /// A template for a new plain text body, in place of `json`.
    #[schemars(length(max = 65536))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// The fields of a new URL-encoded body, in place of `json`. Each value is a template.
    #[schemars(extend("maxProperties" = 32))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub form: Option<BTreeMap<String, String>>,
}

fn any_json(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}
