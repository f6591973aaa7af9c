//! `waystation messages` and `waystation show`.

use serde_json::{Value, json};
use waystation_e2e::{Hub, Receiver, Reply, eventually};

use crate::support::{NOT_FOUND, assert_exit, assert_mentions, ids, listed, post_all, rejecting, run, to};

#[tokio::test]
async fn messages_lists_each_queue_with_times_attempts_and_the_last_answer() {
    let receiver = rejecting().await;
    let hub = Hub::run(&[
        to("waiting", &receiver, json!({"suspend": true})),
        to("retrying", &receiver, json!({"errorBackoff": ["50ms"]})),
        to("given-up", &receiver, json!({"errorGiveup": 0})),
    ])
    .await;
    let id = hub.sender().post_to("/orders", &[], "twelve bytes").await.id();
    hub.wait_for_queues("given-up", [0, 0, 1]).await;
    receiver.wait_for(3).await;
    eventually("the second attempt is recorded", async || {
        listed(&hub, "retrying", "retry").await.iter().map(|message| &message["attempts"]).eq([&json!(2)])
    })
    .await;

    for (destination, queue, attempts) in [("waiting", "queue", 0), ("retrying", "retry", 2), ("given-up", "dead", 1)] {
        let messages = listed(&hub, destination, queue).await;
        assert_eq!(ids(&messages), [&id]);
        let message = &messages[0];
        assert!(message["queue"] == queue && message["attempts"] == attempts, "{message}");
        assert!(
            message["path"] == "/orders" && message["size"] == 12 && message["acceptedAt"].is_string(),
            "{message}"
        );
        if attempts > 0 {
            assert!(message["lastStatus"] == 500 && message["excerpt"] == "no such account", "{message}");
            assert!(message["firstErrorAt"].is_string() && message["lastAttemptAt"].is_string(), "{message}");
        }
        assert_mentions(&run(&hub, &format!("messages {destination} --queue {queue}")).await.success().stdout, &[&id]);
        assert_mentions(&run(&hub, &format!("show {destination} {id}")).await.success().stdout, &["twelve bytes"]);
    }
    assert_eq!(listed(&hub, "waiting", "dead").await, [] as [Value; 0]);
}

#[tokio::test]
async fn pages_cover_a_queue_once_and_looking_takes_nothing_from_it() {
    let receiver = Receiver::start().await;
    let hub = Hub::run(&[to("billing", &receiver, json!({"suspend": true}))]).await;
    let posted = post_all(&hub, 0..25).await;

    let mut seen = Vec::new();
    let mut sizes = Vec::new();
    let mut after = String::new();
    while sizes.len() < 5 {
        let page =
            run(&hub, &format!("messages billing --queue queue --limit 10 -o json{after}")).await.success().json();
        let messages = page["messages"].as_array().unwrap();
        sizes.push(messages.len());
        seen.extend(messages.clone());
        let Some(next) = page["next"].as_u64() else { break };
        after = format!(" --after {next}");
    }

    assert_eq!(sizes, [10, 10, 5]);
    assert_eq!(ids(&seen), posted);
    hub.apply(&[to("billing", &receiver, json!({}))]).await;
    receiver.wait_for_bodies(0..25).await;
}

#[tokio::test]
async fn show_gives_the_headers_and_the_answer_and_writes_the_exact_body_to_a_file() {
    let receiver = rejecting().await;
    let hub = Hub::run(&[to("billing", &receiver, json!({"errorGiveup": 0}))]).await;
    let body: Vec<u8> = (0..=255).cycle().take(4 << 20).collect();
    let headers = [("X-Tag", "first-tag"), ("X-Tag", "second-tag"), ("Authorization", "Bearer not-for-show")];
    let id = hub.sender().post_to("/orders", &headers, body.clone()).await.id();
    hub.wait_for_queues("billing", [0, 0, 1]).await;

    for format in ["", " -o json"] {
        let shown = run(&hub, &format!("show billing {id}{format}")).await.success().stdout;
        assert_mentions(&shown, &[&id, "/orders", "first-tag", "second-tag", "500", "no such account"]);
        assert!(!shown.contains("not-for-show"));
    }

    let file = hub.folder().join("body");
    hub.cli(&["show", "billing", &id, "--body", file.to_str().unwrap()]).await.success();
    assert!(std::fs::read(file).unwrap() == body);
}

#[tokio::test]
async fn show_of_an_unknown_message_is_not_found() {
    let receiver = Receiver::start().await;
    let hub = Hub::run(&[to("billing", &receiver, json!({}))]).await;
    let delivered = hub.sender().post("gone").await.id();
    receiver.wait_for(1).await;
    hub.wait_for_queues("billing", [0, 0, 0]).await;

    let printed = run(&hub, &format!("show billing {delivered}")).await;

    assert_exit(&printed, NOT_FOUND);
    assert_mentions(&printed.stderr, &[&delivered]);
    run(&hub, "show billing not-an-id").await.failure();
}

#[tokio::test]
async fn bytes_from_senders_and_receivers_never_reach_the_terminal_as_control_codes() {
    // This text changes the title, clears the screen in the 7-bit and 8-bit forms, overprints, and runs right to left.
    const HOSTILE: &str = "seen\x1b]0;title\x07\x1b[2J\u{9b}2J\r\x08\x00\x7f\u{202e}end";
    const IN_A_HEADER: &str = "seen\u{9b}2J\u{202e}end";
    let receiver = Receiver::answering(|_| Reply::status(500).body(HOSTILE)).await;
    let hub = Hub::run(&[to("billing", &receiver, json!({"errorGiveup": 0}))]).await;
    let head =
        format!("POST /%1b[2J HTTP/1.1\r\nHost: hub\r\nX-Note: {IN_A_HEADER}\r\nContent-Length: {}", HOSTILE.len());
    let id = hub.sender().raw(format!("{head}\r\n\r\n{HOSTILE}")).await.id();
    hub.wait_for("billing", "has failed", |status| status["deadLetters"] == 1 && status["lastFailure"].is_object())
        .await;

    let mut outputs = vec![("the log".to_owned(), hub.logs())];
    for line in ["status", "status billing", "messages billing --queue dead", &format!("show billing {id}")] {
        for format in ["", " -o json"] {
            let printed = run(&hub, &format!("{line}{format}")).await.success();
            outputs.push((printed.command.clone(), printed.text()));
        }
    }

    for (source, text) in &outputs {
        let raw = text.chars().find(|c| (c.is_control() && !matches!(c, '\n' | '\t')) || *c == '\u{202e}');
        assert_eq!(raw, None, "in {source}: {text:?}");
    }
    assert_mentions(&run(&hub, &format!("show billing {id}")).await.stdout, &["seen", "end"]);
}
