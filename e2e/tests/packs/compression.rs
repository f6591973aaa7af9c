//! Compressed records take less room, and give back the bytes that were posted.

use serde_json::json;
use waystation_e2e::{Hub, Receiver, eventually, noise, settings};

use crate::support::{billing, run};

const BYTES: usize = 20_000;

fn repetitive(number: usize) -> String {
    format!("{number:04} ").repeat(BYTES / 5)
}

async fn stored_bytes(hub: &Hub, queue: &str) -> usize {
    hub.jetstream().await.stream("billing", queue).await.expect("a stream")["state"]["bytes"].as_u64().expect("a size")
        as usize
}

#[tokio::test]
async fn a_message_is_compressed_in_each_queue_and_in_history_and_is_sent_whole_from_each() {
    let receiver = Receiver::start().await;
    receiver.answer_status(400);
    let manifests = |suspend: bool| {
        let [destination] = billing(&receiver, json!({"suspend": suspend, "errorBackoff": ["1h"]}));
        [settings(json!({"history": {"bodies": true}})), destination]
    };
    let hub = Hub::separate(&manifests(true)).await;
    let id = hub.sender().post(repetitive(1)).await.id();
    assert!(stored_bytes(&hub, "queue").await < BYTES / 4);
    let history = hub.jetstream().await.api("STREAM.INFO.WS_history", json!({})).await;
    assert!(history["state"]["bytes"].as_u64().unwrap() < BYTES as u64 / 4);

    hub.apply(&manifests(false)).await;
    hub.wait_for_queues("billing", [0, 1, 0]).await;
    assert!(stored_bytes(&hub, "retry").await < BYTES / 4);
    eventually("it is cancelled", async || hub.cli(&["cancel", "billing", &id]).await.code == Some(0)).await;
    hub.wait_for_queues("billing", [0, 0, 1]).await;
    assert!(stored_bytes(&hub, "dead").await < BYTES / 4);

    receiver.answer_status(200);
    run(&hub, "replay billing --all").await;
    hub.wait_for_queues("billing", [0, 0, 0]).await;
    run(&hub, &format!("resend billing {id}")).await;
    eventually("it is sent again from history", async || receiver.successes() == 2).await;
    assert_eq!(receiver.delivered(), [repetitive(1), repetitive(1)]);
}

#[tokio::test]
async fn a_backlog_of_packs_takes_a_fraction_of_its_size_and_arrives_whole() {
    let receiver = Receiver::start().await;
    let hub = Hub::separate(&billing(&receiver, json!({"suspend": true}))).await;
    hub.sender().post_many(1000, repetitive).await;
    assert!(hub.jetstream().await.messages("billing", "queue").await < 1000, "nothing was packed");
    assert!(stored_bytes(&hub, "queue").await < 1000 * BYTES / 6);
    hub.wait_for_queues("billing", [1000, 0, 0]).await;

    hub.apply(&billing(&receiver, json!({}))).await;

    receiver.wait_for_bodies((0..1000).map(repetitive)).await;
    hub.wait_for_queues("billing", [0, 0, 0]).await;
}

#[tokio::test]
async fn a_message_that_does_not_shrink_is_stored_as_it_is() {
    let receiver = Receiver::start().await;
    let hub = Hub::separate(&billing(&receiver, json!({"suspend": true}))).await;
    hub.sender().post(noise(BYTES)).await.accepted();
    assert!(stored_bytes(&hub, "queue").await > BYTES);
}
