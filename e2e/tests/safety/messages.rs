//! Messages that look empty and are not.

use serde_json::json;
use waystation_e2e::{Hub, Receiver};

#[tokio::test]
async fn a_binary_cloud_event_with_no_body_is_delivered() {
    let receiver = Receiver::start().await;
    let hub = Hub::run(&[receiver.destination("billing", json!({}))]).await;
    let event = [("ce-specversion", "1.0"), ("ce-id", "7"), ("ce-source", "/shop"), ("ce-type", "cart.emptied")];

    assert_eq!(hub.sender().post("").await.accepted()["discarded"], "empty");
    let answer = hub.sender().post_with(&event, "").await.accepted();

    assert_eq!(answer["destinations"], 1, "{answer}");
    let request = &receiver.wait_for(1).await[0];
    assert_eq!(request.header("ce-type"), Some("cart.emptied"));
    assert!(request.body.is_empty());
}
