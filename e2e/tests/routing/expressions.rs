//! Filters do what they say on the messages that real senders post.

use serde_json::json;
use waystation_e2e::{Hub, Receiver};

/// A hub with one destination, which includes what one expression is true of.
struct Filtered {
    hub: Hub,
    receiver: Receiver,
}

impl Filtered {
    async fn start(cel: &str) -> Self {
        let receiver = Receiver::start().await;
        let hub = Hub::run(&[receiver.destination("filtered", json!({"include": [{"cel": cel}]}))]).await;
        Self { hub, receiver }
    }

    /// Posts a message, and returns whether it is delivered.
    async fn delivers(&self, headers: &[(&str, &str)], body: &str) -> bool {
        let answer = self.hub.sender().post_with(headers, body.to_owned()).await;
        answer.accepted()["destinations"] == 1 && !self.receiver.destinations_of(&answer).await.is_empty()
    }
}

#[tokio::test]
async fn an_extension_function_can_exclude_a_message() {
    let receiver = Receiver::start().await;
    let exclude = json!([{"cel": "body.repo.lowerAscii() == 'payroll'"}]);
    let hub = Hub::run(&[receiver.destination("public", json!({"exclude": exclude}))]).await;

    assert_eq!(hub.sender().post(r#"{"repo":"Payroll"}"#).await.accepted()["destinations"], 0);
    hub.sender().post(r#"{"repo":"Website"}"#).await.accepted();
    receiver.wait_for_bodies([r#"{"repo":"Website"}"#]).await;
}

#[tokio::test]
async fn a_header_is_found_in_any_letter_case() {
    let filtered = Filtered::start("headers['X-Event'] == 'push' && !('X-Test' in headers)").await;
    assert!(filtered.delivers(&[("x-event", "push")], "x").await);
    assert!(!filtered.delivers(&[("x-event", "Push")], "x").await);
    assert!(!filtered.delivers(&[("x-event", "push"), ("x-test", "1")], "x").await);
}

#[tokio::test]
async fn arithmetic_works_on_whole_and_fractional_amounts() {
    let filtered = Filtered::start("body.amount * 100 > 1000").await;
    assert!(filtered.delivers(&[], r#"{"amount": 12}"#).await);
    assert!(filtered.delivers(&[], r#"{"amount": 12.5}"#).await);
    assert!(!filtered.delivers(&[], r#"{"amount": 9.5}"#).await);
}

#[tokio::test]
async fn an_odd_value_in_one_member_does_not_hide_the_others() {
    let filtered = Filtered::start("body.kind == 'order'").await;
    let deep = format!("{}{}", "[".repeat(1000), "]".repeat(1000));
    let long = format!("[{}0]", "0,".repeat(300_000));
    for odd in [r#""hi \ud83d""#, "1e999", &deep, &long] {
        assert!(filtered.delivers(&[], &format!(r#"{{"kind":"order","note":{odd}}}"#)).await, "{odd:.20}");
    }
    assert!(!filtered.delivers(&[], r#"{"kind":"refund","note":"hi \ud83d"}"#).await);
}

#[tokio::test]
async fn json_in_a_form_is_the_body() {
    let filtered = Filtered::start("body.ref == 'main'").await;
    assert!(filtered.delivers(&[], "payload=%7B%22ref%22%3A%22main%22%7D").await);
    assert!(filtered.delivers(&[], "token=1&data=%7B%22ref%22%3A%22main%22%7D").await);
    assert!(!filtered.delivers(&[], "other=%7B%22ref%22%3A%22main%22%7D").await);
}

#[tokio::test]
async fn a_filter_sees_a_forms_fields_the_method_and_a_cloud_events_attributes() {
    let filtered = Filtered::start("method == 'POST' && (form.command == '/deploy' || ce.type == 'order')").await;
    assert!(filtered.delivers(&[], "user=a&command=%2Fdeploy").await);
    assert!(filtered.delivers(&[("ce-specversion", "1.0"), ("ce-type", "order")], "data").await);
    assert!(filtered.delivers(&[], r#"{"specversion": "1.0", "type": "order", "data": {}}"#).await);
    assert!(!filtered.delivers(&[], r#"{"type": "order"}"#).await);
}
