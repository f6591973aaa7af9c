//! `waystation cancel`.

use serde_json::json;
use tokio_util::sync::CancellationToken;
use waystation_e2e::{Hub, Receiver, Reply};

use crate::support::{FAILED, NOT_FOUND, assert_exit, assert_mentions, ids, listed, post_all, rejecting, run, to};

#[tokio::test]
async fn cancel_makes_a_dead_letter_of_a_waiting_retry_and_a_dry_run_does_not() {
    let receiver = rejecting().await;
    let hub = Hub::run(&[to("billing", &receiver, json!({}))]).await;
    let posted = post_all(&hub, ["cancelled", "kept"]).await;
    hub.wait_for_queues("billing", [0, 2, 0]).await;

    run(&hub, &format!("cancel billing {} --dry-run", posted[0])).await.success();
    assert_eq!(listed(&hub, "billing", "retry").await.len(), 2);
    run(&hub, &format!("cancel billing {} -o json", posted[0])).await.success().json();

    assert_eq!(ids(&listed(&hub, "billing", "dead").await), posted[..1]);
    hub.wait_for_metric("dead_letters_total", &[("destination", "billing"), ("reason", "cancelled")], 1).await;
    assert_exit(&run(&hub, &format!("cancel billing {}", posted[0])).await, NOT_FOUND);
    receiver.answer_status(200);
    run(&hub, "retry billing").await.success();
    hub.wait_for_queues("billing", [0, 0, 1]).await;
    assert_eq!(receiver.delivered(), ["kept"]);
}

#[tokio::test]
async fn cancel_refuses_a_message_in_flight_and_takes_one_that_is_only_claimed() {
    let gate = CancellationToken::new();
    let held = Reply::ok().when(&gate);
    let receiver = Receiver::answering(move |_| held.clone()).await;
    let hub = Hub::run(&[to("billing", &receiver, json!({"dispatcher": {"handlers": 1}}))]).await;
    let posted = post_all(&hub, ["in flight", "claimed", "last"]).await;
    receiver.wait_for(1).await;

    let refused = run(&hub, &format!("cancel billing {}", posted[0])).await;
    assert_exit(&refused, FAILED);
    assert_mentions(&refused.text(), &["in flight"]);
    run(&hub, &format!("cancel billing {}", posted[1])).await.success();

    gate.cancel();
    hub.wait_for_queues("billing", [0, 0, 1]).await;
    assert_eq!(receiver.delivered(), ["in flight", "last"]);
}

#[tokio::test]
async fn cancel_takes_queued_messages_of_a_suspended_destination_and_replay_brings_them_back() {
    let receiver = Receiver::start().await;
    let hub = Hub::run(&[to("billing", &receiver, json!({"suspend": true}))]).await;
    let posted = post_all(&hub, ["first", "second", "third"]).await;

    run(&hub, &format!("cancel billing {} {}", posted[0], posted[2])).await.success();

    hub.apply(&[to("billing", &receiver, json!({}))]).await;
    hub.wait_for_queues("billing", [0, 0, 2]).await;
    assert_eq!(receiver.delivered(), ["second"]);
    run(&hub, "replay billing --all").await.success();
    receiver.wait_for_bodies(["first", "third"]).await;
}

#[tokio::test]
async fn cancelling_the_rejected_message_frees_its_key_and_cancelling_one_behind_it_does_not() {
    let receiver = Receiver::answering(|request| Reply::status(if request.body == "0" { 500 } else { 200 })).await;
    let hub = Hub::separate(&[to("ledger", &receiver, json!({"ordering": {}}))]).await;
    let posted = post_all(&hub, 0..5).await;
    hub.wait_for_queues("ledger", [0, 5, 0]).await;

    run(&hub, &format!("cancel ledger {}", posted[2])).await.success();
    hub.wait_for_queues("ledger", [0, 4, 1]).await;
    assert_eq!(receiver.successes(), 0);
    run(&hub, &format!("cancel ledger {}", posted[0])).await.success();

    hub.wait_for_queues("ledger", [0, 0, 2]).await;
    assert_eq!(receiver.delivered(), ["1", "3", "4"]);
    hub.wait_for("ledger", "has no blocked key", |status| status["blockedKeys"] == 0).await;
}
