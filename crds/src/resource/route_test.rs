//! The `RouteTest`, which lives only in files.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Requests, and what should become of each.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RouteTestSpec {
    /// The cases.
    #[schemars(length(min = 1))]
    pub cases: Vec<RouteCase>,
}

/// One request, and what should become of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RouteCase {
    /// What the case shows.
    pub name: String,
    /// The request that is posted to the hub.
    #[serde(default)]
    pub request: CaseRequest,
    /// What should happen.
    #[serde(default)]
    pub expect: Expectation,
}

/// A request to ingest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CaseRequest {
    /// Its method. Default: `POST`.
    pub method: Option<String>,
    /// Its path and query. Default: `/`.
    pub path: Option<String>,
    /// The name of its sender, whose proof is taken as given. `_hub/NAMESPACE` makes it one of the hub's events.
    pub sender: Option<String>,
    /// Its headers.
    pub headers: BTreeMap<String, String>,
    /// Its body. A text is sent as it is, and any other value as JSON.
    #[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
    pub body: Option<Value>,
    /// A file with its body, from the folder of the test's own file.
    pub body_file: Option<String>,
}

/// What should become of a request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Expectation {
    /// The ids of all the destinations that get it. `[]` is none.
    pub destinations: Option<Vec<String>>,
    /// What some destinations are sent, by their ids.
    pub requests: BTreeMap<String, ExpectedRequest>,
    /// The status with which ingest refuses it, such as 401.
    #[schemars(range(min = 400, max = 599))]
    pub refused_with: Option<u16>,
}

/// A request to a destination. Only what is named is compared.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ExpectedRequest {
    /// Its method.
    pub method: Option<String>,
    /// Its whole URL.
    pub url: Option<String>,
    /// Some of its headers.
    pub headers: BTreeMap<String, String>,
    /// The headers that it does not have.
    pub without_headers: Vec<String>,
    /// Its body as JSON. An object may have more members than these, and one that is null here must be null or missing.
    #[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
    pub json: Option<Value>,
    /// Its whole body.
    pub text: Option<String>,
}
