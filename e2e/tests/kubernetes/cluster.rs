//! A namespace, and what the tests do in one.

use std::sync::Arc;

use serde_json::Value;
use waystation_e2e::{Hub, HubBuilder, Kubernetes, Output};

pub struct Namespace {
    pub kubernetes: Arc<Kubernetes>,
    pub name: String,
}

impl Namespace {
    pub async fn create() -> Self {
        Self::on(Kubernetes::shared().await).await
    }

    pub async fn on(kubernetes: Arc<Kubernetes>) -> Self {
        Self { name: kubernetes.namespace().await, kubernetes }
    }

    /// The three services as separate processes, with this as the hub's namespace.
    pub fn hub(&self) -> HubBuilder {
        Hub::builder().kubernetes(&self.kubernetes, &self.name)
    }

    pub async fn kubectl(&self, args: &[&str]) -> Output {
        self.kubernetes.kubectl(&[&["-n", &self.name], args].concat()).await
    }

    pub async fn apply(&self, manifests: &[Value]) -> Output {
        self.kubernetes.apply(&self.name, manifests).await
    }

    /// Asks for a Destination's deletion, and does not wait for it.
    pub async fn delete(&self, name: &str) {
        self.kubectl(&["delete", "destination", name, "--wait=false"]).await.success();
    }

    pub async fn get(&self, resource: &str) -> Value {
        self.kubernetes.get(&self.name, resource).await
    }

    pub async fn wait_for(&self, name: &str, what: &str, met: impl Fn(&Value) -> bool) -> Value {
        self.kubernetes.wait_for(&self.name, &format!("destination/{name}"), what, met).await
    }

    pub async fn wait_for_settings(&self, what: &str, met: impl Fn(&Value) -> bool) -> Value {
        self.kubernetes.wait_for(&self.name, "dispatchsettings/default", what, met).await
    }

    pub async fn wait_until_gone(&self, name: &str) {
        self.wait_for(name, "is gone", Value::is_null).await;
    }

    /// Waits until a Destination's `Ready` condition has this reason, and returns the resource.
    pub async fn wait_for_reason(&self, name: &str, reason: &str) -> Value {
        self.wait_for(name, &format!("has the reason {reason}"), |found| ready(found)["reason"] == reason).await
    }

    pub async fn wait_for_queues(&self, name: &str, queues: [u64; 3]) -> Value {
        let lengths =
            |found: &Value| ["queued", "retrying", "deadLetters"].map(|queue| found["status"][queue].as_u64());
        self.wait_for(name, &format!("has the queues {queues:?}"), |found| lengths(found) == queues.map(Some)).await
    }

    /// Waits for an Event about a resource, and returns it.
    pub async fn wait_for_event(&self, name: &str, reason: &str) -> Value {
        waystation_e2e::eventually(&format!("{name} has the Event {reason}"), async || {
            let events = self.get("events").await["items"].as_array().cloned().unwrap_or_default();
            let wanted =
                events.iter().find(|event| event["involvedObject"]["name"] == name && event["reason"] == reason);
            wanted.cloned().ok_or_else(|| Vec::from_iter(events.iter().map(|event| event["reason"].to_string())))
        })
        .await
    }
}

pub fn ready(resource: &Value) -> &Value {
    Kubernetes::condition(resource, "Ready")
}

pub fn is_stalled(resource: &Value) -> bool {
    ready(resource)["status"] == "False" && Kubernetes::condition(resource, "Stalled")["status"] == "True"
}

pub fn message(resource: &Value) -> &str {
    ready(resource)["message"].as_str().unwrap_or_default()
}
