//! Untidy answers. The hub takes them, or says what is wrong with them.

use serde_json::json;
use waystation_e2e::{Hub, Receiver, Reply, assert_mentions};

use crate::support::{BODY, RawReceiver, to, wait_until_offline};

async fn hub_with_a_receiver_for_each(answers: &[(&str, &[u8])]) -> (Hub, Vec<RawReceiver>) {
    let mut receivers = Vec::new();
    let mut manifests = Vec::new();
    for (name, answer) in answers {
        let receiver = RawReceiver::answering(*answer).await;
        manifests.push(to(name, &receiver.url, json!({})));
        receivers.push(receiver);
    }
    let hub = Hub::run(&manifests).await;
    hub.sender().post(BODY).await.accepted();
    (hub, receivers)
}

#[tokio::test]
async fn an_untidy_success_is_delivered_once() {
    let long = format!("HTTP/1.1 200 OK\r\nX-Note: {}\r\n\r\n", "a".repeat(100_000));
    let answers: [(&str, &[u8]); 13] = [
        ("folded", b"HTTP/1.1 200 OK\r\nX-Note: a\r\n b\r\n\r\n"),
        ("space-before-colon", b"HTTP/1.1 200 OK\r\nX-Note : a\r\n\r\n"),
        ("space-in-name", b"HTTP/1.1 200 OK\r\nX Note: a\r\n: b\r\n\r\n"),
        ("indented", b"HTTP/1.1 200 OK\r\n X-Note: a\r\n\r\n"),
        ("control-code", b"HTTP/1.1 200 OK\r\nX-Note: a\x01b\r\n\r\n"),
        ("latin-1", b"HTTP/1.1 200 Re\xe7u\r\nX-Not\xe9: caf\xe9\r\n\r\n"),
        ("bare-line-feeds", b"HTTP/1.0 200 OK\nX-Note: a\n\n"),
        ("no-reason", b"HTTP/1.1 200\r\n\r\n"),
        ("interim", b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\n\r\n"),
        ("short-body", b"HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nok"),
        ("bad-chunks", b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nContent-Length: 2\r\n\r\nok"),
        ("same-length-twice", b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nok"),
        ("long-header", long.as_bytes()),
    ];

    let (hub, receivers) = hub_with_a_receiver_for_each(&answers).await;

    for ((name, _), receiver) in answers.iter().zip(&receivers) {
        hub.wait_for_queues(name, [0, 0, 0]).await;
        assert_eq!(receiver.count(), 1, "{name}");
    }
}

#[tokio::test]
async fn an_answer_that_cannot_be_read_is_explained_and_its_message_is_kept() {
    let answers: [(&str, &[u8]); 4] = [
        ("two-lengths", b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 3\r\n\r\nok"),
        ("chunks-in-1-0", b"HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"),
        ("not-http", b"220 mail.example.test ESMTP\r\n"),
        ("no-blank-line", b"HTTP/1.1 200 OK\r\n"),
    ];

    let (hub, _receivers) = hub_with_a_receiver_for_each(&answers).await;

    wait_until_offline(&hub, "two-lengths", &["not valid HTTP", "content-length", "may have arrived"]).await;
    wait_until_offline(&hub, "chunks-in-1-0", &["not valid HTTP", "transfer-encoding"]).await;
    wait_until_offline(&hub, "not-http", &["not valid HTTP", "scheme and port"]).await;
    wait_until_offline(&hub, "no-blank-line", &["blank line"]).await;
}

#[tokio::test]
async fn a_rejection_is_quoted_as_text_whatever_its_encoding() {
    let rejection = || Reply::status(422);
    let latin_1 = rejection().header("Content-Type", "text/plain; charset=ISO-8859-1");
    let cases = [
        ("gzip", rejection().gzipped("no such account"), "no such account"),
        ("latin-1", latin_1.clone().body(&b"Ren\xe9e is unknown"[..]), "Renée is unknown"),
        ("both", latin_1.gzipped(b"Ren\xe9e is unknown"), "Renée is unknown"),
        ("huge", rejection().gzipped("too much. ".repeat(1 << 20)), "too much. too much."),
        ("secret", rejection().gzipped("bad key hunter2-query"), "bad key [redacted]"),
        ("broken", rejection().header("Content-Encoding", "gzip").body(&b"\x1f\x8b\xff"[..]), "cannot be read"),
    ];
    let mut receivers = Vec::new();
    let mut manifests = Vec::new();
    for (name, reply, _) in cases.clone() {
        let receiver = Receiver::answering(move |_| reply.clone()).await;
        manifests.push(to(name, &format!("{}/?key=hunter2-query", receiver.url()), json!({})));
        receivers.push(receiver);
    }
    let hub = Hub::run(&manifests).await;

    hub.sender().post("m").await.accepted();

    for (name, _, text) in cases {
        let status = hub.wait_for(name, "has failed", |status| status["lastFailure"].is_object()).await;
        assert_mentions(status["lastFailure"]["message"].as_str().unwrap(), &[text]);
    }
}

#[tokio::test]
async fn only_the_delivery_log_quotes_a_rejection() {
    let receiver = Receiver::answering(|_| Reply::status(422).body("renee@example.test is unknown")).await;
    for flags in [&[][..], &["--delivery-log"]] {
        let builder = Hub::builder().flags("all", &["--log-level=trace"]).flags("dispatcher", flags);
        let hub = builder.start(&[receiver.destination("billing", json!({}))]).await;

        let id = hub.sender().post("m").await.id();
        hub.wait_for_queues("billing", [0, 1, 0]).await;

        let log = hub.logs();
        assert!(log.lines().any(|line| line.contains(&id) && line.contains(r#""status":422"#)), "{log}");
        assert_eq!(log.contains("renee@example.test"), !flags.is_empty(), "{log}");
    }
}

#[tokio::test]
async fn the_log_says_why_a_destination_is_offline_without_quoting_its_answer() {
    let receiver = Receiver::answering(|_| Reply::status(503).body("no room for renee@example.test")).await;
    let hub = Hub::run(&[receiver.destination("billing", json!({}))]).await;

    hub.sender().post("m").await.id();
    hub.wait_for("billing", "is offline", |status| status["state"] == "Offline").await;

    let log = hub.logs();
    assert!(log.lines().any(|line| line.contains("is offline") && line.contains("503")), "{log}");
    assert!(!log.contains("renee@example.test"), "{log}");
}
