//! The providers that sign with a private key. Their SDKs can only verify, so the tests sign as those describe.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::json;

use crate::support::{assert_delivered, now, recipes_with, start};

fn ed25519(seed: u8) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap()
}

#[tokio::test]
async fn discord_gets_its_pings_answered_and_401_for_a_bad_signature() {
    let (hub, receiver) = start(recipes_with(&[("discord", hex::encode(ed25519(1).public_key()))])).await;
    let post = async |seed, body: &'static str| {
        let time = now();
        let signature = hex::encode(ed25519(seed).sign(format!("{time}{body}").as_bytes()));
        let headers = [("X-Signature-Ed25519", &*signature), ("X-Signature-Timestamp", &time)];
        hub.sender().post_to("/discord", &headers, body).await
    };

    post(2, r#"{"type": 0}"#).await.refused(401);
    assert_eq!(post(1, r#"{"type": 0}"#).await.status, 204);
    assert_eq!(post(1, r#"{"type": 1}"#).await.json(), json!({"type": 1}));
    assert_eq!(post(1, r#"{"type": 1, "event": {"type": "ENTITLEMENT_CREATE"}}"#).await.status, 204);

    assert_delivered(&hub, &receiver, &["discord"]).await;
}

#[tokio::test]
async fn sendgrids_array_is_split_and_its_retry_is_known_hours_later() {
    use rcgen::{PublicKeyData, SigningKey};
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let (hub, receiver) =
        start(recipes_with(&[("sendgrid", BASE64_STANDARD.encode(key.subject_public_key_info()))])).await;
    let events = "[{\"sg_event_id\":\"a\"},\r\n{\"sg_event_id\":\"b\"}]\r\n";
    let post = async |hours_ago: u64, body: &'static str| {
        let time = (now().parse::<u64>().unwrap() - hours_ago * 3600).to_string();
        let signature = BASE64_STANDARD.encode(key.sign(format!("{time}{events}").as_bytes()).unwrap());
        let headers = [
            ("X-Twilio-Email-Event-Webhook-Signature", &*signature),
            ("X-Twilio-Email-Event-Webhook-Timestamp", &time),
        ];
        hub.sender().post_to("/sendgrid", &headers, body).await
    };

    assert_eq!(post(0, events).await.json()["messages"], 2);
    assert_eq!(post(24, events).await.json()["duplicate"], true);
    post(26, events).await.refused(401);
    post(0, events.trim()).await.refused(401);

    assert_delivered(&hub, &receiver, &["sendgrid"; 2]).await;
}

#[tokio::test]
async fn a_public_key_of_standard_webhooks_is_never_taken_for_a_secret() {
    let written = format!("whpk_{}", BASE64_STANDARD.encode(ed25519(1).public_key()));
    let (hub, receiver) = start(recipes_with(&[("svix", written.clone())])).await;
    let time = now();
    let signed = format!("1.{time}.body");
    let post = async |version, signature: &[u8]| {
        let signature = format!("{version},{}", BASE64_STANDARD.encode(signature));
        let headers = [("webhook-id", "1"), ("webhook-timestamp", &time), ("webhook-signature", &signature)];
        hub.sender().post_to("/svix", &headers, "body").await
    };

    for known in [ed25519(1).public_key().as_ref(), written.as_bytes()] {
        post("v1", hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, known), signed.as_bytes()).as_ref())
            .await
            .refused(401);
    }
    post("v1a", ed25519(2).sign(signed.as_bytes()).as_ref()).await.refused(401);
    post("v1a", ed25519(1).sign(signed.as_bytes()).as_ref()).await.accepted();

    assert_delivered(&hub, &receiver, &["svix"]).await;
}
