//! Secrets, and the manifests that refer to them.

use std::time::Duration;

use serde_json::{Value, json};
pub use waystation_e2e::secret;
use waystation_e2e::{Hub, Identity, Receiver, destination, merge, settings, throughout};

/// How long a test watches for something that must not happen.
pub const A_WHILE: Duration = Duration::from_secs(2);

/// A destination that is found offline, and probed, quickly.
pub fn to(name: &str, receiver: &Receiver, spec: Value) -> Value {
    destination(name, merge(json!({"url": receiver.url(), "offlineRetry": "300ms"}), spec))
}

/// The destination `rider`, which takes no messages. Once it is ready, every pod has the edits that came before it or
/// with it. `SecretUnavailable` does not show that, since the operator reports it without waiting for the pods.
pub fn rider() -> Value {
    to("rider", &Receiver::stopped(), json!({"exclude": [{"all": true}], "durable": false}))
}

/// Refers to the one entry of a [`secret`].
pub fn reference(name: &str) -> Value {
    json!({"name": name, "key": "value"})
}

pub fn tls_secret(name: &str, identity: &Identity) -> Value {
    let entries = json!({"tls.crt": identity.certificate, "tls.key": identity.key});
    merge(secret(name, "unused"), json!({"type": "kubernetes.io/tls", "stringData": entries}))
}

/// The part of a destination's spec that sends this Secret as a bearer token.
pub fn bearer(name: &str) -> Value {
    json!({"auth": {"bearer": {"secretRef": reference(name)}}})
}

pub fn sender(name: &str, scheme: &str, secrets: &[&str]) -> Value {
    json!({"name": name, "scheme": scheme, "secretRefs": secrets.iter().map(|name| reference(name)).collect::<Vec<_>>()})
}

pub fn senders(senders: &[Value]) -> Value {
    settings(json!({"ingest": {"senders": senders}}))
}

/// Waits until a destination is offline, and returns the cause that status gives.
pub async fn offline_cause(hub: &Hub, id: &str) -> String {
    let status = hub.wait_for_state(id, "Offline").await;
    status["lastFailure"]["message"].as_str().expect("a last failure").to_owned()
}

pub async fn assert_nothing_more_arrives(receiver: &Receiver) {
    let before = receiver.count();
    throughout(A_WHILE, "nothing is sent", async || receiver.count() == before).await;
}
