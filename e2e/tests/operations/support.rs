//! Helpers that set up hubs with stuck messages and run commands against them.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
pub use waystation_e2e::assert_mentions;
use waystation_e2e::{Hub, Output, Process, Receiver, Reply, destination, merge, waystation};

/// How long a test watches for something that must not happen.
pub const A_WHILE: Duration = Duration::from_secs(2);

pub const FAILED: i32 = 1;
pub const USAGE: i32 = 2;
pub const NOT_FOUND: i32 = 3;
pub const UNREACHABLE: i32 = 4;
pub const PARTIAL: i32 = 5;

pub fn to(name: &str, receiver: &Receiver, spec: Value) -> Value {
    destination(name, merge(json!({"url": receiver.url()}), spec))
}

pub async fn rejecting() -> Receiver {
    Receiver::answering(|_| Reply::status(500).body("no such account")).await
}

/// Posts these bodies one after another, and returns their ids.
pub async fn post_all(hub: &Hub, bodies: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    let mut ids = Vec::new();
    for body in bodies {
        ids.push(hub.sender().post(body.to_string()).await.id());
    }
    ids
}

/// Runs a command whose arguments have no spaces in them.
pub async fn run(hub: &Hub, line: &str) -> Output {
    hub.cli(&line.split(' ').collect::<Vec<_>>()).await
}

/// Starts a command and leaves it running.
pub fn start(hub: &Hub, line: &str) -> Process {
    let mut command = Command::new(waystation());
    command.args(line.split(' ')).args(["--admin-url", &hub.operators[0].admin_url()]);
    Process::spawn(line, command)
}

/// The first page of a queue.
pub async fn listed(hub: &Hub, id: &str, queue: &str) -> Vec<Value> {
    let page = run(hub, &format!("messages {id} --queue {queue} -o json")).await.success().json();
    page["messages"].as_array().expect("a list of messages").clone()
}

pub fn ids(messages: &[Value]) -> Vec<&str> {
    messages.iter().map(|message| message["id"].as_str().expect("an id")).collect()
}

#[track_caller]
pub fn assert_exit(output: &Output, code: i32) {
    assert_eq!(output.code, Some(code), "`{}` printed:\n{}", output.command, output.text());
}

/// Starts a hub where `billing` has one dead letter, two messages in its retry queue and three queued by an outage.
pub async fn hub_with_every_queue_in_use() -> (Hub, Receiver) {
    let receiver = rejecting().await;
    let hub = Hub::run(&[to("billing", &receiver, json!({"offlineRetry": "1h"}))]).await;
    let rejected = post_all(&hub, ["dead", "retry-1", "retry-2"]).await;
    hub.wait_for_queues("billing", [0, 3, 0]).await;
    run(&hub, &format!("cancel billing {}", rejected[0])).await.success();
    receiver.answer_status(503);
    post_all(&hub, ["queued-1", "queued-2", "queued-3"]).await;
    hub.wait_for_state("billing", "Offline").await;
    hub.wait_for_queues("billing", [3, 2, 1]).await;
    (hub, receiver)
}
