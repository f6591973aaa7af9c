//! The headers of a request, as they are written on the wire.

use serde_json::json;
use waystation_e2e::{Hub, cli, eventually, settings};

use crate::support::{BODY, RawReceiver, secret, to};

const OK: &str = "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n";

fn assert_has_lines(request: &str, lines: &[&str]) {
    for line in lines {
        assert!(request.contains(&format!("\r\n{line}\r\n")), "{line:?} is not in:\n{request}");
    }
}

#[tokio::test]
async fn text_in_any_script_reaches_the_receiver() {
    let receiver = RawReceiver::answering(OK).await;
    let spec = json!({
        "headers": {"X-Team": "Équipe 請求", "X-Padded": " a b "},
        "auth": {"header": {"name": "X-Key", "secretRef": {"name": "key", "key": "value"}}},
    });
    let hub = Hub::run(&[
        settings(json!({"ingest": {"idempotencyKey": [{"header": "Idempotency-Key"}]}})),
        secret("key", json!({"value": "clé-secrète\r\n"})),
        to("billing", &receiver.url, spec),
    ])
    .await;
    let post = async |key: &str| {
        let head = "POST /café/注文?q=ü%20 HTTP/1.1\r\nHost: hub\r\nX-Name: Zoë Ж\r\nContent-Length: 7\r\n";
        hub.sender().raw(format!("{head}Idempotency-Key: {key}\r\n\r\n{BODY}")).await.id()
    };

    let first = post("注文-1").await;

    assert_has_lines(
        &receiver.request(0).await,
        &[
            "waystation-path: /caf%C3%A9/%E6%B3%A8%E6%96%87?q=%C3%BC%20",
            "x-name: Zoë Ж",
            "idempotency-key: 注文-1",
            "x-team: Équipe 請求",
            "x-padded: a b",
            "x-key: clé-secrète",
        ],
    );
    assert_eq!(post("注文-1").await, first);
    assert_ne!(post("配送-1").await, first);
}

#[tokio::test]
async fn check_names_the_cause_where_text_cannot_be_a_header() {
    let sender = json!({"name": "zoë", "scheme": "Bearer", "secretRefs": [{"name": "a", "key": "b"}]});
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("hub.yaml");
    for (manifest, words) in [
        (to("billing", "http://127.0.0.1:1", json!({"headers": {"X-Team": "a\r\n"}})), ["X-Team", "line break"]),
        (settings(json!({"ingest": {"senders": [sender]}})), ["senders[0].name", "ASCII letters"]),
    ] {
        std::fs::write(&file, manifest.to_string()).unwrap();
        let printed = cli(["check", "-f", file.to_str().unwrap()]).await.failure().text();
        assert!(words.iter().all(|word| printed.contains(word)), "{printed}");
    }
}

#[tokio::test]
async fn the_hub_names_itself_unless_the_sender_or_the_destination_has_a_user_agent() {
    let plain = RawReceiver::answering(OK).await;
    let named = RawReceiver::answering(OK).await;
    let hub = Hub::run(&[
        to("plain", &plain.url, json!({})),
        to("named", &named.url, json!({"headers": {"User-Agent": "billing"}})),
    ])
    .await;

    hub.sender().raw(format!("POST / HTTP/1.1\r\nHost: hub\r\nContent-Length: 7\r\n\r\n{BODY}")).await.accepted();
    let own = concat!("user-agent: waystation/", env!("CARGO_PKG_VERSION"));
    assert_has_lines(&plain.request(0).await, &[own, "accept: */*"]);
    assert_has_lines(&named.request(0).await, &["user-agent: billing"]);

    hub.sender().post_with(&[("user-agent", "shop/2")], BODY).await.accepted();
    let request = plain.request(1).await;
    assert_has_lines(&request, &["user-agent: shop/2"]);
    assert!(!request.contains(own), "{request}");
}

#[tokio::test]
async fn title_case_headers_is_obeyed_and_an_edit_applies_at_once() {
    let receiver = RawReceiver::answering(OK).await;
    let hub = Hub::run(&[to("billing", &receiver.url, json!({}))]).await;
    let post = async || hub.sender().post_with(&[("content-type", "text/plain")], BODY).await.accepted();
    post().await;
    assert_has_lines(&receiver.request(0).await, &["content-type: text/plain"]);

    hub.apply(&[to("billing", &receiver.url, json!({"titleCaseHeaders": true}))]).await;

    let lines = ["Content-Type: text/plain", "Content-Length: 7", "Waystation-Attempt: 1"];
    eventually("the names are in title case", async || {
        let position = receiver.count();
        post().await;
        let request = receiver.request(position).await;
        lines.iter().all(|line| request.contains(line))
    })
    .await;
}
