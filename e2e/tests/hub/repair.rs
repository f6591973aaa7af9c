//! Streams and consumers that are changed or removed behind the hub's back.

use serde_json::{Value, json};
use waystation_e2e::{Hub, Receiver, eventually};

use crate::support::{bulky, post_numbers};

#[tokio::test]
async fn a_deleted_consumer_is_rebuilt_and_nothing_is_lost() {
    let receiver = Receiver::stopped();
    let hub = Hub::separate(&[receiver.destination("a", json!({"offlineRetry": "200ms"}))]).await;
    let jetstream = hub.jetstream().await;
    let stream = jetstream.stream_name("a", "queue").await;
    let delete_consumers = async || {
        let exist = async || Some(jetstream.consumer_names(&stream).await).filter(|names| !names.is_empty());
        for name in eventually("there is a consumer", exist).await {
            jetstream.api(&format!("CONSUMER.DELETE.{stream}.{name}"), Value::Null).await;
        }
    };

    post_numbers(&hub, 0..500).await;
    delete_consumers().await;
    receiver.up().await;
    receiver.wait_for_bodies(0..500).await;
    hub.wait_for_queues("a", [0, 0, 0]).await;

    delete_consumers().await;
    post_numbers(&hub, 500..510).await;
    receiver.wait_for_bodies(500..510).await;
    assert_eq!(hub.metrics().await.count("dropped_messages_total", &[]), 0);
}

#[tokio::test]
async fn a_deleted_stream_is_rebuilt_and_reported_as_a_loss() {
    let receiver = Receiver::stopped();
    let hub = Hub::separate(&[receiver.destination("a", json!({"offlineRetry": "200ms"}))]).await;
    post_numbers(&hub, 0..5).await;
    hub.wait_for_metric("queue_messages", &[("destination", "a"), ("queue", "queue")], 5).await;

    let jetstream = hub.jetstream().await;
    let stream = jetstream.stream_name("a", "queue").await;
    jetstream.api(&format!("STREAM.DELETE.{stream}"), Value::Null).await;
    eventually("ingest accepts again", async || hub.sender().post("after").await.status == 202).await;
    hub.wait_for_metric("dropped_messages_total", &[("destination", "a"), ("reason", "stream_lost")], 5).await;

    receiver.up().await;
    receiver.wait_for_bodies(["after"]).await;
    hub.wait_for_queues("a", [0, 0, 0]).await;
}

#[tokio::test]
async fn a_stream_changed_so_that_it_could_lose_messages_is_changed_back() {
    let receiver = Receiver::start().await;
    let hub = Hub::separate(&[receiver.destination("a", json!({"suspend": true}))]).await;
    // Messages that come one by one are not packed, so each is a record of the stream.
    for number in 0..5 {
        hub.sender().post(number.to_string()).await.accepted();
    }
    let jetstream = hub.jetstream().await;
    let config = async || jetstream.stream("a", "queue").await.unwrap()["config"].take();
    let original = config().await;
    assert_eq!(original["discard"], "new");
    assert_eq!(original["max_age"], 0);
    assert_eq!(original["storage"], "file");

    let lossy = json!({"discard": "old", "max_age": 3_600_000_000_000_u64, "max_msgs": 1000, "max_bytes": 1_000_000});
    jetstream.update_stream(original["name"].as_str().unwrap(), lossy).await;
    eventually("the config is as it was", async || {
        Some(config().await).filter(|now| *now != original).map_or(Ok(()), Err)
    })
    .await;
    assert_eq!(jetstream.messages("a", "queue").await, 5);
}

#[tokio::test]
async fn the_hub_is_rebuilt_after_nats_has_lost_everything() {
    let receiver = Receiver::start().await;
    let mut hub = Hub::separate(&[receiver.destination("a", json!({}))]).await;
    receiver.destinations_of(&hub.sender().post("before").await).await;

    let nats = hub.nats();
    nats.nodes[0].kill();
    std::fs::remove_dir_all(nats.folder().join("nats-0")).unwrap();
    nats.nodes[0].restart();

    eventually("ingest accepts again", async || hub.sender().post("after").await.status == 202).await;
    receiver.wait_for_bodies(["after"]).await;
    assert!(hub.services_mut().all(|service| service.is_running()));
}

#[tokio::test]
async fn restoring_a_limit_that_was_lifted_loses_nothing() {
    let receiver = Receiver::start().await;
    let small = |suspend| [receiver.destination("a", json!({"suspend": suspend, "storage": {"queue": "256Ki"}}))];
    let mut hub = Hub::separate(&small(true)).await;
    let jetstream = hub.jetstream().await;

    hub.operators[0].stop().await;
    jetstream.update_stream(&jetstream.stream_name("a", "queue").await, json!({"max_bytes": -1})).await;
    // Messages that come one by one are not packed.
    for number in 0..40 {
        hub.sender().post(bulky(number)).await.accepted();
    }
    hub.operators[0].restart();
    let limited = async || jetstream.stream("a", "queue").await.unwrap()["config"]["max_bytes"] != -1;
    eventually("the queue has a limit again", limited).await;
    assert_eq!(jetstream.messages("a", "queue").await, 40);

    hub.write(&small(false)).await;
    receiver.wait_for_bodies((0..40).map(bulky)).await;
}
