//! A queue grows as it fills, and gives the space back.

use serde_json::json;
use waystation_e2e::{Hub, Nats, Receiver, Reply, elastic_settings, eventually, noise};

use crate::support::{MI, body, post, senders, size, wait_for_numbers};

#[tokio::test]
async fn racing_pods_grow_a_queue_alone_and_it_shrinks_once_it_has_drained() {
    let receiver = Receiver::start().await;
    let manifests = [elastic_settings(json!({"storagePool": "1Gi"})), receiver.destination("a", json!({}))];
    let mut hub = Hub::builder().nats(Nats::cluster().await).separate(2, 1).start(&manifests).await;
    let first_size = size(&hub, "a", "queue").await;
    assert!(first_size <= MI);
    let used_at_first = hub.status().await["pool"]["usedBytes"].clone();

    hub.operators[0].stop().await;
    hub.dispatchers[0].stop().await;
    let accepted = post(&senders(&hub), "/", 0..400).await;
    assert_eq!(accepted.len(), 400, "a sender was refused while the queue grew");

    hub.operators[0].restart();
    hub.dispatchers[0].restart();
    wait_for_numbers(&receiver, &accepted).await;
    eventually("the queue has its first size again", async || size(&hub, "a", "queue").await == first_size).await;
    hub.wait_for_status("the space is back in the pool", |status| status["pool"]["usedBytes"] == used_at_first).await;
    hub.wait_for_metric("storage_pool_bytes", &[], 1024 * MI).await;
    hub.wait_for_metric("storage_pool_used_bytes", &[], used_at_first.as_u64().unwrap()).await;
    assert!(!hub.logs().contains("repaired"), "resizing is no repair");
}

#[tokio::test]
async fn the_retry_queue_and_the_dead_letters_are_made_on_first_need_with_no_operator() {
    let receiver = Receiver::answering(|_| Reply::status(500)).await;
    let manifests = [
        elastic_settings(json!({"storagePool": "1Gi", "deadLetterRetention": "3d"})),
        receiver.destination("retrying", json!({})),
        receiver.destination("ordered", json!({"ordering": {}})),
        receiver.destination("dead", json!({"errorGiveup": 0})),
    ];
    let mut hub = Hub::separate(&manifests).await;
    let jetstream = hub.jetstream().await;
    assert!(jetstream.stream("retrying", "retry").await.is_none());
    assert!(jetstream.stream("dead", "dead").await.is_none());
    let idle = hub.wait_for_queues("retrying", [0, 0, 0]).await;
    assert!(idle["queues"]["retry"]["capacityBytes"].as_u64() > Some(100 * MI), "{idle}");

    hub.operators[0].stop().await;
    assert_eq!(post(&senders(&hub), "/", 0..40).await.len(), 40);
    hub.sender().post(noise(4 << 20)).await.accepted();
    for (id, queue) in [("retrying", "retry"), ("ordered", "retry"), ("dead", "dead")] {
        eventually(&format!("{id} has moved all"), async || jetstream.messages(id, queue).await == 41).await;
    }
    let dead_letters = jetstream.stream("dead", "dead").await.unwrap();
    assert_eq!(dead_letters["config"]["max_age"], 3 * 24 * 3600 * 1_000_000_000_u64);

    hub.operators[0].restart();
    hub.wait_for_queues("dead", [0, 0, 41]).await;
    receiver.answer_status(200);
    hub.cli(&["replay", "dead", "--all"]).await.success();
    for id in ["retrying", "ordered"] {
        hub.cli(&["retry", id]).await.success();
    }
    for id in ["retrying", "ordered", "dead"] {
        hub.wait_for_queues(id, [0, 0, 0]).await;
    }
    assert_eq!(receiver.successes(), 3 * 41);
    assert!(!hub.logs().contains("repaired"), "a pod makes a stream as the operator would");
}

#[tokio::test]
async fn setting_and_unsetting_a_size_loses_nothing() {
    let receiver = Receiver::start().await;
    let with = |spec| [elastic_settings(json!({"storagePool": "1Gi"})), receiver.destination("a", spec)];
    let hub = Hub::separate(&with(json!({"suspend": true}))).await;
    assert_eq!(post(&senders(&hub), "/", 0..50).await.len(), 50);

    hub.apply(&with(json!({"suspend": true, "storage": {"queue": "1Mi", "retry": "1Mi"}}))).await;
    assert_eq!(hub.sender().post(body(50)).await.refused(503)["destination"], "a");
    assert_eq!(size(&hub, "a", "retry").await, 2 * MI);

    hub.apply(&with(json!({"suspend": true}))).await;
    assert_eq!(post(&senders(&hub), "/", 50..100).await.len(), 50);
    hub.apply(&with(json!({}))).await;
    wait_for_numbers(&receiver, &Vec::from_iter(0..100)).await;
    assert_eq!(hub.status().await["problems"], json!([]));
}

#[tokio::test]
async fn a_large_message_for_many_destinations_is_accepted_however_long_that_takes() {
    let receiver = Receiver::stopped();
    let destinations = (0..200).map(|number| receiver.destination(&format!("d{number}"), json!({"suspend": true})));
    let manifests: Vec<_> = destinations.chain([elastic_settings(json!({"storagePool": "3Gi"}))]).collect();
    let nats = Nats::start_with(waystation_e2e::NatsOptions { max_file_store: "4GB", ..Default::default() }).await;
    let hub = Hub::builder().nats(nats).separate(1, 0).start(&manifests).await;
    assert_eq!(hub.sender().post(noise(4 << 20)).await.accepted()["destinations"], 200);
}

#[tokio::test]
async fn a_message_whose_copies_are_too_large_together_is_refused_before_any_is_stored() {
    let receiver = Receiver::stopped();
    let destinations = (0..140).map(|number| receiver.destination(&format!("d{number}"), json!({"suspend": true})));
    let settings = elastic_settings(json!({"ingest": {"maxBodySize": "32Mi"}}));
    let nats = Nats::start_with(waystation_e2e::NatsOptions { max_payload: "34MB", ..Default::default() }).await;
    let hub = Hub::builder().nats(nats).separate(1, 0).start(&Vec::from_iter(destinations.chain([settings]))).await;
    let refusal = hub.sender().post(vec![b'x'; 30 << 20]).await.refused(413);
    assert!(refusal["detail"].as_str().unwrap().contains("140 destinations"), "{refusal}");
    assert_eq!(hub.jetstream().await.messages("d0", "queue").await, 0);
}
