//! One request, and a message for each of its items.

use serde_json::json;
use waystation_e2e::{Hub, Receiver, assert_mentions, cli, to_yaml};

use crate::support::{post_lines, splitting};

#[tokio::test]
async fn each_item_has_its_own_bytes_id_and_filters_and_is_counted() {
    let receiver = Receiver::start().await;
    let hub =
        Hub::run(&[splitting(json!({})), receiver.destination("paid", json!({"include": [{"cel": "body.paid"}]}))])
            .await;
    let items = [r#"{"paid": true, "n": 1.10}"#, r#"{"paid":false}"#, "{\n\"paid\":true}"];

    let answer =
        hub.sender().post_to("/array", &[], format!(r#"{{"events": [{}]}}"#, items.join(" , "))).await.accepted();

    assert_eq!((&answer["messages"], &answer["destinations"]), (&json!(3), &json!(2)));
    receiver.wait_for_bodies([items[0], items[2]]).await;
    assert_ne!(receiver.requests()[0].id(), receiver.requests()[1].id());
    let metrics = hub.metrics().await;
    assert_eq!(
        ["accepted", "unmatched"].map(|result| metrics.count("ingest_messages_total", &[("result", result)])),
        [2, 1]
    );
    let nothing = hub.sender().post_to("/array", &[], r#"{"events": []}"#).await.accepted();
    assert_eq!((&nothing["messages"], &nothing["discarded"]), (&json!(0), &json!("empty")));
}

#[tokio::test]
async fn a_body_of_the_wrong_shape_or_with_too_many_items_stores_nothing() {
    let receiver = Receiver::start().await;
    let hub = Hub::run(&[splitting(json!({})), receiver.destination("all", json!({"suspend": true}))]).await;

    for (path, body, cause) in [
        ("/array", r#"{"events": {}}"#.into(), "does not have one array at /events"),
        ("/array", r#"{"events": [1, 2"#.into(), "not one JSON value"),
        ("/lines", "a\n".repeat(10_001), "more than 10,000 items"),
    ] {
        assert_mentions(&hub.sender().post_to(path, &[], body).await.refused(400).to_string(), &[cause]);
    }
    assert_eq!(post_lines(&hub, 0..10_000).await["messages"], 10_000);
    hub.wait_for_queues("all", [10_000, 0, 0]).await;
}

#[tokio::test]
async fn a_retry_stores_no_item_twice_by_the_requests_key_or_by_each_items_own() {
    let receiver = Receiver::start().await;
    let sources = json!([{"header": "Idempotency-Key"}, {"json": "/id"}]);
    let hub = Hub::run(&[
        splitting(json!({"ingest": {"idempotencyKey": sources}})),
        receiver.destination("all", json!({"suspend": true})),
    ])
    .await;
    let post = async |path, headers: &[(&str, &str)], body: &'static str| {
        hub.sender().post_to(path, headers, body).await.accepted()
    };

    for is_retry in [false, true] {
        let by_header = post("/lines", &[("idempotency-key", "k")], "same\nsame\nsame").await;
        let by_body = post("/array", &[], r#"{"id": "of-all", "events": [1, 1]}"#).await;
        assert_eq!([by_header["duplicate"] == true, by_body["duplicate"] == true], [is_retry; 2]);
    }
    hub.wait_for_queues("all", [5, 0, 0]).await;
    post("/array", &[], r#"{"events": [{"id": "a"}, {"id": "b"}]}"#).await;
    post("/array", &[], r#"{"events": [{"id": "c"}, {"id": "a"}]}"#).await;
    hub.wait_for_queues("all", [8, 0, 0]).await;
}

#[tokio::test]
async fn a_requests_first_key_stands_for_its_items_even_if_they_have_only_a_later_one() {
    let receiver = Receiver::start().await;
    // No item has the digest, which is about the whole body.
    let sources = json!([{"header": "X-Content-Sha256"}, {"json": "/batch"}, {"header": "X-Request-Id"}]);
    let hub = Hub::run(&[
        splitting(json!({"ingest": {"idempotencyKey": sources}})),
        receiver.destination("all", json!({"suspend": true})),
    ])
    .await;

    for request_id in ["first", "retry"] {
        let id = ("x-request-id", request_id);
        hub.sender().post_to("/lines", &[("x-content-sha256", "digest"), id], "1\n2\n3").await.accepted();
        hub.sender().post_to("/array", &[id], r#"{"batch": "b", "events": [1, 2]}"#).await.accepted();
    }

    hub.wait_for_queues("all", [5, 0, 0]).await;
}

#[tokio::test]
async fn no_two_items_share_a_header_by_which_a_receiver_spots_repeats() {
    let receiver = Receiver::start().await;
    let settings = splitting(json!({"ingest": {"idempotencyKey": [{"header": "X-Delivery"}]}}));
    let hub = Hub::run(&[settings, receiver.destination("all", json!({"ordering": {}}))]).await;
    let headers = [("idempotency-key", "a"), ("ce-id", "b"), ("x-delivery", "c"), ("x-account", "c")];

    hub.sender().post_to("/lines", &headers, "1\n2").await.accepted();

    let requests = receiver.wait_for(2).await;
    let values =
        Vec::from_iter(requests.iter().flat_map(|request| headers.map(|(name, _)| request.header(name).unwrap())));
    assert_eq!(values, ["a-0", "b-0", "c-0", "c", "a-1", "b-1", "c-1", "c"]);
}

#[tokio::test]
async fn the_items_of_a_key_arrive_in_order_also_after_a_hold() {
    let receiver = Receiver::start().await;
    let manifests = |routes| {
        [splitting(json!({"dispatchFromEndpoint": routes})), receiver.destination("ledger", json!({"ordering": {}}))]
    };
    let hub = Hub::run(&manifests(false)).await;

    assert_eq!(post_lines(&hub, 0..200).await["held"], true);
    hub.apply(&manifests(true)).await;
    receiver.wait_for(200).await;
    post_lines(&hub, 200..400).await;

    receiver.wait_for(400).await;
    assert_eq!(receiver.delivered(), Vec::from_iter((0..400).map(|n| n.to_string())));
}

#[tokio::test]
async fn explain_shows_the_items_and_the_batch() {
    let spec =
        json!({"include": [{"cel": "raw != '{\"n\":1}'"}], "batch": {"format": "JSONArray"}, "compression": "gzip"});
    let folder = tempfile::tempdir().unwrap();
    let [manifests, body] = ["hub.yaml", "body"].map(|name| folder.path().join(name).display().to_string());
    std::fs::write(&manifests, to_yaml(&[splitting(json!({})), Receiver::stopped().destination("store", spec)]))
        .unwrap();
    std::fs::write(&body, "{\"n\":1}\n{\"n\":2}\n{\"n\":3}\ntext\n").unwrap();
    let explain = async |path| cli(["explain", "-f", &manifests, "--body", &body, "--path", path]).await.text();

    let printed = explain("/lines").await;

    assert_mentions(
        &printed,
        &[
            "split into 4 messages",
            "leaves out 1 of the items",
            r#"item 1 goes to no destination: {"n":1}"#,
            "item 3 goes to store",
        ],
    );
    assert_mentions(&printed, &[r#"[{"n":2},{"n":3}]"#, "waystation-batch-size: 2", "content-encoding: gzip"]);
    assert_mentions(&explain("/array").await, &["refused with 400: it cannot be split"]);
}

#[tokio::test]
async fn explain_finds_a_failing_item_before_the_first_batch_and_after_it() {
    let spec = json!({"batch": {"format": "JSONArray", "maxMessages": 2}});
    let folder = tempfile::tempdir().unwrap();
    let [manifests, body] = ["hub.yaml", "body"].map(|name| folder.path().join(name).display().to_string());
    std::fs::write(&manifests, to_yaml(&[splitting(json!({})), Receiver::stopped().destination("store", spec)]))
        .unwrap();

    for lines in ["text\n1\n2\n3", "1\n2\n3\ntext"] {
        std::fs::write(&body, lines).unwrap();
        let explained = cli(["explain", "-f", &manifests, "--body", &body, "--path", "/lines"]).await;
        assert_eq!(explained.code, Some(5), "{lines}");
        assert_mentions(&explained.text(), &["[1,2]", "leaves out 1 of the items"]);
    }
}
