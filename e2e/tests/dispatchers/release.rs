//! The dispatcher parameters as they apply to the releaser, which empties the endpoint queue.

use std::time::{Duration, Instant};

use futures::StreamExt;
use serde_json::{Value, json};
use waystation_e2e::{Hub, PATIENCE, Receiver, eventually, numbered_noise, settings};

use crate::support::{claimed, claims_settle, post_numbers, restarts, to};

const RELEASER: &str = "_endpoint";

fn releasing(release: bool, tuning: &Value) -> Value {
    settings(json!({"dispatchFromEndpoint": release, "dispatcher": tuning}))
}

/// Starts a release into a queue with room for one message, so that the releaser is left holding all that it may.
async fn claims_at_a_full_queue(tuning: Value, most: u64) {
    let receiver = Receiver::start().await;
    let tiny = to("billing", &receiver, json!({"suspend": true, "storage": {"queue": "12Ki"}}));
    let hub = Hub::separate(&[releasing(false, &json!({})), tiny.clone()]).await;
    let body = |number| numbered_noise(number, 8192);
    hub.sender().post_many(200, body).await;

    hub.apply(&[releasing(true, &tuning), tiny]).await;
    hub.wait_for_status("the release is stopped", |status| status["endpointQueue"]["releaseBlockedBy"] == "billing")
        .await;
    claims_settle(&hub.jetstream().await, "WS_endpoint", most / 2, most).await;

    hub.apply(&[releasing(true, &tuning), to("billing", &receiver, json!({}))]).await;
    receiver.wait_for_bodies((0..200).map(body)).await;
}

#[tokio::test]
async fn the_releaser_claims_at_most_handlers_times_the_multiplier() {
    claims_at_a_full_queue(json!({"handlers": 3, "dispatchListMultiplier": 4}), 12).await;
}

#[tokio::test]
async fn the_releaser_keeps_at_most_max_queue_size_messages() {
    claims_at_a_full_queue(json!({"maxQueueSize": 20}), 20).await;
}

#[tokio::test]
async fn the_releaser_reads_held_messages_again_by_the_memory_queue_refresh_rate() {
    let receiver = Receiver::start().await;
    let billing =
        |queue: &str| to("billing", &receiver, json!({"suspend": queue == "12Ki", "storage": {"queue": queue}}));
    let tuning = json!({"memoryQueueRefreshRate": 1});
    let hub = Hub::separate(&[releasing(false, &tuning), billing("12Ki")]).await;
    let body = |number: usize| numbered_noise(number, 8192);
    for number in 1..=6 {
        hub.sender().post(body(number)).await.accepted();
    }
    hub.apply(&[releasing(true, &tuning), billing("12Ki")]).await;
    let jetstream = hub.jetstream().await;
    eventually("all but the first are claimed", async || claimed(&jetstream, "WS_endpoint").await == 5).await;

    jetstream.api("STREAM.MSG.DELETE.WS_endpoint", json!({"seq": 5})).await;
    // Unlike `apply`, this adds no destination, which would pause the releaser and empty its memory anyway.
    hub.write(&[releasing(true, &tuning), billing("1Mi")]).await;

    receiver.wait_for_bodies([1, 2, 3, 4, 6].map(body)).await;
    hub.wait_for_queues("billing", [0, 0, 0]).await;
    assert_eq!(receiver.count(), 5);
}

#[tokio::test]
async fn the_releaser_tries_a_full_queue_again_by_the_probe_settings() {
    let receiver = Receiver::start().await;
    let tiny = to("billing", &receiver, json!({"suspend": true, "storage": {"queue": "12Ki"}}));
    let tuning = json!({"offlineProbe": "Backoff", "scanInterval": "100ms", "pingRate": 1000});
    let probing =
        |release| settings(json!({"dispatchFromEndpoint": release, "offlineRetry": "50ms", "dispatcher": tuning}));
    let mut hub = Hub::builder().separate(1, 0).start(&[probing(false), tiny.clone()]).await;
    hub.sender().post_many(2, |number| numbered_noise(number, 8192)).await;
    hub.apply(&[probing(true), tiny]).await;

    // With the operator gone, only the releaser asks how full the queue is. A worker's scans ask for its subjects.
    hub.main().stop().await;
    let jetstream = hub.jetstream().await;
    let queue = jetstream.stream_name("billing", "queue").await;
    let requests = jetstream.client.subscribe(format!("$JS.API.STREAM.INFO.{queue}")).await.unwrap();
    hub.add_dispatcher().await;

    let probes = requests.filter(|request| std::future::ready(request.payload.is_empty())).map(|_| Instant::now());
    let times: Vec<_> = tokio::time::timeout(PATIENCE, probes.take(4).collect()).await.expect("four probes");
    // Each wait is 2 s by now. Without `Backoff` or `pingRate`, the three together would be under 1.5 s.
    assert!(times[3] - times[0] > Duration::from_secs(3), "{times:?}");
}

#[tokio::test]
async fn the_releaser_is_recycled_and_releases_each_message_once() {
    let receiver = Receiver::start().await;
    let billing = to("billing", &receiver, json!({}));
    let tuning = json!({"handlers": 2, "recycleCount": 20});
    let hub = Hub::run(&[releasing(false, &tuning), billing.clone()]).await;
    post_numbers(&hub, 100).await;
    assert_eq!(restarts(&hub, RELEASER, "recycled").await, 0);

    hub.apply(&[releasing(true, &tuning), billing]).await;

    receiver.wait_for_bodies(0..100).await;
    hub.wait_for_queues("billing", [0, 0, 0]).await;
    assert_eq!(receiver.count(), 100);
    assert!((3..=5).contains(&restarts(&hub, RELEASER, "recycled").await));
}

#[tokio::test]
async fn internal_failures_rebuild_the_releaser_and_lose_no_held_message() {
    let receiver = Receiver::start().await;
    let billing = to("billing", &receiver, json!({}));
    let tuning = json!({"allowedConsecutiveFailures": 1});
    let mut hub = Hub::builder().separate(1, 0).start(&[releasing(false, &tuning), billing.clone()]).await;
    let jetstream = hub.jetstream().await;
    post_numbers(&hub, 10).await;
    hub.apply(&[releasing(true, &tuning), billing]).await;

    // With no operator to repair it, the releaser has no queue to release into.
    hub.main().stop().await;
    let queue = jetstream.stream_name("billing", "queue").await;
    jetstream.api(&format!("STREAM.DELETE.{queue}"), Value::Null).await;
    hub.add_dispatcher().await;

    eventually("the releaser is rebuilt", async || restarts(&hub, RELEASER, "failures").await > 0).await;
    hub.main().restart();
    receiver.wait_for_bodies(0..10).await;
}

#[tokio::test]
async fn a_releaser_that_is_given_nothing_finds_its_work_by_a_scan_and_starts_afresh() {
    let receiver = Receiver::start().await;
    let billing = to("billing", &receiver, json!({}));
    let tuning = json!({"scanInterval": "200ms", "stallTimeout": "1s"});
    let hub = Hub::separate(&[releasing(false, &tuning), billing.clone()]).await;
    let jetstream = hub.jetstream().await;
    // The releaser makes its consumer when it first releases.
    hub.sender().post("earlier").await.accepted();
    hub.apply(&[releasing(true, &tuning), billing.clone()]).await;
    receiver.wait_for_bodies(["earlier"]).await;
    hub.apply(&[releasing(false, &tuning), billing.clone()]).await;

    // A paused consumer holds the message back for good, and reports no failure.
    let names = async || {
        jetstream.api("CONSUMER.NAMES.WS_endpoint", Value::Null).await["consumers"][0].as_str().map(String::from)
    };
    let consumer = eventually("the releaser has a consumer", names).await;
    jetstream
        .api(&format!("CONSUMER.PAUSE.WS_endpoint.{consumer}"), json!({"pause_until": "2200-01-01T00:00:00Z"}))
        .await;
    post_numbers(&hub, 1).await;
    hub.apply(&[releasing(true, &tuning), billing]).await;

    receiver.wait_for_bodies(0..1).await;
    assert!(restarts(&hub, RELEASER, "stalled").await > 0);
}
