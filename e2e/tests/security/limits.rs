//! Each stated limit of ingest, from both sides.

use std::io::Write;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use waystation_e2e::{Hub, Receiver, cli, eventually, to_yaml};

use crate::support::to;

async fn hub_with(flags: &[&str], spec: Value) -> (Hub, Receiver) {
    let receiver = Receiver::start().await;
    let hub = Hub::builder().flags("ingest", flags).start(&[to("billing", &receiver, spec)]).await;
    (hub, receiver)
}

fn head(length: usize) -> String {
    format!("POST / HTTP/1.1\r\nHost: hub\r\nContent-Length: {length}\r\n\r\n")
}

#[tokio::test]
async fn headers_over_32_kib_are_refused() {
    let (hub, receiver) = hub_with(&[], json!({})).await;
    let post = async |size: usize| hub.sender().post_with(&[("X-Large", &"x".repeat(size))], "body").await;

    assert_eq!(post(33 * 1024).await.status, 431);
    post(31 * 1024).await.accepted();

    assert_eq!(receiver.wait_for(1).await[0].header("x-large").map(str::len), Some(31 * 1024));
}

#[tokio::test]
async fn a_body_declared_too_large_is_refused_before_it_is_sent() {
    let (hub, _receiver) = hub_with(&[], json!({})).await;

    hub.sender().raw(head(1 << 40)).await.refused(413);
}

#[tokio::test]
async fn a_request_that_is_slow_to_arrive_is_ended_and_not_stored() {
    let (hub, receiver) = hub_with(&["--request-timeout=1s"], json!({})).await;
    let sender = hub.sender();
    let (mut silent, mut slow_head, mut dripping) = tokio::join!(sender.connect(), sender.connect(), sender.connect());
    slow_head.write("POST / HTTP/1.1\r\nHost: h").await;

    // Each byte comes well within the timeout, and the whole body does not.
    dripping.write(head(40)).await;
    for _ in 0..40 {
        tokio::time::sleep(Duration::from_millis(100)).await;
        dripping.write("x").await;
    }
    sender.raw(head(40) + "half").await.refused(408);

    for connection in [&mut silent, &mut slow_head, &mut dripping] {
        assert!(connection.answer().await.is_none_or(|answer| answer.status == 408));
    }
    hub.wait_for_metric("ingest_messages_total", &[("result", "timeout")], 3).await;
    sender.post("prompt").await.accepted();
    assert_eq!(receiver.wait_for(1).await[0].body, "prompt");
}

#[tokio::test]
async fn a_connection_over_the_limit_is_refused_until_another_ends() {
    let (hub, _receiver) = hub_with(&["--max-connections=8"], json!({})).await;
    let mut busy = Vec::new();
    for _ in 0..8 {
        let mut connection = hub.sender().connect().await;
        connection.write(head(2) + "ok").await;
        connection.answer().await.unwrap().accepted();
        connection.write(head(2) + "o").await;
        busy.push(connection);
    }

    let refusal = hub.sender().raw(head(2) + "no").await;
    refusal.refused(503);
    assert!(refusal.header("retry-after").is_some());

    drop(busy);
    eventually("there is room again", async || hub.sender().raw(head(2) + "ok").await.status == 202).await;
}

#[tokio::test]
async fn bodies_over_the_memory_limit_are_refused_until_others_end() {
    const SIZE: usize = 4 << 20;
    let (hub, _receiver) = hub_with(&["--ingest-memory=16Mi"], json!({"exclude": [{"all": true}]})).await;
    let body = vec![b'x'; SIZE];
    let mut unfinished = Vec::new();
    for _ in 0..6 {
        let mut connection = hub.sender().connect().await;
        connection.write([head(SIZE).as_bytes(), &body[1..]].concat()).await;
        unfinished.push(connection);
    }

    eventually("some are refused", async || {
        hub.metrics().await.count("ingest_messages_total", &[("result", "overloaded")]) >= 2
    })
    .await;
    hub.sender().post("ordinary").await.accepted();

    drop(unfinished);
    eventually("there is room again", async || {
        let answer = hub.sender().request(http::Method::POST, "/", &[], body.clone()).await;
        answer.is_ok_and(|answer| answer.status == 202)
    })
    .await;
}

/// Asserts that the first body's company is read, and that the second's is not.
///
/// The second is kept for the destination that asks for a company, and forwarded to the one that does not.
async fn assert_read_up_to(headers: &[(&str, &str)], within: Vec<u8>, beyond: Vec<u8>) {
    let receiver = Receiver::start().await;
    let acme = to("acme", &receiver, json!({"include": [{"company": "acme"}]}));
    let hub = Hub::run(&[acme, to("all", &receiver, json!({}))]).await;

    assert_eq!(hub.sender().post_with(headers, within).await.accepted()["destinations"], 2);
    assert_eq!(hub.sender().post_with(headers, beyond.clone()).await.accepted()["destinations"], 2);

    hub.wait_for_queues("acme", [0, 0, 1]).await;
    assert_eq!(receiver.wait_for(3).await.iter().filter(|request| request.body == beyond).count(), 1);
}

#[tokio::test]
async fn a_body_that_inflates_past_16_mib_has_no_fields_and_is_still_forwarded() {
    let inflating_to = |mebibytes: usize| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        write!(encoder, r#"{{"padding": "{}", "companyId": "acme"}}"#, "x".repeat(mebibytes << 20)).unwrap();
        encoder.finish().unwrap()
    };
    assert_read_up_to(&[("Content-Encoding", "gzip")], inflating_to(15), inflating_to(17)).await;
}

#[tokio::test]
async fn json_nested_deeper_than_128_has_no_fields_and_is_still_forwarded() {
    let nested = |depth| format!(r#"{{"deep": {}{}, "companyId": "acme"}}"#, "[".repeat(depth), "]".repeat(depth));
    assert_read_up_to(&[], nested(120).into(), nested(130).into()).await;
}

#[tokio::test]
async fn xml_nested_deeper_than_128_has_no_fields_and_is_still_forwarded() {
    let company = "<Business><CompanyId>acme</CompanyId></Business>";
    let nested =
        |depth| format!("<MessageCache>{}{}{company}</MessageCache>", "<a>".repeat(depth), "</a>".repeat(depth));
    assert_read_up_to(&[], nested(120).into(), nested(130).into()).await;
}

#[tokio::test]
async fn an_expression_that_is_too_long_or_too_costly_is_refused_with_its_field() {
    let receiver = Receiver::stopped();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("hub.yaml");
    let check = async |expression: String| {
        std::fs::write(&file, to_yaml(&[to("billing", &receiver, json!({"include": [{"cel": expression}]}))])).unwrap();
        cli(["check", "-f", file.to_str().unwrap()]).await
    };
    let of_length = |length: usize| format!("path == '{}'", "x".repeat(length - 10));
    let loops = |depth: usize| format!("{}true{}", "body.list.all(item, ".repeat(depth), ")".repeat(depth));

    check(of_length(4096)).await.success();
    check(loops(2)).await.success();
    for expression in [of_length(4097), loops(3), format!("{}true{}", "(".repeat(2000), ")".repeat(2000))] {
        let complaint = check(expression).await.failure().text();
        assert!(complaint.contains("include[0].cel"), "{complaint}");
    }
}
