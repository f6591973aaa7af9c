//! What a destination receives, and how.

use serde_json::json;
use tokio_util::sync::CancellationToken;
use waystation_e2e::{Authority, Hub, Receiver, Reply, destination, eventually, settings, throughout};

use crate::support::{MIB, assert_mentions, ms, post_numbers};

#[tokio::test]
async fn a_body_that_a_filter_has_read_arrives_byte_for_byte() {
    let receiver = Receiver::start().await;
    let filter = json!({"exclude": [{"cel": "body.z == 2"}, {"company": "nobody"}]});
    let hub = Hub::run(&[receiver.destination("a", filter)]).await;

    let messages: [(Option<&str>, &'static [u8]); 4] = [
        (Some("application/json; charset=UTF-8"), br#"{"z":1, "a":9007199254740993,"f":1.10}"#),
        (Some("application/x-www-form-urlencoded"), b"b=%7e+1&a=&data=%7B%7d"),
        (Some("application/octet-stream"), &[0x00, 0xff]),
        (None, b"no type\r\n"),
    ];
    for (index, (content_type, body)) in messages.into_iter().enumerate() {
        let headers = Vec::from_iter(content_type.map(|value| ("content-type", value)));
        hub.sender().post_with(&headers, body).await.accepted();
        let request = &receiver.wait_for(index + 1).await[index];
        assert_eq!(&request.body[..], body);
        assert_eq!(request.header("content-type"), content_type);
    }
}

#[tokio::test]
async fn end_to_end_headers_arrive_and_the_others_are_never_stored() {
    let receiver = Receiver::stopped();
    let hub = Hub::separate(&[receiver.destination("a", json!({"offlineRetry": "200ms"}))]).await;
    let dropped = [
        "X-Hop: dropped",
        "Keep-Alive: dropped",
        "Proxy-Authorization: dropped",
        "TE: dropped",
        "Upgrade: dropped",
        "Authorization: Bearer dropped",
        "Cookie: dropped=1",
        "Waystation-Message-Id: dropped",
        "Waystation-Sender: dropped",
        "Waystation-Other: dropped",
    ];
    let mut connection = hub.sender().connect().await;
    connection.write(b"POST / HTTP/1.1\r\nX-Tag: one\r\nX-Latin: caf\xe9\r\nX-Tag: two\r\nNats-Rollup: all\r\n").await;
    connection.write("Host: dropped\r\nConnection: keep-alive, X-Hop\r\nExpect: 100-continue\r\n").await;
    connection.write(format!("Transfer-Encoding: chunked\r\n{}\r\n\r\n", dropped.join("\r\n"))).await;
    assert_eq!(connection.answer().await.unwrap().status, 100);
    connection.write("4\r\nbody\r\n0\r\n\r\n").await;
    connection.answer().await.unwrap().accepted();

    let jetstream = hub.jetstream().await;
    let stream = jetstream.stream_name("a", "queue").await;
    let stored = jetstream.api(&format!("STREAM.MSG.GET.{stream}"), json!({"seq": 1})).await;
    let stored = base64::Engine::decode(&base64::prelude::BASE64_STANDARD, stored["message"]["data"].as_str().unwrap());
    let stored = String::from_utf8_lossy(&stored.unwrap()).into_owned();
    assert!(stored.contains("two") && !stored.contains("dropped"), "{stored:?}");

    receiver.up().await;
    let request = &receiver.wait_for(1).await[0];
    assert_eq!(request.header_values("x-tag"), ["one", "two"]);
    assert_eq!(request.headers["x-latin"].as_bytes(), b"caf\xe9");
    assert_eq!(request.header("nats-rollup"), Some("all"));
    assert_eq!(request.header("host"), Some(&*receiver.address().to_string()));
    assert_eq!(request.header("content-length"), Some("4"));
    let headers = format!("{:?}", request.headers).to_lowercase();
    for absent in ["dropped", "x-hop", "expect", "transfer-encoding"] {
        assert!(!headers.contains(absent), "{absent} in {headers}");
    }
}

#[tokio::test]
async fn the_hub_adds_its_own_headers_and_posts_to_the_url_as_written() {
    let receiver = Receiver::start().await;
    let spec = json!({"url": format!("{}/in/here?site=1&mode=all", receiver.url()), "headers": {"X-Env": "prod"}});
    let hub = Hub::run(&[settings(json!({"hubName": "hub-a"})), destination("a", spec)]).await;

    let headers = [("via", "1.0 edge"), ("x-forwarded-for", "203.0.113.7"), ("x-env", "test")];
    let id = hub.sender().post_to("/orders/7?debug=1", &headers, "x").await.id();

    let request = &receiver.wait_for(1).await[0];
    assert_eq!(request.method, "POST");
    assert_eq!(request.target, "/in/here?site=1&mode=all");
    assert_eq!(request.id(), id);
    assert_eq!(request.attempt(), 1);
    assert_eq!(request.header("waystation-path"), Some("/orders/7?debug=1"));
    assert_eq!(request.header("waystation-sender"), None);
    assert!(request.header_values("via").join(", ").starts_with("1.0 edge, 1.1 hub-a"), "{:?}", request.headers);
    assert_eq!(request.header_values("x-forwarded-for").join(", "), "203.0.113.7, 127.0.0.1");
    assert_eq!(request.header_values("x-env"), ["prod"]);
}

#[tokio::test]
async fn https_needs_no_other_setting_and_an_untrusted_certificate_is_offline() {
    let authority = Authority::generate();
    let trusted = Receiver::start_tls(&authority.issue_for_loopback(), None).await;
    let untrusted = Receiver::start_tls(&Authority::generate().issue_for_loopback(), None).await;
    let manifests = [
        settings(json!({"offlineRetry": "200ms"})),
        destination("trusted", json!({"url": format!("https://localhost:{}/", trusted.address().port())})),
        untrusted.destination("untrusted", json!({})),
    ];
    let hub = Hub::builder().env("SSL_CERT_FILE", authority.path()).start(&manifests).await;

    hub.sender().post("secret").await.accepted();
    trusted.wait_for_bodies(["secret"]).await;
    let status = hub.wait_for_state("untrusted", "Offline").await;
    assert_mentions(&status["lastFailure"]["message"].to_string().to_lowercase(), &["certificate"]);
    hub.wait_for_queues("untrusted", [1, 0, 0]).await;
    assert_eq!(untrusted.count(), 0);
}

#[tokio::test]
async fn as_many_requests_run_at_once_as_there_are_handlers() {
    let gate = CancellationToken::new();
    let held = Reply::ok().when(&gate);
    let receiver = Receiver::answering(move |_| held.clone()).await;
    let hub = Hub::run(&[receiver.destination("a", json!({"timeout": "10m"}))]).await;

    post_numbers(&hub, 0..100).await;
    eventually("32 requests are in flight", async || receiver.in_flight() >= 32).await;
    hub.wait_for_metric("deliveries_in_flight", &[("destination", "a")], 32).await;
    gate.cancel();
    receiver.wait_for_bodies(0..100).await;
    assert_eq!(receiver.peak_concurrency(), 32);
    assert_eq!(receiver.count(), 100);
}

#[tokio::test]
async fn connections_are_reused_after_rejections_with_a_body() {
    let receiver = Receiver::answering(|request| match request.body.last() {
        Some(b'0') => Reply::status(500).body("Something went wrong. ".repeat(200)),
        _ => Reply::ok().body("fine"),
    })
    .await;
    let hub = Hub::builder().flags("dispatcher", &["--connection-lifetime=1h"]);
    let hub = hub.start(&[receiver.destination("a", json!({"dispatcher": {"handlers": 32}}))]).await;

    post_numbers(&hub, 0..10_000).await;
    receiver.wait_for_bodies((0..10_000).filter(|number| number % 10 != 0)).await;
    hub.wait_for("a", "has retries only", |status| status["queued"] == 0 && status["retrying"].as_u64() >= Some(1000))
        .await;
    // There can be more connections than handlers, since the pool may open one just as another is handed back.
    assert!(receiver.connections() <= 48, "{} connections", receiver.connections());
}

#[tokio::test]
async fn a_response_that_never_ends_is_judged_by_its_status() {
    let receiver = Receiver::answering(|request| Reply::status(request.text().parse().unwrap()).endless_body()).await;
    let hub = Hub::separate(&[receiver.destination("a", json!({"timeout": "10m", "errorGiveup": 0}))]).await;
    let before = hub.dispatchers[0].peak_rss();

    for status in ["200", "400"].repeat(5) {
        hub.sender().post(status).await.accepted();
    }
    let status = hub.wait_for_queues("a", [0, 0, 5]).await;
    assert_eq!(receiver.count(), 10);
    assert!(status.to_string().len() < 8192);
    assert!(hub.dispatchers[0].peak_rss().saturating_sub(before) < 50 * MIB);
}

#[tokio::test]
async fn destinations_that_hang_are_down_or_reject_do_not_hold_up_a_healthy_one() {
    let healthy = Receiver::start().await;
    let hanging = Receiver::answering(|_| Reply::hang()).await;
    let rejecting = Receiver::answering(|_| Reply::status(500)).await;
    let hub = Hub::run(&[
        hanging.destination("hanging", json!({"timeout": "1h"})),
        Receiver::stopped().destination("down", json!({})),
        rejecting.destination("rejecting", json!({})),
        healthy.destination("healthy", json!({})),
    ])
    .await;

    post_numbers(&hub, 0..1500).await;
    healthy.wait_for_bodies(0..1500).await;
    hanging.wait_for(32).await;
    for number in 1500..1520 {
        hub.sender().post(number.to_string()).await.accepted();
        healthy.wait_for_bodies([number]).await;
    }
    assert_eq!(hanging.in_flight(), 32, "none of the hanging requests has ended");
    assert_eq!(hanging.count(), 32, "none of the hanging requests has ended");
}

#[tokio::test]
async fn a_suspended_destination_queues_and_sends_nothing_until_resumed() {
    let receiver = Receiver::start().await;
    let suspended = |suspend| [receiver.destination("a", json!({"suspend": suspend}))];
    let hub = Hub::run(&suspended(false)).await;
    hub.apply(&suspended(true)).await;
    hub.wait_for_state("a", "Suspended").await;

    post_numbers(&hub, 0..10).await;
    hub.wait_for_queues("a", [10, 0, 0]).await;
    throughout(ms(1000), "nothing is sent", async || receiver.count() == 0).await;

    hub.apply(&suspended(false)).await;
    receiver.wait_for_bodies(0..10).await;
    hub.wait_for_state("a", "Online").await;
}
