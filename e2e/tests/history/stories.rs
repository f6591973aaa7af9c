//! What history says of one message.

use serde_json::json;
use waystation_e2e::{Hub, Receiver, Reply, assert_mentions, eventually, secret, settings};

use crate::support::{copy_in, each, found, post_orders, run, story, with_bodies};

#[tokio::test]
async fn a_story_follows_a_message_through_an_outage_an_error_a_cancel_and_a_replay() {
    let receiver = Receiver::answering(|_| Reply::status(503)).await;
    let hub = Hub::run(&[receiver.destination("billing", json!({"offlineRetry": "20ms"}))]).await;
    let id = &post_orders(&hub, [1]).await[0];
    receiver.wait_for(5).await;
    copy_in(&hub, id, "billing", "queued").await;
    receiver.answer(|_| Reply::status(500).body("no such account"));
    hub.wait_for_queues("billing", [0, 1, 0]).await;
    copy_in(&hub, id, "billing", "retrying").await;
    run(&hub, &format!("cancel billing {id}")).await.success();
    assert_eq!(copy_in(&hub, id, "billing", "dead").await["reason"], "cancelled");
    receiver.answer(|_| Reply::ok().body("ok"));
    run(&hub, "replay billing --all").await.success();

    let copy = copy_in(&hub, id, "billing", "delivered").await;

    assert_eq!(each(&copy["attempts"], "result"), ["offline", "error", "success"]);
    assert_eq!(each(&copy["attempts"], "excerpt")[1..], ["no such account", "ok"]);
    assert_eq!(copy["attempts"][0]["count"], receiver.count() - 2);
    assert_eq!(each(&copy["events"], "event"), ["dead", "replayed"]);
    hub.wait_for_queues("billing", [0, 0, 0]).await;
    let shown = run(&hub, &format!("show billing {id}")).await;
    assert_eq!(shown.code, Some(3));
    assert_mentions(&shown.stderr, &["delivered", &format!("waystation history {id}")]);
    let told = run(&hub, &format!("history {id}")).await.success();
    assert_mentions(&told.stdout, &["billing: delivered", "/orders", "times until", "no such account", "replayed"]);
}

#[tokio::test]
async fn a_story_says_why_a_message_did_not_go_somewhere() {
    let receiver = Receiver::answering(|_| Reply::status(500)).await;
    let hub = Hub::run(&[
        receiver.destination("strict", json!({"include": [{"cel": "int(body.n) > 1"}], "suspend": true})),
        receiver.destination("lossy", json!({"include": [{"cel": "body.m > 1"}], "durable": false})),
        receiver.destination("once", json!({"include": [{"cel": "path == '/once'"}], "durable": false})),
    ])
    .await;
    let sender = hub.sender();

    let failed = story(&hub, &sender.post(r#"{"m": "x"}"#).await.id()).await;
    assert_eq!(each(&failed["skipped"], "reason"), ["filter_failed"]);
    assert_mentions(&failed["skipped"].to_string(), &["lossy", "include[0].cel"]);
    let lacking = story(&hub, &sender.post("{}").await.id()).await;
    assert_eq!((&lacking["result"], &lacking["skipped"]), (&json!("unmatched"), &json!(null)));
    assert_eq!(story(&hub, &sender.post("").await.id()).await["result"], "empty");
    let once = sender.post_to("/once", &[], r#"{"n": 0}"#).await.id();
    assert_eq!(copy_in(&hub, &once, "once", "dropped").await["reason"], "not_durable");

    let keyed = sender.post_with(&[("idempotency-key", "k")], r#"{"n": 2}"#).await.id();
    sender.post_with(&[("idempotency-key", "k")], r#"{"n": 2}"#).await.accepted();
    assert_eq!(story(&hub, &keyed).await["repeatedAt"].as_array().map(Vec::len), Some(1));
    let page = run(&hub, "history --key k -o json").await.success().json();
    assert_eq!(each(&page["messages"], "result"), ["duplicate", "accepted"]);

    run(&hub, "purge strict --queue all --yes").await.success();
    assert_eq!(copy_in(&hub, &keyed, "strict", "dropped").await["reason"], "purged");
    copy_in(&hub, &sender.post(r#"{"n": 3}"#).await.id(), "strict", "queued").await;
}

#[tokio::test]
async fn a_held_message_is_shown_as_held_and_then_as_released() {
    let receiver = Receiver::start().await;
    let billing = receiver.destination("billing", json!({}));
    let hub = Hub::run(&[with_bodies(json!({"dispatchFromEndpoint": false})), billing.clone()]).await;
    let id = &post_orders(&hub, [7]).await[0];
    assert_eq!(story(&hub, id).await["result"], "held");
    assert_eq!(crate::support::resend(&hub, "billing --missing").await, 0);

    hub.write(&[with_bodies(json!({})), billing]).await;

    copy_in(&hub, id, "billing", "delivered").await;
    let released = eventually("history has the release", async || {
        Some(story(&hub, id).await).filter(|story| story["releasedAt"].is_string())
    })
    .await;
    assert_eq!(released["result"], "accepted");
    assert_eq!(found(&hub, "--field order=7 --destination BILLING").await, [id.as_str()]);
}

#[tokio::test]
async fn history_has_no_credentials_and_prints_no_control_codes() {
    let receiver = Receiver::answering(|request| {
        Reply::ok().body(format!("\x1b[2J\u{9b} hello {}", request.header("authorization").unwrap_or_default()))
    })
    .await;
    let senders = json!([{"name": "shop", "scheme": "Bearer", "secretRefs": [{"name": "in", "key": "value"}]}]);
    let hub = Hub::run(&[
        with_bodies(
            json!({"ingest": {"senders": senders}, "history": {"fields": {"who": {"header": "authorization"}}}}),
        ),
        secret("in", "senders-token"),
        secret("out", "receivers-token"),
        receiver.destination("billing", json!({"auth": {"bearer": {"secretRef": {"name": "out", "key": "value"}}}})),
    ])
    .await;
    let body = json!({"order": "\x1b[31m\u{202e}"}).to_string();
    let id = hub
        .sender()
        .post_to("/?page=in-the-query", &[("authorization", "Bearer senders-token")], body.clone())
        .await
        .id();
    let copy = copy_in(&hub, &id, "billing", "delivered").await;

    assert_mentions(copy["attempts"][0]["excerpt"].as_str().unwrap(), &["hello", "[redacted]"]);
    for line in ["history --sender shop".into(), format!("history {id}"), format!("history {id} -o json")] {
        let printed = run(&hub, &line).await.success().text();
        assert!(printed.contains("shop") && !printed.contains("in-the-query"), "{printed}");
        assert!(!printed.contains(['\x1b', '\u{9b}', '\u{202e}']), "{printed:?}");
    }
    assert_eq!(run(&hub, &format!("history {id} --body -")).await.success().stdout, body);
    let mut stored = String::new();
    let mut folders = vec![hub.folder().join("data")];
    while let Some(folder) = folders.pop() {
        for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                folders.push(path);
            } else if path.to_string_lossy().contains("WS_history") {
                stored += &String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default());
            }
        }
    }
    assert!(stored.contains("hello") && !stored.contains("senders-token") && !stored.contains("receivers-token"));
}

#[tokio::test]
async fn a_retention_of_zero_erases_history_and_turns_it_off() {
    let receiver = Receiver::start().await;
    let billing = receiver.destination("billing", json!({}));
    let hub = Hub::separate(&[with_bodies(json!({})), billing.clone()]).await;
    let id = &post_orders(&hub, [1]).await[0];
    assert_mentions(&run(&hub, "status").await.success().stdout, &["History: reaches back", "of 64Mi", "with bodies"]);
    hub.wait_for_metric("history_capacity_bytes", &[], 64 << 20).await;

    hub.write(&[settings(json!({"history": {"retention": 0}})), billing]).await;

    let jetstream = hub.jetstream().await;
    eventually("history is erased", async || jetstream.try_api("STREAM.INFO.WS_history", json!(null)).await.is_err())
        .await;
    post_orders(&hub, [2]).await;
    assert_mentions(&run(&hub, &format!("history {id}")).await.failure().stderr, &["history.retention"]);
    assert_mentions(&run(&hub, "status").await.success().stdout, &["History: off"]);
}
