//! `waystation replay`.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use waystation_e2e::{Hub, Receiver, Reply, eventually, merge, numbered_noise, throughout};

use crate::support::{
    A_WHILE, NOT_FOUND, PARTIAL, USAGE, assert_exit, assert_mentions, ids, listed, post_all, rejecting, run, start, to,
};

fn giving_up(receiver: &Receiver, spec: Value) -> Value {
    to("billing", receiver, merge(json!({"errorGiveup": 0}), spec))
}

/// Starts a hub with one dead letter for each status, which is both its body and the answer that it got. The receiver
/// answers 200 afterwards.
async fn with_dead_letters(statuses: &[u16]) -> (Hub, Receiver, Vec<String>) {
    let receiver = Receiver::answering(|request| Reply::status(request.text().parse().unwrap_or(500))).await;
    let hub = Hub::run(&[giving_up(&receiver, json!({}))]).await;
    let ids = post_all(&hub, statuses).await;
    hub.wait_for_queues("billing", [0, 0, statuses.len() as u64]).await;
    receiver.answer_status(200);
    (hub, receiver, ids)
}

#[tokio::test]
async fn a_replay_keeps_the_id_and_the_bytes_starts_afresh_and_goes_to_that_destination_only() {
    let receiver = rejecting().await;
    let other = Receiver::start().await;
    let hub = Hub::run(&[giving_up(&receiver, json!({})), to("audit", &other, json!({}))]).await;
    let headers = [("X-Tag", "kept"), ("Idempotency-Key", "order-1")];
    let id = hub.sender().post_to("/orders?page=2", &headers, &b"\x00\xffbody"[..]).await.id();
    let untouched = hub.sender().post("untouched").await.id();
    hub.wait_for_queues("billing", [0, 0, 2]).await;
    receiver.answer_status(200);

    run(&hub, &format!("replay billing {id}")).await.success();

    let again = receiver.wait_for(3).await.remove(2);
    assert_eq!(again.id(), id);
    assert_eq!(again.attempt(), 1);
    assert_eq!(&again.body[..], &b"\x00\xffbody"[..]);
    assert_eq!(again.header("x-tag"), Some("kept"));
    assert_eq!(again.header("waystation-path"), Some("/orders?page=2"));
    hub.wait_for_queues("billing", [0, 0, 1]).await;
    assert_eq!(ids(&listed(&hub, "billing", "dead").await), [untouched]);
    hub.wait_for_queues("audit", [0, 0, 0]).await;
    assert_eq!(other.count(), 2);
}

#[tokio::test]
async fn replay_selects_by_status_and_a_dry_run_only_counts() {
    let (hub, receiver, _) = with_dead_letters(&[400, 422, 500, 422, 422]).await;

    assert_mentions(&run(&hub, "replay billing --status 422 --dry-run").await.success().text(), &["3"]);
    assert_mentions(&run(&hub, "replay billing --all --dry-run").await.success().text(), &["5"]);
    throughout(A_WHILE, "nothing is sent", async || receiver.successes() == 0).await;

    run(&hub, "replay billing --status 422").await.success();
    hub.wait_for_queues("billing", [0, 0, 2]).await;
    assert_eq!(receiver.delivered(), ["422"; 3]);

    run(&hub, "replay billing --all -o json").await.success().json();
    hub.wait_for_queues("billing", [0, 0, 0]).await;
    assert_eq!(receiver.successes(), 5);
}

#[tokio::test]
async fn replay_selects_by_age() {
    let (hub, receiver, old) = with_dead_letters(&[500]).await;
    let apart = Duration::from_secs(6);
    throughout(apart, "the old dead letter stays", async || receiver.count() == 1).await;
    let between = Instant::now();
    receiver.answer_status(500);
    post_all(&hub, ["recent"]).await;
    hub.wait_for_queues("billing", [0, 0, 2]).await;
    receiver.answer_status(200);

    run(&hub, &format!("replay billing --since {}ms", (between.elapsed() + apart * 3 / 4).as_millis())).await.success();

    receiver.wait_for_bodies(["recent"]).await;
    assert_eq!(ids(&listed(&hub, "billing", "dead").await), old);
}

#[tokio::test]
async fn replay_needs_a_selection_and_reports_the_messages_it_did_not_find() {
    let (hub, receiver, ids) = with_dead_letters(&[400, 401]).await;
    assert_exit(&run(&hub, "replay billing").await, USAGE);
    run(&hub, &format!("replay billing {}", ids[0])).await.success();

    assert_exit(&run(&hub, &format!("replay billing {}", ids[0])).await, NOT_FOUND);
    let partly = run(&hub, &format!("replay billing {} {}", ids[0], ids[1])).await;

    assert_exit(&partly, PARTIAL);
    assert_mentions(&partly.text(), &[&ids[0]]);
    receiver.wait_for_bodies([400, 401]).await;
}

#[tokio::test]
async fn replaying_all_ends_although_they_are_rejected_again_and_can_be_repeated() {
    let (hub, receiver, _) = with_dead_letters(&[500; 300]).await;
    receiver.answer_status(500);

    for round in [2, 3] {
        run(&hub, "replay billing --all").await.success();
        receiver.wait_for(300 * round).await;
        hub.wait_for_queues("billing", [0, 0, 300]).await;
        assert_eq!(receiver.count(), 300 * round);
    }
}

#[tokio::test]
async fn an_interrupted_replay_loses_nothing() {
    let receiver = rejecting().await;
    let mut hub = Hub::separate(&[giving_up(&receiver, json!({}))]).await;
    hub.sender().post_many(3000, |number| number.to_string()).await;
    hub.wait_for("billing", "has given all up", |status| {
        status["queued"] == 0 && status["deadLetters"].as_u64() >= Some(3000)
    })
    .await;
    receiver.answer_status(200);

    let mut replay = start(&hub, "replay billing --all");
    eventually("the replay is under way", async || receiver.successes() > 0).await;
    hub.main().kill();
    replay.exited().await;
    hub.main().restart();
    hub.main().ready().await;

    eventually("a second replay finishes", async || run(&hub, "replay billing --all").await.succeeded()).await;
    receiver.wait_for_bodies(0..3000).await;
    hub.wait_for_queues("billing", [0, 0, 0]).await;
}

#[tokio::test]
async fn a_replay_into_a_full_queue_stops_and_keeps_the_rest() {
    let receiver = rejecting().await;
    let hub = Hub::run(&[giving_up(&receiver, json!({}))]).await;
    let bodies = || (0..30).map(|number| numbered_noise(number, 60_000));
    post_all(&hub, bodies()).await;
    hub.wait_for_queues("billing", [0, 0, 30]).await;
    hub.apply(&[giving_up(&receiver, json!({"suspend": true, "storage": {"queue": "1Mi"}}))]).await;

    assert_mentions(&run(&hub, "replay billing --all").await.failure().text(), &["full"]);

    receiver.answer_status(200);
    hub.apply(&[giving_up(&receiver, json!({}))]).await;
    run(&hub, "replay billing --all").await.success();
    receiver.wait_for_bodies(bodies()).await;
    assert_eq!(receiver.successes(), 30);
}

#[tokio::test]
async fn a_replay_to_an_ordered_destination_keeps_the_dead_letters_order() {
    let receiver = rejecting().await;
    let hub = Hub::run(&[giving_up(&receiver, json!({"ordering": {"onGiveup": "Continue"}}))]).await;
    post_all(&hub, 0..100).await;
    hub.wait_for_queues("billing", [0, 0, 100]).await;
    receiver.answer_status(200);

    run(&hub, "replay billing --all").await.success();

    receiver.wait_for_bodies(0..100).await;
    assert_eq!(receiver.delivered(), (0..100).map(|number| number.to_string()).collect::<Vec<_>>());
}
