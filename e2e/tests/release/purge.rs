//! A held message that is purged never arrives, even if the releaser has it in memory.

use std::time::Duration;

use serde_json::{Value, json};
use waystation_e2e::{Hub, Receiver, numbered_noise, settings, throughout};

use crate::support::{holding, wait_for_held};

const HELD: usize = 100;
/// The releaser tries a full queue at least every two seconds.
const TWO_PROBES: Duration = Duration::from_secs(4);

/// A hub that has released one message into a queue with no room for a second, and has claimed the others.
async fn stopped_by_a_full_queue(receiver: &Receiver) -> Hub {
    let tiny = receiver.destination("billing", json!({"suspend": true, "storage": {"queue": "12Ki"}}));
    let hub = Hub::separate(&[holding(json!({})), tiny.clone()]).await;
    hub.sender().post_many(HELD, |number| numbered_noise(number, 8192)).await;
    hub.write(&[settings(json!({})), tiny]).await;
    hub.wait_for_status("the release is stopped", |status| status["endpointQueue"]["releaseBlockedBy"] == "billing")
        .await;
    wait_for_held(&hub, HELD as u64 - 1).await;
    hub
}

async fn make_room_and_see_only_the_released_message(hub: &Hub, receiver: &Receiver) {
    // Unlike `apply`, this adds no destination, which would pause the releaser and empty its memory anyway.
    hub.write(&[receiver.destination("billing", json!({}))]).await;
    receiver.wait_for(1).await;
    throughout(TWO_PROBES, "no purged message arrives", async || receiver.count() == 1).await;
    hub.wait_for_status("the release is free", |status| status["endpointQueue"]["releaseBlockedBy"].is_null()).await;
}

#[tokio::test]
async fn nothing_arrives_that_was_purged_while_a_full_queue_stopped_the_release() {
    let receiver = Receiver::start().await;
    let hub = stopped_by_a_full_queue(&receiver).await;

    let purge = hub.cli(&["purge", "_endpoint", "--queue", "all", "--yes", "-o", "json"]).await.success().json();

    assert_eq!(purge["purged"], HELD - 1);
    make_room_and_see_only_the_released_message(&hub, &receiver).await;
    hub.wait_for_metric("dropped_messages_total", &[("destination", "_endpoint")], HELD as u64 - 1).await;

    let billing = receiver.destination("billing", json!({}));
    hub.apply(&[holding(json!({})), billing.clone()]).await;
    assert_eq!(hub.sender().post("held later").await.accepted()["held"], true);
    hub.write(&[billing]).await;
    receiver.wait_for_bodies(["held later"]).await;
}

#[tokio::test]
async fn a_purge_that_the_releaser_is_not_told_of_also_stops_what_it_has_claimed() {
    let receiver = Receiver::start().await;
    let hub = stopped_by_a_full_queue(&receiver).await;

    // The admin API makes this call when no releaser answers it.
    hub.jetstream().await.api("STREAM.PURGE.WS_endpoint", Value::Null).await;

    make_room_and_see_only_the_released_message(&hub, &receiver).await;
}
