//! When an offline destination is probed. The schedule's simulation checks the exact intervals.

use serde_json::{Value, json};
use waystation_e2e::{Hub, Receiver, Reply, throughout};

use crate::support::{A_WHILE, assert_spaced, millis, post_numbers, to};

async fn offline_hub(spec: Value) -> (Hub, Receiver) {
    let receiver = Receiver::answering(|_| Reply::status(503)).await;
    let hub = Hub::run(&[to("billing", &receiver, spec)]).await;
    post_numbers(&hub, 1).await;
    hub.wait_for_state("billing", "Offline").await;
    receiver.clear();
    (hub, receiver)
}

#[tokio::test]
async fn max_ping_interval_caps_the_wait_between_backoff_probes_and_follows_edits() {
    let capped = |cap: &str| {
        let tuning = json!({"offlineProbe": "Backoff", "pingRate": 100_000, "maxPingInterval": cap});
        json!({"offlineRetry": "50ms", "dispatcher": tuning})
    };
    let (hub, receiver) = offline_hub(capped("1h")).await;
    throughout(A_WHILE, "no probe is due", async || receiver.count() == 0).await;

    hub.apply(&[to("billing", &receiver, capped("700ms"))]).await;

    assert_spaced(&receiver.wait_for(6).await, millis(700));
    receiver.answer_status(200);
    hub.wait_for_state("billing", "Online").await;
}
