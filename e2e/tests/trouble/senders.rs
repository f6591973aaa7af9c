//! Senders whose proof is refused.

use ring::hmac;
use serde_json::json;
use waystation_e2e::{Namespace, Receiver, secret, settings};

use crate::support::status_without_problems;

const STRIPE_KEY: &str = "whsec_the-key-of-this-test";

#[tokio::test]
async fn a_refused_sender_is_reported_with_its_name_and_the_reason() {
    let namespace = Namespace::create().await;
    let sender = |name: &str, scheme: &str| json!({"name": name, "scheme": scheme, "secretRefs": [{"name": name, "key": "value"}]});
    let senders = [sender("code", "GitHub"), sender("payments", "Stripe"), sender("shop", "Bearer")];
    let manifests = [
        secret("code", "code-secret"),
        secret("payments", STRIPE_KEY),
        secret("shop", "shop-token"),
        settings(json!({"ingest": {"senders": senders}})),
        Receiver::stopped().destination("billing", json!({})),
    ];
    let hub = namespace.hub().start(&manifests).await;
    assert!(!hub.has_trouble("SenderRefused").await);

    let signed_long_ago = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, STRIPE_KEY.as_bytes()), b"1600000000.body");
    let refusals = [
        ("X-Hub-Signature-256", format!("sha256={}", "0".repeat(64)), vec!["code", "wrong signature"]),
        (
            "Stripe-Signature",
            format!("t=1600000000,v1={}", hex::encode(signed_long_ago)),
            vec!["payments", "old timestamp"],
        ),
        ("Authorization", "Bearer outdated-token".to_owned(), vec!["wrong token"]),
        ("X-Unrelated", "1".to_owned(), vec!["no proof"]),
    ];
    for (header, value, parts) in refusals {
        hub.sender().post_with(&[(header, &value)], "body").await.refused(401);
        assert_eq!(hub.wait_for_trouble("SenderRefused", &parts).await["severity"], "warning");
    }

    let text = status_without_problems(&hub).await;
    assert!(!text.contains("outdated-token"), "status quotes a token: {text}");
    namespace.wait_for_event("default", "SenderRefused").await;
    namespace.wait_until_degraded("dispatchsettings/default", "SenderRefused").await;
    hub.wait_for_trouble_gauge("_hub", "SenderRefused").await;
}
