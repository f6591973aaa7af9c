//! The recipes in the docs, and what tests need to sign like a provider.

use std::time::{SystemTime, UNIX_EPOCH};

use ring::hmac;
use serde_json::{Value, json};
use waystation_e2e::{Hub, Receiver, documented, from_yaml, merge, secret, settings};

/// A sender's secret. It is base64, so that it is a Standard Webhooks key too.
pub fn secret_of(name: &str) -> String {
    format!("{name:x<8}SECRET00")
}

/// Settings with these senders of `docs/reference/providers.md`, and their Secrets.
pub fn recipes(names: &[&str]) -> Vec<Value> {
    let recipe =
        |name: &&str| from_yaml(&documented("reference/providers.md", &format!("- name: {name}\n")))[0][0].clone();
    let mut manifests = vec![settings(json!({"ingest": {"senders": Vec::from_iter(names.iter().map(recipe))}}))];
    for name in names {
        let entries = json!({"secret": secret_of(name), "verifyToken": "chosen text"});
        manifests.push(merge(secret(name, "unused"), json!({"stringData": entries})));
    }
    manifests
}

/// The same, with these texts in the senders' Secrets.
pub fn recipes_with(secrets: &[(&str, String)]) -> Vec<Value> {
    let mut manifests = recipes(&Vec::from_iter(secrets.iter().map(|(name, _)| *name)));
    for (manifest, (_, text)) in manifests[1..].iter_mut().zip(secrets) {
        manifest["stringData"]["secret"] = json!(text);
    }
    manifests
}

/// Starts a hub on these manifests, with a destination `all` that keeps the sender's method.
pub async fn start(mut manifests: Vec<Value>) -> (Hub, Receiver) {
    let receiver = Receiver::start().await;
    manifests.push(receiver.destination("all", json!({"request": {"method": "${method}"}})));
    (Hub::run(&manifests).await, receiver)
}

/// Starts a hub that is open to all, with these flags for ingest.
pub async fn open_hub(flags: &[&str]) -> (Hub, Receiver) {
    let receiver = Receiver::start().await;
    let hub = Hub::builder().flags("ingest", flags).start(&[receiver.destination("all", json!({}))]).await;
    (hub, receiver)
}

/// Asserts that `all` gets exactly the messages of these senders, which are in alphabetical order.
pub async fn assert_delivered(hub: &Hub, receiver: &Receiver, senders: &[&str]) {
    receiver.wait_for(senders.len()).await;
    hub.wait_for_queues("all", [0, 0, 0]).await;
    let requests = receiver.requests();
    let mut seen =
        Vec::from_iter(requests.iter().map(|request| request.header("waystation-sender").unwrap_or_default()));
    seen.sort_unstable();
    assert_eq!(seen, senders);
}

pub fn now() -> String {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs().to_string()
}

/// The HMAC-SHA256 of a text under a sender's secret.
pub fn sign(sender: &str, text: &str) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret_of(sender).as_bytes()), text.as_bytes())
}
