//! The dispatcher parameters as they apply to the worker that releases the endpoint queue.

use serde_json::{Value, json};
use waystation_e2e::{Hub, Receiver, eventually, settings};

use crate::support::{claims_settle, post_numbers, restarts, to};

const BROKER: &str = "_endpoint";

fn releasing(release: bool, tuning: &Value) -> Value {
    settings(json!({"dispatchFromEndpoint": release, "dispatcher": tuning}))
}

#[tokio::test]
async fn the_brokers_claims_follow_handlers_the_multiplier_and_max_queue_size() {
    let receiver = Receiver::start().await;
    let full = to("billing", &receiver, json!({"suspend": true, "storage": {"queue": "1Mi"}}));
    let listed = json!({"handlers": 2, "dispatchListMultiplier": 3});
    let hub = Hub::separate(&[releasing(false, &listed), full.clone()]).await;
    let jetstream = hub.jetstream().await;
    hub.sender().post_many(500, |number| format!("{number:8192}")).await;

    // The release stops at the full queue, with the broker holding all that it may.
    hub.apply(&[releasing(true, &listed), full.clone()]).await;
    hub.wait_for("billing", "is nearly full", |status| status["queued"].as_u64() > Some(100)).await;
    claims_settle(&jetstream, "WS_endpoint", 0, 6 + 2).await;

    let sized = json!({"handlers": 2, "dispatchListMultiplier": 100, "maxQueueSize": 40});
    hub.apply(&[releasing(true, &sized), full]).await;
    claims_settle(&jetstream, "WS_endpoint", 20, 40 + 2).await;

    hub.apply(&[releasing(true, &sized), to("billing", &receiver, json!({}))]).await;
    receiver.wait_for_bodies((0..500).map(|number| format!("{number:8192}"))).await;
}

#[tokio::test]
async fn the_broker_is_recycled_and_releases_each_message_once() {
    let receiver = Receiver::start().await;
    let (billing, tuning) = (to("billing", &receiver, json!({})), json!({"handlers": 2, "recycleCount": 20}));
    let hub = Hub::run(&[releasing(false, &tuning), billing.clone()]).await;
    post_numbers(&hub, 100).await;
    assert_eq!(restarts(&hub, BROKER, "recycled").await, 0);

    hub.apply(&[releasing(true, &tuning), billing]).await;

    receiver.wait_for_bodies(0..100).await;
    hub.wait_for_queues("billing", [0, 0, 0]).await;
    assert_eq!(receiver.count(), 100);
    assert!((3..=5).contains(&restarts(&hub, BROKER, "recycled").await));
}

#[tokio::test]
async fn internal_failures_rebuild_the_broker_and_lose_no_held_message() {
    let receiver = Receiver::start().await;
    let (billing, tuning) = (to("billing", &receiver, json!({})), json!({"allowedConsecutiveFailures": 1}));
    let mut hub = Hub::builder().separate(1, 0).start(&[releasing(false, &tuning), billing.clone()]).await;
    let jetstream = hub.jetstream().await;
    post_numbers(&hub, 10).await;
    hub.apply(&[releasing(true, &tuning), billing]).await;

    // With no operator to repair it, the broker has no queue to release into.
    hub.main().stop().await;
    let queue = jetstream.stream_name("billing", "queue").await;
    jetstream.api(&format!("STREAM.DELETE.{queue}"), Value::Null).await;
    hub.add_dispatcher().await;

    eventually("the broker is rebuilt", async || restarts(&hub, BROKER, "failures").await > 0).await;
    hub.main().restart();
    receiver.wait_for_bodies(0..10).await;
}
