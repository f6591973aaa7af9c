//! What `explain` and `check` say about requests.

use serde_json::json;
use waystation_e2e::{assert_mentions, destination};

use crate::support::{check, explain, reference};

#[tokio::test]
async fn explain_prints_each_request_or_why_there_is_none() {
    let request = json!({
        "method": "PUT", "path": "/items/${body.id}", "query": {"from": "${sender}"},
        "headers": {"X-Kind": "${body.type}"}, "removeHeaders": ["X-Private"], "text": "one\n${body.note}",
    });
    let manifests = [
        destination("shaped", json!({"url": "https://api.test/v1", "request": request})),
        destination("plain", json!({"url": "http://plain.test/in"})),
        destination("failing", json!({"url": "http://failing.test", "request": {"path": "/${body.sku}"}})),
        destination("excluded", json!({"url": "http://excluded.test", "exclude": [{"all": true}]})),
    ];
    let body = r#"{"id": "a/b", "type": "order", "note": "\u001b[2J"}"#;

    let printed = explain(&manifests, body, &["--sender", "shop", "-H", "X-Private: 1"]).await;

    let request_to = |id| printed.split("\nRequest to ").find(|part| part.starts_with(id)).unwrap();
    let shaped = request_to("shaped");
    assert_mentions(shaped, &["\n  PUT https://api.test/v1/items/a%2Fb?from=shop\n", "\n  x-kind: order\n"]);
    assert_mentions(shaped, &["waystation-sender: shop", "content-type: text/plain", "\n\n  one\n  \\u{1b}[2J\n"]);
    assert!(!shaped.contains("x-private: 1"), "{shaped}");
    assert_mentions(shaped, &["(no x-private: request.removeHeaders lists it)"]);
    assert_mentions(
        request_to("plain"),
        &["POST http://plain.test/in\n", "x-private: 1", "the sender's body, unchanged"],
    );
    assert_mentions(
        &printed,
        &["No request to failing: spec.request.path: `${body.sku}` failed: there is no key `sku`"],
    );
    assert!(!printed.contains("excluded.test"), "{printed}");
}

#[tokio::test]
async fn explain_prints_no_credential() {
    let spec = json!({
        "url": "https://hub:hunter2@api.test/in?key=hunter2",
        "request": {"query": {"id": "${body.id}"}},
        "signing": {"secretRefs": [reference("absent")]},
    });

    let printed = explain(&[destination("api", spec)], r#"{"id": 7}"#, &[]).await;

    assert_mentions(&printed, &["POST https://api.test/in?key=[redacted]&id=7\n", "authorization: Basic [redacted]\n"]);
    assert_mentions(&printed, &["webhook-signature: v1,[redacted]\n"]);
    assert!(!printed.contains("hunter2"), "{printed}");
}

#[tokio::test]
async fn check_refuses_a_bad_template_with_its_field_and_cause() {
    let spec = json!({"url": "http://api.test", "request": {"json": {"text": "${body.name.toUpperCase()}"}}});
    let refused = check(&[destination("api", spec)]).await.failure();
    assert_mentions(&refused.stderr, &["Destination api: spec.request.json.text: ", "did you mean `upperAscii`?"]);
}
