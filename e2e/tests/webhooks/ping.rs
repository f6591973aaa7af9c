//! `waystation ping`.

use serde_json::{Value, json};
use waystation_e2e::{Hub, Receiver, Reply, assert_mentions, destination, secret};

#[tokio::test]
async fn a_ping_is_a_real_request_that_leaves_no_trace() {
    let receiver = Receiver::answering(|_| Reply::status(410).body("gone, s3cret-token")).await;
    let spec = json!({
        "include": [{"cel": "path == '/never'"}],
        "auth": {"bearer": {"secretRef": {"name": "token", "key": "value"}}},
        "request": {"method": "PUT", "path": "/${body.id}", "json": {"from": "${path} ${headers['x-shop']}"}},
        "disableStatuses": [410],
    });
    let hub = Hub::separate(&[receiver.destination("billing", spec), secret("token", "s3cret-token")]).await;
    let body = hub.folder().join("body.txt");
    std::fs::write(&body, r#"{"id": "A17"}"#).unwrap();
    let ping = ["ping", "billing", "--body", body.to_str().unwrap(), "--path", "/invoices", "-H", "X-Shop: 7"];
    hub.wait_for_owner("billing").await;

    let refused = hub.cli(&ping).await;

    assert_eq!(refused.code, Some(1));
    assert_mentions(&refused.stdout, &["offline in ", " ms: 410 gone, [redacted]"]);
    let [request] = &receiver.requests()[..] else { panic!("a ping is one request") };
    assert_eq!((&*request.method, &*request.text()), ("PUT", r#"{"from":"/invoices 7"}"#));
    assert!(request.target.ends_with("/A17"));
    assert_eq!(
        [request.header("waystation-ping"), request.header("authorization")],
        [Some("true"), Some("Bearer s3cret-token")]
    );

    receiver.answer_status(200);
    assert_eq!(hub.cli(&[&ping[..], &["-o", "json"]].concat()).await.success().json()["status"], 200);
    assert_mentions(&hub.cli(&["ping", "billing"]).await.failure().stdout, &["error in ", "spec.request.path"]);
    let status = hub.destination("billing").await;
    assert_eq!(
        [&status["state"], &status["queued"], &status["lastFailure"]],
        [&json!("Online"), &json!(0), &Value::Null]
    );
    assert_eq!(hub.metrics().await.count("delivery_attempts_total", &[("destination", "billing")]), 0);
}

#[tokio::test]
async fn a_ping_works_for_batches_and_for_events_and_obeys_the_egress_rules() {
    let receiver = Receiver::start().await;
    let hub = Hub::run(&[
        receiver.destination("batched", json!({"batch": {"format": "JSONArray", "maxWait": "1m"}, "suspend": true})),
        receiver.destination("chat", json!({"hubEvents": true, "request": {"text": "${body.data.message}"}})),
        destination("nowhere", json!({"url": "http://127.0.0.2:9/"})),
        waystation_e2e::settings(json!({"egress": {"deny": ["127.0.0.2"]}})),
    ])
    .await;
    for id in ["batched", "chat", "nowhere"] {
        hub.wait_for_owner(id).await;
    }

    hub.cli(&["ping", "batched"]).await.success();
    hub.cli(&["ping", "chat"]).await.success();

    assert_eq!(receiver.delivered(), [r#"[{"ping":true}]"#, "chat is being tested"]);
    assert!(receiver.requests().iter().all(|request| request.header("waystation-ping") == Some("true")));
    assert_mentions(&hub.cli(&["ping", "nowhere"]).await.failure().stdout, &["offline", "egress"]);
    assert_eq!(hub.cli(&["ping", "unknown"]).await.code, Some(3));
}

#[tokio::test]
async fn no_sender_can_mark_a_message_as_a_ping() {
    let receiver = Receiver::start().await;
    let hub = Hub::run(&[receiver.destination("billing", json!({}))]).await;
    hub.sender().post_with(&[("Waystation-Ping", "true")], "real").await.accepted();
    assert_eq!(receiver.wait_for(1).await[0].header("waystation-ping"), None);
}
