//! Helpers that set up hubs with history and read it.

use serde_json::{Value, json};
use waystation_e2e::{Hub, Output, eventually, merge, settings};

/// Settings whose history keeps bodies and the field `order`, with `more` laid over them.
pub fn with_bodies(more: Value) -> Value {
    settings(merge(json!({"history": {"size": "64Mi", "bodies": true, "fields": {"order": {"json": "/order"}}}}), more))
}

pub fn order(number: usize) -> String {
    json!({"order": number}).to_string()
}

/// Posts these orders one after another, and returns their ids.
pub async fn post_orders(hub: &Hub, numbers: impl IntoIterator<Item = usize>) -> Vec<String> {
    let mut ids = Vec::new();
    for number in numbers {
        ids.push(hub.sender().post_to("/orders", &[], order(number)).await.id());
    }
    ids
}

/// Runs a command whose arguments have no spaces in them.
pub async fn run(hub: &Hub, line: &str) -> Output {
    hub.cli(&line.split(' ').collect::<Vec<_>>()).await
}

pub async fn story(hub: &Hub, id: &str) -> Value {
    run(hub, &format!("history {id} -o json")).await.success().json()
}

/// Waits until a message's copy for a destination is in this state, and returns that copy.
pub async fn copy_in(hub: &Hub, id: &str, destination: &str, state: &str) -> Value {
    eventually(&format!("{id} is {state} at {destination}"), async || {
        // The command fails for as long as no pod has written an entry of the message.
        let printed = run(hub, &format!("history {id} -o json")).await;
        let story: Value = serde_json::from_str(&printed.stdout).unwrap_or_default();
        let copies = story["destinations"].as_array().into_iter().flatten();
        let copy = copies.into_iter().find(|copy| copy["id"] == destination && copy["state"] == state).cloned();
        copy.ok_or_else(|| printed.text())
    })
    .await
}

/// The values of one member in each item of a list.
pub fn each<'a>(list: &'a Value, member: &str) -> Vec<&'a str> {
    list.as_array().into_iter().flatten().map(|item| item[member].as_str().unwrap_or_default()).collect()
}

/// The ids on the first page of a search.
pub async fn found(hub: &Hub, flags: &str) -> Vec<String> {
    let page = run(hub, &format!("history {flags} -o json")).await.success().json();
    each(&page["messages"], "id").into_iter().map(String::from).collect()
}

/// Runs `resend`, and returns how many messages it has sent.
pub async fn resend(hub: &Hub, flags: &str) -> u64 {
    run(hub, &format!("resend {flags} -o json")).await.success().json()["resent"].as_u64().expect("a count")
}

/// Removes all the arrivals (`a`) or all the later entries (`e`) that have been written, as a kill would lose them.
pub async fn forget(hub: &Hub, kind: &str) {
    let jetstream = hub.jetstream().await;
    jetstream.api("STREAM.PURGE.WS_history", json!({"filter": format!("WS.history.{kind}.>")})).await;
    // The index is made again from the arrivals that are left.
    jetstream.api("STREAM.PURGE.WS_history_index", json!({})).await;
}
