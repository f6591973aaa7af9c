//! What the tests of actions share.

use std::time::Duration;

use serde_json::{Value, json};
use waystation_e2e::{Hub, Output, eventually, http_client};

/// Runs a command whose arguments have no spaces in them.
pub async fn run(hub: &Hub, line: &str) -> Output {
    hub.cli(&line.split(' ').collect::<Vec<_>>()).await
}

/// A call to the admin API, which is given up after `patience`.
pub fn call(hub: &Hub, path: &str, body: &Value, patience: Duration) -> impl Future<Output = Option<Value>> + use<> {
    let request = http_client().post(format!("{}/v1/{path}", hub.operators[0].admin_url()));
    let request = request.header("Waystation-Admin", "1").json(body).timeout(patience);
    async { request.send().await.ok()?.error_for_status().ok()?.json().await.ok() }
}

/// How many copies history has in this state at the destination `a`.
pub async fn in_state(hub: &Hub, state: &str) -> Option<u64> {
    let mut search = json!({"select": {"destination": "a", "state": state}, "limit": 500});
    let mut count = 0;
    loop {
        let page = call(hub, "history/search", &search, Duration::from_secs(30)).await?;
        count += page["messages"].as_array()?.len() as u64;
        if page["next"].is_null() {
            return Some(count);
        }
        search["after"] = page["next"].clone();
    }
}

pub async fn wait_for_history(hub: &Hub, state: &str, count: u64) {
    eventually(&format!("history has {count} as {state}"), async || {
        let seen = in_state(hub, state).await;
        if seen == Some(count) { Ok(()) } else { Err(seen) }
    })
    .await;
}

/// Waits until exactly so many are counted as purged in the metrics, in the log and in history.
pub async fn wait_for_purged(hub: &Hub, label: &str, count: u64) {
    hub.wait_for_metric("dropped_messages_total", &[("destination", label), ("reason", "purged")], count).await;
    eventually("the purge is logged", async || hub.logs().contains("purge: messages are deleted")).await;
    wait_for_history(hub, "dropped", count).await;
}

/// Waits until no action has a record.
pub async fn wait_until_all_are_finished(hub: &Hub) {
    let jetstream = hub.jetstream().await;
    eventually("every action has ended", async || {
        let info = jetstream.api("STREAM.INFO.KV_WS_state", json!({"subjects_filter": "$KV.WS_state.action.>"})).await;
        for subject in info["state"]["subjects"].as_object().into_iter().flat_map(|subjects| subjects.keys()) {
            let last = jetstream.try_api("STREAM.MSG.GET.KV_WS_state", json!({"last_by_subj": subject})).await;
            if last.is_ok_and(|last| last["message"]["data"].is_string()) {
                return false;
            }
        }
        true
    })
    .await;
}
