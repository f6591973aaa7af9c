//! Secrets, and the commands that read manifests.

use serde_json::{Value, json};
use waystation_e2e::{Output, cli, to_yaml};

/// A labelled Secret with one entry, which [`reference`] names.
pub fn secret(name: &str, value: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "labels": {"waystation.dev/secret": "true"}},
        "stringData": {"value": value},
    })
}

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
    cli(command.iter().chain(arguments)).await.success().stdout
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
