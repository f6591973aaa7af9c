//! What a sender is told.

use std::collections::BTreeSet;

use http::Method;
use serde_json::json;
use waystation_e2e::{Hub, Nats, NatsOptions, Receiver, eventually, settings};

use crate::support::{MIB, requests_to};

#[tokio::test]
async fn a_message_is_in_every_queue_by_the_time_it_is_accepted() {
    let receiver = Receiver::start().await;
    let suspended = |name| receiver.destination(name, json!({"suspend": true}));
    let hub = Hub::separate(&[suspended("a"), suspended("b")]).await;
    let jetstream = hub.jetstream().await;

    let mut ids = BTreeSet::new();
    for (sent, path) in (1..).zip(["/", "/message/Endpoint.ashx?x=1", "/metrics", "/a//b/%20"]) {
        let answer = hub.sender().post_to(path, &[], "hello").await;
        assert_eq!(answer.accepted()["destinations"], 2);
        assert!(ids.insert(answer.id()));
        assert_eq!([jetstream.messages("a", "queue").await, jetstream.messages("b", "queue").await], [sent, sent]);
    }
    hub.wait_for_metric("ingest_messages_total", &[("result", "accepted")], 4).await;
    hub.wait_for_metric("ingest_bytes_total", &[("result", "accepted")], 20).await;
}

#[tokio::test]
async fn a_message_that_nats_does_not_acknowledge_is_refused() {
    let receiver = Receiver::start().await;
    let hub = Hub::builder().separate(1, 1).links().start(&[receiver.destination("a", json!({}))]).await;

    hub.ingests[0].stall_links();
    let answer = hub.sender().post("unconfirmed").await;
    answer.refused(503);
    assert!(answer.header("retry-after").unwrap().parse::<u32>().is_ok());
    eventually("ingest is not ready", async || hub.ingests[0].probe("/readyz").await == Some(503)).await;

    hub.ingests[0].restore_links();
    eventually("ingest accepts again", async || hub.sender().post("later").await.status == 202).await;
    receiver.wait_for_bodies(["later"]).await;
}

#[tokio::test]
async fn only_post_is_allowed() {
    let receiver = Receiver::start().await;
    let hub = Hub::run(&[receiver.destination("a", json!({}))]).await;

    for method in [Method::GET, Method::PUT, Method::PATCH, Method::DELETE, Method::OPTIONS] {
        let answer = hub.sender().request(method, "/", &[], "refused").await.unwrap();
        assert_eq!(answer.refused(405)["status"], 405);
        assert!(answer.header("allow").unwrap().contains("POST"));
    }
    hub.sender().post("posted").await.accepted();
    receiver.wait_for(1).await;
    assert_eq!(receiver.delivered(), ["posted"]);
}

#[tokio::test]
async fn a_transfer_coding_that_would_stay_on_the_body_is_refused() {
    let hub = Hub::run(&[]).await;
    let request = "POST / HTTP/1.1\r\nHost: hub\r\nTransfer-Encoding: gzip, chunked\r\n\r\n1\r\na\r\n0\r\n\r\n";
    assert!(hub.sender().raw(request).await.refused(400).to_string().contains("Content-Encoding"));
}

fn chunked(body: &[u8]) -> Vec<u8> {
    let mut request = b"POST / HTTP/1.1\r\nHost: hub\r\nTransfer-Encoding: chunked\r\n\r\n".to_vec();
    for chunk in body.chunks(60_000).chain([&[][..]]) {
        request.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    request
}

fn plain(headers: &str, body: &[u8]) -> Vec<u8> {
    [format!("POST / HTTP/1.1\r\nHost: hub\r\n{headers}Content-Length: {}\r\n\r\n", body.len()).as_bytes(), body]
        .concat()
}

#[tokio::test]
async fn the_largest_body_fits_as_a_dead_letter_and_one_byte_more_is_refused() {
    let receiver = Receiver::start().await;
    receiver.answer(|_| waystation_e2e::Reply::status(400).body(vec![b'e'; 100_000]));
    let hub = Hub::run(&[receiver.destination("a", json!({"errorRetry": "50ms", "errorGiveup": "100ms"}))]).await;
    let over = vec![b'x'; 4 * MIB as usize + 1];
    let largest = &over[1..];

    hub.sender().raw(plain(&format!("X-Padding: {}\r\n", "p".repeat(31 * 1024)), largest)).await.accepted();
    hub.sender().raw(chunked(largest)).await.accepted();
    hub.sender().raw(plain("", &over)).await.refused(413);
    hub.sender().raw(chunked(&over)).await.refused(413);

    hub.wait_for_queues("a", [0, 0, 2]).await;
    assert!(receiver.requests().iter().all(|request| request.body == largest));
    hub.wait_for_metric("ingest_messages_total", &[("result", "too_large")], 2).await;
}

#[tokio::test]
async fn the_body_limit_follows_the_settings_and_what_nats_can_take() {
    let receiver = Receiver::start().await;
    let destination = receiver.destination("a", json!({}));
    let nats = Nats::start_with(NatsOptions { max_payload: "1MB", ..NatsOptions::default() }).await;
    let hub = Hub::builder().nats(nats).start(std::slice::from_ref(&destination)).await;

    hub.sender().raw(plain("", &vec![b'x'; MIB as usize])).await.refused(413);
    hub.sender().post(vec![b'x'; 800_000]).await.accepted();
    assert_eq!(receiver.wait_for(1).await[0].body.len(), 800_000);

    hub.apply(&[settings(json!({"ingest": {"maxBodySize": "1Ki"}})), destination]).await;
    hub.sender().post(vec![b'x'; 1024]).await.accepted();
    hub.sender().post(vec![b'x'; 1025]).await.refused(413);
}

#[tokio::test]
async fn headers_over_32_kib_are_refused() {
    let receiver = Receiver::start().await;
    let hub = Hub::run(&[receiver.destination("a", json!({}))]).await;
    let with_headers = |count: usize| plain(&format!("X-Padding: {}\r\n", "p".repeat(1000)).repeat(count), b"x");

    hub.sender().raw(with_headers(33)).await.refused(431);
    hub.sender().raw(with_headers(31)).await.accepted();
    assert_eq!(receiver.wait_for(1).await[0].header_values("x-padding").len(), 31);
}

#[tokio::test]
async fn a_request_that_is_slow_or_cut_short_is_not_stored() {
    let receiver = Receiver::start().await;
    let hub = Hub::builder().flags("ingest", &["--request-timeout=1s"]);
    let hub = hub.start(&[receiver.destination("a", json!({}))]).await;
    let half = "POST / HTTP/1.1\r\nHost: hub\r\nContent-Length: 8\r\n\r\nhalf";

    hub.sender().connect().await.write(half).await;
    let mut no_end_of_headers = hub.sender().connect().await;
    no_end_of_headers.write("POST / HTTP/1.1\r\nHost: hub\r\n").await;
    hub.sender().raw(half).await.refused(408);
    assert!(no_end_of_headers.answer().await.is_none_or(|answer| answer.status == 408));
    assert_eq!(hub.sender().raw("not HTTP at all\r\n\r\n").await.status, 400);

    hub.sender().raw(plain("", b"whole")).await.accepted();
    receiver.wait_for(1).await;
    hub.wait_for_queues("a", [0, 0, 0]).await;
    assert_eq!(receiver.delivered(), ["whole"]);
}

#[tokio::test]
async fn a_message_that_matches_nothing_is_accepted_and_counted() {
    let receiver = Receiver::start().await;
    let hub = Hub::run(&[receiver.destination("a", json!({"include": [{"company": "acme"}]}))]).await;

    let answer = hub.sender().post("for nobody").await.accepted();
    assert_eq!(answer["destinations"], 0);
    assert_ne!(answer["held"], true);
    hub.wait_for_metric("ingest_messages_total", &[("result", "unmatched")], 1).await;
    assert_eq!(hub.status().await["endpointQueue"]["held"], 0);
}

#[tokio::test]
async fn an_empty_message_is_discarded_unless_the_settings_keep_it() {
    let receiver = Receiver::start().await;
    let destination = receiver.destination("a", json!({}));
    let hub = Hub::run(std::slice::from_ref(&destination)).await;

    assert_eq!(hub.sender().post("").await.accepted()["discarded"], "empty");
    assert_eq!(hub.sender().raw(chunked(b"")).await.accepted()["discarded"], "empty");
    assert_eq!(hub.sender().post(" ").await.accepted()["destinations"], 1);
    hub.wait_for_metric("ingest_messages_total", &[("result", "empty")], 2).await;

    hub.apply(&[settings(json!({"discardEmptyMessages": false})), destination]).await;
    assert_eq!(hub.sender().post("").await.accepted()["destinations"], 1);
    receiver.wait_for_bodies([" ", ""]).await;
    assert_eq!(requests_to(&receiver, "a").len(), 2);
}

#[tokio::test]
async fn browsers_may_post_from_the_allowed_origins_only() {
    const APP: &str = "https://app.example.com";
    const ALLOW_ORIGIN: &str = "access-control-allow-origin";
    let receiver = Receiver::start().await;
    let allowing =
        |origins| [settings(json!({"ingest": {"allowedOrigins": origins}})), receiver.destination("a", json!({}))];
    let hub = Hub::run(&allowing(json!([]))).await;
    let preflight = async |origin| {
        let asks = [
            ("origin", origin),
            ("access-control-request-method", "POST"),
            ("access-control-request-headers", "content-type,x-ri-cid"),
        ];
        hub.sender().request(Method::OPTIONS, "/events", &asks, "").await.unwrap()
    };
    assert_eq!(preflight(APP).await.header(ALLOW_ORIGIN), None);

    hub.apply(&allowing(json!([APP]))).await;
    let allowed = preflight(APP).await;
    assert!((200..300).contains(&allowed.status), "{allowed:?}");
    assert_eq!(allowed.header(ALLOW_ORIGIN), Some(APP));
    assert!(allowed.header("access-control-allow-methods").unwrap().contains("POST"));
    let headers = allowed.header("access-control-allow-headers").unwrap();
    assert!(headers == "*" || headers.contains("x-ri-cid"), "{headers}");
    assert_eq!(preflight("https://app.example.com.other.example").await.header(ALLOW_ORIGIN), None);

    let posted = hub.sender().post_with(&[("origin", APP)], "from a page").await;
    assert_eq!(posted.header(ALLOW_ORIGIN), Some(APP));
    assert!(posted.header("vary").unwrap().to_lowercase().contains("origin"));
    receiver.wait_for(1).await;
    assert_eq!(receiver.delivered(), ["from a page"], "a preflight is not a message");

    hub.apply(&allowing(json!(["*"]))).await;
    assert!(preflight("https://other.example").await.header(ALLOW_ORIGIN).is_some());
}
