//! A namespace on an API server, and what the tests do in one.

use std::sync::Arc;

use serde_json::Value;

use crate::{Hub, HubBuilder, Kubernetes, Output, eventually};

/// A namespace of one test's own.
pub struct Namespace {
    /// The API server that it is on.
    pub kubernetes: Arc<Kubernetes>,
    /// Its generated name.
    pub name: String,
}

impl Namespace {
    /// Creates a namespace on the shared API server.
    pub async fn create() -> Self {
        Self::on(Kubernetes::shared().await).await
    }

    /// Creates a namespace on this API server.
    pub async fn on(kubernetes: Arc<Kubernetes>) -> Self {
        Self { name: kubernetes.namespace().await, kubernetes }
    }

    /// Describes a hub of three separate processes, with this as the hub's namespace.
    pub fn hub(&self) -> HubBuilder {
        Hub::builder().kubernetes(&self.kubernetes, &self.name)
    }

    /// Runs kubectl in this namespace.
    pub async fn kubectl(&self, args: &[&str]) -> Output {
        self.kubernetes.kubectl(&[&["-n", &self.name], args].concat()).await
    }

    /// Runs `kubectl apply` on these manifests.
    pub async fn apply(&self, manifests: &[Value]) -> Output {
        self.kubernetes.apply(&self.name, manifests).await
    }

    /// Asks for a Destination's deletion, and does not wait for it.
    pub async fn delete(&self, name: &str) {
        self.kubectl(&["delete", "destination", name, "--wait=false"]).await.success();
    }

    /// Reads a resource or a list. See [`Kubernetes::get`].
    pub async fn get(&self, resource: &str) -> Value {
        self.kubernetes.get(&self.name, resource).await
    }

    /// Waits until a Destination, which is `Null` while absent, meets a condition.
    pub async fn wait_for(&self, name: &str, what: &str, met: impl Fn(&Value) -> bool) -> Value {
        self.kubernetes.wait_for(&self.name, &format!("destination/{name}"), what, met).await
    }

    /// Waits until the DispatchSettings meet a condition.
    pub async fn wait_for_settings(&self, what: &str, met: impl Fn(&Value) -> bool) -> Value {
        self.kubernetes.wait_for(&self.name, "dispatchsettings/default", what, met).await
    }

    /// Waits until a Destination no longer exists.
    pub async fn wait_until_gone(&self, name: &str) {
        self.wait_for(name, "is gone", Value::is_null).await;
    }

    /// Waits until a Destination's `Ready` condition has this reason, and returns the resource.
    pub async fn wait_for_reason(&self, name: &str, reason: &str) -> Value {
        let has_reason = |found: &Value| Kubernetes::condition(found, "Ready")["reason"] == reason;
        self.wait_for(name, &format!("has the reason {reason}"), has_reason).await
    }

    /// Waits until a Destination's status has exactly these numbers queued, retrying and dead.
    pub async fn wait_for_queues(&self, name: &str, queues: [u64; 3]) -> Value {
        let lengths =
            |found: &Value| ["queued", "retrying", "deadLetters"].map(|queue| found["status"][queue].as_u64());
        self.wait_for(name, &format!("has the queues {queues:?}"), |found| lengths(found) == queues.map(Some)).await
    }

    /// Waits for an Event about a resource, and returns it.
    pub async fn wait_for_event(&self, name: &str, reason: &str) -> Value {
        eventually(&format!("{name} has the Event {reason}"), async || {
            let events = self.get("events").await["items"].as_array().cloned().unwrap_or_default();
            let wanted =
                events.iter().find(|event| event["involvedObject"]["name"] == name && event["reason"] == reason);
            wanted.cloned().ok_or_else(|| Vec::from_iter(events.iter().map(|event| event["reason"].to_string())))
        })
        .await
    }

    /// Waits until a resource, such as `destination/billing`, is `Degraded` for this reason. Returns the message.
    pub async fn wait_until_degraded(&self, resource: &str, reason: &str) -> String {
        let is_degraded = |found: &Value| {
            let degraded = Kubernetes::condition(found, "Degraded");
            degraded["status"] == "True" && degraded["reason"] == reason
        };
        let found =
            self.kubernetes.wait_for(&self.name, resource, &format!("is degraded by {reason}"), is_degraded).await;
        Kubernetes::condition(&found, "Degraded")["message"].as_str().unwrap_or_default().to_owned()
    }

    /// Waits until the operator with this pod name holds the Lease.
    pub async fn wait_for_leader(&self, pod: &str) {
        let leads =
            |lease: &Value| lease["spec"]["holderIdentity"].as_str().is_some_and(|holder| holder.starts_with(pod));
        self.kubernetes.wait_for(&self.name, "lease/waystation-operator", &format!("is {pod}'s"), leads).await;
    }
}
