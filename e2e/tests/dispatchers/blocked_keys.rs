//! A rejected message blocks its own key and no other.

use serde_json::{Value, json};
use waystation_e2e::{Hub, Receiver, Reply, eventually, noise, settings, throughout};

use crate::keyed::{Repeats, assert_in_order, message, messages, numbers_seen, ordered, post_in_order};
use crate::support::{A_WHILE, Stored, owner};

/// Starts a receiver that rejects the first message of the key `stuck`.
async fn rejecting_one() -> Receiver {
    Receiver::answering(|request| Reply::status(if request.body == message("stuck", 0) { 500 } else { 200 })).await
}

async fn wait_for_blocked_keys(hub: &Hub, count: u64) {
    hub.wait_for("ledger", &format!("has {count} blocked keys"), |status| status["blockedKeys"] == count).await;
    hub.wait_for_metric("blocked_keys", &[("destination", "ledger")], count).await;
}

#[tokio::test]
async fn a_blocked_key_with_twenty_times_max_queue_size_behind_it_holds_up_no_other() {
    let receiver = rejecting_one().await;
    let spec = json!({"errorRetry": "500ms", "dispatcher": {"maxQueueSize": 50}});
    let hub = Hub::run(&[ordered("ledger", &receiver, spec)]).await;

    post_in_order(hub.sender(), "stuck", 0..1001).await;
    post_in_order(hub.sender(), "free", 0..100).await;

    receiver.wait_for_bodies(messages("free", 0..100)).await;
    wait_for_blocked_keys(&hub, 1).await;
    assert!(numbers_seen(&receiver, "stuck").iter().all(|number| *number == 0));

    receiver.answer_status(200);
    post_in_order(hub.sender(), "stuck", 1001..1100).await;

    receiver.wait_for_bodies(messages("stuck", 0..1100)).await;
    wait_for_blocked_keys(&hub, 0).await;
    hub.wait_for_queues("ledger", [0, 0, 0]).await;
    assert_eq!(assert_in_order(&receiver), Repeats::default());
}

#[tokio::test]
async fn a_new_owner_knows_which_keys_are_blocked() {
    let receiver = rejecting_one().await;
    let manifests = |retry: &str| {
        [
            settings(json!({"dispatcher": {"restartPeriod": "3s"}})),
            ordered("ledger", &receiver, json!({"errorRetry": retry})),
        ]
    };
    let mut hub = Hub::builder().separate(1, 2).start(&manifests("1h")).await;
    post_in_order(hub.sender(), "stuck", 0..10).await;
    hub.wait_for_queues("ledger", [0, 10, 0]).await;

    let old = owner(&mut hub, "ledger").await;
    hub.dispatchers[old].kill();
    post_in_order(hub.sender(), "stuck", 10..20).await;
    post_in_order(hub.sender(), "free", 0..10).await;

    receiver.wait_for_bodies(messages("free", 0..10)).await;
    wait_for_blocked_keys(&hub, 1).await;
    assert_eq!(numbers_seen(&receiver, "stuck"), [0]);

    receiver.answer_status(200);
    hub.apply(&manifests("50ms")).await;
    receiver.wait_for_bodies(messages("stuck", 0..20)).await;
    assert_eq!(assert_in_order(&receiver), Repeats::default());
}

#[tokio::test]
async fn by_default_a_message_past_its_give_up_time_is_retried_until_it_succeeds() {
    let receiver = rejecting_one().await;
    let hub = Hub::run(&[ordered("ledger", &receiver, json!({"errorRetry": "100ms", "errorGiveup": "200ms"}))]).await;
    post_in_order(hub.sender(), "stuck", 0..5).await;

    receiver.wait_for(15).await;
    wait_for_blocked_keys(&hub, 1).await;
    // The count is read live, and the message comes from the operator's last pass.
    let says_what_helps = |status: &Value| status["message"].to_string().contains("cancelled");
    let status = hub.wait_for("ledger", "says what frees the key", says_what_helps).await;
    assert_eq!(status["deadLetters"], 0, "{status}");

    receiver.answer_status(200);
    receiver.wait_for_bodies(messages("stuck", 0..5)).await;
    wait_for_blocked_keys(&hub, 0).await;
    assert_eq!(assert_in_order(&receiver), Repeats::default());
}

#[tokio::test]
async fn with_continue_a_given_up_message_becomes_a_dead_letter_and_its_key_goes_on() {
    let receiver = rejecting_one().await;
    let spec = json!({"errorRetry": "200ms", "errorGiveup": "1s", "ordering": {"onGiveup": "Continue"}});
    let hub = Hub::run(&[ordered("ledger", &receiver, spec)]).await;

    let ids = post_in_order(hub.sender(), "stuck", 0..5).await;

    receiver.wait_for_bodies(messages("stuck", 1..5)).await;
    hub.wait_for_queues("ledger", [0, 0, 1]).await;
    wait_for_blocked_keys(&hub, 0).await;
    let seen = numbers_seen(&receiver, "stuck");
    let (attempts, rest) = seen.split_at(seen.len() - 4);
    assert!(attempts.len() > 1 && attempts.iter().all(|number| *number == 0) && rest == [1, 2, 3, 4], "{seen:?}");
    let dead = hub.cli(&["messages", "ledger", "--queue", "dead", "-o", "json"]).await.json();
    assert_eq!(dead["messages"][0]["id"], ids[0]);
}

#[tokio::test]
async fn a_blocked_key_that_fills_the_retry_queue_keeps_its_messages_and_their_order() {
    let receiver = rejecting_one().await;
    let spec = json!({"errorRetry": "500ms", "storage": {"retry": "1Mi"}});
    let hub = Hub::run(&[ordered("ledger", &receiver, spec)]).await;
    post_in_order(hub.sender(), "stuck", 0..1).await;
    let padding = noise(16 * 1024);
    for body in messages("stuck", 1..200) {
        hub.sender().post_with(&[("X-Padding", &padding)], body).await.accepted();
    }

    hub.wait_for_state("ledger", "Blocked").await;
    let attempts = receiver.count();
    eventually("the rejected message is still retried", async || receiver.count() > attempts).await;
    throughout(A_WHILE, "nothing overtakes it", async || receiver.successes() == 0).await;

    receiver.answer_status(200);
    receiver.wait_for_bodies(messages("stuck", 0..200)).await;
    hub.wait_for_queues("ledger", [0, 0, 0]).await;
    assert_eq!(assert_in_order(&receiver), Repeats::default());
}

#[tokio::test]
async fn status_names_the_limit_on_blocked_keys_when_that_is_what_holds_messages_up() {
    let receiver = Receiver::answering(|_| Reply::status(500)).await;
    let mut hub = Hub::separate(&[ordered("ledger", &receiver, json!({"storage": {"retry": "64Mi"}}))]).await;
    let jetstream = hub.jetstream().await;
    post_in_order(hub.sender(), "first", 0..1).await;
    hub.wait_for_queues("ledger", [0, 1, 0]).await;

    // Rejecting 50,000 messages would take minutes, so the one rejected message is stored again under other keys.
    hub.dispatchers[0].stop().await;
    let rejected = Stored::first_in(&jetstream, &jetstream.stream_name("ledger", "retry").await).await;
    rejected.store_under_other_keys(&jetstream, 49_999).await;
    hub.dispatchers[0].restart();
    post_in_order(hub.sender(), "one too many", 0..1).await;

    let status = hub.wait_for_state("ledger", "Blocked").await;
    assert!(status["blockedBy"].as_str().unwrap().contains("50,000 blocked keys"), "{status}");
    assert_eq!(status["blockedKeys"], 50_000);
}
