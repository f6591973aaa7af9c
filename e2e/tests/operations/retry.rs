//! `waystation retry`.

use serde_json::json;
use waystation_e2e::{Hub, throughout};

use crate::support::{A_WHILE, hub_with_every_queue_in_use, post_all, rejecting, run, to};

#[tokio::test]
async fn retry_probes_now_and_makes_every_waiting_retry_due_but_leaves_dead_letters() {
    let (hub, receiver) = hub_with_every_queue_in_use().await;
    receiver.answer_status(200);
    throughout(A_WHILE, "nothing is due", async || receiver.successes() == 0).await;

    run(&hub, "retry billing").await.success();

    receiver.wait_for_bodies(["queued-1", "queued-2", "queued-3", "retry-1", "retry-2"]).await;
    hub.wait_for_queues("billing", [0, 0, 1]).await;
    assert_eq!(receiver.successes(), 5);
}

#[tokio::test]
async fn retry_makes_one_attempt_at_each_message_of_that_destination_only() {
    let receiver = rejecting().await;
    let other = rejecting().await;
    let hub = Hub::run(&[to("billing", &receiver, json!({})), to("audit", &other, json!({}))]).await;
    post_all(&hub, 0..5).await;
    hub.wait_for_queues("billing", [0, 5, 0]).await;
    hub.wait_for_queues("audit", [0, 5, 0]).await;

    run(&hub, "retry billing -o json").await.success().json();

    receiver.wait_for(10).await;
    throughout(A_WHILE, "they wait again", async || receiver.count() == 10 && other.count() == 5).await;
}

#[tokio::test]
async fn retry_frees_a_blocked_key_in_order_on_another_pod() {
    let receiver = rejecting().await;
    let hub = Hub::builder().separate(1, 2).start(&[to("ledger", &receiver, json!({"ordering": {}}))]).await;
    post_all(&hub, 0..4).await;
    hub.wait_for_queues("ledger", [0, 4, 0]).await;
    receiver.answer_status(200);

    run(&hub, "retry ledger").await.success();

    receiver.wait_for_bodies(0..4).await;
    assert_eq!(receiver.delivered(), ["0", "1", "2", "3"]);
}

#[tokio::test]
async fn retry_of_named_messages_leaves_the_others_waiting_and_says_why_one_is_left_out() {
    let receiver = rejecting().await;
    let hub = Hub::run(&[to("ledger", &receiver, json!({"ordering": {"key": [{"header": "account"}]}}))]).await;
    let mut ids = Vec::new();
    for (account, body) in [("a", "a1"), ("b", "b1"), ("b", "b2"), ("c", "c1")] {
        ids.push(hub.sender().post_with(&[("account", account)], body).await.id());
    }
    hub.wait_for_queues("ledger", [0, 4, 0]).await;
    receiver.answer_status(200);

    let done = run(&hub, &format!("retry ledger {} {} -o json", ids[3], ids[2])).await;

    assert_eq!((done.code, done.json()), (Some(5), json!({"due": [ids[3]], "behind": [ids[2]], "notFound": []})));
    hub.wait_for_queues("ledger", [0, 3, 0]).await;
    assert_eq!(receiver.delivered(), ["c1"]);
    assert_eq!(run(&hub, &format!("retry ledger {}", ids[3])).await.code, Some(3));
}
