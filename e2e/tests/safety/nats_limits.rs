//! NATS servers that are set up differently from the bundled one.

use serde_json::{Value, json};
use waystation_e2e::{Hub, HubBuilder, Nats, NatsOptions, Receiver, Reply, eventually, settings};

use crate::support::reached;

async fn nats_with_limits(limits: &str) -> Nats {
    Nats::start_with(NatsOptions { jetstream_config: format!("limits {{ {limits} }}"), ..NatsOptions::default() }).await
}

/// Asserts that held messages are released, and that each is retried after a rejection and then delivered.
async fn assert_every_queue_works(builder: HubBuilder) {
    let receiver = Receiver::answering(|request| Reply::status(if request.attempt() == 1 { 400 } else { 200 })).await;
    let manifests = |dispatch: bool| {
        [
            settings(json!({"dispatchFromEndpoint": dispatch})),
            receiver.destination("billing", json!({"errorRetry": "100ms"})),
        ]
    };
    let hub = builder.separate(1, 1).start(&manifests(true)).await;
    hub.sender().post_many(300, |number| number.to_string()).await;
    receiver.wait_for_bodies(0..300).await;

    hub.write(&manifests(false)).await;
    eventually("messages are held", async || hub.sender().post("held").await.json()["held"] == true).await;
    hub.sender().post_many(300, |number| (300 + number).to_string()).await;
    hub.write(&manifests(true)).await;
    receiver.wait_for_bodies(300..600).await;
    hub.wait_for_queues("billing", [0, 0, 0]).await;
}

#[tokio::test]
async fn messages_are_delivered_through_a_nats_that_limits_the_size_of_a_pull() {
    assert_every_queue_works(Hub::builder().nats(nats_with_limits("max_request_batch: 100").await)).await;
}

#[tokio::test]
async fn messages_are_delivered_through_a_nats_behind_a_jetstream_domain() {
    let nats = Nats::leafnode_of_domain("central").await;
    assert_every_queue_works(Hub::builder().nats(nats).env("WAYSTATION_NATS_DOMAIN", "central")).await;
}

#[tokio::test]
async fn a_limit_on_the_duplicate_window_is_traced_to_the_idempotency_window() {
    let receiver = Receiver::start().await;
    let window = |span: &str| settings(json!({"ingest": {"idempotencyWindow": span}}));
    let first = receiver.destination("first", json!({}));
    let second = receiver.destination("second", json!({}));
    let nats = nats_with_limits(r#"duplicate_window: "1m""#).await;
    let hub = Hub::builder().separate(1, 1).nats(nats).start(&[window("30s"), first.clone()]).await;

    hub.write(&[window("10m"), first.clone(), second.clone()]).await;
    let names_the_field = |status: &Value| status["message"].to_string().contains("ingest.idempotencyWindow");
    assert_eq!(hub.wait_for("second", "names the field", names_the_field).await["ready"], false);

    hub.apply(&[window("1m"), first, second]).await;
    assert_eq!(reached(&hub, &receiver, "/").await, ["first", "second"]);
}
