//! Templates at delivery.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use waystation_e2e::{Hub, Receiver, Reply, assert_mentions, secret, settings};

use crate::support::reference;

const SIGNING_SECRET: &str = "whsec_c2lnbmluZy1rZXktZm9yLXRoZS10ZXN0cw==";

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn every_part_of_a_request_is_reshaped_and_the_hub_signs_the_result() {
    let receiver = Receiver::start().await;
    let spec = json!({
        "url": format!("{}/v1?key=own", receiver.url()),
        "request": {
            "method": "PATCH",
            "path": "/items/${body.id}",
            "query": {"key": "${body.id}", "from": "${path}"},
            "headers": {"X-Town": "${body.town}"},
            "removeHeaders": ["X-Private"],
            "json": {"text": "From ${body.town}", "lines": "${body.lines}", "message": "${id}"},
        },
        "signing": {"secretRefs": [reference("signing")]},
    });
    let manifests = [
        receiver.destination("shaped", spec),
        receiver.destination("plain", json!({})),
        secret("signing", SIGNING_SECRET),
    ];
    let hub = Hub::separate(&manifests).await;
    let body = gzip(r#"{"id": "a/b c", "town": "\"Malmö\"", "lines": [1, 2.5]}"#);
    let headers = [("Content-Encoding", "gzip"), ("Stripe-Signature", "t=1"), ("X-Private", "1"), ("X-Kept", "1")];

    let id = hub.sender().post_to("/orders", &headers, body.clone()).await.id();

    receiver.wait_for(2).await;
    let shaped = receiver.requests_where(|request| request.method == "PATCH").remove(0);
    assert_eq!(shaped.target, "/v1/items/a%2Fb%20c?key=own&from=%2Forders");
    let expected = json!({"text": "From \"Malmö\"", "lines": [1, 2.5], "message": id});
    assert_eq!(serde_json::from_slice::<Value>(&shaped.body).unwrap(), expected);
    assert_eq!(shaped.headers["x-town"].as_bytes(), "\"Malmö\"".as_bytes());
    assert_eq!(shaped.header("content-type"), Some("application/json"));
    assert_eq!(headers.map(|(name, _)| shaped.header(name)), [None, None, None, Some("1")]);
    standardwebhooks::Webhook::new(SIGNING_SECRET).unwrap().verify(&shaped.body, &shaped.headers).unwrap();
    let plain = receiver.requests_where(|request| request.target == "/plain").remove(0);
    assert_eq!(plain.body, body);
    assert_eq!(headers.map(|(name, _)| plain.header(name)), headers.map(|(_, value)| Some(value)));
}

#[tokio::test]
async fn a_failing_template_is_an_error_for_its_message_and_mending_it_mends_the_backlog() {
    let receiver = Receiver::start().await;
    let with_text = |text| [receiver.destination("api", json!({"request": {"text": text}, "errorRetry": "1h"}))];
    let hub = Hub::run(&with_text("${body.name}")).await;

    let id = hub.sender().post(r#"{"title": "second"}"#).await.id();
    hub.sender().post(r#"{"name": "first"}"#).await.accepted();

    let status = hub.wait_for_queues("api", [0, 1, 0]).await;
    assert_eq!(status["state"], "Online");
    assert_eq!(receiver.delivered(), ["first"]);
    let cause = "spec.request.text: `${body.name}` failed: there is no key `name`";
    assert_mentions(&hub.cli(&["show", "api", &id]).await.success().stdout, &[cause]);
    hub.wait_for("api", "shows the cause", |status| status["lastFailure"]["message"] == cause).await;

    hub.write(&with_text("${body.name")).await;
    let invalid = hub.wait_for("api", "is invalid", |status| status["reason"] == "InvalidSpec").await;
    assert_mentions(&invalid.to_string(), &["spec.request.text: has a `${` that is not closed"]);
    hub.sender().post(r#"{"name": "by the last good template"}"#).await.accepted();
    receiver.wait_for_bodies(["by the last good template"]).await;

    hub.write(&with_text("${body.?name.orValue(body.title)}")).await;
    receiver.wait_for_bodies(["second"]).await;
}

#[tokio::test]
async fn text_and_numbers_arrive_as_they_were_sent() {
    let receiver = Receiver::start().await;
    let reshaping = |name: &str, json: Value| {
        receiver
            .destination(name, json!({"include": [{"cel": format!("path == '/{name}'")}], "request": {"json": json}}))
    };
    let hub = Hub::run(&[reshaping("form", json!("${form}")), reshaping("json", json!({"v": "${body.wei}"}))]).await;
    let multipart = "--b\r\nContent-Disposition: form-data; name=\"to\"\r\n\r\nAda\r\n--b--\r\n";

    for (path, content_type, body, expected) in [
        ("/form", "multipart/form-data; boundary=b", multipart, r#"{"to":"Ada"}"#),
        ("/form", "application/x-www-form-urlencoded; charset=ISO-8859-1", "to=Ren%E9e", r#"{"to":"Renée"}"#),
        ("/json", "application/json", r#"{"wei": 25000000000000000001}"#, r#"{"v":25000000000000000001}"#),
    ] {
        receiver.clear();
        hub.sender().post_to(path, &[("content-type", content_type)], body).await.accepted();
        assert_eq!(receiver.wait_for(1).await[0].text(), expected);
    }
}

#[tokio::test]
async fn a_compressed_rejection_is_quoted_as_text() {
    let reply = Reply::status(422).header("content-encoding", "gzip").body(gzip("no such account"));
    let receiver = Receiver::answering(move |_| reply.clone()).await;
    let hub = Hub::run(&[receiver.destination("api", json!({}))]).await;

    let id = hub.sender().post("m").await.id();

    hub.wait_for_queues("api", [0, 1, 0]).await;
    assert_mentions(&hub.cli(&["show", "api", &id]).await.success().stdout, &["no such account"]);
}

#[tokio::test]
async fn a_path_that_would_leave_the_url_is_never_requested() {
    let receiver = Receiver::start().await;
    let hub =
        Hub::run(&[receiver.destination("api", json!({"request": {"forwardPath": true}, "errorGiveup": 0}))]).await;

    for target in ["/../admin", "/a/%2e%2E/%2e%2e/admin", "/..%2Fadmin", "/inside?a=1"] {
        let request = format!("POST {target} HTTP/1.1\r\nHost: hub\r\nContent-Length: 1\r\n\r\nx");
        hub.sender().raw(request).await.accepted();
    }

    hub.wait_for_queues("api", [0, 0, 3]).await;
    assert_eq!(Vec::from_iter(receiver.requests().into_iter().map(|request| request.target)), ["/api/inside?a=1"]);
}

#[tokio::test]
async fn a_template_follows_a_change_in_the_sources_of_the_company() {
    let receiver = Receiver::start().await;
    let from_header = |name| {
        let spec = json!({"request": {"text": "${company}"}});
        [settings(json!({"ingest": {"company": [{"header": name}]}})), receiver.destination("api", spec)]
    };
    let hub = Hub::run(&from_header("X-Old")).await;
    let headers = [("X-Old", "old"), ("X-New", "new")];
    hub.sender().post_with(&headers, "{}").await.accepted();
    receiver.wait_for_bodies(["old"]).await;

    hub.apply(&from_header("X-New")).await;
    hub.sender().post_with(&headers, "{}").await.accepted();

    receiver.wait_for_bodies(["new"]).await;
}

#[tokio::test]
async fn a_costly_backlog_holds_up_neither_other_destinations_nor_its_own_removal() {
    const COSTLY_MESSAGES: usize = 200;
    let costly = Receiver::start().await;
    let ordinary = Receiver::start().await;
    let at = |path: &str, text: &str| json!({"include": [{"cel": format!("path == '{path}'")}], "request": {"text": text}, "deletionPolicy": "Purge"});
    let pairs = "${body.exists(x, body.exists(y, x + y < 0))}";
    let other = ordinary.destination("ordinary", at("/ordinary", "${body.number}"));
    let hub = Hub::separate(&[costly.destination("costly", at("/", pairs)), other.clone()]).await;
    let list = json!(Vec::from_iter(0..1500)).to_string();
    hub.sender().post_many(COSTLY_MESSAGES, |_| list.clone()).await;

    for number in 0..20 {
        // The padded bodies are read off the runtime's threads.
        let body = json!({"number": number, "padding": " ".repeat(number % 2 * 100_000)});
        hub.sender().post_to("/ordinary", &[], body.to_string()).await.accepted();
        ordinary.wait_for_bodies([number]).await;
    }

    // Had each ordinary message waited for even one costly message, twenty of those would be done.
    assert!(costly.count() < 20, "{} costly messages came first", costly.count());
    hub.write(&[other]).await;
    hub.wait_for("costly", "is gone", Value::is_null).await;
}
