//! Reading what a receiver has got, and posting many items at once.

use std::io::Read;

use serde_json::{Value, json};
use waystation_e2e::{Hub, Received, from_yaml, merge, repository, settings};

/// Settings with a sender that splits lines at `/lines`, and one that splits `/events` at `/array`.
pub fn splitting(more: Value) -> Value {
    let senders = json!([
        {"name": "lines", "scheme": "None", "path": "/lines", "split": {"lines": true}},
        {"name": "array", "scheme": "None", "path": "/array", "split": {"array": "/events"}},
        {"name": "whole", "scheme": "None", "path": "/whole"},
    ]);
    settings(merge(json!({"ingest": {"senders": senders}}), more))
}

pub async fn post_lines(hub: &Hub, lines: impl IntoIterator<Item = impl ToString>) -> Value {
    let body = Vec::from_iter(lines.into_iter().map(|line| line.to_string())).join("\n");
    hub.sender().post_to("/lines", &[], body).await.accepted()
}

/// A request's body, inflated if it says that it is compressed.
pub fn text_of(request: &Received) -> String {
    if request.header("content-encoding") != Some("gzip") {
        return request.text();
    }
    let mut text = String::new();
    flate2::read::GzDecoder::new(&request.body[..]).read_to_string(&mut text).unwrap();
    text
}

pub fn lines_of(request: &Received) -> Vec<Value> {
    text_of(request).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Starts a hub on a recipe, with its origin replaced.
pub async fn run_recipe(name: &str, origin: &str, real_origin: &str, more_settings: Value) -> Hub {
    let text = std::fs::read_to_string(repository().join(format!("examples/recipes/{name}.yaml"))).unwrap();
    let text = text.replace(origin, real_origin);
    assert!(!text.contains(".example"), "{text}");
    Hub::run(&[from_yaml(&text), vec![splitting(more_settings)]].concat()).await
}

/// The dead letters of a destination, as `messages` lists them.
pub async fn dead_letters(hub: &Hub, id: &str) -> String {
    hub.cli(&["messages", id, "--queue", "dead", "-o", "json"]).await.success().stdout
}
