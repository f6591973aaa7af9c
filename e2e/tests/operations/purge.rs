//! `waystation purge`.

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use waystation_e2e::{Hub, Receiver, Reply, throughout};

use crate::support::{
    A_WHILE, USAGE, assert_exit, assert_mentions, hub_with_every_queue_in_use, listed, post_all, rejecting, run, to,
};

#[tokio::test]
async fn purge_empties_the_named_queue_and_no_other() {
    let (hub, receiver) = hub_with_every_queue_in_use().await;

    for (queue, left) in [("retry", [3, 0, 1]), ("queue", [0, 0, 1]), ("dead", [0, 0, 0])] {
        run(&hub, &format!("purge billing --queue {queue} --yes -o json")).await.success().json();
        hub.wait_for_queues("billing", left).await;
    }

    hub.wait_for_metric("dropped_messages_total", &[("destination", "billing"), ("reason", "purged")], 6).await;
    receiver.answer_status(200);
    post_all(&hub, ["afterwards"]).await;
    run(&hub, "retry billing").await.success();
    receiver.wait_for_bodies(["afterwards"]).await;
    throughout(A_WHILE, "nothing purged is sent", async || receiver.successes() == 1).await;
}

#[tokio::test]
async fn purge_deletes_nothing_without_a_queue_without_consent_or_in_a_dry_run() {
    let receiver = Receiver::start().await;
    let hub = Hub::run(&[to("billing", &receiver, json!({"suspend": true}))]).await;
    post_all(&hub, 0..17).await;

    assert_exit(&run(&hub, "purge billing --yes").await, USAGE);
    assert_mentions(&run(&hub, "purge billing --queue all").await.failure().stderr, &["--yes"]);
    assert_mentions(&run(&hub, "purge billing --queue all --dry-run").await.success().text(), &["17"]);
    run(&hub, "purge billing --queue all --dry-run --yes").await.success();

    assert_eq!(listed(&hub, "billing", "queue").await.len(), 17);
}

#[tokio::test]
async fn purged_messages_that_a_worker_had_claimed_are_not_sent() {
    let gate = CancellationToken::new();
    let held = Reply::ok().when(&gate);
    let receiver = Receiver::answering(move |_| held.clone()).await;
    let hub = Hub::separate(&[to("billing", &receiver, json!({"dispatcher": {"handlers": 1}}))]).await;
    post_all(&hub, 0..30).await;
    receiver.wait_for(1).await;

    run(&hub, "purge billing --queue queue --yes").await.success();
    gate.cancel();

    post_all(&hub, ["afterwards"]).await;
    receiver.wait_for_bodies(["afterwards"]).await;
    assert_eq!(receiver.delivered(), ["0", "afterwards"]);
}

#[tokio::test]
async fn purging_the_retry_queue_frees_blocked_keys() {
    let receiver = rejecting().await;
    let hub = Hub::run(&[to("ledger", &receiver, json!({"ordering": {}}))]).await;
    post_all(&hub, 0..5).await;
    hub.wait_for_queues("ledger", [0, 5, 0]).await;
    receiver.answer_status(200);

    run(&hub, "purge ledger --queue retry --yes").await.success();

    post_all(&hub, ["afterwards"]).await;
    receiver.wait_for_bodies(["afterwards"]).await;
    assert_eq!(receiver.delivered(), ["afterwards"]);
    hub.wait_for("ledger", "has no blocked key", |status| status["blockedKeys"] == 0).await;
}

#[tokio::test]
async fn purging_the_queues_releases_a_blocked_deletion() {
    let (hub, _receiver) = hub_with_every_queue_in_use().await;
    hub.write(&[]).await;
    let draining = hub.wait_for_state("billing", "Draining").await;
    assert_mentions(draining["message"].as_str().unwrap(), &["5", "purge"]);
    assert_eq!(draining["ready"], false);
    assert_eq!(draining["reason"], "Draining");

    run(&hub, "purge billing --queue all --yes").await.success();

    hub.wait_for("billing", "is gone", Value::is_null).await;
    hub.wait_for_status("nothing is left", |status| status["orphanedQueues"] == json!([])).await;
}
