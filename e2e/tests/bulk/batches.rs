//! What a batch looks like on the wire, and what becomes of the messages that cannot be in one.

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use waystation_e2e::{Hub, Received, Receiver, Reply, assert_mentions, eventually, merge, secret};

use crate::support::{dead_letters, lines_of, post_lines, splitting, text_of};

const SIGNING_SECRET: &str = "whsec_YSBzZWNyZXQgZm9yIHRoZSB0ZXN0cyBvZiBiYXRjaGVz";

/// Starts a hub whose destination `store` is suspended, so that a test decides what is in its first batch.
async fn suspended(receiver: &Receiver, spec: &Value) -> Hub {
    Hub::run(&manifests(receiver, merge(spec.clone(), json!({"suspend": true})))).await
}

fn manifests(receiver: &Receiver, spec: Value) -> [Value; 3] {
    let spec = merge(json!({"errorGiveup": 0, "batch": {"format": "NDJSON", "maxWait": "1s"}}), spec);
    [splitting(json!({})), receiver.destination("store", spec), secret("key", SIGNING_SECRET)]
}

#[tokio::test]
async fn a_batch_keeps_each_items_digits_has_no_senders_header_and_is_signed_as_it_is_sent() {
    let receiver = Receiver::start().await;
    let spec = json!({
        "batch": {"format": "JSONArray", "prefix": "{\"all\":", "suffix": "}"},
        "compression": "gzip",
        "request": {"method": "PUT", "path": "/in", "headers": {"Content-Type": "application/vnd.a+json", "X-Commit-Sha1": "c"}},
        "signing": {"secretRefs": [{"name": "key", "key": "value"}]},
    });
    let hub = suspended(&receiver, &spec).await;
    let latin1 = [("content-type", "application/json; charset=iso-8859-1"), ("x-private", "1")];
    hub.sender().post_to("/whole", &latin1, &b"{\"z\": 1.10,\r\n \"a\": \"caf\xe9\\n\"}\n"[..]).await.accepted();
    hub.sender().post_to("/whole", &[], "not JSON").await.accepted();
    hub.sender().post_to("/whole", &[], "12345678901234567890123").await.accepted();

    hub.apply(&manifests(&receiver, spec)).await;

    hub.wait_for_queues("store", [0, 0, 1]).await;
    assert_mentions(&dead_letters(&hub, "store").await, &["each item must be JSON"]);
    let [request] = &receiver.requests()[..] else { panic!("{} requests", receiver.count()) };
    assert_eq!(text_of(request), r#"{"all":[{"z": 1.10, "a": "café\n"},12345678901234567890123]}"#);
    assert_eq!((request.method.as_str(), request.target.as_str()), ("PUT", "/store/in"));
    assert_eq!(request.header_values("content-type"), ["application/vnd.a+json"]);
    assert_eq!(request.header("x-commit-sha1"), Some("c"), "only a sender's digest is removed");
    assert_eq!([request.header("x-private"), request.header("waystation-batch-size")], [None, Some("2")]);
    let signed =
        [request.header("webhook-id").unwrap(), ".", request.header("webhook-timestamp").unwrap(), "."].concat();
    let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, b"a secret for the tests of batches");
    let signature = ring::hmac::sign(&key, &[signed.as_bytes(), &request.body].concat());
    let signature = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, signature);
    assert_eq!(request.header("webhook-signature").unwrap(), format!("v1,{signature}"));
}

#[tokio::test]
async fn only_the_message_at_fault_has_an_error_in_its_story_and_its_key_keeps_its_order() {
    let is_bad = |line: &Value| line["n"] == 40;
    let receiver =
        Receiver::answering(move |request| Reply::status(if lines_of(request).iter().any(is_bad) { 422 } else { 200 }))
            .await;
    let spec = json!({"ordering": {"onGiveup": "Continue"}, "request": {"json": {"n": "${body.n}"}}});
    let hub = suspended(&receiver, &spec).await;
    // The template fails on the one that has no `n`.
    let first = post_lines(&hub, (0..100).map(|n| if n == 70 { json!({}) } else { json!({"n": n}) })).await;

    hub.apply(&manifests(&receiver, spec)).await;

    hub.wait_for_queues("store", [0, 0, 2]).await;
    let taken = Vec::from_iter(receiver.requests_where(Received::succeeded).iter().flat_map(lines_of));
    assert_eq!(taken, Vec::from_iter((0..100).filter(|n| ![40, 70].contains(n)).map(|n| json!({"n": n}))));
    assert!(receiver.count() <= 17, "{}", receiver.count());
    assert_eq!(hub.metrics().await.count("delivery_attempts_total", &[("result", "error")]), 2);
    let story = eventually("history has the delivery", async || {
        let story = hub.cli(&["history", first["id"].as_str().unwrap(), "-o", "json"]).await.json();
        Some(story.to_string()).filter(|_| story["destinations"][0]["state"] == "delivered")
    });
    assert!(!story.await.contains(":422"));
}

#[tokio::test]
async fn a_body_keeps_to_max_bytes_however_large_a_template_makes_its_items() {
    let receiver = Receiver::start().await;
    let spec = json!({"batch": {"maxBytes": "1Ki"}, "request": {"json": ["${body}", "x".repeat(300)]}});
    let hub = Hub::run(&manifests(&receiver, spec)).await;

    post_lines(&hub, 0..30).await;

    hub.wait_for_metric("delivery_attempts_total", &[("result", "success")], 30).await;
    assert!(receiver.requests().iter().all(|request| request.body.len() <= 1024));
    assert_eq!(receiver.requests().iter().flat_map(lines_of).count(), 30);
}

#[tokio::test]
async fn a_bulk_answer_that_cannot_be_read_delivers_none_and_blames_none() {
    let receiver = Receiver::answering(|_| Reply::ok().body("<html>Sign in</html>")).await;
    let hub =
        Hub::run(&manifests(&receiver, json!({"batch": {"format": "Bulk", "maxWait": 0}, "offlineRetry": "1s"}))).await;

    post_lines(&hub, ["{}"; 3]).await;

    let status = hub.wait_for_state("store", "Offline").await;
    assert_mentions(&status["lastFailure"].to_string(), &["not one of the _bulk API", "Sign in"]);
    hub.wait_for_queues("store", [3, 0, 0]).await;
}

#[tokio::test]
async fn a_batch_that_leads_back_to_the_hub_is_found_to_be_in_a_loop() {
    let receiver = Receiver::start().await;
    let hub = Hub::run(&manifests(&receiver, json!({}))).await;
    let back = json!({"url": format!("http://{}/lines", hub.sender().address()), "batch": {"maxWait": 0}});
    hub.apply(&manifests(&receiver, back)).await;

    post_lines(&hub, [1]).await;

    hub.wait_for_metric("ingest_messages_total", &[("result", "loop")], 1).await;
}

#[tokio::test]
async fn a_body_that_its_sender_has_compressed_is_not_compressed_again() {
    let receiver = Receiver::start().await;
    let hub = Hub::run(&[receiver.destination("store", json!({"compression": "gzip"}))]).await;
    let text = "a".repeat(100_000);

    hub.sender().post_with(&[("content-md5", "stale"), ("repr-digest", "stale")], text.clone()).await.accepted();
    let first = receiver.wait_for(1).await.remove(0);
    hub.sender().post_with(&[("content-encoding", "gzip")], first.body.clone()).await.accepted();

    assert!(first.body.len() < 2000 && !first.headers.values().any(|value| value == "stale"));
    assert_eq!(text_of(&first), text);
    assert_eq!(receiver.wait_for(2).await[1].body, first.body);
}

#[tokio::test]
async fn a_message_that_has_passed_other_hubs_shares_no_batch_with_one_that_has_not() {
    let receiver = Receiver::start().await;
    let hub = suspended(&receiver, &json!({})).await;
    for (via, body) in [("1.1 proxy", "1"), ("1.1 waystation-b", "2"), ("1.1 another", "3")] {
        hub.sender().post_to("/whole", &[("via", via)], body).await.accepted();
    }

    hub.apply(&manifests(&receiver, json!({}))).await;

    receiver.wait_for_bodies(["1\n3\n", "2\n"]).await;
    assert!(
        receiver.requests_where(|request| request.text() == "2\n")[0].header("via").unwrap().contains("waystation-b")
    );
}

#[tokio::test]
async fn under_bulk_a_key_that_is_used_again_is_another_document() {
    let receiver = Receiver::answering(|_| Reply::ok().body(r#"{"items": [{"create": {"status": 201}}]}"#)).await;
    let [_, store, _] = manifests(&receiver, json!({"batch": {"format": "Bulk", "maxWait": 0}}));
    let hub = Hub::run(&[splitting(json!({"ingest": {"idempotencyWindow": 0}})), store]).await;

    for count in 1..=2 {
        hub.sender().post_to("/whole", &[("idempotency-key", "k")], "{}").await.accepted();
        receiver.wait_for(count).await;
    }

    assert_ne!(lines_of(&receiver.requests()[0])[0], lines_of(&receiver.requests()[1])[0]);
}

#[tokio::test]
async fn an_answer_that_breaks_off_before_success_when_can_read_it_blames_no_message() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let spec = json!({"url": format!("http://{}", listener.local_addr().unwrap()), "successWhen": "response.body.ok", "offlineRetry": "1s"});
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            _ = socket.read(&mut [0; 4096]).await;
            _ = socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 11\r\n\r\n{\"ok\":").await;
            _ = socket.shutdown().await;
            _ = socket.read_to_end(&mut Vec::new()).await;
        }
    });
    let hub = Hub::run(&manifests(&Receiver::stopped(), spec)).await;

    post_lines(&hub, 0..5).await;

    assert_mentions(&hub.wait_for_state("store", "Offline").await["lastFailure"].to_string(), &["has not come whole"]);
    hub.wait_for_queues("store", [5, 0, 0]).await;
}

#[tokio::test]
async fn a_success_when_that_fails_is_an_error() {
    let receiver = Receiver::answering(|_| Reply::ok().body(r#"{"taken": "all"}"#)).await;
    let hub = Hub::run(&manifests(&receiver, json!({"successWhen": "response.body.taken > 0"}))).await;

    post_lines(&hub, [1]).await;

    hub.wait_for_queues("store", [0, 0, 1]).await;
    assert_mentions(&dead_letters(&hub, "store").await, &["successWhen failed"]);
}

#[tokio::test]
async fn under_bulk_an_item_that_gets_429_waits_and_is_not_charged() {
    let answer = |status: u16| {
        move |_: &Received| Reply::ok().body(json!({"items": [{"create": {"status": status}}]}).to_string())
    };
    let receiver = Receiver::answering(answer(429)).await;
    let hub = Hub::run(&manifests(&receiver, json!({"batch": {"format": "Bulk"}, "offlineRetry": "200ms"}))).await;

    post_lines(&hub, ["{}"]).await;

    receiver.wait_for(3).await;
    hub.wait_for_queues("store", [1, 0, 0]).await;
    receiver.answer(answer(201));
    hub.wait_for_queues("store", [0, 0, 0]).await;
}

#[tokio::test]
async fn after_a_413_later_batches_start_at_the_size_that_worked() {
    let receiver =
        Receiver::answering(|request| Reply::status(if lines_of(request).len() > 4 { 413 } else { 200 })).await;
    let spec = json!({"batch": {"maxMessages": 8}, "dispatcher": {"handlers": 1}});
    let hub = suspended(&receiver, &spec).await;
    post_lines(&hub, 0..64).await;

    hub.apply(&manifests(&receiver, spec)).await;

    hub.wait_for_queues("store", [0, 0, 0]).await;
    // If each batch began at 8 messages, each of the 8 would be refused.
    let refused = receiver.requests_where(|request| !request.succeeded()).len();
    assert!(refused < 4, "{refused} were too large");
}
