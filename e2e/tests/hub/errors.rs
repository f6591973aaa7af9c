//! Rejected messages: retries, giving up, and dead letters.

use serde_json::json;
use waystation_e2e::{Hub, Receiver, Reply, eventually, settings, throughout};

use crate::support::{assert_apart, assert_mentions, ms, post_numbers, requests_to};

#[tokio::test]
async fn a_rejected_message_waits_in_the_retry_queue_while_the_others_go_on() {
    let receiver = Receiver::answering(|request| Reply::status(if request.body == "bad" { 422 } else { 200 })).await;
    let hub = Hub::run(&[receiver.destination("a", json!({"dispatcher": {"handlers": 1}}))]).await;

    hub.sender().post("bad").await.accepted();
    post_numbers(&hub, 0..20).await;
    receiver.wait_for_bodies(0..20).await;
    hub.wait_for_queues("a", [0, 1, 0]).await;
    let status = hub.wait_for("a", "shows the failure", |status| status["lastFailure"]["status"] == 422).await;
    assert_eq!(status["state"], "Online");
    assert_eq!(status["lastFailure"]["result"], "error");
    assert_eq!(receiver.count(), 21);
}

#[tokio::test]
async fn a_rejection_is_logged_by_default_within_the_logs_rate_limit() {
    let receiver = Receiver::answering(|_| Reply::status(422).body("no such account")).await;
    let hub = Hub::run(&[receiver.destination("a", json!({}))]).await;

    let id = hub.sender().post("first").await.id();
    hub.wait_for_queues("a", [0, 1, 0]).await;
    post_numbers(&hub, 0..200).await;
    hub.wait_for_queues("a", [0, 201, 0]).await;

    let log = hub.logs();
    let lines: Vec<&str> = log.lines().filter(|line| line.contains("rejected a message")).collect();
    assert!((1..100).contains(&lines.len()), "{log}");
    assert_mentions(lines[0], &[&id, "422"]);
}

#[tokio::test]
async fn retries_follow_error_backoff_and_then_error_retry() {
    let receiver = Receiver::answering(|request| Reply::status(if request.attempt() < 5 { 500 } else { 200 })).await;
    let hub = Hub::run(&[
        settings(json!({"errorBackoff": ["300ms", "1s"], "errorRetry": "600ms"})),
        receiver.destination("inherits", json!({})),
        receiver.destination("overrides", json!({"errorBackoff": ["100ms"], "errorRetry": "1h"})),
    ])
    .await;

    let id = hub.sender().post_with(&[("x-tag", "kept")], "x").await.id();
    receiver.wait_for_bodies(["x"]).await;
    let requests = requests_to(&receiver, "inherits");
    assert_eq!(requests.len(), 5);
    for (pair, delay) in requests.windows(2).zip([300, 1000, 600, 600]) {
        assert_apart(&pair[0], &pair[1], ms(delay));
        assert_eq!(pair[1].id(), id);
        assert_eq!(pair[1].attempt(), pair[0].attempt() + 1);
        assert_eq!(pair[1].header("x-tag"), Some("kept"));
    }
    hub.wait_for_queues("inherits", [0, 0, 0]).await;
    eventually("the one early retry is made", async || requests_to(&receiver, "overrides").len() == 2).await;
    hub.wait_for_queues("overrides", [0, 1, 0]).await;
}

#[tokio::test]
async fn a_waiting_message_is_retried_by_the_values_now_in_force() {
    let receiver = Receiver::answering(|request| Reply::status(if request.attempt() == 1 { 500 } else { 200 })).await;
    let retrying = |every| [settings(json!({"errorRetry": every})), receiver.destination("a", json!({}))];
    let hub = Hub::run(&retrying("6h")).await;
    post_numbers(&hub, 0..5).await;
    hub.wait_for_queues("a", [0, 5, 0]).await;

    hub.apply(&retrying("5h")).await;
    assert_eq!(receiver.count(), 5, "an edit alone makes nothing due");
    hub.apply(&retrying("100ms")).await;
    receiver.wait_for_bodies(0..5).await;
}

#[tokio::test]
async fn a_message_still_rejected_after_error_giveup_becomes_a_dead_letter_that_can_be_replayed() {
    let receiver = Receiver::answering(|_| Reply::status(422).body("no such account\u{1b}[2J")).await;
    let hub = Hub::run(&[receiver.destination("a", json!({"errorRetry": "300ms", "errorGiveup": "1500ms"}))]).await;

    let id = hub.sender().post("x").await.id();
    hub.wait_for_queues("a", [0, 0, 1]).await;
    let requests = receiver.requests();
    assert_apart(&requests[0], requests.last().unwrap(), ms(1500));
    assert!(requests.len() <= 7, "{} attempts", requests.len());
    hub.wait_for_metric("dead_letters_total", &[("destination", "a"), ("reason", "gave_up")], 1).await;

    let shown = hub.cli(&["show", "a", &id, "-o", "json"]).await.success().json();
    assert_mentions(&shown.to_string(), &["422", "no such account", &format!("\"attempts\":{}", requests.len())]);
    assert!(!hub.cli(&["show", "a", &id]).await.success().stdout.contains('\u{1b}'));

    // A replayed message starts afresh, so one more rejection does not make it a dead letter again.
    let mut statuses = [422].into_iter();
    receiver.answer(move |_| Reply::status(statuses.next().unwrap_or(200)));
    hub.cli(&["replay", "a", &id]).await.success();
    receiver.wait_for_bodies(["x"]).await;
    assert_eq!(receiver.requests().last().unwrap().id(), id);
    hub.wait_for_queues("a", [0, 0, 0]).await;
}

#[tokio::test]
async fn time_alone_and_offline_results_never_give_a_message_up() {
    let receiver = Receiver::answering(|request| Reply::status(if request.attempt() == 1 { 500 } else { 503 })).await;
    let timing = json!({"errorRetry": "1s", "errorGiveup": "100ms", "offlineRetry": "100ms"});
    let hub = Hub::run(&[receiver.destination("a", timing)]).await;

    hub.sender().post("x").await.accepted();
    receiver.wait_for(15).await;
    hub.wait_for_queues("a", [0, 1, 0]).await;
    receiver.answer_status(200);
    receiver.wait_for_bodies(["x"]).await;
    hub.wait_for_queues("a", [0, 0, 0]).await;
}

#[tokio::test]
async fn a_redirect_is_an_error_and_is_not_followed() {
    let target = Receiver::start().await;
    let location = target.url();
    let redirect = move |status: &str| Reply::status(status.parse().unwrap()).header("location", &location);
    let receiver = Receiver::answering(move |request| redirect(&request.target["/moved-".len()..])).await;
    let statuses = [301, 302, 307, 308];
    let hub = Hub::run(&statuses.map(|status| receiver.destination(&format!("moved-{status}"), json!({})))).await;

    hub.sender().post("x").await.accepted();
    for status in statuses {
        let id = format!("moved-{status}");
        hub.wait_for_queues(&id, [0, 1, 0]).await;
        let failed = hub.wait_for(&id, "shows the failure", |seen| seen["lastFailure"]["status"] == status).await;
        assert_mentions(&failed["lastFailure"]["message"].to_string().to_lowercase(), &["redirect"]);
    }
    assert_eq!(target.connections(), 0);
}

#[tokio::test]
async fn dead_letters_expire_after_the_retention_and_nothing_else_does() {
    let rejecting = Receiver::answering(|_| Reply::status(400)).await;
    let keeping = |retention| {
        [
            settings(json!({"deadLetterRetention": retention})),
            rejecting.destination("dead", json!({"errorGiveup": 0})),
            rejecting.destination("retrying", json!({})),
            rejecting.destination("queued", json!({"suspend": true})),
        ]
    };
    let hub = Hub::run(&keeping("14d")).await;
    hub.sender().post("x").await.accepted();
    hub.wait_for_queues("dead", [0, 0, 1]).await;
    throughout(ms(1000), "it is kept", async || hub.destination("dead").await["deadLetters"] == 1).await;

    hub.apply(&keeping("1s")).await;
    hub.wait_for_queues("dead", [0, 0, 0]).await;
    hub.wait_for_queues("retrying", [0, 1, 0]).await;
    hub.wait_for_queues("queued", [1, 0, 0]).await;
}

#[tokio::test]
async fn a_retention_of_zero_discards_at_give_up_and_counts_it() {
    let receiver = Receiver::answering(|_| Reply::status(400)).await;
    let discarding = settings(json!({"deadLetterRetention": 0, "errorGiveup": 0}));
    let hub = Hub::run(&[discarding, receiver.destination("a", json!({}))]).await;

    post_numbers(&hub, 0..3).await;
    hub.wait_for_metric("dropped_messages_total", &[("destination", "a"), ("reason", "gave_up")], 3).await;
    hub.wait_for_queues("a", [0, 0, 0]).await;
    assert_eq!(receiver.count(), 3);
}
