//! Idempotency keys.

use serde_json::json;
use waystation_e2e::{Hub, Receiver, eventually, settings};

use crate::support::{bulky, fill, requests_to};

#[tokio::test]
async fn a_key_sent_to_two_ingests_at_once_is_delivered_once_for_each_sender() {
    let receiver = Receiver::start().await;
    let sender = |name| json!({"name": name, "scheme": "Bearer", "secretRefs": [{"name": "tokens", "key": name}]});
    let tokens = json!({"shop": "shop-token", "till": "till-token"});
    let manifests = [
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tokens"}, "stringData": tokens}),
        settings(json!({"ingest": {"senders": [sender("shop"), sender("till")]}})),
        receiver.destination("a", json!({})),
    ];
    let hub = Hub::builder().separate(2, 1).start(&manifests).await;
    let one = hub.ingests[0].sender();
    let other = hub.ingests[1].sender();

    for number in 0..20 {
        let key = format!("order-{number}");
        let shop = [("authorization", "Bearer shop-token"), ("idempotency-key", &key)];
        let (first, second) = tokio::join!(one.post_with(&shop, "shop"), other.post_with(&shop, "shop"));
        assert_eq!(first.id(), second.id());
        assert_ne!(first.json()["duplicate"] == true, second.json()["duplicate"] == true, "exactly one is a repeat");

        let till = one.post_with(&[("authorization", "Bearer till-token"), ("idempotency-key", &key)], "till").await;
        assert_ne!(till.id(), first.id());
        assert_ne!(till.json()["duplicate"], true);
    }
    one.post("from a stranger").await.refused(401);

    receiver.wait_for(40).await;
    hub.wait_for_queues("a", [0, 0, 0]).await;
    for name in ["shop", "till"] {
        let requests = receiver.requests_where(|request| request.header("waystation-sender") == Some(name));
        assert_eq!(requests.iter().filter(|request| request.body == name).count(), 20);
    }
    assert_eq!(receiver.count(), 40);
    hub.wait_for_metric("ingest_messages_total", &[("result", "duplicate")], 20).await;
}

#[tokio::test]
async fn a_retry_after_a_refusal_fills_in_only_the_missing_copies() {
    let receiver = Receiver::start().await;
    let healthy = receiver.destination("healthy", json!({}));
    let small = |suspend| receiver.destination("small", json!({"suspend": suspend, "storage": {"queue": "256Ki"}}));
    let hub = Hub::run(std::slice::from_ref(&healthy)).await;
    let keyed = async || hub.sender().post_with(&[("idempotency-key", "k")], bulky(5000)).await;
    let id = keyed().await.id();

    hub.apply(&[healthy.clone(), small(true)]).await;
    fill(&hub).await;
    keyed().await.refused(503);

    hub.apply(&[healthy, small(false)]).await;
    let retried =
        eventually("the retry is accepted", async || Some(keyed().await).filter(|answer| answer.status == 202)).await;
    assert_eq!(retried.id(), id);
    assert_ne!(retried.json()["duplicate"], true);
    assert_eq!(keyed().await.accepted()["duplicate"], true);

    for name in ["healthy", "small"] {
        let copies = || requests_to(&receiver, name).iter().filter(|request| request.id() == id).count();
        eventually("the copy arrives", async || copies() > 0).await;
        hub.wait_for_queues(name, [0, 0, 0]).await;
        assert_eq!(copies(), 1, "{name}");
    }
}

#[tokio::test]
async fn a_key_is_forgotten_after_the_window_and_still_gives_the_same_id() {
    let receiver = Receiver::start().await;
    let brief = settings(json!({"ingest": {"idempotencyWindow": "1s"}}));
    let hub = Hub::run(&[brief, receiver.destination("a", json!({}))]).await;
    let keyed = async || hub.sender().post_with(&[("idempotency-key", "k")], "x").await.accepted();

    let start = std::time::Instant::now();
    let first = keyed().await;
    eventually("the key is forgotten", async || keyed().await["duplicate"] != true).await;
    assert!(start.elapsed().as_millis() >= 1000);
    assert!(receiver.wait_for(2).await.iter().all(|request| request.id() == first["id"]));
}

#[tokio::test]
async fn the_key_comes_from_the_configured_sources() {
    let receiver = Receiver::start().await;
    let sources = settings(json!({"ingest": {"idempotencyKey": [{"header": "X-Delivery"}, {"json": "/event/id"}]}}));
    let hub = Hub::run(&[sources, receiver.destination("a", json!({}))]).await;
    let repeats = async |headers: &[(&str, &str)], body: &'static str| {
        assert_ne!(hub.sender().post_with(headers, body).await.accepted()["duplicate"], true);
        hub.sender().post_with(headers, body).await.accepted()["duplicate"] == true
    };

    assert!(repeats(&[("x-delivery", "1")], "x").await);
    assert!(repeats(&[], r#"{"event": {"id": "2"}}"#).await);
    assert!(repeats(&[], r#"{"event": {"id": "line\r\nNats-Rollup: all"}}"#).await);
    assert!(!repeats(&[("idempotency-key", "3")], "x").await);
    assert!(!repeats(&[("nats-msg-id", "4")], "x").await);
    assert_eq!(receiver.wait_for(7).await.len(), 7);
}

#[tokio::test]
async fn a_held_message_and_its_repeat_after_the_release_are_delivered_once() {
    let receiver = Receiver::start().await;
    let hub = Hub::run(&[]).await;
    let keyed = async || hub.sender().post_with(&[("idempotency-key", "k")], "x").await;
    let id = keyed().await.id();
    assert_eq!(keyed().await.id(), id);

    hub.write(&[receiver.destination("a", json!({}))]).await;
    assert_eq!(receiver.wait_for(1).await[0].id(), id);
    assert_eq!(keyed().await.accepted()["duplicate"], true);
    hub.wait_for_status("nothing is held", |status| status["endpointQueue"]["held"] == 0).await;
    hub.wait_for_queues("a", [0, 0, 0]).await;
    assert_eq!(receiver.count(), 1);
}
