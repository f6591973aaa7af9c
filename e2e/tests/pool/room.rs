//! "Full" means that there is no room.

use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};
use waystation_e2e::{Hub, Receiver, Reply, elastic_settings, eventually, merge, noise};

fn on_path(receiver: &Receiver, name: &str) -> Value {
    receiver.destination(name, json!({"include": [{"cel": format!("path == '/{name}'")}]}))
}

/// The dispatcher empties each queue while ingest is growing it.
#[tokio::test]
async fn a_burst_over_a_slow_link_is_not_dropped_from_a_queue_that_can_grow() {
    let receiver = Receiver::start().await;
    receiver.stop_recording();
    let names = ["a", "b", "c"];
    let dropping = |name| merge(on_path(&receiver, name), json!({"spec": {"storage": {"whenFull": "Drop"}}}));
    let mut manifests = vec![elastic_settings(json!({"storagePool": "10Gi"}))];
    manifests.extend(names.map(dropping));
    let hub = Hub::builder().separate(1, 1).links().start(&manifests).await;
    hub.ingests[0].links[0].delay(Duration::from_millis(5));

    let mut accepted = 0;
    for name in names {
        let path = format!("/{name}");
        let answers = join_all((0..96).map(|_| hub.sender().post_to(&path, &[], noise(300_000)))).await;
        // A busy machine may make ingest refuse some, which loses nothing.
        accepted += answers.iter().filter(|answer| answer.status == 202).count();
    }

    assert_eq!(hub.metrics().await.count("dropped_messages_total", &[]), 0);
    assert_eq!(hub.metrics().await.count("ingest_queue_full_total", &[]), 0);
    eventually("all that was accepted arrives", async || accepted > 0 && receiver.count() >= accepted).await;
}

#[tokio::test]
async fn a_missing_stream_is_made_although_someone_listens_to_every_subject() {
    let receiver = Receiver::answering(|_| Reply::status(500)).await;
    let manifests = [elastic_settings(json!({})), receiver.destination("a", json!({"errorGiveup": "0s"}))];
    let hub = Hub::separate(&manifests).await;
    let jetstream = hub.jetstream().await;
    let _everything = jetstream.client.subscribe("WS.>").await.unwrap();
    assert!(jetstream.stream("a", "dead").await.is_none());

    hub.sender().post("m").await.accepted();

    hub.wait_for_queues("a", [0, 0, 1]).await;
    assert_eq!(hub.cli(&["purge", "a", "--queue", "all", "--yes", "-o", "json"]).await.json()["purged"], 1);
}
