//! What a destination is sent to prove who is calling.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use standardwebhooks::Webhook;
use waystation_e2e::{Hub, Receiver, Reply, merge};

use crate::support::{assert_nothing_more_arrives, bearer, reference, secret, to};

const KEYS: [&str; 2] = ["whsec_dGhlIGZpcnN0IGtleSBvZiB0aGUgdGVzdA==", "whsec_dGhlIHNlY29uZCBrZXkgb2YgdGhlIHRlc3Q="];

#[tokio::test]
async fn each_destination_gets_its_own_credentials_and_headers_in_place_of_the_senders() {
    let receiver = Receiver::start().await;
    let at = |name: &str, spec| to(name, &receiver, merge(json!({"headers": {"X-Which": name}}), spec));
    let hub = Hub::run(&[
        secret("token", "s3cret:value"),
        at("bearer", bearer("token")),
        at("basic", json!({"auth": {"basic": {"username": "hub", "secretRef": reference("token")}}})),
        at("header", json!({"auth": {"header": {"name": "X-Api-Key", "secretRef": reference("token")}}})),
        at("login", json!({"url": format!("http://hub:p%40ss@{}/in?code=7", receiver.address())})),
        at("open", json!({})),
    ])
    .await;

    let forged = [("Authorization", "Bearer forged"), ("X-Api-Key", "forged"), ("X-Which", "forged")];
    hub.sender().post_with(&forged, "body").await.accepted();

    let requests = receiver.wait_for(5).await;
    let of = |name: &str| requests.iter().find(|request| request.header_values("x-which") == [name]).unwrap();
    let basic = |login: &str| format!("Basic {}", BASE64_STANDARD.encode(login));
    assert_eq!(of("bearer").header_values("authorization"), ["Bearer s3cret:value"]);
    assert_eq!(of("basic").header_values("authorization"), [basic("hub:s3cret:value")]);
    assert_eq!(of("header").header_values("x-api-key"), ["s3cret:value"]);
    assert_eq!(of("login").header_values("authorization"), [basic("hub:p@ss")]);
    assert_eq!(of("login").target, "/in?code=7");
    assert_eq!(of("open").header("authorization"), None);
    assert_eq!(of("header").header("authorization"), None);
}

#[tokio::test]
async fn every_attempt_is_signed_with_every_key_as_the_reference_library_expects() {
    let receiver = Receiver::answering(|request| Reply::status(if request.attempt() == 1 { 500 } else { 200 })).await;
    let spec = json!({"errorRetry": "1500ms", "signing": {"secretRefs": [reference("old"), reference("new")]}});
    let hub = Hub::run(&[secret("old", KEYS[0]), secret("new", KEYS[1]), to("billing", &receiver, spec)]).await;

    let senders_own = [("webhook-id", "msg_1"), ("webhook-timestamp", "1"), ("webhook-signature", "v1,AAAA")];
    let id = hub.sender().post_with(&senders_own, r#"{"z":1, "é":1.10}"#).await.id();

    let attempts = receiver.wait_for(2).await;
    for attempt in &attempts {
        assert_eq!(attempt.header_values("webhook-id"), [&id]);
        for key in KEYS {
            Webhook::new(key).unwrap().verify(&attempt.body, &attempt.headers).unwrap();
        }
        assert!(Webhook::new("whsec_b3RoZXIga2V5").unwrap().verify(&attempt.body, &attempt.headers).is_err());
    }
    assert!(attempts[0].header("webhook-timestamp") < attempts[1].header("webhook-timestamp"));
}

#[tokio::test]
async fn a_secret_that_cannot_be_used_is_named_and_nothing_goes_out_without_it() {
    let receiver = Receiver::start().await;
    let destinations = [
        to("no-entry", &receiver, json!({"auth": {"bearer": {"secretRef": {"name": "token", "key": "absent"}}}})),
        to("two-lines", &receiver, bearer("lines")),
        to("no-key", &receiver, json!({"signing": {"secretRefs": [reference("key")]}})),
    ];
    let broken = [secret("token", "fine"), secret("lines", "one\r\nX-Injected: two"), secret("key", "not base64!")];
    let hub = Hub::builder().separate(1, 1).launch(&[destinations.as_slice(), &broken].concat()).await;

    for (id, name) in [("no-entry", "absent"), ("two-lines", "lines"), ("no-key", "key")] {
        let status = hub.wait_for(id, "lacks its Secret", |status| status["reason"] == "SecretUnavailable").await;
        assert!(status["message"].as_str().unwrap().contains(name), "{status}");
    }
    hub.sender().post("waiting").await.accepted();
    assert_nothing_more_arrives(&receiver).await;

    let token = merge(secret("token", "fine"), json!({"stringData": {"absent": "present"}}));
    hub.write(&[destinations.as_slice(), &[token, secret("lines", "one line\n"), secret("key", KEYS[0])]].concat())
        .await;
    receiver.wait_for(3).await;
}
