//! The parameters that shape what a worker claims, keeps and sends.

use std::time::Duration;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use waystation_e2e::{Hub, Receiver, Reply, eventually, eventually_within, settings, throughout};

use crate::support::{A_WHILE, Stored, claimed, claims_settle, millis, post_numbers, to};

async fn concurrency_settles_at(receiver: &Receiver, handlers: usize) {
    let is = |seen: usize| if seen == handlers { Ok(()) } else { Err(seen) };
    eventually(&format!("{handlers} requests are in flight"), async || is(receiver.in_flight())).await;
    receiver.clear();
    throughout(A_WHILE, "no more are in flight", async || is(receiver.peak_concurrency().max(handlers))).await;
}

#[tokio::test]
async fn handlers_bounds_the_requests_in_flight_and_follows_edits() {
    let receiver = Receiver::answering(|_| Reply::ok().after(millis(200))).await;
    let manifests = |own: Value| {
        [settings(json!({"dispatcher": {"handlers": 3}})), to("billing", &receiver, json!({"dispatcher": own}))]
    };
    let hub = Hub::run(&manifests(json!({}))).await;
    post_numbers(&hub, 3000).await;
    concurrency_settles_at(&receiver, 3).await;

    hub.apply(&manifests(json!({"handlers": 8}))).await;
    concurrency_settles_at(&receiver, 8).await;

    hub.apply(&manifests(json!({"handlers": 1}))).await;
    concurrency_settles_at(&receiver, 1).await;
}

/// Two handlers work through a backlog under `narrow`, which allows 8 claims, and then under `wide`, which allows 60.
async fn claims_follow(narrow: Value, wide: Value) {
    let receiver = Receiver::answering(|_| Reply::ok().after(millis(200))).await;
    let manifests = |own: Value| {
        [settings(json!({"dispatcher": {"handlers": 2}})), to("billing", &receiver, json!({"dispatcher": own}))]
    };
    let hub = Hub::separate(&manifests(narrow)).await;
    let jetstream = hub.jetstream().await;
    let queue = jetstream.stream_name("billing", "queue").await;
    post_numbers(&hub, 1000).await;

    // NATS still counts a message whose acknowledgement is on its way, and each handler can have one of those.
    claims_settle(&jetstream, &queue, 2, 8 + 2).await;
    hub.apply(&manifests(wide)).await;
    claims_settle(&jetstream, &queue, 30, 60 + 2).await;
}

#[tokio::test]
async fn the_dispatch_list_multiplier_bounds_the_claimed_messages_and_follows_edits() {
    claims_follow(json!({"dispatchListMultiplier": 4}), json!({"dispatchListMultiplier": 30})).await;
}

#[tokio::test]
async fn max_queue_size_bounds_the_messages_in_memory_and_follows_edits() {
    let size = |size: u32| json!({"dispatchListMultiplier": 200, "maxQueueSize": size});
    claims_follow(size(8), size(60)).await;
}

/// Deletes the fifth of six messages from the stream once the worker has read it, and returns what is delivered.
async fn delivered_despite_a_deletion(refresh_rate: u32) -> Vec<String> {
    let gate = CancellationToken::new();
    let held = Reply::ok().when(&gate);
    let receiver = Receiver::answering(move |_| held.clone()).await;
    let tuned =
        |rate: u32| to("billing", &receiver, json!({"dispatcher": {"handlers": 1, "memoryQueueRefreshRate": rate}}));
    let hub = Hub::separate(&[tuned(1000)]).await;
    hub.apply(&[tuned(refresh_rate)]).await;
    let jetstream = hub.jetstream().await;
    let queue = jetstream.stream_name("billing", "queue").await;
    for number in 1..=6 {
        hub.sender().post(number.to_string()).await.accepted();
    }
    eventually("all six are claimed", async || claimed(&jetstream, &queue).await == 6).await;

    jetstream.api(&format!("STREAM.MSG.DELETE.{queue}"), json!({"seq": 5})).await;
    gate.cancel();

    receiver.wait_for_bodies([1, 2, 3, 4, 6]).await;
    hub.wait_for_queues("billing", [0, 0, 0]).await;
    receiver.delivered()
}

#[tokio::test]
async fn a_memory_queue_refresh_reads_unstarted_messages_again() {
    assert_eq!(delivered_despite_a_deletion(2).await, ["1", "2", "3", "4", "6"]);
}

#[tokio::test]
async fn without_a_memory_queue_refresh_messages_are_sent_from_memory() {
    assert_eq!(delivered_despite_a_deletion(0).await, ["1", "2", "3", "4", "5", "6"]);
}

#[tokio::test]
async fn a_scan_finds_work_that_the_worker_was_not_told_of_and_new_messages_need_none() {
    let receiver = Receiver::answering(|_| Reply::status(500)).await;
    let scanning = |interval: &str, retry: &str| {
        [to("billing", &receiver, json!({"errorRetry": retry, "dispatcher": {"scanInterval": interval}}))]
    };
    let hub = Hub::separate(&scanning("1h", "1h")).await;
    let jetstream = hub.jetstream().await;
    hub.sender().post("rejected").await.accepted();
    hub.wait_for_queues("billing", [0, 1, 0]).await;
    let retry = Stored::first_in(&jetstream, &jetstream.stream_name("billing", "retry").await).await;
    receiver.answer_status(200);
    hub.apply(&scanning("1h", "50ms")).await;
    hub.wait_for_queues("billing", [0, 0, 0]).await;
    throughout(A_WHILE, "the worker is idle", async || receiver.successes() == 1).await;

    retry.store(&jetstream, 1).await;
    throughout(A_WHILE, "the message lies unnoticed", async || receiver.successes() == 1).await;

    hub.apply(&scanning("200ms", "50ms")).await;
    receiver.wait_for(3).await;
    // At the default interval, one of two rounds would take 15 s.
    for successes in [3, 4] {
        hub.wait_for_queues("billing", [0, 0, 0]).await;
        retry.store(&jetstream, 1).await;
        eventually_within(Duration::from_secs(8), "a scan finds it", async || receiver.successes() == successes).await;
    }
}
