//! The commands that read manifests, and other small helpers.

use serde_json::{Value, json};
use waystation_e2e::{Hub, Output, cli, to_yaml};

/// Refers to the one entry of a [`waystation_e2e::secret`].
pub fn reference(name: &str) -> Value {
    json!({"name": name, "key": "value"})
}

/// Runs `check` on these manifests.
pub async fn check(manifests: &[Value]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("hub.yaml");
    std::fs::write(&file, to_yaml(manifests)).unwrap();
    cli(["check", "-f", file.to_str().unwrap()]).await
}

/// What `explain` prints for a message with this body, and these further arguments.
pub async fn explain(manifests: &[Value], body: &str, arguments: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let manifest_file = folder.path().join("hub.yaml");
    let body_file = folder.path().join("body");
    std::fs::write(&manifest_file, to_yaml(manifests)).unwrap();
    std::fs::write(&body_file, body).unwrap();
    let command = ["explain", "-f", manifest_file.to_str().unwrap(), "--body", body_file.to_str().unwrap()];
    let explained = cli(command.iter().chain(arguments)).await;
    assert_eq!(
        explained.code,
        Some(if explained.stdout.contains("No request to") { 5 } else { 0 }),
        "{}",
        explained.stderr
    );
    explained.stdout
}

/// Waits until the last failure of a destination says this, and returns the destination's status.
pub async fn wait_for_failure(hub: &Hub, id: &str, said: &str) -> Value {
    let says = |status: &Value| status["lastFailure"]["message"].as_str().is_some_and(|text| text.contains(said));
    hub.wait_for(id, &format!("fails with {said:?}"), says).await
}
