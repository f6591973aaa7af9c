//! A namespace, and the conditions of the resources in it.

use serde_json::Value;
use waystation_e2e::Kubernetes;
pub use waystation_e2e::Namespace;

pub fn ready(resource: &Value) -> &Value {
    Kubernetes::condition(resource, "Ready")
}

pub fn is_stalled(resource: &Value) -> bool {
    ready(resource)["status"] == "False" && Kubernetes::condition(resource, "Stalled")["status"] == "True"
}

pub fn message(resource: &Value) -> &str {
    ready(resource)["message"].as_str().unwrap_or_default()
}
