//! The manifests in `examples/recipes/`, as they are, with only their hosts changed to receivers on loopback.

use std::time::Duration;

use serde_json::{Value, json};
use waystation_e2e::{Hub, Receiver, Reply, assert_mentions, documented, from_yaml, repository};

use crate::issuer::{Grant, Issuer};
use crate::support::explain;

const JSON: [(&str, &str); 1] = [("Content-Type", "application/json")];

fn source(file: &str) -> String {
    std::fs::read_to_string(repository().join("examples/recipes").join(file)).unwrap()
}

/// Starts a hub on a recipe, with each origin in it replaced by a receiver's.
async fn run(file: &str, origins: &[(&str, &Receiver)]) -> Hub {
    let mut text = source(file);
    for (origin, receiver) in origins {
        text = text.replace(origin, &receiver.url());
    }
    assert!(!text.contains(".example"), "{text}");
    Hub::run(&from_yaml(&text)).await
}

#[test]
fn the_recipes_page_shows_each_manifest() {
    for (file, name) in
        [("slack.yaml", "slack"), ("put-item.yaml", "catalogue"), ("otlp.yaml", "collector"), ("oauth2.yaml", "crm")]
    {
        assert_eq!(
            from_yaml(&documented("reference/recipes.md", &format!("  name: {name}\n"))),
            from_yaml(&source(file))
        );
    }
}

#[tokio::test]
async fn explain_prints_what_the_templates_page_shows() {
    let manifests = from_yaml(&documented("route.md", "kind: Destination"));
    let printed = explain(&manifests, &documented("route.md", r#""type": "paid""#), &["--sender", "shop"]).await;
    let shown = documented("route.md", "Request to ");
    let lines = shown.lines().filter(|line| !line.starts_with('$') && !line.contains("waystation-message-id"));
    assert_mentions(&printed, &Vec::from_iter(lines));
}

#[tokio::test]
async fn a_paid_order_becomes_a_line_in_slack() {
    // Slack takes only a JSON object with a `text`.
    let slack = Receiver::answering(|request| match serde_json::from_slice::<Value>(&request.body) {
        Ok(payload) if payload["text"].is_string() => Reply::ok().body("ok"),
        _ => Reply::status(400).body("invalid_payload"),
    })
    .await;
    let hub = run("slack.yaml", &[("https://hooks.slack.example", &slack)]).await;

    let order = r#"{"id": "A\"17", "total": 12.5, "currency": "€", "card": "4242"}"#;
    hub.sender().post_to("/orders/paid", &[], order).await.accepted();

    let request = slack.wait_for(1).await.remove(0);
    assert_eq!(request.target, "/services/T0000000/B0000000/replace-me");
    assert_eq!(request.header("content-type"), Some("application/json"));
    assert_eq!(slack.delivered(), [json!({"text": "Order A\"17 was paid: 12.5 €"}).to_string()]);
}

#[tokio::test]
async fn each_change_to_an_item_is_put_in_order_and_an_unknown_item_holds_up_nothing() {
    let catalogue =
        Receiver::answering(|request| Reply::status(if request.text().contains("unknown") { 404 } else { 204 })).await;
    let hub = run("put-item.yaml", &[("https://catalogue.example", &catalogue)]).await;
    let changes = [r#"{"id": "A/1", "price": 1}"#, r#"{"id": "A/1", "unknown": 1}"#, r#"{"id": "A/1", "price": 2}"#];

    for change in changes {
        hub.sender().post_to("/items", &JSON, change).await.accepted();
    }

    hub.wait_for_queues("catalogue", [0, 0, 1]).await;
    let requests = catalogue.wait_for(3).await;
    let seen = requests.iter().map(|request| format!("{} {} {}", request.method, request.target, request.text()));
    assert_eq!(Vec::from_iter(seen), changes.map(|change| format!("PUT /v1/items/A%2F1 {change}")));
}

#[tokio::test]
async fn each_otlp_signal_reaches_its_own_path_byte_for_byte() {
    let collector = Receiver::start().await;
    let hub = run("otlp.yaml", &[("http://collector.example:4318", &collector)]).await;
    let headers = [("Content-Type", "application/x-protobuf"), ("Content-Encoding", "gzip")];
    // An export request with one empty resource, compressed.
    let export = hex::decode("1f8b0800000000000203e362000075fa36bb02000000").unwrap();

    for (number, path) in ["/v1/traces", "/v1/metrics", "/v1/logs"].into_iter().enumerate() {
        hub.sender().post_to(&format!("/otel{path}"), &headers, export.clone()).await.accepted();

        let request = collector.wait_for(number + 1).await.remove(number);
        assert_eq!(request.target, path);
        assert_eq!(request.body, export);
        assert_eq!(headers.map(|(name, _)| request.header(name)), headers.map(|(_, value)| Some(value)));
    }
}

#[tokio::test]
async fn an_api_behind_oauth2_gets_its_events() {
    let issuer = Issuer::on(Receiver::start().await, "replace-me", Duration::from_hours(1));
    let crm = Receiver::start().await;
    issuer.guard(&crm);
    let hub = run("oauth2.yaml", &[("https://crm.example", &crm), ("https://login.example", &issuer.endpoint)]).await;

    hub.sender().post_to("/customers", &JSON, r#"{"name": "Acme"}"#).await.accepted();

    crm.wait_for_bodies([r#"{"name": "Acme"}"#]).await;
    assert_eq!(crm.requests()[0].target, "/api/events");
    assert_eq!(Grant::of(&issuer.endpoint.requests()[0]).parameter("scope"), Some("events.write"));
}
