//! The release waits for the set of destinations to settle, but not for ever.

use std::time::Duration;

use serde_json::json;
use waystation_e2e::{Hub, Receiver, eventually};

use crate::support::{holding, wait_for_held};

#[tokio::test]
async fn held_messages_are_released_although_destinations_keep_coming() {
    let receiver = Receiver::start().await;
    let mut destinations = vec![receiver.destination("first", json!({}))];
    let hub = Hub::run(&[holding(json!({})), destinations[0].clone()]).await;
    hub.sender().post("m").await.accepted();
    wait_for_held(&hub, 1).await;

    eventually("the message is released", async || {
        destinations.push(receiver.destination(&format!("d{}", destinations.len()), json!({})));
        hub.write(&destinations).await;
        tokio::time::sleep(Duration::from_secs(2)).await;
        receiver.count() > 0
    })
    .await;
}
