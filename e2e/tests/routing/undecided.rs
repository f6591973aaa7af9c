//! A filter that cannot decide neither sends a message nor loses it.

use serde_json::{Value, json};
use waystation_e2e::{Hub, Receiver, assert_mentions, released_waystation, settings, waystation};

const MISTYPED: &str = r#"{"amount": "500"}"#;
const FILTER_FAILED: (&str, &str) = ("reason", "filter_failed");

fn excluding(receiver: &Receiver, cel: &str) -> Value {
    receiver.destination("small", json!({"exclude": [{"cel": cel}]}))
}

async fn dead_letters(hub: &Hub, id: &str) -> String {
    hub.cli(&["messages", id, "--queue", "dead", "-o", "json"]).await.success().stdout
}

#[tokio::test]
async fn an_undecided_copy_is_a_dead_letter_with_its_cause_and_a_replay_filters_it_again() {
    let small = Receiver::start().await;
    let errors = Receiver::start().await;
    let of_errors =
        errors.destination("errors", json!({"include": [{"cel": "body.level == 'error'"}], "ordering": {}}));
    let hub = Hub::run(&[excluding(&small, "body.amount > 100"), of_errors.clone()]).await;
    let lines = "{\"level\": \"error\"}\n{\"level\": \"info\"}\n";
    let plain = r#"{"amount": null, "level": "error"}"#;

    hub.sender().post_with(&[("content-type", "application/x-ndjson")], lines).await.accepted();
    for body in [MISTYPED, r#"{"amount": "5"}"#, plain] {
        hub.sender().post(body).await.accepted();
    }

    hub.wait_for_queues("small", [0, 0, 3]).await;
    hub.wait_for_queues("errors", [0, 0, 1]).await;
    assert_eq!([small.delivered(), errors.delivered()], [[plain], [plain]]);
    assert_mentions(&dead_letters(&hub, "small").await, &["filter_failed", "spec.exclude[0].cel", "(string, int)"]);
    assert_mentions(&dead_letters(&hub, "errors").await, &["filter_failed", "spec.include[0].cel", "one JSON value"]);

    hub.apply(&[excluding(&small, "int(body.amount) > 100"), of_errors]).await;
    hub.cli(&["replay", "small", "--all"]).await.success();

    hub.wait_for_metric("dropped_messages_total", &[("destination", "small"), ("reason", "unmatched")], 1).await;
    hub.wait_for_metric("dead_letters_total", &[("destination", "small"), FILTER_FAILED], 4).await;
    hub.wait_for_queues("small", [0, 0, 1]).await;
    assert_eq!(small.delivered(), [plain, r#"{"amount": "5"}"#]);
}

#[tokio::test]
async fn without_dead_letters_an_undecided_copy_is_dropped_and_counted_also_after_a_hold() {
    let receiver = Receiver::start().await;
    let manifests = |dispatch: bool| {
        let spec = json!({"deadLetterRetention": 0, "dispatchFromEndpoint": dispatch});
        [settings(spec), excluding(&receiver, "body.amount > 100")]
    };
    let hub = Hub::run(&manifests(false)).await;

    assert_eq!(hub.sender().post(MISTYPED).await.accepted()["held"], true);
    hub.apply(&manifests(true)).await;
    hub.sender().post(MISTYPED).await.accepted();

    hub.wait_for_metric("dropped_messages_total", &[("destination", "small"), FILTER_FAILED], 2).await;
    hub.wait_for_queues("small", [0, 0, 0]).await;
    assert_eq!(receiver.count(), 0);
}

#[tokio::test]
async fn a_dispatcher_of_the_previous_release_keeps_an_undecided_copy_too() {
    let receiver = Receiver::start().await;
    let mut hub = Hub::separate(&[excluding(&receiver, "body.amount > 100")]).await;
    hub.dispatchers[0].stop().await;
    hub.dispatchers[0].restart_with(&released_waystation());
    hub.dispatchers[0].ready().await;

    // So many are posted that some share a pack with wanted messages.
    let body = |number: usize| json!({"amount": if number % 100 == 99 { json!("5") } else { json!(5) }}).to_string();
    hub.sender().post_many(1000, body).await;

    hub.wait_for_queues("small", [0, 0, 10]).await;
    assert_eq!(receiver.delivered(), vec![body(0); 990]);

    hub.dispatchers[0].stop().await;
    hub.dispatchers[0].restart_with(&waystation());
    assert_mentions(&dead_letters(&hub, "small").await, &["filter_failed", "spec.exclude[0].cel"]);
    hub.apply(&[excluding(&receiver, "int(body.amount) > 100")]).await;
    hub.cli(&["replay", "small", "--all"]).await.success();
    hub.wait_for_queues("small", [0, 0, 0]).await;
    assert_eq!(receiver.count(), 1000);
}
