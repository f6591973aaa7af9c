//! A receiver that rejects messages, and when they are tried again.

use serde_json::{Value, json};
use waystation_e2e::{Hub, Receiver, Reply, assert_mentions};

use crate::support::status_without_problems;

/// The minute of the day in an RFC 3339 time, such as `2030-01-01T06:30:00Z`.
fn minute_of_day(time: &Value) -> u32 {
    let text = time.as_str().unwrap_or_else(|| panic!("{time} is not a time"));
    text[11..13].parse::<u32>().unwrap() * 60 + text[14..16].parse::<u32>().unwrap()
}

#[tokio::test]
async fn a_receiver_that_keeps_rejecting_is_reported_with_the_share_and_the_next_retry() {
    let receiver = Receiver::answering(|request| {
        let is_rejected = request.target == "/picky" || request.body == "0";
        Reply::status(if is_rejected { 422 } else { 200 })
    })
    .await;
    let hourly = json!({"errorRetry": "1h"});
    let hub =
        Hub::run(&[receiver.destination("picky", hourly.clone()), receiver.destination("tolerant", hourly)]).await;
    for number in 0..8 {
        hub.sender().post(number.to_string()).await.accepted();
    }
    hub.wait_for_queues("picky", [0, 8, 0]).await;
    hub.wait_for_queues("tolerant", [0, 1, 0]).await;

    let trouble = hub.wait_for_trouble("Rejecting", &["100%", "the next retry is due at"]).await;
    assert_eq!(trouble["destination"], "picky");
    assert_eq!(trouble["severity"], "warning");
    assert_mentions(&status_without_problems(&hub).await, &["Warning: ", "100%"]);
    hub.wait_for_trouble_gauge("picky", "Rejecting").await;
    hub.wait_for_trouble_gauge("tolerant", "Retrying").await;
    assert_eq!(hub.destination("tolerant").await["troubles"], json!(["Retrying"]), "one in eight is not `Rejecting`");
}

#[tokio::test]
async fn messages_and_show_say_when_the_next_retry_is_and_where_the_messages_are() {
    let receiver = Receiver::answering(|_| Reply::status(422)).await;
    let hub = Hub::run(&[receiver.destination("billing", json!({"errorRetry": "2h"}))]).await;
    let id = hub.sender().post("first").await.id();
    for body in ["second", "third"] {
        hub.sender().post(body).await.accepted();
    }
    hub.wait_for_queues("billing", [0, 3, 0]).await;
    let text = async |args: &[&str]| hub.cli(args).await.success().stdout;
    let json = async |args: &[&str]| hub.cli(&[args, &["-o", "json"]].concat()).await.success().json();

    assert_mentions(&text(&["messages", "billing"]).await, &["--queue retry has 3"]);
    assert_eq!(json(&["messages", "billing"]).await["otherQueues"], json!({"retry": 3}));

    assert_mentions(&text(&["messages", "billing", "--queue=retry"]).await, &["NEXT RETRY"]);
    assert_mentions(&text(&["show", "billing", &id]).await, &["Next retry"]);
    let page = json(&["messages", "billing", "--queue=retry"]).await;
    let shown = json(&["show", "billing", &id]).await;
    let status = hub.wait_for("billing", "has its next retry", |status| status["nextRetry"].is_string()).await;
    let rejected_at = minute_of_day(&shown["lastAttemptAt"]);
    for due in [&page["messages"][0]["nextRetryAt"], &shown["nextRetryAt"], &status["nextRetry"]] {
        let wait = (minute_of_day(due) + 24 * 60 - rejected_at) % (24 * 60);
        assert!((119..=121).contains(&wait), "{due} is {wait} minutes after the rejection");
    }

    hub.cli(&["cancel", "billing", &id]).await.success();
    assert!(json(&["show", "billing", &id]).await["nextRetryAt"].is_null(), "a dead letter has no next retry");
    assert_eq!(json(&["messages", "billing"]).await["otherQueues"], json!({"retry": 2, "dead": 1}));
}
