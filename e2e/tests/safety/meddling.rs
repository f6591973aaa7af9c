//! Someone changes the hub's streams and keys with NATS's own tools.

use serde_json::{Value, json};
use waystation_e2e::{Hub, Namespace, Receiver, eventually, settings, under_load};

use crate::support::reached;

#[tokio::test]
async fn a_deleted_config_key_is_published_again() {
    let receiver = Receiver::start().await;
    let hub = Hub::separate(&[receiver.destination("a", json!({}))]).await;

    hub.jetstream().await.client.request("$KV.WS_config.current", "".into()).await.unwrap();

    hub.apply(&[receiver.destination("b", json!({}))]).await;
    assert_eq!(reached(&hub, &receiver, "/").await, ["b"]);
}

#[tokio::test]
async fn the_deleted_queue_of_a_draining_destination_is_a_loss() {
    let hub = Hub::separate(&[Receiver::stopped().destination("leaving", json!({}))]).await;
    hub.sender().post_many(7, |number| number.to_string()).await;
    hub.write(&[]).await;
    hub.wait_for_state("leaving", "Draining").await;
    hub.wait_for_metric("queue_messages", &[("destination", "leaving"), ("queue", "queue")], 7).await;

    let jetstream = hub.jetstream().await;
    jetstream.api(&format!("STREAM.DELETE.{}", jetstream.stream_name("leaving", "queue").await), Value::Null).await;

    hub.wait_for_status("the loss is reported", |status| status["problems"].to_string().contains("7 messages")).await;
}

#[tokio::test]
async fn a_stream_that_cannot_be_repaired_is_replaced_under_load_with_no_loss() {
    let receiver = Receiver::start().await;
    let hub = Hub::separate(&[receiver.destination("a", json!({}))]).await;
    let jetstream = hub.jetstream().await;
    let name = jetstream.stream_name("a", "queue").await;

    let sent = under_load(hub.sender(), async {
        jetstream.update_stream(&name, json!({"deny_purge": true})).await;
        tokio::time::sleep(crate::support::A_WHILE * 2).await;
    })
    .await;

    receiver.wait_for_bodies(sent.accepted).await;
    let is_repaired =
        async || jetstream.stream("a", "queue").await.is_some_and(|info| info["config"]["deny_purge"] != true);
    eventually("the stream is as it should be", is_repaired).await;
}

#[tokio::test]
async fn a_hub_that_has_lost_its_settings_keeps_its_dead_letters_and_sends_nothing() {
    let namespace = Namespace::create().await;
    let receiver = Receiver::stopped();
    let manifests = [settings(json!({"deadLetterRetention": "90d"})), receiver.destination("a", json!({}))];
    let mut hub = namespace.hub().start(&manifests).await;
    hub.sender().post("queued").await.accepted();
    let jetstream = hub.jetstream().await;
    let retention = async || jetstream.stream("a", "dead").await.unwrap()["config"]["max_age"].clone();
    let before = retention().await;

    hub.main().stop().await;
    namespace.kubectl(&["delete", "dispatchsettings", "default"]).await.success();
    jetstream.api("STREAM.DELETE.KV_WS_config", Value::Null).await;
    hub.main().restart();

    hub.wait_for_state("a", "Blocked").await;
    // Status shows the new config before ingest has it. An empty message is never stored, so it can ask ingest.
    eventually("ingest is closed", async || hub.sender().post("").await.status == 503).await;
    hub.sender().post("refused").await.refused(503);
    assert_eq!(retention().await, before);
    receiver.up().await;
    hub.apply(&manifests).await;
    hub.cli(&["retry", "a"]).await.success();
    receiver.wait_for_bodies(["queued"]).await;
}
