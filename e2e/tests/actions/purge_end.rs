//! A purge deletes the messages that were there when it was counted, and touches no others.

use std::time::Duration;

use serde_json::json;
use tokio_util::sync::CancellationToken;
use waystation_e2e::{Hub, Receiver, Reply, assert_mentions, eventually};

use crate::support::{call, run, wait_for_purged};

#[tokio::test]
async fn a_purge_whose_caller_leaves_is_counted_logged_and_in_history() {
    let receiver = Receiver::answering(|_| Reply::hang()).await;
    let hub = Hub::separate(&[receiver.destination("a", json!({"timeout": "10m"}))]).await;
    hub.sender().post_many(2000, |number| number.to_string()).await;
    let jetstream = hub.jetstream().await;

    // The purge waits for the requests that hang, so the caller has left by the time that it deletes anything.
    eventually("the queue is empty", async || {
        call(&hub, "destinations/a/purge", &json!({"queues": ["queue"]}), Duration::from_millis(500)).await;
        tokio::time::sleep(Duration::from_secs(3)).await;
        jetstream.messages("a", "queue").await == 0
    })
    .await;

    wait_for_purged(&hub, "a", 2000).await;
}

#[tokio::test]
async fn the_end_of_a_dry_run_keeps_what_has_come_since_even_if_the_counted_have_gone() {
    let receiver = Receiver::stopped();
    let suspended = |name| receiver.destination(name, json!({"suspend": true}));
    let hub = Hub::separate(&[suspended("a"), suspended("b")]).await;
    hub.sender().post_many(1200, |number| number.to_string()).await;
    let counted = run(&hub, "purge a --queue all --dry-run -o json").await.json();
    let purge = format!("--queue all --yes -o json --end {}", counted["end"].as_str().unwrap());
    hub.sender().post_many(1500, |number| number.to_string()).await;

    assert_eq!(counted["purged"], 1200);
    assert_mentions(&run(&hub, &format!("purge b {purge}")).await.failure().stderr, &["end:", "\"b\""]);
    assert_eq!(run(&hub, &format!("purge a {purge}")).await.json()["purged"], 1200);
    assert_eq!(run(&hub, &format!("purge a {purge}")).await.json()["purged"], 0);
    hub.wait_for_queues("a", [1500, 0, 0]).await;
    wait_for_purged(&hub, "a", 1200).await;
}

#[tokio::test]
async fn purging_one_queue_repeats_no_request_from_another() {
    let gate = CancellationToken::new();
    let held = Reply::ok().when(&gate);
    let script = move |request: &waystation_e2e::Received| match request.text().as_str() {
        "rejected" => Reply::status(500),
        _ => held.clone(),
    };
    let receiver = Receiver::answering(script).await;
    let spec = json!({"timeout": "10m", "dispatcher": {"handlers": 10}});
    let hub = Hub::separate(&[receiver.destination("a", spec)]).await;
    hub.sender().post("rejected").await.accepted();
    hub.wait_for_queues("a", [0, 1, 0]).await;
    hub.sender().post_many(10, |number| number.to_string()).await;
    receiver.wait_for(11).await;

    run(&hub, "purge a --queue dead --yes").await.success();
    assert_eq!(run(&hub, "purge a --queue retry --yes -o json").await.json()["purged"], 1);
    gate.cancel();

    hub.wait_for_queues("a", [0, 0, 0]).await;
    assert_eq!(receiver.count(), 11);
}
